//! Reads one stream for one subscription.
//!
//! The consumer is ephemeral and starts at the position in the store. Only a stream that deletes messages as they are
//! acknowledged gets a durable consumer, since it keeps messages for no other kind.

use std::time::{Duration, Instant};

use async_nats::jetstream::consumer::{DeliverPolicy, pull};
use async_nats::jetstream::context::ConsumerInfoErrorKind;
use async_nats::jetstream::stream::{RetentionPolicy, Stream};
use async_nats::jetstream::{Context, Message};
use async_nats::{Error, datetime, header};
use futures_util::StreamExt;

use super::KEY_HEADER;
use super::streams::{build_label, is_retired, list_original_subjects};
use crate::brokers::ReadEnd;
use crate::brokers::inbox::{Delivery, Inbox};
use crate::brokers::position::StreamPosition;
use crate::brokers::subject::{covers, has_wildcard};
use crate::brokers::subscriptions::SubscriptionOrigin;

/// Maximum number of messages per commit.
const BATCH_SIZE: usize = 128;

/// After this, a message that was not acknowledged is delivered again.
const ACK_WAIT: Duration = Duration::from_secs(5);
const HEARTBEAT: Duration = Duration::from_secs(2);

/// NATS deletes an ephemeral consumer that has had no reader for this long.
const INACTIVE_THRESHOLD: Duration = Duration::from_secs(5);

/// A consumer is replaced after this long, which also renews the reading of the server's clock.
const CONSUMER_LIFETIME: Duration = Duration::from_mins(5);

/// The monotonic clock is assumed to run at most 0.1% faster than the server's clock.
const MIN_CLOCK_RATE: f64 = 0.999;

/// A reading of the server's clock. Ages are measured against it, so an offset from the store's clock has no effect.
struct ServerClock {
    /// In epoch nanoseconds.
    reading: i64,
    received_at: Instant,
}

impl ServerClock {
    /// A lower bound on the time since `timestamp`.
    fn measure_age(&self, timestamp: i64) -> Duration {
        let now = self.reading + self.received_at.elapsed().mul_f64(MIN_CLOCK_RATE).as_nanos() as i64;
        Duration::from_nanos(u64::try_from(now - timestamp).unwrap_or(0))
    }
}

pub(super) async fn read_stream(jetstream: &Context, inbox: &mut Inbox) -> Result<ReadEnd, Error> {
    let stream = jetstream.get_stream(&inbox.stream).await?;
    let (info, subject) = (stream.cached_info(), inbox.subscription.subject.clone());
    // NATS rejects a filter that only partly overlaps the stream's subjects. The inbox filters in any case.
    let can_filter = info.config.subjects.iter().any(|own| covers(own, &subject) || covers(&subject, own));
    let filter_subject = if can_filter { subject.clone() } else { String::new() };
    let config = pull::Config { filter_subject, ack_wait: ACK_WAIT, ..Default::default() };

    let (consumer, clock) = if info.config.retention == RetentionPolicy::Limits {
        let stored = inbox.load_position().await?;
        let position =
            if let Some(stored) = stored { stored } else { find_first_position(&stream, inbox).await? };
        let is_same_stream = position.stream_created_at == to_nanoseconds(info.created)
            && position.sequence <= info.state.last_sequence;
        let start_sequence = if is_same_stream { position.sequence + 1 } else { 1 };
        if is_retired(&info.config) && (info.state.messages == 0 || start_sequence > info.state.last_sequence)
        {
            return Ok(ReadEnd::Exhausted);
        }
        let deliver_policy = DeliverPolicy::ByStartSequence { start_sequence };
        let config = pull::Config { deliver_policy, inactive_threshold: INACTIVE_THRESHOLD, ..config };
        let consumer = stream.create_consumer(config).await?;
        let clock = ServerClock {
            reading: to_nanoseconds(consumer.cached_info().created),
            received_at: Instant::now(),
        };
        if stored.is_none() {
            let max_age = inbox.get_max_initial_age().await?.filter(|_| position.sequence == 0);
            let max_age_ns = max_age.and_then(|age| i64::try_from(age.as_nanos()).ok());
            let earliest_timestamp = max_age_ns.map_or(0, |age| clock.reading - age);
            inbox.save_first_position(StreamPosition { earliest_timestamp, ..position }).await?;
        }
        (consumer, Some(clock))
    } else {
        let name = name_durable_consumer(inbox, &subject).await?;
        let config = pull::Config { durable_name: Some(name.clone()), ..config };
        (stream.get_or_create_consumer(&name, config).await?, None)
    };

    let mut backlog_count = consumer.cached_info().num_pending;
    let mut delivered_count = 0;
    let messages =
        consumer.stream().max_messages_per_batch(BATCH_SIZE).heartbeat(HEARTBEAT).messages().await?;
    let mut batches =
        std::pin::pin!(messages.take_until(tokio::time::sleep(CONSUMER_LIFETIME)).ready_chunks(BATCH_SIZE));
    loop {
        if backlog_count == 0 {
            inbox.finish_startup();
            if is_retired(&info.config) {
                return Ok(ReadEnd::Exhausted);
            }
        }
        let Some(batch) = batches.next().await else { return Ok(ReadEnd::Restart) };
        let batch = batch.into_iter().collect::<Result<Vec<_>, _>>()?;
        let mut deliveries = Vec::new();
        for message in &batch {
            let message_info = message.info()?;
            delivered_count += 1;
            // A message was lost in transit, so the position must not pass it.
            if clock.is_some() && message_info.consumer_sequence != delivered_count {
                return Ok(ReadEnd::Restart);
            }
            backlog_count = backlog_count.saturating_sub(u64::from(message_info.delivered == 1));
            deliveries.push(build_delivery(message, to_nanoseconds(info.created), clock.as_ref())?);
        }
        inbox.commit_messages(&deliveries).await?;
        for message in &batch {
            message.ack().await?;
        }
    }
}

/// Where a subscription with no stored position begins. Format 3 kept its position in a durable consumer.
async fn find_first_position(stream: &Stream, inbox: &Inbox) -> Result<StreamPosition, Error> {
    let info = stream.cached_info();
    let start =
        StreamPosition { stream_created_at: to_nanoseconds(info.created), ..StreamPosition::default() };
    // Where there is now a pattern, each subject had a stream and a consumer of its own.
    let subject =
        match (inbox.subscription.origin, &list_original_subjects(&info.config).collect::<Vec<_>>()[..]) {
            (SubscriptionOrigin::Pattern, &[own]) if !has_wildcard(own) => own,
            (SubscriptionOrigin::Pattern, _) => return Ok(start),
            _ => &inbox.subscription.subject,
        };
    match stream.consumer_info(name_durable_consumer(inbox, subject).await?).await {
        Ok(durable) => {
            let timestamp = to_nanoseconds(info.state.last_timestamp);
            Ok(StreamPosition { sequence: durable.ack_floor.stream_sequence, timestamp, ..start })
        }
        Err(error) if error.kind() == ConsumerInfoErrorKind::NotFound => Ok(start),
        Err(error) => Err(error.into()),
    }
}

async fn name_durable_consumer(inbox: &Inbox, subject: &str) -> Result<String, Error> {
    Ok(format!("fermata_{}_{}", inbox.get_group_name().await?, build_label(subject)))
}

fn build_delivery<'a>(
    message: &'a Message,
    stream_created_at: i64,
    clock: Option<&ServerClock>,
) -> Result<Delivery<'a>, Error> {
    let (info, headers) = (message.info()?, message.headers.as_ref());
    let timestamp = to_nanoseconds(info.published);
    let position = StreamPosition {
        stream_created_at,
        sequence: info.stream_sequence,
        timestamp,
        earliest_timestamp: 0,
    };
    // A recreated stream counts from 1 again, so the default id has the timestamp too.
    let build_id = || format!("{} {} {}", info.stream, info.stream_sequence, info.published);
    Ok(Delivery {
        subject: &message.subject,
        id: headers
            .and_then(|all| all.get(header::NATS_MESSAGE_ID))
            .map_or_else(build_id, ToString::to_string),
        key: headers.and_then(|all| all.get(KEY_HEADER)).map(|key| key.as_str()),
        body: &message.payload,
        age: clock.map_or(Duration::ZERO, |clock| clock.measure_age(timestamp)),
        position: clock.map(|_| position),
    })
}

/// An empty stream has timestamps in the year 1, which become 0.
fn to_nanoseconds(time: datetime::DateTime) -> i64 {
    i64::try_from(time.unix_timestamp_nanos()).unwrap_or(0)
}
