//! jq, in pooled child processes of our own binary. The interpreter has no limit on time, stack or memory, but a
//! process can be ended.
//!
//! A request is two lines, the program as a JSON string and then its input. The answer is one line: a list of the
//! outputs, or a string that says what went wrong. While a program runs, the process writes a space every second as a
//! heartbeat. A busy machine only delays those, while a process that has been stopped sends none.

use std::io::{BufRead, ErrorKind, Write};
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::process::Stdio;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use cpu_time::{ProcessTime, ThreadTime};
use fermata_core::json::{self, TooLarge, Value};
use fermata_core::{Script, ScriptError, limits};
use fermata_time::excerpt;
use jaq_core::data::JustLut;
use jaq_core::load::{self, Arena, File, Loader};
use jaq_core::{Compiler, Ctx, Filter, Vars};
use jaq_json::Val;
use lru::LruCache;
use parking_lot::Mutex;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::process::{Child, ChildStdin, ChildStdout, Command};

use super::script::{MAX_ERROR_CHARS, MOST_MEMORY_BYTES, MOST_TIME};
use super::timeout::run_with_timeout;

/// What would reach outside the program.
const FORBIDDEN: [&str; 3] = ["env", "halt", "halt_error"];

const MOST_PROGRAMS: NonZeroUsize = NonZeroUsize::new(64).unwrap();
const MEMORY_CHECK_EVERY: Duration = Duration::from_millis(2);

const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(1);

/// Wall time after which a process that has neither read nor written anything is killed.
const HEARTBEAT_TIMEOUT: Duration = Duration::from_secs(15);

/// What a process exits with when its program has had its time.
const OUT_OF_TIME: i32 = 124;

/// A process that has had this much data is not used again, since it may keep the memory that it took.
const LARGE_BYTES: usize = 256 << 10;

pub(super) struct Pool {
    command: (PathBuf, &'static str),
    idle: Mutex<Vec<Process>>,
}

struct Process {
    child: Child,
    input: ChildStdin,
    output: BufReader<ChildStdout>,
}

impl Process {
    /// Sends `request` and returns the line that answers it. Fails with `TimedOut` after `HEARTBEAT_TIMEOUT` of silence.
    async fn exchange(&mut self, mut request: &[u8]) -> std::io::Result<Vec<u8>> {
        while !request.is_empty() {
            let written = run_with_timeout(HEARTBEAT_TIMEOUT, self.input.write(request)).await;
            request = &request[written.ok_or(ErrorKind::TimedOut)??..];
        }
        let mut answer = Vec::new();
        loop {
            let received = run_with_timeout(HEARTBEAT_TIMEOUT, self.output.fill_buf()).await;
            let chunk = received.ok_or(ErrorKind::TimedOut)??;
            let length = chunk.len();
            if length == 0 {
                return Err(ErrorKind::UnexpectedEof.into());
            }
            let is_complete = chunk.contains(&b'\n');
            answer.extend_from_slice(chunk);
            self.output.consume(length);
            if is_complete {
                return Ok(answer);
            }
        }
    }
}

impl Pool {
    pub fn new(command: (PathBuf, &'static str)) -> Self {
        Self { command, idle: Mutex::default() }
    }

    pub async fn evaluate(&self, script: &Script) -> Result<Value, ScriptError> {
        let unavailable = |error: std::io::Error| ScriptError::Threw(format!("Cannot run jq: {error}"));
        let is_alive = |process: &mut Process| matches!(process.child.try_wait(), Ok(None));
        let idle = std::iter::from_fn(|| self.idle.lock().pop())
            .find_map(|mut process| is_alive(&mut process).then_some(process));
        let mut process = idle.map_or_else(|| self.spawn(), Ok).map_err(unavailable)?;
        let request = format!("{}\n{}\n", Value::from(script.source.as_str()), script.argument);
        let answer = match process.exchange(request.as_bytes()).await {
            Ok(answer) => answer,
            // Dropping the process kills it.
            Err(error) if error.kind() == ErrorKind::TimedOut => {
                return Err(ScriptError::OutOfTime(format!(
                    "The jq process did not respond within the limit of {} seconds of wall time, and was killed",
                    HEARTBEAT_TIMEOUT.as_secs()
                )));
            }
            Err(_) => {
                drop(process.input);
                return Err(match process.child.wait().await.map_err(unavailable)?.code() {
                    Some(OUT_OF_TIME) => ScriptError::OutOfTime(format!(
                        "The jq program ran past the limit of {} seconds",
                        MOST_TIME.as_secs()
                    )),
                    _ => ScriptError::Threw(format!(
                        "The jq program ran out of stack, or of its {} MiB of memory",
                        MOST_MEMORY_BYTES >> 20
                    )),
                });
            }
        };
        if request.len() + answer.len() < LARGE_BYTES {
            self.idle.lock().push(process);
        }
        match json::parse(&answer) {
            Ok(Value::String(error)) => Err(ScriptError::Threw(error)),
            outputs => outputs.map_err(|error| {
                ScriptError::Threw(format!("The jq program's result is not usable: {error}"))
            }),
        }
    }

    fn spawn(&self) -> std::io::Result<Process> {
        let mut command = Command::new(&self.command.0);
        // Process listings would otherwise show `/proc/self/exe`.
        #[cfg(unix)]
        command.arg0("fermata");
        command
            .arg(self.command.1)
            .env_clear()
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::null());
        let mut child = command.kill_on_drop(true).spawn()?;
        let (input, output) = child.stdin.take().zip(child.stdout.take()).expect("both are piped");
        Ok(Process { child, input, output: BufReader::new(output) })
    }
}

/// Of the programs that a child process has run, and so odd while one is running.
static BEGINNINGS_AND_ENDS: AtomicU64 = AtomicU64::new(0);

/// What a child process does, until its input is closed.
pub fn serve() -> std::io::Result<()> {
    // Ctrl-C and service managers signal every process, and the server still has a use for this one.
    #[cfg(unix)]
    tokio::runtime::Builder::new_current_thread().enable_io().build()?.block_on(async {
        use tokio::signal::unix::{SignalKind, signal};
        signal(SignalKind::interrupt()).and(signal(SignalKind::terminate())).map(drop)
    })?;
    let most_memory = resident() + MOST_MEMORY_BYTES;
    let watchdog = std::thread::spawn(move || watch(most_memory));
    let mut programs = LruCache::new(MOST_PROGRAMS);
    let mut lines = std::io::stdin().lock().lines();
    while let Some((source, input)) = lines.next().transpose()?.zip(lines.next().transpose()?) {
        BEGINNINGS_AND_ENDS.fetch_add(1, Ordering::SeqCst);
        watchdog.thread().unpark();
        let program = programs.try_get_or_insert(source.clone(), || {
            compile(&serde_json::from_str::<String>(&source).unwrap_or_default())
        });
        let answer = program
            .and_then(|program| run(program, &input))
            .unwrap_or_else(|error| Value::from(error).to_string());
        BEGINNINGS_AND_ENDS.fetch_add(1, Ordering::SeqCst);
        writeln!(std::io::stdout(), "{answer}")?;
    }
    Ok(())
}

fn resident() -> usize {
    memory_stats::memory_stats().map_or(0, |memory| memory.physical_mem)
}

/// Sends heartbeats, and ends the process when a program goes past a limit.
fn watch(most_memory: usize) {
    // This thread's own time grows with the load on the machine, and is not the program's.
    let worked = || ProcessTime::now().as_duration().saturating_sub(ThreadTime::now().as_duration());
    loop {
        let (program, before) = (BEGINNINGS_AND_ENDS.load(Ordering::SeqCst), worked());
        if program.is_multiple_of(2) {
            std::thread::park();
            continue;
        }
        let mut last_heartbeat = Instant::now();
        while BEGINNINGS_AND_ENDS.load(Ordering::SeqCst) == program {
            if last_heartbeat.elapsed() >= HEARTBEAT_INTERVAL {
                last_heartbeat = Instant::now();
                // The lock keeps it out of an answer's line, and JSON ignores the spaces around that.
                let mut output = std::io::stdout().lock();
                _ = output.write_all(b" ").and_then(|()| output.flush());
            }
            if worked().saturating_sub(before) > MOST_TIME {
                std::process::exit(OUT_OF_TIME);
            } else if resident() > most_memory {
                std::process::exit(1);
            }
            std::thread::sleep(MEMORY_CHECK_EVERY);
        }
    }
}

fn compile(source: &str) -> Result<Filter<JustLut<Val>>, String> {
    let definitions = jaq_core::defs()
        .chain(jaq_std::defs())
        .chain(jaq_json::defs())
        .filter(|it| !FORBIDDEN.contains(&it.name));
    let functions = jaq_core::funs()
        .chain(jaq_std::funs())
        .chain(jaq_json::funs())
        .filter(|(name, ..)| !FORBIDDEN.contains(name));
    let arena = Arena::default();
    let modules =
        Loader::new(definitions).load(&arena, File { code: source, path: () }).map_err(|errors| {
            let expected = errors.iter().find_map(|(_, error)| match error {
                load::Error::Lex(faults) => {
                    faults.first().map(|(expected, found)| (expected.as_str(), *found))
                }
                load::Error::Parse(faults) => {
                    faults.first().map(|(expected, found)| (expected.as_str(), *found))
                }
                load::Error::Io(_) => None,
            });
            expected.map_or("The jq program may not import anything".to_owned(), |(expected, found)| {
                format!(
                    "The jq program is not well formed: expected {expected} before `{}`",
                    truncate_error(found)
                )
            })
        })?;
    Compiler::default().with_funs(functions).compile(modules).map_err(|errors| {
        let undefined = errors
            .iter()
            .flat_map(|(_, faults)| faults)
            .map(|(name, kind)| format!("{} `{}`", kind.as_str(), excerpt(name)));
        format!(
            "The jq program uses what is not defined: {}",
            undefined.take(5).collect::<Vec<_>>().join(", ")
        )
    })
}

fn truncate_error(text: &str) -> String {
    text.chars().take(MAX_ERROR_CHARS).collect()
}

fn run(program: &Filter<JustLut<Val>>, input: &str) -> Result<String, String> {
    let input = jaq_json::read::parse_single(input.as_bytes()).map_err(|error| error.to_string())?;
    let (mut outputs, mut bytes) = (Vec::new(), 0);
    for output in program.id.run((Ctx::<JustLut<Val>>::new(&program.lut, Vars::new([])), input)) {
        let failure = |exception: jaq_core::Exn<'_, Val>| {
            exception.get_err().map(|error| error.to_string()).unwrap_or_default()
        };
        let output = output.map_err(|exception| truncate_error(&failure(exception)))?.to_string();
        bytes += output.len();
        if bytes > limits::PAYLOAD_BYTES {
            return Err(format!("The jq program's result {}", TooLarge::Bytes));
        }
        outputs.push(output);
    }
    Ok(format!("[{}]", outputs.join(",")))
}
