//! Which files of a folder are loaded.

use std::fs;
use std::os::unix::fs::symlink;
use std::process::Command;

use super::*;

fn of_domain(domain: &str) -> String {
    file("- { key: k, 1/y }").replace("test", domain)
}

/// The domains that `check` finds in the folder `rules`, and what it says on standard error.
fn check(scratch: &Scratch, flags: &[&str]) -> (String, String) {
    let checked = run(&[&["check", &scratch.path("rules")], flags].concat());
    let domains = checked.out.lines().map(|line| line.split(' ').next().unwrap());
    let found =
        if checked.code == 0 { domains.collect::<Vec<_>>().join(" ") } else { "refused".into() };
    (found, checked.err.replace(&scratch.path("rules/"), ""))
}

fn serve(scratch: Scratch, flags: &[&str]) -> Gateway {
    let daemon = Daemon::start(&[&["--envoy-config", &scratch.path("rules")], flags].concat());
    Gateway { daemon, scratch }
}

#[test]
fn every_file_of_rules_loads_at_any_depth_and_under_any_name() {
    let scratch = Scratch::new();
    for (name, domain) in [("a.yaml", "a"), ("team/x/b.YML", "b"), ("c", "c"), (".d/.d.yaml", "d")]
    {
        scratch.write(&format!("rules/{name}"), of_domain(domain));
    }
    let rule = |it| format!(r#"{{"key": "k{it}"}},"#);
    let long = (0..20_000).map(rule).collect::<String>();
    let last = r#"{"key": "k", "rate_limit": {"unlimited": true}}"#;
    let json = scratch
        .write("rules/e.json", format!(r#"{{"descriptors": [{long}{last}], "domain": "e"}}"#));
    symlink("..", scratch.path("rules/team/up")).unwrap();
    assert_eq!(check(&scratch, &["--strict"]), ("a b c d e".into(), String::new()));
    assert_eq!(check(&scratch, &["--envoy-ignore-dot-files"]).0, "a b c e");
    assert_eq!(run(&["check", &json]).out, "e k: unlimited\n");
}

#[test]
fn a_stray_file_is_named_and_stops_nothing() {
    let scratch = Scratch::new();
    scratch.write("rules/a.yaml", of_domain("a"));
    scratch.write("elsewhere/z.yaml", of_domain("z"));
    symlink("../elsewhere", scratch.path("rules/shared")).unwrap();
    symlink("nowhere", scratch.path("rules/broken")).unwrap();
    assert!(Command::new("mkfifo").arg(scratch.path("rules/pipe")).status().unwrap().success());
    let strays = [
        ("README.md", "# Our limits\n\nSee a.yaml.".into()),
        ("logo.png", b"\x89PNG\r\n\0\xff".into()),
        ("deploy/kustomization.yaml", "resources: [a.yaml]".into()),
        ("old/a.yaml", of_domain("a").into_bytes()),
        ("a.yaml.bak", of_domain("a").into_bytes()),
        ("draft.txt", "domain: b\ndescriptors: 5".into()),
    ];
    strays
        .iter()
        .for_each(|(name, contents)| _ = scratch.write(&format!("rules/{name}"), contents));
    [".gitkeep", ".git/HEAD"]
        .iter()
        .for_each(|name| _ = scratch.write(&format!("rules/{name}"), ""));

    for flags in [&[][..], &["--envoy-merge-domains"]] {
        let (domains, warnings) = check(&scratch, flags);
        assert_eq!((&*domains, warnings.lines().count()), ("a", strays.len() + 3), "{warnings}");
        for name in strays.iter().map(|(name, _)| *name).chain(["shared", "broken", "pipe"]) {
            assert_has(&warnings, &format!("warning: {name}:"));
        }
    }
    assert_eq!(check(&scratch, &["--strict"]).0, "refused");
    assert_has(&serve(scratch, &[]).daemon.log(), "README.md: it is not YAML with a domain");
}

#[test]
fn a_fault_in_a_nested_file_of_rules_is_an_error() {
    let scratch = Scratch::new();
    scratch.write("rules/team-a/api.yaml", of_domain("a"));
    for (yaml, cause) in
        [(file("- key: [a"), "not valid YAML"), (of_domain("a"), "duplicate domain")]
    {
        scratch.write("rules/team-b/api.yaml", yaml);
        let (domains, error) = check(&scratch, &[]);
        assert_eq!(domains, "refused");
        ["team-b/api.yaml:", cause].iter().for_each(|part| assert_has(&error, part));
    }
}

#[tokio::test]
async fn an_empty_folder_loads_and_a_bad_edit_never_switches_a_file_off() {
    let scratch = Scratch::new();
    fs::create_dir(scratch.path("rules")).unwrap();
    assert_has(&Daemon::refusal(&["--envoy-config", &scratch.path("none")]), "cannot read");
    let gateway = serve(scratch, &[]);
    assert_has(&gateway.daemon.log(), "it holds no rules");
    let write = async |contents: String, loads| {
        let change = || _ = gateway.scratch.write("rules/team/limits.conf", contents);
        gateway.daemon.reload("envoy_config", loads, change).await;
    };
    write(file("- { key: k, 5/y }"), true).await;
    write("oops".into(), false).await;
    gateway.expect(&[("k=1", "OK 4/5")]).await;
}

#[tokio::test]
async fn a_log_in_the_folder_does_not_hold_a_reload_up() {
    let scratch = Scratch::new();
    scratch.write("rules/a.yaml", file("- { key: k, 5/y }"));
    let gateway = serve(scratch, &[]);
    let mut log = fs::File::create(gateway.scratch.path("rules/access.log")).unwrap();
    gateway.scratch.write("rules/a.yaml", file("- { key: k, 7/y }"));
    within(PATIENCE / 4, "the new limit is in force", async || {
        std::io::Write::write_all(&mut log, b"GET /\n").unwrap();
        summary(&gateway.send(request("k=1 x0")).await.unwrap()) == "OK 7/7"
    })
    .await;
}

#[tokio::test]
async fn a_config_map_loads_once_and_its_domains_merge_only_when_asked() {
    let scratch = Scratch::new();
    let path = |name: &str| scratch.path(&format!("rules/{name}"));
    for (version, count) in [("..1", 1), ("..2", 3)] {
        scratch.write(&format!("rules/{version}/a.yaml"), file("- { key: a, 1/y }"));
        scratch.write(
            &format!("rules/{version}/team/b.yaml"),
            file(&format!("- {{ key: b, {count}/y }}")),
        );
    }
    for (link, target) in [("..data", "..1"), ("a.yaml", "..data/a.yaml"), ("team", "..data/team")]
    {
        symlink(target, path(link)).unwrap();
    }
    symlink("..2", path("..next")).unwrap();
    let (next, data, folder) = (path("..next"), path("..data"), path(""));
    assert_eq!(check(&scratch, &["--envoy-merge-domains", "--strict"]).0, "test test");

    let gateway = serve(scratch, &["--envoy-merge-domains"]);
    gateway.expect(&[("a=1 | b=1", "OK 0/1 0/1")]).await;
    gateway.daemon.reload("envoy_config", true, || fs::rename(next, data).unwrap()).await;
    gateway.expect(&[("b=1", "OK 1/3")]).await;
    gateway.scratch.write("rules/c.yml", file("- { key: c, 2/y }"));
    assert_has(&Daemon::refusal(&["--envoy-config", &folder]), "c.yml:1: duplicate domain");
}
