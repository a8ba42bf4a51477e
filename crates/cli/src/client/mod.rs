//! The commands that call a server.

pub mod calendar;
pub mod event;
pub mod run;
pub mod waits;
pub mod workflow;

use std::cell::OnceCell;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use fermata_core::Settings;
use fermata_core::json::{self, Value};
use fermata_time::{Moment, Place, Zone, format_distance, parse_until};
use reqwest::Method;
use reqwest::blocking::Response;
use url::Url;

use crate::terminal::{self, FAINT, paint};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);

/// What each of them takes.
#[derive(clap::Args)]
#[command(next_help_heading = "Common options")]
pub struct Flags {
    /// The server, with or without /api
    #[arg(long, global = true, env = "FERMATA_URL", default_value = "http://127.0.0.1:8080", value_parser = parse_url)]
    url: Url,
    /// The secret of an API key. Other users can see a command line, so prefer the variable
    #[arg(long, global = true, env = "FERMATA_KEY", hide_env_values = true, value_name = "SECRET")]
    api_key: Option<String>,
    /// The zone in which times are shown and read [default: this machine's]
    #[arg(long, global = true, env = "FERMATA_DISPLAY_TIME_ZONE", value_name = "ZONE", value_parser = Zone::parse)]
    time_zone: Option<Zone>,
    /// Print JSON
    #[arg(long, global = true)]
    json: bool,
}

/// A subcommand, with the flags that all share.
#[derive(clap::Args)]
pub struct Remote<C: clap::Subcommand> {
    #[command(subcommand)]
    command: C,
    #[command(flatten)]
    flags: Flags,
}

/// A failed request whose caller may need more than a message.
#[derive(Debug)]
enum RequestError {
    /// The server answered with an error. `body` has its `status` and `message`.
    Rejected { body: Value },
    /// The request was sent, but no complete response came, so its outcome is unknown.
    ConnectionLost { server: String, cause: String },
}

impl std::fmt::Display for RequestError {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Rejected { body } => f.write_str(text(&body["message"])),
            Self::ConnectionLost { server, cause } => {
                write!(f, "the connection to {server} was lost before its reply was complete ({cause})")
            }
        }
    }
}

impl std::error::Error for RequestError {}

pub struct Client {
    http: reqwest::blocking::Client,
    flags: Flags,
    zone: Zone,
    now: OnceCell<Moment>,
}

impl<C: clap::Subcommand> Remote<C> {
    pub fn run<T>(self, run: fn(C, &Client) -> Result<T>) -> Result<T> {
        let Self { command, flags } = self;
        let builder = reqwest::blocking::Client::builder().connect_timeout(CONNECT_TIMEOUT).timeout(None);
        // Reading the machine's certificates takes longer than most commands do.
        let builder =
            if flags.url.scheme() == "https" { builder } else { builder.tls_certs_only([]).no_proxy() };
        let of_machine = || Zone::parse(jiff::tz::TimeZone::system().iana_name()?).ok();
        let zone = flags.time_zone.clone().or_else(of_machine).unwrap_or_default();
        run(command, &Client { http: builder.build()?, flags, zone, now: OnceCell::new() })
    }
}

impl Client {
    /// Each of `path` is one segment, whatever it holds. A reply that is not JSON becomes a string.
    fn call(
        &self,
        method: Method,
        path: &[&str],
        query: &[(&str, String)],
        body: Option<String>,
    ) -> Result<Value> {
        self.read_reply(self.send_request(method, path, query, body)?)
    }

    /// Prints the reply to a GET as JSON. One that the server streams is passed through, since it may not fit in memory.
    fn print_reply(&self, path: &[&str]) -> Result<()> {
        let reply = self.send_request(Method::GET, path, &[], None)?;
        if reply.status().is_success() && reply.content_length().is_none() {
            return terminal::print_json_stream(reply).context("the reply ended early");
        }
        self.read_reply(reply).map(|body| terminal::print_json(&body))
    }

    fn send_request(
        &self,
        method: Method,
        path: &[&str],
        query: &[(&str, String)],
        body: Option<String>,
    ) -> Result<Response> {
        let mut url = self.flags.url.clone();
        url.path_segments_mut()
            .into_iter()
            .for_each(|mut segments| _ = segments.pop_if_empty().push("api").extend(path));
        url.query_pairs_mut().extend_pairs(query.iter().filter(|(_, value)| !value.is_empty()));
        let request = self
            .flags
            .api_key
            .iter()
            .fold(self.http.request(method, url), |request, key| request.bearer_auth(key.trim()));
        request.body(body.unwrap_or_default()).send().map_err(|error| self.convert_error(error))
    }

    fn convert_error(&self, error: reqwest::Error) -> anyhow::Error {
        let server = self.flags.url.origin().ascii_serialization();
        let was_sent = !error.is_connect() && !error.is_builder();
        let cause = anyhow::Error::from(error).root_cause().to_string();
        if was_sent {
            return RequestError::ConnectionLost { server, cause }.into();
        }
        anyhow!(
            "cannot reach the server at {server} ({cause}); start it with `fermata serve`, or name another with --url"
        )
    }

    fn read_reply(&self, reply: Response) -> Result<Value> {
        let server = self.flags.url.origin().ascii_serialization();
        let (status, is_json) =
            (reply.status(), reply.headers().get("content-type").is_some_and(|it| it == "application/json"));
        let bytes = reply.bytes().map_err(|error| self.convert_error(error))?;
        let body =
            if is_json { json::parse_trusted(&bytes)? } else { String::from_utf8_lossy(&bytes).into() };
        match body["message"].as_str() {
            _ if status.is_success() => Ok(body),
            Some(_) if status == 401 && self.flags.api_key.is_none() => {
                bail!("{server} needs an API key; set FERMATA_KEY to its secret")
            }
            Some(_) => Err(RequestError::Rejected { body }.into()),
            // A proxy has lost its connection to the server, or has timed out on it.
            None if matches!(status.as_u16(), 502 | 504) => {
                Err(RequestError::ConnectionLost { server, cause: status.to_string() }.into())
            }
            None => bail!("{server} answered {status}, which is not how Fermata answers; check --url"),
        }
    }

    fn get(&self, path: &[&str], query: &[(&str, String)]) -> Result<Value> {
        self.call(Method::GET, path, query, None)
    }

    fn send(&self, method: Method, path: &[&str], body: &Value) -> Result<Value> {
        self.call(method, path, &[], Some(body.to_string()))
    }

    /// The server's time, which may be virtual, as of the first call.
    fn now(&self) -> Result<Moment> {
        if let Some(now) = self.now.get() {
            return Ok(*now);
        }
        let now =
            moment(&self.get(&["clock"], &[])?["now"]).context("that server is not Fermata; check --url")?;
        Ok(*self.now.get_or_init(|| now))
    }

    fn settings(&self) -> Result<Settings> {
        Ok(Settings::default().changed(self.get(&["settings"], &[])?)?)
    }

    fn read_moment(&self, text: &str) -> Result<Moment> {
        Ok(fermata_time::parse_when(text, Place::new(&self.zone, self.now()?))?)
    }

    /// `Wed 2027-01-06 09:00:00 CET (in 2d 3h)`, or nothing.
    fn when(&self, value: &Value) -> Result<String> {
        let Some(at) = moment(value) else { return Ok(String::new()) };
        Ok(format!(
            "{} {}",
            self.zone.show(at),
            paint(FAINT, format!("({})", format_distance(at, self.now()?)))
        ))
    }

    /// Prints the data: as it is with `--json`, and otherwise as `readable` gives it.
    fn print(&self, data: &Value, readable: impl FnOnce() -> Result<String>) -> Result<()> {
        if self.flags.json {
            terminal::print_json(data)
        } else {
            terminal::print(readable()?)
        }
        Ok(())
    }

    /// Prints a table with a row for each entry, or says that there are none.
    fn print_table<const N: usize>(
        &self,
        entries: &[Value],
        what: &str,
        headings: [&str; N],
        row: impl Fn(&Value) -> Result<[String; N]>,
    ) -> Result<()> {
        if entries.is_empty() && !self.flags.json {
            terminal::tell(format!("There are no {what}."));
            return Ok(());
        }
        self.print(&entries.into(), || {
            Ok(terminal::table(headings, entries.iter().map(row).collect::<Result<Vec<_>>>()?))
        })
    }

    /// Says what was done, which is no data, or with `--json` prints `data`.
    fn report(&self, data: &Value, words: impl std::fmt::Display) {
        if self.flags.json { terminal::print_json(data) } else { terminal::tell(words) }
    }
}

/// The API writes a moment as epoch milliseconds, with 0 for none, but in summaries as text.
fn moment(value: &Value) -> Option<Moment> {
    let written =
        || parse_until(value.as_str()?, Place::new(&Zone::default(), Moment::EPOCH)).ok().map(|it| it.moment);
    value.as_i64().map(Moment::from_epoch_ms).or_else(written).filter(|at| *at != Moment::EPOCH)
}

fn entries(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

fn parse_url(text: &str) -> Result<Url> {
    let base = text.trim().trim_end_matches('/').trim_end_matches("/api");
    let url = Url::parse(&if base.contains("://") { base.to_owned() } else { format!("http://{base}") }).ok();
    url.filter(|url| matches!(url.scheme(), "http" | "https"))
        .context("write an address such as http://127.0.0.1:8080")
}
