//! DO_WHILE: runs its body once for each element of a list, or again for as long as its condition holds.
//!
//! The outputs of its passes are derived from the body's tasks, so a pass costs the same however many came before.

use std::collections::HashMap;
use std::ops::Range;

use serde::Serialize;

use super::TaskType;
use super::script::{self, EVALUATORS, Evaluator};
use crate::decide::{Halt, Turn};
use crate::definition::{Draft, Nesting, NodeId};
use crate::json::{self, TooLarge, Value, json};
use crate::limits::{PAYLOAD_BYTES, RUN_TASKS};
use crate::run::{Looping, OutputSource, owner};
use crate::{Action, Archive, Json, Lane, Run, ScriptError, Seq, Task, Unreadable};

#[derive(Debug)]
struct DoWhile {
    body: Range<NodeId>,
    condition: Option<String>,
    evaluator: Evaluator,
    /// Whether the condition reads the numbered passes in the loop's own output.
    reads_passes: bool,
}

task_type!("DO_WHILE", Control, compile);

fn compile(draft: &mut Draft<'_, '_>) -> Box<dyn TaskType> {
    if let Some(items) = draft.fields.text("items") {
        // Conductor takes a bare path here too.
        draft.inputs.insert(
            "_items".to_owned(),
            if items.contains("${") { items } else { format!("${{{items}}}") }.into(),
        );
    }
    let condition = draft.fields.text("loopCondition");
    if condition.is_none() && !["items", "_items"].iter().any(|key| draft.inputs.contains_key(*key)) {
        draft.require("loopCondition");
    }
    // Editors write `value-param` beside JavaScript conditions, and Conductor runs those as JavaScript.
    let is_a_key = condition.as_ref().is_some_and(|condition| draft.inputs.contains_key(condition.trim()));
    let evaluator = draft
        .fields
        .choice("evaluatorType", &EVALUATORS)
        .filter(|_| is_a_key)
        .unwrap_or(Evaluator::JavaScript);
    warn_if_endless(draft, condition.as_deref(), evaluator);
    let first = draft.next_id();
    if draft.list("loopOver", Nesting::LoopBody).is_none() {
        draft.require("loopOver");
    }
    let reference = draft.fields.text("taskReferenceName").unwrap_or_default();
    let reads_passes = condition.as_ref().is_some_and(|condition| reads_passes(condition, &reference));
    Box::new(DoWhile { body: first..draft.next_id(), condition, evaluator, reads_passes })
}

/// Warns of a loop that has no list, a condition that no pass can change, and no `keepLastN`.
fn warn_if_endless(draft: &mut Draft<'_, '_>, condition: Option<&str>, evaluator: Evaluator) {
    let Some(condition) = condition.map(str::trim) else { return };
    let is_always_true = if evaluator == Evaluator::ValueParam {
        json::to_flag(&draft.inputs[condition]) == Some(true)
    } else {
        let is_constant = !["$", "Date", "random"].iter().any(|variable| condition.contains(variable));
        is_constant && !matches!(condition.trim_matches(['(', ')', ';', ' ']), "false" | "0")
    };
    let is_bounded = ["items", "_items"].iter().any(|key| draft.inputs.contains_key(*key))
        || json::given(&draft.inputs, "keepLastN")
            .is_some_and(|count| json::to_whole(count).is_none_or(|count| count > 0));
    if is_always_true && !is_bounded {
        let message = format!(
            "the condition is constant and the loop keeps every pass, so the run fails at {RUN_TASKS} tasks; \
             set `keepLastN` in `inputParameters`"
        );
        draft.warn("loopCondition", message);
    }
}

/// Whether `condition` may read `$[reference]`: it names it, or uses `$` other than with a literal key.
fn may_read_member(condition: &str, reference: &str) -> bool {
    let is_literal_access = |rest: &str| [".", "?.", "['", "[\""].iter().any(|start| rest.starts_with(start));
    condition.contains(reference) || !condition.split('$').skip(1).all(is_literal_access)
}

fn reads_passes(condition: &str, reference: &str) -> bool {
    let is_in_name = |c: char| c.is_alphanumeric() || c == '_';
    condition.match_indices(reference).any(|(start, _)| {
        let after = &condition[start + reference.len()..];
        let is_whole_name = !condition[..start].ends_with(is_in_name) && !after.starts_with(is_in_name);
        let member = after.trim_start_matches(['\'', '"', ']', '[', '.', '?', ' ']);
        is_whole_name
            && !["iteration", "item", "loopItem", "loopIndex"].iter().any(|name| member.starts_with(name))
    })
}

impl TaskType for DoWhile {
    fn begin(&self, turn: &mut Turn<'_>, seq: Seq) -> Result<(), Halt> {
        let task = turn.task(seq);
        if self.list(task).is_some_and(|(items, _)| items.is_empty()) {
            turn.edit(seq, |task| {
                (task.looping, task.output) =
                    (Some(Default::default()), Json::unlimited(&json!({ "iteration": 0 })))
            });
            turn.complete(seq);
            return Ok(());
        }
        let (keeps_all, start) = (passes_kept(task).is_none(), turn.run.record.last_seq + 1);
        turn.edit(seq, |task| {
            let looping = task.looping.get_or_insert_default();
            looping.current += 1;
            if keeps_all {
                looping.starts.clear();
            }
            looping.starts.push_back(start);
        });
        self.run_pass(turn, seq)
    }

    fn remark(&self, task: &Task) -> Option<String> {
        Some(match (task.iteration(), task.status.is_terminal()) {
            (pass, false) => format!("in pass {pass}"),
            (1, true) => "1 pass".to_owned(),
            (passes, true) => format!("{passes} passes"),
        })
    }

    fn holds(&self) -> bool {
        true
    }

    fn rewind(&self, turn: &mut Turn<'_>, seq: Seq) -> Result<(), Halt> {
        let depth = turn.task(seq).passes.len();
        let left: Vec<_> =
            self.tasks_of(turn.run, turn.task(seq)).map(|task| (task.passes[depth], task.seq)).collect();
        // The passes that `keepLastN` has dropped cannot be undone.
        let first_kept = turn.task(seq).looping.as_ref().and_then(|looping| looping.first_kept);
        let current = left.last().copied().or(first_kept).map_or(1, |(pass, _)| pass);
        let starts =
            left.chunk_by(|a, b| a.0 == b.0).map(|pass| pass[0].1).chain(left.is_empty().then_some(seq + 1));
        turn.edit(seq, |task| task.looping = Some(Looping { current, starts: starts.collect(), first_kept }));
        self.run_pass(turn, seq)
    }

    fn is_ready(&self, turn: &mut Turn<'_>, _: NodeId) -> Result<bool, Unreadable> {
        Ok(turn.run.open().all(|(node, _)| !self.body.contains(&owner(node))))
    }

    fn proceed(&self, turn: &mut Turn<'_>, seq: Seq) -> Result<(), Halt> {
        self.forget_oldest_pass(turn, seq)?;
        let task = turn.task(seq);
        let value = match (self.list(task), &self.condition) {
            (Some((items, _)), _) if task.iteration() as usize >= items.len() => Value::Bool(false),
            // A rerun may have been given an input with no list.
            (None, None) => Value::Bool(false),
            (Some((_, false)), _) | (_, None) => Value::Bool(true),
            (_, Some(key)) if self.evaluator == Evaluator::ValueParam => {
                turn.resolve_input(&turn.node_of(seq), seq)?.0.value()[key.trim()].clone()
            }
            _ => {
                turn.enqueue(seq, Lane::Scripts);
                return Ok(());
            }
        };
        self.on_script(turn, seq, Ok(json::to_flag(&value).map_or(value, Value::Bool)))
    }

    fn action(&self, turn: &mut Turn<'_>, task: &Task) -> Result<Option<Action>, Halt> {
        let node = task.node(turn.plan);
        let mut argument = turn.resolve_input(node, task.seq)?.0.object().clone();
        argument.extend(
            ["loopItem", "loopIndex"]
                .into_iter()
                .filter_map(|key| Some((key.to_owned(), task.output.value().get(key)?.clone()))),
        );
        argument.insert(node.reference.clone(), task.output.value().clone());
        let outputs = self.load_condition_outputs(turn, task)?;
        argument.retain(|key, _| outputs.iter().all(|(reference, _)| reference != key));
        let inputs = argument.iter().map(|(key, value)| (key.as_str(), Member::Input(value)));
        let outputs = outputs.iter().map(|(reference, output)| (reference.as_str(), Member::Output(output)));
        let argument = Json::unlimited(&Argument(inputs.chain(outputs).collect()));
        Ok(script::action(self.condition.as_deref().unwrap_or_default(), argument.text()))
    }

    fn on_script(
        &self,
        turn: &mut Turn<'_>,
        seq: Seq,
        result: Result<Value, ScriptError>,
    ) -> Result<(), Halt> {
        let result = result
            .map_err(|error| Halt::terminal(format!("Unable to evaluate the loop's condition: {error}")))?;
        if script::holds(&result) {
            return self.begin(turn, seq);
        }
        turn.complete(seq);
        Ok(())
    }

    fn list_output_sources(&self, run: &Run, task: &Task) -> Vec<OutputSource> {
        list_sources(run, task, self.tasks_of(run, task))
    }

    fn load_output_sources(
        &self,
        run: &mut Run,
        seq: Seq,
        archive: &mut dyn Archive,
    ) -> Result<Vec<Seq>, Unreadable> {
        let task = run.load_header(seq, archive)?;
        let last = if captures_output(task) { task.ended_after.unwrap_or(Seq::MAX) } else { seq };
        run.load_headers(seq..=last, archive)?;
        // A join may name tasks outside the loop.
        let joins = self.tasks_of(run, &run.tasks[&seq].task).filter(|step| step.joined.is_some());
        Ok(joins.map(|join| join.seq).collect())
    }

    fn find_member_sources(
        &self,
        turn: &mut Turn<'_>,
        seq: Seq,
        key: &str,
    ) -> Result<Option<Vec<OutputSource>>, Unreadable> {
        let task = turn.task(seq);
        let Ok(pass) = key.parse::<u32>() else { return Ok(Some(Vec::new())) };
        let (depth, last) = (task.passes.len(), task.ended_after.unwrap_or(turn.run.record.last_seq));
        // Nothing says where a pass ends, so twice as many tasks are loaded each time until a later one shows.
        let mut loaded = seq;
        let is_later = |step: &Task, loaded| step.seq <= loaded && step.passes[depth] > pass;
        while loaded < last && !self.tasks_of(turn.run, turn.task(seq)).any(|step| is_later(step, loaded)) {
            let first = loaded;
            loaded = last.min(loaded + (loaded - seq).max(16));
            turn.run.load_headers(first..=loaded, turn.archive)?;
        }
        let steps = self.tasks_of(turn.run, turn.task(seq)).take_while(|step| step.passes[depth] <= pass);
        Ok(Some(list_sources(turn.run, turn.task(seq), steps.filter(|step| step.passes[depth] == pass))))
    }
}

/// The `$` of a condition. Outputs stay text, so that the writer parses none of them.
struct Argument<'a>(Vec<(&'a str, Member<'a>)>);

#[derive(Serialize)]
#[serde(untagged)]
enum Member<'a> {
    Input(&'a Value),
    Output(&'a Json),
}

impl Serialize for Argument<'_> {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.0.iter().map(|(key, member)| (key, member)))
    }
}

impl DoWhile {
    /// The latest output of each task of the body that the condition may read, by reference, and the loop's own if the
    /// condition reads its passes. Together they are held to the payload limit.
    fn load_condition_outputs(&self, turn: &mut Turn<'_>, task: &Task) -> Result<Vec<(String, Json)>, Halt> {
        let is_in_body = |id| self.body.contains(&owner(id));
        let slots = turn.run.record.slots.iter().filter(|(id, slot)| is_in_body(*id) && slot.seq > task.seq);
        let mut seqs: Vec<Seq> = slots.map(|(_, slot)| slot.seq).collect();
        turn.run.load_each_header(seqs.clone(), turn.archive)?;
        let condition = self.condition.as_deref().unwrap_or_default();
        seqs.retain(|seq| may_read_member(condition, &turn.node_of(*seq).reference));
        let (mut outputs, mut total_bytes) = (Vec::new(), 0);
        for seq in seqs.into_iter().chain(self.reads_passes.then_some(task.seq)) {
            let output = turn.run.load_output(seq, turn.archive)?;
            total_bytes += output.size();
            if total_bytes > PAYLOAD_BYTES {
                return Err(TooLarge::Bytes.into());
            }
            outputs.push((turn.node_of(seq).reference.clone(), output));
        }
        Ok(outputs)
    }

    /// The list that it goes over, if any, and whether its condition has a say too.
    fn list<'a>(&self, task: &'a Task) -> Option<(&'a [Value], bool)> {
        let as_list = |value: &'a Value| match value {
            Value::Array(items) => items.as_slice(),
            Value::Null => &[],
            one => std::slice::from_ref(one),
        };
        // An input that happens to be called `items` does not take over a loop that has a condition, unless it is a list.
        let plain =
            task.input.value().get("items").filter(|items| items.is_array() || self.condition.is_none());
        task.input
            .value()
            .get("_items")
            .map(|items| (as_list(items), true))
            .or(plain.map(|items| (as_list(items), false)))
    }

    fn run_pass(&self, turn: &mut Turn<'_>, seq: Seq) -> Result<(), Halt> {
        let task = turn.task(seq);
        let (mut output, index) = (json!({ "iteration": task.iteration() }), task.iteration() as usize - 1);
        if let Some(item) = self.list(task).and_then(|(items, _)| items.get(index)) {
            (output["loopItem"], output["loopIndex"], output["item"]) =
                (item.clone(), index.into(), item.clone());
        }
        turn.set_output(seq, Json::unlimited(&output));
        turn.rest(seq);
        turn.enter(Some(self.body.start));
        Ok(())
    }

    /// The loaded tasks of its body, at any depth, that belong to this one time that the loop ran.
    fn tasks_of<'a>(&'a self, run: &'a Run, task: &'a Task) -> impl Iterator<Item = &'a Task> {
        let during =
            run.tasks.range(task.seq..=task.ended_after.unwrap_or(Seq::MAX)).map(|(_, held)| &*held.task);
        during.filter(|step| self.body.contains(&owner(step.node)) && step.passes.starts_with(&task.passes))
    }

    /// Not until a pass has ended, since it may read what the one before it left.
    fn forget_oldest_pass(&self, turn: &mut Turn<'_>, seq: Seq) -> Result<(), Unreadable> {
        let (task, most) = (turn.task(seq), passes_kept(turn.task(seq)).unwrap_or(i64::MAX));
        let Some(Looping { starts, .. }) = task.looping.as_ref().filter(|it| it.starts.len() as i64 > most)
        else {
            return Ok(());
        };
        let pass = starts[0]..starts[1];
        turn.edit(seq, |task| {
            let looping = task.looping.get_or_insert_default();
            looping.starts.pop_front();
            looping.first_kept = Some((looping.current + 1 - looping.starts.len() as u32, pass.end));
        });
        turn.run.load_headers(pass.start..=pass.end - 1, turn.archive)?;
        // Tasks of other branches lie between the loop's own.
        let own = turn.run.tasks.range(pass).filter(|(_, held)| self.body.contains(&owner(held.task.node)));
        own.map(|(seq, _)| *seq).collect::<Vec<_>>().into_iter().try_for_each(|seq| turn.forget(seq))
    }
}

/// The latest attempt at each of `steps` in each pass, in the order of the first attempts.
fn list_sources<'a>(run: &Run, task: &Task, steps: impl Iterator<Item = &'a Task>) -> Vec<OutputSource> {
    let (mut sources, mut indexes) = (Vec::<OutputSource>::new(), HashMap::new());
    let depth = task.passes.len();
    // The tasks of a loop inside this one are in that loop's output.
    for step in steps.take_while(|_| captures_output(task)).filter(|step| step.passes.len() == depth + 1) {
        let pass = step.passes[depth];
        let index = *indexes.entry((pass, step.node)).or_insert(sources.len());
        if let Some(earlier_attempt) = sources.get_mut(index) {
            earlier_attempt.seq = step.seq;
        } else {
            let key = step.node(&run.plan).reference.clone();
            sources.push(OutputSource { pass: Some(pass), key, seq: step.seq });
        }
    }
    sources
}

fn passes_kept(task: &Task) -> Option<i64> {
    json::given(task.input.object(), "keepLastN").and_then(json::to_whole).filter(|count| *count > 0)
}

fn captures_output(task: &Task) -> bool {
    json::given(task.input.object(), "captureOutput").and_then(json::to_flag).unwrap_or(true)
}
