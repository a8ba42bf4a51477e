//! Finds the open waits of the runs that have an id or a correlation id.
//!
//! The timer index is ordered by time, so these are found from the other side: the runs by their own indexes, and
//! then the waits from each run's record.

use fermata_core::search::{Column, Scalar, Subject, Traits};
use fermata_core::{RunId, RunKey, RunStatus, TaskId, Timer};
use fermata_store::{Range, Reader, Selection, WaitFilter};

use crate::caches::Caches;
use crate::command::Command;
use crate::stored::Stored;
use crate::{Engine, EngineError, Result, found};

/// Maximum number of runs that are in memory at once.
const RUNS_PER_READ: usize = 256;

/// Selects open waits. Every condition that is set must hold.
#[derive(Debug, Clone)]
pub struct WaitQuery {
    pub filter: WaitFilter,
    pub run_id: Option<RunId>,
    pub correlation_id: Option<String>,
}

impl From<WaitFilter> for WaitQuery {
    fn from(filter: WaitFilter) -> Self {
        Self { filter, run_id: None, correlation_id: None }
    }
}

impl WaitQuery {
    pub fn selects_runs(&self) -> bool {
        self.run_id.is_some() || self.correlation_id.is_some()
    }

    fn contains_timer(&self, timer: Timer) -> bool {
        timer.at >= self.filter.from && self.filter.to.is_none_or(|to| timer.at < to)
    }
}

impl Engine {
    /// Returns the timer and the task of each wait that `query` selects by its run, in the order of the timers.
    pub(super) async fn find_waits_by_run(&self, query: &WaitQuery) -> Result<Vec<(Timer, TaskId)>> {
        loop {
            let query = query.clone();
            let waits = self.read(move |reader, caches| {
                let keys = match (query.run_id, &query.correlation_id) {
                    (Some(id), _) => vec![id.key],
                    (None, _) if reader.backlog()? > 0 => return Ok(None),
                    (None, id) => find_open_runs(reader, id.clone().unwrap_or_default())?,
                };
                read_waits(reader, caches, &keys, &query).map(Some)
            });
            match waits.await? {
                Some(waits) => return Ok(waits),
                None => self.ask(Command::FileBacklog).await?,
            }
        }
    }
}

fn find_open_runs(reader: &mut dyn Reader, correlation_id: String) -> Result<Vec<RunKey>> {
    let status_field = Subject::Runs.field("status").map_err(EngineError::Internal)?;
    let open_statuses = [RunStatus::Running, RunStatus::Paused].map(|status| Scalar::from(status.name()));
    let is_open = |traits: &str| {
        Traits::parse(Subject::Runs, traits)
            .get(status_field)
            .is_none_or(|status| open_statuses.contains(status))
    };
    let value = Scalar::from(correlation_id);
    let select_in = |cohort| Selection {
        cohort,
        is_of_tasks: false,
        ranges: vec![Range { column: Column::Correlation, least: value.clone(), most: value.clone() }],
        order: Column::Started,
        is_descending: false,
        is_narrow: true,
        limit: u64::MAX,
    };
    let cohorts = reader.cohorts(Subject::Runs)?.into_iter();
    let selections: Vec<_> =
        cohorts.filter(|(_, traits, _)| is_open(traits)).map(|(id, ..)| select_in(id)).collect();
    Ok(reader.select(&selections)?.into_iter().flatten().map(|hit| hit.run).collect())
}

fn read_waits(
    reader: &mut dyn Reader,
    caches: &Caches,
    keys: &[RunKey],
    query: &WaitQuery,
) -> Result<Vec<(Timer, TaskId)>> {
    let mut waits = Vec::new();
    for keys in keys.chunks(RUNS_PER_READ) {
        for (key, head) in reader.heads(keys)? {
            let Some(mut run) = found::open(reader, caches, key, &head, std::iter::empty())? else {
                continue;
            };
            let is_selected = query.run_id.is_none_or(|id| id == run.id)
                && (query.correlation_id.is_none() || query.correlation_id == run.origin.correlation_id)
                && query.filter.workflow.as_ref().is_none_or(|name| *name == run.plan.name);
            if !is_selected {
                continue;
            }
            Stored::lend(reader, |stored| run.load_open_tasks(stored))??;
            for (timer, kind) in run.list_indexed_waits() {
                if query.contains_timer(timer) && query.filter.kind.is_none_or(|expected| expected == kind) {
                    waits.push((timer, run.task_id(timer.seq)));
                }
            }
        }
    }
    waits.sort_unstable_by_key(|(timer, _)| *timer);
    Ok(waits)
}
