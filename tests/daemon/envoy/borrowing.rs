//! Envoy's rules on a store, with `--envoy-borrow`.

use super::*;

#[tokio::test]
#[ignore = "needs redis-server"]
async fn rules_are_decided_from_loans_and_keep_their_limits() {
    let store = Deployment::redis().await;
    let flags = [&store.flags()[..], &["--envoy-borrow", "5m"]].concat();
    let rules = "  - { key: all, 600/y }\n  - { key: user, 2/y }";
    let gateways = [(); 2].map(|()| Gateway::start(rules, &flags));
    let mut passed = [0, 0];
    for gateway in gateways.iter().cycle().take(800) {
        let response = gateway.send(request("all=x|user=ann")).await.unwrap();
        passed
            .iter_mut()
            .zip(&response.statuses)
            .for_each(|(sum, it)| *sum += u32::from(it.code() == Code::Ok));
    }
    assert_eq!(passed, [600, 2]);
    let local = gateways[0].daemon.metric("borrow_local_decisions_total").await;
    assert!(local > 400.0, "{local}");
}
