//! Nodes that die or freeze, a database that restarts, and connections that break at the worst moment.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, mpsc};
use std::time::Duration;

use fermata_testbed::Scratch;

use super::{new_database, node};
use crate::crash::{check_kept, under_load};
use crate::harness::*;
use crate::steps::*;

#[test]
fn three_nodes_lose_nothing_while_they_are_killed_and_the_database_crashes() {
    let (database, store) = new_database();
    let mut nodes = [(); 3].map(|()| node(&store));
    let promises = under_load(&nodes.each_ref().map(|node| node.api.clone()), |await_promises| {
        for round in 0..6 {
            await_promises(300);
            nodes[round % 3].crash_and_restart();
            if round % 2 == 1 {
                await_promises(300);
                database.crash().unwrap();
                database.start_again().unwrap();
            }
        }
        await_promises(300);
    });
    check_kept(&nodes[0], &promises);
}

#[test]
fn what_a_failover_has_lost_does_not_live_on_in_the_nodes() {
    let (database, store) = new_database();
    let [one, mut other] = [(); 2].map(|()| node(&store));
    let set = |name: &str, value: &str| {
        Reply::to(one.request("PUT", &format!("/environment/{name}")).body(value.to_owned()))
    };
    let inputs = json!({ "x": "${workflow.env.X}", "y": "${workflow.env.Y}" });
    one.save(json!([step("HUMAN", "h", inputs)])).ok();
    set("X", "kept").ok();
    database.keep_standby().unwrap();
    set("X", "lost").ok();
    other.post("/workflow/flow", json!({})).text();

    // So that it does not see the revision go back.
    other.send_signal("STOP");
    database.fail_over().unwrap();
    eventually(|| (set("Y", "new").status == 200).then_some(()));
    other.send_signal("CONT");
    let id = other.post("/workflow/flow", json!({})).text();

    // Nothing but the store can now tell of the run's plan.
    other.crash_and_restart();
    assert_eq!(other.run(&id).task("h")["inputData"], json!({ "x": "kept", "y": "new" }));
}

#[test]
fn a_caller_whose_run_a_failover_has_lost_is_not_given_the_run_that_gets_its_key() {
    let (database, store) = new_database();
    let node = node(&store);
    node.save_as("mine", json!([wait("w", "1h")]));
    node.save_as("theirs", json!([noop("n")]));
    database.keep_standby().unwrap();
    std::thread::scope(|scope| {
        let held = scope.spawn(|| node.post("/workflow/execute/mine/1?waitForSeconds=30", json!({})));
        eventually(|| (store.count("runs") == 1).then_some(()));
        // So that it finds the start waiting, before it has looked for the lost run.
        node.send_signal("STOP");
        database.fail_over().unwrap();
        let start = scope.spawn(|| node.post("/workflow/theirs", json!({ "secret": 1 })));
        node.send_signal("CONT");
        start.join().unwrap().text();
        held.join().unwrap().refused(404, &[]);
    });
}

#[test]
fn without_its_database_a_node_answers_503_and_then_recovers() {
    let (database, store) = new_database();
    let node = node(&store);
    let id = node.start(json!([wait("w", "500ms"), wait_for_signal("s")]));
    database.crash().unwrap();
    for reply in [
        node.signal(&id, json!({})),
        node.get(&format!("/workflow/{id}")),
        node.get("/tasks/poll/batch/a?timeout=5000"),
    ] {
        assert_eq!(reply.refused(503, &["store is unavailable"])["retryable"], true);
    }
    database.start_again().unwrap();
    node.run_once(&id, |run| run.tasks().len() == 2);
    node.signal(&id, json!({})).ok();
}

#[test]
fn a_node_frozen_in_mid_transaction_holds_nothing_up_for_long_and_does_no_harm_when_it_thaws() {
    let (_database, store) = new_database();
    let frozen = node(&store);
    let ticking = with(
        do_while("on", json!({ "on": true, "keepLastN": 1 }), json!([wait("w", "1ms")])),
        json!({ "evaluatorType": "value-param" }),
    );
    let ids: Vec<_> = (0..20).map(|_| frozen.start(json!([ticking]))).collect();
    eventually(|| {
        frozen.send_signal("STOP");
        let free = store.execute("SELECT count(*) FROM (SELECT FROM runs FOR UPDATE SKIP LOCKED) free");
        (free != "20").then_some(()).or_else(|| {
            frozen.send_signal("CONT");
            None
        })
    });
    let other = node(&store);
    // By the database's clock, and from when there is another node to do the cutting off.
    let since = store.execute("SELECT now()");
    let longest_silence = &format!("SELECT coalesce(max(extract(epoch FROM now() - greatest(state_change, '{since}'))), 0)
        FROM pg_stat_activity WHERE application_name LIKE '%writer%' AND xact_start IS NOT NULL AND wait_event_type = 'Client'");
    let api = &other.api;
    std::thread::scope(|scope| {
        let ending =
            scope.spawn(|| ids.iter().for_each(|id| _ = api.delete(&format!("/workflow/{id}")).ok()));
        while !ending.is_finished() {
            assert!(store.execute(longest_silence).parse::<f64>().unwrap() < 5.0);
        }
    });

    let ended: Vec<_> = ids.iter().map(|id| other.run(id)).collect();
    frozen.send_signal("CONT");
    eventually(|| (frozen.save(json!([noop("x")])).status == 200).then_some(()));
    assert_eq!(ids.iter().map(|id| frozen.run(id)).collect::<Vec<_>>(), ended);
}

#[derive(Clone, Copy, PartialEq)]
enum Loss {
    /// The database gets the commit, and its answer is lost.
    Answer,
    /// The node is cut off first, and the commit is held back.
    Request,
}

/// Forwards connections to `port`, but breaks the one that carries the word "cut-here". Gives its own port, and
/// what was held back with the connection that it was meant for.
fn unreliable_route(port: u16, loss: Loss) -> (u16, mpsc::Receiver<(TcpStream, Vec<u8>)>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let (own_port, (hold_back, held_back)) = (listener.local_addr().unwrap().port(), mpsc::channel());
    let forward = move |mut node: TcpStream| {
        let (mut database, is_cut) =
            (TcpStream::connect(("127.0.0.1", port)).unwrap(), Arc::new(AtomicBool::new(false)));
        let (mut from, mut to, is_deaf) =
            (database.try_clone().unwrap(), node.try_clone().unwrap(), Arc::clone(&is_cut));
        std::thread::spawn(move || {
            let mut bytes = [0; 65_536];
            while let Ok(count @ 1..) = from.read(&mut bytes) {
                _ = to.write_all(&bytes[..if is_deaf.load(Ordering::SeqCst) { 0 } else { count }]);
            }
        });
        let hold_back = hold_back.clone();
        std::thread::spawn(move || {
            let (mut bytes, mut held) = ([0; 65_536], Vec::new());
            while let Ok(count @ 1..) = node.read(&mut bytes) {
                if bytes[..count].windows(8).any(|word| word == b"cut-here") {
                    is_cut.store(true, Ordering::SeqCst);
                    node.set_read_timeout(Some(Duration::from_millis(300))).unwrap();
                }
                match is_cut.load(Ordering::SeqCst) && loss == Loss::Request {
                    true => held.extend(&bytes[..count]),
                    false => database.write_all(&bytes[..count]).unwrap(),
                }
            }
            _ = node.shutdown(Shutdown::Both);
            if is_cut.load(Ordering::SeqCst) {
                _ = hold_back.send((database, held));
            }
        });
    };
    std::thread::spawn(move || listener.incoming().flatten().for_each(forward));
    (own_port, held_back)
}

#[test]
fn a_commit_whose_outcome_is_unknown_is_settled_before_anyone_is_told() {
    for loss in [Loss::Answer, Loss::Request] {
        let (database, _) = new_database();
        let (port, held_back) = unreliable_route(database.port, loss);
        let node = node(&Store::at(Scratch::schema_in(
            &database.url().replace(&database.port.to_string(), &port.to_string()),
        )));
        let id = node.start(json!([wait_for_signal("a"), wait_for_signal("b"), wait_for_signal("c")]));
        let reply = node.signal(&id, json!({ "note": "cut-here" }));
        if loss == Loss::Request {
            reply.refused(503, &["nothing was changed"]);
            let (mut late, commit) = held_back.recv().unwrap();
            late.write_all(&commit).unwrap();
            // This waits for the run, which the old connection holds until its commit has failed.
            node.put(&format!("/workflow/decide/{id}"), json!({})).ok();
            assert_eq!(node.run(&id).story(), "WAITING: a IN_PROGRESS");
            node.signal(&id, json!({})).ok();
        } else {
            reply.ok();
        }
        assert_eq!(node.run(&id).story(), "WAITING: a COMPLETED, b IN_PROGRESS");
    }
}

#[test]
fn a_task_whose_hand_out_commits_after_its_poll_has_failed_returns_to_its_queue() {
    let server = Server::on_virtual_clock();
    let id = server.start(json!([worker("work")]));
    server.store.execute(
        "CREATE SEQUENCE commit_count;
         CREATE FUNCTION delay_first_commit() RETURNS trigger SET search_path FROM CURRENT LANGUAGE plpgsql AS
         'BEGIN PERFORM pg_sleep(25) WHERE nextval(''commit_count'') = 1; RETURN NULL; END';
         CREATE CONSTRAINT TRIGGER delay AFTER UPDATE ON runs INITIALLY DEFERRED
         FOR EACH ROW EXECUTE FUNCTION delay_first_commit()",
    );
    let poll = || server.get("/tasks/poll/batch/work?timeout=5000");
    poll().refused(503, &["may or may not"]);
    let task = eventually(|| poll().body.get(0).cloned());
    assert_eq!(task["pollCount"], 2);
    server.report(&task, "COMPLETED", json!({})).ok();
    assert_eq!(server.run(&id).story(), "COMPLETED: work COMPLETED");
}
