//! What can be searched for, and how a run is filed so that it can be found.
//!
//! Each run and task has one narrow **listing**, in a **cohort** of those that agree on the fields with few values:
//! the workflow, the status, which fields are empty. A condition on those is settled once for each cohort, whose
//! size is known. A condition on a listing's columns is settled by an index. Only what is left reads runs.

mod listing;
mod query;
mod summary;

use std::borrow::Cow;

use fermata_time::Moment;

pub use self::listing::{Cohort, Listing, ListingKey, Place, Relisting};
pub(crate) use self::listing::{Entry, entry_of};
pub use self::query::{Condition, Query, Sort, condition};
use self::summary::Spread;
pub use self::summary::{Field, Item, Subject};
use crate::json::{self, Value};

/// Nulls sort first.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Scalar<'a> {
    Null,
    Number(i64),
    Text(Cow<'a, str>),
}

/// What a listing holds besides its cohort.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Column {
    Started,
    Updated,
    /// When a run wakes, or when a task or a firing was scheduled.
    Due,
    Correlation,
    Parent,
}

/// The values that all members of a cohort share.
pub struct Traits(Vec<(&'static str, Scalar<'static>)>);

impl Traits {
    pub fn parse(subject: Subject, text: &str) -> Self {
        let values = json::parse_trusted(text.as_bytes()).unwrap_or_default();
        let fields = subject.fields().iter().filter(|field| field.spread != Spread::Own);
        let fixed =
            fields.zip(values.as_array().into_iter().flatten()).filter(|(_, value)| !value.is_object());
        Self(fixed.map(|(field, value)| (field.name, Scalar::from_json(value).into_owned())).collect())
    }

    pub fn get(&self, field: &Field) -> Option<&Scalar<'static>> {
        self.0.iter().find(|(name, _)| *name == field.name).map(|(_, value)| value)
    }
}

impl<'a> Scalar<'a> {
    pub fn number(&self) -> Option<i64> {
        if let Self::Number(number) = self { Some(*number) } else { None }
    }

    pub fn into_text(self) -> Option<String> {
        if let Self::Text(text) = self { Some(text.into_owned()) } else { None }
    }

    pub fn into_owned(self) -> Scalar<'static> {
        match self {
            Self::Null => Scalar::Null,
            Self::Number(number) => Scalar::Number(number),
            Self::Text(text) => Scalar::Text(text.into_owned().into()),
        }
    }

    fn from_json(value: &'a Value) -> Self {
        value.as_i64().map(Self::Number).unwrap_or_else(|| value.as_str().into())
    }
}

impl<'a> From<&'a str> for Scalar<'a> {
    fn from(text: &'a str) -> Self {
        if text.is_empty() { Self::Null } else { Self::Text(text.into()) }
    }
}

impl From<String> for Scalar<'_> {
    fn from(text: String) -> Self {
        if text.is_empty() { Self::Null } else { Self::Text(text.into()) }
    }
}

impl From<Moment> for Scalar<'_> {
    fn from(moment: Moment) -> Self {
        Self::Number(moment.epoch_ms())
    }
}

impl From<i64> for Scalar<'_> {
    fn from(number: i64) -> Self {
        Self::Number(number)
    }
}

impl<'a, T: Into<Scalar<'a>>> From<Option<T>> for Scalar<'a> {
    fn from(value: Option<T>) -> Self {
        value.map_or(Self::Null, Into::into)
    }
}
