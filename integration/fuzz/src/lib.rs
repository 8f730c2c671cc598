//! Runs a target's cases, each from its own seed, and names the seed of one that fails.

use std::cell::Cell;
use std::fmt::Debug;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{LazyLock, Once};
use std::time::{Duration, Instant};

use berth_proto::client::Connection;
use berth_server::{Core, Options};
use fastrand::Rng;

/// A case that takes this long has hung.
const PATIENCE: Duration = Duration::from_secs(60);
const MAX_FAILURES: usize = 5;

thread_local! {
    static PANICKED: Cell<bool> = const { Cell::new(false) };
}

fn setting(name: &str) -> Option<u64> {
    std::env::var(name).ok().map(|text| text.parse().unwrap_or_else(|_| panic!("{name}={text}")))
}

/// Prints an input, when a single case is being repeated.
pub fn show(input: impl Debug) {
    static IS_ONE_CASE: LazyLock<bool> = LazyLock::new(|| {
        setting("BERTH_FUZZ_SEED").is_some() && setting("BERTH_FUZZ_SECONDS").is_none()
    });
    if *IS_ONE_CASE {
        println!("{input:?}");
    }
}

/// A case says whether its input was accepted. Some must be, or the target tests only the first check.
pub fn fuzz(cases: u64, mut case: impl FnMut(&mut Rng) -> bool) {
    // The runtime catches a task's panic, so the hook must take note of it.
    static HOOK: Once = Once::new();
    HOOK.call_once(|| {
        let report = std::panic::take_hook();
        std::panic::set_hook(Box::new(move |panic| {
            PANICKED.set(true);
            report(panic);
        }));
    });
    let (first, seconds) = (setting("BERTH_FUZZ_SEED"), setting("BERTH_FUZZ_SECONDS"));
    let cases = if first.is_some() { 1 } else { cases };
    let (start, mut run, mut accepted) = (Instant::now(), 0, 0);
    let mut failed = Vec::new();
    while seconds.map_or(run < cases, |seconds| start.elapsed().as_secs() < seconds)
        && failed.len() < MAX_FAILURES
    {
        let seed = first.unwrap_or(0) + run;
        let outcome = catch_unwind(AssertUnwindSafe(|| case(&mut Rng::with_seed(seed))));
        failed.extend(PANICKED.take().then_some(seed));
        accepted += u64::from(outcome.unwrap_or(false));
        run += 1;
    }
    println!("{run} cases, {accepted} accepted, in {:.1?}", start.elapsed());
    assert!(failed.is_empty(), "to repeat a case, set BERTH_FUZZ_SEED to one of {failed:?}");
    assert!(accepted > 0 || first.is_some(), "no input was accepted");
}

pub fn fuzz_with_core(cases: u64, mut case: impl AsyncFnMut(&mut Rng, &Connection) -> bool) {
    fuzz(cases, |rng| with_core(async |_, connection| case(rng, connection).await));
}

/// Gives a case a core of its own, whose tasks run on the case's thread.
pub fn with_core(case: impl AsyncFnOnce(&Core, &Connection) -> bool) -> bool {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    runtime.block_on(async {
        let http = Some(([127, 0, 0, 1], 0).into());
        let core = Core::start(Options { http, ..Options::default() }).await.unwrap();
        let connection = core.address().connect().await.unwrap();
        tokio::time::timeout(PATIENCE, case(&core, &connection)).await.expect("the case hung")
    })
}

pub fn pick<T: Copy>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())]
}

pub fn percent(rng: &mut Rng, chance: u32) -> bool {
    rng.u32(..100) < chance
}
