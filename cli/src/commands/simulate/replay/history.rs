//! Jobs as a file records them, whichever format it has.

use std::path::Path;

use anyhow::{Result, ensure};
use berth_text::table::Table;

use super::{jobs_file, sacct, usage_report};

const MAX_FILE_BYTES: usize = 1 << 30;
pub(super) const MAX_JOBS: usize = 2_000_000;
/// As many pods as Kubernetes supports in a cluster.
pub(super) const MAX_NODES: i64 = 150_000;
pub(super) const MAX_GPUS: i64 = 10_000_000;
/// Of a run, a limit, and the time from the first job to the last: ten years.
pub(super) const MAX_SECONDS: f64 = 315_360_000.0;

#[derive(Default)]
pub(super) struct History {
    pub entries: Vec<Entry>,
    /// What was left out.
    pub notes: Vec<String>,
}

/// Amounts are those of the whole job.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Entry {
    pub line: usize,
    pub id: String,
    pub user: String,
    /// A full path, or empty.
    pub queue: String,
    pub submit: f64,
    pub duration: f64,
    pub limit: Option<f64>,
    pub priority: i32,
    pub nodes: Option<i64>,
    pub gpus: i64,
    pub millicores: i64,
    pub bytes: i64,
}

/// Reads a file, or standard input for `-`.
pub(super) fn read(path: &Path) -> Result<History> {
    parse(&match path.to_str() {
        Some("-") => berth_text::read(std::io::stdin(), MAX_FILE_BYTES)?,
        _ => berth_text::read_file(path, MAX_FILE_BYTES)?,
    })
}

pub(super) fn parse(bytes: &[u8]) -> Result<History> {
    let text = berth_text::decode(bytes)?;
    let text = usage_report::as_jobs_file(text)?;
    let table = Table::open(&text, &[jobs_file::COLUMNS, sacct::COLUMNS].concat())?;
    let history = match sacct::is_meant(&table)? {
        true => sacct::read(table)?,
        false => jobs_file::read(table)?,
    };
    let by_time = |a: &&Entry, b: &&Entry| a.submit.total_cmp(&b.submit);
    let entries = || history.entries.iter();
    let Some((first, last)) = entries().min_by(by_time).zip(entries().max_by(by_time)) else {
        anyhow::bail!(
            ["it has no jobs".to_owned()]
                .iter()
                .chain(&history.notes)
                .cloned()
                .collect::<Vec<_>>()
                .join("; ")
        );
    };
    ensure!(
        last.submit - first.submit <= MAX_SECONDS,
        "line {}: the job is submitted over ten years after that of line {}; give times in seconds",
        last.line,
        first.line
    );
    Ok(history)
}

impl History {
    pub(super) fn push(&mut self, entry: Entry) -> Result<()> {
        ensure!(self.entries.len() < MAX_JOBS, "it has over {MAX_JOBS} jobs");
        self.entries.push(entry);
        Ok(())
    }
}

/// Reads a name that the core can carry.
pub(super) fn name(text: &str) -> Result<String, String> {
    const MAX_BYTES: usize = 400;
    match text.len() {
        ..=MAX_BYTES => Ok(text.to_owned()),
        _ => Err(format!("is longer than {MAX_BYTES} bytes")),
    }
}

/// Gives the full path of a queue below the root.
pub(super) fn queue_path(text: &str) -> Result<String, String> {
    let path = text.to_ascii_lowercase();
    let path = path.strip_prefix("root.").unwrap_or(&path);
    let is_allowed = |it: char| it.is_ascii_alphanumeric() || "_:#/@-".contains(it);
    let is_name = |name: &str| (1..=64).contains(&name.len()) && name.chars().all(is_allowed);
    match path.split('.').all(is_name) && path.split('.').count() < 24 {
        true => Ok(format!("root.{path}")),
        false => {
            Err("is no queue: join names of up to 64 letters, digits and _:#/@- with dots".into())
        }
    }
}

#[cfg(test)]
mod tests {
    use berth_fuzz::{damage, fuzz, prop_oneof};

    use super::*;

    const JOBS: &str = "job_id,submit_s,duration_s,gpus,nodes,user,queue,limit_s,priority,cpu,memory\n\
        7,10,60.5,16,2,sue,ml.dev,120,-5,1.5,64Gi\n";
    const SACCT: &str = "JobID|JobName|User|Account|Submit|Start|Elapsed|Timelimit|AllocTRES\n\
        7|\"a|sue|ML|1970-01-02T00:00:10|1970-01-02T00:00:20|1-01:00:01|30:00|cpu=8,gres/gpu:a100=16,gres/gpu=16,gres/gpumem=80G,mem=1.50G,node=2\n\
        7.batch|batch||ml|1970-01-02T00:00:20|1970-01-02T00:00:20|1-01:00:01||cpu=4,node=1\n\
        8|b|bob|ml|1970-01-02T00:00:30|None|00:00:00|UNLIMITED|\n\
        7|again|sue|ml|1970-01-03T00:00:00|1970-01-03T00:00:00|00:05|Partition_Limit|gres/gpu:a100=1,gres/gpu:t4=2\n";

    fn entries(text: &str) -> Vec<Entry> {
        let entries = parse(text.as_bytes()).unwrap().entries;
        entries.into_iter().map(|entry| Entry { line: 0, ..entry }).collect()
    }

    #[test]
    fn a_jobs_file_reads_the_same_however_a_spreadsheet_saved_it() {
        let job = Entry {
            line: 0,
            id: "7".into(),
            user: "sue".into(),
            queue: "root.ml.dev".into(),
            submit: 10.0,
            duration: 60.5,
            limit: Some(120.0),
            priority: -5,
            nodes: Some(2),
            gpus: 16,
            millicores: 1_500,
            bytes: 64 << 30,
        };
        let european = "\u{feff}Jobs;;\r\n\r\nJob ID;Submit (s);DURATION_S;GPUs;Nodes;User;Queue;limit_s;priority;CPU;Memory;\r\n\
            7;1E+01;60,5;16,0;2; sue ;root.ML.dev;120;-5;1,5;64 GiB;\r\n;;;\r\n";
        for text in [JOBS, european, &JOBS.replace(',', "\t")] {
            assert_eq!(entries(text), std::slice::from_ref(&job), "{text}");
        }
    }

    #[test]
    fn a_cell_that_cannot_be_read_is_named_with_its_row_and_column() {
        for (row, message) in [
            ("8,1,,1", "line 3: column duration_s: it is blank"),
            (
                "8,\"1,200\",1,1",
                "line 3: column submit_s: \"1,200\" may have a thousands separator",
            ),
            ("8,NaN,1,1", "line 3: column submit_s: \"NaN\" is not a plain number"),
            ("8,1,-1,1", "line 3: column duration_s: \"-1\" is not between 0 and"),
            ("8,1,1,0.5", "line 3: column gpus: \"0.5\" is not a whole number"),
            ("8,1,1,1,0", "line 3: column nodes: \"0\" is not between 1 and"),
            ("8,1,1,1,,,a b", "line 3: column queue: \"a b\" is no queue"),
            ("8,1,1,1,,,,,,,64", "line 3: column memory: \"64\" needs a unit"),
            ("7,1,1,1", "line 3: column job_id: \"7\" is on line 2 too"),
            ("Total,10,60,16", "line 3: \"Total\" is a row of totals"),
            ("8,1700000000,1,1", "line 3: the job is submitted over ten years after"),
        ] {
            let error = parse(format!("{JOBS}{row}").as_bytes()).err().unwrap().to_string();
            assert!(error.starts_with(message), "{error}");
        }
    }

    #[test]
    fn sacct_gives_each_run_of_each_job_that_started() {
        let first = Entry {
            id: "7".into(),
            user: "sue".into(),
            queue: "root.ml".into(),
            submit: 0.0,
            duration: 90_001.0,
            limit: Some(90_001.0),
            nodes: Some(2),
            gpus: 16,
            millicores: 8_000,
            bytes: 3 << 29,
            ..Entry::default()
        };
        let (id, user, queue) = ("7#2".into(), "sue".into(), "root.ml".into());
        let second =
            Entry { id, user, queue, submit: 86_390.0, duration: 5.0, gpus: 3, ..Entry::default() };
        assert_eq!(entries(SACCT), [first, second]);
        assert_eq!(entries(&SACCT.replace("|30:00|", "|2-00:00:00|"))[0].limit, Some(172_800.0));
        let notes = parse(SACCT.as_bytes()).unwrap().notes;
        assert_eq!(notes, ["left out 1 job that never started"]);
    }

    #[test]
    fn fuzz_histories() {
        let files = prop_oneof![damage::bytes(JOBS.as_bytes()), damage::bytes(SACCT.as_bytes())];
        fuzz(2_000, files, |bytes| parse(&bytes).is_ok());
    }
}
