//! `berth crds`.

use std::io::Write;

use berth_shim::placement::CRD;

use crate::output::{self, Format, OutputArgs};

#[derive(clap::Args)]
#[group(id = "crds-command")]
pub struct Args {
    #[command(flatten)]
    output: OutputArgs,
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    match args.output.format {
        Format::Json => output::print_json(&serde_saphyr::from_str::<serde_json::Value>(CRD)?)?,
        Format::Text => std::io::stdout().write_all(CRD.as_bytes())?,
    }
    Ok(())
}
