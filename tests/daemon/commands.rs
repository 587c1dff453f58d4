use std::io::Write;
use std::process::Stdio;

use serde_json::Value;

use crate::support::*;

/// A command, its exit code, and what it prints.
const SESSION: &[(&str, i32, &str)] = &[
    (
        "use-strategy token-bucket capacity=2 refillPerSec=1/3600",
        0,
        "policy default now uses token-bucket",
    ),
    ("allow alice --now 0 --cost 2", 0, "allowed: 0 of 2 left\n"),
    ("allow alice --now 0.1", 1, "denied (over_limit): 0 of 2 left, retry in 1h\n"),
    ("refund alice --now 0", 0, "1 left, resets in 1h\n"),
    ("allow alice --now 0 --dry-run --json", 0, "\"remaining\":0"),
    ("charge alice --now 0 --cost 9", 0, "0 left, resets in 10h\n"),
    ("use-strategy token-bucket capacity=20 refillPerSec=1 --keep-usage", 0, "capacity=20"),
    ("allow alice --now 0 --cost 0", 0, "10 of 20 left"),
    ("reset-key alice", 0, "reset \"alice\"\n"),
    ("allow alice --cost 21 --wait", 1, "denied (cost_exceeds_limit): 20 of 20 left\n"),
    ("use-strategy fixed-window limit=0 windowSec=5 --policy shut", 0, "policy shut"),
    (
        "allow-batch --all-or-nothing --pairs default=a shut=b",
        1,
        "default=a: denied (batch_denied): 20 of 20",
    ),
    (
        "allow-batch a b --json",
        0,
        "\"allowed\":true,\"delay_sec\":0.0,\"headers\":{},\"responses\":[",
    ),
    (
        "update-policy --policy shut --shadow --on-store-error deny",
        0,
        "windowSec=5 shadow on_store_error=deny\n",
    ),
    ("set-override vip limit=3 windowSec=5 --policy shut", 0, "vip"),
    ("list-overrides --policy shut", 0, "\"vip\": fixed-window limit=3 windowSec=5\n"),
    ("list-overrides", 0, "shut \"vip\": fixed-window limit=3 windowSec=5\n"),
    ("list-overrides --policy nope", 2, "unknown policy"),
    ("delete-override vip --policy shut --json", 0, "{}\n"),
    ("delete-policy --policy shut", 0, "deleted policy shut; undo brings it back\n"),
    ("list-policies", 0, "default: token-bucket capacity=20 refillPerSec=1\n"),
    ("list-strategies", 0, "leaky-bucket (capacity, leakPerSec)\n"),
    (
        "list-strategies",
        0,
        "calendar-window (limit, [keepPeriods=1], period, [timeZone=UTC], [anchor=2001-01-01])\n",
    ),
    (
        "use-strategy sliding-window-log limit=1 window_sec=1h30m --policy m",
        0,
        "window_sec=5400; created it",
    ),
    ("use-strategy fixed-window limit=1 windowSec=1mo", 2, "calendar-window"),
    (
        "use-strategy calendar-window limit=5 period=month --policy m",
        0,
        "limit=5 period=month; set its usage aside",
    ),
    ("set-tier pro limit=50 time_zone=Asia/Tokyo --policy m", 0, "set the tier pro\n"),
    (
        "update-policy --policy m --id-ttl 10m",
        0,
        "id_ttl=600s\n  tier pro: limit=50 timeZone=Asia/Tokyo\n",
    ),
    (
        "charge bo --policy m --tier pro --request-id 7 --now 0",
        0,
        "49 left, resets in 30d 15h, tier pro\n",
    ),
    ("charge bo --policy m --request-id 7 --now 0", 0, "4 left, resets in 30d 15h, duplicate\n"),
    (
        "allow bo --policy m --now 0 --dry-run --with-headers",
        0,
        "\nratelimit: \"m\";r=3;t=2646000\n",
    ),
    (
        "inspect bo --now 0 --tier pro",
        0,
        "m: 1 of 50 used, 49 left, resets in 30d 15h, tier pro\n  by its tier: ",
    ),
    ("inspect bo --policy m --option anchor=2026-01-31 --json", 0, "\"anchor\":\"2026-01-31\""),
    ("inspect nobody", 0, "no policy has usage, an override or an access entry for \"nobody\"\n"),
    ("inspect --domain edge user=ann", 2, "no --envoy-config"),
    ("set-override bo limit=1 period=day --policy m", 0, "bo"),
    (
        "list-overrides --policy m",
        0,
        "calendar-window limit=1 anchor=2001-01-01 period=day timeZone=UTC\n",
    ),
    ("delete-tier pro --policy m", 0, "deleted the tier pro\n"),
    ("use-strategy concurrency limit=1 leaseSec=1m --policy net", 0, "leaseSec=60; created it"),
    (
        "update-policy --policy net --key-type ip --ipv6-prefix 64",
        0,
        "key_type=ip ipv4_prefix=32 ipv6_prefix=64\n",
    ),
    ("allow ::1 --policy net --now 0", 0, "allowed: 0 of 1 left, lease "),
    ("inspect ::2 --policy net --now 1", 0, "net \"::/64\": 1 of 1 used"),
    ("inspect ::2 --policy net --now 1", 0, ": cost 1, ends in 59s\n"),
    ("renew ::1 nope --policy net", 1, "denied: that lease has ended, or is unknown\n"),
    ("release ::1 nope --policy net --json", 1, "{\"released\":false}\n"),
    (
        "block 10.1.2.3/8 --policy net --for 1h --note a\u{1b}b",
        0,
        "net: block \"10.0.0.0/8\" for 1h\n",
    ),
    ("exempt bo --policy *", 0, "*: exempt \"bo\"\n"),
    ("list-access", 0, "*: exempt \"bo\"\nnet: block \"10.0.0.0/8\" for "),
    ("inspect 10.0.0.1", 0, ", note \"a\\u{1b}b\", set by \"127.0.0.1:"),
    ("allow 10.0.0.1 --policy net", 1, "denied (blocked): 0 of 1 left, retry in "),
    ("allow bo", 0, "allowed: exempt\n"),
    ("charge bo", 0, "nothing changed"),
    ("delete-access bo --policy *", 0, "deleted the access entry for \"bo\"\n"),
    ("block bo --for 0s", 2, "above 0"),
    ("allow alice --policy shut", 2, "limiterd: unknown policy \"shut\"\n"),
    ("use-strategy nope", 2, "the strategies are calendar-window, concurrency, fixed-window"),
    ("use-strategy fixed-window limit=1 limit=2", 2, "given twice"),
    ("use-strategy fixed-window limit", 2, "NAME=VALUE"),
    ("allow alice --now 1798000000000", 2, "milliseconds"),
    ("delete-policy", 2, "--policy"),
];

#[test]
fn each_rpc_has_a_command() {
    let daemon = Daemon::start(&[]);
    for (line, code, prints) in SESSION {
        let finished = daemon.command(line);
        assert_eq!(finished.code, *code, "{line}: {}", finished.err);
        assert_has(if *code == 2 { &finished.err } else { &finished.out }, prints);
    }
}

#[test]
fn wait_blocks_until_allowed() {
    let daemon = Daemon::start(&["--set", "capacity=1,refillPerSec=5"]);
    let [first, second] = [(); 2].map(|()| {
        let answer: Value =
            serde_json::from_str(&daemon.command("allow key --wait --json").out).unwrap();
        assert_eq!(answer["allowed"], true);
        answer["decided_at_sec"].as_f64().unwrap()
    });
    assert!(second - first > 0.1999);
}

#[test]
fn keys_stream_from_standard_input() {
    let daemon = Daemon::start(&[]);
    let answers = |flags: &[&str]| {
        let mut command = limiterd();
        command.args(["allow-stream", "--now", "0", "--addr", &daemon.address]).args(flags);
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        child.stdin.take().unwrap().write_all("\u{feff}a\r\n \r\n\na\rb".as_bytes()).unwrap();
        String::from_utf8(child.wait_with_output().unwrap().stdout).unwrap()
    };
    let (first, blank) = ("allowed: 9 of 10 left\n", "denied (invalid): the line is blank\n");
    assert_eq!(answers(&[]), [first, blank, blank, "allowed: 8 of 10 left\n", first].concat());
    let key = |line: &str| serde_json::from_str::<Value>(line).unwrap()["key"].take();
    assert_eq!(answers(&["--json"]).lines().map(key).collect::<Vec<_>>(), ["a", " ", "", "a", "b"]);
}

#[test]
fn trouble_is_one_clear_line() {
    let mut daemon = Daemon::start(&[]);
    let in_use = Daemon::refusal(&["--listen", &daemon.address]);
    assert_has(
        &in_use,
        &format!("limiterd: cannot listen on {}: Address already in use", daemon.address),
    );
    daemon.process.kill();
    let down = run(&["allow", "key", "--addr", &format!("127.0.0.1:{}", free_port())]);
    assert_has(&down.err, "cannot reach limiterd at 127.0.0.1");
    assert_has(&down.err, "Connection refused");
    assert_eq!((down.code, in_use.lines().count(), down.err.lines().count()), (2, 1, 1));
    assert_has(&Daemon::refusal(&["--config", "x", "--strategy", "y"]), "cannot be used with");
    assert_has(&Daemon::refusal(&["--strategy", "fixed-window"]), "limit is missing");
}

#[test]
fn a_closed_pipe_ends_it_quietly() {
    let daemon = Daemon::start(&[]);
    for arguments in
        [&["completions", "bash"][..], &["list-strategies", "--addr", &daemon.address], &["--help"]]
    {
        let (_, closed) = std::io::pipe().unwrap();
        let output = limiterd().args(arguments).stdout(closed).output().unwrap();
        assert_eq!(
            (output.status.code(), &*String::from_utf8_lossy(&output.stderr)),
            (Some(0), "")
        );
    }
    assert_has(&run(&["completions", "zsh"]).out, "use-strategy");
    assert_eq!(run(&["--version"]).out, concat!("limiterd ", env!("CARGO_PKG_VERSION"), "\n"));
}

#[test]
fn help_lists_every_command_once_under_a_job() {
    let help = run(&["--help"]).out;
    let mut listed = Vec::new();
    for job in help.split("\n\n").filter(|it| it.contains(":\n  ") && !it.starts_with("Options:")) {
        let commands: Vec<_> = job.lines().skip(1).flat_map(|it| it.split(' ').nth(2)).collect();
        assert!((2..=10).contains(&commands.len()), "{job}");
        listed.extend(commands);
    }
    assert!(help.lines().all(|line| line.len() <= 100), "{help}");

    let script = run(&["completions", "fish"]).out;
    let offers = script.lines().filter(|it| it.contains("needs_command\" -f -a"));
    let mut all: Vec<_> =
        offers.flat_map(|it| it.split('"').nth(3)).filter(|it| *it != "help").collect();
    all.sort_unstable();
    listed.sort_unstable();
    assert!(all.len() > 40);
    assert_eq!(listed, all);
}

#[test]
fn every_serve_flag_is_an_environment_variable() {
    let help = run(&["serve", "--help"]).out;
    let flags = help.lines().filter_map(|line| line.trim().strip_prefix("--")?.split(' ').next());
    let flags: Vec<_> = flags.filter(|flag| !flag.is_empty()).collect();
    assert!(flags.len() > 25);
    for flag in flags {
        assert_has(&help, &format!("LIMITERD_{}", flag.to_uppercase().replace('-', "_")));
    }
}

#[test]
fn bench_counts_real_verdicts_in_every_mode() {
    let daemon = Daemon::start(&[]);
    for how in [
        "unary",
        "batch --skew 1",
        "stream --in-turn",
        "pipelined",
        "stream --rate 5000",
        "unary --rate 2000",
    ] {
        daemon.command("use-strategy token-bucket capacity=7 refillPerSec=0.0001 --fresh");
        let line = format!(
            "bench --json --keys 3 --requests 350 --duration 60s --connections 2 --mode {how}"
        );
        let report: Value = serde_json::from_str(&daemon.command(&line).out).unwrap();
        assert_eq!(
            [&report["allowed"], &report["denied"], &report["unsent"]],
            [21, 329, 0],
            "{how}"
        );
        assert!(report["latency_us"]["p99"].as_f64() >= report["latency_us"]["p50"].as_f64());
    }
    daemon.command("use-strategy token-bucket capacity=7 refillPerSec=0.0001 --fresh");
    assert_eq!(daemon.bench("--mode paired --requests 350").join().unwrap()["allowed"], 7);
    assert_has(
        &daemon.command("bench --mode batch --requests 5 --policy nope").out,
        "5 requests got no verdict",
    );
}
