use std::time::Duration;

use crate::proto;

/// What to ask about a key. A plain key converts into one with the defaults.
#[derive(Clone, Debug, PartialEq)]
#[must_use]
pub struct Request(pub(crate) proto::AllowRequest);

impl Request {
    /// A request of cost 1 under the default policy, at the daemon's time.
    pub fn new(key: impl Into<String>) -> Self {
        Self(proto::AllowRequest { key: key.into(), ..Default::default() })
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
