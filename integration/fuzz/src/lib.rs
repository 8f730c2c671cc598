//! What Berth's fuzz targets add to proptest: strategies that damage valid input, and settings.
//!
//! It is a crate of its own so that a private parser can be fuzzed from its own crate's tests.

pub mod damage;

use std::cell::Cell;
use std::sync::Once;

pub use proptest::prelude::{Just, Strategy, any, prop_oneof};
pub use proptest::sample::select;
use proptest::test_runner::{Config, RngSeed, TestRunner, contextualize_config};

thread_local! {
    static PANICKED: Cell<bool> = const { Cell::new(false) };
}

/// Runs `target` on inputs from a fixed seed, and shrinks one that makes it panic.
///
/// A target says whether its input was accepted. Some must be, or it tests only the first check.
pub fn fuzz<S: Strategy>(cases: u32, inputs: S, target: impl Fn(S::Value) -> bool) {
    // A runtime catches a task's panic, so the hook must take note of it.
    static HOOK: Once = Once::new();
    HOOK.call_once(|| {
        let report = std::panic::take_hook();
        std::panic::set_hook(Box::new(move |panic| {
            PANICKED.set(true);
            report(panic);
        }));
    });
    let (rng_seed, failure_persistence) = (RngSeed::Fixed(0), None);
    let config = Config { cases, rng_seed, failure_persistence, ..Config::default() };
    let some_accepted = Cell::new(false);
    let outcome = TestRunner::new(contextualize_config(config)).run(&inputs, |input| {
        PANICKED.set(false);
        some_accepted.set(target(input) | some_accepted.get());
        assert!(!PANICKED.get(), "a task panicked");
        Ok(())
    });
    outcome.unwrap_or_else(|failure| panic!("{failure}"));
    assert!(some_accepted.get(), "no input was accepted");
}

/// Reads a valid YAML document, to be damaged as a value.
pub fn yaml(text: &str) -> serde_json::Value {
    serde_saphyr::from_str(text).unwrap()
}
