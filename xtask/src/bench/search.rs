//! How long a page of search results, or of the console, takes among a large number of runs.

use std::time::Instant;

use anyhow::Result;
use jiff::Timestamp;

use super::connection::Connection;
use super::report::{Figure, figure};
use super::runs;
use super::server::Server;

const PAGE: usize = 100;

/// Of every ten runs, seven wait for an hour, two wait for a signal, and one has been terminated.
pub async fn pages(server: &Server, count: usize) -> Result<Vec<Figure>> {
    let start = async |connection: &mut Connection, number: usize| {
        let workflow = if number % 10 < 7 { "park" } else { "signal" };
        let target = format!("{workflow}?correlationId=order-{number}");
        let id = server.contender.start(connection, &target, number, Timestamp::UNIX_EPOCH).await?;
        if number % 10 == 9 {
            connection.send("DELETE", &format!("/workflow/{id}"), "").await?;
        }
        Ok(())
    };
    let begun = Instant::now();
    runs::for_each(server, count, start).await?;
    let halfway = (Timestamp::now() - begun.elapsed() / 2).as_millisecond();

    let runs = |query: &str| format!("/workflow/search?query={query}");
    let searches = [
        ("search, newest", runs(""), PAGE),
        ("search, by name and status", runs("workflowType=signal AND status=TERMINATED"), PAGE),
        ("search, by correlation id", runs(&format!("correlationId=order-{}", count / 3)), 1),
        ("search, by start time", runs(&format!("status=RUNNING AND startTime<{halfway}")), PAGE),
        ("search, sorted by end time", runs("&sort=endTime:DESC"), PAGE),
        ("search, sorted by status", runs("&sort=status:DESC"), PAGE),
        ("search, the 50th page", runs("workflowType=park&start=4900"), PAGE),
        ("search, tasks", "/tasks/search?query=taskType=WAIT AND status=IN_PROGRESS".to_owned(), PAGE),
        ("search, free text", runs(&format!("&freeText=order-{}", count - 1)), 1),
    ];
    let (mut connection, mut figures) = (server.connect().await?, Vec::new());
    for (name, path, expected) in searches {
        let path = format!("{path}&size={PAGE}").replace(' ', "%20").replace('<', "%3C");
        let is_right = |page: &str| runs::parse(page)["results"].as_array().map(Vec::len) == Some(expected);
        figures.push(figure(name, runs::timed_ms(&mut connection, &path, is_right).await?, "ms"));
    }
    figures.extend(console_pages(server).await?);
    Ok(figures)
}

async fn console_pages(server: &Server) -> Result<Vec<Figure>> {
    let run = format!("/runs/{}", runs::park(server, &mut server.connect().await?).await?);
    let pages = [
        ("waiting", "/"),
        ("waiting, by the hour", "/?span=hour"),
        ("waiting, by the day", "/?span=day"),
        ("runs", "/runs"),
        ("runs, filtered", "/runs?workflow=signal&state=TERMINATED"),
        ("a run", &run),
        ("workflows", "/workflows"),
        ("a workflow", "/workflow?name=park"),
        ("inbox", "/inbox"),
        ("schedules", "/schedules"),
        ("settings", "/settings"),
    ];
    let (mut connection, mut figures) = (Connection::open(server.address, "").await?, Vec::new());
    for (name, path) in pages {
        let time = runs::timed_ms(&mut connection, path, |page| page.ends_with("</html>")).await?;
        figures.push(figure(format!("console, {name}"), time, "ms"));
    }
    Ok(figures)
}
