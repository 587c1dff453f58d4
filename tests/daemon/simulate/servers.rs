//! The logs that real servers write of the same requests.

use std::fs::File;
use std::process::Command;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use super::*;

struct Server {
    command: &'static str,
    /// The file `server.conf`. It has the server write `access.log`, and listen on PORT.
    config: String,
    format: &'static str,
    /// Whether it logs what is not HTTP.
    logs_junk: bool,
}

const AGENT: &str = r#"a "quoted"\agent"#;

async fn it_reads(server: Server) {
    let (scratch, port) = (Scratch::new(), free_port());
    let config = server.config.replace("PORT", &port.to_string());
    scratch.write("server.conf", &config);
    scratch.write("server.yaml", &config);
    let mut words = server.command.split('|');
    let mut command = Command::new(words.next().unwrap());
    command.args(words).current_dir(scratch.path("")).env_clear().env("HOME", scratch.path(""));
    command.env("PATH", std::env::var_os("PATH").unwrap()).env("TZ", "XXX-5:30");
    let _process = Process::spawn(command.stderr(File::create(scratch.path("errors")).unwrap()));
    let (address, log) = (format!("127.0.0.1:{port}"), scratch.path("access.log"));
    // Traefik listens before it logs. It leaves its pings out of the log.
    let is_ready = async || match config.contains("ping:") {
        true => http_get(&address, "/ping", "").await.starts_with("HTTP/1.1 200"),
        false => TcpStream::connect(&address).await.is_ok(),
    };
    eventually("it is ready", is_ready).await;

    let started = Timestamp::now().as_second() as u64;
    if server.logs_junk {
        let mut junk = TcpStream::connect(&address).await.unwrap();
        junk.write_all(b"\x16\x03\x01\x02\x00\"\xfc\x03\r\n\r\n").await.unwrap();
        _ = junk.read_to_end(&mut Vec::new()).await;
    }
    for path in ["/a?b=c", "/%41/", "/a", "/say\"hi", "/caf%C3%A9"] {
        assert_has(&http_get(&address, path, format!("user-agent: {AGENT}\r\n")).await, "HTTP/1.1");
    }
    let lines = 5 + u64::from(server.logs_junk);
    let is_written = async || {
        std::fs::read(&log).unwrap().iter().filter(|it| **it == b'\n').count() as u64 == lines
    };
    eventually("it logged them all", is_written).await;

    let read =
        |key| report(&format!("{log} --format {} {DENY_ALL} --key {key}", server.format), "");
    let by_address = read("{ip}");
    assert_eq!(denials(&by_address), counts([("127.0.0.1", lines)]));
    assert!(number(&by_address["timeline"][0]["start_sec"]).abs_diff(started) < PATIENCE.as_secs());
    let by_path = read("{method}{path}");
    assert_eq!(denials(&by_path), counts([("GET|/a", 3), ("GET|/say\"hi", 1), ("GET|/café", 1)]));
    assert_eq!(by_path["skipped"], u64::from(server.logs_junk));
    assert_eq!(denials(&read("{header.user-agent}")), counts([(AGENT, 5)]));
}

fn nginx(log_format: &str, name: &str, format: &'static str) -> Server {
    let temporary = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
        .map(|it| format!("{it}_temp_path tmp;"))
        .concat();
    let config = format!(
        "pid pid; events {{}} http {{ {temporary} {log_format} access_log access.log {name}; \
         server {{ listen 127.0.0.1:PORT; return 200; }} }}"
    );
    let command = "nginx|-p|.|-e|stderr|-c|server.conf|-g|daemon off; master_process off;";
    Server { command, config, format, logs_junk: true }
}

fn traefik(log_format: &str, format: &'static str) -> Server {
    let config = format!(
        "global: {{ checkNewVersion: false, sendAnonymousUsage: false }}\n\
         entryPoints: {{ web: {{ address: '127.0.0.1:PORT' }} }}\n\
         ping: {{ entryPoint: web }}\n\
         accessLog: {{ filePath: access.log, {log_format} \
           fields: {{ headers: {{ names: {{ User-Agent: keep }} }} }} }}"
    );
    Server { command: "traefik|--configFile=server.yaml", config, format, logs_junk: false }
}

#[tokio::test]
#[ignore = "needs nginx"]
async fn nginx_in_its_default_format_and_in_json() {
    it_reads(nginx("", "", "combined")).await;
    // The manual's format, so that it is known to work.
    let manual = include_str!("../../../docs/simulate.md");
    let (log_format, _) =
        manual.split_once("```nginx\n").unwrap().1.split_once("access_log").unwrap();
    it_reads(nginx(log_format, "json", "jsonl")).await;
}

#[tokio::test]
#[ignore = "needs caddy"]
async fn caddy_in_its_default_format_which_is_json() {
    let config = "{\nadmin off\n}\n:PORT {\nbind 127.0.0.1\nlog {\noutput file access.log\n}\nrespond 200\n}".into();
    let command = "caddy|run|--adapter|caddyfile|--config|server.conf";
    it_reads(Server { command, config, format: "jsonl", logs_junk: false }).await;
}

#[tokio::test]
#[ignore = "needs traefik"]
async fn traefik_in_its_default_format_and_in_json() {
    it_reads(traefik("", "combined")).await;
    it_reads(traefik("format: json,", "jsonl")).await;
}

#[tokio::test]
#[ignore = "needs apache2"]
async fn apache_in_the_combined_format_with_and_without_the_host() {
    for host in ["", "%v:%p "] {
        let config = format!(
            "LoadModule mpm_prefork_module /usr/lib/apache2/modules/mod_mpm_prefork.so\n\
             LoadModule authz_core_module /usr/lib/apache2/modules/mod_authz_core.so\n\
             ServerName test\nListen 127.0.0.1:PORT\nPidFile pid\nDefaultRuntimeDir .\nErrorLog errors\n\
             User nobody\nGroup nogroup\nDocumentRoot .\nCustomLog access.log \"{host}{}\"",
            r#"%h %l %u %t \"%r\" %>s %O \"%{Referer}i\" \"%{User-Agent}i\""#
        );
        it_reads(Server {
            command: "apache2|-X|-d|.|-f|server.conf",
            config,
            format: "combined",
            logs_junk: true,
        })
        .await;
    }
}
