//! Runs a target's cases, each from its own seed, and names the seed of one that fails.
//!
//! It is a crate of its own so that a private parser can be fuzzed from its own crate's tests.

pub mod mutate;

use std::cell::Cell;
use std::fmt::Debug;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{LazyLock, Once};
use std::time::Instant;

pub use fastrand::Rng;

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

pub fn pick<T: Copy>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())]
}

pub fn percent(rng: &mut Rng, chance: u32) -> bool {
    rng.u32(..100) < chance
}
