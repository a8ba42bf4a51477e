//! The benchmark's workflows on Restate's Rust SDK. The one argument is the port.

use std::time::Duration;

use jiff::Timestamp;
use restate_sdk::prelude::*;

/// A run holds its handler until it has been inactive for this long. Parking is fastest with no such time.
const BRIEF_INACTIVITY: Duration = Duration::from_millis(100);

#[derive(serde::Deserialize)]
struct Input {
    until: Timestamp,
}

struct Park;

#[workflow(name = "park")]
impl Park {
    #[handler]
    async fn run(&self, context: WorkflowContext<'_>, _input: Json<Input>) -> Result<(), TerminalError> {
        context.sleep(Duration::from_secs(3600)).await
    }
}

struct Until;

#[workflow(name = "until")]
impl Until {
    /// Gives how many milliseconds late it woke.
    #[handler]
    async fn run(&self, context: WorkflowContext<'_>, input: Json<Input>) -> Result<f64, TerminalError> {
        let due = input.into_inner().until;
        context.sleep(due.duration_since(Timestamp::now()).try_into().unwrap_or_default()).await?;
        Ok(Timestamp::now().duration_since(due).as_millis_f64())
    }
}

struct Signal;

#[workflow(name = "signal")]
impl Signal {
    #[handler]
    async fn run(&self, context: WorkflowContext<'_>, _input: Json<Input>) -> Result<bool, TerminalError> {
        let (id, answer) = context.awakeable();
        context.set("awakeable", id);
        answer.await
    }

    #[handler]
    async fn awakeable(&self, context: SharedWorkflowContext<'_>) -> Result<String, TerminalError> {
        Ok(context.get("awakeable").await?.unwrap_or_default())
    }
}

/// What a bare delayed send calls.
struct Bare;

#[service(name = "bare")]
impl Bare {
    #[handler]
    async fn run(&self, _context: Context<'_>, _input: Json<Input>) -> Result<(), TerminalError> {
        Ok(())
    }
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let port: u16 = std::env::args().nth(1).unwrap_or_default().parse()?;
    let socket = tokio::net::TcpSocket::new_v4()?;
    // Accepted connections inherit it.
    socket.set_nodelay(true)?;
    socket.bind(([127, 0, 0, 1], port).into())?;
    let parks_after = |time| ServiceOptions::new().inactivity_timeout(time);
    let endpoint = Endpoint::builder()
        .bind(Park.into_service_definition().options(parks_after(Duration::ZERO)))
        .bind(Until.into_service_definition().options(parks_after(BRIEF_INACTIVITY)))
        .bind(Signal.into_service_definition().options(parks_after(BRIEF_INACTIVITY)))
        .bind(Bare);
    HttpServer::new(endpoint.build()).serve(socket.listen(1024)?).await;
    Ok(())
}
