//! The project's own commands: `cargo xtask test`, `cargo xtask lint`, `cargo xtask dist` and `cargo xtask bench`.

mod bench;
mod checks;
mod dist;
mod tools;

use clap::Parser;

#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Run every test suite, setting up what each needs
    Test,
    /// Check formatting, lints and types
    Lint,
    /// Make a release archive for this machine
    Dist,
    Bench(bench::Bench),
}

fn main() -> anyhow::Result<()> {
    std::env::set_current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/.."))?;
    match Task::parse() {
        Task::Test => checks::test(),
        Task::Lint => checks::lint(),
        Task::Dist => dist::archive(),
        Task::Bench(bench) => bench.run(),
    }
}
