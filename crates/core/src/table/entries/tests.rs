use std::collections::{HashMap, HashSet};

use super::*;

const SPACE: SpaceId = SpaceId(0);

fn sweep(table: &mut Entries<u64>, now: u64) {
    let now = Micros::new(now);
    while let Some(chunk) = table.due_chunk(now) {
        table.sweep_chunk(chunk, now, |_, _, usage| !usage.is_live(now));
    }
}

fn number_at(table: &Entries<u64>, place: usize) -> u32 {
    str::from_utf8(table.key(place).1).unwrap().parse().unwrap()
}

#[test]
fn agrees_with_a_plain_map_and_ends_up_empty() {
    let mut random = fastrand::Rng::with_seed(3);
    let (mut table, mut plain) = (Entries::<u64>::default(), HashMap::new());
    for now in 1..20_000 {
        let name = "k".repeat(random.usize(..40)) + &random.u8(..).to_string();
        let key = Hashed::new(&name);
        let space = SpaceId(random.u32(..3) * 40_000);
        let found = table.find(space, key);
        let expected = plain.remove(&(space.0, name.clone()));
        assert_eq!(found.map(|at| table.usage(at).stamp.forget_at()), expected);
        let granted = table.bytes() + table.growth(space, key);
        let place = found.unwrap_or_else(|| table.insert(space, key));
        assert!(table.bytes() <= granted);
        let forget_at = Micros::new(now + random.u64(1..900));
        table.change(place, |usage| usage.stamp.set_forget_at(forget_at));
        plain.insert((space.0, name), forget_at);
        if now % 97 == 0 {
            sweep(&mut table, now);
            plain.retain(|_, forget_at| forget_at.get() > now);
            assert_eq!(table.len, plain.len());
        }
    }
    sweep(&mut table, 30_000);
    assert_eq!((table.len, table.bytes()), (0, 0));
}

#[test]
fn a_walk_meets_each_key_once_while_others_come_and_go() {
    for size in [1, 5, 1000] {
        let mut table = Entries::<u64>::default();
        (0..size).for_each(|number| _ = table.insert(SPACE, Hashed::new(&number.to_string())));
        let (mut below, mut seen, mut others) = (Index::HASHES, HashSet::new(), size..);
        let mut doomed = (10..size).step_by(10);
        while below > 0 {
            below = table.walk(below, 3, |place| assert!(seen.insert(number_at(&table, place))));
            if let Some(number) = doomed.next() {
                table.remove(table.find(SPACE, Hashed::new(&number.to_string())).unwrap());
                for other in others.by_ref().take(9) {
                    table.insert(SPACE, Hashed::new(&other.to_string()));
                }
            }
        }
        assert!((0..size).all(|number| (number > 0 && number % 10 == 0) || seen.contains(&number)));
    }
}

#[test]
fn marks_follow_their_entries() {
    let mut random = fastrand::Rng::with_seed(18);
    let (mut table, mut unsaved) = (Entries::<u64>::default(), HashMap::<u32, bool>::new());
    for step in 1..30_000 {
        let number = random.u32(..1500);
        let name = number.to_string();
        let found = table.find(SPACE, Hashed::new(&name));
        if let Some(place) = found.filter(|_| random.u8(..3) == 0) {
            let was_shortened = table.remove(place).unwrap().was_shortened;
            assert_eq!(was_shortened, unsaved.remove(&number) == Some(true));
        } else {
            let place = found.unwrap_or_else(|| table.insert(SPACE, Hashed::new(&name)));
            let forget_at = Micros::new(random.u64(1..100));
            *unsaved.entry(number).or_default() |= forget_at < table.usage(place).stamp.forget_at();
            table.change(place, |usage| usage.stamp.set_forget_at(forget_at));
        }
        if step % 900 == 0 {
            let (mut below, mut places) = (u64::MAX, Vec::new());
            while below > 0 {
                below = table.take_changed(below, Micros::ZERO, |place| places.push(place));
            }
            let taken: HashSet<_> = places.iter().map(|place| number_at(&table, *place)).collect();
            assert_eq!(taken, take(&mut unsaved).into_keys().collect());
        }
    }
}

#[test]
fn a_walk_spreads_over_the_hashes_so_that_its_keys_can_be_inserted_in_that_order() {
    let (mut table, mut sixteenths) = (Entries::<u64>::default(), HashSet::new());
    (0..20_000).for_each(|number| _ = table.insert(SPACE, Hashed::new(&number.to_string())));
    table.walk(Index::HASHES, 1000, |place| {
        sixteenths.insert(table.entry(place).key.hash() as u32 >> 28);
    });
    assert_eq!(sixteenths.len(), 16);
}
