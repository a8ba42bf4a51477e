//! Reads of open waits, from their timers and from the forecast that counts them.

use std::ops::Range;

use fermata_core::{Forecast, Timer, WaitKind};
use fermata_time::Moment;

use crate::questions::question;
use crate::{Cell, Question, Reader, Result};

#[derive(Debug, Clone)]
pub struct WaitFilter {
    /// With no end it takes in the waits that have no moment, too.
    pub from: Moment,
    pub to: Option<Moment>,
    pub workflow: Option<String>,
    pub kind: Option<WaitKind>,
}

#[derive(Debug, Clone)]
pub struct WaitCount {
    pub workflow: String,
    pub kind: WaitKind,
    pub count: u64,
}

impl dyn Reader + '_ {
    /// In the order of their moments.
    pub fn waits(&mut self, filter: &WaitFilter, after: Option<Timer>, most: usize) -> Result<Vec<Timer>> {
        let first = Timer { at: filter.from, run: 0, seq: 0 };
        let (after, end) = (after.unwrap_or(first).max(first), filter.to.map_or(i64::MAX, Moment::epoch_ms));
        if filter.workflow.is_none() && filter.kind.is_none() {
            return self.waits_between(filter, after, end, most);
        }
        // The forecast says where the matches are, so that the timers between them need not be read.
        let sql = "SELECT DISTINCT slot FROM fermata.forecast WHERE slot >= $1 AND slot < $2
            AND kind BETWEEN $3 AND $4 AND ($5 = '' OR workflow = $5) ORDER BY slot LIMIT $6";
        let ((least, greatest), from) = (filter.kinds(), Forecast::slot_of(after.at));
        let slots = question!(sql, from, end, least, greatest, filter.workflow(), most as i64 + 1);
        let mut waits = Vec::new();
        for slot in self.read_one(slots, |row| row[0].number())? {
            if waits.len() < most {
                let after = after.max(Timer { at: Moment::from_epoch_ms(slot), run: 0, seq: 0 });
                waits.extend(self.waits_between(
                    filter,
                    after,
                    end.min(slot + Forecast::SLOT_MS),
                    most - waits.len(),
                )?);
            }
        }
        Ok(waits)
    }

    /// How many waits of the filter's workflow and kind have their moments in each span.
    pub fn count_waits(&mut self, filter: &WaitFilter, spans: &[Range<Moment>]) -> Result<Vec<u64>> {
        let in_slots = "SELECT CAST(coalesce(sum(size), 0) AS bigint) FROM fermata.forecast WHERE slot >= $1 AND slot < $2
            AND kind BETWEEN $3 AND $4 AND ($5 = '' OR workflow = $5)";
        let one_by_one = "SELECT count(*) FROM fermata.timers WHERE at >= $1 AND at < $2
            AND kind BETWEEN $3 AND $4 AND ($5 = '' OR workflow = $5)";
        let ((least, greatest), mut questions, mut owners) = (filter.kinds(), Vec::new(), Vec::new());
        for (index, span) in spans.iter().enumerate() {
            let (start, end) = (span.start.epoch_ms(), span.end.epoch_ms());
            let whole_from = end.min(start + (-start).rem_euclid(Forecast::SLOT_MS));
            let whole_to = whole_from.max(Forecast::slot_of(span.end));
            let pieces = [
                (one_by_one, start, whole_from),
                (in_slots, whole_from, whole_to),
                (one_by_one, whole_to, end),
            ];
            for (sql, from, to) in pieces.into_iter().filter(|(_, from, to)| from < to) {
                questions.push(question!(sql, from, to, least, greatest, filter.workflow()));
                owners.push(index);
            }
        }
        let (answers, mut counts) =
            (self.read_each(questions.into_iter(), |row| row[0].number() as u64)?, vec![0; spans.len()]);
        owners.into_iter().zip(answers.concat()).for_each(|(index, count)| counts[index] += count);
        Ok(counts)
    }

    pub fn wait_totals(&mut self) -> Result<Vec<WaitCount>> {
        let sql = "SELECT workflow, kind, size FROM fermata.forecast WHERE slot = $1 ORDER BY workflow, kind";
        self.read_one(question!(sql, Forecast::TOTAL), |row| WaitCount {
            workflow: row[0].text(),
            kind: WaitKind::ALL[row[1].number() as usize % WaitKind::ALL.len()],
            count: row[2].number() as u64,
        })
    }

    fn waits_between(
        &mut self,
        filter: &WaitFilter,
        after: Timer,
        end: i64,
        most: usize,
    ) -> Result<Vec<Timer>> {
        let sql = "SELECT at, run, seq FROM fermata.timers WHERE (at, run, seq) > ($1, $2, $3) AND at < $4
            AND kind BETWEEN $5 AND $6 AND ($7 = '' OR workflow = $7) ORDER BY at, run, seq LIMIT $8";
        let (Timer { at, run, seq }, (least, greatest)) = (after, filter.kinds());
        let question = question!(
            sql,
            at.epoch_ms(),
            run,
            i64::from(seq),
            end,
            least,
            greatest,
            filter.workflow(),
            most as i64
        );
        self.read_one(question, read_timer)
    }
}

pub(crate) fn read_timer(row: &[Cell]) -> Timer {
    Timer { at: Moment::from_epoch_ms(row[0].number()), run: row[1].number(), seq: row[2].number() as u32 }
}

impl WaitFilter {
    pub const ALL: Self = Self { from: Moment::MIN, to: None, workflow: None, kind: None };

    fn kinds(&self) -> (i64, i64) {
        self.kind.map_or((0, i64::MAX), |kind| (kind as i64, kind as i64))
    }

    fn workflow(&self) -> &str {
        self.workflow.as_deref().unwrap_or_default()
    }
}
