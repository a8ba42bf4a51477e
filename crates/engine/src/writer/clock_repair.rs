//! Repairs what a clock that was ahead leaves behind once it is set back.
//!
//! Waits keep their recorded moments. But schedules are armed for firings that are now far ahead, and leases and
//! unfinished steps have timers at times that the clock will not show again for as long.

use fermata_core::{Input, Timer};
use fermata_time::Moment;

use super::batch::Batch;
use crate::Result;

/// Maximum number of timers examined per transaction.
const MAX_TIMERS: usize = 512;

/// The progress through the timers that are not those of waits.
#[derive(Clone, Copy)]
pub(super) struct ClockRepair {
    last_examined: Timer,
}

impl ClockRepair {
    pub fn begin_timers(now: Moment) -> Self {
        Self { last_examined: Timer { at: now, run: 0, seq: 0 } }
    }

    /// Fires the next page of timers early, so that each run derives its timers again from the current time. Returns
    /// `None` at the end.
    pub fn advance(mut self, batch: &mut Batch<'_>) -> Result<Option<Self>> {
        let timers = batch.store.reader().list_internal_timers(self.last_examined, MAX_TIMERS)?;
        let locked_elsewhere = batch.try_hold(timers.iter().map(|timer| timer.run).collect())?;
        for timer in timers.iter().take_while(|timer| !locked_elsewhere.contains(&timer.run)) {
            batch.tell(timer.run, Input::Timer(timer.seq))?;
            // The commit removes it, as it does every timer that has fired.
            batch.due.push(*timer);
            self.last_examined = *timer;
            if batch.is_full() {
                break;
            }
        }
        Ok((!timers.is_empty()).then_some(self))
    }
}
