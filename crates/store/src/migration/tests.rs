//! What only a clock near the fixtures' own time can show. `tests/daemon` opens them with the real binary.

use std::fs;
use std::sync::Arc;

use limiter_core::{Clock, Limiter, Micros, Options, Request};

use crate::Store;

const STATE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/formats/75fb56b/state");

/// Half a minute after the fixtures were written.
struct In2076;

impl Clock for In2076 {
    fn now(&self) -> Micros {
        Micros::from_secs(3_346_315_230)
    }
}

#[test]
fn request_ids_and_leases_outlive_the_migration_of_a_folder() {
    let folder = tempfile::tempdir().unwrap();
    for file in fs::read_dir(STATE).unwrap().map(Result::unwrap) {
        fs::copy(file.path(), folder.path().join(file.file_name())).unwrap();
    }
    // The second start reads what the first wrote.
    for _ in 0..2 {
        let mut options = Options::default();
        options.clock = Some(Arc::new(In2076));
        let limiter =
            Store::in_folder(folder.path(), Limiter::with_options(options).into()).unwrap().limiter;
        let at_1000 = |policy, key| Request::new(key).policy(policy).at(Micros::from_secs(1000));

        let order = limiter
            .decide(at_1000("fixed", "paid").tier("pro").cost(5).request_id("order-7"))
            .unwrap();
        assert_eq!((order.duplicate, order.remaining), (true, 995));
        let job = limiter.decide(at_1000("leases", "key").cost(40).request_id("job-1")).unwrap();
        assert_eq!((job.duplicate, job.remaining), (true, 60));
        assert!(limiter.renew(at_1000("leases", "key"), job.lease.unwrap()).unwrap());

        let by_clock = |key| {
            limiter
                .memory()
                .look_up(
                    &limiter.snapshot().get("token").unwrap().address_of(key, Micros::ZERO),
                    key,
                )
                .usage
                .unwrap()
                .by_clock
        };
        assert_eq!(["by the clock", "key"].map(by_clock), [true, false]);
    }
}
