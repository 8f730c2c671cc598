//! `berth simulate`.

#[derive(clap::Args)]
#[group(id = "simulate-command")]
pub struct Args {}

pub async fn run(_args: Args) -> anyhow::Result<()> {
    anyhow::bail!("SKELETON")
}
