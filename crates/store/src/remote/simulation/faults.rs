//! What can befall a store, and the ways to it.

use std::time::Duration;

use fastrand::Rng;

#[derive(Clone, Copy, Debug)]
pub(super) enum Fault {
    Pause(Duration),
    Full(Duration),
    /// Nothing gets through either way. If it `is_closed`, the daemon knows at once.
    Cut {
        daemon: usize,
        length: Duration,
        is_closed: bool,
    },
    LoseReplies {
        daemon: usize,
        length: Duration,
    },
    /// A replica is promoted, and each daemon goes on with the old primary until it hears of that.
    Failover,
    /// All keys are lost, by a restart or else by `FLUSHALL`.
    Wipe {
        is_restart: bool,
    },
}

impl Fault {
    /// Those of one round, in sets that begin together. At most one of them loses data.
    pub(super) fn some(fleet_size: usize, may_lose_data: bool, random: &mut Rng) -> Vec<Vec<Self>> {
        let mut faults = Vec::new();
        for _ in 0..random.u8(..6) {
            let (length, is_closed) = (Duration::from_millis(random.u64(50..3500)), random.bool());
            let size = random.choice([1, fleet_size.div_ceil(2), fleet_size]).unwrap();
            let some = random.choose_multiple(0..fleet_size, size).into_iter();
            faults.push(match random.u8(..7) {
                0 | 1 => vec![Self::Pause(length)],
                2 => vec![Self::Full(length)],
                3 | 4 => some.map(|daemon| Self::Cut { daemon, length, is_closed }).collect(),
                _ => some.map(|daemon| Self::LoseReplies { daemon, length }).collect(),
            });
        }
        let losses = [Some(Self::Failover), Some(Self::Wipe { is_restart: random.bool() }), None];
        faults.extend(random.choice(losses).flatten().filter(|_| may_lose_data).map(|it| vec![it]));
        faults
    }
}
