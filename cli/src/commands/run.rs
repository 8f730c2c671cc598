//! `berth run`.

use super::core::{CoreFlags, stop_signal};
use super::shim::ShimFlags;

#[derive(clap::Args)]
#[group(id = "run-command")]
pub struct Args {
    #[command(flatten)]
    core: CoreFlags,
    #[command(flatten)]
    shim: ShimFlags,
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    let stop = stop_signal();
    let shim = args.shim.prepare(true).await?;
    let core = args.core.start(None).await?;
    core.add_metrics(|registry| shim.metrics().register(registry));
    let health = shim.metrics().health.clone();
    core.add_readiness(move || health.check_api_server());
    // The shim needs its core until the last bind is answered.
    let ending = shim.run(core.address(), stop).await;
    core.shutdown().await;
    ending
}
