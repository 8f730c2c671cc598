//! kube-scheduler's message, which counts each node under the first filter that it fails.

use std::collections::BTreeMap;

use super::{FilterResults, Finding};
use crate::cluster::framework::Counted;

impl FilterResults<'_> {
    pub(crate) fn tally(&self) -> String {
        let total = self.case.state.present_count();
        if total == 0 {
            return "no nodes available to schedule pods".to_owned();
        }
        let alone = self.findings.iter().find(|it| it.wording.counted == Counted::Instead);
        let reasons = alone.map_or_else(|| self.count_reasons(), |it| it.wording.tally.clone());
        format!("0/{total} nodes are available: {reasons}.")
    }

    fn count_reasons(&self) -> String {
        let mut findings: Vec<&Finding> = self.findings.iter().collect();
        findings.sort_by_key(|finding| finding.wording.counted != Counted::Before);
        let are_together = |a: &&Finding, b: &&Finding| {
            a.filter == b.filter && [a, b].iter().all(|it| it.wording.counted == Counted::Together)
        };
        let (mut counts, mut left) = (BTreeMap::<&str, usize>::new(), self.case.state.all_nodes());
        for together in findings.chunk_by(are_together) {
            for Finding { wording, nodes, .. } in together {
                *counts.entry(&wording.tally).or_default() += left.intersection_count(nodes);
            }
            together.iter().for_each(|finding| left.difference_with(finding.nodes));
        }
        let counted = counts.into_iter().filter(|(_, count)| *count > 0);
        let mut reasons: Vec<_> = counted.map(|(text, count)| format!("{count} {text}")).collect();
        reasons.sort();
        reasons.join(", ")
    }
}
