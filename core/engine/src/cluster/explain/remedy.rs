//! Finds the smallest sets of changes that would open some node.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use smallvec::SmallVec;

use super::FilterResults;
use crate::cluster::framework::{Approach, Change, Fix, Shortage, Way};
use crate::ids::NodeId;

/// Each is verified by a whole evaluation, so only the most promising are put forward.
const MAX_PROPOSALS: usize = 8;
/// Twenty pools with a taint each should not crowd out every other kind of remedy.
const MAX_OF_ONE_KIND: usize = 3;

impl FilterResults<'_> {
    /// Proposes sets of changes, best first. They are still to be verified.
    pub(crate) fn proposals(&self) -> Vec<Vec<Change>> {
        let mut fixes: Vec<Fix> = self.surveys.iter().flat_map(|survey| survey.fixes()).collect();
        fixes.sort_by_key(|fix| !fix.leads);
        let mut needs = vec![SmallVec::<[usize; 4]>::new(); self.case.state.present.len()];
        for (position, fix) in fixes.iter().enumerate() {
            fix.nodes.ones().for_each(|node| needs[node].push(position));
        }
        let mut groups = BTreeMap::<&[usize], Vec<NodeId>>::new();
        for node in self.case.state.nodes() {
            groups.entry(&needs[node.index()]).or_default().push(node);
        }
        let mut groups: Vec<_> = groups.into_iter().collect();
        let efforts = |needs: &[usize]| -> SmallVec<[u32; 4]> {
            needs.iter().map(|fix| fixes[*fix].effort as u32).collect()
        };
        groups.sort_by_cached_key(|(needs, nodes)| {
            (efforts(needs).iter().sum::<u32>(), Reverse(nodes.len()))
        });

        let (mut proposals, mut kinds) = (Vec::new(), BTreeMap::<_, usize>::new());
        for (needs, nodes) in groups {
            let of_this_kind = kinds.entry(efforts(needs)).or_default();
            if proposals.len() >= MAX_PROPOSALS || *of_this_kind >= MAX_OF_ONE_KIND {
                continue;
            }
            let ways: Vec<&Way> = needs.iter().map(|fix| &fixes[*fix].way).collect();
            let before = proposals.len();
            for approach in [Approach::AskForLess, Approach::MakeRoom] {
                let Some(steps) = self.steps(&ways, &nodes, approach) else { continue };
                // Nobody needs a remedy that is an earlier one with more steps.
                let extends = |earlier: &Vec<Change>| earlier.iter().all(|it| steps.contains(it));
                if !proposals.iter().any(extends) {
                    proposals.push(steps);
                }
            }
            *of_this_kind += usize::from(proposals.len() > before);
        }
        proposals
    }

    /// Works the fixes out for nodes that all need them. Shortages are met on the closest node.
    fn steps(&self, ways: &[&Way], nodes: &[NodeId], approach: Approach) -> Option<Vec<Change>> {
        let shortages: Vec<&dyn Shortage> = (ways.iter())
            .filter_map(|way| if let Way::Shortage(it) = way { Some(&**it) } else { None })
            .collect();
        let share = |node: NodeId| shortages.iter().map(|it| it.share(node)).sum::<f64>();
        let name = |node: NodeId| self.case.state.node_name(node);
        let closest = (nodes.iter().copied())
            .filter(|node| shortages.iter().all(|it| it.can_meet(approach, *node)))
            .max_by(|a, b| share(*a).total_cmp(&share(*b)).then_with(|| name(*b).cmp(name(*a))))?;
        let nodes = match approach {
            Approach::AskForLess => nodes,
            Approach::MakeRoom if shortages.is_empty() => return None,
            Approach::MakeRoom => &[closest],
        };
        let (nodes, mut steps) = (nodes.iter().map(|node| node.index()).collect(), Vec::new());
        for way in ways {
            let step = match way {
                Way::Change(change) => change(&nodes),
                Way::Shortage(shortage) => shortage.meet(approach, closest),
                Way::None => return None,
            };
            if !steps.contains(&step) {
                steps.push(step);
            }
        }
        (!steps.is_empty()).then_some(steps)
    }
}
