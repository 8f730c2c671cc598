//! Follows the pods and claims, and checks each state that they pass through.

use std::cell::{Cell, Ref, RefCell};
use std::collections::BTreeMap;
use std::convert::Infallible;
use std::time::Duration;

use berth_harness::{Api, CLAIMS, allocated, given_twice};
use futures::StreamExt;
use serde_json::Value;

use super::state::{State, gang_size, is_owned, is_placeholder, is_terminating};
use crate::support::{PODS, is_bound, name, text};

const QUEUES: &str = "/api/v1/namespaces/default/configmaps/berth-configs";

/// What shows that the run had something to check.
#[derive(Clone, Copy, Debug, Default)]
pub struct Seen {
    pub binds: u32,
    pub gang_binds: u32,
    pub derived_binds: u32,
    pub placeholder_binds: u32,
    pub evictions: u32,
    pub gang_evictions: u32,
    pub held_by_quota: u32,
    pub allocations: u32,
    /// The states between a lost watch and the next list go unchecked.
    pub lists: u32,
}

enum Change {
    Listed(Vec<Value>),
    Applied(Value),
    Deleted(Value),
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
        let (pods, _) = self.list(PODS).await;
        State { pods, ..self.state().clone() }
    }

    pub fn seen(&self) -> Seen {
        self.seen.get()
    }

    pub async fn follow(&self) -> Infallible {
        let pods = self.watch(PODS, |change| match change {
            Change::Listed(pods) => {
                self.state.borrow_mut().pods = pods;
                self.seen.update(|seen| Seen { lists: seen.lists + 1, ..seen });
                self.check();
            }
            Change::Applied(pod) => self.applied(pod),
            Change::Deleted(pod) => {
                self.state.borrow_mut().pods.retain(|it| name(it) != name(&pod))
            }
        });
        let mut held = BTreeMap::new();
        let claims = self.watch(CLAIMS, |change| {
            match change {
                Change::Listed(claims) => {
                    held = claims.into_iter().map(|it| (name(&it).to_owned(), it)).collect()
                }
                Change::Applied(claim) if !allocated(&claim).is_empty() => {
                    self.seen.update(|seen| Seen { allocations: seen.allocations + 1, ..seen });
                    held.insert(name(&claim).to_owned(), claim);
                }
                Change::Applied(claim) | Change::Deleted(claim) => drop(held.remove(name(&claim))),
            }
            assert_eq!(given_twice(held.values()), [""; 0]);
        });
        tokio::join!(pods, claims).0
    }

    async fn watch(&self, path: &str, mut take: impl FnMut(Change)) -> Infallible {
        loop {
            let (objects, version) = self.list(path).await;
            take(Change::Listed(objects));
            if let Ok(mut lines) = self.api.watch_lines_after(path, &version).await {
                while let Some(line) = lines.next().await {
                    let Ok(mut change) = serde_json::from_str::<Value>(&line) else { break };
                    let object = change["object"].take();
                    match text(&change["type"]) {
                        "ADDED" | "MODIFIED" => take(Change::Applied(object)),
                        "DELETED" => take(Change::Deleted(object)),
                        _ => break,
                    }
                }
            }
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
    }

    async fn list(&self, path: &str) -> (Vec<Value>, String) {
        let mut list = self.api.insist("GET", path, &Value::Null).await.unwrap();
        let Value::Array(objects) = list["items"].take() else { panic!("not a list: {list}") };
        (objects, text(&list["metadata"]["resourceVersion"]).to_owned())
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
        seen.derived_binds += binds * u32::from(is_owned(&pod) && !is_placeholder(&pod));
        seen.placeholder_binds += binds * u32::from(is_placeholder(&pod));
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
