use std::collections::{HashMap, HashSet};
use std::io::{BufRead, BufReader, Read};
use std::process::Stdio;

use futures_util::future::join_all;
use tonic::Code;

use crate::run::run_under;
use crate::support::*;

const POLICIES: &str = r#"
[policies.exports]
strategy = "concurrency"
config = { limit = 3, leaseSec = 30 }
tiers.slow.config = { leaseSec = 300 }

[policies.brief]
strategy = "concurrency"
config = { limit = 2, leaseSec = 1 }

[policies.trial]
strategy = "concurrency"
config = { limit = 1, leaseSec = 30 }
shadow = true

[policies.rate]
strategy = "fixed-window"
config = { limit = 2, windowSec = "3650d" }
"#;

pub(super) async fn a_lease_frees_only_its_own_place(store: &Deployment) {
    let fleet = store.fleet(POLICIES);
    let at = |now| ask("exports", "acme").at(now);
    let acquire = async |request| fleet.next().allow(request).await;
    let (first, second) = (acquire(at(0.0).costing(2)).await, acquire(at(10.0)).await);
    assert_eq!(
        (second.remaining(), second.available_after_sec, second.window_sec),
        (0, Some(20.0), 30.0)
    );
    for (cost, wait) in [(1, Some(19.0)), (3, Some(29.0)), (4, None)] {
        let denied = acquire(at(11.0).costing(cost)).await;
        assert_eq!(
            (denied.allowed(), denied.retry_after_sec, &*denied.lease_id),
            (false, wait, "")
        );
    }
    let view = fleet.next().get_key(at(11.0)).await;
    let held: Vec<_> =
        view.leases.iter().map(|it| (&it.lease_id, it.cost, it.ends_at_sec)).collect();
    assert_eq!(
        (view.used, held),
        (Some(3), vec![(&first.lease_id, 2, 30.0), (&second.lease_id, 1, 40.0)])
    );

    // Twice, under another key, as other text, and after its end.
    assert!(fleet.next().release(at(12.0), &second.lease_id).await.unwrap());
    let third = acquire(at(12.0).in_tier("slow")).await;
    assert!(!fleet.next().release(at(12.0), &second.lease_id).await.unwrap());
    for (request, id) in [
        (ask("exports", "other"), &*first.lease_id),
        (ask("rate", "acme"), &first.lease_id),
        (at(12.0), ""),
        (at(12.0), "nope"),
    ] {
        assert!(!fleet.next().renew(request.clone(), id).await.unwrap());
        assert!(!fleet.next().release(request, id).await.unwrap());
    }
    assert!(fleet.next().renew(at(29.999999), &first.lease_id).await.unwrap());
    assert!(fleet.next().renew(at(30.0).in_tier("slow"), &third.lease_id).await.unwrap());
    assert_eq!(fleet.next().left(at(59.999998)).await, 0);
    assert!(acquire(at(59.999999).costing(2)).await.allowed());
    assert!(!fleet.next().renew(at(60.0), &first.lease_id).await.unwrap());
    assert!(!fleet.next().release(at(60.0), &first.lease_id).await.unwrap());
    assert_eq!(fleet.next().get_key(at(60.0)).await.reset_after_sec, 270.0);
    assert_eq!(fleet.next().left(at(60.0)).await, 0);
    assert_refused(
        fleet.next().charge(at(60.0)).await,
        Code::FailedPrecondition,
        "release the lease",
    );
    assert_refused(
        fleet.next().refund(at(60.0), None).await,
        Code::FailedPrecondition,
        "release the lease",
    );

    // What is allowed and holds nothing has no lease.
    let key = |policy| ask(policy, "free");
    assert!(!acquire(key("trial")).await.lease_id.is_empty());
    for request in [key("exports").dry(), key("exports").costing(0), key("trial"), key("rate")] {
        let answer = acquire(request).await;
        assert_eq!((answer.allowed(), &*answer.lease_id), (true, ""));
    }

    // In a batch, items for one key share a lease, and a denied batch holds none.
    let items = [key("exports"), key("rate"), key("exports").id("one")];
    let batch = fleet.next().batch(&items, true).await.responses;
    assert!(!batch[0].lease_id.is_empty() && batch[0].lease_id == batch[2].lease_id);
    let denied = fleet.next().batch(&items[..2], true).await.responses;
    assert_eq!(
        (denied[0].reason(), &*denied[0].lease_id, denied[0].remaining()),
        (Reason::BatchDenied, "", 1)
    );

    // A repeat gets the first call's lease while that lasts, and is then decided afresh.
    let repeat = acquire(items[2].clone()).await;
    assert_eq!(
        (repeat.duplicate, &repeat.lease_id, repeat.remaining()),
        (true, &batch[0].lease_id, 1)
    );
    assert!(fleet.next().release(key("exports"), &repeat.lease_id).await.unwrap());
    let [afresh, again] = [acquire(items[2].clone()).await, acquire(items[2].clone()).await];
    assert!(!afresh.duplicate && afresh.lease_id != repeat.lease_id);
    assert_eq!((again.duplicate, again.remaining(), again.lease_id), (true, 2, afresh.lease_id));
}

pub(super) async fn a_killed_holder_frees_its_place(store: &Deployment) {
    let (fleet, key) = (store.fleet(POLICIES), || ask("brief", "acme"));
    let script = "echo started; sleep 20; echo survived";
    let mut command = run_under(&fleet.daemons[0], "acme --policy brief", script);
    let mut holder = Process::spawn(command.stdout(Stdio::piped()));
    let (mut output, mut said) = (BufReader::new(holder.0.stdout.take().unwrap()), String::new());
    output.read_line(&mut said).unwrap();
    let its_end = async || fleet.next().get_key(key()).await.leases[0].ends_at_sec;
    let first_end = its_end().await;
    eventually("it has renewed", async || its_end().await > first_end).await;
    let mut end = its_end().await;
    holder.kill();
    // The pipe closes only when the command, and its `sleep`, have been killed too.
    output.read_to_string(&mut said).unwrap();
    assert_eq!(said, "started\n");

    // A renewal may still have been on its way, so the end is the latest that is seen.
    eventually("its place is free", async || {
        let busy = fleet.next().allow(key()).await;
        let leases = fleet.next().get_key(key()).await.leases;
        let its_own = leases.iter().filter(|it| it.lease_id != busy.lease_id);
        end = its_own.fold(end, |end, it| end.max(it.ends_at_sec));
        fleet.next().release(key(), &busy.lease_id).await.unwrap();
        assert!(busy.allowed() && end <= busy.decided_at_sec + 1.1, "{busy:?}");
        assert_eq!(
            busy.remaining() == 1,
            busy.decided_at_sec >= end,
            "{busy:?} for an end at {end}"
        );
        busy.remaining() == 1
    })
    .await;
}

/// The model is a map from each lease that was ever given to its end and cost. A crash is a lease that is
/// never named again. Each round's calls are made at once, so only their sum is known.
pub(super) async fn holders_never_pass_the_limit(store: &Deployment) {
    let (fleet, mut random) = (store.fleet(POLICIES), fastrand::Rng::with_seed(16));
    let (mut leases, mut known) = (HashMap::<String, (u32, u64)>::new(), Vec::<String>::new());
    let (mut now, mut outcomes) = (0, HashSet::new());
    for _ in 0..300 {
        now += random.choice([0, 0, 1, 5, 10, 15]).unwrap();
        let at = || ask("exports", "acme").at(now.into());
        let held = |leases: &HashMap<_, (u32, u64)>| {
            leases.values().filter(|it| it.0 > now).map(|it| it.1).sum::<u64>()
        };

        let costs: Vec<_> = (0..random.usize(..4)).map(|_| random.u64(1..=2)).collect();
        let answers =
            join_all(costs.iter().map(|cost| fleet.next().allow(at().costing(*cost)))).await;
        for (answer, cost) in answers.iter().zip(&costs).filter(|(it, _)| it.allowed()) {
            assert_eq!(
                leases.insert(answer.lease_id.clone(), (now + 30, *cost)),
                None,
                "an id came twice"
            );
            known.extend((random.u8(..4) > 0).then(|| answer.lease_id.clone()));
        }
        assert!(held(&leases) <= 3);
        for (answer, cost) in answers.iter().zip(costs) {
            assert!(
                !answer.degraded && (answer.allowed() || held(&leases) + cost > 3),
                "{answer:?}"
            );
            outcomes.insert(("acquire", answer.allowed()));
        }

        if let Some(id) = random.choice(&known[known.len().saturating_sub(4)..]) {
            let (end, _) = leases.get_mut(id).unwrap();
            let (is_held, call) = (*end > now, random.choice(["renew", "release"]).unwrap());
            if call == "renew" {
                assert_eq!(fleet.next().renew(at(), id).await.unwrap(), is_held);
                *end = if is_held { now + 30 } else { *end };
            } else {
                let twice = join_all([(); 2].map(|()| fleet.next().release(at(), id))).await;
                assert_eq!(
                    twice.into_iter().filter(|it| *it.as_ref().unwrap()).count(),
                    usize::from(is_held)
                );
                *end = 0;
            }
            outcomes.insert((call, is_held));
        }
        if random.u8(..40) == 0 {
            fleet.next().reset("exports", "acme").await.unwrap();
            leases.values_mut().for_each(|(end, _)| *end = 0);
        }
        assert_eq!(fleet.next().get_key(at()).await.used, Some(held(&leases)));
    }
    assert_eq!(outcomes.len(), 6);
}
