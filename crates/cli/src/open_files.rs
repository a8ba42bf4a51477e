//! Divides the process's limit on open files among the parts of the server.

use std::io;

const MAX_FILES: u64 = 65_536;

/// Maximum for the store, NATS, and the pipes of jq processes.
const MAX_INTERNAL_FILES: usize = 128;

const MAX_OUTBOUND_SOCKETS: usize = 8192;

pub struct FileBudget {
    /// For HTTP tasks, including the sockets that stay open between calls.
    pub outbound_sockets: usize,
    pub inbound_connections: usize,
}

impl FileBudget {
    /// Raises the soft limit as far as the system allows, and divides it.
    pub fn allocate() -> io::Result<Self> {
        let files = rlimit::increase_nofile_limit(MAX_FILES)?.min(MAX_FILES) as usize;
        let internal_files = (files / 3).min(MAX_INTERNAL_FILES);
        let outbound_sockets = (files / 6).min(MAX_OUTBOUND_SOCKETS);
        Ok(Self { outbound_sockets, inbound_connections: files - internal_files - outbound_sockets })
    }
}
