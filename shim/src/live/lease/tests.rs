//! Elections against a Lease in memory, on paused time.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::sync::Mutex;

use berth_fuzz::{damage, fuzz};
use http::request::Parts;
use http::{Method, Request, Response};
use http_body_util::BodyExt;
use kube::client::Body;
use serde_json::{Value, json};

use super::*;

const LEASE: Duration = Duration::from_secs(15);
const OWN: &str = "berth";

/// The Leases by name, and the last version given out.
#[derive(Clone, Default)]
struct Server(Arc<Mutex<(BTreeMap<String, Value>, u64)>>);

impl Server {
    fn answer(&self, head: &Parts, mut lease: Value) -> (u16, Value) {
        let (leases, version) = &mut *self.0.lock().unwrap();
        let name = match head.method {
            Method::POST => lease["metadata"]["name"].as_str(),
            _ => head.uri.path().rsplit('/').next(),
        };
        let name = name.unwrap().to_owned();
        let version_of = |lease: &Value| lease["metadata"]["resourceVersion"].clone();
        match (&head.method, leases.get(&name)) {
            _ if name == lease_of("forbidden") => (403, json!({})),
            (&Method::GET, Some(stored)) => (200, stored.clone()),
            (&Method::GET, None) => (404, json!({})),
            (_, Some(stored)) if version_of(stored) != version_of(&lease) => (409, json!({})),
            _ => {
                *version += 1;
                lease["metadata"] = json!({"resourceVersion": version.to_string()});
                leases.insert(name, lease.clone());
                (200, lease)
            }
        }
    }

    fn delete_lease(&self) {
        self.0.lock().unwrap().0.remove(OWN);
    }

    /// A client, and a switch that cuts it off.
    fn client(&self) -> (Client, Arc<AtomicBool>) {
        let cut = Arc::new(AtomicBool::new(false));
        let (server, is_cut) = (self.clone(), cut.clone());
        let service = tower::service_fn(move |request: Request<Body>| {
            let (server, is_cut) = (server.clone(), is_cut.load(Ordering::Relaxed));
            async move {
                if is_cut {
                    std::future::pending::<()>().await;
                }
                let (head, body) = request.into_parts();
                let body = serde_json::from_slice(&body.collect().await.unwrap().to_bytes());
                let (status, body) = server.answer(&head, body.unwrap_or_default());
                let reply = Response::builder().status(status);
                Ok::<_, Infallible>(reply.body(Body::from(body.to_string().into_bytes())).unwrap())
            }
        });
        (Client::new(service, "default"), cut)
    }

    async fn candidate(&self, identity: &str) -> (Election, Arc<AtomicBool>) {
        self.candidate_of(OWN, identity, &["berth"]).await
    }

    async fn candidate_of(
        &self,
        lease: &str,
        identity: &str,
        names: &[&str],
    ) -> (Election, Arc<AtomicBool>) {
        let (client, cut) = self.client();
        let [namespace, name, identity] = ["default", lease, identity].map(String::from);
        let options = LeaseOptions { namespace, name, identity, duration: LEASE };
        let names: Vec<_> = names.iter().map(|name| (*name).to_owned()).collect();
        (Election::start(client, options, &names, Health::default()).await, cut)
    }
}

async fn leads(election: &Election) -> (u64, Instant) {
    match *election.role().wait_for(|role| *role != Role::Standby).await.unwrap() {
        Role::Leader { epoch, until } => (epoch, until),
        Role::Standby => unreachable!(),
    }
}

#[tokio::test(start_paused = true)]
async fn a_standby_leads_at_once_after_a_resignation_and_not_before() {
    let server = Server::default();
    let ((first, _), (second, _)) = (server.candidate("a").await, server.candidate("b").await);
    sleep(LEASE * 4).await;
    assert_eq!((leads(&first).await.0, *second.role().borrow()), (1, Role::Standby));
    let start = Instant::now();
    first.resign().await;
    assert_eq!(leads(&second).await.0, 2);
    assert!(start.elapsed() <= POLL_INTERVAL);
}

#[tokio::test(start_paused = true)]
async fn a_cut_off_leader_stops_a_write_deadline_before_the_next_one_starts() {
    let server = Server::default();
    let ((first, cut), (second, _)) = (server.candidate("a").await, server.candidate("b").await);
    sleep(LEASE + POLL_INTERVAL).await;
    cut.store(true, Ordering::Relaxed);
    let (start, (_, until)) = (Instant::now(), leads(&first).await);
    leads(&second).await;
    assert!(until + LEASE / 3 <= Instant::now());
    assert!(start.elapsed() <= LEASE + POLL_INTERVAL * 2);
    assert_eq!(*first.role().borrow(), Role::Standby);
}

#[tokio::test(start_paused = true)]
async fn a_candidate_that_defers_leads_only_if_no_other_does() {
    let server = Server::default();
    let ((first, _), (unfit, _)) = (server.candidate("a").await, server.candidate("b").await);
    unfit.defer(true);
    sleep(POLL_INTERVAL / 2).await;
    let (fit, _) = server.candidate("c").await;
    // The unfit one is next to read the Lease.
    first.resign().await;
    sleep(LEASE).await;
    assert_eq!(*unfit.role().borrow(), Role::Standby);
    assert_eq!(leads(&fit).await.0, 2);
    fit.resign().await;
    assert_eq!(leads(&unfit).await.0, 3);
}

#[tokio::test(start_paused = true)]
async fn deleting_the_lease_makes_no_second_leader_and_the_epoch_can_be_restored() {
    let server = Server::default();
    let ((first, _), (second, _)) = (server.candidate("a").await, server.candidate("b").await);
    server.delete_lease();
    first.outrank(7);
    sleep(LEASE * 2).await;
    assert_eq!((leads(&first).await.0, *second.role().borrow()), (8, Role::Standby));
}

#[tokio::test(start_paused = true)]
async fn a_berth_with_another_lease_stands_by_if_it_shares_a_scheduler_name() {
    let server = Server::default();
    let (first, _) = server.candidate_of("east", "a", &["berth", "yunikorn"]).await;
    let (rival, cut) = server.candidate_of("west", "b", &["yunikorn"]).await;
    let (other, _) = server.candidate_of("north", "c", &["other", "forbidden"]).await;
    // A standby that stops gives up nothing of its leader's.
    server.candidate_of("east", "d", &["berth", "yunikorn"]).await.0.resign().await;
    sleep(LEASE * 4).await;
    let is_leader = |election: &Election| *election.role().borrow() != Role::Standby;
    assert_eq!([&first, &rival, &other].map(is_leader), [true, false, true]);

    let start = Instant::now();
    first.resign().await;
    let (_, until) = leads(&rival).await;
    assert!(start.elapsed() <= POLL_INTERVAL);

    cut.store(true, Ordering::Relaxed);
    leads(&server.candidate_of("east", "e", &["yunikorn"]).await.0).await;
    assert!(until + LEASE / 3 <= Instant::now());
}

#[tokio::test(start_paused = true)]
async fn a_successor_outwaits_a_slow_bind_and_only_while_there_is_one() {
    for (is_over, wait) in [(false, WRITE_TIMEOUT), (true, LEASE)] {
        let server = Server::default();
        let ((first, cut), (second, _)) =
            (server.candidate("a").await, server.candidate("b").await);
        let mut cover = first.term().cover_slow_bind();
        sleep(LEASE).await;
        cover.take_if(|_| is_over);
        sleep(LEASE).await;
        cut.store(true, Ordering::Relaxed);
        let start = Instant::now();
        first.term().ended().await;
        assert!(start.elapsed() <= LEASE * 2 / 3);
        leads(&second).await;
        assert!(start.elapsed().abs_diff(wait) <= LEASE / 8, "{:?}", start.elapsed());
    }
}

#[test]
fn fuzz_lease_records() {
    let seed = json!({"metadata": {"resourceVersion": "0"}, "spec": {
        "holderIdentity": "other", "leaseDurationSeconds": 15, "leaseTransitions": 3,
        "acquireTime": "2025-01-01T00:00:00.000000Z", "renewTime": "2025-01-01T00:00:00.000000Z",
    }});
    fuzz(300, damage::value(&seed), |lease| {
        let mut runtime = tokio::runtime::Builder::new_current_thread();
        runtime.enable_time().start_paused(true).build().unwrap().block_on(async {
            let server = Server(Arc::new(Mutex::new(([(OWN.into(), lease.clone())].into(), 0))));
            let (election, _) = server.candidate("me").await;
            let spec = &lease["spec"];
            let is_held = spec["holderIdentity"] == "other" && spec["leaseDurationSeconds"] != 0;
            assert!(!is_held || *election.role().borrow() == Role::Standby);
            sleep(LEASE + POLL_INTERVAL * 2).await;
            let Role::Leader { epoch, .. } = *election.role().borrow() else { return false };
            // A Lease holds no higher number than this.
            let most = i32::MAX as u64;
            assert!(epoch >= spec["leaseTransitions"].as_u64().map_or(0, |it| it + 1).min(most));
            election.resign().await;
            *server.candidate("next").await.0.role().borrow() != Role::Standby
        })
    });
}
