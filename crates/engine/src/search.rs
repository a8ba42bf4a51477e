//! Answers a search from cohorts and listings, and reads runs only for what those cannot settle.

use std::cmp::Ordering;
use std::collections::BTreeMap;
use std::iter::once;
use std::sync::Arc;

use fermata_core::search::{Column, Condition, Item, Query, Scalar, Subject, Traits};
use fermata_core::{RunId, RunKey, Seq, TaskId};
use fermata_store::{Range, Reader, Selection};
use futures_util::stream::{self, BoxStream, StreamExt};

use crate::caches::Caches;
use crate::command::Command;
use crate::found::{BATCH_BYTES, Found, load_page, load_prefix, open, open_within};
use crate::{Engine, Extent, Result};

/// Up to this many matches are found and then sorted. More are taken in order from an index.
const NARROW: u64 = 5_000;

/// A list of values is looked up one by one, in each cohort, unless that would take more lookups than this.
const MOST_LOOKUPS: usize = 1_000;

const RUNS_PER_READ: usize = 1_000;

pub struct Page {
    pub total: u64,
    pub results: Vec<Found>,
}

/// A match, with what it takes to put it in its place.
struct Ranked {
    values: Vec<Scalar<'static>>,
    tie: (i64, RunKey, Seq),
}

impl Engine {
    /// Runs are loaded to `extent`, and tasks with their outputs.
    pub async fn search(&self, query: Query, start: usize, size: usize, extent: Extent) -> Result<Page> {
        let load = move |reader: &mut dyn Reader, caches: &Caches, page: &[_]| {
            load_page(reader, caches, page, extent)
        };
        let (total, results) = self.find(query, start..start.saturating_add(size), true, load).await?;
        Ok(Page { total, results })
    }

    /// Returns the total, and the page as a stream that holds only one batch in memory. The first batch comes from
    /// the same read as the search, and each later one shows its runs as they are by then.
    pub async fn stream_search(
        &self,
        query: Query,
        start: usize,
        size: usize,
        extent: Extent,
    ) -> Result<(u64, BoxStream<'static, Result<Found>>)> {
        let load = move |reader: &mut dyn Reader, caches: &Caches, page: &[_]| {
            let (results, entry_count) = load_prefix(reader, caches, page, extent, BATCH_BYTES)?;
            Ok((results, page[entry_count..].to_vec()))
        };
        let (total, (results, rest)) =
            self.find(query, start..start.saturating_add(size), true, load).await?;
        Ok((total, stream::iter(results).map(Ok).chain(self.stream_found(rest, extent)).boxed()))
    }

    /// Without the total, which can cost more than the page.
    pub(crate) async fn first_matches(&self, query: Query, start: usize, size: usize) -> Result<Vec<Found>> {
        let load = |reader: &mut dyn Reader, caches: &Caches, page: &[_]| {
            load_page(reader, caches, page, Extent::Status)
        };
        Ok(self.find(query, start..start + size, false, load).await?.1)
    }

    /// Returns the total, and what `load` makes of the page's entries within the same read.
    async fn find<T: Send + 'static>(
        &self,
        mut query: Query,
        wanted: std::ops::Range<usize>,
        is_counted: bool,
        load: impl Fn(&mut dyn Reader, &Caches, &[(RunKey, Seq)]) -> Result<T> + Copy + Send + 'static,
    ) -> Result<(u64, T)> {
        query.hides_links = self.key().is_some_and(|key| key.role == crate::Role::Reader);
        // Searches that read every run take turns, so that they cannot keep all other reads waiting.
        let _turn = if query.is_indexed() { None } else { Some(self.shared.scans.acquire().await) };
        let (query, _searching) = (Arc::new(query), Arc::clone(&self.shared.searches));
        loop {
            let (query, wanted) = (Arc::clone(&query), wanted.clone());
            let page = self.read(move |reader, caches| {
                let search = Search {
                    reader,
                    caches,
                    query: &query,
                    wanted: wanted.end,
                    is_counted,
                    total: 0,
                    best: Vec::new(),
                };
                search.page_from(wanted.start, load)
            });
            match page.await? {
                Some(page) => return Ok(page),
                None => self.ask(Command::FileBacklog).await?,
            }
        }
    }

    /// How many there are with each combination of these fields, which must be among those that cohorts fix.
    pub async fn census(
        &self,
        subject: Subject,
        fields: [&'static str; 2],
    ) -> Result<BTreeMap<[String; 2], u64>> {
        let mut counts = BTreeMap::new();
        for (_, traits, size) in self.read(move |reader, _| Ok(reader.cohorts(subject)?)).await? {
            let traits = Traits::parse(subject, &traits);
            let value = |name| traits.get(subject.field(name).ok()?).cloned()?.into_text();
            *counts.entry(fields.map(|name| value(name).unwrap_or_default())).or_default() += size;
        }
        Ok(counts)
    }
}

/// The runs that the query names by their ids, which need no index.
fn named_runs(query: &Query) -> Option<Vec<RunKey>> {
    let own_id = if query.subject == Subject::Firings { "executionId" } else { "workflowId" };
    let is_by_id = |condition: &&Condition| [own_id, "taskId"].contains(&condition.field.name);
    let ids = query
        .conditions
        .iter()
        .filter(is_by_id)
        .find_map(Condition::ranges)?
        .into_iter()
        .filter_map(|(id, _)| id.into_text());
    let mut keys: Vec<_> = ids
        .filter_map(|id| RunId::parse(&id).or(TaskId::parse(&id).map(|task| task.run)))
        .map(|run| run.key)
        .collect();
    keys.sort_unstable();
    keys.dedup();
    Some(keys)
}

struct Search<'a> {
    reader: &'a mut dyn Reader,
    caches: &'a Caches,
    query: &'a Query,
    wanted: usize,
    is_counted: bool,
    total: u64,
    best: Vec<Ranked>,
}

/// A selection whose hits all match, and come in the right order.
struct Direct {
    selection: Selection,
    cohort_size: u64,
    /// For each term of the sort, the cohort's value; or nothing for the term that the selection orders by.
    fixed: Vec<Option<Scalar<'static>>>,
}

impl Search<'_> {
    /// Nothing if the listings are behind the runs.
    fn page_from<T>(
        mut self,
        start: usize,
        load: impl Fn(&mut dyn Reader, &Caches, &[(RunKey, Seq)]) -> Result<T>,
    ) -> Result<Option<(u64, T)>> {
        match named_runs(self.query) {
            Some(keys) => self.examine(keys.into_iter().map(|key| (key, None)).collect())?,
            None if self.reader.backlog()? > 0 => return Ok(None),
            None => self.go_through_cohorts()?,
        }
        self.keep_best();
        let page: Vec<_> = self.best.iter().skip(start).map(|ranked| (ranked.tie.1, ranked.tie.2)).collect();
        Ok(Some((self.total, load(self.reader, self.caches, &page)?)))
    }

    fn go_through_cohorts(&mut self) -> Result<()> {
        let (query, mut direct) = (self.query, Vec::new());
        for (cohort, traits, cohort_size) in self.reader.cohorts(query.subject)? {
            let traits = Traits::parse(query.subject, &traits);
            if query.conditions.iter().any(|it| traits.get(it.field).is_some_and(|value| !it.holds(value))) {
                continue;
            }
            let (lookups, are_enough) =
                lookups(query.conditions.iter().filter(|it| traits.get(it.field).is_none()));
            let order = match query
                .sort
                .iter()
                .filter(|term| traits.get(term.field).is_none())
                .collect::<Vec<_>>()[..]
            {
                [] => Some(Column::Started),
                [term] => term.field.column.filter(|_| term.is_descending == query.are_ties_descending()),
                _ => None,
            };
            let selections = lookups.into_iter().map(|ranges| Selection {
                cohort,
                is_of_tasks: query.subject == Subject::Tasks,
                is_narrow: false,
                ranges,
                order: order.unwrap_or(Column::Started),
                is_descending: query.are_ties_descending(),
                limit: u64::MAX,
            });
            if are_enough && order.is_some() && query.free_text.is_none() {
                let fixed: Vec<_> = query.sort.iter().map(|term| traits.get(term.field).cloned()).collect();
                direct.extend(selections.map(|selection| Direct {
                    selection,
                    cohort_size,
                    fixed: fixed.clone(),
                }));
            } else {
                let selections: Vec<_> =
                    selections.map(|it| Selection { is_narrow: !it.ranges.is_empty(), ..it }).collect();
                let hits = self.reader.select(&selections)?.into_iter().flatten();
                self.examine(hits.map(|hit| (hit.run, Some(hit.seq))).collect())?;
            }
        }
        self.take_directly(direct)
    }

    fn take_directly(&mut self, mut direct: Vec<Direct>) -> Result<()> {
        let ranged: Vec<_> = direct
            .iter()
            .filter(|it| !it.selection.ranges.is_empty())
            .map(|it| Selection { limit: NARROW, ..it.selection.clone() })
            .collect();
        let mut counts = self.reader.count(&ranged)?.into_iter();
        for Direct { selection, cohort_size, .. } in &mut direct {
            let count = match (!selection.ranges.is_empty()).then(|| counts.next()).flatten() {
                None => *cohort_size,
                Some(NARROW) if self.is_counted => self.count_many(selection, *cohort_size)?,
                Some(count) => count,
            };
            self.total += count;
            selection.is_narrow =
                count < NARROW && selection.ranges.iter().any(|range| range.column != selection.order);
            selection.limit = if count < NARROW { count } else { u64::MAX }.min(self.wanted as u64);
        }
        direct.retain(|it| it.selection.limit > 0);
        // A few at a time, so that a deep page over many cohorts does not hold them all.
        for some in direct.chunks(64) {
            let selections: Vec<_> = some.iter().map(|it| it.selection.clone()).collect();
            for (Direct { fixed, .. }, hits) in some.iter().zip(self.reader.select(&selections)?) {
                self.best.extend(
                    hits.into_iter().map(|hit| Ranked {
                        values: fixed
                            .iter()
                            .map(|value| value.clone().unwrap_or_else(|| hit.value.clone()))
                            .collect(),
                        tie: (hit.started, hit.run, hit.seq),
                    }),
                );
            }
            self.keep_best();
        }
        Ok(())
    }

    /// A range of time often takes in nearly everything, and then what it leaves out is quicker to count.
    fn count_many(&mut self, selection: &Selection, cohort_size: u64) -> Result<u64> {
        if let [Range { column, least: Scalar::Number(least), most: Scalar::Number(most) }] =
            selection.ranges[..]
        {
            let outside = [
                least.checked_sub(1).map(|end| (i64::MIN, end)),
                most.checked_add(1).map(|start| (start, i64::MAX)),
            ];
            let range =
                |(least, most): (i64, i64)| vec![Range { column, least: least.into(), most: most.into() }];
            let outside: Vec<_> = outside
                .into_iter()
                .flatten()
                .map(|ends| Selection { ranges: range(ends), limit: NARROW, ..selection.clone() })
                .collect();
            let left_out: u64 = self.reader.count(&outside)?.iter().sum();
            if left_out < NARROW {
                return Ok(cohort_size - left_out);
            }
        }
        Ok(self.reader.count(std::slice::from_ref(selection))?.iter().sum())
    }

    /// Reads each of these, or with no seq each item of that run, to see whether it matches.
    fn examine(&mut self, mut candidates: Vec<(RunKey, Option<Seq>)>) -> Result<()> {
        candidates.sort_unstable();
        let by_run: Vec<_> = candidates.chunk_by(|a, b| a.0 == b.0).collect();
        for some in by_run.chunks(RUNS_PER_READ) {
            for (key, head) in
                self.reader.heads(&some.iter().map(|of_run| of_run[0].0).collect::<Vec<_>>())?
            {
                let of_run = some[some.partition_point(|of_run| of_run[0].0 < key)];
                if self.query.subject == Subject::Tasks {
                    self.examine_tasks(key, &head, of_run.iter().map(|(_, seq)| *seq).collect())?;
                } else {
                    let extent = if self.query.reads_payloads() { Extent::Outline } else { Extent::Status };
                    if let Some(run) = open(self.reader, self.caches, key, &head, once(extent))? {
                        self.rank_if_matching(Item { run: &run, task: None })?;
                    }
                }
            }
            if self.best.len() / 2 > self.wanted {
                self.keep_best();
            }
        }
        Ok(())
    }

    /// Examines the tasks `seqs` of one run, or all of its tasks, with few of their payloads in memory at once.
    fn examine_tasks(&mut self, key: RunKey, head: &[u8], seqs: Option<Vec<Seq>>) -> Result<()> {
        let reads_payloads = self.query.reads_payloads();
        let seqs = match seqs {
            Some(seqs) => seqs,
            None => {
                let all_tasks = once(Extent::Tasks(1, Seq::MAX));
                let Some(run) = open(self.reader, self.caches, key, head, all_tasks)? else {
                    return Ok(());
                };
                if !reads_payloads || run.tasks().all(|task| !task.is_partial) {
                    return run
                        .tasks()
                        .try_for_each(|task| self.rank_if_matching(Item { run: &run, task: Some(task) }));
                }
                run.tasks().map(|task| task.seq).collect()
            }
        };
        let mut remaining_seqs = seqs.into_iter().peekable();
        while remaining_seqs.peek().is_some() {
            let mut loaded_seqs = Vec::new();
            let extents = remaining_seqs.by_ref().inspect(|seq| loaded_seqs.push(*seq));
            let extents =
                extents.map(|seq| if reads_payloads { Extent::Task(seq) } else { Extent::Tasks(seq, seq) });
            let Some(run) = open_within(self.reader, self.caches, key, head, extents, BATCH_BYTES)? else {
                break;
            };
            for task in loaded_seqs.into_iter().filter_map(|seq| run.task(seq)) {
                self.rank_if_matching(Item { run: &run, task: Some(task) })?;
            }
        }
        Ok(())
    }

    fn rank_if_matching(&mut self, item: Item<'_>) -> Result<()> {
        let query = self.query;
        if query.matches(item) {
            let started = query.subject.field("startTime").map_err(crate::EngineError::Internal)?;
            self.total += 1;
            self.best.push(Ranked {
                values: query.sort.iter().map(|term| query.read(term.field, item).into_owned()).collect(),
                tie: (
                    started.read(item).number().unwrap_or(0),
                    item.run.id.key,
                    item.task.map_or(0, |task| task.seq),
                ),
            });
        }
        Ok(())
    }

    fn keep_best(&mut self) {
        let turned =
            |ordering: Ordering, is_descending| if is_descending { ordering.reverse() } else { ordering };
        let (sort, are_ties_descending) = (&self.query.sort, self.query.are_ties_descending());
        self.best.sort_by(|a, b| {
            let mut by_terms = sort
                .iter()
                .zip(a.values.iter().zip(&b.values))
                .map(|(term, (a, b))| turned(a.cmp(b), term.is_descending));
            by_terms
                .find(|ordering| ordering.is_ne())
                .unwrap_or_else(|| turned(a.tie.cmp(&b.tie), are_ties_descending))
        });
        self.best.truncate(self.wanted);
    }
}

/// The lookups that between them find all that satisfies the conditions, and whether they find nothing else.
fn lookups<'a>(conditions: impl Iterator<Item = &'a Condition>) -> (Vec<Vec<Range>>, bool) {
    let (mut lookups, mut are_enough) = (vec![Vec::<Range>::new()], true);
    for condition in conditions {
        let usable = condition
            .field
            .column
            .zip(condition.ranges())
            .filter(|(_, ranges)| ranges.len() * lookups.len() <= MOST_LOOKUPS);
        let Some((column, ranges)) = usable else {
            are_enough = false;
            continue;
        };
        let narrow = |lookup: &Vec<Range>, (least, most): &(Scalar<'static>, Scalar<'static>)| {
            let (mut same, others): (Vec<_>, Vec<_>) =
                lookup.iter().cloned().partition(|range| range.column == column);
            let (least, most) = match same.pop() {
                Some(earlier) => (earlier.least.max(least.clone()), earlier.most.min(most.clone())),
                None => (least.clone(), most.clone()),
            };
            (least <= most).then(|| [others, vec![Range { column, least, most }]].concat())
        };
        lookups = lookups
            .iter()
            .flat_map(|lookup| ranges.iter().filter_map(move |range| narrow(lookup, range)))
            .collect();
    }
    (lookups, are_enough)
}
