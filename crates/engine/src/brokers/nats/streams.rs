//! Finds the streams that hold a subject, and creates or widens Fermata's own where none does.
//!
//! NATS lets no two streams overlap. So when a pattern covers the subjects of several of Fermata's streams, the first
//! takes the pattern and the others are retired: they keep their messages, under subjects that nobody publishes to.

use std::collections::BTreeSet;

use async_nats::jetstream::{Context, stream};
use futures_util::TryStreamExt;

use crate::brokers::subject::{covers, list_wider_patterns, overlaps};

const OWN_STREAM_PREFIX: &str = "fermata_";

/// A retired subject is this, the name of its stream, a dot, and the original subject.
const RETIRED_PREFIX: &str = "_FERMATA_RETIRED.";

/// The streams of the account, as they were last listed.
#[derive(Default)]
pub(super) struct Streams {
    configs: Vec<stream::Config>,
    /// The subjects whose problem has been logged.
    pub reported_subjects: BTreeSet<String>,
}

impl Streams {
    pub async fn reload(&mut self, jetstream: &Context) -> Result<(), async_nats::Error> {
        self.configs = jetstream.streams().map_ok(|info| info.config).try_collect().await?;
        Ok(())
    }

    pub fn clear(&mut self) {
        self.configs.clear();
    }

    pub fn is_covered(&self, subject: &str) -> bool {
        self.list_subjects().any(|(_, own)| covers(own, subject))
    }

    /// The names of the streams that can have messages for `subject`.
    pub fn list_overlapping<'a>(&'a self, subject: &'a str) -> impl Iterator<Item = &'a str> {
        let has_overlap =
            move |config: &&stream::Config| list_original_subjects(config).any(|it| overlaps(it, subject));
        self.configs.iter().filter(has_overlap).map(|config| config.name.as_str())
    }

    /// Has a stream cover `subject`. Returns false if another owner's stream has a part of it, which prevents that.
    ///
    /// If `is_dynamic`, each run may have another subject, so a stream for a sibling is widened rather than one added.
    pub async fn cover_subject(
        &mut self,
        jetstream: &Context,
        subject: &str,
        is_dynamic: bool,
    ) -> Result<bool, async_nats::Error> {
        if self.is_covered(subject) {
            return Ok(true);
        }
        let Some(pattern) = self.choose_pattern(subject, is_dynamic) else { return Ok(false) };
        let is_replaced = |own: &String| covers(&pattern, own);
        let mut affected = self.configs.iter_mut().filter(|config| config.subjects.iter().any(is_replaced));
        let Some(widened) = affected.next() else {
            let name = format!("{OWN_STREAM_PREFIX}{}", build_label(&pattern));
            let config = stream::Config { name, subjects: vec![pattern], ..Default::default() };
            jetstream.create_stream(&config).await?;
            self.configs.push(config);
            return Ok(true);
        };
        for config in affected {
            let mut retired = config.clone();
            for own in retired.subjects.iter_mut().filter(|own| is_replaced(own)) {
                *own = format!("{RETIRED_PREFIX}{}.{own}", config.name);
            }
            *config = jetstream.update_stream(retired).await?.config;
        }
        let mut config = widened.clone();
        config.subjects.retain(|own| !is_replaced(own));
        config.subjects.push(pattern.clone());
        *widened = jetstream.update_stream(config).await?.config;
        Ok(true)
    }

    /// The narrowest pattern for `subject` that overlaps only subjects of Fermata's own streams, and covers those.
    fn choose_pattern(&self, subject: &str, is_dynamic: bool) -> Option<String> {
        let is_available = |pattern: &String| {
            let mut overlapping = self.list_subjects().filter(|(_, own)| overlaps(pattern, own));
            overlapping.all(|(stream, own)| stream.starts_with(OWN_STREAM_PREFIX) && covers(pattern, own))
        };
        let has_sibling =
            |pattern: &String| is_dynamic && self.list_subjects().any(|(_, own)| covers(pattern, own));
        let shared = list_wider_patterns(subject).filter(has_sibling);
        shared.chain([subject.to_owned()]).chain(list_wider_patterns(subject)).find(is_available)
    }

    /// Each subject of each stream, after the name of the stream.
    fn list_subjects(&self) -> impl Iterator<Item = (&str, &str)> {
        self.configs
            .iter()
            .flat_map(|config| config.subjects.iter().map(|own| (config.name.as_str(), own.as_str())))
    }
}

/// The subjects of a stream, with retired ones as they were before.
pub(super) fn list_original_subjects(config: &stream::Config) -> impl Iterator<Item = &str> {
    config.subjects.iter().map(|subject| {
        let retired = subject.strip_prefix(RETIRED_PREFIX).and_then(|rest| rest.split_once('.'));
        retired.map_or(subject.as_str(), |(_, original)| original)
    })
}

pub(super) fn is_retired(config: &stream::Config) -> bool {
    config.subjects.iter().all(|subject| subject.starts_with(RETIRED_PREFIX))
}

/// The part of the name of a stream or a consumer that stands for `subject`, whose dots a name may not have.
pub(super) fn build_label(subject: &str) -> String {
    let readable: String =
        subject.chars().map(|it| if it.is_ascii_alphanumeric() { it } else { '_' }).take(32).collect();
    format!("{readable}_{}", &blake3::hash(subject.as_bytes()).to_hex()[..8])
}
