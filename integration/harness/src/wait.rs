//! Waiting on a condition instead of on the clock.

use std::time::{Duration, Instant};

/// Long enough for a loaded machine; a test that passes never waits it out.
pub const PATIENCE: Duration = Duration::from_secs(180);

/// Repeats `probe` until it gives a value, and panics, naming `what`, after [`PATIENCE`].
pub async fn eventually<T>(what: &str, probe: impl AsyncFnMut() -> Option<T>) -> T {
    eventually_within(PATIENCE, what, probe).await
}

/// [`eventually`], for when the limit is part of what is tested.
pub async fn eventually_within<T>(
    limit: Duration,
    what: &str,
    mut probe: impl AsyncFnMut() -> Option<T>,
) -> T {
    let start = Instant::now();
    loop {
        if let Some(value) = probe().await {
            return value;
        }
        assert!(start.elapsed() < limit, "waited {limit:?} in vain for {what}");
        let pause = start.elapsed() / 5;
        tokio::time::sleep(pause.clamp(Duration::from_millis(25), Duration::from_millis(500)))
            .await;
    }
}
