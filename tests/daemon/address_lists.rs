//! `block_files` and `exempt_files`, and the spellings of an address that a list must cover.

use crate::support::*;

const POLICY: &str = "[policies.default]\nstrategy = 'fixed-window'\nconfig = { limit = 1, windowSec = '3650d' }\nkey_type = 'ip'\n";

/// What the lists say of each address.
async fn listed(daemon: &Daemon, addresses: &str) -> String {
    let mut all = Vec::new();
    for address in addresses.split(' ') {
        let answer = daemon.rpc().allow(ask("", address).costing(0)).await;
        all.push(if answer.exempt {
            "exempt"
        } else if answer.reason() == Reason::Blocked {
            "blocked"
        } else {
            "-"
        });
    }
    all.join(" ")
}

async fn comes_to_be(daemon: &Daemon, addresses: &str, expected: &str) {
    eventually(expected, async || listed(daemon, addresses).await == expected).await;
}

#[tokio::test]
async fn lists_are_read_as_they_are_published() {
    let scratch = Scratch::new();
    scratch.write("lists/drop.txt", b"\xef\xbb\xbf; caf\xe9\r\n192.0.2.0/24 ; SBL1\r\n\r\n\t2001:DB8::/32# v6\r\n198.51.100.1\r\n198.51.100.2");
    scratch.write("lists/ours.txt", "198.51.100.1\n198.51.100.2\n192.0.2.9\n");
    let top = "block = ['198.51.100.2']\nblock_files = ['lists/drop.txt']\nexempt_files = ['lists/ours.txt']";
    let daemon =
        Daemon::start(&["--config", &scratch.write("limits.toml", format!("{top}\n{POLICY}"))]);
    assert_eq!(
        listed(&daemon, "192.0.2.1 2001:db8::1 192.0.2.9 198.51.100.1 198.51.100.2 203.0.113.1")
            .await,
        "blocked blocked exempt exempt blocked -"
    );
}

#[tokio::test]
async fn a_list_reloads_and_a_bad_one_keeps_its_last_good_version_and_holds_up_nothing() {
    let scratch = Scratch::new();
    scratch.write("a", "192.0.2.1");
    scratch.write("b", "192.0.2.2");
    let file = scratch.write("limits.toml", format!("{POLICY}block_files = ['a']"));
    let (daemon, all) =
        (Daemon::start(&["--config", &file]), "192.0.2.1 192.0.2.2 192.0.2.3 192.0.2.4");
    scratch.write("limits.toml", format!("{POLICY}block_files = ['a', 'b']"));
    comes_to_be(&daemon, all, "blocked blocked - -").await;
    scratch.write("b", "192.0.2.3");
    comes_to_be(&daemon, all, "blocked - blocked -").await;

    scratch.write("a", "192.0.2.2\n<html>");
    assert_has(
        &daemon.logged("last good version").await,
        "a:2: \"<html>\" is not one address or range",
    );
    std::fs::remove_file(scratch.path("a")).unwrap();
    scratch.write("b", "192.0.2.4");
    comes_to_be(&daemon, all, "blocked - - blocked").await;
    assert_eq!(daemon.metric("reload_failing{file=\"config\"}").await, 1.0);
    scratch.write("a", "");
    daemon.logged("as a failed download leaves it").await;
    assert_eq!(listed(&daemon, all).await, "blocked - - blocked");
    scratch.write("a", "# nobody");
    comes_to_be(&daemon, all, "- - - blocked").await;
    eventually("all is well", async || {
        daemon.metric("reload_failing{file=\"config\"}").await == 0.0
    })
    .await;
}

#[tokio::test]
async fn diff_and_apply_bring_their_lists() {
    let (scratch, daemon) = (Scratch::new(), Daemon::start(&[]));
    let ranges: String =
        (0..30_000).map(|it| format!("10.{}.{}.0/24\n", it / 256, it % 256)).collect();
    let (list, empty) = (scratch.write("list", ranges), scratch.write("empty", ""));
    let text = format!("exempt_files = ['{empty}']\n{POLICY}block_files = ['list']");
    let file = scratch.write("limits.toml", &text);
    assert_eq!(daemon.command(&format!("apply {file}")).code, 0);
    assert_eq!(listed(&daemon, "10.0.0.1 10.117.47.1 10.117.48.1").await, "blocked blocked -");
    assert_eq!(daemon.command(&format!("diff {file}")).code, 0);

    let client = limiter_client::Client::connect(&daemon.address).await.unwrap();
    let unsent = client
        .diff_config("file", format!("block_files = ['{list}']\n{POLICY}"))
        .await
        .unwrap_err();
    assert_has(&unsent.to_string(), "was not sent");
}

#[test]
fn what_would_block_nobody_is_refused_with_its_line() {
    let scratch = Scratch::new();
    scratch.write("list", "# ok\n192.0.2.1-192.0.2.9\n");
    for (text, said) in [
        (
            format!("block = [\"192.0.2.0/24\\r\"]\n{POLICY}"),
            "limits.toml:1: key must be an IP address or a range",
        ),
        (
            format!("\nblock = ['192.0.2.0/24 ; SBL1']\n{POLICY}"),
            "limits.toml:2: key must be an IP address or a range",
        ),
        (
            format!("block_files = ['list']\n{POLICY}"),
            "list:2: \"192.0.2.1-192.0.2.9\" is not one address or range",
        ),
        (format!("block_files = ['none']\n{POLICY}"), "cannot read"),
        (
            POLICY.replace("key_type = 'ip'", "block_files = ['list']"),
            "block_files needs key_type to be ip",
        ),
    ] {
        let checked = run(&["check", &scratch.write("limits.toml", text)]);
        assert_eq!(checked.code, 2);
        assert_has(&checked.err, said);
    }
}

#[tokio::test]
async fn an_ipv4_client_is_itself_behind_a_translator() {
    let (scratch, lists) =
        (Scratch::new(), "block = ['203.0.113.0/24', '2002::/16']\nexempt = ['192.0.2.9']");
    let daemon =
        Daemon::start(&["--config", &scratch.write("limits.toml", format!("{lists}\n{POLICY}"))]);
    for (address, is_allowed) in
        [("64:ff9b::192.0.2.1", true), ("64:ff9b::198.51.100.1", true), ("192.0.2.1", false)]
    {
        assert_eq!(daemon.rpc().allow(ask("", address)).await.allowed(), is_allowed, "{address}");
    }
    assert_eq!(
        listed(&daemon, "64:ff9b::203.0.113.7 2002:c000:201::1 2002:c000:209::1").await,
        "blocked blocked exempt"
    );
}
