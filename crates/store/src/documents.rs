//! Reads of documents, a page at a time.

use crate::questions::{document, question};
use crate::{Cell, Document, Kind, Question, Reader, Result};

/// The position of a document among those of its kind.
#[derive(Debug, Clone)]
pub struct DocumentKey {
    pub name: String,
    /// -1 comes before every version.
    pub version: i64,
}

impl From<&Document> for DocumentKey {
    fn from(document: &Document) -> Self {
        Self { name: document.name.clone(), version: document.version.into() }
    }
}

impl dyn Reader + '_ {
    /// Returns the key and the size in bytes of up to `limit` documents, starting `offset` documents after `after`.
    /// With `is_latest_only`, only the highest version of each name counts.
    pub fn list_document_sizes(
        &mut self,
        kind: Kind,
        is_latest_only: bool,
        after: &DocumentKey,
        offset: usize,
        limit: usize,
    ) -> Result<Vec<(DocumentKey, usize)>> {
        let latest_condition = if is_latest_only {
            "AND version = (SELECT max(version) FROM fermata.documents WHERE kind = $1 AND name = one.name)"
        } else {
            ""
        };
        let sql = format!(
            "SELECT name, version, CAST(octet_length(body) AS bigint) FROM fermata.documents one \
             WHERE kind = $1 AND (name, version) > ($2, $3) {latest_condition} ORDER BY name, version LIMIT $4 OFFSET $5"
        );
        let question = question!(sql, kind.name(), &*after.name, after.version, limit as i64, offset as i64);
        self.read_one(question, |row| {
            (DocumentKey { name: row[0].text(), version: row[1].number() }, row[2].number() as usize)
        })
    }

    /// Returns those of `keys` that exist, in the same order.
    pub fn read_documents(&mut self, kind: Kind, keys: &[DocumentKey]) -> Result<Vec<Document>> {
        let sql = "SELECT name, version, body FROM fermata.documents WHERE kind = $1 AND name = $2 AND version = $3";
        let questions = keys.iter().map(|key| question!(sql, kind.name(), &*key.name, key.version));
        Ok(self.read_each(questions, document)?.into_iter().flatten().collect())
    }

    /// With `is_latest_only`, the versions of one name count once.
    pub fn count_documents(&mut self, kind: Kind, is_latest_only: bool) -> Result<usize> {
        let counted = if is_latest_only { "DISTINCT name" } else { "*" };
        let sql = format!("SELECT count({counted}) FROM fermata.documents WHERE kind = $1");
        Ok(self.read_one(question!(sql, kind.name()), |row| row[0].number() as usize)?[0])
    }
}
