//! The server under test: its process, its store, and what those take up.

use std::io::{BufRead, BufReader};
use std::net::SocketAddr;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use fermata_testbed::Postgres;
use jiff::Timestamp;
use tempfile::TempDir;

use super::connection::Connection;
use super::contender::Contender;
use super::{peers, runs};
use crate::tools;

pub struct Server {
    pub contender: Contender,
    pub address: SocketAddr,
    command: Command,
    process: Process,
    /// Restate's workflows run in a process of their own.
    _workflows: Option<Process>,
    folder: TempDir,
    database: Option<Postgres>,
}

/// Killed when it is dropped.
struct Process(Child);

impl Server {
    /// On a new store, and ready to run the benchmark's workflows.
    pub async fn start(contender: Contender) -> Result<Self> {
        // The system's temporary folder may be in memory, where a sync costs nothing.
        let folder = TempDir::new_in(tools::target()?)?;
        let is_restate = matches!(contender, Contender::Restate | Contender::RestateSend);
        let database = matches!(contender, Contender::Postgres | Contender::Dbos)
            .then(tools::start_postgres)
            .transpose()?;
        let mut command = match (contender.is_peer(), &database) {
            (true, Some(database)) => peers::dbos(&database.url())?,
            (true, None) => peers::restate()?,
            (false, _) => fermata(database.as_ref())?,
        };
        let (process, address) = launch(contender, command.current_dir(&folder))?;
        let workflows = if is_restate { Some(Process(peers::restate_workflows()?.spawn()?)) } else { None };
        let server = Self { contender, address, command, process, _workflows: workflows, folder, database };
        if is_restate {
            keep_trying(peers::register_with_restate).await?;
        } else if !contender.is_peer() {
            server
                .connect()
                .await?
                .send("PUT", "/metadata/workflow", &runs::definitions().to_string())
                .await?;
        }
        server.first_run().await.map(|()| server)
    }

    pub async fn connect(&self) -> Result<Connection> {
        Connection::open(self.address, if self.contender.is_peer() { "" } else { "/api" }).await
    }

    /// Returns once it has acknowledged a new run.
    pub async fn first_run(&self) -> Result<()> {
        let start =
            async || self.contender.start(&mut self.connect().await?, "park", 0, Timestamp::UNIX_EPOCH).await;
        keep_trying(start).await.map(drop)
    }

    /// With SIGKILL.
    pub fn kill(&mut self) {
        self.process.kill();
    }

    pub fn start_again(&mut self) -> Result<()> {
        (self.process, self.address) = launch(self.contender, &mut self.command)?;
        Ok(())
    }

    /// The most that has been resident so far.
    pub fn peak_memory_mib(&self) -> Result<f64> {
        let status = std::fs::read_to_string(format!("/proc/{}/status", self.process.0.id()))?;
        let kib = status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.trim().strip_suffix(" kB"));
        Ok(kib.context("no VmHWM in /proc")?.parse::<f64>()? / 1024.0)
    }

    pub fn processor_time(&self) -> Result<Duration> {
        let threads = std::fs::read_dir(format!("/proc/{}/task", self.process.0.id()))?.flatten();
        let lines =
            threads.filter_map(|thread| std::fs::read_to_string(thread.path().join("schedstat")).ok());
        Ok(Duration::from_nanos(lines.filter_map(|line| line.split(' ').next()?.parse::<u64>().ok()).sum()))
    }

    /// Of all its files, or of PostgreSQL's tables and indexes.
    pub fn disk_bytes(&self) -> Result<u64> {
        if let Some(database) = &self.database {
            let sql = "SELECT sum(pg_total_relation_size(relid)) FROM pg_stat_user_tables";
            return Ok(fermata_testbed::psql(&database.url(), "fermata", sql)?.parse()?);
        }
        let files = walkdir::WalkDir::new(&self.folder).into_iter().flatten().flat_map(|it| it.metadata());
        Ok(files.map(|file| file.len()).sum())
    }
}

fn fermata(database: Option<&Postgres>) -> Result<Command> {
    let mut command = Command::new(tools::target()?.join("release/fermata"));
    command.env_clear().args(["serve", "--listen", "127.0.0.1:0"]).stderr(Stdio::piped());
    command.envs(database.map(|database| ("FERMATA_STORE", database.url())));
    Ok(command)
}

fn launch(contender: Contender, command: &mut Command) -> Result<(Process, SocketAddr)> {
    let mut process = Process(command.stdout(std::io::stderr()).spawn()?);
    if contender.is_peer() {
        return Ok((process, peers::ADDRESS));
    }
    let mut log = BufReader::new(process.0.stderr.take().context("no stderr")?).lines().map_while(Result::ok);
    let address = log.find_map(|line| line.split_once("listening on http://")?.1.parse().ok());
    std::thread::spawn(move || log.for_each(|line| eprintln!("{line}")));
    Ok((process, address.context("the server did not start")?))
}

async fn keep_trying<T>(attempt: impl AsyncFn() -> Result<T>) -> Result<T> {
    let begun = Instant::now();
    loop {
        match attempt().await {
            Err(_) if begun.elapsed() < runs::PATIENCE => runs::pause_since(begun).await,
            result => return result,
        }
    }
}

impl Process {
    fn kill(&mut self) {
        _ = self.0.kill();
        _ = self.0.wait();
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
    }
}
