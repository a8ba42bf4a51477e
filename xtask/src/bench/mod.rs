//! The benchmark: the release binary with its default settings, driven over real HTTP.
//!
//! Each workload checks that the work was done before it reports a figure.

mod clients;
mod connection;
mod contender;
mod crowded;
mod events;
mod latency;
mod peers;
mod report;
mod runs;
mod scale;
mod search;
mod server;
mod shapes;
mod throughput;
mod wide;

use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::ValueEnum;

use self::contender::Contender;
use self::report::{Figure, Report};
use self::server::Server;
use crate::tools;

/// Measure the release binary, alone or beside other engines
#[derive(clap::Args)]
pub struct Bench {
    /// The workloads to run [default: all]
    workloads: Vec<Workload>,

    /// What to run them on
    #[arg(long, value_delimiter = ',', default_value = "sqlite")]
    on: Vec<Contender>,

    /// Run them on both stores and on every peer, in turn
    #[arg(long, conflicts_with = "on")]
    peers: bool,

    /// Each figure is the median of this many rounds
    #[arg(long, default_value_t = 3)]
    rounds: usize,

    /// How many runs `scale`, `scattered`, `search`, `events` and `worn` park
    #[arg(long, default_value_t = 1_000_000)]
    parked: usize,

    /// Print JSON instead of a table
    #[arg(long)]
    json: bool,

    /// Also draw how Fermata compares with the peers, as SVG
    #[arg(long, value_name = "FILE")]
    chart: Option<PathBuf>,
}

#[derive(Debug, Clone, Copy, ValueEnum)]
enum Workload {
    Park,
    Burst,
    BurstWorker,
    Lateness,
    Signal,
    /// Memory, disk, idle cost and restart
    #[value(aliases = ["memory", "restart", "disk"])]
    Scale,
    Scattered,
    /// Searches and the console's pages
    Search,
    /// Events by key among as many waits as --parked, and their list and forecast
    Events,
    /// One event that ends 100,000 waits
    Broadcast,
    /// Park and burst again, after as many wakes as --parked
    Worn,
    /// Large payloads, long workflows, wide forks and the like, each at several sizes
    Wide,
    /// Some of those, through the SDKs and the command line
    Clients,
    /// Small requests among thousands of definitions, queues and names
    Crowded,
}

impl Workload {
    fn runs_on(self, contender: Contender) -> bool {
        match self {
            Self::Park | Self::Burst => true,
            Self::Lateness | Self::Signal | Self::Scale => contender != Contender::RestateSend,
            _ => !contender.is_peer(),
        }
    }
}

impl Bench {
    pub fn run(self) -> Result<()> {
        let contenders = if self.peers { Contender::value_variants() } else { &self.on };
        if !peers::is_isolated() {
            tools::run(&mut tools::cargo("build --locked --release"))?;
            if contenders.iter().any(|contender| contender.is_peer()) {
                return peers::install().and_then(|()| peers::run_isolated());
            }
        }
        // One thread, to leave the server as much of the machine as possible.
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let workloads = if self.workloads.is_empty() { Workload::value_variants() } else { &self.workloads };
        let mut report = Report::default();
        for &workload in workloads {
            // Each round goes through them all, so that a slow minute of the machine's is shared.
            for &contender in contenders.repeat(self.rounds).iter().filter(|it| workload.runs_on(**it)) {
                let figures = runtime.block_on(self.measure(workload, contender));
                report.add(
                    contender,
                    figures.with_context(|| format!("{workload:?} on {}", contender.title()))?,
                );
            }
        }
        println!("{}", if self.json { format!("{:#}", report.to_json()) } else { report.to_table()? });
        self.chart.map_or(Ok(()), |path| Ok(std::fs::write(path, report.to_chart())?))
    }

    async fn measure(&self, workload: Workload, contender: Contender) -> Result<Vec<Figure>> {
        let mut server = Server::start(contender).await?;
        match workload {
            Workload::Park => throughput::park(&server).await,
            Workload::Burst => throughput::burst(&server).await,
            Workload::BurstWorker => throughput::burst_with_workers(&server).await,
            Workload::Lateness => latency::lateness(&server, "lateness").await,
            Workload::Signal => latency::signal(&server).await,
            Workload::Scale => scale::at_rest(&mut server, self.parked).await,
            Workload::Search => search::pages(&server, self.parked).await,
            Workload::Events => events::among_many(&server, self.parked).await,
            Workload::Broadcast => events::broadcast(&server).await,
            Workload::Worn => throughput::worn(&server, self.parked).await,
            Workload::Scattered => scale::scattered(&mut server, self.parked).await,
            Workload::Clients => clients::all(&server).await,
            Workload::Crowded => crowded::all(&server).await,
            Workload::Wide => wide::all(&server).await,
        }
    }
}
