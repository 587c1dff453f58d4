//! A key's books as memory holds them. Most keys have at most two totals and no credit, and need no allocation.

use std::borrow::Cow;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::strategy::Micros;
use crate::strategy::billing::{Books, CalendarId, Total};
use crate::tier_name::TierName;

#[derive(Clone, Debug)]
pub struct PackedBooks(Form);

#[derive(Clone, Debug)]
enum Form {
    Inline(Inline),
    Boxed(Box<Books>),
}

/// Its times are in seconds. It is packed to leave room for the tag of its `Form`.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C, packed(4))]
struct Inline {
    /// It is 0 where there is no total.
    used: [u64; 2],
    ends: [u32; 2],
    lengths: [u32; 2],
    tiers: [TierName; 2],
    complete_since: u32,
    zone: u32,
    anchor: u32,
}

const _: () = assert!(size_of::<PackedBooks>() == 56);

impl PackedBooks {
    pub(super) fn credit(&self) -> u64 {
        if let Form::Boxed(books) = &self.0 { books.credit } else { 0 }
    }

    pub(super) fn newest(&self) -> Option<Total> {
        match &self.0 {
            Form::Inline(inline) => inline.total(0),
            Form::Boxed(books) => books.totals.first().copied(),
        }
    }

    pub(super) fn read(&self) -> Cow<'_, Books> {
        match &self.0 {
            Form::Inline(inline) => Cow::Owned(inline.unpack()),
            Form::Boxed(books) => Cow::Borrowed(books),
        }
    }

    pub(super) fn edit(&mut self, edit: impl FnOnce(&mut Books)) {
        let mut books = match std::mem::take(self).0 {
            Form::Inline(inline) => inline.unpack(),
            Form::Boxed(books) => *books,
        };
        edit(&mut books);
        books.totals.retain(|it| it.used > 0);
        *self = books.into();
    }

    pub(super) fn heap_bytes(&self) -> usize {
        if let Form::Boxed(books) = &self.0 {
            Self::boxed_bytes(books.totals.capacity())
        } else {
            0
        }
    }

    pub(super) fn boxed_bytes(totals: usize) -> usize {
        size_of::<Books>() + totals * size_of::<Total>()
    }
}

impl Inline {
    fn pack(books: &Books) -> Option<Self> {
        let secs = |time: Micros| u32::try_from(time.whole_secs()).ok();
        let is_plain = books.credit == 0
            && books.totals.len() <= 2
            && books.totals.iter().all(|it| it.paid == 0 && it.owed == 0);
        let mut inline = Self {
            complete_since: secs(books.complete_since).filter(|_| is_plain)?,
            zone: books.calendar.zone,
            anchor: books.calendar.anchor.try_into().ok()?,
            ..Self::default()
        };
        for (place, total) in books.totals.iter().enumerate() {
            (inline.used[place], inline.tiers[place]) = (total.used, total.tier);
            (inline.ends[place], inline.lengths[place]) = (secs(total.end)?, secs(total.length)?);
        }
        Some(inline)
    }

    fn total(&self, place: usize) -> Option<Total> {
        let [end, length] = [self.ends, self.lengths].map(|it| Micros::from_secs(it[place].into()));
        let (used, tier) = (self.used[place], self.tiers[place]);
        (used > 0).then(|| Total { used, tier, ..Total::new(end, length) })
    }

    fn unpack(&self) -> Books {
        Books {
            credit: 0,
            complete_since: Micros::from_secs(self.complete_since.into()),
            calendar: CalendarId { zone: self.zone, anchor: self.anchor.into() },
            totals: (0..2).filter_map(|place| self.total(place)).collect(),
        }
    }
}

impl Default for PackedBooks {
    fn default() -> Self {
        Self(Form::Inline(Inline::default()))
    }
}

impl From<Books> for PackedBooks {
    fn from(mut books: Books) -> Self {
        Self(Inline::pack(&books).map(Form::Inline).unwrap_or_else(|| {
            books.totals.shrink_to_fit();
            Form::Boxed(books.into())
        }))
    }
}

impl Serialize for PackedBooks {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.read().serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for PackedBooks {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Books::deserialize(deserializer).map(Self::from)
    }
}
