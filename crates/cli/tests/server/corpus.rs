//! Other people's definitions, from the folder that `FERMATA_TEST_CORPUS` names. They are saved, and never started.

use crate::harness::*;

/// Whether `saved` has every field of `written` that is not null.
fn keeps(written: &Value, saved: &Value) -> bool {
    match (written, saved) {
        (Value::Object(fields), _) => {
            fields.iter().all(|(key, value)| value.is_null() || keeps(value, &saved[key]))
        }
        (Value::Array(written), Value::Array(saved)) => {
            written.len() == saved.len() && written.iter().zip(saved).all(|(a, b)| keeps(a, b))
        }
        _ => written == saved,
    }
}

#[test]
#[ignore = "needs a folder of definitions; `cargo xtask test` runs it if FERMATA_TEST_CORPUS names one"]
fn every_definition_saves_unchanged_and_comes_back_with_every_field() {
    let folder = std::env::var("FERMATA_TEST_CORPUS").unwrap();
    let files = std::fs::read_dir(folder)
        .unwrap()
        .map(|file| file.unwrap().path())
        .filter(|path| path.extension().is_some_and(|it| it == "json"));
    let (server, files) = (Server::on_virtual_clock(), files.collect::<Vec<_>>());
    assert!(!files.is_empty());
    for file in files {
        let bytes = std::fs::read(&file).unwrap();
        let reply = Reply::to(server.request("PUT", "/metadata/workflow").body(bytes.clone()));
        assert_eq!(reply.status, 200, "{}: {}", file.display(), reply.body);
        let written = fermata_core::json::parse(&bytes).unwrap();
        for definition in fermata_core::json::one_or_many(&written) {
            let saved = server
                .get(&format!(
                    "/metadata/workflow/{}?version={}",
                    text(&definition["name"]),
                    definition["version"]
                ))
                .ok();
            // These two are the server's to set.
            assert!(
                keeps(&with(definition.clone(), json!({ "createTime": null, "updateTime": null })), &saved),
                "{}",
                file.display()
            );
        }
    }
}
