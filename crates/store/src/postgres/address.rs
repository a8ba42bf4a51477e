//! Reads a connection URL and the `PG*` variables as libpq does.

use std::collections::BTreeMap;
use std::fmt;

use percent_encoding::percent_decode_str;
use tokio_postgres::Config;
use tokio_postgres::config::Host;
use tokio_postgres_rustls::MakeRustlsConnect;

use super::tls;
use crate::{Result, StoreError};

/// Each variable, and the parameter that it gives unless the URL does.
const VARIABLES: [(&str, &str); 16] = [
    ("PGHOST", "host"),
    ("PGHOSTADDR", "hostaddr"),
    ("PGPORT", "port"),
    ("PGUSER", "user"),
    ("PGPASSWORD", "password"),
    ("PGDATABASE", "dbname"),
    ("PGOPTIONS", "options"),
    ("PGAPPNAME", "application_name"),
    ("PGCONNECT_TIMEOUT", "connect_timeout"),
    ("PGTARGETSESSIONATTRS", "target_session_attrs"),
    ("PGCHANNELBINDING", "channel_binding"),
    ("PGSSLMODE", "sslmode"),
    ("PGSSLNEGOTIATION", "sslnegotiation"),
    ("PGSSLROOTCERT", "sslrootcert"),
    ("PGSSLCERT", "sslcert"),
    ("PGSSLKEY", "sslkey"),
];

const DEFAULTS: [(&str, &str); 5] = [
    ("host", "localhost"),
    ("application_name", "fermata"),
    ("connect_timeout", "5"),
    ("keepalives_idle", "10"),
    ("schema", "fermata"),
];

pub(super) const MAX_SCHEMA_BYTES: usize = 40;

pub(super) type Parameters = BTreeMap<String, String>;

#[derive(Clone)]
pub(crate) struct Address {
    pub(super) config: Config,
    pub(super) tls: MakeRustlsConnect,
    pub(super) schema: String,
}

impl Address {
    /// Reads what follows `postgres://`.
    pub fn parse(url: &str, variable: &dyn Fn(&str) -> Option<String>) -> Result<Self> {
        let mut parameters: Parameters =
            DEFAULTS.map(|(key, value)| (key.to_owned(), value.to_owned())).into();
        parameters.extend(
            VARIABLES.iter().filter_map(|(name, key)| {
                Some(((*key).to_owned(), variable(name).filter(|v| !v.is_empty())?))
            }),
        );
        parameters.extend(split(url).into_iter().filter(|(_, value)| !value.is_empty()));

        let schema = parameters.remove("schema").unwrap_or_default();
        if !(1..=MAX_SCHEMA_BYTES).contains(&schema.len())
            || schema.contains(|c: char| !matches!(c, 'a'..='z' | '0'..='9' | '_'))
        {
            return Err(StoreError(
                "`schema` may have up to 40 lower-case letters, digits and underscores".to_owned(),
            ));
        }
        let tls = tls::connector(&mut parameters)?;
        let quoted = parameters
            .iter()
            .map(|(key, value)| format!("{key}='{}' ", value.replace('\\', "\\\\").replace('\'', "\\'")));
        let config = quoted.collect::<String>().parse::<Config>()?;
        Ok(Self { config, tls, schema })
    }
}

/// `user:password@host:port,host:port/dbname?key=value`, each part optional.
fn split(url: &str) -> Vec<(String, String)> {
    // The last `@` counts, so that no part of a password that was not escaped is taken for a host and shown.
    let is_in_query = |before: &str| {
        before.split_once("/").is_some_and(|(_, path)| path.contains('?') && path.contains('='))
    };
    let at = url.rmatch_indices('@').map(|(at, _)| at).find(|at| !is_in_query(&url[..*at]));
    let (credentials, rest) = at.map_or(("", url), |at| (&url[..at], &url[at + 1..]));
    let (user, password) = credentials.split_once(':').unwrap_or((credentials, ""));
    let (rest, query) = rest.split_once('?').unwrap_or((rest, ""));
    let (servers, database) = rest.split_once('/').unwrap_or((rest, ""));
    let servers = servers
        .split(',')
        .map(|server| server.rsplit_once(':').filter(|_| !server.ends_with(']')).unwrap_or((server, "")));
    let (hosts, ports): (Vec<_>, Vec<_>) =
        servers.map(|(host, port)| (host.trim_matches(['[', ']']), port)).unzip();
    let (hosts, ports) =
        (hosts.join(","), if ports.concat().is_empty() { String::new() } else { ports.join(",") });

    let named =
        [("user", user), ("password", password), ("host", &hosts), ("port", &ports), ("dbname", database)];
    let pairs =
        named.into_iter().chain(query.split('&').map(|pair| pair.split_once('=').unwrap_or((pair, ""))));
    pairs
        .map(|(key, value)| (key.to_owned(), percent_decode_str(value).decode_utf8_lossy().into_owned()))
        .collect()
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let host = match self.config.get_hosts().first() {
            Some(Host::Tcp(host)) => host.as_str(),
            _ => "(socket)",
        };
        let port = self.config.get_ports().first().unwrap_or(&5432);
        write!(
            f,
            "postgres://{host}:{port}/{}?schema={}",
            self.config.get_dbname().unwrap_or_default(),
            self.schema
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(url: &str) -> Result<Address> {
        let variables =
            BTreeMap::from([("PGPORT", "6432"), ("PGPASSWORD", "from variable"), ("PGDATABASE", "shared")]);
        Address::parse(url, &|name| variables.get(name).map(|value| (*value).to_owned()))
    }

    #[test]
    fn the_url_comes_before_the_variables() {
        for (url, shown, password) in [
            ("", "postgres://localhost:6432/shared?schema=fermata", "from variable"),
            ("me:it%27s@db/app?schema=two", "postgres://db:6432/app?schema=two", "it's"),
            ("me:a@b/c?d#e@[::1]:5433,other/", "postgres://::1:5433/shared?schema=fermata", "a@b/c?d#e"),
            ("db/app?user=me@corp&password=p", "postgres://db:6432/app?schema=fermata", "p"),
        ] {
            let address = parse(url).unwrap();
            assert_eq!(
                (address.to_string().as_str(), address.config.get_password()),
                (shown, Some(password.as_bytes()))
            );
        }
    }

    #[test]
    fn a_refusal_names_the_parameter_and_never_the_password() {
        for (url, named) in [
            ("me:hunter2", "port"),
            ("me:hunter2@db?sslmode=on", "sslmode"),
            ("me:hunter2@db?schema=a;b", "schema"),
        ] {
            let refusal = parse(url).err().unwrap().to_string();
            assert!(refusal.contains(named) && !refusal.contains("hunter2"), "{refusal}");
        }
    }
}
