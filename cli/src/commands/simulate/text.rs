//! The result of a simulation, for a terminal.

use std::fmt;
use std::io::{self, Write};

use berth_shim::events::KubeEvent;
use foldhash::HashMap;

use super::outcome::{Outcome, PodOutcome};
use crate::commands::get::queues;
use crate::output::Table;
use crate::prose::{count, paragraph, some_of};

const NONE: &str = "<none>";

/// The tables that are not always shown.
pub(super) struct Extras {
    /// With the cluster's accelerators.
    pub queues: Option<Vec<String>>,
    pub events: bool,
}

pub(super) fn write(out: &mut impl Write, outcome: &Outcome, extras: Extras) -> io::Result<()> {
    let Outcome { pods, evicted, .. } = outcome;
    if !pods.is_empty() {
        let header = ["NAMESPACE", "POD", "QUEUE", "NODE", "STATUS", "DEVICES"];
        let columns = header.len() - usize::from(pods.iter().all(|pod| pod.devices.is_empty()));
        let mut table = Table::new(&header[..columns]);
        for pod in pods {
            let queue = if pod.queue.is_empty() { NONE } else { pod.queue };
            let status = if pod.node.is_some() { "Bound" } else { pod.reason };
            let devices = Vec::from_iter(pod.devices.iter().map(|it| it.device)).join(",");
            let row = [pod.namespace, pod.name, queue, pod.node.unwrap_or(NONE), status, &devices];
            table.row(&row[..columns]);
        }
        table.write(out)?;
        writeln!(out)?;
    }
    write_causes(out, pods)?;
    if !evicted.is_empty() {
        let mut table = Table::new(&["NAMESPACE", "EVICTED POD", "FROM NODE"]);
        evicted
            .iter()
            .for_each(|pod| table.row([pod.namespace, pod.name, pod.node.unwrap_or(NONE)]));
        table.write(out)?;
        writeln!(out)?;
    }
    if extras.events {
        write_events(out, &outcome.events)?;
    }
    if let Some(accelerators) = &extras.queues {
        queues::table(outcome.queues, accelerators).write(out)?;
        writeln!(out)?;
    }
    let bound = pods.iter().filter(|pod| pod.node.is_some()).count();
    match (pods.len(), evicted.len()) {
        (0, _) => writeln!(out, "No pod is pending.")?,
        (total, 0) => writeln!(out, "{bound} of {} bound.", count(total, "pending pod"))?,
        (total, gone) => {
            writeln!(
                out,
                "{bound} of {} bound; {} evicted.",
                count(total, "pending pod"),
                count(gone, "pod")
            )?;
        }
    }
    out.flush()
}

fn write_events(out: &mut impl Write, events: &[&KubeEvent]) -> io::Result<()> {
    let mut events = events.to_vec();
    events.sort_by_key(|event| event.event_time);
    let start = events.first().map_or(0, |event| event.event_time);
    let mut table = Table::new(&["TIME", "TYPE", "REASON", "OBJECT", "NOTE"]);
    for event in events {
        let time = format!("{}s", (event.event_time - start) / 1_000_000_000);
        let object = format!("{}/{}", event.regarding.kind.to_lowercase(), event.regarding.name);
        table.row([&time, event.severity, &event.reason, &object, &event.note]);
    }
    table.write(out)?;
    writeln!(out)
}

/// Each cause once, with the pods that share it.
fn write_causes(out: &mut impl Write, pods: &[PodOutcome]) -> io::Result<()> {
    let (mut causes, mut positions) = (Vec::new(), HashMap::default());
    for pod in pods.iter().filter(|pod| pod.node.is_none()) {
        let position = *positions.entry((pod.reason, &pod.message)).or_insert_with(|| {
            causes.push((pod, Vec::new()));
            causes.len() - 1
        });
        causes[position]
            .1
            .push(fmt::from_fn(move |out| write!(out, "{}/{}", pod.namespace, pod.name)));
    }
    for (first, names) in causes {
        paragraph(out, "", &format!("{}: {}", first.reason, some_of(&names)))?;
        paragraph(out, "  ", &first.message)?;
        writeln!(out)?;
    }
    Ok(())
}
