//! `berth place`.

#[derive(clap::Args)]
#[group(id = "place-command")]
pub struct Args {}

pub async fn run(_args: Args) -> anyhow::Result<()> {
    anyhow::bail!("SKELETON")
}
