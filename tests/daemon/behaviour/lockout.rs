use futures_util::future::join_all;
use tonic::Code;

use crate::support::*;

const POLICIES: &str = r#"
[policies.login]
strategy = "lockout"
config = { limit = 5, windowSec = "15m", blockSec = "15m", factor = 2 }
tiers.strict.config = { blockSec = "2d" }

[policies.short]
strategy = "lockout"
config = { limit = 2, windowSec = 60, blockSec = 10, factor = 3, maxBlockSec = 50 }
"#;

/// Under `short`, each on a key of its own. A step is a time, a call, its cost and any `charged_at`, and then
/// what is left. For a denial it has the wait instead.
const TIMELINES: &[(&str, &str)] = &[
    (
        "the window opens at the first try",
        "50 allow 1: 1, 109 allow 0: 1, 110 allow 1: 1, 169 allow 1: 0",
    ),
    (
        "a try that lacks room starts a block",
        "0 allow 1: 1, 1 allow 2: wait 10, 2 allow 1: wait 9, 11 allow 1: 1",
    ),
    (
        "knocking changes nothing",
        "0 allow 2: 0, 1 allow 1: wait 9, 2 allow 0: wait 8, 3 allow 9: wait 7, 4 charge 5: 0, 9.999999 allow 1: wait 0.000001, 10 allow 1: 1",
    ),
    (
        "blocks grow up to the maximum",
        "0 allow 2: 0, 10 allow 2: 0, 10 allow 1: wait 30, 40 allow 2: 0, 40 allow 1: wait 50, 90 allow 2: 0, 90 allow 1: wait 50",
    ),
    (
        "blocks are remembered for the maximum",
        "0 allow 2: 0, 59.999999 allow 2: 0, 59.999999 allow 1: wait 30",
    ),
    ("and no longer", "0 allow 2: 0, 59 allow 1: 1, 60 allow 1: 0, 60 allow 1: wait 10"),
    (
        "a charge can start a block",
        "0 charge 1: 1, 1 charge 7: 0, 1 allow 0: wait 10, 11 allow 0: 2",
    ),
    (
        "a refund gives a try back",
        "0 allow 1: 1, 1 refund 1: 2, 30 allow 1: 1, 31 refund 1 0: 1, 89 allow 0: 1",
    ),
    (
        "only one of its own tries lifts a block",
        "100 allow 2: 0, 101 refund 1: 0, 101 refund 1 99: 0, 101 refund 0 100: 0, 101 refund 1 100: 1",
    ),
    (
        "a lifted block never began",
        "0 allow 2: 0, 10 allow 2: 0, 11 refund 1 10: 1, 12 allow 1: 0, 12 allow 1: wait 30",
    ),
    ("a refund after a block frees nothing", "0 allow 2: 0, 10 allow 1: 1, 11 refund 2 0: 1"),
    (
        "a reset clears earlier blocks too",
        "0 allow 2: 0, 10 allow 2: 0, 11 reset 0: 2, 11 allow 2: 0, 11 allow 1: wait 10",
    ),
];

pub(super) async fn tries_and_blocks_follow_their_timelines(store: &Deployment) {
    let fleet = store.fleet(POLICIES);
    for (key, steps) in TIMELINES {
        for step in steps.split(", ") {
            let (call, expected) = step.split_once(": ").unwrap();
            let (words, rpc) = (call.split(' ').collect::<Vec<_>>(), fleet.next());
            let request =
                ask("short", key).at(words[0].parse().unwrap()).costing(words[2].parse().unwrap());
            let charged_at = words.get(3).map(|it| it.parse().unwrap());
            let got = match words[1] {
                "charge" => rpc.charge(request).await.unwrap().remaining().to_string(),
                "refund" => rpc.refund(request, charged_at).await.unwrap().remaining().to_string(),
                call => {
                    if call == "reset" {
                        rpc.reset("short", key).await.unwrap();
                    }
                    let answer = rpc.allow(request).await;
                    assert_eq!(answer.allowed(), answer.reason() != Reason::OverLimit);
                    answer
                        .retry_after_sec
                        .map_or(answer.remaining().to_string(), |wait| format!("wait {wait}"))
                }
            };
            assert_eq!(got, expected, "{key}: {step}");
        }
    }

    // Tries of 2 never add up to exactly 5. The third starts the block, alone or in a batch, but not as a dry run.
    for (key, in_batch) in [("alone", false), ("in a batch", true)] {
        let a_try = |now| ask("login", key).at(now).costing(2);
        let wait = async |a_try: AllowRequest| {
            let other = AllowRequest { key: "other".into(), ..a_try.clone().costing(0) };
            let answers = fleet.next().batch(&[a_try, other], in_batch).await;
            answers.responses[0].retry_after_sec
        };
        assert_eq!([wait(a_try(0.0)).await, wait(a_try(1.0)).await], [None; 2]);
        assert_eq!(wait(a_try(2.0).dry()).await, Some(900.0));
        assert_eq!(wait(a_try(600.0)).await, Some(900.0), "{key}");
        assert_eq!(wait(a_try(1000.0).costing(1)).await, Some(500.0), "{key}");
    }

    // The try that started a block can be sent again, alone or in a batch.
    let (rpc, last_try) = (fleet.next(), ask("short", "resent").at(0.0).costing(2).id("one"));
    assert_eq!(rpc.allow(last_try.clone()).await.available_after_sec, Some(10.0));
    assert!(fleet.next().allow(last_try.clone()).await.duplicate);
    assert!(fleet.next().batch(&[last_try.clone(), ask("short", "other")], true).await.allowed());
    assert!(
        !fleet.next().batch(&[last_try.clone(), last_try.costing(0).id("")], true).await.allowed()
    );

    // A running block keeps its end, and a default maximum never cuts a first block short.
    rpc.change_numbers("short", "lockout limit=9 windowSec=1 blockSec=1").await;
    assert_eq!(rpc.allow(ask("short", "resent").at(4.0)).await.retry_after_sec, Some(6.0));
    let strict = ask("login", "key").in_tier("strict").costing(5);
    assert_eq!(rpc.allow(strict.clone()).await.available_after_sec, Some(172_800.0));
    assert_eq!(fleet.next().get_key(strict).await.config["maxBlockSec"], 172_800.0);
    for factor in ["0", "1.5", "1001", "1e300", "NaN"] {
        let rule = format!("lockout limit=1 windowSec=1 blockSec=1 factor={factor}");
        assert_refused(
            rpc.try_switch("short", &rule, false).await,
            Code::InvalidArgument,
            "from 1 to 1000",
        );
    }
    assert_eq!(rpc.limit("short", "key").await, Some(9));

    rpc.switch("short", "lockout limit=1 windowSec=1 blockSec=1e6 factor=1000 maxBlockSec=3e8")
        .await;
    let mut now = 0.0;
    for expected in [1e6].into_iter().chain([3e8; 9]) {
        assert_eq!(
            rpc.allow(ask("short", "key").at(now)).await.available_after_sec,
            Some(expected)
        );
        now += expected;
    }
}

pub(super) async fn parallel_guesses_stop_at_the_limit(store: &Deployment) {
    let fleet = store.fleet(POLICIES);
    let mut a_try_at = Vec::new();
    for key in ["ann", "bo", "cy"] {
        let answers = join_all((0..100).map(|_| fleet.next().allow(ask("login", key)))).await;
        assert!(answers.iter().all(|it| !it.degraded));
        let allowed: Vec<_> = answers.iter().filter(|it| it.allowed()).collect();
        assert_eq!(allowed.len(), 5);
        a_try_at.push(allowed[0].decided_at_sec);
    }
    // Charges that come together stop at the limit too.
    join_all((0..20).map(|_| fleet.next().charge(ask("login", "di")))).await;
    assert_eq!(fleet.next().get_key(ask("login", "di")).await.used, Some(5));

    fleet.next().refund(ask("login", "ann"), Some(a_try_at[0])).await.unwrap();
    fleet.next().reset("login", "bo").await.unwrap();
    for (key, left) in [("ann", 1), ("bo", 5), ("cy", 0)] {
        assert_eq!(fleet.next().left(ask("login", key)).await, left, "{key}");
    }
}
