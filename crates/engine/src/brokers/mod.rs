//! Brokers, which carry the events whose names begin with their scheme and a colon.
//!
//! `subscriptions` decides what to consume, `supervisor` runs the readers, and `inbox` decides what a message means.
//! A broker only moves bytes.

mod inbox;
mod nats;
mod position;
mod subject;
mod subscriptions;
mod supervisor;
mod sync;

use std::sync::Arc;

use fermata_core::Publication;
use fermata_time::excerpt;
use futures_util::future::BoxFuture;

use self::inbox::Inbox;
pub use self::nats::Nats;
use self::subscriptions::Subscription;
pub(crate) use self::sync::BrokerSync;

pub trait Broker: Send + Sync {
    fn scheme(&self) -> &'static str;

    /// Whether the broker has stored it, or for now cannot. The error is a refusal that no retry can cure.
    fn publish<'a>(
        &'a self,
        subject: &'a str,
        message: &'a Publication,
    ) -> BoxFuture<'a, Result<bool, String>>;

    /// Creates the streams that `subscriptions` lack. Returns each subscription with each stream that it must read.
    fn prepare_streams<'a>(
        &'a self,
        subscriptions: &'a [Subscription],
    ) -> BoxFuture<'a, Result<Vec<(Subscription, String)>, String>>;

    /// Passes the messages of the stream of `inbox` to it, from its position on.
    fn read_stream<'a>(&'a self, inbox: &'a mut Inbox) -> BoxFuture<'a, Result<ReadEnd, String>>;
}

/// Why reading a stream has ended without an error.
pub enum ReadEnd {
    /// It must go on from the stored position.
    Restart,
    /// The stream has been read to its end, and gets no more messages.
    Exhausted,
}

#[derive(Clone, Default)]
pub struct Brokers(pub Vec<Arc<dyn Broker>>);

impl Brokers {
    pub(crate) async fn publish(&self, message: Publication) -> Result<bool, String> {
        let (scheme, subject) = message.sink.split_once(':').unwrap_or_default();
        let broker = self.0.iter().find(|broker| broker.scheme() == scheme);
        let missing = || {
            format!("The sink `{}` needs a broker; start the server with --{scheme}", excerpt(&message.sink))
        };
        broker.ok_or_else(missing)?.publish(subject, &message).await
    }
}
