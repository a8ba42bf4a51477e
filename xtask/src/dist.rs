//! The release archive.

use std::env::consts::{ARCH, EXE_SUFFIX, OS};
use std::process::Command;

use anyhow::Result;

use crate::tools::{cargo, run, target};

pub fn archive() -> Result<()> {
    run(&mut cargo("build --locked --release --package fermata-cli"))?;
    let name = format!("fermata-{}-{ARCH}-{OS}", env!("CARGO_PKG_VERSION"));
    let (staging, binary) = (tempfile::TempDir::new()?, format!("fermata{EXE_SUFFIX}"));
    let (folder, archive) = (staging.path().join(&name), target()?.join(format!("dist/{name}.tar.gz")));
    std::fs::create_dir_all(&folder)?;
    std::fs::create_dir_all(target()?.join("dist"))?;
    std::fs::copy(target()?.join("release").join(&binary), folder.join(&binary))?;
    let beside = ["README.md", "ARCHITECTURE.md", "CHANGELOG.md", "LICENSE", "docs", "examples", "schemas"];
    run(Command::new("cp").arg("-R").args(beside).arg(&folder))?;
    run(Command::new("tar")
        .args(["--exclude=__pycache__", "-czf"])
        .arg(&archive)
        .arg("-C")
        .arg(staging.path())
        .arg(&name))?;
    println!("{}", archive.display());
    Ok(())
}
