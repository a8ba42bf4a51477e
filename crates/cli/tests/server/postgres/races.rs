//! Events, timers and moves that race on two nodes, on the real clock.

use super::{new_database, node};
use crate::awaiting::{publish, wait_for};
use crate::harness::*;
use crate::steps::*;

const RACES: usize = 120;

/// Gives what each race gave. Several run at once, so that transactions overlap.
fn race<T: Send>(run: impl Fn(usize) -> T + Sync) -> Vec<T> {
    std::thread::scope(|scope| {
        let run = &run;
        let lanes = [0, 1, 2, 3]
            .map(|lane| scope.spawn(move || (lane..RACES).step_by(4).map(run).collect::<Vec<_>>()));
        lanes.into_iter().flat_map(|lane| lane.join().unwrap()).collect()
    })
}

fn near_deadline(inputs: Value) -> Value {
    json!([step("WAIT", "w", with(inputs, json!({ "duration": "${workflow.input.ms}ms" }))), noop("after")])
}

#[test]
fn an_event_that_races_its_wait_being_created_is_never_lost() {
    let (_database, store) = new_database();
    let (a, b) = (node(&store), node(&store));
    a.save(json!([
        wait_for_signal("gate"),
        wait_for("w", json!({ "name": "paid", "key": "${workflow.workflowId}" }))
    ]))
    .ok();
    let (a, b) = (&a.api, &b.api);
    let ids = race(|number| {
        let id = a.post("/workflow/flow", json!({})).text();
        std::thread::scope(|scope| {
            scope.spawn(|| a.signal(&id, json!({})).ok());
            publish(b, "paid", &*id, json!({ "n": number }));
        });
        (id, number)
    });
    ids.iter().for_each(|(id, number)| assert_eq!(a.ended(id)["output"], json!({ "n": number })));
    assert_eq!(store.count("watchers"), 0);
}

#[test]
fn of_an_event_and_a_timer_the_earlier_wins() {
    let (_database, store) = new_database();
    let (a, b) = (node(&store), node(&store));
    a.save(near_deadline(json!({ "forEvent": { "name": "paid", "key": "${workflow.workflowId}" } }))).ok();
    let (a, b) = (&a.api, &b.api);
    let ids = race(|number| {
        let id = a.post("/workflow/flow", json!({ "ms": number / 2 })).text();
        publish(b, "paid", &*id, json!({}));
        id
    });
    for id in ids {
        let run = b.ended(&id);
        assert_eq!(run.story(), "COMPLETED: w COMPLETED, after COMPLETED");
        let (wait, event) = (&run.task("w")["wait"], b.get(&format!("/events?name=paid&key={id}")).ok());
        // Within the deadline's own millisecond, either may have been first.
        match event[0]["time"].as_i64().unwrap().cmp(&wait["wakeAt"].as_i64().unwrap()) {
            std::cmp::Ordering::Less => assert_eq!(wait["endedBy"], "event", "{wait} {event}"),
            std::cmp::Ordering::Greater => assert_eq!(wait["endedBy"], "timer", "{wait} {event}"),
            std::cmp::Ordering::Equal => {}
        }
    }
}

#[test]
fn a_move_that_races_the_old_timer_either_holds_or_is_refused() {
    let (_database, store) = new_database();
    let (a, b) = (node(&store), node(&store));
    a.save(near_deadline(json!({}))).ok();
    let (a, b) = (&a.api, &b.api);
    let moves = race(|number| {
        let id = a.post("/workflow/flow", json!({ "ms": number / 2 })).text();
        let path = format!("/waits/{}", text(&b.run(&id).task("w")["taskId"]));
        (b.put(&path, json!({ "duration": "1h" })).status, id)
    });
    // Timers fire in order, so every old one has come by the time this does.
    a.ended(&a.post("/workflow/flow", json!({ "ms": RACES })).text());
    for (status, id) in moves {
        assert_eq!(
            (status, text(&a.run(&id)["status"])),
            if status == 200 { (200, "RUNNING") } else { (409, "COMPLETED") }
        );
    }
}

#[test]
fn a_link_and_a_repeated_call_work_on_any_node() {
    let (_database, store) = new_database();
    let (a, b) = (node(&store), node(&store));
    a.save(json!([step("WAIT", "w", json!({ "link": "${resumeUrl.w}" }))])).ok();
    let start =
        |node: &Api| Reply::to(node.request("POST", "/workflow/flow").header("Idempotency-Key", "k")).text();
    let (id, again) = std::thread::scope(|scope| {
        let again = scope.spawn(|| start(&b.api));
        (start(&a), again.join().unwrap())
    });
    assert_eq!(id, again);
    let run = a.run(&id);
    let token = text(&run.task("w")["inputData"]["link"]).rsplit('/').next().unwrap();
    Reply::to(b.request("POST", &format!("/../resume/{token}"))).ok();
    assert_eq!(a.run(&id)["status"], "COMPLETED");
}

#[test]
fn of_two_starts_that_race_for_one_permit_one_is_rejected() {
    let (_database, store) = new_database();
    let nodes = [node(&store), node(&store)];
    let limit =
        json!({ "rateLimitKey": "${workflow.input.key}", "concurrentExecLimit": 1, "policy": "REJECT" });
    nodes[0].save(json!({ "rateLimitConfig": limit, "tasks": [wait_for_signal("w")] })).ok();
    let apis = nodes.each_ref().map(|node| node.api.clone());
    let outcomes = race(|key| {
        let start = move |api: &Api| api.post("/workflow/flow", json!({ "key": key })).status;
        let mut statuses = std::thread::scope(|scope| {
            apis.each_ref().map(|api| scope.spawn(move || start(api))).map(|thread| thread.join().unwrap())
        });
        statuses.sort_unstable();
        statuses
    });
    assert_eq!(outcomes, [[200, 409]; RACES]);
}
