//! Explanations, for a terminal.

use std::io::{self, Write};

use berth_proto::berth::v1 as pb;

use crate::output::printable;
use crate::prose::{count, paragraph, some_of};

const BAR_WIDTH: u64 = 20;

pub(super) fn write(
    out: &mut impl Write,
    pods: &[pb::Explanation],
    node: Option<&str>,
) -> io::Result<()> {
    if pods.is_empty() {
        writeln!(out, "No pod is pending.")?;
    }
    for (position, pod) in pods.iter().enumerate() {
        if position > 0 {
            writeln!(out, "\n{:─<40}\n", "")?;
        }
        write_verdict(out, pod)?;
        write_funnel(out, pod)?;
        write_scores(out, &pod.best_nodes)?;
        write_remedies(out, &pod.remedies)?;
        if let Some(node) = node {
            write_node(out, node, &pod.node_reasons)?;
        }
        if !pod.summary.is_empty() {
            writeln!(out, "\nAs kube-scheduler puts it:")?;
            paragraph(out, "  ", &pod.summary)?;
        }
    }
    out.flush()
}

fn write_verdict(out: &mut impl Write, pod: &pb::Explanation) -> io::Result<()> {
    let nodes = count(pod.total_nodes as usize, "node");
    let fit = match pod.feasible_nodes.len() {
        0 => format!("fits on none of {nodes}"),
        fitting => format!("fits on {fitting} of {nodes}: {}", some_of(&pod.feasible_nodes)),
    };
    paragraph(out, "", &format!("{}/{} {fit}", pod.namespace, pod.name))?;
    let facts = [
        (!pod.reason.is_empty()).then(|| format!("Waits as {}.", pod.reason)),
        match (pod.queue.as_str(), pod.place_in_line) {
            ("", _) => None,
            (queue, 0) => Some(format!("Queue {queue}.")),
            (queue, place) => Some(format!("Number {place} in line in queue {queue}.")),
        },
    ];
    let facts: Vec<String> = facts.into_iter().flatten().collect();
    if !facts.is_empty() {
        paragraph(out, "", &facts.join(" "))?;
    }
    // The diagnosis ends with the notes, which read better apart. A gang's note ends with it in turn.
    let nodes =
        pod.diagnosis.strip_suffix(&pod.notes.join(" ")).unwrap_or(&pod.diagnosis).trim_end();
    let notes = pod.notes.iter().map(|note| note.strip_suffix(nodes).unwrap_or(note).trim_end());
    for text in std::iter::once(nodes).chain(notes).filter(|text| !text.is_empty()) {
        writeln!(out)?;
        paragraph(out, "  ", text)?;
    }
    Ok(())
}

fn write_funnel(out: &mut impl Write, pod: &pb::Explanation) -> io::Result<()> {
    if pod.funnel.iter().all(|step| step.nodes_left == pod.total_nodes) {
        return Ok(());
    }
    writeln!(out, "\nNodes left after each rule:")?;
    let digits = pod.total_nodes.to_string().len();
    let steps = pod.funnel.iter().map(|step| (step.nodes_left, step.rule.as_str()));
    for (left, rule) in std::iter::once((pod.total_nodes, "all nodes")).chain(steps) {
        let filled = (u64::from(left) * BAR_WIDTH).div_ceil(pod.total_nodes.max(1).into());
        let bar: String =
            (0..BAR_WIDTH).map(|cell| if cell < filled { '█' } else { '·' }).collect();
        paragraph(out, &format!("  {left:>digits$}  {bar}  "), rule)?;
    }
    Ok(())
}

fn write_scores(out: &mut impl Write, best: &[pb::NodeScore]) -> io::Result<()> {
    if !best.is_empty() {
        writeln!(out, "\nThe best nodes:")?;
    }
    for (number, score) in (1..).zip(best) {
        let parts = score.parts.iter().map(|part| format!("{} {}", part.score, part.points));
        let parts = parts.collect::<Vec<_>>().join(", ");
        let stranded = score.stranded.map(|it| format!("{it:+.2} accelerators stranded; "));
        let (node, points, stranded) = (&score.node, score.points, stranded.unwrap_or_default());
        paragraph(
            out,
            &format!("  {number}. "),
            &format!("{node}: {stranded}{points} points ({parts})"),
        )?;
    }
    Ok(())
}

fn write_remedies(out: &mut impl Write, remedies: &[pb::Remedy]) -> io::Result<()> {
    if !remedies.is_empty() {
        writeln!(out, "\nWhat would place it:")?;
    }
    for (number, remedy) in (1..).zip(remedies) {
        paragraph(out, &format!("  {number}. "), &remedy.change)?;
        if !remedy.nodes.is_empty() {
            let opened =
                format!("opens {}: {}", count(remedy.nodes.len(), "node"), some_of(&remedy.nodes));
            paragraph(out, "     ", &opened)?;
        }
    }
    Ok(())
}

fn write_node(out: &mut impl Write, node: &str, reasons: &[String]) -> io::Result<()> {
    if reasons.is_empty() {
        return writeln!(out, "\nNode {} fits.", printable(node));
    }
    writeln!(out, "\nWhy not node {}:", printable(node))?;
    reasons.iter().try_for_each(|reason| paragraph(out, "  - ", reason))
}
