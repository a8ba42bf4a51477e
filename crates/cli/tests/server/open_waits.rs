//! Seeing and moving waits, business calendars and jitter.

use std::collections::BTreeSet;

use crate::awaiting::wait_for;
use crate::commands::{fails, succeeds};
use crate::harness::*;
use crate::scenarios::start_many;
use crate::steps::*;

const HOUR: i64 = 3_600_000;

fn now(server: &Api) -> i64 {
    server.get("/clock").ok()["now"].as_i64().unwrap()
}

fn listed(server: &Api, query: &str, field: &str) -> Value {
    each(&server.get(&format!("/waits?{query}")).ok()["results"], field)
}

#[test]
fn open_waits_are_listed_in_the_order_they_wake_and_counted_by_time() {
    let server = Server::on_virtual_clock();
    let deadline = step("WAIT", "event", json!({ "forEvent": { "name": "e" }, "duration": "2h" }));
    let timed_out_first = ruled(wait("far", "50h"), json!({ "timeoutSeconds": 36_000 }));
    for task in
        [timed_out_first, step("HUMAN", "human", json!({})), deadline, wait("near", "1h"), worker("work")]
    {
        server.start(json!([task]));
    }
    server.save_as("other", json!([wait_for_signal("signal"), wait_for("later", json!({ "name": "e" }))]));
    server.post("/workflow/other", json!({})).text();
    let start = now(&server);

    let (mut seen, mut after) = (Vec::new(), String::new());
    loop {
        let page = server.get(&format!("/waits?size=2&after={after}")).ok();
        seen.extend(page["results"].as_array().unwrap().iter().map(|it| it["kind"].clone()));
        let Some(next) = page["next"].as_str() else { break };
        after = next.to_owned();
    }
    assert_eq!(json!(seen), json!(["timer", "event", "timer", "human", "signal"]));
    assert_eq!(listed(&server, "kind=TIMER", "wakeAt"), json!([start + HOUR, start + 50 * HOUR]));
    assert_eq!(listed(&server, "workflow=other", "referenceTaskName"), json!(["signal"]));
    let span = format!("from={}&to={}", start + 2 * HOUR, start + 50 * HOUR);
    assert_eq!(listed(&server, &span, "referenceTaskName"), json!(["event"]));

    let forecast =
        |query: &str| each(&server.get(&format!("/waits/forecast?{query}")).ok()["buckets"], "count");
    let three_days = format!("to={}", start + 72 * HOUR);
    assert_eq!(forecast(&three_days), json!([2, 0, 1]));
    assert_eq!(forecast(&format!("{three_days}&kind=event&bucket=36h")), json!([1, 0]));
    server.get("/waits/forecast?bucket=0s").refused(400, &["bucket"]);
    server.get("/waits?from=soon").refused(400, &["soon"]);
    server.advance("10h");
    assert_eq!(listed(&server, "", "kind"), json!(["human", "signal"]));
}

#[test]
fn a_moved_wait_wakes_at_its_new_moment_alone() {
    let mut server = Server::on_virtual_clock();
    let id = server.start(json!([wait("w", "1h"), wait_for_signal("s")]));
    let path =
        |server: &Api, reference| format!("/waits/{}", text(&server.run(&id).task(reference)["taskId"]));
    let start = now(&server);
    assert_eq!(server.put(&path(&server, "w"), json!({ "duration": "3h" })).ok()["wakeAt"], start + 3 * HOUR);
    server.put("/settings", json!({ "limits": "guarded" })).ok();
    server.put(&path(&server, "w"), json!({ "duration": "31d" })).refused(400, &["maxDuration"]);
    server.put(&path(&server, "w"), json!({})).refused(400, &["until"]);
    server.crash_and_restart();
    server.advance("179m");
    assert_eq!(server.run(&id).story(), "WAITING: w IN_PROGRESS");
    server.advance("1m");
    server.put(&path(&server, "w"), json!({ "duration": "1h" })).refused(409, &["COMPLETED"]);
    let report = server.get(&format!("{}/report", path(&server, "w").replace("/waits", "/tasks"))).ok();
    assert_eq!(each(&report["entries"], "code"), json!(["parked", "moved", "ended"]));
    server.put(&path(&server, "s"), json!({ "until": "2020-01-01T00:00Z" })).ok();
    assert_eq!(server.run(&id)["status"], "COMPLETED");
}

#[test]
fn a_shift_moves_each_match_once_and_a_dry_run_none() {
    let server = Server::on_virtual_clock();
    server.save_as("other", json!([wait("w", "1h")]));
    server.post("/workflow/other", json!({})).text();
    server.start(json!([wait_for_signal("s")]));
    server.save(json!([wait("w", "1h")])).ok();
    start_many(&server, 600, &json!({}));
    let start = now(&server);
    let shift = |more| server.post("/waits/shift", with(json!({ "workflow": "flow" }), more));
    let counts = |reply: Reply| {
        let reply = reply.ok();
        json!([reply["matched"], reply["moved"]])
    };
    assert_eq!(counts(shift(json!({ "by": "1d", "dryRun": true }))), json!([600, 0]));
    shift(json!({ "by": "1d", "dry_run": true })).refused(400, &["dry_run"]);
    assert_eq!(counts(shift(json!({ "by": "3h" }))), json!([600, 600]));
    assert_eq!(counts(shift(json!({ "by": "-1h" }))), json!([600, 600]));
    let forecast = server.get(&format!("/waits/forecast?bucket=1h&to={}", start + 5 * HOUR)).ok();
    assert_eq!(each(&forecast["buckets"], "count"), json!([0, 1, 0, 600, 0]));
}

#[test]
fn jitter_spreads_moments_and_is_drawn_once() {
    let mut server = Server::on_virtual_clock();
    server.save(json!([step("WAIT", "w", json!({ "duration": "1h", "jitter": "10m" }))])).ok();
    start_many(&server, 60, &json!({}));
    let (start, drawn) = (now(&server), listed(&server, "", "wakeAt"));
    let moments: BTreeSet<_> =
        drawn.as_array().unwrap().iter().map(|at| at.as_i64().unwrap() - start).collect();
    assert!(
        moments.len() > 40 && moments.iter().all(|at| (HOUR..=HOUR + 600_000).contains(at)),
        "{moments:?}"
    );
    server.crash_and_restart();
    assert_eq!(listed(&server, "", "wakeAt"), drawn);
    server.save(json!([step("WAIT", "w", json!({ "jitter": "10m" }))])).refused(400, &["jitter", "duration"]);
}

#[test]
fn known_business_times() {
    let cases: Value = serde_json::from_str(include_str!("../../../time/tests/time.json")).unwrap();
    let mut timed = cases["businessTime"].as_array().unwrap().clone();
    timed.sort_by_key(|case| case["now"].to_string());
    let server = Server::with(&["--virtual-clock", "2027-01-01T00:00:00Z"]);
    server.put("/calendars/office", cases["calendar"].clone()).ok();
    for case in timed {
        let inputs = with(case.clone(), json!({ "businessCalendar": "office" }));
        let Some(start) = case["now"].as_str() else {
            let run = server.try_out(json!([step("ADJUST_DATE", "a", inputs)]), json!({}));
            assert_eq!(run["output"]["date"], case["result"], "{case}");
            continue;
        };
        server.post("/clock/advance", json!({ "to": start })).ok();
        let run = server.try_out(json!([step("WAIT", "w", inputs)]), json!({}));
        let expected = text(&case["wakeAt"]).parse::<jiff::Timestamp>().unwrap().as_millisecond();
        assert_eq!(run.task("w")["wait"]["wakeAt"], expected, "{case}");
    }
}

#[test]
fn a_calendar_takes_holidays_and_is_refused_with_the_cause() {
    let server = Server::with(&["--virtual-clock", "2027-01-04T10:00:00Z"]);
    let calendar = |hours| json!({ "timeZone": "UTC", "hours": hours });
    server.put("/calendars/c", calendar(json!({ "mon": [] }))).refused(400, &["never open"]);
    server.put("/calendars/c", calendar(json!({ "mon": ["22:00-06:00"] }))).refused(400, &["24:00"]);
    server.put("/calendars/c", calendar(json!({ "lun": ["09:00-17:00"] }))).refused(400, &["`lun`"]);
    let on = |calendar: &str, duration: &str| {
        json!([step("WAIT", "w", json!({ "businessCalendar": calendar, "duration": duration }))])
    };
    server.save(on("c", "1d")).refused(400, &["no calendar `c`"]);
    let run = server.try_out(on("${workflow.input.c}", "1d"), json!({ "c": "c" }));
    mentions(&run["reasonForIncompletion"], &["no calendar `c`"]);

    server.put("/calendars/c", calendar(json!({ "Monday": "9:00 – 17:00" }))).ok();
    ["1w", "1.5d"]
        .iter()
        .for_each(|duration| _ = server.save(on("c", duration)).refused(400, &["whole days"]));
    let import = |file: &str| Reply::to(server.request("PUT", "/calendars/c/holidays").body(file.to_owned()));
    import("BEGIN:VCALENDAR\nBEGIN:VEVENT\nDTSTART;VALUE=DATE:20270111\nEND:VEVENT\nEND:VCALENDAR").ok();
    import("<html>").refused(400, &["BEGIN:VCALENDAR"]);
    assert_eq!(server.get("/calendars/c").ok()["holidays"], json!(["2027-01-11"]));
    let run = server.try_out(on("c", "1d"), json!({}));
    assert_eq!(run.task("w")["wait"]["wakeAt"], now(&server) + 14 * 24 * HOUR);
}

#[test]
fn a_blank_filter_a_bare_year_and_a_holiday_that_cannot_be_read_back_are_refused() {
    let server = Server::on_virtual_clock();
    for key in ["workflow", "kind", "from", "to"] {
        for blank in [json!(" "), Value::Null] {
            server.post("/waits/shift", json!({ key: blank, "by": "1h" })).refused(400, &["blank"]);
        }
    }
    server.get("/usage?from=2028").refused(400, &["2028"]);
    server.put("/calendars/c", json!({ "timeZone": "UTC", "hours": { "mon": ["09:00-17:00"] } })).ok();
    let file =
        "BEGIN:VCALENDAR\nBEGIN:VEVENT\nDTSTART:20270106\nRDATE:-000001-01-01\nEND:VEVENT\nEND:VCALENDAR\n";
    Reply::to(server.request("PUT", "/calendars/c/holidays").body(file)).refused(400, &["-000001"]);
    assert_eq!(server.try_out(json!([noop("n")]), json!({}))["status"], "COMPLETED");
}

#[test]
fn jitter_stays_within_open_hours_and_a_written_region_keeps_its_day() {
    let server = Server::on_virtual_clock();
    server.put("/calendars/c", json!({ "timeZone": "UTC", "hours": { "mon": ["09:00-17:00"] } })).ok();
    let inputs = json!({ "until": "2027-01-04 16:59:59.999 UTC", "businessCalendar": "c", "jitter": "7h" });
    let wake_at = server.run(&server.start(json!([step("WAIT", "w", inputs)])))["wakeAt"].as_i64().unwrap();
    let next_monday = 1_799_658_000_000;
    assert!((next_monday..=next_monday + 7 * 3_600_000).contains(&wake_at), "{wake_at}");

    for date in ["2027-03-27 Asia/Tokyo", "2027-03-27T01:00:00+09:00[Asia/Tokyo]"] {
        let run = server
            .try_out(json!([step("ADJUST_DATE", "a", json!({ "date": date, "at": "08:00" }))]), json!({}));
        assert_eq!(run["output"]["date"], "2027-03-27T08:00:00+09:00");
    }
}

#[test]
fn every_waits_route_filters_by_run_and_by_correlation_id() {
    let server = Server::on_virtual_clock();
    let branches = json!([[wait("late", "2h")], [wait("early", "1h")], [wait_for_signal("signal")]]);
    server.save(json!([fork(branches), join(&["late", "early", "signal"])])).ok();
    let [first, second, other, ended] = ["F-7", "F-7", "None", "F-7"]
        .map(|id| server.post("/workflow", json!({ "name": "flow", "correlationId": id })).text());
    server.put(&format!("/workflow/{second}/pause"), json!({})).ok();
    server.delete(&format!("/workflow/{ended}")).ok();

    let list_references = |query: &str| listed(&server, query, "referenceTaskName");
    assert_eq!(list_references(&format!("workflowId={first}")), json!(["early", "late", "signal"]));
    assert_eq!(list_references(&format!("workflowId={first}&kind=signal")), json!(["signal"]));
    assert_eq!(listed(&server, "correlationId=None&kind=signal", "workflowId"), json!([other]));
    for query in
        [format!("workflowId={other}&correlationId=F-7"), "correlationId=F-7&workflow=other".to_owned()]
    {
        assert_eq!(list_references(&query), json!([]));
    }
    let page = server.get("/waits?correlationId=F-7&size=3").ok();
    assert_eq!(each(&page["results"], "workflowId"), json!([first, second, first]));
    let next_page = format!("correlationId=F-7&after={}", text(&page["next"]));
    assert_eq!(list_references(&next_page), json!(["late", "signal", "signal"]));
    let forecast =
        server.get(&format!("/waits/forecast?correlationId=F-7&bucket=1h&to={}", START_MS + 3 * HOUR));
    assert_eq!(each(&forecast.ok()["buckets"], "count"), json!([0, 2, 2]));

    let shift = json!({ "correlationId": "F-7", "by": "1d" });
    assert_eq!(server.post("/waits/shift?dryRun=true", shift.clone()).ok()["matched"], 4);
    assert_eq!(server.post("/waits/shift", shift).ok()["moved"], 4);
    succeeds(&["waits", "move", "--workflow-id", &first, "--by", "1d", "--yes", "--url", &server.url()]);
    let wake_times = [&other, &second, &first].map(|id| server.run(id)["wakeAt"].clone());
    assert_eq!(wake_times, [1, 25, 49].map(|hours| json!(START_MS + hours * HOUR)));
    let table = succeeds(&["waits", "list", "--correlation-id", "None", "--url", &server.url()]);
    assert_eq!((table.matches(&other).count(), table.lines().count()), (3, 4));
    let page = server.get("/../?correlationId=None").text();
    assert!(page.contains(&other) && !page.contains(&first));
}

#[test]
fn an_unknown_parameter_is_rejected_on_native_routes_and_ignored_on_conductor_routes() {
    let server = Server::on_virtual_clock();
    let id = server.start(json!([wait("w", "1h")]));
    for (path, words) in [
        ("/waits?workflowType=flow", ["workflowType", "workflowId, correlationId"]),
        ("/waits/forecast?size=", ["size", "bucket"]),
        ("/waits?workflow=a&workflow=b", ["workflow", "repeated"]),
        ("/waits?workflowId=flow", ["workflowId", "not the id of a run"]),
        ("/waits?correlationId=", ["correlationId", "blank"]),
        ("/usage?workflow=flow", ["workflow", "from, to"]),
        ("/events?name=e&limit=1", ["limit", "size"]),
        ("/calendars?name=office", ["name", "takes none"]),
        (&format!("/workflow/{id}/steps?start=1"), ["start", "after, count"]),
    ] {
        server.get(path).refused(400, &words);
    }
    server.post("/waits/shift?workflow=other", json!({ "by": "1h" })).refused(400, &["workflow", "dryRun"]);
    server.post("/waits/shift?dryRun", json!({ "by": "1h" })).refused(400, &["dryRun=true"]);
    server.post("/waits/shift", json!({ "by": "1h", "runId": id })).refused(400, &["runId", "workflowId"]);
    server.post("/clock/advance", json!({ "by": "1h", "dryRun": true })).refused(400, &["dryRun"]);
    assert_eq!(server.get(&format!("/workflow/{id}?summarize=true")).ok()["wakeAt"], START_MS + HOUR);
}

#[test]
fn an_interrupted_bulk_move_is_reported_and_resumes_without_moving_a_wait_twice() {
    const WAIT_COUNT: usize = 1_000;
    let mut server = Server::on_virtual_clock();
    server.save(json!([wait("w", "1h")])).ok();
    start_many(&server, WAIT_COUNT, &json!({}));
    let list_unfinished = |api: &Api| api.get("/waits/shifts").ok().as_array().unwrap().clone();
    let mut expected_wake_at = START_MS + HOUR;
    for (signal, message) in
        [("TERM", "was cut short, because the server is shutting down"), ("KILL", "may have been cut short")]
    {
        // A move can finish before the signal arrives, and is then made again.
        let (entry, stderr) = eventually(|| {
            expected_wake_at += HOUR;
            let mut command = fermata();
            command.args(["waits", "move", "--by", "1h", "--yes", "--url", &server.url()]);
            let client = std::thread::spawn(move || command.output().unwrap());
            eventually(|| (client.is_finished() || !list_unfinished(&server).is_empty()).then_some(()));
            server.send_signal(signal);
            let output = client.join().unwrap();
            server.crash_and_restart();
            let entry = list_unfinished(&server).pop()?;
            assert_eq!(output.status.code(), Some(1));
            Some((entry, String::from_utf8(output.stderr).unwrap()))
        });
        mentions(&stderr.into(), &[message, "fermata waits resume"]);
        assert_eq!((&entry["matched"], &entry["action"]), (&json!(WAIT_COUNT), &json!("move 1h later")));
        let (id, url) = (text(&entry["shiftId"]), server.url());
        mentions(&server.get("/../").body, &["A bulk change of 1,000 waits has not finished", id]);
        mentions(&fails(&["waits", "move", "--by", "1h", "--yes", "--url", &url]), &[id, "twice"]);
        assert!(succeeds(&["waits", "resume", "--url", &url]).contains(id));

        succeeds(&["waits", "resume", id, "--url", &url]);
        assert_eq!(listed(&server, "size=1000", "wakeAt"), json!(vec![expected_wake_at; WAIT_COUNT]));
        assert_eq!(list_unfinished(&server), Vec::<Value>::new());
        server.delete(&format!("/waits/shifts/{id}")).refused(404, &["no unfinished"]);
    }
}

#[test]
fn a_holiday_with_trailing_text_is_rejected() {
    let server = Server::on_virtual_clock();
    for holiday in ["2027-08-02..2027-08-20", "2027-08-02, 2027-08-03", "2027-08-02 banana"] {
        let calendar = json!({ "timeZone": "UTC", "hours": { "mon": "09:00-17:00" }, "holidays": [holiday] });
        server.put("/calendars/office", calendar).refused(400, &[holiday, "follows the day"]);
    }
}
