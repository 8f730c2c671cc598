//! The engine alone, on one thread, with no protocol around it.
//!
//! `cargo bench -p berth-engine --bench engine [-- GROUP[/CASE]...]`

mod driver;
mod explain;
mod gangs;
mod packing;
mod preemption;
mod throughput;
mod workload;

/// As in the `berth` binary, but free to use huge pages.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Runs the one case of a group that is named, or else all.
type Run = fn(Option<&str>);

const GROUPS: [(&str, Run); 7] = [
    ("throughput", throughput::workloads),
    ("partitions", throughput::partitions),
    ("explain", explain::run),
    ("gangs", gangs::run),
    ("preemption", preemption::run),
    ("packing", packing::run),
    // Last, because it reports the peak memory of the whole process.
    ("scale", throughput::scale),
];

fn main() {
    let mut wanted: Vec<String> = std::env::args().skip(1).filter(|arg| arg != "--bench").collect();
    if wanted.is_empty() {
        wanted.extend(GROUPS.map(|(name, _)| name.to_owned()));
    }
    for path in wanted {
        let (group, case) = path.split_once('/').map_or((&*path, None), |(a, b)| (a, Some(b)));
        let Some((_, run)) = GROUPS.iter().find(|(name, _)| *name == group) else {
            eprintln!(
                "there is no group {group:?}: choose from {:?}",
                GROUPS.map(|(name, _)| name)
            );
            std::process::exit(2);
        };
        println!("\n== {path}");
        run(case);
    }
}
