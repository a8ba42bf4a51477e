//! What a rerun or a retry does to skips, links, forks, events and limits.

use crate::awaiting::wait_for;
use crate::dynamic::spread;
use crate::harness::*;
use crate::joins::rename;
use crate::links::{follow, mail, mailed, status};
use crate::operations::{operate, rerun_from};
use crate::steps::*;

fn rerun(server: &Api, id: &str, reference: &str) {
    rerun_from(server, id, server.run(id).task(reference), json!({}));
}

fn skip(server: &Api, id: &str, reference: &str) {
    assert!(server.put(&format!("/workflow/{id}/skiptask/{reference}"), json!({})).status < 300);
}

#[test]
fn a_task_that_was_skipped_ahead_is_passed_only_when_the_flow_comes_to_it() {
    let server = Server::on_virtual_clock();
    let id = server.start(json!([wait_for_signal("a"), once("b"), noop("c"), once("d")]));
    skip(&server, &id, "c");
    server
        .post(&format!("/tasks/{}/log", text(&server.run(&id).task("c")["taskId"])), json!("a line"))
        .text();
    server.signal(&id, json!({}));
    // The first time the flow has yet to pass it, and the second time it has.
    for failing in [&[("b", "FAILED")][..], &[("b", "COMPLETED"), ("d", "FAILED")]] {
        failing.iter().for_each(|(task, status)| _ = server.work(task, status, json!({})));
        rerun(&server, &id, "b");
        assert_eq!(server.run(&id).story(), "RUNNING: a COMPLETED, c SKIPPED, b SCHEDULED");
    }
    ["b", "d"].iter().for_each(|task| _ = server.work(task, "COMPLETED", json!({})));
    assert_eq!(server.run(&id)["status"], "COMPLETED");
}

#[test]
fn a_rerun_ends_the_links_that_its_steps_made_or_used_and_no_others() {
    let server = Server::on_virtual_clock();
    let id =
        server.start(json!([mail("approval"), once("prepare"), wait_for_signal("approval"), once("act")]));
    let send = || {
        let (task, link) = mailed(&server);
        server.report(&task, "COMPLETED", json!({})).ok();
        server.work("prepare", "FAILED", json!({}));
        link
    };
    let post = |link: &str| status(follow(&server, "POST", link).body("{}"));
    let misdirected = send();
    rerun(&server, &id, "mail");
    let link = send();
    rerun(&server, &id, "prepare");
    server.work("prepare", "COMPLETED", json!({}));
    assert_eq!([post(&misdirected), post(&link)], [409, 200]);
    assert_eq!(server.run(&id).task("approval")["wait"]["endedBy"], "link");
    server.work("act", "FAILED", json!({}));
    rerun(&server, &id, "approval");
    assert_eq!(post(&link), 409);
}

#[test]
fn a_rerun_in_a_loop_waits_only_for_the_branches_of_its_own_pass() {
    let server = Server::on_virtual_clock();
    let body =
        json!([spread(json!({ "forkTaskInputs": "${loop.output.item}", "forkTaskName": "w" })), join(&[])]);
    let id = server.start(json!([do_while("true", json!({ "items": [[1, 2], [1]] }), body)]));
    ["COMPLETED", "COMPLETED", "FAILED_WITH_TERMINAL_ERROR"]
        .iter()
        .for_each(|status| _ = server.work("w", status, json!({})));
    rerun(&server, &id, "_w_0__2");
    server.work("w", "COMPLETED", json!({}));
    assert_eq!(server.run(&id)["status"], "COMPLETED");
}

#[test]
fn a_rerun_of_an_event_task_is_a_new_event() {
    let server = Server::on_virtual_clock();
    let heard = json!({ "name": "conductor:sender:go" });
    let listener = server.start(json!([wait_for("first", heard.clone()), wait_for("second", heard)]));
    server.save_as("sender", json!([with(step("EVENT", "e", json!({})), json!({ "sink": "conductor:go" }))]));
    rerun(&server, &server.post("/workflow/sender", json!({})).text(), "e");
    assert_eq!(server.ended(&listener)["status"], "COMPLETED");
}

#[test]
fn a_retried_run_queues_for_its_place_again() {
    let server = Server::on_virtual_clock();
    let definition = one_at_a_time(json!([once("a")]));
    let first = server.start(definition.clone());
    server.work("a", "FAILED", json!({}));
    let second = server.start(definition);
    operate(&server, &first, "retry");
    for id in [second, first] {
        let [task] = &server.poll_many("a", 2)[..] else { panic!("one run at a time") };
        assert_eq!(task["workflowInstanceId"], id);
        server.report(task, "COMPLETED", json!({})).ok();
    }
}

#[test]
fn a_retry_does_not_forget_a_permissive_failure_of_an_earlier_pass() {
    let server = Server::on_virtual_clock();
    for kept in [1, 2] {
        let permissive = |reference| with(once(reference), json!({ "permissive": true }));
        let body = json!([permissive("a")]);
        let id = server.start(json!([
            permissive("b"),
            do_while("true", json!({ "items": [1, 2], "keepLastN": kept }), body)
        ]));
        [("b", "FAILED"), ("a", "FAILED"), ("a", "COMPLETED")]
            .iter()
            .for_each(|(task, status)| _ = server.work(task, status, json!({})));
        operate(&server, &id, "retry");
        server.work("b", "COMPLETED", json!({}));
        assert_eq!(server.run(&id)["status"], "FAILED");
    }
}

#[test]
fn a_retried_dynamic_task_has_its_input_resolved_again() {
    let server = Server::on_virtual_clock();
    let task = step("DYNAMIC", "d", json!({ "which": "a", "v": "${workflow.variables.v}" }));
    let id = server.start(json!([with(task, json!({ "dynamicTaskNameParam": "which", "retryCount": 0 }))]));
    server.post(&format!("/workflow/{id}/variables"), json!({ "v": 2 })).ok();
    server.work("a", "FAILED", json!({}));
    operate(&server, &id, "retry");
    assert_eq!(server.poll("a").unwrap()["inputData"]["v"], 2);
}

#[test]
fn a_wait_that_is_due_during_its_retry_delay_takes_an_event_that_came_in_time() {
    let server = Server::on_virtual_clock();
    let wait = step("WAIT", "w", json!({ "duration": "10m", "forEvent": { "name": "paid" } }));
    let id = server.start(json!([ruled(wait, json!({ "retryCount": 1, "retryDelaySeconds": 3600 }))]));
    server.update(&id, "w", "FAILED", json!({})).text();
    server.post("/events", json!({ "name": "paid" })).ok();
    server.advance("10m");
    assert_eq!(server.run(&id).tasks()[1]["wait"]["endedBy"], "event");
}

#[test]
fn a_large_input_is_kept_through_passes_and_crashes_and_replaced_by_a_rerun() {
    let mut server = Server::on_virtual_clock();
    let items = |letter: &str, length| json!({ "items": [letter.repeat(length), letter.repeat(length + 1)] });
    let body = json!([step("SIMPLE", "a", json!({ "item": "${loop.output.item}" }))]);
    let id = server.start_with(
        json!([do_while("true", json!({ "items": "${workflow.input.items}" }), body)]),
        items("x", 20_000),
    );
    for (input, next) in [
        (items("x", 20_000), items("y", 20_000)),
        (items("y", 20_000), items("z", 1)),
        (items("z", 1), items("x", 20_000)),
    ] {
        for item in input["items"].as_array().unwrap() {
            assert_eq!(server.work("a", "COMPLETED", json!({}))["inputData"]["item"], *item);
        }
        server.crash_and_restart();
        assert_eq!(server.run(&id).task("loop")["inputData"], input);
        rerun_from(&server, &id, server.run(&id).task("loop"), json!({ "taskInput": next }));
    }
    server.delete(&format!("/workflow/{id}/remove?archiveWorkflow=false")).ok();
    assert_eq!(server.store.count("parts"), 0);
}

#[test]
fn whatever_a_rerun_sends_or_leaves_sent_has_a_link_that_works() {
    let server = Server::on_virtual_clock();
    let link = json!({ "to": "mail", "link": "${resumeUrl.h}" });
    let dynamic = with(step("DYNAMIC", "mail", link.clone()), json!({ "dynamicTaskNameParam": "to" }));
    let forked = spread(json!({ "forkTaskName": "mail", "forkTaskInputs": [link] }));
    let human = || step("HUMAN", "h", json!({}));
    for (tasks, from, gives_input) in [
        (json!([dynamic, human()]), "mail", false),
        (json!([forked, join(&[]), human()]), "_mail_0", false),
        (json!([mail("h"), human()]), "mail", true),
    ] {
        let id = server.start(tasks);
        let input = server.work("mail", "COMPLETED", json!({}))["inputData"].clone();
        server.delete(&format!("/workflow/{id}"));
        rerun_from(
            &server,
            &id,
            server.run(&id).task(from),
            json!({ "taskInput": gives_input.then_some(input) }),
        );
        let link = server.work("mail", "COMPLETED", json!({}))["inputData"]["link"].clone();
        assert_eq!(status(follow(&server, "POST", text(&link)).body("{}")), 200, "{from}");
    }
    let id = server.start(json!([do_while(
        "true",
        json!({ "items": [1, 2] }),
        json!([mail("h"), noop("n"), human()])
    )]));
    let mut links = Vec::new();
    for _ in 0..2 {
        links.push(text(&server.work("mail", "COMPLETED", json!({}))["inputData"]["link"]).to_owned());
        server.update(&id, "h", "COMPLETED", json!({})).text();
    }
    rerun(&server, &id, "n__1");
    assert_eq!(
        links.iter().map(|link| status(follow(&server, "POST", link).body("{}"))).collect::<Vec<_>>(),
        [200, 409]
    );
}

#[test]
fn a_rerun_from_a_skipped_task_is_refused_and_one_from_before_it_undoes_the_skip() {
    let server = Server::on_virtual_clock();
    let id = server.start(json!([once("a"), noop("b"), once("c"), noop("d")]));
    skip(&server, &id, "c");
    server.work("a", "COMPLETED", json!({}));
    let from = json!({ "reRunFromTaskId": server.run(&id).task("c")["taskId"] });
    server.post(&format!("/workflow/{id}/rerun"), from).refused(409, &["was skipped"]);
    rerun(&server, &id, "a");
    server.work("a", "COMPLETED", json!({}));
    assert_eq!(server.run(&id).story(), "RUNNING: a COMPLETED, b COMPLETED, c SCHEDULED");
}

#[test]
fn a_join_waits_for_the_flow_to_pass_a_skipped_task_and_not_for_a_skipped_fork() {
    let server = Server::on_virtual_clock();
    let twice = |body| do_while("true", json!({ "items": [1, 2] }), body);
    let id = server.start(json!([fork(json!([[twice(json!([once("a")])), noop("b")]])), join(&["b"])]));
    skip(&server, &id, "b");
    for _ in 0..2 {
        assert_eq!(server.run(&id).task("join")["status"], "IN_PROGRESS");
        server.work("a", "COMPLETED", json!({}));
    }
    assert_eq!(server.run(&id)["status"], "COMPLETED");

    let dynamic = spread(json!({ "forkTaskType": "NOOP", "forkTaskInputs": [1] }));
    for (fork, join) in [(dynamic, join(&[])), (fork(json!([[noop("x")]])), join(&["x"]))] {
        let id = server.start(json!([twice(json!([once("a"), fork, join]))]));
        server.work("a", "COMPLETED", json!({}));
        skip(&server, &id, "fork");
        server.work("a", "COMPLETED", json!({}));
        assert_eq!(server.run(&id)["status"], "COMPLETED");
    }
}

#[test]
fn a_loop_goes_on_dropping_old_passes_after_a_rerun() {
    let server = Server::on_virtual_clock();
    let id = server.start(json!([do_while(
        "true",
        json!({ "items": vec![0; 6], "keepLastN": 2 }),
        json!([once("a")])
    )]));
    ["COMPLETED", "COMPLETED", "COMPLETED", "FAILED"]
        .iter()
        .for_each(|status| _ = server.work("a", status, json!({})));
    rerun(&server, &id, "a__4");
    (0..3).for_each(|_| _ = server.work("a", "COMPLETED", json!({})));
    assert_eq!(server.run(&id).story(), "COMPLETED: loop COMPLETED, a__5 COMPLETED, a__6 COMPLETED");
}

#[test]
fn a_join_passes_a_skipped_task_once_nothing_open_leads_to_it() {
    let server = Server::on_virtual_clock();
    let inner = [(fork(json!([[once("a")]])), "inner"), (join(&["a"]), "inner_join")]
        .map(|(task, reference)| with(task, json!({ "taskReferenceName": reference })));
    let branch = json!([inner[0], inner[1], once("x"), once("b")]);
    let id = server.start(json!([fork(json!([branch])), join(&["b"]), noop("z")]));
    skip(&server, &id, "b");
    server.work("a", "COMPLETED", json!({}));
    assert_eq!(server.run(&id).task("join")["status"], "IN_PROGRESS");
    server.work("x", "COMPLETED", json!({}));
    assert_eq!(server.run(&id)["status"], "COMPLETED");

    let branch = json!([once("a"), switch("x", json!({ "x": [noop("n")], "y": [once("b")] }))]);
    let id = server.start(json!([fork(json!([[wait_for_signal("side")], branch])), join(&["b"]), noop("z")]));
    skip(&server, &id, "b");
    assert_eq!(server.run(&id).task("join")["status"], "IN_PROGRESS");
    server.work("a", "COMPLETED", json!({}));
    assert_eq!(server.run(&id).task("z")["status"], "COMPLETED");
}

fn one_at_a_time(tasks: Value) -> Value {
    json!({ "rateLimitConfig": { "rateLimitKey": "k", "concurrentExecLimit": 1 }, "tasks": tasks })
}

#[test]
fn nothing_is_skipped_in_a_loop_that_is_held_back() {
    let server = Server::on_virtual_clock();
    let [_, held] = [(); 2].map(|()| server.start(one_at_a_time(json!([repeat(1, json!([once("a")]))]))));
    server.put(&format!("/workflow/{held}/skiptask/a"), json!({})).refused(409, &["not running a pass"]);
}

#[test]
fn a_signal_does_not_cost_a_run_its_place_at_a_limit() {
    let server = Server::on_virtual_clock();
    let [first, second, _] = [(); 3].map(|()| {
        let id = server.start(one_at_a_time(json!([wait_for_signal("w"), once("a")])));
        server.advance("1s");
        id
    });
    server.update(&second, "w", "COMPLETED", json!({})).ok();
    server.delete(&format!("/workflow/{first}")).ok();
    assert_eq!(server.poll("a").unwrap()["workflowInstanceId"], second);
}

#[test]
fn a_rerun_that_undoes_a_later_permitted_failure_leaves_an_earlier_one_standing() {
    for first_keeps in [json!({}), json!({ "keepLastN": 1 })] {
        let server = Server::on_virtual_clock();
        let twice = |name: &str, keeps: Value| {
            let body = json!([with(once(name), json!({ "permissive": true }))]);
            let task = do_while("true", with(keeps, json!({ "items": [1, 2] })), body);
            with(task, json!({ "taskReferenceName": format!("all_{name}") }))
        };
        let id =
            server.start(json!([twice("p", first_keeps), noop("m"), twice("q", json!({ "keepLastN": 1 }))]));
        for task in ["p", "q"] {
            ["FAILED", "COMPLETED"].iter().for_each(|status| _ = server.work(task, status, json!({})));
        }
        rerun(&server, &id, "m");
        (0..2).for_each(|_| _ = server.work("q", "COMPLETED", json!({})));
        assert_eq!(server.run(&id)["status"], "FAILED");
    }
}

#[test]
fn a_rerun_beside_a_loop_leaves_its_passes_and_its_forgotten_failure() {
    for (fourth, end) in [("COMPLETED", "COMPLETED"), ("FAILED", "FAILED")] {
        let server = Server::on_virtual_clock();
        let body = json!([with(once("p"), json!({ "permissive": true }))]);
        let five = do_while("true", json!({ "items": [1, 2, 3, 4, 5], "keepLastN": 1 }), body);
        let id = server.start(json!([fork(json!([[once("a"), once("b")], [five]])), join(&["b", "loop"])]));
        for (task, status) in [("p", "COMPLETED"), ("a", "COMPLETED"), ("p", "COMPLETED"), ("p", "COMPLETED")]
        {
            server.work(task, status, json!({}));
        }
        for (task, status) in [("p", fourth), ("p", "COMPLETED"), ("b", "FAILED")] {
            server.work(task, status, json!({}));
        }
        rerun(&server, &id, "b");
        assert_eq!(server.poll("p"), None);
        server.work("b", "COMPLETED", json!({}));
        assert_eq!(server.run(&id)["status"], end);
    }
}

#[test]
fn a_worker_that_gives_back_an_old_task_does_not_let_its_rerun_past_a_limit() {
    let server = Server::on_virtual_clock();
    let limit = json!({ "rateLimitKey": "all", "concurrentExecLimit": 1 });
    server.save(json!({ "rateLimitConfig": limit, "tasks": [worker("a")] })).ok();
    let start = || server.post("/workflow/flow", json!({})).text();
    let (first, old) = (start(), server.poll("a").unwrap());
    server.delete(&format!("/workflow/{first}")).ok();
    let second = start();
    rerun(&server, &first, "a");
    server.report(&old, "IN_PROGRESS", json!({})).text();
    assert_eq!(each(&server.poll_many("a", 2).into(), "workflowInstanceId"), json!([second]));
    server.delete(&format!("/workflow/{second}")).ok();
    assert_eq!(server.poll("a").unwrap()["workflowInstanceId"], first);
}

#[test]
fn a_rerun_from_a_loop_undoes_its_forgotten_failure_whatever_other_loops_have_forgotten() {
    let server = Server::on_virtual_clock();
    let thrice = |name: &str| {
        let body = json!([with(once(name), json!({ "permissive": true }))]);
        let task = do_while("true", json!({ "items": [1, 2, 3], "keepLastN": 1 }), body);
        with(task, json!({ "taskReferenceName": format!("all_{name}") }))
    };
    let complete = |task, times| (0..times).for_each(|_| _ = server.work(task, "COMPLETED", json!({})));
    let id = server.start(json!([fork(json!([[thrice("a")], [thrice("b")]])), join(&["all_a", "all_b"])]));
    server.work("b", "FAILED", json!({}));
    complete("b", 2);
    complete("a", 3);
    rerun(&server, &id, "all_b");
    complete("b", 3);
    assert_eq!(server.run(&id)["status"], "COMPLETED");
}

#[test]
fn a_rerun_leaves_the_work_of_other_branches_whatever_their_order() {
    let server = Server::on_virtual_clock();
    let (label, payment) = (json!([once("label"), once("print")]), json!([once("charge"), wait("w", "3d")]));
    let nested =
        json!([rename(fork(json!([label, [noop("n")]])), "inner"), rename(join(&["print"]), "inner_join")]);
    for (branches, last) in [
        (json!([label, payment]), "print"),
        (json!([payment, label]), "print"),
        (json!([nested, payment]), "inner_join"),
    ] {
        let id = server.start(json!([fork(branches), join(&[last, "w"]), once("ship")]));
        ["label", "print", "charge"].iter().for_each(|task| _ = server.work(task, "COMPLETED", json!({})));
        server.advance("3d");
        server.work("ship", "COMPLETED", json!({}));
        let before = server.run(&id);
        rerun(&server, &id, "label");
        assert_eq!((server.poll("charge"), server.poll("ship")), (None, None));
        server.work("label", "COMPLETED", json!({}));
        server.work("print", "COMPLETED", json!({ "copy": 2 }));
        server.work("ship", "COMPLETED", json!({}));
        let after = server.run(&id);
        assert_eq!(after["status"], "COMPLETED");
        assert_eq!([after.task("charge"), after.task("w")], [before.task("charge"), before.task("w")]);
        assert!(after.task("join")["outputData"].to_string().contains(r#""print":{"copy":2}"#));
    }
}

#[test]
fn a_rerun_in_a_loop_keeps_the_other_branches_of_its_pass_and_repeats_later_passes() {
    let server = Server::on_virtual_clock();
    let body = json!([fork(json!([[once("a")], [once("b")]])), join(&["a", "b"])]);
    let id = server.start(json!([do_while("true", json!({ "items": [1, 2, 3] }), body)]));
    let complete = |task| server.work(task, "COMPLETED", json!({}))["referenceTaskName"].clone();
    ["a", "b"].repeat(3).into_iter().for_each(|task| _ = complete(task));
    rerun(&server, &id, "a__2");
    assert_eq!(server.poll("b"), None);
    assert_eq!(["a", "a", "b"].map(complete), ["a__2", "a__3", "b__3"]);
    assert_eq!(server.run(&id)["status"], "COMPLETED");
}

#[test]
fn a_rerun_of_a_dynamic_branch_keeps_the_other_branches() {
    let server = Server::on_virtual_clock();
    let dynamic = spread(json!({ "forkTaskName": "w", "forkTaskInputs": [1, 2, 3] }));
    let id = server.start(json!([dynamic, join(&[]), noop("after")]));
    (0..3).for_each(|_| _ = server.work("w", "COMPLETED", json!({ "n": 1 })));
    rerun(&server, &id, "_w_0");
    server.work("w", "COMPLETED", json!({ "n": 2 }));
    let run = server.run(&id);
    assert_eq!(run["status"], "COMPLETED");
    assert_eq!(
        run.task("join")["outputData"],
        json!({ "_w_0": { "n": 2 }, "_w_1": { "n": 1 }, "_w_2": { "n": 1 } })
    );
    rerun(&server, &id, "fork");
    assert_eq!(server.poll_many("w", 4).len(), 3);
}

#[test]
fn a_rerun_keeps_the_deadline_and_the_link_of_a_wait_in_another_branch() {
    let server = Server::on_virtual_clock();
    let reminder = step("NOOP", "remind", json!({ "link": "${resumeUrl.w}" }));
    let branches = json!([[once("label"), reminder, once("print")], [mail("w"), wait("w", "3d")]]);
    let id = server.start(json!([fork(branches), join(&["print", "w"])]));
    let (task, link) = mailed(&server);
    server.report(&task, "COMPLETED", json!({})).ok();
    server.advance("1d");
    server.work("label", "COMPLETED", json!({}));
    server.work("print", "FAILED", json!({}));
    rerun(&server, &id, "label");
    assert_eq!((server.poll("mail"), &server.run(&id)["wakeAt"]), (None, &json!(START_MS + 3 * DAY_MS)));
    assert_eq!(status(follow(&server, "POST", &link).body("{}")), 200);
}

#[test]
fn a_rerun_of_a_sub_workflow_leaves_the_other_branches_of_its_parent_running() {
    let server = Server::on_virtual_clock();
    server.save_as("child", json!([once("a")]));
    let branches =
        json!([[sub_workflow("sub", "child", json!({})), noop("n")], [once("charge"), once("slow")]]);
    let id = server.start(json!([fork(branches), join(&["n", "slow"])]));
    ["a", "charge"].iter().for_each(|task| _ = server.work(task, "COMPLETED", json!({})));
    let claimed = server.poll("slow").unwrap();
    rerun(&server, &server.child(&id, "sub"), "a");
    server.report(&claimed, "COMPLETED", json!({})).ok();
    assert_eq!((server.poll("charge"), &server.run(&id)["status"]), (None, &json!("RUNNING")));
    server.work("a", "COMPLETED", json!({}));
    assert_eq!(server.run(&id)["status"], "COMPLETED");
}

#[test]
fn a_rerun_that_takes_another_case_reopens_the_join_that_went_on_without_it() {
    let server = Server::on_virtual_clock();
    let choice = switch("x", json!({ "x": [noop("a")], "y": [once("b")] }));
    let id = server.start(json!([fork(json!([[choice]])), join(&["b"]), noop("after")]));
    rerun_from(&server, &id, server.run(&id).task("switch"), json!({ "taskInput": { "value": "y" } }));
    assert_eq!(
        server.run(&id).story(),
        "RUNNING: fork COMPLETED, switch COMPLETED, join IN_PROGRESS, b SCHEDULED"
    );
}

#[test]
fn a_rerun_that_would_leave_a_terminate_task_standing_is_refused() {
    let server = Server::on_virtual_clock();
    let stop = step("TERMINATE", "stop", json!({ "terminationStatus": "FAILED" }));
    let id = server.start(json!([fork(json!([[once("a")], [wait("w", "1d"), stop]])), join(&["a"])]));
    server.advance("1d");
    let request = json!({ "reRunFromTaskId": server.run(&id).task("a")["taskId"] });
    server.post(&format!("/workflow/{id}/rerun"), request).refused(409, &["leads to `stop`"]);
    rerun(&server, &id, "w");
    assert!(server.poll("a").is_some());
}
