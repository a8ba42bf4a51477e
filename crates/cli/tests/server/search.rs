//! Search, checked against filtering and sorting every summary by hand.

use std::cmp::Ordering;

use crate::harness::*;
use crate::scenarios::start_many;
use crate::steps::*;

/// Runs of several workflows, in every state, over some hours.
fn varied() -> Server {
    let (server, mut random) = (Server::on_virtual_clock(), fastrand::Rng::with_seed(7));
    server.save_as("nap", json!([wait("w", "${workflow.input.minutes}m")]));
    server.save_as("job", json!([once("a")]));
    server.save_as(
        "parent",
        json!([sub_workflow("sub", "nap", json!({ "minutes": "${workflow.input.minutes}" }))]),
    );
    for number in 0..60 {
        let request = json!({
            "name": (["nap", "job", "parent"][random.usize(..3)]), "priority": random.u8(..3), "input": { "minutes": random.u8(1..200) },
            "correlationId": random.bool().then(|| format!("c{}", random.u8(..5))), "createdBy": random.bool().then_some("team"),
        });
        let id = server.post("/workflow", request).text();
        match number % 7 {
            0 => _ = server.delete(&format!("/workflow/{id}?reason=Reason+{number}")),
            1 => _ = server.put(&format!("/workflow/{id}/pause"), json!({})),
            _ => server.poll("a").iter().for_each(|task| {
                _ = server.report(
                    task,
                    ["COMPLETED", "FAILED"][number % 2],
                    json!({ "outputData": { "n": number } }),
                )
            }),
        }
        server.advance(&format!("{}m", random.u8(..4)));
    }
    server
}

/// A field as it compares: nothing, a number or text. Times are shown as text, but searched as numbers.
fn comparable(summary: &Value, field: &str) -> (Option<i64>, String) {
    match &summary[field] {
        Value::String(text) if field.ends_with("Time") => (
            Some(text.parse::<jiff::Timestamp>().unwrap().as_millisecond()).filter(|ms| *ms > 0),
            String::new(),
        ),
        Value::String(text) => (None, text.clone()),
        other => (other.as_i64(), String::new()),
    }
}

#[test]
fn every_scalar_field_of_a_summary_can_be_searched_and_sorted() {
    let server = varied();
    for (path, id) in [("/workflow/search", "workflowId"), ("/tasks/search", "taskId")] {
        let find = |query: &str, sort: &str, start: usize, size: usize| {
            let page = server
                .search(
                    path,
                    &[
                        ("query", query),
                        ("sort", sort),
                        ("start", &start.to_string()),
                        ("size", &size.to_string()),
                    ],
                )
                .ok();
            (page["totalHits"].as_u64().unwrap() as usize, page["results"].as_array().unwrap().clone())
        };
        let (_, all) = find("", "", 0, 999);
        let scalars = all
            .iter()
            .flat_map(|it| it.as_object().unwrap())
            .filter(|(_, value)| !value.is_array() && !value.is_object());
        let fields: std::collections::BTreeSet<_> = scalars.map(|(field, _)| field).collect();
        assert!(all.len() > 60 && fields.len() > 15);
        for field in fields {
            for (direction, wrong) in [("ASC", Ordering::Greater), ("DESC", Ordering::Less)] {
                let sort = format!("{field}:{direction}");
                let (total, sorted) = find("", &sort, 0, 999);
                assert!(
                    total == all.len()
                        && sorted.windows(2).all(|pair| comparable(&pair[0], field)
                            .cmp(&comparable(&pair[1], field))
                            != wrong),
                    "{sort}"
                );
                assert_eq!(find("", &sort, 20, 7), (total, sorted[20..27].to_vec()), "{sort}");
            }
            let bound = all
                .iter()
                .skip(30)
                .chain(&all)
                .map(|it| comparable(it, field))
                .find(|it| *it != (None, String::new()))
                .unwrap_or_default();
            let written = bound.0.map_or_else(
                || if bound.1.contains('\'') { format!("\"{}\"", bound.1) } else { format!("'{}'", bound.1) },
                |number| number.to_string(),
            );
            for (operator, wanted) in
                [("=", Ordering::Equal), (">", Ordering::Greater), ("<", Ordering::Less)]
            {
                let holds = |value: (Option<i64>, String)| {
                    value.cmp(&bound) == wanted && (wanted.is_eq() || value != (None, String::new()))
                };
                let expected: Vec<_> =
                    all.iter().filter(|it| holds(comparable(it, field))).map(|it| it[id].clone()).collect();
                let query = format!("{field} {operator} {written}");
                let (total, found) = find(&query, "", 0, 999);
                assert_eq!((total, each(&json!(found), id)), (expected.len(), json!(expected)), "{query}");
            }
        }
    }
}

#[test]
fn queries_are_read_as_clients_write_them() {
    let server = Server::on_virtual_clock();
    server.save_as("Child", json!([wait("w", "1d")]));
    server.save_as("parent", json!([sub_workflow("sub", "Child", json!({}))]));
    let id = server.post("/workflow/parent?correlationId=a+AND+b", json!({ "city": "Zürich" })).text();
    let names = |parameters: &[(&str, &str)]| {
        each(
            &server
                .search(
                    "/workflow/search",
                    &[parameters, &[("sort", "workflowType:ASC|startTime:DESC")]].concat(),
                )
                .ok()["results"],
            "workflowType",
        )
    };
    for (query, expected) in [
        (
            format!(
                "workflowType IN (Child, 'parent') AND status IN (RUNNING,PAUSED) AND startTime>{}",
                START_MS - 1
            ),
            json!(["Child", "parent"]),
        ),
        (
            "correlationId='a AND b' and state=waiting AND wakeAt < 2027-01-06".to_owned(),
            json!(["Child", "parent"]),
        ),
        (format!("workflowId=\"{id}\""), json!(["parent"])),
        (format!("parentWorkflowId = {id}"), json!(["Child"])),
        ("parentWorkflowId=\"\"".to_owned(), json!(["parent"])),
        ("workflowType = ch*d".to_owned(), json!(["Child"])),
    ] {
        assert_eq!(names(&[("query", &query)]), expected, "{query}");
    }
    assert_eq!(
        [names(&[("freeText", "zÜRICH")]), names(&[("topLevelOnly", "true"), ("freeText", "*")])],
        [json!(["parent"]), json!(["parent"])]
    );
    assert_eq!(
        each(
            &server.search("/workflow/search-by-tasks-v2", &[("query", "taskType=WAIT")]).ok()["results"],
            "workflowName"
        ),
        json!(["Child"])
    );
    assert_eq!(server.get("/workflow/running/parent").ok(), json!([id]));
    assert_eq!(
        each(
            &server.post("/workflow/parent/correlated", json!(["a AND b", "none"])).ok()["a AND b"],
            "workflowId"
        ),
        json!([id])
    );

    for (parameter, value, cause) in [
        ("query", "colour = red", "no field `colour`"),
        ("query", "status = RUNNING OR status = FAILED", "OR status"),
        ("query", "priority > high", "whole number"),
        ("query", "status IN (A", "a list"),
        ("sort", "tasks:ASC", "no field `tasks`"),
        ("size", "5001", "5000"),
    ] {
        server.search("/workflow/search", &[(parameter, value)]).refused(400, &[parameter, cause]);
    }
}

#[test]
fn counts_are_exact_however_many_match() {
    let server = Server::on_virtual_clock();
    server.save(json!([wait_for_signal("w")])).ok();
    for count in [100, 5200, 5200] {
        start_many(&server, count, &json!({}));
        server.advance("1s");
    }
    let total = |query: String| {
        server.search("/workflow/search", &[("query", &query), ("size", "1")]).ok()["totalHits"].clone()
    };
    assert_eq!([0, 1000, 2000].map(|ms| total(format!("startTime > {}", START_MS + ms))), [10_400, 5200, 0]);
}

#[test]
fn and_and_or_are_seen_in_any_case_and_between_any_spaces() {
    let server = Server::on_virtual_clock();
    server.start(json!([wait_for_signal("w")]));
    let search = |query| server.search("/workflow/search", &[("query", query)]);
    assert_eq!(search("status = RUNNING\nand\tversion = 1").ok()["totalHits"], 1);
    search("status = RUNNING or status = COMPLETED").refused(400, &["AND"]);
}

#[test]
fn a_search_is_exact_straight_after_a_burst_even_across_a_crash() {
    let mut server = Server::on_virtual_clock();
    server.save(json!([wait("first", "1h"), wait("second", "1h")])).ok();
    start_many(&server, 600, &json!({}));
    let found = |server: &Server, path, query| {
        let page = server.search(path, &[("query", query), ("size", "5000")]).ok();
        (page["totalHits"].as_u64().unwrap(), page["results"].as_array().unwrap().len())
    };
    server.advance("1h");
    assert_eq!(found(&server, "/tasks/search", "status = COMPLETED"), (600, 600));
    server.advance("1h");
    server.kill();
    assert_eq!(crate::care::verify(&server.store.location), [""; 0]);
    server.start_again();
    assert_eq!(found(&server, "/workflow/search", "status = COMPLETED"), (600, 600));
    assert_eq!(found(&server, "/tasks/search", "startTime > 0"), (1200, 1200));
}
