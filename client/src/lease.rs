//! Holding a place under the `concurrency` strategy.

use std::time::Duration;

use tokio::sync::{oneshot, watch};
use tokio::time::{Instant, sleep, sleep_until, timeout_at};

use crate::attempts::{PAUSES, new_id};
use crate::decision::duration;
use crate::{Client, Decision, Error, ErrorKind, Request, proto};

/// A lease is renewed after a third of its time, which leaves the rest for trying again.
const RENEWALS: u32 = 3;

/// A place that is held. It is renewed in the background, and released when this is dropped.
///
/// ```no_run
/// # async fn export() {}
/// # async fn example(client: limiter_client::Client) -> Result<(), limiter_client::Error> {
/// match client.acquire(limiter_client::Request::new("acme").policy("exports")).await? {
///     Err(denial) => println!("busy; try again in at most {:?}", denial.retry_after),
///     Ok(lease) => tokio::select! {
///         () = export() => {}
///         () = lease.lost() => println!("stopped, since the place may now be another's"),
///     },
/// }
/// # Ok(())
/// # }
/// ```
///
/// A request can be allowed and hold nothing, as for an exempt key. Such a lease is never lost.
#[derive(Debug)]
#[must_use = "it is released when it is dropped"]
pub struct Lease {
    decision: Decision,
    held: Option<Held>,
}

/// The way to the task that keeps a lease.
#[derive(Debug)]
struct Held {
    /// The lease is known to last until then.
    ends_at: watch::Receiver<Instant>,
    /// To use or drop this makes the task release the lease.
    stop: oneshot::Sender<Outcome>,
}

type Outcome = oneshot::Sender<Result<bool, Error>>;

struct Keeper {
    client: Client,
    /// The request that acquired the lease. Its `now_sec`, if it has one, is as of `began`.
    request: Request,
    id: String,
    began: Instant,
    ends_at: watch::Sender<Instant>,
}

impl Client {
    /// Asks for a place under a `concurrency` policy, and waits for it if the request has a
    /// [`max_wait`](Request::max_wait). Gives the lease, or else the denial. It must be called inside a tokio runtime.
    pub async fn acquire(
        &self,
        request: impl Into<Request>,
    ) -> Result<Result<Lease, Decision>, Error> {
        let (client, mut request, (mut reply, outcome)) =
            (self.clone(), request.into(), oneshot::channel());
        let may_wait = request.0.max_wait_sec > 0.0;
        if may_wait && request.0.request_id.is_empty() {
            request = request.request_id(new_id());
        }
        // In a task of its own, a lease that arrives after its caller has gone is released too.
        tokio::spawn(async move {
            let asked_at = Instant::now();
            let answer = tokio::select! {
                biased;
                answer = client.allow(request.clone()) => Some(answer),
                () = reply.closed(), if may_wait => None,
            };
            let Some(answer) = answer else { return client.release_if_granted(request).await };
            _ = reply.send(match answer {
                Ok(decision) if decision.allowed => {
                    // A repeat's lease dates from the first call.
                    let began = Some(asked_at + decision.waited).filter(|_| !decision.duplicate);
                    Ok(Ok(client.hold(request, decision, began)))
                }
                denial => denial.map(Err),
            });
        });
        outcome.await.unwrap_or_else(|_| Err(stopped()))
    }

    /// Keeps the lease that `request` has just got in some other way, such as in a batch.
    /// It must be called inside a tokio runtime.
    pub fn keep(&self, request: impl Into<Request>, decision: Decision) -> Lease {
        self.hold(request.into(), decision, None)
    }

    /// Makes a lease last its whole time again, given the request that acquired it. Gives that time, or
    /// nothing if the lease has ended. A [`Lease`] does this by itself.
    pub async fn renew(
        &self,
        request: impl Into<Request>,
        lease_id: &str,
    ) -> Result<Option<Duration>, Error> {
        let proto::AllowRequest { policy, key, now_sec, tier, .. } = *request.into().0;
        let request = proto::RenewRequest { policy, key, lease_id: lease_id.into(), now_sec, tier };
        let response =
            self.repeatable_call(request, async |mut stub, it| stub.renew(it).await).await?;
        Ok(response.renewed().then(|| duration(response.lease_sec)))
    }

    /// Ends a lease, given the request that acquired it. Returns false if it had ended already.
    pub async fn release(
        &self,
        request: impl Into<Request>,
        lease_id: &str,
    ) -> Result<bool, Error> {
        let proto::AllowRequest { policy, key, now_sec, .. } = *request.into().0;
        let request = proto::ReleaseRequest { policy, key, lease_id: lease_id.into(), now_sec };
        Ok(self
            .repeatable_call(request, async |mut stub, it| stub.release(it).await)
            .await?
            .released())
    }

    /// A grant may have been on its way when its call was dropped. The request's id finds it.
    async fn release_if_granted(&self, request: Request) {
        if let Ok(decision) = self.allow(request.clone().max_wait(Duration::ZERO).dry_run()).await
            && !decision.lease_id.is_empty()
        {
            _ = self.release(request, &decision.lease_id).await;
        }
    }

    /// The lease cannot be older than `began`. If that is not known, it is renewed at once.
    fn hold(&self, request: Request, decision: Decision, began: Option<Instant>) -> Lease {
        let held = (!decision.lease_id.is_empty()).then(|| {
            let first_wait = began.map_or(Duration::ZERO, |_| decision.window / RENEWALS);
            let began = began.unwrap_or_else(Instant::now);
            let ((ends_at, watched), (stop, stopped)) =
                (watch::channel(began + decision.window), oneshot::channel());
            let keeper = Keeper {
                client: self.clone(),
                request,
                id: decision.lease_id.clone(),
                began,
                ends_at,
            };
            tokio::spawn(keeper.run(began + first_wait, stopped));
            Held { ends_at: watched, stop }
        });
        Lease { decision, held }
    }
}

impl Lease {
    /// The answer that it came with.
    pub fn decision(&self) -> &Decision {
        &self.decision
    }

    /// Whether the daemon has said that it has ended, or its time ran out before a renewal got through.
    pub fn is_lost(&self) -> bool {
        self.held.as_ref().is_some_and(|held| *held.ends_at.borrow() <= Instant::now())
    }

    /// Completes when it [is lost](Self::is_lost). Stop the work then: its place may be another's.
    pub async fn lost(&self) {
        let Some(held) = &self.held else { return std::future::pending().await };
        let mut ends_at = held.ends_at.clone();
        while *ends_at.borrow_and_update() > Instant::now() {
            let end = *ends_at.borrow();
            if let Ok(Err(_)) = timeout_at(end, ends_at.changed()).await {
                sleep_until(end).await;
            }
        }
    }

    /// Releases it, and waits for the answer, as a program must before it exits. Returns false if it
    /// held nothing any more.
    pub async fn release(self) -> Result<bool, Error> {
        let Some(held) = self.held else { return Ok(false) };
        let (outcome, told) = oneshot::channel();
        _ = held.stop.send(outcome);
        told.await.unwrap_or_else(|_| Err(stopped()))
    }
}

fn stopped() -> Error {
    Error::new(ErrorKind::Unavailable, "the runtime is shutting down")
}

impl Keeper {
    async fn run(self, first_renewal: Instant, mut stop: oneshot::Receiver<Outcome>) {
        let outcome = tokio::select! {
            biased;
            outcome = &mut stop => outcome,
            () = self.renew_until_lost(first_renewal) => {
                self.ends_at.send_modify(|end| *end = Instant::now().min(*end));
                // The work may not have stopped yet, and a renewal that got no answer may have held.
                stop.await
            }
        };
        let release = || self.client.release(self.request_now(), &self.id);
        let released = release().await;
        let has_failed = released.is_err();
        _ = outcome.map(|outcome| outcome.send(released));
        if has_failed {
            self.until_its_end(release).await;
        }
    }

    async fn renew_until_lost(&self, mut due: Instant) {
        let renew = || async {
            let asked_at = Instant::now();
            Ok(self.client.renew(self.request_now(), &self.id).await?.map(|time| (asked_at, time)))
        };
        loop {
            sleep_until(due).await;
            let Some((asked_at, time)) = self.until_its_end(renew).await.flatten() else { return };
            self.ends_at.send_replace(asked_at + time);
            due = asked_at + time / RENEWALS;
        }
    }

    /// Makes an `attempt` until one is answered. Gives nothing if the lease ends first.
    async fn until_its_end<T, F: Future<Output = Result<T, Error>>>(
        &self,
        attempt: impl Fn() -> F,
    ) -> Option<T> {
        let (end, mut pause) = (*self.ends_at.borrow(), PAUSES[0]);
        while Instant::now() < end {
            match timeout_at(end, attempt()).await.ok()? {
                Ok(answer) => return Some(answer).filter(|_| Instant::now() < end),
                // Its policy has gone, and its leases with it.
                Err(error) if error.kind() == ErrorKind::NotFound => break,
                Err(_) => sleep(pause).await,
            }
            pause = (pause * 2).min(PAUSES[1]);
        }
        None
    }

    fn request_now(&self) -> Request {
        let mut request = self.request.clone();
        request.0.now_sec = request.0.now_sec.map(|then| then + self.began.elapsed().as_secs_f64());
        request
    }
}
