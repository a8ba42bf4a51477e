//! Reading users' files, and pointing at the line of a fault in one.

use std::fmt;
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};
use fermata_core::json::{self, Value};
use fermata_core::{Error, Format, Json, Location, Remark, Source};

use crate::terminal::{BAD, BOLD, WARY, paint, printable};

pub struct File {
    pub path: PathBuf,
    source: Source,
}

pub struct Fault {
    pub file: PathBuf,
    pub remark: Remark,
    /// Whether it is legal, but probably not meant.
    pub is_warning: bool,
}

/// `-` is the standard input.
pub fn read_text(path: &Path) -> Result<String> {
    let mut bytes = Vec::new();
    let read = match path.to_str() {
        Some("-") => std::io::stdin().read_to_end(&mut bytes),
        _ => std::fs::File::open(path).and_then(|mut file| file.read_to_end(&mut bytes)),
    };
    read.with_context(|| format!("cannot read {}", path.display()))?;
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(&bytes);
    ensure!(!is_malformed, "{} is not UTF-8 text; save it as that", path.display());
    Ok(text.into_owned())
}

/// The value of a flag: JSON, or `@` and the name of a file.
pub fn value_argument(text: &str) -> Result<Value> {
    match text.strip_prefix('@') {
        Some(path) => File::read(path.as_ref())?.parse().map_err(|fault| anyhow!("{}", fault.heading())),
        None => json::parse(text.as_bytes()).map_err(|error| {
            anyhow!("it is not valid JSON ({error}); write it in single quotes, as in '{{\"id\": 7}}', or give @file")
        }),
    }
}

pub fn object_argument(text: &str) -> Result<Json> {
    let Value::Object(object) = value_argument(text)? else {
        bail!("give an object, such as '{{\"id\": 7}}'")
    };
    Json::new(&object).map_err(|limit| anyhow!("it {limit}"))
}

/// The files that `paths` name. Of a folder, those are its scenario files at any depth, or else its own other files.
pub fn list(paths: &[PathBuf], wants_scenarios: bool) -> Result<Vec<PathBuf>> {
    let mut found = Vec::new();
    for path in paths {
        if !path.is_dir() {
            found.push(path.clone());
            continue;
        }
        let (before, depth) = (found.len(), if wants_scenarios { usize::MAX } else { 1 });
        let walk = walkdir::WalkDir::new(path).min_depth(1).max_depth(depth).sort_by_file_name().into_iter();
        for entry in walk.filter_entry(|entry| !name_of(entry.path()).starts_with('.')) {
            let entry = entry.with_context(|| format!("cannot read {}", path.display()))?.into_path();
            let name = name_of(&entry);
            let stem =
                [".json", ".yaml", ".yml"].into_iter().find_map(|extension| name.strip_suffix(extension));
            found.extend(stem.filter(|stem| stem.ends_with(".test") == wants_scenarios).map(|_| entry));
        }
        let wanted = if wants_scenarios { ".test.yaml or .test.json" } else { ".json or .yaml" };
        ensure!(found.len() > before, "there is no {wanted} file in {}", path.display());
    }
    Ok(found)
}

fn name_of(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().to_ascii_lowercase()
}

impl File {
    /// YAML takes in JSON, so that is how any file but a `.json` one is read.
    pub fn read(path: &Path) -> Result<Self> {
        let format = if name_of(path).ends_with(".json") { Format::Json } else { Format::Yaml };
        Ok(Self { path: path.to_owned(), source: Source::new(&read_text(path)?, format) })
    }

    pub fn parse(&self) -> Result<Value, Box<Fault>> {
        self.source
            .parse()
            .map_err(|remark| Fault { file: self.path.clone(), remark: *remark, is_warning: false }.into())
    }

    pub fn is_blank(&self) -> bool {
        self.source.is_blank()
    }

    pub fn faults(&self, within: &Location, error: Error) -> Vec<Fault> {
        let fault = |remark| Fault { file: self.path.clone(), remark, is_warning: false };
        self.source.remarks(within, error).into_iter().map(fault).collect()
    }
}

impl Fault {
    pub fn severity(&self) -> &'static str {
        if self.is_warning { "warning" } else { "error" }
    }

    fn place(&self) -> String {
        format!("{}:{}:{}:", self.file.display(), self.remark.line, self.remark.column)
    }

    pub fn heading(&self) -> String {
        format!("{} {}", self.place(), self.remark.message)
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Remark { line, column, message, excerpt, .. } = &self.remark;
        // A definition may be one very long line.
        let skipped = column.saturating_sub(60);
        let shown: String = excerpt.chars().skip(skipped).take(110).collect();
        let (style, margin) = (if self.is_warning { WARY } else { BAD }, " ".repeat(line.to_string().len()));
        let caret = paint(style, format!("{:>width$}", "^", width = column - skipped));
        writeln!(
            f,
            "{} {}: {}",
            paint(BOLD, self.place()),
            paint(style, self.severity()),
            printable(message)
        )?;
        write!(f, " {line} | {}\n {margin} | {caret}", printable(&shown))
    }
}
