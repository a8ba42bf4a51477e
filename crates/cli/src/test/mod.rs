//! `fermata test`.

mod expect;
mod suite;

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use fermata_core::json::{Value, json};
use fermata_engine::simulation::simulate;
use quick_junit::{NonSuccessKind, Report, TestCase, TestCaseStatus, TestSuite};

use self::suite::Case;
use crate::check::SettingsFlags;
use crate::terminal::{self, BAD, FAINT, GOOD, count, escape_unprintable, paint, printable};
use crate::{files, timeline};

/// Run scenario files on a virtual clock, and check what they expect
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  fermata test examples\n  fermata test approval.test.yaml --junit report.xml"
)]
pub struct Test {
    /// Scenario files, or folders to search for *.test.yaml and *.test.json
    #[arg(required = true, value_name = "PATH")]
    paths: Vec<PathBuf>,
    #[command(flatten)]
    settings: SettingsFlags,
    /// Also write a JUnit report
    #[arg(long, value_name = "FILE")]
    junit: Option<PathBuf>,
    /// Print the results as JSON
    #[arg(long)]
    json: bool,
}

struct Verdict {
    file: String,
    name: String,
    took: Duration,
    /// How it differs from what was expected, or why it could not be run.
    problems: Vec<String>,
    /// What helps to see why: the timeline, or the faulty lines.
    detail: String,
}

impl Test {
    pub fn run(self) -> Result<ExitCode> {
        let (settings, mut verdicts) = (self.settings.to_settings()?, Vec::new());
        for path in files::list(&self.paths, true)? {
            let file = path.display().to_string();
            let cases = suite::read(&path, &settings).unwrap_or_else(|suite::Unfit { problems, detail }| {
                let name = "the file itself".to_owned();
                verdicts.push(self.show(Verdict {
                    file: file.clone(),
                    name,
                    took: Duration::ZERO,
                    problems,
                    detail,
                }));
                Vec::new()
            });
            for case in cases {
                verdicts.push(self.show(judge(&file, case)?));
            }
        }
        if let Some(path) = &self.junit {
            std::fs::write(path, junit(&verdicts)?)
                .with_context(|| format!("cannot write {}", path.display()))?;
        }
        let failed = verdicts.iter().filter(|verdict| !verdict.problems.is_empty()).count();
        let passed = verdicts.len() - failed;
        if self.json {
            let describe = |it: &Verdict| json!({ "file": it.file, "name": it.name, "passed": it.problems.is_empty(), "problems": it.problems });
            let results: Value = verdicts.iter().map(describe).collect();
            terminal::print_json(&json!({ "passed": passed, "failed": failed, "results": results }));
        } else {
            terminal::print(format!(
                "\n{}: {passed} passed, {failed} failed",
                count(verdicts.len() as u64, "scenario")
            ));
        }
        Ok(terminal::exit_code(failed == 0))
    }

    fn show(&self, verdict: Verdict) -> Verdict {
        let Verdict { file, name, problems, detail, .. } = &verdict;
        let mark = if problems.is_empty() { paint(GOOD, "ok  ") } else { paint(BAD, "FAIL") };
        let mut text = format!("{mark} {}: {}", paint(FAINT, file), printable(name));
        if !problems.is_empty() {
            let lines = problems.iter().map(|it| paint(BAD, it)).chain(detail.lines().map(str::to_owned));
            text.extend(
                lines
                    .map(|line| format!("\n     {line}").trim_end_matches(' ').to_owned())
                    .chain(["\n".to_owned()]),
            );
        }
        (!self.json).then(|| terminal::print(text));
        verdict
    }
}

fn judge(file: &str, Case { name, scenario, expected }: Case) -> Result<Verdict> {
    let (began, _spinner) = (Instant::now(), terminal::spinner(printable(&name)));
    let (problems, detail) = match simulate(scenario, crate::host()?, Duration::MAX) {
        Ok(simulated) => match expected.differences(&simulated) {
            none if none.is_empty() => (none, String::new()),
            problems => (problems, format!("\n{}", timeline::of_simulation(&simulated, false))),
        },
        Err(refusal) => (vec![refusal.to_string()], String::new()),
    };
    Ok(Verdict { file: file.to_owned(), name, took: began.elapsed(), problems, detail })
}

fn junit(verdicts: &[Verdict]) -> Result<String> {
    let case = |Verdict { file, name, took, problems, detail }: &Verdict| {
        let mut status = TestCaseStatus::success();
        if let Some(first) = problems.first() {
            status = TestCaseStatus::non_success(NonSuccessKind::Failure);
            let description = format!("{}\n{}", problems.join("\n"), anstream::adapter::strip_str(detail));
            status.set_message(escape_unprintable(first)).set_description(escape_unprintable(&description));
        }
        let mut case = TestCase::new(escape_unprintable(name), status);
        case.set_classname(escape_unprintable(file)).set_time(*took);
        case
    };
    let mut report = Report::new("fermata");
    for of_file in verdicts.chunk_by(|a, b| a.file == b.file) {
        let mut suite = TestSuite::new(escape_unprintable(&of_file[0].file));
        suite.add_test_cases(of_file.iter().map(case));
        report.add_test_suite(suite);
    }
    Ok(report.to_string()?)
}
