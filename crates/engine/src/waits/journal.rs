//! The journal of bulk changes to waits.
//!
//! A bulk change spans many commits. Its entry is written before the first and deleted after the last, so an entry
//! that remains shows a change that was interrupted, even by a crash. The entry lists each wait with the time that
//! it had, and a move applies only while the wait still has that time, so resuming never moves a wait twice.

use std::collections::HashSet;
use std::time::Duration;

use fermata_core::json::{Value, json};
use fermata_core::{Error, Json, TaskId};
use fermata_store::{Document, Edit, Kind, Reader};
use fermata_time::{Moment, excerpt, format_duration};

use super::{ChangedWaits, ChosenWait, WaitChange};
use crate::documents::{parse, put};
use crate::{Engine, EngineError, Result};

/// A bulk change that is still running, or was interrupted.
#[derive(Debug, Clone)]
pub struct BulkChange {
    pub id: String,
    pub started_at: Moment,
    /// The name of the key that asked for it.
    pub started_by: Option<String>,
    pub wait_count: u64,
    pub change: WaitChange,
}

impl BulkChange {
    /// For example, `move 2h later`.
    pub fn describe_action(&self) -> String {
        match &self.change {
            WaitChange::Later(by) => format!("move {} later", format_duration(*by)),
            WaitChange::Earlier(by) => format!("move {} earlier", format_duration(*by)),
            WaitChange::To(moment) => format!("move to {moment}"),
            WaitChange::Signal(_) => "signal".to_owned(),
            WaitChange::Terminate(_) => "cancel".to_owned(),
        }
    }

    fn to_json(&self) -> Value {
        let (action, argument) = match &self.change {
            WaitChange::Later(by) => ("later", json!(by.as_millis() as u64)),
            WaitChange::Earlier(by) => ("earlier", json!(by.as_millis() as u64)),
            WaitChange::To(moment) => ("to", json!(moment)),
            WaitChange::Signal(output) => ("signal", json!(output)),
            WaitChange::Terminate(reason) => ("terminate", json!(reason)),
        };
        json!({
            "startedAt": self.started_at, "startedBy": self.started_by, "waitCount": self.wait_count,
            "action": action, "argument": argument,
        })
    }

    fn from_document(document: &Document) -> Result<Self> {
        let body = parse(document)?;
        let argument = &body["argument"];
        let decode = || {
            let change = match body["action"].as_str()? {
                "later" => WaitChange::Later(Duration::from_millis(argument.as_u64()?)),
                "earlier" => WaitChange::Earlier(Duration::from_millis(argument.as_u64()?)),
                "to" => WaitChange::To(Moment::from_epoch_ms(argument.as_i64()?)),
                "signal" => WaitChange::Signal(Json::unlimited(argument)),
                "terminate" => WaitChange::Terminate(argument.as_str().map(str::to_owned)),
                _ => return None,
            };
            Some(Self {
                id: document.name.clone(),
                started_at: Moment::from_epoch_ms(body["startedAt"].as_i64()?),
                started_by: body["startedBy"].as_str().map(str::to_owned),
                wait_count: body["waitCount"].as_u64()?,
                change,
            })
        };
        decode().ok_or_else(|| build_corruption_error(&document.name))
    }
}

impl Engine {
    /// Returns the bulk changes that have not finished, oldest first.
    pub async fn list_bulk_changes(&self) -> Result<Vec<BulkChange>> {
        self.read(|reader, _| read_entries(reader)).await
    }

    /// Applies the bulk change `id` to those of its waits that it has not changed yet.
    pub async fn resume_bulk_change(&self, id: String) -> Result<ChangedWaits> {
        let (entry, waits) =
            self.read(move |reader, _| Ok((read_entry(reader, &id)?, read_targets(reader, &id)?))).await?;
        let task = self.clone().run_bulk_change(entry.id, waits, entry.change, true);
        tokio::spawn(task).await.map_err(EngineError::internal)
    }

    /// Deletes the entry of the bulk change `id`, and leaves its waits as they are.
    pub async fn discard_bulk_change(&self, id: String) -> Result<()> {
        self.edit(move |reader, _| {
            read_entry(reader, &id)?;
            let key = Document { name: id, version: 0, body: String::new() };
            Ok(vec![Edit::Delete(Kind::BulkChange, key.clone()), Edit::Delete(Kind::BulkTargets, key)])
        })
        .await
    }

    /// Commits the entry for applying `change` to `waits`, and returns its id.
    pub(super) async fn journal_bulk_change(
        &self,
        waits: &[ChosenWait],
        change: &WaitChange,
    ) -> Result<String> {
        self.reject_repeated_move(waits, change).await?;
        let id = format!("{:016x}", fastrand::u64(..));
        let format_target = |(task, wake_at): &ChosenWait| match wake_at {
            Some(wake_at) => format!("{task} {}\n", wake_at.epoch_ms()),
            None => format!("{task}\n"),
        };
        let targets = put(Kind::BulkTargets, &id, waits.iter().map(format_target).collect::<String>());
        let mut entry = BulkChange {
            id: id.clone(),
            started_at: Moment::EPOCH,
            started_by: self.key().map(|key| key.name.clone()),
            wait_count: waits.len() as u64,
            change: change.clone(),
        };
        self.edit(move |_, now| {
            entry.started_at = now;
            Ok(vec![put(Kind::BulkChange, &entry.id, entry.to_json()), targets])
        })
        .await?;
        Ok(id)
    }

    /// Rejects a relative move that repeats an unfinished one, since it would move some waits twice.
    async fn reject_repeated_move(&self, waits: &[ChosenWait], change: &WaitChange) -> Result<()> {
        let is_same_move = |entry: &BulkChange| match (&entry.change, change) {
            (WaitChange::Later(a), WaitChange::Later(b))
            | (WaitChange::Earlier(a), WaitChange::Earlier(b)) => a == b,
            _ => false,
        };
        for entry in self.list_bulk_changes().await?.into_iter().filter(is_same_move) {
            let id = entry.id.clone();
            let targets = self.read(move |reader, _| read_targets(reader, &id)).await?;
            let tasks: HashSet<TaskId> = targets.into_iter().map(|(task, _)| task).collect();
            if waits.iter().any(|(task, _)| tasks.contains(task)) {
                return Err(Error::Conflict(format!(
                    "Nothing was changed, because the bulk change {} ({}) of these waits is still running or was cut \
                     short, and repeating it would move some twice; resume or discard it",
                    entry.id,
                    entry.describe_action()
                ))
                .into());
            }
        }
        Ok(())
    }
}

fn read_entries(reader: &mut dyn Reader) -> Result<Vec<BulkChange>> {
    let documents = reader.documents(Kind::BulkChange, None)?;
    let mut entries = documents.iter().map(BulkChange::from_document).collect::<Result<Vec<_>>>()?;
    entries.sort_by_key(|entry| entry.started_at);
    Ok(entries)
}

fn read_entry(reader: &mut dyn Reader, id: &str) -> Result<BulkChange> {
    let entry = read_entries(reader)?.into_iter().find(|entry| entry.id == id);
    entry.ok_or_else(|| {
        EngineError::not_found(format!("There is no unfinished bulk change `{}`", excerpt(id)))
    })
}

/// Returns no waits if the change has finished.
fn read_targets(reader: &mut dyn Reader, id: &str) -> Result<Vec<ChosenWait>> {
    let parse_target = |line: &str| match line.split_once(' ') {
        Some((task, wake_at)) => {
            Some((TaskId::parse(task)?, Some(Moment::from_epoch_ms(wake_at.parse().ok()?))))
        }
        None => Some((TaskId::parse(line)?, None)),
    };
    let body =
        reader.documents(Kind::BulkTargets, Some(id))?.pop().map(|targets| targets.body).unwrap_or_default();
    body.lines().map(parse_target).collect::<Option<_>>().ok_or_else(|| build_corruption_error(id))
}

fn build_corruption_error(id: &str) -> EngineError {
    EngineError::Internal(format!("The journal entry of the bulk change `{id}` is corrupt"))
}
