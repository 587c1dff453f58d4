//! The name of a tier, in a form that is small enough for every key to remember one.

use std::sync::LazyLock;

use foldhash::HashMap;
use parking_lot::RwLock;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use smol_str::SmolStr;

/// Stands for a name within this process. The default is no tier.
///
/// Names are never freed, so make one only of a tier that an operator has set, and not of a caller's text.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct TierName(u32);

/// The names by their numbers, which start at 1, and the numbers by name.
type Names = (Vec<SmolStr>, HashMap<SmolStr, u32>);

static NAMES: LazyLock<RwLock<Names>> = LazyLock::new(RwLock::default);

impl TierName {
    pub const NONE: Self = Self(0);
    /// A process that has seen more names than fit in these, which is twice as many as can be in force, takes the
    /// rest for no tier.
    pub(crate) const BITS: u32 = 21;

    pub fn new(name: &str) -> Self {
        if name.is_empty() {
            return Self::NONE;
        }
        let known = NAMES.read().1.get(name).copied();
        Self(known.unwrap_or_else(|| {
            let (names, numbers) = &mut *NAMES.write();
            if names.len() + 1 >= 1 << Self::BITS {
                return 0;
            }
            *numbers.entry(name.into()).or_insert_with(|| {
                names.push(name.into());
                names.len() as u32
            })
        }))
    }

    pub(crate) fn number(self) -> u32 {
        self.0
    }

    pub(crate) fn from_number(number: u32) -> Self {
        Self(number)
    }

    /// It is empty for no tier.
    pub fn text(self) -> SmolStr {
        self.0.checked_sub(1).map(|it| NAMES.read().0[it as usize].clone()).unwrap_or_default()
    }
}

impl Serialize for TierName {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&self.text())
    }
}

impl<'de> Deserialize<'de> for TierName {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        <&str>::deserialize(deserializer).map(Self::new)
    }
}
