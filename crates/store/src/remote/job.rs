//! Work that waits on the store, and the way back to its caller.

use std::sync::Arc;
use std::time::Instant;

use limiter_core::borrowing::LoanRequest;
use limiter_core::pipeline::{Answers, Mode, Prepared};
use limiter_core::step::{Action, IdSlot, IdUse};
use limiter_core::{Answer, Error};
use parking_lot::Mutex;
use smallvec::SmallVec;
use tokio::sync::{OwnedSemaphorePermit, oneshot};

use super::outage::{Delta, Place, notes_name};
use super::{PartitionId, StoreView};

pub(super) type Calls = Arc<[Prepared<'static>]>;

/// One call, one all-or-nothing batch, or one key's write-back.
pub(crate) struct Job {
    /// One for each of its [calls](Self::calls). A write-back has one for its key's notes, and one for each id.
    pub(crate) items: SmallVec<[Item; 1]>,
    pub(super) partition: PartitionId,
    work: Work,
}

enum Work {
    /// Some of a caller's calls, from the place `first` on.
    Calls {
        caller: Arc<Caller>,
        first: usize,
    },
    WriteBack(Vec<Delta>),
}

/// Where one call's values are in the store.
pub(crate) struct Item {
    pub(crate) usage: StoreKey,
    /// Its request id; or for a reset or a write-back, the key's notes.
    pub(crate) beside: Option<StoreKey>,
    /// For a refund with a request id, the ids of the calls that it could undo.
    pub(crate) refunded: Option<Box<[StoreKey; 2]>>,
}

pub(crate) struct StoreKey {
    pub(super) name: Arc<str>,
    /// Its place among its group's keys, once it is in a group.
    pub(crate) number: usize,
}

/// Places in the queue. They are free again when all the jobs that share them have ended.
pub(super) type Room = Arc<OwnedSemaphorePermit>;

/// How a caller wants its calls decided.
#[derive(Clone, Copy)]
pub(super) struct Wishes {
    pub(super) mode: Mode,
    /// When they are answered without the store, if it has not answered by then.
    pub(super) answer_by: Option<Instant>,
    /// Whether they finish a batch that is partly counted, or take it back. No outage may prevent that.
    pub(super) must_count: bool,
    /// Whether they fail in an outage, and take no share.
    pub(super) need_store: bool,
    /// Whether they stay counted if their write lands after they have failed.
    pub(super) stay_counted: bool,
}

/// Someone who waits for the answers to several jobs.
pub(super) struct Caller {
    calls: Calls,
    pub(super) wishes: Wishes,
    so_far: Mutex<AnswersSoFar>,
    _room: Option<Room>,
}

struct AnswersSoFar {
    answers: Vec<Option<Result<Answer, Error>>>,
    missing: usize,
    /// It is taken when the last has come.
    send_to: Option<oneshot::Sender<Answers>>,
}

impl StoreKey {
    fn new(name: Arc<str>) -> Self {
        Self { name, number: 0 }
    }
}

impl Item {
    pub(super) fn id(&self, slot: IdSlot) -> Option<&StoreKey> {
        match slot {
            IdSlot::Own => self.beside.as_ref(),
            IdSlot::Refunded(place) => Some(&self.refunded.as_ref()?[place]),
        }
    }

    /// All of its values but the usage.
    pub(super) fn others(&self) -> impl Iterator<Item = &StoreKey> {
        self.beside.iter().chain(self.refunded.iter().flat_map(|it| &**it))
    }
}

impl Wishes {
    pub(super) fn new(mode: Mode) -> Self {
        Self { mode, answer_by: None, must_count: false, need_store: false, stay_counted: false }
    }

    pub(super) fn of_loan(request: &LoanRequest) -> Self {
        Self { need_store: true, stay_counted: !request.is_refundable(), ..Self::new(Mode::Each) }
    }
}

impl Caller {
    /// Also returns where the answers will arrive.
    pub(super) fn new(
        calls: Calls,
        wishes: Wishes,
        room: Option<Room>,
    ) -> (Arc<Self>, oneshot::Receiver<Answers>) {
        let (send_to, answered) = oneshot::channel();
        let (answers, missing) = (vec![None; calls.len()], calls.len());
        let mut so_far = AnswersSoFar { answers, missing, send_to: Some(send_to) };
        so_far.send_if_whole();
        (Arc::new(Self { calls, wishes, so_far: so_far.into(), _room: room }), answered)
    }

    /// Makes one job of each call, or one of them all.
    pub(super) fn jobs(self: &Arc<Self>, store: &dyn StoreView) -> Vec<Job> {
        let item = |call: &Prepared| {
            let usage = store.usage_name(call.policy.namespace(), call.label, &call.key);
            let beside = match call.ask.op.action {
                Action::Reset => Some(notes_name(&usage)),
                _ => call.ask.id.digest().map(|it| store.id_name(&call.key, it)),
            };
            let refunded = call
                .refunded
                .as_ref()
                .map(|ids| ids.map(|it| StoreKey::new(store.id_name(&call.key, it))).into());
            Item { usage: StoreKey::new(usage), beside: beside.map(StoreKey::new), refunded }
        };
        let size = if self.wishes.mode == Mode::Each { 1 } else { self.calls.len().max(1) };
        let jobs = self.calls.chunks(size).enumerate().map(|(first, calls)| {
            Job::new(
                calls.iter().map(item).collect(),
                Work::Calls { caller: self.clone(), first },
                store,
            )
        });
        jobs.collect()
    }
}

impl AnswersSoFar {
    /// Whether the call at this `place` has been answered. Once all are sent, none is kept.
    fn has(&self, place: usize) -> bool {
        self.answers.get(place).is_none_or(Option::is_some)
    }

    fn send_if_whole(&mut self) {
        if let Some(waiting) = self.send_to.take_if(|_| self.missing == 0) {
            _ = waiting.send(self.answers.drain(..).flatten().collect());
        }
    }
}

impl Job {
    fn new(items: SmallVec<[Item; 1]>, work: Work, store: &dyn StoreView) -> Self {
        let partition = items.first().map_or(0, |it| store.partition_of(&it.usage.name));
        Self { items, partition, work }
    }

    /// The job that applies these `deltas` to the usage with this `name`.
    pub(super) fn write_back(name: &Arc<str>, deltas: Vec<Delta>, store: &dyn StoreView) -> Self {
        let ids = deltas.iter().flat_map(|it| &it.ids).map(|it| it.name.clone());
        let item = |beside| Item {
            usage: StoreKey::new(name.clone()),
            beside: Some(StoreKey::new(beside)),
            refunded: None,
        };
        let items = [notes_name(name)].into_iter().chain(ids).map(item).collect();
        Self::new(items, Work::WriteBack(deltas), store)
    }

    /// There are none in a write-back.
    pub(crate) fn calls(&self) -> &[Prepared<'static>] {
        match &self.work {
            Work::Calls { caller, first } => &caller.calls[*first..][..self.items.len()],
            Work::WriteBack(_) => &[],
        }
    }

    /// The deltas of a write-back.
    pub(crate) fn deltas(&self) -> Option<&[Delta]> {
        match &self.work {
            Work::Calls { .. } => None,
            Work::WriteBack(deltas) => Some(deltas),
        }
    }

    pub(super) fn caller(&self) -> Option<&Arc<Caller>> {
        match &self.work {
            Work::Calls { caller, .. } => Some(caller),
            Work::WriteBack(_) => None,
        }
    }

    /// Where the journal keeps the key of one of its items.
    pub(super) fn place(&self, item: usize) -> Place {
        (self.partition, self.items[item].usage.name.clone())
    }

    /// Whether it is a batch that is decided, but counts nothing.
    pub(crate) fn is_vetoed(&self) -> bool {
        self.caller().is_some_and(|it| it.wishes.mode == Mode::Vetoed)
    }

    pub(super) fn keys(&self) -> impl Iterator<Item = &Arc<str>> {
        self.items
            .iter()
            .flat_map(|item| [&item.usage].into_iter().chain(item.others()))
            .map(|key| &key.name)
    }

    pub(super) fn each_key_mut(&mut self, change: impl FnMut(&mut StoreKey)) {
        self.items
            .iter_mut()
            .flat_map(|Item { usage, beside, refunded }| {
                [usage]
                    .into_iter()
                    .chain(beside)
                    .chain(refunded.iter_mut().flat_map(|it| &mut **it))
            })
            .for_each(change);
    }

    /// Whether its caller has had its answer, as when the store took too long.
    pub(super) fn is_answered(&self) -> bool {
        let Work::Calls { caller, first } = &self.work else { return false };
        caller.so_far.lock().has(*first)
    }

    /// Whether it is answered, or only asks for a verdict that nobody waits for any more. Under overload, deciding
    /// those would keep the store from the callers that still do.
    pub(super) fn is_unwanted(&self) -> bool {
        let Work::Calls { caller, first } = &self.work else { return false };
        let so_far = caller.so_far.lock();
        so_far.has(*first)
            || so_far.send_to.as_ref().is_none_or(oneshot::Sender::is_closed)
                && self.calls().iter().all(|it| it.ask.op.action.has_verdict())
    }

    /// Whether it is the same single call as `earlier`, so that a script can count both in one step.
    pub(crate) fn repeats(&self, earlier: &Self) -> bool {
        let ([call], [other]) = (self.calls(), earlier.calls()) else { return false };
        !(self.is_vetoed() || earlier.is_vetoed())
            && call.ask.op.action.spends()
            // Once one charge has started a block, the rest count nothing.
            && (call.ask.op.action == Action::Allow || !call.rule.blocks())
            && (call.ask.op, call.ask.dry_run) == (other.ask.op, other.ask.dry_run)
            && (call.ask.id, other.ask.id) == (IdUse::None, IdUse::None)
            && call.rule.is_clone_of(&other.rule)
            && self.items[0].usage.name == earlier.items[0].usage.name
    }

    /// Takes one of the `answers` for each of its calls. Returns whether they came first, and so are the ones that stand.
    pub(super) fn answer(&self, answers: impl Iterator<Item = Result<Answer, Error>>) -> bool {
        let Work::Calls { caller, first } = &self.work else { return true };
        let (mut so_far, answers) = (caller.so_far.lock(), answers.take(self.items.len()));
        if so_far.has(*first) {
            answers.for_each(drop);
            return false;
        }
        answers.zip(&mut so_far.answers[*first..]).for_each(|(answer, it)| *it = Some(answer));
        so_far.missing -= self.items.len();
        so_far.send_if_whole();
        true
    }
}
