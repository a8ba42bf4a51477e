//! Branches, loops, forks, scripts and expressions.

use crate::harness::*;
use crate::steps::*;

#[test]
fn a_switch_runs_one_branch_and_goes_on() {
    let server = Server::on_virtual_clock();
    let by_value = switch("${workflow.input.v}", json!({ "true": [noop("a"), noop("b")], "3": [] }));
    let by_value = with(by_value, json!({ "defaultCase": [noop("other")] }));
    let by_script = with(by_value.clone(), json!({ "evaluatorType": "javascript", "expression": "$.value" }));
    for task in [by_value, by_script] {
        let choose = |value| server.try_out(json!([task, noop("x")]), json!({ "v": value }));
        let run = choose(json!(true));
        assert_eq!(run.story(), "COMPLETED: switch COMPLETED, a COMPLETED, b COMPLETED, x COMPLETED");
        assert_eq!(
            run.task("switch")["inputData"],
            json!({ "value": true, "case": "true", "hasChildren": "true" })
        );
        assert_eq!(
            run.task("switch")["outputData"],
            json!({ "evaluationResult": ["true"], "selectedCase": "true" })
        );
        assert_eq!(choose(json!(3)).story(), "COMPLETED: switch COMPLETED, x COMPLETED");
        assert_eq!(choose(json!(null)).story(), "COMPLETED: switch COMPLETED, other COMPLETED, x COMPLETED");
    }
}

#[test]
fn a_condition_sees_fresh_inputs_the_bodys_outputs_and_earlier_passes() {
    let server = Server::on_virtual_clock();
    let double =
        step("INLINE", "double", json!({ "n": "${loop.output.iteration}", "expression": "$.n * 2" }));
    let body = json!([double, step("SET_VARIABLE", "set", json!({ "last": "${double.output.result}" }))]);
    let condition = "$.last === $.double.result && $.loop[1].double.result === 2 && $.loop.iteration < 3";
    let tasks = json!([do_while(condition, json!({ "last": "${workflow.variables.last}" }), body)]);
    let output = json!({ "second": "${loop.output.2.double.result}", "all": "${loop.output..result}", "passes": "${loop.iteration}" });
    let run = server.try_out(json!({ "tasks": tasks, "outputParameters": output }), json!({}));
    assert_eq!(run["output"], json!({ "second": 4, "all": [2, 4, 6], "passes": 3 }));
    assert_eq!(run.task("set__3")["iteration"], 3);

    let broken = server.try_out(json!([do_while("$.no.such", json!({}), json!([noop("x")]))]), json!({}));
    assert_eq!(broken.story(), "FAILED: loop FAILED_WITH_TERMINAL_ERROR, x__1 COMPLETED");
}

#[test]
fn keep_last_n_drops_only_the_loops_own_old_passes() {
    let server = Server::on_virtual_clock();
    let looping = do_while("$.loop.iteration < 100", json!({ "keepLastN": "2" }), json!([wait("a", "1s")]));
    let id = server.start(json!([fork(json!([[looping], [wait("b", "50s"), noop("c")]])), join(&["loop"])]));
    server.advance("1h");
    let run = server.run(&id);
    let story = "COMPLETED: fork COMPLETED, loop COMPLETED, b COMPLETED, join COMPLETED, c COMPLETED, a__99 COMPLETED, a__100 COMPLETED";
    assert_eq!(run.story(), story);
    assert_eq!(
        run.task("join")["outputData"],
        json!({ "loop": { "iteration": 100, "99": { "a": {} }, "100": { "a": {} } } })
    );
}

#[test]
fn a_join_in_a_loop_waits_for_its_own_pass() {
    let server = Server::on_virtual_clock();
    let body =
        json!([fork(json!([[wait("a", "1s"), wait_for_signal("b")], [noop("c")]])), join(&["b", "c"])]);
    let id = server.start(json!([repeat(2, body)]));
    for pass in 1..=2 {
        assert_eq!(server.run(&id).task(&format!("join__{pass}"))["status"], "IN_PROGRESS");
        server.advance("1s");
        server.signal(&id, json!({ "pass": pass })).ok();
    }
    assert_eq!(server.run(&id).task("join__2")["outputData"], json!({ "b__2": { "pass": 2 } }));
}

#[test]
fn a_join_takes_on_the_troubles_of_its_tasks() {
    let server = Server::on_virtual_clock();
    let story = |more| {
        let failing = with(inline("a", "throw 1"), more);
        let id = server.start(json!([fork(json!([[failing], [wait("b", "1s")]])), join(&["a", "b"])]));
        server.advance("1s");
        server.run(&id).story().replace("fork COMPLETED, ", "")
    };
    assert_eq!(story(json!({})), "FAILED: a FAILED_WITH_TERMINAL_ERROR, b CANCELED, join CANCELED");
    assert_eq!(
        story(json!({ "permissive": true })),
        "FAILED: a FAILED_WITH_TERMINAL_ERROR, b COMPLETED, join FAILED"
    );
    assert_eq!(
        story(json!({ "optional": true })),
        "COMPLETED: a COMPLETED_WITH_ERRORS, b COMPLETED, join COMPLETED_WITH_ERRORS"
    );
    mentions(
        &server.try_out(json!([fork(json!([[noop("a")]]))]), json!({}))["reasonForIncompletion"],
        &["JOIN"],
    );
}

#[test]
fn terminate_ends_the_run_from_any_branch() {
    let server = Server::on_virtual_clock();
    let end = step(
        "TERMINATE",
        "end",
        json!({ "terminationStatus": "FAILED", "workflowOutput": "${workflow.input.n}" }),
    );
    let tasks = json!([fork(json!([[worker("a")], [end]])), join(&[])]);
    let run =
        server.try_out(json!({ "tasks": tasks, "outputParameters": { "unused": 1 } }), json!({ "n": 5 }));
    assert_eq!(
        (run.story().as_str(), &run["output"]),
        ("FAILED: fork COMPLETED, a CANCELED, end COMPLETED", &json!({ "output": 5 }))
    );
    mentions(&run["reasonForIncompletion"], &["Workflow is FAILED by TERMINATE task"]);
    assert_eq!(server.poll("a"), None);
}

#[test]
fn users_text_stays_text_in_scripts_and_expressions() {
    let server = Server::on_virtual_clock();
    let text = "'\"`); throw 1; /* \\ ${workflow.workflowId} \n 😀";
    let script = "[${workflow.input.t}, '${workflow.input.t}', `${workflow.input.t}`] // ${workflow.input.t}";
    let tasks = json!([
        inline("i", script),
        step("SET_VARIABLE", "s", json!({ "copy": "${i.output.result[0]}", "path": "${workflow.env.PATH}" }))
    ]);
    let run = server.try_out(tasks, json!({ "t": text }));
    assert_eq!(run.task("i")["outputData"], json!({ "result": [text, text, text] }));
    assert_eq!(run["variables"], json!({ "copy": text, "path": null }));
}

#[test]
fn an_endless_script_or_loop_harms_only_its_own_run() {
    let server = Server::with(&[]);
    let spinning = do_while("again", json!({ "again": true, "keepLastN": 1 }), json!([noop("x")]));
    let spinning = server.set_going(with(spinning, json!({ "evaluatorType": "value-param" })));
    let script = server.set_going(inline("i", "for (;;);"));
    assert_eq!(server.try_out(json!([inline("i", "6 * 7")]), json!({}))["output"], json!({ "result": 42 }));
    assert_eq!(
        [server.run(&script)["status"].clone(), server.run(&spinning)["status"].clone()],
        ["RUNNING", "RUNNING"]
    );
    server.delete(&format!("/workflow/{spinning}")).ok();
    let run = server.ended(&script);
    assert_eq!(run.story(), "FAILED: first COMPLETED, i FAILED");
    mentions(&run["output"]["error"], &["4 seconds"]);
}

#[test]
fn a_long_run_with_large_data_reads_back_whole() {
    let mut server = Server::on_virtual_clock();
    let mut tasks = vec![step("SIMPLE", "t0", json!({ "big": "${workflow.input.big}" }))];
    tasks.extend((1..1000).map(|n| {
        step("SET_VARIABLE", &format!("t{n}"), json!({ "previous": format!("${{t{}.seq}}", n - 1), "n": n }))
    }));
    tasks.push(wait("w", "1d"));
    let big = "x".repeat(1 << 20);
    let output = json!({ "echo": "${t0.output.echo}", "middle": "${t500.input.n}", "size": "${workflow.input.big.length()}" });
    let id = server.start_with(json!({ "tasks": tasks, "outputParameters": output }), json!({ "big": big }));
    assert_eq!(server.work("t0", "COMPLETED", json!({ "echo": big }))["inputData"]["big"], big);
    server.settle();
    server.crash_and_restart();
    assert_eq!(server.get(&format!("/workflow/{id}?includeTasks=False")).ok()["wakeAt"], START_MS + DAY_MS);
    server.advance("1d");
    let run = server.run(&id);
    assert_eq!(
        (run.tasks().len(), &run["output"]),
        (1001, &json!({ "echo": big, "middle": 500, "size": 1 << 20 }))
    );
}

#[test]
fn a_wide_fork_finishes() {
    let server = Server::on_virtual_clock();
    let references: Vec<_> = (0..2000).map(|n| format!("w{n}")).collect();
    let branches: Value = (0..)
        .zip(&references)
        .map(|(n, reference)| json!([wait(reference, &format!("{}s", 1 + n % 7))]))
        .collect();
    let id =
        server.start(json!([fork(branches), with(join(&[]), json!({ "joinOn": references })), noop("x")]));
    server.settle();
    assert_eq!(server.run(&id).tasks().len(), 2002);
    server.advance("1m");
    assert_eq!(server.run(&id).task("x")["endTime"], START_MS + 7000);
}

#[test]
fn a_loop_goes_over_a_list_in_each_of_its_forms() {
    let server = Server::on_virtual_clock();
    let body = json!([step(
        "NOOP",
        "x",
        json!({ "seen": ["${loop.output.item}", "${loop.output.loopItem}", "${loop.output.loopIndex}"] })
    )]);
    let seen = |task: Value, list| {
        each(&each(&server.try_out(json!([task]), json!({ "list": list }))["tasks"], "inputData"), "seen")
    };
    let by_field = |condition| {
        with(do_while(condition, json!({}), body.clone()), json!({ "items": "${workflow.input.list}" }))
    };
    let all = json!([null, ["a", "a", 0], ["b", "b", 1], ["c", "c", 2]]);
    assert_eq!(seen(by_field(""), json!(["a", "b", "c"])), all);
    assert_eq!(
        seen(
            do_while("false", json!({ "items": "${workflow.input.list}" }), body.clone()),
            json!(["a", "b", "c"])
        ),
        all
    );
    assert_eq!(
        seen(by_field("$.loopItem !== 'b'"), json!(["a", "b", "c"])),
        json!([null, ["a", "a", 0], ["b", "b", 1]])
    );
    assert_eq!(seen(by_field(""), json!("one")), json!([null, ["one", "one", 0]]));
    assert_eq!(
        server.try_out(json!([by_field("")]), json!({ "list": [] }))["output"],
        json!({ "iteration": 0 })
    );
}

#[test]
fn a_loop_inside_a_loop_starts_afresh_in_each_pass() {
    let server = Server::on_virtual_clock();
    let inner = with(
        do_while("$.inner.iteration < 2", json!({}), json!([wait_for_signal("w")])),
        json!({ "taskReferenceName": "inner" }),
    );
    let id = server.start(json!([repeat(2, json!([inner]))]));
    for (n, reference) in (1..).zip(["w__1__1", "w", "w__1", "w__2__2"]) {
        server.update(&id, reference, "COMPLETED", json!({ "n": n })).ok();
    }
    let run = server.run(&id);
    assert_eq!(
        each(&run["tasks"], "referenceTaskName"),
        json!(["loop", "inner__1", "w__1__1", "w__1__2", "inner__2", "w__2__1", "w__2__2"])
    );
    let pass = |first: u32| json!({ "inner": { "iteration": 2, "1": { "w": { "n": first } }, "2": { "w": { "n": first + 1 } } } });
    assert_eq!(run.task("loop")["outputData"], json!({ "iteration": 2, "1": pass(1), "2": pass(3) }));
}

#[test]
fn a_decision_chooses_and_an_exclusive_join_takes_what_ran() {
    let server = Server::on_virtual_clock();
    let branches = json!({ "decisionCases": { "a": [inline("a", "'from a'")], "empty": [] }, "defaultCase": [inline("other", "'from other'")] });
    let decision = with(step("DECISION", "d", json!({ "v": "${workflow.input.v}" })), branches);
    let merge = with(
        step("EXCLUSIVE_JOIN", "merge", json!({})),
        json!({ "joinOn": ["a"], "defaultExclusiveJoinTask": ["other"] }),
    );
    for how in [json!({ "caseValueParam": "v" }), json!({ "caseExpression": "$.v" })] {
        let choose = |value| {
            server.try_out(json!([with(decision.clone(), how.clone()), merge]), json!({ "v": value }))
        };
        let run = choose("a");
        assert_eq!(
            [&run["output"], &run.task("d")["outputData"]],
            [&json!({ "result": "from a" }), &json!({ "caseOutput": ["a"] })]
        );
        assert_eq!(run.task("d")["inputData"], json!({ "case": "a", "hasChildren": "true" }));
        assert_eq!(choose("empty")["output"], json!({ "result": "from other" }));
    }
}

#[test]
fn a_loop_that_keeps_one_pass_hands_it_on_to_the_next() {
    let server = Server::on_virtual_clock();
    let count =
        step("INLINE", "n", json!({ "last": "${n.output.result}", "expression": "($.last || 0) + 1" }));
    let run = server.ended(&server.start(json!([do_while(
        "$.loop.iteration < 3",
        json!({ "keepLastN": 1 }),
        json!([count])
    )])));
    assert_eq!((run.tasks().len(), &run.task("n__3")["outputData"]["result"]), (2, &json!(3)));
}

#[test]
fn joins_of_joins_cannot_gather_without_end() {
    let server = Server::on_virtual_clock();
    let of_last_two = |n| {
        with(
            join(&[&format!("t{}", n - 1), &format!("t{}", n - 2)]),
            json!({ "taskReferenceName": format!("t{n}") }),
        )
    };
    let tasks = [noop("t0"), noop("t1")].into_iter().chain((2..60).map(of_last_two));
    mentions(&server.try_out(tasks.collect(), json!({}))["reasonForIncompletion"], &["would gather"]);
    let of_last_loop = |n| {
        let join = with(join(&[&format!("t{}", n - 1)]), json!({ "taskReferenceName": format!("j{n}") }));
        with(
            do_while("true", json!({ "items": [1, 2] }), json!([join])),
            json!({ "taskReferenceName": format!("t{n}") }),
        )
    };
    let tasks: Value = [noop("t0")].into_iter().chain((1..40).map(of_last_loop)).collect();
    let id = server.start(json!({ "tasks": tasks, "outputParameters": { "small": true } }));
    mentions(
        &server.get(&format!("/workflow/{id}?includeTasks=false")).ok()["reasonForIncompletion"],
        &["would gather"],
    );
}

#[test]
fn one_pass_of_a_loop_and_one_branch_of_a_join_read_as_they_do_in_the_whole_output() {
    let server = Server::on_virtual_clock();
    let note = |reference| step("SET_VARIABLE", reference, json!({}));
    let pass = inline("pass", "({ n: ${loop.output.iteration} })");
    let body = json!([fork(json!([[pass], [note("other")]])), join(&["pass", "other"]), wait("w", "1s")]);
    let keys = [
        "loop.output.1",
        "loop.output.17",
        "loop.output.40",
        "loop.output.41",
        "join.output.pass__40",
        "join.output.pass__39",
        "join.output.nothing",
    ];
    let parts: Value = keys.iter().map(|key| format!("${{{key}}}")).collect();
    let output = json!({ "parts": parts, "loop": "${loop.output}", "join": "${join.output}" });
    let id = server.start(json!({ "tasks": [repeat(40, body)], "outputParameters": output }));
    server.advance("40s");
    let output = &server.ended(&id)["output"];
    let (passes, joined) = (&output["loop"], &output["join"]["pass__40"]);
    assert_eq!([&passes["17"]["pass"]["result"]["n"], &joined["result"]["n"]], [17, 40]);
    assert_eq!(output["parts"], json!([passes["1"], passes["17"], passes["40"], null, joined, null, null]));
}
