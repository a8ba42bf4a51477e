//! SIGKILL under load, on the real clock: nothing acknowledged is lost, and no wait ends early or twice.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::{Duration, SystemTime};

use fermata_time::Moment;

use crate::harness::*;
use crate::steps::*;

/// A start that was acknowledged.
pub struct Promise {
    id: String,
    /// By the test's own clock, before it asked.
    not_before: i64,
    /// What else was asked of its wait, and whether that was acknowledged too.
    nudge: Option<(Nudge, bool)>,
}

#[derive(Clone, Copy, PartialEq)]
enum Nudge {
    Signal,
    Event,
    Move,
    Terminate,
}

/// Keeps clients busy on `apis` while `disturb` has its way, and gives what they were promised.
pub fn under_load(apis: &[Api], disturb: impl FnOnce(&dyn Fn(usize))) -> Vec<Promise> {
    let for_event = json!({ "name": "nudge", "key": "${workflow.workflowId}" });
    let tasks = json!([
        step("WAIT", "w", json!({ "duration": "${workflow.input.ms}ms", "forEvent": for_event })),
        step("SET_VARIABLE", "x", json!({ "by": "${w.wait.endedBy}" }))
    ]);
    let with_worker = json!([
        ruled(worker("work"), json!({ "retryCount": 99, "retryDelaySeconds": 0 })),
        inline("script", "1")
    ]);
    apis[0].save_as("worked", with_worker);
    apis[0].save(tasks).ok();
    let (is_over, count) = (&AtomicBool::new(false), &AtomicUsize::new(0));
    let client = move |seed: usize| {
        let (mut random, mut promises) = (fastrand::Rng::with_seed(seed as u64), Vec::new());
        while !is_over.load(Ordering::Relaxed) {
            match promise(apis, &mut random) {
                Some(promise) => {
                    promises.push(promise);
                    count.fetch_add(1, Ordering::Relaxed);
                }
                None => std::thread::sleep(Duration::from_millis(5)),
            }
        }
        promises
    };
    let await_promises = |more: usize| {
        let goal = count.load(Ordering::Relaxed) + more;
        eventually(|| (count.load(Ordering::Relaxed) >= goal).then_some(()));
    };
    std::thread::scope(|scope| {
        let clients: Vec<_> = (0..12).map(|seed| scope.spawn(move || client(seed))).collect();
        let disturbed = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| disturb(&await_promises)));
        is_over.store(true, Ordering::Relaxed);
        disturbed.unwrap();
        clients.into_iter().flat_map(|client| client.join().unwrap()).collect()
    })
}

/// Starts a short wait; or a long one, which it then nudges; or a run with a worker's task and a script.
fn promise(apis: &[Api], random: &mut fastrand::Rng) -> Option<Promise> {
    let nudges = [Nudge::Signal, Nudge::Event, Nudge::Move, Nudge::Terminate];
    let (nudge, is_work) = (nudges.get(random.usize(..8)).copied(), random.u8(..6) == 0);
    let ms = if nudge.is_some() { DAY_MS } else { random.i64(1..1500) };
    let mut send = |method, path: &str, body: Value| {
        let reply =
            Reply::try_from(apis[random.usize(..apis.len())].request(method, path).body(body.to_string()))
                .ok()?;
        (reply.status != 503).then(|| reply.ok())
    };
    if is_work {
        send("POST", "/workflow/worked", json!({}))?;
        let task = send("GET", "/tasks/poll/batch/work?timeout=0", Value::Null)?.get(0)?.clone();
        send("POST", "/tasks", task_result(&task, "COMPLETED", json!({})))?;
        return Some(Promise {
            id: text(&task["workflowInstanceId"]).to_owned(),
            not_before: 0,
            nudge: None,
        });
    }
    let not_before =
        Moment::from(SystemTime::now()).epoch_ms() + if nudge == Some(Nudge::Move) { 50 } else { ms };
    let id = text(&send("POST", "/workflow/flow", json!({ "ms": ms }))?).to_owned();
    let mut ask = |nudge| match nudge {
        Nudge::Signal => send("POST", &format!("/tasks/{id}/COMPLETED/signal"), json!({})),
        Nudge::Event => send("POST", "/events", json!({ "name": "nudge", "key": id })),
        Nudge::Move => send(
            "PUT",
            &format!("/waits/{}", fermata_core::RunId::parse(&id)?.task(1)),
            json!({ "duration": "50ms" }),
        ),
        Nudge::Terminate => send("DELETE", &format!("/workflow/{id}"), Value::Null),
    };
    Some(Promise { nudge: nudge.map(|nudge| (nudge, ask(nudge).is_some())), id, not_before })
}

pub fn check_kept(api: &Api, promises: &[Promise]) {
    for Promise { id, not_before, nudge } in promises {
        // What got no answer may or may not have been done.
        if nudge.is_some_and(|(_, is_acknowledged)| !is_acknowledged) && api.run(id)["state"] == "WAITING" {
            continue;
        }
        let (run, nudge) = (api.ended(id), nudge.map(|(nudge, _)| nudge));
        let (story, credits) = match nudge {
            _ if run["workflowName"] == "worked" => ("COMPLETED: work COMPLETED, script COMPLETED", 2),
            Some(Nudge::Terminate) => ("TERMINATED: w CANCELED", 1),
            _ => ("COMPLETED: w COMPLETED, x COMPLETED", 2),
        };
        assert_eq!((run.story().as_str(), &run["credits"]), (story, &json!(credits)), "{id}");
        if story.ends_with("x COMPLETED") {
            let [wake_at, ended_at] =
                [&run.task("w")["wait"]["wakeAt"], &run.task("w")["endTime"]].map(|at| at.as_i64().unwrap());
            assert!(wake_at >= *not_before, "{id} recorded too early a moment");
            match nudge {
                Some(Nudge::Signal) => assert_eq!(run["variables"]["by"], "signal", "{id}"),
                Some(Nudge::Event) => assert_eq!(run["variables"]["by"], "event", "{id}"),
                _ => assert!(run["variables"]["by"] == "timer" && ended_at >= wake_at, "{id} woke early"),
            }
        }
    }
}

#[test]
fn two_hundred_sigkills_under_load_lose_nothing() {
    let mut server = Server::with(&[]);
    let promises = under_load(&[server.api.clone()], |await_promises| {
        for round in 0..200 {
            await_promises(1 + round % 40);
            server.crash_and_restart();
        }
    });
    assert!(promises.len() >= 4000);
    check_kept(&server, &promises);
    assert_eq!(crate::care::verify(&server.store.location), [""; 0]);
}

#[test]
fn waits_that_fell_due_while_the_server_was_down_end_at_start_up_oldest_first() {
    let mut server = Server::with(&[]);
    let branches =
        json!([[wait("late", "1200ms"), noop("second")], [wait("early", "1100ms"), noop("first")]]);
    let id = server.start(json!([fork(branches), join(&[])]));
    server.kill();
    std::thread::sleep(Duration::from_millis(1200));
    server.start_again();
    assert!(server.ended(&id).story().ends_with("first COMPLETED, second COMPLETED"));
}
