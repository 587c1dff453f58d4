//! Calls that bring their own time, on keys that other calls count by the clock.

use tonic::Code;

use super::Site;
use crate::support::*;

const DAY: f64 = 86_400.0;

/// Each allows 5, and then nothing for a while that is well short of 40 days.
const RULES: [&str; 8] = [
    "calendar-window limit=5 period=month",
    "fixed-window limit=5 windowSec=2592000",
    "sliding-window-log limit=5 windowSec=1800",
    "sliding-window-counter limit=5 windowSec=1296000",
    "token-bucket capacity=5 refillPerSec=0.002",
    "leaky-bucket capacity=5 leakPerSec=0.002",
    "lockout limit=5 windowSec=900 blockSec=1800",
    "concurrency limit=5 leaseSec=1800",
];

pub(super) async fn a_callers_time_cannot_harm_a_key_that_lives_by_the_clock(site: &Site) {
    let daemon = site.start(&[]);
    let (rpc, key) = (daemon.rpc(), || ask("", "key"));
    for rule in RULES {
        rpc.switch("", rule).await;
        let now = rpc.allow(key().costing(4)).await.decided_at_sec;
        let nearly = rpc.allow(key().at(now + 59.0)).await;
        assert!(nearly.allowed() && nearly.decided_at_sec < now + 30.0, "{rule}");
        for ahead in [3600.0, 40.0 * DAY] {
            let refused = rpc.stub().allow(key().at(now + ahead)).await;
            assert_refused(refused, Code::InvalidArgument, "now_sec is over a minute ahead");
            let batch = rpc.batch(&[ask("", "other"), key().at(now + ahead)], true).await;
            assert_eq!(
                (batch.allowed(), batch.responses[1].reason()),
                (false, Reason::Invalid),
                "{rule}"
            );
        }
        assert!(rpc.allow(key().at(now + 40.0 * DAY).dry()).await.allowed(), "{rule}");
        assert_eq!(rpc.left(key().at(now + 40.0 * DAY)).await, 5, "{rule}");

        let denied = rpc.allow(key()).await;
        assert!(!denied.allowed() && denied.decided_at_sec < now + 30.0, "{rule}");
        assert_eq!(rpc.left(ask("", "other")).await, 5, "{rule}");
    }
}

pub(super) async fn the_clock_brings_back_a_key_that_was_left_in_the_future(site: &Site) {
    let daemon = site.start(&[]);
    let (rpc, key) = (daemon.rpc(), || ask("", "key"));
    for rule in RULES {
        rpc.switch("", rule).await;
        let now = rpc.allow(key().dry()).await.decided_at_sec;
        rpc.allow(key().at(now + 40.0 * DAY).costing(4)).await;
        let back = rpc.allow(key()).await;
        assert!(
            back.decided_at_sec < now + 30.0 && back.reset_after_sec <= 31.0 * DAY,
            "{rule}: {back:?}"
        );
        assert_eq!((back.allowed(), back.remaining), (true, Some(0)), "{rule}");
    }
}
