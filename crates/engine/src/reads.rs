//! Reading runs and usage. Every run that is read here has its `maskedFields` masked.

mod streaming;

use std::ops::RangeInclusive;

use fermata_core::{LogLine, Run, RunId, Seq, Task, TaskId, Unreadable};
use fermata_store::{Reader, Usage};
use fermata_time::Date;

use crate::caches::Caches;
use crate::stored::Stored;
use crate::{Engine, EngineError, Result};

/// How much of a run to load.
#[derive(Debug, Clone, Copy)]
pub enum Extent {
    /// Its head alone.
    Status,
    /// Its payloads.
    Outline,
    /// One task, with its output.
    Task(Seq),
    /// The headers of the tasks from one to another.
    Tasks(Seq, Seq),
    /// Its payloads and the headers of all its tasks, which for a small run is all of it.
    Headers,
    /// All of it if it is small, and otherwise at least its payloads: see [`Run::is_whole`].
    WholeIfSmall,
    /// All of it, however large.
    Whole,
}

/// Maximum weight of a run that [`Extent::WholeIfSmall`] loads whole.
const MAX_SMALL_RUN_BYTES: usize = 4 << 20;

impl Engine {
    pub async fn run(&self, id: RunId, extent: Extent) -> Result<Run> {
        self.find_run(id, extent).await?.ok_or_else(|| EngineError::no_such_run(id))
    }

    /// A task, and as much of its run as it takes to show the task.
    pub async fn task(&self, id: TaskId) -> Result<(Run, Task)> {
        let run = self.find_run(id.run, Extent::Task(id.seq)).await?;
        let task =
            run.as_ref().filter(|run| run.task_id(id.seq) == id).and_then(|run| run.task(id.seq)).cloned();
        run.zip(task).ok_or_else(|| EngineError::no_such_task(id))
    }

    pub async fn task_log(&self, id: TaskId) -> Result<Vec<LogLine>> {
        let (run, task) = self.task(id).await?;
        self.read(move |reader, _| Ok(Stored::lend(reader, |stored| run.read_log(&task, stored))??)).await
    }

    pub async fn usage(&self, days: RangeInclusive<Date>) -> Result<Vec<Usage>> {
        self.read(|reader, _| Ok(reader.usage(days)?)).await
    }

    pub(crate) async fn find_run(&self, id: RunId, extent: Extent) -> Result<Option<Run>> {
        self.read(move |reader, caches| find(reader, caches, id, extent)).await
    }
}

pub(crate) fn find(
    reader: &mut dyn Reader,
    caches: &Caches,
    id: RunId,
    extent: Extent,
) -> Result<Option<Run>> {
    find_with(reader, caches, id, extent, Run::mask)
}

/// For a simulation, whose data is its caller's own.
pub(crate) fn find_unmasked(reader: &mut dyn Reader, caches: &Caches, id: RunId) -> Result<Run> {
    find_with(reader, caches, id, Extent::Whole, |_| {})?.ok_or_else(|| EngineError::no_such_run(id))
}

/// `prepare` is applied to the run before its parts are loaded.
fn find_with(
    reader: &mut dyn Reader,
    caches: &Caches,
    id: RunId,
    extent: Extent,
    prepare: fn(&mut Run),
) -> Result<Option<Run>> {
    let Some((_, head)) = reader.heads(&[id.key])?.pop() else { return Ok(None) };
    let run = Stored::lend(reader, |stored| {
        let mut run = caches.decode(id.key, &head, stored)?;
        prepare(&mut run);
        load(&mut run, extent, stored).map(|()| run)
    })?;
    let run = run.map_err(|cause| Unreadable(format!("Workflow {id} cannot be read: {cause}")))?;
    Ok(Some(run).filter(|run| run.id == id && run.is_visible()))
}

pub(crate) fn load(
    run: &mut Run,
    extent: Extent,
    stored: &mut Stored<'_>,
) -> std::result::Result<(), Unreadable> {
    match extent {
        Extent::Status => Ok(()),
        Extent::Outline => run.load_payloads(stored),
        Extent::Task(seq) => run.load_with_output(seq, stored),
        Extent::Tasks(first, last) => run.load_headers(first..=last, stored),
        Extent::Headers => run.load_payloads(stored).and_then(|()| run.load_all_headers(stored)),
        Extent::WholeIfSmall => run.load_whole_within(MAX_SMALL_RUN_BYTES, stored).map(drop),
        Extent::Whole => run.load_payloads(stored).and_then(|()| run.load_tasks(1..=Seq::MAX, stored)),
    }
}
