//! What a machine can do to a server: fill its disk, step its clock, and suspend it.

use std::io::Write;
use std::path::Path;
use std::process::Command;
use std::sync::Arc;
use std::time::Duration;

use fermata_testbed::{POSTGRES_VARIABLE, Postgres, Scratch};
use fermata_time::Moment;
use tempfile::TempDir;

use crate::care::{metric, verify};
use crate::harness::*;
use crate::steps::*;

/// A real file system of a few megabytes. Mounting one takes root.
struct SmallDisk(TempDir);

impl SmallDisk {
    fn new() -> Self {
        let folder = TempDir::new().unwrap();
        assert!(
            Command::new("mount")
                .args(["-t", "tmpfs", "-o", "size=24m,mode=777", "small"])
                .arg(folder.path())
                .status()
                .unwrap()
                .success()
        );
        Self(folder)
    }

    fn fill(&self) -> tempfile::NamedTempFile {
        let mut ballast = tempfile::NamedTempFile::new_in(&self.0).unwrap();
        while ballast.write_all(&[1; 4096]).is_ok() {}
        ballast
    }
}

impl Drop for SmallDisk {
    fn drop(&mut self) {
        _ = Command::new("umount").arg("--lazy").arg(self.0.path()).status();
    }
}

/// A PostgreSQL of the test's own, if that is the store under test.
fn own_database(environment: &[(&str, String)]) -> Option<Postgres> {
    std::env::var_os(POSTGRES_VARIABLE).map(|_| Postgres::start_in(environment).unwrap())
}

#[test]
fn as_root_a_full_disk_gives_503_loses_nothing_and_passes() {
    let (disk, database) = (SmallDisk::new(), own_database(&[]));
    let scratch = match &database {
        Some(database) => Scratch::schema_in(&database.url_with_tables_in(disk.0.path()).unwrap()),
        None => Scratch::file_in(disk.0.path()),
    };
    let server = Server::on(Store::at(scratch), fermata(), &["--virtual-clock", START]);
    server.save(json!([wait("w", "1d")])).ok();
    let start = || server.post("/workflow/flow", json!({ "large": "x".repeat(100_000) }));
    let mut acknowledged = vec![start().text()];
    let ballast = disk.fill();
    let refusal = std::iter::repeat_with(start).take(1000).find_map(|reply| match reply.status {
        200 => {
            acknowledged.push(reply.text());
            None
        }
        _ => Some(reply),
    });
    assert_eq!(refusal.unwrap().refused(503, &["store is unavailable"])["retryable"], true);
    assert_eq!((start().status, server.get("/../health").status), (503, 200));
    assert_eq!(server.run(&acknowledged[0])["state"], "WAITING");
    assert!(metric(&server, "failed_commits_total") >= 2.0);
    if database.is_none() {
        server.get("/../ready").refused(503, &["cannot use its store"]);
    }

    drop(ballast);
    eventually(|| (server.get("/../ready").status == 200).then_some(()));
    acknowledged.push(start().text());
    server.advance("1d");
    assert!(acknowledged.iter().all(|id| server.run(id)["status"] == "COMPLETED"));
    assert_eq!(server.get("/workflow/search").ok()["totalHits"], acknowledged.len());
    assert_eq!(verify(&server.store.location), [""; 0]);
}

/// A server whose store's wall clock is off by what a file says, while its monotonic clock goes on as before.
struct Stepped {
    server: Server,
    offset: std::path::PathBuf,
    _database: Option<Postgres>,
    _folder: TempDir,
}

impl Stepped {
    fn new(flags: &[&str]) -> Self {
        let folder = TempDir::new().unwrap();
        std::fs::set_permissions(&folder, std::os::unix::fs::PermissionsExt::from_mode(0o755)).unwrap();
        let offset = folder.path().join("offset");
        set_offset(&offset, "+0");
        let environment = [
            ("LD_PRELOAD", FAKETIME_LIBRARY.to_owned()),
            ("FAKETIME_TIMESTAMP_FILE", offset.display().to_string()),
            ("FAKETIME_NO_CACHE", "1".to_owned()),
            ("FAKETIME_DONT_FAKE_MONOTONIC", "1".to_owned()),
        ];
        let (database, mut command) = (own_database(&environment), fermata());
        command.envs(environment);
        let store: Arc<Store> =
            Store::at(database.as_ref().map_or_else(Scratch::file, |it| Scratch::schema_in(&it.url())));
        Self { server: Server::on(store, command, flags), offset, _database: database, _folder: folder }
    }
}

fn set_offset(file: &Path, offset: &str) {
    std::fs::write(file.with_extension("new"), offset).unwrap();
    std::fs::rename(file.with_extension("new"), file).unwrap();
}

/// The loader fills in `$LIB`. A process that has this loaded leaves files in /dev/shm if it is killed.
pub const FAKETIME_LIBRARY: &str = "/usr/$LIB/faketime/libfaketimeMT.so.1";

#[test]
fn a_wrong_clock_that_steps_or_sleeps_wakes_nothing_early_and_strands_nothing() {
    let Stepped { server, offset, .. } = &mut Stepped::new(&[]);
    let listening = server.start(json!([step("WAIT", "w", json!({ "forEvent": { "name": "e" } }))]));
    let [last, later, soon] = ["20h", "1h", "2s"].map(|duration| server.start(json!([wait("w", duration)])));
    let ends_on_time = |id: &str| {
        let run = server.ended(id);
        assert!(
            run["endTime"].as_i64() >= run.task("w")["wait"]["wakeAt"].as_i64()
                && run["status"] == "COMPLETED"
        );
    };
    set_offset(offset, "-3h");
    assert_eq!(server.post("/events", json!({ "name": "e" })).ok()["woke"], 1, "{listening} lost an event");
    // Only real time can show that the monotonic clock has no say.
    std::thread::sleep(Duration::from_millis(2500));
    assert_eq!(server.run(&soon)["state"], "WAITING");

    set_offset(offset, "+2h");
    [&soon, &later].into_iter().for_each(|id| ends_on_time(id));
    assert_eq!(server.run(&last)["state"], "WAITING");

    server.send_signal("STOP");
    set_offset(offset, "+22h");
    server.send_signal("CONT");
    ends_on_time(&last);
    server.terminate();
}

/// Saves a schedule that fires every second, and returns a function that waits for a firing after the present.
fn start_ticking(server: &Api) -> impl Fn() + use<> {
    server.save_as("tick", json!([noop("x")]));
    let schedule =
        json!({ "name": "s", "cronExpression": "* * * * * *", "startWorkflowRequest": { "name": "tick" } });
    server.post("/scheduler/schedules", schedule).ok();
    let server = server.clone();
    move || {
        let now_ms = Moment::from(std::time::SystemTime::now()).epoch_ms();
        let query =
            format!("state = EXECUTED AND scheduledTime > {now_ms} AND scheduledTime < {}", now_ms + 600_000);
        let count_firings =
            || server.search("/scheduler/search/executions", &[("query", &query)]).ok()["totalHits"].as_u64();
        eventually(|| count_firings().filter(|count| *count > 0));
    }
}

#[test]
fn a_wrong_clock_that_steps_by_years_and_back_has_no_effect() {
    let Stepped { server, offset, .. } = &mut Stepped::new(&["--retain", "90d"]);
    let wait_for_firing = start_ticking(server);
    let finished = server.start(json!([noop("x")]));
    let mut parked = vec![server.start(json!([wait("w", "30d")]))];
    for (step_count, step) in [(1.0, "+3y"), (2.0, "-3y")] {
        set_offset(offset, step);
        eventually(|| (metric(server, "timers_suspended") == 1.0).then_some(()));
        assert_eq!(metric(server, "clock_steps_total"), step_count);
        parked.push(server.start(json!([wait("w", "30d")])));
        set_offset(offset, "+0");
        wait_for_firing();
        assert_eq!(metric(server, "timers_suspended"), 0.0);
    }
    assert!(server.log().iter().any(|line| line.contains("the clock stepped")));
    assert_eq!(server.run(&finished)["status"], "COMPLETED");
    let expected_ms = server.run(&parked[0])["wakeAt"].as_i64().unwrap();
    for run in parked.iter().map(|id| server.run(id)) {
        assert!((expected_ms..expected_ms + 600_000).contains(&run["wakeAt"].as_i64().unwrap()), "{run:?}");
    }
    server.terminate();
}

#[test]
fn a_wrong_clock_at_start_up_deletes_no_run_and_schedules_resume_once_it_is_corrected() {
    let Stepped { server, offset, .. } = &mut Stepped::new(&["--retain", "5s"]);
    let wait_for_firing = start_ticking(server);
    let finished = server.start(json!([noop("x")]));
    for restarts_after_correction in [false, true] {
        server.terminate();
        set_offset(offset, "+3y");
        server.start_again();
        let in_future = [(
            "query",
            &*format!("scheduledTime > {}", Moment::from(std::time::SystemTime::now()).epoch_ms() + DAY_MS),
        )];
        let count_future_firings =
            || server.search("/scheduler/search/executions", &in_future).ok()["totalHits"].as_u64();
        let earlier_count = count_future_firings();
        eventually(|| (count_future_firings() > earlier_count).then_some(()));
        if restarts_after_correction {
            server.terminate();
        }
        set_offset(offset, "+0");
        if restarts_after_correction {
            server.start_again();
        }
        wait_for_firing();
    }
    assert_eq!(server.run(&finished)["status"], "COMPLETED");
    server.terminate();
}

#[test]
fn a_wrong_clock_that_was_hours_ahead_leaves_schedules_and_look_back_as_they_were() {
    let Stepped { server, offset, .. } = &mut Stepped::new(&[]);
    let wait_for_firing = start_ticking(server);
    let listen = |look_back| {
        server.start(json!([step(
            "WAIT",
            "w",
            json!({ "forEvent": { "name": "e", "lookBack": look_back } })
        )]))
    };
    let publish =
        |number| server.post("/events", json!({ "name": "e", "payload": { "number": number } })).ok();
    set_offset(offset, "+12h");
    let started_ahead = listen("0s");
    set_offset(offset, "+0");
    publish(1);
    assert_eq!(server.run(&started_ahead)["output"]["number"], 1);
    // Three firings span at least two seconds.
    (0..3).for_each(|_| wait_for_firing());
    let (short, long) = (listen("1s"), listen("1h"));
    assert_eq!(server.run(&short)["state"], "WAITING");
    publish(2);
    assert_eq!([short, long].map(|id| server.run(&id)["output"]["number"].clone()), [2, 1]);
    server.terminate();
}
