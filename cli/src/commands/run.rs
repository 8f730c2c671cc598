//! `berth run`.

#[derive(clap::Args)]
#[group(id = "run-command")]
pub struct Args {}

pub async fn run(_args: Args) -> anyhow::Result<()> {
    anyhow::bail!("SKELETON")
}
