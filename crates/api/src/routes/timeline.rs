//! `/api/workflow/{id}/timeline`.

use fermata_core::Beat;
use fermata_engine::Extent;
use serde::Serialize;

use crate::Caller;
use crate::error::Result;
use crate::request::{Path, run_id};
use crate::wire::{RunView, json_reply};

#[derive(Serialize)]
struct Timeline<'a> {
    run: RunView<'a>,
    steps: Vec<Beat>,
}

/// Returns a run and its steps from a single read, so that both show the same state.
pub(super) async fn get_timeline(Caller(engine): Caller, Path(id): Path<String>) -> Result {
    let run = engine.run(run_id(&id)?, Extent::Headers).await?;
    let steps = run.tasks().map(|task| Beat::of(&run, task)).collect();
    Ok(json_reply(&Timeline { run: RunView::of(&run), steps }))
}
