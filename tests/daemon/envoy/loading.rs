use std::os::unix::fs::symlink;

use super::*;

#[test]
fn yaml_loads_as_people_write_it() {
    let yaml = "---\n# limits\ndomain: test\ndescriptors:\n\n\
        - key: status\n  value: 200\n  rate_limit: &slow\n    unit: Minute\n    requests_per_unit: 5\n\
        - key: beta\n  value: true\n  rate_limit: *slow\n  detailed_metric: true\n  value_to_metric: true\n  metadata: { a: { b: 1 } }\n\
        - key: 1.10\n  value: 007\n  rate_limit: { <<: *slow, requests_per_unit: 6 }\n";
    let understood = "test 1.10=007: fixed-window limit=6 windowSec=60\n\
        test beta=true: fixed-window limit=5 windowSec=60\n\
        test status=200: fixed-window limit=5 windowSec=60\n";
    let scratch = Scratch::new();
    for (name, saved) in [
        ("a.yaml", yaml.into()),
        ("b.yml", yaml.replace('\n', "\r\n")),
        ("C.YAML", format!("\u{feff}{yaml}")),
    ] {
        let checked = run(&["check", &scratch.write(name, saved)]);
        assert_eq!(checked.out, understood, "{}", checked.err);
    }
}

#[test]
fn each_fault_is_named_with_its_file_and_line() {
    let scratch = Scratch::new();
    let laughs: String = (1..12)
        .map(|it| {
            format!(
                "\n- &l{it} {{ key: k{it}, descriptors: [{}] }}",
                format!("*l{}, ", it - 1).repeat(9)
            )
        })
        .collect();
    for (yaml, line, cause) in [
        (file("- key: a\n  ratelimit: {}"), ":4: ", "rate_limit"),
        (file("- { key: a, rate_limit: { unit: fortnight } }"), ":3: ", "bad unit \"fortnight\""),
        (file("- { key: a, rate_limit: { requests_per_unit: 1 } }"), ":3: ", "needs a unit"),
        (
            file("- { key: a, rate_limit: { unit: day, requests_per_unit: -1 } }"),
            ":3: ",
            "requests_per_unit must be a whole number",
        ),
        (file("- { key: a, rate_limit: { unlimited: true, unit: day } }"), ":3: ", "takes no unit"),
        (file("- key: a\n- value: b"), ":4: ", "key is missing or empty"),
        (file("- { key: a, value: b }\n- { key: a, value: b }"), ":4: ", "duplicate descriptor"),
        (file("- { key: a, value: b, share_threshold: true }"), ":3: ", "needs a value with a *"),
        (
            file("- { key: a, rate_limit: { unit: day, replaces: [{ name: '' }] } }"),
            ":3: ",
            "empty name",
        ),
        (
            file("- { key: a, rate_limit: { unit: day, name: n, replaces: [{ name: n }] } }"),
            ":3: ",
            "itself",
        ),
        (
            file("- { key: a, rate_limit: { strategy: token-buckit } }"),
            ":3: ",
            "did you mean \"token-bucket\"",
        ),
        (
            file("- { key: a, rate_limit: { strategy: token-bucket, unit: day } }"),
            ":3: ",
            "not unit",
        ),
        (file(&format!("- &l0 {{ key: k }}{laughs}")), ":", "limit"),
        ("domain: ''".into(), ":1: ", "domain is missing or empty"),
        (String::new(), ":1: ", "domain is missing or empty"),
    ] {
        let checked = run(&["check", &scratch.write("rules.yaml", yaml)]);
        assert_eq!(checked.code, 2);
        [&format!("rules.yaml{line}"), cause]
            .iter()
            .for_each(|part| assert_has(&checked.err, part));
    }
}

#[tokio::test]
async fn a_config_map_folder_loads_and_its_domains_merge_only_when_asked() {
    let scratch = Scratch::new();
    scratch.write("map/..1/a.yaml", file("- { key: a, 1/y }"));
    scratch.write("map/.a.yaml.swp.yaml", "not yaml");
    scratch.write("map/README", "not yaml");
    symlink("..1", scratch.path("map/..data")).unwrap();
    symlink("..data/a.yaml", scratch.path("map/a.yaml")).unwrap();
    let folder = scratch.path("map");
    let gateway = Gateway {
        daemon: Daemon::start(&["--envoy-config", &folder, "--envoy-merge-domains"]),
        scratch,
    };
    gateway
        .daemon
        .reload("envoy_config", true, || {
            _ = gateway.scratch.write("map/b.yml", file("- { key: b, 2/y }"))
        })
        .await;
    gateway.expect(&[("a=1 | b=1", "OK 0/1 1/2")]).await;
    assert_has(&Daemon::refusal(&["--envoy-config", &folder]), "b.yml:1: duplicate domain");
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
        ("misspelled_key", "unknown field `ratelimit`"),
        ("misspelled_key2", "unknown field `requestsperunit`"),
        ("non_map_list", "expected mapping"),
        ("non_string_key", "unknown field `0.25`"),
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
