//! `berth hub`.

#[derive(clap::Args)]
#[group(id = "hub-command")]
pub struct Args {}

pub async fn run(_args: Args) -> anyhow::Result<()> {
    anyhow::bail!("SKELETON")
}
