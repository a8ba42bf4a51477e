//! One connection, used by blocking calls, that sends several statements in one round trip.

use std::borrow::Cow;
use std::collections::HashMap;
use std::error::Error;
use std::time::Duration;

use futures_util::future::try_join_all;
use tokio::runtime::Runtime;
use tokio::sync::mpsc;
use tokio_postgres::types::ToSql;
use tokio_postgres::{AsyncMessage, Client, Row, Statement};

use super::Address;
use crate::{Result, StoreError};

/// A database that has not answered by then is taken to be out of reach.
pub(super) const PATIENCE: Duration = Duration::from_secs(10);

/// SQL that names our tables as `fermata.…`, whatever the schema is called, and its parameters.
pub(super) struct Query<'a> {
    pub sql: Cow<'static, str>,
    pub parameters: Vec<Box<dyn ToSql + Sync + 'a>>,
}

macro_rules! query {
    ($sql:expr $(, $parameter:expr)* $(,)?) => {
        $crate::postgres::link::Query { sql: $sql.into(), parameters: vec![$(Box::new($parameter)),*] }
    };
}
pub(super) use query;

pub(super) struct Link {
    pub client: Client,
    /// Runs the connection, and only while a call is blocking on it.
    runtime: Option<Runtime>,
    statements: HashMap<Cow<'static, str>, Statement>,
    notifications: mpsc::UnboundedReceiver<String>,
    schema: String,
    /// Added to the timeout of each round trip, while a transaction transfers large values.
    pub extra_timeout: Duration,
}

impl Link {
    pub fn connect(address: &Address) -> Result<Self> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let (client, mut connection) =
            runtime.block_on(within(PATIENCE, address.config.connect(address.tls.clone())))?;
        let (notify, notifications) = mpsc::unbounded_channel();
        runtime.spawn(async move {
            while let Some(Ok(message)) =
                std::future::poll_fn(|context| connection.poll_message(context)).await
            {
                if let AsyncMessage::Notification(notification) = message {
                    _ = notify.send(notification.payload().to_owned());
                }
            }
        });
        Ok(Self {
            client,
            runtime: Some(runtime),
            statements: HashMap::new(),
            notifications,
            schema: address.schema.clone(),
            extra_timeout: Duration::ZERO,
        })
    }

    /// Gives the rows of each query. Those that are new to this connection cost a round trip more.
    pub fn run(&mut self, queries: &[Query<'_>]) -> Result<Vec<Vec<Row>>> {
        let new: Vec<_> = queries
            .iter()
            .map(|query| &query.sql)
            .filter(|sql| !self.statements.contains_key(*sql))
            .collect();
        if !new.is_empty() {
            let prepare = async |sql: &Cow<'static, str>| {
                Ok((sql.clone(), self.client.prepare(&self.qualify(sql)).await?))
            };
            let prepared = self.block_on(within(PATIENCE, try_join_all(new.into_iter().map(prepare))))?;
            self.statements.extend(prepared);
        }
        // The driver sends each when it is first polled, which here is in order.
        let send = async |query: &Query<'_>| {
            let parameters: Vec<&(dyn ToSql + Sync)> =
                query.parameters.iter().map(|parameter| &**parameter as _).collect();
            self.client.query(&self.statements[&query.sql], &parameters).await
        };
        self.block_on(within(
            PATIENCE + self.extra_timeout,
            tokio::task::unconstrained(try_join_all(queries.iter().map(send))),
        ))
    }

    pub fn rows(&mut self, query: Query<'_>) -> Result<Vec<Row>> {
        Ok(self.run(&[query])?.remove(0))
    }

    /// Runs statements that may take any time, such as a migration's.
    pub fn execute(&self, sql: &str) -> Result<()> {
        Ok(self.block_on(self.client.batch_execute(&self.qualify(sql)))?)
    }

    /// The next notification, unless none comes in time.
    pub fn notification(&mut self, patience: Duration) -> Result<Option<String>> {
        let runtime = self.runtime.as_ref().expect("only dropping takes the runtime");
        match runtime.block_on(async { tokio::time::timeout(patience, self.notifications.recv()).await }) {
            Ok(None) => Err(StoreError("the connection was closed".to_owned())),
            received => Ok(received.ok().flatten()),
        }
    }

    pub fn qualify(&self, sql: &str) -> String {
        sql.replace("fermata.", &format!("\"{}\".", self.schema))
    }

    pub fn block_on<T>(&self, future: impl Future<Output = T>) -> T {
        self.runtime.as_ref().expect("only dropping takes the runtime").block_on(future)
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        // A plain drop would block, which is not allowed on every thread that can drop a store.
        self.runtime.take().into_iter().for_each(Runtime::shutdown_background);
    }
}

async fn within<T>(
    patience: Duration,
    future: impl Future<Output = std::result::Result<T, tokio_postgres::Error>>,
) -> Result<T> {
    let late = |_| StoreError(format!("PostgreSQL has not answered in {} seconds", patience.as_secs()));
    Ok(tokio::time::timeout(patience, future).await.map_err(late)??)
}

impl From<tokio_postgres::Error> for StoreError {
    fn from(error: tokio_postgres::Error) -> Self {
        // The server's detail line is left out, since it can quote a row.
        Self(match (error.as_db_error(), error.source()) {
            (Some(from_server), _) => from_server.message().to_owned(),
            (None, Some(cause)) => format!("{error}: {cause}"),
            (None, None) => error.to_string(),
        })
    }
}
