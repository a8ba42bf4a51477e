//! Installs and starts the other engines. Their workflows are in `xtask/peers`.

use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::process::Command;

use anyhow::Result;
use serde_json::{Value, json};

use super::connection::Connection;
use crate::tools::{cargo, run, target};

/// Ports can be fixed, since the network is the benchmark's own.
pub const ADDRESS: SocketAddr = loopback(8080);
const RESTATE_ADMIN: SocketAddr = loopback(9070);
const RESTATE_WORKFLOWS: SocketAddr = loopback(9080);

/// Set once the benchmark has only loopback.
const ISOLATED: &str = "FERMATA_BENCH_ISOLATED";

const fn loopback(port: u16) -> SocketAddr {
    SocketAddr::new(std::net::IpAddr::V4(Ipv4Addr::LOCALHOST), port)
}

fn folder() -> Result<PathBuf> {
    Ok(target()?.join("peers"))
}

pub fn is_isolated() -> bool {
    std::env::var_os(ISOLATED).is_some()
}

pub fn install() -> Result<()> {
    let build =
        "build --quiet --locked --release --manifest-path xtask/peers/restate/Cargo.toml --target-dir";
    run(cargo(build).arg(folder()?))?;
    for file in ["package.json", "dbos.js"] {
        std::fs::copy(format!("xtask/peers/{file}"), folder()?.join(file))?;
    }
    run(Command::new("npm").current_dir(folder()?).args(["install", "--silent", "--ignore-scripts"]))
}

/// Runs this same command again in a network namespace, because Restate looks for updates whatever it is told.
pub fn run_isolated() -> Result<()> {
    let mut unshare = Command::new("unshare");
    if !crate::tools::is_root() {
        unshare.args(["--map-current-user", "--keep-caps"]);
    }
    unshare.args(["--net", "sh", "-c", r#"ip link set lo up && exec "$@""#, "sh"]).env(ISOLATED, "1");
    run(unshare.arg(std::env::current_exe()?).args(std::env::args_os().skip(1)))
}

pub fn restate() -> Result<Command> {
    let processor = if cfg!(target_arch = "aarch64") { "arm64" } else { "x64" };
    let program = format!("node_modules/@restatedev/restate-server-linux-{processor}/bin/restate-server");
    let mut command = Command::new(folder()?.join(program));
    command.arg("--no-logo").envs([
        ("RESTATE_DEFAULT_NUM_PARTITIONS", "2"),
        ("RESTATE_DISABLE_TELEMETRY", "true"),
        ("RESTATE_BIND_IP", "127.0.0.1"),
        ("RESTATE_LISTEN_MODE", "tcp"),
        ("RESTATE_LOG_FILTER", "error"),
    ]);
    Ok(command)
}

pub fn restate_workflows() -> Result<Command> {
    let mut command = Command::new(folder()?.join("release/restate-workflows"));
    command.arg(RESTATE_WORKFLOWS.port().to_string());
    Ok(command)
}

pub async fn register_with_restate() -> Result<Value> {
    restate_admin("/deployments", json!({ "uri": format!("http://{RESTATE_WORKFLOWS}") })).await
}

pub async fn restate_admin(path: &str, body: Value) -> Result<Value> {
    Connection::open(RESTATE_ADMIN, "").await?.post(path, &body.to_string()).await
}

pub fn dbos(database: &str) -> Result<Command> {
    let mut command = Command::new("node");
    command
        .arg(folder()?.join("dbos.js"))
        .env("DATABASE_URL", database)
        .env("PORT", ADDRESS.port().to_string());
    Ok(command)
}
