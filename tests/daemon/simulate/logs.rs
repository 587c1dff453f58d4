//! Logs as they really are.

use std::io::Write;

use flate2::{Compression, write::GzEncoder};

use super::*;

/// Every key of `log` with its count, and what is said on standard error.
#[track_caller]
fn read(flags: &str, log: impl AsRef<[u8]>) -> (BTreeMap<String, u64>, String) {
    let finished = simulate(&format!("--json --top 1000 {DENY_ALL} {flags}"), log);
    assert_eq!(finished.code, 0, "{}", finished.err);
    (denials(&serde_json::from_str(&finished.out).unwrap()), finished.err)
}

fn gzip(text: &str) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(text.as_bytes()).unwrap();
    encoder.finish().unwrap()
}

#[test]
fn a_combined_line_gives_each_part_or_the_reason_that_it_cannot() {
    let usual = ("192.0.2.1 - -", r#""GET /a HTTP/1.1" 200 5 "-" "curl""#);
    let cases = [
        (usual.0, usual.1, "{method},{path},{header.user-agent}", Ok("GET,/a,curl")),
        ("2001:DB8:0::1 - -", usual.1, "{ip}", Ok("2001:db8::1")),
        ("192.0.2.1 - Ann [x] Lee", usual.1, "{ip}", Ok("192.0.2.1")),
        ("shop.example:443 192.0.2.1 - -", usual.1, "{host},{ip}", Ok("shop.example,192.0.2.1")),
        ("\x00\x00\u{feff}192.0.2.1 - -", usual.1, "{ip}", Ok("192.0.2.1")),
        (usual.0, r#""GET /a HTTP/1.0" 200 -"#, "{path}", Ok("/a")),
        (usual.0, r#""GET /a" 200 5"#, "{path}", Ok("/a")),
        (usual.0, r#""GET /a\x22b\x7C HTTP/1.1" 200 5"#, "{path}", Ok(r#"/a"b|"#)),
        (usual.0, r#""GET /a\" 200 HTTP/1.1" 400 5"#, "{path}", Ok(r#"/a" 200"#)),
        (usual.0, r#""GET /a"b HTTP/1.1" 200 5 "-" "x" 1 "web" "-" 0ms"#, "{path}", Ok(r#"/a"b"#)),
        (usual.0, r#""GET /caf\xC3\xA9?q=1 HTTP/2.0" 200 5"#, "{path}", Ok("/café")),
        (
            usual.0,
            r#""GET / HTTP/1.1" 200 5 "a \"b\" c" "d\\" rt=0.1"#,
            "{header.user-agent}",
            Ok(r"d\"),
        ),
        (
            usual.0,
            r#""GET / HTTP/1.1" 200 5 "-" "-" "10.0.0.1""#,
            "{header.x-forwarded-for}",
            Ok("10.0.0.1"),
        ),
        (usual.0, r#""-" 408 0 "-" "-""#, "{ip}", Ok("192.0.2.1")),
        (usual.0, r#""" 400 0 "-" "-""#, "{ip}", Ok("192.0.2.1")),
        (usual.0, r#""\x16\x03\x01 \x02" 400 0 "-" "-""#, "{ip}", Ok("192.0.2.1")),
        (usual.0, r#""-" 408 0 "-" "-""#, "{path}", Err("it has no path")),
        (usual.0, r#""\x16\x03\x01 \x02" 400 0 "-" "-""#, "{method}", Err("it has no method")),
        (usual.0, usual.1, "{host}", Err("it has no host")),
        (usual.0, r#""GET /a HT"#, "{ip}", Err("it is cut off")),
        (
            usual.0,
            r#""GET / HTTP/1.1" 200 5 "-" "Mozi"#,
            "{header.user-agent}",
            Err("it is cut off"),
        ),
        ("\x1b[2J - -", usual.1, "{ip}", Err("it is not in the combined")),
    ];
    for (who, rest, key, expected) in cases {
        let (flags, log) =
            (format!("--key {key}"), format!("{who} [02/Mar/2026:09:00:00 +0000] {rest}"));
        match expected {
            Ok(key) => assert_eq!(read(&flags, &log), (counts([(key, 1)]), String::new()), "{log}"),
            Err(reason) => {
                assert_has(&refusal(&flags, &log), &format!(":1: skipped, since {reason}"))
            }
        }
    }
}

#[test]
fn times_with_different_offsets_are_one_timeline() {
    let at = |time| format!("192.0.2.1 - - [{time}] \"GET / HTTP/1.1\" 200 5\r\n\r\n");
    let log =
        ["02/Mar/2026:23:30:05 +0000", "03/Mar/2026:05:00:01 +0530", "02/Mar/2026:15:30:59 -0800"]
            .map(at);
    let report = report("--strategy fixed-window --set limit=1,windowSec=1m", log.concat());
    assert_eq!([&report["denied"], &report["late"], &report["skipped"]], [2, 0, 0]);
}

#[test]
fn bad_lines_are_counted_and_the_first_few_named() {
    let good = line("192.0.2.1", 0, "GET /");
    let long = line("192.0.2.2", 0, &format!("GET /{}", "x".repeat(3 << 20)));
    let junk = b"\xff\x00\x9b secret\n".repeat(7);
    let log =
        [good.as_bytes(), b"\n", long.as_bytes(), &junk, good.as_bytes(), &good.as_bytes()[..30]]
            .concat();
    let (keys, said) = read("", &log);
    assert_eq!(keys, counts([("192.0.2.1", 2)]));
    assert_has(&said, "standard input:3: skipped, since it is longer than 64 KiB\n");
    assert_has(
        &said,
        "standard input:7: skipped, since it is not in the combined or the common format\n",
    );
    assert!(said.lines().count() == 5 && !said.contains("secret"), "{said}");
    let report = report("", &log);
    assert_eq!(report["skipped"], 9);
    assert_has(&report["notes"].to_string(), "Skipped 8 lines: it is not in the combined");
}

#[test]
fn input_with_no_readable_line_names_the_cause() {
    let utf16: Vec<_> = "\u{feff}ip,time".encode_utf16().flat_map(u16::to_le_bytes).collect();
    for (flags, log, said) in [
        ("", &b"\n \n"[..], "there is no request"),
        ("--format csv", b"", "there is no request"),
        ("", br#"{"time": 1, "ip": "a"}"#, "needs --format jsonl"),
        ("--format csv", &utf16, "it is UTF-16"),
        ("--format jsonl", br#"[{"time": 1, "ip": "a"}]"#, "not a JSON object"),
        ("--format jsonl", br#"{"time": 17724958800, "ip": "a"}"#, "not from 1970 to 2096"),
        ("--format jsonl", br#"{"time": "2026-03-02 09:00:00", "ip": "a"}"#, "needs --time-zone"),
        ("--format jsonl", br#"{"time": 1, "client": "a"}"#, "it has no ip"),
        ("--format csv", b"time;ip\n1;a", "--delimiter"),
        (
            "--format csv",
            b"when,ip\n1,a",
            "names \"when\", \"ip\"; say which with --field time=COLUMN",
        ),
        (
            "--format csv --key {header.a} --field header.a=b",
            b"time,a\n1,a",
            "a column for header.a",
        ),
    ] {
        assert_has(&refusal(flags, log), said);
    }
}

#[test]
fn gzip_is_read_across_its_members_and_up_to_any_damage() {
    let lines = |ip| (0..3000).map(|second| line(ip, second / 20, "GET /")).collect::<String>();
    let both = [gzip(&lines("a")), gzip(""), gzip(&lines("b"))].concat();
    assert_eq!(read("", &both), (counts([("a", 3000), ("b", 3000)]), String::new()));
    let (keys, said) = read("", &both[..both.len() * 9 / 10]);
    assert!(keys["a"] == 3000 && (1..3000).contains(&keys["b"]), "{keys:?}");
    assert_has(
        &said,
        &format!(":{}: skipped, since the file is cut short or damaged", 3001 + keys["b"]),
    );
}

#[test]
fn json_lines_are_found_by_dotted_names() {
    let log = [
        &br#"{"ts": 1772495880.25, "client": {"addr": "192.0.2.1", "port": 1}, "user": 7}"#[..],
        br#"{"User": ["a", "b"], "client.addr": "[2001:db8::1]:443", "TS": "2026-03-02T23:58:00Z"}"#,
        b"{\"ts\": \"1772495880\", \"agent\": \"\xff\", \"client\": {\"\\u0061ddr\": \"x\"}, \"user\": true}",
        br#"{"ts": 1772495880, "other": {"client": {"addr": "192.0.2.9"}}, "client": null, "user": 1}"#,
        br#"{"ts": 1772495880, "client": {"addr": "192.0.2."#,
    ];
    let flags = "--format jsonl --field time=ts,ip=client.addr --key {ip}/{header.user}";
    let (keys, said) = read(flags, log.join(&b"\r\n"[..]));
    assert_eq!(keys, counts([("192.0.2.1/7", 1), ("2001:db8::%2F56/a, b", 1), ("x/true", 1)]));
    assert_has(&said, ":4: skipped, since it has no ip\n");
    assert_has(&said, ":5: skipped, since it is cut off\n");
}

#[test]
fn csv_is_read_as_spreadsheets_save_it() {
    let log = "\u{feff}\r\n Time ;User_Agent;IP\r\n\
        1;\"a;\"\"b\"\"\";x\r\n\
        2;\"two\r\nlines\";x;extra\r\n\
        3;\"two\r\nlines\";x\r\n\
        4;\"stray;x\r\n\
        5;\"c\";\"x\"\r\n\
        6;5\" disk;x\r\n\
        7;cut";
    let (keys, said) = read("--format CSV --delimiter ; --key {header.user-agent}", log);
    assert_eq!(keys, counts([("a;\"b\"", 1), ("two\r\nlines", 1), ("c", 1), ("5\" disk", 1)]));
    assert_has(&said, ":4: skipped, since it has a quote that is not closed\n");
    assert_has(&said, ":8: skipped, since it has a quote that is not closed\n");
    assert_has(&said, ":11: skipped, since it has fewer columns");
}

#[test]
fn a_missing_header_is_denied_as_the_daemon_would_and_said() {
    let report = report("--key {header.x-api-key}", line("192.0.2.1", 0, "GET /"));
    assert_eq!([&report["denied"], &report["keys"]], [1, 0]);
    assert_has(&report["notes"].to_string(), "No line has header.x-api-key");
    assert_has(&report["notes"].to_string(), "a value that the key needs is missing");
}

#[test]
fn mangled_logs_lose_no_line_uncounted() {
    let mut random = fastrand::Rng::with_seed(5);
    let json =
        r#"{"time": 1772495880.5, "ip": "::1", "request": "GET /a HTTP/1.1", "user_agent": ["b"]}"#;
    let combined = line("192.0.2.1", 0, r#"GET /\x22\"a"#);
    for (format, good) in [("combined", combined.trim_end()), ("jsonl", json)] {
        let mut log = format!("{good}\n").into_bytes();
        for _ in 0..3000 {
            let mut bad = good.as_bytes().to_vec();
            for _ in 0..random.u8(1..4) {
                let (at, byte) =
                    (random.usize(1..bad.len()), random.choice(b"\"\\[]{}x -:/9\xff").unwrap());
                bad.splice(at..bad.len().min(at + random.usize(..6)), [*byte]);
            }
            log.extend(bad.iter().chain(b"\n"));
        }
        let report =
            report(&format!("--format {format} --key {{ip}}{{path}}{{header.user-agent}}"), log);
        assert_eq!(number(&report["requests"]) + number(&report["skipped"]), 3001);
    }
}
