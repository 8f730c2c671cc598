//! Cordon, taints and selectors for one node. The index answers the same for all nodes at once.

use crate::cluster::state::Node;
use crate::model::{
    Labels, Name, NodeSelector, NodeTerm, Requirement, Rules, Taint, TaintEffect, Toleration,
};

pub(in crate::cluster) const NAME_FIELD: &str = "metadata.name";

/// Tolerating this lets a pod onto a cordoned node.
pub(in crate::cluster) const CORDON: Taint = Taint {
    key: Name::new_static("node.kubernetes.io/unschedulable"),
    value: Name::new_static(""),
    effect: TaintEffect::NoSchedule,
};

pub(in crate::cluster) fn tolerated(tolerations: &[Toleration], taint: &Taint) -> bool {
    tolerations.iter().any(|toleration| toleration.tolerates(taint))
}

pub(in crate::cluster) fn keeps_out(taint: &Taint, tolerations: &[Toleration]) -> bool {
    taint.effect != TaintEffect::PreferNoSchedule && !tolerated(tolerations, taint)
}

pub(in crate::cluster) fn meets(labels: &Labels, rule: &Requirement) -> bool {
    rule.accepts(labels.get(&rule.key).map(Name::as_str))
}

pub(super) fn is_blank(term: &NodeTerm) -> bool {
    term.labels.is_empty() && term.fields.is_empty()
}

/// As a volume's node affinity is judged: by labels alone, with any fields taken as met.
pub(in crate::cluster) fn reaches(selector: Option<&NodeSelector>, labels: &Labels) -> bool {
    let matches =
        |term: &NodeTerm| !is_blank(term) && term.labels.iter().all(|rule| meets(labels, rule));
    selector.is_none_or(|selector| selector.terms.iter().any(matches))
}

impl Node {
    fn matches(&self, term: &NodeTerm) -> bool {
        let field = |key: &str| if key == NAME_FIELD { self.name.as_str() } else { "" };
        !is_blank(term)
            && term.labels.iter().all(|rule| meets(&self.labels, rule))
            && term.fields.iter().all(|rule| rule.accepts(Some(field(&rule.key))))
    }

    /// Whether the node passes the cordon, the taints and the selectors.
    pub(in crate::cluster) fn admits(&self, rules: &Rules) -> bool {
        (!self.cordoned || tolerated(&rules.tolerations, &CORDON))
            && !self.taints.iter().any(|taint| keeps_out(taint, &rules.tolerations))
            && rules.node_selector.iter().all(|(key, value)| self.labels.get(key) == Some(value))
            && (rules.required_nodes.as_ref())
                .is_none_or(|required| required.terms.iter().any(|term| self.matches(term)))
    }
}
