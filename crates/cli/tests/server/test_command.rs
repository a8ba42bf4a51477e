//! `fermata test`.

use crate::commands::{folder_of, succeeds};
use crate::harness::*;

#[test]
fn every_example_has_scenarios_and_they_pass() {
    let results: Value = serde_json::from_str(&succeeds(&["test", "examples", "--json"])).unwrap();
    let tested = each(&results["results"], "file");
    for example in project()
        .join("examples")
        .read_dir()
        .unwrap()
        .map(|entry| entry.unwrap().file_name().into_string().unwrap())
    {
        if let Some(name) = example.strip_suffix(".json").filter(|name| !name.ends_with("calendar")) {
            assert!(
                tested.as_array().unwrap().contains(&json!(format!("examples/{name}.test.yaml"))),
                "{name}"
            );
        }
    }
}

#[test]
fn each_kind_of_expectation_can_fail_and_says_how() {
    let scenarios = r#"
definition:
  name: flow
  tasks:
    - {name: a, taskReferenceName: a, taskDefinition: {retryCount: 0, responseTimeoutSeconds: 60}}
    - {name: b, taskReferenceName: b, type: WAIT, inputParameters: {duration: "${workflow.env.PAUSE}"}}
  outputParameters: {list: [1, {n: 2.0}]}
env: {PAUSE: 1d}
scenarios:
  - {name: right, mocks: {a: {takes: 30s}}, expect: {output: {list: [1, {n: 2}]}, steps: [a, {task: b, after: 30s}]}}
  - name: all <wrong>
    signals: {task: b, after: 2d}
    expect:
      status: failed
      output: {list: [1, {n: "2"}], gone: 1}
      reason: late
      credits: 1
      endedAfter: 1h
      steps: [{task: b, at: 2027-01-05, status: FAILED, endedBy: signal, input: {duration: 2d}, output: {x: 1}}, a]
      never: [b]
  - {name: slow worker, mocks: {a: {takes: 2m}}}
"#;
    let typos = "definition: {name: f, tasks: [{name: a, taskReferenceName: a}]}\nmocks: {a: {status: pending}}\nexpect: {ouput: {}, never: [b]}";
    let (folder, _) = folder_of(&[("a.test.yaml", scenarios), ("b.test.yml", typos), ("ignored.yaml", "{")]);
    let output =
        fermata().current_dir(&folder).args(["test", ".", "--junit", "report.xml"]).output().unwrap();
    assert_eq!(output.status.code(), Some(1));
    let told = String::from_utf8(output.stdout).unwrap();
    let without_ids: Vec<_> = told.lines().filter(|line| !line.contains("responseTimeout")).collect();
    insta::assert_snapshot!(without_ids.join("\n"));
    let report = std::fs::read_to_string(folder.path().join("report.xml")).unwrap();
    assert!(!report.contains("[0m"));
    mentions(
        &report.into(),
        &[r#"tests="4""#, r#"failures="3""#, "all &lt;wrong&gt;", "expected FAILED, but found COMPLETED"],
    );
}

#[test]
fn unprintable_characters_are_escaped_in_junit_and_json() {
    let unprintable = "\u{fffe}\u{ffff}\u{202e}\u{200f}\u{2028}\u{9b}";
    let scenarios = json!({
        "definition": { "name": "flow", "tasks": [{ "name": "a", "taskReferenceName": "a" }] },
        "scenarios": [{
            "name": format!("name {unprintable}"),
            "mocks": { "a": { "output": { "text": unprintable } } },
            "expect": { "output": { "text": "other" } },
        }],
    });
    let (directory, _) = folder_of(&[("a.test.json", &scenarios.to_string())]);
    let arguments = ["test", ".", "--json", "--junit", "report.xml"];
    let stdout =
        String::from_utf8(fermata().current_dir(&directory).args(arguments).output().unwrap().stdout)
            .unwrap();
    let report = std::fs::read_to_string(directory.path().join("report.xml")).unwrap();
    for output in [&stdout, &report] {
        assert!(!output.contains(|c| unprintable.contains(c)), "{output}");
        assert!(output.contains(r"name \ufffe\uffff\u202e\u200f\u2028\u009b"), "{output}");
    }
    let results: Value = serde_json::from_str(&stdout).unwrap();
    assert_eq!(results["results"][0]["name"], scenarios["scenarios"][0]["name"]);
}
