//! The calls that a bill depends on: settling a true cost, and granting credit.

use std::time::Duration;

use crate::decision::{balance, duration};
use crate::{Balance, Client, Error, Request, proto};

/// The keys of some charges and refunds, once all of them are applied.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Settled {
    /// One for each charge, in order.
    pub charges: Vec<Balance>,
    /// One for each refund, in order.
    pub refunds: Vec<Balance>,
}

/// A key after a credit.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Credited {
    /// The credit that it has.
    pub credit: u64,
    /// What is left of its limit, with that credit.
    pub remaining: u64,
    /// An earlier call had its request id, so this one changed nothing.
    pub duplicate: bool,
}

/// What a key used in a period that has ended.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Period {
    /// Its first moment, as the time since the Unix epoch.
    pub starts_at: Duration,
    /// The first moment after it.
    pub ends_at: Duration,
    /// All that was counted, less refunds.
    pub used: u64,
    /// The part of that which credit paid for.
    pub credit_used: u64,
    /// The tier of its last counted call, or empty.
    pub tier: String,
}

impl Client {
    /// Applies up to 1,000 charges and refunds, or else none of them. Each refund comes with its `charged_at`, as
    /// for [`refund`](Self::refund).
    pub async fn settle(
        &self,
        charges: impl IntoIterator<Item = Request>,
        refunds: impl IntoIterator<Item = (Request, Option<Duration>)>,
    ) -> Result<Settled, Error> {
        let request = proto::SettleRequest {
            charges: charges.into_iter().map(|it| self.to_charge(it)).collect::<Result<_, _>>()?,
            refunds: refunds
                .into_iter()
                .map(|(it, at)| self.to_refund(it, at))
                .collect::<Result<_, _>>()?,
        };
        let response = self
            .retrying()
            .repeatable_call(request, async |mut stub, it| stub.settle(it).await)
            .await?;
        Ok(Settled {
            charges: response.charges.into_iter().map(|it| balance!(it, it.crossed)).collect(),
            refunds: response.refunds.into_iter().map(|it| balance!(it, Vec::new())).collect(),
        })
    }

    /// Adds `amount` to a key's credit, or takes it away if it is negative. It counts once for each `request_id`,
    /// such as that of the payment, so after any failure send it again. It is an admin call.
    pub async fn credit(
        &self,
        policy: &str,
        key: &str,
        amount: i64,
        request_id: &str,
    ) -> Result<Credited, Error> {
        self.credit_with_note(policy, key, amount, request_id, "").await
    }

    /// The same, with a `note` for the audit log.
    pub async fn credit_with_note(
        &self,
        policy: &str,
        key: &str,
        amount: i64,
        request_id: &str,
        note: &str,
    ) -> Result<Credited, Error> {
        let [policy, key, request_id, note] = [policy, key, request_id, note].map(Into::into);
        let request = proto::CreditRequest { policy, key, amount, request_id, now_sec: None, note };
        let it = self
            .retrying()
            .repeatable_call(request, async |mut stub, it| stub.credit(it).await)
            .await?;
        Ok(Credited { credit: it.credit(), remaining: it.remaining(), duplicate: it.duplicate })
    }
}

impl Period {
    pub(crate) fn new(it: proto::Period) -> Self {
        Self {
            starts_at: duration(it.starts_at_sec),
            ends_at: duration(it.ends_at_sec),
            used: it.used(),
            credit_used: it.credit_used,
            tier: it.tier,
        }
    }
}
