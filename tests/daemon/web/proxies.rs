//! The configs in `examples/proxies` under the real proxies, with only their ports changed.

use std::process::{Command, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use axum::body::Body;
use http::{StatusCode, Uri};
use tokio::net::{TcpListener, TcpStream};

use super::*;

struct Proxy {
    command: &'static str,
    /// The text whose removal makes it fail closed, from the first of these to the second, and its status then.
    fail_open: Option<(&'static str, &'static str)>,
    closed_status: u16,
}

const NGINX: Proxy = Proxy {
    command: "nginx|-p|.|-e|stderr|-c|nginx.conf|-g|daemon off; master_process off;",
    fail_open: Some(("error_page 502", "\n")),
    closed_status: 500,
};
const CADDY: Proxy =
    Proxy { command: "caddy|run", fail_open: Some(("handle_errors", "\n}")), closed_status: 502 };
const TRAEFIK: Proxy =
    Proxy { command: "traefik|--configFile=traefik.yaml", fail_open: None, closed_status: 500 };

const ENVOY: Proxy = Proxy {
    command: "envoy|-c|envoy.yaml|--disable-hot-restart|--concurrency|1|-l|error",
    fail_open: Some(("failure_mode_allow", "\n")),
    closed_status: 502,
};

struct Site {
    daemon: Daemon,
    address: String,
    /// How many requests have reached the application.
    reached: Arc<AtomicUsize>,
    _proxy: Process,
    scratch: Scratch,
}

impl Site {
    async fn start(proxy: &Proxy, flags: &[&str], edit: impl Fn(String) -> String) -> Self {
        Self::start_asking(proxy, flags, edit, None).await
    }

    /// The proxy asks the address `asked`, if that is not the daemon's HTTP address.
    async fn start_asking(
        proxy: &Proxy,
        flags: &[&str],
        edit: impl Fn(String) -> String,
        asked: Option<&str>,
    ) -> Self {
        let mut command = limiterd();
        command.env("LIMITERD_CONFIG", "examples/proxies/limits.toml");
        let daemon = Daemon::start_with(command, &[&HTTP[..], flags].concat());
        let asked = asked.unwrap_or(&daemon.http).to_owned();
        let (listener, reached) =
            (TcpListener::bind("127.0.0.1:0").await.unwrap(), Arc::<AtomicUsize>::default());
        let (application, port, scratch) =
            (listener.local_addr().unwrap(), free_port(), Scratch::new());
        let count = reached.clone();
        let answer = async move |uri: Uri, headers: http::HeaderMap, body: Body| {
            assert!(
                !format!("{headers:?}").contains("your-secret"),
                "the application got the token"
            );
            count.fetch_add(1, Relaxed);
            let status = uri
                .path()
                .strip_prefix("/status/")
                .map_or(StatusCode::OK, |it| it.parse().unwrap());
            (
                status,
                [("x-path", uri.path().to_owned())],
                format!("{} bytes", axum::body::to_bytes(body, usize::MAX).await.unwrap().len()),
            )
        };
        tokio::spawn(axum::serve(listener, axum::Router::new().fallback(answer)).into_future());
        let port_of =
            |address: &str| format!("port_value: {} ", address.rsplit(':').next().unwrap());
        for file in std::fs::read_dir("examples/proxies").unwrap().flatten() {
            let text = std::fs::read_to_string(file.path())
                .unwrap()
                .replace(&port_of("8000"), &port_of(&port.to_string()))
                .replace(&port_of("8080"), &port_of(&asked))
                .replace(&port_of("3000"), &port_of(&application.to_string()))
                .replace(":8000", &format!(":{port}"))
                .replace("127.0.0.1:8080", &asked)
                .replace("127.0.0.1:3000", &application.to_string());
            scratch.write(file.file_name().to_str().unwrap(), edit(text));
        }
        let mut words = proxy.command.split('|');
        let mut command = Command::new(words.next().unwrap());
        command.args(words).current_dir(scratch.path("")).env_clear().env("HOME", scratch.path(""));
        command.env("PATH", std::env::var_os("PATH").unwrap());
        let process = Process::spawn(
            command
                .stdout(Stdio::null())
                .stderr(std::fs::File::create(scratch.path("log")).unwrap()),
        );
        let site = Self {
            daemon,
            address: format!("127.0.0.1:{port}"),
            reached,
            _proxy: process,
            scratch,
        };
        eventually("it listens", async || TcpStream::connect(&site.address).await.is_ok()).await;
        // Traefik listens before it has its routes.
        eventually("it has its routes", async || site.send("GET /", "", "").await.status != 404)
            .await;
        site
    }

    async fn send(&self, start: &str, headers: impl AsRef<[u8]>, body: impl AsRef<[u8]>) -> Reply {
        Web::to(&self.address).await.exchange(&request(start, headers, body)).await
    }

    /// Asserts that a request counts once under `per-address`.
    async fn counted(&self, start: &str, headers: &str, body: impl AsRef<[u8]>) -> Reply {
        // Envoy reports a client on loopback under the machine's own address.
        let total = async || self.daemon.rpc().used("per-address").await.values().sum::<u64>();
        let (before, reply) = (total().await, self.send(start, headers, body).await);
        assert_eq!(total().await, before + 1, "{start}: {reply:?}");
        reply
    }
}

impl Drop for Site {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!(
                "the proxy's log:\n{}",
                std::fs::read_to_string(self.scratch.path("log")).unwrap()
            );
        }
    }
}

async fn it_limits(proxy: &Proxy) {
    let site = Site::start(proxy, &[], |config| config).await;
    assert_eq!(site.counted("GET /a?b=c", "", "").await.text(), "0 bytes");
    assert_eq!(site.counted("POST /upload", "", vec![b'x'; 5 << 20]).await.text(), "5242880 bytes");
    let own = site.counted("GET /status/403", "", "").await;
    assert_eq!((own.status, own.text(), own.header("retry-after")), (403, "0 bytes", ""));

    let cookies = format!("cookie: c={}", "c".repeat(30 << 10));
    for (start, headers) in
        [("POST /login", ""), ("POST /login?next=/", &*cookies), ("POST //%6Cogin", "")]
    {
        assert_eq!(site.counted(start, headers, "password").await.status, 200);
    }
    let reached = site.reached.load(Relaxed);
    for headers in [
        "",
        &cookies,
        "x-forwarded-for: 192.0.2.1\nx-real-ip: 192.0.2.1",
        "x-forwarded-uri: /\nx-forwarded-method: GET\nx-forwarded-host: other",
        "connection: x-forwarded-for, x-forwarded-uri, x-forwarded-method",
        "connection: upgrade\nupgrade: h2c",
    ] {
        let denied = site.send("POST /login?a={b}", headers, "password").await;
        // Envoy refuses to drop its own headers.
        if denied.status == 400 && headers.starts_with("connection: x-forwarded") {
            continue;
        }
        assert_eq!(
            (denied.status, denied.header("x-ratelimit-remaining")),
            (429, "0"),
            "{headers:.80}"
        );
        assert!((800..=900).contains(&denied.header("retry-after").parse().unwrap()));
        assert_has(denied.header("ratelimit"), "\"login\";r=0;t=");
        assert_has(denied.header("ratelimit-policy"), "\"login\";q=3;w=900");
    }
    for target in ["/;/login", "/x/..;/login", "/LOGIN/"] {
        assert_eq!(
            site.send(&format!("POST {target}"), "", "password").await.status,
            429,
            "{target}"
        );
    }
    // Envoy puts this into the check's own URL, where it is not valid.
    assert!(matches!(site.send("POST /login?a=<b>", "", "password").await.status, 400 | 429));
    let readable = site.send("POST /login", "origin: https://app.example", "password").await;
    assert_eq!(readable.header("access-control-allow-origin"), "*");
    assert_has(readable.header("access-control-expose-headers"), "retry-after");
    // Headers that limiterd refuses are not taken for its being down.
    let oversized =
        ["a", "b", "c", "d"].map(|name| format!("{name}: {}\n", "x".repeat(30 << 10))).concat();
    for headers in [&*oversized, &"h: v\n".repeat(1001), "x-api-key: a\nx-api-key: b", "h: \x01"] {
        assert!(site.send("GET /", headers, "").await.status >= 400, "{headers:.80}");
    }

    let abc = "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad";
    site.daemon.rpc().allow(ask("plan", abc).costing(50)).await;
    let denied = site.send("GET /", "x-api-key: abc\nx-plan: pro", "").await;
    assert_eq!((denied.status, denied.header("x-ratelimit-limit")), (429, "50"));
    assert_eq!(site.reached.load(Relaxed), reached);
    // nginx drops such a header, so that the application does not get it either.
    let underscored = site.send("GET /", "X_Api_Key: abc\nX_Plan: pro", "").await;
    assert_eq!(
        (underscored.status, underscored.text() == "0 bytes"),
        if proxy.command == NGINX.command { (200, true) } else { (429, false) }
    );
    // Traefik merges the slashes, for the application too.
    let doubled = site.send("POST //x/login", "", "password").await;
    assert!(doubled.status == 429 || doubled.header("x-path") == "/x/login", "{doubled:?}");
    assert_eq!(site.send("POST /login-help", "", "").await.status, 200);
}

async fn only_an_outage_lets_requests_pass(proxy: &Proxy) {
    let tokens = Scratch::new();
    let without_token =
        Site::start(proxy, &["--token-file", &tokens.write("tokens", "secret")], |it| it).await;
    assert_eq!(without_token.send("GET /", "", "").await.status, 401);
    assert_eq!(without_token.reached.load(Relaxed), 0);
    let with_token =
        Site::start(proxy, &["--token-file", &tokens.write("own", "your-secret")], |it| it).await;
    assert_eq!(with_token.send("GET /", "x-limiterd-token: theirs", "").await.status, 200);

    if proxy.fail_open.is_some() {
        let mut open = Site::start(proxy, &[], |config| config).await;
        // The application's own failure is not limiterd's, so it is not asked twice.
        let before = open.reached.load(Relaxed);
        assert_eq!(open.counted("GET /status/502", "", "").await.status, 502);
        assert_eq!(open.reached.load(Relaxed), before + 1);
        open.daemon.process.freeze().await;
        assert_eq!(open.send("GET /", "", "").await.status, 200);
        open.daemon.process.kill();
        assert_eq!(open.send("POST /login", "", "password").await.text(), "8 bytes");
    }
    let mut closed = Site::start(proxy, &[], |mut config| {
        if let Some((from, to)) = proxy.fail_open
            && let Some(start) = config.find(from)
        {
            config.replace_range(start..start + config[start..].find(to).unwrap(), "");
        }
        config
    })
    .await;
    closed.daemon.process.kill();
    assert_eq!(closed.send("GET /", "", "").await.status, proxy.closed_status);
}

macro_rules! under {
    ($($name:ident: $proxy:expr, $needs:literal;)+) => {$(
        mod $name {
            use super::*;

            #[tokio::test]
            #[ignore = $needs]
            async fn limits_its_end_users() {
                it_limits(&$proxy).await;
            }

            #[tokio::test]
            #[ignore = $needs]
            async fn does_as_it_says_when_limiterd_is_down() {
                only_an_outage_lets_requests_pass(&$proxy).await;
            }
        }
    )+};
}

under! {
    nginx: NGINX, "needs nginx";
    caddy: CADDY, "needs caddy";
    traefik: TRAEFIK, "needs traefik";
    envoy: ENVOY, "needs envoy";
}

#[tokio::test]
#[ignore = "needs nginx"]
async fn nginx_counts_once_across_its_own_redirects() {
    let site = Site::start(&NGINX, &[], |config| config).await;
    site.scratch.write("www/docs/index.html", "index");
    site.scratch.write("www/unlisted/file", "file");
    site.daemon.rpc().reset("per-address", "127.0.0.1").await.unwrap();
    for (path, status, left) in [
        ("/docs/", 200, "99"),
        ("/unlisted/file", 200, "98"),
        ("/none", 200, "97"),
        ("/unlisted/", 403, "96"),
    ] {
        let reply = site.counted(&format!("GET {path}"), "", "").await;
        assert_eq!((reply.status, reply.header("x-ratelimit-remaining")), (status, left), "{path}");
    }
    assert_eq!(site.send("GET /.limiterd", "", "").await.status, 404);

    let unknown_check =
        Site::start(&NGINX, &[], |config| config.replace("/check/site", "/check/nope")).await;
    assert_eq!(unknown_check.send("GET /", "", "").await.status, 500);
}

/// The example, made to send what ingress-nginx's template does.
#[tokio::test]
#[ignore = "needs nginx"]
async fn the_headers_of_ingress_nginx_limit_with_or_without_being_named() {
    for setting in ["", "proxy = 'ingress-nginx'"] {
        let limits = include_str!("../../../examples/proxies/limits.toml")
            .replace("proxy = \"x-forwarded\"", setting);
        let (scratch, edit) = (Scratch::new(), |config: String| {
            config
                .replace("X-Forwarded-Method ", "X-Original-Method ")
                .replace("X-Forwarded-Uri $", "X-Original-URL $scheme://$http_host$")
        });
        let site =
            Site::start(&NGINX, &["--config", &scratch.write("limits.toml", limits)], edit).await;
        for status in [200, 200, 200, 429] {
            assert_eq!(
                site.send("POST /login", "x-forwarded-method: GET\nx-forwarded-uri: /", "")
                    .await
                    .status,
                status
            );
        }
        assert_eq!(site.send("GET /", "", "").await.status, 200);
    }
}

#[tokio::test]
#[ignore = "needs nginx, caddy, traefik and envoy"]
async fn a_proxy_that_asks_the_grpc_port_lets_nothing_pass() {
    let other = Daemon::start(&[]);
    for proxy in [NGINX, CADDY, TRAEFIK, ENVOY] {
        let site = Site::start_asking(&proxy, &[], |it| it, Some(&other.address)).await;
        assert!(site.send("POST /login", "", "").await.status >= 400);
        site.send("POST /login", "content-type: application/grpc", "").await;
        assert_eq!(site.reached.load(Relaxed), 0, "{}", proxy.command);
    }
}
