//! Reading the reply of `exchange.lua`.
//!
//! It is three strings, since servers differ in how they turn Lua's numbers into replies. Every byte must be accounted
//! for: a reply that is not understood must never be taken for success.
//!
//! | string | holds |
//! |---|---|
//! | the head | 1 if it was out of turn, or else 0; the epoch, or 0; the store's time |
//! | a record | the format; the exchange's number, or 0; its time; how many groups; and how many were not simply confirmed |
//! | | for each of those: its place, its outcome and its size, and what each of its keys held |
//! | a refusal | why the store took no write, if it did not |

use bytes::Buf;
use limiter_core::Micros;

use crate::remote::{Found, Outcome, Report, StoredValue, TurnResult};

const FORMAT: u8 = 2;
/// Far more than an exchange has.
const MOST_GROUPS: u32 = 1 << 16;

pub(super) type RawReply = (Vec<u8>, Vec<u8>, String);

pub(super) struct Reply {
    pub(super) result: TurnResult,
    pub(super) epoch: Option<Micros>,
    pub(super) time: Micros,
}

pub(super) fn read(mut head: &[u8], record: &[u8]) -> Option<Reply> {
    let (kind, epoch, time) = (head.try_get_u8().ok()?, time(&mut head)?, time(&mut head)?);
    let result = match (kind, record) {
        (0, _) => TurnResult::Ran(report(record)?),
        (1, []) => TurnResult::OutOfTurn(None),
        (1, _) => TurnResult::OutOfTurn(Some(report(record)?)),
        _ => return None,
    };
    head.is_empty().then_some(Reply {
        result,
        epoch: Some(epoch).filter(|it| *it > Micros::ZERO),
        time,
    })
}

fn report(record: &[u8]) -> Option<Report> {
    let bytes = &mut record.strip_prefix(&[FORMAT])?;
    let (number, time) = (time(bytes)?.get(), time(bytes)?);
    let groups = bytes.try_get_u32_le().ok().filter(|it| *it <= MOST_GROUPS)?;
    let mut outcomes = vec![Outcome::Confirmed; groups as usize];
    for _ in 0..bytes.try_get_u32_le().ok()? {
        let (place, kind) = (bytes.try_get_u32_le().ok()?, bytes.try_get_u8().ok()?);
        let found =
            (0..bytes.try_get_u32_le().ok()?).map(|_| found(bytes)).collect::<Option<_>>()?;
        *outcomes.get_mut(place as usize)? = match kind {
            0 => Outcome::Lost { found },
            1 => Outcome::Stepped { found, wrote: false },
            2 => Outcome::Stepped { found, wrote: true },
            3 => Outcome::Refused { found },
            _ => return None,
        };
    }
    bytes.is_empty().then_some(Report { number, time, outcomes })
}

fn found(bytes: &mut &[u8]) -> Option<Found> {
    fn value<'a>(bytes: &mut &'a [u8]) -> Option<&'a [u8]> {
        let length = bytes.try_get_u32_le().ok()?;
        bytes.split_off(..length as usize)
    }
    match bytes.try_get_u8().ok()? {
        0 => Some(Found::Other(None)),
        1 => Some(Found::AsExpected),
        2 => Some(Found::Other(Some(StoredValue(value(bytes)?.into())))),
        3 => Some(Found::Appended(value(bytes)?.into())),
        _ => None,
    }
}

fn time(bytes: &mut &[u8]) -> Option<Micros> {
    bytes.try_get_f64_le().ok().filter(|it| *it >= 0.0).map(|it| Micros::new(it as u64))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reply_that_is_cut_short_or_runs_on_is_not_read() {
        let head = [&[0][..], &0f64.to_le_bytes(), &9f64.to_le_bytes()].concat();
        let counts = [2u32, 1, 1].map(u32::to_le_bytes).concat();
        let start = [&[FORMAT][..], &7f64.to_le_bytes(), &9f64.to_le_bytes(), &counts].concat();
        let record = [&start[..], &[0, 2, 0, 0, 0], &[1], &[2, 3, 0, 0, 0], b"abc"].concat();
        let Some(TurnResult::Ran(report)) = read(&head, &record).map(|it| it.result) else {
            panic!()
        };
        assert!(
            matches!(&report.outcomes[..], [Outcome::Confirmed, Outcome::Lost { found }] if found.len() == 2)
        );
        assert!((0..record.len()).all(|length| read(&head, &record[..length]).is_none()));
        assert!((0..head.len()).all(|length| read(&head[..length], &record).is_none()));
        assert!(read(&head, &[&record[..], &[0]].concat()).is_none());
    }
}
