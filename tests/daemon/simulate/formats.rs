//! Logs as collectors, load balancers and other proxies leave them.

use super::*;

/// The only key, and the time of its request.
#[track_caller]
fn only(flags: &str, log: &str) -> (String, String) {
    let (report, text) = (report(&format!("{DENY_ALL} {flags}"), log), simulate(flags, log).out);
    assert_eq!([&report["keys"], &report["skipped"]], [1, 0], "{log}");
    (
        denials(&report).pop_first().unwrap().0,
        text.split(' ').skip(3).take(2).collect::<Vec<_>>().join(" "),
    )
}

#[test]
fn what_a_collector_puts_before_each_line_changes_no_figure() {
    let log = include_str!("../../../examples/access.log");
    let (plain, json) = (report(DENY_ALL, log), r#"{"ts": 1772442942, "remote_ip": "192.0.2.1"}"#);
    assert_eq!(plain["keys"], 251);
    for prefix in [
        "nginx-1  | ",
        "\x1b[36mnginx-1  | \x1b[0m2026-03-02T09:00:07.123456789Z ",
        "Mar  2 09:00:07 10.0.0.5 nginx[812]: ",
        "<190>1 2026-03-02T09:00:07Z web nginx - - - ",
        "2026-03-02T09:00:07.123456789Z stdout F ",
        "[pod/web-7d9/nginx] ",
        "web-7d9 nginx ",
        "/var/log/access.log: ",
    ] {
        assert_eq!(
            report(DENY_ALL, log.lines().map(|it| format!("{prefix}{it}\n")).collect::<String>()),
            plain,
            "{prefix}"
        );
        assert_eq!(only("--format jsonl", &format!("{prefix}{json}")).0, "192.0.2.1");
    }
    let by_docker = |line| {
        format!(
            "{{\"log\":{},\"stream\":\"stdout\",\"time\":\"2026-03-02T09:00:07Z\"}}\n",
            Value::from(format!("{line}\n"))
        )
    };
    assert_eq!(report(DENY_ALL, log.lines().map(by_docker).collect::<String>()), plain);
    assert_has(
        &refusal("", "a b c d e [02/Mar/2026:09:00:00 +0000] \"GET / HTTP/1.1\" 200 5"),
        "not in the combined",
    );
}

#[test]
fn of_several_addresses_the_client_is_the_last_that_is_no_balancer() {
    for addresses in
        ["192.0.2.1, 10.0.0.9", "192.0.2.1,10.0.0.9", "198.51.100.6, 192.0.2.1, fd00::1, 127.0.0.1"]
    {
        let log = line(addresses, 0, "GET /");
        assert_eq!(only("", &log).0, "192.0.2.1");
        assert_eq!(only("", &format!("traefik-1  | {log}")).0, "192.0.2.1");
        assert_eq!(
            only("--format jsonl", &format!(r#"{{"time": 5, "ClientHost": "{addresses}"}}"#)).0,
            "192.0.2.1"
        );
        assert_has(&report("", &log)["notes"].to_string(), "1 line had several addresses");
    }
    assert_eq!(only("", &line("10.0.0.1, 10.0.0.9", 0, "GET /")).0, "10.0.0.1");
}

#[test]
fn a_redacted_key_stops_the_run() {
    let log = r#"{"ts": 5, "request": {"headers": {"Authorization": ["REDACTED"]}}}"#;
    assert_has(
        &refusal("--format jsonl --key {header.authorization}", log),
        ":1: the server has logged REDACTED for header.authorization",
    );
}

#[test]
fn each_proxys_own_format_is_read() {
    let (all, agent) = (
        "{ip},{method},{host},{path},{header.user-agent}",
        "192.0.2.1,POST,shop.example,/login,curl/8 (x)",
    );
    let envoy = r#"[2026-03-02T09:15:42.310Z] "POST /login?a=b HTTP/2" 204 - 154 0 226 100 "192.0.2.1,10.0.0.9" "curl/8 (x)" "cc21" "shop.example" "10.0.2.1:80""#;
    let istio = r#"[2026-03-02T09:15:42.310Z] "POST /login HTTP/1.1" 200 - via_upstream - "-" 0 135 4 4 "-" "curl/8 (x)" "cc21" "shop.example:8000" "10.0.2.1:80" inbound|8000|| 127.0.0.1:41854 10.0.2.1:80 192.0.2.1:37652 - default"#;
    let alb = r#"https 2026-03-02T09:15:42.186641Z app/shop/50dc 192.0.2.1:2817 10.0.0.1:80 0.086 0.048 0.037 200 200 0 57 "POST https://shop.example:443/login?a=b HTTP/1.1" "curl/8 (x)" ECDHE TLSv1.2 arn "Root=1" "-" "-" 1 2026-03-02T09:15:42.015000Z "forward" "-" "-""#;
    let iis = "#Software: IIS\r\n#Fields: date time c-ip\r\n#Fields: date time s-ip cs-method cs-uri-stem c-ip cs(User-Agent) cs-host\r\n\
               2026-03-02 09:15:42 10.0.0.1 POST /login 192.0.2.1 curl/8+(x) shop.example\r\n";
    let cloudfront = "#Version: 1.0\n#Fields: date time c-ip cs-method cs(Host) cs-uri-stem cs(User-Agent) x-host-header\n\
                      2026-03-02\t09:15:42\t192.0.2.1\tPOST\td1.cloudfront.net\t/login\tcurl/8%20(x)\tshop.example\n";
    let haproxy = r#"Mar  2 09:15:42 lb haproxy[14389]: 2001:db8::1:33317 [02/Mar/2026:09:15:42.655] in web/srv1 10/0/30/69/109 200 2750 - - ---- 1/1/1/1/0 0/0 {a b} "POST /login HTTP/1.1""#;
    for (format, log, key, expected) in [
        ("envoy", envoy, all, agent),
        ("envoy", &format!("[pod/gateway/envoy] {istio}"), all, agent),
        (
            "envoy",
            &envoy.replace("curl/8 (x)", r#"a" "b" c"#),
            "{host},{header.user-agent}",
            r#"shop.example,a" "b" c"#,
        ),
        ("alb", alb, all, agent),
        ("alb", &alb.replace("192.0.2.1:2817", "2001:db8::1:2817"), "{ip}", "2001:db8::1"),
        ("w3c", iis, all, agent),
        ("w3c", cloudfront, all, agent),
        ("haproxy", haproxy, "{method},{path},{ip}", "POST,/login,2001:db8::/56"),
    ] {
        let read = only(&format!("--format {format} --key {key}"), log);
        assert_eq!(read, (expected.into(), "2026-03-02 09:15:42".into()), "{log}");
        assert_has(
            &refusal(&format!("--format {format}"), line("192.0.2.1", 0, "GET /")),
            ":1: skipped, since",
        );
    }
    assert_has(&report("--format haproxy", haproxy)["notes"].to_string(), "read as UTC");
    assert_eq!(only("--format haproxy --time-zone Asia/Tokyo", haproxy).1, "2026-03-02 00:15:42");
}

#[test]
fn a_field_gives_the_cost() {
    let log = "time,ip,tokens\n1772442942000,a,600\n1772442943000,a,500\n1772442944000,a,400\n1772442945000,b,many\n";
    let flags = "--format csv --field cost=tokens --set windowSec=1h";
    let tried = report(&format!("{flags},limit=1000 --strategy fixed-window"), log);
    assert_eq!([&tried["allowed"], &tried["denied"], &tried["skipped"]], [2, 1, 1]);
    for strategy in [" --strategy fixed-window", ",blockSec=1h --strategy lockout"] {
        assert_eq!(
            report(&format!("{flags}{strategy} --suggest 100"), log)["suggested"],
            1500,
            "{strategy}"
        );
    }
}

#[test]
fn a_preflight_is_not_denied_for_lacking_a_header() {
    let log = [line("192.0.2.1", 0, "OPTIONS /"), line("192.0.2.1", 0, "GET /")].concat();
    let report = report("--key {header.referer}", log);
    assert_eq!([&report["allowed"], &report["denied"]], [1, 1]);
}
