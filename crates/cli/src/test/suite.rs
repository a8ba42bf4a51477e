//! Reads a scenario file. What stands at its top holds for each of its scenarios.

use std::path::{Path, PathBuf};

use fermata_core::json::{self, Value};
use fermata_core::{Fields, Location, Settings};
use fermata_engine::simulation::Scenario;
use fermata_time::Moment;

use super::expect::Expected;
use crate::definitions::Checked;
use crate::files::{Fault, File};

/// 2027-01-04 09:00 UTC, a Monday. A test must not depend on the day that it is run.
const DEFAULT_START_MS: i64 = 1_799_053_200_000;

pub struct Case {
    pub name: String,
    pub scenario: Scenario,
    pub expected: Expected,
}

/// Why a file's scenarios cannot be run.
pub struct Unfit {
    pub problems: Vec<String>,
    pub detail: String,
}

pub fn read(path: &Path, settings: &Settings) -> Result<Vec<Case>, Unfit> {
    let (file, root) = (File::read(path)?, Location::default());
    let mut document = file.parse().map_err(|fault| vec![*fault])?;
    let sources = Fields::read(&mut document, |fields| {
        let with = fields.get("with").map(|with| json::one_or_many(with).to_vec()).unwrap_or_default();
        Some((fields.require("definition", |fields, key| fields.get(key).cloned())?, with))
    });
    let (definition, with) = sources.map_err(|error| file.faults(&root, error))?;
    let beside = |name: &Value| path.parent().unwrap_or(path).join(&*json::to_text(name));
    let mut checked = Checked::read(&with.iter().map(beside).collect::<Vec<PathBuf>>(), settings)?;
    let brought = checked.definitions.workflows.len();
    if definition.is_object() {
        checked.add_workflow(&file, &root.join("definition"), definition, settings);
    } else {
        checked.absorb(Checked::read(&[beside(&definition)], settings)?);
    }
    if !checked.is_valid() {
        return Err(checked.faults.into());
    }
    let definition = checked.definitions.workflows.get(brought).cloned();
    let definition =
        definition.ok_or_else(|| anyhow::anyhow!("the file that `definition` names has no workflow"))?;
    let shared = Scenario::new(
        definition,
        checked.definitions,
        settings.clone(),
        Moment::from_epoch_ms(DEFAULT_START_MS),
    );
    Ok(Fields::read(&mut document, |fields| Some(read_cases(fields, shared)))
        .map_err(|error| file.faults(&root, error))?)
}

fn read_cases(fields: &mut Fields<'_>, mut shared: Scenario) -> Vec<Case> {
    let own = ["$schema", "definition", "with"];
    if fields.get("scenarios").is_none() {
        return vec![read_case(fields, shared, &own)];
    }
    shared.read(fields);
    let cases = fields.each("scenarios", |fields| Some(read_case(fields, shared.clone(), &[])));
    if cases.is_empty() {
        fields.refuse("scenarios", "the list is empty, so nothing would be tested");
    }
    fields.refuse_others("field beside `scenarios`", &[&own[..], &Scenario::KEYS, &["scenarios"]].concat());
    cases
}

fn read_case(fields: &mut Fields<'_>, mut scenario: Scenario, also_known: &[&str]) -> Case {
    scenario.read(fields);
    let expected =
        fields.nested("expect").map(|mut fields| Expected::read(&mut fields, &scenario)).unwrap_or_default();
    let name =
        fields.text("name").unwrap_or_else(|| json::to_text(&scenario.definition["name"]).into_owned());
    fields.refuse_others("field", &[also_known, &["name", "expect"], &Scenario::KEYS].concat());
    Case { name, scenario, expected }
}

impl From<Vec<Fault>> for Unfit {
    fn from(mut faults: Vec<Fault>) -> Self {
        faults.retain(|fault| !fault.is_warning);
        let lines = |fault: &Fault| {
            fault.to_string().lines().skip(1).map(|line| format!("{line}\n")).collect::<String>()
        };
        Self {
            problems: faults.iter().map(Fault::heading).collect(),
            detail: faults.iter().map(lines).collect(),
        }
    }
}

impl From<anyhow::Error> for Unfit {
    fn from(error: anyhow::Error) -> Self {
        Self { problems: vec![format!("{error:#}")], detail: String::new() }
    }
}
