//! Reads the fields of a document as people really write them, and tidies it on the way.
//!
//! Numbers and flags may be text, names may be in any letter case, and null means absent. Each field that
//! is read is left in its clean form, each field that is not is left alone, and every fault is collected.

use std::cell::RefCell;
use std::ops::RangeInclusive;

use fermata_time::{Zone, excerpt};

use crate::json::{self, Map, Value};
use crate::{Error, Json, Location, Violation, limits};

#[derive(Debug, Default)]
pub struct Violations(RefCell<Vec<Violation>>);

impl Violations {
    pub fn add(&self, location: Location, message: impl Into<String>, value: Option<&Value>) {
        let mut all = self.0.borrow_mut();
        if all.len() < limits::VIOLATIONS {
            let scalar = value.filter(|value| !value.is_object() && !value.is_array());
            let value = scalar.map(|value| excerpt(&json::to_text(value)).into_owned());
            all.push(Violation { location, message: message.into(), value });
        }
    }

    /// `value`, if nothing was wrong.
    pub fn or<T>(self, value: T) -> Result<T, Error> {
        let all = self.0.into_inner();
        if all.is_empty() { Ok(value) } else { Err(Error::Invalid(all)) }
    }
}

/// The fields of one object.
pub struct Fields<'a> {
    pub map: &'a mut Map,
    pub location: Location,
    pub violations: &'a Violations,
}

impl<'a> Fields<'a> {
    pub fn of(value: &'a mut Value, location: Location, violations: &'a Violations) -> Option<Self> {
        if !value.is_object() {
            violations.add(
                location,
                format!("expected an object, but found {}", describe(value)),
                Some(value),
            );
            return None;
        }
        let map = value.as_object_mut()?;
        map.retain(|_, value| !value.is_null());
        Some(Self { map, location, violations })
    }

    /// Reads a whole document with `read`, and refuses it if anything was wrong.
    pub fn read<T>(value: &mut Value, read: impl FnOnce(&mut Fields<'_>) -> Option<T>) -> Result<T, Error> {
        let violations = Violations::default();
        let result =
            Fields::of(value, Location::default(), &violations).and_then(|mut fields| read(&mut fields));
        violations.or(result).map(|result| result.expect("a reader gives nothing only after a violation"))
    }

    pub fn refuse(&self, key: &str, message: impl Into<String>) {
        self.violations.add(self.location.join(key), message, self.map.get(key));
    }

    pub fn get(&mut self, key: &str) -> Option<&mut Value> {
        if !self.map.contains_key(key) {
            let spelled = self.map.keys().find(|name| name.eq_ignore_ascii_case(key))?.clone();
            let value = self.map.shift_remove(&spelled)?;
            self.map.insert(key.to_owned(), value);
        }
        self.map.get_mut(key)
    }

    /// Gives `key` a value if it has none.
    pub fn fill(&mut self, key: &str, default: impl Into<Value>) -> &mut Self {
        if self.get(key).is_none_or(|value| json::is_blank(value)) {
            self.map.insert(key.to_owned(), default.into());
        }
        self
    }

    pub fn require<T>(&mut self, key: &str, read: impl FnOnce(&mut Self, &str) -> Option<T>) -> Option<T> {
        if self.get(key).is_none_or(|value| json::is_blank(value)) {
            self.refuse(key, format!("`{key}` is required"));
            return None;
        }
        read(self, key)
    }

    fn convert<T: Clone + Into<Value>>(
        &mut self,
        key: &str,
        expected: impl FnOnce() -> String,
        convert: impl FnOnce(&Value) -> Option<T>,
    ) -> Option<T> {
        let value = self.get(key)?;
        let Some(converted) = convert(value) else {
            if json::is_blank(value) {
                self.map.shift_remove(key);
            } else {
                self.mismatch(key, &expected());
            }
            return None;
        };
        *value = converted.clone().into();
        Some(converted)
    }

    fn mismatch(&self, key: &str, expected: &str) {
        self.refuse(key, format!("expected {expected}, but found {}", describe(&self.map[key])));
    }

    /// Text that is not blank.
    pub fn text(&mut self, key: &str) -> Option<String> {
        let scalar =
            |value: &Value| (!value.is_object() && !value.is_array()).then(|| json::to_text(value).into());
        self.convert(key, || "text".to_owned(), scalar).filter(|text: &String| !text.trim().is_empty())
    }

    /// Text that something is looked up by.
    pub fn name(&mut self, key: &str) -> Option<String> {
        let name = self.text(key)?;
        if let Err(cause) = check_name(&name) {
            self.refuse(key, cause);
        }
        Some(name)
    }

    pub fn zone(&mut self, key: &str) -> Option<Zone> {
        Zone::parse(&self.text(key)?).inspect_err(|refusal| self.refuse(key, refusal.to_string())).ok()
    }

    pub fn duration(&mut self, key: &str) -> Option<std::time::Duration> {
        fermata_time::parse_duration(&self.text(key)?)
            .inspect_err(|refusal| self.refuse(key, refusal.to_string()))
            .ok()
    }

    /// For where a misspelt key must not look as if it had been set. The known ones must have been read.
    pub fn refuse_others(&self, what: &str, known: &[&str]) {
        for key in self.map.keys().filter(|key| !known.contains(&key.as_str())) {
            self.refuse(key, format!("there is no such {what}; use {}", known.join(", ")));
        }
    }

    pub fn whole(&mut self, key: &str, range: RangeInclusive<i64>) -> Option<i64> {
        let expected = || match (*range.start(), *range.end()) {
            (least, most) if least == most => least.to_string(),
            (i64::MIN, i64::MAX) => "a whole number".to_owned(),
            (least, i64::MAX) => format!("a whole number from {least}"),
            (least, most) => format!("a whole number from {least} to {most}"),
        };
        self.convert(key, expected, |value| json::to_whole(value).filter(|number| range.contains(number)))
    }

    /// A number from 0 that fits Conductor's 32-bit fields.
    pub fn count(&mut self, key: &str) -> Option<u32> {
        self.whole(key, 0..=i32::MAX.into()).map(|count| count as u32)
    }

    pub fn flag(&mut self, key: &str) -> bool {
        self.convert(key, || "true or false".to_owned(), json::to_flag).unwrap_or(false)
    }

    pub fn choice<T: Copy>(&mut self, key: &str, options: &[(&'static str, T)]) -> Option<T> {
        let find = |text: &str| options.iter().find(|(name, _)| name.eq_ignore_ascii_case(text.trim()));
        let expected =
            || format!("one of {}", options.iter().map(|(name, _)| *name).collect::<Vec<_>>().join(", "));
        let name = self.convert(key, expected, |value| Some(find(value.as_str()?)?.0))?;
        find(name).map(|(_, option)| *option)
    }

    /// An object whose contents are the user's own.
    pub fn object(&mut self, key: &str) -> Option<&mut Map> {
        if !self.get(key)?.is_object() {
            self.mismatch(key, "an object");
        }
        self.map.get_mut(key)?.as_object_mut()
    }

    /// Such an object, ready to be stored; `{}` if it is absent.
    pub fn payload(&mut self, key: &str) -> Json {
        let payload = self.object(key).map_or_else(|| Ok(Json::default()), |object| Json::new(object));
        payload.inspect_err(|limit| self.refuse(key, format!("it {limit}"))).unwrap_or_default()
    }

    /// An object with fields of its own.
    pub fn nested(&mut self, key: &str) -> Option<Fields<'_>> {
        self.get(key)?;
        Fields::of(self.map.get_mut(key)?, self.location.join(key), self.violations)
    }

    pub fn list(&mut self, key: &str) -> Option<&mut Vec<Value>> {
        if !self.get(key)?.is_array() {
            self.mismatch(key, "a list");
        }
        self.map.get_mut(key)?.as_array_mut()
    }

    /// Reads each object of a list, or the one object that stands for such a list.
    pub fn each<T>(&mut self, key: &str, mut read: impl FnMut(&mut Fields<'_>) -> Option<T>) -> Vec<T> {
        let (location, violations) = (self.location.join(key), self.violations);
        let mut read = |value, location| read(&mut Fields::of(value, location, violations)?);
        match self.get(key) {
            Some(Value::Array(all)) => {
                (0..).zip(all).filter_map(|(index, it)| read(it, location.join(index))).collect()
            }
            one => one.and_then(|it| read(it, location)).into_iter().collect(),
        }
    }

    /// A list of texts; `[]` if it is absent.
    pub fn texts(&mut self, key: &str) -> Vec<String> {
        let list = self.fill(key, Vec::<Value>::new()).list(key).into_iter().flatten();
        list.map(|item| json::to_text(item).into_owned()).collect()
    }
}

/// The known word that `written` is a slip for, if any.
pub fn nearest<'a>(written: &str, known: impl Iterator<Item = &'a str>) -> Option<&'a str> {
    let written = excerpt(written).to_lowercase();
    let distances = known.map(|word| (strsim::osa_distance(&written, &word.to_lowercase()), word));
    distances.filter(|(distance, word)| *distance <= (word.len() / 4).clamp(1, 2)).min().map(|(_, word)| word)
}

pub(crate) fn check_name(name: &str) -> Result<(), String> {
    if name.len() > limits::NAME_BYTES {
        Err(format!("a name may have {} bytes, but this has {}; shorten it", limits::NAME_BYTES, name.len()))
    } else if name.contains(char::is_control) {
        Err(format!("{:?} has a control character in it; remove that", excerpt(name)))
    } else {
        Ok(())
    }
}

pub(crate) fn describe(value: &Value) -> String {
    match value {
        Value::Array(_) => "a list".to_owned(),
        Value::Object(_) => "an object".to_owned(),
        scalar => format!("`{}`", excerpt(&json::to_text(scalar))),
    }
}
