//! Features that a pod needs of the kubelet, which each node declares in its status.

use crate::cluster::framework::words::{list, plural};
use crate::cluster::framework::*;
use crate::cluster::index::Context;
use crate::cluster::state::{Node, NodeSet, keep};
use crate::model::{Name, Rules};

#[derive(Default)]
pub(crate) struct NodeDeclaredFeatures;

impl NodeFilter for NodeDeclaredFeatures {
    type Rule<'a> = NeededFeatures<'a>;

    fn rule(rules: &Rules) -> NeededFeatures<'_> {
        NeededFeatures(&rules.node_features)
    }
}

#[derive(PartialEq, Eq, Hash)]
pub(crate) struct NeededFeatures<'a>(&'a [Name]);

impl NodeRule for NeededFeatures<'_> {
    fn admits(&self, node: &Node) -> bool {
        self.0.iter().all(|feature| node.features.contains(feature))
    }

    fn keep_admitted(&self, cx: Context, nodes: &mut NodeSet) {
        if !self.0.is_empty() {
            keep(nodes, |node| self.admits(cx.state.node(node)));
        }
    }
}

impl<'r> Explain for NeededFeatures<'r> {
    /// The feature that is not declared.
    type Reason = &'r Name;

    fn survey(&self, Case { state, .. }: Case) -> Failing<&'r Name> {
        let lacking = |feature| {
            let mut nodes = state.all_nodes();
            keep(&mut nodes, |node| !state.node(node).features.contains(feature));
            (feature, nodes)
        };
        self.0.iter().map(lacking).collect()
    }

    fn wording(&self, _: Case, _: &Name) -> Wording {
        Wording::new("node(s) didn't match Pod's required features", Nature::Lasting)
    }

    fn clauses(&self, _: Case, feature: &Name, _: &NodeSet) -> Vec<String> {
        vec![format!("the pod needs the feature {feature}, which the node does not declare")]
    }

    fn stages<'a>(&'a self, _: Case<'a>, failing: &'a Failing<&'r Name>) -> Vec<Stage<'a>> {
        let story = |reached: &Reached| {
            let lacked = failing.iter().filter(|(_, nodes)| !nodes.is_disjoint(reached.nodes));
            let features: Vec<&Name> = lacked.map(|(feature, _)| *feature).collect();
            let text = format!(
                "{}, but it needs the node {} {}, which {}. Upgrade the kubelet and turn the feature on, or do without it.",
                reached.opening,
                plural(features.len(), "feature", "features"),
                list(&features),
                plural(reached.nodes.count_ones(..), "that node does not declare", "none declares"),
            );
            Diagnosis::new(features, text)
        };
        vec![Stage {
            kind: StageKind::Capability,
            failing: failing.values().fold(NodeSet::new(), |all, nodes| &all | nodes),
            funnel: Some("declared features"),
            tie: None,
            story: Box::new(story),
            others: Box::new(|nodes| {
                let lack = plural(nodes.count_ones(..), "lacks", "lack");
                format!("{lack} a feature that the pod needs")
            }),
        }]
    }

    fn fixes<'a>(&'a self, _: Case<'a>, failing: &'a Failing<&'r Name>) -> Vec<Fix<'a>> {
        let fix = |(&feature, nodes): (&&Name, _)| {
            let (text, feature) = (format!("do without the feature {feature}"), feature.clone());
            let edit = move |rules: &mut Rules| rules.node_features.retain(|it| *it != feature);
            Fix::by(nodes, Effort::DoWithout, Change::to_rules(text, edit))
        };
        failing.iter().map(fix).collect()
    }
}
