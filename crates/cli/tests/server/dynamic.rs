//! Tasks that are made up at run time: DYNAMIC and FORK_JOIN_DYNAMIC.

use crate::harness::*;
use crate::steps::*;

pub fn spread(inputs: Value) -> Value {
    step("FORK_JOIN_DYNAMIC", "fork", inputs)
}

fn listed() -> Value {
    let parameters = json!({ "dynamicForkTasksParam": "tasks", "dynamicForkTasksInputParamName": "inputs" });
    with(
        spread(json!({ "tasks": "${workflow.input.tasks}", "inputs": "${workflow.input.inputs}" })),
        parameters,
    )
}

#[test]
fn a_dynamic_task_becomes_the_one_that_it_names_with_that_ones_rules() {
    let server = Server::on_virtual_clock();
    server.put("/metadata/taskdefs", json!({ "name": "mail", "retryCount": 1, "retryDelaySeconds": 0 })).ok();
    let task = with(
        step("DYNAMIC", "d", json!({ "which": "${workflow.input.which}" })),
        json!({ "dynamicTaskNameParam": "which" }),
    );
    let id = server.start_with(json!([task, noop("x")]), json!({ "which": "mail" }));
    server.work("mail", "FAILED", json!({}));
    assert_eq!(server.work("mail", "COMPLETED", json!({}))["inputData"], json!({ "which": "mail" }));
    assert_eq!(server.run(&id).story(), "COMPLETED: d FAILED, d COMPLETED, x COMPLETED");
    mentions(&server.try_out(json!([task]), json!({}))["reasonForIncompletion"], &["`which`"]);
}

#[test]
fn listed_branches_get_their_inputs_as_data() {
    let mut server = Server::on_virtual_clock();
    let input = json!({
        "tasks": [step("SIMPLE", "a", json!({ "kept": 1, "text": "replaced" })), wait_for_signal("b")],
        "inputs": { "a": { "text": "${workflow.workflowId}" } },
    });
    let id = server.start_with(json!({ "tasks": [listed(), join(&["ignored"])], "outputParameters": { "all": "${join.output}", "b": "${b.output.n}" } }), input);
    server.crash_and_restart();
    assert_eq!(
        server.work("a", "COMPLETED", json!({ "n": 1 }))["inputData"],
        json!({ "kept": 1, "text": "${workflow.workflowId}" })
    );
    assert_eq!(
        server.run(&id).story(),
        "WAITING: fork COMPLETED, a COMPLETED, b IN_PROGRESS, join IN_PROGRESS"
    );
    server.update(&id, "b", "COMPLETED", json!({ "n": 2 })).ok();
    let run = server.run(&id);
    assert_eq!(run["output"], json!({ "all": { "a": { "n": 1 }, "b": { "n": 2 } }, "b": 2 }));
    assert_eq!(
        [&run.task("join")["inputData"]["joinOn"], &run.task("fork")["inputData"]["forkedTasks"]],
        [&json!(["a", "b"]); 2]
    );
}

#[test]
fn the_other_two_forms_name_their_branches() {
    let server = Server::on_virtual_clock();
    let alike = spread(
        json!({ "forkTaskType": "INLINE", "forkTaskInputs": [{ "expression": "$.__index" }, { "expression": "$.__index" }] }),
    );
    let run = server.try_out(json!([repeat(2, json!([alike, join(&[])]))]), json!({}));
    assert_eq!(
        run.task("join__2")["outputData"],
        json!({ "_INLINE_0__2": { "result": 0 }, "_INLINE_1__2": { "result": 1 } })
    );

    server.start(json!([spread(json!({ "forkTaskName": "mail", "forkTaskInputs": ["x"] })), join(&[])]));
    assert_eq!(server.poll("mail").unwrap()["inputData"], json!({ "input": "x", "__index": 0 }));

    let old = spread(
        json!({ "list": { "dynamicTasks": [{ "taskName": "mail", "referenceName": "m", "input": { "n": 1 } }] } }),
    );
    server.start(json!([with(old, json!({ "dynamicForkJoinTasksParam": "list" })), join(&[])]));
    assert_eq!(server.poll("mail").unwrap()["referenceTaskName"], "m");
}

#[test]
fn a_fork_takes_from_none_to_its_limit_and_fails_on_what_it_cannot_use() {
    crate::limits::capped(400, |server| {
        let run_with = |tasks: Value| {
            server.ended(&server.start_with(json!([listed(), join(&[])]), json!({ "tasks": tasks })))
        };
        let many = |count: usize| (0..count).map(|n| noop(&format!("t{n}"))).collect();
        assert_eq!(run_with(many(0)).story(), "COMPLETED: fork COMPLETED, join COMPLETED");
        assert_eq!(run_with(many(10_000)).tasks().len(), 10_002);
        for (tasks, cause) in [
            (many(10_001), "10000 branches"),
            (json!("none"), "must hold a list"),
            (json!([noop("a"), noop("a")]), "`a` is already in use"),
            (json!([noop("join")]), "`join` is already in use"),
            (json!([{ "name": "a" }]), "taskReferenceName"),
        ] {
            mentions(&run_with(tasks)["reasonForIncompletion"], &[cause]);
        }
    });
}

#[test]
fn forks_side_by_side_give_their_branches_different_references() {
    let server = Server::on_virtual_clock();
    let named = |task, reference: &str| with(task, json!({ "taskReferenceName": reference }));
    let branch = |side: &str| {
        json!([
            named(spread(json!({ "forkTaskInputs": [{}], "forkTaskName": "w" })), side),
            named(join(&[]), &format!("{side}_join"))
        ])
    };
    server.start(json!([fork(json!([branch("left"), branch("right")])), join(&["left_join", "right_join"])]));
    assert_eq!(each(&server.poll_many("w", 2).into(), "referenceTaskName"), json!(["_w_0", "_right_w_0"]));
}
