//! The scheduler.

use fermata_time::Moment;

use crate::harness::*;
use crate::outages::restart_after;
use crate::steps::*;

fn save(server: &Api, cron: &str, more: Value) -> Value {
    server.save(json!([noop("x")])).ok();
    let schedule = json!({ "name": "daily", "cronExpression": cron, "startWorkflowRequest": { "name": "flow", "input": { "n": 1 } } });
    server.post("/scheduler/schedules", with(schedule, more)).ok()
}

fn firings(server: &Api) -> Vec<Value> {
    server.search("/scheduler/search/executions", &[("sort", "scheduledTime:ASC"), ("size", "999")]).ok()["results"].as_array().unwrap().clone()
}

fn moments(server: &Api) -> Vec<String> {
    firings(server)
        .iter()
        .map(|it| Moment::from_epoch_ms(it["scheduledTime"].as_i64().unwrap()).to_string()[5..16].to_owned())
        .collect()
}

#[test]
fn a_firing_starts_a_run_in_the_schedules_zone_and_is_recorded() {
    let mut server = Server::on_virtual_clock();
    let saved = save(&server, "0 0 19 * * ?", json!({ "zoneId": "Asia/Tokyo" }));
    assert_eq!([&saved["nextRunTime"], &saved["createTime"]], [START_MS + 3_600_000, START_MS]);
    server.crash_and_restart();
    server.advance("1h");
    let [firing] = &firings(&server)[..] else { panic!("it did not fire once") };
    let run = server.run(text(&firing["workflowId"]));
    let input = json!({
        "n": 1, "_startedByScheduler": "daily", "_scheduledTime": START_MS + 3_600_000, "_executedTime": START_MS + 3_600_000,
        "_executionId": firing["executionId"], "_schedulerCron": "0 0 19 * * ?",
    });
    assert_eq!(
        [&run["input"], &run["timeZone"], &firing["state"]],
        [&input, &json!("Asia/Tokyo"), &json!("EXECUTED")]
    );

    server.delete("/metadata/workflow/flow/1").ok();
    server.advance("1d");
    let failed = server
        .search(
            "/scheduler/search/executions",
            &[("query", &format!("workflowType='flow' AND status=FAILED AND startTime>{START_MS}"))],
        )
        .ok();
    mentions(&failed["results"][0]["reason"], &["No such workflow defined"]);
}

#[test]
fn clock_change() {
    let server = Server::on_virtual_clock();
    save(&server, "0 30 2 * * *", json!({ "zoneId": "Europe/Madrid" }));
    server.advance("52w");
    let moments = moments(&server);
    let on = |day| moments.iter().filter(|moment| moment.starts_with(day)).collect::<Vec<_>>();
    assert_eq!(
        (moments.len(), on("03-28"), on("10-31")),
        (364, vec![&"03-28T01:30".to_owned()], vec![&"10-31T00:30".to_owned()])
    );
}

#[test]
fn a_schedule_fires_only_while_it_is_on_and_as_it_now_is() {
    let server = Server::on_virtual_clock();
    save(&server, "0 0 10 * * *", json!({}));
    save(&server, "0 0 11 * * *", json!({ "scheduleEndTime": START_MS + 9 * DAY_MS }));
    let after_a_day = |reply: Reply| {
        reply.ok();
        server.advance("1d");
    };
    server.advance("1d");
    after_a_day(server.put("/scheduler/schedules/daily/pause?reason=holiday", json!({})));
    assert_eq!(
        server.get("/scheduler/schedules/search?paused=true&sort=name:DESC").ok()["results"][0]["pausedReason"],
        "holiday"
    );
    after_a_day(server.get("/scheduler/schedules/daily/resume"));
    after_a_day(server.get("/scheduler/admin/pause"));
    after_a_day(server.get("/scheduler/admin/resume"));
    after_a_day(server.delete("/scheduler/schedules/daily"));
    assert_eq!(moments(&server), ["01-04T11:00", "01-06T11:00", "01-08T11:00"]);
    assert_eq!(server.store.count("timers"), 0);
    server.get("/scheduler/schedules/daily").refused(404, &["Schedule 'daily' not found"]);
}

#[test]
fn several_expressions_keep_to_their_bounds_and_can_catch_up() {
    let server = Server::on_virtual_clock();
    let crons = json!([{ "cronExpression": "0 0 12 * * *" }, { "cronExpression": "0 0 13,20 * * *", "zoneId": "Europe/Madrid" }]);
    let bounds = json!({ "scheduleStartTime": START_MS - DAY_MS, "scheduleEndTime": START_MS + DAY_MS });
    save(&server, "", with(bounds, json!({ "cronSchedules": crons, "runCatchupScheduleInstances": true })));
    server.advance("1w");
    assert_eq!(moments(&server), ["01-03T12:00", "01-03T19:00", "01-04T12:00", "01-04T19:00"]);
}

#[test]
fn firings_that_were_missed_while_the_server_was_down_are_skipped_unless_it_catches_up() {
    for catches_up in [false, true] {
        let mut server = Server::on_virtual_clock();
        save(&server, "0 0 12 * * *", json!({ "runCatchupScheduleInstances": catches_up }));
        restart_after(&mut server, 2 * DAY_MS);
        server.advance("1d");
        assert_eq!(moments(&server), ["01-04T12:00", "01-05T12:00", "01-06T12:00"]);
        let firings = Value::from(firings(&server));
        if catches_up {
            assert_eq!(each(&firings, "state"), json!(["EXECUTED", "EXECUTED", "EXECUTED"]));
        } else {
            assert_eq!(each(&firings, "state"), json!(["FAILED", "FAILED", "EXECUTED"]));
            assert_eq!(each(&firings, "skipped"), json!([true, true, null]));
            mentions(&firings[0]["reason"], &["SKIPPED", "the server was down"]);
        }
        assert_eq!(count_runs(&server), if catches_up { 3 } else { 1 });
    }
}

fn count_runs(server: &Api) -> Value {
    server.get("/workflow/search?size=1").ok()["totalHits"].clone()
}

#[test]
fn the_last_record_of_a_long_downtime_covers_the_remaining_firings() {
    let mut server = Server::on_virtual_clock();
    save(&server, "0 * * * * *", json!({}));
    restart_after(&mut server, 5 * DAY_MS + 30_000);
    let firings = firings(&server);
    assert_eq!((firings.len(), &firings[99]["skippedUntil"]), (100, &json!(START_MS + 5 * DAY_MS + 29_000)));
    server.advance("30s");
    assert_eq!(count_runs(&server), 1);
}

#[test]
fn editing_a_schedule_keeps_the_firings_that_it_has_yet_to_catch_up_on() {
    let settings =
        json!({ "runCatchupScheduleInstances": true, "scheduleStartTime": START_MS - 2 * DAY_MS + 1 });
    for (cron, edit) in [("0 * * * * *", json!({ "description": "edited" })), ("0 0 12 * * *", json!({}))] {
        let server = Server::on_virtual_clock();
        save(&server, "0 * * * * *", settings.clone());
        save(&server, cron, with(settings.clone(), edit));
        server.settle();
        assert_eq!(count_runs(&server), 2 * 24 * 60);
    }
}

#[test]
fn a_new_schedule_takes_the_workspaces_zone_and_keeps_it() {
    let server = Server::with(&["--virtual-clock", START, "--time-zone", "Asia/Tokyo"]);
    let nine_in_tokyo = START_MS + 15 * 3_600_000;
    let preview = server.search("/scheduler/nextFewSchedules", &[("cronExpression", "0 0 9 * * *")]).ok();
    assert_eq!(preview[0], nine_in_tokyo);
    for more in [json!({}), json!({ "name": "list", "cronSchedules": [{ "cronExpression": "0 0 9 * * *" }] })]
    {
        server.put("/settings", json!({ "timeZone": "Asia/Tokyo" })).ok();
        let saved = save(&server, "0 0 9 * * *", more.clone());
        assert_eq!((&saved["zoneId"], &saved["nextRunTime"]), (&json!("Asia/Tokyo"), &json!(nine_in_tokyo)));
        server.put("/settings", json!({ "timeZone": "Europe/Madrid" })).ok();
        server.advance("1m");
        assert_eq!(save(&server, "0 0 9 * * *", more), saved);
        assert_eq!(server.post("/scheduler/schedules", saved.clone()).ok(), saved);
    }
}

#[test]
fn a_stored_schedule_with_no_zone_is_unchanged_by_reading_and_saving_it() {
    let mut server = Server::with(&["--virtual-clock", START, "--time-zone", "Asia/Tokyo"]);
    save(&server, "0 0 10 * * *", json!({ "zoneId": "UTC" }));
    server.kill();
    // As format 3 stored it.
    server.store.execute(
        r#"UPDATE documents SET body = replace(body, '"zoneId":"UTC",', '') WHERE kind = 'schedule'"#,
    );
    server.start_again();
    let shown = server.get("/scheduler/schedules/daily").ok();
    server.post("/scheduler/schedules", with(shown, json!({ "description": "edited" }))).ok();
    save(&server, "0 0 10 * * *", json!({}));
    server.advance("1h");
    assert_eq!(moments(&server), ["01-04T10:00"]);
    assert_eq!(server.run(text(&firings(&server)[0]["workflowId"]))["timeZone"], "Asia/Tokyo");
}

#[test]
fn expressions_are_checked_and_foreseen() {
    let server = Server::on_virtual_clock();
    let next = server
        .search("/scheduler/nextFewSchedules", &[("cronExpression", "0 0 9 * * ?"), ("limit", "2")])
        .ok();
    assert_eq!(next, json!([START_MS + DAY_MS, START_MS + 2 * DAY_MS]));
    let faulty = json!({ "name": "s", "cronExpression": "0 9 * * *", "zoneId": "Madrid" });
    server
        .post("/scheduler/schedules", faulty)
        .refused(400, &["six fields", "Madrid", "startWorkflowRequest"]);
}

#[test]
fn saving_a_schedule_again_as_it_is_leaves_nothing_behind() {
    let server = Server::on_virtual_clock();
    for _ in 0..3 {
        save(&server, "0 0 19 * * ?", json!({}));
        server.advance("1h");
    }
    assert_eq!(server.store.count("runs"), 1);
    server.advance("1d");
    assert_eq!(moments(&server), ["01-04T19:00"]);
}
