//! What has been seen of a run that is being followed, and what is news.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use anyhow::Result;
use fermata_core::{Beat, Seq};
use fermata_time::Moment;

/// Reading this many steps costs about as much as another request.
const LARGEST_GAP: Seq = 100;

#[derive(Default)]
pub struct Seen {
    open: BTreeSet<Seq>,
    last: Seq,
    latest_change: Option<Moment>,
    life: Option<u64>,
}

impl Seen {
    /// The steps that have begun or ended since the last call, oldest first. `read` gives those after a
    /// number: so many, or all.
    pub fn news(
        &mut self,
        life: Option<u64>,
        read: impl Fn(Seq, Option<Seq>) -> Result<Vec<Beat>>,
    ) -> Result<Vec<Beat>> {
        // A rerun can have opened any step again.
        let mut beats =
            if std::mem::replace(&mut self.life, life) == life { self.look(read)? } else { read(0, None)? };
        let open = beats.iter().filter(|beat| beat.ended_at.is_none()).map(|beat| beat.seq).collect();
        beats.retain(|beat| {
            beat.seq > self.last
                || Some(beat.changed_at()) > self.latest_change
                || self.open.contains(&beat.seq) == beat.ended_at.is_some()
        });
        self.open = open;
        self.last = beats.iter().map(|beat| beat.seq).fold(self.last, Seq::max);
        self.latest_change = self.latest_change.max(beats.iter().map(Beat::changed_at).max());
        // A loop or a join ends after the steps that it holds, though at the same moment as the last.
        beats.sort_by_key(|beat| {
            (
                beat.changed_at(),
                beat.ended_after_seq.unwrap_or(beat.seq),
                beat.ended_after_seq.is_some(),
                Reverse(beat.nesting),
            )
        });
        Ok(beats)
    }

    /// The steps that were open and the new ones, without the long history that may lie between. They are as
    /// they all stood at one instant, or a step could be shown before the one that led to it.
    fn look(&self, read: impl Fn(Seq, Option<Seq>) -> Result<Vec<Beat>>) -> Result<Vec<Beat>> {
        let wanted = Vec::from_iter(self.open.iter().copied().chain([self.last + 1]));
        let mut stretches = Vec::from_iter(wanted.chunk_by(|a, b| b - a <= LARGEST_GAP));
        let newest_after = stretches.pop().map_or(self.last, |near| near[0] - 1);
        let read_older = || {
            let each =
                stretches.iter().map(|near| read(near[0] - 1, Some(near[near.len() - 1] - near[0] + 1)));
            each.collect::<Result<Vec<_>>>().map(|stretches| Vec::from_iter(stretches.into_iter().flatten()))
        };
        let count_open = |beats: &[Beat]| beats.iter().filter(|beat| beat.ended_at.is_none()).count();
        let mut older = read_older()?;
        loop {
            let newest = read(newest_after, None)?;
            let open_before = count_open(&std::mem::replace(&mut older, read_older()?));
            if count_open(&older) == open_before {
                older.extend(newest);
                return Ok(older);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use fermata_core::TaskStatus;

    use super::*;

    /// A step, with the seconds at which it begins and ends.
    type Planned = (Seq, i64, i64);

    fn standing(plan: &[Planned], now: i64) -> impl Iterator<Item = Beat> {
        let moment = |second| Moment::from_epoch_ms(second * 1000);
        plan.iter().filter(move |(_, begins, _)| *begins <= now).map(move |&(seq, begins, ends)| Beat {
            seq,
            reference: String::new(),
            task_type: String::new(),
            status: if ends <= now { TaskStatus::Completed } else { TaskStatus::InProgress },
            began_at: moment(begins),
            ended_at: (ends <= now).then(|| moment(ends)),
            ended_after_seq: None,
            nesting: 0,
            due_at: None,
            remark: String::new(),
            credits: 0,
            sub_workflow_id: None,
        })
    }

    /// What is shown after a first look at second 0, if the run then leaps to second 5 after so many reads.
    fn shown(plan: &[Planned], reads_before_leap: usize) -> Vec<(Seq, bool)> {
        let (mut seen, reads_left) = (Seen::default(), Cell::new(1 + reads_before_leap));
        let read = |after, count: Option<Seq>| {
            let now = if reads_left.replace(reads_left.get().saturating_sub(1)) == 0 { 5 } else { 0 };
            let is_asked_for = |seq| seq > after && count.is_none_or(|count| seq <= after + count);
            Ok(standing(plan, now).filter(|beat| is_asked_for(beat.seq)).collect())
        };
        seen.news(None, read).unwrap();
        let news = (0..reads_before_leap + 2).flat_map(|_| seen.news(None, read).unwrap());
        news.map(|beat| (beat.seq, beat.ended_at.is_some())).collect()
    }

    #[test]
    fn a_step_is_shown_after_the_one_that_led_to_it_whenever_the_run_moves_on() {
        for reads in 0..8 {
            assert_eq!(shown(&[(1, 0, 1), (2, 1, 9)], reads), [(1, true), (2, false)]);
            let long_after_a_wait = [(1, 0, 1), (500, 0, 0), (501, 1, 9)];
            assert_eq!(shown(&long_after_a_wait, reads), [(1, true), (501, false)]);
            let last_pass_of_a_loop = [(1, 0, 2), (500, 0, 1), (501, 2, 9)];
            assert_eq!(shown(&last_pass_of_a_loop, reads), [(500, true), (1, true), (501, false)]);
        }
    }

    #[test]
    fn a_step_that_the_run_has_dropped_is_not_asked_for_again() {
        let mut seen = Seen::default();
        seen.news(None, |_, _| Ok(standing(&[(1, 0, 1), (500, 0, 0)], 0).collect())).unwrap();
        seen.news(None, |_, _| Ok(Vec::new())).unwrap();
        assert_eq!(seen.open, BTreeSet::new());
    }
}
