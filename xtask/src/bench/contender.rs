//! The engines that are measured, and how each is asked for the same few things.

use std::sync::atomic::{AtomicU64, Ordering};

use anyhow::{Context, Result};
use jiff::Timestamp;
use serde_json::{Value, json};

use super::connection::Connection;
use super::peers;
use super::runs::{HOUR, input};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, clap::ValueEnum)]
pub enum Contender {
    /// Fermata on SQLite
    Sqlite,
    /// Restate, running workflows of its Rust SDK
    Restate,
    /// Restate's bare delayed send, which is no workflow
    RestateSend,
    /// Fermata on PostgreSQL
    Postgres,
    /// DBOS on PostgreSQL
    Dbos,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum State {
    Waiting,
    Completed,
}

impl Contender {
    pub fn title(self) -> &'static str {
        ["Fermata, SQLite", "Restate", "Restate, bare send", "Fermata, PostgreSQL", "DBOS"][self as usize]
    }

    /// For a peer, the Fermata that it is compared with.
    pub fn rival(self) -> Option<Self> {
        match self {
            Self::Restate | Self::RestateSend => Some(Self::Sqlite),
            Self::Dbos => Some(Self::Postgres),
            Self::Sqlite | Self::Postgres => None,
        }
    }

    pub fn is_peer(self) -> bool {
        self.rival().is_some()
    }

    /// Gives the run's id.
    pub async fn start(
        self,
        connection: &mut Connection,
        workflow: &str,
        number: usize,
        until: Timestamp,
    ) -> Result<String> {
        static RESTATE_KEYS: AtomicU64 = AtomicU64::new(0);
        let (input, key) = (input(number, until), RESTATE_KEYS.fetch_add(1, Ordering::Relaxed));
        let path = match self {
            Self::Sqlite | Self::Postgres => {
                return Ok(connection
                    .send("POST", &format!("/workflow/{workflow}"), &input)
                    .await?
                    .to_owned());
            }
            Self::Dbos => return text(&connection.post(&format!("/start/{workflow}"), &input).await?),
            Self::Restate => format!("/{workflow}/{key}/run/send"),
            Self::RestateSend => {
                let delay = until.duration_since(Timestamp::now()).try_into().unwrap_or(HOUR);
                format!("/bare/run/send?delay={}ms", delay.as_millis())
            }
        };
        Ok(format!("{} {key}", text(&connection.post(&path, &input).await?["invocationId"])?))
    }

    /// Asks the engine's own store whether all of these runs are in a state.
    pub async fn are_all(self, connection: &mut Connection, ids: &[String], state: State) -> Result<bool> {
        let name = if state == State::Waiting { "WAITING" } else { "COMPLETED" };
        match self {
            Self::Sqlite | Self::Postgres => {
                for id in ids.iter().rev() {
                    if connection.get(&format!("/workflow/{id}/status")).await?["state"] != name {
                        return Ok(false);
                    }
                }
                Ok(true)
            }
            Self::Dbos => {
                let path = format!("/count/{}", name.to_lowercase());
                Ok(connection.post(&path, &json!(ids).to_string()).await? == ids.len())
            }
            Self::Restate | Self::RestateSend => {
                // What has completed may have been forgotten.
                let (condition, expected) = match state {
                    State::Waiting => ("status IN ('suspended', 'scheduled')", ids.len()),
                    State::Completed => ("(status <> 'completed' OR completion_result <> 'success')", 0),
                };
                let ids =
                    ids.iter().map(|id| format!("'{}'", restate_id(id).0)).collect::<Vec<_>>().join(", ");
                let query = format!(
                    "SELECT count(*) AS n FROM sys_invocation_status WHERE id IN ({ids}) AND {condition}"
                );
                let reply = peers::restate_admin("/query", json!({ "query": query })).await?;
                Ok(reply["rows"][0]["n"] == expected)
            }
        }
    }

    /// What a peer's workflow returned.
    pub async fn result(self, connection: &mut Connection, id: &str) -> Result<Value> {
        match self {
            Self::Dbos => connection.post(&format!("/result/{id}"), "null").await,
            _ => connection.get(&format!("/restate/invocation/{}/attach", restate_id(id).0)).await,
        }
    }

    /// Where a signal to a run of the workflow `signal` goes.
    pub async fn signal_path(self, connection: &mut Connection, id: &str) -> Result<String> {
        Ok(match self {
            Self::Sqlite | Self::Postgres => format!("/tasks/{id}/COMPLETED/signal/sync"),
            Self::Dbos => format!("/signal/{id}"),
            Self::Restate | Self::RestateSend => {
                let awakeable = connection.get(&format!("/signal/{}/awakeable", restate_id(id).1)).await?;
                format!("/restate/awakeables/{}/resolve", text(&awakeable)?)
            }
        })
    }

    /// Approves a run, and gives its result, which is that approval.
    pub async fn signal(self, connection: &mut Connection, id: &str, path: &str) -> Result<Value> {
        const APPROVAL: &str = r#"{"approved":true}"#;
        match self {
            Self::Sqlite | Self::Postgres => Ok(connection.post(path, APPROVAL).await?["output"].take()),
            Self::Dbos => connection.post(path, APPROVAL).await,
            Self::Restate | Self::RestateSend => {
                connection.send("POST", path, "true").await?;
                Ok(json!({ "approved": self.result(connection, id).await? }))
            }
        }
    }
}

/// The invocation and the workflow's key.
fn restate_id(id: &str) -> (&str, &str) {
    id.split_once(' ').unwrap_or_default()
}

fn text(value: &Value) -> Result<String> {
    Ok(value.as_str().with_context(|| format!("{value} is no id"))?.to_owned())
}
