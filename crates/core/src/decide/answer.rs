//! Making a wait's resume link, and taking the answer that is sent to it.

use std::collections::BTreeSet;

use super::rewind::Dependents;
use super::{Turn, Update};
use crate::definition::NodeId;
use crate::run::owner;
use crate::{Archive, EndedBy, Error, Json, Link, Run, Seq, TaskStatus, Unreadable, limits};

impl Run {
    /// Refuses a link that can no longer be used. Gives its task if that exists yet.
    pub fn admit(&mut self, link: &Link, archive: &mut dyn Archive) -> Result<Option<Seq>, Error> {
        let spent = || Err(Error::Conflict("This link has been used, or the wait is over".to_owned()));
        let is_answered = self.record.early_answers.iter().flatten().any(|(used, _)| used == link);
        if is_answered || self.status().is_terminal() || link.life != self.life_of(link.node, &link.passes) {
            return spent();
        }
        let seq = self.slot(link.node).seq;
        let task = if seq > 0 { Some(self.load_task(seq, archive)?) } else { None };
        match task.filter(|task| task.passes == link.passes).map(|task| task.status) {
            Some(status) if status.is_terminal() => spent(),
            Some(_) => Ok(Some(seq)),
            None if self.passes_for(link.node, archive)? > link.passes => spent(),
            None => Ok(None),
        }
    }

    fn life_of(&self, wait: NodeId, passes: &[u32]) -> u32 {
        let Some(lives) = &self.record.lives else { return 0 };
        let renewed = lives.of_waits.get(&wait).into_iter().flatten().rfind(|(from, _)| from[..] <= *passes);
        renewed.map_or(lives.of_run, |(_, life)| *life)
    }

    /// The current pass of each loop around a node; of a loop that has yet to begin, the first.
    fn passes_for(&mut self, node: NodeId, archive: &mut dyn Archive) -> Result<Vec<u32>, Unreadable> {
        let mut passes = Vec::new();
        for id in self.plan.loops_around(node).collect::<Vec<_>>().into_iter().rev() {
            let seq = self.slot(id).seq;
            let task = if seq > 0 { Some(self.load_task(seq, archive)?) } else { None };
            passes.push(task.filter(|task| task.passes == passes).map_or(1, |task| task.iteration().max(1)));
        }
        Ok(passes)
    }
}

impl Turn<'_> {
    pub(crate) fn resume_url(&mut self, reference: &str) -> Result<Option<String>, Unreadable> {
        let Some(node) = self.plan.find_wait(reference) else { return Ok(None) };
        let passes = self.run.passes_for(node, self.archive)?;
        let link = Link { run: self.run.id, life: self.run.life_of(node, &passes), node, passes };
        self.workspace.signer.record_base(&mut self.run.origin.link_bases);
        Ok(self.workspace.signer.url(&link))
    }

    pub(super) fn next_life(&self) -> u32 {
        self.run.life().unwrap_or(0) + 1
    }

    /// Begins a new life for a run whose task headers are loaded, and whose `dependents` are about to be repeated.
    /// The links that those used lapse, and so do those that the origin made, unless it keeps its input. A link that
    /// another of them made lapses unless a task that is kept has sent it too, since that task will send no other.
    pub(super) fn renew_links(&mut self, dependents: &Dependents, keeps_input: bool) -> u32 {
        let (mut lapsed, mut repeated, mut kept) = (BTreeSet::new(), BTreeSet::new(), BTreeSet::new());
        // A dynamic branch only passes on what its fork has made.
        for task in self.run.tasks().filter(|task| owner(task.node) == task.node) {
            let is_repeated = dependents.is_repeated(task);
            if is_repeated && task.wait.is_some_and(|wait| wait.ended_by == Some(EndedBy::Link)) {
                lapsed.insert((task.node, task.passes.clone()));
            }
            let links = match (task.seq == dependents.origin_seq, is_repeated) {
                (true, _) if keeps_input => &mut kept,
                (true, _) => &mut lapsed,
                (false, true) => &mut repeated,
                (false, false) => &mut kept,
            };
            for wait in self.plan.node(task.node).links_to.iter().filter_map(|it| self.plan.find_wait(it)) {
                links.insert((wait, task.passes[..self.plan.count_shared_loops(wait, task.node)].to_vec()));
            }
        }
        // A link lapses from its passes on, so one that is kept for a later pass protects it too.
        let is_kept = |link: &(NodeId, Vec<u32>)| kept.range(link..).next().is_some_and(|it| it.0 == link.0);
        lapsed.extend(repeated.into_iter().filter(|link| !is_kept(link)));
        let life = self.next_life();
        let lives = self.run.record.lives.get_or_insert_default();
        lives.latest = life;
        // The earliest passes come last, and take in the later ones.
        for (wait, from) in lapsed.into_iter().rev() {
            let of_wait = lives.of_waits.entry(wait).or_default();
            of_wait.split_off(&from);
            of_wait.insert(from, life);
        }
        let mut answers = self.run.record.early_answers.take();
        answers
            .iter_mut()
            .for_each(|all| all.retain(|(link, _)| link.life == self.run.life_of(link.node, &link.passes)));
        self.run.record.early_answers = answers;
        life
    }

    pub(crate) fn follow_link(&mut self, link: Link, answer: Json) -> Result<Option<Seq>, Error> {
        let seq = self.run.admit(&link, self.archive)?;
        if answer.size() > limits::ANSWER_BYTES {
            return Err(Error::TooLarge(format!("An answer may have {} KiB", limits::ANSWER_BYTES >> 10)));
        }
        match seq {
            Some(seq) => self.answer(seq, answer),
            None => {
                let answers = self.run.record.early_answers.get_or_insert_default();
                // One for an earlier pass was never reached.
                answers.retain(|(other, _)| other.node != link.node);
                answers.push((link, answer));
                self.touch();
            }
        }
        Ok(seq)
    }

    /// Ends a wait that has just begun, if its link has been used already.
    pub(crate) fn take_early_answer(&mut self, seq: Seq) {
        let task = &self.run.tasks[&seq].task;
        let Some(answers) = &mut self.run.record.early_answers else { return };
        if let Some(index) =
            answers.iter().position(|(link, _)| link.node == task.node && link.passes == task.passes)
        {
            let (_, answer) = answers.swap_remove(index);
            self.answer(seq, answer);
        }
    }

    fn answer(&mut self, seq: Seq, output: Json) {
        self.update_task(
            seq,
            Update { status: TaskStatus::Completed, output, ..Update::default() },
            EndedBy::Link,
        );
    }
}
