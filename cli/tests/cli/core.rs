//! `berth core`: its start and stop, its logs, and what they must not hold.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};

use berth_harness::{Addresses, Process, Signal};
use serde_json::Value;

use crate::support::{berth, command};

pub const ON_LOOPBACK: [&str; 5] = ["core", "--listen", "127.0.0.1:0", "--http", "127.0.0.1:0"];

#[test]
fn listening_beyond_loopback_is_refused_without_authentication() {
    // The queue file is missing, so that nothing would listen even if the check were lost.
    let start = |flags: &[&str]| berth(&[&["core", "--queues", "missing.yaml"], flags].concat());
    for (flags, remedy) in [
        (["--listen", "0.0.0.0:0"], "--tls-client-ca"),
        (["--listen", ":0"], "--tls-client-ca"),
        (["--http", "[::]:0"], "--http-token-file"),
    ] {
        let error = start(&flags).error();
        assert!(error.contains(remedy) && error.contains("--insecure"), "{error}");
    }
    let waived = start(&["--listen", "0.0.0.0:0", "--insecure"]).error();
    assert!(
        waived.contains("anyone who can reach it") && waived.contains("missing.yaml"),
        "{waived}"
    );
}

#[test]
fn a_port_that_is_taken_is_named() {
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = taken.local_addr().unwrap().to_string();
    let error = berth(&["core", "--listen", &address, "--http", "127.0.0.1:0"]).error();
    assert!(error.contains(&format!("cannot listen on {address}")), "{error}");
}

fn status_line(url: &str, token: &str) -> String {
    let mut stream = TcpStream::connect(url.trim_start_matches("http://")).unwrap();
    write!(stream, "GET /metrics HTTP/1.0\r\nAuthorization: Bearer {token}\r\n\r\n").unwrap();
    let mut reply = String::new();
    stream.read_to_string(&mut reply).unwrap();
    reply.lines().next().unwrap().to_owned()
}

#[tokio::test]
async fn the_most_verbose_log_is_json_and_holds_no_secret() {
    let token = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&token, "right-secret").unwrap();
    let collector_that_hangs_up = TcpListener::bind("127.0.0.1:0").unwrap();
    let endpoint = format!("http://{}", collector_that_hangs_up.local_addr().unwrap());
    std::thread::spawn(move || collector_that_hangs_up.incoming().for_each(drop));
    let telemetry = [
        ("OTEL_EXPORTER_OTLP_ENDPOINT", endpoint.as_str()),
        ("OTEL_EXPORTER_OTLP_HEADERS", "api-key=collector-secret"),
        ("OTEL_BSP_SCHEDULE_DELAY", "20"),
        ("BERTH_LOG", "trace"),
        ("BERTH_LOG_FORMAT", "json"),
    ];
    let mut start = command(&ON_LOOPBACK);
    start.arg("--http-token-file").arg(token.path()).envs(telemetry);
    let mut core = Process::start(start);
    let Addresses { grpc, http } = Addresses::of(&mut core).await;
    assert!(status_line(&http, "right-secret").contains("200"));
    assert!(status_line(&http, "wrong-secret").contains("401"));

    let mut start = command(&["shim", "--core", &grpc, "--manifests", crate::get::CLUSTER]);
    start.envs(telemetry);
    let mut shim = Process::start(start);
    shim.logged("dropping traces").await;
    core.logged("a cluster connected").await;
    core.signal(Signal::TERM);
    assert!(core.exited().await.success());
    shim.kill();
    for line in core.log().lines().chain(shim.log().lines()) {
        let entry: Value = serde_json::from_str(line).unwrap_or_else(|_| panic!("{line}"));
        assert!(entry["level"].is_string() && !line.contains("-secret"), "{line}");
    }

    let with_password = grpc.replace("://", "://sue:url-secret@");
    let error = berth(&["get", "nodes", "--core", &with_password]).error();
    assert!(error.contains("password") && !error.contains("-secret"), "{error}");
}

#[tokio::test]
async fn a_clients_text_cannot_forge_a_log_line() {
    let mut core = Process::start(command(&ON_LOOPBACK));
    let grpc = Addresses::of(&mut core).await.grpc;
    let id = "east\nERROR forged \u{1b}[2J";
    let flags = ["shim", "--core", &grpc, "--manifests", crate::get::CLUSTER, "--cluster-id", id];
    let _shim = Process::start(command(&flags));
    core.logged("forged").await;
    let log = core.log();
    assert!(!log.contains("\nERROR forged") && !log.contains('\u{1b}'), "{log}");
}

#[test]
fn tracing_that_cannot_start_costs_only_a_warning() {
    let mut run = command(&["completions", "fish"]);
    let output = run.env("OTEL_TRACES_EXPORTER", "zipkin").output().unwrap();
    assert!(output.status.success());
    assert!(String::from_utf8_lossy(&output.stderr).contains("must be otlp or none, not zipkin"));
    assert_eq!(berth(&["completions", "fish", "--log", "a=b=c"]).code, Some(2));
}

#[test]
fn completions_know_the_commands_and_their_flags() {
    for shell in ["bash", "zsh", "fish", "powershell", "elvish"] {
        let script = berth(&["completions", shell]).text();
        assert!(script.contains("simulate") && script.contains("show-labels"), "{shell}");
    }
}
