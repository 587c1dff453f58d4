//! A group's keys while it is being decided: decoded from their values, and then encoded again.

use std::sync::Arc;

use limiter_core::pipeline::{Answers, Prepared};
use limiter_core::rule::DecodedUsage;
use limiter_core::step::{self, Action, Effect, HeldKeys, IdSlot, Now, Op, Receipt, StoredUsage};
use limiter_core::{Answer, Micros, Rule};
use prost::Message;
use smallvec::SmallVec;

use super::large::{self, Appending, LargeKeys};
use super::outage::{
    Delta, HeldId, NOTES_LAST, Notes, Recorder, Source, apply_ids, holds, write_back,
};
use super::{CasWrite, Contents, Expected, Job, StoredValue, Terms, Write, lifetime};
use crate::migration::upgrade_value;

pub(super) struct OpenKeys<'a> {
    names: &'a [Arc<str>],
    values: &'a mut [Option<StoredValue>],
    large: &'a mut LargeKeys,
    /// Those that no job has needed are not open.
    keys: SmallVec<[Option<OpenKey>; 1]>,
    now: Now,
}

struct OpenKey {
    held: Held,
    /// What the store must hold for the verdicts to stand.
    expected: Expected,
}

enum Held {
    Usage(OpenUsage),
    Id(Option<HeldId>),
    /// With the time at which they are forgotten.
    Notes(Box<Notes>, Micros),
}

struct OpenUsage {
    usage: Box<dyn DecodedUsage>,
    rule: Rule,
    /// For a large value, as long as all that has been done to it can be appended.
    appending: Option<Box<Appending>>,
    /// See [`StoredUsage::untold_from`].
    untold_from: Option<u64>,
}

/// One job's view of its group's keys.
struct JobKeys<'a, 'b> {
    job: &'a Job,
    keys: &'a mut OpenKeys<'b>,
    recorder: Recorder,
}

impl<'a> OpenKeys<'a> {
    pub(super) fn new(
        names: &'a [Arc<str>],
        values: &'a mut [Option<StoredValue>],
        large: &'a mut LargeKeys,
        now: Now,
    ) -> Self {
        Self { keys: values.iter().map(|_| None).collect(), names, values, large, now }
    }

    /// Decodes the keys of `job`. It fails if one has usage that is live and cannot be read, unless the job resets it.
    pub(super) fn open_for(&mut self, job: &Job) -> bool {
        let for_write_back = job.deltas().and_then(<[Delta]>::first).map(|it| &it.rule);
        job.items.iter().enumerate().all(|(place, item)| {
            let call = job.calls().get(place);
            let is_reset = call.is_some_and(|it| it.ask.op.action == Action::Reset);
            let Some(rule) = call.map(|it| &*it.rule).or(for_write_back) else { return false };
            for other in item.others() {
                if self.keys[other.number].is_none() {
                    let has_notes = is_reset || (call.is_none() && place == 0);
                    self.keys[other.number] = Some(self.open_beside(other.number, has_notes));
                }
            }
            let number = item.usage.number;
            if self.keys[number].is_none() {
                let to_reset = || {
                    Some(OpenKey::usage(
                        rule.decode_usage(None).ok()?,
                        rule,
                        None,
                        Expected::Anything,
                    ))
                };
                self.keys[number] =
                    self.open_usage(number, rule).or_else(|| to_reset().filter(|_| is_reset));
            }
            self.keys[number].is_some()
        })
    }

    fn open_usage(&mut self, number: usize, rule: &Rule) -> Option<OpenKey> {
        let (value, now) = (&mut self.values[number], self.now.time);
        let is_live = |it: &&StoredValue| it.contents().is_some_and(|it| it.forget_at > now);
        if let Some(value) = value.as_ref().filter(|it| large::is_appendable(it)).filter(is_live) {
            let (usage, appending) = self.large.open(&self.names[number], value, rule)?;
            let expected =
                Expected::Large { token: value.contents()?.token, length: value.0.len() };
            let held = Held::Usage(OpenUsage {
                usage,
                rule: rule.clone(),
                appending: Some(appending.into()),
                untold_from: None,
            });
            return Some(OpenKey { held, expected });
        }
        let (expected, found) =
            read(value, Some(rule), now, |record, _| StoredUsage::decode(record).ok())?;
        let usage = rule.decode_usage(found.as_ref()).ok()?;
        Some(OpenKey::usage(usage, rule, found.and_then(|it| it.untold_from), expected))
    }

    /// An id or notes that cannot be read are as good as forgotten.
    fn open_beside(&mut self, number: usize, has_notes: bool) -> OpenKey {
        let (value, now) = (&mut self.values[number], self.now.time);
        if has_notes {
            let decode =
                |record: &[u8], forget_at| Some((Message::decode(record).ok()?, forget_at));
            let (expected, found) =
                read(value, None, now, decode).unwrap_or((Expected::Anything, None));
            let (notes, forget_at) = found.unwrap_or_default();
            return OpenKey { held: Held::Notes(notes, forget_at), expected };
        }
        let (expected, id) =
            read(value, None, now, HeldId::decode).unwrap_or((Expected::Anything, None));
        OpenKey { held: Held::Id(id), expected }
    }

    /// Decides a job whose keys are open, and adds its answers. Returns what its calls did.
    pub(super) fn run(&mut self, job: &Job, answers: &mut Answers) -> Recorder {
        if let Some(deltas) = job.deltas() {
            self.write_back(job, deltas);
            return Recorder::default();
        }
        let mut keys = JobKeys { job, keys: self, recorder: Recorder::default() };
        step::run(&mut keys, answers);
        keys.recorder
    }

    fn write_back(&mut self, job: &Job, deltas: &[Delta]) -> Option<()> {
        let (first, mut ids) = job.items.split_first()?;
        let (number, now) = (first.usage.number, self.now);
        let (mut key, mut notes) =
            (self.keys[number].take()?, self.notes(job, 0).cloned().unwrap_or_default());
        if let Held::Usage(open) = &mut key.held {
            open.appending = None;
            for delta in deltas {
                let own_ids = ids.split_off(..delta.ids.len()).unwrap_or_default();
                let numbers = own_ids.iter().filter_map(|it| Some(it.beside.as_ref()?.number));
                let mut held: Vec<_> = numbers.clone().map(|it| *self.id(it)?).collect();
                let is_held = |lease| holds(&*open.usage, &delta.rule, lease, now);
                let repeated = apply_ids(delta, &mut held, is_held, now.time);
                numbers.zip(held).for_each(|(it, held)| _ = self.id(it).map(|id| *id = held));

                let used = open.usage.used_at(&delta.rule, now.time);
                write_back(delta, &mut open.usage, &mut notes, repeated, now);
                if delta.has_thresholds && delta.source == Source::Answer && delta.cost() > repeated
                {
                    open.untold_from = Some(open.untold_from.map_or(used, |it| it.min(used)));
                }
            }
        }
        self.keys[number] = Some(key);
        self.set_notes(job, 0, notes)
    }

    fn usage(&mut self, number: usize) -> Option<&mut OpenUsage> {
        if let Held::Usage(open) = &mut self.keys[number].as_mut()?.held {
            Some(open)
        } else {
            None
        }
    }

    fn id(&mut self, number: usize) -> Option<&mut Option<HeldId>> {
        if let Held::Id(id) = &mut self.keys[number].as_mut()?.held { Some(id) } else { None }
    }

    fn notes(&self, job: &Job, item: usize) -> Option<&Notes> {
        let key = self.keys[job.items[item].beside.as_ref()?.number].as_ref()?;
        if let Held::Notes(notes, _) = &key.held { Some(notes) } else { None }
    }

    fn set_notes(&mut self, job: &Job, item: usize, notes: Notes) -> Option<()> {
        if *self.notes(job, item)? != notes {
            let key = self.keys[job.items[item].beside.as_ref()?.number].as_mut()?;
            key.held = Held::Notes(notes.into(), self.now.time + NOTES_LAST);
        }
        Some(())
    }

    /// What turns each value into one that holds its key as it now stands. A value that has expired is taken away.
    pub(super) fn into_writes(self, terms: &Terms) -> SmallVec<[CasWrite; 1]> {
        let writes = self.keys.into_iter().zip(self.values).map(|(key, value)| {
            value.take_if(|_| key.as_ref().is_none_or(|it| matches!(it.expected, Expected::New)));
            let Some(OpenKey { held, expected }) = key else {
                return CasWrite {
                    expected: Expected::Anything,
                    write: Write::Nothing,
                    rule: None,
                };
            };
            let write = held.write(value.as_ref(), terms);
            CasWrite {
                expected,
                write,
                rule: if let Held::Usage(it) = held { Some(it.rule) } else { None },
            }
        });
        writes.collect()
    }
}

impl OpenKey {
    fn usage(
        usage: Box<dyn DecodedUsage>,
        rule: &Rule,
        untold_from: Option<u64>,
        expected: Expected,
    ) -> Self {
        Self {
            held: Held::Usage(OpenUsage {
                usage,
                rule: rule.clone(),
                appending: None,
                untold_from,
            }),
            expected,
        }
    }
}

impl Held {
    /// What turns the value `before` into one that holds this.
    fn write(&self, before: Option<&StoredValue>, terms: &Terms) -> Write {
        if let (Self::Usage(OpenUsage { usage, appending: Some(appending), .. }), Some(before)) =
            (self, before)
            && let Some(write) = appending.write(before, usage.forget_at(), terms.token)
        {
            return write;
        }
        let held = match self {
            Self::Usage(open) => {
                let stored = open
                    .usage
                    .to_stored()
                    .map(|it| StoredUsage { untold_from: open.untold_from, ..it });
                stored.map(|it| (it.encode_to_vec(), it.forget_at()))
            }
            Self::Id(id) => id.map(|it| (it.encode(), it.forget_at)),
            Self::Notes(notes, forget_at) => {
                Some((notes.encode_to_vec(), *forget_at)).filter(|it| !it.0.is_empty())
            }
        };
        let Some((mut record, forget_at)) = held else {
            return if before.is_some() { Write::Delete } else { Write::Nothing };
        };
        if before
            .and_then(StoredValue::contents)
            .is_some_and(|it| it.record == record && it.forget_at == forget_at)
        {
            return Write::Nothing;
        }
        let kept_until = match self {
            Self::Usage(open @ OpenUsage { untold_from: None, .. }) => {
                large::make_appendable(&mut record, before, &*open.usage, &open.rule, terms.token)
            }
            _ => None,
        };
        Write::Put {
            value: StoredValue::new(Contents { token: terms.token, forget_at, record: &record }),
            lifetime: lifetime(kept_until.unwrap_or(forget_at), terms.now.time, terms.slack),
        }
    }
}

/// What the store must hold for `value` to be right, and what `decode` makes of it if it is live. There is nothing if
/// it cannot be read.
fn read<T>(
    value: &mut Option<StoredValue>,
    rule: Option<&Rule>,
    now: Micros,
    decode: impl FnOnce(&[u8], Micros) -> Option<T>,
) -> Option<(Expected, Option<T>)> {
    let Some(value) = value else { return Some((Expected::New, None)) };
    upgrade_value(value, rule);
    match value.contents()? {
        held if held.forget_at <= now => Some((Expected::New, None)),
        held => Some((Expected::Token(held.token), Some(decode(held.record, held.forget_at)?))),
    }
}

impl JobKeys<'_, '_> {
    fn id(&mut self, item: usize, slot: IdSlot) -> Option<&mut Option<HeldId>> {
        self.keys.id(self.job.items[item].id(slot)?.number)
    }
}

impl HeldKeys for JobKeys<'_, '_> {
    fn item_count(&self) -> usize {
        self.job.items.len()
    }

    fn call(&self, item: usize) -> &Prepared<'_> {
        &self.job.calls()[item]
    }

    fn now(&self) -> Micros {
        self.keys.now.time
    }

    fn step(&mut self, item: usize, op: Op) -> (Answer, Effect) {
        let (call, now) = (&self.job.calls()[item], self.keys.now);
        let Some(open) = self.keys.usage(self.job.items[item].usage.number) else {
            return (Answer::default(), Effect::None);
        };
        let counts = call.may_count() && !self.job.is_vetoed();
        let last = open.appending.as_ref().map(|_| open.usage.last());
        let stepped = open.usage.step(&call.rule, op, counts, now);
        // A step brings back a key that is ahead of the clock, and no effect says so.
        open.appending.take_if(|_| last != Some(open.usage.last()));
        stepped
    }

    fn apply(&mut self, item: usize, effect: Effect) {
        let (call, now) = (&self.job.calls()[item], self.now());
        let Some(open) = self.keys.usage(self.job.items[item].usage.number) else { return };
        open.usage.apply(&call.rule, effect);
        if effect != Effect::None
            && open.appending.take_if(|it| !it.add(&call.rule, effect)).is_some()
        {
            open.rule = Rule::clone(&call.rule);
        }
        self.recorder.note_effect(self.job, item, effect, now);
        if call.ask.op.action == Action::Reset {
            self.keys.set_notes(self.job, item, Notes::of_reset(now));
        }
    }

    fn is_vetoed(&self) -> bool {
        self.job.is_vetoed()
    }

    fn untold_from(&mut self, item: usize, used: u64) -> Option<u64> {
        let open = self.keys.usage(self.job.items[item].usage.number)?;
        Some(open.untold_from.take().map_or(used, |it| it.min(used)))
    }

    fn receipt(&mut self, item: usize, slot: IdSlot) -> Option<Receipt> {
        self.id(item, slot)?.map(|it| it.receipt)
    }

    fn set_receipt(&mut self, item: usize, slot: IdSlot, receipt: Option<Receipt>) {
        let forget_at = self.now() + self.call(item).id_ttl();
        let held = receipt.map(|receipt| HeldId::new(receipt, forget_at));
        let before = self.id(item, slot).and_then(|it| std::mem::replace(it, held));
        self.recorder.note_id(self.job, (item, slot), [before, held], self.now());
    }

    fn note_repeat(&mut self, item: usize) {
        let Some(Some(held)) = self.id(item, IdSlot::Own) else { return };
        held.repeats = held.repeats.saturating_add(1);
        let held = *held;
        self.recorder.note_repeat(self.job, item, held);
    }
}
