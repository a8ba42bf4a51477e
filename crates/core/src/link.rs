//! Resume links: signed addresses, each of which ends one wait once.

use std::borrow::Cow;
use std::fmt;
use std::sync::LazyLock;

use minicbor::{Decode, Encode};
use regex_lite::Regex;

use crate::definition::NodeId;
use crate::expression::Escape;
use crate::{Json, RunId};

/// In hexadecimal digits: 128 bits.
const SIGNATURE_LENGTH: usize = 32;
const ID_LENGTH: usize = 36;

/// Maximum number of link bases in a run's head. The oldest is dropped first.
const MAX_RECORDED_BASES: usize = 16;

/// Makes links, and knows its own.
#[derive(Clone, Default)]
pub struct Signer {
    key: Option<[u8; 32]>,
    /// What comes before a link's token.
    base: String,
}

/// A wait, which may not have been reached yet.
#[derive(Debug, Clone, PartialEq, Eq, Encode, Decode)]
pub struct Link {
    #[n(0)]
    pub run: RunId,
    /// Tells the links of a restart or a rerun from earlier ones.
    #[n(1)]
    pub(crate) life: u32,
    #[n(2)]
    pub(crate) node: NodeId,
    #[n(3)]
    pub(crate) passes: Vec<u32>,
}

/// The text, with each link's token cut down to its run's id, however the rest of the link is written.
pub fn hide_links(text: &str) -> Cow<'_, str> {
    // A value that is written into a script has its punctuation escaped.
    static IN_SCRIPT: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(&format!(r"([0-9]\\+u002e)[0-9a-f]{{{SIGNATURE_LENGTH}}}")).expect("the pattern is valid")
    });
    match hide_plain_links(text) {
        text if text.contains("u002e") => IN_SCRIPT.replace_all(&text, "${1}hidden").into_owned().into(),
        text => text,
    }
}

/// Whether `text` is a resume link, with or without a query.
pub(crate) fn is_link(text: &str) -> bool {
    text.starts_with("http") && !text.contains(char::is_whitespace) && hide_plain_links(text) != text
}

fn hide_plain_links(text: &str) -> Cow<'_, str> {
    let (mut hidden, mut copied) = (String::new(), 0);
    for (dot, _) in text.match_indices('.') {
        let (id, rest) =
            (dot.checked_sub(ID_LENGTH).and_then(|start| text.get(start..dot)), &text[dot + 1..]);
        if dot >= copied
            && rest.starts_with(|c: char| c.is_ascii_digit())
            && id.and_then(RunId::parse).is_some()
        {
            hidden.extend([&text[copied..=dot], "hidden"]);
            copied = text.len() - rest.trim_start_matches(|c: char| c == '.' || c.is_ascii_hexdigit()).len();
        }
    }
    if copied == 0 { text.into() } else { (hidden + &text[copied..]).into() }
}

impl Signer {
    pub fn new(secret: Option<&str>, base: &str) -> Self {
        let key = secret.map(|secret| blake3::derive_key("Fermata resume links", secret.as_bytes()));
        Self { key, base: base.to_owned() }
    }

    /// Nothing unless `token` is exactly what this signer would write.
    pub fn verify(&self, token: &str) -> Option<Link> {
        let mut parts = token.rsplit_once('.')?.0.split('.');
        let run = RunId::parse(parts.next()?)?;
        let numbers: Vec<u32> = parts.map(|number| number.parse().ok()).collect::<Option<_>>()?;
        let ([life, node], passes) = numbers.split_first_chunk()?;
        let link = Link { run, life: *life, node: *node, passes: passes.to_vec() };
        // Hashes compare in constant time.
        (blake3::hash(self.token(&link)?.as_bytes()) == blake3::hash(token.as_bytes())).then_some(link)
    }

    /// Adds the current base to those under which a run has made links.
    pub(crate) fn record_base(&self, bases: &mut Vec<String>) {
        if !bases.contains(&self.base) {
            bases.push(self.base.clone());
            bases.drain(..bases.len().saturating_sub(MAX_RECORDED_BASES));
        }
    }

    /// `data`, with the links that were made under any of `earlier_bases` pointing at the current base.
    pub(crate) fn rebase_links(&self, data: Json, earlier_bases: &[String]) -> Json {
        // A base as it is, in a query, in a script and in XML, each as it appears in the JSON text of `data`.
        let spell = |base: &str, escape: Escape| Escape::JsonString.apply(&escape.apply(&base.into()).into());
        let escapes = [Escape::None, Escape::QueryValue, Escape::InScriptText, Escape::XmlText];
        let outdated = earlier_bases.iter().filter(|base| **base != self.base);
        outdated.flat_map(|base| escapes.map(|escape| (base, escape))).fold(data, |data, (base, escape)| {
            let outdated = spell(base, escape);
            if !data.text().contains(&outdated) {
                return data;
            }
            let text = data.text().replace(&outdated, &spell(&self.base, escape));
            crate::json::parse_trusted(text.as_bytes()).map_or(data, |value| Json::unlimited(&value))
        })
    }

    pub(crate) fn url(&self, link: &Link) -> Option<String> {
        self.token(link).map(|token| format!("{}{token}", self.base))
    }

    fn token(&self, link: &Link) -> Option<String> {
        let numbers = [link.life, link.node].into_iter().chain(link.passes.iter().copied());
        let text = numbers.fold(link.run.to_string(), |text, number| format!("{text}.{number}"));
        let signature = blake3::keyed_hash(self.key.as_ref()?, text.as_bytes()).to_hex();
        Some(format!("{text}.{}", &signature[..SIGNATURE_LENGTH]))
    }
}

impl fmt::Debug for Signer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Signer").field("base", &self.base).finish_non_exhaustive()
    }
}
