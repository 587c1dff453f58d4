//! A key with placeholders, such as `{host}:{ip}`, and filling it in so that different values never
//! make one key.

use std::borrow::Cow;
use std::io::Write;
use std::str::FromStr;

use limiter_core::pipeline::MAX_KEY_BYTES;
use limiter_core::text::{Quoted, did_you_mean};
use ring::digest::{SHA256, digest};

use super::part::{Purpose, RequestParts, grouped};
use super::{ForwardedRequest, Part, Refusal};

/// What stands in for a value that cannot be a key starts with this, and then has its digest.
const STAND_IN: &str = "#sha256:";

#[derive(Clone, Debug)]
pub(crate) struct Template {
    text: Cow<'static, str>,
    start: String,
    /// Each placeholder, with the text that follows it. Only the last one's can be empty.
    pieces: Vec<(Part, String)>,
}

impl FromStr for Template {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let literal = |text: &str| match text.contains('}') {
            true => Err("has a } with no { before it".to_owned()),
            false => Ok(text.to_owned()),
        };
        let mut rest = text.split('{');
        let (start, mut pieces) = (literal(rest.next().unwrap_or_default())?, Vec::new());
        for piece in rest {
            let (name, after) = piece.split_once('}').ok_or("has a { with no } after it")?;
            pieces.push((placeholder(name)?, literal(after)?));
        }
        // A value's end is marked by the byte after it, which must be one that can be escaped within it.
        for (_, after) in pieces.iter_mut().rev().skip(1) {
            if after.bytes().next().is_none_or(|first| first == b'%' || !first.is_ascii()) {
                after.insert(0, '|');
            }
        }
        match text.is_empty() {
            true => Err("must not be empty".into()),
            false => Ok(Self { text: text.to_owned().into(), start, pieces }),
        }
    }
}

fn placeholder(name: &str) -> Result<Part, String> {
    Part::named(name).ok_or_else(|| {
        let (written, known) = (format!("{{{name}}}"), Part::NAMES.map(|it| format!("{{{it}}}")));
        let hint = did_you_mean(&written, known.iter().map(String::as_str));
        format!(
            "has the unknown placeholder {}{hint}; there are {}",
            Quoted(&written),
            known.join(", ")
        )
    })
}

impl Template {
    /// The key that is the end user's address.
    pub(crate) fn ip() -> Self {
        Self { text: "{ip}".into(), start: String::new(), pieces: vec![(Part::Ip, String::new())] }
    }

    /// The template as it was written.
    pub(crate) fn text(&self) -> &str {
        &self.text
    }

    pub(super) fn parts(&self) -> impl Iterator<Item = &Part> {
        self.pieces.iter().map(|(part, _)| part)
    }

    /// Fills in the template. The result is always a valid key of a text policy, whatever the values are.
    pub(super) fn key<'a>(
        &self,
        parts: &RequestParts<'a, impl ForwardedRequest>,
        purpose: Purpose,
        hash: bool,
    ) -> Result<Cow<'a, str>, Refusal> {
        let filled = self.fill(parts, purpose, hash)?;
        if hash {
            return Ok(hex_digest(&filled).into());
        }
        // One that only looks like a stand-in gets one too, or it could be another's key.
        let fits =
            (1..=MAX_KEY_BYTES).contains(&filled.len()) && !filled.starts_with(STAND_IN.as_bytes());
        Ok(match (&filled, str::from_utf8(&filled)) {
            (Cow::Borrowed(bytes), Ok(_)) if fits => String::from_utf8_lossy(bytes),
            (_, Ok(text)) if fits => text.to_owned().into(),
            _ => format!("{STAND_IN}{}", hex_digest(&filled)).into(),
        })
    }

    fn fill<'a>(
        &self,
        parts: &RequestParts<'a, impl ForwardedRequest>,
        purpose: Purpose,
        is_hashed: bool,
    ) -> Result<Cow<'a, [u8]>, Refusal> {
        if let ("", [(part, after)]) = (&*self.start, &*self.pieces)
            && after.is_empty()
            && !is_hashed
        {
            return parts.part(part, purpose);
        }
        let mut filled = self.start.clone().into_bytes();
        for (number, (part, after)) in (1..).zip(&self.pieces) {
            // The last value's end is known from the key's.
            let is_last = number == self.pieces.len();
            let value = parts.part(part, purpose)?;
            // No policy can tell that this key holds an address, of which one IPv6 user has billions.
            let value = if *part == Part::Ip { grouped(value) } else { value };
            for &byte in &*value {
                match !is_last && (byte == b'%' || after.as_bytes().starts_with(&[byte])) {
                    true => _ = write!(filled, "%{byte:02X}"),
                    false => filled.push(byte),
                }
            }
            filled.extend(after.bytes());
        }
        Ok(filled.into())
    }
}

fn hex_digest(bytes: &[u8]) -> String {
    data_encoding::HEXLOWER.encode(digest(&SHA256, bytes).as_ref())
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;

    use limiter_core::pipeline::check_key;

    use super::*;

    /// The values of the headers `a` and `b`.
    impl ForwardedRequest for [Vec<u8>; 2] {
        fn raw(&self, part: &Part) -> Result<&[u8], Refusal> {
            Ok(&self[usize::from(*part != Part::Header("a".parse().unwrap()))])
        }

        fn hops(&self) -> impl Iterator<Item = &[u8]> {
            std::iter::empty()
        }

        fn is_preflight(&self) -> bool {
            false
        }
    }

    fn key(template: &Template, forwarded: &[Vec<u8>; 2]) -> String {
        let purpose = Purpose { reading: 0, is_tier: false };
        template.key(&RequestParts::new(forwarded, &[]), purpose, false).unwrap().into()
    }

    #[test]
    fn different_values_never_make_one_key() {
        let (mut random, long) = (fastrand::Rng::with_seed(17), [b'x'; 1100]);
        let bits: [&[u8]; 11] =
            [b":", b"%", b"|", b"2", b"5", b"%25", b"%3A", b"%32", "é".as_bytes(), b"\xc3", &long];
        for between in ["", ":", "::", "%", "|", "2", "é"] {
            let template = format!("{{header.a}}{between}{{header.b}}").parse().unwrap();
            let mut seen = HashMap::new();
            for _ in 0..3000 {
                let values = [(); 2].map(|()| {
                    (0..random.u8(1..3))
                        .flat_map(|_| random.choice(bits).unwrap().to_vec())
                        .collect()
                });
                let key = key(&template, &values);
                assert!(check_key(&key).is_ok());
                assert_eq!(*seen.entry(key).or_insert_with(|| values.clone()), values, "{between}");
            }
        }
    }

    #[test]
    fn a_stand_in_cannot_be_sent_as_a_value() {
        let key = |value: &[u8]| key(&"{header.a}".parse().unwrap(), &[value.into(), Vec::new()]);
        let stand_in = key(b"caf\xe9");
        assert!(stand_in.starts_with(STAND_IN) && key(stand_in.as_bytes()) != stand_in);
        assert_eq!(key(b"a%b:c"), "a%b:c");
    }
}
