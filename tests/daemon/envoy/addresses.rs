//! `key_type: ip` on a descriptor.

use super::*;

const RULES: &str = "
- { key: ip, key_type: ip, 2/y }
- { key: net, key_type: IP, ipv4_prefix: 24, descriptors: [{ key: path, value: /login, 2/y }] }
- { key: quota, key_type: ip, quota_mode: true, 2/y }
- { key: spare, quota_mode: true, 9/y }
- { key: shadow, key_type: ip, shadow_mode: true, 2/y }
- { key: screened, key_type: ip }
- { key: text, 2/y }";

#[tokio::test]
async fn addresses_count_by_their_group() {
    let gateway = Gateway::start(RULES, &[]);
    let exchanges = [
        ("ip=2001:db8::1", "OK 1/2"),
        ("ip=2001:DB8:0:ff::2", "OK 0/2"),
        ("ip=2001:db8:0:100::1", "OK 1/2"),
        ("ip=192.0.2.1", "OK 1/2"),
        ("ip=64:ff9b::192.0.2.1", "OK 0/2"),
        ("ip=unknown", "OK 1/2"),
        ("net=192.0.2.1 path=/login", "OK 1/2"),
        ("net=192.0.2.2 path=/login", "OK 0/2"),
        ("ip=2001:db8::1 @5,6", "OK 4/5"),
        ("ip=2001:db8::2 @5,6", "OK 3/5"),
        ("text=2001:db8::1", "OK 1/2"),
        ("text=2001:db8::2", "OK 1/2"),
    ];
    gateway.expect(&exchanges).await;
    assert_has(
        &gateway.daemon.command("inspect --domain test ip=2001:db8::/56").out,
        "2 of 2 used",
    );
}

#[tokio::test]
async fn they_follow_the_lists_of_every_policy_whatever_their_limit() {
    let gateway = Gateway::start(RULES, &[]);
    for line in ["block 192.0.2.0/24 --for 1h", "exempt 192.0.2.9"] {
        assert_eq!(gateway.daemon.command(&format!("{line} --policy *")).code, 0);
    }
    let exchanges = [
        ("ip=192.0.2.1", "OVER_LIMIT 0/0!"),
        ("ip=192.0.2.1 x0", "OVER_LIMIT 0/0!"),
        ("ip=192.0.2.1 @5,6", "OVER_LIMIT 0/0!"),
        ("screened=192.0.2.1", "OVER_LIMIT 0/0!"),
        ("net=192.0.2.1 path=/other", "OVER_LIMIT 0/0!"),
        ("quota=192.0.2.1 | spare=a", "OVER_LIMIT 0/0! 8/9"),
        ("shadow=192.0.2.1", "OK 0/0"),
        ("text=192.0.2.1", "OK 1/2"),
        ("screened=198.51.100.1", "OK 0/none"),
        ("ip=192.0.2.9 x5", "OK 2/2"),
    ];
    gateway.expect(&exchanges).await;
    let blocked = gateway.send(request("ip=192.0.2.1")).await.unwrap();
    assert!((3500..=3600).contains(&blocked.statuses[0].duration_until_reset.unwrap().seconds));
}
