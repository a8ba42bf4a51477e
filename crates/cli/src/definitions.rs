//! Files of definitions, checked offline.

use std::collections::{BTreeMap, HashMap};
use std::path::PathBuf;
use std::time::SystemTime;

use anyhow::{Result, ensure};
use fermata_core::json::{self, Value};
use fermata_core::{Calendars, Error, Location, Settings, TaskDef, read_calendar};
use fermata_engine::Definitions;

use crate::files::{self, Fault, File};
use crate::terminal::{count, tell};

/// What some files hold, and what is wrong with that.
#[derive(Default)]
pub struct Checked {
    pub definitions: Definitions,
    pub faults: Vec<Fault>,
    calendars: Option<Calendars>,
    /// For `--load`: the entries that it saved earlier, which are skipped unless they have changed.
    earlier_digests: BTreeMap<String, String>,
    /// Of the entries that were not skipped.
    pub digests: BTreeMap<String, String>,
}

impl Checked {
    /// Reads files and folders. Each file holds a workflow, a task definition or a calendar, or a list of them.
    pub fn read(paths: &[PathBuf], settings: &Settings) -> Result<Self> {
        Self::default().read_more(paths, settings)
    }

    /// For a server that has these calendars. A wait may then name only those, and the ones in the files.
    pub fn read_to_save(paths: &[PathBuf], settings: &Settings, saved: Vec<Value>) -> Result<Self> {
        Self::read_changed(paths, settings, saved, BTreeMap::new())
    }

    /// Like [`Self::read_to_save`], without the entries whose digests are in `earlier_digests`.
    pub fn read_changed(
        paths: &[PathBuf],
        settings: &Settings,
        mut saved: Vec<Value>,
        earlier_digests: BTreeMap<String, String>,
    ) -> Result<Self> {
        let calendars = saved.iter_mut().map(read_calendar).collect::<Result<_, _>>()?;
        Self { calendars: Some(calendars), earlier_digests, ..Self::default() }.read_more(paths, settings)
    }

    fn read_more(mut self, paths: &[PathBuf], settings: &Settings) -> Result<Self> {
        let files: Vec<_> =
            files::list(paths, false)?.iter().map(|path| File::read(path)).collect::<Result<_>>()?;
        let (mut workflows, mut unchanged_task_defs, root) = (Vec::new(), Vec::new(), Location::default());
        let mut firsts = HashMap::new();
        for file in &files {
            let entries = match file.parse() {
                Ok(Value::Array(entries)) => (0..).map(|index| root.join(index)).zip(entries).collect(),
                Ok(entry) => vec![(root.clone(), entry)],
                Err(fault) => {
                    self.faults.push(*fault);
                    continue;
                }
            };
            // An export of a server has an empty list for what that does not use.
            if entries.is_empty() && (files.len() == 1 || file.is_blank()) {
                self.faults
                    .extend(file.faults(&root, Error::NotFound("there is no definition in it".to_owned())));
            }
            for (location, mut entry) in entries {
                let (first_file, first) =
                    firsts.entry(identity(&entry)).or_insert_with(|| (file, entry.clone()));
                if *first != entry && has(&entry, "name") {
                    let message = format!(
                        "{} defines this too, and only one would be saved; rename one, or give it another `version`",
                        first_file.path.display()
                    );
                    self.faults.extend(file.faults(&location, Error::invalid("name", message)));
                }
                let digest =
                    format!("{:032x}", u128::from_be_bytes(fermata_core::short_hash(entry.to_string())));
                if self.earlier_digests.get(&identity(&entry)) != Some(&digest) {
                    self.digests.insert(identity(&entry), digest);
                } else if !is_calendar(&entry) && is_task_def(&entry) {
                    // The workflows are still checked against it.
                    unchanged_task_defs.extend(TaskDef::check(&mut entry.clone()));
                } else {
                    continue;
                }
                let checked = if is_calendar(&entry) {
                    read_calendar(&mut entry).map(|(name, calendar)| {
                        self.calendars.as_mut().map(|known| known.insert(name, calendar));
                        self.definitions.calendars.push(entry)
                    })
                } else if is_task_def(&entry) {
                    TaskDef::check(&mut entry).map(|name| _ = self.definitions.task_defs.insert(name, entry))
                } else {
                    workflows.push((file, location, entry));
                    continue;
                };
                self.faults.extend(checked.err().into_iter().flat_map(|error| file.faults(&location, error)));
            }
        }
        for (file, location, entry) in workflows {
            self.add_workflow(file, &location, entry, settings);
        }
        unchanged_task_defs.iter().for_each(|name| _ = self.definitions.task_defs.shift_remove(name));
        Ok(self)
    }

    pub fn add_workflow(&mut self, file: &File, location: &Location, workflow: Value, settings: &Settings) {
        let now = SystemTime::now().into();
        match fermata_engine::check_workflow(
            workflow,
            &self.definitions.task_defs,
            settings,
            self.calendars.as_ref(),
            now,
        ) {
            Ok(plan) => {
                self.definitions.workflows.push(plan.definition.value().clone());
                let warnings = file.faults(location, Error::Invalid(plan.warnings));
                self.faults.extend(warnings.into_iter().map(|fault| Fault { is_warning: true, ..fault }));
            }
            Err(error) => self.faults.extend(file.faults(location, error)),
        }
    }

    pub fn absorb(&mut self, Self { mut definitions, faults, .. }: Self) {
        self.definitions.workflows.append(&mut definitions.workflows);
        self.definitions.task_defs.append(&mut definitions.task_defs);
        self.definitions.calendars.append(&mut definitions.calendars);
        self.faults.extend(faults);
    }

    pub fn is_valid(&self) -> bool {
        self.faults.iter().all(|fault| fault.is_warning)
    }

    /// Shows the faults, and gives the definitions unless one of those is an error.
    pub fn or_refuse(self, consequence: &str) -> Result<Definitions> {
        self.faults.iter().for_each(tell);
        ensure!(self.is_valid(), "{consequence}");
        Ok(self.definitions)
    }
}

/// `2 workflows and 1 calendar`.
pub fn summary(Definitions { workflows, task_defs, calendars }: &Definitions) -> String {
    let kinds =
        [(workflows.len(), "workflow"), (task_defs.len(), "task definition"), (calendars.len(), "calendar")];
    let parts: Vec<_> = kinds
        .iter()
        .filter(|(number, _)| *number > 0)
        .map(|(number, noun)| count(*number as u64, noun))
        .collect();
    match &parts[..] {
        [first @ .., last] if !first.is_empty() => format!("{} and {last}", first.join(", ")),
        _ => parts.concat(),
    }
}

fn has(entry: &Value, key: &str) -> bool {
    entry.as_object().is_some_and(|fields| json::given(fields, key).is_some())
}

/// What it is saved under.
fn identity(entry: &Value) -> String {
    let field = |key| entry.as_object().and_then(|fields| json::given(fields, key));
    let (name, version) =
        (field("name").map(json::to_text).unwrap_or_default(), field("version").and_then(json::to_whole));
    match entry {
        _ if is_calendar(entry) => format!("calendar {name}"),
        _ if is_task_def(entry) => format!("task definition {name}"),
        _ => format!("workflow {name} version {}", version.unwrap_or(1)),
    }
}

fn is_calendar(entry: &Value) -> bool {
    has(entry, "hours") && !has(entry, "tasks")
}

/// Judged by fields that only a task definition has, so that a workflow without its `tasks` is still refused.
fn is_task_def(entry: &Value) -> bool {
    let own_fields = "retryCount retryLogic retryDelaySeconds maxRetryDelaySeconds backoffScaleFactor backoffJitterMs inputKeys \
        outputKeys responseTimeoutSeconds pollTimeoutSeconds totalTimeoutSeconds concurrentExecLimit rateLimitPerFrequency";
    !has(entry, "tasks") && own_fields.split(' ').any(|key| has(entry, key))
}
