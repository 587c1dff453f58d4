//! A request from a log, cut down to what the limits need, since minutes of them wait to be put in order.

use limiter_core::strategy::Micros;
use smallvec::SmallVec;

use crate::check::{FORWARDED_FOR, ForwardedRequest, Part, Refusal, hops_in};

pub(crate) struct Entry {
    pub(crate) time: Micros,
    /// How many times it counts.
    pub(crate) cost: u64,
    /// A log has no headers to tell a preflight by, and nearly every `OPTIONS` is one.
    is_options: bool,
    /// A value for each wanted part, each after its length. An IPv4 address fits with no allocation.
    values: SmallVec<[u8; 24]>,
}

/// An entry, with the parts that its values are.
#[derive(Clone, Copy)]
pub(crate) struct Logged<'a> {
    pub(crate) entry: &'a Entry,
    pub(crate) parts: &'a [Part],
}

/// Entries that are kept for a second pass, since standard input can be read only once.
#[derive(Default)]
pub(crate) struct Tape(Vec<u8>);

impl Entry {
    pub(super) fn new<'a>(
        time: Micros,
        cost: u64,
        is_options: bool,
        values: impl Iterator<Item = &'a [u8]>,
    ) -> Self {
        let mut entry = Self { time, cost, is_options, values: SmallVec::new() };
        for value in values {
            entry.values.extend_from_slice(&length_of(value));
            entry.values.extend_from_slice(value);
        }
        entry
    }
}

impl ForwardedRequest for Logged<'_> {
    fn raw(&self, part: &Part) -> Result<&[u8], Refusal> {
        let mut rest = &*self.entry.values;
        let mut values = self.parts.iter().zip(std::iter::from_fn(|| take_value(&mut rest)));
        let value = values.find(|(it, _)| *it == part).map(|(_, value)| value);
        value.filter(|it| !it.is_empty()).ok_or(Refusal::MissingValue)
    }

    /// The logged address is the one that the proxy would have added to `X-Forwarded-For`.
    fn hops(&self) -> impl Iterator<Item = &[u8]> {
        let further = self.raw(&Part::Header(FORWARDED_FOR)).into_iter().flat_map(hops_in);
        self.raw(&Part::Ip).into_iter().flat_map(hops_in).chain(further)
    }

    fn is_preflight(&self) -> bool {
        self.entry.is_options
    }
}

impl Tape {
    pub(crate) fn push(&mut self, entry: &Entry) {
        self.0.extend(entry.time.get().to_le_bytes());
        prost::encoding::encode_varint(entry.cost, &mut self.0);
        self.0.push(entry.is_options.into());
        self.0.extend(length_of(&entry.values));
        self.0.extend_from_slice(&entry.values);
    }

    pub(crate) fn entries(&self) -> impl Iterator<Item = Entry> {
        let mut rest = &*self.0;
        std::iter::from_fn(move || {
            let time;
            (time, rest) = rest.split_first_chunk()?;
            let cost = prost::encoding::decode_varint(&mut rest).ok()?;
            let is_options = *rest.split_off_first()? == 1;
            let values = SmallVec::from_slice(take_value(&mut rest)?);
            Some(Entry { time: Micros::new(u64::from_le_bytes(*time)), cost, is_options, values })
        })
    }
}

fn length_of(value: &[u8]) -> [u8; 4] {
    (value.len() as u32).to_le_bytes()
}

fn take_value<'a>(bytes: &mut &'a [u8]) -> Option<&'a [u8]> {
    let length;
    (length, *bytes) = bytes.split_first_chunk()?;
    bytes.split_off(..u32::from_le_bytes(*length) as usize)
}
