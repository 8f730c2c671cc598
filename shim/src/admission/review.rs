//! The parts of an `AdmissionReview` that are read and written.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::objects::objects;

#[derive(Deserialize)]
pub(super) struct Review {
    pub request: Request,
}

objects! {
    pub(super) struct Request {
        "uid" => uid: String,
        "kind" => kind: GroupKind,
        "namespace" => namespace: String,
        "userInfo" => user_info: Requester,
        "object" => object: Value,
        /// Null for a new object.
        "oldObject" => old_object: Value,
    }

    pub(super) struct GroupKind {
        "group" => group: String,
        "kind" => kind: String,
    }

    pub(super) struct Requester {
        "username" => username: String,
        "groups" => groups: Vec<String>,
    }
}

/// The default lets the object pass as it is.
#[derive(Default)]
pub(super) struct Verdict {
    pub refusal: Option<String>,
    /// The operations of a JSON Patch.
    pub patch: Vec<Value>,
    pub warnings: Vec<String>,
}

impl Verdict {
    pub fn refuse(cause: String) -> Self {
        Self { refusal: Some(cause), ..Self::default() }
    }

    /// Sets the member at the path of keys, adding the mappings that `object` lacks on the way.
    pub fn set(&mut self, object: &Value, keys: &[&str], value: Value) {
        let mut parent = object;
        let mut path = String::new();
        for (position, key) in keys.iter().enumerate() {
            path = format!("{path}/{}", key.replace('~', "~0").replace('/', "~1"));
            parent = &parent[key];
            if !parent.is_object() || position + 1 == keys.len() {
                let value =
                    keys[position + 1..].iter().rfold(value, |inner, key| json!({*key: inner}));
                return self.patch.push(json!({"op": "add", "path": path, "value": value}));
            }
        }
    }

    pub fn into_review(self, uid: &str) -> Value {
        let mut response = json!({"uid": uid, "allowed": self.refusal.is_none()});
        if let Some(message) = self.refusal {
            response["status"] = json!({"code": 403, "reason": "Forbidden", "message": message});
        }
        if !self.patch.is_empty() {
            response["patchType"] = json!("JSONPatch");
            response["patch"] = json!(BASE64_STANDARD.encode(Value::Array(self.patch).to_string()));
        }
        if !self.warnings.is_empty() {
            response["warnings"] = json!(self.warnings);
        }
        json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response})
    }
}
