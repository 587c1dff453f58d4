//! Daemons whose usage outlives them, and the calls that settle and grant credit.

use tonic::Status;

use super::{AllowRequest, Daemon, Deployment, Rpc, Scratch, pb};

/// Starts daemons with one config file: on a store, or else one after another on a state folder.
pub(crate) struct Durable<'a> {
    store: &'a Deployment,
    scratch: Scratch,
}

impl Deployment {
    pub(crate) fn durable(&self, config: &str) -> Durable<'_> {
        let durable = Durable { store: self, scratch: Scratch::new() };
        durable.rewrite(config);
        durable
    }
}

impl Durable<'_> {
    pub(crate) fn start(&self) -> Daemon {
        let [file, folder] = ["limits.toml", "state"].map(|it| self.scratch.path(it));
        let flags = ["--config", &file, "--state-dir", &folder];
        self.store.daemon(&flags[..if self.store.url.is_some() { 2 } else { 4 }])
    }

    pub(crate) fn rewrite(&self, config: &str) {
        self.scratch.write("limits.toml", config);
    }
}

pub(crate) fn settlement(charges: &[AllowRequest], refunds: &[AllowRequest]) -> pb::SettleRequest {
    pb::SettleRequest {
        charges: charges.iter().cloned().map(AllowRequest::into_charge).collect(),
        refunds: refunds.iter().cloned().map(|it| it.into_refund(None)).collect(),
    }
}

impl Rpc {
    pub(crate) async fn settle(
        &self,
        charges: &[AllowRequest],
        refunds: &[AllowRequest],
    ) -> Result<pb::SettleResponse, Status> {
        Ok(self.stub().settle(settlement(charges, refunds)).await?.into_inner())
    }

    pub(crate) async fn credit(
        &self,
        policy: &str,
        key: &str,
        amount: i64,
        id: &str,
    ) -> Result<pb::CreditResponse, Status> {
        let (policy, key, request_id) = (policy.into(), key.into(), id.into());
        let request = pb::CreditRequest { policy, key, amount, request_id, ..Default::default() };
        Ok(self.stub().credit(request).await?.into_inner())
    }
}
