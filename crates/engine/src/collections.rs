//! Lists of saved documents, read page by page so that memory does not grow with their number.

use fermata_core::json::{Value, json};
use fermata_store::{Document, DocumentKey, Kind, Reader};
use futures_util::stream::{self, BoxStream, StreamExt, TryStreamExt};

use crate::documents::parse;
use crate::schedules::format_schedules;
use crate::{Engine, Result};

/// Maximum number of documents in one page.
const MAX_PAGE_DOCUMENTS: usize = 256;

/// A page ends with the document that takes it to this many bytes.
const PAGE_BYTES: usize = 1 << 20;

/// A list of documents, ordered by name and then by version.
#[derive(Debug, Clone)]
pub enum Collection {
    Workflows,
    /// The highest version of each workflow.
    LatestWorkflows,
    /// Every version of the workflow with this name.
    WorkflowVersions(String),
    TaskDefs,
    Handlers,
    Schedules,
    Calendars,
    Variables,
}

impl Collection {
    fn kind(&self) -> Kind {
        match self {
            Self::Workflows | Self::LatestWorkflows | Self::WorkflowVersions(_) => Kind::Workflow,
            Self::TaskDefs => Kind::TaskDef,
            Self::Handlers => Kind::Handler,
            Self::Schedules => Kind::Schedule,
            Self::Calendars => Kind::Calendar,
            Self::Variables => Kind::Variable,
        }
    }

    fn is_latest_only(&self) -> bool {
        matches!(self, Self::LatestWorkflows)
    }

    /// Reads the page that starts `offset` documents after `after`, or after the start of the list.
    fn read_page(
        &self,
        reader: &mut dyn Reader,
        after: Option<DocumentKey>,
        offset: usize,
    ) -> Result<Vec<Document>> {
        let only_name = if let Self::WorkflowVersions(name) = self { Some(name) } else { None };
        let after =
            after.unwrap_or(DocumentKey { name: only_name.cloned().unwrap_or_default(), version: -1 });
        let entries = reader.list_document_sizes(
            self.kind(),
            self.is_latest_only(),
            &after,
            offset,
            MAX_PAGE_DOCUMENTS,
        )?;
        let (mut keys, mut byte_count) = (Vec::new(), 0);
        for (key, size) in entries {
            if byte_count >= PAGE_BYTES || only_name.is_some_and(|name| *name != key.name) {
                break;
            }
            byte_count += size;
            keys.push(key);
        }
        Ok(reader.read_documents(self.kind(), &keys)?)
    }

    /// Converts stored documents to the values that users see.
    fn format_values(&self, reader: &mut dyn Reader, documents: Vec<Document>) -> Result<Vec<Value>> {
        let format_variable = |Document { name, body, .. }| json!({ "name": name, "value": body });
        match self {
            Self::Schedules => format_schedules(reader, &documents),
            Self::Variables => Ok(documents.into_iter().map(format_variable).collect()),
            _ => documents.iter().map(parse).collect(),
        }
    }

    /// Like [`Self::format_values`], but returns JSON text, and does not parse what is shown as it is stored.
    fn format_texts(&self, reader: &mut dyn Reader, documents: Vec<Document>) -> Result<Vec<String>> {
        if matches!(self, Self::Schedules | Self::Variables) {
            return Ok(self.format_values(reader, documents)?.iter().map(Value::to_string).collect());
        }
        let validate =
            |document: Document| match serde_json::from_str::<&serde_json::value::RawValue>(&document.body) {
                Ok(_) => Ok(document.body),
                Err(_) => parse(&document).map(|value| value.to_string()),
            };
        documents.into_iter().map(validate).collect()
    }
}

type PageFormatter<T> = fn(&Collection, &mut dyn Reader, Vec<Document>) -> Result<Vec<T>>;

impl Engine {
    /// Streams the documents of `collection`, after skipping `offset` of them.
    pub fn stream_documents(
        &self,
        collection: Collection,
        offset: usize,
    ) -> BoxStream<'static, Result<Value>> {
        self.stream_pages(collection, offset, Collection::format_values)
    }

    /// Streams the JSON text of each document of `collection`.
    pub fn stream_document_texts(&self, collection: Collection) -> BoxStream<'static, Result<String>> {
        self.stream_pages(collection, 0, Collection::format_texts)
    }

    pub async fn count_documents(&self, collection: Collection) -> Result<usize> {
        self.read(move |reader, _| {
            Ok(match &collection {
                Collection::WorkflowVersions(name) => reader.workflow_versions(name)?.len(),
                _ => reader.count_documents(collection.kind(), collection.is_latest_only())?,
            })
        })
        .await
    }

    /// Each page is a read of its own, so a slow client holds no connection to the store. A document that exists
    /// throughout is listed exactly once.
    fn stream_pages<T: Send + 'static>(
        &self,
        collection: Collection,
        offset: usize,
        format_page: PageFormatter<T>,
    ) -> BoxStream<'static, Result<T>> {
        let engine = self.clone();
        let pages = stream::try_unfold((None, offset), move |(after, offset)| {
            let (engine, collection) = (engine.clone(), collection.clone());
            async move {
                engine
                    .read(move |reader, _| {
                        let documents = collection.read_page(reader, after, offset)?;
                        let Some(last_key) = documents.last().map(DocumentKey::from) else { return Ok(None) };
                        let items = format_page(&collection, reader, documents)?;
                        Ok(Some((stream::iter(items).map(Ok), (Some(last_key), 0))))
                    })
                    .await
            }
        });
        pages.try_flatten().boxed()
    }
}
