//! A gang that is placed: the members that it must replace together, and its optional groups.

use std::collections::BTreeMap;
use std::time::Duration;

use super::GangController;
use super::census::Headcount;
use super::gather::MinMembers;
use super::timeout::is_unbound;
use crate::event::Cause;
use crate::model::{Output, ReleaseKind};
use crate::scheduler::state::Timer;
use crate::workloads::{GroupTree, Mending, Phase, PodRecord, PodState, Role};

/// Controllers replace pods one at a time, so the first replacement waits this long for the others.
const GRACE: Duration = Duration::from_secs(5);

impl GangController<'_> {
    /// Puts in line, as one, the members that the minimum lacks, or else an optional group. Returns
    /// for each group whether its members must go on waiting with the gang.
    pub(super) fn mend(&mut self, tree: &GroupTree) -> Vec<bool> {
        let (mut census, gang) = (self.census(), self.gang());
        let missing =
            |(group, it): (usize, &Headcount)| gang.minimum(group).saturating_sub(it.placed);
        let missing: Vec<_> = census.iter().enumerate().map(missing).collect();
        let minimum = gang.total_minimum();
        let has = minimum - missing.iter().sum::<usize>();
        let had = gang.had.unwrap_or(minimum.saturating_sub(gang.raised_by)).clamp(has, minimum);
        // YuniKorn's task groups are a gang only while they start, unless a domain confines them.
        let stays_whole = gang.retry || tree.has_required_level();
        let mut withheld: Vec<_> = missing.iter().map(|it| stays_whole && *it > 0).collect();
        // Until the shim has told all, the declaration may lack what the members record.
        if gang.had != Some(had) && self.pods.is_scheduling() {
            self.gang_mut().had = Some(had);
        }

        let (mut replacements, mut is_wanting) = (MinMembers::default(), false);
        for (group, count) in census.iter_mut().enumerate().filter(|(group, _)| withheld[*group]) {
            count.waiting.retain(|pod| self.pods.pod(*pod).role == Role::Real);
            is_wanting |= count.unplaced() > 0;
            self.pick(count, missing[group], &mut replacements);
        }
        let mending = self.note_mending(is_wanting, has < had);
        if mending.and_then(|it| it.until).is_some_and(|until| until <= self.pods.now()) {
            let time = self.gang().time_to_mend().as_secs();
            self.restart(format!(
                "gang {} lost members and was not whole again within {time}s",
                self.gang().name
            ));
            return vec![true; census.len()];
        }
        let optional = self.optional_group(tree, &mut census, &mut withheld);
        let grace = mending.map(|it| it.since + GRACE).filter(|end| *end > self.pods.now());
        match grace.filter(|_| has + replacements.needed.len() < had) {
            Some(end) => {
                self.pods.timers.set(end, Timer::Gang(self.id));
                self.stand_aside();
            }
            None if !replacements.needed.is_empty() => self.enqueue(replacements, true),
            None if !optional.needed.is_empty() => self.enqueue(optional, false),
            None => self.stand_aside(),
        }
        withheld
    }

    /// Keeps the clock that runs from a lost member's replacement until that is bound.
    fn note_mending(&mut self, is_wanting: bool, has_lost: bool) -> Option<Mending> {
        let (old, now) = (self.gang().mending, self.pods.now());
        let is_binding = old.is_some() && self.any_member(is_unbound);
        let may_evict = self.pods.is_scheduling() && !self.pods.workloads.options.disable_eviction;
        let mending = (is_wanting || is_binding).then(|| {
            let running = old.and_then(|it| it.until).filter(|_| has_lost || is_binding);
            let fresh = (has_lost && may_evict).then(|| now + self.gang().time_to_mend());
            Mending { since: old.map_or(now, |it| it.since), until: running.or(fresh) }
        });
        if mending != old {
            self.gang_mut().mending = mending;
            self.pods.changes += 1;
        }
        mending
    }

    /// Withholds each optional group of which nothing runs, and picks the first that has its members.
    fn optional_group(
        &mut self,
        tree: &GroupTree,
        census: &mut [Headcount],
        withheld: &mut [bool],
    ) -> MinMembers {
        let mut leaves = BTreeMap::<usize, Vec<usize>>::new();
        for leaf in 0..census.len() {
            tree.optional_group(leaf)
                .into_iter()
                .for_each(|it| leaves.entry(it).or_default().push(leaf));
        }
        let mut chosen = MinMembers::default();
        for leaves in leaves.into_values() {
            if leaves.iter().any(|it| census[*it].placed > 0)
                || leaves.iter().all(|it| tree.size(*it) == 0)
            {
                continue;
            }
            leaves.iter().for_each(|leaf| withheld[*leaf] = true);
            let is_there =
                |leaf: &usize| census[*leaf].unplaced() - census[*leaf].between >= tree.size(*leaf);
            if chosen.needed.is_empty() && leaves.iter().all(is_there) {
                leaves
                    .into_iter()
                    .for_each(|it| _ = self.pick(&mut census[it], tree.size(it), &mut chosen));
            }
        }
        chosen
    }

    /// Has the gang give back its room, so that it starts again whole.
    pub(super) fn restart(&mut self, why: String) {
        self.leave_line();
        let why: std::sync::Arc<str> = why.into();
        for member in self.members_where(|pod| pod.role == Role::Real && !pod.is_departing()) {
            self.pods.raise(member, Cause::GangRestarting { why: why.clone() });
        }
        self.gang_mut().phase = Phase::Restarting;
        self.set_deadline(None);
        self.pods.changes += 1;
        self.pods.mark_gang(self.id);
    }

    /// Deletes the bound members and asks for the binds under way back. Gathers again once none is left.
    pub(super) fn give_back(&mut self) {
        let message = format!("gang {} starts again whole", self.gang().name);
        for member in self.members_where(|_| true) {
            let PodRecord { role, state, .. } = *self.pods.pod(member);
            match state {
                _ if role != Role::Real || state == PodState::Bound => {
                    self.pods.ask_to_leave(member, ReleaseKind::Timeout, message.clone())
                }
                PodState::Decided { decision, withdrawn: false } => {
                    self.pods.set_state(member, PodState::Decided { decision, withdrawn: true });
                    let key = self.pods.pod(member).key.clone();
                    self.pods.outputs.push(Output::Withdrawal { decision, key });
                }
                PodState::Assumed
                | PodState::Replacing(_)
                | PodState::Queued(_)
                | PodState::Nominated => self.pods.start_over(member),
                _ => {}
            }
        }
        if !self.any_member(PodRecord::has_room) {
            self.regroup();
        }
    }
}
