//! Serializing a run of any size from one state of the store, while its reader takes the bytes.

use std::io::{self, BufWriter, Write};
use std::sync::Arc;
use std::time::Duration;

use fermata_core::{RunId, TaskReader};
use futures_util::{Stream, stream};
use tokio::runtime::Handle;
use tokio::sync::{Semaphore, mpsc};

use crate::stored::Stored;
use crate::{Engine, EngineError, Extent, Result, reads};

/// Maximum number of runs that are streamed at once. Each holds a thread, a connection and its task headers.
const MAX_STREAMS: usize = 3;

static STREAM_PERMITS: Semaphore = Semaphore::const_new(MAX_STREAMS);

const CHUNK_BYTES: usize = 64 << 10;
const MAX_QUEUED_CHUNKS: usize = 16;

/// A stream whose reader takes no chunk for this long is ended, since it holds a snapshot of the store open.
const STALL_TIMEOUT: Duration = Duration::from_secs(30);

/// Sends what is written to it as the stream's chunks.
pub struct ChunkSender(mpsc::Sender<Vec<u8>>);

impl Write for ChunkSender {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let chunk = &bytes[..bytes.len().min(CHUNK_BYTES)];
        let sent = Handle::current().block_on(self.0.send_timeout(chunk.to_vec(), STALL_TIMEOUT));
        sent.map(|()| chunk.len()).map_err(|_| io::Error::other("the client has stopped reading"))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Engine {
    /// The bytes that `write` makes of the run `id`. If it fails, the error is the last item.
    pub async fn stream_run<W>(&self, id: RunId, write: W) -> impl Stream<Item = Result<Vec<u8>>> + use<W>
    where
        W: FnOnce(TaskReader<'_>, &mut BufWriter<ChunkSender>) -> serde_json::Result<()> + Send + 'static,
    {
        let permit = STREAM_PERMITS.acquire().await;
        let (shared, (sender, receiver)) = (Arc::clone(&self.shared), mpsc::channel(MAX_QUEUED_CHUNKS));
        let producer = tokio::task::spawn_blocking(move || {
            let (_permit, mut reader) = (permit, shared.store.reader()?);
            let run = reads::find(&mut *reader, &shared.caches, id, Extent::Headers)?;
            let run = run.ok_or_else(|| EngineError::no_such_run(id))?;
            let mut output = BufWriter::with_capacity(CHUNK_BYTES, ChunkSender(sender));
            Stored::lend(&mut *reader, |stored| run.with_reader(stored, |tasks| write(tasks, &mut output)))?
                .map_err(EngineError::internal)?;
            output.flush().map_err(EngineError::internal)
        });
        stream::unfold(Some((receiver, producer)), |state| async {
            let (mut receiver, producer) = state?;
            match receiver.recv().await {
                Some(chunk) => Some((Ok(chunk), Some((receiver, producer)))),
                None => Some((Err(producer.await.map_err(EngineError::internal).flatten().err()?), None)),
            }
        })
    }
}
