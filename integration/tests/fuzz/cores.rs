//! A real core for each case.

use std::time::Duration;

use berth_fuzz::{Strategy, fuzz};
use berth_proto::client::Connection;
use berth_server::{Core, Options};

/// A case that takes this long has hung.
const PATIENCE: Duration = Duration::from_secs(60);

pub fn fuzz_with_core<S: Strategy>(
    cases: u32,
    inputs: S,
    target: impl AsyncFn(S::Value, &Connection) -> bool,
) {
    fuzz(cases, inputs, |input| with_core(async |_, connection| target(input, connection).await));
}

/// Gives a case a core of its own, whose tasks run on the case's thread.
pub fn with_core(case: impl AsyncFnOnce(&Core, &Connection) -> bool) -> bool {
    with_core_of(Options::default(), case)
}

pub fn with_core_of(options: Options, case: impl AsyncFnOnce(&Core, &Connection) -> bool) -> bool {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    runtime.block_on(async {
        let http = Some(([127, 0, 0, 1], 0).into());
        let core = Core::start(Options { http, ..options }).await.unwrap();
        let connection = core.address().connect().await.unwrap();
        tokio::time::timeout(PATIENCE, case(&core, &connection)).await.expect("the case hung")
    })
}
