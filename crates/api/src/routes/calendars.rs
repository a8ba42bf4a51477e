//! `/api/calendars`.

use fermata_core::json::json;
use fermata_engine::Collection;

use crate::Caller;
use crate::body::Body;
use crate::error::Result;
use crate::request::Path;
use crate::wire::{empty_reply, json_reply, stream_json_array};

pub(super) async fn save(Caller(engine): Caller, Path(name): Path<String>, body: Body) -> Result {
    let mut calendar = body.value()?;
    calendar.as_object_mut().map(|fields| fields.insert("name".to_owned(), name.into()));
    Ok(json_reply(&engine.save_calendar(calendar).await?))
}

pub(super) async fn import_holidays(Caller(engine): Caller, Path(name): Path<String>, body: Body) -> Result {
    let holidays = engine.import_holidays(name, body.lossy_text()).await?;
    let [first, last] = [holidays.days.first(), holidays.days.last()].map(|day| day.map(ToString::to_string));
    Ok(json_reply(
        &json!({ "holidays": holidays.days.len(), "first": first, "last": last, "skipped": holidays.skipped }),
    ))
}

pub(super) async fn list(Caller(engine): Caller) -> Result {
    stream_json_array(engine.stream_document_texts(Collection::Calendars)).await
}

pub(super) async fn show(Caller(engine): Caller, Path(name): Path<String>) -> Result {
    Ok(json_reply(&engine.calendar(name).await?))
}

pub(super) async fn delete(Caller(engine): Caller, Path(name): Path<String>) -> Result {
    engine.delete_calendar(name).await?;
    Ok(empty_reply())
}
