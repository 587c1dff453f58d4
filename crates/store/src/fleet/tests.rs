//! Fleets of real members on a model of the list, whose time the tests set.

use std::collections::BTreeMap;
use std::sync::Arc;

use limiter_core::policy::{Change, Digest, Edit, FileLoad, FilePolicy, FileSource, OnSwitch};
use limiter_core::policy::{Override, Policy, PolicyFile, Tenure};
use limiter_core::strategy::TokenBucket;
use limiter_core::{Error, Limiter, Micros, Options, Rule};
use parking_lot::Mutex;

use super::mark::Mark;
use super::*;
use crate::migration::{OldDaemons, Relabelling};
use crate::remote::Down;

#[derive(Default)]
struct Store {
    list: Mutex<Vec<Vec<u8>>>,
    now: Mutex<Micros>,
    /// After this many more appends the connection breaks.
    appends_left: Mutex<Option<usize>>,
    other_vocabularies: Mutex<Vec<String>>,
    /// The files of the daemons that have joined. None of them stops.
    files: Mutex<Vec<Digest>>,
}

impl Store {
    fn pass(&self, time: Micros) -> Micros {
        let mut now = self.now.lock();
        *now = *now + time;
        *now
    }
}

impl OldDaemons for Store {
    async fn any_is_running(&self, _: &[u64]) -> Result<bool, Down> {
        panic!("its list is never an old one")
    }

    async fn fence(&self) -> Result<(), Down> {
        panic!("its list is never an old one")
    }

    async fn keep_periods(&self, _: &limiter_core::policy::Catalog) -> Result<(), Error> {
        panic!("its list is never an old one")
    }

    async fn relabel(&self, _: &[Relabelling]) -> Result<(), Down> {
        panic!("its list is never an old one")
    }
}

impl RunningFiles for Store {
    async fn announce(&self, files: Vec<Digest>) -> Result<OtherFiles, Down> {
        self.files.lock().extend(files);
        Ok(self.last_heard())
    }

    fn last_heard(&self) -> OtherFiles {
        Some(self.files.lock().clone())
    }
}

impl EditList for Store {
    async fn read(&self, after: &ListPosition, _: &str) -> Result<Page, Down> {
        let elements = &*self.list.lock();
        let is_there =
            after.length.checked_sub(1).and_then(|it| elements.get(it)) == Some(&after.mark);
        let (from, last_mark) =
            (if is_there { after.length } else { 0 }, elements.last().cloned().unwrap_or_default());
        let stop = Mark::of(&last_mark).unfinished_from.map_or(elements.len(), |it| it as usize);
        let read_at = Some((self.pass(Micros::new(100_000)), tokio::time::Instant::now()));
        let other_vocabularies = self.other_vocabularies.lock().clone();
        let (elements, is_last) = (elements[from..stop.min(from + 6)].to_vec(), stop <= from + 6);
        let end = ListEnd { last_mark, read_at, other_vocabularies };
        Ok(Page { from, elements, is_last, end })
    }

    async fn append(&self, append: &Append) -> Result<bool, Down> {
        if let Some(left) = &mut *self.appends_left.lock() {
            *left = left.checked_sub(1).ok_or_else(Down::already)?;
        }
        let elements = &mut *self.list.lock();
        if elements.last().map_or(&[][..], Vec::as_slice) != append.last_mark {
            return Ok(false);
        }
        elements.truncate(append.cut_at.unwrap_or(usize::MAX));
        elements.extend(append.elements.iter().cloned());
        elements.drain(..append.drop_before);
        Ok(true)
    }
}

fn rule(limit: u64) -> Rule {
    Rule::new(TokenBucket::new(limit as f64, 1.0).unwrap())
}

fn own(limit: u64) -> Override {
    Override::whole(rule(limit), Tenure::default())
}

fn file(policies: &[(&str, u64)], overrides: usize) -> PolicyFile {
    let policy = |&(name, limit): &(&str, u64)| {
        let overrides = (0..overrides).map(|key| (format!("{key:0200}").into(), own(1))).collect();
        (name.into(), FilePolicy { overrides, ..FilePolicy::new(Policy::new(rule(limit))) })
    };
    PolicyFile::new(policies.iter().map(policy).collect(), Default::default()).unwrap()
}

fn set(policy: &str, limit: u64) -> Change {
    Change::UseStrategy { policy: policy.into(), rule: rule(limit), usage: OnSwitch::StartFresh }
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
        let start = match policies {
            [] => PolicyFile::of_one(rule(10), FileSource::Default),
            _ => file(policies, 0),
        };
        let member = Member::new(Follower::new(limiter.clone(), Arc::default()), start.into());
        let mut daemon = Self { limiter, member };
        daemon.poll(store).await;
        daemon
    }

    async fn poll(&mut self, store: &Store) {
        self.member.poll(store).await.unwrap();
    }

    async fn change(&mut self, store: &Store, change: Change) {
        self.member.change(store, &change).await.unwrap();
    }

    /// The limit of each policy, and of each override as `policy/key`.
    fn limits(&self) -> BTreeMap<String, u64> {
        let catalog = &self.limiter.snapshot().catalog;
        let entries = catalog.live_edits().filter_map(|edit| match edit {
            Edit::Policy { name, to } => Some((name.into(), to?.policy.rule.limit())),
            Edit::Override { policy, key, to } => {
                Some((format!("{policy}/{key}"), to?.0.rule.limit()))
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
    let settled = store.list.lock().clone();
    for daemon in fleet {
        daemon.poll(store).await;
        assert_eq!(daemon.limits(), *limits);
    }
    assert_eq!(*store.list.lock(), settled, "they keep repairing each other's list");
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
            Change::DeletePolicy { policy: policy.into(), erase: false }
        }
        1 if has.contains_key(&entry) => {
            expected.remove(&entry);
            Change::DeleteOverride { policy: policy.into(), key: key.into(), timed_only: false }
        }
        2 | 3 if has.contains_key(policy) => {
            // On a store that has lost track, it may be for a policy that was deleted.
            expected.extend(expected.contains_key(policy).then_some((entry, limit)));
            Change::SetOverride { policy: policy.into(), key: key.into(), to: own(limit) }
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
        let (mut fleet, mut expected, mut dumps) = (Vec::new(), limits(FILE), vec![Vec::new()]);
        for _ in 0..3 {
            fleet.push(Daemon::join(&store, FILE).await);
        }
        for _ in 0..3 {
            for _ in 0..random.usize(1..8) {
                let daemon = random.usize(..fleet.len());
                random_change(&mut random, &store, &mut fleet[daemon], &mut expected).await;
                dumps.push(store.list.lock().clone());
            }
            *store.list.lock() =
                if random.bool() { Vec::new() } else { random.choice(&dumps).unwrap().clone() };
            let mut newcomer = Daemon::join(&store, if random.bool() { FILE } else { &[] }).await;
            for _ in 0..random.choice([0, 1, 20]).unwrap() {
                random_change(&mut random, &store, &mut newcomer, &mut expected).await;
            }
            // A later loss may go back to this, which has the newcomer's changes and lacks the others'.
            dumps.push(store.list.lock().clone());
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
    let by_newest =
        limits(&[("api", 3), ("kept", 7), ("added", 1), ("added/key", 9), ("dropped", 1)]);
    for (file, expected) in
        [(OLD, limits(&[("api", 2), ("kept", 7), ("dropped", 1)])), (NEWEST, by_newest)]
    {
        let store = Store::default();
        Daemon::join(&store, OLD).await;
        let mut running = Daemon::join(&store, NEW).await;
        running.change(&store, set("kept", 7)).await;
        *store.list.lock() = Vec::new();
        let mut newcomer = Daemon::join(&store, file).await;
        if file == NEWEST {
            let (policy, key) = ("added".into(), "key".into());
            newcomer.change(&store, Change::SetOverride { policy, key, to: own(9) }).await;
        }
        assert_settles_on(&store, &mut [running, newcomer], &expected).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_compacted_list_is_not_taken_for_a_lost_one() {
    let store = Store::default();
    let mut fleet = [Daemon::join(&store, &[("gone", 1)]).await, Daemon::join(&store, &[]).await];
    fleet[0].change(&store, Change::DeletePolicy { policy: "gone".into(), erase: false }).await;
    for limit in 1..=1100 {
        fleet[0].change(&store, set("api", limit)).await;
    }
    assert!(store.list.lock().len() < 400);
    fleet.reverse();
    assert_settles_on(&store, &mut fleet, &limits(&[("api", 1100)])).await;
}

#[tokio::test(start_paused = true)]
async fn a_large_change_that_is_cut_short_never_appears() {
    let store = Store::default();
    let mut fleet = [Daemon::join(&store, &[("api", 1)]).await, Daemon::join(&store, &[]).await];
    let large = Change::LoadFile(FileLoad {
        is_edited: true,
        ..FileLoad::alone(file(&[("api", 2)], 3000).into())
    });
    *store.appends_left.lock() = Some(2);
    fleet[0].member.change(&store, &large).await.unwrap_err();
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
async fn a_change_that_another_daemon_could_not_read_is_refused() {
    let store = Store::default();
    let mut daemon = Daemon::join(&store, &[("api", 1)]).await;
    let own = vocabulary::of(daemon.limiter.registry());
    let mut shadow = Policy::new(rule(2));
    shadow.shadow = true;
    let change = Change::SetPolicy { policy: "api".into(), to: shadow };
    for lacked in ["the strategy token-bucket", "capacity of token-bucket", "the setting shadow"] {
        *store.other_vocabularies.lock() = vec![own.replace(lacked, "")];
        let refusal = daemon.member.change(&store, &change).await.unwrap_err();
        assert_eq!(Error::from(refusal), Error::NotReadByFleet(lacked.into()));
        assert_eq!(Daemon::join(&store, &[]).await.limits(), limits(&[("api", 1)]));
    }
    *store.other_vocabularies.lock() = vec![own.replace("the setting max_keys", "")];
    daemon.change(&store, change).await;
    assert_eq!(daemon.limits(), limits(&[("api", 2)]));
}

#[tokio::test(start_paused = true)]
async fn a_repair_that_is_itself_lost_is_made_again() {
    let store = Store::default();
    let mut running = Daemon::join(&store, &[("api", 1)]).await;
    let dump = store.list.lock().clone();
    running.change(&store, set("before", 1)).await;
    *store.list.lock() = dump;
    Daemon::join(&store, &[]).await.change(&store, set("meanwhile", 1)).await;
    // It ends in the same change as the repaired list will, so only that change's number differs.
    let unrepaired = store.list.lock().clone();
    running.poll(&store).await;
    *store.list.lock() = unrepaired;
    let expected = limits(&[("api", 1), ("before", 1), ("meanwhile", 1)]);
    assert_settles_on(&store, &mut [running], &expected).await;
}
