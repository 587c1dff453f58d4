//! `bench`: one thread that loads a daemon.

mod keys;
mod lanes;
mod pace;
mod tally;

use std::rc::Rc;
use std::time::{Duration, Instant};

use futures_util::future::try_join_all;
use indicatif::ProgressBar;
use lanes::Run;
use tokio::task::{LocalSet, spawn_local};

use super::period;
use super::remote::{Remote, RuleFlags};

#[derive(clap::Args)]
pub(super) struct Flags {
    /// How to ask
    #[arg(long, default_value = "unary")]
    mode: Mode,
    /// How long to run
    #[arg(long, value_name = "TIME", default_value = "5s", value_parser = period)]
    duration: Duration,
    /// Stop sooner, after this many requests
    #[arg(long, value_name = "N")]
    requests: Option<u64>,
    /// The connections to open
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u16).range(1..=1024))]
    connections: u16,
    /// The calls, or chunks of a stream, in flight on each connection
    #[arg(long, value_name = "N", default_value_t = 32, value_parser = clap::value_parser!(u16).range(1..=1024))]
    concurrency: u16,
    /// The requests in a batch, or in a chunk of a stream
    #[arg(long, value_name = "N", default_value_t = 100, value_parser = clap::value_parser!(u16).range(1..=1000))]
    batch: u16,
    /// The keys to spread over; as text, each is 16 bytes
    #[arg(long, value_name = "N", default_value_t = 100_000, value_parser = clap::value_parser!(u64).range(1..=keys::MAX))]
    keys: u64,
    /// Make the keys addresses, each in a group of its own
    #[arg(long, value_name = "FAMILY")]
    addresses: Option<keys::Family>,
    /// How much the first keys are favoured: 0 is evenly, and 1 is as Zipf's law
    #[arg(long, default_value_t = 0.0, value_parser = keys::skew)]
    skew: f64,
    /// Take the keys in turn, not at random
    #[arg(long, conflicts_with = "skew")]
    in_turn: bool,
    /// Send this many requests a second, and time each from when it was due; without this, each
    /// answer brings the next request
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    rate: Option<u64>,
    /// Give each request an id of its own, of 36 bytes
    #[arg(long)]
    request_ids: bool,
    #[command(flatten)]
    rule_flags: RuleFlags,
    #[command(flatten)]
    remote: Remote,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Mode {
    /// One Allow call for each request
    Unary,
    /// AllowBatch calls
    Batch,
    /// One AllowStream on each connection
    Stream,
    /// Tasks that each await their own answer over a shared stream
    Pipelined,
    /// An all-or-nothing batch for each request: its own key, and one that all requests share
    Paired,
    /// An Allow call and then a Release, timed as one
    Leased,
}

pub(super) async fn run(flags: Flags) -> anyhow::Result<()> {
    let clients = try_join_all((0..flags.connections).map(|_| flags.remote.connect())).await?;
    let size =
        if matches!(flags.mode, Mode::Batch | Mode::Stream) { flags.batch.into() } else { 1 };
    let started = Instant::now();
    let run = Rc::new(Run {
        keys: keys::Keys::new(&flags),
        pace: pace::Pace::new(&flags, size, started),
        tally: tally::Tally::new()?.into(),
    });

    let work = async {
        let mut lanes = Vec::new();
        for client in clients {
            lanes.extend(
                lanes::open(&run, client, flags.mode, flags.concurrency.into()).map(spawn_local),
            );
        }
        try_join_all(lanes.into_iter().map(async |lane| anyhow::Ok(lane.await??))).await
    };
    // It draws only on a terminal.
    let bar = ProgressBar::new(flags.duration.as_millis() as u64);
    let progress = async {
        loop {
            tokio::time::sleep(Duration::from_millis(200)).await;
            bar.set_position(started.elapsed().as_millis() as u64);
        }
    };
    let lanes = LocalSet::new();
    let finished = tokio::select! {
        finished = lanes.run_until(work) => finished,
        never = progress => never,
    };
    bar.finish_and_clear();
    finished?;
    let (text, json) = run.tally.borrow().report(started.elapsed(), run.pace.unsent());
    Ok(flags.remote.print(text, json)?)
}
