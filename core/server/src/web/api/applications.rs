//! Applications and gangs.

use berth_engine::model::Name;
use berth_engine::{ApplicationView, GangView};
use serde::Serialize;

use super::milliseconds;
use super::page::{Paging, Search, in_queue};
use super::pods::PodName;
use crate::web::request::{Amounts, Call, Reply, amounts};
use crate::web::totals::APPLICATION_STATES;

#[derive(Serialize)]
struct Application {
    id: Name,
    queue: Name,
    user: Name,
    state: String,
    allocated: Amounts,
    pending: Amounts,
    submitted: i64,
    finished: Option<i64>,
    rejection: String,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(in crate::web) struct Gang {
    name: Name,
    application: Name,
    queue: Name,
    phase: &'static str,
    hard: bool,
    minimum: usize,
    members: usize,
    placed: usize,
    deadline: Option<i64>,
    waiting_member: Option<PodName>,
}

impl From<GangView> for Gang {
    fn from(gang: GangView) -> Self {
        Self {
            name: gang.name,
            application: gang.application,
            queue: gang.queue,
            phase: gang.phase,
            hard: gang.hard,
            minimum: gang.minimum,
            members: gang.members,
            placed: gang.placed,
            deadline: gang.deadline.map(milliseconds),
            waiting_member: gang
                .waiting_member
                .map(|(namespace, name)| PodName { namespace, name }),
        }
    }
}

pub(super) async fn list(call: Call) -> Reply {
    call.read(|call, scope| {
        let (search, snapshot) = (Search::of(call)?, &scope.snapshot);
        let named = call.choice("state", &APPLICATION_STATES.map(|(_, name)| name))?;
        let state = APPLICATION_STATES.iter().find(|(_, name)| Some(*name) == named);
        let wanted = |it: &ApplicationView| {
            state.is_none_or(|(state, _)| *state == it.state)
                && in_queue(call, &it.queue)
                && search.finds([it.id.as_str(), &it.queue, &it.user])
        };
        let mut all = Vec::from_iter(snapshot.applications().filter(wanted));
        if state.is_some() {
            let past = snapshot.finished_applications().chain(snapshot.rejected_applications());
            all.extend(past.filter(wanted));
            // Of the applications that have had one id, the latest stands for all.
            all.sort_by(|a, b| a.id.cmp(&b.id).then(b.finished.cmp(&a.finished)));
            all.dedup_by(|a, b| a.id == b.id);
        }
        Paging::of(call)?.by_name(
            all,
            |it| ("", &it.id),
            |it| Application {
                state: format!("{:?}", it.state),
                allocated: amounts(&it.allocated),
                pending: amounts(&it.pending),
                submitted: milliseconds(it.submitted),
                finished: it.finished.map(milliseconds),
                id: it.id,
                queue: it.queue,
                user: it.user,
                rejection: it.rejection,
            },
        )
    })
    .await
}

pub(super) async fn gangs(call: Call) -> Reply {
    call.read(|call, scope| {
        let search = Search::of(call)?;
        let wanted = |it: &GangView| {
            in_queue(call, &it.queue)
                && search.finds([it.name.as_str(), &it.application, &it.queue])
        };
        let all = scope.snapshot.gangs().filter(wanted).collect();
        Paging::of(call)?.by_name(all, |gang| ("", &gang.name), Gang::from)
    })
    .await
}
