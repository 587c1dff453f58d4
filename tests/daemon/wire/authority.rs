//! Real clients' own authorities are in `tests/interop/clients`, and Envoy's in `envoy/proxy.rs`.

use std::sync::Arc;

use prost::Message;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

use super::*;

const AUTHORITIES: [&[u8]; 10] = [
    b"outbound|8081||ratelimit.default.svc.cluster.local",
    b"tmp%2Flimiterd.sock",
    b"/var/run/limiterd.sock",
    b"127.0.0.1:1,127.0.0.1:2",
    b"127.0.0.1:1%2C127.0.0.1:2",
    b"[::1",
    b"my cluster",
    b"caf\xe9",
    b"",
    b"localhost:50051",
];

async fn each_is_served(mut stream: impl AsyncRead + AsyncWrite + Unpin) {
    stream.write_all(HELLO).await.unwrap();
    for (authority, number) in AUTHORITIES.into_iter().zip(0..) {
        let (id, message) = (2 * number + 1, framed(&ask("", "key").at(0.0)));
        let call = [headers(id, authority, ALLOW), frame(0, 1, id, &message)];
        stream.write_all(&call.concat()).await.unwrap();
        let answer = loop {
            let mut head = [0; 9];
            stream.read_exact(&mut head).await.unwrap();
            let mut payload = vec![0; u16::from_be_bytes([head[1], head[2]]).into()];
            stream.read_exact(&mut payload).await.unwrap();
            match head[3] {
                0 => break AllowResponse::decode(&payload[5..]).unwrap(),
                3 | 7 => panic!("{} was turned away", authority.escape_ascii()),
                _ => {}
            }
        };
        assert_eq!(answer.remaining, Some(9 - u64::from(number)));
    }
}

#[tokio::test]
async fn any_authority_is_served() {
    let daemon = Daemon::start(&[]);
    each_is_served(send(&daemon, &[]).await).await;
}

#[tokio::test]
async fn any_authority_is_served_over_tls() {
    let (scratch, authority) = (Scratch::new(), Authority::new());
    let (cert, key) = authority.issue();
    let (cert, key) = (scratch.write("cert", cert), scratch.write("key", key));
    let daemon = Daemon::start(&["--tls-cert", &cert, "--tls-key", &key]);
    let mut roots = rustls::RootCertStore::empty();
    roots.add(CertificateDer::from_pem_slice(authority.pem().as_bytes()).unwrap()).unwrap();
    #[expect(deprecated, reason = "ring is the provider that the daemon is built with")]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let config = rustls::ClientConfig::builder_with_provider(provider);
    let config = config.with_safe_default_protocol_versions().unwrap();
    let config = config.with_root_certificates(roots);
    let connector = tokio_rustls::TlsConnector::from(Arc::new(config.with_no_client_auth()));
    let stream = connector.connect("127.0.0.1".try_into().unwrap(), send(&daemon, &[]).await);
    each_is_served(stream.await.unwrap()).await;
}

#[tokio::test]
async fn a_header_block_that_is_broken_or_endless_is_a_protocol_error() {
    let daemon = Daemon::start(&[]);
    let (start, full) = (frame(1, 0, 1, &[0x82]), vec![0x82; 16 << 10]);
    let blocks = [
        frame(1, 4, 1, &[0x41, 0x7f]),
        frame(1, 4 | 8, 1, &[9, 0x82]),
        [start.clone(), frame(6, 0, 0, &[0; 8])].concat(),
        [start.clone(), frame(9, 0, 1, &[]).repeat(8)].concat(),
        [start, frame(9, 0, 1, &full).repeat(4)[..3 * (9 + full.len()) + 9].to_vec()].concat(),
    ];
    for block in blocks {
        let (mut stream, mut said) = (send(&daemon, &[HELLO, &block].concat()).await, Vec::new());
        stream.read_to_end(&mut said).await.unwrap();
        assert!(said.ends_with(&frame(7, 0, 0, &[0, 0, 0, 0, 0, 0, 0, 1])), "{said:?}");
    }
}
