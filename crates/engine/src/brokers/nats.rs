//! NATS JetStream.

mod reader;
mod streams;

use std::error::Error as _;
use std::sync::atomic::{AtomicBool, Ordering};

use async_nats::connection::State;
use async_nats::jetstream::context::{
    CreateStreamError, CreateStreamErrorKind, PublishError, PublishErrorKind,
};
use async_nats::jetstream::{self, Context, ErrorCode};
use async_nats::{Client, ConnectOptions, Event, HeaderMap, ServerAddr, header};
use fermata_core::Publication;
use futures_util::future::BoxFuture;
use futures_util::{FutureExt, TryFutureExt};
use tokio::sync::Mutex;

use self::streams::Streams;
use super::inbox::Inbox;
use super::subject::check_subject;
use super::subscriptions::{Subscription, SubscriptionOrigin};
use super::{Broker, ReadEnd};

const KEY_HEADER: &str = "Fermata-Key";

/// Room for the headers, which count towards the server's limit on a message.
const HEADER_BYTES: usize = 1024;

pub struct Nats {
    client: Client,
    jetstream: Context,
    /// Its lock also makes this node change streams one at a time.
    streams: Mutex<Streams>,
}

impl Nats {
    /// Does not wait for the server, which may come and go.
    pub async fn connect(url: &str) -> Result<Self, String> {
        let address: ServerAddr = url.parse().map_err(|_| "write a URL such as nats://127.0.0.1:4222")?;
        let options = match (address.username(), address.password()) {
            (Some(user), Some(password)) => {
                ConnectOptions::with_user_and_password(decoded(user), decoded(password))
            }
            (Some(token), None) => ConnectOptions::with_token(decoded(token)),
            (None, _) => ConnectOptions::new(),
        };
        // Each attempt to reconnect is an event, and only the first is news.
        let is_down = AtomicBool::new(false);
        let options = options.event_callback(move |event| {
            match event {
                Event::Connected => {
                    is_down.store(false, Ordering::Relaxed);
                    tracing::info!("connected to NATS");
                }
                _ if !is_down.swap(true, Ordering::Relaxed) => {
                    tracing::warn!(%event, "cannot reach NATS for now")
                }
                _ => {}
            }
            std::future::ready(())
        });
        let client = options.name("fermata").retry_on_initial_connect().connect(address).await;
        let client = client.map_err(|error| error.to_string())?;
        Ok(Self { jetstream: jetstream::new(client.clone()), client, streams: Mutex::default() })
    }

    async fn try_to_publish(&self, subject: &str, message: &Publication) -> Result<(), async_nats::Error> {
        let mut streams = self.streams.lock().await;
        if !streams.is_covered(subject) {
            streams.reload(&self.jetstream).await?;
            streams.cover_subject(&self.jetstream, subject, message.is_sink_dynamic).await?;
        }
        drop(streams);
        let mut headers = HeaderMap::new();
        headers.insert(header::NATS_MESSAGE_ID, message.id.as_str());
        message.key.iter().for_each(|key| headers.insert(KEY_HEADER, key.as_str()));
        let body = message.payload.text().to_owned();
        self.jetstream.publish_with_headers(subject.to_owned(), headers, body.into()).await?.await?;
        Ok(())
    }

    async fn list_sources(
        &self,
        subscriptions: &[Subscription],
    ) -> Result<Vec<(Subscription, String)>, async_nats::Error> {
        if subscriptions.is_empty() {
            return Ok(Vec::new());
        } else if self.client.connection_state() != State::Connected {
            return Err("NATS is not connected".into());
        }
        let mut streams = self.streams.lock().await;
        streams.reload(&self.jetstream).await?;
        let mut problems = std::collections::BTreeSet::new();
        for Subscription { subject, origin } in subscriptions {
            let problem = match check_subject(subject, true) {
                Ok(()) => match streams.cover_subject(&self.jetstream, subject, *origin == SubscriptionOrigin::Run).await {
                    Ok(true) => continue,
                    Ok(false) => "only the subjects that existing streams hold are consumed, and no other stream can overlap those".to_owned(),
                    Err(error) => error.to_string(),
                },
                Err(cause) => cause,
            };
            if !streams.reported_subjects.contains(subject) {
                tracing::warn!(subject, problem, "no stream covers this subject");
            }
            problems.insert(subject.clone());
        }
        streams.reported_subjects = problems;
        let valid = subscriptions.iter().filter(|it| check_subject(&it.subject, true).is_ok());
        Ok(valid
            .flat_map(|it| {
                streams.list_overlapping(&it.subject).map(|stream| (it.clone(), stream.to_owned()))
            })
            .collect())
    }
}

impl Broker for Nats {
    fn scheme(&self) -> &'static str {
        "nats"
    }

    fn publish<'a>(
        &'a self,
        subject: &'a str,
        message: &'a Publication,
    ) -> BoxFuture<'a, Result<bool, String>> {
        let publish = async move {
            check_subject(subject, false)?;
            if self.client.connection_state() != State::Connected {
                return Ok(false);
            }
            let (size, most) =
                (message.payload.size(), self.client.server_info().max_payload.saturating_sub(HEADER_BYTES));
            if size > most {
                return Err(format!(
                    "The event has {size} bytes, and NATS takes {most}; send less, or raise its `max_payload`"
                ));
            }
            let Err(error) = self.try_to_publish(subject, message).await else { return Ok(true) };
            if let Some(cause) = find_permanent_cause(&error) {
                return Err(format!("NATS refuses the event of {size} bytes on `{subject}`: {cause}"));
            }
            tracing::warn!(subject, %error, "cannot publish to NATS for now");
            self.streams.lock().await.clear();
            Ok(false)
        };
        publish.boxed()
    }

    fn prepare_streams<'a>(
        &'a self,
        subscriptions: &'a [Subscription],
    ) -> BoxFuture<'a, Result<Vec<(Subscription, String)>, String>> {
        self.list_sources(subscriptions).map_err(|error| error.to_string()).boxed()
    }

    fn read_stream<'a>(&'a self, inbox: &'a mut Inbox) -> BoxFuture<'a, Result<ReadEnd, String>> {
        reader::read_stream(&self.jetstream, inbox).map_err(|error| error.to_string()).boxed()
    }
}

/// The server's description of `error`, if sending the same message again cannot succeed.
fn find_permanent_cause(error: &async_nats::Error) -> Option<String> {
    let refusal = if let Some(error) = error.downcast_ref::<PublishError>() {
        if error.kind() == PublishErrorKind::MaxPayloadExceeded {
            return Some(error.to_string());
        }
        error.source()?.downcast_ref::<jetstream::Error>()?.clone()
    } else if let CreateStreamErrorKind::JetStream(refusal) =
        error.downcast_ref::<CreateStreamError>()?.kind()
    {
        refusal
    } else {
        return None;
    };
    // Another node may have created or changed a stream since they were listed.
    let is_race =
        [ErrorCode::STREAM_SUBJECT_OVERLAP, ErrorCode::STREAM_NAME_EXIST].contains(&refusal.error_code());
    // A message that is too large for the stream's storage has the same codes as a stream that is full for now.
    let cause = refusal.to_string();
    ((refusal.code() == 400 && !is_race) || cause.contains("large")).then_some(cause)
}

fn decoded(text: &str) -> String {
    percent_encoding::percent_decode_str(text).decode_utf8_lossy().into_owned()
}
