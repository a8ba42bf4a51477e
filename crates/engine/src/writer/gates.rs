//! Limits on how many tasks are out at once, and on how many go out in a sliding window, across all runs and nodes.

use std::time::Duration;

use fermata_core::{Gate, RunKey, Seq};
use fermata_time::Moment;

use super::batch::Batch;
use crate::Result;
use crate::mark::MarkOf;

pub(super) enum Passage {
    Open,
    /// Another node is at the gate just now.
    Busy,
    /// Until a permit is given back or, if the window is full, until this moment.
    Shut {
        gate: String,
        until: Option<Moment>,
    },
}

impl Batch<'_> {
    /// If the way is open, the task is counted as having gone through.
    pub fn pass_gate(&mut self, key: RunKey, seq: Seq) -> Result<Passage> {
        let Some(Gate { name, most_at_once, most_per_window }) =
            self.run(key).and_then(|run| run.gate_before(seq))
        else {
            return Ok(Passage::Open);
        };
        let mark = MarkOf::Gate.named(&name);
        let Some(recent) = self.mark(&mark)? else { return Ok(Passage::Busy) };
        let taken = match self.permits.get(&name) {
            Some(taken) => *taken,
            None => self.store.reader().permits_taken(&name)?,
        };
        if most_at_once.is_some_and(|most| taken >= most.into()) {
            return Ok(Passage::Shut { gate: name, until: None });
        }
        if let Some((most, length)) = most_per_window {
            let mut window =
                Window(recent.and_then(|text| serde_json::from_str(&text).ok()).unwrap_or_default());
            if let Err(until) = window.admit(self.now, most, length) {
                return Ok(Passage::Shut { gate: name, until: Some(until) });
            }
            self.set_mark(mark, serde_json::json!(window.0).to_string(), Some(self.now + length * 2));
        }
        if most_at_once.is_some() {
            self.permits.insert(name.clone(), taken + 1);
            self.passed.push((name, key));
        }
        Ok(Passage::Open)
    }
}

/// When tasks went out, in epoch milliseconds, and how many then.
struct Window(Vec<(i64, u32)>);

impl Window {
    /// The error is when there will be room.
    fn admit(&mut self, now: Moment, most: u32, length: Duration) -> std::result::Result<(), Moment> {
        let leaves = |at: i64| Moment::from_epoch_ms(at) + length;
        // An entry from before the clock went back must not keep the window full until the clock shows it again.
        self.0.retain(|(at, _)| leaves(*at) > now && Moment::from_epoch_ms(*at) <= now + length);
        if self.0.iter().map(|(_, count)| count).sum::<u32>() >= most {
            return Err(leaves(self.0[0].0));
        }
        // Near neighbours count as one, at the later time, which keeps the record short and errs on the safe side.
        let grain = (length.as_millis() as i64 / 200).max(1);
        match self.0.last_mut().filter(|(at, _)| at / grain == now.epoch_ms() / grain) {
            Some((at, count)) => (*at, *count) = (now.epoch_ms(), *count + 1),
            None => self.0.push((now.epoch_ms(), 1)),
        }
        Ok(())
    }
}
