//! What an operator does to one run.

use fermata_api::{Result, run_id};
use fermata_core::{Input, Rerun};
use fermata_engine::{EngineError, Extent};
use maud::html;

use crate::page::Page;
use crate::parts::hidden;
use crate::reply::{Done, View};

pub async fn confirm(page: Page) -> Result<View> {
    let id = run_id(page.get("id"))?;
    let from = page.read(|fields| Some(fields.count("from")))?;
    let (title, verb, class, fields) = match (page.get("action"), from) {
        ("terminate", _) => (
            "Terminate this run?".to_owned(),
            "Terminate",
            "danger",
            html! {
                p { "Its open steps are cancelled, and its sub-workflows end too." }
                label { "Reason" input name="reason" autofocus; }
            },
        ),
        ("rerun", Some(seq)) => {
            let (run, task) = page
                .engine
                .task(page.engine.run(id, fermata_engine::Extent::Status).await?.task_id(seq))
                .await?;
            (
                format!("Rerun from {}?", task.reference(&run.plan)),
                "Rerun",
                "danger",
                html! {
                    (hidden("from", seq))
                    p { "That step and all that follow from it happen again, and their waits get new moments. Other branches keep their work." }
                },
            )
        }
        ("rerun", None) => {
            page.engine.run(id, Extent::Status).await?;
            (
                "Rerun from the start?".to_owned(),
                "Rerun",
                "danger",
                html! {
                    p { "Every step is forgotten, and happens again. To rerun from a later step, open that step." }
                },
            )
        }
        _ => return Err(no_such_action()),
    };
    View::new(verb, page.panel(&title, fields, verb, class))
}

pub async fn perform(page: Page) -> Result<Done> {
    let (id, engine) = (run_id(page.get("id"))?, &page.engine);
    let terminate = Input::Terminate { reason: page.given("reason"), starts_failure_workflow: false };
    let news = match page.get("action") {
        "pause" => engine.apply(id, Input::Pause).await.map(|_| "The run is paused."),
        "resume" => engine.apply(id, Input::Resume).await.map(|_| "The run goes on."),
        "terminate" => engine.apply(id, terminate).await.map(|_| "The run is terminated."),
        "retry" => engine.retry(id, true).await.map(|()| "The unsuccessful steps are being tried again."),
        "rerun" => {
            let run = engine.run(id, fermata_engine::Extent::Status).await?;
            let from = page.read(|fields| Some(fields.count("from")))?.map(|seq| run.task_id(seq));
            engine.rerun(id, from, Rerun::default()).await.map(|()| "The run has begun again.")
        }
        _ => return Err(no_such_action()),
    };
    Done::go(format!("/runs/{id}"), news?)
}

fn no_such_action() -> fermata_api::ApiError {
    EngineError::not_found("A run has no such page".to_owned()).into()
}
