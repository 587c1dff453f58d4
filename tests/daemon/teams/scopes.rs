//! A token's scope by each API, and in each list.

use tonic::Code;

use super::*;

#[tokio::test]
async fn one_foreign_item_refuses_a_batch_and_ends_a_stream() {
    let platform = Platform::start(&[]);
    let requests = ["ml/api", "ml/api", "rival/api", "ml/api"].map(|it| ask(it, "key")).to_vec();
    for all_or_nothing in [false, true] {
        let batch = pb::AllowBatchRequest {
            requests: requests.clone(),
            all_or_nothing,
            ..Default::default()
        };
        let outcome = platform.call("ml-use", ALLOW_BATCH, &framed(&batch)).await;
        assert_refused(outcome.status(), Code::PermissionDenied, "rival/api");
    }
    let stream = requests.iter().flat_map(framed).collect::<Vec<_>>();
    let outcome = platform.call("ml-use", ALLOW_STREAM, &stream).await;
    assert_refused(outcome.status(), Code::PermissionDenied, "rival/api");
    let left: Vec<_> =
        outcome.messages::<AllowResponse>().iter().map(|it| it.remaining()).collect();
    assert_eq!(left, [4, 3]);
    assert_has(&platform.says("all-use", "allow key --policy ml/api --cost 0"), "3 of 5");
    assert_has(&platform.says("all-use", "allow key --policy rival/api --cost 0"), "5 of 5");
    assert_has(&platform.run("ml-use", "allow key").err, "not for the policy \"default\"");
    assert_eq!(platform.failures("scope").await, 4.0);
}

#[tokio::test]
async fn json_checks_and_envoy_keep_to_the_scope() {
    let platform = Platform::start(&[]);
    let post = async |token: &str, path: &str, body: String| {
        platform
            .daemon
            .post(path, &format!("{JSON}\nauthorization: Bearer secret-of-{token}"), body)
            .await
    };
    for (token, team, status) in
        [("ml-use", "ml", 200), ("ml-use", "rival", 403), ("ml-read", "ml", 403)]
    {
        let answer = post(token, ALLOW, format!(r#"{{"policy": "{team}/api", "key": "k"}}"#)).await;
        assert_eq!(
            (answer.status, answer.json()["code"] == "permission_denied"),
            (status, status == 403)
        );
        let body = format!(
            r#"{{"domain": "{team}/edge", "descriptors": [{{"entries": [{{"key": "user"}}]}}]}}"#
        );
        assert_eq!(post(token, "/json", body).await.status, status);
    }

    let check = async |token: &str, name: &str| {
        let headers = format!(
            "x-limiterd-token: secret-of-{token}\nx-forwarded-for: 192.0.2.1\nx-forwarded-uri: /free"
        );
        let answer = platform.daemon.check(name, headers).await;
        (answer.status, answer.text().to_owned())
    };
    for (name, status) in
        [("ml/site", 200), ("ml/api", 200), ("ml/absent", 404), ("rival/site", 403)]
    {
        assert_eq!(check("ml-use", name).await.0, status, "{name}");
    }
    for name in ["rival/api", "rival/absent", "absent"] {
        assert_eq!(check("ml-use", name).await, check("ml-use", "rival/site").await, "{name}");
    }
    assert_eq!(
        [check("ml-operate", "ml/site").await.0, check("nobody", "ml/site").await.0],
        [403, 401]
    );
}

#[tokio::test]
async fn no_list_shows_another_team() {
    let platform = Platform::start(&[]);
    for team in ["ml", "rival"] {
        for line in [
            "allow-batch a b c d",
            "allow a --cost 9",
            "set-override a limit=7",
            "block b --for 1h",
        ] {
            platform.run("all-admin", &format!("{line} --policy {team}/api"));
        }
        let body = format!(
            r#"{{"domain": "{team}/edge", "hits_addend": 2, "descriptors": [{{"entries": [{{"key": "user"}}]}}]}}"#
        );
        let headers = "authorization: Bearer secret-of-all-use";
        assert_eq!(platform.daemon.post("/json", headers, body).await.status, 429);
    }
    platform.says("all-operate", "block rival --policy *");
    for line in [
        "list-policies",
        "list-overrides",
        "list-access",
        "keys",
        "inspect a",
        "top",
        "export",
        "status",
        "list-timed",
    ] {
        let own = platform.says("ml-read", line);
        assert!(own.contains("ml/api") && !own.contains("rival"), "{line}: {own}");
        assert_has(&platform.says("all-read", line), "rival/api");
    }
    assert_has(&platform.says("ml-read", "top"), "envoy@ml/edge/");
    assert_has(&platform.says("ml-read", "list-timed"), "set by \"all-admin\"");
    assert_eq!(platform.failures("scope").await, 0.0);
    for line in ["list-access --policy *", "block x --policy *", "delete-access rival --policy *"] {
        assert_has(&platform.run("ml-admin", line).err, "needs policies = [\"*\"]");
    }

    let (mut request, mut listed) =
        (pb::ListKeysRequest { policy: "*".into(), page_size: 1, ..Default::default() }, 0);
    while listed == 0 || !request.page_token.is_empty() {
        let outcome =
            platform.call("ml-read", "/limiter.v1.Limiter/ListKeys", &framed(&request)).await;
        let page = outcome.messages::<pb::ListKeysResponse>().remove(0);
        let token = data_encoding::BASE64URL_NOPAD.decode(page.next_page_token.as_bytes()).unwrap();
        assert!(!format!("{page:?}{}", String::from_utf8_lossy(&token)).contains("rival"));
        (request.page_token, listed) = (page.next_page_token, listed + page.keys.len());
    }
    assert_eq!(listed, 4);
}

/// One file for all can tie two teams together, which a team's own cannot.
#[tokio::test]
async fn what_a_shared_file_ties_to_another_team_stays_hidden() {
    let scratch = Scratch::new();
    let shared = "[checks.'ml/both']\nlimits = [{ policy = 'ml/api', key = '{ip}' }, { policy = 'rival/api', key = '{ip}' }]\n";
    let file =
        [&policy("ml/api", 5), "renamed_from = 'rival/old'\n", &policy("rival/api", 5), shared]
            .concat();
    let (config, tokens) =
        (scratch.write("all.toml", file), scratch.write("tokens.toml", Platform::tokens()));
    let daemon = Daemon::start(&["--config", &config, "--tokens", &tokens, HTTP[0], HTTP[1]]);
    let platform = Platform { daemon, scratch };
    platform.scratch.write("ml.toml", policy("api", 6));
    for line in ["export", "diff ~/ml.toml", "apply ~/ml.toml"] {
        let out = platform.run("ml-admin", line).out;
        assert!(
            out.contains("ml/api") && !out.contains("rival") && !out.contains("both"),
            "{line}: {out}"
        );
    }
    assert_has(&platform.says("all-read", "export"), "ml/both");
    assert_eq!(
        platform.daemon.check("ml/both", "x-limiterd-token: secret-of-ml-use").await.status,
        403
    );
    platform.scratch.write("ml.toml", policy("api", 6) + &check("both", "api"));
    assert_has(&platform.run("ml-admin", "apply ~/ml.toml").err, "not for the check \"ml/both\"");
}

#[tokio::test]
async fn a_policy_that_was_handed_to_another_team_cannot_be_taken_back() {
    for (line, text) in [
        ("undo --policy ml/old", String::new()),
        ("use-strategy fixed-window limit=5 windowSec=315360000 --policy ml/old", String::new()),
        ("apply ~/ml.toml", policy("old", 5)),
        ("apply ~/ml.toml", policy("new", 5) + "renamed_from = 'old'"),
    ] {
        let scratch = Scratch::new();
        let (config, tokens) = (
            scratch.write("all.toml", policy("ml/old", 5)),
            scratch.write("tokens.toml", Platform::tokens()),
        );
        let platform = Platform {
            daemon: Daemon::start(&["--config", &config, "--tokens", &tokens]),
            scratch,
        };
        let handed_over = policy("rival/api", 5) + "renamed_from = 'ml/old'";
        platform.daemon.reload("config", true, || fs::write(&config, handed_over).unwrap()).await;
        platform.scratch.write("ml.toml", text);
        for line in [line, "allow key --policy ml/old", "allow key --policy ml/new"] {
            platform.run("ml-admin", line);
        }
        assert_eq!(
            platform.says("all-use", "allow key --policy rival/api"),
            "allowed: 4 of 5 left\n",
            "{line}"
        );
    }
}
