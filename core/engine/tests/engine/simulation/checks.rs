//! Judges the engine by its outputs alone.

use std::collections::BTreeSet;

use berth_engine::model::*;

use super::Run;

#[derive(Default)]
pub struct Tally {
    pub evictions_judged: usize,
    pub gangs_started: usize,
    /// Gangs whose members may keep room that no output shows.
    pub failed_binds: BTreeSet<Name>,
    /// Every pod that has had a reservation, with where.
    reserved: Vec<(Name, String)>,
}

impl Run {
    fn gang_of(&self, pod: &Name) -> Option<&Name> {
        self.pods.get(pod)?.gang.as_ref().map(|(gang, _)| gang)
    }

    fn used(&self, counts: impl Fn(&Name, &Name) -> bool) -> i64 {
        self.placed
            .iter()
            .filter(|(pod, node)| counts(pod, node))
            .map(|(pod, _)| self.pods[pod].cores)
            .sum()
    }

    fn running_members(&self, gang: &Name) -> usize {
        self.placed
            .keys()
            .filter(|pod| self.gang_of(pod) == Some(gang) && !self.leaving.contains_key(*pod))
            .count()
    }

    pub(super) fn check_outputs(&mut self) {
        let outputs = self.world.outputs[self.seen..].to_vec();
        self.seen += outputs.len();
        let (mut starting, mut asker, mut victims) = (BTreeSet::new(), None, Vec::new());
        for output in outputs.iter().map(Some).chain([None]) {
            let is_eviction = |output: &Output| match output {
                Output::Release { kind, .. } => *kind == ReleaseKind::Preempted,
                Output::Event(event) => event.reason() == "Preempted",
                _ => false,
            };
            if !output.is_some_and(is_eviction) {
                asker
                    .take()
                    .into_iter()
                    .for_each(|asker| self.judge_eviction(&asker, &std::mem::take(&mut victims)));
            }
            if !matches!(output, Some(Output::Decision(_))) {
                for gang in std::mem::take(&mut starting) {
                    assert!(
                        self.running_members(&gang) >= self.minimums[&gang],
                        "{gang} is partly allocated"
                    );
                    self.tally.gangs_started += 1;
                }
            }
            match output {
                // It crossed the pod's release, which answers it.
                Some(Output::Decision(decision))
                    if !self.pods.contains_key(decision.key.as_str()) =>
                {
                    self.world.in_flight.remove(decision.key.as_str());
                }
                Some(Output::Decision(decision)) => {
                    let gang = self
                        .gang_of(&decision.key.as_str().into())
                        .filter(|gang| self.minimums.contains_key(*gang));
                    let is_retry = decision.extras.as_ref().is_some_and(|it| {
                        it.gang_decisions > 0 && self.tally.failed_binds.contains(&it.gang)
                    });
                    starting.extend(
                        gang.filter(|gang| {
                            self.running_members(gang) == 0
                                && !(is_retry && self.is_partly_leaving(gang))
                        })
                        .cloned(),
                    );
                    self.accept(decision);
                }
                Some(Output::Nomination { key, node: Some(node) }) => {
                    _ = self.nominated.insert(key.clone().into(), node.clone())
                }
                Some(Output::Nomination { key, node: None }) => {
                    _ = self.nominated.remove(key.as_str())
                }
                Some(Output::Release { key, kind, .. }) if self.pods.contains_key(key.as_str()) => {
                    assert!(
                        self.leaving.insert(key.clone().into(), *kind).is_none(),
                        "{key} is asked to go twice"
                    );
                    victims.extend(
                        (*kind == ReleaseKind::Preempted && asker.is_some())
                            .then(|| key.clone().into()),
                    );
                }
                Some(Output::Event(event)) if event.reason() == "Preempting" => {
                    asker = Some(event.regarding.name.clone())
                }
                Some(Output::Event(event)) if event.reason() == "Reserved" => {
                    self.tally.reserved.push((event.regarding.name.clone(), event.note()));
                }
                _ => {}
            }
        }
    }

    fn is_partly_leaving(&self, gang: &Name) -> bool {
        self.leaving.keys().any(|pod| self.gang_of(pod) == Some(gang))
    }

    fn accept(&mut self, decision: &Decision) {
        assert!(
            self.placed.insert(decision.key.clone().into(), decision.node.clone()).is_none(),
            "{} is placed twice",
            decision.key
        );
        self.nominated.remove(decision.key.as_str());
        let (node, queue) = (&decision.node, self.pods[decision.key.as_str()].queue);
        assert!(self.used(|_, on| on == node) <= self.nodes[node], "{node} is overcommitted");
        // A member whose bind failed kept its quota, which may have been lowered since.
        let kept_quota = self
            .gang_of(&decision.key.as_str().into())
            .is_some_and(|gang| self.tally.failed_binds.contains(gang));
        assert!(
            kept_quota || self.used(|pod, _| self.pods[pod].queue == queue) <= self.max[queue],
            "queue {queue} is over its maximum"
        );
    }

    /// With the victims gone every nominee fits, and no one victim could have stayed.
    fn judge_eviction(&mut self, asker: &Name, victims: &[Name]) {
        let nominees = |wanted: &dyn Fn(&Name, &Name) -> bool| -> i64 {
            self.nominated
                .iter()
                .filter(|(pod, node)| wanted(pod, node))
                .map(|(pod, _)| self.pods[pod].cores)
                .sum()
        };
        let stays = |pod: &Name| !self.leaving.contains_key(pod);
        let spare_on = |node: &Name| {
            self.nodes[node]
                - self.used(|pod, on| on == node && stays(pod))
                - nominees(&|_, on| on == node)
        };
        let queue = self.pods[asker].queue;
        let in_queue = |pod: &Name| self.pods[pod].queue == queue;
        let spare_quota = self.max[queue]
            - self.used(|pod, _| in_queue(pod) && stays(pod))
            - nominees(&|pod, _| in_queue(pod));
        let with_asker = |pod: &Name| {
            pod == asker
                || (self.gang_of(pod).is_some() && self.gang_of(pod) == self.gang_of(asker))
        };
        for (_, node) in self.nominated.iter().filter(|(pod, _)| with_asker(pod)) {
            assert!(
                spare_on(node) >= 0 && spare_quota >= 0,
                "{victims:?} go and {asker} still does not fit"
            );
        }

        // Absent members, refused members and reservations hold room that outputs do not size.
        let hidden_room = self
            .pods
            .values()
            .filter_map(|spec| spec.gang.as_ref())
            .any(|(gang, group)| !group.is_empty() || self.tally.failed_binds.contains(gang));
        let is_reserved = |node: &Name| {
            self.tally.reserved.iter().any(|(holder, note)| {
                holder != asker && self.pods.contains_key(holder) && note.contains(node.as_str())
            })
        };
        for victim in victims.iter().filter(|victim| self.gang_of(victim).is_none()) {
            let (node, cores) = (&self.placed[victim], self.pods[victim].cores);
            let is_needed = spare_on(node) < cores || (in_queue(victim) && spare_quota < cores);
            assert!(
                is_needed || hidden_room || is_reserved(node),
                "{victim} is evicted for {asker} in vain"
            );
        }
        self.tally.evictions_judged += victims.len();
    }

    pub(super) fn check_at_rest(&mut self) {
        assert_eq!(
            self.nominated.len(),
            0,
            "victims went and their askers never landed: {:?}",
            self.nominated
        );
        let evictions = self.world.evicted().len();
        self.world.apply(Input::ReportWaiting);
        self.pass(86_400);
        assert_eq!(self.world.evicted().len(), evictions);

        let snapshot = self.world.engine.snapshot();
        let open: Vec<_> =
            snapshot.nodes().filter(|node| !node.held).map(|node| node.name).collect();
        for node in snapshot.nodes() {
            assert_eq!(
                node.used.get("vcore").unwrap_or(0),
                1_000 * self.used(|_, on| *on == node.name),
                "the usage of {}",
                node.name
            );
        }
        for (name, spec) in self
            .pods
            .iter()
            .filter(|(name, spec)| !self.placed.contains_key(*name) && !spec.placeholder)
        {
            let used = self.used(|pod, _| self.pods[pod].queue == spec.queue);
            let has_quota = used + spec.cores + self.quota_held_from(name) <= self.max[spec.queue];
            let has_room = open
                .iter()
                .any(|node| self.used(|_, on| on == node) + spec.cores <= self.nodes[node]);
            assert!(
                spec.gang.is_some() || !(has_quota && has_room),
                "{name} could run and is left waiting: {}",
                self.world.message(name)
            );
            assert!(self.world.reason(name).is_some(), "{name} is not told why it waits");
        }
    }

    /// Finds the size of the unit that the pod is told to leave quota for, if that has a right to it.
    fn quota_held_from(&self, name: &Name) -> i64 {
        let (own, message) = (&self.pods[name], self.world.message(name));
        let named = message.split_once("is held for default/").and_then(|it| it.1.split_once(','));
        let Some((holder, spec)) = named.and_then(|it| self.pods.get_key_value(it.0)) else {
            return 0;
        };
        let is_of_unit = |pod: &Name| {
            pod == holder || (spec.gang.is_some() && self.gang_of(pod) == self.gang_of(holder))
        };
        let waiting =
            self.pods.iter().filter(|it| is_of_unit(it.0) && !self.placed.contains_key(it.0));
        // Task groups also ask for the members that do not exist yet.
        let has_groups = spec.gang.as_ref().is_some_and(|it| !self.minimums.contains_key(&it.0));
        let size =
            if has_groups { self.max[spec.queue] } else { waiting.map(|it| it.1.cores).sum() };
        let has_right =
            spec.queue == own.queue && spec.priority >= own.priority && size > own.cores;
        if has_right { size } else { 0 }
    }

    /// Nothing leaks.
    pub(super) fn check_empty(&mut self) {
        self.pods.keys().cloned().collect::<Vec<_>>().iter().for_each(|name| _ = self.remove(name));
        std::mem::take(&mut self.gangs)
            .into_iter()
            .for_each(|gang| self.world.apply(Input::RemoveGang(gang)));
        self.world.wait(3_600);
        let (counts, snapshot) = (self.world.engine.object_counts(), self.world.engine.snapshot());
        assert_eq!((counts.pods, counts.gangs, self.world.engine.next_deadline()), (0, 0, None));
        assert!(snapshot.nodes().all(|node| node.pods == 0 && !node.held));
        assert!(
            snapshot
                .queues()
                .iter()
                .all(|queue| queue.allocated.is_empty() && queue.pending.is_empty())
        );
    }
}
