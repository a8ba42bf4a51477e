//! Saving, reading and refusing definitions.

use crate::harness::*;
use crate::steps::*;

#[test]
fn workflows_are_kept_by_name_and_version() {
    let server = Server::on_virtual_clock();
    let version = |number: u32| with(workflow(json!([noop("x")])), json!({ "version": number }));
    assert_eq!(server.post("/metadata/workflow", version(10)).ok(), "");
    server.post("/metadata/workflow", version(10)).refused(409, &["Workflow with flow.10 already exists!"]);
    server.advance("1s");
    assert_eq!(
        server.put("/metadata/workflow", json!([version(2), version(10)])).ok()["bulkSuccessfulResults"],
        json!(["flow", "flow"])
    );

    let latest = server.get("/metadata/workflow/flow").ok();
    assert_eq!(
        [&latest["version"], &latest["createTime"], &latest["updateTime"]],
        [10, START_MS, START_MS + 1000]
    );
    assert_eq!(
        server.get("/metadata/workflow").ok(),
        json!([server.get("/metadata/workflow/flow?version=2").ok(), latest])
    );
    assert_eq!(server.run(&server.post("/workflow/flow?version=2", json!({})).text())["workflowVersion"], 2);

    server.delete("/metadata/workflow/flow/10").ok();
    assert_eq!(server.run(&server.post("/workflow/flow", json!({})).text())["workflowVersion"], 2);
    server
        .delete("/metadata/workflow/flow/10")
        .refused(404, &["No such workflow found by name: flow, version: 10"]);
    server
        .post("/workflow/other", json!({}))
        .refused(404, &["No such workflow defined. name=other, version=null"]);
}

#[test]
fn a_run_keeps_the_definitions_that_it_started_with() {
    let mut server = Server::on_virtual_clock();
    server.put("/metadata/taskdefs", json!({ "name": "a", "retryCount": 0 })).ok();
    server
        .save(json!({ "tasks": [wait("w", "1d"), worker("a")], "inputTemplate": { "plan": "free", "n": 1 } }))
        .ok();
    let id = server.post("/workflow/flow", json!({ "n": 2 })).text();
    server.delete("/metadata/taskdefs/a").ok();
    server.delete("/metadata/workflow/flow/1").ok();
    server.crash_and_restart();
    server.advance("1d");
    server.work("a", "FAILED", json!({}));
    let run = server.run(&id);
    assert_eq!(
        (run.story().as_str(), &run["input"]),
        ("FAILED: w COMPLETED, a FAILED", &json!({ "plan": "free", "n": 2 }))
    );
    server.get("/metadata/taskdefs/a").refused(404, &["No such taskType found by name: a"]);
}

#[test]
fn a_definition_as_people_write_it_comes_back_clean_and_whole() {
    let server = Server::on_virtual_clock();
    let written = "\u{feff}{\"Name\": \"flow\", \"version\": \"3\", \"timeoutPolicy\": \"time_out_wf\", \"description\": null,\r\n\
        \"team\": {\"keep\": null}, \"tasks\": [{\"name\": \"w\", \"taskReferenceName\": \"w\", \"type\": \"wait\",\r\n\
        \"optional\": \"False\", \"startDelay\": null, \"label\": 1.50, \"InputParameters\": {\"duration\": \"1H\"}}]}";
    Reply::to(server.request("POST", "/metadata/workflow").body(written)).ok();
    insta::assert_snapshot!(format!("{:#}", server.get("/metadata/workflow/flow").ok()));
    assert_eq!(server.run(&server.post("/workflow/flow", json!({})).text())["wakeAt"], START_MS + 3_600_000);
}

#[test]
fn every_fault_comes_back_at_once_and_nothing_is_stored() {
    let server = Server::on_virtual_clock();
    let tasks = json!([
        wait("a", "1 month"),
        step("SIMPLE", "a", json!({ "x": ["${nobody.output}", "${a[}"] })),
        { "type": "SWITCH", "startDelay": -1, "evaluatorType": "javascript", "expression": "if (" },
        repeat(1, json!([step("ADJUST_DATE", "b", json!({ "days": 4000 }))])),
        optional(step("TERMINATE", "c", json!({ "terminationStatus": "${workflow.input.s}" }))),
        step("HTTP", "d", json!({})),
        fork(json!([])),
        7,
    ]);
    let faulty = json!({ "name": "faulty", "schemaVersion": 1, "timeoutPolicy": "RETRY", "tasks": tasks });
    let refusal =
        server.put("/metadata/workflow", json!([workflow(json!([noop("x")])), faulty])).refused(400, &[]);
    let lines = refusal["validationErrors"]
        .as_array()
        .unwrap()
        .iter()
        .map(|it| format!("{}: {}\n", it["path"].as_str().unwrap(), it["message"].as_str().unwrap()));
    insta::assert_snapshot!(lines.collect::<String>());
    assert_eq!(server.get("/metadata/workflow").ok(), json!([]));
}

#[test]
fn blank_settings_count_as_absent() {
    let server = Server::on_virtual_clock();
    server.save(json!({ "tasks": [noop("x")], "cancelOn": [], "failureWorkflow": "" })).ok();
}

#[test]
fn task_definitions_get_their_defaults_and_must_make_sense() {
    let server = Server::on_virtual_clock();
    let save = |task_def| server.post("/metadata/taskdefs", json!([task_def]));
    save(json!({ "name": "a", "timeoutSeconds": 60 }))
        .refused(400, &["responseTimeoutSeconds: 3600", "timeoutSeconds: 60"]);
    save(json!({ "name": "a", "responseTimeoutSeconds": 0, "retryCount": -1 }))
        .refused(400, &["at least 1", "retryCount"]);
    save(json!({})).refused(400, &["TaskDef name cannot be null or empty"]);
    save(json!({ "name": "a", "ownerEmail": "team@example.com" })).ok();
    let saved = &server.get("/metadata/taskdefs").ok()[0];
    let defaults = json!({ "retryCount": 3, "retryDelaySeconds": 60, "timeoutPolicy": "TIME_OUT_WF", "ownerEmail": "team@example.com" });
    assert_eq!(&with(saved.clone(), defaults), saved);
}

#[test]
fn names_versions_and_tags_are_listed() {
    let server = Server::on_virtual_clock();
    for (name, version) in [("b", 2), ("a", 1), ("b", 1)] {
        server.save(json!({ "name": name, "version": version, "tasks": [noop("x")] })).ok();
    }
    server.post("/metadata/workflow/validate", json!({ "name": "c", "tasks": [noop("x")] })).ok();
    server.post("/metadata/workflow/validate", json!({ "name": "c" })).refused(400, &["tasks"]);
    assert_eq!(server.get("/metadata/workflow/names").ok(), json!(["a", "b"]));
    assert_eq!(each(&server.get("/metadata/workflow/latest-versions").ok(), "version"), json!([1, 2]));
    assert_eq!(each(&server.get("/metadata/workflow/b/versions").ok(), "version"), json!([1, 2]));

    let (path, tag) = ("/metadata/workflow/a/tags", |key: &str| json!({ "key": key, "value": "v" }));
    server.post(path, tag("first")).ok();
    server.put(path, json!([tag("second"), tag("third")])).ok();
    Reply::to(server.request("DELETE", path).body(tag("second").to_string())).ok();
    assert_eq!(server.get(path).ok(), json!([{ "key": "third", "value": "v", "type": "METADATA" }]));
    server.delete("/metadata/workflow/a/1").ok();
    assert_eq!(server.get(path).ok(), json!([]));
    server.post(path, tag("late")).refused(404, &["workflow:a"]);
}

#[test]
fn lists_of_definitions_are_streamed_in_bounded_memory() {
    const WORKFLOW_COUNT: usize = 300;
    // Parsed, these take some 40 times their size as text.
    let padding = json!(vec![json!({ "a": 1 }); 1_000]);
    crate::limits::capped(200, |server| {
        let names: Vec<_> = (0..WORKFLOW_COUNT).map(|index| format!("flow{index:03}")).collect();
        let define = |name: &String, version| json!({ "name": name, "version": version, "tasks": [noop("n")], "padding": padding });
        for names in names.chunks(20) {
            server.put("/metadata/workflow", names.iter().map(|name| define(name, 1)).collect()).ok();
        }
        server.put("/metadata/workflow", define(&names[255], 2)).ok();
        let list = |path: &str| server.get(&format!("/metadata/workflow{path}")).ok();
        std::thread::scope(|scope| {
            scope.spawn(|| assert_eq!(list("").as_array().unwrap().len(), WORKFLOW_COUNT + 1));
            scope.spawn(|| assert_eq!(list("/names"), json!(names)));
            scope.spawn(|| {
                assert_eq!(each(&list("/names-and-versions")["flow255"], "version"), json!([1, 2]))
            });
            let latest = list("/latest-versions");
            assert_eq!((each(&latest, "name"), &latest[255]["version"]), (json!(names), &json!(2)));
        });
        assert_eq!(each(&list("/flow255/versions"), "version"), json!([1, 2]));
        assert_eq!(list("/flow25/versions"), json!([]));
        let page = server.get("/../workflows?start=200").text();
        assert!(page.contains("300 definitions") && page.contains("flow299") && !page.contains("flow199"));

        let definition = workflow(json!([sub_workflow("sub", "${workflow.input.child}", json!({}))]));
        let form = form_urlencoded::Serializer::new(String::new())
            .extend_pairs([
                ("definition", definition.to_string()),
                ("input", json!({ "child": "flow007" }).to_string()),
            ])
            .finish();
        let simulation = Reply::to(server.request("POST", "/../editor/simulate").body(form)).text();
        assert!(simulation.contains("Completed") && simulation.contains("NOOP"), "{simulation}");
    });
}
