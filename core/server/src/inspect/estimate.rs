//! Start estimates for jobs that have not been submitted.

use berth_engine::model::Uid;
use berth_engine::model::{Application, Ask, Gang, Input, Name, SharedObject, TaskGroup};
use berth_engine::{NewJob, NewPods, Snapshot, StartEstimate, Template};
use berth_proto::berth::v1 as pb;
use foldhash::{HashMap, HashSet};

use crate::convert::{self, Invalid};
use crate::{clock, session};

pub(super) fn estimates(
    snapshot: &Snapshot,
    batches: &[pb::Batch],
) -> Result<Vec<pb::JobEstimate>, Invalid> {
    let mut submission = Submission::default();
    for batch in batches {
        session::inputs(batch)?.into_iter().for_each(|input| submission.add(input));
    }
    let fault = |asks: &[Ask]| asks.iter().find_map(|ask| ask.extras.as_ref()?.fault.clone());
    let sound = submission.jobs.iter().filter(|asks| fault(asks).is_none());
    let mut jobs = Vec::from_iter(sound.map(|asks| submission.job(asks)));
    if let Some(first) = jobs.first_mut() {
        first.objects = std::mem::take(&mut submission.claims);
    }
    let mut estimates = jobs.iter().zip(snapshot.estimate_starts(clock::now(), &jobs));
    let messages = submission.jobs.iter().filter_map(|asks| {
        let (pods, estimate) = match fault(asks) {
            Some(fault) => {
                let why = format!("it would wait as Rejected. {}", fault.trim_end_matches('.'));
                (asks.len() as u32, StartEstimate::unknown(why))
            }
            None => estimates.next().map(|(job, it)| {
                (job.pods.iter().fold(0, |sum, it| it.count.saturating_add(sum)), it)
            })?,
        };
        Some(pb::JobEstimate {
            namespace: asks[0].profile.namespace.to_string(),
            name: asks[0].name.to_string(),
            gang: gang_of(&asks[0]).map(Name::to_string).unwrap_or_default(),
            pods,
            estimate: Some(convert::estimate_message(estimate)),
        })
    });
    Ok(messages.collect())
}

#[derive(Default)]
struct Submission {
    applications: HashMap<Name, Application>,
    gangs: HashMap<Name, Gang>,
    claims: Vec<SharedObject>,
    /// The asks of each job, and the position of each gang's.
    jobs: Vec<Vec<Ask>>,
    positions: HashMap<Name, usize>,
    keys: HashSet<Uid>,
}

impl Submission {
    fn add(&mut self, input: Input) {
        match input {
            Input::AddApplication(it) => _ = self.applications.insert(it.id.clone(), *it),
            Input::Gang(gang) => _ = self.gangs.insert(gang.id.clone(), *gang),
            Input::Object(object) if !object.namespace.is_empty() => self.claims.push(*object),
            Input::Ask(ask) if ask.node.is_none() && self.keys.insert(ask.key.clone()) => {
                let next = self.jobs.len();
                let position = gang_of(&ask)
                    .map_or(next, |gang| *self.positions.entry(gang.clone()).or_insert(next));
                self.jobs.resize_with(next.max(position + 1), Vec::new);
                self.jobs[position].push(ask);
            }
            _ => {}
        }
    }

    fn job(&self, asks: &[Ask]) -> NewJob {
        let gang = gang_of(&asks[0]).and_then(|name| self.gangs.get(name));
        let application = self.applications.get(&asks[0].application).cloned().unwrap_or_default();
        let pods = |profile: &_, count, group: &str| {
            let Application { id, queue, user, groups, .. } = application.clone();
            let template = Template {
                profile: Clone::clone(profile),
                application: id,
                queue,
                user,
                groups,
                ..Template::default()
            };
            NewPods { template, count, group: group.into() }
        };
        // Of each group, the minimum counts: the members that exist, and its template for the rest.
        let mut wanted = gang.map(minimums).unwrap_or_default();
        let mut members = Vec::new();
        for ask in asks {
            let group = ask.extras.as_ref().map_or("", |extras| &extras.task_group);
            let key = if wanted.contains_key(group) { group } else { "" };
            match wanted.get_mut(key) {
                Some(left @ 1..) => *left -= 1,
                _ if gang.is_some() => continue,
                _ => {}
            }
            members.push(pods(&ask.profile, 1, group));
        }
        for TaskGroup { name, template, .. } in gang.iter().flat_map(|gang| &gang.groups) {
            let absent = wanted.get(name.as_str()).filter(|left| **left > 0);
            members.extend(
                absent.map(|left| pods(template.as_ref().unwrap_or(&asks[0].profile), *left, name)),
            );
        }
        let limits = asks.iter().map(|ask| Some(ask.extras.as_ref()?.limit?.duration));
        NewJob {
            pods: members,
            priority: asks[0].priority,
            never_preempts: asks.iter().any(|ask| !ask.may_preempt),
            limit: limits.collect::<Option<Vec<_>>>().and_then(|limits| limits.into_iter().max()),
            gang: gang.cloned(),
            ..NewJob::default()
        }
    }
}

fn gang_of(ask: &Ask) -> Option<&Name> {
    ask.extras.as_ref()?.gang.as_ref()
}

/// How many members of each group the gang cannot start without.
fn minimums(gang: &Gang) -> HashMap<&str, u32> {
    let mut optional = HashSet::default();
    let groups = gang.groups.iter().map(|group| {
        let is_optional = group.optional || optional.contains(&group.parent);
        optional.extend(is_optional.then_some(&group.name));
        (group.name.as_str(), if is_optional { 0 } else { group.min_members })
    });
    groups.collect()
}
