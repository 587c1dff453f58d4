//! Calls that wait in the daemon's queue, and backing off.

use std::time::Duration;

use tokio::time::{Instant, sleep};
use tonic::transport::Channel;
use tonic::{Response, Status};

use crate::attempts::PAUSES;
use crate::daemons::Route;
use crate::proto::limiter_client::LimiterClient;
use crate::{Client, Error, ErrorKind, proto};

impl Client {
    /// Blocks a key for `time`, which is at most an hour, as when the service that it stands for has answered 429.
    /// Of several back-offs the latest end wins, and requests that wait keep their places.
    ///
    /// Returns false if it holds only at one daemon for now, since that could not store it.
    pub async fn back_off(&self, policy: &str, key: &str, time: Duration) -> Result<bool, Error> {
        let request = proto::BackOffRequest {
            policy: policy.into(),
            key: key.into(),
            for_sec: time.as_secs_f64(),
        };
        let response =
            self.repeatable_call(request, async |mut stub, it| stub.back_off(it).await).await?;
        Ok(!response.degraded)
    }

    /// Makes a call that may wait `max_wait_sec`, on top of the deadline. `message` is given what is left of that.
    /// Also returns the time that went by before the attempt that was answered.
    pub(crate) async fn waiting_call<
        M: Clone,
        T,
        F: Future<Output = Result<Response<T>, Status>>,
    >(
        &self,
        max_wait_sec: f64,
        message: impl Fn(f64) -> M,
        method: impl Fn(LimiterClient<Channel>, tonic::Request<M>) -> F,
    ) -> Result<(T, Duration), Error> {
        let max_wait = Duration::try_from_secs_f64(max_wait_sec).unwrap_or(Duration::MAX);
        let (started, mut before, mut failing_since) = (Instant::now(), Duration::ZERO, None);
        let mut pause = PAUSES[0];
        loop {
            let (left, asked_at) = (max_wait.saturating_sub(before), Instant::now());
            let patient = Self { timeout: self.timeout.saturating_add(left), ..self.clone() };
            let message = message(left.as_secs_f64());
            let attempt = |turn| patient.send(turn, &message, &method);
            let error = match patient.in_time(Route::RoundRobin, attempt).await {
                Ok(answer) => return Ok((answer, before)),
                Err(error) => error,
            };
            // A daemon that held the call for a while was up until now.
            failing_since.take_if(|_| !left.is_zero() && asked_at.elapsed() > self.timeout);
            let is_safe =
                error.kind() == ErrorKind::Unavailable && (self.retries || error.is_resumable);
            if !is_safe || failing_since.get_or_insert_with(Instant::now).elapsed() >= self.timeout
            {
                return Err(error);
            }
            sleep(pause).await;
            (pause, before) = ((pause * 2).min(PAUSES[1]), started.elapsed());
        }
    }
}
