//! Saving and reading schedules. A change of timing arms the first firing of a new generation.

use std::time::Duration;

use fermata_core::json::{Value, json};
use fermata_core::{Launch, Schedule, ScheduleDocument};
use fermata_store::{Document, Edit, Kind, Reader};
use fermata_time::Moment;

use crate::command::Edits;
use crate::documents::{existing, parse, put, settings};
use crate::{Engine, Result, Tagged};

/// The switch that stops every schedule.
pub(crate) const ALL_SCHEDULES: &str = "schedules";

impl Engine {
    /// Creates or replaces a schedule, and gives it as it is then shown.
    pub async fn save_schedule(&self, mut value: Value) -> Result<Value> {
        let name = Schedule::read(&mut value)?.name;
        if let Some(definition) = Launch::from_value(value["startWorkflowRequest"].clone())?.definition {
            self.compile(definition, None).await?;
        }
        let saved = name.clone();
        self.edit(move |reader, now| {
            let previous = reader.documents(Kind::Schedule, Some(&name))?.first().map(parse).transpose()?;
            let previous = previous.map(ScheduleDocument);
            let mut document = ScheduleDocument(value);
            document.resolve_zones(previous.as_ref(), &settings(reader)?.zone);
            replace_schedule(document, previous.as_ref(), now)
        })
        .await?;
        self.schedule(saved).await
    }

    pub async fn pause_schedule(&self, name: String, is_paused: bool, reason: Option<String>) -> Result<()> {
        self.edit(move |reader, now| {
            let previous = ScheduleDocument(parse(&existing(reader, Kind::Schedule, &name)?)?);
            let mut document = previous.clone();
            document.0["paused"] = json!(is_paused);
            document.0["pausedReason"] = json!(reason);
            replace_schedule(document, Some(&previous), now)
        })
        .await
    }

    pub async fn pause_all_schedules(&self, is_paused: bool) -> Result<()> {
        let switch = Document { name: ALL_SCHEDULES.to_owned(), version: 0, body: "null".to_owned() };
        self.edit(move |_, _| {
            Ok(vec![if is_paused { Edit::Put } else { Edit::Delete }(Kind::Switch, switch)])
        })
        .await
    }

    pub async fn delete_schedule(&self, name: String) -> Result<()> {
        self.edit(move |reader, _| {
            let documents = reader.documents(Kind::Schedule, Some(&name))?.into_iter();
            Ok(documents
                .flat_map(|it| [Tagged::Schedule.untag(&name), Edit::Delete(Kind::Schedule, it)])
                .collect::<Vec<_>>())
        })
        .await
    }

    pub async fn schedule(&self, name: String) -> Result<Value> {
        self.read(move |reader, _| {
            let (value, now) = (parse(&existing(reader, Kind::Schedule, &name)?)?, reader.state()?.now);
            shown(value, Tagged::Schedule.tags(reader, &name)?.into(), now)
        })
        .await
    }
}

/// Converts stored schedules to the values that users see.
pub(crate) fn format_schedules(reader: &mut dyn Reader, documents: &[Document]) -> Result<Vec<Value>> {
    let (mut tags, now) = (Tagged::Schedule.read_tags_of(reader, documents)?, reader.state()?.now);
    let format = |it: &Document| shown(parse(it)?, tags.remove(&it.name).unwrap_or_else(|| json!([])), now);
    documents.iter().map(format).collect()
}

/// Saves `document` in place of `previous`, unless that would change nothing.
fn replace_schedule(
    mut document: ScheduleDocument,
    previous: Option<&ScheduleDocument>,
    now: Moment,
) -> Result<Edits> {
    if previous.is_some_and(|previous| previous.is_equivalent(&document)) {
        return Ok(Edits::default());
    }
    if document.succeed(previous, now) {
        let name = Schedule::read(&mut document.0)?.name;
        return Ok(vec![put(Kind::Schedule, name, document.0)].into());
    }
    arm_schedule(document, previous, now)
}

/// Saves `document` with a new generation, and arms the first firing of that.
fn arm_schedule(
    mut document: ScheduleDocument,
    previous: Option<&ScheduleDocument>,
    now: Moment,
) -> Result<Edits> {
    let schedule = Schedule::read(&mut document.0)?;
    let generation = fastrand::u64(..).to_string();
    document.start_generation(&generation, previous, now);
    // A new schedule that catches up does so from its start.
    let after = schedule
        .from
        .filter(|_| previous.is_none() && schedule.catches_up)
        .map_or(now, |from| from.saturating_sub(Duration::from_millis(1)));
    let first = schedule.next_after(after).filter(|_| !schedule.is_paused);
    Ok(Edits {
        documents: vec![put(Kind::Schedule, &schedule.name, document.0)],
        errands: first.iter().map(|firing| firing.errand(&generation)).collect(),
    })
}

/// Arms every schedule again from `now`, after the clock has gone back.
pub(crate) fn rearm_schedules(reader: &mut dyn Reader, now: Moment) -> Result<Edits> {
    let mut edits = Edits::default();
    for stored in reader.documents(Kind::Schedule, None)? {
        // A damaged schedule must not stop the repair of the others.
        let Ok(previous) = parse(&stored).map(ScheduleDocument) else { continue };
        let Ok(Edits { documents, errands }) = arm_schedule(previous.clone(), Some(&previous), now) else {
            continue;
        };
        edits.documents.extend(documents);
        edits.errands.extend(errands);
    }
    Ok(edits)
}

fn shown(mut value: Value, tags: Value, now: Moment) -> Result<Value> {
    let schedule = Schedule::read(&mut value)?;
    value["nextRunTime"] =
        json!(schedule.next_after(now).filter(|_| !schedule.is_paused).map(|firing| firing.at));
    value["tags"] = tags;
    Ok(ScheduleDocument(value).to_public())
}
