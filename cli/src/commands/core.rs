//! `berth core`.

#[derive(clap::Args)]
#[group(id = "core-command")]
pub struct Args {}

pub async fn run(_args: Args) -> anyhow::Result<()> {
    anyhow::bail!("SKELETON")
}
