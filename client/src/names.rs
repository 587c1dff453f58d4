//! Following a name that stands for several daemons, as that of a headless service does.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use crate::Builder;
use crate::daemons::{Daemon, Daemons};

const LOOK_EVERY: Duration = Duration::from_secs(10);

/// Keeps a daemon for each address of each name, for as long as the client lives.
pub(crate) fn follow(builder: &Builder, daemons: &Arc<Daemons>) {
    if builder.addresses.iter().all(|it| name_in(it).is_none()) {
        return;
    }
    let (builder, given, daemons) = (builder.clone(), daemons.all(), Arc::downgrade(daemons));
    tokio::spawn(async move {
        let mut found = vec![Vec::new(); given.len()];
        while daemons.strong_count() > 0 {
            for (given, found) in given.iter().zip(&mut found) {
                // If the lookup fails, what it last gave still stands.
                if let Some(addresses) = look_up(&given.address).await {
                    *found = each(&builder, given, &addresses, found);
                }
            }
            let all = given.iter().zip(&found).flat_map(|(given, found)| match found.len() {
                0 | 1 => vec![given.clone()],
                _ => found.clone(),
            });
            daemons.upgrade().inspect(|it| it.replace(all.collect()));
            tokio::time::sleep(LOOK_EVERY).await;
        }
    });
}

/// A daemon for each of the `addresses` of the one that was `given`. Those that are `known` keep their connections.
fn each(
    builder: &Builder,
    given: &Daemon,
    addresses: &[SocketAddr],
    known: &[Arc<Daemon>],
) -> Vec<Arc<Daemon>> {
    let daemon = |address: &SocketAddr| {
        let label = format!("{} ({})", given.address, address.ip());
        known.iter().find(|it| it.address == label).cloned().or_else(|| {
            let endpoint = builder.endpoint(&given.address, Some(*address)).ok()?;
            Some(Daemon::new(label, endpoint.connect_lazy()))
        })
    };
    addresses.iter().filter_map(daemon).collect()
}

/// A host that has an address of each family is one daemon, so only one family is kept.
async fn look_up(address: &str) -> Option<Vec<SocketAddr>> {
    let mut found: Vec<_> = tokio::net::lookup_host(name_in(address)?).await.ok()?.collect();
    found.sort();
    found.dedup();
    let is_ipv4 = found.first()?.is_ipv4();
    found.retain(|it| it.is_ipv4() == is_ipv4);
    Some(found)
}

/// Its HOST:PORT, if the host is a name.
fn name_in(address: &str) -> Option<&str> {
    let authority = address.split_once("://").map_or(address, |(_, rest)| rest);
    let (host, _) = authority.rsplit_once(':').filter(|_| !address.starts_with("unix:"))?;
    host.trim_matches(['[', ']']).parse::<IpAddr>().is_err().then_some(authority)
}
