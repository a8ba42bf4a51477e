//! The tests and the linters.

use std::process::Command;

use anyhow::{Result, ensure};
use fermata_testbed::POSTGRES_VARIABLE;

use crate::tools::{cargo, is_root, npm, python, run, start_postgres, target};

pub fn test() -> Result<()> {
    let mut left_out = Vec::new();
    let python = python().inspect_err(|cause| {
        left_out.push(format!("the Python SDK suite, which needs Python 3.15 with venv: {cause:#}"));
    });
    let node = run(&mut npm("ci")).inspect_err(|cause| {
        left_out.push(format!("the JavaScript SDK suite, which needs Node.js 26 with npm: {cause:#}"));
    });
    let postgres =
        start_postgres().inspect_err(|cause| left_out.push(format!("every suite on PostgreSQL: {cause:#}")));

    let has_chromium = Command::new("chromium").arg("--version").output().is_ok();
    left_out.extend((!has_chromium).then(|| "the tests of the console, which need `chromium`".to_owned()));
    let binary = target()?.join("debug/fermata");
    let suites = |store: Option<String>, rust: &str| {
        let on_store = |command: &mut Command| match &store {
            Some(url) => run(command.env(POSTGRES_VARIABLE, url)),
            None => run(command.env_remove(POSTGRES_VARIABLE)),
        };
        eprintln!("\nTesting on {}\n", if store.is_some() { "PostgreSQL" } else { "SQLite" });
        on_store(&mut cargo(&format!("test --locked --workspace {rust}")))?;
        if std::env::var_os("FERMATA_TEST_CORPUS").is_some() {
            on_store(&mut cargo("test --locked --workspace --test server -- --ignored corpus::"))?;
        }
        if let Ok(python) = &python {
            let pytest = ["-m", "pytest", "-q", "-p", "no:cacheprovider", "tests/python"];
            on_store(Command::new(python).args(pytest).env("FERMATA_BINARY", &binary))?;
        }
        if node.is_ok() {
            on_store(npm("test").env("FERMATA_BINARY", &binary))?;
        }
        if node.is_ok() && has_chromium {
            on_store(npm("run test-console").env("FERMATA_BINARY", &binary))?;
        }
        anyhow::Ok(())
    };
    let has_nats = Command::new("nats-server").arg("--version").output().is_ok();
    left_out.extend((!has_nats).then(|| "the tests of NATS, which need `nats-server`".to_owned()));
    let has_faketime = Command::new("faketime").arg("--version").output().is_ok();
    left_out.extend((!has_faketime).then(|| "the tests of wrong clocks, which need `faketime`".to_owned()));
    let is_root = is_root();
    left_out.extend((!is_root).then(|| "the test of a full disk, which only root can mount".to_owned()));
    let skipped = [(has_nats, "nats::"), (has_faketime, "wrong_clock"), (is_root, "as_root")];
    let skip: String =
        skipped.iter().filter(|(can, _)| !can).map(|(_, name)| format!(" --skip {name}")).collect();
    suites(None, &format!("-- --skip postgres::{skip}"))?;
    if let Ok(postgres) = postgres {
        suites(Some(postgres.url()), &format!("--test contract --test server --{skip}"))?;
    }
    left_out.iter().for_each(|suite| eprintln!("LEFT OUT: {suite}"));
    ensure!(left_out.is_empty() || std::env::var_os("CI").is_none(), "under CI, no suite may be left out");
    Ok(())
}

pub fn lint() -> Result<()> {
    run(&mut cargo("fmt --all --check"))?;
    run(&mut cargo("fmt --check --manifest-path xtask/peers/restate/Cargo.toml"))?;
    run(&mut cargo("clippy --locked --workspace --all-targets -- -D warnings"))?;
    let python = python()?;
    for tool in ["ruff check", "ruff format --check", "mypy"] {
        run(Command::new(&python).arg("-m").args(tool.split(' ')))?;
    }
    run(&mut npm("ci"))?;
    run(&mut npm("run lint"))
}
