//! Follows the pods, and checks each state that they pass through.

use std::cell::{Cell, Ref, RefCell};
use std::convert::Infallible;
use std::time::Duration;

use berth_harness::Api;
use futures::StreamExt;
use serde_json::Value;

use super::state::{State, gang_size, is_terminating};
use crate::support::{PODS, is_bound, name, text};

const QUEUES: &str = "/api/v1/namespaces/default/configmaps/berth-configs";

/// What shows that the run had something to check.
#[derive(Clone, Copy, Debug, Default)]
pub struct Seen {
    pub binds: u32,
    pub gang_binds: u32,
    pub evictions: u32,
    pub gang_evictions: u32,
    pub held_by_quota: u32,
    /// The states between a lost watch and the next list go unchecked.
    pub lists: u32,
}

pub struct Observer {
    api: Api,
    state: RefCell<State>,
    seen: Cell<Seen>,
}

impl Observer {
    pub async fn start(api: &Api) -> Self {
        let queues = api.get(QUEUES).await;
        let queues = serde_json::from_str(text(&queues["data"]["queues.yaml"])).unwrap();
        let state = State::new(api.list("/api/v1/nodes").await, &queues);
        Self { api: api.clone(), state: RefCell::new(state), seen: Cell::default() }
    }

    pub fn state(&self) -> Ref<'_, State> {
        self.state.borrow()
    }

    /// The state by a consistent list, which no write that has been answered is missing from.
    pub async fn fresh_state(&self) -> State {
        let (pods, _) = self.list().await;
        State { pods, ..self.state().clone() }
    }

    pub fn seen(&self) -> Seen {
        self.seen.get()
    }

    pub async fn follow(&self) -> Infallible {
        loop {
            let (pods, version) = self.list().await;
            self.state.borrow_mut().pods = pods;
            self.seen.update(|seen| Seen { lists: seen.lists + 1, ..seen });
            self.check();
            if let Ok(mut lines) = self.api.watch_lines_after(PODS, &version).await {
                while let Some(line) = lines.next().await {
                    let Ok(mut change) = serde_json::from_str::<Value>(&line) else { break };
                    let pod = change["object"].take();
                    match text(&change["type"]) {
                        "ADDED" | "MODIFIED" => self.applied(pod),
                        "DELETED" => {
                            self.state.borrow_mut().pods.retain(|it| name(it) != name(&pod))
                        }
                        _ => break,
                    }
                }
            }
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
    }

    async fn list(&self) -> (Vec<Value>, String) {
        let mut list = self.api.insist("GET", PODS, &Value::Null).await.unwrap();
        let Value::Array(pods) = list["items"].take() else { panic!("not a list: {list}") };
        (pods, text(&list["metadata"]["resourceVersion"]).to_owned())
    }

    fn applied(&self, pod: Value) {
        let mut state = self.state.borrow_mut();
        let known = state.pods.iter().position(|it| name(it) == name(&pod));
        let old = known.map(|index| state.pods.remove(index)).unwrap_or_default();
        let became = |test: &dyn Fn(&Value) -> bool| u32::from(test(&pod) && !test(&old));
        let has_condition = |pod: &Value, reason: &str| {
            let mut conditions = pod["status"]["conditions"].as_array().into_iter().flatten();
            conditions.any(|condition| condition["reason"] == reason)
        };
        let mut seen = self.seen.get();
        let binds = became(&is_bound);
        seen.binds += binds;
        seen.gang_binds += binds * u32::from(gang_size(&pod) > 1);
        let evictions =
            became(&|pod| is_terminating(pod) && has_condition(pod, "EvictionByEvictionAPI"));
        seen.evictions += evictions;
        seen.gang_evictions += evictions * u32::from(gang_size(&pod) > 1);
        seen.held_by_quota += became(&|pod| has_condition(pod, "QuotaExceeded"));
        self.seen.set(seen);
        state.pods.push(pod);
        drop(state);
        if binds > 0 {
            self.check();
        }
    }

    fn check(&self) {
        let state = self.state();
        let violations = state.violations();
        assert!(violations.is_empty(), "{violations:#?}\n{state}");
    }
}
