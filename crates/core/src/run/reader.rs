//! Reads the tasks of a run of any size, and their derived outputs, in bounded memory.

use std::borrow::Cow;
use std::cell::RefCell;
use std::collections::HashSet;
use std::sync::Arc;

use serde::ser::{Error as _, SerializeMap};
use serde::{Serialize, Serializer};

use super::load::missing_task;
use super::{Archive, Part, Run, Task};
use crate::expression::Unresolved;
use crate::json::{TooLarge, json, serialize_within};
use crate::{Json, Seq, Unreadable};

/// A task whose output is a member of a loop's or a join's output.
#[derive(Debug, Clone)]
pub(crate) struct OutputSource {
    /// The pass that the member is listed under, in a loop's output.
    pub pass: Option<u32>,
    pub key: String,
    pub seq: Seq,
}

/// A run whose task headers are loaded, and a way to read its partial tasks whole without keeping them.
#[derive(Clone, Copy)]
pub struct TaskReader<'a> {
    pub run: &'a Run,
    fetch_task: &'a dyn Fn(Seq) -> Result<Task, Unreadable>,
}

/// A task's output. Each member that it derives from another task is read as it is serialized.
pub struct TaskOutput<'a> {
    reader: TaskReader<'a>,
    task: &'a Task,
    sources: Vec<OutputSource>,
}

/// The members of one pass in a loop's output.
struct PassOutput<'a>(TaskReader<'a>, &'a [OutputSource]);

impl Run {
    /// A reader for the tasks that are loaded whole. Reading a partial task with it is an error.
    pub fn as_reader(&self) -> TaskReader<'_> {
        TaskReader { run: self, fetch_task: &|seq| Err(missing_task(seq)) }
    }

    /// Calls `read` with a reader that fetches partial tasks from `archive`, a page at a time.
    pub fn with_reader<T>(&self, archive: &mut dyn Archive, read: impl FnOnce(TaskReader<'_>) -> T) -> T {
        let state = RefCell::new((archive, Vec::<Part>::new()));
        let fetch_task = |seq: Seq| {
            let (archive, page) = &mut *state.borrow_mut();
            let find_index = |page: &[Part]| page.binary_search_by_key(&seq.into(), |part| part.id).ok();
            if find_index(page).is_none() {
                *page = archive.read_page(self.id.key, seq.into()..=self.record.last_seq.into())?.0;
            }
            let index = find_index(page).ok_or_else(|| missing_task(seq))?;
            Ok(*self.read_part(&page[index], false, *archive)?.task)
        };
        read(TaskReader { run: self, fetch_task: &fetch_task })
    }

    /// A task's output, with whatever its type derives from other tasks. The run must be whole, or the task loaded by
    /// [`Self::load_with_output`].
    pub fn output_of(&self, task: &Task) -> Json {
        let cached = self.tasks.get(&task.seq).and_then(|held| held.derived_output.clone());
        cached.or_else(|| self.as_reader().get_output(task).to_json().ok()).unwrap_or_else(|| {
            let note = Json::unlimited(&json!({ "truncated": format!("The output {}", TooLarge::Bytes) }));
            task.output.overlay(&note).unwrap_or(note)
        })
    }

    /// Loads a task, if the run keeps it, and builds its output for [`Self::output_of`]. A derived output over the
    /// payload limit is left out.
    pub fn load_with_output(&mut self, seq: Seq, archive: &mut dyn Archive) -> Result<(), Unreadable> {
        self.load_tasks(seq..=seq, archive)?;
        if self.task(seq).is_some_and(|task| task.node(&self.plan).kind.holds()) {
            let output = match self.load_output(seq, archive) {
                Ok(output) => Some(output),
                Err(Unresolved::Unreadable(unreadable)) => return Err(unreadable),
                Err(_) => None,
            };
            self.tasks.entry(seq).and_modify(|held| held.derived_output = output);
        }
        Ok(())
    }

    /// A copy to be shown in at most about `max_bytes`: whole if its payloads and its tasks' fit, else with no tasks, and
    /// `None` if its own payloads do not fit. No more than `max_bytes` of tasks are loaded or built to find that out.
    pub fn copy_within(
        &mut self,
        max_bytes: usize,
        archive: &mut dyn Archive,
    ) -> Result<Option<Self>, Unreadable> {
        self.load_payloads(archive)?;
        let own_bytes = self.input().size() + self.output().size() + self.variables().size();
        let Some(max_task_bytes) = max_bytes.checked_sub(own_bytes) else { return Ok(None) };
        let is_whole = self.load_whole_within(self.weight() + max_task_bytes, archive)?;
        let subtract_task = |remaining_bytes: usize, task: &Task| {
            let output = serialize_within(&self.as_reader().get_output(task), remaining_bytes).ok()??;
            remaining_bytes
                .checked_sub(task.input.size() + output.len() + task.node(&self.plan).source.size())
        };
        let fits = is_whole && self.tasks().try_fold(max_task_bytes, subtract_task).is_some();
        let mut copy = self.clone();
        copy.tasks.retain(|_, _| fits);
        Ok(Some(copy))
    }

    /// The output of a task that must exist. A derived output is built only as far as the payload limit.
    pub(crate) fn load_output(&mut self, seq: Seq, archive: &mut dyn Archive) -> Result<Json, Unresolved> {
        self.load_task(seq, archive)?;
        self.load_output_sources(vec![seq], archive)?;
        let task = &self.tasks[&seq].task;
        let sources = task.node(&self.plan).kind.list_output_sources(self, task);
        self.build_output(seq, sources, archive)
    }

    /// The loaded task `seq`'s own output, with the members that `sources` give.
    pub(crate) fn build_output(
        &mut self,
        seq: Seq,
        sources: Vec<OutputSource>,
        archive: &mut dyn Archive,
    ) -> Result<Json, Unresolved> {
        if sources.is_empty() {
            return Ok(self.tasks[&seq].task.output.clone());
        }
        self.load_output_sources(sources.iter().map(|source| source.seq).collect(), archive)?;
        let task = &self.tasks[&seq].task;
        let output = self.with_reader(archive, |reader| TaskOutput { reader, task, sources }.to_json())?;
        // Building it is work that counts towards the turn.
        self.unsaved.weight += output.size();
        Ok(output)
    }

    /// Loads the headers of all tasks that the outputs of the loaded tasks `pending` derive from, at any depth.
    pub fn load_output_sources(
        &mut self,
        mut pending: Vec<Seq>,
        archive: &mut dyn Archive,
    ) -> Result<(), Unreadable> {
        let mut visited = HashSet::new();
        while let Some(seq) = pending.pop() {
            let node = self.task(seq).map(|task| Arc::clone(task.node(&self.plan)));
            if let Some(node) = node.filter(|node| node.kind.holds() && visited.insert(seq)) {
                pending.extend(node.kind.load_output_sources(self, seq, archive)?);
            }
        }
        Ok(())
    }
}

impl<'a> TaskReader<'a> {
    /// `task` with its input and its own output.
    pub fn read_task(self, task: &'a Task) -> Result<Cow<'a, Task>, Unreadable> {
        if task.is_partial { (self.fetch_task)(task.seq).map(Cow::Owned) } else { Ok(Cow::Borrowed(task)) }
    }

    /// The output of `task`, which is not partial.
    pub fn get_output(self, task: &'a Task) -> TaskOutput<'a> {
        let sources = task.node(&self.run.plan).kind.list_output_sources(self.run, task);
        TaskOutput { reader: self, task, sources }
    }

    fn serialize_members<M: SerializeMap>(
        self,
        sources: &[OutputSource],
        map: &mut M,
    ) -> Result<(), M::Error> {
        for source in sources {
            let Some(header) = self.run.task(source.seq) else { continue };
            let task = self.read_task(header).map_err(M::Error::custom)?;
            let output = self.get_output(&task);
            // A join leaves out empty outputs.
            if source.pass.is_some() || !output.is_empty().map_err(M::Error::custom)? {
                map.serialize_entry(&source.key, &output)?;
            }
        }
        Ok(())
    }
}

impl TaskOutput<'_> {
    fn is_empty(&self) -> Result<bool, Unreadable> {
        if !self.task.output.is_empty() {
            return Ok(false);
        }
        for header in self.sources.iter().filter_map(|source| self.reader.run.task(source.seq)) {
            if !self.reader.get_output(&*self.reader.read_task(header)?).is_empty()? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    fn to_json(&self) -> Result<Json, Unresolved> {
        if self.sources.is_empty() {
            return Ok(self.task.output.clone());
        }
        let output = Json::serialize_within_limit(self).map_err(|error| Unreadable(error.to_string()))?;
        Ok(output.ok_or(TooLarge::Bytes)?)
    }
}

impl Serialize for TaskOutput<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        if self.sources.is_empty() {
            return self.task.output.serialize(serializer);
        }
        let mut map = serializer.serialize_map(None)?;
        self.task.output.object().iter().try_for_each(|(key, value)| map.serialize_entry(key, value))?;
        for members in self.sources.chunk_by(|a, b| a.pass == b.pass) {
            match members[0].pass {
                Some(pass) => map.serialize_entry(&pass, &PassOutput(self.reader, members))?,
                None => self.reader.serialize_members(members, &mut map)?,
            }
        }
        map.end()
    }
}

impl Serialize for PassOutput<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(None)?;
        self.0.serialize_members(self.1, &mut map)?;
        map.end()
    }
}
