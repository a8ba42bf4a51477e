//! The recipes do what their page says.

use crate::awaiting::publish;
use crate::harness::*;

fn with_examples() -> Server {
    Server::with(&["--virtual-clock", "2027-01-04T09:00:00Z", "--load", "examples"])
}

fn advance_to(server: &Api, moment: &str) {
    server.post("/clock/advance", json!({ "to": moment })).ok();
}

#[test]
fn a_payment_comes_in_time_or_the_order_is_released() {
    let server = with_examples();
    let [paid, _] = [1, 2].map(|order| server.post("/workflow/payment", json!({ "orderId": order })).text());
    publish(&server, "payment.received", 1, json!({ "amount": 20 }));
    assert_eq!(server.run(&paid)["output"], json!({ "endedBy": "event", "amount": 20 }));
    server.advance("3d");
    assert_eq!(each(&json!(server.poll_many("release_order", 5)), "inputData"), json!([{ "orderId": 2 }]));
}

#[test]
fn the_first_mails_link_still_works_after_a_reminder() {
    let server = with_examples();
    let id = server.post("/workflow/approval_by_link", json!({ "approver": "ada@example.com" })).text();
    let first = server.work("send_mail", "COMPLETED", json!({}));
    server.advance("1d");
    assert_eq!(server.work("send_mail", "COMPLETED", json!({}))["inputData"], first["inputData"]);
    let link = text(&first["inputData"]["approve"]);
    let answer = server.request("POST", &format!("/..{}", &link[link.find("/resume/").unwrap()..]));
    Reply::to(answer.body(r#"{"decision": "approve"}"#)).ok();
    assert_eq!(server.run(&id)["output"], json!({ "decision": "approve" }));
}

#[test]
fn a_ticket_is_escalated_after_sixteen_open_hours() {
    let server = with_examples();
    server.post("/workflow/sla", json!({ "ticketId": 7 })).text();
    advance_to(&server, "2027-01-07 09:59 Europe/Madrid");
    assert_eq!(server.poll("escalate"), None);
    server.advance("1m");
    assert_eq!(server.poll("escalate").unwrap()["inputData"], json!({ "ticketId": 7 }));
}

#[test]
fn a_drip_mails_in_the_customers_morning_until_they_buy() {
    let server = with_examples();
    let id = server.post("/workflow/drip", json!({ "customerId": 5, "timeZone": "Asia/Tokyo" })).text();
    advance_to(&server, "2027-01-05 08:59 Asia/Tokyo");
    assert_eq!(server.poll("send_mail"), None);
    server.advance("6m");
    assert_eq!(server.work("send_mail", "COMPLETED", json!({}))["inputData"]["day"], 1);
    publish(&server, "customer.bought", 5, json!({}));
    server.advance("10d");
    assert_eq!((server.poll("send_mail"), text(&server.run(&id)["status"])), (None, "TERMINATED"));
}
