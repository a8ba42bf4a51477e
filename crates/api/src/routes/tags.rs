//! Tags, which have the same routes on whatever they are on.

use fermata_engine::{TagChange, Tagged};

use crate::Caller;
use crate::body::Body;
use crate::error::Result;
use crate::request::Path;
use crate::wire::{empty_reply, json_reply};

pub(super) async fn show(on: Tagged, Caller(engine): Caller, Path(name): Path<String>) -> Result {
    Ok(json_reply(&engine.tags(on, name).await?))
}

pub(super) async fn change(
    on: Tagged,
    change: TagChange,
    Caller(engine): Caller,
    Path(name): Path<String>,
    body: Body,
) -> Result {
    engine.change_tags(on, name, change, body.list()?).await?;
    Ok(empty_reply())
}
