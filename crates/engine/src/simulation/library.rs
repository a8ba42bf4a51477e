//! Reads the saved workflows that a simulation in the console may need.

use std::collections::BTreeMap;

use fermata_core::json::Value;
use fermata_store::{DocumentKey, Kind, Reader};

use crate::Result;
use crate::documents::parse;

/// Up to this many bytes of workflows are all loaded, so that even a computed name is found.
const MAX_WHOLE_LIBRARY_BYTES: usize = 2 << 20;

/// Returns every saved workflow if they are few. Otherwise it returns those whose name is a string in one of `roots`
/// or, transitively, in a workflow that is returned.
pub(crate) fn read_reachable_workflows(reader: &mut dyn Reader, roots: &[Value]) -> Result<Vec<Value>> {
    let start = DocumentKey { name: String::new(), version: -1 };
    let entries = reader.list_document_sizes(Kind::Workflow, false, &start, 0, i64::MAX as usize)?;
    let is_small = entries.iter().map(|(_, size)| size).sum::<usize>() <= MAX_WHOLE_LIBRARY_BYTES;
    let (mut pending_keys, mut unreached) = (Vec::new(), BTreeMap::<String, Vec<DocumentKey>>::new());
    for (key, _) in entries {
        if is_small { &mut pending_keys } else { unreached.entry(key.name.clone()).or_default() }.push(key);
    }
    roots.iter().for_each(|root| take_named_keys(root, &mut unreached, &mut pending_keys));
    let mut workflows = Vec::new();
    while !pending_keys.is_empty() {
        for document in reader.read_documents(Kind::Workflow, &std::mem::take(&mut pending_keys))? {
            let workflow = parse(&document)?;
            take_named_keys(&workflow, &mut unreached, &mut pending_keys);
            workflows.push(workflow);
        }
    }
    Ok(workflows)
}

/// Moves the keys of each name that is a string in `value` from `unreached` to `reached`.
fn take_named_keys(
    value: &Value,
    unreached: &mut BTreeMap<String, Vec<DocumentKey>>,
    reached: &mut Vec<DocumentKey>,
) {
    match value {
        Value::String(text) => reached.extend(unreached.remove(text).unwrap_or_default()),
        Value::Array(items) => items.iter().for_each(|item| take_named_keys(item, unreached, reached)),
        Value::Object(fields) => fields.values().for_each(|field| take_named_keys(field, unreached, reached)),
        _ => {}
    }
}
