//! Secrets. A task's stored input has only their names; their values are filled in at the moment of use.

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;

use fermata_time::excerpt;
use minicbor::{Decode, Encode};

use super::select::select;
use super::syntax::Escape;
use super::{Budget, Path, Redactor};
use crate::Json;
use crate::json::{self, Value};

#[derive(Clone, Default)]
pub struct Secrets {
    values: Arc<HashMap<String, String>>,
    /// Whether any secret that is asked for exists, with a made-up value.
    are_stand_ins: bool,
}

/// A place where a definition's author wrote a secret. Text that only looks like one has no blank.
#[derive(Debug, Clone, Encode, Decode)]
pub(crate) struct Blank {
    #[n(0)]
    pub(super) pointer: String,
    #[n(1)]
    pub(super) start: usize,
    #[n(2)]
    pub(super) length: usize,
    /// None if it is the whole string, and so keeps its type.
    #[n(3)]
    pub(super) escape: Option<Escape>,
}

impl Secrets {
    /// Takes the variables that are named `FERMATA_SECRET_…`.
    pub fn from_variables(variables: impl Iterator<Item = (String, String)>) -> Self {
        let named = variables
            .filter_map(|(name, value)| Some((name.strip_prefix("FERMATA_SECRET_")?.to_owned(), value)));
        Self { values: Arc::new(named.collect()), are_stand_ins: false }
    }

    /// For a simulation, which has no real ones.
    pub fn stand_ins() -> Self {
        Self { are_stand_ins: true, ..Self::default() }
    }

    pub(crate) fn fill(&self, input: &Json, blanks: &[Blank]) -> Result<Json, String> {
        let mut filled = input.value().clone();
        // From the last, so that the earlier ones in a string stay where they are.
        for blank in blanks.iter().rev() {
            let secret = self.get_value(blank.split_text(input)[1])?;
            match (filled.pointer_mut(&blank.pointer), blank.escape) {
                (Some(Value::String(text)), Some(escape)) => {
                    text.replace_range(blank.start..blank.start + blank.length, &escape.apply(&secret));
                }
                (Some(whole), _) => *whole = secret,
                (None, _) => {}
            }
        }
        Ok(Json::unlimited(&filled))
    }

    /// A redactor for the values that `blanks` stand for.
    pub(crate) fn build_redactor(&self, input: &Json, blanks: &[Blank]) -> Redactor {
        let mut redactor = Redactor::default();
        for [before, expression, after] in blanks.iter().map(|blank| blank.split_text(input)) {
            if let Ok(secret) = self.get_value(expression) {
                redactor.add_secret(&secret);
                redactor.add_word(before, &json::to_text(&secret), after);
            }
        }
        redactor
    }

    /// The value of `expression`, which is `${workflow.secrets.…}`.
    pub(super) fn get_value(&self, expression: &str) -> Result<Value, String> {
        let written = expression.strip_prefix("${").and_then(|it| it.strip_suffix('}')).unwrap_or_default();
        let path = Path::parse(written)?;
        if self.are_stand_ins {
            return Ok("a-secret".into());
        }
        let name = path.segments.get(2).and_then(|segment| segment.name()).unwrap_or_default();
        // A variable's name cannot have every character that a secret's can.
        let as_variable = name.to_ascii_uppercase().replace(|c: char| !c.is_ascii_alphanumeric(), "_");
        let missing = || {
            format!(
                "The secret `{}` is not set; give the server FERMATA_SECRET_{}",
                excerpt(name),
                excerpt(&as_variable)
            )
        };
        let secret = self.values.get(name).or(self.values.get(&as_variable)).ok_or_else(missing)?;
        if path.segments.len() == 3 {
            return Ok(secret.as_str().into());
        }
        let document = json::parse(secret.as_bytes()).unwrap_or_default();
        let found =
            select(&path, 3, &document, &mut Budget::new()).ok().flatten().map(|found| found.into_owned());
        found.ok_or_else(|| {
            format!("There is nothing at `{}`; the secret must be JSON that has that path", excerpt(written))
        })
    }
}

impl Blank {
    /// The JSON pointer to the string that has the secret.
    pub(crate) fn pointer(&self) -> &str {
        &self.pointer
    }

    /// That string of `input` in three parts: before the expression, the expression, and after it.
    pub(crate) fn split_text<'a>(&self, input: &'a Json) -> [&'a str; 3] {
        let text = input.value().pointer(&self.pointer).and_then(Value::as_str).unwrap_or_default();
        let end = self.start + self.length;
        [text.get(..self.start), text.get(self.start..end), text.get(end..)].map(Option::unwrap_or_default)
    }
}

impl fmt::Debug for Secrets {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_set().entries(self.values.keys()).finish()
    }
}
