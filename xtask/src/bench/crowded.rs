//! Small requests to a server that has a great many of something else.

use std::cell::Cell;
use std::ops::Range;
use std::time::Duration;

use anyhow::Result;
use futures_util::future::try_join_all;
use serde_json::{Value, json};

use super::connection::Connection;
use super::report::{Figure, figure};
use super::server::Server;
use super::{runs, shapes, wide};

const SAMPLES: usize = 200;
const POLL: Duration = Duration::from_secs(5);

pub async fn all(server: &Server) -> Result<Vec<Figure>> {
    let mut figures = Vec::new();
    for more in [0..1_000, 1_000..10_000] {
        let times = [
            ("a save among task definitions", save_among_task_definitions(server, more.clone()).await?),
            ("a save among versions", save_among_versions(server, more.clone()).await?),
            ("a start among polled queues", start_among_polls(server, more.end).await?),
            ("a signal among a fork's waits", signal_among_branches(server, more.end).await?),
            ("a search among task names", search_among_names(server, more.clone()).await?),
        ];
        figures.extend(times.map(|(name, time)| figure(format!("{name}: {}", more.end), time, "ms")));
    }
    Ok(figures)
}

async fn save_among_task_definitions(server: &Server, more: Range<usize>) -> Result<f64> {
    let all: Value = more.map(|number| json!({ "name": format!("task{number}") })).collect();
    server.connect().await?.send("POST", "/metadata/taskdefs", &all.to_string()).await?;
    let save = async |connection: &mut Connection, number: usize| {
        let definition = json!({ "name": "task0", "description": number.to_string() });
        connection.send("PUT", "/metadata/taskdefs", &definition.to_string()).await.map(drop)
    };
    runs::p50_ms(server, SAMPLES, save).await
}

async fn save_among_versions(server: &Server, more: Range<usize>) -> Result<f64> {
    let version = |version: usize, note: usize| {
        let tasks = json!([{ "name": "work", "taskReferenceName": "work" }]);
        json!({ "name": "versioned", "version": version + 1, "description": note.to_string(), "tasks": tasks })
    };
    let all: Value = more.map(|number| version(number, 0)).collect();
    server.connect().await?.send("PUT", "/metadata/workflow", &all.to_string()).await?;
    let save = async |connection: &mut Connection, number| {
        connection.send("PUT", "/metadata/workflow", &json!([version(0, number)]).to_string()).await?;
        connection.send("POST", "/workflow/versioned", "{}").await.map(drop)
    };
    runs::p50_ms(server, SAMPLES, save).await
}

/// Each queue is empty, and has a worker of its own that polls without end.
async fn start_among_polls(server: &Server, queues: usize) -> Result<f64> {
    let mut connections = Vec::new();
    for _ in 0..queues {
        connections.push(server.connect().await?);
    }
    let is_over = Cell::new(false);
    let poll = async |(number, connection): (usize, &mut Connection)| {
        tokio::time::sleep(POLL.mul_f64(number as f64 / queues as f64)).await;
        let path = format!("/tasks/poll/batch/idle{number}?timeout={}", POLL.as_millis());
        while !is_over.get() {
            connection.send("GET", &path, "").await?;
        }
        anyhow::Ok(())
    };
    let start = async {
        tokio::time::sleep(POLL).await;
        runs::start_p50_ms(server).await.inspect(|_| is_over.set(true))
    };
    Ok(tokio::try_join!(start, try_join_all(connections.iter_mut().enumerate().map(poll)))?.0)
}

async fn signal_among_branches(server: &Server, count: usize) -> Result<f64> {
    let (tasks, input) = shapes::fork_of_waits(count);
    wide::save(server, tasks).await?;
    let id = server.connect().await?.send("POST", "/workflow/wide", &input.to_string()).await?.to_owned();
    let path = format!("/tasks/{id}/COMPLETED/signal");
    runs::p50_ms(server, SAMPLES, async |connection, _| connection.send("POST", &path, "{}").await.map(drop))
        .await
}

async fn search_among_names(server: &Server, more: Range<usize>) -> Result<f64> {
    let start = async |connection: &mut Connection, number| {
        let tasks = json!([{ "name": format!("named{}", more.start + number), "taskReferenceName": "work" }]);
        let request = json!({ "name": "named", "workflowDef": { "name": "named", "tasks": tasks } });
        connection.send("POST", "/workflow", &request.to_string()).await.map(drop)
    };
    runs::for_each(server, more.len(), start).await?;
    let is_full = |page: &str| runs::parse(page)["results"][99].is_object();
    runs::timed_ms(&mut server.connect().await?, "/tasks/search?size=100", is_full).await
}
