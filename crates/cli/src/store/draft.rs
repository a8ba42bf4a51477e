//! A temporary SQLite store in a hidden directory, which is removed however the command ends.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, Once};

use anyhow::{Context, Result, ensure};
use fermata_store::{Location, Status, Store};
use tempfile::TempDir;

const DIRECTORY_PREFIX: &str = ".fermata-backup-";

/// The exit code of a command that SIGINT has ended.
const INTERRUPTED_EXIT_CODE: i32 = 130;

/// The directories of this process's drafts, for the signal handler.
static DIRECTORIES: Mutex<Vec<PathBuf>> = Mutex::new(Vec::new());

pub struct Draft {
    directory: TempDir,
    /// Tells other processes that the draft is not abandoned.
    _lock: File,
}

impl Draft {
    /// Also removes the drafts that killed processes have left in `parent`.
    pub fn create(parent: &Path) -> Result<Self> {
        static SIGNAL_HANDLER: Once = Once::new();
        let mut installed = Ok(());
        SIGNAL_HANDLER.call_once(|| installed = install_signal_handler());
        installed?;
        remove_abandoned_drafts(parent);
        let mut directories = DIRECTORIES.lock().expect("no holder panics");
        let directory = TempDir::with_prefix_in(DIRECTORY_PREFIX, parent)
            .with_context(|| format!("cannot write in {}", parent.display()))?;
        directories.push(directory.path().to_owned());
        Ok(Self { _lock: lock_directory(directory.path())?, directory })
    }

    pub fn path(&self) -> PathBuf {
        self.directory.path().join("draft.db")
    }

    pub fn location(&self) -> Location {
        Location::file(self.path())
    }

    /// Copies `source` into the draft and closes it, so that it is a single file.
    pub fn write(&self, source: &dyn Store, status: &Status) -> Result<()> {
        super::copy_store(source, &self.location())?.0.set_status(status)?;
        ensure!(
            !self.path().with_extension("db-wal").exists(),
            "cannot checkpoint the copy; is the disk full?"
        );
        Ok(())
    }
}

fn lock_directory(directory: &Path) -> Result<File> {
    let lock = File::create(directory.join("owner"))?;
    lock.try_lock()?;
    Ok(lock)
}

fn remove_abandoned_drafts(parent: &Path) {
    for entry in parent.read_dir().into_iter().flatten().flatten() {
        if entry.file_name().to_string_lossy().starts_with(DIRECTORY_PREFIX)
            && entry.file_type().is_ok_and(|file_type| file_type.is_dir())
            && let Ok(_lock) = lock_directory(&entry.path())
        {
            _ = std::fs::remove_dir_all(entry.path());
        }
    }
}

fn install_signal_handler() -> Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_io().build()?;
    let stop_requested = {
        let _context = runtime.enter();
        crate::serve::stop_signal()?
    };
    std::thread::spawn(move || {
        runtime.block_on(stop_requested);
        let directories = DIRECTORIES.lock().expect("no holder panics");
        for directory in directories.iter() {
            // The main thread may create a file while the directory is being emptied.
            _ = (0..3).find(|_| std::fs::remove_dir_all(directory).is_ok());
        }
        std::process::exit(INTERRUPTED_EXIT_CODE);
    });
    Ok(())
}
