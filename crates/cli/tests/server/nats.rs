//! Events through a real `nats-server`.

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};
use std::sync::Arc;

use async_nats::HeaderMap;
use async_nats::jetstream::consumer::pull;
use async_nats::jetstream::{self, stream};

use crate::awaiting::{restore_format_3_events, wait_for};
use crate::commands::succeeds;
use crate::harness::*;
use crate::steps::*;

struct Nats {
    process: Child,
    port: u16,
    folder: tempfile::TempDir,
}

impl Nats {
    fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let port = fermata_testbed::lasting_port();
        Self { process: Self::spawn(&folder, port), port, folder }
    }

    fn spawn(folder: &tempfile::TempDir, port: u16) -> Child {
        let mut command = Command::new("nats-server");
        command.args(["-js", "-a", "127.0.0.1", "-p", &port.to_string(), "-sd"]).arg(folder.path());
        let mut process = command.stderr(Stdio::piped()).spawn().expect("install nats-server");
        let mut log = BufReader::new(process.stderr.take().unwrap()).lines().map_while(Result::ok);
        assert!(log.any(|line| line.contains("client connections on")));
        std::thread::spawn(move || log.count());
        process
    }

    fn url(&self) -> String {
        format!("nats://127.0.0.1:{}", self.port)
    }

    fn stop(&mut self) {
        _ = self.process.kill();
        self.process.wait().unwrap();
    }

    fn start_again(&mut self) {
        self.process = Self::spawn(&self.folder, self.port);
    }

    fn call<T>(&self, call: impl AsyncFnOnce(jetstream::Context) -> T) -> T {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        runtime.block_on(async { call(jetstream::new(async_nats::connect(self.url()).await.unwrap())).await })
    }

    fn create_stream(&self, name: &str, subject: &str, config: stream::Config) {
        let config = stream::Config { name: name.into(), subjects: vec![subject.into()], ..config };
        self.call(async |context| context.get_or_create_stream(config).await.unwrap());
    }

    /// Each message is a key, or none, and a body. A subject under `shop` gets the stream of that name.
    fn publish(&self, subject: &str, messages: &[(&str, &str)]) {
        if subject.starts_with("shop.") {
            self.create_stream("shop", "shop.>", Default::default());
        }
        self.call(async |context| {
            for (key, body) in messages {
                let mut headers = HeaderMap::new();
                if !key.is_empty() {
                    headers.insert("Fermata-Key", *key);
                }
                let sent = context.publish_with_headers(subject.to_owned(), headers, body.to_string().into());
                sent.await.unwrap().await.unwrap();
            }
        });
    }

    fn publish_numbers(&self, subject: &str, numbers: std::ops::Range<u32>) {
        let bodies: Vec<_> = numbers.map(|n| json!({ "n": n }).to_string()).collect();
        self.publish(subject, &bodies.iter().map(|body| ("", body.as_str())).collect::<Vec<_>>());
    }

    fn list_streams(&self) -> Vec<stream::Info> {
        let page: Value =
            self.call(async |context| context.request("STREAM.LIST", &json!({})).await.unwrap());
        serde_json::from_value::<Option<_>>(page["streams"].clone()).unwrap().unwrap_or_default()
    }

    fn start_server(&self, store: Arc<Store>) -> Server {
        Server::on(store, fermata(), &["--nats", &self.url()])
    }
}

/// Saves a handler that starts the workflow `name` for each event, with the payload's `n` as its correlation id.
fn save_counting_handler(server: &Api, name: &str, event: &str) {
    server.save_as(name, json!([noop("n")]));
    let start =
        json!({ "action": "start_workflow", "start_workflow": { "name": name, "correlationId": "${n}" } });
    server.post("/event", json!({ "name": name, "event": event, "active": true, "actions": [start] })).ok();
}

/// Waits for a run of the workflow `name` for each number, and asserts that there is no other.
fn assert_started_once(server: &Api, name: &str, expected: std::ops::Range<u32>) {
    let query = format!("workflowType = '{name}'");
    let numbers = eventually(|| {
        let page = server.search("/workflow/search", &[("query", &query), ("size", "1000")]).ok();
        let runs = page["results"].as_array().unwrap().iter();
        let mut numbers: Vec<u32> = runs.map(|run| text(&run["correlationId"]).parse().unwrap()).collect();
        numbers.sort_unstable();
        expected.clone().all(|n| numbers.contains(&n)).then_some(numbers)
    });
    assert_eq!(numbers, Vec::from_iter(expected));
}

impl Drop for Nats {
    fn drop(&mut self) {
        self.stop();
    }
}

fn send(sink: &str, inputs: Value) -> Value {
    json!([with(step("EVENT", "send", inputs), json!({ "sink": sink }))])
}

#[test]
fn messages_end_waits_and_a_malformed_one_is_recorded_and_passed() {
    let nats = Nats::new();
    nats.publish("shop.paid", &[]);
    let server = Server::with(&["--nats", &nats.url()]);
    let tasks = json!([wait_for("w", json!({ "name": "nats:shop.paid", "key": "${workflow.input.order}" }))]);
    let ids = [1, 2].map(|order| server.start_with(tasks.clone(), json!({ "order": order })));
    nats.publish("shop.paid", &[("1", "{not json"), ("1", r#"{"n": 1}"#), ("", r#"{"key": 2, "n": 2}"#)]);
    assert_eq!(json!(ids.map(|id| server.ended(&id)["output"]["n"].clone())), json!([1, 2]));
    let recorded = server.get("/events?name=fermata:malformed").ok();
    assert_eq!(each(&each(&recorded, "payload"), "text"), json!(["{not json"]));
}

#[test]
fn each_message_reaches_its_handler_once_through_crashes() {
    let nats = Nats::new();
    nats.publish_numbers("shop.order", 0..300);
    let mut server = nats.start_server(Store::new());
    save_counting_handler(&server, "flow", "nats:shop.order");
    eventually(|| (server.search("/workflow/search", &[]).ok()["totalHits"] != 0).then_some(()));
    server.crash_and_restart();
    assert_started_once(&server, "flow", 0..300);
}

#[test]
fn a_backup_goes_on_from_its_own_position_beside_its_original() {
    let (nats, directory) = (Nats::new(), tempfile::tempdir().unwrap());
    nats.publish_numbers("shop.order", 0..5);
    let original = nats.start_server(Store::new());
    save_counting_handler(&original, "flow", "nats:shop.order");
    assert_started_once(&original, "flow", 0..5);
    let (backup, store) = (directory.path().join("backup.db"), Store::new());
    succeeds(&["store", "backup", backup.to_str().unwrap(), "--store", &original.store.location]);
    nats.publish_numbers("shop.order", 5..10);
    assert_started_once(&original, "flow", 0..10);

    succeeds(&["store", "copy", "--from", backup.to_str().unwrap(), "--to", &store.location]);
    // Without the ids, only the position keeps a message from being taken twice.
    store.execute("DELETE FROM marks WHERE name LIKE 'event-id%'");
    let restored = nats.start_server(store);
    let second_node =
        restored.store.database.is_some().then(|| nats.start_server(Arc::clone(&restored.store)));
    nats.publish_numbers("shop.order", 10..100);
    for server in [&original, &restored].into_iter().chain(&second_node) {
        assert_started_once(server, "flow", 0..100);
    }
}

#[test]
fn a_recreated_stream_is_read_from_its_start() {
    let nats = Nats::new();
    nats.publish_numbers("shop.order", 0..2);
    let mut server = nats.start_server(Store::new());
    save_counting_handler(&server, "flow", "nats:shop.order");
    assert_started_once(&server, "flow", 0..2);
    server.kill();
    nats.call(async |context| context.delete_stream("shop").await.unwrap());
    nats.publish_numbers("shop.order", 2..7);
    server.start_again();
    assert_started_once(&server, "flow", 0..7);

    nats.call(async |context| context.delete_stream("shop").await.unwrap());
    eventually(|| nats.list_streams().pop());
    nats.call(async |context| {
        context.publish("shop.order", r#"{"n": 7}"#.into()).await.unwrap().await.unwrap()
    });
    assert_started_once(&server, "flow", 0..8);
}

#[test]
fn a_wildcard_hears_every_stream_and_subject_that_it_covers() {
    let nats = Nats::new();
    let server = nats.start_server(Store::new());
    for (number, (name, subject)) in (0..).zip([("paid", "orders.paid"), ("sent", "orders.sent")]) {
        save_counting_handler(&server, name, &format!("nats:{subject}"));
        nats.publish_numbers(subject, number..number + 1);
    }
    save_counting_handler(&server, "all", "nats:orders.*");
    nats.publish_numbers("orders.sent", 2..3);
    nats.publish_numbers("orders.other", 3..4);
    assert_started_once(&server, "all", 0..4);
    assert_started_once(&server, "sent", 1..3);

    let work_queue = stream::Config { retention: stream::RetentionPolicy::WorkQueue, ..Default::default() };
    nats.create_stream("a", "inv.a.x", work_queue);
    save_counting_handler(&server, "inventory", "nats:inv.*.x");
    nats.create_stream("b", "inv.b.x", Default::default());
    nats.create_stream("c", "inv.c.>", Default::default());
    for (number, subject) in [(0, "inv.a.x"), (1, "inv.b.x"), (9, "inv.c.y"), (2, "inv.c.x")] {
        nats.publish_numbers(subject, number..number + 1);
    }
    assert_started_once(&server, "inventory", 0..3);
}

#[test]
fn replies_on_a_subject_for_each_run_share_a_stream_and_count_from_the_start() {
    let nats = Nats::new();
    let server = nats.start_server(Store::new());
    let build_flow = |name: &str| json!([wait_for_signal("first"), wait_for("w", json!({ "name": name }))]);
    server.save_as("saved", build_flow("nats:reply.${workflow.input.id}"));
    server.save_as("from_data", build_flow("${workflow.input.name}"));
    let mut ids = Vec::new();
    for number in 0..6 {
        let input = json!({ "id": number, "name": format!("nats:answer.{number}") });
        for (workflow, token) in [("saved", "reply"), ("from_data", "answer")] {
            ids.push((server.post(&format!("/workflow/{workflow}"), input.clone()).text(), number));
            nats.publish_numbers(&format!("{token}.{number}"), number..number + 1);
        }
        server.ended(&server.start_with(send("nats:out.${workflow.input.id}", json!({})), input));
    }
    assert_eq!(nats.list_streams().len(), 3);
    eventually(|| nats.list_streams().iter().all(|stream| stream.state.consumer_count <= 1).then_some(()));
    for (id, number) in ids {
        server.signal(&id, json!({})).ok();
        assert_eq!(server.ended(&id)["output"]["n"], number);
    }
}

#[test]
fn a_message_counts_from_its_timestamp_when_the_server_was_down_at_the_deadline() {
    let nats = Nats::new();
    nats.publish("shop.paid", &[("late", r#"{"before": "the run"}"#)]);
    let mut server = nats.start_server(Store::new());
    let build_wait = |key| {
        step("WAIT", "w", json!({ "forEvent": { "name": "nats:shop.paid", "key": key }, "duration": "1d" }))
    };
    let [early, late] = ["early", "late"].map(|key| server.start(json!([build_wait(key)])));
    let [handled_early, handled_late] = [(); 2].map(|()| server.start(json!([wait("w", "1d")])));
    let action =
        json!({ "action": "complete_task", "complete_task": { "workflowId": "${run}", "taskRefName": "w" } });
    let handler = json!({ "name": "h", "event": "nats:shop.done", "active": true, "actions": [action] });
    server.post("/event", handler).ok();
    let complete = |id: &str| nats.publish("shop.done", &[(id, &json!({ "run": id }).to_string())]);
    let ids = [handled_early.clone(), handled_late.clone(), early, late];
    // The first message comes before the deadline however slow the machine is, so that is set afterwards.
    let set_deadline = |server: &Api, id: &str| {
        let task = server.run(id).task("w")["taskId"].clone();
        server.put(&format!("/waits/{}", text(&task)), json!({ "duration": "3s" })).ok();
    };
    server.kill();
    nats.publish("shop.paid", &[("early", "{}")]);
    complete(&handled_early);
    let mut without_broker = Server::on(Arc::clone(&server.store), fermata(), &[]);
    ids.iter().for_each(|id| set_deadline(&without_broker, id));
    without_broker.kill();
    std::thread::sleep(std::time::Duration::from_secs(5));
    nats.publish("shop.paid", &[("late", "{}")]);
    complete(&handled_late);
    server.start_again();
    assert_eq!(
        ids.map(|id| server.ended(&id).task("w")["wait"]["endedBy"].clone()),
        ["event", "timer", "event", "timer"]
    );
}

#[test]
fn a_format_3_store_goes_on_from_its_durable_consumer() {
    let nats = Nats::new();
    nats.publish_numbers("shop.order", 0..3);
    // The name that the released binary gave its consumer for that store.
    let durable_name = Some("fermata_c0aea1c45e73_shop_order_f844144a".to_owned());
    nats.call(async |context| {
        let config = pull::Config { durable_name, filter_subject: "shop.order".into(), ..Default::default() };
        let consumer = context.create_consumer_on_stream(config, "shop").await.unwrap();
        let next_subject = format!("$JS.API.CONSUMER.MSG.NEXT.shop.{}", consumer.cached_info().name);
        for _ in 0..2 {
            let request = async_nats::Request::new().payload("1".into()).inbox(context.client().new_inbox());
            let message = context.client().send_request(next_subject.clone(), request).await.unwrap();
            context.client().request(message.reply.unwrap(), "+ACK".into()).await.unwrap();
        }
    });
    let server =
        Server::on(restore_format_3_events(), fermata(), &["--virtual-clock", START, "--nats", &nats.url()]);
    nats.publish_numbers("shop.order", 3..5);
    assert_started_once(&server, "ordered", 2..5);
}

#[test]
fn an_event_task_waits_out_an_outage() {
    let mut nats = Nats::new();
    nats.stop();
    let server = Server::with(&["--nats", &nats.url()]);
    for key in ["from the start", "later"] {
        let waiting = server.start(json!([wait_for("w", json!({ "name": "nats:own.subject", "key": key }))]));
        let sender = server.start(send("nats:own.subject", json!({ "key": key, "n": 7 })));
        assert_eq!(server.run(&sender)["status"], "RUNNING");
        nats.start_again();
        assert_eq!(server.ended(&sender)["status"], "COMPLETED");
        assert_eq!(server.ended(&waiting)["output"]["n"], 7);
        nats.stop();
    }
}

#[test]
fn a_sink_that_cannot_work_fails_with_the_cause() {
    let nats = Nats::new();
    nats.create_stream("small", "small", stream::Config { max_message_size: 64, ..Default::default() });
    let (with_broker, without) = (Server::with(&["--nats", &nats.url()]), Server::with(&[]));
    for (server, sink, cause) in [
        (&with_broker, "nats:$JS.API.INFO", "not a subject"),
        (&with_broker, "nats:two words", "not a subject"),
        (&with_broker, "nats:small", "message size exceeds maximum"),
        (&without, "nats:fine", "--nats"),
    ] {
        mentions(&server.ended(&server.start(send(sink, json!({}))))["reasonForIncompletion"], &[cause]);
    }
}
