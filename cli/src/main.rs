//! The `berth` binary: flags, wiring and output.

mod commands;
mod connect;
#[cfg(test)]
mod fuzz;
mod memory;
mod offline;
mod output;
mod peers;
mod prose;
mod source;
mod telemetry;

use std::process::ExitCode;

use clap::Parser;

/// A Kubernetes scheduler for shared batch and GPU clusters.
#[derive(Parser)]
#[command(name = "berth", version)]
struct Cli {
    #[command(subcommand)]
    command: commands::Command,
    #[command(flatten)]
    telemetry: telemetry::Args,
}

fn main() -> ExitCode {
    memory::avoid_huge_pages();
    run()
}

#[tokio::main]
async fn run() -> ExitCode {
    let cli = Cli::parse();
    let telemetry = telemetry::start(&cli.telemetry, cli.command.is_service());
    let outcome = cli.command.run().await;
    telemetry.finish().await;
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) if output::is_closed_pipe(&error) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {}", output::printable_lines(&format!("{error:#}")));
            ExitCode::FAILURE
        }
    }
}
