//! `berth queues`.

#[derive(clap::Args)]
#[group(id = "queues-command")]
pub struct Args {}

pub async fn run(_args: Args) -> anyhow::Result<()> {
    anyhow::bail!("SKELETON")
}
