//! ADJUST_DATE: moves a date by months and days, for a WAIT to wait until.

use fermata_time::{Adjusted, Adjustment, adjust_date, parse_time_of_day};

use super::TaskType;
use super::time_inputs::{self, Fault, TimeInputs};
use crate::decide::{Halt, Turn};
use crate::definition::Draft;
use crate::json::{self, json};
use crate::{Json, Seq};

#[derive(Debug)]
struct AdjustDate {
    expressions: Vec<(&'static str, String)>,
}

task_type!("ADJUST_DATE", Instant, compile);

fn compile(draft: &mut Draft<'_, '_>) -> Box<dyn TaskType> {
    let is_given = |key| json::given(&draft.inputs, key).is_some();
    if !is_given("date") {
        draft.require_input("date");
    }
    if !["days", "months", "at", "businessDays"].into_iter().any(is_given) {
        draft.require_input("days");
    }
    draft.warn_of_misspellings(&[
        "date",
        "days",
        "months",
        "at",
        "businessDays",
        "businessCalendar",
        "timeZone",
    ]);
    let typed = draft.typed();
    TimeInputs::check(draft, &typed, read);
    draft.check_typed_amount(&typed, "days");
    draft.check_typed_amount(&typed, "businessDays");
    Box::new(AdjustDate {
        expressions: time_inputs::expressions(
            &typed,
            &["date", "days", "months", "at", "businessDays", "businessCalendar"],
        ),
    })
}

impl TaskType for AdjustDate {
    fn remark(&self, task: &crate::Task) -> Option<String> {
        Some(format!("gave {}", task.output.value()["date"].as_str()?))
    }

    fn begin(&self, turn: &mut Turn<'_>, seq: Seq) -> Result<(), Halt> {
        let input = turn.task(seq).input.object();
        time_inputs::require_resolved(&self.expressions, input)?;
        let adjusted =
            TimeInputs::read(turn, input, read)?.ok_or_else(|| Halt::terminal("`date` is required"))?;
        turn.set_output(seq, Json::unlimited(&json!({ "date": adjusted.to_string() })));
        turn.complete(seq);
        Ok(())
    }
}

fn read(inputs: &TimeInputs<'_>) -> Result<Option<Adjusted>, Fault> {
    let whole = |key| inputs.convert(key, "a whole number", json::to_whole).map(Option::unwrap_or_default);
    let at = inputs.text("at").map(|at| parse_time_of_day(&at)).transpose().map_err(Fault::at("at"))?;
    let (days, open_days, most) = (whole("days")?, whole("businessDays")?, inputs.limits.max_adjust_days);
    for (key, count) in [("days", days), ("businessDays", open_days)] {
        if !(-most..=most).contains(&count) {
            return Err(Fault::at(key)(format!(
                "`{key}` is {count}, which is over the limit of {most} days either way"
            )));
        }
    }
    if inputs.will_have("businessDays") && !inputs.will_have("businessCalendar") {
        return Err(Fault::at("businessDays")(
            "`businessDays` needs a `businessCalendar` that says which days are open",
        ));
    }
    let business_days = inputs.calendar()?.map(|calendar| (open_days, calendar));
    let by = Adjustment { months: whole("months")?, days, business_days, at };
    inputs.in_place(|place| {
        if at.is_some() && place.require_zone && !place.zone_is_chosen {
            return Err(Fault::at("at")(
                "This workspace requires a time of day to name its zone; set `timeZone`",
            ));
        }
        inputs.text("date").map(|date| adjust_date(&date, by, place)).transpose().map_err(Fault::at("date"))
    })
}
