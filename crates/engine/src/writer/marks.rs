//! The marks that a transaction holds: small values that transactions take turns on.

use std::collections::{BTreeMap, HashMap};

use fermata_store::Mark;
use fermata_time::Moment;

use super::batch::Batch;
use crate::Result;

#[derive(Default)]
pub(super) struct Marks {
    /// Each with its value, once that has been read.
    held: HashMap<String, Option<Option<String>>>,
    /// Read without being held.
    glimpsed: HashMap<String, Option<String>>,
    pub written: BTreeMap<String, Mark>,
}

impl Marks {
    pub fn holding(names: &[String]) -> Self {
        Self { held: names.iter().map(|name| (name.clone(), None)).collect(), ..Self::default() }
    }
}

impl Batch<'_> {
    /// A mark's value, or nothing at all if another transaction holds the mark.
    pub fn mark(&mut self, name: &str) -> Result<Option<Option<String>>> {
        if let Some(Some(value)) = self.marks.held.get(name) {
            return Ok(Some(value.clone()));
        }
        if !self.try_lock_mark(name)? {
            return Ok(None);
        }
        let value = self.store.reader().mark(name)?;
        self.marks.held.insert(name.to_owned(), Some(value.clone()));
        Ok(Some(value))
    }

    /// Holds a mark without reading it. Returns false if another transaction holds it.
    pub fn try_lock_mark(&mut self, name: &str) -> Result<bool> {
        if !self.marks.held.contains_key(name) && self.store.try_hold_mark(name)? {
            self.marks.held.insert(name.to_owned(), None);
        }
        Ok(self.marks.held.contains_key(name))
    }

    /// A mark's value, which another transaction may be changing.
    pub fn peek_at_mark(&mut self, name: &str) -> Result<Option<String>> {
        if let Some(value) =
            self.marks.held.get(name).and_then(Option::as_ref).or(self.marks.glimpsed.get(name))
        {
            return Ok(value.clone());
        }
        let value = self.store.reader().mark(name)?;
        self.marks.glimpsed.insert(name.to_owned(), value.clone());
        Ok(value)
    }

    pub fn set_mark(&mut self, name: String, value: String, expires: Option<Moment>) {
        self.marks.held.insert(name.clone(), Some(Some(value.clone())));
        self.marks.written.insert(name.clone(), Mark { name, value, expires });
    }
}
