use std::collections::HashMap;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::task::JoinSet;
use tokio_stream::StreamExt;
use tonic::codegen::BoxStream;
use tonic::transport::Server;
use tonic::transport::server::TcpIncoming;
use tonic::{Request, Response, Status, Streaming};

use crate::proto::limiter_server::{Limiter, LimiterServer};
use crate::proto::*;

/// Stands in for a daemon, in this process. It allows everything until it is told otherwise, and keeps its calls.
#[derive(Debug)]
pub struct Fake {
    script: Script,
    address: String,
    _server: JoinSet<()>,
}

/// A call, or one item of a batch or a settlement.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Call {
    /// As in the proto.
    pub method: &'static str,
    /// Its key.
    pub key: String,
    /// Its policy.
    pub policy: String,
    /// Its cost, or 0 if it has none.
    pub cost: u64,
    /// Its tier.
    pub tier: String,
}

#[derive(Clone, Debug, Default)]
struct Script(Arc<Mutex<State>>);

#[derive(Debug, Default)]
struct State {
    calls: Vec<Call>,
    is_down: bool,
    denials: HashMap<String, (u32, Duration)>,
}

impl Fake {
    /// Listens on a free port until it is dropped. It must be called inside a tokio runtime.
    pub fn start() -> io::Result<Self> {
        let (incoming, script) =
            (TcpIncoming::bind(([127, 0, 0, 1], 0).into())?, Script::default());
        let (address, mut server) = (incoming.local_addr()?.to_string(), JoinSet::new());
        let service = LimiterServer::new(script.clone());
        let incoming = incoming.with_nodelay(Some(true));
        server.spawn(async { _ = Server::builder().serve_with_incoming(service, incoming).await });
        Ok(Self { script, address, _server: server })
    }

    /// What to give to a client.
    pub fn address(&self) -> &str {
        &self.address
    }

    /// Denies `key` once it has been asked about `after` more times.
    pub fn deny(&self, key: &str, after: u32, retry_after: Duration) {
        self.script.0.lock().denials.insert(key.into(), (after, retry_after));
    }

    /// Ends every call as in an outage, or no longer.
    pub fn set_down(&self, is_down: bool) {
        self.script.0.lock().is_down = is_down;
    }

    /// Those so far, oldest first.
    pub fn calls(&self) -> Vec<Call> {
        self.script.0.lock().calls.clone()
    }
}

/// The call of a message that has a cost.
macro_rules! costing {
    ($method:literal, $it:expr) => {{
        let it = $it;
        Call {
            method: $method,
            cost: it.cost.unwrap_or(1),
            key: it.key,
            policy: it.policy,
            tier: it.tier,
        }
    }};
}

/// The call of one that has none.
macro_rules! keyed {
    ($method:literal, $it:expr) => {{
        let it = $it.into_inner();
        Call { method: $method, key: it.key, policy: it.policy, ..Call::default() }
    }};
}

type Answer<T> = Result<Response<T>, Status>;

impl Script {
    /// Keeps the `call`, and gives an answer with nothing in it.
    fn note<T: Default>(&self, call: Call) -> Result<T, Status> {
        let mut state = self.0.lock();
        state.calls.push(call);
        if state.is_down { Err(Status::unavailable("the fake is down")) } else { Ok(T::default()) }
    }

    fn decide(&self, request: AllowRequest) -> Result<AllowResponse, Status> {
        let key = request.key.clone();
        let mut answer: AllowResponse = self.note(costing!("Allow", request))?;
        answer.allowed = Some(true);
        match self.0.lock().denials.get_mut(&key) {
            Some((0, wait)) => {
                let value = wait.as_secs_f64().ceil().to_string();
                answer.headers.push(Entry { key: "retry-after".into(), value });
                (answer.allowed, answer.retry_after_sec) = (Some(false), Some(wait.as_secs_f64()));
                answer.set_reason(Reason::OverLimit);
            }
            Some((after, _)) => *after -= 1,
            None => {}
        }
        Ok(answer)
    }
}

#[tonic::async_trait]
impl Limiter for Script {
    async fn allow(&self, it: Request<AllowRequest>) -> Answer<AllowResponse> {
        self.decide(it.into_inner()).map(Response::new)
    }

    async fn allow_batch(&self, it: Request<AllowBatchRequest>) -> Answer<AllowBatchResponse> {
        let responses = it.into_inner().requests.into_iter().map(|it| self.decide(it));
        let responses: Vec<_> = responses.collect::<Result<_, _>>()?;
        let denial = responses.iter().find(|it| !it.allowed()).cloned();
        let allowed = Some(denial.is_none());
        let AllowResponse { retry_after_sec, headers, .. } = denial.unwrap_or_default();
        Ok(AllowBatchResponse {
            responses,
            allowed,
            retry_after_sec,
            headers,
            ..Default::default()
        }
        .into())
    }

    async fn allow_stream(
        &self,
        it: Request<Streaming<Box<AllowRequest>>>,
    ) -> Answer<BoxStream<Box<AllowResponse>>> {
        let script = self.clone();
        let answers = it.into_inner().map(move |it| script.decide(*it?).map(Box::new));
        Ok(Response::new(Box::pin(answers)))
    }

    async fn charge(&self, it: Request<ChargeRequest>) -> Answer<ChargeResponse> {
        self.note(costing!("Charge", it.into_inner())).map(Response::new)
    }

    async fn refund(&self, it: Request<RefundRequest>) -> Answer<RefundResponse> {
        self.note(costing!("Refund", it.into_inner())).map(Response::new)
    }

    async fn settle(&self, it: Request<SettleRequest>) -> Answer<SettleResponse> {
        let SettleRequest { charges, refunds } = it.into_inner();
        let charges = charges.into_iter().map(|it| self.note(costing!("Charge", it)));
        let refunds = refunds.into_iter().map(|it| self.note(costing!("Refund", it)));
        let charges = charges.collect::<Result<_, _>>()?;
        Ok(SettleResponse { charges, refunds: refunds.collect::<Result<_, _>>()? }.into())
    }

    async fn credit(&self, it: Request<CreditRequest>) -> Answer<CreditResponse> {
        self.note(keyed!("Credit", it)).map(Response::new)
    }

    async fn back_off(&self, it: Request<BackOffRequest>) -> Answer<BackOffResponse> {
        self.note(keyed!("BackOff", it)).map(Response::new)
    }

    async fn reset_key(&self, it: Request<ResetKeyRequest>) -> Answer<ResetKeyResponse> {
        self.note(keyed!("ResetKey", it)).map(Response::new)
    }

    async fn get_key(&self, it: Request<GetKeyRequest>) -> Answer<GetKeyResponse> {
        self.note(keyed!("GetKey", it)).map(Response::new)
    }
}
