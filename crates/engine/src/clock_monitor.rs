//! Compares the store's clock with the monotonic clock, so that a clock that is briefly wrong does no harm.
//!
//! A step of more than [`MAX_IMMEDIATE_STEP`] is deferred: for [`DEFERRAL`] the engine continues from the time before
//! the step. So no timer fires because of the step, and no run records the stepped time. If the clock is corrected
//! meanwhile, the step has had no effect.

use std::sync::LazyLock;
use std::time::{Duration, SystemTime};

use fermata_time::{DAY, Moment};
use parking_lot::Mutex;
use prometheus_client::metrics::counter::Counter;

const MAX_IMMEDIATE_STEP: Duration = DAY;
const DEFERRAL: Duration = Duration::from_mins(5);

/// A smaller difference between the two clocks is drift or a delayed reading, not a step.
pub(crate) const MIN_STEP: Duration = Duration::from_mins(1);

/// How long the clock must run without a step before anything is deleted by its time.
const STEADY_PERIOD: Duration = Duration::from_mins(10);

/// Returns the time since an arbitrary fixed instant.
pub type MonotonicClock = fn() -> Duration;

/// Unlike `std::time::Instant` it counts the time in which the machine is suspended, so a resume is not a step.
pub(crate) fn read_boot_clock() -> Duration {
    static START: LazyLock<boot_time::Instant> = LazyLock::new(boot_time::Instant::now);
    START.elapsed()
}

pub(crate) struct ClockMonitor {
    /// `None` for a virtual clock, which moves only on request and is always trusted.
    monotonic_clock: Option<MonotonicClock>,
    state: Mutex<State>,
    pub deferred_step_count: Counter,
}

/// A reading of both clocks, from which later readings of the store's clock are predicted.
#[derive(Clone, Copy)]
struct Anchor {
    wall: SystemTime,
    monotonic: Duration,
}

#[derive(Default)]
struct State {
    /// The latest reading that was accepted.
    anchor: Option<Anchor>,
    /// The time that the store or this process had before the current anchor. A step toward it is a correction.
    reference: Option<Anchor>,
    /// Both are monotonic times.
    steady_since: Duration,
    deferred_since: Option<Duration>,
}

impl Anchor {
    fn predict(self, monotonic: Duration) -> SystemTime {
        self.wall + monotonic.saturating_sub(self.monotonic)
    }
}

fn measure_distance(a: SystemTime, b: SystemTime) -> Duration {
    a.duration_since(b).unwrap_or_else(|negative| negative.duration())
}

impl ClockMonitor {
    pub fn new(monotonic_clock: Option<MonotonicClock>) -> Self {
        Self { monotonic_clock, state: Mutex::default(), deferred_step_count: Counter::default() }
    }

    /// Takes a fresh `reading` of the store's clock, and returns the time that the engine uses.
    pub fn observe(&self, reading: Moment) -> Moment {
        let Some(monotonic_clock) = self.monotonic_clock else { return reading };
        let mut state = self.state.lock();
        let current = Anchor { wall: reading.into(), monotonic: monotonic_clock() };
        let Some(anchor) = state.anchor else {
            state.anchor = Some(current);
            state.steady_since = current.monotonic;
            return reading;
        };
        let predicted = anchor.predict(current.monotonic);
        let step = measure_distance(current.wall, predicted);
        if step > MIN_STEP {
            state.steady_since = current.monotonic;
        }
        if step > MAX_IMMEDIATE_STEP {
            let is_correction = state.reference.is_some_and(|reference| {
                let expected = reference.predict(current.monotonic);
                measure_distance(current.wall, expected) + MAX_IMMEDIATE_STEP
                    < measure_distance(predicted, expected)
            });
            if !is_correction && self.defer_step(&mut state, current, predicted.into()) {
                return predicted.into();
            }
            tracing::warn!("the clock step to {reading} is accepted, and timers follow the clock again");
            state.reference = (!is_correction).then_some(anchor);
        } else if state.deferred_since.is_some() {
            tracing::info!("the clock is back at {reading}, and timers follow it again");
        }
        state.deferred_since = None;
        state.anchor = Some(current);
        reading
    }

    /// Returns false once the step has lasted for [`DEFERRAL`].
    fn defer_step(&self, state: &mut State, current: Anchor, predicted: Moment) -> bool {
        let deferred_since = *state.deferred_since.get_or_insert_with(|| {
            self.deferred_step_count.inc();
            tracing::warn!(
                "the clock stepped from {predicted} to {}; timers are suspended from following it for 5 minutes",
                Moment::from(current.wall)
            );
            current.monotonic
        });
        current.monotonic - deferred_since < DEFERRAL
    }

    /// Returns the time that the engine uses at `reading`, which may be an estimate and is not checked for a step.
    pub fn adjust(&self, reading: SystemTime) -> SystemTime {
        let state = self.state.lock();
        match (state.deferred_since.and(state.anchor), self.monotonic_clock) {
            (Some(anchor), Some(monotonic_clock)) => anchor.predict(monotonic_clock()),
            _ => reading,
        }
    }

    /// Sets the time of the store's last commit before start-up, since the clock may be wrong from the start.
    pub fn set_reference(&self, last_commit: Moment) {
        let to_anchor = |clock: MonotonicClock| Anchor { wall: last_commit.into(), monotonic: clock() };
        self.state.lock().reference = self.monotonic_clock.map(to_anchor);
    }

    pub fn is_deferring_step(&self) -> bool {
        self.state.lock().deferred_since.is_some()
    }

    /// Whether there has been no step, and no start-up, for [`STEADY_PERIOD`].
    pub fn is_steady(&self) -> bool {
        let state = self.state.lock();
        self.monotonic_clock.is_none_or(|monotonic_clock| {
            state.anchor.is_some() && monotonic_clock() - state.steady_since >= STEADY_PERIOD
        })
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use super::*;

    const YEAR: Duration = DAY.saturating_mul(365);
    const SECOND: Duration = Duration::from_secs(1);

    thread_local! {
        static ELAPSED: Cell<Duration> = const { Cell::new(Duration::ZERO) };
    }

    /// Advances the monotonic clock, and returns the true time.
    fn advance(by: Duration) -> Moment {
        ELAPSED.set(ELAPSED.get() + by);
        Moment::EPOCH + YEAR * 57 + ELAPSED.get()
    }

    fn create_monitor() -> ClockMonitor {
        ClockMonitor::new(Some(|| ELAPSED.get()))
    }

    #[test]
    fn a_brief_step_in_either_direction_has_no_effect() {
        let monitor = create_monitor();
        monitor.observe(advance(SECOND));
        for step in [|now| now + YEAR * 3, |now: Moment| now.saturating_sub(YEAR * 3)] {
            let now = advance(SECOND);
            assert_eq!((monitor.observe(step(now)), monitor.is_deferring_step()), (now, true));
            let now = advance(SECOND);
            assert_eq!((monitor.observe(now), monitor.is_deferring_step()), (now, false));
        }
        assert_eq!(monitor.deferred_step_count.get(), 2);
    }

    #[test]
    fn a_lasting_step_is_accepted_after_five_minutes_and_its_correction_at_once() {
        let monitor = create_monitor();
        monitor.observe(advance(SECOND));
        monitor.observe(advance(SECOND) + YEAR);
        let now = advance(DEFERRAL - SECOND);
        assert_eq!(monitor.observe(now + YEAR), now);
        let now = advance(SECOND);
        assert_eq!(monitor.observe(now + YEAR), now + YEAR);
        let now = advance(SECOND);
        assert_eq!(monitor.observe(now), now);
    }

    #[test]
    fn a_clock_that_is_wrong_at_start_up_is_corrected_at_once() {
        let monitor = create_monitor();
        let start = advance(SECOND);
        monitor.observe(Moment::EPOCH);
        monitor.set_reference(start.saturating_sub(DAY * 5));
        let now = advance(SECOND);
        assert_eq!(monitor.observe(now), now);
    }

    #[test]
    fn the_clock_is_steady_ten_minutes_after_start_up_or_a_step() {
        let monitor = create_monitor();
        for offset in [Duration::ZERO, Duration::from_hours(2)] {
            let now = advance(SECOND) + offset;
            assert_eq!(monitor.observe(now), now);
            monitor.observe(advance(STEADY_PERIOD - SECOND) + offset);
            assert!(!monitor.is_steady());
            monitor.observe(advance(SECOND) + offset);
            assert!(monitor.is_steady());
        }
    }
}
