use tonic::Code;

use crate::support::*;

pub(super) async fn bad_requests_are_refused(store: &Deployment) {
    let daemon = store.daemon(&[]);
    let rpc = daemon.rpc();
    for (request, mentions) in [
        (ask("", ""), "key must be 1 to 1024 bytes, got 0"),
        (ask("", &"é".repeat(513)), "key must be 1 to 1024 bytes, got 1026"),
        (ask("", "k").at(f64::NAN), "now_sec must be a number of seconds from 0 to 4e9"),
        (ask("", "k").at(-1.0), "now_sec"),
        (ask("", "k").at(1.798e12), "milliseconds"),
        (ask("", "k").at(f64::INFINITY), "now_sec"),
        (ask("a b", "k"), "policy must be up to 128 letters"),
        (ask(&"p".repeat(100_000), "k"), "policy must be up to 128 letters"),
    ] {
        assert_refused(rpc.stub().allow(request.clone()).await, Code::InvalidArgument, mentions);
        assert_refused(rpc.charge(request).await, Code::InvalidArgument, mentions);
    }
    assert_refused(
        rpc.stub().allow(ask("nope", "k")).await,
        Code::NotFound,
        "unknown policy \"nope\"",
    );
    assert_refused(
        rpc.refund(ask("", "k"), Some(-1.0)).await,
        Code::InvalidArgument,
        "charged_at_sec",
    );
    let too_many = pb::AllowBatchRequest {
        requests: vec![ask("", "k"); 1001],
        all_or_nothing: false,
        with_headers: false,
        max_wait_sec: 0.0,
    };
    assert_refused(rpc.stub().allow_batch(too_many).await, Code::InvalidArgument, "at most 1000");
    assert_eq!(rpc.left(ask("", "k")).await, 10);
    assert!(rpc.allow(ask("", &"é".repeat(512))).await.allowed());
}

pub(super) async fn bad_configs_change_nothing(store: &Deployment) {
    let daemon = store.daemon(&[]);
    let rpc = daemon.rpc();
    rpc.allow(ask("", "k").at(0.0)).await;
    for (rule, mentions) in [
        (
            "fixed-window limit=2 windowSecs=10",
            "(did you mean \"windowSec\"?); fixed-window takes limit and windowSec",
        ),
        ("fixed-window Limit=2 windowSec=10", "did you mean \"limit\""),
        ("fixed-window limit=2", "windowSec is missing; fixed-window takes limit and windowSec"),
        ("fixed-window limit=2 windowSec=1 window_sec=1", "windowSec is given twice"),
        (
            "fixed-window limit=2.5 windowSec=10",
            "limit must be a whole number from 0 to 1e15, got 2.5",
        ),
        ("fixed-window limit=-1 windowSec=10", "limit must"),
        ("sliding-window-log limit=NaN windowSec=10", "limit must"),
        ("sliding-window-log limit=1.1e15 windowSec=10", "limit must"),
        ("sliding-window-counter limit=1 windowSec=0", "windowSec must be from 1e-6"),
        ("sliding-window-counter limit=1 windowSec=315360001", "windowSec must"),
        ("token-bucket capacity=1000000000.5 refillPerSec=1e6", "capacity must"),
        ("token-bucket capacity=1 refillPerSec=0", "refillPerSec must be above 0"),
        ("token-bucket capacity=1 refillPerSec=inf", "refillPerSec must be above 0"),
        ("leaky-bucket capacity=1e9 leakPerSec=1", "leakPerSec must be high enough"),
        ("leaky-bucket capacity=0.000001 leakPerSec=1e-300", "leakPerSec must be high enough"),
    ] {
        assert_refused(rpc.try_switch("", rule, false).await, Code::InvalidArgument, mentions);
    }
    let unknown = rpc.try_switch("", "token_bucket nonsense=-1", false).await.unwrap();
    assert_eq!(unknown.switched, Some(false));
    assert_has(&unknown.message, "did you mean \"token-bucket\"");
    assert_has(&unknown.message, "fixed-window, leaky-bucket, lockout, sliding-window-counter");
    assert_refused(
        rpc.update("", Some(true), Some("maybe")).await,
        Code::InvalidArgument,
        "local, allow or deny",
    );
    assert_eq!(rpc.left(ask("", "k").at(0.0)).await, 9);
}
