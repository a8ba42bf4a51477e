//! `fermata store`.

mod draft;

use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::SystemTime;

use anyhow::{Context, Result, ensure};
use fermata_core::json::json;
use fermata_engine::Verified;
use fermata_store::{FORMAT, FileReplacement, Location, Progress, Purpose, Status, Store};

use self::draft::Draft;
use crate::terminal::{self, count, printable, tell};

#[derive(clap::Args)]
pub struct StoreFlag {
    /// A SQLite file, or a postgres:// URL that several nodes may share
    #[arg(
        long,
        global = true,
        env = "FERMATA_STORE",
        hide_env_values = true,
        value_name = "FILE|URL",
        default_value = "fermata.db"
    )]
    store: String,
}

#[derive(clap::Args)]
pub struct Care {
    #[command(subcommand)]
    command: Command,
    /// Print the result as JSON
    #[arg(long, global = true)]
    json: bool,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Write one state of a store, which may be being served, to a new SQLite file, and verify that
    #[command(after_help = "Example:\n  fermata store backup backup-$(date +%F).db --store fermata.db")]
    Backup {
        /// The file to make, which must not exist yet
        file: PathBuf,
        #[command(flatten)]
        store: StoreFlag,
    },
    /// Copy a stopped installation or a backup into a new store, and verify the copy
    #[command(
        after_help = "Example:\n  fermata store copy --from fermata.db --to postgres://fermata@db.internal/fermata"
    )]
    Copy {
        /// A SQLite file or a postgres:// URL, which is then marked as moved unless it is a backup
        #[arg(long, value_name = "FILE|URL")]
        from: String,
        /// A SQLite file or a postgres:// URL, which holds no store yet
        #[arg(long, value_name = "FILE|URL")]
        to: String,
    },
    /// Replace a stopped store with a backup. What the store held is kept under another name
    #[command(after_help = "Example:\n  fermata store restore backup.db --store fermata.db")]
    Restore {
        /// The backup, which is left as it is
        file: PathBuf,
        #[command(flatten)]
        store: StoreFlag,
    },
    /// Let a store that `copy` has marked as moved be served again. Stop serving the copy first
    #[command(after_help = "Example:\n  fermata store reactivate --store fermata.db")]
    Reactivate {
        #[command(flatten)]
        store: StoreFlag,
    },
    /// Check that every run can be read, and has the timers and index rows that it should. The store may be being served
    #[command(after_help = "Example:\n  fermata store verify --store backup.db")]
    Verify {
        #[command(flatten)]
        store: StoreFlag,
    },
}

impl StoreFlag {
    pub fn location(&self) -> Result<Location> {
        Location::parse(&self.store).context("--store")
    }
}

impl Care {
    pub fn run(self) -> Result<ExitCode> {
        let (Verified { runs, faults }, summary) = match self.command {
            Command::Backup { file, store } => back_up(&store.location()?, &file)?,
            Command::Copy { from, to } => move_store(
                &Location::parse(&from).context("--from")?,
                &Location::parse(&to).context("--to")?,
            )?,
            Command::Restore { file, store } => restore(&Location::file(file), &store.location()?)?,
            Command::Reactivate { store } => {
                let location = store.location()?;
                let runs = location.open(Purpose::Reactivating)?.reader()?.estimate_run_count()?;
                (Verified { runs, faults: Vec::new() }, format!("{location} can be served again."))
            }
            Command::Verify { store } => {
                let verified = verify_store(&store.location()?, &std::env::temp_dir())?;
                let summary = format!("Checked {}", count(verified.runs, "run"));
                let fault_count = count(verified.faults.len() as u64, "fault");
                (verified, format!("{summary}, and found {fault_count}."))
            }
        };
        if self.json {
            terminal::print_json(&json!({ "runs": runs, "faults": faults }));
        } else {
            faults.iter().chain([&summary]).for_each(|line| terminal::print(printable(line)));
        }
        Ok(terminal::exit_code(faults.is_empty()))
    }
}

/// The file gets its name only once it is complete, so an interrupted backup is never taken for a backup.
fn back_up(location: &Location, file: &Path) -> Result<(Verified, String)> {
    let source = location.open(Purpose::Reading)?;
    ensure!(!file.exists(), "{} exists; choose a new name for the backup", file.display());
    let directory = get_parent_directory(file)?;
    let draft = Draft::create(&directory)?;
    draft.write(&*source, &Status::Backup).context("cannot write the backup")?;
    drop(source);
    let verified = verify_store(&draft.location(), &directory)?;
    std::fs::rename(draft.path(), file)?;
    std::fs::File::open(directory)?.sync_all()?;
    let summary = format!(
        "Backed up {} in {}, and read that back.{}",
        count(verified.runs, "run"),
        file.display(),
        describe_copied_faults(&verified)
    );
    Ok((verified, summary))
}

fn restore(backup: &Location, to: &Location) -> Result<(Verified, String)> {
    let source = backup.open(Purpose::Reading)?;
    let file_faults = source.reader()?.check_integrity()?;
    ensure!(file_faults.is_empty(), "{backup} is damaged, so nothing was restored: {}", file_faults[0]);
    let suffix = format!("_replaced_{}", SystemTime::UNIX_EPOCH.elapsed()?.as_millis());
    let (verified, kept) = if let Some(path) = to.path() {
        let backup_path = backup.path().map(Path::canonicalize).transpose()?;
        ensure!(
            path.canonicalize().ok() != backup_path,
            "--store is the backup itself; name the store to replace"
        );
        let replacement =
            FileReplacement::begin(path).with_context(|| format!("cannot replace the store {to}"))?;
        let directory = get_parent_directory(replacement.path())?;
        let draft = Draft::create(&directory)?;
        draft.write(&*source, &Status::Active)?;
        let verified = verify_store(&draft.location(), &directory)?;
        (verified, replacement.commit(&draft.path(), &suffix)?.map(|kept| kept.display().to_string()))
    } else {
        let kept = to.vacate_schema(&*source, &suffix)?.map(|kept| format!("the schema {kept}"));
        kept.iter().for_each(|kept| tell(format!("renamed the old store to {kept}")));
        copy_store(&*source, to)?.0.set_status(&Status::Active)?;
        (verify_store(to, &std::env::temp_dir())?, kept)
    };
    let summary = format!(
        "Restored {} from {backup} to {to}.{}{}",
        count(verified.runs, "run"),
        kept.map(|kept| format!(" What it held is kept in {kept}.")).unwrap_or_default(),
        describe_copied_faults(&verified)
    );
    Ok((verified, summary))
}

fn move_store(from: &Location, to: &Location) -> Result<(Verified, String)> {
    let mut source = from.open(Purpose::Reading)?;
    let is_backup = source.is_backup();
    if !is_backup {
        drop(source);
        source = from.open(Purpose::CopyingFrom)?;
    }
    let (target, runs) = copy_store(&*source, to).with_context(|| format!("cannot copy to {to}"))?;
    // The source is marked first, so that at no time can both be served.
    if !is_backup {
        source
            .set_status(&Status::Moved(to.to_string()))
            .with_context(|| format!("cannot mark {from} as moved"))?;
    }
    target.set_status(&Status::Active)?;
    let mut summary = format!("Copied {} from {from} to {to}, and read that back.", count(runs, "run"));
    if !is_backup {
        summary += " The original is marked as moved, and can no longer be served.";
    }
    Ok((Verified { runs, faults: Vec::new() }, summary))
}

/// Returns the target, which is still unfinished, and the number of runs.
fn copy_store(source: &dyn Store, to: &Location) -> Result<(std::sync::Arc<dyn Store>, u64)> {
    // The spinner shows only on a terminal; a log gets a line for each table.
    let (target, spinner) =
        (to.open(Purpose::CopyingTo(source.clock(), source.format()))?, terminal::spinner(""));
    let runs = fermata_store::copy(source, &*target, &|Progress { stage, table, rows, is_done }| {
        let line = format!("{stage} {table}: {}", count(rows, "row"));
        if is_done { spinner.suspend(|| tell(line)) } else { spinner.set_message(line) }
    })?;
    Ok((target, runs))
}

/// A store with an older format is not modified: a migrated copy in `draft_directory` is verified instead.
fn verify_store(location: &Location, draft_directory: &Path) -> Result<Verified> {
    let (store, host) = (location.open(Purpose::Reading)?, crate::host()?);
    let verify = |store: &dyn Store| {
        let spinner = terminal::spinner("Reading the indexes");
        Ok(fermata_engine::verify(store, host.clone(), &|runs| spinner.set_message(count(runs, "run")))?)
    };
    if store.format() == FORMAT {
        return verify(&*store);
    }
    let faults = store.reader()?.check_integrity()?;
    if !faults.is_empty() {
        return Ok(Verified { runs: 0, faults });
    }
    let draft = Draft::create(draft_directory)?;
    draft.write(&*store, &Status::Active)?;
    let migrated = fermata_engine::open_and_migrate(&draft.location(), store.clock(), &host)?;
    verify(&*migrated)
}

fn describe_copied_faults(verified: &Verified) -> String {
    match verified.faults.len() as u64 {
        0 => String::new(),
        fault_count => format!(" It has the {} above, as its source does.", count(fault_count, "fault")),
    }
}

fn get_parent_directory(file: &Path) -> Result<PathBuf> {
    Ok(std::path::absolute(file)?.parent().context("name a file")?.to_owned())
}
