//! The clocks of a simulation. Each seed has a thread, and so clocks, of its own.

use std::cell::Cell;
use std::time::{Duration, SystemTime};

use fermata_time::Moment;

thread_local! {
    /// The time that the engine must use.
    pub static NOW: Cell<Moment> = const { Cell::new(Moment::EPOCH) };
    pub static MONOTONIC: Cell<Duration> = const { Cell::new(Duration::ZERO) };
    /// What the store's clock shows instead of `NOW`, while it is briefly wrong.
    pub static WRONG_READING: Cell<Option<Moment>> = const { Cell::new(None) };
}

pub fn reset(now: Moment) {
    NOW.set(now);
    MONOTONIC.set(Duration::ZERO);
    WRONG_READING.set(None);
}

pub fn advance(by: Duration) {
    NOW.set(NOW.get() + by);
    MONOTONIC.set(MONOTONIC.get() + by);
}

pub fn read_store_clock() -> SystemTime {
    WRONG_READING.get().unwrap_or(NOW.get()).into()
}
