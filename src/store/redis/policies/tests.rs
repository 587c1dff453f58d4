//! Fleets of real members on a model of the list, whose time the tests set.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;

use super::list::{Append, EditList, End, Page, Place};
use super::mark::Mark;
use super::*;
use crate::limiter::{Limiter, Options};
use crate::policy::{Change, Edit, FilePolicy, Policy, PolicyFile};
use crate::rule::Rule;
use crate::store::hand_over::HandOver;
use crate::store::record;
use crate::store::redis::link::Down;
use crate::strategy::{Micros, TokenBucket};

/// What a dump of the store holds.
#[derive(Clone, Default)]
struct Dump {
    elements: Vec<Vec<u8>>,
    version_mark: Vec<u8>,
}

#[derive(Default)]
struct Store {
    data: Mutex<Dump>,
    now: Mutex<Micros>,
    /// After this many more appends the connection breaks.
    appends_left: Mutex<Option<usize>>,
}

impl Store {
    fn pass(&self, time: Micros) -> Micros {
        let mut now = self.now.lock();
        *now = *now + time;
        *now
    }

    /// Adds an edit as a released daemon does, with no version.
    fn append_plain(&self, edits: impl IntoIterator<Item = Edit>, replaces_list: bool) {
        let (mut batch, mut data) = (vec![FORMAT], self.data.lock());
        edits.into_iter().for_each(|edit| record::encode(&edit, &mut batch));
        data.elements.retain(|_| !replaces_list);
        data.elements.extend([batch, Mark::Plain.encode()]);
    }
}

impl EditList for Store {
    async fn read(&self, after: &Place) -> Result<Page, Down> {
        let Dump { elements, version_mark } = &*self.data.lock();
        let is_there =
            after.length.checked_sub(1).and_then(|it| elements.get(it)) == Some(&after.mark);
        let (from, last_mark) =
            (if is_there { after.length } else { 0 }, elements.last().cloned().unwrap_or_default());
        let stop = match Mark::decode(&last_mark) {
            Mark::Unfinished { start, .. } => start,
            _ => elements.len(),
        };
        let read_at = Some((self.pass(Micros::new(100_000)), tokio::time::Instant::now()));
        let version_mark = version_mark.clone();
        let (elements, is_last) = (elements[from..stop.min(from + 6)].to_vec(), stop <= from + 6);
        Ok(Page { from, elements, is_last, end: End { last_mark, version_mark, read_at } })
    }

    async fn append(&self, append: &Append) -> Result<bool, Down> {
        if let Some(left) = &mut *self.appends_left.lock() {
            *left = left.checked_sub(1).ok_or_else(Down::already)?;
        }
        let Dump { elements, version_mark } = &mut *self.data.lock();
        if elements.last().map_or(&[][..], Vec::as_slice) != append.last_mark {
            return Ok(false);
        }
        elements.truncate(append.cut_at.unwrap_or(usize::MAX));
        elements.extend(append.elements.iter().cloned());
        elements.drain(..append.drop_before);
        if append.is_finished {
            version_mark.clone_from(elements.last().unwrap());
        }
        Ok(true)
    }

    async fn hand_over(&self, _: &HandOver) -> Result<(), Down> {
        Ok(())
    }
}

fn rule(limit: u64) -> Rule {
    Rule::new(TokenBucket::new(limit as f64, 1.0).unwrap())
}

fn file(policies: &[(&str, u64)], overrides: usize) -> PolicyFile {
    let policy = |&(name, limit): &(&str, u64)| {
        let overrides = (0..overrides).map(|key| (format!("{key:0200}").into(), rule(1))).collect();
        (
            name.into(),
            FilePolicy::new(
                Policy::new(rule(limit)),
                Default::default(),
                Default::default(),
                overrides,
            ),
        )
    };
    PolicyFile::new(policies.iter().map(policy).collect(), Default::default()).unwrap()
}

fn set(policy: &str, limit: u64) -> Change {
    Change::UseStrategy { policy: policy.into(), rule: rule(limit), keep_usage: false }
}

fn limits(entries: &[(&str, u64)]) -> BTreeMap<String, u64> {
    entries.iter().map(|(name, limit)| (name.to_string(), *limit)).collect()
}

struct Daemon {
    limiter: Arc<Limiter>,
    member: Member,
}

impl Daemon {
    /// With no `policies` it has no config file.
    async fn join(store: &Store, policies: &'static [(&str, u64)]) -> Self {
        let limiter = Arc::new(Limiter::with_options(Options::default()));
        let own = (!policies.is_empty()).then(|| Arc::new(|| Ok(file(policies, 0))) as ReadFile);
        let start = file(if own.is_some() { policies } else { &[("default", 10)] }, 0);
        let member = Member::new(Follower::new(limiter.clone(), Arc::default()), start.into(), own);
        let mut daemon = Self { limiter, member };
        daemon.poll(store).await;
        daemon
    }

    async fn poll(&mut self, store: &Store) {
        self.member.poll_list(store, || true).await.unwrap();
    }

    async fn change(&mut self, store: &Store, change: Change) {
        self.member.change_list(store, &change).await.unwrap();
    }

    /// The limit of each policy, and of each override as `policy/key`.
    fn limits(&self) -> BTreeMap<String, u64> {
        let catalog = &self.limiter.memory.in_force().catalog;
        let entries = catalog.to_edits().filter_map(|edit| match edit {
            Edit::Policy { name, to } => Some((name.into(), to?.policy.rule.limit())),
            Edit::Override { policy, key, to } => {
                Some((format!("{policy}/{key}"), to?.rule.limit()))
            }
            _ => None,
        });
        entries.collect()
    }
}

/// Has every daemon poll until the list stands still, and expects them all to have these `limits`.
async fn assert_settles_on(store: &Store, fleet: &mut [Daemon], limits: &BTreeMap<String, u64>) {
    for _ in 0..3 {
        for daemon in &mut *fleet {
            daemon.poll(store).await;
        }
    }
    let settled = store.data.lock().elements.clone();
    for daemon in fleet {
        daemon.poll(store).await;
        assert_eq!(daemon.limits(), *limits);
    }
    assert_eq!(store.data.lock().elements, settled, "they keep mending each other's list");
    assert_eq!(Daemon::join(store, &[]).await.limits(), *limits);
}

/// Makes a change that `daemon` accepts, and the same in `expected`.
async fn random_change(
    random: &mut fastrand::Rng,
    store: &Store,
    daemon: &mut Daemon,
    expected: &mut BTreeMap<String, u64>,
) {
    daemon.poll(store).await;
    let (policy, limit) = (random.choice(["api", "a", "b", "c"]).unwrap(), random.u64(100..10_000));
    let (key, has) = (random.choice(["x", "y"]).unwrap(), daemon.limits());
    let entry = format!("{policy}/{key}");
    let change = match random.u8(..5) {
        0 if has.contains_key(policy) => {
            expected.retain(|name, _| name.split('/').next() != Some(policy));
            Change::DeletePolicy { policy: policy.into() }
        }
        1 if has.contains_key(&entry) => {
            expected.remove(&entry);
            Change::DeleteOverride { policy: policy.into(), key: key.into() }
        }
        2 | 3 if has.contains_key(policy) => {
            // On a store that has lost track, it may be for a policy that was deleted.
            expected.extend(expected.contains_key(policy).then_some((entry, limit)));
            Change::SetOverride { policy: policy.into(), key: key.into(), rule: rule(limit) }
        }
        _ => {
            expected.insert(policy.into(), limit);
            set(policy, limit)
        }
    };
    daemon.change(store, change).await;
}

/// The store loses its data, or goes back to a dump. A newcomer gets there first and takes admin calls,
/// and the daemons that knew more, or less, come back in any order.
#[tokio::test(start_paused = true)]
async fn no_acknowledged_change_is_lost_with_the_store() {
    const FILE: &[(&str, u64)] = &[("api", 1)];
    for seed in 0..60 {
        println!("seed {seed}");
        let (mut random, store) = (fastrand::Rng::with_seed(seed), Store::default());
        let (mut fleet, mut expected, mut dumps) =
            (Vec::new(), limits(FILE), vec![Dump::default()]);
        for _ in 0..3 {
            fleet.push(Daemon::join(&store, FILE).await);
        }
        for _ in 0..3 {
            for _ in 0..random.usize(1..8) {
                let daemon = random.usize(..fleet.len());
                random_change(&mut random, &store, &mut fleet[daemon], &mut expected).await;
                dumps.push(store.data.lock().clone());
            }
            *store.data.lock() = if random.bool() {
                Dump::default()
            } else {
                random.choice(&dumps).unwrap().clone()
            };
            let mut newcomer = Daemon::join(&store, if random.bool() { FILE } else { &[] }).await;
            for _ in 0..random.choice([0, 1, 20]).unwrap() {
                random_change(&mut random, &store, &mut newcomer, &mut expected).await;
            }
            // A later loss may go back to this, which has the newcomer's changes and lacks the others'.
            dumps.push(store.data.lock().clone());
            fleet.push(newcomer);
            random.shuffle(&mut fleet);
            assert_settles_on(&store, &mut fleet, &expected).await;
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_newcomers_file_counts_as_if_the_store_had_never_been_empty() {
    const OLD: &[(&str, u64)] = &[("api", 1), ("kept", 1)];
    const NEW: &[(&str, u64)] = &[("api", 2), ("kept", 1), ("dropped", 1)];
    const NEWEST: &[(&str, u64)] = &[("api", 3), ("kept", 1), ("added", 1)];
    let by_newest = limits(&[("api", 3), ("kept", 7), ("added", 1), ("added/key", 9)]);
    for (own, expected) in
        [(OLD, limits(&[("api", 2), ("kept", 7), ("dropped", 1)])), (NEWEST, by_newest)]
    {
        let store = Store::default();
        Daemon::join(&store, OLD).await;
        let mut running = Daemon::join(&store, NEW).await;
        running.change(&store, set("kept", 7)).await;
        *store.data.lock() = Dump::default();
        let mut newcomer = Daemon::join(&store, own).await;
        if own == NEWEST {
            let (policy, key) = ("added".into(), "key".into());
            newcomer.change(&store, Change::SetOverride { policy, key, rule: rule(9) }).await;
        }
        assert_settles_on(&store, &mut [running, newcomer], &expected).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_compacted_list_is_not_taken_for_a_lost_one() {
    let store = Store::default();
    let mut fleet = [Daemon::join(&store, &[("gone", 1)]).await, Daemon::join(&store, &[]).await];
    fleet[0].change(&store, Change::DeletePolicy { policy: "gone".into() }).await;
    for limit in 1..=1100 {
        fleet[0].change(&store, set("api", limit)).await;
    }
    assert!(store.data.lock().elements.len() < 400);
    fleet.reverse();
    assert_settles_on(&store, &mut fleet, &limits(&[("api", 1100)])).await;

    // The same by a released daemon, which drops every version.
    let mut catalog = fleet[0].limiter.memory.in_force().catalog.clone();
    catalog = catalog.after(&set("api", 5), |_| {}).unwrap().unwrap();
    store.append_plain(catalog.to_edits(), true);
    assert_settles_on(&store, &mut fleet, &limits(&[("api", 5)])).await;
}

#[tokio::test(start_paused = true)]
async fn a_released_daemons_changes_are_kept_too() {
    let store = Store::default();
    let mut fleet = [Daemon::join(&store, &[("api", 1), ("gone", 1)]).await];
    let dump = store.data.lock().clone();
    store.append_plain([Edit::Policy { name: "gone".into(), to: None }], false);
    // The store fails before the change has been given a version.
    *store.appends_left.lock() = Some(0);
    fleet[0].poll(&store).await;
    (*store.data.lock(), *store.appends_left.lock()) = (dump, None);
    assert_settles_on(&store, &mut fleet, &limits(&[("api", 1)])).await;
}

#[tokio::test(start_paused = true)]
async fn a_large_change_that_is_cut_short_never_appears() {
    let store = Store::default();
    let mut fleet = [Daemon::join(&store, &[("api", 1)]).await, Daemon::join(&store, &[]).await];
    let large = Change::LoadFile(file(&[("api", 2)], 3000).into());
    *store.appends_left.lock() = Some(2);
    fleet[0].member.change_list(&store, &large).await.unwrap_err();
    *store.appends_left.lock() = None;
    assert_settles_on(&store, &mut fleet, &limits(&[("api", 1)])).await;

    let waited_from = store.pass(Micros::ZERO);
    fleet[1].change(&store, set("next", 1)).await;
    assert!(
        store.pass(Micros::ZERO) - waited_from > Micros::from_secs(2),
        "its writer might be slow"
    );
    assert_settles_on(&store, &mut fleet, &limits(&[("api", 1), ("next", 1)])).await;

    fleet[0].change(&store, large).await;
    fleet[1].poll(&store).await;
    assert_eq!(fleet[1].limits().len(), 3002);
}

#[tokio::test(start_paused = true)]
async fn a_released_daemons_large_batch_is_cut_into_pieces() {
    let store = Store::default();
    let load = Change::LoadFile(file(&[("api", 2)], 3000).into());
    let catalog = crate::policy::Catalog::default().after(&load, |_| {}).unwrap().unwrap();
    store.append_plain(catalog.to_edits(), true);
    Daemon::join(&store, &[]).await;
    let largest = store.data.lock().elements.iter().map(Vec::len).max().unwrap();
    assert!(largest < draft::PIECE_BYTES + 1000, "{largest}");
    assert_eq!(Daemon::join(&store, &[]).await.limits().len(), 3001);
}

#[tokio::test(start_paused = true)]
async fn a_newer_record_outlives_a_mend_and_goes_with_its_policy() {
    let store = Store::default();
    let mut daemon = Daemon::join(&store, &[("api", 1), ("other", 1)]).await;
    let to = Some([1, 2, 3].into());
    store.append_plain(
        [Edit::Newer { policy: "api".into(), entry: "of-the-future:pro".into(), to }],
        false,
    );
    daemon.poll(&store).await;
    *store.data.lock() = Dump::default();
    daemon.poll(&store).await;

    let mut newcomer = Daemon::join(&store, &[]).await;
    let catalog = newcomer.limiter.memory.in_force().catalog.clone();
    assert!(!catalog.understands("api", &rule(1)) && catalog.understands("other", &rule(1)));
    assert!(
        catalog
            .to_edits()
            .any(|it| matches!(it, Edit::Newer { to: Some(to), .. } if *to == [1, 2, 3]))
    );
    newcomer.change(&store, Change::DeletePolicy { policy: "api".into() }).await;
    assert_eq!(newcomer.limiter.memory.in_force().catalog.unknown_count(), 0);
}

#[tokio::test(start_paused = true)]
async fn a_mend_that_is_itself_lost_is_made_again() {
    let store = Store::default();
    let mut running = Daemon::join(&store, &[("api", 1)]).await;
    let dump = store.data.lock().clone();
    running.change(&store, set("before", 1)).await;
    *store.data.lock() = dump;
    Daemon::join(&store, &[]).await.change(&store, set("meanwhile", 1)).await;
    // It ends in the same change as the mended list will, so only that change's number differs.
    let unmended = store.data.lock().clone();
    running.poll(&store).await;
    *store.data.lock() = unmended;
    let expected = limits(&[("api", 1), ("before", 1), ("meanwhile", 1)]);
    assert_settles_on(&store, &mut [running], &expected).await;
}
