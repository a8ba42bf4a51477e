//! Reads for which both databases take the same SQL, many to a round trip; here, those of events, marks and workflows.

use std::borrow::Cow;
use std::ops::RangeInclusive;

use fermata_core::{Position, Stamp, Timer, Topic, Watcher};
use fermata_time::Moment;

use crate::{Cell, Document, Kind, Reader, Result};

/// A query of the store's own, with its parameters in the order in which it first names them.
#[derive(Debug)]
pub struct Question {
    pub(crate) sql: Cow<'static, str>,
    pub(crate) cells: Vec<Cell>,
}

/// The rows that answer a question. Each has whole numbers and text alone.
pub type Rows = Vec<Vec<Cell>>;

/// An event as it is kept.
#[derive(Debug, Clone)]
pub struct KeptEvent {
    pub stamp: Stamp,
    /// From then on it is kept only while an open run could take it.
    pub expires: Moment,
    /// JSON text.
    pub payload: String,
}

macro_rules! question {
    ($sql:expr, $($cell:expr),+) => { Question { sql: $sql.into(), cells: vec![$(Cell::from($cell)),+] } };
}

pub(crate) use question;

impl dyn Reader + '_ {
    /// For each topic, its first events from that position on.
    pub fn events(&mut self, wanted: &[(Topic, Position)], most: usize) -> Result<Vec<Vec<Stamp>>> {
        let by_topic = "SELECT topic, position FROM fermata.events WHERE topic = $1 AND position >= $2 ORDER BY position LIMIT $3";
        let by_name = "SELECT topic, position FROM fermata.events WHERE name = $1 AND position >= $2 ORDER BY position LIMIT $3";
        let question = |(topic, first): &(Topic, Position)| match topic.key() {
            Some(_) => question!(by_topic, &*topic.0, first.0, most as i64),
            None => question!(by_name, topic.name(), first.0, most as i64),
        };
        self.read_each(wanted.iter().map(question), to_stamp)
    }

    /// As [`Self::events`], without those that have expired by `now` and that no run could take, but are not deleted yet.
    pub fn list_retained_events(
        &mut self,
        topic: &Topic,
        first: Position,
        now: Moment,
        limit: usize,
    ) -> Result<Vec<Stamp>> {
        let (column, value) =
            if topic.key().is_some() { ("topic", &*topic.0) } else { ("name", topic.name()) };
        let sql = format!(
            "SELECT topic, position FROM fermata.events event WHERE {column} = $1 AND position >= $2 AND (expires >= $3 OR \
             (SELECT 1 FROM fermata.keeps WHERE keeps.name IN (event.topic, event.name, '') AND since <= event.position LIMIT 1) = 1) \
             ORDER BY position LIMIT $4"
        );
        self.read_one(question!(sql, value, first.0, now.epoch_ms(), limit as i64), to_stamp)
    }

    /// The earliest expiry of a stored event, if that is before `now`.
    pub fn find_first_expiry_before(&mut self, now: Moment) -> Result<Option<Moment>> {
        let sql = "SELECT expires FROM fermata.events WHERE expires < $1 ORDER BY expires LIMIT 1";
        Ok(self.read_one(question!(sql, now.epoch_ms()), to_moment)?.pop())
    }

    /// The earliest timer before `end` of a run that can take an event whose name begins with `prefix`.
    pub fn find_first_listener_timer(&mut self, prefix: &str, end: Moment) -> Result<Option<Moment>> {
        let sql = "SELECT at FROM fermata.timers WHERE at < $1 AND run IN (\
                   SELECT run FROM fermata.watchers WHERE topic > $2 AND topic < $3 UNION ALL \
                   SELECT run FROM fermata.keeps WHERE name > $2 AND name < $3) ORDER BY at + 0 LIMIT 1";
        let question = question!(sql, end.epoch_ms(), prefix, &*format!("{prefix}{}", char::MAX));
        Ok(self.read_one(question, to_moment)?.pop())
    }

    /// The last event of this `name`, from `first` on, whose expiry is not among `expiries`.
    pub fn find_last_event_outside(
        &mut self,
        name: &str,
        first: Position,
        expiries: RangeInclusive<Moment>,
    ) -> Result<Option<Position>> {
        let sql = "SELECT position FROM fermata.events WHERE name = $1 AND position >= $2 \
                   AND expires + 0 NOT BETWEEN $3 AND $4 ORDER BY position DESC LIMIT 1";
        let question = question!(sql, name, first.0, expiries.start().epoch_ms(), expiries.end().epoch_ms());
        Ok(self.read_one(question, |row| Position(row[0].number()))?.pop())
    }

    pub fn last_position(&mut self, name: &str) -> Result<Position> {
        let sql = "SELECT position FROM fermata.events WHERE name = $1 ORDER BY position DESC LIMIT 1";
        Ok(Position(self.read_one(question!(sql, name), |row| row[0].number())?.pop().unwrap_or(0)))
    }

    /// The JSON text of each that is still kept.
    pub fn payloads(&mut self, events: &[&Stamp]) -> Result<Vec<Option<String>>> {
        let sql = "SELECT payload FROM fermata.events WHERE name = $1 AND position = $2";
        let questions = events.iter().map(|event| question!(sql, event.topic.name(), event.position.0));
        Ok(self.read_each(questions, |row| row[0].text())?.into_iter().map(|mut rows| rows.pop()).collect())
    }

    /// For each of these, the watchers of its very topic that come after it.
    pub fn watchers(&mut self, after: &[Watcher], most: usize) -> Result<Vec<Vec<Watcher>>> {
        let sql = "SELECT topic, run, seq FROM fermata.watchers WHERE topic = $1 AND (run, seq) > ($2, $3) ORDER BY run, seq LIMIT $4";
        let questions =
            after.iter().map(|it| question!(sql, &*it.topic.0, it.run, i64::from(it.seq), most as i64));
        self.read_each(questions, |row| Watcher {
            topic: Topic(row[0].text()),
            run: row[1].number(),
            seq: row[2].number() as u32,
        })
    }

    pub fn count_watchers(&mut self, topic: &Topic) -> Result<u64> {
        let question = question!("SELECT count(*) FROM fermata.watchers WHERE topic = $1", &*topic.0);
        Ok(self.read_one(question, |row| row[0].number() as u64)?[0])
    }

    /// The names that begin with `prefix`, of events that open runs are watching for or will be.
    pub fn awaited_names(&mut self, prefix: &str) -> Result<Vec<String>> {
        let mut names = Vec::new();
        for sql in [
            "SELECT topic FROM fermata.watchers WHERE topic >= $1 ORDER BY topic LIMIT 1",
            "SELECT name FROM fermata.keeps WHERE name >= $1 ORDER BY name LIMIT 1",
        ] {
            let mut from = prefix.to_owned();
            while let Some(topic) = self.read_one(question!(sql, &*from), |row| Topic(row[0].text()))?.pop()
                && topic.0.starts_with(prefix)
            {
                // The least text that comes after every topic of this name.
                from = format!("{} ", topic.name());
                names.push(topic.name().to_owned());
            }
        }
        Ok(names)
    }

    /// The rest of the name, and the value, of the first marks that begin with `prefix` and have yet to expire.
    pub fn marks_from(&mut self, prefix: &str, now: Moment) -> Result<Vec<(String, String)>> {
        let sql = "SELECT name, value FROM fermata.marks WHERE name > $1 AND name < $2 AND expires + 0 > $3 ORDER BY name LIMIT 10000";
        let marks = self
            .read_one(question!(sql, prefix, &*format!("{prefix}{}", char::MAX), now.epoch_ms()), |row| {
                (row[0].text(), row[1].text())
            })?;
        Ok(marks.into_iter().map(|(name, value)| (name[prefix.len()..].to_owned(), value)).collect())
    }

    /// That version, or else the highest.
    pub fn workflow(&mut self, name: &str, version: Option<u32>) -> Result<Option<Document>> {
        let sql = "SELECT name, version, body FROM fermata.documents WHERE kind = $1 AND name = $2 AND version BETWEEN $3 AND $4 \
                   ORDER BY version DESC LIMIT 1";
        let [least, most] = [0, u32::MAX].map(|end| i64::from(version.unwrap_or(end)));
        Ok(self.read_one(question!(sql, Kind::Workflow.name(), name, least, most), document)?.pop())
    }

    /// In rising order.
    pub fn workflow_versions(&mut self, name: &str) -> Result<Vec<u32>> {
        let sql = "SELECT version FROM fermata.documents WHERE kind = $1 AND name = $2 ORDER BY version";
        self.read_one(question!(sql, Kind::Workflow.name(), name), |row| row[0].number() as u32)
    }

    /// The first `limit` timers after `after` that are not those of waits.
    pub fn list_internal_timers(&mut self, after: Timer, limit: usize) -> Result<Vec<Timer>> {
        let sql = "SELECT at, run, seq FROM fermata.timers WHERE (at, run, seq) > ($1, $2, $3) AND kind IS NULL \
                   ORDER BY at, run, seq LIMIT $4";
        let question = question!(sql, after.at.epoch_ms(), after.run, i64::from(after.seq), limit as i64);
        self.read_one(question, crate::waits::read_timer)
    }

    pub fn count_timers_before(&mut self, moment: Moment) -> Result<u64> {
        let question = question!("SELECT count(*) FROM fermata.timers WHERE at < $1", moment.epoch_ms());
        Ok(self.read_one(question, |row| row[0].number() as u64)?[0])
    }

    pub(crate) fn read_each<T>(
        &mut self,
        questions: impl Iterator<Item = Question>,
        read: fn(&[Cell]) -> T,
    ) -> Result<Vec<Vec<T>>> {
        let questions: Vec<_> = questions.collect();
        let answers = if questions.is_empty() { Vec::new() } else { self.ask(questions)? };
        Ok(answers.iter().map(|rows| rows.iter().map(|row| read(row)).collect()).collect())
    }

    pub(crate) fn read_one<T>(&mut self, question: Question, read: fn(&[Cell]) -> T) -> Result<Vec<T>> {
        Ok(self.read_each([question].into_iter(), read)?.pop().unwrap_or_default())
    }
}

fn to_stamp(row: &[Cell]) -> Stamp {
    Stamp { topic: Topic(row[0].text()), position: Position(row[1].number()) }
}

fn to_moment(row: &[Cell]) -> Moment {
    Moment::from_epoch_ms(row[0].number())
}

pub(crate) fn document(row: &[Cell]) -> Document {
    Document { name: row[0].text(), version: row[1].number() as u32, body: row[2].text() }
}

impl Cell {
    pub(crate) fn number(&self) -> i64 {
        if let Self::Integer(number) = self { *number } else { 0 }
    }

    pub(crate) fn text(&self) -> String {
        if let Self::Text(text) = self { text.clone() } else { String::new() }
    }
}

impl From<i64> for Cell {
    fn from(number: i64) -> Self {
        Self::Integer(number)
    }
}

impl From<&str> for Cell {
    fn from(text: &str) -> Self {
        Self::Text(text.to_owned())
    }
}
