//! How the engine is doing: its metrics, whether it is ready, and the runs that it has set aside.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use fermata_core::{RunKey, WaitKind};
use prometheus_client::encoding::text::encode;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::{ConstGauge, Gauge};
use prometheus_client::metrics::histogram::Histogram;
use prometheus_client::registry::{Registry, Unit};

use crate::mark::MarkOf;
use crate::{Engine, EngineError, Result};

/// A timer that is later than this is overdue.
const GRACE: Duration = Duration::from_secs(1);
/// In seconds.
const BUCKETS: [f64; 14] =
    [0.0005, 0.001, 0.002, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1.0, 5.0, 30.0, 300.0, 3600.0];

/// What this node's writer notes as it goes.
pub(crate) struct Vitals {
    pub commit_time: Histogram,
    pub lateness: Histogram,
    pub failed_commits: Counter,
    pub panics: Counter,
    pub is_failing: AtomicBool,
    pub is_draining: AtomicBool,
}

/// A run that is damaged, or whose step panicked, when it was last tried.
#[derive(Debug, Clone)]
pub struct SetAside {
    pub key: RunKey,
    pub cause: String,
}

impl Default for Vitals {
    fn default() -> Self {
        let (failed_commits, panics, is_failing, is_draining) = Default::default();
        Self {
            commit_time: Histogram::new(BUCKETS),
            lateness: Histogram::new(BUCKETS),
            failed_commits,
            panics,
            is_failing,
            is_draining,
        }
    }
}

impl Engine {
    /// Refuses unless this node can both read and write.
    pub async fn check_readiness(&self) -> Result<()> {
        let vitals = &self.shared.vitals;
        if vitals.is_draining.load(Ordering::Relaxed) {
            return Err(EngineError::Stopping);
        } else if vitals.is_failing.load(Ordering::Relaxed) {
            return Err(
                fermata_store::StoreError("the latest commit failed; the log says why".to_owned()).into()
            );
        }
        self.now().await.map(drop)
    }

    pub async fn set_aside(&self) -> Result<Vec<SetAside>> {
        let marks = self.read(|reader, _| {
            let now = reader.state()?.now;
            Ok(reader.marks_from(&MarkOf::SetAside.named(""), now)?)
        });
        Ok(marks
            .await?
            .into_iter()
            .filter_map(|(key, cause)| Some(SetAside { key: key.parse().ok()?, cause }))
            .collect())
    }

    /// In OpenMetrics text. The gauges are of the whole store, and the rest of this node.
    pub async fn metrics(&self) -> Result<String> {
        let (mut registry, vitals) = (Registry::with_prefix("fermata"), &self.shared.vitals);
        let help = "From a timer's moment until what it led to was committed";
        registry.register_with_unit("wake_lateness", help, Unit::Seconds, vitals.lateness.clone());
        registry.register_with_unit(
            "commit",
            "The length of a transaction, with its sync",
            Unit::Seconds,
            vitals.commit_time.clone(),
        );
        registry.register("failed_commits", "Transactions that failed", vitals.failed_commits.clone());
        registry.register("faults", "Transactions that hit a fault in Fermata", vitals.panics.clone());
        let clock = &self.shared.clock;
        registry.register(
            "clock_steps",
            "Steps of over a day in the store's clock",
            clock.deferred_step_count.clone(),
        );
        let help = "1 while timers do not follow a step in the store's clock";
        registry.register("timers_suspended", help, ConstGauge::new(i64::from(clock.is_deferring_step())));
        let queued = self.shared.commands.requests_waiting() as i64;
        registry.register("queued_requests", "Requests waiting for the writer", ConstGauge::new(queued));
        // What this node has seen for itself matters most when the store cannot be read.
        let is_up = self.add_gauges(&mut registry).await.is_ok();
        registry.register("store_up", "1 if the store could be read", ConstGauge::new(i64::from(is_up)));
        let mut text = String::new();
        encode(&mut text, &registry).map(|()| text).map_err(EngineError::internal)
    }

    async fn add_gauges(&self, registry: &mut Registry) -> Result<()> {
        let mut add = |name: &str, help: &str, rows: Vec<(Vec<(&'static str, String)>, u64)>| {
            let family = Family::<Vec<(&'static str, String)>, Gauge>::default();
            rows.into_iter()
                .for_each(|(labels, value)| _ = family.get_or_create(&labels).inc_by(value as i64));
            registry.register(name, help, family);
        };
        let totals = self.wait_totals().await?.into_iter().map(|it| (it.kind, it.count));
        let waits = totals
            .chain(WaitKind::ALL.map(|kind| (kind, 0)))
            .map(|(kind, count)| (vec![("kind", kind.name().to_owned())], count));
        add("waits", "Open waits", waits.collect());
        let runs = self.census(fermata_core::search::Subject::Runs, ["state", "status"]).await?.into_iter();
        add(
            "runs",
            "Runs in the store",
            runs.map(|([state, _], count)| (vec![("state", state)], count)).collect(),
        );
        let depths = self.queue_sizes(Vec::new()).await?.into_iter().filter_map(|(queue, size)| {
            let (task_type, domain) = queue.type_and_domain()?;
            Some((
                vec![("task_type", task_type.to_owned()), ("domain", domain.unwrap_or_default().to_owned())],
                size,
            ))
        });
        add("queue_depth", "Tasks that are ready for a worker", depths.collect());
        let failures = self.count_event_failures().await?;
        let failures = [("RETRYING", failures.retrying), ("FAILED", failures.exhausted)];
        add(
            "event_failures",
            "Actions of event handlers, and messages between runs, that have had no effect",
            failures.map(|(status, count)| (vec![("status", status.to_owned())], count)).into(),
        );
        let overdue_before = self.now().await?.saturating_sub(GRACE);
        let overdue = self.read(move |reader, _| Ok(reader.count_timers_before(overdue_before)?));
        registry.register(
            "overdue_timers",
            "Timers that are over a second late",
            ConstGauge::new(overdue.await? as i64),
        );
        let set_aside = self.set_aside().await?.len() as i64;
        registry.register(
            "runs_set_aside",
            "Runs that are damaged, or whose step hit a fault",
            ConstGauge::new(set_aside),
        );
        Ok(())
    }
}
