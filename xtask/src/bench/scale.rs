//! What a large number of parked runs costs.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use jiff::Timestamp;

use super::contender::{Contender, State};
use super::report::{Figure, figure, percentile};
use super::server::Server;
use super::{latency, runs};

/// For whatever an engine tidies once the load is over.
const SETTLING: Duration = Duration::from_secs(5);
const IDLE: Duration = Duration::from_secs(3);

/// The first may have to read the program from disk again, the more so the longer the parking took.
const RESTARTS: usize = 5;

pub async fn at_rest(server: &mut Server, parked: usize) -> Result<Vec<Figure>> {
    // The peers take longer to park, and have less to hold and to recover for it.
    let parked = match server.contender {
        Contender::Restate => parked.min(100_000),
        Contender::Dbos => parked.min(10_000),
        _ => parked,
    };
    let ids = runs::start_all(server, "park", parked, |_| Timestamp::UNIX_EPOCH).await?;
    runs::arrival(server, &ids, State::Waiting).await?;
    tokio::time::sleep(SETTLING).await;
    let before = server.processor_time()?;
    tokio::time::sleep(IDLE).await;
    let idle = server.processor_time()?.saturating_sub(before).div_duration_f64(IDLE);
    let (memory, disk) = (server.peak_memory_mib()?, server.disk_bytes()?);

    let mut restarts_ms = Vec::new();
    for _ in 0..RESTARTS {
        let begun = Instant::now();
        server.kill();
        server.start_again()?;
        server.first_run().await?;
        restarts_ms.push(runs::ms_since(begun));
        tokio::time::sleep(IDLE).await;
    }
    runs::check_all(server, &ids.into_iter().rev().step_by(100).collect::<Vec<_>>(), State::Waiting).await?;
    let mut figures = vec![
        figure("runs parked", parked as f64, "runs"),
        figure("memory, at its peak", memory, "MiB"),
        figure("disk, for each run", disk as f64 / parked as f64, "bytes"),
        figure("idle", idle * 100.0, "% core"),
        figure("restart, the first", restarts_ms[0], "ms"),
        figure("restart", percentile(&mut restarts_ms, 50), "ms"),
    ];
    if !server.contender.is_peer() {
        figures.extend(latency::lateness(server, "lateness among them").await?);
    }
    Ok(figures)
}

/// A fifth of the runs, in no order, fall due while the server is down.
pub async fn scattered(server: &mut Server, parked: usize) -> Result<Vec<Figure>> {
    const SPREAD: Duration = Duration::from_secs(25);
    let first = runs::moment_after_parking(server, parked, 3.0).await?;
    let last = first + SPREAD / 5;
    let mut random = fastrand::Rng::with_seed(7);
    let moments: Vec<_> = (0..parked).map(|_| first + SPREAD.mul_f64(random.f64())).collect();
    let later = |moment: Timestamp| {
        if moment < last { moment } else { last + moment.duration_since(last) * 1000 + SPREAD * 100 }
    };
    let ids = runs::start_all(server, "until", parked, |number| later(moments[number])).await?;
    let marker = server.contender.start(&mut server.connect().await?, "until", parked, last).await?;
    server.kill();
    runs::time_until(first)?;
    tokio::time::sleep(runs::time_until(last)?).await;

    let begun = Timestamp::now();
    server.start_again()?;
    let took = runs::arrival(server, &[marker], State::Completed).await?.duration_since(begun);
    let search_ms = runs::first_search_ms(server).await?;
    let woken: Vec<_> =
        ids.into_iter().zip(moments).filter(|(_, moment)| *moment < last).map(|(id, _)| id).collect();
    ensure!(!woken.is_empty(), "too few runs were parked");
    runs::check_all(server, &woken, State::Completed).await?;
    Ok(vec![
        figure("scattered", woken.len() as f64 / took.as_secs_f64(), "wakes/s"),
        figure("scattered: the next search", search_ms, "ms"),
    ])
}
