//! Logs on stderr.

use std::io::IsTerminal;

use tracing_subscriber::EnvFilter;

#[derive(clap::Args)]
#[group(id = "telemetry")]
#[command(next_help_heading = "Logging")]
pub struct Args {
    /// Which logs to write, such as `debug` or `berth_shim=debug` [default: info for services, else warn]
    #[arg(long, global = true, env = "BERTH_LOG", value_name = "FILTER")]
    log: Option<String>,
}

/// Keep it until the process ends.
pub struct Telemetry;

pub fn start(args: &Args, is_service: bool) -> Telemetry {
    let filter = args.log.as_deref().unwrap_or(if is_service { "info" } else { "warn" });
    tracing_subscriber::fmt()
        .with_env_filter(EnvFilter::new(filter))
        .with_ansi(std::io::stderr().is_terminal())
        .with_writer(std::io::stderr)
        .init();
    Telemetry
}
