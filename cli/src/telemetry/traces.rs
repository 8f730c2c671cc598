//! The OTLP exporter, as the standard `OTEL_*` variables configure it.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::{Context, bail};
use opentelemetry::trace::TracerProvider;
use opentelemetry_otlp::WithTonicConfig;
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::error::OTelSdkResult;
use opentelemetry_sdk::propagation::TraceContextPropagator;
use opentelemetry_sdk::trace::{SdkTracerProvider, SpanData, SpanExporter};
use tonic::transport::{Certificate, ClientTlsConfig, Identity};
use tracing::{Level, Subscriber};
use tracing_subscriber::Layer;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::registry::LookupSpan;

const SYSTEM_AUTHORITIES: &str = "/etc/ssl/certs/ca-certificates.crt";

/// Builds the exporter, if the environment asks for traces.
pub(super) fn provider() -> anyhow::Result<Option<SdkTracerProvider>> {
    let is_disabled = variable("OTEL_SDK_DISABLED").is_some_and(|it| is_true(&it));
    let endpoint = setting("ENDPOINT");
    match variable("OTEL_TRACES_EXPORTER").as_deref() {
        _ if is_disabled => return Ok(None),
        Some("none") => return Ok(None),
        None if endpoint.is_none() => return Ok(None),
        None | Some("otlp") => {}
        Some(other) => bail!("OTEL_TRACES_EXPORTER must be otlp or none, not {other}"),
    }
    if let Some(other) = setting("PROTOCOL").filter(|protocol| protocol != "grpc") {
        bail!("OTEL_EXPORTER_OTLP_PROTOCOL must be grpc, not {other}");
    }
    let mut exporter = opentelemetry_otlp::SpanExporter::builder().with_tonic();
    if endpoint.is_some_and(|endpoint| uses_tls(&endpoint)) {
        exporter = exporter.with_tls_config(tls()?);
    }
    let exporter = Reporting { exporter: exporter.build()?, is_failing: AtomicBool::new(false) };
    opentelemetry::global::set_text_map_propagator(TraceContextPropagator::new());
    let provider = SdkTracerProvider::builder().with_resource(resource());
    Ok(Some(provider.with_batch_exporter(exporter).build()))
}

/// Exports Berth's own spans alone: the exporter's would feed on themselves.
pub(super) fn layer<S>(provider: &SdkTracerProvider) -> impl Layer<S> + use<S>
where
    S: Subscriber + for<'a> LookupSpan<'a>,
{
    tracing_opentelemetry::layer()
        .with_tracer(provider.tracer("berth"))
        .with_location(false)
        .with_filter(Targets::new().with_target("berth", Level::INFO))
}

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.trim().is_empty())
}

/// The variable for traces wins over the one for every signal.
fn setting(name: &str) -> Option<String> {
    variable(&format!("OTEL_EXPORTER_OTLP_TRACES_{name}"))
        .or_else(|| variable(&format!("OTEL_EXPORTER_OTLP_{name}")))
}

fn is_true(value: &str) -> bool {
    value.trim().eq_ignore_ascii_case("true")
}

fn uses_tls(endpoint: &str) -> bool {
    match endpoint.split_once("://") {
        Some((scheme, _)) => scheme.eq_ignore_ascii_case("https"),
        None => !setting("INSECURE").is_some_and(|it| is_true(&it)),
    }
}

fn tls() -> anyhow::Result<ClientTlsConfig> {
    let read = |path: String| std::fs::read(&path).with_context(|| format!("cannot read {path}"));
    let authorities = setting("CERTIFICATE").or_else(|| variable("SSL_CERT_FILE"));
    let authorities = read(authorities.unwrap_or_else(|| SYSTEM_AUTHORITIES.into()))?;
    let tls = ClientTlsConfig::new().ca_certificate(Certificate::from_pem(authorities));
    Ok(match setting("CLIENT_CERTIFICATE").zip(setting("CLIENT_KEY")) {
        Some((certificate, key)) => {
            tls.identity(Identity::from_pem(read(certificate)?, read(key)?))
        }
        None => tls,
    })
}

fn resource() -> Resource {
    let attributes = variable("OTEL_RESOURCE_ATTRIBUTES").unwrap_or_default();
    let mut keys = attributes.split(',').filter_map(|pair| Some(pair.split_once('=')?.0.trim()));
    let is_named = variable("OTEL_SERVICE_NAME").is_some() || keys.any(|key| key == "service.name");
    let resource = Resource::builder();
    if is_named { resource.build() } else { resource.with_service_name("berth").build() }
}

/// Logs once for each outage of the collector, of which the SDK says nothing.
#[derive(Debug)]
struct Reporting {
    exporter: opentelemetry_otlp::SpanExporter,
    is_failing: AtomicBool,
}

impl SpanExporter for Reporting {
    async fn export(&self, batch: Vec<SpanData>) -> OTelSdkResult {
        let outcome = self.exporter.export(batch).await;
        let was_failing = self.is_failing.swap(outcome.is_err(), Ordering::Relaxed);
        if let (Err(error), false) = (&outcome, was_failing) {
            tracing::warn!(%error, "dropping traces until the collector takes them");
        }
        outcome
    }

    fn shutdown_with_timeout(&self, timeout: Duration) -> OTelSdkResult {
        self.exporter.shutdown_with_timeout(timeout)
    }

    fn set_resource(&mut self, resource: &Resource) {
        self.exporter.set_resource(resource);
    }
}
