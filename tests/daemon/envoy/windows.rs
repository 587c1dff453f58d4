//! A descriptor's `unit_multiplier`, and `--envoy-strategy`.

use prost::Message;

use super::*;

/// Envoy 1.40's messages, as far as they differ from those of `envoy-types`.
#[derive(Message)]
struct Limit {
    #[prost(uint32, tag = 1)]
    requests_per_unit: u32,
    #[prost(int32, tag = 2)]
    unit: i32,
    #[prost(message, optional, tag = 3)]
    multiplier_in_request: Option<u32>,
    #[prost(message, optional, tag = 4)]
    multiplier_in_response: Option<u32>,
}

/// Both a descriptor and a status have their limit in field 2, and are in field 2 of their message.
#[derive(Message)]
struct InFieldTwo {
    #[prost(bytes, tag = 2)]
    inner: Vec<u8>,
}

/// Asks under a limit of 3 in `years`. Gives the summary, and the unit and multiplier in the answer.
async fn ask_for_years(
    daemon: &Daemon,
    years: u32,
) -> Result<(String, i32, Option<u32>), tonic::Status> {
    let limit = Limit {
        requests_per_unit: 3,
        unit: 6,
        multiplier_in_request: Some(years),
        ..Default::default()
    };
    let wrap = |inner| InFieldTwo { inner }.encode_to_vec();
    let descriptor = [descriptor("user=ann").encode_to_vec(), wrap(limit.encode_to_vec())].concat();
    let domain = RateLimitRequest { domain: "test".into(), ..Default::default() }.encode_to_vec();
    let outcome = Raw::to(daemon)
        .await
        .call(SHOULD_RATE_LIMIT, &[], &framed_bytes(&[domain, wrap(descriptor)].concat()))
        .await;
    outcome.status()?;
    let status = InFieldTwo::decode(&*outcome.messages::<InFieldTwo>()[0].inner).unwrap();
    let limit = Limit::decode(&*status.inner).unwrap();
    Ok((summary(&outcome.messages()[0]), limit.unit, limit.multiplier_in_response))
}

async fn a_multiplier_has_its_own_window_and_usage(flags: &[&str]) {
    let Gateway { daemon, scratch } = Gateway::start("- { key: other, 5/y }", flags);
    for (years, left, multiplier) in
        [(10, 2, Some(10)), (10, 1, Some(10)), (7, 2, Some(7)), (1, 2, None)]
    {
        assert_eq!(
            ask_for_years(&daemon, years).await.unwrap(),
            (format!("OK {left}/3"), 6, multiplier)
        );
    }
    for years in [0, 11, u32::MAX] {
        assert_refused(
            ask_for_years(&daemon, years).await,
            tonic::Code::InvalidArgument,
            "unit_multiplier",
        );
    }
    // Its usage is kept beside that of windows of a second, and must outlast those.
    wait_for_two_seconds_to_pass(&daemon).await;
    daemon.stop().await;
    let daemon = Daemon::start(&[&["--envoy-config", &scratch.path("rules.yaml")], flags].concat());
    for expected in ["OK 0/3", "OVER_LIMIT 0/3!"] {
        assert_eq!(ask_for_years(&daemon, 10).await.unwrap().0, expected);
    }
}

async fn wait_for_two_seconds_to_pass(daemon: &Daemon) {
    for _ in 0..3 {
        let is_allowed = async || {
            summary(&ask_over(daemon.rpc().0, request("tick=a @1,1")).await.unwrap()) == "OK 0/1"
        };
        eventually("a new second began", is_allowed).await;
    }
}

#[tokio::test]
async fn a_multiplier_lasts_in_a_folder() {
    a_multiplier_has_its_own_window_and_usage(&["--state-dir", &Scratch::new().path("state")])
        .await;
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_multiplier_lasts_in_a_store() {
    let store = Redis::start("").await;
    a_multiplier_has_its_own_window_and_usage(&["--store", &store.url()]).await;
}

#[tokio::test]
async fn one_flag_picks_the_strategy_of_every_rule_that_has_a_unit() {
    let rules = "- { key: user, 2/y }\n- { key: none, 0/y }";
    for strategy in ["token-bucket", "leaky-bucket", "sliding-window-log", "sliding-window-counter"]
    {
        let gateway = Gateway::start(rules, &["--envoy-strategy", strategy]);
        assert_has(&gateway.daemon.command("inspect --domain test user=ann").out, strategy);
        let exchanges = [
            ("user=ann", "OK 1/2"),
            ("user=ann", "OK 0/2"),
            ("user=ann", "OVER_LIMIT 0/2!"),
            ("none=ann", "OVER_LIMIT 0/0!"),
            // Tokens that are reported after the response count even past the limit.
            ("user=bo x3", "OVER_LIMIT 0/2!"),
            ("user=bo x0", "OVER_LIMIT 0/2!"),
        ];
        gateway.expect(&exchanges).await;
        assert_has(&gateway.daemon.command("inspect --domain test user=ann").out, "2 of 2 used");
        let status = gateway.send(request("user=cy")).await.unwrap().statuses.remove(0);
        assert_eq!(status.current_limit.unwrap().unit, 6);
    }
    for (strategy, said) in
        [("lockout", "blockSec"), ("concurrency", "leaseSec"), ("token-buckt", "did you mean")]
    {
        assert_has(
            &Daemon::refusal(&["--envoy-xds", "127.0.0.1:1", "--envoy-strategy", strategy]),
            said,
        );
    }
}
