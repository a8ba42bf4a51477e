//! Tags on workflows, task definitions and schedules. They are kept and given back, and mean nothing to the engine.

use fermata_core::Fields;
use fermata_core::json::{self, Value};
use fermata_store::{Document, DocumentKey, Edit, Kind, Reader};
use fermata_time::excerpt;

use crate::documents::{parse, put};
use crate::{Engine, EngineError, Result};

#[derive(Debug, Clone, Copy)]
pub enum Tagged {
    Workflow,
    TaskDef,
    Schedule,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum TagChange {
    Add,
    Replace,
    Remove,
}

impl Tagged {
    fn key(self, name: &str) -> String {
        format!("{}:{name}", ["workflow", "task", "schedule"][self as usize])
    }

    fn exists(self, reader: &mut dyn Reader, name: &str) -> Result<bool> {
        let document = match self {
            Self::Workflow => reader.workflow(name, None)?,
            Self::TaskDef => reader.documents(Kind::TaskDef, Some(name))?.pop(),
            Self::Schedule => reader.documents(Kind::Schedule, Some(name))?.pop(),
        };
        Ok(document.is_some())
    }

    pub(crate) fn untag(self, name: &str) -> Edit {
        Edit::Delete(Kind::Tags, Document { name: self.key(name), version: 0, body: String::new() })
    }

    /// Returns the tags of `tagged_documents`, by the name of each.
    pub(crate) fn read_tags_of(
        self,
        reader: &mut dyn Reader,
        tagged_documents: &[Document],
    ) -> Result<json::Map> {
        let keys: Vec<_> =
            tagged_documents.iter().map(|it| DocumentKey { name: self.key(&it.name), version: 0 }).collect();
        let (prefix, documents) = (self.key(""), reader.read_documents(Kind::Tags, &keys)?);
        let own = documents.iter().filter_map(|it| Some((it.name.strip_prefix(&prefix)?, it)));
        own.map(|(name, tags)| Ok((name.to_owned(), parse(tags)?))).collect()
    }

    pub(crate) fn tags(self, reader: &mut dyn Reader, name: &str) -> Result<Vec<Value>> {
        let tags = reader.documents(Kind::Tags, Some(&self.key(name)))?.first().map(parse).transpose()?;
        Ok(tags.and_then(|tags| tags.as_array().cloned()).unwrap_or_default())
    }
}

impl Engine {
    pub async fn tags(&self, on: Tagged, name: String) -> Result<Vec<Value>> {
        self.read(move |reader, _| on.tags(reader, &name)).await
    }

    pub async fn change_tags(
        &self,
        on: Tagged,
        name: String,
        change: TagChange,
        mut given: Vec<Value>,
    ) -> Result<()> {
        for tag in &mut given {
            Fields::read(tag, |fields| fields.fill("type", "METADATA").require("key", Fields::name))?;
        }
        self.edit(move |reader, _| {
            if !on.exists(reader, &name)? {
                return Err(EngineError::not_found(format!(
                    "There is no {} to tag",
                    excerpt(&on.key(&name))
                )));
            }
            let identity =
                |tag: &Value| ["key", "value"].map(|field| json::to_text(&tag[field]).into_owned());
            let named: std::collections::HashSet<_> = given.iter().map(identity).collect();
            let mut tags = on.tags(reader, &name)?;
            tags.retain(|tag| change != TagChange::Replace && !named.contains(&identity(tag)));
            tags.extend(given.into_iter().filter(|_| change != TagChange::Remove));
            Ok(vec![put(Kind::Tags, on.key(&name), Value::from(tags))])
        })
        .await
    }
}
