//! How many runs park, and wake, each second.

use std::cell::Cell;
use std::time::Duration;

use anyhow::Result;
use futures_util::future::try_join_all;
use jiff::Timestamp;
use serde::Deserialize;

use super::connection::Connection;
use super::contender::State;
use super::report::{Figure, figure};
use super::runs;
use super::server::Server;

const PARKING_TIME: Duration = Duration::from_secs(5);
const BURST: usize = 20_000;

pub async fn park(server: &Server) -> Result<Vec<Figure>> {
    let (ids, rate) = runs::park_for(server, PARKING_TIME).await?;
    runs::check_all(server, &ids.into_iter().step_by(20).collect::<Vec<_>>(), State::Waiting).await?;
    Ok(vec![figure("park", rate, "runs/s")])
}

pub async fn burst(server: &Server) -> Result<Vec<Figure>> {
    let (ids, due) = park_burst(server, "until").await?;
    let is_over = Cell::new(server.contender.is_peer());
    let finish = async { runs::arrival(server, &ids, State::Completed).await.inspect(|_| is_over.set(true)) };
    let (ended, bystander) = tokio::try_join!(finish, runs::bystander_p99_ms(server, &is_over))?;
    let search_ms = if server.contender.is_peer() { 0.0 } else { runs::first_search_ms(server).await? };
    runs::check_all(server, &ids, State::Completed).await?;
    let rate = BURST as f64 / ended.duration_since(due).as_secs_f64();
    // A peer's step after the wait is always done by a worker. Nor is a peer slowed by other requests.
    Ok(match server.contender.is_peer() {
        true => vec![figure("burst", rate, "wakes/s"), figure("burst-worker", rate, "wakes/s")],
        false => {
            vec![
                figure("burst", rate, "wakes/s"),
                figure("burst: other requests, p99", bystander, "ms"),
                figure("burst: the next search", search_ms, "ms"),
            ]
        }
    })
}

pub async fn worn(server: &Server, wakes: usize) -> Result<Vec<Figure>> {
    let ids = runs::start_all(server, "soon", wakes, |_| Timestamp::UNIX_EPOCH).await?;
    runs::arrival(server, &ids, State::Completed).await?;
    let (burst, park) = (burst(server).await?.remove(0), park(server).await?.remove(0));
    Ok(vec![figure("worn: park", park.value, park.unit), figure("worn: burst", burst.value, burst.unit)])
}

pub async fn burst_with_workers(server: &Server) -> Result<Vec<Figure>> {
    let (ids, due) = park_burst(server, "until_then_work").await?;
    let (done, ended) = (Cell::new(0), Cell::new(due));
    let work = async |_| {
        let mut connection = server.connect().await?;
        while done.get() < BURST {
            for task in poll(&mut connection, 10).await? {
                complete(&mut connection, &task).await?;
                done.set(done.get() + 1);
                ended.set(Timestamp::now());
            }
        }
        anyhow::Ok(())
    };
    tokio::time::timeout(runs::PATIENCE, try_join_all((0..runs::CONNECTIONS).map(work))).await??;
    runs::check_all(server, &ids, State::Completed).await?;
    Ok(vec![figure("burst-worker", BURST as f64 / ended.get().duration_since(due).as_secs_f64(), "wakes/s")])
}

/// Returns at the moment when the runs fall due. The last of them is the last to wake.
async fn park_burst(server: &Server, workflow: &str) -> Result<(Vec<String>, Timestamp)> {
    let due = runs::moment_after_parking(server, BURST, 1.5).await?;
    let mut ids = runs::start_all(server, workflow, BURST - 1, |_| due).await?;
    ids.push(server.contender.start(&mut server.connect().await?, workflow, BURST, due).await?);
    runs::arrival(server, &ids, State::Waiting).await?;
    tokio::time::sleep(runs::time_until(due)?.saturating_sub(Duration::from_millis(2))).await;
    Ok((ids, due))
}

/// As much of a task as a worker needs.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Task {
    workflow_instance_id: String,
    task_id: String,
    pub input_data: Input,
}

#[derive(Deserialize)]
pub struct Input {
    pub due: Option<i64>,
}

pub async fn poll(connection: &mut Connection, count: usize) -> Result<Vec<Task>> {
    Ok(serde_json::from_str(
        connection.send("GET", &format!("/tasks/poll/batch/work?count={count}&timeout=500"), "").await?,
    )?)
}

pub async fn complete(connection: &mut Connection, task: &Task) -> Result<()> {
    let (run, task) = (&task.workflow_instance_id, &task.task_id);
    let result = format!(r#"{{"workflowInstanceId":"{run}","taskId":"{task}","status":"COMPLETED"}}"#);
    connection.send("POST", "/tasks", &result).await.map(drop)
}
