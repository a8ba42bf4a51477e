//! The documents at one revision, parsed, and the plans that have been compiled from them.
//!
//! A save leaves a mark that names what it has changed. From that, each node revises its catalog without reading the rest.

use std::cell::RefCell;
use std::collections::{BTreeSet, HashMap};
use std::num::NonZeroUsize;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use fermata_core::json::{Value, json};
use fermata_core::{Checks, Library, Plan, Secrets, Signer, Workspace, read_calendar};
use fermata_store::{Commit, Document, Edit, Kind, Mark, Reader};
use fermata_time::{Moment, excerpt};
use lru::LruCache;
use parking_lot::Mutex;

use crate::documents::{parse, settings, signing_key};
use crate::mark::MarkOf;
use crate::{EngineError, Result, Saved};

const MOST_EMBEDDED: NonZeroUsize = NonZeroUsize::new(32).unwrap();

/// The parts of a workspace that users may have many of.
const NUMEROUS: [Kind; 4] = [Kind::Variable, Kind::TaskDef, Kind::Handler, Kind::Calendar];

/// Beyond so many revisions, or documents in one, all are read again instead.
const MOST_REVISED: usize = 32;
const MARK_LIFE: Duration = Duration::from_secs(60);

/// A name, and the document that has it now.
pub(crate) type Edited = (Kind, String, Option<Document>);

pub(crate) struct Catalog {
    pub revision: i64,
    pub workspace: Arc<Workspace>,
    /// Of the events that saved workflows wait for, once a broker has asked.
    pub event_names: OnceLock<BTreeSet<String>>,
    workflows: Mutex<HashMap<Saved, Arc<Plan>>>,
    /// Definitions that runs have given for their sub-workflows, by their text.
    embedded: Mutex<LruCache<String, Arc<Plan>>>,
}

impl Catalog {
    fn new(revision: i64, workspace: Arc<Workspace>) -> Self {
        let embedded = LruCache::new(MOST_EMBEDDED).into();
        Self { revision, workspace, event_names: OnceLock::new(), workflows: Mutex::default(), embedded }
    }

    pub fn read(revision: i64, secrets: Secrets, link_base: &str, reader: &mut dyn Reader) -> Result<Self> {
        let signer = Signer::new(signing_key(reader)?.as_deref(), link_base);
        let mut workspace =
            Workspace { settings: settings(reader)?, signer, secrets, ..Workspace::default() };
        for kind in NUMEROUS {
            for document in reader.documents(kind, None)? {
                revise(&mut workspace, (kind, document.name.clone(), Some(document)))?;
            }
        }
        Ok(Self::new(revision, workspace.into()))
    }

    pub fn revised(self: Arc<Self>, revision: i64, edited: Vec<Edited>) -> Result<Arc<Self>> {
        if self.revision == revision {
            return Ok(self);
        }
        let mut workspace = Arc::clone(&self.workspace);
        // So that the workspace is copied only if someone else is using it.
        drop(self);
        edited.into_iter().try_for_each(|it| revise(Arc::make_mut(&mut workspace), it))?;
        Ok(Self::new(revision, workspace).into())
    }

    /// What leads from this revision to the one that a commit makes. Without a mark, all is read again.
    pub fn mark_for(&self, commit: &Commit) -> Option<Mark> {
        let edits = &commit.documents;
        let edited = edits.iter().map(|(Edit::Put(kind, it) | Edit::Delete(kind, it))| (*kind, &it.name));
        let named = edited.clone().filter(|(kind, _)| NUMEROUS.contains(kind));
        let named: Vec<_> = named.map(|(kind, name)| (kind.name(), name)).collect();
        let is_all_named = edited.clone().all(|(kind, _)| !matches!(kind, Kind::Settings | Kind::Key));
        (!edits.is_empty() && is_all_named && named.len() <= MOST_REVISED).then(|| Mark {
            name: MarkOf::Revision.named(self.revision),
            value: json!([self.revision + commit.revision_step(), named]).to_string(),
            expires: Some(commit.now + MARK_LIFE),
        })
    }

    /// Compiles a definition for a run that is about to start, which fixes the versions of its sub-workflows.
    pub fn compile(
        &self,
        definition: Value,
        checks: Option<&Checks<'_>>,
        reader: &mut dyn Reader,
    ) -> Result<Plan> {
        let (reader, failure) = (RefCell::new(reader), RefCell::new(None));
        let highest_version = |name: &str| {
            let found = reader.borrow_mut().workflow(name, None);
            found
                .map_err(|error| failure.replace(Some(error.into())))
                .ok()
                .flatten()
                .map(|document| document.version)
        };
        let plan = Plan::compile(
            definition,
            Library { task_defs: &self.workspace.task_defs, highest_version: Some(&highest_version) },
            checks,
        );
        failure.take().map_or(Ok(()), Err).and(plan.map_err(EngineError::from))
    }

    /// Its scripts are not parsed here, on the writer, but when they run.
    pub fn embedded_plan(
        &self,
        definition: Value,
        now: Moment,
        reader: &mut dyn Reader,
    ) -> Result<Arc<Plan>> {
        let text = definition.to_string();
        if let Some(plan) = self.embedded.lock().get(&text) {
            return Ok(Arc::clone(plan));
        }
        let Workspace { settings, calendars, .. } = &*self.workspace;
        let plan = Arc::new(self.compile(
            definition,
            Some(&Checks {
                zone: &settings.zone,
                settings,
                calendars: Some(calendars),
                now,
                script: &|_| Ok(()),
            }),
            reader,
        )?);
        self.embedded.lock().put(text, Arc::clone(&plan));
        Ok(plan)
    }

    pub fn plan(&self, wanted: &Saved, reader: &mut dyn Reader) -> Result<Arc<Plan>> {
        if let Some(plan) = self.workflows.lock().get(wanted) {
            return Ok(Arc::clone(plan));
        }
        let Saved { name, version } = wanted;
        let document = reader.workflow(name, *version)?.ok_or_else(|| {
            EngineError::not_found(format!(
                "No such workflow defined. name={}, version={}",
                excerpt(name),
                json!(version)
            ))
        })?;
        let plan = Arc::new(self.compile(parse(&document)?, None, reader)?);
        self.workflows.lock().insert(wanted.clone(), Arc::clone(&plan));
        Ok(plan)
    }
}

/// The revisions that marks lead through from one to another, and the workspace's documents that change on the way.
pub(crate) fn edited_between(
    known: i64,
    revision: i64,
    reader: &mut dyn Reader,
) -> Result<Option<(Vec<i64>, Vec<Edited>)>> {
    let (mut way, mut names) = (vec![known], Vec::new());
    while let Some(&at) = way.last().filter(|at| **at != revision) {
        let mark = reader.mark(&MarkOf::Revision.named(at))?.filter(|_| way.len() <= MOST_REVISED);
        let step = mark.and_then(|mark| serde_json::from_str::<(i64, Vec<(String, String)>)>(&mark).ok());
        let Some((next, named)) = step else { return Ok(None) };
        way.push(next);
        names.extend(named);
    }
    let mut edited = Vec::new();
    for (kind, name) in names {
        if let Some(kind) = NUMEROUS.into_iter().find(|it| it.name() == kind) {
            let document = reader.documents(kind, Some(&name))?.pop();
            edited.push((kind, name, document));
        }
    }
    Ok(Some((way, edited)))
}

fn revise(workspace: &mut Workspace, (kind, name, document): Edited) -> Result<()> {
    match (kind, document) {
        (Kind::Variable, Some(document)) => _ = workspace.variables.insert(name, document.body),
        (Kind::Variable, None) => _ = workspace.variables.remove(&name),
        (Kind::TaskDef, Some(document)) => _ = workspace.task_defs.insert(name, parse(&document)?),
        (Kind::TaskDef, None) => _ = workspace.task_defs.swap_remove(&name),
        (Kind::Calendar, Some(document)) => {
            let (_, calendar) = read_calendar(&mut parse(&document)?).map_err(EngineError::internal)?;
            workspace.calendars.insert(name, calendar);
        }
        (Kind::Calendar, None) => _ = workspace.calendars.remove(&name),
        (Kind::Handler, document) => workspace.handlers.set(name, document.as_ref().map(parse).transpose()?),
        (other, _) => unreachable!("{other:?} is not numerous"),
    }
    Ok(())
}
