//! `fermata keys`.

use anyhow::Result;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use fermata_core::json::{Value, json};
use fermata_engine::{KEY_DELAY, Key, Role};
use fermata_store::{Purpose, Store};
use fermata_time::Zone;

use crate::store::StoreFlag;
use crate::terminal::{self, printable, tell};

#[derive(clap::Args)]
pub struct Keys {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    store: StoreFlag,
    /// Print JSON
    #[arg(long, global = true)]
    json: bool,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Make a key, and print its secret. Once there is one, every caller needs a key
    #[command(after_help = "Example:\n  export FERMATA_KEY=$(fermata keys create ada --role admin)")]
    Create {
        /// Who or what will use it. It is the SDKs' key id, and what a run's history shows
        name: String,
        /// An admin does anything, an operator steers runs, a worker does tasks, and a reader only looks
        #[arg(long, ignore_case = true, value_parser = PossibleValuesParser::new(Role::ALL.map(Role::name)).map(role_named))]
        role: Role,
    },
    /// List the keys
    #[command(after_help = "Example:\n  fermata keys list")]
    List,
    /// Delete a key, which ends its tokens and sessions too
    #[command(after_help = "Example:\n  fermata keys revoke ada")]
    Revoke { name: String },
    /// Let callers on loopback in without a key again, after the last key has been revoked
    #[command(after_help = "Example:\n  fermata keys open")]
    Open,
}

fn role_named(name: String) -> Role {
    Role::ALL
        .into_iter()
        .find(|role| role.name().eq_ignore_ascii_case(&name))
        .expect("it is one of the possible values")
}

impl Keys {
    pub fn run(self) -> Result<()> {
        let location = self.store.location()?;
        let purpose = if matches!(self.command, Command::Create { .. }) {
            Purpose::Preparing
        } else {
            Purpose::Visiting
        };
        let store: &dyn Store = &*location.open(purpose)?;
        let (data, text, news) = match self.command {
            Command::List => return list(store, self.json),
            Command::Create { name, role } => {
                let secret = Key::create(store, &name, role)?;
                let news = format!(
                    "Made the {} key `{name}` in {location}. Its secret is shown only this once.",
                    role.name()
                );
                (json!({ "keyId": name, "keySecret": secret, "role": role.name() }), Some(secret), news)
            }
            Command::Revoke { name } => {
                Key::revoke(store, &name)?;
                let is_last = Key::all(&mut *store.reader()?)?.is_empty();
                let left = if is_last {
                    " No key is left, so nobody is let in until you run `fermata keys create` or `fermata keys open`."
                } else {
                    ""
                };
                (json!({ "revoked": name }), None, format!("Revoked `{name}`.{left}"))
            }
            Command::Open => {
                Key::open_store(store)?;
                let news = format!(
                    "Opened {location}. Whoever can reach a server of it on loopback, through a proxy too, is an admin."
                );
                (json!({ "open": true }), None, news)
            }
        };
        // So that every server knows by the time this returns.
        std::thread::sleep(KEY_DELAY);
        tell(printable(&news));
        if self.json {
            terminal::print_json(&data)
        } else {
            text.into_iter().for_each(terminal::print)
        }
        Ok(())
    }
}

fn list(store: &dyn Store, is_json: bool) -> Result<()> {
    let keys = Key::all(&mut *store.reader()?)?;
    if is_json {
        let describe =
            |key: &Key| json!({ "keyId": key.name, "role": key.role.name(), "createTime": key.created_at });
        terminal::print_json(&keys.iter().map(describe).collect::<Value>());
    } else {
        let row = |key: &Key| {
            [printable(&key.name), key.role.name().to_owned(), Zone::default().show(key.created_at)]
        };
        terminal::print(terminal::table(["NAME", "ROLE", "CREATED"], keys.iter().map(row)));
    }
    Ok(())
}
