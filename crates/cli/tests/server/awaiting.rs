//! Waits for events, and `cancelOn`.

use crate::harness::*;
use crate::scenarios::start_many;
use crate::steps::*;

pub fn wait_for(reference: &str, events: Value) -> Value {
    step("WAIT", reference, json!({ "forEvent": events }))
}

pub fn publish(server: &Api, name: &str, key: impl Into<Value>, payload: Value) -> Value {
    server.post("/events", json!({ "name": name, "key": key.into(), "payload": payload })).ok()["woke"]
        .clone()
}

fn outputs(run: &Run) -> Value {
    run.tasks()
        .iter()
        .filter(|task| task["taskType"] == "WAIT")
        .map(|task| task["outputData"]["n"].clone())
        .collect()
}

#[test]
fn an_event_ends_every_wait_for_its_key_and_no_other() {
    let mut server = Server::on_virtual_clock();
    let keyed = wait_for("w", json!({ "name": "paid", "key": "${workflow.input.order}" }));
    let ids = [json!(42), json!("42"), json!(43)]
        .map(|order| server.start_with(json!([keyed]), json!({ "order": order })));
    let any = server.start(json!([wait_for("w", json!({ "name": "paid" }))]));
    server.crash_and_restart();
    assert_eq!(publish(&server, "shipped", 42, json!({})), 0);
    assert_eq!(publish(&server, "paid", 42, json!({ "n": 1 })), 3);
    assert_eq!(publish(&server, "paid", Value::Null, json!({})), 0);
    let statuses = [&ids[0], &ids[1], &ids[2], &any].map(|id| server.run(id)["status"].clone());
    assert_eq!(json!(statuses), json!(["COMPLETED", "COMPLETED", "RUNNING", "COMPLETED"]));
    let run = server.run(&any);
    assert_eq!(run["output"], json!({ "n": 1 }));
    assert_eq!(run.task("w")["wait"], json!({ "endedBy": "event", "event": "paid" }));
    publish(&server, "paid", 43, json!("text"));
    assert_eq!(server.run(&ids[2])["output"], json!({ "result": "text" }));
    assert_eq!(["watchers", "keeps", "timers"].map(|table| server.store.count(table)), [0; 3]);
}

#[test]
fn the_first_of_several_events_or_the_deadline_wins() {
    let server = Server::on_virtual_clock();
    let key = "${workflow.workflowId}";
    let either = json!([{ "name": "paid", "key": key }, { "name": "declined", "key": key }]);
    let tasks =
        json!([wait_for_signal("gate"), step("WAIT", "w", json!({ "forEvent": either, "duration": "3d" }))]);
    let [early, late, never] = [(); 3].map(|()| server.start(tasks.clone()));
    ["declined", "paid"].iter().for_each(|name| _ = publish(&server, name, &*early, json!({})));
    [&early, &late, &never].iter().for_each(|id| _ = server.signal(id, json!({})).ok());
    server.advance("71h");
    publish(&server, "paid", &*late, json!({}));
    server.advance("1h");
    assert_eq!(publish(&server, "paid", &*never, json!({})), 0);
    let ends = [early, late, never].map(|id| server.run(&id).task("w")["wait"].clone());
    assert_eq!(each(&json!(ends), "event"), json!(["declined", "paid", null]));
    assert_eq!(ends[2]["endedBy"], "timer");
}

#[test]
fn early_events_are_taken_oldest_first_each_once_and_repeats_never() {
    let mut server = Server::on_virtual_clock();
    publish(&server, "tick", "a", json!({ "n": "before the run" }));
    let (keyed, any) = (json!({ "name": "tick", "key": "a" }), json!({ "name": "tick" }));
    let id = server.start(json!([
        wait_for_signal("gate"),
        repeat(2, json!([wait_for("keyed", keyed.clone())])),
        wait_for("any", any.clone()),
        wait_for("any_again", any),
        wait_for("last", keyed),
    ]));
    for (n, key) in [(1, "a"), (1, "a"), (2, "b"), (3, "a"), (4, "a")] {
        server.post("/events", json!({ "name": "tick", "key": key, "id": n, "payload": { "n": n } })).ok();
    }
    server.crash_and_restart();
    server.signal(&id, json!({})).ok();
    assert_eq!(outputs(&server.run(&id)), json!([null, 1, 3, 2, 4, null]));
    assert_eq!(publish(&server, "tick", "a", json!({ "n": 5 })), 1);
    assert_eq!(server.run(&id)["output"], json!({ "n": 5 }));
}

#[test]
fn waits_that_are_open_together_share_an_event() {
    let server = Server::on_virtual_clock();
    let branch = |reference| json!([wait_for(reference, json!({ "name": "go" }))]);
    let id = server.start(json!([fork(json!([branch("a"), branch("b")])), join(&["a", "b"])]));
    assert_eq!(publish(&server, "go", Value::Null, json!({})), 2);
    assert_eq!(server.run(&id)["status"], "COMPLETED");
}

#[test]
fn an_event_outlives_the_retention_only_for_a_run_that_could_take_it() {
    let server = Server::on_virtual_clock();
    publish(&server, "packed", "a", json!({ "n": 1 }));
    server.advance("2h");
    let looking_back = |by: &str| wait_for("w", json!({ "name": "packed", "key": "a", "lookBack": by }));
    assert_eq!(server.try_out(json!([looking_back("1h")]), json!({}))["status"], "RUNNING");
    let slow = server.start(json!([wait("long", "90d"), looking_back("2h")]));
    publish(&server, "other", "a", json!({}));
    server.advance("60d");
    publish(&server, "sweep", "a", json!({}));
    let kept = |name: &str| server.get(&format!("/events?name={name}")).ok().as_array().unwrap().len();
    assert_eq!([kept("packed"), kept("other")], [1, 0]);
    server.advance("30d");
    assert_eq!(server.run(&slow)["output"], json!({ "n": 1 }));
    server.save(json!([looking_back("31d")])).refused(400, &["lookBack", "eventRetention"]);
}

#[test]
fn a_key_that_is_missing_or_misspelt_never_matches_everything() {
    let server = Server::on_virtual_clock();
    let wanted = json!({ "name": "paid", "key": "${workflow.input.order}" });
    for input in [json!({}), json!({ "order": " " })] {
        let run = server.try_out(json!([wait_for("w", wanted.clone())]), input);
        assert_eq!(run.story(), "FAILED: w FAILED_WITH_TERMINAL_ERROR");
        mentions(&run["reasonForIncompletion"], &["${workflow.input.order}"]);
    }
    let run = server.try_out(json!([wait_for("w", json!("${workflow.input.events}"))]), json!({}));
    mentions(&run["reasonForIncompletion"], &["${workflow.input.events}"]);
    server.save(json!([wait_for("w", json!({ "name": "paid", "kye": "1" }))])).refused(400, &["kye"]);
    server.save(json!([wait_for("w", json!({ "key": "1" }))])).refused(400, &["name"]);
    let prefixed = json!({ "name": "paid", "key": "order-${workflow.input.order}" });
    let run = server.try_out(json!([wait_for("w", json!([prefixed]))]), json!({}));
    mentions(&run["reasonForIncompletion"], &["order-${workflow.input.order}"]);
    for wanted in [wanted, prefixed] {
        server.save(json!({ "cancelOn": [wanted], "tasks": [noop("n")] })).ok();
        server.post("/workflow/flow", json!({})).refused(400, &["cancelOn", "${workflow.input.order}"]);
    }
}

#[test]
fn cancel_on_ends_the_runs_that_were_open_and_not_one_that_the_event_starts() {
    let server = Server::on_virtual_clock();
    let cancel_on = json!([{ "name": "edited", "key": "${workflow.input.page}" }]);
    let definition = json!({ "cancelOn": cancel_on, "tasks": [wait("quiet", "1h"), noop("index")] });
    server.save(definition.clone()).ok();
    let [same, other] = [1, 2].map(|page| server.start_with(definition.clone(), json!({ "page": page })));
    let start = json!({ "action": "start_workflow", "start_workflow": { "name": "flow", "input": { "page": "${page}" } } });
    server.post("/event", json!({ "name": "h", "event": "edited", "active": true, "actions": [start] })).ok();
    publish(&server, "edited", 1, json!({ "page": 1 }));
    server.advance("1h");
    assert_eq!(server.run(&same).story(), "TERMINATED: quiet CANCELED");
    mentions(&server.run(&same)["reasonForIncompletion"], &["edited"]);
    assert_eq!(server.run(&other)["status"], "COMPLETED");
    assert_eq!(server.search("/workflow/search", &[("query", "status = COMPLETED")]).ok()["totalHits"], 2);
}

#[test]
fn cancel_on_follows_the_input_of_a_rerun_and_the_definition_of_a_restart() {
    let server = Server::on_virtual_clock();
    let definition = |event| json!({ "cancelOn": { "name": event, "key": "${workflow.input.page}" }, "tasks": [noop("n"), wait_for_signal("w")] });
    let id = server.start_with(definition("edited"), json!({ "page": 1 }));
    let status_after = |event, page: u32| {
        publish(&server, event, page, json!({}));
        server.run(&id)["status"].clone()
    };
    assert_eq!(status_after("edited", 1), "TERMINATED");
    let rerun = format!("/workflow/{id}/rerun");
    for (page, from) in [(2, Value::Null), (3, json!("w"))] {
        let ended = server.run(&id);
        let from = from.as_str().map(|reference| &ended.task(reference)["taskId"]);
        let with_input = |input| json!({ "reRunFromTaskId": from, "workflowInput": input });
        server.post(&rerun, with_input(json!({ "other": 1 }))).refused(400, &["cancelOn"]);
        assert_eq!(*server.run(&id), *ended);
        server.post(&rerun, with_input(json!({ "page": page }))).text();
        assert_eq!(
            [status_after("edited", page - 1), status_after("edited", page)],
            ["RUNNING", "TERMINATED"]
        );
    }
    let restart_on = |definition| {
        server.save(definition).ok();
        assert_eq!(
            server.post(&format!("/workflow/{id}/restart?useLatestDefinitions=true"), json!({})).status,
            204
        );
    };
    restart_on(definition("moved"));
    assert_eq!([status_after("edited", 3), status_after("moved", 3)], ["RUNNING", "TERMINATED"]);
    restart_on(json!([wait_for_signal("w")]));
    assert_eq!(status_after("moved", 3), "RUNNING");
}

#[test]
fn an_event_task_wakes_more_waits_than_one_transaction_takes() {
    let server = Server::on_virtual_clock();
    server.save(json!([wait_for("w", json!({ "name": "conductor:sender:go", "key": "k" }))])).ok();
    start_many(&server, 1200, &json!({}));
    let send = with(step("EVENT", "e", json!({ "key": "k" })), json!({ "sink": "conductor:go" }));
    server.save_as("sender", json!([send]));
    server.post("/workflow/sender", json!({})).text();
    let completed =
        || server.search("/workflow/search", &[("query", "status = COMPLETED")]).ok()["totalHits"].clone();
    eventually(|| (completed() == 1201).then_some(()));
    start_many(&server, 600, &json!({}));
    assert_eq!(publish(&server, "conductor:sender:go", "k", json!({})), 600);
}

#[test]
fn a_test_run_publishes_nothing() {
    let server = Server::on_virtual_clock();
    let waiting = server.start(json!([wait_for("w", json!({ "name": "conductor:flow:go" }))]));
    let send = |reference, sink| with(step("EVENT", reference, json!({})), json!({ "sink": sink }));
    server.save(json!([send("own", "conductor:go"), send("broker", "nats:go")])).ok();
    assert_eq!(server.post("/workflow/test", json!({ "name": "flow" })).ok()["status"], "COMPLETED");
    assert_eq!(server.run(&waiting)["status"], "RUNNING");
}

#[test]
fn a_run_that_has_heard_very_many_keys_takes_none_of_their_events_again() {
    let mut server = Server::on_virtual_clock();
    let keyed = |reference| wait_for(reference, json!({ "name": "ok", "key": "${workflow.input.again}" }));
    let of_pass = wait_for("each", json!({ "name": "ok", "key": "${loop.output.iteration}" }));
    let any = |reference| wait_for(reference, json!({ "name": "ok" }));
    let tasks = json!([
        wait_for_signal("gate"),
        repeat(200, json!([of_pass])),
        keyed("again"),
        any("any"),
        keyed("last")
    ]);
    let id = server.start_with(tasks, json!({ "again": 150 }));
    (1..=100).for_each(|key| _ = publish(&server, "ok", key, json!({ "n": key })));
    server.signal(&id, json!({})).ok();
    server.settle();
    (101..=200).for_each(|key| assert_eq!(publish(&server, "ok", key, json!({ "n": key })), 1));
    assert_eq!(server.store.count("runs WHERE length(head) > 2000"), 0);
    server.crash_and_restart();
    (201..=203).for_each(|n| assert_eq!(publish(&server, "ok", 150, json!({ "n": n })), 1));
    let expected: Value = [None].into_iter().chain((1..=203).map(Some)).collect();
    assert_eq!(outputs(&server.run(&id)), expected);

    assert_eq!(crate::care::verify(&server.store.location), [""; 0]);
    server.delete(&format!("/workflow/{id}/remove")).ok();
    assert_eq!(server.store.count("parts"), 0);
}

#[test]
fn a_wait_with_no_key_leaves_nothing_of_the_keys_that_it_has_stepped_over() {
    let server = Server::on_virtual_clock();
    let keyed = wait_for("each", json!({ "name": "ok", "key": "${loop.output.iteration}" }));
    let any = step("WAIT", "any", json!({ "forEvent": { "name": "ok" }, "duration": "1s" }));
    let id = server.start(json!([
        repeat(30, json!([keyed, any])),
        wait_for("again", json!({ "name": "ok", "key": 20 }))
    ]));
    for key in 1..=30 {
        assert_eq!(publish(&server, "ok", key, json!({})), 1);
        server.advance("1s");
    }
    assert_eq!(server.run(&id).task("again")["status"], "IN_PROGRESS");
    assert!(server.store.count("parts WHERE id < -1000000000000") <= 2);
}

#[test]
fn restarts_do_not_pile_up_marks() {
    let mut server = Server::on_virtual_clock();
    for _ in 0..4 {
        server.crash_and_restart();
        server.advance("2d");
        server.start(json!([wait_for("w", json!({ "name": "go" }))]));
        assert_eq!(publish(&server, "go", Value::Null, json!({})), 1);
    }
    assert!(server.store.count("marks WHERE name LIKE 'listened%'") <= 2);
}

#[test]
fn an_id_is_consumed_for_its_own_name_until_the_retention_ends() {
    let server = Server::on_virtual_clock();
    let names = json!([{ "name": "order.created" }, { "name": "order.paid" }]);
    server.start(json!([repeat(9, json!([wait_for("w", names)]))]));
    let publish_id = |name| server.post("/events", json!({ "name": name, "id": 81 })).ok()["woke"].clone();
    assert_eq!(["order.created", "order.paid", "order.created", "order.paid"].map(publish_id), [1, 1, 0, 0]);
    server.advance("31d");
    assert_eq!(publish_id("order.paid"), 1);
}

#[test]
fn equal_numbers_are_one_key_and_strings_stay_text() {
    let server = Server::on_virtual_clock();
    let parse = |text| serde_json::from_str::<Value>(text).unwrap();
    let entry = json!({ "name": "paid", "key": "${workflow.input.key}" });
    for (run_key, other_key, equal_key) in [
        ("82", "\"82.0\"", "82.0"),
        ("8.3e1", "8.3", "\"83\""),
        ("9007199254740993", "9007199254740992", "9007199254740993.00"),
    ] {
        let input = json!({ "key": parse(run_key) });
        server.start_with(json!([wait_for("w", entry.clone())]), input.clone());
        let canceled =
            server.start_with(json!({ "cancelOn": entry, "tasks": [wait_for_signal("w")] }), input);
        assert_eq!([other_key, equal_key].map(|key| publish(&server, "paid", parse(key), json!({}))), [0, 1]);
        assert_eq!(server.run(&canceled)["status"], "TERMINATED");
    }
}

#[test]
fn waits_for_more_names_than_postgres_has_locks_park_in_one_transaction() {
    let server = Server::on_virtual_clock();
    let names = (0..100).map(|index| json!({ "name": format!("${{workflow.workflowId}}-{index}") }));
    server.save(json!([wait("first", "1m"), wait_for("w", names.collect())])).ok();
    let ids = start_many(&server, 200, &json!({}));
    server.advance("1m");
    assert_eq!(server.store.count("watchers"), 20_000);
    assert_eq!(publish(&server, &format!("{}-99", ids[0]), Value::Null, json!({})), 1);
}

fn list_event_keys(server: &Api) -> Value {
    each(&server.get("/events?name=n").ok(), "key")
}

#[test]
fn an_expired_event_is_kept_only_for_a_run_that_could_take_its_key() {
    let server = Server::on_virtual_clock();
    let wait_for_key = |reference, key| wait_for(reference, json!({ "name": "n", "key": key }));
    let set_key = |key| step("SET_VARIABLE", "set", json!({ "key": key }));
    let pause = wait("pause", "500d");
    // Parked for good: in a loop, on a key from a task, on a key from a variable, and after its wait.
    server.start(json!([repeat(9, json!([wait_for_key("w", "consumed")]))]));
    server.start(json!([set_key("a"), repeat(9, json!([wait_for_key("w", "${set.input.key}")]))]));
    server.start(json!([set_key("b"), wait_for_key("w", "${workflow.variables.key}")]));
    server.start(json!([wait_for("w", json!({ "name": "n" })), wait_for_signal("s")]));
    let late = server
        .start_with(json!([pause, wait_for_key("w", "${workflow.input.key}")]), json!({ "key": "kept" }));
    for key in ["gone", "consumed", "kept"] {
        publish(&server, "n", key, json!({ "key": key }));
    }
    server.advance("400d");
    assert_eq!(list_event_keys(&server), json!(["kept"]));
    eventually(|| (server.store.count("events") == 1).then_some(()));
    server.advance("100d");
    assert_eq!(server.run(&late)["output"], json!({ "key": "kept" }));
    assert_eq!(crate::care::verify(&server.store.location), [""; 0]);
    server.advance("1d");
    eventually(|| (server.store.count("events") == 0).then_some(()));
}

#[test]
fn an_expired_event_is_kept_for_a_wait_whose_key_can_still_change() {
    let server = Server::on_virtual_clock();
    let pass = json!([
        wait_for("w", json!({ "name": "n", "key": "${workflow.variables.key}" })),
        step("SET_VARIABLE", "set", json!({ "key": "second" }))
    ]);
    let id = server.start(json!({ "variables": { "key": "first" }, "tasks": [repeat(2, pass)] }));
    publish(&server, "n", "second", json!({}));
    server.advance("400d");
    assert_eq!(publish(&server, "n", "first", json!({})), 1);
    assert_eq!(server.run(&id)["status"], "COMPLETED");
}

/// A store that the released binary wrote, with events, their ids, parked runs and an undelivered event.
pub fn restore_format_3_events() -> std::sync::Arc<Store> {
    let (directory, store) = (tempfile::tempdir().unwrap(), Store::new());
    let copy = directory.path().join("copy.db");
    std::fs::copy(project().join("crates/cli/tests/server/stores/format-3-events.db"), &copy).unwrap();
    crate::commands::succeeds(&["store", "copy", "--from", copy.to_str().unwrap(), "--to", &store.location]);
    store
}

#[test]
fn a_format_3_store_keeps_its_ids_keys_and_deliveries_and_pins_by_key() {
    let server = Server::on(restore_format_3_events(), fermata(), &["--virtual-clock", START]);
    let publish_id = |name| server.post("/events", json!({ "name": name, "id": 81 })).ok()["woke"].clone();
    assert_eq!(["order.created", "order.paid"].map(publish_id), [0, 1]);
    // Its wait was parked with the key 82.0.
    assert_eq!(publish(&server, "numeric", 82, json!({})), 1);
    server.advance("400d");
    assert_eq!(list_event_keys(&server), json!(["kept"]));
    // The event was committed while its handler's condition was running. One of its two actions cannot succeed.
    assert_eq!(
        server.search("/workflow/search", &[("query", "workflowType = started")]).ok()["totalHits"],
        1
    );
    assert_eq!(each(&server.get("/events/failures").ok()["results"], "actionIndex"), json!([1]));
    assert_eq!(crate::care::verify(&server.store.location), [""; 0]);
}
