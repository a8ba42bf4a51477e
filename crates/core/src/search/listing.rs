//! The rows by which runs and tasks are found, and what is derived for them from a run.

use std::collections::BTreeMap;

use fermata_time::{Anchor, Moment};
use minicbor::{Decode, Encode};

use super::summary::Spread;
use super::{Column, Item, Scalar, Subject};
use crate::run::codec;
use crate::{Run, RunKey, Seq, Task, Unreadable};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Encode, Decode)]
#[cbor(context_bound = "AsMut<Anchor>")]
pub struct ListingKey {
    #[n(0)]
    pub cohort: i64,
    #[n(1)]
    pub started: Moment,
}

/// Where a listing is, in the store's order.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Encode, Decode)]
#[cbor(context_bound = "AsMut<Anchor>")]
pub struct Place {
    #[n(0)]
    pub key: ListingKey,
    #[n(1)]
    pub run: RunKey,
    /// 0 for a run.
    #[n(2)]
    pub seq: Seq,
}

#[derive(Debug, Clone, PartialEq, Eq, Encode, Decode)]
#[cbor(context_bound = "AsMut<Anchor>")]
pub struct Listing {
    #[n(0)]
    pub updated: Moment,
    #[n(1)]
    pub due: Option<Moment>,
    #[n(2)]
    pub correlation: Option<Box<str>>,
    #[n(3)]
    pub parent: Option<Box<str>>,
}

/// What a place is to hold from now on, if anything.
#[derive(Debug, Clone, PartialEq, Eq, Encode, Decode)]
#[cbor(context_bound = "AsMut<Anchor>")]
pub struct Relisting {
    #[n(0)]
    pub place: Place,
    #[n(1)]
    pub listing: Option<Listing>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Cohort {
    pub subject: &'static str,
    /// A JSON list with, for each field that a cohort can fix, its value, or `{}` if it varies.
    pub traits: String,
    pub size: i64,
}

pub(crate) struct Entry {
    pub key: ListingKey,
    pub listing: Listing,
    pub cohort: Cohort,
}

impl Relisting {
    /// Unless it takes one away.
    pub fn listed(&self) -> Option<(Place, &Listing)> {
        Some((self.place, self.listing.as_ref()?))
    }

    pub fn pack(changes: &[Self]) -> Vec<u8> {
        codec::encode(&changes, changes.len() * 48)
    }

    pub fn unpack(bytes: &[u8]) -> Result<Vec<Self>, Unreadable> {
        codec::decode(bytes)
    }
}

/// `known` are the cohorts that the commit has come across so far.
pub(crate) fn entry_of(run: &Run, task: Option<&Task>, known: &BTreeMap<i64, Cohort>) -> Option<Entry> {
    let (subject, item) = (Subject::of(run, task)?, Item { run, task });
    let mut traits = Vec::with_capacity(128);
    let [mut started, mut updated, mut due, mut correlation, mut parent] = [const { Scalar::Null }; 5];
    for field in subject.fields().iter().filter(|field| field.spread != Spread::Own || field.column.is_some())
    {
        let value = field.read(item);
        if field.spread != Spread::Own {
            traits.push(if traits.is_empty() { b'[' } else { b',' });
            match (&value, field.spread) {
                (Scalar::Null, _) => traits.extend(b"null"),
                (_, Spread::Sparse) => traits.extend(b"{}"),
                (Scalar::Number(number), _) => serde_json::to_writer(&mut traits, number).ok()?,
                (Scalar::Text(text), _) => serde_json::to_writer(&mut traits, text).ok()?,
            }
        }
        match field.column.filter(|_| value != Scalar::Null) {
            Some(Column::Started) => started = value,
            Some(Column::Updated) => updated = value,
            Some(Column::Due) => due = value,
            Some(Column::Correlation) => correlation = value,
            Some(Column::Parent) => parent = value,
            None => {}
        }
    }
    traits.push(b']');
    let traits = String::from_utf8(traits).ok()?;
    let cohort = cohort_id(&traits, known);
    let moment = |value: Scalar<'_>| value.number().map(Moment::from_epoch_ms);
    let listing = Listing {
        updated: moment(updated).unwrap_or(Moment::EPOCH),
        due: moment(due),
        correlation: correlation.into_text().map(Box::from),
        parent: parent.into_text().map(Box::from),
    };
    let key = ListingKey { cohort, started: moment(started).unwrap_or(Moment::EPOCH) };
    Some(Entry { key, listing, cohort: Cohort { subject: subject.name(), traits, size: 0 } })
}

/// Subjects differ in how many traits they have, so those alone tell cohorts apart.
fn cohort_id(traits: &str, known: &BTreeMap<i64, Cohort>) -> i64 {
    // The runs of a commit are mostly alike, and a few comparisons cost less than a hash.
    let same = known.iter().take(16).find(|(_, cohort)| cohort.traits == traits);
    same.map_or_else(|| i64::from_le_bytes(crate::short_hash(traits)), |(id, _)| *id)
}
