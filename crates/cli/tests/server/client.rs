//! The commands that call a server.

use std::io::{BufRead, BufReader, Write};
use std::process::{Command, Stdio};

use crate::commands::{fails, folder_of};
use crate::harness::*;
use crate::steps::*;

struct Terminal(Server);

#[derive(Debug)]
struct Said {
    code: i32,
    out: String,
    err: Value,
}

impl Terminal {
    fn new() -> Self {
        let terminal = Self(Server::on_virtual_clock());
        mentions(&terminal.says("workflow put examples").err, &["Saved 8 workflows and 1 calendar"]);
        terminal
    }

    fn command(&self, line: &str) -> Command {
        let mut command = fermata();
        command.env("FERMATA_URL", self.0.url()).env("TZ", "Europe/Madrid").args(line.split(' '));
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        command
    }

    fn answering(&self, line: &str, answer: &str) -> Said {
        let child = self.command(line).spawn().unwrap();
        _ = child.stdin.as_ref().unwrap().write_all(answer.as_bytes());
        let output = child.wait_with_output().unwrap();
        let [out, err] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        Said { code: output.status.code().unwrap(), out: out.trim_end().to_owned(), err: err.into() }
    }

    #[track_caller]
    fn says(&self, line: &str) -> Said {
        let said = self.answering(line, "");
        assert_eq!(said.code, 0, "{said:?}");
        said
    }

    #[track_caller]
    fn json(&self, line: &str) -> Value {
        serde_json::from_str(&self.says(&format!("{line} --json")).out).unwrap()
    }

    #[track_caller]
    fn refuses(&self, line: &str, words: &[&str]) {
        let said = self.answering(line, "");
        assert_eq!((said.code, &*said.out), (1, ""));
        mentions(&said.err, words);
    }
}

#[test]
fn a_run_is_started_seen_and_signalled() {
    let terminal = Terminal::new();
    let id = terminal.says("run start approval --correlation-id it's").out;
    terminal.0.advance("21h");
    let shown =
        ["waits list", "run list --correlation-id it's", &format!("run show {id}"), "waits forecast --to 3d"];
    insta::assert_snapshot!(
        shown.map(|line| terminal.says(line).out.replace(&id, &"x".repeat(36))).join("\n\n")
    );
    assert_eq!(terminal.json(&format!("run show {id}")), terminal.0.run(&id).0);
    assert_eq!(
        terminal.json(&format!(r#"run signal {id} --output {{"approved":true}}"#))["status"],
        "COMPLETED"
    );
    assert_eq!(terminal.0.run(&id)["output"]["approved"], true);
    terminal.refuses(&format!("run signal {id}"), &["no blocked task"]);
    assert_eq!((terminal.json("waits list"), terminal.says("waits list").out), (json!([]), String::new()));
}

#[test]
fn a_bulk_change_shows_its_count_and_asks_first() {
    let terminal = Terminal::new();
    let ids = [(); 3].map(|()| terminal.says("run start approval").out);
    let wake_at = || terminal.0.run(&ids[0])["wakeAt"].as_i64().unwrap() - START_MS;
    terminal.refuses("waits move --workflow approval --by 1d", &["Move 3 waits?", "nothing was changed"]);
    terminal.refuses("run terminate --workflow approval", &["Terminate 3 runs?", "--yes"]);
    terminal.refuses("run pause", &["name a run"]);
    assert_eq!(wake_at(), 3 * DAY_MS);
    mentions(&terminal.answering("waits move --workflow approval --by -1d", "y\n").err, &["Moved 3 waits"]);
    terminal.says(&format!("waits move {} --by 2d", ids[0]));
    assert_eq!(wake_at(), 4 * DAY_MS);
    terminal.says(&format!("waits move {} --until 2027-01-05", ids[0]));
    assert_eq!(wake_at(), 14 * 3_600_000, "midnight in the terminal's zone");
    terminal.says(&format!("waits wake {}", ids[0]));
    assert_eq!(terminal.0.run(&ids[0])["output"]["expired"], true);

    for (change, state) in
        [("pause", "PAUSED"), ("resume", "WAITING"), ("terminate", "TERMINATED"), ("retry", "WAITING")]
    {
        assert_eq!(
            terminal.json(&format!("run {change} --workflow approval --yes"))["changed"]
                .as_array()
                .unwrap()
                .len(),
            2
        );
        assert_eq!(terminal.0.run(&ids[1])["state"], state);
    }
    terminal.refuses(&format!("run pause {}", ids[0]), &["COMPLETED"]);
    assert_eq!(terminal.json("waits wake --yes")["moved"], 2);
}

#[test]
fn follow_shows_steps_as_they_happen_and_exits_as_the_run_ends() {
    let terminal = Terminal::new();
    terminal.0.save(json!([wait("pause", "2d"), once("work")])).ok();
    let mut child = terminal.command("run start flow --follow").spawn().unwrap();
    let mut lines = BufReader::new(child.stdout.take().unwrap()).lines().map(|line| json!(line.unwrap()));
    mentions(&lines.next().unwrap(), &["pause", "(in 2d)"]);
    terminal.0.advance("2d");
    mentions(&lines.next().unwrap(), &["2027-01-06 10:00:00 CET", "ended by its timer"]);
    terminal
        .0
        .report(
            &terminal.0.poll("work").unwrap(),
            "FAILED",
            json!({ "reasonForIncompletion": "\u{1b}[2Jno" }),
        )
        .ok();
    let rest: String = lines.map(|line| text(&line).to_owned()).collect();
    assert!(rest.contains("\u{fffd}[2Jno") && !rest.contains('\u{1b}'), "{rest}");
    assert_eq!(child.wait().unwrap().code(), Some(1));
}

#[test]
fn follow_shows_a_loops_end_after_its_steps_and_a_step_that_a_rerun_opens_again() {
    let terminal = Terminal::new();
    terminal.0.save_as("below", json!([noop("x"), worker("work")]));
    let id = terminal.0.start(json!([
        fork(json!([[with(repeat(2, json!([wait("pass", "1s")])), json!({ "taskReferenceName": "loop" }))]])),
        join(&["loop"]),
        sub_workflow("sub", "below", json!({})),
        wait("pause", "1d")
    ]));
    terminal.0.advance("2s");
    terminal.0.work("work", "COMPLETED", json!({}));
    let mut child = terminal.command(&format!("run show {id} --follow")).spawn().unwrap();
    let lines = BufReader::new(child.stdout.take().unwrap()).lines();
    let mut steps = lines.map(|line| line.unwrap().split("  ").nth(1).unwrap().to_owned());
    assert_eq!(
        Vec::from_iter(steps.by_ref().take(7)),
        ["fork", "pass__1", "pass__2", "loop", "join", "sub", "pause"]
    );
    let below = terminal.0.child(&id, "sub");
    let from = json!({ "reRunFromTaskId": terminal.0.run(&below).task("work")["taskId"] });
    terminal.0.post(&format!("/workflow/{below}/rerun"), from).ok();
    assert_eq!(steps.next().unwrap(), "sub");
    terminal.0.delete(&format!("/workflow/{id}")).ok();
    assert_eq!(child.wait().unwrap().code(), Some(0));
}

#[test]
fn a_bulk_move_takes_in_no_more_waits_than_it_asked_about() {
    let terminal = Terminal::new();
    let id = terminal.says("run start approval").out;
    let mut child = terminal.command("waits move --workflow approval --by 1d").spawn().unwrap();
    let mut said = BufReader::new(child.stderr.take().unwrap());
    said.read_until(b'?', &mut Vec::new()).unwrap();
    terminal.says("run start approval");
    child.stdin.take().unwrap().write_all(b"y\n").unwrap();
    mentions(&std::io::read_to_string(said).unwrap().into(), &["than were shown (2, not 1)"]);
    assert_eq!(child.wait().unwrap().code(), Some(1));
    assert_eq!(terminal.0.run(&id)["wakeAt"], START_MS + 3 * DAY_MS);
}

#[test]
fn definitions_calendars_and_events_go_both_ways() {
    let terminal = Terminal::new();
    let version = |number| {
        format!("name: a/b?\nversion: {number}\ntasks: [{{name: n, taskReferenceName: n, type: NOOP}}]\n")
    };
    let holidays = "BEGIN:VCALENDAR\nBEGIN:VEVENT\nDTSTART;VALUE=DATE:20270105\nSUMMARY:Off\nEND:VEVENT\nEND:VCALENDAR\n";
    let (_folder, path) =
        folder_of(&[("two.yaml", &[version(1), version(2)].join("---\n")), ("days.ics", holidays)]);
    terminal.says(&format!("workflow put {path}"));
    assert_eq!(terminal.json("workflow get a/b?")["version"], 2);
    mentions(&terminal.says("workflow list").out.into(), &["a/b?", "Waits five seconds"]);
    terminal.refuses("workflow delete a/b?", &["Delete 2 versions"]);
    terminal.says("workflow delete a/b? --yes");
    terminal.refuses("workflow get a/b?", &["No such workflow"]);

    terminal.says("calendar put examples/office-calendar.json");
    assert_eq!(terminal.json(&format!("calendar import office {path}/days.ics"))["holidays"], 1);
    mentions(&terminal.says("calendar list").out.into(), &["office", "2027-01-05", "fri 09:00-15:00"]);

    let id = terminal.says(r#"run start payment --input {"orderId":7}"#).out;
    mentions(
        &terminal.says(r#"event send payment.received --key 7 --payload {"amount":20}"#).err,
        &["ended 1 wait"],
    );
    assert_eq!(terminal.0.run(&id)["output"]["amount"], 20);
}

#[test]
fn colour_is_for_terminals_and_an_absent_server_is_named() {
    let mut terminal = Terminal::new();
    let has_colour = |variables: &[&str]| {
        let output = terminal
            .command("workflow list")
            .envs(variables.iter().map(|name| (name, "1")))
            .output()
            .unwrap();
        output.stdout.contains(&0x1b)
    };
    assert_eq!(
        [&[][..], &["CLICOLOR_FORCE"], &["CLICOLOR_FORCE", "NO_COLOR"]].map(has_colour),
        [false, true, false]
    );
    terminal.0.kill();
    mentions(
        &fails(&["run", "list", "--url", &terminal.0.url()]),
        &["cannot reach the server at http://127.0.0.1", "fermata serve"],
    );
}

#[test]
fn a_filter_takes_in_more_runs_than_a_page_holds() {
    let terminal = Terminal(Server::on_virtual_clock());
    let server = &terminal.0;
    let inputs = json!({ "forkTaskWorkflow": "child", "forkTaskInputs": vec![0; 2_600] });
    server.save_as("child", json!([wait_for_signal("w")]));
    for _ in 0..2 {
        server.start(json!([crate::dynamic::spread(inputs.clone()), join(&[])]));
        server.advance("1s");
    }
    // It is on the first page.
    server.store.execute("UPDATE runs SET head = substr(head, 2) WHERE key = (SELECT max(key) FROM runs)");
    assert_eq!(terminal.json("run pause --workflow child --yes")["changed"].as_array().unwrap().len(), 5_199);
}

#[test]
fn an_empty_filter_changes_nothing_and_an_unknown_calendar_saves_nothing() {
    let terminal = Terminal::new();
    let id = terminal.says("run start approval").out;
    for filter in ["workflow", "correlation-id", "query"] {
        let said = terminal.answering(&format!("run terminate --yes --{filter}="), "");
        mentions(&said.err, &["a value is required", filter]);
    }
    assert_eq!(terminal.0.run(&id)["status"], "RUNNING");

    let in_hours_of = |calendar| {
        let wait = step("WAIT", "w", json!({ "duration": "1h", "businessCalendar": calendar }));
        folder_of(&[(
            "all.json",
            &json!([{ "name": "job", "retryCount": 1 }, workflow(json!([wait]))]).to_string(),
        )])
    };
    let (_folder, path) = in_hours_of("shop");
    mentions(
        &terminal.answering(&format!("workflow put {path}"), "").err,
        &["all.json", "shop", "nothing was saved"],
    );
    assert_eq!(terminal.0.get("/metadata/taskdefs").ok(), json!([]));
    let (_folder, path) = in_hours_of("office");
    terminal.says(&format!("workflow put {path}"));
}

#[test]
fn large_runs_are_searched_in_batches_and_changed_without_reading_their_inputs() {
    const RUN_COUNT: usize = 10;
    let terminal = Terminal(Server::on_virtual_clock());
    terminal.0.save(json!([wait("w", "1h")])).ok();
    // Together they are more than one batch of search results.
    let input = json!({ "text": "x".repeat(2 << 20) });
    let mut ids = [(); RUN_COUNT].map(|()| terminal.0.post("/workflow/flow", input.clone()).text());
    ids.reverse();
    let listed_runs = terminal.json("run list");
    assert_eq!(each(&listed_runs, "workflowId"), json!(ids));
    assert_eq!(text(&listed_runs[RUN_COUNT - 1]["input"]).len(), input.to_string().len());

    // From here on, a search that loaded the inputs would skip these runs as damaged.
    terminal.0.store.execute("DELETE FROM parts");
    assert_eq!(terminal.says("run list").out.lines().count(), RUN_COUNT + 1);
    assert_eq!(terminal.json("waits move --workflow flow --by 1h --yes")["moved"], RUN_COUNT);
    for verb in ["pause", "resume"] {
        assert_eq!(
            terminal.json(&format!("run {verb} --workflow flow --yes"))["changed"],
            json!(ids),
            "{verb}"
        );
    }
}

#[test]
fn the_timeline_route_returns_a_run_and_its_steps_from_one_state() {
    let server = Server::on_virtual_clock();
    let id = server.start(json!([repeat(40, json!([wait("w", "1h")]))]));
    std::thread::scope(|scope| {
        let clock = scope.spawn(|| (0..40).for_each(|_| server.advance("1h")));
        loop {
            let is_last_read = clock.is_finished();
            let timeline = server.get(&format!("/workflow/{id}/timeline")).ok();
            let last_step = timeline["steps"].as_array().unwrap().last().unwrap();
            assert_eq!(timeline["run"]["wakeAt"], last_step["dueAt"]);
            if is_last_read {
                break assert_eq!(timeline["run"]["status"], "COMPLETED");
            }
        }
    });
}

#[test]
fn definitions_that_exceed_one_request_are_saved_in_batches() {
    let terminal = Terminal(Server::on_virtual_clock());
    let define = |name| json!({ "name": name, "tasks": [noop("n")], "description": "x".repeat(3 << 20) });
    let (directory, _) = folder_of(&[("all.json", &json!(["a", "b", "c", "d"].map(define)).to_string())]);
    terminal.says(&format!("workflow put {}", directory.path().display()));
    assert_eq!(terminal.0.get("/metadata/workflow/names").ok(), json!(["a", "b", "c", "d"]));
}
