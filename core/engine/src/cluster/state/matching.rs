//! Taints and selectors against one node. The index answers the same for all nodes at once.

use super::Node;
use crate::model::{
    Labels, NAME_FIELD, Name, NodeSelector, NodeTerm, Requirement, Taint, TaintEffect, Toleration,
};

pub(crate) fn is_tolerated(taint: &Taint, tolerations: &[Toleration]) -> bool {
    tolerations.iter().any(|toleration| toleration.tolerates(taint))
}

pub(crate) fn keeps_out(taint: &Taint, tolerations: &[Toleration]) -> bool {
    taint.effect != TaintEffect::PreferNoSchedule && !is_tolerated(taint, tolerations)
}

pub(crate) fn meets(labels: &Labels, rule: &Requirement) -> bool {
    rule.accepts(labels.get(&rule.key).map(Name::as_str))
}

/// Matches a volume's node affinity: by labels alone, with any fields taken as met.
pub(crate) fn reaches(selector: Option<&NodeSelector>, labels: &Labels) -> bool {
    let matches = |it: &NodeTerm| !it.is_blank() && it.labels.iter().all(|it| meets(labels, it));
    selector.is_none_or(|selector| selector.terms.iter().any(matches))
}

impl Node {
    pub(crate) fn matches(&self, term: &NodeTerm) -> bool {
        let field = |key: &str| if key == NAME_FIELD { self.name.as_str() } else { "" };
        !term.is_blank()
            && term.labels.iter().all(|rule| meets(&self.labels, rule))
            && term.fields.iter().all(|rule| rule.accepts(Some(field(&rule.key))))
    }
}
