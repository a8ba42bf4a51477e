//! The banner of a virtual clock.

use fermata_api::{ApiError, Result};
use fermata_engine::{Goal, WaitFilter};
use fermata_time::Moment;
use maud::{Html, html};

use crate::page::Page;
use crate::reply::Done;

pub fn banner(page: &Page) -> Html {
    let controls = html! {
        input name="to" aria-label="A duration or a moment to move to" placeholder="3 days, or a date" size="14";
        button.small { "Move" }
        @for (by, label) in [("1h", "+1 hour"), ("1d", "+1 day")] { button.small name="by" value=(by) { (label) } }
        button.small name="next" value="wake" { "Next wake" }
    };
    html! {
        aside.clock aria-label="The virtual clock" {
            span #clock data-live { strong { "Virtual clock" } " " (page.time(page.now)) }
            (page.form("/clock", controls))
        }
    }
}

pub async fn advance(page: Page) -> Result<Done> {
    let to = match page.given("next") {
        None => page.moment("by")?.map_or_else(|| page.moment("to"), |to| Ok(Some(to)))?,
        Some(_) => {
            let first = page
                .engine
                .waits(WaitFilter { to: Some(Moment::MAX), ..WaitFilter::ALL }, None, 1)
                .await?
                .results;
            let wake_at = first.first().and_then(|found| found.item().task?.wait?.wake_at);
            Some(wake_at.ok_or_else(|| ApiError::invalid("clock", "no wait has a moment to move to"))?)
        }
    };
    let to = to.ok_or_else(|| ApiError::invalid("to", "give a duration, such as 3 days, or a moment"))?;
    let now = page.engine.advance_clock(Goal::To(to)).await?;
    Done::stay("/", format!("The clock now shows {}.", page.zone.show(now)))
}
