//! `allow-stream`. It prints one answer for each line that it reads, so that the two line up.

use std::io::{self, BufRead, Read};
use std::sync::Arc;

use anyhow::Context;
use futures_util::TryStreamExt;
use limiter_client::Request;
use serde_json::json;
use tokio::sync::mpsc::{self, Sender};
use tokio_stream::wrappers::ReceiverStream;

use super::allow::{Question, line, to_json};
use super::progress;

/// Far past any key that the daemon accepts, so that its own message names the limit.
const MAX_LINE_BYTES: u64 = 64 << 10;
/// The lines that may wait for their answers.
const IN_FLIGHT: usize = 4096;
const BLANK: &str = "the line is blank";

#[derive(clap::Args)]
pub(super) struct Stream {
    #[command(flatten)]
    question: Question,
}

impl Stream {
    pub(super) async fn run(self) -> anyhow::Result<()> {
        let (question, (asked, requests)) = (Arc::new(self.question), mpsc::channel(IN_FLIGHT));
        let ((read, mut keys), remote) = (mpsc::channel(IN_FLIGHT), &question.remote);
        let mut answers =
            remote.connect().await?.allow_stream(ReceiverStream::new(requests)).await?;
        let asker = question.clone();
        let reader = tokio::task::spawn_blocking(move || read_keys(&asker, &read, &asked));
        let progress = progress::beside_input_and_output(|| progress::keys("asking"));
        loop {
            // While no line waits, all that the daemon can send is a failure.
            let key = tokio::select! {
                biased;
                key = keys.recv() => key,
                Err(failure) = answers.try_next() => return Err(failure.into()),
            };
            let Some(key) = key else { break };
            let (text, mut json) = if is_blank(&key) {
                let json = json!({ "allowed": false, "reason": "invalid", "message": BLANK });
                (format!("denied (invalid): {BLANK}"), json)
            } else {
                let decision =
                    answers.try_next().await?.context("the daemon ended the stream early")?;
                (line(&decision), to_json(&decision))
            };
            json["key"] = key.into();
            remote.print(text, json)?;
            progress.inc(1);
        }
        reader.await?.context("cannot read keys from standard input")
    }
}

/// Sends each line to `read` and then, unless it is blank, its request to `asked`.
fn read_keys(
    question: &Question,
    read: &Sender<String>,
    asked: &Sender<Request>,
) -> anyhow::Result<()> {
    let mut text = String::new();
    while io::stdin().lock().take(MAX_LINE_BYTES).read_line(&mut text)? > 0 {
        let whole = text.ends_with('\n') || (text.len() as u64) < MAX_LINE_BYTES;
        anyhow::ensure!(whole, "a line is far longer than a key may be");
        let lines = text.trim_start_matches('\u{feff}').replace("\r\n", "\n");
        for key in lines.split_terminator(['\r', '\n']) {
            read.blocking_send(key.into())?;
            if !is_blank(key) {
                asked.blocking_send(question.request(question.remote.policy(), key))?;
            }
        }
        text.clear();
    }
    Ok(())
}

fn is_blank(line: &str) -> bool {
    line.trim().is_empty()
}
