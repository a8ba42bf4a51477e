//! Idempotency keys whose runs have been removed.

use crate::harness::*;
use crate::steps::*;

fn post_with_header(server: &Api, path: &str) -> Reply {
    Reply::to(server.request("POST", path).header("Idempotency-Key", "call-1").body("{}"))
}

#[test]
fn a_key_outlives_its_run_for_the_event_retention() {
    let server = Server::on_virtual_clock();
    server.save(json!([noop("n")])).ok();
    let request =
        |strategy| json!({ "name": "flow", "idempotencyKey": "k", "idempotencyStrategy": strategy });
    let start = |strategy| server.post("/workflow", request(strategy));
    let remove = |id: &str| server.delete(&format!("/workflow/{id}/remove")).ok();
    let first = start("FAIL").text();
    remove(&first);
    server.advance("29d");
    start("FAIL").refused(409, &[&first, "has been removed"]);
    assert_eq!(start("RETURN_EXISTING").text(), first);
    server.post("/workflow/execute/flow/1", request("RETURN_EXISTING")).refused(409, &[&first, "removed"]);
    server.advance("1d");
    let second = start("FAIL").text();
    remove(&second);
    let third = start("FAIL_ON_RUNNING").text();
    assert!(first != second && second != third);
    assert_eq!(start("RETURN_EXISTING").text(), third);
}

#[test]
fn a_call_is_not_repeated_after_its_run_has_been_removed() {
    let server = Server::on_virtual_clock();
    server.save(json!([noop("n")])).ok();
    let started = post_with_header(&server, "/workflow/flow").text();
    let executed = post_with_header(&server, "/workflow/execute/flow/1").ok();
    let executed = text(&executed["workflowId"]);
    [&started, executed].iter().for_each(|id| _ = server.delete(&format!("/workflow/{id}/remove")).ok());
    server.advance("23h");
    assert_eq!(post_with_header(&server, "/workflow/flow").text(), started);
    post_with_header(&server, "/workflow/execute/flow/1").refused(409, &[executed, "already been applied"]);
    assert_eq!(server.search("/workflow/search", &[]).ok()["totalHits"], 0);
}
