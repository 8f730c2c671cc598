//! `berth explain`.

#[derive(clap::Args)]
#[group(id = "explain-command")]
pub struct Args {}

pub async fn run(_args: Args) -> anyhow::Result<()> {
    anyhow::bail!("SKELETON")
}
