//! A PostgreSQL server of our own, on loopback, with its default durability.

use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use tempfile::TempDir;

pub const PASSWORD: &str = "throwaway-password";

/// Where `cargo xtask` installs PostgreSQL if the machine has none.
pub const DOWNLOADS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../target/postgres");

/// PostgreSQL refuses to run as root.
const NOBODY: u32 = 65_534;

pub struct Postgres {
    pub port: u16,
    folder: TempDir,
    environment: Vec<(String, String)>,
}

/// The folder of PostgreSQL's server programs: on the path, where Debian puts them, or in [`DOWNLOADS`].
pub fn programs() -> Result<PathBuf> {
    let mut debian: Vec<_> = fs::read_dir("/usr/lib/postgresql")
        .into_iter()
        .flatten()
        .flatten()
        .map(|it| it.path().join("bin"))
        .collect();
    debian.sort();
    let path = std::env::var_os("PATH").unwrap_or_default();
    let mut folders = std::env::split_paths(&path)
        .chain(debian.into_iter().rev())
        .chain([Path::new(DOWNLOADS).join("bin")]);
    let initdb = folders.find_map(|folder| folder.join("initdb").canonicalize().ok());
    initdb
        .and_then(|initdb| Some(initdb.parent()?.to_owned()))
        .context("PostgreSQL's `initdb` is not installed")
}

/// Runs SQL in a schema, and gives what it prints.
pub fn psql(url: &str, schema: &str, sql: &str) -> Result<String> {
    let mut command = Command::new(programs()?.join("psql"));
    output(command.env("PGOPTIONS", format!("-c search_path={schema}")).args([
        "-XAtq",
        "-v",
        "ON_ERROR_STOP=1",
        "-c",
        sql,
        url,
    ]))
}

fn output(command: &mut Command) -> Result<String> {
    let output = command.output()?;
    ensure!(output.status.success(), "{command:?} failed: {}", String::from_utf8_lossy(&output.stderr));
    Ok(String::from_utf8(output.stdout)?.trim().to_owned())
}

impl Postgres {
    pub fn start() -> Result<Self> {
        Self::start_with("", &[])
    }

    /// With more lines for `postgresql.conf`, and more files beside it.
    pub fn start_with(settings: &str, files: &[(&str, &str)]) -> Result<Self> {
        Self::set_up(settings, files, &[])
    }

    /// With these variables set for the server.
    pub fn start_in(environment: &[(&str, String)]) -> Result<Self> {
        Self::set_up("", &[], environment)
    }

    fn set_up(settings: &str, files: &[(&str, &str)], environment: &[(&str, String)]) -> Result<Self> {
        // Unlike /tmp, this is on a disk everywhere, so that a sync is a real one.
        let server = Self {
            port: crate::lasting_port(),
            folder: TempDir::new_in("/var/tmp")?,
            environment: environment
                .iter()
                .map(|(name, value)| ((*name).to_owned(), value.clone()))
                .collect(),
        };
        fs::set_permissions(&server.folder, Permissions::from_mode(0o777))?;
        server.write(Path::new("password"), PASSWORD)?;
        let initdb = "--pgdata=data --username=fermata --pwfile=password --auth=scram-sha-256 --encoding=UTF8 --no-locale --no-sync";
        output(server.program("initdb")?.args(initdb.split(' ')))?;
        let port = server.port;
        let settings = format!(
            "port = {port}\nlisten_addresses = '127.0.0.1'\nunix_socket_directories = ''\n{settings}\n"
        );
        for (name, text) in [("postgresql.auto.conf", settings.as_str())].iter().chain(files) {
            server.write(&Path::new("data").join(name), text)?;
        }
        server.start_again().map(|()| server)
    }

    pub fn url(&self) -> String {
        format!("postgres://fermata:{PASSWORD}@127.0.0.1:{}/postgres", self.port)
    }

    /// Of a new database whose tables, but not its log, are in this folder.
    pub fn url_with_tables_in(&self, parent: &Path) -> Result<String> {
        let folder = parent.join("tables");
        fs::create_dir(&folder)?;
        chown(&folder, self.user()?, None)?;
        psql(&self.url(), "public", &format!("CREATE TABLESPACE apart LOCATION '{}'", folder.display()))?;
        psql(&self.url(), "public", "CREATE DATABASE postgres_apart TABLESPACE apart")
            .map(|_| self.url() + "_apart")
    }

    /// With no checkpoint, so that the next start has to recover.
    pub fn crash(&self) -> Result<()> {
        output(self.program("pg_ctl")?.args(["stop", "--pgdata=data", "--mode=immediate"])).map(drop)
    }

    /// Copies it as a standby that has stopped following would have it.
    pub fn keep_standby(&self) -> Result<()> {
        let copy = ["--pgdata=standby", "--checkpoint=fast", "--no-sync", "--dbname", &self.url()];
        output(self.program("pg_basebackup")?.args(copy)).map(drop)
    }

    /// Starts that copy in its place.
    pub fn fail_over(&self) -> Result<()> {
        self.crash()?;
        let data = self.folder.path().join("data");
        fs::remove_dir_all(&data)?;
        fs::rename(self.folder.path().join("standby"), data)?;
        self.start_again()
    }

    pub fn start_again(&self) -> Result<()> {
        let started = output(self.program("pg_ctl")?.envs(self.environment.clone()).args([
            "start",
            "--pgdata=data",
            "--log=log",
        ]));
        started
            .map(drop)
            .with_context(|| fs::read_to_string(self.folder.path().join("log")).unwrap_or_default())
    }

    fn user(&self) -> Result<Option<u32>> {
        Ok((self.folder.path().metadata()?.uid() == 0).then_some(NOBODY))
    }

    fn program(&self, name: &str) -> Result<Command> {
        let mut command = Command::new(programs()?.join(name));
        command.current_dir(&self.folder);
        if let Some(user) = self.user()? {
            command.uid(user).gid(user);
        }
        Ok(command)
    }

    fn write(&self, name: &Path, text: &str) -> Result<()> {
        let path = self.folder.path().join(name);
        fs::write(&path, text)?;
        fs::set_permissions(&path, Permissions::from_mode(0o600))?;
        Ok(chown(&path, self.user()?, None)?)
    }
}

impl Drop for Postgres {
    fn drop(&mut self) {
        _ = self.crash();
    }
}
