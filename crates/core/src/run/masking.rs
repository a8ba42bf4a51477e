//! `maskedFields`: hiding the values of some keys from whoever reads a run, and putting them back when they return.

use serde::de::IgnoredAny;

use super::{Payload, Run, Task};
use crate::json::{Value, json};
use crate::{Error, Json};

/// What a masked value is shown as. The same as Conductor's.
const PLACEHOLDER: &str = "***";

impl Run {
    /// Replaces the value of each masked field in this copy of the run, and in whatever it loads later. The copy can
    /// then no longer be saved.
    pub fn mask(&mut self) {
        let fields = self.list_masked_fields();
        if fields.is_empty() {
            return;
        }
        let mask = Mask::new(&fields);
        for payload in Payload::ALL {
            let held = &mut self.payloads.0[payload as usize];
            held.json = mask.apply(&held.json);
        }
        self.tasks.values_mut().for_each(|held| mask.apply_to_task(&mut held.task));
        self.unsaved.mask = Some(mask);
    }

    /// Those of its definition, and those of the runs that it has exchanged data with.
    pub(crate) fn list_masked_fields(&self) -> Vec<String> {
        self.plan.masked_fields.iter().chain(self.origin.masked_fields.iter().flatten()).cloned().collect()
    }

    /// Masks `fields` in this run too.
    pub(crate) fn inherit_masked_fields(&mut self, fields: &[String]) {
        let known_fields = self.list_masked_fields();
        for field in fields.iter().filter(|field| !known_fields.contains(field)) {
            self.origin.masked_fields.get_or_insert_default().push(field.clone());
        }
    }
}

/// The masked keys, each as it is written in compact JSON: `"ssn":`.
#[derive(Debug, Clone)]
pub(crate) struct Mask(Vec<String>);

impl Mask {
    fn new(fields: &[String]) -> Self {
        Self(fields.iter().map(|field| format!("{}:", json!(field))).collect())
    }

    /// It works on the text, since a parsed payload takes many times its size.
    pub(super) fn apply(&self, payload: &Json) -> Json {
        self.0.iter().fold(payload.clone(), |payload, key| {
            mask_key(payload.text(), key).map_or(payload, |text| Json::from_text(&text))
        })
    }

    pub(super) fn apply_to_task(&self, task: &mut Task) {
        (task.input, task.output) = (self.apply(&task.input), self.apply(&task.output));
        // The definition of a dynamic task has its input as data.
        if let Some(own_node) = &mut task.own_node {
            own_node.map_inputs(|inputs| self.apply(inputs));
        }
    }
}

/// `text` with the placeholder after each `key`, or `None` if it has no such key.
fn mask_key(text: &str, key: &str) -> Option<String> {
    let (mut masked, mut copied_to) = (String::new(), 0);
    for (start, _) in text.match_indices(key) {
        // A quote inside a string follows a backslash, so these matches are whole keys.
        if start < copied_to || !text[..start].ends_with(['{', ',']) {
            continue;
        }
        let value_start = start + key.len();
        let mut values = serde_json::Deserializer::from_str(&text[value_start..]).into_iter::<IgnoredAny>();
        if let Some(Ok(_)) = values.next() {
            masked.extend([&text[copied_to..value_start], "\"", PLACEHOLDER, "\""]);
            copied_to = value_start + values.byte_offset();
        }
    }
    (copied_to > 0).then(|| masked + &text[copied_to..])
}

/// `sent`, with the placeholder of each masked field replaced by the value that `stored` has at the same path.
pub(crate) fn restore_masked_values(sent: &Json, stored: &Json, fields: &[String]) -> Result<Json, Error> {
    if !sent.text().contains(PLACEHOLDER) {
        return Ok(sent.clone());
    }
    let mut restored = sent.value().clone();
    restore_value(&mut restored, stored.value(), fields)?;
    let restored = restored.as_object().expect("only members are replaced");
    Json::new(restored)
        .map_err(|limit| Error::TooLarge(format!("With its masked values, the payload {limit}")))
}

fn restore_value(sent: &mut Value, stored: &Value, fields: &[String]) -> Result<(), Error> {
    match (sent, stored) {
        (Value::Object(members), _) => {
            for (key, value) in members {
                match stored.get(key) {
                    Some(real) if *value == PLACEHOLDER && fields.contains(key) => *value = real.clone(),
                    Some(real) => restore_value(value, real, fields)?,
                    None => {}
                }
            }
        }
        (Value::Array(items), Value::Array(stored_items)) => restore_items(items, stored_items, fields)?,
        _ => {}
    }
    Ok(())
}

/// An item with a placeholder takes the stored item that reads the same. Failing that, it takes the one at its index, if
/// no item has been added, removed or moved.
fn restore_items(items: &mut [Value], stored: &[Value], fields: &[String]) -> Result<(), Error> {
    let mask = Mask::new(fields);
    let to_masked_text = |item: &Value| mask.apply(&Json::unlimited(&json!({ "": item }))).text().to_owned();
    let mut indexes_by_text = std::collections::HashMap::<String, Vec<usize>>::new();
    for (index, item) in stored.iter().enumerate() {
        indexes_by_text.entry(to_masked_text(item)).or_default().push(index);
    }
    let matches: Vec<_> = items.iter().map(|item| indexes_by_text.get(&to_masked_text(item))).collect();
    let is_in_order = items.len() == stored.len()
        && (0..).zip(&matches).all(|(index, found)| found.is_none_or(|it| it.binary_search(&index).is_ok()));
    for (index, item) in items.iter_mut().enumerate().filter(|(_, item)| has_placeholder(item, fields)) {
        let stored_index = match matches[index].map(Vec::as_slice) {
            _ if is_in_order => index,
            Some(&[only]) => only,
            _ => {
                return Err(Error::Conflict(format!(
                    "Item {index} of a list has `{PLACEHOLDER}` for a masked field, and the list has changed too much \
                     to tell which stored value that stands for; send the real value"
                )));
            }
        };
        restore_value(item, &stored[stored_index], fields)?;
    }
    Ok(())
}

fn has_placeholder(value: &Value, fields: &[String]) -> bool {
    match value {
        Value::Object(members) => members.iter().any(|(key, value)| {
            (value == PLACEHOLDER && fields.contains(key)) || has_placeholder(value, fields)
        }),
        Value::Array(items) => items.iter().any(|item| has_placeholder(item, fields)),
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn restore(sent: Value, stored: Value) -> Result<Value, Error> {
        let restored =
            restore_masked_values(&Json::unlimited(&sent), &Json::unlimited(&stored), &["ssn".into()]);
        restored.map(|json| json.value().clone())
    }

    #[test]
    fn a_value_of_any_type_is_masked_at_any_depth_and_text_is_left_alone() {
        let build = |secret: [Value; 4]| {
            let [a, b, c, d] = secret;
            json!({ "ssn": a, "l": [{ "x": 1, "ssn": b }, { "ssn": c }], "é\"": d, "myssn": 1, "t": ",\"ssn\":1" })
        };
        let payload = build([json!(1.50), json!({ "ssn": ["}"] }), Value::Null, json!("a\"b")]);
        let masked = Mask::new(&["ssn".into(), "é\"".into()]).apply(&Json::unlimited(&payload));
        assert_eq!(*masked.value(), build([(); 4].map(|()| json!("***"))));
    }

    #[test]
    fn placeholders_take_the_stored_values_of_their_own_items() {
        let person = |name: &str, ssn: &str| json!({ "name": name, "ssn": ssn });
        let stored = json!({ "ssn": "0", "all": [person("a", "1"), person("b", "2")] });
        for (sent, expected) in [
            (json!({ "ssn": "***", "other": "***" }), json!({ "ssn": "0", "other": "***" })),
            (json!({ "all": [person("b", "***")] }), json!({ "all": [person("b", "2")] })),
            (
                json!({ "all": [person("edited", "***"), person("b", "9")] }),
                json!({ "all": [person("edited", "1"), person("b", "9")] }),
            ),
        ] {
            assert_eq!(restore(sent, stored.clone()).unwrap(), expected);
        }
        assert!(restore(json!({ "all": [person("edited", "***")] }), stored).is_err());
    }
}
