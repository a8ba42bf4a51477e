//! An HTTP/1.1 client that does as little as possible, since it shares its cores with the server.

use std::io::Write;
use std::net::SocketAddr;

use anyhow::{Context, Result, anyhow, ensure};
use httparse::Status;
use serde_json::Value;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

const HEADERS: &str = "Host: localhost\r\nAccept: application/json";

pub struct Connection {
    stream: TcpStream,
    buffer: Vec<u8>,
    /// What each path comes after.
    root: &'static str,
}

impl Connection {
    pub async fn open(address: SocketAddr, root: &'static str) -> Result<Self> {
        let stream = TcpStream::connect(address).await?;
        stream.set_nodelay(true)?;
        Ok(Self { stream, buffer: Vec::with_capacity(4 << 10), root })
    }

    pub async fn get(&mut self, path: &str) -> Result<Value> {
        Ok(serde_json::from_str(self.send("GET", path, "").await?)?)
    }

    pub async fn post(&mut self, path: &str, body: &str) -> Result<Value> {
        Ok(serde_json::from_str(self.send("POST", path, body).await?)?)
    }

    /// Gives the body of the reply, which must be a success.
    pub async fn send(&mut self, method: &str, path: &str, body: &str) -> Result<&str> {
        self.buffer.clear();
        let kind = if body.is_empty() { "" } else { "Content-Type: application/json\r\n" };
        let (root, length) = (self.root, body.len());
        write!(
            self.buffer,
            "{method} {root}{path} HTTP/1.1\r\n{HEADERS}\r\n{kind}Content-Length: {length}\r\n\r\n{body}"
        )?;
        self.stream.write_all(&self.buffer).await?;
        self.buffer.clear();
        let (status, start, length) = self.read_head().await?;
        match length {
            Some(length) => self.read_up_to(start + length).await?,
            None => self.join_chunks(start).await?,
        }
        let body = str::from_utf8(&self.buffer[start..])?;
        ensure!(status < 300, "{method} {path} gave {status}: {body:.500}");
        Ok(body)
    }

    /// Gives the status, where the body starts and, unless it comes in chunks, its length.
    async fn read_head(&mut self) -> Result<(u16, usize, Option<usize>)> {
        loop {
            self.read_up_to(self.buffer.len() + 1).await?;
            let mut headers = [httparse::EMPTY_HEADER; 24];
            let mut reply = httparse::Response::new(&mut headers);
            let Status::Complete(start) = reply.parse(&self.buffer)? else { continue };
            let header = |name| reply.headers.iter().find(|header| header.name.eq_ignore_ascii_case(name));
            let length = header("content-length").map_or(Ok("0"), |it| str::from_utf8(it.value))?.parse()?;
            let length = header("transfer-encoding").is_none().then_some(length);
            return Ok((reply.code.context("the reply has no status")?, start, length));
        }
    }

    async fn join_chunks(&mut self, mut end: usize) -> Result<()> {
        loop {
            match httparse::parse_chunk_size(&self.buffer[end..]).map_err(|error| anyhow!("{error}"))? {
                Status::Partial => self.read_up_to(self.buffer.len() + 1).await?,
                Status::Complete((head, size)) => {
                    self.buffer.drain(end..end + head);
                    end += size as usize;
                    self.read_up_to(end + 2).await?;
                    self.buffer.drain(end..end + 2);
                    if size == 0 {
                        return Ok(());
                    }
                }
            }
        }
    }

    async fn read_up_to(&mut self, length: usize) -> Result<()> {
        self.buffer.reserve(length.saturating_sub(self.buffer.len()));
        while self.buffer.len() < length {
            ensure!(self.stream.read_buf(&mut self.buffer).await? > 0, "the server closed the connection");
        }
        Ok(())
    }
}
