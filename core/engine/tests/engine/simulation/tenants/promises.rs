//! The promises of a shared cluster, judged from outside the engine.

use std::collections::BTreeMap;
use std::time::Duration;

use berth_engine::model::*;
use berth_engine::{Event, ObjectKind};

use super::{Fate, NODE_CORES, Spec, Tenancy};

const BUDGET_GRACE: Duration = Duration::from_secs(600);

#[derive(Default)]
pub(super) struct Record {
    seen: usize,
    started: BTreeMap<Name, Time>,
    /// Each waiting pod's held node, and whether it waits there for others to terminate.
    holds: BTreeMap<Name, (Name, bool)>,
    nominated: BTreeMap<Name, Name>,
    /// Each victim, with its asker.
    askers: BTreeMap<Name, Name>,
    /// When each namespace's budget was last warned of.
    warned: BTreeMap<Name, Time>,
    /// Each tenant's jobs that ran to their end, the latest last.
    runs: BTreeMap<&'static str, Vec<Run>>,
}

/// How long a job ran, with its gang and start if it had a gang.
type Run = (Duration, Option<(Name, Time)>);

impl Record {
    pub(super) fn note_end(&mut self, pod: &Name, spec: &Spec, now: Time) {
        if !spec.is_job() {
            return;
        }
        let (started, runs) = (self.started[pod], self.runs.entry(spec.tenant).or_default());
        let run = (now.since(started), spec.gang.clone().map(|gang| (gang, started)));
        match runs.iter_mut().rev().take(2).find(|it| it.1.is_some() && it.1 == run.1) {
            Some(same) => *same = run,
            None => runs.push(run),
        }
    }

    /// The mean of the tenant's last two runs.
    fn prediction(&self, spec: &Spec) -> Option<Duration> {
        let runs = self.runs.get(spec.tenant).filter(|_| spec.is_job())?;
        let last = &runs[runs.len().saturating_sub(2)..];
        Some(last.iter().map(|run| run.0).sum::<Duration>() / last.len() as u32)
    }

    pub(super) fn started(&self, pod: &Name) -> Option<Time> {
        self.started.get(pod).copied()
    }

    pub(super) fn is_held(&self, node: &Name) -> bool {
        self.holds.values().any(|(held, _)| held == node)
    }
}

impl Tenancy {
    /// Judges what the engine has just done.
    pub(super) fn check_turn(&mut self) {
        let snapshot = self.world.engine.snapshot();
        let holds = snapshot.pods().filter_map(|pod| {
            Some((pod.key().into(), (pod.reserved_node()?.clone(), pod.is_preempting())))
        });
        let before = std::mem::replace(&mut self.record.holds, holds.collect());
        let mut kind = ReleaseKind::Preempted;
        while let Some(output) = self.world.outputs.get(self.record.seen).cloned() {
            self.record.seen += 1;
            match output {
                Output::Decision(Decision { key, node, .. }) => {
                    self.check_decision(&key.as_str().into(), &node, &before);
                    self.record.nominated.remove(key.as_str());
                    self.record.started.insert(key.into(), self.world.now);
                }
                Output::Nomination { key, node: Some(node) } => {
                    _ = self.record.nominated.insert(key.into(), node)
                }
                Output::Nomination { key, node: None } => {
                    _ = self.record.nominated.remove(key.as_str())
                }
                Output::Release { kind: how, .. } => kind = how,
                Output::Event(event) if event.regarding.kind == ObjectKind::DisruptionBudget => {
                    self.record.warned.insert(event.regarding.namespace, event.time);
                }
                Output::Event(event) if event.reason() == "Preempted" => {
                    self.check_eviction(&event, kind)
                }
                _ => {}
            }
        }
        self.check_nominations();
        self.check_holds();
    }

    fn is_same_unit(&self, a: &Name, b: &Name) -> bool {
        a == b || (self.spec(a).gang.is_some() && self.spec(a).gang == self.spec(b).gang)
    }

    /// The cores of a tenant's pods that `counts`, and that have not been evicted.
    fn usage(&self, tenant: &str, counts: impl Fn(&Name) -> bool) -> i64 {
        let own = self.pods.iter().filter(|(name, pod)| pod.0.tenant == tenant && counts(name));
        own.filter(|(_, pod)| !matches!(pod.1, Fate::Leaving(_))).map(|(_, pod)| pod.0.cores).sum()
    }

    fn guarantee(&self, spec: &Spec) -> i64 {
        self.guarantees.get(spec.tenant).copied().unwrap_or(0)
    }

    fn check_eviction(&mut self, event: &Event, kind: ReleaseKind) {
        let (name, by) = (&event.regarding.name, &event.related().unwrap().name);
        let ((victim, fate, _), asker) = (self.pods[name].clone(), self.spec(by).clone());
        assert!(!victim.critical, "promise 1: {name} is critical, and is evicted");
        let is_protected = victim.has_budget && fate == Fate::Staying;
        assert_eq!(
            kind == ReleaseKind::PastBudget,
            is_protected,
            "promise 1: the budget of {name}"
        );
        let warned = self.record.warned.get(victim.tenant);
        assert!(
            !is_protected
                || asker.critical
                || warned.is_some_and(|at| *at + BUDGET_GRACE <= event.time),
            "promise 1: the budget of {name} is broken before its grace is over"
        );

        let usage = self.usage(victim.tenant, |pod| self.record.started.contains_key(pod));
        let follows_its_gang = self.pods.iter().any(|(other, pod)| {
            matches!(pod.1, Fate::Leaving(_)) && self.is_same_unit(name, other)
        });
        let is_moved = event.note().contains("movable");
        assert!(
            !is_moved || (victim.movable && victim.gang.is_none() && !is_protected),
            "{name} is moved"
        );
        let is_guarded = !(asker.critical || victim.is_expendable() || is_moved);
        if is_guarded && asker.pinned_to.is_some() {
            let least = victim.priority + i32::from(victim.gang.is_some());
            assert!(asker.priority >= least, "promise 4: {by} does not outrank {name}");
            assert!(
                victim.tenant.is_empty() || usage - victim.cores >= self.guarantee(&victim),
                "promise 4: {name} is inside a guarantee"
            );
        } else if is_guarded
            && victim.tenant != asker.tenant
            && !victim.tenant.is_empty()
            && !follows_its_gang
        {
            assert!(usage > self.guarantee(&victim), "promise 1: {name} is inside a guarantee");
        }
        self.record.askers.insert(name.clone(), by.clone());
        let gone = self.world.after(self.rng.u64(1..40));
        self.pods.entry(name.clone()).and_modify(|pod| pod.1 = Fate::Leaving(gone));
    }

    /// Whether the pod is predicted to end before the last job on the holder's nodes is. The hold
    /// may have moved in the same turn.
    fn is_gone_in_time(
        &self,
        name: &Name,
        holder: &Name,
        before: &BTreeMap<Name, (Name, bool)>,
    ) -> bool {
        let (record, now) = (&self.record, self.world.now);
        let is_held = |node: &Name| {
            record
                .holds
                .iter()
                .chain(before)
                .any(|(pod, hold)| hold.0 == *node && self.is_same_unit(pod, holder))
        };
        let residents = self.world.placed.iter().filter(|(_, node)| is_held(node));
        let ends = residents.filter(|(pod, _)| self.spec(pod).is_job()).filter_map(|(pod, _)| {
            // Another scheduler's pod has run since it was created.
            let spec = self.spec(pod);
            let started =
                if spec.tenant.is_empty() { self.pods[pod].2 } else { record.started(pod)? };
            let end = started + record.prediction(spec).unwrap_or_default();
            Some(end.max(now + now.since(end)))
        });
        record
            .prediction(self.spec(name))
            .zip(ends.max())
            .is_some_and(|(run, due)| now + run <= due)
    }

    /// Judges a single pod that took free room, and has no guarantee or node of its own to plead.
    fn check_decision(&self, name: &Name, node: &Name, before: &BTreeMap<Name, (Name, bool)>) {
        let is_plain =
            |spec: &Spec| spec.gang.is_none() && spec.pinned_to.is_none() && !spec.critical;
        let spec = self.spec(name);
        let usage = self.usage(spec.tenant, |pod| self.record.started.contains_key(pod));
        if !is_plain(spec)
            || spec.movable
            || usage + spec.cores <= self.guarantee(spec)
            || before.contains_key(name)
        {
            return;
        }
        for (holder, hold) in before.iter().filter(|(holder, hold)| {
            hold.0 == *node && self.record.holds.get(*holder) == Some(hold)
        }) {
            let on_node = self.pods.iter().filter(|(pod, _)| {
                self.record.started.contains_key(*pod) && self.world.placed.get(*pod) == Some(node)
            });
            let left = NODE_CORES - spec.cores - on_node.map(|(_, pod)| pod.0.cores).sum::<i64>();
            assert!(
                left >= self.spec(holder).cores
                    || spec.priority > self.spec(holder).priority
                    || self.is_gone_in_time(name, holder, before),
                "promise 2: {name} takes the room that {holder} holds on {}",
                hold.0
            );
        }
        if self.record.is_held(node) || before.values().any(|hold| hold.0 == *node) {
            return;
        }
        for (other, (rival, ..)) in &self.pods {
            let waits = !self.world.placed.contains_key(other)
                && !before.get(other).is_some_and(|it| it.1)
                && !self.record.holds.get(other).is_some_and(|it| it.1);
            assert!(
                !(waits
                    && is_plain(rival)
                    && rival.cores <= spec.cores
                    && rival.priority > spec.priority),
                "promise 3: {name} is bound ahead of {other}"
            );
        }
    }

    fn check_nominations(&self) {
        for nominee in self.record.nominated.keys().filter(|it| self.pods.contains_key(*it)) {
            let mut live = self.record.askers.iter().filter(|(victim, asker)| {
                self.pods.contains_key(*victim) && self.pods.contains_key(*asker)
            });
            assert!(
                live.any(|(_, asker)| self.is_same_unit(asker, nominee)),
                "promise 3: {nominee} is nominated with no victim"
            );
        }
    }

    fn check_holds(&self) {
        for (holder, (node, is_nominee)) in &self.record.holds {
            let (spec, _, created) = &self.pods[holder];
            // A new pod may hold what it is about to preempt for.
            if *is_nominee || self.world.now < *created + Duration::from_secs(100) {
                continue;
            }
            let on_node = self
                .world
                .placed
                .iter()
                .filter(|(_, on)| *on == node)
                .map(|(pod, _)| &self.pods[pod]);
            let endless = on_node.filter(|(spec, fate, _)| match fate {
                Fate::Staying => spec.seconds.is_none(),
                Fate::Leaving(_) => false,
                Fate::Lingering | Fate::Stuck => true,
            });
            let cores: i64 = endless.map(|pod| pod.0.cores).sum();
            assert!(
                cores + spec.cores <= NODE_CORES,
                "promise 2: {holder} holds {node} behind pods that never end"
            );
        }
    }

    /// With no job ending or arriving, preemption stops, and leaves nobody with a right to room.
    pub(super) fn check_at_rest(&mut self) {
        let is_quiet = (0..12).any(|_| {
            let evictions = self.record.askers.len();
            self.pass(1_000, false);
            self.record.askers.len() == evictions
        });
        assert!(is_quiet, "preemption does not settle");
        assert!(self.record.holds.values().all(|hold| !hold.1), "promise 3: an asker never landed");

        let is_placed = |pod: &Name| self.world.placed.contains_key(pod);
        let waiting =
            self.pods.iter().filter(|(name, pod)| !is_placed(name) && pod.0.gang.is_none());
        for (name, (asker, ..)) in waiting.filter(|(_, pod)| !pod.0.is_expendable()) {
            let is_owed =
                self.usage(asker.tenant, is_placed) + asker.cores <= self.guarantee(asker);
            for (other, node) in &self.world.placed {
                let (victim, fate, _) = &self.pods[other];
                let unit = self
                    .world
                    .placed
                    .iter()
                    .filter(|(pod, on)| *on == node && self.is_same_unit(pod, other));
                let room =
                    self.free_on(node) + unit.map(|(pod, _)| self.spec(pod).cores).sum::<i64>();
                let is_barred = self
                    .record
                    .holds
                    .iter()
                    .any(|(holder, hold)| hold.0 == *node && holder != name);
                if room < asker.cores || victim.critical || *fate == Fate::Stuck {
                    continue;
                }
                if let Some(pinned) = &asker.pinned_to {
                    let is_held_by_peer = self
                        .record
                        .holds
                        .iter()
                        .any(|(it, hold)| hold.0 == *node && self.spec(it).critical);
                    assert!(
                        !asker.critical || pinned != node || is_held_by_peer,
                        "promise 4: {other} keeps out {name}"
                    );
                } else if !is_barred {
                    let guarantee = self.guarantee(victim);
                    let borrows = guarantee > 0 && self.usage(victim.tenant, is_placed) > guarantee;
                    assert!(
                        !(is_owed && borrows),
                        "promise 1: {other} keeps {name} from its guarantee"
                    );
                    let is_lower = self.by_priority
                        && victim.tenant.is_empty()
                        && victim.priority < asker.priority;
                    assert!(
                        !(is_lower || victim.is_expendable()),
                        "promise 3: {other} does not give way to {name}"
                    );
                }
            }
        }
    }
}
