//! `berth crds`.

#[derive(clap::Args)]
#[group(id = "crds-command")]
pub struct Args {}

pub async fn run(_args: Args) -> anyhow::Result<()> {
    anyhow::bail!("SKELETON")
}
