//! Large runs through Conductor's SDKs and the command line: from start to end, and then read back.

use std::path::Path;
use std::time::Instant;

use anyhow::{Result, ensure};
use tokio::process::Command;

use super::report::{Figure, figure};
use super::server::Server;
use super::wide::{self, Trial};
use super::{runs, shapes};
use crate::tools;

pub async fn all(server: &Server) -> Result<Vec<Figure>> {
    tools::run(&mut tools::npm("ci"))?;
    let sdks = [
        ("Python", tools::python()?, "tests/python/timing.py"),
        ("JavaScript", "node".into(), "tests/javascript/timing.js"),
    ];
    let trials: [Trial<'_>; _] = [
        ("payload, kB", &[100, 1_000, 9_000], &shapes::payload),
        ("worker steps in a row", &[100, 1_000], &shapes::steps_in_a_row),
        ("fork of worker steps", &[500, 5_000], &shapes::fork_of_steps),
        ("loop over a list", &[1_000, 10_000], &shapes::loop_over_numbers),
    ];
    let (url, file, mut figures) =
        (format!("http://{}/api", server.address), tempfile::NamedTempFile::new()?, Vec::new());
    for (name, size, shape) in
        trials.iter().flat_map(|(name, sizes, shape)| sizes.iter().map(move |size| (name, size, shape)))
    {
        let (tasks, input) = shape(*size);
        wide::save(server, tasks).await?;
        std::fs::write(&file, input.to_string())?;
        let mut times =
            vec![("CLI", wide::with_workers(server, command_line(server, &url, file.path())).await?)];
        for (sdk, program, script) in &sdks {
            times.push((
                sdk,
                serde_json::from_str(
                    &output(Command::new(program).args([script, &*url]).arg(file.path())).await?,
                )?,
            ));
        }
        for (client, [run, read]) in times {
            let name = format!("{client}, {name}: {size}");
            figures.extend([figure(&name, run, "ms"), figure(format!("{name}, read"), read, "ms")]);
        }
    }
    Ok(figures)
}

async fn command_line(server: &Server, url: &str, input: &Path) -> Result<[f64; 2]> {
    let timed = async |arguments: &[&str]| {
        let (mut command, begun) = (Command::new(tools::target()?.join("release/fermata")), Instant::now());
        output(command.args(arguments).args(["--url", url])).await.map(|said| (said, runs::ms_since(begun)))
    };
    let (_, run) =
        timed(&["run", "start", "wide", "--follow", "--input", &format!("@{}", input.display())]).await?;
    let newest = server.connect().await?.get("/workflow/search?size=1").await?;
    let (shown, read) =
        timed(&["run", "show", newest["results"][0]["workflowId"].as_str().unwrap_or_default()]).await?;
    ensure!(shown.contains("COMPLETED, for"), "the run has not completed: {shown:.500}");
    Ok([run, read])
}

async fn output(command: &mut Command) -> Result<String> {
    let output = tokio::time::timeout(runs::PATIENCE, command.kill_on_drop(true).output()).await??;
    ensure!(output.status.success(), "{command:?} failed: {}", String::from_utf8_lossy(&output.stderr));
    Ok(String::from_utf8(output.stdout)?)
}
