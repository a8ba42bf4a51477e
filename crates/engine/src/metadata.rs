//! Saving and reading what users name: workflows, task definitions, global variables and settings.

use std::sync::Arc;

use fermata_core::json::{Value, json};
use fermata_core::{Calendars, Checks, Error, Library, Plan, Settings, TaskDef, TaskDefs, Workspace};
use fermata_store::{Document, Edit, Kind, Reader};
use fermata_time::{Moment, Zone, excerpt};

use crate::command::{Command, Edits};
use crate::documents::{all, existing, parse, put, settings};
use crate::{Engine, EngineError, Result, Tagged, actions};

/// What workflows are made of.
#[derive(Debug, Clone, Default)]
pub struct Definitions {
    pub workflows: Vec<Value>,
    pub task_defs: TaskDefs,
    pub calendars: Vec<Value>,
}

/// Compiles a definition as a save would. It runs the JavaScript parser, so it may block for a while.
pub fn check_workflow(
    definition: Value,
    task_defs: &TaskDefs,
    settings: &Settings,
    calendars: Option<&Calendars>,
    now: Moment,
) -> std::result::Result<Plan, Error> {
    let checks = Checks { zone: &settings.zone, settings, calendars, now, script: &actions::check_syntax };
    Plan::compile(definition, Library { task_defs, highest_version: None }, Some(&checks))
}

impl Engine {
    /// Checks a definition for use in one run, whose zone may not be the workspace's.
    pub(crate) async fn compile(&self, definition: Value, zone: Option<Zone>) -> Result<Arc<Plan>> {
        self.read(move |reader, caches| {
            let state = reader.state()?;
            let catalog = caches.catalog(reader, state.catalog_revision)?;
            let Workspace { settings, calendars, .. } = &*catalog.workspace;
            let checks = Checks {
                zone: zone.as_ref().unwrap_or(&settings.zone),
                settings,
                calendars: Some(calendars),
                now: state.now,
                script: &actions::check_syntax,
            };
            catalog.compile(definition, Some(&checks), reader).map(Arc::new)
        })
        .await
    }

    pub async fn validate_workflow(&self, definition: Value) -> Result<Plan> {
        self.checking(|check| check(definition)).await
    }

    /// Returns the task definitions, the calendars, and the workflows that `roots` can lead to.
    pub(crate) async fn definitions(&self, roots: Vec<Value>) -> Result<Definitions> {
        self.read(move |reader, caches| {
            let task_defs = caches.current(reader)?.workspace.task_defs.clone();
            Ok(Definitions {
                workflows: crate::simulation::read_reachable_workflows(reader, &roots)?,
                task_defs,
                calendars: all(reader, Kind::Calendar)?,
            })
        })
        .await
    }

    /// Saves a new name or version or, with `overwrite`, any.
    pub async fn save_workflow(&self, definition: Value, overwrite: bool) -> Result<()> {
        self.store_workflows(vec![self.checking(|check| check(definition)).await?], overwrite).await
    }

    /// Creates or replaces all of them or none, and gives their names.
    pub async fn save_workflows(&self, definitions: Vec<Value>) -> Result<Vec<String>> {
        let plans = self.checking(|check| check_each(definitions, check)).await?;
        let names = plans.iter().map(|plan| plan.name.clone()).collect();
        self.store_workflows(plans, true).await.map(|()| names)
    }

    pub async fn workflow(&self, name: String, version: Option<u32>) -> Result<Value> {
        self.read(move |reader, _| parse(&existing_workflow(reader, &name, version)?)).await
    }

    pub async fn workflow_versions(&self, name: String) -> Result<Vec<u32>> {
        self.read(move |reader, _| Ok(reader.workflow_versions(&name)?)).await
    }

    pub async fn delete_workflow(&self, name: String, version: u32) -> Result<()> {
        self.edit(move |reader, _| {
            let mut edits =
                vec![Edit::Delete(Kind::Workflow, existing_workflow(reader, &name, Some(version))?)];
            if reader.workflow_versions(&name)?.len() == 1 {
                edits.push(Tagged::Workflow.untag(&name));
            }
            Ok(edits)
        })
        .await
    }

    /// Creates or replaces all of them or none.
    pub async fn save_task_defs(&self, task_defs: Vec<Value>) -> Result<()> {
        let checked = check_each(task_defs, &|mut task_def| {
            TaskDef::check(&mut task_def).map(|name| (name, task_def))
        })?;
        self.edit(|reader, now| {
            let save = |(name, task_def): (String, Value)| {
                let earlier = reader.documents(Kind::TaskDef, Some(&name))?.pop();
                Ok(put(Kind::TaskDef, name, stamped(task_def, earlier, now)?))
            };
            checked.into_iter().map(save).collect::<Result<Vec<_>>>()
        })
        .await
    }

    pub async fn task_def(&self, name: String) -> Result<Value> {
        self.read(move |reader, _| parse(&existing(reader, Kind::TaskDef, &name)?)).await
    }

    pub async fn delete_task_def(&self, name: String) -> Result<()> {
        self.edit(move |reader, _| {
            Ok(vec![
                Edit::Delete(Kind::TaskDef, existing(reader, Kind::TaskDef, &name)?),
                Tagged::TaskDef.untag(&name),
            ])
        })
        .await
    }

    pub async fn set_variable(&self, name: String, value: String) -> Result<()> {
        Workspace::check_variable(&name, &value)?;
        self.edit(|_, _| Ok(vec![put(Kind::Variable, name, value)])).await
    }

    pub async fn variable(&self, name: String) -> Result<String> {
        self.read(move |reader, _| Ok(existing(reader, Kind::Variable, &name)?.body)).await
    }

    /// Each name and value, by name.
    pub async fn variables(&self) -> Result<Vec<(String, String)>> {
        let documents = self.read(|reader, _| Ok(reader.documents(Kind::Variable, None)?)).await?;
        Ok(documents.into_iter().map(|document| (document.name, document.body)).collect())
    }

    pub async fn delete_variable(&self, name: String) -> Result<()> {
        self.delete(Kind::Variable, name).await
    }

    pub async fn settings(&self) -> Result<Settings> {
        self.read(|reader, _| settings(reader)).await
    }

    /// Changes the settings that `change` names.
    pub async fn change_settings(&self, change: Value) -> Result<()> {
        self.edit(|reader, _| {
            let body = settings(reader)?.changed(change)?.to_json().to_string();
            Ok(vec![put(Kind::Settings, "workspace", body)])
        })
        .await
    }

    async fn checking<T: Send + 'static>(
        &self,
        act: impl FnOnce(&Check<'_, Plan>) -> std::result::Result<T, Error> + Send + 'static,
    ) -> Result<T> {
        self.read(|reader, caches| {
            let state = reader.state()?;
            let catalog = caches.catalog(reader, state.catalog_revision)?;
            let Workspace { task_defs, settings, calendars, .. } = &*catalog.workspace;
            Ok(act(&|definition| {
                check_workflow(definition, task_defs, settings, Some(calendars), state.now)
            })?)
        })
        .await
    }

    async fn store_workflows(&self, plans: Vec<Plan>, overwrite: bool) -> Result<()> {
        self.edit(move |reader, now| {
            let put = |Plan { name, version, definition, .. }| {
                let earlier = reader.workflow(&name, Some(version))?;
                if earlier.is_some() && !overwrite {
                    return Err(
                        Error::Conflict(format!("Workflow with {name}.{version} already exists!")).into()
                    );
                }
                let body = stamped(definition.value().clone(), earlier, now)?;
                Ok(Edit::Put(Kind::Workflow, Document { name, version, body }))
            };
            plans.into_iter().map(put).collect::<Result<Vec<_>>>()
        })
        .await
    }

    pub(crate) async fn delete(&self, kind: Kind, name: String) -> Result<()> {
        self.edit(move |reader, _| Ok(vec![Edit::Delete(kind, existing(reader, kind, &name)?)])).await
    }

    pub(crate) async fn edit<E: Into<Edits>>(
        &self,
        editor: impl FnOnce(&mut dyn Reader, Moment) -> Result<E> + Send + 'static,
    ) -> Result<()> {
        self.ask(|reply| Command::Edit(Box::new(|reader, now| editor(reader, now).map(Into::into)), reply))
            .await
    }
}

pub(crate) type Check<'a, T> = dyn Fn(Value) -> std::result::Result<T, Error> + 'a;

/// Checks every entry of a list, and says of each fault which entry it is in.
pub(crate) fn check_each<T>(entries: Vec<Value>, check: &Check<'_, T>) -> std::result::Result<Vec<T>, Error> {
    if entries.is_empty() {
        return Err(Error::invalid("body", "the list is empty; send at least one definition"));
    }
    let (mut checked, mut violations) = (Vec::new(), Vec::new());
    for (index, entry) in entries.into_iter().enumerate() {
        match check(entry).map_err(|error| error.within(index)) {
            Ok(entry) => checked.push(entry),
            Err(Error::Invalid(found)) => violations.extend(found),
            Err(other) => return Err(other),
        }
        if violations.len() >= fermata_core::limits::VIOLATIONS {
            break;
        }
    }
    if violations.is_empty() { Ok(checked) } else { Err(Error::Invalid(violations)) }
}

fn stamped(mut definition: Value, earlier: Option<Document>, now: Moment) -> Result<String> {
    (definition["createTime"], definition["updateTime"]) = match earlier {
        Some(earlier) => (parse(&earlier)?["createTime"].take(), json!(now)),
        None => (json!(now), json!(0)),
    };
    Ok(definition.to_string())
}

fn existing_workflow(reader: &mut dyn Reader, name: &str, version: Option<u32>) -> Result<Document> {
    reader.workflow(name, version)?.ok_or_else(|| {
        EngineError::not_found(format!(
            "No such workflow found by name: {}, version: {}",
            excerpt(name),
            json!(version)
        ))
    })
}
