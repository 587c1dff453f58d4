use super::*;

#[tokio::test]
async fn exact_then_the_first_wildcard_then_the_bare_key() {
    let rules = "
- { key: k, 10/y }
- { key: k, value: 'a*', 20/y }
- { key: k, value: '*b', 30/y }
- { key: k, value: ab, 40/y }
- { key: k, value: 'x*y*y*z', 50/y }
- { key: k, value: 'no*on', 60/y }";
    let gateway = Gateway::start(rules, &[]);
    gateway
        .expect(&[
            ("k=ab | k=axb | k=b | k=a | k=other", "OK 39/40 19/20 29/30 19/20 9/10"),
            ("k=xyyz | k=x1y2y3z | k=xyz | k=noon | k=non", "OK 49/50 49/50 9/10 59/60 9/10"),
            ("k=other | k=another | k=axb", "OK 8/10 19/20 18/20"),
        ])
        .await;
}

#[tokio::test]
async fn a_wildcard_in_a_key_spans_the_key_and_its_value() {
    let rules = "
- { key: x-a, value: 'a*', 10/y }
- { key: 'x-*', 20/y }
- { key: x-a, value: 'b*', 30/y }
- { key: x-a, value: exact, 40/y }
- { key: k, value: '*', 50/y }
- { key: k, value: 'a*', 60/y }";
    Gateway::start(rules, &[])
        .expect(&[
            ("x-a=a1 | x-a=b1 | x-a=exact | x-b=1 | y=1", "OK 9/10 19/20 39/40 19/20 0/none"),
            // A value that is spelt like a pattern is an exact match.
            ("k=ab | k=a*", "OK 49/50 59/60"),
        ])
        .await;
}

#[tokio::test]
async fn a_value_is_bytes() {
    let rules = "- { key: k, 5/y }\n- { key: k, value: 'tea*', 9/y }";
    let gateway = Gateway::start(rules, &["--envoy-metadata"]);
    let raw = Raw::to(&gateway.daemon).await;
    let all = framed(&request("k=caf? | k=caf! | k=caf\\xe9 | k=caf\u{fffd} | k=café | k=tea?"));
    let in_latin_1 = |byte| match byte {
        b'?' => 0xe9,
        b'!' => 0xe8,
        other => other,
    };
    let all: Vec<u8> = all.into_iter().map(in_latin_1).collect();
    for (headers, expected) in [
        (&[][..], "OK 4/5 4/5 4/5 4/5 4/5 8/9"),
        (&[("grpc-encoding", "identity")], "OK 3/5 3/5 3/5 3/5 3/5 7/9"),
    ] {
        let outcome = raw.call(SHOULD_RATE_LIMIT, headers, &all).await;
        assert_eq!(summary(&outcome.messages()[0]), expected);
    }
}

#[tokio::test]
async fn only_the_last_entrys_node_gives_a_limit_and_nothing_backtracks() {
    let rules = "
- { key: a, 10/y, descriptors: [{ key: b, 20/y }, { key: b, value: exempt }] }
- { key: a, value: special, descriptors: [{ key: c, 30/y }] }";
    let gateway = Gateway::start(rules, &[]);
    gateway
        .expect(&[
            ("a=1 | a=1 b=1 | a=special c=1", "OK 9/10 19/20 29/30"),
            ("a=1 c=1 | a=1 b=1 c=1 | a=special b=1", "OK 0/none 0/none 0/none"),
            ("a=special | a=1 b=exempt | z=1 | ", "OK 0/none 0/none 0/none 0/none"),
        ])
        .await;
    let elsewhere = RateLimitRequest { domain: "unknown".into(), ..request("a=1 | a=1 @0,1") };
    assert_eq!(summary(&gateway.send(elsewhere).await.unwrap()), "OK 0/none 0/none");
}

#[tokio::test]
async fn share_threshold_pools_values_and_the_limits_below() {
    let rules = "- { key: f, value: 'a/*', share_threshold: true, 10/y, descriptors: [{ key: user, 20/y }] }";
    Gateway::start(rules, &[])
        .expect(&[
            ("f=a/1 | f=a/2", "OK 9/10 8/10"),
            ("f=a/1 user=x | f=a/2 user=x | f=a/2 user=y", "OK 19/20 18/20 19/20"),
        ])
        .await;
}

#[tokio::test]
async fn replaces_drops_a_named_limit_in_the_same_request() {
    let rules = "
- { key: plan, rate_limit: { name: basic, unit: year, requests_per_unit: 10 } }
- { key: vip, rate_limit: { replaces: [{ name: basic }], unit: year, requests_per_unit: 20 } }";
    let gateway = Gateway::start(rules, &[]);
    gateway.expect(&[("plan=1 | vip=1", "OK 0/none 19/20"), ("plan=1", "OK 9/10")]).await;
    let named = gateway.send(request("plan=1")).await.unwrap().statuses.remove(0);
    assert_eq!(named.current_limit.unwrap().name, "basic");
}

#[tokio::test]
async fn a_descriptors_own_limit_bypasses_the_tree_and_creates_no_policy() {
    let gateway = Gateway::start("- { key: k, 10/y }", &[]);
    let series = gateway.daemon.get("/metrics").await.matches("limiterd_keys{").count();
    gateway
        .expect(&[
            ("k=1 @2,6 | k=1 | new=1 @0,5", "OVER_LIMIT 1/2 9/10 0/0!"),
            ("k=1 @7,6", "OK 5/7"),
        ])
        .await;
    assert_eq!(gateway.daemon.get("/metrics").await.matches("limiterd_keys{").count(), series);
    assert_eq!(gateway.daemon.rpc().policy_names().await, ["default"]);
    for unit in [0, 7, -1] {
        assert_refused(
            gateway.send(request(&format!("k=1 @1,{unit}"))).await,
            tonic::Code::InvalidArgument,
            "limit.unit",
        );
    }
}

#[tokio::test]
async fn descriptors_never_collide_however_long() {
    let gateway = Gateway::start(
        "- { key: a_b, 5/y }\n- { key: a, 5/y, descriptors: [{ key: b, 5/y }] }",
        &[],
    );
    let long = "é".repeat(5000);
    let all = format!("a_b=c | a=b_c | a=1 b=2 | a=1,b=2 | a=1\\ b=2 | a={long}1 | a={long}2");
    gateway
        .expect(&[
            (&all, "OK 4/5 4/5 4/5 4/5 4/5 4/5 4/5"),
            (&all, "OK 3/5 3/5 3/5 3/5 3/5 3/5 3/5"),
        ])
        .await;
}

#[tokio::test]
async fn an_empty_or_huge_request_is_an_error_and_tokens_guard_the_service() {
    let gateway = Gateway::start("- { key: k, 10/y }", &[]);
    for (bad, field) in [
        (RateLimitRequest { domain: String::new(), ..request("k=1") }, "domain"),
        (RateLimitRequest { descriptors: Vec::new(), ..request("") }, "descriptors"),
        (request(&"k=1|".repeat(1000)), "1 to 1000"),
    ] {
        assert_refused(gateway.send(bad).await, tonic::Code::InvalidArgument, field);
    }
    let guarded = Gateway::start("", &["--token-file", &gateway.scratch.write("tokens", "secret")]);
    assert_refused(guarded.send(request("k=1")).await, tonic::Code::Unauthenticated, "token");
}

#[tokio::test]
async fn another_method_or_an_oversized_message_counts_nothing() {
    let gateway = Gateway::start("- { key: user, 2/y }", &[]);
    let mut grpc = tonic::client::Grpc::new(gateway.daemon.rpc().0);
    grpc.ready().await.unwrap();
    let path = "/envoy.service.ratelimit.v3.RateLimitService/Other".parse().unwrap();
    let codec = tonic_prost::ProstCodec::<_, RateLimitResponse>::default();
    let other = grpc.unary(tonic::Request::new(request("user=ann")), path, codec).await;
    assert_refused(other, tonic::Code::Unimplemented, "no such method");
    let oversized = request(&format!("user=ann | user={}", "a".repeat(2 << 20)));
    assert_refused(gateway.send(oversized).await, tonic::Code::ResourceExhausted, "2097152");
    gateway.expect(&[("user=ann", "OK 1/2")]).await;
}
