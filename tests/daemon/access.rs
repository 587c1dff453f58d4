//! Access lists in the library, with a clock that the test moves, and in the config file.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use limiterd::strategy::FixedWindow;
use limiterd::{Access, Error, KeyType, Micros, Policy, Reason, Request};

use crate::config_file::policy;
use crate::embedded::limiter;
use crate::support::*;

fn window(limit: u64) -> FixedWindow {
    FixedWindow::new(limit, Micros::from_secs(100_000).into()).unwrap()
}

#[test]
fn a_block_for_an_hour_ends_on_the_microsecond() {
    let (limiter, clock) = limiter(window(1), |_| {});
    limiter.set_access("*", "ann", Access::Block, Micros::from_secs(3600), "spam").unwrap();
    assert_eq!(limiter.access_entries("*").unwrap()[0].note, "spam");
    clock.set(3599.999999);
    let denied = limiter.decide("ann").unwrap();
    assert_eq!((denied.reason, denied.retry_after), (Some(Reason::Blocked), Some(Micros::new(1))));
    assert!(denied.headers(&"ann".into()).contains(&("retry-after", "1".into())));
    clock.set(3600.0);
    assert!(
        limiter.decide("ann").unwrap().allowed && limiter.access_entries("*").unwrap().is_empty()
    );
    assert!(matches!(limiter.delete_access("*", "ann"), Err(Error::UnknownAccess(_))));
    assert!(limiter.set_access("*", "ann", Access::Block, None, &"n".repeat(257)).is_err());
}

#[test]
fn an_address_stays_blocked_when_its_policy_changes_key_type() {
    let (limiter, _) = limiter(window(1), |_| {});
    for key in ["192.0.2.1", "ann"] {
        limiter.set_access("", key, Access::Block, None, "").unwrap();
    }
    let mut by_address = Policy::new(window(1));
    by_address.key_type = KeyType::ip(24, 64).unwrap();
    limiter.set_policy("", by_address).unwrap();
    assert_eq!(limiter.decide("192.0.2.1:80").unwrap().reason, Some(Reason::Blocked));
    assert!(limiter.decide("192.0.2.2").unwrap().allowed);
    assert_eq!(limiter.inspect("192.0.2.3").unwrap().key, "192.0.2.0/24");
    limiter.delete_access("", "ann").unwrap();
}

/// Under the one version the key is an address with a limit of 1, and under the other it is text with 2.
#[test]
fn a_call_is_screened_and_decided_under_the_same_policies() {
    let ((limiter, _), is_done) = (limiter(window(2), |_| {}), AtomicBool::new(false));
    let requests = vec![Request::new("ann").cost(0); 100];
    std::thread::scope(|scope| {
        scope.spawn(|| {
            for (key_type, limit) in
                [(KeyType::IP, 1), (KeyType::TEXT, 2)].into_iter().cycle().take(300)
            {
                let mut policy = Policy::new(window(limit));
                policy.key_type = key_type;
                limiter.set_policy("", policy).unwrap();
            }
            is_done.store(true, SeqCst);
        });
        while !is_done.load(SeqCst) {
            let batches =
                [limiter.decide_each(&requests), limiter.decide_all_or_nothing(&requests)];
            let answers = batches
                .into_iter()
                .flat_map(|it| it.unwrap().answers)
                .chain([limiter.decide("ann")]);
            answers.flatten().for_each(|answer| assert_eq!(answer.limit, 2));
        }
    });
}

#[tokio::test]
async fn entries_that_have_ended_do_not_pile_up() {
    let daemon = Daemon::start(&[]);
    for key in 0..300 {
        daemon.rpc().set_access(&format!("block * {key}"), Some(1e-6)).await.unwrap();
    }
    assert_eq!(daemon.metric("access_entries").await, 1.0);
}

#[test]
fn check_reads_long_lists_and_names_the_line_of_a_fault() {
    let scratch = Scratch::new();
    let check = |file: String| run(&["check", &scratch.write("limits.toml", file)]);
    let (text, ip) = (policy("api", 1), policy("api", 1) + "key_type = 'IP'\n");
    let many: String = (0..2000).map(|it| format!("  \"2001:db8:{it:x}::/48\", # why\n")).collect();
    let file = format!(
        "exempt = ['a\\b', \"c\\u0064\"]\n{ip}ipv6_prefix = 64\nblock = [\n{many}\n]\nexempt = []\n"
    );
    for saved in [file.replace('\n', "\r\n"), file] {
        let checked = check(saved);
        assert_has(
            &checked.out,
            "key_type=ip ipv4_prefix=32 ipv6_prefix=64\n  block \"2001:db8:100::/48\"\n",
        );
        assert!(
            checked.out.ends_with("*: every policy\n  exempt \"a\\\\b\"\n  exempt \"cd\"\n"),
            "{}",
            checked.err
        );
        assert_eq!(checked.out.lines().count(), 2004);
    }
    for (file, message) in [
        (format!("{ip}ipv4_prefix = 33"), ":5: ipv4_prefix must be from 0 to 32, got 33"),
        (format!("{ip}ipv6_prefix = -1"), ":5: ipv6_prefix must be from 0 to 128, got -1"),
        (format!("{ip}ipv6_prefix = '/64'"), ":5: ipv6_prefix must be a whole number"),
        (format!("{text}ipv6_prefix = 64"), ":4: ipv6_prefix needs key_type to be ip"),
        (format!("{ip}block = [\n'::1',\n'10.0.0/8']"), ":7: key must be an IP address or a range"),
        (format!("block = ['10.0.0.0/64']\n{text}"), ":1: key must be an IP address or a range"),
        (format!("{text}block = ['10.0.0.0/8']"), ":4: key can be a range only if"),
        (
            format!("{ip}block = ['::1']\nexempt = ['0::1']"),
            ":6: \"::1\" is in both block and exempt",
        ),
        (
            format!(
                "{ip}overrides.'::1'.config = {{ limit = 1, windowSec = 1 }}\noverrides.'::2' = {{}}"
            ),
            ":6: an earlier override is for the same group, ::/56",
        ),
        (format!("{text}block = ['']"), ":4: key must be 1 to 1024 bytes"),
        (format!("{text}block = [\"\\q\"]"), ":4: "),
    ] {
        let checked = check(file);
        assert_eq!(checked.code, 2);
        assert_has(&checked.err, message);
    }
    for list in
        ["'ann'", "[1]", "[10.0.0.1]", "['a' 'b']", "['a',,]", "[['a']]", "['a'", "{}", "['a'] 'b'"]
    {
        assert_has(
            &check(format!("{text}block = {list}")).err,
            ":4: block must be a list of strings",
        );
    }
}
