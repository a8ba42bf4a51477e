//! Listing and searching schedules.

use std::future::ready;

use fermata_core::json::{self, Value};
use fermata_core::{Error, Fields};
use fermata_engine::{Collection, Engine, EngineError};
use fermata_time::excerpt;
use futures_util::{Stream, StreamExt, TryStreamExt, stream};

use crate::Caller;
use crate::error::Result;
use crate::request::{Query, listed};
use crate::wire::{stream_json_array, stream_search_results};

const SORT_FIELDS: [&str; 7] =
    ["name", "createTime", "updatedTime", "paused", "cronExpression", "zoneId", "nextRunTime"];

/// Maximum number of schedules of one page that are read concurrently.
const CONCURRENT_READS: usize = 4;

struct ScheduleFilter {
    workflow: Option<String>,
    name: Option<String>,
    free_text: Option<String>,
    is_paused: Option<bool>,
}

struct SortTerm {
    field: &'static str,
    is_descending: bool,
}

pub(super) async fn list_schedules(Caller(engine): Caller, query: Query) -> Result {
    let (filter, sort) = query.read(|query| Some((ScheduleFilter::read(query), read_sort_terms(query))))?;
    if sort.is_empty() {
        return stream_json_array(filter.stream_matches(&engine).map_ok(|schedule| schedule.to_string()))
            .await;
    }
    let names = find_sorted_names(&engine, filter, &sort).await?;
    stream_json_array(stream_by_name(engine, names)).await
}

pub(super) async fn search_schedules(Caller(engine): Caller, query: Query) -> Result {
    let (filter, sort, start, size) = query.read(|query| {
        let (start, size) = (query.count("start").unwrap_or(0), query.count("size").unwrap_or(100));
        Some((ScheduleFilter::read(query), read_sort_terms(query), start as usize, size as usize))
    })?;
    let names = find_sorted_names(&engine, filter, &sort).await?;
    let total = names.len() as u64;
    let page = names.into_iter().skip(start).take(size).collect();
    stream_search_results(total, stream_by_name(engine, page)).await
}

impl ScheduleFilter {
    fn read(query: &mut Fields<'_>) -> Self {
        let [workflow, name, free_text] =
            ["workflowName", "scheduleName", "freeText"].map(|key| query.text(key));
        Self {
            workflow,
            name,
            free_text,
            is_paused: query.get("paused").is_some().then(|| query.flag("paused")),
        }
    }

    fn matches(&self, schedule: &Value) -> bool {
        let contains_text = |value: &Value, text: &Option<String>| {
            text.as_ref().is_none_or(|text| {
                json::to_text(value).to_lowercase().contains(&text.trim_matches('*').to_lowercase())
            })
        };
        self.workflow.as_ref().is_none_or(|workflow| schedule["startWorkflowRequest"]["name"] == *workflow)
            && contains_text(&schedule["name"], &self.name)
            && contains_text(schedule, &self.free_text)
            && self.is_paused.is_none_or(|is_paused| schedule["paused"] == is_paused)
    }

    fn stream_matches(self, engine: &Engine) -> impl Stream<Item = fermata_engine::Result<Value>> + use<> {
        engine
            .stream_documents(Collection::Schedules, 0)
            .try_filter(move |schedule| ready(self.matches(schedule)))
    }
}

fn read_sort_terms(query: &mut Fields<'_>) -> Vec<SortTerm> {
    let parse_term = |term: &str| {
        let (field, direction) = term.split_once(':').unwrap_or((term, "ASC"));
        let field = SORT_FIELDS.into_iter().find(|known| *known == field).ok_or_else(|| {
            format!("there is no field `{}`; use {}", excerpt(field), SORT_FIELDS.join(", "))
        })?;
        match &*direction.trim().to_ascii_uppercase() {
            "ASC" => Ok(SortTerm { field, is_descending: false }),
            "DESC" => Ok(SortTerm { field, is_descending: true }),
            _ => Err(format!("`{}` is not a direction; use ASC or DESC", excerpt(direction))),
        }
    };
    let terms = listed(query, "sort");
    terms
        .iter()
        .filter_map(|term| parse_term(term).map_err(|cause| query.refuse("sort", cause)).ok())
        .collect()
}

/// Keeps only the name and the sort keys of each match in memory.
async fn find_sorted_names(
    engine: &Engine,
    filter: ScheduleFilter,
    sort: &[SortTerm],
) -> Result<Vec<String>> {
    let to_row = |schedule: Value| {
        let values = sort.iter().map(|term| &schedule[term.field]);
        let keys: Vec<_> = values.map(|value| (value.as_i64(), json::to_text(value).into_owned())).collect();
        (json::to_text(&schedule["name"]).into_owned(), keys)
    };
    let mut rows: Vec<_> = filter.stream_matches(engine).map_ok(to_row).try_collect().await?;
    for (index, term) in sort.iter().enumerate().rev() {
        rows.sort_by(
            |(_, a), (_, b)| {
                if term.is_descending { b[index].cmp(&a[index]) } else { a[index].cmp(&b[index]) }
            },
        );
    }
    Ok(rows.into_iter().map(|(name, _)| name).collect())
}

/// Streams the JSON text of each schedule in `names` that still exists.
fn stream_by_name(engine: Engine, names: Vec<String>) -> impl Stream<Item = fermata_engine::Result<String>> {
    let reads = stream::iter(names).map(move |name| {
        let engine = engine.clone();
        async move { engine.schedule(name).await.map(|schedule| schedule.to_string()) }
    });
    reads
        .buffered(CONCURRENT_READS)
        .filter(|result| ready(!matches!(result, Err(EngineError::Core(Error::NotFound(_))))))
}
