//! The few sentences that tell a pod's owner what is wrong and what to do next.
//!
//! The gates narrow the cluster to the nodes that are meant for the pod. If some are left, the story
//! is what they lack. If none is, the story is the gate that took the last of them.

use std::cmp::Reverse;
use std::hash::{BuildHasher, Hash};

use super::case::{Case, Gate};
use super::words::{self, capitalised, list, nodes_that, plural, quantity, sentence};
use super::{both, clause, sorted_names};
use crate::cluster::obstacle::Obstacle;
use crate::cluster::{NodeSet, members};
use crate::model::{Amount, kubernetes_name};

/// Size comes before taints, so that a GPU pod hears about the GPU nodes' taint, not about other nodes.
const STORY_ORDER: [Gate; 5] =
    [Gate::Selector, Gate::Volumes, Gate::Size, Gate::Taints, Gate::Health];

pub(super) struct Diagnosis {
    /// Stands for the main cause, without its counts and amounts.
    pub(super) cause: u64,
    pub(super) text: String,
}

fn diagnosis(cause: impl Hash, text: String) -> Diagnosis {
    Diagnosis { cause: rustc_hash::FxBuildHasher.hash_one(cause), text }
}

impl Case<'_> {
    pub(super) fn diagnose(&self) -> Diagnosis {
        let (total, feasible) =
            (self.state.present.count_ones(..), self.survey.feasible.count_ones(..));
        if feasible > 0 {
            return diagnosis(
                "fits",
                format!(
                    "The pod fits on {feasible} of {total} {}.",
                    plural(total, "node", "nodes")
                ),
            );
        }
        if total == 0 {
            return diagnosis("empty", "The cluster has no nodes. Add one.".to_owned());
        }
        if let Some(fault) = &self.survey.fault {
            return diagnosis(fault, clause::fault(fault));
        }
        let mut left = self.state.all_nodes();
        for gate in STORY_ORDER {
            match self.gates.get(&gate) {
                Some(failing) if left.is_subset(failing) => return self.stopped_at(gate, &left),
                Some(failing) => left.difference_with(failing),
                None => {}
            }
        }
        self.with_the_others(self.lacking(&left), &left)
    }

    /// For a pod that only holds keep out.
    pub(super) fn diagnose_held(&self) -> Diagnosis {
        let nodes = &self.survey.feasible;
        let text = format!(
            "{} the pod{}, but the room is held for other pods, which reserved it first. The pod is tried again when a hold ends.",
            nodes_that(nodes.count_ones(..), "would take", "would take"),
            self.aside(|| list(sorted_names(self.state, nodes))),
        );
        diagnosis("held", text)
    }

    /// Covers the qualifying nodes with as few obstacles as will do.
    fn lacking(&self, qualifying: &NodeSet) -> Diagnosis {
        let (mut left, mut found) = (qualifying.clone(), Vec::new());
        while let Some((obstacle, failing)) = (self.survey.failing.iter())
            .filter(|(_, failing)| !failing.is_disjoint(&left))
            .min_by_key(|(_, failing)| Reverse(failing.intersection_count(&left)))
        {
            found.push((*obstacle, both(failing, &left)));
            left.difference_with(failing);
        }
        // Another obstacle that holds everywhere is as much the cause as the first.
        if let [(first, _)] = found[..] {
            let everywhere = self
                .survey
                .failing
                .iter()
                .filter(|(other, failing)| **other != first && qualifying.is_subset(failing));
            found.extend(everywhere.map(|(obstacle, _)| (*obstacle, qualifying.clone())));
        }
        let total = qualifying.count_ones(..);
        let mut text = nodes_that(total, "qualifies", "qualify");
        for (obstacle, nodes) in &found {
            let count = nodes.count_ones(..);
            let share =
                if count == total { String::new() } else { format!("on {count} of them, ") };
            text += &format!("; {share}{}", self.clause(*obstacle, nodes));
        }
        let advice = found.first().map_or("", |(obstacle, _)| clause::advice(*obstacle));
        let mut obstacles: Vec<Obstacle> = found.iter().map(|(obstacle, _)| *obstacle).collect();
        obstacles.sort();
        diagnosis(obstacles, format!("{text}. {advice}"))
    }

    /// `reached` passed the earlier gates, and all fail this one.
    fn stopped_at(&self, gate: Gate, reached: &NodeSet) -> Diagnosis {
        let main = match gate {
            Gate::Selector => return diagnosis(gate, self.unselected()),
            Gate::Volumes => self.out_of_reach(reached),
            Gate::Size => self.too_large(reached),
            Gate::Taints => self.tainted(reached),
            Gate::Health => self.unhealthy(reached),
        };
        self.with_the_others(main, reached)
    }

    fn unselected(&self) -> String {
        let mut text = format!(
            "No node matches the pod's {}{}.",
            self.selector_name(),
            self.aside(|| self.selection())
        );
        let unmet =
            self.demands.iter().find(|demand| self.state.present.is_subset(&demand.failing));
        match unmet.filter(|_| !self.hide_node_details) {
            Some(demand) => {
                let nearest = demand
                    .nearest
                    .as_ref()
                    .map(|(key, value)| format!("; the nearest is {key}={value}"));
                text += &format!(
                    " No node has {}{}.",
                    words::requirement(&demand.rule),
                    nearest.unwrap_or_default()
                );
            }
            None if unmet.is_none() && self.demands.len() > 1 => {
                text += " Each of its requirements is met somewhere, but no node meets them all."
            }
            None => {}
        }
        text + " Correct it, or add such a node."
    }

    fn out_of_reach(&self, selected: &NodeSet) -> Diagnosis {
        let of_volumes = self
            .survey
            .failing
            .iter()
            .filter(|(obstacle, _)| Gate::of(**obstacle) == Some(Gate::Volumes));
        let obstacles: Vec<Obstacle> = of_volumes
            .filter(|(_, nodes)| !nodes.is_disjoint(selected))
            .map(|(obstacle, _)| *obstacle)
            .collect();
        let tied = obstacles
            .iter()
            .all(|obstacle| matches!(obstacle, Obstacle::VolumeAffinity | Obstacle::VolumeZone));
        let reachable = !self.state.present.is_subset(&self.gates[&Gate::Volumes]);
        let text = match self.ties() {
            Some((ties, 2)) if tied && reachable => format!(
                "{}; no node satisfies both, so the two conflict. Change the {}, or add a node that satisfies both.",
                capitalised(&ties),
                self.selector_name(),
            ),
            _ => {
                let mut clauses: Vec<String> = obstacles
                    .iter()
                    .map(|obstacle| self.clause(*obstacle, &self.failing(*obstacle, selected)))
                    .collect();
                clauses.dedup();
                let advice = if tied {
                    "Add a node there, or use another volume."
                } else {
                    "Add a volume or storage for it, or change the claim."
                };
                let scope = if reachable { "that the pod selects " } else { "" };
                format!(
                    "No node {scope}can have the pod's volumes: {}. {advice}",
                    clauses.join("; ")
                )
            }
        };
        diagnosis(obstacles, text)
    }

    /// What confines the pod to some nodes, and how many such things there are.
    fn ties(&self) -> Option<(String, usize)> {
        let shown =
            |place: String| if self.hide_node_details { "certain nodes".to_owned() } else { place };
        let volume = self.volume_places().filter(|_| self.gates.contains_key(&Gate::Volumes));
        let selector = self
            .gates
            .contains_key(&Gate::Selector)
            .then(|| (self.selector_name(), shown(self.selection())));
        match (volume, selector) {
            (Some((places, claims)), Some((name, selection))) => Some((
                format!(
                    "the pod's volume ({claims}) ties it to {} and its {name} to {selection}",
                    shown(places)
                ),
                2,
            )),
            (Some((places, claims)), None) => {
                Some((format!("the pod's volume ({claims}) ties it to {}", shown(places)), 1))
            }
            (None, Some((name, selection))) => {
                Some((format!("the pod's {name} ties it to {selection}"), 1))
            }
            (None, None) => None,
        }
    }

    /// Introduces the nodes that reached a gate, ready for "and all of them ...".
    fn introduce(&self, reached: &NodeSet) -> String {
        let count = reached.count_ones(..);
        let Some((ties, number)) = self.ties() else {
            return nodes_that(count, "could run the pod", "could run the pod");
        };
        let mut tied = self.state.all_nodes();
        [Gate::Selector, Gate::Volumes]
            .iter()
            .filter_map(|gate| self.gates.get(gate))
            .for_each(|failing| tied.difference_with(failing));
        let proviso = if tied.count_ones(..) > count { " and could run the pod" } else { "" };
        format!(
            "{}; {} {}{proviso}",
            capitalised(&ties),
            nodes_that(count, "satisfies", "satisfy"),
            plural(number, "that", "both")
        )
    }

    fn too_large(&self, reached: &NodeSet) -> Diagnosis {
        let scope = if reached.count_ones(..) == self.state.present.count_ones(..) {
            ""
        } else {
            " that it may use"
        };
        let beyond_all = self.too_small.iter().filter(|(_, small)| reached.is_subset(small));
        let beyond_all: Vec<_> = beyond_all.map(|(resource, _)| *resource).collect();
        let need =
            |resource| quantity(self.state.resources.name(resource), self.shape.size.get(resource));
        let clauses = beyond_all.iter().map(|resource| {
            let name = self.state.resources.name(*resource);
            match members(reached)
                .map(|node| self.state.node(node).allocatable.get(*resource))
                .fold(0, i64::max)
            {
                0 => format!(
                    "the pod needs {}, and no node{scope} has any {}",
                    need(*resource),
                    kubernetes_name(name)
                ),
                value => format!(
                    "the pod needs {}, which is larger than any node{scope}: the largest has {}",
                    need(*resource),
                    Amount { resource: name, value },
                ),
            }
        });
        let mut text = clauses.map(|clause| sentence(&clause)).collect::<Vec<_>>().join(" ");
        if beyond_all.is_empty() {
            let together = self.too_small.iter().filter(|(_, small)| !small.is_disjoint(reached));
            text = format!(
                "No node{scope} is large enough for {} together.",
                list(together.map(|(resource, _)| need(*resource)))
            );
        }
        diagnosis((Gate::Size, beyond_all), text + " Lower the request, or add a larger node.")
    }

    fn tainted(&self, reached: &NodeSet) -> Diagnosis {
        let mut keys = self.taint_keys(reached, false);
        let named = self.aside(|| {
            list(keys.iter().map(|(key, count)| match self.taints[*key].taints.as_slice() {
                [taint] => format!("{taint} on {count}"),
                _ => format!("{key} on {count}"),
            }))
        });
        let text = format!(
            "{}, but {} a taint that the pod does not tolerate{named}. Add a toleration if the pod belongs there, or add a node without the taint.",
            self.introduce(reached),
            plural(reached.count_ones(..), "it has", "each has"),
        );
        keys.sort();
        diagnosis((Gate::Taints, keys.into_iter().map(|(key, _)| key).collect::<Vec<_>>()), text)
    }

    fn unhealthy(&self, reached: &NodeSet) -> Diagnosis {
        let keys = self.taint_keys(reached, true);
        let (count, cordoned) =
            (reached.count_ones(..), self.failing(Obstacle::Cordon, reached).count_ones(..));
        let (state, cure) = match (keys.is_empty(), cordoned) {
            (true, _) => ("cordoned", "Uncordoning"),
            (false, 0) => ("leaving or not ready", "Healing"),
            (false, _) => ("cordoned, leaving or not ready", "Healing or uncordoning"),
        };
        let named = match keys.is_empty() {
            true => String::new(),
            false => {
                self.aside(|| list(keys.iter().map(|(key, count)| format!("{key} on {count}"))))
            }
        };
        let mut curable = reached.clone();
        let others =
            self.survey.failing.iter().filter(|(obstacle, _)| Gate::of(**obstacle).is_none());
        others.for_each(|(_, failing)| curable.difference_with(failing));
        let advice = match curable.is_clear() {
            false => format!(
                "{cure} {}, or adding such a node, would place the pod.",
                plural(count, "it", "one")
            ),
            true => format!(
                "{cure} {} would not be enough, as other rules fail there too. Add such a node.",
                plural(count, "it", "one")
            ),
        };
        let all = if count == 1 { "it is".to_owned() } else { format!("all {count} are") };
        diagnosis(
            (Gate::Health, state),
            format!("{}, but {all} {state}{named}. {advice}", self.introduce(reached)),
        )
    }

    /// Accounts briefly for the nodes that the main cause left out.
    fn with_the_others(&self, mut main: Diagnosis, covered: &NodeSet) -> Diagnosis {
        let mut left = self.state.all_nodes();
        left.difference_with(covered);
        let total = left.count_ones(..);
        let mut parts = Vec::new();
        for (gate, failing) in self.gates.iter().filter(|_| total > 0) {
            let nodes = both(&left, failing);
            let count = nodes.count_ones(..);
            let phrase = match gate {
                _ if count == 0 => continue,
                Gate::Selector => format!(
                    "{} not match the {}",
                    plural(count, "does", "do"),
                    self.selector_name()
                ),
                Gate::Volumes => "cannot have the pod's volumes".to_owned(),
                Gate::Taints => {
                    let keys = self.aside(|| match self.taint_keys(&nodes, false).as_slice() {
                        keys if keys.len() > 2 => format!("{} different keys", keys.len()),
                        keys => list(keys.iter().map(|(key, _)| key)),
                    });
                    format!(
                        "{} that the pod does not tolerate{keys}",
                        plural(count, "has a taint", "have taints")
                    )
                }
                Gate::Health => {
                    format!("{} cordoned, leaving or not ready", plural(count, "is", "are"))
                }
                Gate::Size => format!("{} too small", plural(count, "is", "are")),
            };
            parts.push((count, phrase));
            left.difference_with(failing);
        }
        match parts.as_slice() {
            [] => {}
            [(1, phrase)] => main.text += &format!(" The other node {phrase}."),
            [(_, phrase)] => main.text += &format!(" The other {total} nodes {phrase}."),
            _ => {
                let parts: Vec<String> =
                    parts.iter().map(|(count, phrase)| format!("{count} {phrase}")).collect();
                main.text += &format!(" Of the other {total} nodes, {}.", parts.join("; "));
            }
        }
        main
    }
}
