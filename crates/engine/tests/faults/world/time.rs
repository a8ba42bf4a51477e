//! The ways in which time moves: with the nodes up, through an outage, by a lasting step, and by a brief one.

use std::time::Duration;

use fastrand::{bool as coin, u8 as below};
use fermata_time::{DAY, Moment, parse_duration};

use super::World;
use crate::calls::Request;
use crate::clock::{self, MONOTONIC, NOW, WRONG_READING};
use crate::definitions::{DURATIONS, pick};

impl World {
    pub(super) fn move_clock(&mut self) {
        let by = parse_duration(pick(&DURATIONS)).unwrap();
        let earliest_timer = self.connection.wires.lock().earliest_timer;
        let earliest_timer = earliest_timer.filter(|at| *at < Moment::MAX).unwrap_or(NOW.get());
        match below(..12) {
            0..4 => self.pass_time_until(earliest_timer),
            4 => self.pass_time_until(earliest_timer.saturating_sub(Duration::from_millis(1))),
            5 | 6 => self.pass_time_until(NOW.get() + by),
            7 | 8 => self.pass_outage(by),
            9 | 10 => self.step_clock(by, coin()),
            _ => self.step_clock_briefly(),
        }
    }

    pub(super) fn pass_time_until(&mut self, moment: Moment) {
        self.check_in();
        clock::advance(moment.since(NOW.get()));
        self.high_water = self.high_water.max(NOW.get());
        self.nodes.iter_mut().for_each(|node| node.stepper.assume_available());
    }

    fn pass_outage(&mut self, length: Duration) {
        self.tell(format_args!("an outage of {length:?}"));
        self.check_in();
        if length > Duration::from_secs(1) {
            self.checker().ledger.outages.push(NOW.get()..NOW.get() + length);
        }
        clock::advance(length);
        self.record_recovery();
    }

    fn step_clock(&mut self, by: Duration, is_forward: bool) {
        self.tell(format_args!("a clock step of {by:?}, forward: {is_forward}"));
        self.check_in();
        self.checker().ledger.has_clock_stepped = true;
        let stepped = if is_forward { NOW.get() + by } else { NOW.get().saturating_sub(by) };
        if by > Duration::from_mins(1) {
            self.last_step = MONOTONIC.get();
        }
        NOW.set(stepped);
        if by > DAY {
            // The nodes accept it only once it has lasted.
            self.check_in();
            clock::advance(Duration::from_mins(5));
        }
        self.record_recovery();
        self.check_in();
    }

    /// The checker asserts that no commit uses the wrong time.
    fn step_clock_briefly(&mut self) {
        self.tell(format_args!("the clock is briefly wrong"));
        self.check_in();
        let is_forward = coin();
        let by = DAY * 365 * 3;
        WRONG_READING.set(Some(if is_forward { NOW.get() + by } else { NOW.get().saturating_sub(by) }));
        self.last_step = MONOTONIC.get();
        for node in [0, 1] {
            self.tokens += 1;
            let request = Request::random(self.tokens, super::WORKFLOWS, &self.checker());
            self.send(node, Request::ApplyRetention);
            self.send(node, request);
            self.turn(node, None);
        }
        WRONG_READING.set(None);
        self.check_in();
    }

    /// Has both nodes read the clock, as running servers do several times a second.
    fn check_in(&mut self) {
        for node in [0, 1] {
            if !self.nodes[node].is_healthy {
                self.turn(node, None);
            }
            self.nodes[node].stepper.check_in();
        }
    }

    pub(super) fn record_recovery(&mut self) {
        self.high_water = self.high_water.max(NOW.get());
        self.checker().ledger.last_recovery = self.high_water;
    }

    pub(super) fn is_clock_steady(&self) -> bool {
        MONOTONIC.get() - self.last_step >= Duration::from_mins(10)
    }
}
