use std::fs;

use limiter_client::{Client, ErrorKind};
use prost::Message;
use tonic::Code;

use crate::support::*;

const USAGE: [&str; 12] = [
    "Settle",
    "Allow",
    "AllowBatch",
    "AllowStream",
    "Charge",
    "Refund",
    "BackOff",
    "ResetKey",
    "GetKey",
    "Renew",
    "Release",
    "ListStrategies",
];

/// Every method of the service, so that a new one cannot be missed.
fn methods() -> Vec<String> {
    let bytes = include_bytes!(concat!(env!("OUT_DIR"), "/descriptor.bin"));
    let files = prost_types::FileDescriptorSet::decode(&bytes[..]).unwrap().file;
    files[0].service[0].method.iter().map(|method| method.name().to_owned()).collect()
}

/// Calls `path` with an empty message.
pub(crate) async fn call(
    daemon: &Daemon,
    path: &str,
    token: Option<&str>,
) -> Result<(), tonic::Status> {
    let (mut grpc, mut request) =
        (tonic::client::Grpc::new(daemon.rpc().0), tonic::Request::new(()));
    if let Some(token) = token {
        request.metadata_mut().insert("authorization", format!("Bearer {token}").parse().unwrap());
    }
    grpc.ready().await.unwrap();
    let codec = tonic_prost::ProstCodec::<(), ()>::default();
    grpc.server_streaming(request, path.parse().unwrap(), codec).await.map(drop)
}

async fn gets_in(daemon: &Daemon, method: &str, token: Option<&str>) -> bool {
    let answer = call(daemon, &format!("/limiter.v1.Limiter/{method}"), token).await;
    !answer.is_err_and(|status| {
        matches!(status.code(), Code::Unauthenticated | Code::PermissionDenied)
    })
}

#[tokio::test]
async fn each_method_needs_its_token() {
    let scratch = Scratch::new();
    let callers = scratch.write("callers", "\u{feff}caller-1\r\n\r\n# old\r\n  caller-2  \r\n");
    let daemon = Daemon::start(&[
        "--token-file",
        &callers,
        "--admin-token-file",
        &scratch.write("admins", "admin-1"),
    ]);
    assert!(methods().len() > USAGE.len());
    for method in methods() {
        for wrong in [None, Some(""), Some("caller"), Some("# old"), Some("admin-11")] {
            assert!(!gets_in(&daemon, &method, wrong).await, "{method} {wrong:?}");
        }
        for caller in ["caller-1", "caller-2"] {
            assert_eq!(
                gets_in(&daemon, &method, Some(caller)).await,
                USAGE.contains(&&*method),
                "{method}"
            );
        }
        assert!(gets_in(&daemon, &method, Some("admin-1")).await, "{method}");
    }
    for open in [
        "/grpc.health.v1.Health/Check",
        "/grpc.reflection.v1.ServerReflection/ServerReflectionInfo",
        "/grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo",
    ] {
        call(&daemon, open, None).await.unwrap();
    }

    daemon.reload("tokens", false, || fs::write(&callers, "\n").unwrap()).await;
    assert!(
        gets_in(&daemon, "Allow", Some("caller-1")).await && !gets_in(&daemon, "Allow", None).await
    );
    daemon.reload("tokens", true, || fs::write(&callers, "caller-3").unwrap()).await;
    assert!(!gets_in(&daemon, "Allow", Some("caller-1")).await);
    assert_eq!(daemon.command(&format!("list-strategies --token-file {callers}")).code, 0);
    assert!(!daemon.log().contains("caller-") && !daemon.log().contains("admin-1"));
}

#[tokio::test]
async fn admin_calls_are_closed_beyond_loopback() {
    let daemon = Daemon::start(&["--listen", "0.0.0.0:0", "--no-auth"]);
    for method in methods().iter().filter(|method| !USAGE.contains(&method.as_str())) {
        let answer = call(&daemon, &format!("/limiter.v1.Limiter/{method}"), Some("any")).await;
        assert_refused(answer, Code::PermissionDenied, "--admin-token-file");
    }
    assert!(daemon.rpc().allow(ask("", "key")).await.allowed());
}

#[tokio::test]
async fn mutual_tls_follows_a_rotation() {
    let (scratch, old, new, clients) =
        (Scratch::new(), Authority::new(), Authority::new(), Authority::new());
    let ((cert, key), identity) = (old.issue(), clients.issue());
    let cert = scratch.write("cert", format!("\u{feff}{}", cert.replace('\n', "\r\n")));
    let (key, client_ca) = (scratch.write("key", key), scratch.write("ca", clients.pem()));
    let daemon =
        Daemon::start(&["--tls-cert", &cert, "--tls-key", &key, "--tls-client-ca", &client_ca]);
    let works = async |trusted: &Authority, identity: Option<&(String, String)>| {
        let builder = Client::builder(&daemon.address).timeout(PATIENCE).tls_ca(trusted.pem());
        let builder =
            identity.into_iter().fold(builder, |it, (cert, key)| it.tls_identity(cert, key));
        builder.connect_lazy().unwrap().allow("key").await.is_ok()
    };
    assert!(works(&old, Some(&identity)).await);
    assert!(!works(&old, None).await && !works(&old, Some(&new.issue())).await);
    assert_eq!(daemon.command("allow key").code, 2);

    let rotated = new.issue();
    daemon.reload("tls", false, || fs::write(&cert, &rotated.0).unwrap()).await;
    assert!(works(&old, Some(&identity)).await);
    daemon.reload("tls", true, || fs::write(&key, &rotated.1).unwrap()).await;
    assert!(works(&new, Some(&identity)).await && !works(&old, Some(&identity)).await);

    let [ca, cert, key] = [("a", new.pem()), ("b", identity.0), ("c", identity.1)]
        .map(|(it, pem)| scratch.write(it, pem));
    assert_eq!(
        daemon.command(&format!("allow key --tls-ca {ca} --tls-cert {cert} --tls-key {key}")).code,
        0
    );
}

#[tokio::test]
async fn a_client_certificate_must_hold_one_of_the_names() {
    let (scratch, authority, stranger) = (Scratch::new(), Authority::new(), Authority::new());
    let (cert, key) = authority.issue();
    let files = [("--tls-cert", cert), ("--tls-key", key), ("--tls-client-ca", authority.pem())]
        .map(|(flag, pem)| format!("{flag}={}", scratch.write(flag, pem)));
    let names = "--tls-client-san=envoy.example.com,10.0.0.1,spiffe://example.com/envoy";
    let daemon = Daemon::start(&[&files[0], &files[1], &files[2], names]);
    for (signer, name, is_let_in) in [
        (&authority, "envoy.example.com", true),
        (&authority, "*.example.com", true),
        (&authority, "10.0.0.1", true),
        (&authority, "spiffe://example.com/envoy", true),
        (&authority, "spiffe://example.com/envoy2", false),
        (&authority, "other.example.com", false),
        (&stranger, "envoy.example.com", false),
    ] {
        let (cert, key) = signer.issue_for(name);
        let builder = Client::builder(&daemon.address).timeout(PATIENCE).tls_ca(authority.pem());
        let client = builder.tls_identity(cert, key).connect_lazy().unwrap();
        assert_eq!(client.allow("key").await.is_ok(), is_let_in, "{name}");
    }
    assert_has(&Daemon::refusal(&[&files[0], &files[1], names]), "--tls-client-ca");
}

#[tokio::test]
async fn a_unix_socket_is_served_and_taken_over_only_when_dead() {
    let scratch = Scratch::new();
    let flags = ["--listen", &format!("unix:{}", scratch.path("socket"))];
    let mut daemon = Daemon::start(&flags);
    assert_has(&Daemon::refusal(&flags), "in use");
    daemon.process.kill();
    let daemon = Daemon::start(&flags);
    assert_eq!(daemon.command("use-strategy fixed-window limit=1 windowSec=9").code, 0);
    daemon.stop().await;
    let gone = Client::connect(flags[1]).await.unwrap_err();
    assert_eq!(gone.kind(), ErrorKind::Unavailable);
    assert!(!fs::exists(scratch.path("socket")).unwrap());
}

#[tokio::test]
async fn callers_can_be_denied_their_own_time() {
    let mut command = limiterd();
    command.env("LIMITERD_NO_CALLER_TIME", "1");
    let daemon = Daemon::start_with(command, &[]);
    let (rpc, timed) = (daemon.rpc(), ask("", "key").at(1.0));
    assert_refused(
        rpc.stub().allow(timed.clone()).await,
        Code::InvalidArgument,
        "--no-caller-time",
    );
    assert_refused(rpc.charge(timed.clone()).await, Code::InvalidArgument, "--no-caller-time");
    let answers = rpc.stream(vec![timed, ask("", "key")]).await;
    assert_eq!([answers[0].reason(), answers[1].reason()], [Reason::Invalid, Reason::Unspecified]);
}
