//! How long single things take.

use std::cell::RefCell;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use futures_util::future::try_join_all;
use jiff::Timestamp;

use super::contender::State;
use super::report::{Figure, figure, percentile};
use super::runs;
use super::server::Server;
use super::throughput::{complete, poll};

const RUNS: usize = 2_000;
const WAIT: Duration = Duration::from_secs(2);

/// From each wait's moment until a worker has the next step, with 200 runs starting each second.
pub async fn lateness(server: &Server, name: &str) -> Result<Vec<Figure>> {
    let mut late_ms = Vec::new();
    if server.contender.is_peer() {
        let (ids, mut connection) = (start_steadily(server, "until").await?, server.connect().await?);
        tokio::time::sleep(WAIT).await;
        for id in ids {
            late_ms
                .push(server.contender.result(&mut connection, &id).await?.as_f64().context("no lateness")?);
        }
    } else {
        let both = async { tokio::try_join!(start_steadily(server, "until_then_work"), work(server)) };
        late_ms = tokio::time::timeout(runs::PATIENCE, both).await??.1;
        ensure!(percentile(&mut late_ms, 0) >= 0.0, "a wait ended early");
    }
    Ok(spread(name, late_ms))
}

async fn start_steadily(server: &Server, workflow: &str) -> Result<Vec<String>> {
    let (mut connection, mut ids) = (server.connect().await?, Vec::new());
    let mut beat = tokio::time::interval(Duration::from_millis(5));
    for number in 0..RUNS {
        beat.tick().await;
        ids.push(server.contender.start(&mut connection, workflow, number, runs::in_whole_ms(WAIT)?).await?);
    }
    Ok(ids)
}

/// Gives how late each task reached a worker.
async fn work(server: &Server) -> Result<Vec<f64>> {
    let late_ms = RefCell::new(Vec::new());
    let work = async |_| {
        let mut connection = server.connect().await?;
        while late_ms.borrow().len() < RUNS {
            for task in poll(&mut connection, 1).await? {
                let due =
                    Timestamp::from_millisecond(task.input_data.due.context("the task has no moment")?)?;
                late_ms.borrow_mut().push(Timestamp::now().duration_since(due).as_millis_f64());
                complete(&mut connection, &task).await?;
            }
        }
        anyhow::Ok(())
    };
    try_join_all((0..8).map(work)).await?;
    Ok(late_ms.take())
}

/// Signals a parked run and gets its result, one at a time.
pub async fn signal(server: &Server) -> Result<Vec<Figure>> {
    let (ids, contender) =
        (runs::start_all(server, "signal", RUNS, |_| Timestamp::UNIX_EPOCH).await?, server.contender);
    runs::check_all(server, &ids, State::Waiting).await?;
    let paths = runs::for_each(server, RUNS, async |connection, it| {
        contender.signal_path(connection, &ids[it]).await
    });
    let (paths, mut connection, mut times_ms) = (paths.await?, server.connect().await?, Vec::new());
    for (id, path) in ids.iter().zip(paths) {
        let begun = Instant::now();
        let result = contender.signal(&mut connection, id, &path).await?;
        times_ms.push(runs::ms_since(begun));
        ensure!(result["approved"] == true, "the signal's run gave {result}");
    }
    Ok(spread("signal", times_ms))
}

fn spread(name: &str, mut times_ms: Vec<f64>) -> Vec<Figure> {
    [50, 99].map(|rank| figure(format!("{name}, p{rank}"), percentile(&mut times_ms, rank), "ms")).into()
}
