//! The folder's two promises, over a hundred kills at random moments.

use std::cell::RefCell;
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use tokio::time::sleep;

use super::{Folder, long_key};
use crate::support::*;

const KEYS: usize = 800;
/// Folders that are tried side by side, since most of a round is spent waiting for a save.
const LANES: u64 = 5;
const ROUNDS: usize = 20;

/// What one folder's daemons have been told, and have acknowledged.
#[derive(Default)]
struct Ledger {
    /// For each of eight keys, the limit of its last override.
    limits: [u64; 8],
    /// For each long key, what the daemon has said is saved, and all that may have been counted.
    saved: Vec<u64>,
    sent: Vec<u64>,
    /// The keys counted and not yet known to be saved, with when that was acknowledged.
    unsaved: Vec<(Instant, usize)>,
}

#[test]
fn a_hundred_kills_lose_no_acknowledged_change_and_no_saved_usage() {
    let lane = |seed| {
        tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()
            .unwrap()
            .block_on(lane(seed))
    };
    let lanes: Vec<_> = (0..LANES).map(|seed| std::thread::spawn(move || lane(seed))).collect();
    let in_compaction: usize = lanes.into_iter().map(|lane| lane.join().unwrap()).sum();
    println!("{in_compaction} kills fell in a compaction");
    assert!(in_compaction > 0);
}

#[tokio::test]
async fn a_kill_loses_no_settlement_that_was_answered_and_splits_none() {
    let (folder, mut random) = (Folder::new(), fastrand::Rng::with_seed(38));
    let both = |number: usize| ["org", "ann"].map(|key| ask("", key).id(&number.to_string()));
    let (answered, mut sent) = (RefCell::new(Vec::new()), 0..);
    for _ in 0..6 {
        let (mut daemon, first) = (folder.start(), sent.start);
        let (rpc, numbers) = (daemon.rpc(), RefCell::new(&mut sent));
        let callers = join_all((0..8).map(async |_| {
            loop {
                let number = numbers.borrow_mut().next().unwrap();
                let Ok(_) = rpc.settle(&both(number), &[]).await else { return };
                answered.borrow_mut().push(number);
            }
        }));
        let killing = async {
            eventually("some were answered", async || answered.borrow().last() > Some(&first))
                .await;
            sleep(Duration::from_millis(random.u64(..1300))).await;
            daemon.process.kill();
        };
        tokio::join!(callers, killing);
    }
    // All that got no answer are sent again, and each then counts once.
    let (daemon, answered) = (folder.start(), answered.into_inner());
    for number in (0..sent.start).filter(|it| !answered.contains(it)) {
        daemon.rpc().settle(&both(number), &[]).await.unwrap();
    }
    assert!(daemon.rpc().used("").await.into_values().eq([sent.start as u64; 2]));
    daemon.stop().await;
    assert!(
        !std::fs::read_dir(folder.path("")).unwrap().any(|it| it
            .unwrap()
            .path()
            .file_stem()
            .unwrap()
            == "wal")
    );
}

/// Returns how many of its kills fell in a compaction.
async fn lane(seed: u64) -> usize {
    let (folder, mut random, mut in_compaction) =
        (Folder::new(), fastrand::Rng::with_seed(seed), 0);
    let ledger = Ledger { saved: vec![0; KEYS], sent: vec![0; KEYS], ..Ledger::default() };
    let (ledger, mut daemon) = (RefCell::new(ledger), folder.start());
    let is_compacting = || folder.segments().len() > 1;
    for round in 0..=ROUNDS {
        // Random kills can all miss the compactions, so one more waits for one.
        let is_aimed = round == ROUNDS;
        let (admin, caller, metrics) = (daemon.rpc(), daemon.rpc(), daemon.metrics_address());
        // A burst makes garbage. After it, a trickle keeps a compaction going for seconds.
        let (keys_at_once, micros, is_asked_to_stop) = match round % 4 {
            _ if is_aimed => (4, 0..100_000, false),
            0 => (40, 500_000..900_000, true),
            1 => (2, 1_000_000..2_100_000, false),
            2 => (2, 0..100_000, false),
            _ => (40, 1_000_000..1_300_000, false),
        };
        let (first, delay) = (random.usize(..KEYS), Duration::from_micros(random.u64(micros)));
        let killing = async {
            if is_aimed {
                eventually("a compaction begins", async || is_compacting()).await;
            }
            sleep(delay).await;
            // The kill then falls around the last save.
            if is_asked_to_stop {
                daemon.process.signal("TERM");
                sleep(Duration::from_micros(random.u64(..100_000))).await;
            }
            daemon.process.kill();
        };
        tokio::join!(
            change(&admin, &ledger),
            count(&caller, first, keys_at_once, &ledger),
            watch(&metrics, &ledger),
            killing
        );
        in_compaction += usize::from(is_compacting());
        daemon = folder.start();
        let checked = check(&daemon.rpc(), ledger.take()).await;
        ledger.replace(checked);
    }
    let Ledger { limits, saved, .. } = ledger.into_inner();
    assert!(limits[0] > 0 && saved.iter().sum::<u64>() > KEYS as u64);
    in_compaction
}

async fn change(rpc: &Rpc, ledger: &RefCell<Ledger>) {
    loop {
        let limit = ledger.borrow().limits.iter().max().unwrap() + 1;
        let rule = format!("token-bucket capacity={limit} refillPerSec=1");
        let Ok(()) = rpc.set_override("", &(limit % 8).to_string(), &rule).await else { return };
        ledger.borrow_mut().limits[limit as usize % 8] = limit;
        sleep(Duration::from_millis(10)).await;
    }
}

async fn count(rpc: &Rpc, first: usize, at_once: usize, ledger: &RefCell<Ledger>) {
    for start in (first..).step_by(at_once) {
        let keys = (start..start + at_once).map(|number| number % KEYS);
        keys.clone().for_each(|key| ledger.borrow_mut().sent[key] += 1);
        let requests = keys.clone().map(|key| ask("", &long_key(key))).collect();
        let Ok(_) =
            rpc.stub().allow_batch(pb::AllowBatchRequest { requests, ..Default::default() }).await
        else {
            return;
        };
        ledger.borrow_mut().unsaved.extend(keys.map(|key| (Instant::now(), key)));
        sleep(Duration::from_millis(40)).await;
    }
}

/// Takes the daemon's own word for what is saved, which promises more than 5 s does.
async fn watch(metrics: &str, ledger: &RefCell<Ledger>) {
    loop {
        let (asked, page) = (Instant::now(), http_get(metrics, "/metrics", "").await);
        let Some(age) = series(&page, "snapshot_age_seconds") else { return };
        let is_saved = |(at, _): &mut (Instant, usize)| *at + Duration::from_secs_f64(age) < asked;
        let saved: Vec<_> = ledger.borrow_mut().unsaved.extract_if(.., is_saved).collect();
        saved.iter().for_each(|(_, key)| ledger.borrow_mut().saved[*key] += 1);
        sleep(Duration::from_millis(50)).await;
    }
}

/// Gives the ledger for the next round, in which all that has survived counts as saved.
async fn check(rpc: &Rpc, Ledger { limits, saved, sent, .. }: Ledger) -> Ledger {
    for (key, limit) in limits.iter().enumerate().filter(|(_, limit)| **limit > 0) {
        // One change may have been made and not acknowledged.
        let found = rpc.limit("", &key.to_string()).await.unwrap();
        assert!([*limit, limit + 8].contains(&found), "{found} in place of {limit}");
    }
    let used = rpc.used("").await;
    let used: Vec<_> =
        (0..KEYS).map(|key| used.get(&long_key(key)).copied().unwrap_or(0)).collect();
    (0..KEYS).for_each(|key| assert!((saved[key]..=sent[key]).contains(&used[key]), "key {key}"));
    Ledger { limits, saved: used.clone(), sent: used, unsaved: Vec::new() }
}
