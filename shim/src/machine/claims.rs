//! Following each write to a ResourceClaim until the watch shows it, and undoing those of a decision
//! that came to nothing.
//!
//! Every write names the claim's resourceVersion, so once another version is seen it has landed or
//! never will. The core counts an allocation from the moment that it is sent until then, whatever
//! becomes of its pod or of the session. That is what keeps a device from being given twice.

use std::collections::{BTreeMap, BTreeSet};

use foldhash::HashMap;
use serde::Deserialize;
use smol_str::SmolStr;

use super::binds::Binds;
use super::cache::{Cache, Key, Record, Uid, announcement, claim_key, key};
use super::context::{Context, Mode};
use super::task::{Preparation, Task};
use crate::backend::{ClaimEdit, Outcome, Target, Write, WriteId};
use crate::objects::{Allocation, CLAIM_FINALIZER, Object, Pod, ResourceClaim};
use crate::rate::{Time, backoff};

/// Refusals of an undoing write before it is given up, unless an earlier write may yet land.
const MAX_REFUSALS: u32 = 6;

#[derive(Default)]
pub(super) struct Claims {
    unsettled: BTreeMap<Key, Unsettled>,
    in_flight: HashMap<WriteId, Key>,
}

#[derive(Default)]
struct Unsettled {
    /// The version that the last write named.
    version: SmolStr,
    write: Sent,
    /// When a write under that version last went unanswered. It may have landed, or may yet.
    lost_at: Option<Time>,
    undo: Option<Undo>,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Sent {
    #[default]
    Nothing,
    Unanswered(WriteId),
    Accepted,
}

#[derive(Default)]
struct Undo {
    /// The pods that are to lose their reservations.
    leavers: BTreeSet<Uid>,
    /// The allocation is to go once nobody has it reserved, whoever made it.
    is_forced: bool,
    is_queued: bool,
    failures: u32,
    not_before: Time,
}

impl Claims {
    /// Whether a write could still take effect. A lost one can for `deadline`.
    pub fn may_yet_land(&self, deadline: Time, now: Time) -> bool {
        let mut lost = self.unsettled.values().filter_map(|claim| claim.lost_at);
        !self.in_flight.is_empty() || lost.any(|at| now < at.saturating_add(deadline))
    }

    /// Notes a write that is about to be sent, for a prebind or to undo one.
    pub fn sending(&mut self, id: WriteId, write: &Write, cache: &mut Cache, cx: &mut Context) {
        let Write::Claim { claim, edit } = write else { return };
        let key = claim_key(&claim.namespace, &claim.name);
        let unsettled = self.unsettle(&key, cache);
        (unsettled.version, unsettled.write) = (claim.version.clone(), Sent::Unanswered(id));
        if let (ClaimEdit::Allocate(allocation, first), Some(seen)) = (edit, cache.claim(&key)) {
            let mut claim = seen.clone();
            claim.status.allocation = Allocation::deserialize(allocation).ok();
            claim.status.reserved_for = vec![first.clone()];
            announce(&cache.devices.assume(claim), cx);
        }
        self.in_flight.insert(id, key);
    }

    fn unsettle(&mut self, key: &Key, cache: &mut Cache) -> &mut Unsettled {
        cache.devices.unsettled.insert(key.clone());
        self.unsettled.entry(key.clone()).or_default()
    }

    pub fn written(&mut self, id: WriteId, outcome: &Outcome, cache: &mut Cache, cx: &mut Context) {
        let Some(key) = self.in_flight.remove(&id) else { return };
        let claim = self.unsettled.get_mut(&key).filter(|it| it.write == Sent::Unanswered(id));
        let Some(claim) = claim else { return };
        // A write that a webhook has emptied leaves the version as it was.
        if matches!(outcome, Outcome::Done { version } if *version != claim.version) {
            claim.write = Sent::Accepted;
            return;
        }
        claim.write = Sent::Nothing;
        let is_assumed = cache.devices.assumed(&key).is_some();
        if matches!(outcome, Outcome::Unknown { .. }) {
            claim.lost_at = Some(cx.now);
            if is_assumed {
                claim.undo.get_or_insert_default();
            }
        } else if claim.lost_at.is_none() && is_assumed {
            cache.forget_assumed(&key);
            cache.object(&key).inspect(|seen| announce(seen, cx));
        }
        let mut delay = 0;
        if let Some(undo) = &mut claim.undo {
            undo.failures = undo.failures.saturating_add(1);
            delay = backoff(undo.failures);
            undo.not_before = cx.now.saturating_add(delay);
            if undo.failures >= MAX_REFUSALS && claim.lost_at.is_none() && !outcome.may_pass(&[409])
            {
                let ((_, namespace, name), error) = (&key, outcome.clone().into_message());
                tracing::warn!(?namespace, ?name, error, "cannot free a claim");
                (claim.undo, delay) = (None, 0);
            }
        }
        cx.after(delay, Task::TendClaim(key));
    }

    /// Follows a change of a claim in the cache. Returns what the core was told in its place, if
    /// that is now over.
    pub fn changed(
        &mut self,
        object: &Object,
        cache: &mut Cache,
        cx: &mut Context,
    ) -> Option<Object> {
        let Object::ResourceClaim(changed) = object else { return None };
        let key = key(object);
        if changed.extended_for().is_some() || self.unsettled.contains_key(&key) {
            cx.defer(Task::TendClaim(key.clone()));
        }
        let claim = self.unsettled.get_mut(&key)?;
        if cache.claim(&key).is_some_and(|it| it.metadata.resource_version == claim.version) {
            return None;
        }
        (claim.write, claim.lost_at) = (Sent::Nothing, None);
        if let Some(undo) = &mut claim.undo {
            (undo.failures, undo.not_before) = (0, Time::MIN);
        }
        cache.forget_assumed(&key)
    }

    /// Takes back the reservations of a pod that has no decision, and frees the claims that it
    /// leaves unused. Those in `pinning` are freed even if no scheduler's finalizer is on them.
    pub fn release(&mut self, pod: &Pod, pinning: &[String], cache: &mut Cache, cx: &mut Context) {
        let (uid, namespace) = (&pod.metadata.uid, &pod.metadata.namespace);
        let named = pod.claim_names().map(|name| claim_key(namespace, name));
        let keys: Vec<_> = named.chain(cache.devices.extended_claims_of(uid).cloned()).collect();
        for key in keys {
            let Some(claim) = cache.claim(&key) else { continue };
            let is_forced = pinning.iter().any(|name| *name == key.2);
            let is_used = claim.is_reserved_for(uid) || self.unsettled.contains_key(&key);
            if is_forced || is_used || claim.is_half_allocated() {
                let undo = self.unsettle(&key, cache).undo.get_or_insert_default();
                undo.leavers.insert(uid.clone());
                undo.is_forced |= is_forced;
            }
            cx.defer(Task::TendClaim(key));
        }
    }

    /// Picks up, in a new session, what earlier ones or earlier shims have left to do.
    pub fn resume(&mut self, cache: &Cache, cx: &mut Context) {
        let undos = self.unsettled.values_mut().filter_map(|claim| claim.undo.as_mut());
        undos.for_each(|undo| (undo.is_queued, undo.not_before) = (false, Time::MIN));
        for key in self.unsettled.keys().chain(cache.devices.extended_claims()) {
            cx.defer(Task::TendClaim(key.clone()));
        }
    }

    /// Queues the claim's next undoing write, or lets prebinds go on with it if it needs none.
    pub fn tend(&mut self, key: &Key, binds: &Binds, cache: &mut Cache, cx: &mut Context) {
        if cache.claim(key).is_some_and(|claim| is_left_over(claim, binds, cache, cx)) {
            self.unsettle(key, cache).undo.get_or_insert_default();
        }
        let claim = self.unsettled.get_mut(key).filter(|claim| claim.write == Sent::Nothing);
        let Some(claim) = claim else { return };
        let is_owed = claim.next_edit(key, binds, cache, cx).is_some();
        match &mut claim.undo {
            Some(undo) if is_owed => {
                if undo.not_before <= cx.now && !std::mem::replace(&mut undo.is_queued, true) {
                    cx.preparations.push_front(Preparation::UndoClaim(key.clone()));
                }
            }
            _ => {
                self.unsettled.remove(key);
                cache.devices.unsettled.remove(key);
                binds.prebinds.wake(key, cx);
            }
        }
    }

    pub fn write(
        &mut self,
        key: &Key,
        binds: &Binds,
        cache: &Cache,
        cx: &mut Context,
    ) -> Option<Write> {
        let claim = self.unsettled.get_mut(key)?;
        claim.undo.as_mut()?.is_queued = false;
        let edit = claim.next_edit(key, binds, cache, cx).filter(|_| claim.write == Sent::Nothing);
        if edit.is_none() {
            cx.defer(Task::TendClaim(key.clone()));
        }
        Some(Write::Claim { claim: Target::of(&cache.claim(key)?.metadata), edit: edit? })
    }
}

impl Unsettled {
    /// Works out the next write that undoes something, by the claim controller's rules.
    fn next_edit(
        &self,
        key: &Key,
        binds: &Binds,
        cache: &Cache,
        cx: &Context,
    ) -> Option<ClaimEdit> {
        let (undo, claim) = self.undo.as_ref().zip(cache.claim(key))?;
        let is_left_over = is_left_over(claim, binds, cache, cx);
        let is_unbound =
            |uid: &Uid| cache.pods.get(uid).is_none_or(|record| record.node.is_empty());
        let mut kept = claim.status.reserved_for.clone();
        kept.retain(|it| !is_left_over && !undo.leavers.get(&it.uid).is_some_and(is_unbound));
        let has_leavers = kept.len() < claim.status.reserved_for.len();
        let is_freed = is_left_over || undo.is_forced || (has_leavers && claim.has_finalizer());
        if claim.status.allocation.is_some() {
            return match kept.is_empty() && is_freed {
                true => Some(ClaimEdit::Deallocate),
                false => has_leavers.then_some(ClaimEdit::Reserve(kept)),
            };
        }
        // Taking the finalizer off also changes the version, so that no lost allocation can land.
        if claim.has_finalizer() && (self.lost_at.is_some() || !binds.prebinds.is_awaited(key)) {
            let others = claim.metadata.finalizers.iter().filter(|it| *it != CLAIM_FINALIZER);
            return Some(ClaimEdit::SetFinalizers(others.cloned().collect()));
        }
        (is_left_over && !claim.has_finalizer() && !claim.metadata.is_deleting())
            .then_some(ClaimEdit::Delete)
    }
}

/// Whether the claim was made for the extended resources of a pod of ours, which will not use it.
fn is_left_over(claim: &ResourceClaim, binds: &Binds, cache: &Cache, cx: &Context) -> bool {
    let owner = claim.extended_for().and_then(|uid| cache.pods.get(uid));
    let is_ours = |owner: &&Record| cx.mode == Mode::Schedule && cx.options.schedules(&owner.pod);
    let Some(owner) = owner.filter(is_ours).filter(|_| cx.is_live) else { return false };
    let name = &claim.metadata.name;
    match owner.pod.node() {
        Some(_) => owner.pod.claim_names().all(|used| used != name),
        None => owner.node.is_empty() && binds.extended_claim(owner).as_ref() != Some(name),
    }
}

fn announce(claim: &Object, cx: &mut Context) {
    announcement(claim).into_iter().for_each(|update| cx.send(update));
}
