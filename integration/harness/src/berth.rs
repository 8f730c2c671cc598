//! Running the `berth` binary.

use std::path::PathBuf;
use std::process::Command;

use serde_json::Value;

use crate::credentials::ADMIN_KUBECONFIG;
use crate::{Process, eventually};

/// A command for `BERTH_BIN`, or else for the `berth` built with the running test or benchmark.
pub fn berth_command(args: &[&str]) -> Command {
    let program = std::env::var_os("BERTH_BIN").map(PathBuf::from).unwrap_or_else(|| {
        let test = std::env::current_exe().expect("the test's own path");
        test.ancestors().nth(2).expect("the test is in a target folder").join("berth")
    });
    assert!(program.is_file(), "{} is missing: build `-p berth` first", program.display());
    let is_deployed = args.first().is_some_and(|it| ["run", "shim", "hub", "admit"].contains(it));
    assert!(
        !is_deployed || !args.iter().any(|arg| arg.ends_with(ADMIN_KUBECONFIG)),
        "Berth runs under the chart's roles: use shim_kubeconfig() or hub_kubeconfig()"
    );
    let mut command = Command::new(program);
    command.args(args);
    command
}

/// Starts a long-running command, such as `berth run`.
pub fn start_berth(args: &[&str]) -> Process {
    Process::start(berth_command(args))
}

/// Runs a command to its end with `-o json`, and requires that it succeeds.
pub async fn berth_json(args: &[&str]) -> Value {
    let mut command = tokio::process::Command::from(berth_command(args));
    let output = command.args(["-o", "json"]).output().await.expect("running berth");
    assert!(output.status.success(), "berth {args:?}: {}", String::from_utf8_lossy(&output.stderr));
    serde_json::from_slice(&output.stdout).expect("berth prints JSON")
}

/// The URLs of a running core.
pub struct Addresses {
    pub grpc: String,
    pub http: String,
}

impl Addresses {
    /// Waits for `berth core` or `berth run` to say where it listens.
    pub async fn of(core: &mut Process) -> Self {
        let line: Value = eventually("the core to listen", async || {
            core.assert_running();
            serde_json::from_str(core.stdout().lines().next()?).ok()
        })
        .await;
        let url = |key: &str| {
            let address = line[key].as_str().expect("an address");
            if address.contains("://") { address.to_owned() } else { format!("http://{address}") }
        };
        Self { grpc: url("grpc"), http: url("http") }
    }
}
