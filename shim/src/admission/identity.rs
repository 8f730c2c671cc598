//! Whose a pod is, and which scheduler gets it.

use serde_json::{Value, json};

use super::review::{Request, Requester, Verdict};
use super::{Policy, any_matches};
use crate::translate::{USER_INFO, UserInfo};

const DEFAULT_SCHEDULER: &str = "default-scheduler";

/// The keys that lead from an object to its pod or pod template.
fn template_keys(group: &str, kind: &str) -> Option<&'static [&'static str]> {
    match (group, kind) {
        ("", "Pod") => Some(&[]),
        ("apps", "Deployment" | "ReplicaSet" | "StatefulSet" | "DaemonSet")
        | ("", "ReplicationController")
        | ("batch", "Job") => Some(&["spec", "template"]),
        ("batch", "CronJob") => Some(&["spec", "jobTemplate", "spec", "template"]),
        _ => None,
    }
}

pub(super) fn judge(policy: &Policy, request: &Request) -> Verdict {
    let is_exempt = [&policy.namespace, "kube-system"].contains(&request.namespace.as_str());
    let keys = template_keys(&request.kind.group, &request.kind.kind);
    let Some(keys) = keys.filter(|_| !is_exempt) else { return Verdict::default() };
    let [new, old] = [&request.object, &request.old_object]
        .map(|it| keys.iter().fold(it, |inner, key| &inner[key]));
    let case = Case { policy, request, keys, new };
    if let Some(kind) = case.forged_owner() {
        let user = &request.user_info.username;
        return Verdict::refuse(format!(
            "user {user:?} may not name a {kind} in a pod's ownerReferences, since such a pod \
             preempts across queues and is never preempted"
        ));
    }
    match (keys.is_empty(), request.old_object.is_null()) {
        (_, true) => case.created(),
        (true, false) if claim(new) == claim(old) => Verdict::default(),
        (true, false) => {
            Verdict::refuse(format!("the annotation {USER_INFO} of a pod cannot be changed"))
        }
        (false, false) => case.updated(old),
    }
}

struct Case<'a> {
    policy: &'a Policy,
    request: &'a Request,
    keys: &'static [&'static str],
    /// The pod, or the pod template.
    new: &'a Value,
}

impl Case<'_> {
    /// Owners in a template need no check, since no controller copies them to its pods.
    fn forged_owner(&self) -> Option<&'static str> {
        let is_kubelet = self.requester().groups.iter().any(|group| group == "system:nodes");
        let is_checked =
            self.keys.is_empty() && self.is_for_berth() && !is_kubelet && !self.is_trusted();
        let is_new =
            |kind| is_owned_by(self.new, kind) && !is_owned_by(&self.request.old_object, kind);
        ["DaemonSet", "Node"].into_iter().find(|kind| is_checked && is_new(kind))
    }

    fn created(&self) -> Verdict {
        let mut verdict = match claim(self.new) {
            // Its template is a CronJob's, and names that one's author.
            Some(claim) if self.is_run_by_hand() && !self.is_trusted() => self.adopted(Some(claim)),
            Some(claim) => self.claimed(claim),
            None if self.is_for_berth() && !is_controller(self.requester()) => {
                self.stamp(self.own_claim())
            }
            None => Verdict::default(),
        };
        let is_unbound_pod =
            self.keys.is_empty() && self.new["spec"]["nodeName"].as_str().is_none_or(str::is_empty);
        if let Some(name) = self.policy.scheduler_names.first()
            && is_unbound_pod
            && self.is_routed()
            && verdict.refusal.is_none()
        {
            verdict.set(self.new, &["spec", "schedulerName"], json!(name));
        }
        verdict
    }

    /// A template belongs to whoever last changed what it runs.
    fn updated(&self, old: &Value) -> Verdict {
        // What a Job runs cannot change, though a queueing system may move it while it is suspended.
        let runs_the_same =
            self.request.kind.kind == "Job" || unclaimed(self.new) == unclaimed(old);
        let keeps_owner = runs_the_same || self.is_trusted();
        match (claim(self.new), claim(old)) {
            // `kubectl replace` drops the annotation, which must not cause a rollout.
            (None, Some(old)) if keeps_owner => self.stamp(old.to_owned()),
            (new, old) if keeps_owner && new == old => Verdict::default(),
            (Some(new), _) if keeps_owner => self.claimed(new),
            (None, None) if !self.is_for_berth() => Verdict::default(),
            (new, _) => self.adopted(new),
        }
    }

    /// Whether this is the Job of `kubectl create job --from`.
    fn is_run_by_hand(&self) -> bool {
        let annotations = &self.request.object["metadata"]["annotations"];
        self.request.kind.kind == "Job"
            && annotations["cronjob.kubernetes.io/instantiate"] == "manual"
    }

    /// Makes the template the requester's, with a warning if it named someone else.
    fn adopted(&self, claim: Option<&str>) -> Verdict {
        let mut verdict = self.stamp(self.own_claim());
        let user = &self.requester().username;
        if claim.and_then(parse).is_some_and(|claimed| claimed.user != *user) {
            let warning = format!("new pods of this template are scheduled as user {user:?}");
            verdict.warnings.push(warning);
        }
        verdict
    }

    fn claimed(&self, claim: &str) -> Verdict {
        let Some(claimed) = parse(claim) else {
            let form = r#"{"user": "NAME", "groups": ["GROUP"]}"#;
            return Verdict::refuse(format!(
                "the annotation {USER_INFO} must have the form {form}"
            ));
        };
        let Requester { username, groups } = self.requester();
        if self.is_trusted() {
            Verdict::default()
        } else if claimed.user == *username && claimed.groups.iter().all(|it| groups.contains(it)) {
            // Leaving a group out would escape that group's limit.
            self.stamp(self.own_claim())
        } else {
            Verdict::refuse(format!(
                "user {username:?} may not name another user or group in the annotation \
                 {USER_INFO}; remove it, and Berth fills it in"
            ))
        }
    }

    fn stamp(&self, user: String) -> Verdict {
        let mut verdict = Verdict::default();
        if claim(self.new) != Some(&user) {
            let keys = [self.keys, &["metadata", "annotations", USER_INFO]].concat();
            verdict.set(&self.request.object, &keys, Value::String(user));
        }
        verdict
    }

    fn requester(&self) -> &Requester {
        &self.request.user_info
    }

    fn own_claim(&self) -> String {
        json!({"user": self.requester().username, "groups": self.requester().groups}).to_string()
    }

    fn is_trusted(&self) -> bool {
        let requester = self.requester();
        is_controller(requester)
            || any_matches(&self.policy.trusted_users, &requester.username)
            || requester.groups.iter().any(|group| any_matches(&self.policy.trusted_groups, group))
    }

    fn scheduler(&self) -> &str {
        self.new["spec"]["schedulerName"]
            .as_str()
            .filter(|it| !it.is_empty())
            .unwrap_or(DEFAULT_SCHEDULER)
    }

    /// A pod that names a third scheduler keeps it.
    fn is_routed(&self) -> bool {
        self.scheduler() == DEFAULT_SCHEDULER
            && any_matches(&self.policy.routed_namespaces, &self.request.namespace)
            && !any_matches(&self.policy.unrouted_namespaces, &self.request.namespace)
    }

    fn is_for_berth(&self) -> bool {
        self.is_routed() || self.policy.scheduler_names.iter().any(|name| name == self.scheduler())
    }
}

/// Kubernetes' controllers copy templates that were checked already. A stamp on such a copy would
/// name the controller, and make a Deployment disown its new ReplicaSet.
fn is_controller(requester: &Requester) -> bool {
    requester.username == "system:kube-controller-manager"
        || requester.username.starts_with("system:serviceaccount:kube-system:")
}

fn is_owned_by(pod: &Value, kind: &str) -> bool {
    let owners = pod["metadata"]["ownerReferences"].as_array();
    owners.is_some_and(|owners| owners.iter().any(|owner| owner["kind"] == kind))
}

fn claim(pod: &Value) -> Option<&str> {
    pod["metadata"]["annotations"][USER_INFO].as_str()
}

fn parse(claim: &str) -> Option<UserInfo> {
    serde_json::from_str::<UserInfo>(claim).ok().filter(|info| !info.user.is_empty())
}

/// The template without the annotation, as if it had never had it.
fn unclaimed(template: &Value) -> Value {
    let mut template = template.clone();
    if let Some(Value::Object(metadata)) = template.get_mut("metadata")
        && let Some(Value::Object(annotations)) = metadata.get_mut("annotations")
    {
        annotations.remove(USER_INFO);
        if annotations.is_empty() {
            metadata.remove("annotations");
        }
    }
    template
}
