//! Ending waits by their links.

use fermata_core::{Input, Json, Link};
use fermata_store::Kind;

use crate::documents::{put, signing_key};
use crate::stored::Stored;
use crate::{Engine, EngineError, Extent, Result, reads};

pub(crate) const SIGNING_KEY: &str = "links";

impl Engine {
    /// The link that a token stands for, if this store made it and it can still be used.
    pub async fn open_link(&self, token: String) -> Result<Link> {
        self.read(move |reader, caches| {
            let unknown = || EngineError::not_found("There is no such link".to_owned());
            let link = caches.current(reader)?.workspace.signer.verify(&token).ok_or_else(unknown)?;
            let mut run = reads::find(reader, caches, link.run, Extent::Status)?.ok_or_else(unknown)?;
            Stored::lend(reader, |stored| run.admit(&link, stored))??;
            Ok(link)
        })
        .await
    }

    pub async fn answer_link(&self, link: Link, answer: Json) -> Result<()> {
        self.apply(link.run, Input::Answer(link, answer)).await.map(drop)
    }

    /// Makes the key that links are signed with, unless the store has one.
    pub(crate) async fn ensure_signing_key(&self) -> Result<()> {
        if self.read(|reader, _| signing_key(reader)).await?.is_some() {
            return Ok(());
        }

        let key = put(Kind::Key, SIGNING_KEY, crate::keys::random_secret()?);
        self.edit(|reader, _| Ok(Vec::from_iter(signing_key(reader)?.is_none().then_some(key)))).await
    }
}
