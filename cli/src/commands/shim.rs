//! `berth shim`.

#[derive(clap::Args)]
#[group(id = "shim-command")]
pub struct Args {}

pub async fn run(_args: Args) -> anyhow::Result<()> {
    anyhow::bail!("SKELETON")
}
