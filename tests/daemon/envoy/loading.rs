//! What a file means. Each meaning here is the one that gopkg.in/yaml.v2 gives it for the original.

use super::*;

const FIVE: &str = "fixed-window limit=5 windowSec=60";

/// What `check` prints for `yaml`, and its warnings without the folder's name.
fn check(yaml: impl AsRef<[u8]>) -> (String, String) {
    let scratch = Scratch::new();
    let path = scratch.write("rules.yaml", yaml);
    let (checked, strict) = (run(&["check", &path]), run(&["check", "--strict", &path]));
    assert_eq!(checked.code, 0, "{}", checked.err);
    assert_eq!(strict.code, if checked.err.is_empty() { 0 } else { 2 }, "{}", strict.err);
    (checked.out, checked.err.replace(&scratch.path(""), ""))
}

#[test]
fn yaml_loads_as_people_write_and_save_it() {
    let yaml = "---\n# limits\ndomain: test\ndescriptors:\n\n\
        - key: no\n  value: 200\n  rate_limit: &slow\n    unit: Minute\n    requests_per_unit: 5\n\
        - key: 'beta'# é\n  value: \"no\"#é\n  rate_limit: *slow\n  detailed_metric: false\n  metadata: { a: { b: 1 } }\n\
        - key: 1.10\n  value: 007\n  shadow_mode: off\n  rate_limit: { <<: *slow, requests_per_unit: 6 }\n\
        - key: !!str null\n  value: !!binary Y2Fm6Q==\n  shadow_mode: Yes\n  rate_limit: {\n  unit: minute,\n  requests_per_unit: 0x5 }\n\
        ---\n# the end\n";
    let understood = format!(
        "test 1.10=007: fixed-window limit=6 windowSec=60\ntest beta=no: {FIVE}\n\
         test no=200: {FIVE}\ntest null=caf\\xe9: {FIVE} shadow\n"
    );
    let utf16 = format!("\u{feff}{yaml}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let texts = [yaml.into(), yaml.replace('\n', "\r\n"), format!("\u{feff}{yaml}")];
    for saved in texts.map(String::into_bytes).into_iter().chain([utf16]) {
        assert_eq!(check(saved), (understood.clone(), String::new()));
    }
}

#[test]
fn a_count_may_be_spelt_in_any_base() {
    for (spelling, count) in [
        ("1_000", 1000),
        ("+7", 7),
        ("0x1F", 31),
        ("0o17", 15),
        ("0b101", 5),
        ("007", 7),
        ("09", 9),
        ("'010'", 10),
        ("!!int '0x10'", 16),
        ("4294967295", u32::MAX),
    ] {
        let limit = format!("{{ unit: minute, requests_per_unit: {spelling} }}");
        let understood = format!("test a: fixed-window limit={count} windowSec=60\n");
        let yaml = file(&format!("- {{ key: a, rate_limit: {limit} }}"));
        assert_eq!(check(yaml), (understood, String::new()));
    }
}

#[test]
fn what_the_original_passes_over_loads_with_a_warning() {
    let plain = "- key: a\n  rate_limit:\n    unit: minute\n    requests_per_unit: 5";
    let with = |more: &str| file(&format!("{plain}\n{more}"));
    let inline = |limit: &str| file(&format!("- {{ key: a, rate_limit: {{ {limit} }} }}"));
    let shadowed = format!("{FIVE} shadow");
    let base = "- &base { key: b, rate_limit: { unit: minute, requests_per_unit: 9 } }";
    let after_base = |more: &str| file(&format!("{base}\n{more}"));
    for (yaml, meaning, warning) in [
        (format!("name: edge\n{}", with("")), FIVE, "1: \"name\" belongs in a rate_limit"),
        (with("  name: mine"), FIVE, "7: \"name\" belongs in a rate_limit, not in a descriptor"),
        (with("    shadow_mode: true"), FIVE, "7: \"shadow_mode\" belongs in a descriptor"),
        (with("    descriptors: [{ key: b }]"), FIVE, "7: \"descriptors\" belongs in"),
        (with("shadow_mode: true"), FIVE, "7: \"shadow_mode\" belongs in a descriptor"),
        (with("  shadow_mode:"), FIVE, "7: shadow_mode has no value"),
        (with("  value: null"), FIVE, "7: value has no value"),
        (with("    unlimited: ~"), FIVE, "7: unlimited has no value"),
        (with("---\ndomain: other"), FIVE, "8: only a file's first document is read"),
        (with("---\n'broken"), FIVE, "8: only a file's first document is read"),
        (
            with("  shadow_mode: no\n  shadow_mode: y"),
            &shadowed,
            "8: this overrides the shadow_mode on line 7",
        ),
        (with("  rate_limit: { name: n }"), FIVE, "7: this keeps requests_per_unit and unit"),
        (with("  detailed_metric: true"), FIVE, "7: detailed_metric is ignored"),
        (with("  value_to_metric: true"), FIVE, "`limiterd top` shows"),
        (with("  metadata: text"), FIVE, "7: metadata is not a map"),
        (with("    replaces: [{ name: gone }]"), FIVE, "3: replaces names \"gone\", but no limit"),
        (with("- { key: b, shadow_mode: true }"), FIVE, "7: shadow_mode is ignored"),
        (with("- key: b\n  rate_limit:\n  unit: hour"), FIVE, "8: rate_limit has no value"),
        (with("- { key: 'b*', share_threshold: true }"), FIVE, "7: a * in a key is a wildcard"),
        (
            inline("unit: minute, requests_per_unit: 010"),
            "fixed-window limit=8 windowSec=60",
            "3: a leading 0 makes a number octal",
        ),
        (
            inline("unit: minute"),
            "fixed-window limit=0 windowSec=60",
            "3: with no requests_per_unit",
        ),
        (inline("unlimited: true, unit: ever"), "unlimited", "3: unit is ignored"),
        (
            inline("unlimited: true, requests_per_unit: 5"),
            "unlimited",
            "3: requests_per_unit is ignored",
        ),
        (
            after_base("- { <<: *base, key: a, rate_limit: { requests_per_unit: 5 } }"),
            FIVE,
            "4: this keeps unit",
        ),
        (
            with("    <<: { requests_per_unit: 9 }"),
            "fixed-window limit=9 windowSec=60",
            "7: << overrides the requests_per_unit on line 6",
        ),
    ] {
        let (rules, warnings) = check(&yaml);
        assert!(rules.starts_with(&format!("test a: {meaning}\n")), "{yaml}\n{rules}");
        assert_has(&warnings, "warning: rules.yaml:");
        assert_has(&warnings, warning);
    }
}

#[test]
fn a_limit_that_cannot_inherit_from_a_merge_stands_alone() {
    let yaml = file(
        "- &base { key: a, rate_limit: { unlimited: true } }\n\
         - { <<: *base, key: b, rate_limit: { unit: minute, requests_per_unit: 5 } }",
    );
    assert_eq!(check(yaml), (format!("test a: unlimited\ntest b: {FIVE}\n"), String::new()));
}

#[test]
fn each_fault_is_named_with_its_file_and_line() {
    let scratch = Scratch::new();
    let laughs: String = (1..12)
        .map(|it| {
            let children = format!("*l{}, ", it - 1).repeat(9);
            format!("\n- &l{it} {{ key: k{it}, descriptors: [{children}] }}")
        })
        .collect();
    let chain: String = (1..5000).map(|it| format!("\n- &l{it} [*l{}]", it - 1)).collect();
    let limit = |text: &str| file(&format!("- {{ key: a, rate_limit: {{ {text} }} }}"));
    let list =
        |text: &str| file(&format!("- key: a\n  rate_limits:\n  - {{ unit: day }}\n  - {text}"));
    for (yaml, line, cause) in [
        (file("- key: a\n  ratelimit: {}"), 4, "did you mean \"rate_limit\""),
        (file("- key: a\n  count_denied: true"), 4, "belongs in a rate_limit"),
        (file("- key: a\n  shadow_mode: maybe"), 4, "must be true or false, got \"maybe\""),
        (file("- key: a\n  value: *.example.com"), 4, "put a wildcard in quotes"),
        (file("- key: a\n  value: [b]"), 4, "value must be text, got a list"),
        (file("- key: a\n value: b"), 4, "this is not valid YAML"),
        (file("  key: a"), 3, "descriptors must be a list"),
        (file("- a"), 3, "a descriptor must be a map"),
        (file("- &a { key: a, descriptors: [*a] }"), 3, "inside the anchor"),
        (file("- key: a\n- value: b"), 4, "key is missing or empty"),
        (file("- { key: a, value: b }\n- { key: a, value: b }"), 4, "duplicate descriptor"),
        (file("- { key: a, value: 'b*' }\n- { key: a, value: 'b*' }"), 4, "duplicate descriptor"),
        (file("- { key: a, value: b, share_threshold: true }"), 3, "needs a value with a *"),
        (limit("unit: fortnight"), 3, "bad unit \"fortnight\""),
        (limit("requests_per_unit: 1"), 3, "needs a unit"),
        (limit("unit: day, requests_per_unit: -1"), 3, "requests_per_unit must be a whole number"),
        (limit("unit: day, requests_per_unit: 1.5"), 3, "requests_per_unit must be a whole number"),
        (limit("unlimited: true, unit: day"), 3, "takes no unit"),
        (limit("unit: day, replaces: [{ name: '' }]"), 3, "empty name"),
        (limit("unit: day, name: n, replaces: [{ name: n }]"), 3, "itself"),
        (limit("strategy: token-buckit"), 3, "did you mean \"token-bucket\""),
        (
            limit("strategy: concurrency, config: { limit: 1, leaseSec: 1 }"),
            3,
            "never release a lease",
        ),
        (limit("strategy: token-bucket, unit: day"), 3, "not unit"),
        (limit("strategy: token-bucket, config: { capacity: lots }"), 3, "must be a number"),
        (list("{ unit: day }"), 6, "need different names"),
        (
            list("{ strategy: fixed-window, config: { limit: 1, windowSec: 86400 } }"),
            6,
            "need different names",
        ),
        (list("{ unlimited: true }"), 6, "cannot be in a list"),
        (list("{ unit: hour }\n  rate_limit: { unit: year }"), 4, "not both"),
        (file("- { key: a, rate_limits: [] }"), 3, "1 to 32"),
        (file(&format!("- &l0 {{ key: k }}{laughs}")), 9, "aliases add more than the limit"),
        (file(&format!("- &l0 []{chain}")), 253, "nested past the limit"),
        (file(&"[".repeat(100_000)), 3, "nested past the limit"),
        ("domain: ''".into(), 1, "domain is missing or empty"),
        (String::new(), 1, "domain is missing or empty"),
    ] {
        let checked = run(&["check", &scratch.write("rules.yaml", yaml)]);
        assert_has(&checked.err, cause);
        assert_has(&checked.err, &format!("rules.yaml:{line}: "));
        assert_eq!(checked.code, 2);
    }
    let latin = run(&["check", &scratch.write("rules.yaml", b"domain: a\n# caf\xe9\n")]);
    assert_has(&latin.err, "rules.yaml:2: this is not valid UTF-8");
}

#[tokio::test]
async fn a_huge_key_is_not_repeated_for_each_child() {
    let (key, scratch) = ("k".repeat(1 << 20), Scratch::new());
    let children = (0..2000).map(|it| format!("{{ key: c, value: '{it}*', 1/y }}"));
    let children = children.collect::<Vec<_>>().join(", ");
    let yaml = file(&format!("- key: {key}\n  descriptors: [ {children} ]"));
    let printed = run(&["check", &scratch.write("rules.yaml", &yaml)]).out;
    assert!(printed.lines().count() == 2000 && printed.len() < yaml.len(), "{}", printed.len());

    let daemon = Daemon::start(&["--envoy-config", &scratch.path("rules.yaml")]);
    assert!(daemon.get("/metrics").await.len() < 4 * yaml.len());
    let call = format!("{key}=1 c=0a");
    Gateway { daemon, scratch }.expect(&[(&call, "OK 0/1"), (&call, "OVER_LIMIT 0/1!")]).await;
}

#[tokio::test]
async fn rules_may_nest_up_to_the_limit() {
    let nested =
        "[ { key: k, descriptors: ".repeat(122) + "[ { key: k, 5/y } ]" + &" } ]".repeat(122);
    let gateway = Gateway::start(&format!("  {nested}"), &[]);
    gateway.rewrite(&format!("  {}", nested.replace("5/y", "6/y")), true).await;
    gateway.expect(&[(&"k=1 ".repeat(123), "OK 5/6")]).await;
}

#[tokio::test]
async fn any_text_may_be_a_domain() {
    let (scratch, domain) = (Scratch::new(), format!("a\"b\\c\n{}", "d".repeat(300)));
    let yaml = file("- { key: k, 2/y }").replace("test", &format!("{domain:?}"));
    let daemon = Daemon::start(&["--envoy-config", &scratch.write("rules.yaml", yaml)]);
    let gateway = Gateway { daemon, scratch };
    let response = gateway.send(RateLimitRequest { domain, ..request("k=1") }).await.unwrap();
    assert_eq!(summary(&response), "OK 1/2");
    assert_has(&gateway.daemon.get("/metrics").await, "{domain=\"a?b?c?ddd");
}

#[test]
#[ignore = "needs ENVOY_CONFIGS: envoyproxy/ratelimit's test configs, in valid/, invalid/ and merge/"]
fn the_originals_test_configs_load_or_are_refused_for_the_right_cause() {
    let root = std::env::var("ENVOY_CONFIGS").expect("ENVOY_CONFIGS is not set");
    let files = |folder| {
        std::fs::read_dir(format!("{root}/{folder}")).unwrap().map(|it| it.unwrap().path())
    };
    assert!(files("valid").count() >= 5);
    for path in files("valid") {
        let checked = run(&["check", path.to_str().unwrap()]);
        assert_eq!((checked.code, checked.out.is_empty()), (0, false), "{}", checked.err);
    }
    let causes = [
        ("bad_limit_unit", "bad unit"),
        ("bad_yaml", "unclosed quote"),
        ("duplicate_key", "duplicate descriptor"),
        ("empty_domain", "domain is missing or empty"),
        ("empty_key", "key is missing or empty"),
        ("misspelled_key", "unknown name \"ratelimit\""),
        ("misspelled_key2", "unknown name \"requestsperunit\""),
        ("non_map_list", "a descriptor must be a map"),
        ("non_string_key", "unknown name \"0.25\""),
        ("replaces_empty", "replaces has an empty name"),
        ("replaces_self", "names this limit itself"),
        ("unlimited_with_unit", "takes no unit"),
    ];
    assert_eq!(files("invalid").count(), causes.len());
    for (name, cause) in causes {
        assert_has(&run(&["check", &format!("{root}/invalid/{name}.yaml")]).err, cause);
    }
    assert_has(&run(&["check", &format!("{root}/merge")]).err, "duplicate domain");
    assert_eq!(run(&["check", &format!("{root}/merge"), "--envoy-merge-domains"]).code, 0);
}
