//! Child processes that end with their owner.

use std::fs::{self, File};
use std::net::TcpListener;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::atomic::{AtomicU16, Ordering};

pub use rustix::process::Signal;
use rustix::process::{Pid, kill_process};
use tempfile::TempDir;

use crate::eventually;

const LOG_LINES_SHOWN: usize = 30;

/// A child that is killed when dropped, and whose log is printed if that is because of a panic.
pub struct Process {
    command: Command,
    child: Child,
    output: TempDir,
}

impl Process {
    pub fn start(mut command: Command) -> Self {
        let output = TempDir::with_prefix("berth-process-").expect("a temporary folder");
        let child = spawn(&mut command, output.path());
        Self { command, child, output }
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    pub(crate) fn folder(&self) -> &Path {
        self.output.path()
    }

    /// Ends the process as a crash would.
    pub fn kill(&mut self) {
        // Both fail only if it has already ended.
        let _ = self.child.kill();
        let _ = self.child.wait();
    }

    /// Kills the process, if it runs, and starts it again with the same arguments.
    pub fn restart(&mut self) {
        self.kill();
        self.child = spawn(&mut self.command, self.output.path());
    }

    pub fn signal(&mut self, signal: Signal) {
        self.assert_running();
        kill_process(Pid::from_child(&self.child), signal).expect("signalling a child");
    }

    /// Gives its exit status, once it has one.
    pub fn status(&mut self) -> Option<ExitStatus> {
        self.child.try_wait().expect("a child's status")
    }

    pub async fn exited(&mut self) -> ExitStatus {
        eventually("a child to exit", async || self.status()).await
    }

    pub fn assert_running(&mut self) {
        if let Some(status) = self.status() {
            panic!("{:?} ended early ({status})", self.command.get_program());
        }
    }

    /// What it has printed since it last started.
    pub fn stdout(&self) -> String {
        self.read("stdout")
    }

    /// Its standard error, over all its runs.
    pub fn log(&self) -> String {
        self.read("stderr")
    }

    pub async fn logged(&mut self, text: &str) {
        eventually(&format!("the log to say {text:?}"), async || {
            let found = self.log().contains(text);
            if !found {
                self.assert_running();
            }
            found.then_some(())
        })
        .await;
    }

    fn read(&self, stream: &str) -> String {
        let bytes = fs::read(self.output.path().join(stream)).unwrap_or_default();
        String::from_utf8_lossy(&bytes).into_owned()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
        if std::thread::panicking() {
            let log = self.log();
            eprintln!("---- end of the log of {:?} ----", self.command.get_program());
            for line in log.lines().skip(log.lines().count().saturating_sub(LOG_LINES_SHOWN)) {
                eprintln!("{line:.400}");
            }
        }
    }
}

fn spawn(command: &mut Command, output: &Path) -> Child {
    let stdout = File::create(output.join("stdout")).expect("a file for stdout");
    let stderr = File::options().create(true).append(true).open(output.join("stderr"));
    command.stdin(Stdio::null()).stdout(stdout).stderr(stderr.expect("a file for stderr"));
    command.spawn().unwrap_or_else(|error| panic!("starting {:?}: {error}", command.get_program()))
}

/// A command for a program in `KUBEBUILDER_ASSETS` or on `PATH`. A missing one fails the test.
pub fn tool(name: &str) -> Command {
    let assets = std::env::var_os("KUBEBUILDER_ASSETS").map(PathBuf::from);
    let path = std::env::var_os("PATH").unwrap_or_default();
    let folders = assets.into_iter().chain(std::env::split_paths(&path));
    let program = folders.map(|folder| folder.join(name)).find(|file| file.is_file());
    Command::new(program.unwrap_or_else(|| {
        panic!("{name} is neither in KUBEBUILDER_ASSETS nor on PATH; scripts/test fetches it")
    }))
}

/// A loopback port that nothing listens on.
///
/// It lies below the range that the system hands to outgoing connections, so that none of those
/// takes it while its server starts or restarts.
pub fn free_port() -> u16 {
    const FIRST: u16 = 10_300;
    const COUNT: u16 = 20_000;
    static TAKEN: AtomicU16 = AtomicU16::new(0);
    let start = std::process::id().wrapping_mul(97);
    (0..COUNT)
        .map(|_| start.wrapping_add(TAKEN.fetch_add(1, Ordering::Relaxed).into()))
        .map(|offset| FIRST + (offset % u32::from(COUNT)) as u16)
        .find(|&port| TcpListener::bind(("127.0.0.1", port)).is_ok())
        .expect("a free loopback port")
}
