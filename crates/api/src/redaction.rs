//! Removes resume links from the responses that a `reader` key gets, since a link can end a wait.

use axum::body::{Body, Bytes, HttpBody};
use axum::http::header;
use axum::response::Response;
use futures_util::{StreamExt, stream};

/// A streamed body is redacted chunk by chunk, so that it is never in memory as a whole.
pub(crate) async fn redact_links(response: Response) -> Response {
    let (mut parts, body) = response.into_parts();
    parts.headers.remove(header::CONTENT_LENGTH);
    if body.size_hint().exact().is_some() {
        let bytes = axum::body::to_bytes(body, usize::MAX).await.unwrap_or_default();
        return Response::from_parts(parts, redact_bytes(&bytes).into());
    }
    let mut redactor = ChunkRedactor::default();
    let chunks =
        body.into_data_stream().map(Some).chain(stream::iter([None])).map(move |chunk| match chunk {
            Some(chunk) => chunk.map(|chunk| redactor.push_chunk(&chunk)),
            None => Ok(redact_bytes(&redactor.pending)),
        });
    Response::from_parts(parts, Body::from_stream(chunks))
}

fn redact_bytes(bytes: &[u8]) -> Bytes {
    fermata_core::hide_links(&String::from_utf8_lossy(bytes)).into_owned().into()
}

#[derive(Default)]
struct ChunkRedactor {
    /// The bytes since the last delimiter, which may be the start of a link or of a UTF-8 sequence.
    pending: Vec<u8>,
}

impl ChunkRedactor {
    /// Returns the redacted bytes up to the last delimiter in `chunk`, and buffers the rest.
    fn push_chunk(&mut self, chunk: &[u8]) -> Bytes {
        let is_delimiter =
            |byte: &u8| byte.is_ascii() && !byte.is_ascii_alphanumeric() && !br".-\".contains(byte);
        let Some(index) = chunk.iter().rposition(is_delimiter) else {
            self.pending.extend(chunk);
            return Bytes::new();
        };
        self.pending.extend(&chunk[..=index]);
        redact_bytes(&std::mem::replace(&mut self.pending, chunk[index + 1..].to_vec()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_link_is_redacted_at_any_chunk_boundary() {
        let signature = "0123456789abcdef".repeat(2);
        let text = format!(r#"["é","http://host/resume/7\u002e{signature}","é"]"#);
        for chunk_size in 1..text.len() {
            let mut redactor = ChunkRedactor::default();
            let output: Vec<u8> =
                text.as_bytes().chunks(chunk_size).flat_map(|chunk| redactor.push_chunk(chunk)).collect();
            assert_eq!(String::from_utf8(output).unwrap(), text.replace(&signature, "hidden"));
        }
    }
}
