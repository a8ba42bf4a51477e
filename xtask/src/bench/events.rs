//! Events among a large number of waits, and the list and the forecast of those waits.

use std::cell::Cell;
use std::time::{Duration, Instant};

use anyhow::Result;
use jiff::Timestamp;
use serde_json::json;

use super::contender::State;
use super::report::{Figure, figure, percentile};
use super::runs;
use super::server::Server;

const SAMPLES: usize = 2_000;
const CROWD: usize = 100_000;
const MONTH: Duration = Duration::from_secs(30 * 86_400);

/// Each run waits for its own key, with a deadline somewhere in the next 30 days.
pub async fn among_many(server: &Server, parked: usize) -> Result<Vec<Figure>> {
    let (first, begun) = (Timestamp::now() + runs::HOUR, Instant::now());
    let deadline = |number: usize| first + MONTH.mul_f64(0.99 * number as f64 / parked as f64);
    let ids = runs::start_all(server, "keyed", parked, deadline).await?;
    let mut figures =
        vec![figure("park for an event", parked as f64 / begun.elapsed().as_secs_f64(), "runs/s")];

    let (mut connection, mut times) = (server.connect().await?, [Vec::new(), Vec::new()]);
    let mut numbers: Vec<_> = (0..parked).collect();
    fastrand::Rng::with_seed(7).shuffle(&mut numbers);
    numbers.truncate(SAMPLES * 2);
    for (turn, &number) in numbers.iter().enumerate() {
        let (path, body) = match turn % 2 {
            0 => ("/events".to_owned(), json!({ "name": "paid", "key": number })),
            _ => (format!("/tasks/{}/COMPLETED/signal", ids[number]), json!({})),
        };
        let begun = Instant::now();
        connection.send("POST", &path, &body.to_string()).await?;
        times[turn % 2].push(runs::ms_since(begun));
    }
    runs::check_all(
        server,
        &numbers.iter().map(|number| ids[*number].clone()).collect::<Vec<_>>(),
        State::Completed,
    )
    .await?;
    figures.push(figure("event by key, p50", percentile(&mut times[0], 50), "ms"));
    figures.push(figure("signal by id, p50", percentile(&mut times[1], 50), "ms"));

    // One more run has shown that the server was ready.
    let left = parked + 1 - numbers.len();
    figures.push(figure(
        "page of waits",
        runs::timed_ms(&mut connection, "/waits", |page| runs::parse(page)["results"][99].is_object())
            .await?,
        "ms",
    ));
    let forecast =
        runs::timed_ms(&mut connection, "/waits/forecast", |forecast| runs::parse(forecast)["total"] == left)
            .await?;
    figures.push(figure("30-day forecast", forecast, "ms"));
    Ok(figures)
}

/// One event ends every wait, while runs are started one at a time.
pub async fn broadcast(server: &Server) -> Result<Vec<Figure>> {
    let ids = runs::start_all(server, "crowd", CROWD, |_| Timestamp::UNIX_EPOCH).await?;
    let (is_over, begun) = (Cell::new(false), Timestamp::now());
    let drain = async {
        server.connect().await?.send("POST", "/events", r#"{"name": "doors"}"#).await?;
        let mut connection = server.connect().await?;
        while connection.get("/workflow/search?size=0&query=status=COMPLETED").await?["totalHits"] != CROWD {
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
        is_over.set(true);
        anyhow::Ok(Timestamp::now().duration_since(begun))
    };
    let (took, bystander) = tokio::try_join!(drain, runs::bystander_p99_ms(server, &is_over))?;
    runs::check_all(server, &ids.into_iter().step_by(10).collect::<Vec<_>>(), State::Completed).await?;
    Ok(vec![
        figure("broadcast", CROWD as f64 / took.as_secs_f64(), "wakes/s"),
        figure("broadcast: other requests, p99", bystander, "ms"),
    ])
}
