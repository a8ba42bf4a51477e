//! What is legal in a definition, but probably not meant.

use fermata_time::excerpt;

use super::{Draft, NodeId, Plan};
use crate::json::{self, Map};
use crate::{Location, Violation};

/// An expression in a task's input that starts with something other than a fixed name.
pub(super) struct Mention {
    pub location: Location,
    pub root: String,
    pub by: NodeId,
}

/// An entry of a join's `joinOn`.
pub(super) struct JoinedReference {
    location: Location,
    reference: String,
    join: NodeId,
}

pub(super) fn warning(location: Location, message: String) -> Violation {
    Violation { location, message, value: None }
}

pub(super) fn on_timeout(definition: &Map) -> Option<Violation> {
    let seconds = json::to_whole(definition.get("timeoutSeconds")?).filter(|seconds| *seconds > 0)?;
    let message = format!(
        "after {seconds} seconds nothing happens, because `timeoutPolicy` is ALERT_ONLY, the default; \
         set it to TIME_OUT_WF to end the run"
    );
    (definition.get("timeoutPolicy")? == "ALERT_ONLY")
        .then(|| warning(Location::default().join("timeoutSeconds"), message))
}

pub(super) fn on_mentions(plan: &Plan, mentions: Vec<Mention>) -> Vec<Violation> {
    let has_made_up_tasks = plan.has_made_up_tasks();
    let judge = |Mention { location, root, by }| {
        // In a loop, a later task's value from the pass before is there to be read.
        let shares_loop =
            |id| plan.loops_around(id).any(|it| it == by || plan.loops_around(by).any(|own| own == it));
        let message = match plan.find(&root) {
            Some(id) if id > by && !shares_loop(id) => {
                "comes later, so the expression may give null; move it first"
            }
            None if !has_made_up_tasks => "is not the reference of any task, so the expression gives null",
            _ => return None,
        };
        Some(warning(location, format!("`{}` {message}", excerpt(&root))))
    };
    mentions.into_iter().filter_map(judge).collect()
}

/// Warns of each task that a join names, and may go on without.
pub(super) fn check_joined_references(plan: &Plan, entries: Vec<JoinedReference>) -> Vec<Violation> {
    let is_switch = |id: &NodeId| matches!(&*plan.node(*id).declared_type, "SWITCH" | "DECISION");
    let switches: Vec<NodeId> = (0..plan.nodes.len() as NodeId).filter(is_switch).collect();
    let has_dynamic_forks = plan.has_made_up_tasks();
    let check_entry = |JoinedReference { location, reference, join }| {
        let problem = match plan.find(&reference) {
            None if has_dynamic_forks => return None,
            None => "is not the reference of any task, so the join goes on without it".to_owned(),
            Some(id) if id >= join && plan.leads_to(join, id) => {
                "cannot end before the join does, so the join goes on without it".to_owned()
            }
            Some(_) if plan.node(join).declared_type == "EXCLUSIVE_JOIN" => return None,
            Some(id) => {
                let is_inside = |switch: NodeId, id| plan.node(switch).inside.contains(&id);
                let switch = switches.iter().find(|it| is_inside(**it, id) && !is_inside(**it, join))?;
                let switch = excerpt(&plan.node(*switch).reference);
                format!(
                    "is in a case of `{switch}`, and the join goes on without it if another case is taken; \
                     name `{switch}` to wait for whichever case runs"
                )
            }
        };
        Some(warning(location, format!("`{}` {problem}", excerpt(&reference))))
    };
    entries.into_iter().filter_map(check_entry).collect()
}

impl Draft<'_, '_> {
    /// Has the entries of `joinOn` checked once all tasks are known, if the definition is being saved.
    pub fn note_joined_references(&mut self, references: &[String]) {
        let (list, is_checked) = (self.fields.location.join("joinOn"), self.checks().is_some());
        for (index, reference) in references.iter().enumerate().filter(|_| is_checked) {
            let entry =
                JoinedReference { location: list.join(index), reference: reference.clone(), join: self.id };
            self.compiler.joined_references.push(entry);
        }
    }

    /// Inputs that a type does not know are carried, so a slip of the finger would pass for one of those.
    pub fn warn_of_misspellings(&mut self, known: &[&str]) {
        let unknown = self.inputs.keys().filter(|key| !known.iter().any(|it| it.eq_ignore_ascii_case(key)));
        let slips =
            unknown.filter_map(|key| Some((key.clone(), crate::nearest(key, known.iter().copied())?)));
        for (key, meant) in slips.collect::<Vec<_>>() {
            self.warn_of_input(
                &key,
                format!("`{}` is carried and has no effect; did you mean `{meant}`?", excerpt(&key)),
            );
        }
        for key in known.iter().filter(|key| json::given(self.fields.map, key).is_some()).collect::<Vec<_>>()
        {
            self.warn(key, format!("`{key}` has no effect here; move it into `inputParameters`"));
        }
    }

    pub fn warn_of_input(&mut self, key: &str, message: String) {
        self.compiler.warnings.push(warning(self.fields.location.join("inputParameters").join(key), message));
    }
}
