//! Operators' mistakes with a store: interrupted copies, replaced files, and serving the source of a copy.

use std::io::{BufRead, BufReader};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Stdio};
use std::sync::Arc;

use fermata_testbed::Scratch;

use crate::care::verify;
use crate::commands::{fails, folder_of, succeeds};
use crate::harness::*;
use crate::lifecycle::refusal_to_serve;
use crate::steps::*;

const CLOCK_FLAGS: [&str; 2] = ["--virtual-clock", START];

fn serve(store: &Arc<Store>) -> Server {
    Server::on(Arc::clone(store), fermata(), &CLOCK_FLAGS)
}

fn serve_new_file() -> Server {
    serve(&Store::at(Scratch::file()))
}

fn park_run(server: &Api) -> String {
    server.start(json!([wait("w", "1d")]))
}

fn get_run_status(server: &Api, id: &str) -> u16 {
    server.get(&format!("/workflow/{id}")).status
}

fn list_file_names(directory: &str) -> Vec<String> {
    let entries = std::fs::read_dir(directory).unwrap();
    entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect()
}

fn wait_for_checkpoint(store: &Store) {
    eventually(|| (std::fs::metadata(format!("{}-wal", store.location)).unwrap().len() == 0).then_some(()));
}

/// Kills the server while its log holds a commit.
fn crash_with_log(server: &mut Server) {
    loop {
        park_run(server);
        server.kill();
        if std::fs::metadata(format!("{}-wal", server.store.location)).unwrap().len() > 0 {
            return;
        }
        server.start_again();
    }
}

/// Starts a command, and stops its process once it has begun to copy. A large source keeps it from finishing first.
fn pause_while_copying(arguments: &[&str]) -> Child {
    let mut process = fermata().args(arguments).stderr(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(process.stderr.as_mut().unwrap()).lines();
    assert!(lines.any(|line| line.unwrap().contains("copying")));
    send_signal(process.id(), "STOP");
    process
}

fn create_large_store() -> (Arc<Store>, String) {
    let mut server = Server::on_virtual_clock();
    let id = park_run(&server);
    server.terminate();
    server.store.execute(
        "INSERT INTO marks WITH RECURSIVE numbers (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM numbers WHERE n < 60000)
         SELECT 'filler ' || n, '', NULL FROM numbers",
    );
    (Arc::clone(&server.store), id)
}

#[test]
fn an_unfinished_target_is_refused_by_everything_but_a_new_copy() {
    let ((source, id), target) = (create_large_store(), Store::new());
    let copy = ["store", "copy", "--from", &source.location, "--to", &target.location];
    let mut process = pause_while_copying(&copy);
    process.kill().unwrap();
    process.wait().unwrap();
    mentions(&refusal_to_serve(&target, &CLOCK_FLAGS), &["unfinished copy"]);
    for command in
        [&["store", "verify"][..], &["keys", "create", "ada", "--role", "admin"], &["store", "reactivate"]]
    {
        mentions(&fails(&[command, &["--store", &target.location]].concat()), &["unfinished copy"]);
    }
    succeeds(&copy);
    assert_eq!(get_run_status(&serve(&target), &id), 200);
}

#[test]
fn an_interrupted_backup_leaves_no_draft() {
    let ((source, _), (_directory, path)) = (create_large_store(), folder_of(&[]));
    let back_up = ["store", "backup", &format!("{path}/backup.db"), "--store", &source.location];
    for (signal, file_count) in [("INT", 0), ("KILL", 1)] {
        let mut process = pause_while_copying(&back_up);
        send_signal(process.id(), signal);
        send_signal(process.id(), "CONT");
        assert!(!process.wait().unwrap().success());
        assert_eq!(list_file_names(&path).len(), file_count, "after SIG{signal}");
    }
    succeeds(&back_up);
    assert_eq!(list_file_names(&path), ["backup.db"]);
}

#[test]
fn the_source_of_a_copy_is_refused_until_it_is_reactivated_and_a_backup_is_not_marked() {
    let (mut server, (_directory, path)) = (Server::on_virtual_clock(), folder_of(&[]));
    let (id, source, target, backup) =
        (park_run(&server), Arc::clone(&server.store), Store::new(), format!("{path}/b.db"));
    server.terminate();
    succeeds(&["store", "copy", "--from", &source.location, "--to", &target.location]);
    mentions(&refusal_to_serve(&source, &CLOCK_FLAGS), &["has been moved", "store reactivate"]);
    succeeds(&["store", "backup", &backup, "--store", &source.location]);
    succeeds(&["store", "reactivate", "--store", &source.location]);
    assert_eq!(get_run_status(&serve(&source), &id), 200);

    let backup_bytes = std::fs::read(&backup).unwrap();
    for target in [Store::new(), Store::new()] {
        succeeds(&["store", "copy", "--from", &backup, "--to", &target.location]);
        assert_eq!(get_run_status(&serve(&target), &id), 200);
    }
    assert!(std::fs::read(&backup).unwrap() == backup_bytes);
    assert_eq!(list_file_names(&path), ["b.db"]);
}

#[test]
fn restore_replaces_a_crashed_store_and_keeps_what_it_held() {
    let (mut server, (_directory, path)) = (Server::on_virtual_clock(), folder_of(&[]));
    let (backup, store) = (format!("{path}/backup.db"), Arc::clone(&server.store));
    let earlier = park_run(&server);
    succeeds(&["store", "backup", &backup, "--store", &store.location]);
    let later = park_run(&server);
    let restore = ["store", "restore", &backup, "--store", &store.location];
    mentions(&fails(&restore), &["is serving it"]);
    server.kill();
    let summary = succeeds(&restore);
    server.start_again();
    assert_eq!([&earlier, &later].map(|id| get_run_status(&server, id)), [200, 404]);

    let kept_name = summary.trim_end().trim_end_matches('.').rsplit(' ').next().unwrap();
    let kept =
        store.database.as_ref().map_or(kept_name.to_owned(), |(url, _)| format!("{url}?schema={kept_name}"));
    assert!(succeeds(&["store", "verify", "--store", &kept]).contains("2 runs"));
}

#[test]
fn a_log_beside_another_file_is_refused_untouched() {
    let (mut server, (_directory, path)) = (serve_new_file(), folder_of(&[]));
    let (store, log) = (Arc::clone(&server.store), format!("{}-wal", server.store.location));
    let [backup, stopped_copy, idle_copy, original] =
        ["a", "b", "c", "d"].map(|name| format!("{path}/{name}.db"));
    succeeds(&["store", "backup", &backup, "--store", &store.location]);
    server.terminate();
    std::fs::copy(&store.location, &stopped_copy).unwrap();
    server.start_again();
    let id = park_run(&server);
    wait_for_checkpoint(&store);
    std::fs::copy(&store.location, &idle_copy).unwrap();
    assert!(succeeds(&["store", "verify", "--store", &idle_copy]).contains("1 run"));
    park_run(&server);
    wait_for_checkpoint(&store);
    crash_with_log(&mut server);
    std::fs::copy(&store.location, &original).unwrap();

    let read_files = || [&store.location, &log].map(|path| std::fs::read(path).ok());
    for replacement in [Some(&backup), Some(&stopped_copy), Some(&idle_copy), None] {
        std::fs::remove_file(&store.location).unwrap();
        replacement.inspect(|file| _ = std::fs::copy(file, &store.location).unwrap());
        let before = read_files();
        mentions(&refusal_to_serve(&store, &CLOCK_FLAGS), &["belongs to another database file"]);
        mentions(&fails(&["store", "verify", "--store", &store.location]), &["belongs to another"]);
        assert!(read_files() == before, "{replacement:?}");
    }
    std::fs::copy(&original, &store.location).unwrap();
    server.start_again();
    assert_eq!((get_run_status(&server, &id), verify(&store.location).len()), (200, 0));
}

#[test]
fn no_write_is_acknowledged_once_the_files_are_deleted_or_replaced() {
    for mistake in ["delete", "delete the log", "rename", "overwrite", "overwrite with an earlier copy"] {
        let (mut server, (_directory, path)) = (serve_new_file(), folder_of(&[]));
        let (file, other_file) = (server.store.location.clone(), format!("{path}/other.db"));
        if mistake.ends_with("earlier copy") {
            wait_for_checkpoint(&server.store);
            std::fs::copy(&file, &other_file).unwrap();
            park_run(&server);
            wait_for_checkpoint(&server.store);
        } else {
            succeeds(&["store", "backup", &other_file, "--store", &file]);
        }
        let (id, other_bytes) = (park_run(&server), std::fs::read(&other_file).unwrap());
        match mistake {
            "delete" => std::fs::remove_file(&file).unwrap(),
            "delete the log" => std::fs::remove_file(format!("{file}-wal")).unwrap(),
            "rename" => std::fs::rename(&other_file, &file).unwrap(),
            _ => std::fs::write(&file, &other_bytes).unwrap(),
        }
        let start = json!({ "workflowDef": workflow(json!([noop("n")])) });
        server.post("/workflow", start).refused(503, &["deleted or replaced"]);
        server.post("/events", json!({ "name": "e" })).refused(503, &["deleted or replaced"]);
        assert_eq!(server.get("/../ready").status, 503, "{mistake}");
        server.terminate();
        if mistake == "delete the log" {
            server.start_again();
            assert_eq!(get_run_status(&server, &id), 200);
        } else if mistake != "delete" {
            assert!(std::fs::read(&file).unwrap() == other_bytes, "{mistake}");
        }
    }
}

#[test]
fn a_backup_reports_a_damaged_run() {
    let (server, (_directory, path)) = (Server::on_virtual_clock(), folder_of(&[]));
    park_run(&server);
    server.store.execute("UPDATE runs SET head = substr(head, 1, 40)");
    let backup = format!("{path}/backup.db");
    let output =
        fermata().args(["store", "backup", &backup, "--store", &server.store.location]).output().unwrap();
    assert_eq!(output.status.code(), Some(1));
    mentions(&String::from_utf8(output.stdout).unwrap().into(), &["cannot be read", "Backed up 1 run"]);
    assert!(Path::new(&backup).exists());
}

#[test]
fn as_root_another_user_verifies_and_restores_from_a_read_only_directory() {
    const NOBODY: u32 = 65_534;
    let (mut server, (_directory, path), (_target_directory, target_path)) =
        (serve_new_file(), folder_of(&[]), folder_of(&[]));
    let set_mode =
        |path: &str, mode| std::fs::set_permissions(path, PermissionsExt::from_mode(mode)).unwrap();
    park_run(&server);
    succeeds(&["store", "backup", &format!("{path}/backup.db"), "--store", &server.store.location]);
    crash_with_log(&mut server);
    for suffix in ["", "-wal", "-lock"] {
        std::fs::copy(format!("{}{suffix}", server.store.location), format!("{path}/crashed.db{suffix}"))
            .unwrap();
    }
    list_file_names(&path).iter().for_each(|name| set_mode(&format!("{path}/{name}"), 0o444));
    set_mode(&path, 0o555);
    set_mode(&target_path, 0o777);
    // The build directory may be closed to other users.
    let program = std::fs::File::open(env!("CARGO_BIN_EXE_fermata")).unwrap();
    for name in ["backup", "crashed"] {
        let (source, target) = (format!("{path}/{name}.db"), format!("{target_path}/{name}"));
        for arguments in [
            &["verify", "--store", &source][..],
            &["restore", &source, "--store", &format!("{target}-restored.db")],
            &["copy", "--from", &source, "--to", &format!("{target}-copied.db")],
        ] {
            let mut command = std::process::Command::new("/proc/self/fd/0");
            command.stdin(program.try_clone().unwrap()).uid(NOBODY).gid(NOBODY).arg("store").args(arguments);
            let output = command.output().unwrap();
            assert!(output.status.success(), "{output:?}");
            assert_eq!(String::from_utf8(output.stdout).unwrap().contains(" 1 run"), name == "backup");
        }
    }
}
