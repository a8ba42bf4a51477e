//! API keys, and the tokens that stand for them.
//!
//! A secret hashes to a **pass**, and the store has only the hash of that. A token is the pass with a signed expiry.
//! So a token cannot be made from a copy of the store, and is of no use by itself once it has expired.

mod revocation;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use blake3::Hash;
use fermata_core::json::{Value, json};
use fermata_core::{Error, Fields};
use fermata_store::{Commit, Document, Edit, Kind, Reader, Store, Wants};
use fermata_time::{Moment, excerpt};
use parking_lot::Mutex;

use self::revocation::{RevokedTokens, TokenId};
use crate::documents::{all, parse, put, signing_key};
use crate::{Engine, EngineError, Result};

/// No request is judged by keys that were read longer ago than this.
pub const KEY_DELAY: Duration = Duration::from_secs(1);

/// The switch that turns off access without a key. Revoking a key sets it, and only [`Key::open_store`] clears it.
const KEYLESS_ACCESS_SWITCH: &str = "keyless-access";

/// The switch that turns off the rejection of proxied requests without a key. [`Key::open_store`] sets it.
const PROXY_CHECK_SWITCH: &str = "proxy-check";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Role {
    Admin,
    Operator,
    Worker,
    Reader,
}

#[derive(Debug)]
pub struct Key {
    pub name: String,
    pub role: Role,
    pub created_at: Moment,
    hash: Hash,
    revoked_tokens: RevokedTokens,
}

#[derive(Default)]
pub struct Keyring {
    by_hash: HashMap<Hash, Arc<Key>>,
    signing_key: [u8; 32],
    /// Whether a key has been revoked since the store was last opened on purpose.
    is_closed: bool,
    is_opened_explicitly: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum BadToken {
    Expired,
    Invalid,
}

/// The keys as last read, and when that read began.
#[derive(Default)]
pub(crate) struct KeyCache {
    latest: Mutex<(Arc<Keyring>, Option<Instant>)>,
    reading: Arc<tokio::sync::Mutex<()>>,
}

impl Role {
    pub const ALL: [Self; 4] = [Self::Admin, Self::Operator, Self::Worker, Self::Reader];

    pub fn name(self) -> &'static str {
        ["admin", "operator", "worker", "reader"][self as usize]
    }
}

impl Key {
    fn read(mut document: Value) -> Result<Self> {
        let revoked_tokens = RevokedTokens::from_json(&document["revokedTokens"]);
        Ok(Fields::read(&mut document, |fields| {
            let role = fields.require("role", |fields, key| {
                fields.choice(key, &Role::ALL.map(|role| (role.name(), role)))
            });
            let hash =
                fields.text("hash").and_then(|hash| Hash::from_hex(hash).ok()).unwrap_or([0; 32].into());
            let created_at = Moment::from_epoch_ms(fields.whole("createTime", 0..=i64::MAX).unwrap_or(0));
            Some(Self {
                name: fields.require("name", Fields::name)?,
                role: role?,
                created_at,
                hash,
                revoked_tokens,
            })
        })?)
    }

    pub fn all(reader: &mut dyn Reader) -> Result<Vec<Self>> {
        all(reader, Kind::ApiKey)?.into_iter().map(Self::read).collect()
    }

    /// Gives its secret, which nothing keeps. The store may be being served.
    pub fn create(store: &dyn Store, name: &str, role: Role) -> Result<String> {
        let secret = format!("fermata_{}", random_secret()?);
        edit(store, |reader, now| {
            let is_taken = find_key_document(reader, name)?;
            let hash = blake3::hash(pass_of(&secret).as_bytes()).to_string();
            let document = json!({ "name": name, "role": role.name(), "createTime": now, "hash": hash });
            Self::read(document.clone())?;
            let taken = || {
                Error::Conflict(format!("There is a key `{name}` already; revoke it, or choose another name"))
            };
            if is_taken.is_some() { Err(taken().into()) } else { Ok(vec![put(Kind::ApiKey, name, document)]) }
        })
        .map(|()| secret)
    }

    pub fn revoke(store: &dyn Store, name: &str) -> Result<()> {
        let unknown = || EngineError::not_found(format!("There is no key `{}`", excerpt(name)));
        edit(store, |reader, _| {
            let key = find_key_document(reader, name)?.ok_or_else(unknown)?;
            Ok(vec![
                Edit::Delete(Kind::ApiKey, key),
                Edit::Put(Kind::Switch, build_switch(KEYLESS_ACCESS_SWITCH)),
            ])
        })
    }

    /// Lets a server on loopback admit callers without a key again. The store must have no keys.
    pub fn open_store(store: &dyn Store) -> Result<()> {
        edit(store, |reader, _| {
            if let Some(key) = Self::all(reader)?.first() {
                let message = format!("The store still has the key `{}`; revoke every key first", key.name);
                return Err(Error::Conflict(message).into());
            }
            Ok(vec![
                Edit::Delete(Kind::Switch, build_switch(KEYLESS_ACCESS_SWITCH)),
                Edit::Put(Kind::Switch, build_switch(PROXY_CHECK_SWITCH)),
            ])
        })
    }
}

fn edit(store: &dyn Store, decide: impl FnOnce(&mut dyn Reader, Moment) -> Result<Vec<Edit>>) -> Result<()> {
    let mut writer = store.writer()?;
    let now = writer.begin(&Wants { catalog: true, ..Wants::default() })?.state.now;
    let documents = decide(writer.reader(), now)?;
    Ok(writer.commit(&Commit { now, documents, ..Commit::default() }).map(drop)?)
}

fn find_key_document(reader: &mut dyn Reader, name: &str) -> Result<Option<Document>> {
    Ok(reader.documents(Kind::ApiKey, Some(name))?.pop())
}

fn build_switch(name: &str) -> Document {
    Document { name: name.to_owned(), version: 0, body: "null".to_owned() }
}

/// 256 bits, in hexadecimal.
pub(crate) fn random_secret() -> Result<Hash> {
    let mut secret = [0; 32];
    getrandom::fill(&mut secret).map(|()| secret.into()).map_err(EngineError::internal)
}

fn pass_of(secret: &str) -> Hash {
    blake3::hash(secret.as_bytes())
}

impl Keyring {
    fn read(reader: &mut dyn Reader) -> Result<Self> {
        let signing_key =
            blake3::derive_key("Fermata tokens", signing_key(reader)?.unwrap_or_default().as_bytes());
        let switches = reader.documents(Kind::Switch, None)?;
        let has_switch = |name| switches.iter().any(|switch| switch.name == name);
        Ok(Self {
            is_closed: has_switch(KEYLESS_ACCESS_SWITCH),
            is_opened_explicitly: has_switch(PROXY_CHECK_SWITCH),
            by_hash: Key::all(reader)?.into_iter().map(|key| (key.hash, key.into())).collect(),
            signing_key,
        })
    }

    pub fn is_empty(&self) -> bool {
        self.by_hash.is_empty()
    }

    /// Whether every caller needs a key: the store has one, or has had one and was not opened afterwards.
    pub fn requires_key(&self) -> bool {
        self.is_closed || !self.is_empty()
    }

    /// Whether `fermata keys open` has been run on the store.
    pub fn is_opened_explicitly(&self) -> bool {
        self.is_opened_explicitly
    }

    pub fn by_secret(&self, secret: &str) -> Option<Arc<Key>> {
        self.by_pass(pass_of(secret))
    }

    pub fn token(&self, secret: &str, expires: Moment) -> String {
        // The nonce only tells apart two sessions that begin in the same millisecond.
        let text = format!("{}.{}.{}", pass_of(secret), expires.epoch_ms(), fastrand::u64(1..));
        format!("{text}.{}", blake3::keyed_hash(&self.signing_key, text.as_bytes()))
    }

    pub fn by_token(&self, token: &str, now: Moment) -> std::result::Result<Arc<Key>, BadToken> {
        let (key, id) = self.verify_token(token).ok_or(BadToken::Invalid)?;
        if now >= id.expires {
            return Err(BadToken::Expired);
        }
        if key.revoked_tokens.contains(id) { Err(BadToken::Invalid) } else { Ok(key) }
    }

    /// Returns the key and the id of a token that has a valid signature.
    fn verify_token(&self, token: &str) -> Option<(Arc<Key>, TokenId)> {
        let (text, signature) = token.rsplit_once('.')?;
        // Hashes compare in constant time.
        if Hash::from_hex(signature).ok()? != blake3::keyed_hash(&self.signing_key, text.as_bytes()) {
            return None;
        }
        let mut fields = text.split('.');
        let key = self.by_pass(Hash::from_hex(fields.next()?).ok()?)?;
        let expires = Moment::from_epoch_ms(fields.next()?.parse().ok()?);
        Some((key, TokenId { expires, nonce: fields.next().map_or(Ok(0), str::parse).ok()? }))
    }

    fn by_pass(&self, pass: Hash) -> Option<Arc<Key>> {
        self.by_hash.get(&blake3::hash(pass.as_bytes())).cloned()
    }
}

impl Engine {
    /// The keys as they were at most [`KEY_DELAY`] ago. While requests keep coming, none waits for the store.
    pub async fn keyring(&self) -> Result<Arc<Keyring>> {
        let cache = &self.shared.keys;
        let latest = || {
            let (keyring, read_at) = cache.latest.lock().clone();
            (keyring, read_at.map_or(Duration::MAX, |at| at.elapsed()))
        };
        let (keyring, age) = latest();
        if age < KEY_DELAY {
            let turn =
                (age > KEY_DELAY / 2).then(|| Arc::clone(&cache.reading).try_lock_owned().ok()).flatten();
            turn.map(|turn| self.read_keys(turn));
            return Ok(keyring);
        }
        // Those who queue behind a store that does not answer must not each wait for it in turn.
        let silent = |_| fermata_store::StoreError("it does not answer".to_owned());
        let turn = tokio::time::timeout(KEY_DELAY * 3, Arc::clone(&cache.reading).lock_owned())
            .await
            .map_err(silent)?;
        match latest() {
            (keyring, age) if age < KEY_DELAY => Ok(keyring),
            _ => self.read_keys(turn).await.map_err(EngineError::internal)?,
        }
    }

    /// Revokes `token`, and returns once every node rejects it. An invalid token changes nothing.
    pub async fn revoke_token(&self, token: &str) -> Result<()> {
        let Some((key, id)) = self.keyring().await?.verify_token(token) else { return Ok(()) };
        self.edit(move |reader, _| {
            let Some(document) = find_key_document(reader, &key.name)? else { return Ok(Vec::new()) };
            let mut body = parse(&document)?;
            let mut revoked_tokens = RevokedTokens::from_json(&body["revokedTokens"]);
            revoked_tokens.insert(id);
            body["revokedTokens"] = revoked_tokens.to_json();
            Ok(vec![put(Kind::ApiKey, document.name, body)])
        })
        .await?;
        tokio::time::sleep(KEY_DELAY).await;
        Ok(())
    }

    /// For what must answer whether or not the store does.
    pub fn last_keyring(&self) -> Arc<Keyring> {
        Arc::clone(&self.shared.keys.latest.lock().0)
    }

    /// It does not queue behind other reads, which may be slow searches.
    fn read_keys(
        &self,
        turn: tokio::sync::OwnedMutexGuard<()>,
    ) -> tokio::task::JoinHandle<Result<Arc<Keyring>>> {
        let shared = Arc::clone(&self.shared);
        tokio::task::spawn_blocking(move || {
            let (began, _turn) = (Instant::now(), turn);
            let keyring = Arc::new(Keyring::read(&mut *shared.store.reader()?)?);
            *shared.keys.latest.lock() = (Arc::clone(&keyring), Some(began));
            Ok(keyring)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_token_is_good_until_its_expiry_and_only_as_it_was_made() {
        let store = fermata_store::in_memory(fermata_store::Clock::Real, std::time::SystemTime::now).unwrap();
        let secret = Key::create(&*store, "ci", Role::Worker).unwrap();
        let keyring = Keyring::read(&mut *store.reader().unwrap()).unwrap();
        let token = keyring.token(&secret, Moment::from_epoch_ms(1000));
        let judge =
            |token: &str, now| keyring.by_token(token, Moment::from_epoch_ms(now)).map(|key| key.role);
        assert_eq!([judge(&token, 999), judge(&token, 1000)], [Ok(Role::Worker), Err(BadToken::Expired)]);
        assert_eq!(judge(&token.replace(".1000.", ".9000."), 999), Err(BadToken::Invalid));
        let stored = all(&mut *store.reader().unwrap(), Kind::ApiKey).unwrap()[0].to_string();
        assert!(!stored.contains(&secret[8..]) && !stored.contains(&token[..64]));
        assert!(keyring.by_secret(&token[..64]).is_none());
    }
}
