//! `limiterd run`.

use std::io::{BufRead, BufReader, Read};
use std::os::unix::process::CommandExt;
use std::process::{ChildStdout, Command, Stdio};

use crate::support::*;

/// `limiterd run` with these `words`, for a shell `script`. It is never a terminal's foreground job.
pub(crate) fn run_under(daemon: &Daemon, words: &str, script: &str) -> Command {
    let mut command = limiterd();
    command.arg("run").args(words.split(' ')).args([
        "--addr",
        &daemon.address,
        "--",
        "sh",
        "-c",
        script,
    ]);
    command.env("PATH", std::env::var_os("PATH").unwrap()).process_group(0);
    command
}

struct Running(Process, BufReader<ChildStdout>);

impl Running {
    fn start(mut command: Command) -> Self {
        let mut process = Process::spawn(command.stdout(Stdio::piped()).stderr(Stdio::piped()));
        let output = BufReader::new(process.0.stdout.take().unwrap());
        Self(process, output)
    }

    fn line(&mut self) -> String {
        (&mut self.1).lines().next().unwrap().unwrap()
    }

    /// Its exit code and its errors, once all that it started has gone too.
    fn finish(mut self) -> (i32, String) {
        let mut errors = String::new();
        self.0.0.stderr.take().unwrap().read_to_string(&mut errors).unwrap();
        (self.0.0.wait().unwrap().code().unwrap(), errors)
    }
}

#[tokio::test]
async fn it_waits_its_turn_and_passes_on_signals_and_the_exit_code() {
    let daemon = Daemon::start(&["--strategy", "concurrency", "--set", "limit=1,leaseSec=1h"]);
    let start = |words, script| Running::start(run_under(&daemon, words, script));
    let mut first = start(
        "key",
        "trap 'echo hup' HUP; trap 'exit 7' TERM; echo first; while :; do sleep 0.05; done",
    );
    assert_eq!(first.line(), "first");
    let (code, errors) = start("key --max-wait 0s", "echo never").finish();
    assert_eq!(code, 1);
    assert_has(&errors, "limiterd: denied (over_limit)");

    let mut second = start("key", "echo second; kill -INT $$");
    eventually("it waits", async || daemon.waiters("default").await == 1).await;
    first.0.signal("HUP");
    assert_eq!(first.line(), "hup");
    first.0.signal("TERM");
    assert_eq!(first.finish().0, 7);
    assert_eq!(second.line(), "second");
    assert_eq!(second.finish(), (130, String::new()));
    assert_eq!(daemon.rpc().most_denied("").await[0].2, 1);

    assert_eq!(start("key --cost 2", "echo never").finish().0, 1);
    let missing = run(&["run", "key", "--addr", &daemon.address, "--", "/no/such/program"]);
    assert_eq!((missing.code, daemon.rpc().left(ask("", "key")).await), (127, 1));
}

#[tokio::test]
async fn a_lost_lease_stops_the_command_and_all_that_it_started() {
    let mut daemon = Daemon::start(&["--strategy", "concurrency", "--set", "limit=1,leaseSec=1"]);
    let mut polite = Running::start(run_under(
        &daemon,
        "a",
        "trap 'echo asked; exit' TERM; echo on; sleep 100 & wait",
    ));
    let mut deaf = Running::start(run_under(
        &daemon,
        "b --kill-after 50ms",
        "trap '' TERM; echo on; sleep 100",
    ));
    assert_eq!([polite.line(), deaf.line()], ["on"; 2]);
    daemon.rpc().reset("", "a").await.unwrap();
    assert_eq!(polite.line(), "asked");
    daemon.process.kill();
    for running in [polite, deaf] {
        assert_eq!(
            running.finish(),
            (2, "limiterd: the lease was lost, so the command was stopped\n".into())
        );
    }
}
