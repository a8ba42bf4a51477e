//! `fermata serve`.

use std::net::{SocketAddr, ToSocketAddrs};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Context, Result, anyhow, bail, ensure};
use fermata_api::Exposure;
use fermata_core::Secrets;
use fermata_core::json::Map;
use fermata_engine::{AddressRule, Allowed, Brokers, Definitions, Engine, Key, Nats, Options};
use fermata_store::{Clock, Store};
use fermata_time::{Moment, Place, Zone, parse_until};
use tokio::net::{TcpListener, TcpSocket};
use tokio::sync::oneshot;
use tracing::{Level, info};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;
use url::Url;

use crate::check::SettingsFlags;
use crate::definitions::{Checked, summary};
use crate::open_files::FileBudget;
use crate::store::StoreFlag;

/// How long requests that are under way get to finish at shutdown.
const DRAIN: Duration = Duration::from_secs(5);

/// How long tasks get to drop the store at exit. One that is blocked on the store never does.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(2);

/// Thousands of workers may reconnect at once after a restart.
const BACKLOG: u32 = 4096;

/// Run the server
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  fermata serve --load examples\n  fermata serve --store trial.db --virtual-clock 2027-01-04T09:00:00Z"
)]
pub struct Serve {
    /// The address to listen on. Any but a loopback one needs an API key in the store
    #[arg(long, env = "FERMATA_LISTEN", value_name = "ADDRESS", default_value = "127.0.0.1:8080", value_parser = parse_listen)]
    listen: SocketAddr,

    #[command(flatten)]
    store: StoreFlag,
    /// Save the definitions in this directory or file at start, except those that are unchanged since they were last loaded
    #[arg(long, env = "FERMATA_LOAD", value_name = "DIR")]
    load: Vec<PathBuf>,

    /// Stand still at this moment until POST /api/clock/advance moves the time
    #[arg(long, env = "FERMATA_VIRTUAL_CLOCK", value_name = "MOMENT", value_parser = parse_moment)]
    virtual_clock: Option<Moment>,

    #[command(flatten)]
    settings: SettingsFlags,

    /// Let HTTP tasks call these hosts, addresses or ranges, although they are link-local or this server's own
    #[arg(long, env = "FERMATA_HTTP_ALLOW", value_name = "HOST", value_delimiter = ',')]
    http_allow: Vec<Allowed>,

    /// The address at which people reach this server, for resume links [default: the one it listens on]
    #[arg(long, env = "FERMATA_PUBLIC_URL", value_name = "URL", value_parser = parse_public_url)]
    public_url: Option<Url>,

    /// A NATS server with JetStream, for events named nats:<subject>
    #[arg(long, env = "FERMATA_NATS", hide_env_values = true, value_name = "URL")]
    nats: Option<String>,
    /// Remove runs this long after they have ended [default: keep them]
    #[arg(long, env = "FERMATA_RETAIN", value_name = "DURATION", value_parser = fermata_time::parse_retention)]
    retain: Option<Duration>,
    /// How long a graceful stop lets HTTP calls and scripts finish
    #[arg(long, env = "FERMATA_SHUTDOWN_TIMEOUT", value_name = "DURATION", default_value = "25s", value_parser = fermata_time::parse_duration)]
    shutdown_timeout: Duration,
    /// How the log on stderr is written
    #[arg(long, env = "FERMATA_LOG_FORMAT", value_name = "FORMAT", default_value = "text")]
    log_format: LogFormat,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum LogFormat {
    Text,
    Json,
}

impl Serve {
    pub fn run(self) -> Result<()> {
        start_log(self.log_format);
        let settings = self.settings.to_change()?;
        let clock = self.virtual_clock.map_or(Clock::Real, Clock::Virtual);
        let store = fermata_engine::open_and_migrate(&self.store.location()?, clock, &crate::host()?)?;
        ensure!(
            !self.is_on_network() || !Key::all(&mut *store.reader()?)?.is_empty(),
            "the store has no API keys, so anyone who could reach {} would control the server; make one with `fermata keys create NAME --role admin`, or listen on 127.0.0.1:{}",
            self.listen,
            self.listen.port()
        );
        let runtime = tokio::runtime::Runtime::new()?;
        let served = runtime.block_on(self.serve(Arc::clone(&store), settings));
        // A script that is still running must not keep the process.
        runtime.shutdown_background();
        close_store(store);
        served
    }

    fn is_on_network(&self) -> bool {
        !self.listen.ip().to_canonical().is_loopback()
    }

    async fn serve(self, store: Arc<dyn Store>, settings: Map) -> Result<()> {
        let stop_requested = stop_signal()?;
        let listener = bind(self.listen)
            .with_context(|| format!("cannot listen on {}; choose another --listen", self.listen))?;
        let (address, is_on_network) = (listener.local_addr()?, self.is_on_network());
        let variables = std::env::vars_os()
            .filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok()));
        let mut brokers = Brokers::default();
        if let Some(url) = &self.nats {
            brokers.0.push(Arc::new(Nats::connect(url).await.map_err(|cause| anyhow!("--nats: {cause}"))?));
        }
        if address.ip().is_unspecified() && self.public_url.is_none() {
            tracing::warn!(
                "resume links will lead nowhere until --public-url says where this server is reached"
            );
        }
        let base = self.public_url.as_ref().map_or_else(|| format!("http://{address}"), Url::to_string);
        let public_host = self.public_url.as_ref().and_then(Url::host_str).map(str::to_owned);
        let files = FileBudget::allocate()?;
        let options = Options {
            max_sockets: files.outbound_sockets,
            brokers,
            link_base: format!("{}{}", base.trim_end_matches('/'), fermata_api::LINK_PATH),
            addresses: AddressRule { own_listener: address, allowed: self.http_allow },
            secrets: Secrets::from_variables(variables),
            host: crate::host()?,
        };
        let engine = Engine::start(store, options).await?;
        engine.apply_setting_flags(settings).await?;
        if !self.load.is_empty() {
            load(&engine, &self.load).await?;
        }
        if engine.is_clock_virtual() {
            let now = engine.now().await?;
            info!("the virtual clock shows {now}");
        }
        info!("listening on http://{address}");

        let (stop_accepting, stopped_accepting) = oneshot::channel::<()>();
        let endpoints = fermata_api::endpoints().into_iter().chain(fermata_console::endpoints()).collect();
        let exposure = Exposure { is_on_network, public_host, most_connections: files.inbound_connections };
        let mut server =
            tokio::spawn(fermata_api::serve(listener, engine.clone(), endpoints, exposure, async {
                _ = stopped_accepting.await
            }));
        let retaining = self.retain.map(|retention| tokio::spawn(engine.clone().retain_for(retention)));
        tokio::select! {
            () = stop_requested => {}
            () = engine.stopped() => bail!("the engine has stopped; all that was acknowledged is in the store, so start it again"),
            ended = &mut server => return Ok(ended?),
        }
        info!("shutting down");
        let deadline = Instant::now() + self.shutdown_timeout;
        drop(stop_accepting);
        // The store is only closed, and its log folded in, once nothing holds the engine.
        if let Some(retaining) = retaining {
            retaining.abort();
            _ = retaining.await;
        }
        engine.drain();
        _ = tokio::time::timeout(DRAIN, server).await;
        engine.stop(deadline).await;
        Ok(())
    }
}

/// Closes the store on this thread, once the runtime's tasks have dropped it. Closing it checkpoints SQLite's log, which
/// the end of the process would cut short on any other thread.
fn close_store(store: Arc<dyn Store>) {
    let deadline = std::time::Instant::now() + CLOSE_TIMEOUT;
    while Arc::strong_count(&store) > 1 && std::time::Instant::now() < deadline {
        std::thread::sleep(Duration::from_millis(1));
    }
}

fn start_log(format: LogFormat) {
    let lines = tracing_subscriber::fmt::layer()
        .with_writer(std::io::stderr)
        .with_target(false)
        .log_internal_errors(false);
    let lines = match format {
        LogFormat::Text => lines.boxed(),
        LogFormat::Json => lines.json().flatten_event(true).boxed(),
    };
    tracing_subscriber::registry()
        .with(lines)
        .with(Targets::new().with_default(Level::INFO).with_target("async_nats", Level::WARN))
        .init();
    // A panic's own message may quote a user's data.
    std::panic::set_hook(Box::new(|panic| {
        tracing::error!(
            at = panic.location().map(ToString::to_string),
            "a fault in Fermata; please report it"
        )
    }));
}

async fn load(engine: &Engine, paths: &[PathBuf]) -> Result<()> {
    let (settings, earlier_digests) = (engine.settings().await?, engine.get_loaded_digests().await?);
    let mut checked = Checked::read_changed(paths, &settings, engine.calendars().await?, earlier_digests)?;
    let digests = std::mem::take(&mut checked.digests);
    let definitions = checked.or_refuse("--load found faults, so it saved nothing")?;
    if digests.is_empty() {
        info!("--load found nothing that has changed since it was last loaded");
        return Ok(());
    }
    let loaded = summary(&definitions);
    let Definitions { workflows, task_defs, calendars } = definitions;
    for calendar in calendars {
        engine.save_calendar(calendar).await?;
    }
    if !task_defs.is_empty() {
        engine.save_task_defs(task_defs.into_values().collect()).await?;
    }
    if !workflows.is_empty() {
        engine.save_workflows(workflows).await?;
    }
    // Last, so that a start which is interrupted saves them again.
    engine.record_loaded_digests(digests).await?;
    info!("loaded {loaded}");
    Ok(())
}

fn bind(address: SocketAddr) -> std::io::Result<TcpListener> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.set_reuseaddr(cfg!(unix))?;
    socket.bind(address)?;
    socket.listen(BACKLOG)
}

/// Listens from now on, so that a signal during start-up is not missed.
#[cfg(unix)]
pub fn stop_signal() -> Result<impl Future<Output = ()>> {
    use tokio::signal::unix::{SignalKind, signal};
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    })
}

#[cfg(not(unix))]
pub fn stop_signal() -> Result<impl Future<Output = ()>> {
    Ok(async { _ = tokio::signal::ctrl_c().await })
}

fn parse_listen(text: &str) -> Result<SocketAddr> {
    let addresses = text.to_socket_addrs().context("write an address and a port, such as 127.0.0.1:8080")?;
    addresses.min().context("it resolves to no address")
}

fn parse_public_url(text: &str) -> Result<Url> {
    let is_plain =
        |url: &Url| matches!(url.scheme(), "http" | "https") && url.query().or(url.fragment()).is_none();
    Url::parse(text)
        .ok()
        .filter(is_plain)
        .context("write an address with no query, such as https://flows.example.com")
}

fn parse_moment(text: &str) -> Result<Moment> {
    Ok(parse_until(text, Place::new(&Zone::default(), SystemTime::now().into()))?.moment)
}
