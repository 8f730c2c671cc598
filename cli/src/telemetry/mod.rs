//! Logs on stderr, and traces through OTLP.

mod logs;
mod traces;

use opentelemetry_sdk::trace::SdkTracerProvider;
use tracing_subscriber::prelude::*;

#[derive(clap::Args)]
#[group(id = "telemetry")]
#[command(next_help_heading = "Logging")]
pub struct Args {
    /// Which logs to write, such as `debug` or `berth_shim=debug` [default: info for services, else warn]
    #[arg(long, global = true, env = "BERTH_LOG", value_name = "FILTER", value_parser = logs::check_filter)]
    log: Option<String>,
    /// The format of logs
    #[arg(long, global = true, env = "BERTH_LOG_FORMAT", value_enum, default_value_t)]
    log_format: logs::Format,
}

pub struct Telemetry {
    traces: Option<SdkTracerProvider>,
}

/// Starts logs and traces. Tracing that cannot start costs a warning, never the scheduler.
pub fn start(args: &Args, is_service: bool) -> Telemetry {
    let filter = args.log.as_deref().unwrap_or(if is_service { "info" } else { "warn" });
    let (traces, failure) = match traces::provider() {
        Ok(traces) => (traces, None),
        Err(failure) => (None, Some(failure)),
    };
    // In a list, unlike an `Option`, an absent layer leaves unwanted call sites switched off.
    let mut layers = vec![logs::layer(filter, args.log_format).boxed()];
    layers.extend(traces.as_ref().map(|provider| traces::layer(provider).boxed()));
    tracing_subscriber::registry().with(layers).init();
    if let Some(failure) = failure {
        tracing::warn!(error = format!("{failure:#}"), "traces are not exported");
    }
    Telemetry { traces }
}

impl Telemetry {
    /// Sends the spans that are still queued.
    pub async fn finish(self) {
        if let Some(traces) = self.traces {
            // The exporter has logged any failure.
            let _ = tokio::task::spawn_blocking(move || traces.shutdown()).await;
        }
    }
}
