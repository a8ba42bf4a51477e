//! The runs that the workloads start, and how they are started and checked.

use std::cell::Cell;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use futures_util::future::try_join_all;
use jiff::Timestamp;
use serde_json::{Value, json};

use super::connection::Connection;
use super::contender::State;
use super::report::percentile;
use super::server::Server;

pub const CONNECTIONS: usize = 64;
pub const HOUR: Duration = Duration::from_secs(3600);
pub const PATIENCE: Duration = Duration::from_secs(180);
const INPUT_BYTES: usize = 200;

/// Asking about every run would slow the engine. These tell when it has finished, and all are checked afterwards.
const LAST_RUNS: usize = 16;
const OTHER_RUNS: usize = 200;

pub fn definitions() -> Value {
    let wait = |inputs| json!({ "name": "wait", "taskReferenceName": "wait", "type": "WAIT", "inputParameters": inputs });
    let until = wait(json!({ "until": "${workflow.input.until}" }));
    let work = json!({ "name": "work", "taskReferenceName": "work", "inputParameters": { "due": "${wait.wait.wakeAt}" } });
    json!([
        { "name": "park", "tasks": [wait(json!({ "duration": "1 hour" }))] },
        { "name": "until", "tasks": [until] },
        { "name": "until_then_work", "tasks": [until, work] },
        { "name": "soon", "tasks": [wait(json!({ "duration": "2s" }))] },
        { "name": "keyed", "tasks": [wait(json!({ "until": "${workflow.input.until}", "forEvent": { "name": "paid", "key": "${workflow.input.order}" } }))] },
        { "name": "crowd", "tasks": [wait(json!({ "forEvent": { "name": "doors" } }))] },
        { "name": "signal", "tasks": [wait(json!({}))] },
    ])
}

/// An input of the same size whatever is in it.
pub fn input(number: usize, until: Timestamp) -> String {
    let start = format!(r#"{{"order":{number},"until":"{until:.3}","note":""#);
    format!("{start:x<width$}\"}}", width = INPUT_BYTES - 2)
}

/// Calls `act` for each number below `count`, from every connection at once, and gives the results in order.
pub async fn for_each<T>(
    server: &Server,
    count: usize,
    act: impl AsyncFn(&mut Connection, usize) -> Result<T>,
) -> Result<Vec<T>> {
    for_as_long_as(server, |number| number < count, act).await
}

async fn for_as_long_as<T>(
    server: &Server,
    goes_on: impl Fn(usize) -> bool,
    act: impl AsyncFn(&mut Connection, usize) -> Result<T>,
) -> Result<Vec<T>> {
    let next = Cell::new(0);
    let work = async |_| {
        let (mut connection, mut results) = (server.connect().await?, Vec::new());
        while goes_on(next.get()) {
            let number = next.replace(next.get() + 1);
            results.push((number, act(&mut connection, number).await?));
        }
        anyhow::Ok(results)
    };
    let mut results: Vec<_> = try_join_all((0..CONNECTIONS).map(work)).await?.into_iter().flatten().collect();
    results.sort_unstable_by_key(|(number, _)| *number);
    Ok(results.into_iter().map(|(_, result)| result).collect())
}

pub async fn start_all(
    server: &Server,
    workflow: &str,
    count: usize,
    until: impl Fn(usize) -> Timestamp,
) -> Result<Vec<String>> {
    let start = async |connection: &mut Connection, number| {
        server.contender.start(connection, workflow, number, until(number)).await
    };
    for_each(server, count, start).await
}

/// Starts a run that waits for an hour.
pub async fn park(server: &Server, connection: &mut Connection) -> Result<String> {
    server.contender.start(connection, "park", 0, Timestamp::UNIX_EPOCH).await
}

/// Starts runs for this long, and gives them with how many were parked each second.
pub async fn park_for(server: &Server, time: Duration) -> Result<(Vec<String>, f64)> {
    let begun = Timestamp::now();
    let goes_on = |_| Timestamp::now() < begun + time;
    let ids = for_as_long_as(server, goes_on, async |connection, _| park(server, connection).await).await?;
    let took = arrival(server, &ids, State::Waiting).await?.duration_since(begun);
    // Parking is sustained work, so what Fermata has put off counts too.
    let put_off_ms = if server.contender.is_peer() { 0.0 } else { first_search_ms(server).await? };
    let rate = ids.len() as f64 / (took.as_secs_f64() + put_off_ms / 1000.0);
    Ok((ids, rate))
}

/// A search waits for the listings that commits have put off.
pub async fn first_search_ms(server: &Server) -> Result<f64> {
    let (mut connection, begun) = (server.connect().await?, Instant::now());
    connection.get("/workflow/search?size=1").await.map(|_| ms_since(begun))
}

/// Gives the time by which these runs had reached a state.
pub async fn arrival(server: &Server, ids: &[String], state: State) -> Result<Timestamp> {
    let (others, last) = ids.split_at(ids.len().saturating_sub(LAST_RUNS));
    let sample: Vec<_> = others.iter().step_by(1 + others.len() / OTHER_RUNS).chain(last).cloned().collect();
    wait_for(server, &mut server.connect().await?, &sample, state).await
}

/// Fails unless every run is in a state or, on a peer, still gets there.
pub async fn check_all(server: &Server, ids: &[String], state: State) -> Result<()> {
    let (chunks, contender): (Vec<_>, _) = (ids.chunks(500).collect(), server.contender);
    let check = async |connection: &mut Connection, number: usize| {
        if contender.is_peer() {
            return wait_for(server, connection, chunks[number], state).await.map(drop);
        }
        ensure!(contender.are_all(connection, chunks[number], state).await?, "not every run is {state:?}");
        Ok(())
    };
    for_each(server, chunks.len(), check).await.map(drop)
}

async fn wait_for(
    server: &Server,
    connection: &mut Connection,
    ids: &[String],
    state: State,
) -> Result<Timestamp> {
    let begun = Instant::now();
    loop {
        let asked = Timestamp::now();
        if server.contender.are_all(connection, ids, state).await? {
            return Ok(asked);
        }
        ensure!(begun.elapsed() < PATIENCE, "some runs never got to be {state:?}");
        pause_since(begun).await;
    }
}

/// Between two looks: short enough to add little to the time, and long enough to take little from the server.
pub async fn pause_since(begun: Instant) {
    tokio::time::sleep(begun.elapsed() / 50).await;
}

/// A whole millisecond by which `count` runs will have been parked, judged by parking a sample.
pub async fn moment_after_parking(server: &Server, count: usize, slack: f64) -> Result<Timestamp> {
    let (_, rate) =
        park_for(server, Duration::from_secs(if server.contender.is_peer() { 3 } else { 1 })).await?;
    in_whole_ms(Duration::from_secs_f64(1.0 + slack * count as f64 / rate))
}

pub fn in_whole_ms(time: Duration) -> Result<Timestamp> {
    Ok(Timestamp::from_millisecond((Timestamp::now() + time).as_millisecond())?)
}

/// Starts runs one at a time until something else is over, and gives the 99th percentile of how long that took.
pub async fn bystander_p99_ms(server: &Server, is_over: &Cell<bool>) -> Result<f64> {
    let (mut connection, mut times_ms) = (server.connect().await?, Vec::new());
    while times_ms.is_empty() || !is_over.get() {
        let begun = Instant::now();
        park(server, &mut connection).await?;
        times_ms.push(ms_since(begun));
    }
    Ok(percentile(&mut times_ms, 99))
}

/// The median time of a request that one client makes `count` times.
pub async fn p50_ms(
    server: &Server,
    count: usize,
    act: impl AsyncFn(&mut Connection, usize) -> Result<()>,
) -> Result<f64> {
    let (mut connection, mut times) = (server.connect().await?, Vec::new());
    for number in 0..count {
        let begun = Instant::now();
        act(&mut connection, number).await?;
        times.push(ms_since(begun));
    }
    Ok(percentile(&mut times, 50))
}

/// The median time of starting a run, one at a time.
pub async fn start_p50_ms(server: &Server) -> Result<f64> {
    p50_ms(server, 2_000, async |connection, _| park(server, connection).await.map(drop)).await
}

/// The median time of a few reads, each of which must be right.
pub async fn timed_ms(
    connection: &mut Connection,
    path: &str,
    is_right: impl Fn(&str) -> bool,
) -> Result<f64> {
    let mut times = Vec::new();
    for _ in 0..5 {
        let begun = Instant::now();
        let reply = connection.send("GET", path, "").await?;
        times.push(ms_since(begun));
        ensure!(is_right(reply), "{path} gave {reply:.300}");
    }
    Ok(percentile(&mut times, 50))
}

pub fn ms_since(begun: Instant) -> f64 {
    begun.elapsed().as_secs_f64() * 1000.0
}

pub fn time_until(moment: Timestamp) -> Result<Duration> {
    let left = Duration::try_from(moment.duration_since(Timestamp::now()));
    left.map_err(|_| anyhow::anyhow!("parking took longer than was allowed for, so the round does not count"))
}

pub fn parse(reply: &str) -> Value {
    serde_json::from_str(reply).unwrap_or_default()
}
