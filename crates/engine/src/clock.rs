//! Reading the store's clock, and moving a virtual one.

use std::sync::Arc;

use fermata_core::Error;
use fermata_store::Clock;
use fermata_time::{Moment, Zone};

use crate::command::Command;
use crate::{Engine, Goal, Result};

impl Engine {
    pub async fn now(&self) -> Result<Moment> {
        let clock = Arc::clone(&self.shared.clock);
        self.read(move |reader, _| Ok(clock.observe(reader.state()?.now))).await
    }

    /// The workspace's zone and the time: what a written moment is read against.
    pub async fn zone_and_time(&self) -> Result<(Zone, Moment)> {
        let clock = Arc::clone(&self.shared.clock);
        self.read(move |reader, caches| {
            let state = reader.state()?;
            let now = clock.observe(state.now);
            Ok((caches.catalog(reader, state.catalog_revision)?.workspace.settings.zone.clone(), now))
        })
        .await
    }

    pub fn is_clock_virtual(&self) -> bool {
        self.shared.store.clock() != Clock::Real
    }

    /// Passes each deadline in order, and gives the new time once all that fell due is committed.
    pub async fn advance_clock(&self, goal: Goal) -> Result<Moment> {
        if !self.is_clock_virtual() {
            let message = "The real clock cannot be moved; serve another store with --virtual-clock";
            return Err(Error::Conflict(message.to_owned()).into());
        }
        self.ask(|reply| Command::Advance(goal, reply)).await
    }
}
