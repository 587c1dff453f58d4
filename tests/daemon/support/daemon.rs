use std::env;
use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::{Command, Stdio};
use std::thread::JoinHandle;
use std::time::Instant;

use super::{CONSOLE, HTTP, PATIENCE, Process, Rpc, Scratch, eventually, http_get, within};

/// The binary, clear of any settings in the environment.
pub(crate) fn limiterd() -> Command {
    program(env!("CARGO_BIN_EXE_limiterd"))
}

/// The same for the latest release.
pub(crate) fn released_limiterd() -> Command {
    program(env::var("RELEASED_LIMITERD").expect("RELEASED_LIMITERD must be the released binary"))
}

/// One of `examples/`, which must have been built.
pub(crate) fn example(name: &str) -> Command {
    program(Path::new(env!("CARGO_BIN_EXE_limiterd")).with_file_name("examples").join(name))
}

fn program(path: impl AsRef<OsStr>) -> Command {
    let mut command = Command::new(path);
    command.env_clear();
    command
}

pub(crate) struct Finished {
    pub(crate) code: i32,
    pub(crate) out: String,
    pub(crate) err: String,
}

pub(crate) fn run(arguments: &[&str]) -> Finished {
    run_with_input(arguments, b"")
}

pub(crate) fn run_with_input(arguments: &[&str], input: &[u8]) -> Finished {
    let mut command = limiterd();
    command.args(arguments).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = command.spawn().unwrap();
    let mut pipe = child.stdin.take().unwrap();
    let output = std::thread::scope(|scope| {
        // The command may end without reading it all.
        scope.spawn(move || _ = pipe.write_all(input));
        child.wait_with_output().unwrap()
    });
    let text = |bytes| String::from_utf8(bytes).unwrap();
    Finished {
        code: output.status.code().unwrap(),
        out: text(output.stdout),
        err: text(output.stderr),
    }
}

pub(crate) struct Daemon {
    pub(crate) process: Process,
    pub(crate) address: String,
    /// Empty without `--http-listen`.
    pub(crate) http: String,
    /// Empty without `--console-listen`.
    pub(crate) console: String,
    scratch: Scratch,
}

impl Daemon {
    pub(crate) fn start(flags: &[&str]) -> Self {
        Self::start_with(limiterd(), flags)
    }

    pub(crate) fn start_with(command: Command, flags: &[&str]) -> Self {
        Self::try_start(command, flags)
            .unwrap_or_else(|log| panic!("the daemon did not start:\n{log}"))
    }

    /// The log of a daemon that must refuse to start.
    pub(crate) fn refusal(flags: &[&str]) -> String {
        Self::try_start(limiterd(), flags).err().expect("the daemon started")
    }

    pub(crate) fn try_start(mut command: Command, flags: &[&str]) -> Result<Self, String> {
        command.arg("serve").args(flags);
        Self::launch(command, flags.contains(&HTTP[0]))
    }

    /// Runs `command` as it is. It must print the address of an HTTP port too, if it `has_http`.
    pub(crate) fn launch(mut command: Command, has_http: bool) -> Result<Self, String> {
        let scratch = Scratch::new();
        command.env("LIMITERD_LISTEN", "127.0.0.1:0").env("LIMITERD_METRICS_LISTEN", "127.0.0.1:0");
        command.stdout(Stdio::piped()).stderr(File::create(scratch.path("log")).unwrap());
        let mut process = Process::spawn(&mut command);
        let mut lines = BufReader::new(process.0.stdout.take().unwrap()).lines();
        let mut address_after = |words| {
            Some(lines.next()?.unwrap().strip_prefix(words)?.replace("0.0.0.0", "127.0.0.1"))
        };
        let Some(address) = address_after("listening on ") else {
            assert_eq!(process.0.wait().unwrap().code(), Some(2));
            return Err(fs::read_to_string(scratch.path("log")).unwrap());
        };
        let has_console = command.get_args().any(|it| it == CONSOLE[0]);
        let [http, console] = [(has_http, "http on "), (has_console, "console on ")]
            .map(|(has, words)| if has { address_after(words).unwrap() } else { String::new() });
        Ok(Self { process, address, http, console, scratch })
    }

    /// The port of its gRPC address.
    pub(crate) fn port(&self) -> u16 {
        self.address.rsplit(':').next().unwrap().parse().unwrap()
    }

    /// A new connection.
    pub(crate) fn rpc(&self) -> Rpc {
        Rpc::to(&self.address)
    }

    /// Runs a command against this daemon.
    pub(crate) fn command(&self, line: &str) -> Finished {
        run(&line.split(' ').chain(["--addr", &self.address]).collect::<Vec<_>>())
    }

    /// Starts `limiterd bench` against this daemon. The thread gives its report.
    pub(crate) fn bench(&self, flags: &str) -> JoinHandle<serde_json::Value> {
        let line =
            format!("bench --json --duration 2m --timeout 1m --addr {} {flags}", self.address);
        std::thread::spawn(move || {
            let finished = run(&line.split(' ').collect::<Vec<_>>());
            serde_json::from_str(&finished.out).expect(&finished.err)
        })
    }

    pub(crate) fn log(&self) -> String {
        fs::read_to_string(self.scratch.path("log")).unwrap()
    }

    pub(crate) fn metrics_address(&self) -> String {
        self.log().split("metrics on ").nth(1).unwrap().split(['"', '\n']).next().unwrap().into()
    }

    pub(crate) async fn get(&self, path: &str) -> String {
        http_get(&self.metrics_address(), path, "").await
    }

    /// The value of one series, such as `keys{policy="api"}`; 0 if there is none.
    pub(crate) async fn metric(&self, series: &str) -> f64 {
        super::series(&self.get("/metrics").await, series).unwrap_or(0.0)
    }

    /// Waits until the state folder has all that was counted before now.
    pub(crate) async fn saved(&self) {
        let asked = Instant::now();
        let is_saved =
            async || asked.elapsed().as_secs_f64() > self.metric("snapshot_age_seconds").await;
        eventually("usage was saved", is_saved).await;
    }

    /// Waits for a line of the log that has `part`, and gives it.
    pub(crate) async fn logged(&self, part: &str) -> String {
        eventually(&format!("it logged {part:?}"), async || self.log().contains(part)).await;
        self.log().lines().find(|line| line.contains(part)).unwrap().into()
    }

    /// Makes a change to `file`, and waits until the daemon has `succeeded` or failed at reloading it.
    pub(crate) async fn reload(&self, file: &str, succeeds: bool, change: impl FnOnce()) {
        let name = if succeeds { "reloads" } else { "reload_failures" };
        let series = format!("{name}_total{{file=\"{file}\"}}");
        let before = self.metric(&series).await;
        change();
        // The largest file takes a debug build ten seconds, even on an idle machine.
        let has_risen = async || self.metric(&series).await > before;
        within(3 * PATIENCE, &format!("{series} rose"), has_risen).await;
    }

    /// Sends SIGTERM, and expects a clean exit.
    pub(crate) async fn stop(mut self) -> String {
        self.process.signal("TERM");
        self.exited().await;
        self.log()
    }

    pub(crate) async fn exited(&mut self) {
        eventually("it exited", async || self.process.0.try_wait().unwrap().is_some()).await;
        assert_eq!(self.process.0.wait().unwrap().code(), Some(0), "{}", self.log());
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("the daemon's log:\n{}", self.log());
        } else {
            assert!(!self.log().contains("panicked"), "{}", self.log());
        }
    }
}
