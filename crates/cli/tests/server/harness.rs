//! Starts the binary on a store of its own, and talks to it.

use std::io::{BufRead, BufReader};
use std::ops::Deref;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::{Arc, LazyLock, Mutex, RwLock};
use std::time::{Duration, Instant};

use fermata_testbed::Scratch;
use reqwest::blocking::RequestBuilder;
use reqwest::header::HeaderMap;
pub use serde_json::{Value, json};

/// Where virtual clocks start: a Monday.
pub const START: &str = "2027-01-04T09:00:00Z";
pub const START_MS: i64 = 1_799_053_200_000;
pub const DAY_MS: i64 = 86_400_000;

static NOBODY_LISTENS: LazyLock<String> =
    LazyLock::new(|| format!("http://127.0.0.1:{}", fermata_testbed::lasting_port()));

pub fn fermata() -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_fermata"));
    command.env_clear().current_dir(project());
    command
}

pub fn project() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..")
}

/// A store that is thrown away after its test.
pub struct Store(Scratch);

impl Store {
    /// Of the kind that is under test.
    pub fn new() -> Arc<Self> {
        Self::at(Scratch::new())
    }

    pub fn at(scratch: Scratch) -> Arc<Self> {
        Arc::new(Self(scratch))
    }

    /// Gives a number that changes whenever something is written.
    pub fn commit_counter(&self) -> Box<dyn Fn() -> String + '_> {
        if self.database.is_some() {
            return Box::new(|| self.execute("SELECT sum(number) FROM commits"));
        }
        let connection = rusqlite::Connection::open(&self.location).unwrap();
        Box::new(move || {
            connection.query_one("PRAGMA data_version", [], |row| row.get::<_, i64>(0)).unwrap().to_string()
        })
    }

    pub fn count(&self, table: &str) -> i64 {
        let sql = format!("SELECT count(*) FROM {table}");
        match self.database {
            Some(_) => self.execute(&sql).parse().unwrap(),
            None => rusqlite::Connection::open(&self.location)
                .unwrap()
                .query_one(&sql, [], |row| row.get(0))
                .unwrap(),
        }
    }

    /// Reaches behind the server's back. On PostgreSQL, gives what the SQL prints.
    pub fn execute(&self, sql: &str) -> String {
        match &self.database {
            Some((url, schema)) => fermata_testbed::psql(url, schema, sql).unwrap(),
            None => rusqlite::Connection::open(&self.location)
                .unwrap()
                .execute_batch(sql)
                .map(|()| String::new())
                .unwrap(),
        }
    }
}

impl Deref for Store {
    type Target = Scratch;

    fn deref(&self) -> &Scratch {
        &self.0
    }
}

pub struct Server {
    pub store: Arc<Store>,
    pub api: Api,
    command: Command,
    process: Child,
    log: Arc<Mutex<Vec<String>>>,
}

impl Server {
    pub fn on_virtual_clock() -> Self {
        Self::with(&["--virtual-clock", START])
    }

    pub fn with(flags: &[&str]) -> Self {
        Self::on(Store::new(), fermata(), flags)
    }

    pub fn on(store: Arc<Store>, mut command: Command, flags: &[&str]) -> Self {
        command
            .env("FERMATA_LISTEN", "127.0.0.1:0")
            .args(["serve", "--store", &store.location])
            .args(flags)
            .stderr(Stdio::piped());
        let log = Arc::default();
        let (process, url) = launch(&mut command, &log);
        let client = reqwest::blocking::Client::builder()
            .no_proxy()
            .tls_certs_only([])
            .redirect(reqwest::redirect::Policy::none())
            .timeout(Duration::from_secs(120));
        Self {
            store,
            command,
            process,
            log,
            api: Api { key: None, url: Arc::new(url.into()), client: client.build().unwrap() },
        }
    }

    /// What it has logged since it began to listen.
    pub fn log(&self) -> Vec<String> {
        self.log.lock().unwrap().clone()
    }

    pub fn pid(&self) -> u32 {
        self.process.id()
    }

    pub fn kill(&mut self) {
        // Its port may go to another test's server.
        *self.api.url.write().unwrap() = NOBODY_LISTENS.clone();
        self.process.kill().unwrap();
        self.process.wait().unwrap();
    }

    pub fn start_again(&mut self) {
        let url;
        (self.process, url) = launch(&mut self.command, &self.log);
        *self.api.url.write().unwrap() = url;
    }

    pub fn crash_and_restart(&mut self) {
        self.kill();
        self.start_again();
    }

    pub fn send_signal(&self, name: &str) {
        send_signal(self.pid(), name);
    }

    pub fn terminate(&mut self) -> ExitStatus {
        self.send_signal("TERM");
        self.process.wait().unwrap()
    }
}

pub fn send_signal(pid: u32, name: &str) {
    assert!(Command::new("sh").arg("-c").arg(format!("kill -{name} {pid}")).status().unwrap().success());
}

fn launch(command: &mut Command, kept: &Arc<Mutex<Vec<String>>>) -> (Child, String) {
    let mut process = command.spawn().unwrap();
    let mut log = BufReader::new(process.stderr.take().unwrap()).lines().map_while(Result::ok);
    let mut said = Vec::new();
    let url = log.find_map(|line| {
        line.split_once("listening on ")
            .map(|(_, url)| url.trim_end_matches(['"', '}']).replace("0.0.0.0", "127.0.0.1"))
            .or_else(|| {
                said.push(line);
                None
            })
    });
    let kept = Arc::clone(kept);
    std::thread::spawn(move || {
        for line in log {
            eprintln!("{line}");
            kept.lock().unwrap().push(line);
        }
    });
    (process, url.unwrap_or_else(|| panic!("the server did not start: {said:?}")))
}

impl Drop for Server {
    fn drop(&mut self) {
        _ = self.process.kill();
        _ = self.process.wait();
    }
}

impl Deref for Server {
    type Target = Api;

    fn deref(&self) -> &Api {
        &self.api
    }
}

/// A client, which follows its server to a new port after a restart.
#[derive(Clone)]
pub struct Api {
    url: Arc<RwLock<String>>,
    client: reqwest::blocking::Client,
    key: Option<String>,
}

#[derive(Debug)]
pub struct Reply {
    pub status: u16,
    pub headers: HeaderMap,
    /// A body that is not labelled JSON is a string.
    pub body: Value,
}

impl Reply {
    pub fn try_from(request: RequestBuilder) -> reqwest::Result<Self> {
        let response = request.send()?;
        let (status, headers) = (response.status().as_u16(), response.headers().clone());
        let is_json = headers.get("content-type").is_some_and(|label| label == "application/json");
        let text = response.text()?;
        let body =
            if is_json { fermata_core::json::parse_trusted(text.as_bytes()).unwrap() } else { text.into() };
        Ok(Self { status, headers, body })
    }

    pub fn to(request: RequestBuilder) -> Self {
        Self::try_from(request).unwrap()
    }

    #[track_caller]
    pub fn ok(self) -> Value {
        assert_eq!(self.status, 200, "{}", self.body);
        self.body
    }

    #[track_caller]
    pub fn text(self) -> String {
        self.ok().as_str().unwrap().to_owned()
    }

    /// Checks that this is a refusal with `status`, whose message has each of `words`.
    #[track_caller]
    pub fn refused(self, status: u16, words: &[&str]) -> Value {
        assert_eq!((self.status, &self.body["status"]), (status, &json!(status)), "{}", self.body);
        mentions(&self.body["message"], words);
        self.body
    }
}

#[track_caller]
pub fn mentions(text: &Value, words: &[&str]) {
    for word in words {
        assert!(text.as_str().is_some_and(|text| text.contains(word)), "{text} does not mention {word}");
    }
}

impl Api {
    pub fn url(&self) -> String {
        self.url.read().unwrap().clone()
    }

    pub fn request(&self, method: &str, path: &str) -> RequestBuilder {
        let request = self.client.request(method.parse().unwrap(), format!("{}/api{path}", self.url()));
        self.key.iter().fold(request, RequestBuilder::bearer_auth)
    }

    pub fn with_key(&self, secret: &str) -> Self {
        Self { key: Some(secret.to_owned()), ..self.clone() }
    }

    pub fn get(&self, path: &str) -> Reply {
        Reply::to(self.request("GET", path))
    }

    pub fn delete(&self, path: &str) -> Reply {
        Reply::to(self.request("DELETE", path))
    }

    pub fn post(&self, path: &str, body: Value) -> Reply {
        Reply::to(self.request("POST", path).body(body.to_string()))
    }

    pub fn put(&self, path: &str, body: Value) -> Reply {
        Reply::to(self.request("PUT", path).body(body.to_string()))
    }

    /// Saves a definition, or a list of tasks as the workflow `flow`.
    pub fn save(&self, definition: Value) -> Reply {
        self.post("/metadata/workflow?overwrite=true", workflow(definition))
    }

    #[track_caller]
    pub fn start(&self, definition: Value) -> String {
        self.start_with(definition, json!({}))
    }

    #[track_caller]
    pub fn start_with(&self, definition: Value, input: Value) -> String {
        self.post("/workflow", json!({ "name": "flow", "workflowDef": workflow(definition), "input": input }))
            .text()
    }

    /// Starts a run with this task, and does not wait for it as a plain start would.
    #[track_caller]
    pub fn set_going(&self, task: Value) -> String {
        let request = json!({ "workflowDef": workflow(json!([crate::steps::noop("first"), task])) });
        text(&self.post("/workflow/execute/flow/1?waitUntilTaskRef=first", request).ok()["workflowId"])
            .to_owned()
    }

    /// Starts a run, and gives it as it then stands.
    #[track_caller]
    pub fn try_out(&self, definition: Value, input: Value) -> Run {
        self.run(&self.start_with(definition, input))
    }

    #[track_caller]
    pub fn run(&self, id: &str) -> Run {
        Run(self.get(&format!("/workflow/{id}")).ok())
    }

    /// Waits, in real time, for what the server does by itself.
    #[track_caller]
    pub fn run_once(&self, id: &str, is_reached: impl Fn(&Run) -> bool) -> Run {
        eventually(|| Some(self.run(id)).filter(&is_reached))
    }

    #[track_caller]
    pub fn ended(&self, id: &str) -> Run {
        self.run_once(id, |run| run["status"] != "RUNNING")
    }

    #[track_caller]
    pub fn advance(&self, by: &str) {
        self.post("/clock/advance", json!({ "by": by })).ok();
    }

    /// Waits, on a virtual clock, until all that is due has been done. A reply waits only so long for that.
    #[track_caller]
    pub fn settle(&self) {
        self.advance("0s");
    }

    pub fn save_as(&self, name: &str, definition: Value) {
        self.save(with(workflow(definition), json!({ "name": name }))).ok();
    }

    /// The sub-workflow of a run's task.
    #[track_caller]
    pub fn child(&self, id: &str, reference: &str) -> String {
        text(&self.run(id).task(reference)["subWorkflowId"]).to_owned()
    }

    pub fn search(&self, path: &str, parameters: &[(&str, &str)]) -> Reply {
        self.get(&format!(
            "{path}?{}",
            form_urlencoded::Serializer::new(String::new()).extend_pairs(parameters).finish()
        ))
    }

    pub fn signal(&self, id: &str, output: Value) -> Reply {
        self.post(&format!("/tasks/{id}/COMPLETED/signal"), output)
    }

    pub fn update(&self, id: &str, reference: &str, status: &str, output: Value) -> Reply {
        self.post(&format!("/tasks/{id}/{reference}/{status}"), output)
    }

    pub fn poll_many(&self, task_type: &str, count: usize) -> Vec<Value> {
        let tasks =
            self.get(&format!("/tasks/poll/batch/{task_type}?timeout=0&workerid=w1&count={count}")).ok();
        tasks.as_array().unwrap().clone()
    }

    pub fn poll(&self, task_type: &str) -> Option<Value> {
        self.poll_many(task_type, 1).pop()
    }

    pub fn report(&self, task: &Value, status: &str, more: Value) -> Reply {
        self.post("/tasks", task_result(task, status, more))
    }

    /// Polls for a task that must be there, and reports `status` for it.
    #[track_caller]
    pub fn work(&self, task_type: &str, status: &str, output: Value) -> Value {
        let task = self.poll(task_type).expect("no task is due");
        self.report(&task, status, json!({ "outputData": output })).ok();
        task
    }
}

pub fn task_result(task: &Value, status: &str, more: Value) -> Value {
    with(
        json!({ "workflowInstanceId": task["workflowInstanceId"], "taskId": task["taskId"], "status": status }),
        more,
    )
}

/// The deadline only ends a test that hangs. It is no measure of speed.
#[track_caller]
pub fn eventually<T>(mut attempt: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + Duration::from_secs(240);
    loop {
        if let Some(value) = attempt() {
            return value;
        }
        assert!(Instant::now() < deadline, "it never happened");
        std::thread::sleep(Duration::from_millis(10));
    }
}

#[derive(Debug, PartialEq)]
pub struct Run(pub Value);

impl Run {
    pub fn tasks(&self) -> &[Value] {
        self.0["tasks"].as_array().unwrap()
    }

    /// The latest attempt with this reference.
    #[track_caller]
    pub fn task(&self, reference: &str) -> &Value {
        self.tasks().iter().rfind(|task| task["referenceTaskName"] == reference).expect("no such task")
    }

    /// The run's state, then each task and its status: `WAITING: a COMPLETED, b IN_PROGRESS`.
    pub fn story(&self) -> String {
        let tasks: Vec<_> = self
            .tasks()
            .iter()
            .map(|task| text(&task["referenceTaskName"]).to_owned() + " " + text(&task["status"]))
            .collect();
        format!("{}: {}", text(&self.0["state"]), tasks.join(", "))
    }
}

impl Deref for Run {
    type Target = Value;

    fn deref(&self) -> &Value {
        &self.0
    }
}

/// `object`, with the fields of `more`.
pub fn with(mut object: Value, more: Value) -> Value {
    object.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    object
}

pub fn workflow(definition: Value) -> Value {
    with(
        json!({ "name": "flow" }),
        if definition.is_array() { json!({ "tasks": definition }) } else { definition },
    )
}

/// One field of each entry of a list.
pub fn each(list: &Value, field: &str) -> Value {
    list.as_array().unwrap().iter().map(|entry| entry[field].clone()).collect()
}

#[track_caller]
pub fn text(value: &Value) -> &str {
    value.as_str().unwrap()
}
