//! Elections against a Lease in memory, on paused time.

use std::convert::Infallible;
use std::sync::Mutex;

use berth_fuzz::{damage, fuzz};
use http::{Method, Request, Response};
use http_body_util::BodyExt;
use kube::client::Body;
use serde_json::{Value, json};

use super::*;

const LEASE: Duration = Duration::from_secs(15);

#[derive(Clone, Default)]
struct Server(Arc<Mutex<(Option<Value>, u64)>>);

impl Server {
    fn answer(&self, method: &Method, mut lease: Value) -> (u16, Value) {
        let (stored, version) = &mut *self.0.lock().unwrap();
        let version_of = |lease: &Value| lease["metadata"]["resourceVersion"].clone();
        match (method, &*stored) {
            (&Method::GET, Some(stored)) => (200, stored.clone()),
            (&Method::GET | &Method::PUT, None) => (404, json!({})),
            (_, Some(stored)) if version_of(stored) != version_of(&lease) => (409, json!({})),
            _ => {
                *version += 1;
                lease["metadata"] = json!({"resourceVersion": version.to_string()});
                (200, stored.insert(lease).clone())
            }
        }
    }

    fn delete_lease(&self) {
        self.0.lock().unwrap().0 = None;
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
                let (status, body) = server.answer(&head.method, body.unwrap_or_default());
                let reply = Response::builder().status(status);
                Ok::<_, Infallible>(reply.body(Body::from(body.to_string().into_bytes())).unwrap())
            }
        });
        (Client::new(service, "default"), cut)
    }

    async fn candidate(&self, identity: &str) -> (Election, Arc<AtomicBool>) {
        let (client, cut) = self.client();
        (Election::start(client, options(identity)).await, cut)
    }
}

fn options(identity: &str) -> LeaseOptions {
    let (namespace, name) = ("default".to_owned(), "berth".to_owned());
    LeaseOptions { namespace, name, identity: identity.to_owned(), duration: LEASE }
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
async fn a_marker_tells_a_crash_from_a_first_start_or_a_clean_stop() {
    let (client, _) = Server::default().client();
    assert!(!Marker::set(client.clone(), options("a")).await.follows_crash);
    let second = Marker::set(client.clone(), options("b")).await;
    assert!(second.follows_crash);
    second.clear().await;
    assert!(!Marker::set(client, options("c")).await.follows_crash);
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
            let server = Server(Arc::new(Mutex::new((Some(lease.clone()), 0))));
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
            !Marker::set(server.client().0, options("next")).await.follows_crash
        })
    });
}
