//! Fires one moment of a schedule, and arms the next.

use fermata_core::{
    FiringAction, FiringDecision, Input, Json, RunKey, Schedule, ScheduleDocument, ScheduleHistory,
};
use fermata_store::Kind;
use fermata_time::Moment;

use super::availability::parse_or_default;
use super::batch::Batch;
use crate::Result;
use crate::documents::parse;
use crate::mark::MarkOf;
use crate::schedules::ALL_SCHEDULES;

impl Batch<'_> {
    /// False if another transaction is firing the same schedule.
    pub fn fire(&mut self, errand: RunKey, name: &str, generation: &str, at: Moment) -> Result<bool> {
        let mark = MarkOf::Schedule.named(name);
        let Some(history) = self.mark(&mark)? else { return Ok(false) };
        let mut history: ScheduleHistory = parse_or_default(history);
        let execution = self.run(errand).map(|run| run.id);
        let chain = self.read_generation(name, generation)?.filter(|(_, last_moment)| at <= *last_moment);
        let Some(((schedule, last_moment), execution)) = chain.zip(execution) else {
            return self.tell(errand, Input::Fired(Json::default())).map(|()| true);
        };
        let is_scheduler_on = self.store.reader().documents(Kind::Switch, Some(ALL_SCHEDULES))?.is_empty();

        let mut record = Json::default();
        let mut decided_until = at;
        if let Some(firing) = schedule.find_firing(at).filter(|_| is_scheduler_on) {
            let FiringDecision { action, applies_until } =
                history.decide(&schedule, at, self.now, &self.outages);
            decided_until = applies_until.min(last_moment);
            match action {
                FiringAction::Start => {
                    let started = match firing.launch(execution, self.now) {
                        Ok(launch) => self.launch_request(launch)?,
                        Err(refusal) => Some(Err(refusal.into())),
                    };
                    let Some(started) = started else { return Ok(false) };
                    let started = started.map(|done| done.run).map_err(|refusal| refusal.to_string());
                    record = firing.record(execution, self.now, started);
                }
                FiringAction::Skip(reason) => {
                    record = firing.record_skip(execution, self.now, reason, decided_until)
                }
                FiringAction::Ignore => {}
            }
            self.set_mark(mark, serde_json::json!(history).to_string(), None);
        }
        if let Some(next) = schedule.next_after(decided_until).filter(|next| next.at <= last_moment) {
            let (plan, start) = next.errand(generation);
            self.start(plan, start)??;
        }
        self.tell(errand, Input::Fired(record)).map(|()| true)
    }

    /// The schedule as `generation` fires it, and the last moment that it may fire.
    fn read_generation(&mut self, name: &str, generation: &str) -> Result<Option<(Schedule, Moment)>> {
        let document = self.store.reader().documents(Kind::Schedule, Some(name))?.pop();
        let selected =
            document.and_then(|it| ScheduleDocument(parse(&it).ok()?).select_generation(generation));
        Ok(selected
            .and_then(|(mut value, last_moment)| Some((Schedule::read(&mut value).ok()?, last_moment))))
    }
}
