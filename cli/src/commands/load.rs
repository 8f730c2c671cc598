//! `berth load`.

#[derive(clap::Args)]
#[group(id = "load-command")]
pub struct Args {}

pub async fn run(_args: Args) -> anyhow::Result<()> {
    anyhow::bail!("SKELETON")
}
