//! The real engine under faults, decided by a seed alone: two nodes on one store, random definitions and inputs,
//! crashes, failed commits, lost answers, late deliveries, outages and a clock that steps. `checker` and `ledger` hold it to its promises.
//!
//! `FERMATA_SEEDS=7` replays one seed and tells its story; `FERMATA_SEEDS=0..100000` runs many.

mod calls;
mod checker;
mod clock;
mod definitions;
mod ledger;
mod store;
mod world;

use std::collections::BTreeMap;
use std::panic::catch_unwind;
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::Mutex;

use self::world::World;

const QUICK_SEEDS: &str = "0..300";
const MOST_FAILURES: usize = 10;

#[test]
fn every_promise_holds_under_faults() {
    let seeds = std::env::var("FERMATA_SEEDS").unwrap_or(QUICK_SEEDS.to_owned());
    let number =
        |text: &str| text.parse::<u64>().expect("FERMATA_SEEDS is a number, or a range such as 0..1000");
    let (first, end) = seeds
        .split_once("..")
        .map_or_else(|| (number(&seeds), number(&seeds) + 1), |(a, b)| (number(a), number(b)));
    let (next, seen, failed) =
        (AtomicU64::new(first), Mutex::new(BTreeMap::<String, u64>::new()), Mutex::new(Vec::new()));
    let work = || {
        let seeds = std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed));
        for seed in seeds.take_while(|seed| *seed < end && failed.lock().len() < MOST_FAILURES) {
            match catch_unwind(|| World::new(seed, end == first + 1).live().1) {
                Ok(coverage) => coverage
                    .into_iter()
                    .for_each(|(what, count)| *seen.lock().entry(what).or_default() += count),
                Err(_) => {
                    println!(
                        "Replay that with: FERMATA_SEEDS={seed} cargo test -p fermata-engine --test faults"
                    );
                    failed.lock().push(seed);
                }
            }
        }
    };
    std::thread::scope(|scope| {
        (0..std::thread::available_parallelism().unwrap().get()).for_each(|_| _ = scope.spawn(work))
    });
    assert_eq!(failed.into_inner(), [0; 0], "these seeds failed");
    let seen = seen.into_inner();
    println!("{seen:?}");
    // A generator that stopped reaching something would leave its checks with nothing to fail on.
    let faults = [
        "Fail",
        "LoseAnswer",
        "CrashBefore",
        "CrashAfter",
        "ended by Timer",
        "ended by Signal",
        "ended by Event",
        "moved",
        "handler start",
        "handler failure",
        "firing",
        "skipped firing",
        "removal",
    ];
    for what in fermata_core::task_types().chain(faults).filter(|_| end - first >= 100) {
        assert!(seen.contains_key(what), "no seed reached {what}");
    }
}

#[test]
fn a_seed_replays_exactly() {
    for seed in 0..10 {
        assert_eq!(World::new(seed, false).live(), World::new(seed, false).live());
    }
}
