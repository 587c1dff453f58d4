//! The tasks that send requests and read answers.

use std::cell::RefCell;
use std::rc::Rc;

use futures_util::future::LocalBoxFuture;
use futures_util::{FutureExt, StreamExt, stream};
use limiter_client::{Client, Decision, Error, Pipeline, Request};
use tokio::sync::mpsc;
use tokio_stream::wrappers::UnboundedReceiverStream;

use super::Mode;
use super::keys::Keys;
use super::pace::{Pace, Shot};
use super::tally::Tally;

pub(super) struct Run {
    pub(super) keys: Keys,
    pub(super) pace: Pace,
    pub(super) tally: RefCell<Tally>,
}

type Lane = LocalBoxFuture<'static, Result<(), Error>>;

/// The lanes of one connection.
pub(super) fn open(
    run: &Rc<Run>,
    client: Client,
    mode: Mode,
    in_flight: usize,
) -> impl Iterator<Item = Lane> {
    let pipeline = (mode == Mode::Pipelined).then(|| client.pipeline());
    (0..if mode == Mode::Stream { 1 } else { in_flight }).map(move |_| match mode {
        Mode::Stream => streaming(run.clone(), client.clone(), in_flight).boxed_local(),
        _ => calling(run.clone(), client.clone(), pipeline.clone(), mode).boxed_local(),
    })
}

impl Run {
    fn requests(&self, shot: &Shot) -> Vec<Request> {
        (0..shot.size).map(|_| self.keys.next()).collect()
    }
}

async fn calling(
    run: Rc<Run>,
    client: Client,
    pipeline: Option<Pipeline>,
    mode: Mode,
) -> Result<(), Error> {
    while let Some(shot) = run.pace.next().await {
        let count = |decision: &Decision| run.tally.borrow_mut().count(decision);
        match (mode, &pipeline) {
            (Mode::Batch, _) => {
                client.allow_each(run.requests(&shot)).await?.decisions.iter().for_each(count)
            }
            (Mode::Paired, _) => {
                let pair = client.allow_all([run.keys.next(), run.keys.shared()]).await?;
                pair.decisions.iter().take(1).for_each(count);
            }
            (Mode::Leased, _) => {
                let request = run.keys.next();
                let decision = client.allow(request.clone()).await?;
                count(&decision);
                if !decision.lease_id.is_empty() {
                    client.release(request, &decision.lease_id).await?;
                }
            }
            (_, Some(pipeline)) => count(&pipeline.allow(run.keys.next()).await?),
            (_, None) => count(&client.allow(run.keys.next()).await?),
        }
        run.tally.borrow_mut().time(&shot);
    }
    Ok(())
}

async fn streaming(run: Rc<Run>, client: Client, in_flight: usize) -> Result<(), Error> {
    let (outbound, chunks) = mpsc::unbounded_channel::<Vec<Request>>();
    let mut answers =
        client.allow_stream(UnboundedReceiverStream::new(chunks).flat_map(stream::iter)).await?;
    let (sent, mut unanswered) = mpsc::channel(in_flight);
    let run = &*run;
    let send = async move {
        while let (Ok(room), Some(shot)) = (sent.reserve().await, run.pace.next().await) {
            _ = outbound.send(run.requests(&shot));
            room.send(shot);
        }
        Ok(())
    };
    let receive = async {
        while let Some(shot) = unanswered.recv().await {
            let mut chunk = answers.by_ref().take(shot.size as usize);
            while let Some(decision) = chunk.next().await {
                run.tally.borrow_mut().count(&decision?);
            }
            run.tally.borrow_mut().time(&shot);
        }
        Ok(())
    };
    tokio::try_join!(send, receive).map(drop)
}
