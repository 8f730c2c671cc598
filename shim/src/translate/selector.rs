//! Label and node selectors.

use berth_proto::berth::v1::{self as pb, requirement::Operator};

use crate::objects::{LabelSelector, Map, NodeSelector, NodeSelectorTerm, Requirement};

pub(super) fn labels(labels: &Map) -> std::collections::BTreeMap<String, String> {
    labels.iter().map(|(key, value)| (key.into(), value.as_str().into())).collect()
}

pub(super) fn strings(values: &[smol_str::SmolStr]) -> Vec<String> {
    values.iter().map(|value| value.as_str().into()).collect()
}

pub(super) fn selector(selector: &LabelSelector) -> pb::Selector {
    let equalities = selector.match_labels.iter().map(|(key, value)| one(key, Operator::In, value));
    let expressions = selector.match_expressions.iter().map(requirement);
    pb::Selector { requirements: equalities.chain(expressions).collect() }
}

pub(super) fn node_selector(selector: &NodeSelector) -> pb::NodeSelector {
    pb::NodeSelector { terms: selector.terms.iter().map(node_term).collect() }
}

pub(super) fn node_term(term: &NodeSelectorTerm) -> pb::NodeTerm {
    pb::NodeTerm {
        labels: term.match_expressions.iter().map(requirement).collect(),
        fields: term.match_fields.iter().map(requirement).collect(),
    }
}

pub(super) fn one(key: &str, operator: Operator, value: &str) -> pb::Requirement {
    pb::Requirement { key: key.into(), operator: operator.into(), values: vec![value.into()] }
}

fn requirement(requirement: &Requirement) -> pb::Requirement {
    let key = requirement.key.as_str().into();
    let operator = match requirement.operator.as_str() {
        "In" => Operator::In,
        "NotIn" => Operator::NotIn,
        "Exists" => Operator::Exists,
        "DoesNotExist" => Operator::DoesNotExist,
        "Gt" => Operator::Gt,
        "Lt" => Operator::Lt,
        // Kubernetes lets an operator that it cannot parse match nothing, as does an empty `In`.
        _ => return pb::Requirement { key, operator: Operator::In.into(), values: Vec::new() },
    };
    pb::Requirement { key, operator: operator.into(), values: strings(&requirement.values) }
}
