//! Feeds mutated text to each parser that we wrote. None may panic, and what one accepts must hold together.
//!
//! It is seeded. `FERMATA_FUZZ_CASES` sets how many texts each parser gets.

use std::ops::RangeInclusive;
use std::panic::{AssertUnwindSafe, catch_unwind};

use fermata_core::json::json;
use fermata_core::search::{Query, Subject, condition};
use fermata_core::{
    Archive, Context, Format, Json, Library, Part, PartId, Plan, Run, RunId, RunKey, Source, Start,
    Unreadable, Workspace,
};
use fermata_time::{
    Adjustment, Cron, Moment, Place, Zone, adjust_date, format_duration, parse_business_duration,
    parse_duration, parse_until,
};

const AWKWARD: [&str; 24] = [
    "",
    " ",
    "\0",
    "\n",
    "é",
    "😀",
    "İ",
    "\u{a0}",
    "−",
    "٣",
    "-",
    "+",
    ".",
    ",",
    "'",
    "\"",
    "\\",
    "*",
    "0",
    "99999999999999999999",
    "9223372036854775807",
    "1e999",
    "${",
    "}",
];

/// `accepts` says whether the parser took the text, so that a fuzzer that only makes nonsense is noticed.
fn fuzz(samples: &[&str], accepts: impl Fn(&str) -> bool) {
    let cases: usize = std::env::var("FERMATA_FUZZ_CASES").map_or(10_000, |cases| cases.parse().unwrap());
    let (mut random, mut pool, mut accepted) =
        (fastrand::Rng::with_seed(1), samples.iter().map(|it| it.to_string()).collect::<Vec<_>>(), 0);
    for _ in 0..cases {
        let mut text = pool[random.usize(..pool.len())].clone();
        for _ in 0..random.u8(1..4) {
            let [own, other] = [text.clone(), pool[random.usize(..pool.len())].clone()];
            let mut stretch = |text: &str| {
                let start = text.floor_char_boundary(random.usize(..=text.len()));
                start..text.floor_char_boundary(start + random.usize(..12) * random.usize(..2))
            };
            let (replaced, borrowed) = (stretch(&own), &other[stretch(&other)]);
            let piece = [
                borrowed.to_owned(),
                AWKWARD[random.usize(..AWKWARD.len())].to_owned(),
                random.digit(10).to_string(),
                borrowed.repeat(200),
            ];
            text.replace_range(replaced, &piece[random.usize(..31) / 10]);
        }
        let is_accepted = catch_unwind(AssertUnwindSafe(|| accepts(&text)))
            .unwrap_or_else(|_| panic!("it panicked on {text:?}"));
        accepted += usize::from(is_accepted);
        // What is accepted is built on, which leads deeper into a grammar than the samples go.
        if is_accepted && text.len() < 200 {
            if pool.len() < 2_000 { pool.push(text) } else { pool[random.usize(samples.len()..2_000)] = text }
        }
    }
    assert!((cases / 100..cases).contains(&accepted), "{accepted} of {cases} were accepted");
}

#[test]
fn durations() {
    fuzz(&["1w 2 days, 3h and 4min 5.5s 6ms", "P2DT3H4M5.006S", "36500d", "1.5 Hours"], |text| {
        _ = parse_business_duration(text);
        parse_duration(text)
            .inspect(|read| assert_eq!(parse_duration(&format_duration(*read)).as_ref(), Ok(read)))
            .is_ok()
    });
}

#[test]
fn moments() {
    let zone = Zone::parse("Australia/Lord_Howe").unwrap();
    let samples = [
        "2027-03-28 02:30:15.123 Europe/Madrid",
        "9999-12-31T23:59:59.9999-00:01",
        "0001-01-01 00:00 GMT+04:00",
        "2027-10-03",
        "2027-12-25 09:00 Central European Summer Time",
        "2027-06-01 9:00 CST",
    ];
    fuzz(&samples, |text| {
        let place = Place::new(&zone, Moment::EPOCH);
        _ = adjust_date(text, Adjustment { months: 13, days: -3650, business_days: None, at: None }, place);
        let read = parse_until(text, place).map(|until| until.moment);
        read.inspect(|at| _ = (zone.show(*at), zone.format(*at), at.to_string())).is_ok()
    });
}

#[test]
fn cron_expressions() {
    let zone = Zone::parse("Europe/Madrid").unwrap();
    fuzz(&["0 */5 9-17 * * MON-FRI", "0 0 12 L JAN,6 ?", "30 0 2 ? * 5#3", "@daily"], |text| {
        Cron::parse(text)
            .inspect(|cron| {
                assert!(cron.next_after(Moment::EPOCH, &zone).is_none_or(|at| at > Moment::EPOCH))
            })
            .is_ok()
    });
}

#[test]
fn search_queries() {
    let samples = [
        "workflowType IN (a, 'b''c') AND startTime >= 2027-01-04 AND status != \"FAILED\"",
        "input = *a*b* AND version<2",
        "startTime:DESC|status",
    ];
    fuzz(&samples, |text| {
        Query::parse(Subject::Runs, &condition("correlationId", &[text]), "", "").unwrap();
        _ = Query::parse(Subject::Tasks, "", text, text);
        Query::parse(Subject::Runs, text, "", "")
            .inspect(|query| query.conditions.iter().for_each(|it| _ = (it.ranges(), it.holds(&text.into()))))
            .is_ok()
    });
}

struct NoParts;

impl Archive for NoParts {
    fn parts(&mut self, _: RunKey, _: RangeInclusive<PartId>) -> Result<Vec<Part>, Unreadable> {
        Ok(Vec::new())
    }
}

#[test]
fn expressions() {
    let samples = [
        "${workflow.input.list[?(@.n > 1 && @.s =~ /a.*/i || !(@.n in [1, 'x']))].s}",
        "a ${workflow.input..n.sum()} $${b} ${workflow.input['list'][-1:].length()}",
        "${workflow.input.${workflow.input.key}[0,1][*]} ${workflow.secrets.A.b} ${resumeUrl.w}",
        "'${workflow.env.A.b}' /* ${w.wait.wakeAt} */ `${system_today}` ?q=${workflow.input.key}",
    ];
    let (input, workspace) = (
        Json::unlimited(
            &json!({ "key": "list", "list": [{ "n": 1, "s": "é" }, { "n": 2.5, "s": "ab" }, null] }),
        ),
        Workspace::default(),
    );
    fuzz(&samples, |text| {
        let task = |task_type: &str, inputs| json!({ "name": task_type, "taskReferenceName": task_type, "type": task_type, "inputParameters": inputs });
        let branches = [
            [task("INLINE", json!({ "evaluatorType": "graaljs", "expression": text }))],
            [task("JSON_JQ_TRANSFORM", json!({ "queryExpression": text }))],
            [task("HTTP", json!({ "uri": text, "method": "GET" }))],
            [
                json!({ "name": "w", "taskReferenceName": "w", "type": "WAIT", "inputParameters": { "any": text } }),
            ],
        ];
        let definition = json!({ "name": "f", "tasks": [{ "name": "f", "taskReferenceName": "f", "type": "FORK_JOIN", "forkTasks": branches }, task("JOIN", json!({}))] });
        let Ok(plan) = Plan::compile(
            definition,
            Library { task_defs: &workspace.task_defs, highest_version: None },
            None,
        ) else {
            return false;
        };
        let mut context = Context {
            outages: &Default::default(),
            now: Moment::EPOCH,
            workspace: &workspace,
            archive: &mut NoParts,
            last_poll: &|_| None,
        };
        let run = Run::start(
            RunId::new(1, 1),
            plan.into(),
            Start { input: input.clone(), ..Start::default() },
            &mut context,
        )
        .unwrap();
        run.tasks().any(|task| !task.input.value()["any"].is_null())
    });
}

#[test]
fn places_in_files() {
    fuzz(
        &[
            "{\"tasks\": [{\"é\": 1},\r\n {\"name\": [2]}]}",
            "tasks:\n  - &a {é: 1}\n  - name: *a\n---\n? x\n: |\n  y",
        ],
        |text| {
            let fault = || fermata_core::Error::invalid("name", "wrong").within(1).within("tasks");
            let sources = [Format::Json, Format::Yaml].map(|format| Source::new(text, format));
            sources
                .iter()
                .filter(|source| {
                    source.parse().is_ok() && source.remarks(&Default::default(), fault()).len() == 1
                })
                .count()
                > 0
        },
    );
}
