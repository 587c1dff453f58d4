//! Hosted services, imitated by a relay in front of Valkey, after what their documentation and source say.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::time::Instant;

use futures_util::future::join_all;
use itertools::Itertools;
use redis::Value;

use super::{all_is_sent, config, is_backed, used};
use crate::support::*;

/// Has two daemons and eight callers spend twice the limit of many keys, in the largest batches.
async fn counts_exactly(url: &str) {
    let scratch = Scratch::new();
    let daemons =
        [(); 2].map(|()| Daemon::start(&["--store", url, "--config", &config(&scratch, 4)]));
    let callers = daemons.iter().cycle().take(8).enumerate().map(async |(caller, daemon)| {
        let keys = (0..1000).map(|key| ask("local", &key.to_string()).id(&caller.to_string()));
        daemon.rpc().batch(&keys.collect_vec(), false).await.responses
    });
    let answers = join_all(callers).await.concat();
    assert!(answers.iter().all(|it| !it.degraded));
    assert_eq!(answers.iter().filter(|it| it.allowed()).count(), 4000);
    assert!(
        daemons[0].rpc().batch(&[ask("local", "ann"), ask("deny", "bo")], true).await.responses[0]
            .allowed()
    );
    daemons[0].rpc().switch("new", HUNDREDS[0]).await;
    within_a_second("both have it", async || daemons[1].rpc().limit("new", "key").await.is_some())
        .await;
    assert_eq!(daemons[1].rpc().used("local").await.len(), 1001);
}

#[tokio::test]
#[ignore = "needs valkey-server"]
async fn it_works_where_scripts_return_numbers_as_text_as_on_dragonfly() {
    fn as_text(value: Value) -> Value {
        match value {
            Value::Int(number) => Value::BulkString(number.to_string().into()),
            Value::Array(items) => Value::Array(items.into_iter().map(as_text).collect()),
            other => other,
        }
    }
    let server = Redis::valkey("").await;
    let url = imitate(server.port, |command, ask| match script_keys(&command) {
        Some(_) => Ok(as_text(ask(command))),
        None => Ok(ask(command)),
    });
    counts_exactly(&url).await;
}

#[tokio::test]
#[ignore = "needs valkey-server"]
async fn a_reply_that_is_not_understood_is_never_taken_for_success() {
    let (server, scratch, garbles) =
        (Redis::valkey("").await, Scratch::new(), Arc::<AtomicBool>::default());
    let is_garbling = garbles.clone();
    let url = imitate(server.port, move |command, ask| {
        let has_usage =
            script_keys(&command).is_some_and(|keys| keys[0].starts_with(b"limiterd:{key}"));
        Ok(match ask(command) {
            Value::Array(items) if has_usage && is_garbling.load(Relaxed) => {
                Value::Array(vec![Value::BulkString(Vec::new()); items.len()])
            }
            reply => reply,
        })
    });
    let daemons = [Daemon::start(&["--store", &url, "--config", &config(&scratch, 10)])];
    daemons[0].rpc().allow(ask("deny", "key")).await;
    garbles.store(true, Relaxed);
    let answer = daemons[0].rpc().allow(ask("deny", "key")).await;
    assert!(answer.degraded && !answer.allowed());
    assert_has(&daemons[0].log(), "cannot be understood");
    garbles.store(false, Relaxed);
    all_is_sent(&daemons).await;
    assert_eq!(used(&daemons[0], "deny", "key").await, 1);
}

#[tokio::test]
#[ignore = "needs valkey-server"]
async fn it_works_behind_one_endpoint_that_answers_crossslot_as_redis_enterprise_does() {
    let server = Redis::valkey("").await;
    let url = imitate(server.port, |command, ask| {
        let slot = |key: &Vec<u8>| {
            let tag = key.split(|it| b"{}".contains(it)).nth(1).unwrap_or(key);
            crc16::State::<crc16::XMODEM>::calculate(tag) % 16384
        };
        match script_keys(&command) {
            _ if command[0] == b"CLUSTER" => Err("ERR command is not allowed"),
            Some(keys) if !keys.iter().map(slot).all_equal() => {
                Err("CROSSSLOT Keys in request don't hash to the same slot")
            }
            _ => Ok(ask(command)),
        }
    });
    counts_exactly(&url).await;
}

#[tokio::test]
#[ignore = "needs valkey-server"]
async fn it_keeps_to_the_arguments_of_elasticache_serverless_and_says_if_time_is_refused() {
    let (server, scratch) = (Redis::valkey("").await, Scratch::new());
    let capped = imitate(server.port, |command, ask| match command.len() {
        4000.. => Err("ERR too many arguments"),
        _ => Ok(ask(command)),
    });
    counts_exactly(&capped).await;

    server.ask::<()>("SCRIPT FLUSH");
    let timeless = imitate(server.port, |mut command, ask| {
        if command[0] == b"EVAL" {
            command[1] = String::from_utf8_lossy(&command[1]).replace("'TIME'", "'REFUSED'").into();
        }
        Ok(ask(command))
    });
    assert_has(
        &Daemon::refusal(&["--store", &timeless, "--config", &config(&scratch, 4)]),
        "does not allow TIME in a script",
    );
}

#[tokio::test]
#[ignore = "needs valkey-server"]
async fn an_idle_daemon_runs_two_scripts_a_second_at_most() {
    let (server, scripts) = (Redis::valkey("").await, Arc::<AtomicUsize>::default());
    let counted = scripts.clone();
    let url = imitate(server.port, move |command, ask| {
        counted.fetch_add(script_keys(&command).is_some().into(), Relaxed);
        Ok(ask(command))
    });
    is_backed(&["--store", &url.replace("redis://", "valkey://")]).await;
    let daemon = Daemon::start(&["--store", &url]);
    daemon.rpc().allow(ask("", "key")).await;
    let so_many_more = async |count| {
        let target = scripts.load(Relaxed) + count;
        eventually("it ran them", async || scripts.load(Relaxed) >= target).await;
    };
    so_many_more(3).await;
    let started = Instant::now();
    so_many_more(10).await;
    assert!(started.elapsed().as_secs() >= 5, "{:?}", started.elapsed());
}
