//! SWITCH: completes as soon as it has chosen a branch, and the flow goes through that branch.

use std::collections::HashMap;

use super::TaskType;
use super::script::{self, EVALUATORS, Evaluator};
use crate::decide::{Halt, Turn};
use crate::definition::{Draft, Nesting, NodeId};
use crate::json::{self, Value, json};
use crate::{Action, Json, Lane, ScriptError, Seq, Task};

#[derive(Debug)]
pub(super) struct Switch {
    form: Form,
    case: Case,
    /// The first task of each branch, if it has any.
    cases: HashMap<String, Option<NodeId>>,
    default: Option<NodeId>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Form {
    Switch,
    /// An empty branch falls to the default, and the choice takes the place of the input.
    Decision,
}

/// Where the name of the branch comes from.
#[derive(Debug)]
pub(super) enum Case {
    Input(String),
    Script(String),
}

task_type!("SWITCH", Control, compile);

fn compile(draft: &mut Draft<'_, '_>) -> Box<dyn TaskType> {
    draft.required_text("evaluatorType");
    let evaluator = draft.fields.choice("evaluatorType", &EVALUATORS);
    let expression = draft.required_text("expression");
    let case = match evaluator {
        Some(Evaluator::JavaScript) => Case::script(draft, "expression", expression),
        _ => Case::Input(expression.trim().to_owned()),
    };
    Switch::compile(draft, Form::Switch, case)
}

impl Case {
    pub fn script(draft: &mut Draft<'_, '_>, field: &str, source: String) -> Self {
        draft.check_script(field, &source);
        Self::Script(source)
    }
}

impl Switch {
    pub fn compile(draft: &mut Draft<'_, '_>, form: Form, case: Case) -> Box<dyn TaskType> {
        let mut cases: HashMap<_, _> = draft.lists("decisionCases", Nesting::Case).into_iter().collect();
        if cases.is_empty() {
            draft.require("decisionCases");
        }
        cases.retain(|_, first| first.is_some() || form == Form::Switch);
        Box::new(Self { form, case, cases, default: draft.list("defaultCase", Nesting::Case) })
    }

    fn branch(&self, case: &str) -> Option<NodeId> {
        self.cases.get(case).copied().unwrap_or(self.default)
    }

    fn chosen<'a>(&self, task: &'a Task) -> Option<&'a str> {
        match self.form {
            Form::Switch => task.output.value()["selectedCase"].as_str(),
            Form::Decision => task.output.value()["caseOutput"][0].as_str(),
        }
    }
}

impl TaskType for Switch {
    fn begin(&self, turn: &mut Turn<'_>, seq: Seq) -> Result<(), Halt> {
        let Case::Input(key) = &self.case else {
            turn.enqueue(seq, Lane::Scripts);
            return Ok(());
        };
        let input = turn.task(seq).input.value();
        // The rerun of a DECISION has only what the first run left of the input.
        let value = input.get(key).or(input.get("case").filter(|_| self.form == Form::Decision));
        self.on_script(turn, seq, Ok(value.cloned().unwrap_or_default()))
    }

    fn action(&self, _: &mut Turn<'_>, task: &Task) -> Result<Option<Action>, Halt> {
        let Case::Script(source) = &self.case else { return Ok(None) };
        Ok(script::action(source, task.input.text()))
    }

    fn on_script(
        &self,
        turn: &mut Turn<'_>,
        seq: Seq,
        result: Result<Value, ScriptError>,
    ) -> Result<(), Halt> {
        let result =
            result.map_err(|error| Halt::failed(format!("Error while evaluating the script: {error}")))?;
        let case = json::to_text(&result);
        let choice = Json::unlimited(&match self.branch(&case) {
            Some(_) => json!({ "case": case, "hasChildren": "true" }),
            None => json!({ "case": case }),
        });
        let (input, output) = match self.form {
            Form::Switch => (
                turn.task(seq).input.overlay(&choice)?,
                json!({ "evaluationResult": [case], "selectedCase": case }),
            ),
            Form::Decision => (choice, json!({ "caseOutput": [case] })),
        };
        turn.edit(seq, |task| task.input = input);
        turn.set_output(seq, Json::unlimited(&output));
        turn.complete(seq);
        Ok(())
    }

    fn go_on(&self, turn: &mut Turn<'_>, seq: Seq) {
        let task = turn.task(seq);
        let branch = self.chosen(task).and_then(|case| self.branch(case));
        turn.enter(branch.or(turn.plan.after(task.node)));
    }

    fn remark(&self, task: &Task) -> Option<String> {
        let case = self.chosen(task)?;
        let taken = if self.cases.contains_key(case) { "the branch" } else { "the default branch, for" };
        Some(format!("took {taken} `{}`", fermata_time::excerpt(case)))
    }

    fn shown_as(&self) -> Option<&'static str> {
        Some(if self.form == Form::Switch { "SWITCH" } else { "DECISION" })
    }
}
