//! Resume links, and calls that are sent twice.

use reqwest::blocking::{Client, RequestBuilder};

use crate::harness::*;
use crate::steps::*;

/// A task that hands a worker the link of `reference`, as one that sends mail would.
pub fn mail(reference: &str) -> Value {
    step("SIMPLE", "mail", json!({ "link": format!("${{resumeUrl.{reference}}}") }))
}

/// A server that has restarted may have another port.
pub fn follow(server: &Api, method: &str, link: &str) -> RequestBuilder {
    let token = link.rsplit_once("/resume/").unwrap().1;
    let client = Client::builder().no_proxy().build().unwrap();
    client.request(method.parse().unwrap(), format!("{}/resume/{token}", server.url()))
}

pub fn status(request: RequestBuilder) -> u16 {
    request.send().unwrap().status().as_u16()
}

pub fn mailed(server: &Api) -> (Value, String) {
    let task = server.poll("mail").unwrap();
    (task.clone(), text(&task["inputData"]["link"]).to_owned())
}

#[test]
fn only_the_first_post_acts_and_the_link_outlives_a_restart() {
    let mut server = Server::on_virtual_clock();
    let id = server.start(json!([mail("approval"), step("HUMAN", "approval", json!({}))]));
    let (task, link) = mailed(&server);
    server.report(&task, "COMPLETED", json!({})).ok();
    server.crash_and_restart();

    assert_eq!(status(follow(&server, "HEAD", &link)), 200);
    let page =
        follow(&server, "GET", &format!("{link}?decision=%22%3E%3Cb%3E")).send().unwrap().text().unwrap();
    assert!(page.contains(r#"name="decision" value="&quot;&gt;&lt;b&gt;""#), "{page}");
    assert_eq!(server.run(&id)["status"], "RUNNING");

    let form = || follow(&server, "POST", &link).header("content-type", "application/x-www-form-urlencoded");
    assert_eq!(status(form().body("decision=yes+please&tag=a&tag=b")), 200);
    assert_eq!([status(form().body("decision=no")), status(follow(&server, "GET", &link))], [409; 2]);
    assert_eq!(server.run(&id)["output"], json!({ "decision": "yes please", "tag": ["a", "b"] }));
}

#[test]
fn an_early_answer_is_kept_and_a_link_is_good_for_its_own_pass() {
    let mut server = Server::on_virtual_clock();
    let id = server.start(json!([repeat(3, json!([mail("w"), wait("w", "1d")]))]));
    let (task, first) = mailed(&server);
    assert_eq!(
        [1, 2].map(|n| status(follow(&server, "POST", &first).body(json!({ "n": n }).to_string()))),
        [200, 409]
    );
    server.crash_and_restart();
    server.report(&task, "COMPLETED", json!({})).ok();
    assert_eq!(server.run(&id).task("w__1")["outputData"], json!({ "n": 1 }));

    let (task, second) = mailed(&server);
    server.report(&task, "COMPLETED", json!({})).ok();
    assert_eq!(status(follow(&server, "POST", &first)), 409);
    server.advance("1d");
    let (task, third) = mailed(&server);
    server.report(&task, "COMPLETED", json!({})).ok();
    assert_eq!([&second, &third].map(|link| status(follow(&server, "POST", link))), [409, 200]);

    server.post(&format!("/workflow/{id}/restart"), json!({}));
    assert_eq!([&first, &mailed(&server).1].map(|link| status(follow(&server, "POST", link))), [409, 200]);
}

#[test]
fn a_link_that_is_changed_in_any_place_is_unknown() {
    let server = Server::on_virtual_clock();
    server.start(json!([mail("w"), wait_for_signal("w"), wait_for_signal("other")]));
    let (_, link) = mailed(&server);
    let client = Client::builder().no_proxy().build().unwrap();
    for index in link.rfind('/').unwrap() + 1..link.len() {
        let mut changed = link.clone();
        changed.replace_range(index..=index, if &link[index..=index] == "2" { "1" } else { "2" });
        assert_eq!(status(client.post(&changed)), 404, "{changed}");
    }
    assert_eq!(status(follow(&Server::on_virtual_clock(), "POST", &link)), 404);
    server.save(json!([mail("mail")])).refused(400, &["resumeUrl.mail", "WAIT or HUMAN"]);
}

#[test]
fn the_public_host_reaches_links_and_nothing_else() {
    let server = Server::with(&["--public-url", "https://flows.example.com/"]);
    server.start(json!([mail("w"), wait_for_signal("w")]));
    let (_, link) = mailed(&server);
    assert!(link.starts_with("https://flows.example.com/resume/"), "{link}");
    assert_eq!(status(server.request("GET", "/health").header("host", "flows.example.com")), 403);
    assert_eq!(status(follow(&server, "POST", &link).header("host", "other.example.com")), 403);
    assert_eq!(
        status(follow(&server, "POST", &link).header("host", "flows.example.com").header("origin", "null")),
        200
    );
}

#[test]
fn a_call_that_is_sent_again_with_its_key_acts_once_for_a_day() {
    let mut server = Server::on_virtual_clock();
    server.save_as("child", json!([wait_for_signal("a"), wait_for_signal("b"), wait_for_signal("c")]));
    server.save(json!([sub_workflow("sub", "child", json!({}))])).ok();
    let send = |server: &Api, path: &str, body: Value| {
        Reply::to(server.request("POST", path).header("Idempotency-Key", "k").body(body.to_string()))
    };
    let id = send(&server, "/workflow/flow", json!({ "n": 1 })).text();
    let child = server.child(&id, "sub");
    let (signal, update) =
        (format!("/tasks/{id}/COMPLETED/signal/sync"), format!("/tasks/{child}/b/COMPLETED"));
    let mut answers = Vec::new();
    for _ in 0..2 {
        assert_eq!(send(&server, "/workflow/flow", json!({ "n": 1 })).text(), id);
        assert_eq!(send(&server, &signal, json!({})).ok()["workflowId"], id);
        answers.push(send(&server, &update, json!({})).text());
        server.crash_and_restart();
    }
    assert_eq!(answers[0], answers[1]);
    assert_eq!(server.run(&child).story(), "WAITING: a COMPLETED, b COMPLETED, c IN_PROGRESS");
    send(&server, "/workflow/flow", json!({ "n": 2 })).refused(422, &["Idempotency-Key"]);
    server.advance("24h");
    assert_ne!(send(&server, "/workflow/flow", json!({ "n": 2 })).text(), id);
}

#[test]
fn a_key_that_the_json_parser_reserves_is_refused_in_any_form() {
    let server = Server::on_virtual_clock();
    server.start(json!([mail("w"), wait_for_signal("w")]));
    let form = follow(&server, "POST", &mailed(&server).1)
        .header("content-type", "application/x-www-form-urlencoded");
    Reply::to(form.body("%24serde_json%3A%3Aprivate%3A%3ANumber=x")).refused(400, &["reserved"]);
    server
        .post("/workflow/flow", json!({ "a": { "$serde_json::private::RawValue": "[1]" } }))
        .refused(400, &["reserved"]);
}

#[test]
fn a_link_that_is_written_into_a_script_can_be_hidden() {
    let server = Server::on_virtual_clock();
    let id = server.start(json!([inline("s", "'${resumeUrl.w}'"), wait_for_signal("w")]));
    let run = server.run_once(&id, |run| run.tasks().len() == 2);
    let signature = text(&run.task("s")["outputData"]["result"]).rsplit('.').next().unwrap();
    let hidden = fermata_core::hide_links(&run.to_string()).into_owned();
    assert!(!hidden.contains(signature) && serde_json::from_str::<Value>(&hidden).is_ok(), "{hidden}");
}

#[test]
fn a_post_with_no_body_answers_with_the_query_of_the_link() {
    let server = Server::on_virtual_clock();
    let id = server.start(json!([mail("w"), wait_for_signal("w")]));
    let (task, link) = mailed(&server);
    server.report(&task, "COMPLETED", json!({})).ok();
    assert_eq!(status(follow(&server, "POST", &format!("{link}?decision=approve"))), 200);
    assert_eq!(server.run(&id)["output"], json!({ "decision": "approve" }));
}

#[test]
fn a_form_a_multipart_form_or_json_is_laid_over_the_query() {
    const FORM: &str = "application/x-www-form-urlencoded";
    const MULTIPART: &str = "Multipart/Form-Data; boundary=\"x y\"";
    let encode_multipart = |fields: &[(&str, &str)]| {
        let encode_field = |(name, value): &(&str, &str)| {
            format!("--x y\r\nContent-Disposition: form-data; name=\"{name}\"\r\n\r\n{value}\r\n")
        };
        fields.iter().map(encode_field).collect::<String>() + "--x y--\r\n"
    };
    let server = Server::on_virtual_clock();
    let (rejected, approved) = (json!({ "decision": "reject" }), json!({ "decision": "approve" }));
    for (content_type, body, expected) in [
        ("application/json", "{}".to_owned(), rejected.clone()),
        (FORM, "\n".to_owned(), rejected.clone()),
        (MULTIPART, encode_multipart(&[]), rejected),
        (FORM, approved.to_string(), approved.clone()),
        (FORM, "decision=approve\n".to_owned(), approved.clone()),
        ("application/json", r#"{"n": 1}"#.to_owned(), json!({ "decision": "reject", "n": 1 })),
        (
            MULTIPART,
            encode_multipart(&[("decision", "approve"), ("tag", "é"), ("tag", "a&b")]),
            with(approved, json!({ "tag": ["é", "a&b"] })),
        ),
    ] {
        let id = server.start(json!([mail("w"), wait_for_signal("w")]));
        let (task, link) = mailed(&server);
        server.report(&task, "COMPLETED", json!({})).ok();
        let post = |content_type: &str, body: String| {
            let request = follow(&server, "POST", &format!("{link}?decision=reject&by=kim"));
            Reply::to(request.header("content-type", content_type).body(body))
        };
        post(MULTIPART, "--x y\r\nContent-Disposition".to_owned()).refused(400, &["multipart"]);
        post(FORM, "by=Jos%E9".to_owned()).refused(400, &["UTF-8"]);
        post(content_type, body).ok();
        assert_eq!(server.run(&id)["output"], with(expected, json!({ "by": "kim" })));
    }
}

#[test]
fn values_in_the_query_of_a_link_arrive_unchanged() {
    let server = Server::on_virtual_clock();
    let link = "${resumeUrl.w}?by=${workflow.input.by}&team=${workflow.input.team}";
    let input = json!({ "by": "kim+ap@example.com", "team": "R&D #1" });
    let definition = json!([step("SIMPLE", "mail", json!({ "link": link })), wait_for_signal("w")]);
    let id = server.start_with(definition, input.clone());
    let task = server.work("mail", "COMPLETED", json!({}));
    assert_eq!(status(follow(&server, "POST", text(&task["inputData"]["link"]))), 200);
    assert_eq!(server.run(&id).task("w")["outputData"], input);
}

#[test]
fn a_queued_task_gets_its_links_under_the_current_public_url() {
    let mut server = Server::with(&["--public-url", "https://old.example.com"]);
    server.save_as("child", json!([step("SIMPLE", "mail", json!({ "link": "${workflow.input.link}" }))]));
    let inputs = json!({ "link": "${resumeUrl.w}", "home": "https://old.example.com/" });
    let branches = json!([[step("SIMPLE", "mail", inputs.clone())], [sub_workflow("sub", "child", inputs)]]);
    server.start(json!([fork(branches), join(&["mail", "sub"]), wait_for_signal("w")]));
    server.kill();
    let server =
        Server::on(server.store.clone(), fermata(), &["--public-url", "https://new.example.com/flows"]);
    let [(first_task, first_link), (_, second_link)] = [mailed(&server), mailed(&server)];
    assert!(first_link.starts_with("https://new.example.com/flows/resume/"), "{first_link}");
    assert_eq!(first_link, second_link);
    assert_eq!(first_task["inputData"]["home"], "https://old.example.com/");
    assert_eq!(status(follow(&server, "POST", &first_link)), 200);
}
