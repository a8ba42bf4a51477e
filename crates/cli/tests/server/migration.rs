//! The migration from format 3, on fixtures that the released binary made.
//!
//! `stores/format-3-full.json` has what that binary answered for the fixture, and the secret of its API key.

use std::io::{BufRead, BufReader};
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::sync::Arc;

use crate::care::verify;
use crate::commands::{fails, folder_of, succeeds};
use crate::harness::*;
use crate::http_task::Remote;
use crate::old_stores::{finish_all, park_all};
use crate::steps::*;

const CLOCK_FLAGS: [&str; 2] = ["--virtual-clock", START];

/// Every format 3 transaction begins with these columns.
const FORMAT_3_STATE_QUERY: &str = "SELECT catalog_revision, virtual_now FROM state";

fn get_fixture_path(store: &Store, extension: &str) -> PathBuf {
    let name = if store.database.is_some() { "format-3-postgres" } else { "format-3-full" };
    project().join(format!("crates/cli/tests/server/stores/{name}.{extension}"))
}

pub struct Fixture {
    pub store: Arc<Store>,
    expected: Value,
}

impl Fixture {
    pub fn load_into(store: Arc<Store>) -> Self {
        if let Some((_, schema)) = &store.database {
            let dump = std::fs::read_to_string(get_fixture_path(&store, "sql")).unwrap();
            let (_directory, path) = folder_of(&[("dump.sql", &dump.replace("SCHEMA_NAME", schema))]);
            store.execute(&format!("\\i {path}/dump.sql"));
        } else {
            std::fs::copy(get_fixture_path(&store, "db"), &store.location).unwrap();
        }
        let expected =
            serde_json::from_slice(&std::fs::read(get_fixture_path(&store, "json")).unwrap()).unwrap();
        Self { store, expected }
    }

    fn serve(&self, remote_url: &str) -> Server {
        let mut command = fermata();
        command.env("FERMATA_SECRET_URL", remote_url).env("FERMATA_SECRET_SLOW", "no");
        let mut server = Server::on(Arc::clone(&self.store), command, &CLOCK_FLAGS);
        assert_eq!(server.get("/settings").status, 401);
        server.api = server.with_key(text(&self.expected["secret"]));
        server
    }

    fn assert_same_answers(&self, server: &Api) {
        for (path, expected) in self.expected["answers"].as_object().unwrap() {
            assert_contains(&server.get(path).ok(), expected, path);
        }
    }
}

/// Later versions may add fields.
fn assert_contains(actual: &Value, expected: &Value, path: &str) {
    match (actual, expected) {
        (Value::Object(_), Value::Object(fields)) => {
            fields
                .iter()
                .for_each(|(key, field)| assert_contains(&actual[key], field, &format!("{path}.{key}")));
        }
        (Value::Array(items), Value::Array(expected_items)) if items.len() == expected_items.len() => {
            items
                .iter()
                .zip(expected_items)
                .for_each(|(item, expected)| assert_contains(item, expected, path));
        }
        // A link's host is that of the server that shows it.
        (Value::String(link), Value::String(expected_link)) if expected_link.contains("/resume/") => {
            assert_eq!(link.rsplit('/').next(), expected_link.rsplit('/').next(), "{path}");
        }
        _ => assert_eq!(actual, expected, "{path}"),
    }
}

fn read_format(store: &Store) -> i64 {
    match store.database {
        Some(_) => store.execute("SELECT version FROM format").parse().unwrap(),
        None => {
            let connection = rusqlite::Connection::open(&store.location).unwrap();
            connection.query_one("PRAGMA user_version", [], |row| row.get(0)).unwrap()
        }
    }
}

fn start_named(server: &Api, name: &str, tasks: Value) -> String {
    let definition = with(workflow(tasks), json!({ "name": name }));
    server.post("/workflow", json!({ "workflowDef": definition, "correlationId": name })).text()
}

fn start_once(server: &Api) -> String {
    let request = server.request("POST", "/workflow/handled").header("Idempotency-Key", "first").body("{}");
    Reply::to(request).text()
}

fn list_run_ids(server: &Api, query: &str) -> Vec<String> {
    let found = server.search("/workflow/search", &[("query", query), ("size", "100")]).ok();
    found["results"].as_array().unwrap().iter().map(|run| text(&run["workflowId"]).to_owned()).collect()
}

#[test]
#[ignore = "writes the fixture for the store under test, with the binary in FERMATA_RELEASED_BINARY"]
fn write_fixture() {
    let released = || Command::new(std::env::var("FERMATA_RELEASED_BINARY").unwrap());
    let silent_listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let mut command = released();
    command.env("FERMATA_SECRET_URL", format!("http://{}", silent_listener.local_addr().unwrap()));
    command.env("FERMATA_SECRET_SLOW", "yes");
    let mut server = Server::on(Store::new(), command, &CLOCK_FLAGS);
    let key = released()
        .args(["keys", "create", "ada", "--role", "admin", "--store", &server.store.location])
        .output();
    let secret = String::from_utf8(key.unwrap().stdout).unwrap().trim().to_owned();
    server.api = server.with_key(&secret);
    park_all(&server);
    server.put("/settings", json!({ "timeZone": "Asia/Tokyo" })).ok();
    Reply::to(server.request("PUT", "/environment/REGION").body("east")).ok();
    server
        .post("/metadata/taskdefs", json!([{ "name": "call", "retryCount": 0, "concurrentExecLimit": 1 }]))
        .ok();
    server.save_as("handled", json!([noop("n")]));
    let action = json!({ "action": "start_workflow", "start_workflow": { "name": "handled", "correlationId": "handler" } });
    server.post("/event", json!({ "name": "h", "event": "order", "active": true, "actions": [action] })).ok();
    for (name, zone) in [("plain", Value::Null), ("zoned", json!("America/New_York"))] {
        let start = json!({ "name": "handled", "correlationId": name });
        let schedule = json!({ "name": name, "zoneId": zone, "cronExpression": "0 0 9 5 1 *", "startWorkflowRequest": start });
        server.post("/scheduler/schedules", schedule).ok();
    }
    let wait_for_order = |key| step("WAIT", "w", json!({ "forEvent": { "name": "order", "key": key } }));
    for (name, key) in [("whole", json!(82)), ("fraction", json!(83.0)), ("text", json!("a"))] {
        start_named(&server, name, json!([repeat(2, json!([wait_for_order(key.clone())]))]));
        server
            .post("/events", json!({ "name": "order", "id": name, "key": key, "payload": { "n": 1 } }))
            .ok();
    }
    start_named(
        &server,
        "claimed",
        json!([noop("n"), ruled(worker("held"), json!({ "responseTimeoutSeconds": 3000 }))]),
    );
    let (claimed_task, idempotent_run) = (server.poll("held").unwrap(), start_once(&server));
    server.settle();

    let paths = [
        "/settings",
        "/clock",
        "/environment",
        "/calendars",
        "/event",
        "/metadata/workflow",
        "/metadata/taskdefs",
        "/scheduler/schedules/zoned",
        "/waits?size=100",
    ];
    let runs = list_run_ids(&server, "").into_iter().map(|id| format!("/workflow/{id}"));
    let answers: Value =
        runs.chain(paths.map(str::to_owned)).map(|path| (path.clone(), server.get(&path).ok())).collect();

    // Each kind has one task that is claimed and one that is queued when the server is killed.
    let call = with(
        step("HTTP", "c", json!({ "method": "GET", "uri": "${workflow.secrets.URL}" })),
        json!({ "name": "call" }),
    );
    let script = |index| {
        let expression = "while ($.slow == 'yes') {}; 1";
        let inputs = json!({ "evaluatorType": "graaljs", "slow": "${workflow.secrets.SLOW}", "expression": expression });
        json!([step("INLINE", &format!("s{index}"), inputs)])
    };
    let scripts = fork((0..40).map(script).collect());
    let busy_runs = [call.clone(), call, scripts].map(|task| {
        let is_fork = task["type"] == "FORK_JOIN";
        let tasks = [noop("first"), task].into_iter().chain(is_fork.then(|| join(&["s0", "s39"])));
        let request = json!({ "workflowDef": { "name": "busy", "tasks": tasks.collect::<Value>() } });
        server.post("/workflow/execute/busy/1?waitUntilTaskRef=first", request).ok()["workflowId"].clone()
    });
    server.kill();
    let store = &server.store;
    assert!(store.count("queues") > 3);
    let expected = json!({
        "secret": secret, "claimedTask": claimed_task,
        "idempotentRun": idempotent_run, "busyRuns": busy_runs, "answers": answers
    });
    std::fs::write(get_fixture_path(store, "json"), format!("{expected}\n")).unwrap();
    if let Some((url, schema)) = &store.database {
        let mut pg_dump = Command::new(fermata_testbed::programs().unwrap().join("pg_dump"));
        let dump = pg_dump.args(["--no-owner", "--schema", schema, url]).output().unwrap().stdout;
        let dump = String::from_utf8(dump).unwrap().replace(schema, "SCHEMA_NAME");
        // Older versions of psql do not know these two commands.
        let lines =
            dump.lines().filter(|line| !line.starts_with("\\restrict") && !line.starts_with("\\unrestrict"));
        std::fs::write(get_fixture_path(store, "sql"), lines.collect::<Vec<_>>().join("\n")).unwrap();
    } else {
        std::fs::copy(&store.location, get_fixture_path(store, "db")).unwrap();
    }
}

#[test]
fn a_format_3_store_opens_whole() {
    let (fixture, remote) = (Fixture::load_into(Store::new()), Remote::start());
    let server = fixture.serve(&remote.url);
    fixture.assert_same_answers(&server);
    assert_eq!((read_format(&fixture.store), verify(&fixture.store.location)), (4, Vec::new()));

    assert_eq!(start_once(&server), fixture.expected["idempotentRun"]);
    server.report(&fixture.expected["claimedTask"], "COMPLETED", json!({})).ok();
    let get_only_run = |name: &str| {
        let [id] = &list_run_ids(&server, &format!("correlationId = {name}"))[..] else { panic!("{name}") };
        server.run(id)
    };
    assert_eq!(get_only_run("claimed")["status"], "COMPLETED");
    for (name, key) in [("whole", json!(82)), ("fraction", json!(83.0)), ("text", json!("a"))] {
        let publish =
            |id: &str| server.post("/events", json!({ "name": "order", "id": id, "key": key })).ok();
        publish(name);
        assert_eq!(get_only_run(name)["status"], "RUNNING", "a consumed event was taken again");
        assert_eq!(publish(&format!("{name} again"))["woke"], 1);
        assert_eq!(get_only_run(name)["status"], "COMPLETED");
    }
    server.settle();
    assert_eq!(list_run_ids(&server, "correlationId = handler").len(), 6);

    // The leases of the killed server expire.
    server.advance("1m");
    for id in fixture.expected["busyRuns"].as_array().unwrap() {
        assert_eq!(server.ended(text(id))["status"], "COMPLETED");
    }
    assert_eq!(remote.requests().len(), 2);
    finish_all(&server);
    let start_hour = |name| (get_only_run(name)["startTime"].as_i64().unwrap() - START_MS) / 3_600_000;
    assert_eq!(["plain", "zoned"].map(start_hour), [24, 29]);
    assert_eq!(verify(&fixture.store.location), [""; 0]);
}

#[test]
fn a_format_3_store_is_backed_up_verified_and_restored_without_being_changed() {
    let (fixture, (_directory, path)) = (Fixture::load_into(Store::new()), folder_of(&[]));
    let (backup, location) = (format!("{path}/backup.db"), &fixture.store.location);
    succeeds(&["store", "backup", &backup, "--store", location]);
    assert_eq!((verify(location), read_format(&fixture.store)), (Vec::new(), 3));
    mentions(&fails(&["keys", "list", "--store", location]), &["format 3", "migrates"]);
    let backup_bytes = std::fs::read(&backup).unwrap();
    assert_eq!(verify(&backup), [""; 0]);

    // Restoring the backup undoes an upgrade.
    let remote = Remote::start();
    fixture.serve(&remote.url).terminate();
    succeeds(&["store", "restore", &backup, "--store", location]);
    assert_eq!(read_format(&fixture.store), 3);
    fixture.store.count(&format!("({FORMAT_3_STATE_QUERY}) state"));
    fixture.assert_same_answers(&fixture.serve(&remote.url));
    assert!(std::fs::read(&backup).unwrap() == backup_bytes);
}

#[test]
fn a_killed_migration_changes_nothing_and_a_damaged_run_does_not_stop_the_next() {
    let (fixture, remote) = (Fixture::load_into(Store::new()), Remote::start());
    let store = &fixture.store;
    store.execute(
        "INSERT INTO runs WITH RECURSIVE keys (n) AS (SELECT 1000 UNION ALL SELECT n + 1 FROM keys WHERE n < 60000)
         SELECT n, (SELECT head FROM runs ORDER BY key LIMIT 1) FROM keys;
         UPDATE runs SET head = substr(head, 1, 40) WHERE key = 1000",
    );
    let mut command = fermata();
    command.args(["serve", "--listen", "127.0.0.1:0", "--store", &store.location]).args(CLOCK_FLAGS);
    let mut process = command.stderr(Stdio::piped()).spawn().unwrap();
    let mut log = BufReader::new(process.stderr.as_mut().unwrap()).lines();
    assert!(log.any(|line| line.unwrap().contains("damaged run")));
    process.kill().unwrap();
    process.wait().unwrap();
    assert_eq!(read_format(store), 3);
    store.count(&format!("({FORMAT_3_STATE_QUERY}) state"));

    store.execute("DELETE FROM runs WHERE key > 1000");
    fixture.assert_same_answers(&fixture.serve(&remote.url));
    mentions(&verify(&store.location).concat().into(), &["1000 cannot be read"]);
}

mod postgres {
    use fermata_testbed::{Postgres, Scratch, programs, psql};

    use super::*;
    use crate::lifecycle::refusal_to_serve;

    #[test]
    fn nodes_migrate_once_and_never_beside_an_older_node() {
        let (database, remote) = (Postgres::start().unwrap(), Remote::start());
        let fixture = Fixture::load_into(Store::at(Scratch::schema_in(&database.url())));
        let (url, schema) = fixture.store.database.as_ref().unwrap();
        let mut command = Command::new(programs().unwrap().join("psql"));
        command.arg(url).env("PGAPPNAME", format!("fermata listener on {schema}")).stdin(Stdio::piped());
        let mut older_node = command.spawn().unwrap();
        eventually(|| {
            (fixture.store.count("pg_stat_activity WHERE application_name LIKE 'fermata l%'") == 1)
                .then_some(())
        });
        mentions(&refusal_to_serve(&fixture.store, &CLOCK_FLAGS), &["older version"]);
        assert!(older_node.wait().unwrap().success());

        let nodes = std::thread::scope(|scope| {
            [(); 3].map(|()| scope.spawn(|| fixture.serve(&remote.url))).map(|node| node.join().unwrap())
        });
        nodes.iter().for_each(|node| fixture.assert_same_answers(node));
        assert!(psql(url, schema, FORMAT_3_STATE_QUERY).is_err());
    }

    #[test]
    fn a_node_whose_schema_is_dropped_or_restored_acknowledges_nothing() {
        let database = Postgres::start().unwrap();
        let server = Server::on(Store::at(Scratch::schema_in(&database.url())), fermata(), &CLOCK_FLAGS);
        server.save(json!([wait("w", "1d")])).ok();
        let (url, schema) = server.store.database.as_ref().unwrap();
        let dump = Command::new(programs().unwrap().join("pg_dump"))
            .args(["--schema", schema, url])
            .output()
            .unwrap();
        let (_directory, path) = folder_of(&[("dump.sql", &String::from_utf8(dump.stdout).unwrap())]);
        server.post("/workflow/flow", json!({})).ok();
        for sql in [format!("DROP SCHEMA {schema} CASCADE"), format!("\\i {path}/dump.sql")] {
            // Dropping can deadlock with the node's periodic reads.
            eventually(|| psql(url, schema, &sql).ok());
            assert_eq!(
                [server.post("/workflow/flow", json!({})).status, server.get("/../ready").status],
                [503; 2]
            );
        }
    }
}
