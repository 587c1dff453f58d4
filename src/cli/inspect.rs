//! `inspect` and `reset-key`, which take a key or one of Envoy's descriptors.

use anyhow::{Context, bail};
use limiter_client::{HeldLease, KeyView};
use serde_json::{Value, json};

use super::access;
use super::billing::{notices, period_row};
use super::remote::{Remote, Terms, or_every_policy, remarks, secs};
use super::settings::describe;
use super::wait::Wait;

#[derive(clap::Args)]
#[command(mut_arg("policy", or_every_policy))]
#[command(mut_arg("domain", |domain| domain.conflicts_with_all(["tier", "options", "now"])))]
pub(super) struct Inspect {
    #[command(flatten)]
    target: Target,
    #[command(flatten)]
    terms: Terms,
    #[command(flatten)]
    remote: Remote,
}

#[derive(clap::Args)]
pub(super) struct ResetKey {
    #[command(flatten)]
    target: Target,
    /// Why, for the audit log
    #[arg(
        long,
        value_name = "TEXT",
        default_value = "",
        hide_default_value = true,
        conflicts_with = "domain"
    )]
    note: String,
    #[command(flatten)]
    remote: Remote,
}

#[derive(clap::Args)]
struct Target {
    /// Whoever is being limited or, with --domain, a descriptor's entries as KEY=VALUE
    #[arg(required = true, value_name = "KEY")]
    words: Vec<String>,
    /// The domain that Envoy sends
    #[arg(long, value_name = "NAME", conflicts_with = "policy")]
    domain: Option<String>,
}

enum Named<'a> {
    Key(&'a str),
    Descriptor(&'a str, Vec<(&'a str, &'a str)>),
}

impl Target {
    fn named(&self) -> anyhow::Result<Named<'_>> {
        match (&self.domain, &*self.words) {
            (None, [key]) => Ok(Named::Key(key)),
            (None, _) => bail!("give one key, or --domain with a descriptor's entries"),
            (Some(domain), words) => {
                let entries = words.iter().map(|word| {
                    word.split_once('=')
                        .with_context(|| format!("{word:?} is not KEY=VALUE, such as user=ann"))
                });
                Ok(Named::Descriptor(domain, entries.collect::<Result<_, _>>()?))
            }
        }
    }
}

impl Inspect {
    pub(super) async fn run(self) -> anyhow::Result<()> {
        let Self { target, terms, remote } = self;
        let (named, client) = (target.named()?, remote.connect().await?);
        let views = match (named, &remote.policy) {
            (Named::Descriptor(domain, entries), _) => {
                client.inspect_descriptor(domain, entries).await?
            }
            (Named::Key(key), Some(policy)) => {
                vec![client.get_key(terms.request(policy, key)).await?]
            }
            (Named::Key(key), None) => client.inspect_key(terms.request("", key)).await?,
        };
        if views.is_empty() {
            let nothing = format_args!(
                "no policy has usage, an override or an access entry for {:?}",
                target.words.join(" ")
            );
            return Ok(remote.print(nothing, json!({ "keys": [] }))?);
        }
        let given = target.domain.is_none().then(|| &*target.words[0]);
        Ok(remote.print_list("keys", views.iter().map(|view| row(view, given)))?)
    }
}

impl ResetKey {
    pub(super) async fn run(self) -> anyhow::Result<()> {
        let (named, client) = (self.target.named()?, self.remote.connect().await?);
        match named {
            Named::Key(key) => {
                client.reset_key_with_note(self.remote.policy(), key, &self.note).await?
            }
            Named::Descriptor(domain, entries) => client.reset_descriptor(domain, entries).await?,
        }
        Ok(self.remote.print(format_args!("reset {:?}", self.target.words.join(" ")), json!({}))?)
    }
}

/// The key is shown only if it is not the one that was `given`, as an address's group is not.
fn row(view: &KeyView, given: Option<&str>) -> (String, Value) {
    let KeyView {
        policy,
        key,
        strategy,
        config,
        options,
        source,
        tier,
        limit,
        used,
        remaining,
        ..
    } = view;
    let (reset, retry) = (secs(view.reset_after), view.retry_after.map(secs));
    let group = given.filter(|given| given != key).map(|_| format!(" {key:?}")).unwrap_or_default();
    let (listed, entry) = view.access.as_ref().map(access::row).unzip();
    let (held, leases): (String, Vec<_>) = view.leases.iter().map(|it| lease_row(it, view)).unzip();
    let (past, periods): (String, Vec<_>) = view.periods.iter().map(period_row).unzip();
    let text = format!(
        "{policy}{group}: {used} of {limit} used, {remaining} left{}, resets in {}{}\n  by its {source}: {strategy}{}{}{held}{past}",
        view.retry_after.map(|wait| format!(", retry in {}", Wait(wait))).unwrap_or_default(),
        Wait(view.reset_after),
        notices(view.credit, &[]) + &remarks(tier, false, view.degraded),
        describe(config, options),
        listed.map(|line| format!("\n  by the list of {line}")).unwrap_or_default(),
    );
    let json = json!({
        "policy": policy,
        "key": key,
        "strategy": strategy,
        "config": config,
        "options": options,
        "source": source,
        "tier": tier,
        "limit": limit,
        "window_sec": secs(view.window),
        "used": used,
        "remaining": remaining,
        "reset_after_sec": reset,
        "retry_after_sec": retry,
        "decided_at_sec": secs(view.decided_at),
        "degraded": view.degraded,
        "access": entry,
        "leases": leases,
        "periods": periods,
        "credit": view.credit,
    });
    (text, json)
}

fn lease_row(HeldLease { id, cost, ends_at, .. }: &HeldLease, view: &KeyView) -> (String, Value) {
    let left = Wait(ends_at.saturating_sub(view.decided_at));
    let json = json!({ "lease_id": id, "cost": cost, "ends_at_sec": secs(*ends_at) });
    (format!("\n  lease {id}: cost {cost}, ends in {left}"), json)
}
