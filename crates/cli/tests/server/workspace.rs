//! Settings, limits, global variables and the clock.

use crate::harness::*;
use crate::steps::*;

#[test]
fn a_change_touches_only_the_settings_that_it_names_and_is_kept() {
    let mut server = Server::on_virtual_clock();
    assert_eq!(
        server.get("/settings").ok(),
        json!({ "timeZone": "UTC", "limits": "open", "eventRetention": "30d" })
    );
    server.put("/settings", json!({ "timeZone": "europe/madrid", "limits": "guarded" })).ok();
    server.put("/settings", json!({ "limits": { "maxDuration": "90 days", "maxUntilAhead": null } })).ok();
    server
        .put("/settings", json!({ "timeZone": "Mars/Olympus", "limits": { "maxDays": 1 } }))
        .refused(400, &["Mars/Olympus", "maxDays"]);
    server.crash_and_restart();
    let limits = json!({ "maxDuration": "90d", "maxUntilAhead": null, "maxAdjustDays": 3650, "typedAmountsOnly": true, "requireZone": true });
    assert_eq!(
        server.get("/settings").ok(),
        json!({ "timeZone": "Europe/Madrid", "limits": limits, "eventRetention": "30d" })
    );
}

#[test]
fn guarded_limits_allow_exactly_their_values() {
    let server = Server::with(&["--virtual-clock", START, "--limits", "guarded"]);
    let save = |task| server.save(json!([task]));
    save(wait("w", "30 days")).ok();
    save(wait("w", "30 days 1ms")).refused(400, &["limit of 30 days", "maxDuration"]);
    save(wait("w", "${workflow.input.d}")).refused(400, &["typedAmountsOnly"]);
    save(step("ADJUST_DATE", "a", json!({ "date": "${system_today}", "days": "${workflow.input.n}" })))
        .refused(400, &["typedAmountsOnly"]);
    save(wait_until("w", "2027-02-01 09:00")).refused(400, &["name its zone"]);
    save(step("WAIT", "w", json!({ "until": "2027-02-01 09:00", "timeZone": "Europe/Madrid" }))).ok();
    save(wait_until("w", "2040-01-01")).ok();

    let run_until =
        |until| server.try_out(json!([wait_until("w", "${workflow.input.u}")]), json!({ "u": until }));
    assert_eq!(run_until("2028-01-04T09:00:00Z")["state"], "WAITING");
    mentions(
        &run_until("2028-01-04T09:00:00.001Z")["reasonForIncompletion"],
        &["limit of 365 days", "maxUntilAhead"],
    );
    mentions(&run_until("2027-02-01 09:00")["reasonForIncompletion"], &["name its zone"]);
}

#[test]
fn a_tighter_limit_stops_new_waits_and_leaves_parked_ones_alone() {
    let server = Server::on_virtual_clock();
    server.save(json!([wait("w", "60 days")])).ok();
    let parked = server.post("/workflow/flow", json!({})).text();
    server.put("/settings", json!({ "limits": "guarded" })).ok();
    let late = server.post("/workflow/flow", json!({})).text();
    server.advance("60 days");
    assert_eq!(
        [parked, late].map(|id| server.run(&id).story()),
        ["COMPLETED: w COMPLETED", "FAILED: w FAILED_WITH_TERMINAL_ERROR"]
    );
}

#[test]
fn a_runs_zone_is_fixed_when_it_is_queued() {
    let server = Server::with(&["--virtual-clock", START, "--time-zone", "Asia/Tokyo"]);
    let id = server.start(json!([wait_for_signal("first"), wait_until("w", "2027-01-05 18:00")]));
    server.put("/settings", json!({ "timeZone": "UTC" })).ok();
    server.signal(&id, json!({})).ok();
    assert_eq!(server.run(&id)["wakeAt"], START_MS + DAY_MS);
}

#[test]
fn global_variables_reach_any_input() {
    let server = Server::on_virtual_clock();
    let set = |name, value: &'static str| {
        Reply::to(server.request("PUT", &format!("/environment/{name}")).body(value)).ok()
    };
    set("PAUSE", "2 days");
    set("TEAM", r#"{"size": 3}"#);
    assert_eq!(server.get("/environment/PAUSE").ok(), "2 days");
    let run = server.try_out(
        json!([step(
            "WAIT",
            "w",
            json!({ "duration": "${workflow.env.PAUSE}", "n": "${workflow.env.TEAM.size}" })
        )]),
        json!({}),
    );
    assert_eq!(
        (&run["wakeAt"], &run.task("w")["inputData"]["n"]),
        (&json!(START_MS + 2 * DAY_MS), &json!(3))
    );

    server.delete("/environment/TEAM").ok();
    server.get("/environment/TEAM").refused(404, &["TEAM"]);
    assert_eq!(server.get("/environment").ok(), json!([{ "name": "PAUSE", "value": "2 days" }]));
}

#[test]
fn a_virtual_clock_only_moves_forward_and_survives_a_restart() {
    let mut server = Server::on_virtual_clock();
    let advance = |api: &Api, body| api.post("/clock/advance", body);
    let later = json!({ "now": START_MS + DAY_MS, "virtual": true });
    assert_eq!(advance(&server, json!({ "to": "2027-01-05 09:00" })).ok(), later);
    advance(&server, json!({ "to": START })).refused(400, &["only moves forward"]);
    advance(&server, json!({ "by": "a while" })).refused(400, &["by", "a while"]);
    advance(&server, json!({})).refused(400, &["either"]);
    server.crash_and_restart();
    assert_eq!(server.get("/clock").ok(), later);

    let real = Server::with(&[]);
    assert_eq!(real.get("/clock").ok()["virtual"], false);
    advance(&real, json!({ "by": "1s" })).refused(409, &["--virtual-clock"]);
}
