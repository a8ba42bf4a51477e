//! `fermata simulate`.

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, anyhow, bail};
use fermata_core::json::json;
use fermata_core::{Event, Json, RunStatus};
use fermata_engine::simulation::{Cue, Halt, Happening, Mock, Scenario, simulate};
use fermata_time::{Place, parse_duration, parse_until};

use crate::check::SettingsFlags;
use crate::definitions::Checked;
use crate::files::{object_argument, value_argument};
use crate::terminal::{self, WARY, paint, printable, tell};
use crate::timeline;

/// Run a workflow to its end on a virtual clock, with no server and no network
///
/// Workers' tasks and HTTP calls are mocked, and give {} unless --mock says otherwise. AFTER is a duration from the
/// start, and JSON may be @file. It exits with 1 if the run fails, times out or does not end.
#[derive(clap::Args)]
#[command(after_help = r#"Examples:
  fermata simulate quote-follow-up.json --mock 'quote={"status": "pending"}'
  fermata simulate approval.json --signal 'decision@2d={"approved": true}'
  fermata simulate payment.json --input '{"orderId": 7}' --event payment.received:7@36h"#)]
pub struct Simulate {
    /// A definition in JSON or YAML. Of a list, the first workflow is run
    file: PathBuf,
    /// The run's input
    #[arg(long, value_name = "JSON", value_parser = object_argument)]
    input: Option<Json>,
    /// When the run starts [default: now]
    #[arg(long, value_name = "MOMENT")]
    start: Option<String>,
    #[command(flatten)]
    settings: SettingsFlags,
    /// The output of a worker's task or an HTTP task. Repeat it for a sequence, whose last goes on
    #[arg(long, value_name = "REF=JSON", value_parser = parse_mock)]
    mock: Vec<(String, Mock)>,
    /// End the wait that has this reference, with this output
    #[arg(long, value_name = "REF@AFTER[=JSON]", value_parser = parse_signal)]
    signal: Vec<Cue>,
    /// Publish an event, with this payload
    #[arg(long, value_name = "NAME[:KEY]@AFTER[=JSON]", value_parser = parse_event)]
    event: Vec<Cue>,
    /// Sub-workflows, task definitions and calendars
    #[arg(long, value_name = "FILE|DIR")]
    with: Vec<PathBuf>,
    /// Set a global variable
    #[arg(long, value_name = "NAME=VALUE", value_parser = parse_variable)]
    env: Vec<(String, String)>,
    /// Give up on a run that goes on for longer
    #[arg(long, value_name = "DURATION", default_value = "3650d", value_parser = parse_duration)]
    horizon: Duration,
    /// Give up on a run that takes more steps
    #[arg(long, value_name = "COUNT", default_value_t = Scenario::DEFAULT_MOST_STEPS)]
    max_steps: usize,
    /// Show every step of a long run
    #[arg(long)]
    all: bool,
    /// Print the run as the API would
    #[arg(long)]
    json: bool,
}

impl Simulate {
    pub fn run(self) -> Result<ExitCode> {
        let (shows_all, is_json) = (self.all, self.json);
        let scenario = self.scenario()?;
        let spinner = terminal::spinner("Simulating");
        let simulated = simulate(scenario, crate::host()?, Duration::MAX);
        let simulated = simulated.map_err(|error| anyhow!(with_hint(error.to_string())))?;
        drop(spinner);
        if is_json {
            terminal::print_json(&fermata_api::describe(&simulated.run));
            (simulated.halt != Halt::Ended).then(|| tell(timeline::ending(&simulated)));
        } else {
            terminal::print(timeline::of_simulation(&simulated, shows_all));
        }
        simulated
            .unused
            .iter()
            .for_each(|words| tell(format!("{}: {}", paint(WARY, "warning"), printable(words))));
        match simulated.halt {
            Halt::Stuck => tell("End a wait with --signal REF@AFTER or --event NAME[:KEY]@AFTER."),
            Halt::AtHorizon => tell("To go further, raise --horizon."),
            Halt::OutOfSteps => tell("To go further, raise --max-steps."),
            Halt::Ended => {}
        }
        Ok(terminal::exit_code(matches!(
            simulated.run.status(),
            RunStatus::Completed | RunStatus::Terminated
        )))
    }

    fn scenario(self) -> Result<Scenario> {
        let settings = self.settings.to_settings()?;
        let mut checked = Checked::read(&self.with, &settings)?;
        checked.faults.retain(|fault| !fault.is_warning);
        let brought = checked.definitions.workflows.len();
        checked.absorb(Checked::read(std::slice::from_ref(&self.file), &settings)?);
        let library = checked.or_refuse("nothing was simulated")?;
        let definition = library
            .workflows
            .get(brought)
            .with_context(|| format!("{} has no workflow", self.file.display()))?
            .clone();

        let mut start = SystemTime::now().into();
        if let Some(text) = &self.start {
            start = parse_until(text, Place::new(&settings.zone, start)).context("--start")?.moment;
        }
        let mut scenario = Scenario {
            input: self.input.unwrap_or_default(),
            variables: self.env,
            cues: self.signal,
            horizon: self.horizon,
            most_steps: self.max_steps,
            ..Scenario::new(definition, library, settings, start)
        };
        let names: Vec<_> = scenario.plans().flat_map(|plan| plan.event_names).collect();
        scenario.cues.extend(self.event.into_iter().map(|cue| with_key(cue, &names)));
        self.mock
            .into_iter()
            .for_each(|(reference, mock)| scenario.mocks.entry(reference).or_default().push(mock));
        Ok(scenario)
    }
}

/// The engine's own advice is to save what is missing, which here takes a flag.
fn with_hint(refusal: String) -> String {
    match refusal.split_once("; save ") {
        Some((missing, _)) => format!("{missing}; bring it with --with FILE"),
        None => refusal,
    }
}

/// A name may have colons too, so the key begins after the longest name that is waited for, or else the first colon.
fn with_key(mut cue: Cue, names: &[String]) -> Cue {
    if let Happening::Event(event) = &mut cue.what
        && !names.contains(&event.name)
    {
        let colons = || event.name.match_indices(':').map(|(index, _)| index);
        let after_known = colons().rfind(|index| names.iter().any(|name| *name == event.name[..*index]));
        if let Some(index) = after_known.or(colons().next()) {
            event.key = Some(event.name.split_off(index)[1..].to_owned());
        }
    }
    cue
}

fn parse_mock(text: &str) -> Result<(String, Mock)> {
    let (reference, output) =
        text.split_once('=').context(r#"write REF=JSON, such as 'quote={"status": "pending"}'"#)?;
    Ok((reference.trim().to_owned(), Mock::giving(object_argument(output)?)))
}

fn parse_variable(text: &str) -> Result<(String, String)> {
    let (name, value) = text.split_once('=').context("write NAME=VALUE")?;
    Ok((name.to_owned(), value.to_owned()))
}

fn parse_signal(text: &str) -> Result<Cue> {
    let (reference, after, output) = split_cue(text)?;
    Ok(Cue { after, what: Happening::Signal(reference.to_owned(), Mock::giving(object_argument(output)?)) })
}

fn parse_event(text: &str) -> Result<Cue> {
    let (name, after, payload) = split_cue(text)?;
    let event = Event::from_value(json!({ "name": name, "payload": value_argument(payload)? }))?;
    Ok(Cue { after, what: Happening::Event(event) })
}

/// A key may be an e-mail address, so the `@` that counts is the first with a duration after it.
fn split_cue(text: &str) -> Result<(&str, Duration, &str)> {
    let mut refusal = None;
    for (index, _) in text.match_indices('@') {
        let (after, data) = text[index + 1..].split_once('=').unwrap_or((&text[index + 1..], "{}"));
        match parse_duration(after) {
            Ok(after) => return Ok((text[..index].trim(), after, data)),
            Err(cause) => _ = refusal.get_or_insert(cause),
        }
    }
    refusal.map_or_else(
        || bail!("say when after an @, as in `{}@2d`", printable(text)),
        |cause| Err(cause.into()),
    )
}
