//! Reading and writing what users save under a name.

mod startup;

use fermata_core::Settings;
use fermata_core::json::{self, Value};
use fermata_store::{Document, Edit, Kind, Reader};
use fermata_time::excerpt;

use crate::{EngineError, Result};

/// The name of the document of `Kind::Settings` that users edit.
pub(crate) const WORKSPACE_SETTINGS: &str = "workspace";

pub(crate) fn signing_key(reader: &mut dyn Reader) -> Result<Option<String>> {
    Ok(reader.documents(Kind::Key, Some(crate::links::SIGNING_KEY))?.pop().map(|key| key.body))
}

pub(crate) fn settings(reader: &mut dyn Reader) -> Result<Settings> {
    match reader.documents(Kind::Settings, Some(WORKSPACE_SETTINGS))?.first() {
        Some(document) => Settings::from_stored(parse(document)?).map_err(EngineError::internal),
        None => Ok(Settings::default()),
    }
}

pub(crate) fn all(reader: &mut dyn Reader, kind: Kind) -> Result<Vec<Value>> {
    reader.documents(kind, None)?.iter().map(parse).collect()
}

/// The one document of a kind that has no versions.
pub(crate) fn existing(reader: &mut dyn Reader, kind: Kind, name: &str) -> Result<Document> {
    let (document, name) = (reader.documents(kind, Some(name))?.pop(), excerpt(name));
    document.ok_or_else(|| {
        EngineError::not_found(match kind {
            Kind::TaskDef => format!("No such taskType found by name: {name}"),
            Kind::Handler => format!("EventHandler with name {name} not found!"),
            Kind::Calendar => format!("There is no calendar `{name}`"),
            Kind::Schedule => format!("Schedule '{name}' not found"),
            _ => format!("No such variable found by name: {name}"),
        })
    })
}

pub(crate) fn put(kind: Kind, name: impl Into<String>, body: impl ToString) -> Edit {
    Edit::Put(kind, Document { name: name.into(), version: 0, body: body.to_string() })
}

pub(crate) fn parse(document: &Document) -> Result<Value> {
    json::parse_trusted(document.body.as_bytes()).map_err(|error| {
        EngineError::Internal(format!("The stored document `{}` is damaged: {error}", document.name))
    })
}
