//! Writing to a terminal. Colours are dropped where they are not wanted, as under NO_COLOR or in a pipe.

use std::fmt::Display;
use std::io::{IsTerminal, Write};
use std::process::ExitCode;
use std::time::Duration;

use anstyle::{AnsiColor, Style};
use anyhow::{Result, ensure};
pub use fermata_console::count;
use fermata_core::json::{self, Value};
use indicatif::ProgressBar;

pub const BOLD: Style = Style::new().bold();
pub const FAINT: Style = Style::new().dimmed();
pub const GOOD: Style = AnsiColor::Green.on_default();
pub const WARY: Style = AnsiColor::Yellow.on_default();
pub const BAD: Style = AnsiColor::Red.on_default();

/// Users' text, with nothing left in it that a terminal would act on.
pub fn printable(text: &str) -> String {
    text.replace(['\t', '\n'], " ").replace(is_unprintable, "\u{fffd}")
}

/// Whether `c` is a control character, reorders or breaks the text around it, or is not allowed in XML.
fn is_unprintable(c: char) -> bool {
    let is_bidi_control =
        matches!(c, '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    c.is_control() || is_bidi_control || matches!(c, '\u{2028}' | '\u{2029}' | '\u{fffe}' | '\u{ffff}')
}

/// Replaces each unprintable character, other than a line feed, with its JSON escape.
pub fn escape_unprintable(text: &str) -> String {
    let mut escaped = String::with_capacity(text.len());
    for c in text.chars() {
        if c != '\n' && is_unprintable(c) {
            escaped.push_str(&format!("\\u{:04x}", c as u32));
        } else {
            escaped.push(c);
        }
    }
    escaped
}

pub fn paint(style: Style, text: impl Display) -> String {
    let text = printable(&text.to_string());
    if text.is_empty() { text } else { format!("{style}{text}{style:#}") }
}

/// A value as a table shows it.
pub fn cell(value: &Value) -> String {
    if value.is_null() { String::new() } else { printable(&json::to_text(value)) }
}

/// The status or state of a run or a task, in its colour.
pub fn status(name: &str) -> String {
    let style = match name {
        "COMPLETED" => GOOD,
        "FAILED" | "FAILED_WITH_TERMINAL_ERROR" | "TIMED_OUT" => BAD,
        "TERMINATED" | "CANCELED" | "SKIPPED" => FAINT,
        _ => WARY,
    };
    paint(style, name)
}

/// Prints a line of data. A reader that has left, as `head` does, is no error.
pub fn print(line: impl Display) {
    _ = anstream::stdout().write_all(format!("{line}\n").as_bytes());
}

/// JSON escapes only some of what a terminal acts on.
pub fn print_json(value: &Value) {
    let text = if std::io::stdout().is_terminal() { format!("{value:#}") } else { value.to_string() };
    _ = writeln!(std::io::stdout(), "{}", escape_unprintable(&text));
}

/// Prints JSON text as it is read. The error is that of reading it.
pub fn print_json_stream(json: impl std::io::Read) -> std::io::Result<()> {
    use std::io::{BufRead, BufReader, BufWriter};

    let (mut input, mut output) = (BufReader::new(json), BufWriter::new(std::io::stdout().lock()));
    // A comma is never part of a longer UTF-8 sequence, so each piece can be decoded alone.
    let mut piece = Vec::new();
    while input.read_until(b',', &mut piece)? > 0 {
        if output.write_all(escape_unprintable(&String::from_utf8_lossy(&piece)).as_bytes()).is_err() {
            break;
        }
        piece.clear();
    }
    _ = writeln!(output);
    Ok(())
}

/// Says something that is not data.
pub fn tell(line: impl Display) {
    _ = writeln!(anstream::stderr(), "{line}");
}

/// Lines up cells that are already printable.
pub fn table<const N: usize>(headings: [&str; N], rows: impl IntoIterator<Item = [String; N]>) -> String {
    let mut writer = tabwriter::TabWriter::new(Vec::new()).ansi(true);
    let headings =
        headings.iter().any(|it| !it.is_empty()).then(|| headings.map(|heading| paint(BOLD, heading)));
    headings.into_iter().chain(rows).for_each(|row| _ = writeln!(writer, "{}", row.join("\t")));
    let text = String::from_utf8_lossy(&writer.into_inner().unwrap_or_default()).into_owned();
    text.lines().map(str::trim_end).collect::<Vec<_>>().join("\n")
}

/// It shows only on a terminal, and goes when it is dropped.
pub fn spinner(message: impl Into<String>) -> ProgressBar {
    let spinner = ProgressBar::new_spinner().with_message(message.into());
    spinner.enable_steady_tick(Duration::from_millis(100));
    spinner
}

/// Asks before a bulk change, unless `--yes` was given.
pub fn confirm(change: &str, is_agreed: bool) -> Result<()> {
    if is_agreed {
        return Ok(());
    }
    _ = write!(anstream::stderr(), "{}? [y/N] ", printable(change));
    let answer = std::io::stdin().lines().next().transpose()?;
    if !std::io::stdin().is_terminal() || answer.is_none() {
        tell("");
    }
    let is_yes = answer.is_some_and(|answer| ["y", "yes"].contains(&&*answer.trim().to_lowercase()));
    ensure!(is_yes, "nothing was changed; answer y, or pass --yes");
    Ok(())
}

pub fn exit_code(is_success: bool) -> ExitCode {
    if is_success { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
