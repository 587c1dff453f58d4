//! What it prints and draws.

use super::*;

#[test]
fn whole_seconds_are_mentioned_where_they_matter() {
    let is_mentioned = |config: &str, time: &str| {
        let flags = format!("--format csv --strategy {config}");
        simulate(&flags, format!("ip,time\na,1\na,{time}")).out.contains("whole seconds")
    };
    for (config, matters) in [
        ("token-bucket --set capacity=5,refillPerSec=10", true),
        ("token-bucket --set refillPerSec=10 --suggest 100", true),
        ("sliding-window-log --set limit=5,windowSec=1", true),
        ("sliding-window-counter --set limit=50,windowSec=2", true),
        ("fixed-window --set limit=5,windowSec=1.5", true),
        ("lockout --set limit=5,windowSec=2,blockSec=1h", true),
        ("fixed-window --set limit=5,windowSec=1", false),
        ("sliding-window-log --set limit=5,windowSec=1m", false),
        ("token-bucket --set capacity=100,refillPerSec=1", false),
    ] {
        assert_eq!(is_mentioned(config, "2"), matters, "{config}");
        assert!(!is_mentioned(config, "2.001"), "{config}");
    }
}

#[test]
fn a_comparison_has_the_keys_that_fare_differently() {
    let scratch = Scratch::new();
    let config = |limit| {
        let text = format!(
            "[policies.api]\nstrategy = 'fixed-window'\nconfig = {{ limit = {limit}, windowSec = 60 }}"
        );
        scratch.write(&format!("{limit}.toml"), text)
    };
    let log = [("a", 9), ("b", 3), ("c", 2)]
        .map(|(key, count)| line(key, 0, "GET /").repeat(count))
        .concat();
    let flags = format!("--config {} --policy api --compare {}", config(5), config(2));
    let report = report(&flags, &log);
    assert_eq!(
        [&report["denied"], &report["compared"]["denied"], &report["keys_different"]],
        [4, 8, 2]
    );
    let expected = serde_json::json!([
        { "key": "a", "denied": 4, "denied_compared": 7 },
        { "key": "b", "denied": 0, "denied_compared": 1 },
    ]);
    assert_eq!(report["most_different"], expected);
    assert_has(
        &simulate(&flags, &log).out,
        "0 denied only under the first, 1 only under the second",
    );
}

#[test]
fn text_from_a_log_stays_text() {
    let scratch = Scratch::new();
    let (page, key) = (
        scratch.path("report.html"),
        "<img src=//example.com/x onerror=alert(1)>\u{1b}[2J\u{202e}",
    );
    let log = serde_json::json!({ "time": 1, "ip": key }).to_string();
    let printed = simulate(&format!("--format jsonl {DENY_ALL} --html {page}"), log).out;
    let page = std::fs::read_to_string(page).unwrap();
    assert_has(&printed, r"alert(1)>\u{1b}[2J\u{202e}");
    assert_has(&page, r"&lt;img src=//example.com/x onerror=alert(1)&gt;\u{1b}[2J\u{202e}");
    assert!(![printed, page].concat().contains(['\u{1b}', '\u{202e}']));
}

#[test]
fn the_page_has_its_charts_and_loads_nothing() {
    let scratch = Scratch::new();
    let path = scratch.path("report.html");
    let page = |flags: &str, log: &str| {
        let report = report(&format!("--html {path} {flags}"), log);
        let page =
            std::fs::read_to_string(&path).unwrap().replace("http://www.w3.org/2000/svg", "");
        for outward in ["http:", "https:", "src=", "href=", "url(", "<script", "NaN", "inf"] {
            assert!(!page.contains(outward), "{outward} with {flags}");
        }
        (report, page)
    };
    let (report, html) = page(
        "examples/access.log --strategy sliding-window-log --set windowSec=1m --suggest 99",
        "",
    );
    assert_eq!(html.matches("<svg").count(), 2);
    assert_has(&html, &format!("99%</td><td class=\"number\">{}<", report["suggested"]));
    assert_has(&html, "&quot;203.0.113.7&quot;");
    // The login limit has a curve too. No request met the third.
    assert_eq!(
        page("examples/access.log --config examples/proxies/limits.toml --check site", "")
            .1
            .matches("<svg")
            .count(),
        3
    );
    for limit in ["0", "1", "1e15"] {
        for log in ["ip,time\na,0", "ip,time\na,0\na,4e9\nb,4e9"] {
            page(
                &format!(
                    "--format csv --strategy lockout --set limit={limit},windowSec=1,blockSec=1"
                ),
                log,
            );
        }
    }
}

#[test]
fn the_page_is_never_written_over_a_log() {
    let (scratch, text) = (Scratch::new(), line("192.0.2.1", 0, "GET /"));
    let [first, second] = ["a.log", "b.log"].map(|name| scratch.write(name, &text));
    assert_has(&refusal(&format!("--html {first} {second}"), ""), "would write over");
    assert_eq!(std::fs::read_to_string(first).unwrap(), text);

    let again = format!("--html {} {second}", scratch.path("report"));
    assert_eq!([(); 2].map(|()| simulate(&again, "").code), [0, 0]);

    let unwritable = simulate(&format!("--html {} {second}", scratch.path("none/report.html")), "");
    assert_eq!(unwritable.code, 2);
    assert_has(&unwritable.err, "cannot write");
    assert_has(&unwritable.out, "Totals");
}
