//! Victims that bring a queue back under a maximum that was lowered.

use super::eligibility::PreemptorContext;
use super::victims::Shortfall;
use super::{Planner, PreemptionCause, Victim};
use crate::ids::{QueueId, ResourceId};
use crate::resource::saturate;

impl Planner<'_> {
    /// By how much the queue is over its maximum, not counting pods that are leaving anyway.
    pub(crate) fn excess_over_max(&self, queue: QueueId, victims: &[Victim]) -> Shortfall {
        let excess = self.queues.max(queue).iter().map(|&(resource, max)| {
            (resource, saturate(self.projected(queue, resource, victims) - i128::from(max)))
        });
        excess.filter(|(_, excess)| *excess > 0).collect()
    }

    /// Children give in proportion to their excess over guarantee. No victim overshoots, so the
    /// queue may stay a little above its maximum.
    pub(crate) fn cut_to_max(&mut self, queue: QueueId) -> Vec<Victim> {
        let (mut context, mut victims) =
            (PreemptorContext::new(PreemptionCause::QuotaCut), Vec::new());
        self.cut(&mut context, queue, self.excess_over_max(queue, &[]), &mut victims);
        let rounded_away = self.excess_over_max(queue, &victims);
        self.cut_evenly(&mut context, queue, rounded_away, &mut victims);
        victims
    }

    fn cut(
        &mut self,
        context: &mut PreemptorContext,
        queue: QueueId,
        amount: Shortfall,
        victims: &mut Vec<Victim>,
    ) {
        let children = self.queues.children(queue);
        if children.is_empty() {
            return self.cut_evenly(context, queue, amount, victims);
        }
        let shares: Vec<Shortfall> =
            children.iter().map(|child| self.share_of(*child, &children, &amount)).collect();
        for (child, share) in children.into_iter().zip(shares) {
            self.cut(context, child, share, victims);
        }
    }

    fn share_of(&self, child: QueueId, siblings: &[QueueId], amount: &Shortfall) -> Shortfall {
        let shares = amount.iter().filter_map(|&(resource, amount)| {
            let total: i128 =
                siblings.iter().map(|queue| self.excess_over_guarantee(*queue, resource)).sum();
            let share = (i128::from(amount) * self.excess_over_guarantee(child, resource))
                .checked_div(total)?;
            (share > 0).then_some((resource, saturate(share)))
        });
        shares.collect()
    }

    fn excess_over_guarantee(&self, queue: QueueId, resource: ResourceId) -> i128 {
        let guarantee = self
            .queues
            .guaranteed(queue)
            .iter()
            .find(|(id, _)| *id == resource)
            .map_or(0, |(_, n)| *n);
        saturate(self.projected(queue, resource, &[]) - i128::from(guarantee)).max(0).into()
    }

    /// Takes the subtree's cheapest pods, whichever leaf they are in.
    fn cut_evenly(
        &mut self,
        context: &mut PreemptorContext,
        queue: QueueId,
        mut left: Shortfall,
        victims: &mut Vec<Victim>,
    ) {
        if left.is_empty() {
            return;
        }
        let pods = self.pods_under(queue);
        for candidate in self.candidates_among(context, pods, victims) {
            let before = victims.len();
            if left.is_empty()
                || victims.iter().any(|victim| victim.pod == candidate.pod)
                || !self.take(context, candidate.pod, victims)
            {
                continue;
            }
            let freed = |resource| {
                victims[before..]
                    .iter()
                    .map(|victim| self.charge_of(victim.pod).get(resource))
                    .fold(0, i64::saturating_add)
            };
            if left.iter().any(|&(resource, needed)| (1..=needed).contains(&freed(resource))) {
                victims[before..].iter().for_each(|victim| self.deduct(&mut left, victim.pod));
            } else {
                victims.truncate(before);
            }
        }
    }
}
