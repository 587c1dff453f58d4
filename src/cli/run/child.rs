//! The command that `run` starts: passing signals on to it, and making sure that it stops.

use std::ffi::OsString;
use std::fs::File;
use std::future::poll_fn;
use std::io::{self, PipeWriter, Write};
use std::os::unix::process::ExitStatusExt;
use std::process::Stdio;
use std::task::Poll;
use std::time::Duration;

use rustix::process::{Pid, Signal, getpgrp, kill_process, kill_process_group};
use tokio::process::Command;
use tokio::signal::unix::{self, SignalKind};

const PASSED_ON: [Signal; 6] =
    [Signal::INT, Signal::QUIT, Signal::TERM, Signal::HUP, Signal::USR1, Signal::USR2];

/// Reads whom to kill, and does so if its input then ends with no second line, as it does when this process
/// is killed. Nothing would renew the lease then, and the command would go on in a place that is another's.
const WATCHDOG: &str = r#"read -r target && { read -r _ || kill -s KILL -- "$target"; }"#;

pub(super) struct Child {
    process: tokio::process::Child,
    pid: Pid,
    /// A process group of its own lets a signal reach all that it starts. But on a terminal it stays in ours,
    /// since only the foreground group may read from that.
    has_own_group: bool,
    signals: Vec<(Signal, unix::Signal)>,
    watchdog: PipeWriter,
}

impl Child {
    pub(super) fn start(words: &[OsString]) -> io::Result<Self> {
        let listen =
            |it: Signal| unix::signal(SignalKind::from_raw(it.as_raw())).map(|stream| (it, stream));
        let signals = PASSED_ON.into_iter().map(listen).collect::<io::Result<_>>()?;
        let (program, arguments) = words.split_first().ok_or(io::ErrorKind::InvalidInput)?;
        let (mut command, has_own_group) = (Command::new(program), !is_in_foreground());
        if has_own_group {
            command.process_group(0);
        }
        // It starts first, so that the command is unwatched only until the one write below.
        let mut watchdog = start_watchdog()?;
        let process = command.args(arguments).spawn()?;
        let pid = process.id().and_then(|id| Pid::from_raw(id.try_into().ok()?));
        let pid = pid.ok_or(io::ErrorKind::InvalidData)?;
        let target = if has_own_group { -pid.as_raw_pid() } else { pid.as_raw_pid() };
        _ = watchdog.write_all(format!("{target}\n").as_bytes());
        Ok(Self { process, pid, has_own_group, signals, watchdog })
    }

    /// Passes signals on until it exits. Returns its exit code as a shell would.
    pub(super) async fn wait(&mut self) -> io::Result<u8> {
        loop {
            let next_signal = poll_fn(|cx| {
                let arrived = self
                    .signals
                    .iter_mut()
                    .find_map(|(it, stream)| stream.poll_recv(cx).is_ready().then_some(*it));
                arrived.map_or(Poll::Pending, Poll::Ready)
            });
            tokio::select! {
                status = self.process.wait() => {
                    let status = status?;
                    _ = writeln!(self.watchdog);
                    return Ok(status.code().or(status.signal().map(|it| 128 + it)).unwrap_or(1) as u8);
                }
                signal = next_signal => {
                    // A terminal sends these two to the whole group, and a second often means "at once".
                    if self.has_own_group || ![Signal::INT, Signal::QUIT].contains(&signal) {
                        self.send(signal);
                    }
                }
            }
        }
    }

    /// Asks it to end, and after `grace` ends whatever is left of it.
    pub(super) async fn stop(&mut self, grace: Duration) -> io::Result<()> {
        self.send(Signal::TERM);
        let is_running = tokio::time::timeout(grace, self.wait()).await.is_err();
        if is_running || self.has_own_group {
            self.send(Signal::KILL);
        }
        self.wait().await.map(drop)
    }

    /// Signals the child. That fails only if there is nothing left to signal.
    fn send(&self, signal: Signal) {
        _ = if self.has_own_group {
            kill_process_group(self.pid, signal)
        } else {
            kill_process(self.pid, signal)
        };
    }
}

fn start_watchdog() -> io::Result<PipeWriter> {
    let ((input, watchdog), mut shell) = (io::pipe()?, Command::new("/bin/sh"));
    shell.args(["-c", WATCHDOG]).process_group(0);
    if let Err(error) = shell.stdin(input).stdout(Stdio::null()).stderr(Stdio::null()).spawn() {
        super::say(format_args!("with no /bin/sh, the command runs on if this is killed: {error}"));
    }
    Ok(watchdog)
}

fn is_in_foreground() -> bool {
    File::open("/dev/tty")
        .is_ok_and(|terminal| rustix::termios::tcgetpgrp(terminal) == Ok(getpgrp()))
}
