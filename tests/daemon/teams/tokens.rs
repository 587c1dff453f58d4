//! The tokens file, the command that makes a token, and what the daemon says of refusals.

use tonic::Code;

use super::*;

#[tokio::test]
async fn a_new_token_works_and_its_secret_is_in_no_file_and_no_log() {
    let platform = Platform::start(&[]);
    let made = run(&["token", "ci.bot", "--role", "OPERATE", "--policies", "ml/*,other"]);
    let secret = made.err.lines().last().unwrap();
    assert!(secret.len() > 32 && !made.out.contains(secret), "{}", made.out);
    assert_ne!(run(&["token", "ci.bot", "--role", "use", "--policies", "a"]).err, made.err);

    let text =
        format!("\u{feff}{}{}", Platform::tokens().trim_end(), made.out).replace('\n', "\r\n");
    platform
        .daemon
        .reload("tokens", true, || _ = platform.scratch.write("tokens.toml", text))
        .await;
    let file = platform.scratch.write("secret", &made.err);
    assert_eq!(
        platform.daemon.command(&format!("block k --policy ml/api --token-file {file}")).code,
        0
    );
    assert_has(&platform.daemon.logged("SetAccess ml/api").await, "token=ci.bot");
    assert!(!platform.daemon.log().contains(secret));
    for bad in [
        "a b --role use --policies a",
        "a --role root --policies a",
        "a --role use --policies *a",
        "a --role use",
    ] {
        let refused = run(&["token"].into_iter().chain(bad.split(' ')).collect::<Vec<_>>());
        assert_eq!((refused.code, &*refused.out), (2, ""), "{bad}");
    }
}

#[test]
fn a_bad_tokens_file_is_refused_by_its_line_and_never_quoted() {
    let (scratch, good) = (Scratch::new(), token("a", "use", "ml/*"));
    let hash = good.split('\'').nth(1).unwrap();
    for (text, problem) in [
        ("hunter2\n".into(), "each token is a table"),
        (good.replace('\n', "\r"), ":1: carriage return must be followed by newline"),
        ("# old\n'x' hunter2\n".into(), ":2: this is not valid TOML"),
        ("hunter2 = 1\n".into(), ":1: each token is a table"),
        (format!("{good}hunter2 = 1\n"), ":6: a token is a table that has only sha256"),
        (good.replace(hash, "hunter2"), ":2: sha256 must be the secret's SHA-256"),
        (good.replace("'use'", "'hunter2'"), ":3: role must be use, read, operate or admin"),
        (
            good.replace("'ml/*'", "'*hunter2'"),
            ":4: each policy must be a name, or a prefix and one *",
        ),
        (good.replace("role = 'use'", ""), ":1: role is missing"),
        (
            good.clone() + &good.replace("tokens.a", "tokens.b"),
            ":6: an earlier token has the same sha256",
        ),
        (
            good.replace(hash, "e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855"),
            "an empty secret",
        ),
        ("\n".into(), "is empty"),
    ] {
        let log = Daemon::refusal(&["--tokens", &scratch.write("tokens.toml", text)]);
        assert_has(&log, problem);
        assert!(!log.contains("hunter2"), "{log}");
    }
}

#[tokio::test]
async fn an_open_stream_ends_when_its_token_goes_or_changes_and_only_then() {
    let platform = Platform::start(&[]);
    let raw = Raw::to(&platform.daemon).await;
    let open = async |token: &str| {
        let header = format!("Bearer secret-of-{token}");
        raw.open(ALLOW_STREAM, &[("authorization", &header)])
            .await
            .send(framed(&ask("ml/api", "key")))
    };
    let (removed, narrowed, kept) =
        (open("ml-use").await, open("all-use").await, open("ml-admin").await);
    let is_counted =
        async || platform.says("ml-use", "allow key --policy ml/api --cost 0").contains("2 of 5");
    eventually("all three are open", is_counted).await;

    let write = |text: String| _ = platform.scratch.write("tokens.toml", text);
    platform.daemon.reload("tokens", false, || write("[tokens".into())).await;
    platform.says("ml-use", "list-strategies");
    write(token("all-use", "use", "rival/*") + &token("ml-admin", "admin", "ml/*"));
    let is_refused = async || {
        platform.call("ml-use", ALLOW, &[]).await.status().unwrap_err().code()
            == Code::Unauthenticated
    };
    within_a_second("the token stopped working", is_refused).await;

    let (removed, narrowed) = (removed.outcome().await, narrowed.outcome().await);
    assert_refused(removed.status(), Code::Unauthenticated, "removed");
    assert_refused(narrowed.status(), Code::Unavailable, "changed");
    assert!(narrowed.trailers.contains_key("limiterd-resumable"));
    assert_eq!(removed.messages::<AllowResponse>().len(), 1);
    let kept = kept.send(framed(&ask("ml/api", "key"))).finish().outcome().await;
    assert_eq!((kept.status().is_ok(), kept.messages::<AllowResponse>().len()), (true, 2));

    platform.daemon.reload("tokens", true, || write("# nobody".into())).await;
    assert_has(&platform.run("ml-admin", "list-strategies").err, "is not known");
}

#[tokio::test]
async fn each_call_on_one_connection_goes_by_its_own_token() {
    let platform = Platform::start(&[]);
    let (raw, body) = (Raw::to(&platform.daemon).await, framed(&ask("rival/api", "key")));
    let code = async |token: &str| {
        let outcome = raw
            .call(ALLOW, &[("authorization", &format!("Bearer secret-of-{token}"))], &body)
            .await;
        outcome.status().err().map(|it| it.code())
    };
    for wrong in ["all-us", "all-usee", "all-usa"] {
        assert_eq!([code("all-use").await, code(wrong).await], [None, Some(Code::Unauthenticated)]);
    }
    assert_eq!([code("ml-use").await, code("all-use").await], [Some(Code::PermissionDenied), None]);
    platform
        .daemon
        .reload("tokens", true, || _ = platform.scratch.write("tokens.toml", "# none"))
        .await;
    assert_eq!(code("all-use").await, Some(Code::Unauthenticated));
}

#[tokio::test]
async fn every_refusal_is_counted_and_few_are_logged() {
    let platform = Platform::start(&[]);
    let (started, rpc) = (std::time::Instant::now(), platform.daemon.rpc());
    for _ in 0..300 {
        assert_refused(
            rpc.stub().allow(ask("ml/api", "k")).await,
            Code::Unauthenticated,
            "none came",
        );
    }
    platform.run("hunter2", "allow k --policy ml/api");
    platform.run("ml-read", "allow k --policy ml/api");
    platform.run("ml-use", "allow k --policy rival/api");
    platform.run("ml-use", "charge k --policy ml/absent");
    for (reason, count) in
        [("no_token", 300.0), ("unknown_token", 1.0), ("role", 1.0), ("scope", 1.0)]
    {
        assert_eq!(platform.failures(reason).await, count);
        assert_has(&platform.daemon.logged(reason).await, "by=\"127.0.0.1:");
    }
    let log = platform.daemon.log();
    assert_has(
        &log,
        "Allow needs an admin token, or one with the role use, and the token ml-read has the role read",
    );
    assert!(log.matches("no_token").count() as u64 <= 1 + started.elapsed().as_secs());
    assert!(!log.contains("hunter2") && !log.contains("secret-of"), "{log}");
    assert_eq!(
        platform.daemon.metric("refused_requests_total{reason=\"unknown_policy\"}").await,
        1.0
    );
}

#[test]
fn a_daemon_that_is_open_to_the_network_does_not_start() {
    let (scratch, authority) = (Scratch::new(), Authority::new());
    let file = |flag: &str, text: String| format!("{flag}={}", scratch.write(flag, text));
    let ((cert, key), admins) = (authority.issue(), file("--admin-token-file", "a".into()));
    let (cert, key) = (file("--tls-cert", cert), file("--tls-key", key));
    let (tokens, callers) =
        (file("--tokens", Platform::tokens()), file("--token-file", "b".into()));
    let client_ca = file("--tls-client-ca", authority.pem());
    for port in ["--listen=0.0.0.0:0", "--http-listen=:0"] {
        for flags in [&[][..], &[&*admins], &[&cert, &key]] {
            let log = Daemon::refusal(&[flags, &[port]].concat());
            assert!(log.contains("--tokens") && log.contains("--no-auth"), "{log}");
        }
        for flags in [&["--no-auth"][..], &[&tokens], &[&callers], &[&cert, &key, &client_ca]] {
            Daemon::start(&[flags, &[port]].concat());
        }
    }
    let daemon = Daemon::start(&["--no-auth", &tokens]);
    assert_has(&daemon.command("allow key").err, "needs a token");
}
