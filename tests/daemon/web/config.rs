use super::*;

fn check(more: &str) -> (i32, String) {
    let scratch = Scratch::new();
    let finished = run(&["check", &scratch.write("limits.toml", format!("{POLICIES}{more}"))]);
    (finished.code, finished.out + &finished.err)
}

#[test]
fn both_ways_to_write_a_list_of_limits_mean_the_same() {
    let settings = "[checks.api]\ndeny_status = 403\ntrusted_proxies = ['10.1.2.3/8']\n";
    let limits = [
        "policy = 'address'\nkey = '{ip}'",
        "policy = 'default'\nkey = 'a'\nmethods = ['put']\ncost = 2",
    ];
    let inline = limits.map(|it| format!("  {{ {} }},\r\n", it.replace('\n', ", "))).concat();
    let headed = limits.map(|it| format!("[[checks.api.limits]]\n{it}\n")).concat();
    for limits in [format!("limits = [\n{inline}]"), headed] {
        let (code, printed) = check(&format!("{settings}{limits}"));
        let expected = "check api: deny_status=403 trusted_proxies=10.0.0.0/8
  address: key=\"{ip}\"
  default: key=\"a\" cost=2 methods=PUT\n";
        assert!(code == 0 && printed.ends_with(expected), "{printed}");
    }
}

#[test]
fn a_fault_is_named_with_its_line() {
    let leases = "[policies.jobs]\nstrategy = 'concurrency'\nconfig = { limit = 1, leaseSec = 1 }";
    let refused = |text: String, line: usize, mentions: &str| {
        let (code, printed) = check(&format!("{text}\n{leases}"));
        assert_eq!(code, 2, "{text}");
        assert_has(&printed, &format!("limits.toml:{}: ", POLICIES.lines().count() + line));
        assert_has(&printed, mentions);
    };
    for (limit, mentions) in [
        ("policy = 'adress', key = 'a'", "unknown policy \"adress\" (did you mean \"address\"?)"),
        ("policy = 'jobs', key = 'a'", "jobs uses concurrency"),
        ("policy = 'default'", "key is missing"),
        ("key = 'a'", "policy is missing"),
    ] {
        refused(
            format!("[checks.c]\nlimits = [\n{{ policy = 'default', key = 'a' }},\n{{ {limit} }}]"),
            4,
            mentions,
        );
    }
    for (field, mentions) in [
        ("tier = '{IP}'", "tier has the unknown placeholder \"{IP}\" (did you mean \"{ip}\"?)"),
        ("tier = '{header.a b}'", "unknown placeholder"),
        ("tier = '{header.}'", "unknown placeholder"),
        ("tier = 'a{ip'", "a { with no }"),
        ("tier = 'ip}'", "a } with no {"),
        ("tier = ''", "must not be empty"),
        ("cost = 1.5", "a whole number"),
        ("cost = -1", "a whole number"),
        ("methods = 'POST'", "a list of strings"),
        ("methods = ['GET, POST']", "a method, such as POST"),
        ("methods = []", "leave it out"),
        ("path_prefix = 'login'", "starts with /"),
        ("path_prefix = '/login?a'", "has no query"),
        ("when_missing = 'allow'", "deny or skip"),
        ("method = ['POST']", "did you mean \"methods\"?"),
    ] {
        refused(
            format!("[[checks.c.limits]]\npolicy = 'default'\nkey = 'a'\n{field}"),
            4,
            mentions,
        );
    }
    let one = "{ policy = 'default', key = 'a' },";
    for (setting, mentions) in [
        (format!("deny_status = 200\nlimits = [{one}]"), "from 400 to 599"),
        (format!("trusted_proxies = ['10.0.0.0/33']\nlimits = [{one}]"), "an address or a range"),
        (format!("limits = [{}]", one.repeat(101)), "at most 100"),
        ("limits = []".into(), "a check needs limits"),
    ] {
        refused(format!("[checks.c]\n{setting}"), 2, mentions);
    }
    refused(format!("[checks.'a b']\nlimits = [{one}]"), 1, "a check's name must be");
}

#[test]
fn checks_with_no_port_get_a_warning() {
    let daemon = Daemon::start(&["--config", "examples/proxies/limits.toml"]);
    assert_has(&daemon.log(), "nothing serves them without --http-listen");
}
