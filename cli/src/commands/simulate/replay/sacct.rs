//! The output of Slurm's `sacct --parsable2`.

use std::collections::HashMap;

use anyhow::{Result, anyhow};
use berth_text::table::{Column, Row, Table};
use jiff::civil::DateTime;

use super::history::{Entry, History, MAX_GPUS, MAX_NODES, MAX_SECONDS, name, queue_path};
use crate::prose::count;

pub(super) const COLUMNS: &[&str] =
    &["JobIDRaw", "JobName", "Submit", "Elapsed", "ElapsedRaw", "AllocTRES", "Account"];
const COMMAND: &str = "sacct -aX --parsable2 -o JobID,User,Account,Submit,Eligible,Start,ElapsedRaw,Timelimit,AllocTRES";
/// What Slurm prints where there is no time or no limit.
const NONE: [&str; 5] = ["None", "Unknown", "UNLIMITED", "Partition_Limit", "INVALID"];

/// Whether the table has a column that only Slurm writes, and none that only a jobs file has.
pub(super) fn is_meant(table: &Table) -> Result<bool> {
    let is_ours = table.column(&["submit_s", "duration_s"])?.is_some();
    Ok(!is_ours
        && table.column(&["AllocTRES", "ReqTRES", "JobIDRaw", "JobName", "ElapsedRaw"])?.is_some())
}

struct Columns {
    id: Column,
    submit: Column,
    resources: Column,
    eligible: Option<Column>,
    start: Option<Column>,
    end: Option<Column>,
    elapsed: Option<Column>,
    limit: Option<Column>,
    limit_minutes: Option<Column>,
    nodes: Option<Column>,
    user: Option<Column>,
    queue: Option<Column>,
}

pub(super) fn read(table: Table) -> Result<History> {
    let columns = Columns::find(&table).map_err(|lack| anyhow!("{lack}; run {COMMAND}"))?;
    let (mut history, mut runs, mut unstarted) = (History::default(), HashMap::new(), 0);
    for row in table {
        let row = row?;
        // A step of a job, whose resources the job's own row has.
        if row.text(&columns.id).contains('.') {
            continue;
        }
        let Some(mut entry) = columns.entry(&row)? else {
            unstarted += 1;
            continue;
        };
        // A job that was requeued has a row for each run.
        let run = runs.entry(entry.id.clone()).and_modify(|run| *run += 1).or_insert(1);
        if *run > 1 {
            entry.id = format!("{}#{run}", entry.id);
        }
        history.push(entry)?;
    }
    let first = history.entries.iter().map(|entry| entry.submit).fold(f64::MAX, f64::min);
    history.entries.iter_mut().for_each(|entry| entry.submit -= first);
    if unstarted > 0 {
        history.notes.push(format!("left out {} that never started", count(unstarted, "job")));
    }
    Ok(history)
}

impl Columns {
    fn find(table: &Table) -> Result<Self, berth_text::Error> {
        let columns = Self {
            id: table.required(&["JobID", "JobIDRaw"])?,
            submit: table.required(&["Submit", "Eligible"])?,
            resources: table.required(&["AllocTRES", "ReqTRES"])?,
            eligible: table.column(&["Eligible"])?,
            start: table.column(&["Start"])?,
            end: table.column(&["End"])?,
            elapsed: table.column(&["ElapsedRaw", "Elapsed"])?,
            limit: table.column(&["Timelimit"])?,
            limit_minutes: table.column(&["TimelimitRaw"])?,
            nodes: table.column(&["NNodes", "AllocNodes"])?,
            user: table.column(&["User", "UID"])?,
            queue: table.column(&["Account", "Partition"])?,
        };
        match columns.elapsed.is_some() || (columns.start.is_some() && columns.end.is_some()) {
            true => Ok(columns),
            false => Err(table.error("the header lacks the column ElapsedRaw, or Start and End")),
        }
    }

    /// `None` for a job that never started.
    fn entry(&self, row: &Row) -> Result<Option<Entry>, berth_text::Error> {
        let time = |column| Ok(row.read(column, unless_none(instant))?.flatten());
        let span = |column| Ok(row.read(column, unless_none(seconds))?.flatten());
        let (start, end) = (time(&self.start)?, time(&self.end)?);
        let duration = span(&self.elapsed)?.or(start.zip(end).map(|(start, end)| end - start));
        let has_started = self.start.is_none() || start.is_some();
        let size = row.read(&self.resources, resources)?;
        let Some((duration, size)) = duration.zip(size).filter(|_| has_started) else {
            return Ok(None);
        };
        // Until it was eligible it waited for another job or a time, and not for room.
        let submit = row.read(&self.submit, instant)?;
        let minutes = span(&self.limit_minutes)?.map(|minutes| minutes * 60.0);
        // Slurm's limit is hard. A job that it stopped ran a little past it, and did not overrun.
        let limit = span(&self.limit)?.or(minutes).filter(|it| (1.0..=MAX_SECONDS).contains(it));
        let duration = duration.clamp(0.0, MAX_SECONDS);
        // An account is one name, whatever it holds.
        let queue = |text: &str| queue_path(&text.replace(['.', ' ', ','], "_"));
        Ok(Some(Entry {
            line: row.line(),
            id: row.filled(&self.id, row.read(&self.id, name)?)?,
            user: row.read(&self.user, name)?.unwrap_or_default(),
            queue: row.read(&self.queue, queue)?.unwrap_or_default(),
            submit: row.filled(&self.submit, time(&self.eligible)?.or(submit))?,
            duration,
            limit: limit.map(|limit| limit.max(duration)),
            nodes: match size.nodes {
                None => row.whole(&self.nodes, 1..=MAX_NODES)?,
                nodes => nodes,
            },
            ..size
        }))
    }
}

fn unless_none(
    parse: fn(&str) -> Result<f64, String>,
) -> impl Fn(&str) -> Result<Option<f64>, String> {
    move |text| if NONE.contains(&text) { Ok(None) } else { parse(text).map(Some) }
}

/// Reads a local time, or Unix seconds.
fn instant(text: &str) -> Result<f64, String> {
    let local =
        |time: DateTime| time.duration_since(jiff::civil::date(1970, 1, 1).into()).as_secs_f64();
    let time = text.parse::<u32>().map(f64::from).or_else(|_| text.parse().map(local));
    time.map_err(|_| "is not a time such as 2026-01-31T14:05:00; unset SLURM_TIME_FORMAT".into())
}

/// Reads `[[days-]hours:]minutes:seconds`, or a bare count.
fn seconds(text: &str) -> Result<f64, String> {
    let (days, clock) = text.split_once('-').unwrap_or(("0", text));
    let number = |part: &str| part.parse::<u32>().ok().map(f64::from);
    let parts = clock.split(':').try_fold(0.0, |sum, part| Some(sum * 60.0 + number(part)?));
    let total = number(days).zip(parts).map(|(days, rest)| days * 86_400.0 + rest);
    total.ok_or_else(|| "is not a duration such as 1-02:30:00".into())
}

/// Reads a list such as `cpu=8,gres/gpu=2,mem=64G,node=1`.
fn resources(text: &str) -> Result<Entry, String> {
    let (mut size, mut typed_gpus) = (Entry::default(), 0);
    for item in text.split(',') {
        let (key, value) = item.split_once('=').ok_or("is not a list such as cpu=8,gres/gpu=2")?;
        let amount = |most: i64| {
            let number = value.trim_end_matches(['K', 'M', 'G', 'T', 'P']);
            let power = value[number.len()..].chars().next().and_then(|unit| "KMGTP".find(unit));
            // Memory with no unit is in megabytes.
            let power = power.map_or(if key == "mem" { 2 } else { 0 }, |at| at as i32 + 1);
            let amount = number.parse::<f64>().ok().map(|it| it * 1024f64.powi(power));
            let amount = amount.filter(|it| (0.0..=most as f64).contains(it));
            amount.map(|it| it as i64).ok_or_else(|| "has an amount that cannot be read".to_owned())
        };
        match key {
            "cpu" => size.millicores = amount(1 << 40)? * 1_000,
            "mem" => size.bytes = amount(1 << 60)?,
            "node" => size.nodes = Some(amount(MAX_NODES)?.max(1)),
            "gres/gpu" => size.gpus = amount(MAX_GPUS)?,
            _ if key.starts_with("gres/gpu:") => typed_gpus += amount(MAX_GPUS)?,
            _ => {}
        }
    }
    Ok(Entry { gpus: size.gpus.max(typed_gpus.min(MAX_GPUS)), ..size })
}
