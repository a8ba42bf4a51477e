//! The `fermata` binary. Data goes to stdout, and everything else to stderr.

mod check;
mod client;
mod definitions;
mod files;
mod keys;
mod open_files;
mod serve;
mod simulate;
mod store;
mod terminal;
mod test;
mod timeline;
mod when;

use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::{CommandFactory, Parser, Subcommand, ValueEnum};
use fermata_engine::Host;

use self::client::{Remote, calendar, event, run, waits, workflow};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// A durable workflow engine built around waiting.
#[derive(Parser)]
#[command(
    name = "fermata",
    version,
    after_help = "Examples:\n  fermata simulate approval.json\n  fermata serve --load flows/"
)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    Serve(serve::Serve),
    Check(check::Check),
    When(when::When),
    Simulate(simulate::Simulate),
    Test(test::Test),
    /// Save, list and delete a server's workflows
    #[command(after_help = "Example:\n  fermata workflow put approval.json")]
    Workflow(Remote<workflow::Command>),
    /// Start, watch and steer a server's runs
    #[command(after_help = "Example:\n  fermata run start approval --follow")]
    Run(Remote<run::Command>),
    /// See what is waiting and until when, and move it
    #[command(after_help = "Example:\n  fermata waits list --to 2d")]
    Waits(Remote<waits::Command>),
    /// Publish events
    #[command(after_help = "Example:\n  fermata event send payment.received --key 7")]
    Event(Remote<event::Command>),
    /// Keep a server's business calendars
    #[command(after_help = "Example:\n  fermata calendar import office holidays.ics")]
    Calendar(Remote<calendar::Command>),
    /// Look after a store
    #[command(after_help = "Example:\n  fermata store backup backup.db")]
    Store(store::Care),
    /// Keep the API keys in a store, whether or not it is being served
    #[command(after_help = "Example:\n  fermata keys create mailer --role worker")]
    Keys(keys::Keys),
    /// Print a JSON Schema, with which editors complete and check files
    #[command(after_help = "Example:\n  fermata schema workflow > workflow.schema.json")]
    Schema {
        of: Schema,
    },
    /// Print a script that makes a shell complete these commands
    #[command(after_help = "Example:\n  source <(fermata completions bash)")]
    Completions {
        shell: clap_complete::Shell,
    },
    /// What the server runs jq programs in
    #[command(hide = true)]
    JqProcess,
}

#[derive(Clone, Copy, ValueEnum)]
enum Schema {
    Workflow,
    Scenario,
}

fn main() -> ExitCode {
    let command = Arguments::parse().command;
    if matches!(command, Command::Serve(_) | Command::Simulate(_) | Command::Test(_)) {
        hide_host_zone();
    }
    perform(command).unwrap_or_else(|error| {
        terminal::tell(format!(
            "{}: {}",
            terminal::paint(terminal::BAD, "error"),
            terminal::printable(&format!("{error:#}"))
        ));
        ExitCode::FAILURE
    })
}

fn perform(command: Command) -> Result<ExitCode> {
    match command {
        Command::Check(check) => return check.run(),
        Command::Simulate(simulate) => return simulate.run(),
        Command::Test(test) => return test.run(),
        Command::Run(remote) => return remote.run(run::run),
        Command::Serve(serve) => serve.run()?,
        Command::When(when) => when.run()?,
        Command::Workflow(remote) => remote.run(workflow::run)?,
        Command::Waits(remote) => remote.run(waits::run)?,
        Command::Event(remote) => remote.run(event::run)?,
        Command::Calendar(remote) => remote.run(calendar::run)?,
        Command::Store(store) => return store.run(),
        Command::Keys(keys) => keys.run()?,
        Command::Schema { of: Schema::Workflow } => {
            terminal::print(include_str!("../../../schemas/workflow.schema.json").trim_end())
        }
        Command::Schema { of: Schema::Scenario } => {
            terminal::print(include_str!("../../../schemas/scenario.schema.json").trim_end())
        }
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Arguments::command(), "fermata", &mut script);
            terminal::print(String::from_utf8(script)?);
        }
        Command::JqProcess => fermata_engine::serve_jq()?,
    }
    Ok(ExitCode::SUCCESS)
}

fn host() -> Result<Host> {
    // On Linux this link still leads to the running binary after an upgrade has removed or replaced its path.
    let running_binary = std::path::Path::new("/proc/self/exe");
    let program = if running_binary.exists() {
        running_binary.to_owned()
    } else {
        std::env::current_exe().context("cannot find this program's own file")?
    };
    Ok(Host { jq_command: (program, "jq-process"), describe: fermata_api::describe })
}

/// JavaScript's `Date` asks the C library for the local zone, and no result may depend on the host's.
#[allow(unsafe_code)]
fn hide_host_zone() {
    // SAFETY: no other thread exists yet.
    unsafe { std::env::set_var("TZ", "UTC0") }
}
