use std::time::Duration;

use crate::proto;

/// What to ask about a key. A plain key converts into one with the defaults.
#[derive(Clone, Debug, PartialEq)]
#[must_use]
pub struct Request(pub(crate) Box<proto::AllowRequest>);

impl Request {
    /// A request of cost 1 under the default policy, at the daemon's time.
    pub fn new(key: impl Into<String>) -> Self {
        Self(Box::new(proto::AllowRequest { key: key.into(), ..Default::default() }))
    }

    /// Asks under this policy.
    pub fn policy(mut self, name: impl Into<String>) -> Self {
        self.0.policy = name.into();
        self
    }

    /// Asks for this much. A cost of 0 reports the key as it stands.
    pub fn cost(mut self, cost: u64) -> Self {
        self.0.cost = Some(cost);
        self
    }

    /// Decides at this time since the Unix epoch, whatever the daemon's clock says.
    pub fn at(mut self, time: Duration) -> Self {
        self.0.now_sec = Some(time.as_secs_f64());
        self
    }

    /// Asks under this tier of the policy. An unknown one means the policy's own config.
    pub fn tier(mut self, name: impl Into<String>) -> Self {
        self.0.tier = name.into();
        self
    }

    /// Asks with one of the policy's priorities, which says how far it may fill the key, and who waits behind
    /// whom. An unknown one means the lowest.
    pub fn priority(mut self, name: impl Into<String>) -> Self {
        self.0.priority = name.into();
        self
    }

    /// Waits up to `time` for its turn, which may be ten minutes at most, and is added to the client's deadline.
    /// Nothing is counted until the answer, so to give up, drop the call. A stream cannot wait.
    pub fn max_wait(mut self, time: Duration) -> Self {
        self.0.max_wait_sec = time.as_secs_f64();
        self
    }

    /// Brings an option that wins over the configured one: `timeZone` or `anchor`. Take it from your
    /// own records, since an end user who can change it has a way round the limit.
    pub fn option(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.0.options.insert(name.into(), value.into());
        self
    }

    /// Makes it count once however often it is sent. An end user who can choose the id has a way
    /// round the limit. A client that [retries](crate::Builder::retry) makes its own for any that have none.
    pub fn request_id(mut self, id: impl Into<String>) -> Self {
        self.0.request_id = id.into();
        self
    }

    /// Asks for [`Decision::http_headers`](crate::Decision::http_headers). On any request of a batch,
    /// it asks for [the batch's](crate::Batch::http_headers) in place of each request's own.
    pub fn with_headers(mut self) -> Self {
        self.0.with_headers = true;
        self
    }

    /// Gets the answer and counts nothing. Charges and refunds refuse this.
    pub fn dry_run(mut self) -> Self {
        self.0.dry_run = true;
        self
    }
}

impl From<&str> for Request {
    fn from(key: &str) -> Self {
        Self::new(key)
    }
}

impl From<String> for Request {
    fn from(key: String) -> Self {
        Self::new(key)
    }
}
