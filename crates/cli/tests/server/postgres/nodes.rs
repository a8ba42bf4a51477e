//! Several nodes on one database.

use std::sync::Arc;

use super::{new_database, node};
use crate::harness::*;
use crate::scenarios::start_many;
use crate::steps::*;

#[test]
fn nodes_start_together_and_any_serves_any_request() {
    let (_database, store) = new_database();
    let [a, b, c] = std::thread::scope(|scope| {
        [(); 3].map(|()| scope.spawn(|| node(&store))).map(|start| start.join().unwrap())
    });
    for (version, zone) in [(1, "Asia/Tokyo"), (2, "Europe/Madrid")] {
        a.save(json!({ "version": version, "tasks": [step("HUMAN", "h", json!({})), worker("work"), inline("i", "7")] })).ok();
        c.put("/settings", json!({ "timeZone": zone })).ok();
        let runs_so_far = || c.get("/usage").ok()["totalCredits"].as_i64().unwrap();
        let before = runs_so_far();
        std::thread::scope(|scope| {
            let id = b.post("/workflow/flow", json!({})).text();
            assert_eq!(
                [&a.run(&id)["workflowVersion"], &a.run(&id)["timeZone"]],
                [&json!(version), &json!(zone)]
            );
            let path = format!("/workflow/{id}/state?waitForSeconds=100");
            let held_call = scope.spawn({
                let a = a.api.clone();
                move || a.post(&path, json!({ "variables": { "held": true } })).ok()
            });
            let held_poll = scope.spawn(|| b.get("/tasks/poll/batch/work?timeout=5000").ok());
            c.run_once(&id, |run| run["variables"]["held"] == true);
            c.update(&id, "h", "COMPLETED", json!({})).ok();
            c.report(&held_poll.join().unwrap()[0], "COMPLETED", json!({})).ok();
            assert_eq!(held_call.join().unwrap()["output"], json!({ "result": 7 }));
        });
        assert_eq!(runs_so_far(), before + 3);
    }
}

#[test]
fn timers_are_shared_and_end_once_even_if_the_node_that_set_them_is_gone() {
    let (_database, store) = new_database();
    let [mut first, a, b] = [(); 3].map(|()| node(&store));
    first.save(json!([wait("w", "2s"), step("SET_VARIABLE", "x", json!({}))])).ok();
    let ids = start_many(&first, 1000, &json!({}));
    first.kill();
    ids.iter().for_each(|id| assert_eq!(a.ended(id).story(), "COMPLETED: w COMPLETED, x COMPLETED"));
    assert_eq!(b.get("/usage").ok()["totalCredits"], 2000);
}

#[test]
fn of_signals_racing_on_two_nodes_one_wins() {
    let (_database, store) = new_database();
    let nodes = [(); 2].map(|()| node(&store));
    for _ in 0..50 {
        let id = &nodes[0].start(json!([wait_for_signal("w"), step("HUMAN", "h", json!({}))]));
        let mut statuses = std::thread::scope(|scope| {
            let racers = nodes
                .each_ref()
                .map(|node| &node.api)
                .map(|api| scope.spawn(move || api.signal(id, json!({})).status));
            racers.map(|racer| racer.join().unwrap())
        });
        statuses.sort_unstable();
        assert_eq!(statuses, [200, 404]);
    }
}

#[test]
fn a_node_with_a_wrong_clock_wakes_nothing_early_or_late() {
    let (_database, store) = new_database();
    for (offset, offset_s) in [("+10m", 600), ("-10m", -600)] {
        let true_ms = || jiff::Timestamp::now().as_millisecond();
        let mut command = fermata();
        command.env("LD_PRELOAD", crate::machine::FAKETIME_LIBRARY);
        command.envs([("FAKETIME", offset), ("FAKETIME_DONT_FAKE_MONOTONIC", "1")]);
        let mut node = Server::on(Arc::clone(&store), command, &[]);
        let own_date = node.get("/health").headers["date"].to_str().unwrap().to_owned();
        let own_s = jiff::fmt::rfc2822::DateTimeParser::new().parse_timestamp(own_date).unwrap().as_second();
        assert!((own_s - true_ms() / 1000 - offset_s).abs() < 60, "its clock is not wrong");

        let asked = true_ms();
        let [long, short] = ["5m", "300ms"].map(|duration| node.start(json!([wait("w", duration)])));
        let ended = node.ended(&short)["endTime"].as_i64().unwrap();
        assert!((asked + 300..=true_ms()).contains(&ended));
        assert_eq!(node.run(&long)["state"], "WAITING");
        node.terminate();
    }
}

#[test]
fn schedules_keys_and_limits_hold_across_nodes() {
    let (_database, store) = new_database();
    let nodes = [(); 3].map(|()| node(&store));
    nodes[0].save(json!([ruled(worker("a"), json!({ "concurrentExecLimit": 2 }))])).ok();
    nodes[0].save_as("tick", json!([noop("x")]));
    let schedule =
        json!({ "name": "s", "cronExpression": "* * * * * *", "startWorkflowRequest": { "name": "tick" } });
    let (ids, taken): (Vec<Vec<_>>, Vec<Vec<_>>) = std::thread::scope(|scope| {
        let race = |api: &Api| {
            let start = |key: u32| {
                api.post("/scheduler/schedules", schedule.clone()).ok();
                api.post("/workflow", json!({ "name": "flow", "idempotencyKey": key, "idempotencyStrategy": "RETURN_EXISTING" })).text()
            };
            (
                (0..30).map(start).collect(),
                api.get("/tasks/poll/batch/a?count=9&timeout=1500").ok().as_array().unwrap().clone(),
            )
        };
        nodes
            .each_ref()
            .map(|node| &node.api)
            .map(|api| scope.spawn(move || race(api)))
            .into_iter()
            .map(|it| it.join().unwrap())
            .unzip()
    });
    assert!(ids[0] == ids[1] && ids[1] == ids[2]);
    assert_eq!(taken.concat().len(), 2);

    let firings = eventually(|| {
        Some(nodes[1].search("/scheduler/search/executions", &[("sort", "scheduledTime")]).ok())
            .filter(|page| page["totalHits"].as_u64() >= Some(4))
    });
    let moments: Vec<_> = each(&firings["results"], "scheduledTime")
        .as_array()
        .unwrap()
        .iter()
        .flat_map(Value::as_i64)
        .collect();
    assert!(moments.windows(2).all(|pair| pair[1] - pair[0] == 1000), "{moments:?}");
}

#[test]
fn parents_and_children_that_are_worked_on_different_nodes_all_finish() {
    let (_database, store) = new_database();
    let nodes = [(); 2].map(|()| node(&store));
    nodes[0].save_as("child", json!([worker("a"), inline("i", "1")]));
    let spread = step(
        "FORK_JOIN_DYNAMIC",
        "fork",
        json!({ "forkTaskWorkflow": "child", "forkTaskInputs": vec![0; 200] }),
    );
    let id = nodes[0].start(json!([spread, join(&[])]));
    std::thread::scope(|scope| {
        for api in nodes.iter().cycle().take(8).map(|node| &node.api) {
            scope.spawn(|| {
                eventually(|| {
                    api.poll_many("a", 5)
                        .iter()
                        .for_each(|task| _ = api.report(task, "COMPLETED", json!({})).ok());
                    (api.get(&format!("/workflow/{id}/status")).ok()["status"] == "COMPLETED").then_some(())
                })
            });
        }
    });
    assert_eq!(nodes[1].get("/usage").ok()["totalCredits"], 600);
    let polls = || nodes[1].get("/tasks/queue/polldata?taskType=elsewhere").ok();
    nodes[0].poll("elsewhere");
    assert_eq!(eventually(|| polls().get(0).cloned())["workerId"], "w1");
}

#[test]
fn a_node_has_every_save_of_another_however_many_it_has_missed() {
    let (_database, store) = new_database();
    let [a, b] = [(); 2].map(|()| node(&store));
    let outputs: Value = (0..20).map(|n| (format!("V{n}"), format!("${{workflow.env.V{n}}}"))).collect();
    a.save(json!({ "tasks": [noop("n")], "outputParameters": outputs })).ok();
    let (mut random, mut expected) = (fastrand::Rng::with_seed(3), json!({}));
    for saves in [1, 2, 1, 40, 5, 31, 1] {
        for _ in 0..saves {
            let (name, value) = (format!("V{}", random.u8(..20)), format!("v{}", random.u32(..)));
            let path = format!("/environment/{name}");
            if random.bool() && expected.as_object_mut().unwrap().remove(&name).is_some() {
                a.delete(&path).ok();
            } else {
                Reply::to(a.request("PUT", &path).body(value.clone())).ok();
                expected[name] = value.into();
            }
        }
        for node in [&b, &a] {
            let mut seen = node.ended(&node.post("/workflow/flow", json!({})).text())["output"].clone();
            seen.as_object_mut().unwrap().retain(|_, value| !value.is_null());
            assert_eq!(seen, expected);
        }
    }
}
