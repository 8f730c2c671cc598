//! Finding what Berth lacks in a cluster. Nothing is changed there.

use futures::future::try_join_all;
use http::Method;
use jiff::Timestamp;
use kube::Client;
use serde::Serialize;
use serde_json::{Value, json};

use super::{DEADLINE, find};
use crate::live::client::{self, Failure, patiently, rule, text};
use crate::live::lease::{NAMES_NAMESPACE, lease_of};
use crate::machine::{LAST_GOOD, slot_name};
use crate::objects::Kind;
use crate::{Error, tenant};

/// Minor versions of Kubernetes: the first with admission policies, and the one whose rules Berth has.
const OLDEST: u32 = 30;
const NEWEST: u32 = 37;
const LEASES: &str = "coordination.k8s.io";

pub struct Check {
    pub client: Client,
    pub namespace: String,
    pub scheduler_names: Vec<String>,
    /// The account in `namespace` whose rights are looked at. With none, the caller's are.
    pub service_account: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    Ok,
    Warning,
    /// Berth cannot schedule, or not safely, or its rights are unknown.
    Error,
}

#[derive(Debug, Serialize)]
pub struct Finding {
    pub check: &'static str,
    pub severity: Severity,
    pub message: String,
}

/// What one check has found wrong, or why it could not look.
type Lacks = Result<Vec<(Severity, String)>, Failure>;

/// Verbs that Berth needs on one resource.
struct Need<'a> {
    group: &'a str,
    resource: &'a str,
    verbs: &'a [&'a str],
    /// Empty for all.
    namespace: &'a str,
    name: String,
    /// The feature that is lost without it. Empty if Berth cannot work at all.
    feature: &'a str,
}

impl Check {
    /// Gives at least one finding for each check. It fails only if the cluster does not answer.
    pub async fn run(&self) -> Result<Vec<Finding>, Error> {
        let unreachable = |failure: Failure| Error::Unreachable(failure.message);
        let version = self.get("/version").await.map_err(unreachable)?;
        let served = try_join_all(Kind::ALL.iter().map(|&kind| self.serves(kind))).await;
        let served: Vec<_> = served.map_err(unreachable)?.into_iter().flatten().collect();
        let release = format!("Kubernetes {}", text(&version["gitVersion"]));
        let checks = [
            ("version", Ok(judge_version(&version, &release)), &*release),
            ("apis", Ok(missing_apis(&served)), "every API that Berth needs is served"),
            ("rights", self.rights(&served).await, "every right that Berth uses is granted"),
            ("writer", self.rivals().await, "no other scheduler is seen under these names"),
            ("identity", self.identity().await, "a policy keeps tenants from naming other users"),
        ];
        let findings = checks.into_iter().flat_map(|(check, lacks, all_well)| {
            let lacks = match lacks {
                Ok(lacks) if lacks.is_empty() => vec![(Severity::Ok, all_well.to_owned())],
                Ok(lacks) => lacks,
                Err(failure) => {
                    // Berth's own account may not list what the other checks read.
                    let severity =
                        if check == "rights" { Severity::Error } else { Severity::Warning };
                    vec![(severity, format!("not checked: {failure}"))]
                }
            };
            lacks.into_iter().map(move |(severity, message)| Finding { check, severity, message })
        });
        Ok(findings.collect())
    }

    /// Null if there is no such object.
    async fn get(&self, path: &str) -> Result<Value, Failure> {
        patiently(|| find(&self.client, path)).await.map(Option::unwrap_or_default)
    }

    async fn serves(&self, kind: Kind) -> Result<Option<Kind>, Failure> {
        Ok(patiently(|| client::serves(&self.client, kind)).await?.then_some(kind))
    }

    async fn rights(&self, served: &[Kind]) -> Lacks {
        let need = |group, resource, verbs, namespace, feature| Need {
            group,
            resource,
            verbs,
            namespace,
            name: String::new(),
            feature,
        };
        let reads = served.iter().map(|&kind| {
            let namespace = if kind == Kind::ConfigMap { &*self.namespace } else { "" };
            let feature = match kind.is_optional() {
                true if kind.is_of_devices() => "devices",
                true if kind.is_of_admission() => "counting room for Placements",
                true => "their gangs",
                false => "",
            };
            need(kind.group(), kind.plural(), &["list", "watch"], namespace, feature)
        });
        let statuses = served.iter().filter_map(|&kind| {
            let resource = match kind {
                Kind::VolcanoPodGroup => "podgroups",
                Kind::PodGroup | Kind::PodGroupV1Alpha2 => "podgroups/status",
                Kind::CompositePodGroup => "compositepodgroups/status",
                _ => return None,
            };
            Some(need(kind.group(), resource, &["patch"], "", "the status of their gangs"))
        });
        let group = Kind::ResourceClaim.group();
        let claims = [
            need(group, "resourceclaims", &["get", "update", "patch"], "", "devices"),
            need(group, "resourceclaims/status", &["update", "patch"], "", "devices"),
            need(group, "resourceclaims/binding", &["update", "patch"], "", "devices from 1.36"),
            need(
                group,
                "resourceclaims",
                &["create", "delete"],
                "",
                "extended resources of devices",
            ),
        ];
        let claims = claims.into_iter().filter(|_| served.contains(&Kind::ResourceClaim));
        let hold = &["get", "create", "update"];
        let names = self.scheduler_names.iter().map(|name| Need {
            name: lease_of(name),
            ..need(LEASES, "leases", hold, NAMES_NAMESPACE, "noticing a Berth of another namespace")
        });
        let writes = [
            need(LEASES, "leases", hold, &self.namespace, ""),
            need("", "pods/binding", &["create"], "", ""),
            need("", "pods/status", &["patch"], "", ""),
            need("", "persistentvolumes", &["patch"], "", "volumes"),
            need("", "persistentvolumeclaims", &["patch"], "", "volumes"),
            need("events.k8s.io", "events", &["create", "patch"], "", "events"),
            need("", "pods/eviction", &["create"], "", "preemption"),
            need("", "pods", &["create", "delete"], "", "placeholders"),
            Need {
                name: tenant::CONFIG_MAP.to_owned(),
                ..need("", "configmaps", &["create", "patch"], "", "the status in each namespace")
            },
            Need {
                name: LAST_GOOD.to_owned(),
                ..need(
                    "",
                    "configmaps",
                    &["create", "patch"],
                    &self.namespace,
                    "the last good queues",
                )
            },
            Need {
                name: slot_name(&self.scheduler_names, 0),
                ..need("", "configmaps", &["create", "patch"], &self.namespace, "keeping history")
            },
        ];
        let lacks = reads
            .chain(writes)
            .chain(statuses)
            .chain(claims)
            .chain(names)
            .map(|need| self.lack(need));
        Ok(try_join_all(lacks).await?.into_iter().flatten().collect())
    }

    async fn lack(&self, need: Need<'_>) -> Result<Option<(Severity, String)>, Failure> {
        let mut refused = Vec::new();
        for &verb in need.verbs {
            if !self.may(verb, &need).await? {
                refused.push(verb);
            }
        }
        let mut message = format!("lacks {}", rule(need.group, need.resource, &refused.join(", ")));
        for (joint, part) in
            [(" on", &*need.name), (" in namespace", need.namespace), (", for", need.feature)]
        {
            message.extend([joint, " ", part].into_iter().filter(|_| !part.is_empty()));
        }
        let severity = if need.feature.is_empty() { Severity::Error } else { Severity::Warning };
        Ok((!refused.is_empty()).then_some((severity, message)))
    }

    async fn may(&self, verb: &str, need: &Need<'_>) -> Result<bool, Failure> {
        let (resource, subresource) = need.resource.split_once('/').unwrap_or((need.resource, ""));
        let mut spec = json!({"resourceAttributes": {
            "verb": verb, "group": need.group, "resource": resource, "subresource": subresource,
            "namespace": need.namespace, "name": need.name,
        }});
        let mut reviews = "selfsubjectaccessreviews";
        if let Some(account) = &self.service_account {
            let (all, namespace) = ("system:serviceaccounts", &self.namespace);
            spec["user"] = format!("system:serviceaccount:{namespace}:{account}").into();
            spec["groups"] = json!(["system:authenticated", all, format!("{all}:{namespace}")]);
            reviews = "subjectaccessreviews";
        }
        let (path, review) =
            (format!("/apis/authorization.k8s.io/v1/{reviews}"), json!({"spec": spec}));
        let ask = || client::json(&self.client, Method::POST, &path, &review, DEADLINE);
        let answer = patiently(ask).await?;
        Ok(answer["status"]["allowed"] == true)
    }

    async fn rivals(&self) -> Lacks {
        let all =
            format!("/apis/{LEASES}/v1/leases?fieldSelector=metadata.namespace!=kube-node-lease");
        let mut rivals =
            rivals(items(&self.get(&all).await?), &self.scheduler_names, Timestamp::now());
        if self.scheduler_names.iter().any(|name| name == "yunikorn") {
            // It holds no Lease.
            let pods = "/api/v1/pods?labelSelector=app=yunikorn,component=yunikorn-scheduler";
            let pods = self.get(pods).await?;
            let note = |pod| format!("YuniKorn runs as {}, and would bind the same pods", key(pod));
            rivals.extend(items(&pods).iter().map(|pod| (Severity::Error, note(pod))));
        }
        Ok(rivals)
    }

    async fn identity(&self) -> Lacks {
        let root = "/apis/admissionregistration.k8s.io/v1";
        let ours =
            "labelSelector=app.kubernetes.io/name=berth,app.kubernetes.io/component=identity";
        let policies = self.get(&format!("{root}/validatingadmissionpolicies?{ours}")).await?;
        let bindings =
            self.get(&format!("{root}/validatingadmissionpolicybindings?{ours}")).await?;
        let is_enforced = items(&bindings).iter().map(|binding| &binding["spec"]).any(|binding| {
            binding["validationActions"].as_array().is_some_and(|it| it.contains(&"Deny".into()))
                && items(&policies).iter().any(|it| it["metadata"]["name"] == binding["policyName"])
        });
        let lack = "no identity policy is in force, so a tenant can name any user and forge Berth's \
                    records; the chart installs one";
        Ok(Vec::from_iter((!is_enforced).then(|| (Severity::Warning, lack.to_owned()))))
    }
}

fn judge_version(version: &Value, release: &str) -> Vec<(Severity, String)> {
    // A provider may add a `+`.
    let lack = match text(&version["minor"]).trim_end_matches('+').parse() {
        Ok(OLDEST..=NEWEST) => return Vec::new(),
        Ok(..OLDEST) => (Severity::Error, format!("{release} is older than 1.{OLDEST}")),
        _ => (Severity::Warning, format!("{release} may have pod rules that 1.{NEWEST} had not")),
    };
    vec![lack]
}

fn missing_apis(served: &[Kind]) -> Vec<(Severity, String)> {
    let missing = Kind::ALL.iter().filter(|kind| !kind.is_optional() && !served.contains(kind));
    let lack = |kind: &Kind| format!("{} of {} is not served", kind.name(), kind.api_version());
    missing.map(|kind| (Severity::Error, lack(kind))).collect()
}

/// The schedulers whose Leases show that they run under one of these names, or may.
fn rivals(leases: &[Value], names: &[String], now: Timestamp) -> Vec<(Severity, String)> {
    let is_held = |lease: &&Value| {
        let renewed = text(&lease["spec"]["renewTime"]).parse::<Timestamp>();
        let seconds = lease["spec"]["leaseDurationSeconds"].as_i64().unwrap_or(0);
        !holder(lease).is_empty()
            && renewed.is_ok_and(|at| now.duration_since(at).as_secs() < seconds)
    };
    let held: Vec<_> = leases.iter().filter(is_held).collect();
    let judge = |lease: &&Value| {
        let (name, key) = (text(&lease["metadata"]["name"]), key(lease));
        let is_its_lease = |it: &&String| key == format!("{NAMES_NAMESPACE}/{}", lease_of(it));
        let profile = if name == "kube-scheduler" { "default-scheduler" } else { name };
        if let Some(name) = names.iter().find(is_its_lease) {
            let own = holder(lease);
            let note = format!("the Berth of Lease {own} schedules {name}; another would stand by");
            Some((Severity::Warning, note))
        } else if names.iter().any(|name| name == profile) {
            let note = format!("the scheduler of Lease {key} would bind the pods of {profile} too");
            Some((Severity::Error, note))
        } else {
            let is_unseen = name.starts_with("berth-") && held.iter().all(|it| holder(it) != key);
            let note = format!("the Berth of Lease {key} holds no scheduler name's Lease");
            is_unseen.then_some((Severity::Warning, note))
        }
    };
    held.iter().filter_map(judge).collect()
}

fn holder(lease: &Value) -> &str {
    text(&lease["spec"]["holderIdentity"])
}

fn items(list: &Value) -> &[Value] {
    list["items"].as_array().map_or(&[], Vec::as_slice)
}

fn key(object: &Value) -> String {
    format!("{}/{}", text(&object["metadata"]["namespace"]), text(&object["metadata"]["name"]))
}

#[cfg(test)]
mod tests {
    use std::convert::Infallible;
    use std::sync::atomic::{AtomicUsize, Ordering};
    use std::time::Duration;

    use kube::client::Body;
    use tokio::time::Instant;

    use super::*;

    const THROTTLE: Duration = Duration::from_secs(7);

    /// Checks a cluster that grants every right, but puts off so many requests whose paths end in `path`.
    async fn rights_when_throttled(path: &'static str, times: usize) -> Result<Severity, Error> {
        let seen = AtomicUsize::new(0);
        let service = tower::service_fn(move |request: http::Request<Body>| {
            let is_put_off = request.uri().path().ends_with(path)
                && seen.fetch_add(1, Ordering::Relaxed) < times;
            let reply = http::Response::builder()
                .status(if is_put_off { 429 } else { 200 })
                .header("retry-after", THROTTLE.as_secs())
                .body(Body::from(br#"{"status": {"allowed": true}}"#.to_vec()));
            std::future::ready(Ok::<_, Infallible>(reply.unwrap()))
        });
        let check = Check {
            client: Client::new(service, "default"),
            namespace: "default".into(),
            scheduler_names: vec!["berth".into()],
            service_account: None,
        };
        Ok(check.run().await?.iter().find(|it| it.check == "rights").unwrap().severity)
    }

    #[tokio::test(start_paused = true)]
    async fn a_throttled_request_is_repeated_when_the_server_allows() {
        for path in ["/version", "/api/v1", "accessreviews"] {
            let start = Instant::now();
            assert_eq!(rights_when_throttled(path, 1).await.unwrap(), Severity::Ok, "{path}");
            assert_eq!(start.elapsed(), THROTTLE, "{path}");
        }
    }

    #[tokio::test(start_paused = true)]
    async fn endless_throttling_ends_the_check_and_unchecked_rights_are_an_error() {
        rights_when_throttled("/version", client::MAX_RETRIES).await.unwrap();
        rights_when_throttled("/version", client::MAX_RETRIES + 1).await.unwrap_err();
        assert_eq!(
            rights_when_throttled("accessreviews", usize::MAX).await.unwrap(),
            Severity::Error
        );
    }

    #[test]
    fn a_version_is_judged_by_its_minor_number() {
        let severity = |minor| judge_version(&json!({"minor": minor}), "").pop().map(|it| it.0);
        let expected = [Some(Severity::Error), None, None, Some(Severity::Warning)];
        assert_eq!(["29+", "30", "37+", "38"].map(severity), expected);
    }

    #[test]
    fn only_a_lease_that_is_held_and_bears_on_these_names_shows_a_rival() {
        let now: Timestamp = "2026-01-01T00:01:00Z".parse().unwrap();
        let lease = |namespace, name, holder, seconds| {
            let spec = json!({
                "holderIdentity": holder, "leaseDurationSeconds": seconds,
                "renewTime": "2026-01-01T00:00:00.000000Z",
            });
            json!({"metadata": {"namespace": namespace, "name": name}, "spec": spec})
        };
        let leases = [
            lease("kube-system", "a.scheduler.berth.dev", "ns/berth-east", 90),
            lease("ns", "berth-east", "pod_1", 90),
            lease("kube-system", "b.scheduler.berth.dev", "ns/berth-gone", 15),
            lease("ns", "berth-stopped", "", 90),
            lease("kube-system", "kube-scheduler", "host", 90),
        ];
        let found = |leases, name: &str| -> Vec<_> {
            rivals(leases, &[name.to_owned()], now).into_iter().map(|it| it.0).collect()
        };
        assert_eq!(found(&leases, "a"), [Severity::Warning]);
        assert_eq!(found(&leases, "b"), []);
        assert_eq!(found(&leases, "default-scheduler"), [Severity::Error]);
        assert_eq!(found(&leases[1..], "b"), [Severity::Warning]);
    }
}
