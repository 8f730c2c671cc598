//! `berth get`.

#[derive(clap::Args)]
#[group(id = "get-command")]
pub struct Args {}

pub async fn run(_args: Args) -> anyhow::Result<()> {
    anyhow::bail!("SKELETON")
}
