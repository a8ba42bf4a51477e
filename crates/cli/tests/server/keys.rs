//! API keys, roles, tokens and sessions.

use std::collections::BTreeMap;

use fermata_api::{Audience, Endpoint};
use reqwest::blocking::RequestBuilder;

use crate::commands::{fails, succeeds};
use crate::harness::*;
use crate::steps::*;

const ROLES: [&str; 4] = ["admin", "operator", "worker", "reader"];

/// A server that has a key for each role, named for it.
struct Guarded {
    server: Server,
    secrets: BTreeMap<&'static str, String>,
}

impl Guarded {
    fn new() -> Self {
        let server = Server::on_virtual_clock();
        let location = &server.store.location;
        let create =
            |role| succeeds(&["keys", "create", role, "--role", role, "--store", location]).trim().to_owned();
        let secrets = std::thread::scope(|scope| {
            ROLES
                .map(|role| (role, scope.spawn(move || create(role))))
                .map(|(role, it)| (role, it.join().unwrap()))
        });
        Self { secrets: secrets.into(), server }
    }

    fn by(&self, role: &str) -> Api {
        self.server.with_key(&self.secrets[role])
    }

    fn page(&self, method: &str, path: &str) -> RequestBuilder {
        self.server.request(method, &format!("/..{path}"))
    }

    /// Gives the session's cookie, and the proof that its forms carry.
    fn sign_in(&self, role: &str) -> (String, String) {
        let reply = Reply::to(self.page("POST", "/sign-in").body(format!("secret={}", self.secrets[role])));
        let cookie = reply.headers["set-cookie"].to_str().unwrap();
        assert!(cookie.contains("HttpOnly") && cookie.contains("SameSite=Lax"), "{cookie}");
        let cookie = cookie.split(';').next().unwrap().to_owned();
        let page = Reply::to(self.page("GET", "/runs").header("cookie", &cookie)).body;
        let proof =
            text(&page).split(r#"name="proof" value=""#).nth(1).map_or("", |rest| &rest[..64]).to_owned();
        (cookie, proof)
    }
}

/// The snapshot is the reviewed list of who may do what. The rules after it hold whatever anyone accepts into that.
#[test]
fn each_route_is_open_to_just_those_that_it_should_be() {
    let guarded = Guarded::new();
    let sessions = ROLES.map(|role| guarded.sign_in(role));
    let mut callers = BTreeMap::<String, Vec<String>>::new();
    for Endpoint { method, path, audience, .. } in
        fermata_api::endpoints().into_iter().chain(fermata_console::endpoints())
    {
        let target: Vec<_> =
            path.split('/').map(|segment| if segment.starts_with('{') { "1" } else { segment }).collect();
        let is_let_in = |request: RequestBuilder| {
            let reply = Reply::to(request);
            let is_sent_to_sign_in =
                reply.headers.get("location").is_some_and(|to| to.as_bytes().starts_with(b"/sign-in"));
            let is_refused = reply.status == 403 && reply.body.to_string().contains("has the role");
            let wants_key =
                reply.body["message"].as_str().is_some_and(|message| message.contains("needs an API key"));
            !(is_refused
                || wants_key
                || (is_sent_to_sign_in && !reply.headers.contains_key("set-cookie") && path != "/sign-out"))
        };
        let request = || guarded.page(method, &format!("{}?timeout=0", target.join("/")));
        let as_role = |(role, (cookie, proof)): (&str, &(String, String))| match audience {
            Audience::Browsers(_) => request().header("cookie", cookie).body(format!("proof={proof}")),
            _ => request().bearer_auth(&guarded.secrets[role]),
        };
        let roles: Vec<_> = ROLES
            .into_iter()
            .zip(&sessions)
            .filter(|it| is_let_in(as_role(*it)))
            .map(|(role, _)| role)
            .collect();
        let is_open = is_let_in(request()) && path != "/sign-out";
        callers
            .entry(if is_open { "anyone".to_owned() } else { roles.join(", ") })
            .or_default()
            .push(format!("{method} {path}"));
    }
    let listing: String =
        callers.iter().map(|(who, routes)| format!("{who}:\n  {}\n", routes.join("\n  "))).collect();
    insta::assert_snapshot!(listing);

    let may_be_open = ["/health", "/ready", "/api/token", "/sign-in", "/assets/{name}", "/resume/{token}"];
    assert!(callers["anyone"].iter().all(|route| may_be_open.iter().any(|path| route.ends_with(path))));
    let of = |role: &'static str| {
        callers.iter().filter(move |(who, _)| who.contains(role)).flat_map(|(_, routes)| routes)
    };
    let only_looks = |route: &str| {
        route.starts_with("GET")
            || ["correlated", "bulk/search", "sign-out"].iter().any(|it| route.contains(it))
    };
    let acts = |route: &str| ["/poll/", "/execute/", "/pause", "/resume"].iter().any(|it| route.contains(it));
    assert!(of("reader").all(|route| only_looks(route) && !acts(route)));
    assert!(
        of("worker")
            .all(|route| route.contains("/tasks") || (only_looks(route) && !route.contains("/workflow")))
    );
    assert!(of("operator").all(|route| !route.contains("/poll/")
        && (only_looks(route) || !route.contains("/metadata") || route.ends_with("validate"))));
}

#[test]
fn a_token_stands_for_its_key_until_that_is_revoked() {
    let guarded = Guarded::new();
    let (server, location) = (&guarded.server, &guarded.server.store.location);
    server
        .post("/token", json!({ "keyId": "admin", "keySecret": guarded.secrets["reader"] }))
        .refused(401, &["not a key"]);
    let token =
        server.post("/token", json!({ "keyId": "reader", "keySecret": guarded.secrets["reader"] })).ok();
    let with_token = || {
        Reply::to(server.request("GET", "/token/userInfo").header("X-Authorization", text(&token["token"])))
    };
    assert_eq!(with_token().ok()["name"], "reader");
    let (cookie, _) = guarded.sign_in("reader");
    assert_eq!(
        Reply::to(server.request("GET", "/settings").header("cookie", &cookie)).status,
        401,
        "the API takes no cookie"
    );

    mentions(&fails(&["keys", "create", "reader", "--role", "admin", "--store", location]), &["already"]);
    succeeds(&["keys", "revoke", "reader", "--store", location]);
    assert_eq!(with_token().refused(401, &["revoked"])["error"], "INVALID_TOKEN");
    assert_eq!(
        Reply::to(guarded.page("GET", "/runs?q=a").header("cookie", cookie)).headers["location"],
        "/sign-in?next=%2Fruns%3Fq%3Da"
    );
    assert_eq!(succeeds(&["keys", "list", "--store", location]).lines().count(), 4);
    mentions(&fails(&["run", "list", "--url", &server.url()]), &["FERMATA_KEY"]);
    succeeds(&["run", "list", "--url", &server.url(), "--api-key", &guarded.secrets["admin"]]);
}

#[test]
fn wrong_guesses_are_throttled_and_a_valid_key_always_works() {
    let guarded = Guarded::new();
    guarded.by("worker").get("/version").ok();
    let guesses: Vec<_> =
        (0..11).map(|_| guarded.server.with_key("fermata_guess").get("/version").status).collect();
    assert_eq!(guesses, [&[401; 10][..], &[429]].concat());
    guarded.by("admin").get("/version").ok();
    guarded.sign_in("reader");
    guarded
        .server
        .post("/token", json!({ "keyId": "operator", "keySecret": guarded.secrets["operator"] }))
        .ok();
    guarded.server.with_key("fermata_guess").get("/version").refused(429, &["wrong keys"]);
    guarded.by("worker").get("/version").ok();
}

#[test]
fn a_form_needs_its_sessions_proof_and_our_own_origin() {
    let guarded = Guarded::new();
    let [(cookie, proof), (_, other_proof)] = ["admin", "operator"].map(|role| guarded.sign_in(role));
    let advance = |proof: &str, origin: &str| {
        Reply::to(
            guarded
                .page("POST", "/clock")
                .header("cookie", &cookie)
                .header("origin", origin)
                .body(format!("by=1d&proof={proof}")),
        )
        .status
    };
    let own = guarded.server.url();
    assert_eq!(
        [
            advance("", &own),
            advance(&other_proof, &own),
            advance(&proof, "https://site.example"),
            advance(&proof, &own)
        ],
        [403, 403, 403, 303]
    );
    assert_eq!(guarded.by("reader").get("/clock").ok()["now"], START_MS + DAY_MS);
    for elsewhere in ["//site.example", "/%5Csite.example", "https://site.example", "/%09/site.example"] {
        let body = format!("secret={}&next={elsewhere}", guarded.secrets["admin"]);
        assert_eq!(Reply::to(guarded.page("POST", "/sign-in").body(body)).headers["location"], "/");
    }
}

#[test]
fn a_run_shows_who_did_what_and_a_reader_no_link() {
    let guarded = Guarded::new();
    let [admin, operator, worker, reader] = ROLES.map(|role| guarded.by(role));
    let tasks = json!([step("SIMPLE", "mail", json!({ "link": "${resumeUrl.w}" })), wait("w", "1d")]);
    admin.save(tasks.clone()).ok();
    operator
        .post("/workflow", json!({ "workflowDef": workflow(tasks) }))
        .refused(403, &["only saved workflows"]);
    let id = operator.post("/workflow", json!({ "name": "flow", "createdBy": "someone else" })).text();
    let link = text(&worker.work("mail", "COMPLETED", json!({}))["inputData"]["link"]).to_owned();
    worker
        .report(operator.run(&id).task("w"), "COMPLETED", json!({}))
        .refused(409, &["a worker's key cannot"]);
    operator
        .post(&format!("/workflow/{id}/rerun"), json!({ "taskInput": { "uri": "elsewhere" } }))
        .refused(403, &["taskInput"]);
    let signature = &link[link.len() - 32..];
    let (cookie, _) = guarded.sign_in("reader");
    let page = Reply::to(guarded.page("GET", &format!("/runs/{id}/steps/1")).header("cookie", cookie)).text();
    assert!(page.contains(".hidden") && !page.contains(signature));
    assert!(
        operator.run(&id).to_string().contains(signature) && !reader.run(&id).to_string().contains(signature)
    );
    for guess in [("freeText", signature.to_owned()), ("query", format!("input = *{signature}*"))] {
        assert_eq!(
            [&operator, &reader]
                .map(|it| it.search("/tasks/search", &[(guess.0, &guess.1)]).ok()["totalHits"].clone()),
            [1, 0]
        );
    }

    admin.put(&format!("/workflow/{id}/pause"), json!({})).ok();
    operator.put(&format!("/workflow/{id}/resume"), json!({})).ok();
    operator.signal(&id, json!({})).ok();
    operator.signal(&id, json!({})).ok();
    admin.post(&format!("/workflow/{id}/restart"), json!({}));
    let run = reader.run(&id);
    assert_eq!((&run["createdBy"], &run["operations"][2]["task"]), (&json!("operator"), &json!("w")));
    assert_eq!(each(&run["operations"], "by"), json!(["admin", "operator", "operator", "admin"]));
    assert_eq!(each(&run["operations"], "action"), json!(["pause", "resume", "signal", "restart"]));
    eventually(|| {
        guarded
            .server
            .log()
            .iter()
            .find(|line| line.contains(r#"by="admin""#) && line.contains("/pause"))
            .map(drop)
    });
    assert!(guarded.secrets.values().all(|secret| !guarded.server.log().concat().contains(secret)));
}

#[test]
fn only_a_store_with_a_key_is_served_on_a_network_and_it_never_falls_open() {
    let store = Store::new();
    mentions(
        &fails(&["serve", "--listen", "0.0.0.0:0", "--store", &store.location]),
        &["no API keys", "fermata keys create"],
    );
    let secret = succeeds(&["keys", "create", "only", "--role", "admin", "--store", &store.location]);
    let server = Server::on(store, fermata(), &["--listen", "0.0.0.0:0"]);
    Reply::to(server.with_key(secret.trim()).request("GET", "/settings").header("host", "flows.example.com"))
        .ok();
    succeeds(&["keys", "revoke", "only", "--store", &server.store.location]);
    server.get("/settings").refused(401, &["needs an API key"]);
}

#[test]
fn signing_out_revokes_that_session_alone_on_every_node_and_after_a_restart() {
    let mut guarded = Guarded::new();
    let second_node = (guarded.server.store.database.is_some())
        .then(|| Server::on(guarded.server.store.clone(), fermata(), &["--virtual-clock", START]));
    let [(cookie, proof), (other_cookie, _)] = ["admin"; 2].map(|role| guarded.sign_in(role));
    // Returns the statuses of a page with the cookie, and of the API with its value as a token.
    let get_statuses = |api: &Api, cookie: &str| {
        let token = cookie.split_once('=').unwrap().1;
        let page = Reply::to(api.request("GET", "/../runs").header("cookie", cookie));
        [page.status, api.with_key(token).get("/settings").status]
    };
    assert_eq!(get_statuses(second_node.as_ref().unwrap_or(&guarded.server), &cookie), [200, 200]);

    let sign_out = guarded.page("POST", "/sign-out").header("cookie", &cookie).body(format!("proof={proof}"));
    assert_eq!(Reply::to(sign_out).status, 303);
    assert_eq!(get_statuses(second_node.as_ref().unwrap_or(&guarded.server), &cookie), [303, 401]);

    guarded.by("admin").advance("30d");
    guarded.server.crash_and_restart();
    let (signed_text, signature) = cookie.rsplit_once('.').unwrap();
    for cookie in [&cookie, &format!("{signed_text}.{}", signature.to_uppercase())] {
        assert_eq!(get_statuses(&guarded.server, cookie), [303, 401]);
    }
    assert_eq!(get_statuses(&guarded.server, &other_cookie), [200, 200]);
}

#[test]
fn a_store_that_has_had_a_key_stays_closed_until_it_is_opened() {
    let mut server = Server::with(&["--public-url", "https://flows.example.com"]);
    let location = server.store.location.clone();
    let get_through_proxy =
        |api: &Api, path: &str| Reply::to(api.request("GET", path).header("x-forwarded-for", "203.0.113.9"));
    server.get("/settings").ok();
    get_through_proxy(&server, "/settings").refused(403, &["proxy", "fermata keys create"]);
    get_through_proxy(&server, "/health").ok();

    succeeds(&["keys", "create", "only", "--role", "admin", "--store", &location]);
    mentions(&fails(&["keys", "open", "--store", &location]), &["`only`", "revoke"]);
    succeeds(&["keys", "revoke", "only", "--store", &location]);
    server.get("/settings").refused(401, &["needs an API key", "fermata keys open"]);
    server.crash_and_restart();
    server.get("/settings").refused(401, &["needs an API key"]);
    assert_eq!(server.get("/../runs").status, 303);

    succeeds(&["keys", "open", "--store", &location]);
    server.get("/settings").ok();
    get_through_proxy(&server, "/settings").ok();
}

#[test]
fn a_worker_key_acts_only_on_tasks_that_a_worker_can_poll() {
    let guarded = Guarded::new();
    let (admin, worker_api) = (guarded.by("admin"), guarded.by("worker"));
    admin.save_as("child", json!([step("HUMAN", "approval", json!({}))]));
    let branches = json!([
        [sub_workflow("sub", "child", json!({}))],
        [repeat(2, json!([wait_for_signal("signal")]))],
        [with(step("HTTP", "call", json!({ "uri": "http://127.0.0.1:1" })), json!({ "startDelay": 3600 }))],
        [worker("charge")],
    ]);
    let id = admin.start(json!([fork(branches), join(&["sub", "charge"])]));
    admin.settle();
    let before = admin.run(&id);
    let is_system_task =
        |task: &&Value| task["referenceTaskName"] != "charge" && task["status"] != "COMPLETED";
    let system_tasks: Vec<_> = before.tasks().iter().filter(is_system_task).collect();
    assert_eq!(system_tasks.len(), 5, "{}", before.story());
    for task in system_tasks {
        for reply in [
            worker_api.report(task, "COMPLETED", json!({})),
            worker_api.report(task, "IN_PROGRESS", json!({ "outputData": { "approved": true } })),
            worker_api.report(task, "IN_PROGRESS", json!({ "extendLease": true })),
            worker_api.post("/tasks/update-v2", task_result(task, "FAILED", json!({}))),
            worker_api.post(&format!("/tasks/{}/log", text(&task["taskId"])), json!("approved")),
        ] {
            reply.refused(409, &["a worker's key cannot"]);
        }
    }
    assert_eq!(admin.run(&id), before);
    let task = worker_api.poll("charge").unwrap();
    worker_api.report(&task, "IN_PROGRESS", json!({ "extendLease": true })).ok();
    worker_api.post(&format!("/tasks/{}/log", text(&task["taskId"])), json!("charging")).ok();
    worker_api.report(&task, "COMPLETED", json!({})).ok();

    let limit = json!({ "rateLimitKey": "all", "concurrentExecLimit": 1 });
    admin.save(json!({ "tasks": [worker("limited")], "rateLimitConfig": limit })).ok();
    let [_, queued_id] = [(); 2].map(|()| admin.post("/workflow/flow", json!({})).text());
    worker_api
        .report(admin.run(&queued_id).task("limited"), "COMPLETED", json!({}))
        .refused(409, &["rateLimitConfig"]);
}
