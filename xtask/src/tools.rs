//! Running other programs.

use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use fermata_testbed::Postgres;

pub fn run(command: &mut Command) -> Result<()> {
    let program = command.get_program().to_string_lossy().into_owned();
    let status = command.status().with_context(|| format!("cannot run {program}"))?;
    ensure!(status.success(), "{command:?} ended with {status}");
    Ok(())
}

pub fn cargo(arguments: &str) -> Command {
    let mut command = Command::new(env!("CARGO"));
    // Build scripts watch these, and would run again whenever cargo is called without xtask around it.
    let of_this_package = |name: &str| name.starts_with("CARGO_PKG_") || name.starts_with("CARGO_MANIFEST_");
    for (name, _) in std::env::vars_os().filter(|(name, _)| of_this_package(&name.to_string_lossy())) {
        command.env_remove(name);
    }
    command.args(arguments.split(' '));
    command
}

pub fn is_root() -> bool {
    Command::new("id").arg("-u").output().is_ok_and(|output| output.stdout == b"0\n")
}

/// Cargo's target folder, wherever that has been put.
pub fn target() -> Result<PathBuf> {
    Ok(std::env::current_exe()?.ancestors().nth(2).context("xtask is not in a target folder")?.to_owned())
}

/// The interpreter of an environment that has what `tests/python/requirements.txt` lists.
pub fn python() -> Result<PathBuf> {
    const REQUIREMENTS: &str = "tests/python/requirements.txt";
    let folder = target()?.join("python");
    let (python, installed) = (folder.join("bin/python"), folder.join("installed.txt"));
    if std::fs::read(&installed).ok() != Some(std::fs::read(REQUIREMENTS)?) {
        run(Command::new("python3").args(["-m", "venv", "--clear"]).arg(&folder))?;
        run(Command::new(&python).args(["-m", "pip", "install", "--quiet", "-r", REQUIREMENTS]))?;
        std::fs::copy(REQUIREMENTS, installed)?;
    }
    Ok(python)
}

/// `npm` in `tests/javascript`.
pub fn npm(arguments: &str) -> Command {
    let mut command = Command::new("npm");
    command.current_dir("tests/javascript").arg("--silent").args(arguments.split(' '));
    command
}

/// A throwaway PostgreSQL, from the machine's programs or else from conda-forge's.
pub fn start_postgres() -> Result<Postgres> {
    if fermata_testbed::programs().is_err() {
        let mut install = Command::new("micromamba");
        install.args(["create", "--yes", "--quiet", "--channel", "conda-forge", "postgresql", "--prefix"]);
        run(install.arg(fermata_testbed::DOWNLOADS))
            .context("install PostgreSQL's server, or micromamba to fetch it")?;
    }
    Postgres::start()
}
