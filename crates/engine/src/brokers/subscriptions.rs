//! Decides which subjects to consume, so that their number depends on definitions and not on runs.

use std::collections::{BTreeMap, BTreeSet};

use fermata_core::{Library, Plan};
use fermata_store::{Kind, Reader};

use super::subject::{convert_template_to_pattern, covers, has_wildcard};
use crate::Result;
use crate::caches::Caches;
use crate::catalog::Catalog;
use crate::documents::parse;

/// If open runs wait for more subjects than this under one first token, one pattern replaces them.
const MAX_RUN_SUBJECTS_PER_TOKEN: usize = 2;

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Subscription {
    pub subject: String,
    pub origin: SubscriptionOrigin,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum SubscriptionOrigin {
    /// The `event` of a handler.
    Handler,
    /// A literal name in a saved workflow.
    Workflow,
    /// A name that only open runs have.
    Run,
    /// A pattern that stands for many names of runs. Each event is named for the subject of its message.
    Pattern,
}

/// What handlers, saved workflows and open runs need of the broker whose event names begin with `prefix`.
pub(super) fn list_subscriptions(
    reader: &mut dyn Reader,
    caches: &Caches,
    prefix: &str,
) -> Result<Vec<Subscription>> {
    let catalog = caches.current(reader)?;
    let workflow_names = match catalog.event_names.get() {
        Some(names) => names,
        None => read_workflow_event_names(reader, &catalog)
            .map(|names| catalog.event_names.get_or_init(|| names))?,
    };
    let run_names = reader.awaited_names(prefix)?;
    let strip = |names: &mut dyn Iterator<Item = &String>| -> BTreeSet<String> {
        names.filter_map(|name| name.strip_prefix(prefix)).map(str::to_owned).collect()
    };
    Ok(merge_subjects(
        strip(&mut catalog.workspace.handlers.events()),
        strip(&mut workflow_names.iter()),
        strip(&mut run_names.iter()),
    ))
}

fn read_workflow_event_names(reader: &mut dyn Reader, catalog: &Catalog) -> Result<BTreeSet<String>> {
    let library = Library { task_defs: &catalog.workspace.task_defs, highest_version: None };
    let mut names = BTreeSet::new();
    for document in reader.documents(Kind::Workflow, None)? {
        if let Ok(plan) = Plan::compile(parse(&document)?, library, None) {
            names.extend(plan.list_written_event_names().map(str::to_owned));
        }
    }
    Ok(names)
}

fn merge_subjects(
    of_handlers: BTreeSet<String>,
    of_workflows: BTreeSet<String>,
    of_runs: BTreeSet<String>,
) -> Vec<Subscription> {
    let (templates, literals): (Vec<_>, Vec<_>) = of_workflows.into_iter().partition(|it| it.contains("${"));
    let mut patterns: BTreeSet<_> =
        templates.iter().filter_map(|it| convert_template_to_pattern(it)).collect();
    let mut exact: BTreeMap<_, _> =
        literals.into_iter().map(|it| (it, SubscriptionOrigin::Workflow)).collect();
    exact.extend(of_handlers.into_iter().map(|it| (it, SubscriptionOrigin::Handler)));

    // A name with a wildcard is the name of its events, so no pattern can stand for it.
    let mut by_first_token = BTreeMap::<Option<&str>, Vec<&String>>::new();
    for subject in of_runs.iter().filter(|subject| !exact.contains_key(*subject)) {
        if has_wildcard(subject) {
            by_first_token.entry(None).or_default().push(subject);
        } else if !patterns.iter().any(|pattern| covers(pattern, subject)) {
            by_first_token.entry(subject.split_once('.').map(|(token, _)| token)).or_default().push(subject);
        }
    }
    for (first_token, subjects) in by_first_token {
        match first_token.filter(|_| subjects.len() > MAX_RUN_SUBJECTS_PER_TOKEN) {
            Some(token) => _ = patterns.insert(format!("{token}.>")),
            None => exact.extend(subjects.into_iter().map(|it| (it.clone(), SubscriptionOrigin::Run))),
        }
    }
    let patterns = patterns.into_iter().map(|pattern| (pattern, SubscriptionOrigin::Pattern));
    patterns.chain(exact).map(|(subject, origin)| Subscription { subject, origin }).collect()
}
