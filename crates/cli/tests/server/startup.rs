//! Flags of `fermata serve` that change what the store holds.

use std::sync::Arc;

use crate::commands::folder_of;
use crate::harness::*;
use crate::lifecycle::refusal_to_serve;
use crate::steps::*;

fn restart_with(mut server: Server, flags: &[&str]) -> Server {
    server.kill();
    Server::on(Arc::clone(&server.store), fermata(), flags)
}

#[test]
fn load_saves_only_the_documents_that_have_changed_in_their_files() {
    let build_documents = |description: &str| {
        [
            json!({ "name": "office", "timeZone": "UTC", "description": description, "hours": { "mon": "09:00-17:00" } }),
            json!({ "name": "mail", "description": description, "retryCount": 1 }),
            json!({ "name": "flow", "description": description, "tasks": [wait("w", "40d")] }),
        ]
    };
    let (_directory, path) = folder_of(&[]);
    let write_file =
        |documents: &[Value]| std::fs::write(format!("{path}/all.json"), json!(documents).to_string());
    let get_descriptions = |server: &Api| {
        ["/calendars/office", "/metadata/taskdefs/mail", "/metadata/workflow/flow"]
            .map(|path| server.get(path).body["description"].clone())
    };
    write_file(&build_documents("file")).unwrap();
    let server = Server::with(&["--load", &path]);
    let [calendar, task_def, definition] = build_documents("api");
    server.put("/calendars/office", calendar).ok();
    server.post("/metadata/taskdefs", json!([task_def])).ok();
    server.save(definition).ok();
    // The unchanged workflow exceeds this limit, which must not stop the server.
    server.put("/settings", json!({ "limits": "guarded" })).ok();
    let server = restart_with(server, &["--load", &path]);
    assert_eq!(get_descriptions(&server), ["api"; 3]);

    server.put("/settings", json!({ "limits": "open" })).ok();
    let mut documents = build_documents("file");
    documents[1]["description"] = json!("edited");
    write_file(&documents).unwrap();
    let server = restart_with(server, &["--load", &path]);
    assert_eq!(get_descriptions(&server), ["api", "edited", "api"]);

    write_file(&build_documents("new")).unwrap();
    assert_eq!(get_descriptions(&restart_with(server, &["--load", &path])), ["new"; 3]);
}

#[test]
fn a_settings_flag_applies_when_it_differs_from_the_last_start() {
    let get_settings =
        |server: &Api| ["timeZone", "limits"].map(|key| server.get("/settings").ok()[key].clone());
    let flags = ["--limits", "guarded", "--time-zone", "Asia/Tokyo"];
    let server = Server::with(&flags);
    assert_eq!(get_settings(&server), ["Asia/Tokyo", "guarded"]);
    server.put("/settings", json!({ "limits": "open", "timeZone": "Europe/Oslo" })).ok();
    let server = restart_with(server, &flags);
    assert_eq!(get_settings(&server), ["Europe/Oslo", "open"]);
    let server = restart_with(server, &["--limits", "guarded", "--time-zone", "America/Lima"]);
    assert_eq!(get_settings(&server), ["America/Lima", "open"]);
    let server = restart_with(server, &[]);
    assert_eq!(get_settings(&server), ["America/Lima", "open"]);
    assert_eq!(get_settings(&restart_with(server, &flags)), ["Asia/Tokyo", "guarded"]);
}

#[test]
fn an_ambiguous_retention_or_limit_is_refused() {
    let server = Server::on_virtual_clock();
    for duration in ["6M", "6 M", "1d 6M", "0s", "0d", "PT0S"] {
        mentions(&refusal_to_serve(&Store::new(), &["--retain", duration]), &[duration, "ambiguous"]);
        server.put("/settings", json!({ "eventRetention": duration })).refused(400, &["ambiguous"]);
    }
    for limit in ["maxDuration", "maxUntilAhead"] {
        server.put("/settings", json!({ "limits": { limit: "6M" } })).refused(400, &["ambiguous"]);
    }
    for duration in ["6m", "6 MIN", "PT6M"] {
        server.put("/settings", json!({ "eventRetention": duration })).ok();
        assert_eq!(server.get("/settings").ok()["eventRetention"], "6m");
    }
    assert_eq!(server.try_out(json!([wait("w", "6M")]), json!({}))["wakeAt"], START_MS + 360_000);
}
