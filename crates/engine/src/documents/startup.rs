//! What the store remembers of a server's start-up flags, so that a restart does not undo changes made through the API.

use std::collections::BTreeMap;

use fermata_core::json::{Map, Value, json};
use fermata_store::{Kind, Reader};

use crate::documents::{WORKSPACE_SETTINGS, parse, put, settings};
use crate::{Engine, EngineError, Result};

/// The names of two documents of `Kind::Settings`.
const LAST_FLAGS: &str = "flags";
const LOADED_DIGESTS: &str = "loaded";

/// For each document that `--load` has saved, the digest of its text in the file.
type LoadedDigests = BTreeMap<String, String>;

impl Engine {
    /// Applies each of the `flags`, given as a change to the settings, that differs from the last start's.
    pub async fn apply_setting_flags(&self, flags: Map) -> Result<()> {
        if self.read(|reader, _| read_object(reader, LAST_FLAGS)).await? == flags {
            return Ok(());
        }
        let before = self.settings().await?.to_json();
        self.edit(|reader, _| {
            let last_flags = read_object(reader, LAST_FLAGS)?;
            let changed_flags = flags.iter().filter(|(key, value)| last_flags.get(*key) != Some(value));
            let change = changed_flags.map(|(key, value)| (key.clone(), value.clone())).collect();
            let new_settings = settings(reader)?.changed(Value::Object(change))?.to_json();
            Ok(vec![
                put(Kind::Settings, WORKSPACE_SETTINGS, new_settings),
                put(Kind::Settings, LAST_FLAGS, Value::Object(flags)),
            ])
        })
        .await?;
        let after = self.settings().await?.to_json();
        for (key, value) in
            after.as_object().into_iter().flatten().filter(|(key, value)| before[key] != **value)
        {
            tracing::info!("a start-up flag changed the setting `{key}` from {} to {value}", before[key]);
        }
        Ok(())
    }

    pub async fn get_loaded_digests(&self) -> Result<LoadedDigests> {
        let digests = self.read(|reader, _| read_object(reader, LOADED_DIGESTS)).await?;
        serde_json::from_value(digests.into()).map_err(EngineError::internal)
    }

    /// Adds to the stored digests.
    pub async fn record_loaded_digests(&self, digests: LoadedDigests) -> Result<()> {
        self.edit(|reader, _| {
            let mut stored = read_object(reader, LOADED_DIGESTS)?;
            stored.extend(digests.into_iter().map(|(key, digest)| (key, json!(digest))));
            Ok(vec![put(Kind::Settings, LOADED_DIGESTS, Value::Object(stored))])
        })
        .await
    }
}

fn read_object(reader: &mut dyn Reader, name: &str) -> Result<Map> {
    let value = reader.documents(Kind::Settings, Some(name))?.first().map(parse).transpose()?;
    Ok(if let Some(Value::Object(object)) = value { object } else { Map::new() })
}
