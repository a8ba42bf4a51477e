//! Removes a run that cannot be loaded, with everything that it holds.

use fermata_core::{Error, Input, Order, Run, RunId};
use fermata_time::Moment;

use super::batch::{Batch, Done, Outcome};
use crate::EngineError;
use crate::mark::MarkOf;

impl Batch<'_> {
    /// The transaction must hold the mark `MarkOf::SetAside.named("")`, so that no two nodes correct a count twice.
    pub fn purge(&mut self, id: RunId) -> Outcome<Done> {
        // The counts that are read below do not include this transaction's changes.
        if !self.commit.runs.heads_removed.is_empty() {
            return Ok(Err(EngineError::Busy));
        }
        match self.apply(id, Input::Remove { must_have_ended: false })? {
            Err(EngineError::Core(Error::Unreadable(_))) => {}
            result => return Ok(result),
        }
        let parent = self.store.reader().find_indexed_parent(id.key)?;
        let children = self.store.reader().list_indexed_children(id)?;
        if !self
            .try_hold(children.iter().copied().chain(parent.map(|parent| parent.key)).collect())?
            .is_empty()
        {
            return Ok(Err(EngineError::Busy));
        }

        // SQLite gives out the keys above the highest that is stored, and the commit would remove a new run with this one.
        self.store.new_keys(1)?;
        let (reader, changes) = (self.store.reader(), &mut self.commit.runs);
        let quarantined = reader.marks_from(&MarkOf::SetAside.named(""), self.now)?;
        let plan_hash = reader.heads(&[id.key])?.pop().and_then(|(_, head)| Run::read_plan_hash(&head));
        // Lost waits cannot be told apart, so they are uncounted with the last quarantined run.
        if quarantined.iter().all(|(key, _)| *key == id.key.to_string()) {
            reader.uncount_lost_waits(self.now, changes)?;
        }
        reader.purge_run(id.key, changes)?;
        changes.recount_plan(plan_hash, None);
        self.runs.remove(&id.key);
        self.caches.unsavable.lock().remove(&id.key);
        self.rejected.iter().for_each(|rejected| _ = rejected.lock().remove(&id.key));
        self.set_mark(MarkOf::SetAside.named(id.key), String::new(), Some(Moment::EPOCH));
        tracing::warn!(key = id.key, "removed a run that could not be loaded");

        for child in children {
            let reason = "Parent workflow was damaged, and has been removed".to_owned();
            self.tell(child, Input::Order(Order::Terminate(Some(reason))))?;
        }
        if let Some(parent) = parent
            && let Ok(Some(news)) = self.with_run(parent.key, |run, context| {
                Ok(run.build_news_of_removed_child(id.key, context.archive)?)
            })?
        {
            self.tell(parent.key, Input::News(news))?;
        }
        // As for a repeat, there is no run for the caller to observe.
        Ok(Ok(Done { run: id, task: None, is_repeat: true }))
    }
}
