//! Large runs through the API and the console. Each is tried at several sizes, to show what grows faster than its work.

use std::cell::Cell;
use std::net::SocketAddr;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use futures_util::future::try_join_all;
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpSocket;

use super::connection::Connection;
use super::contender::State;
use super::report::{Figure, figure};
use super::runs;
use super::server::Server;
use super::shapes::{self, Shape};
use super::throughput::{complete, poll};

const SLOW_REPLY: Duration = Duration::from_millis(200);
const WORKERS: usize = 16;

/// A name, the sizes to try, and the run of a size.
pub type Trial<'a> = (&'a str, &'a [usize], &'a dyn Fn(usize) -> Shape);

pub async fn all(server: &Server) -> Result<Vec<Figure>> {
    let slow = slow_service()?;
    let trials: [Trial<'_>; _] = [
        ("payload, kB", &[100, 1_000, 9_000], &shapes::payload),
        ("worker steps in a row", &[100, 1_000, 5_000], &shapes::steps_in_a_row),
        ("fork of worker steps", &[500, 5_000, 10_000], &shapes::fork_of_steps),
        ("fork of 200 ms HTTP calls", &[500, 5_000], &|size| shapes::fork_of_calls(size, slow)),
        ("loop of 1 ms waits", &[1_000, 10_000], &shapes::loop_of_waits),
        ("loop of waits for events", &[1_000, 10_000], &shapes::loop_of_events),
        ("loop over a list", &[1_000, 10_000, 90_000], &shapes::loop_over_numbers),
        ("loop of worker steps over a list", &[1_000, 10_000], &shapes::loop_over_records),
        ("loop of scripts", &[1_000, 10_000], &shapes::loop_of_scripts),
        ("sub-workflows deep", &[3, 30], &shapes::sub_workflows),
    ];
    let mut figures = Vec::new();
    for (name, sizes, shape) in trials {
        for &size in sizes {
            figures.extend(run_one(server, &format!("{name}: {size}"), shape(size)).await?);
        }
    }
    for count in [1_000, 10_000] {
        figures.push(figure(
            format!("held synchronous calls: {count}"),
            held_calls(server, count).await?,
            "ms",
        ));
    }
    figures.push(figure("one client, a start, p50", runs::start_p50_ms(server).await?, "ms"));
    figures.push(figure("memory after all that", server.peak_memory_mib()?, "MiB"));
    Ok(figures)
}

pub async fn save(server: &Server, tasks: Value) -> Result<()> {
    let definitions = json!([{ "name": "wide", "tasks": tasks }]).to_string();
    server.connect().await?.send("PUT", "/metadata/workflow", &definitions).await.map(drop)
}

/// Does workers' tasks until `run` is over.
pub async fn with_workers<T>(server: &Server, run: impl Future<Output = Result<T>>) -> Result<T> {
    let is_over = Cell::new(false);
    let work = async |_| {
        let mut connection = server.connect().await?;
        while !is_over.get() {
            for task in poll(&mut connection, 10).await? {
                complete(&mut connection, &task).await?;
            }
        }
        anyhow::Ok(())
    };
    let run = async { run.await.inspect(|_| is_over.set(true)) };
    Ok(tokio::try_join!(run, try_join_all((0..WORKERS).map(work)))?.0)
}

/// Times a run from start to end, then reading all of it, then its page in the console.
async fn run_one(server: &Server, name: &str, (tasks, input): Shape) -> Result<Vec<Figure>> {
    save(server, tasks).await?;
    let (mut connection, input) = (server.connect().await?, input.to_string());
    let run = async {
        let begun = Instant::now();
        let id = connection.send("POST", "/workflow/wide", &input).await?.to_owned();
        runs::arrival(server, std::slice::from_ref(&id), State::Completed).await?;
        Ok((id, runs::ms_since(begun)))
    };
    let (id, took) = with_workers(server, run).await?;
    let read = runs::timed_ms(&mut connection, &format!("/workflow/{id}"), |run| run.contains(&id)).await?;
    let mut console = Connection::open(server.address, "").await?;
    let page = runs::timed_ms(&mut console, &format!("/runs/{id}"), |page| page.contains(&id)).await?;
    Ok(vec![
        figure(name, took, "ms"),
        figure(format!("{name}, read"), read, "ms"),
        figure(format!("{name}, page"), page, "ms"),
    ])
}

/// Each call has a connection of its own, and is held while its run waits for 2 s. Gives what all that adds.
async fn held_calls(server: &Server, count: usize) -> Result<f64> {
    let mut connections = Vec::new();
    for _ in 0..count {
        connections.push(server.connect().await?);
    }
    let call = async |connection: &mut Connection| {
        let path = "/workflow/execute/soon/1?waitForSeconds=60&waitUntilTaskRef=none";
        let reply = connection.post(path, r#"{"name": "soon"}"#).await?;
        ensure!(reply["status"] == "COMPLETED", "a held call gave {reply}");
        Ok(())
    };
    let begun = Instant::now();
    try_join_all(connections.iter_mut().map(call)).await?;
    Ok(runs::ms_since(begun) - 2_000.0)
}

fn slow_service() -> Result<SocketAddr> {
    let socket = TcpSocket::new_v4()?;
    socket.bind(([127, 0, 0, 1], 0).into())?;
    let listener = socket.listen(1024)?;
    let address = listener.local_addr()?;
    tokio::spawn(async move {
        while let Ok((mut stream, _)) = listener.accept().await {
            tokio::spawn(async move {
                while stream.read(&mut [0; 1024]).await.is_ok_and(|bytes| bytes > 0) {
                    tokio::time::sleep(SLOW_REPLY).await;
                    _ = stream.write_all(b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\n{}").await;
                }
            });
        }
    });
    Ok(address)
}
