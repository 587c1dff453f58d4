use tonic::Code;

use crate::support::*;

const POLICIES: &str = r#"
[policies.net]
strategy = "fixed-window"
config = { limit = 10, windowSec = "3650d" }
key_type = "ip"
overrides."2001:DB8:0:300::9".config = { limit = 50, windowSec = "3650d" }
"#;

pub(super) async fn spellings_and_neighbours_share_a_budget(store: &Deployment) {
    let (fleet, net) = (store.fleet(POLICIES), |key: &str| ask("net", key));
    for (keys, group, limit) in [
        ("2001:db8::1 [2001:DB8:0:0::1]:443 2001:db8:0:ff::2", "2001:db8::/56", 10),
        ("2001:db8:0:100::1", "2001:db8:0:100::/56", 10),
        ("2001:db8:0:3ff::1%eth0", "2001:db8:0:300::/56", 50),
        ("::ffff:192.0.2.1 192.0.2.1:5000 192.0.2.1", "192.0.2.1", 10),
        ("::ffff:192.0.2.2", "192.0.2.2", 10),
        ("::1", "::/56", 10),
    ] {
        let requests: Vec<_> = keys.split(' ').map(net).collect();
        for (used, request) in (1..).zip(requests.clone()) {
            assert_eq!(fleet.next().allow(request).await.remaining(), limit - used, "{keys}");
        }
        fleet.next().stream(requests.clone()).await;
        let summed = fleet.next().batch(&requests, true).await.responses;
        assert!(summed.iter().all(|it| it.remaining() == limit - 3 * requests.len() as u64));
        for request in [net(group), requests[0].clone()] {
            let view = fleet.next().get_key(request).await;
            assert_eq!((&*view.key, view.used), (group, Some(3 * requests.len() as u64)));
        }
    }
    let rpc = fleet.next();
    assert!(!rpc.allow(net("2001:db8::7").costing(2)).await.allowed());
    assert_eq!(rpc.most_denied("net").await, [("net".into(), "2001:db8::/56".into(), 1)]);
    rpc.reset("net", "2001:db8:0:ff::/56").await.unwrap();
    assert_eq!(fleet.next().left(net("2001:db8::1")).await, 10);
    rpc.set_override("net", "2001:db8::/56", " limit=7 windowSec=1").await.unwrap();
    assert_eq!(rpc.limit("net", "2001:db8::2").await, Some(7));
    rpc.delete_override("net", "2001:db8::3").await.unwrap();

    for key in ["ann", "192.0.2.256", "2001:db8::/56", "192.0.2.1, 10.0.0.1"] {
        assert_refused(
            rpc.charge(net(key)).await,
            Code::InvalidArgument,
            "must be an IP address, since",
        );
        let batch = rpc.batch(&[net(key), net("192.0.2.1")], true).await.responses;
        assert_eq!([batch[0].reason(), batch[1].reason()], [Reason::Invalid, Reason::BatchDenied]);
    }
    assert_refused(rpc.reset("net", "2001:db8::/64").await, Code::InvalidArgument, "a /56 of IPv6");
    assert_refused(
        rpc.set_override("net", "ann", " limit=1 windowSec=1").await,
        Code::InvalidArgument,
        "IP address",
    );

    let update = async |key_type: Option<&str>, ipv4_prefix, ipv6_prefix| {
        let (policy, key_type) = ("net".into(), key_type.map(Into::into));
        rpc.stub()
            .update_policy(pb::UpdatePolicyRequest {
                policy,
                key_type,
                ipv4_prefix,
                ipv6_prefix,
                ..Default::default()
            })
            .await
    };
    assert_refused(
        update(None, Some(33), None).await,
        Code::InvalidArgument,
        "from 0 to 32, got 33",
    );
    assert_refused(
        update(None, Some(8), Some(129)).await,
        Code::InvalidArgument,
        "from 0 to 128, got 129",
    );
    assert_refused(
        update(Some("text"), Some(8), None).await,
        Code::InvalidArgument,
        "needs key_type to be ip",
    );
    assert_refused(update(Some("address"), None, None).await, Code::InvalidArgument, "text or ip");
    update(Some("ip"), Some(32), None).await.unwrap();
    assert_eq!(rpc.left(net("192.0.2.1")).await, 1);

    // Another prefix starts its own addresses fresh, and a switch of strategy keeps it.
    assert_eq!(update(None, Some(24), None).await.unwrap().get_ref().ipv6_prefix, Some(56));
    assert_eq!(
        [rpc.left(net("192.0.2.1")).await, rpc.left(net("2001:db8:0:100::1")).await],
        [10, 7]
    );
    rpc.switch("net", HUNDREDS[0]).await;
    rpc.allow(net("192.0.2.1")).await;
    fleet.all("they share a /24", async |rpc| rpc.left(net("192.0.2.200")).await == 99).await;
    update(Some("text"), None, None).await.unwrap();
    assert_eq!([rpc.left(net("ann")).await, rpc.left(net("192.0.2.0/24")).await], [100; 2]);
    rpc.delete_override("net", "2001:db8:0:300::/56").await.unwrap();
}
