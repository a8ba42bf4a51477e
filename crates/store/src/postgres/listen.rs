//! How nodes tell each other where to look: notifications, with a slow pulse behind them.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use fermata_core::{Changes, Queue};

use super::link::{Link, Query, query};
use super::session::{SETTINGS, STATE};
use super::write::{EARLIEST_TIMER, earliest_timer};
use super::{LONGEST_SILENCE, Shared};
use crate::{Hint, Result};

const PULSE: Duration = Duration::from_millis(250);
const PULSES_PER_PATROL: u64 = 2;

/// A notification must stay under 8,000 bytes, and a line can be a little over 1,500.
const NOTIFICATION_BYTES: usize = 6_200;

/// A node that froze while sending or receiving is not "idle in transaction", so no timeout would end it.
/// A writer that is transferring large values has the seconds that it may take for that at the end of its name.
const END_FROZEN_WRITERS: &str = "SELECT pg_terminate_backend(pid) FROM pg_stat_get_activity(NULL)
    WHERE split_part(application_name, ' +', 1) = $1 AND datid = (SELECT oid FROM pg_database WHERE datname = current_database())
    AND wait_event_type = 'Client' AND xact_start IS NOT NULL AND state_change < clock_timestamp() - $2::text::interval
        - coalesce(substring(application_name FROM ' [+]([0-9]{1,3})$')::integer, 0) * interval '1s'";

/// Tells of each run that changed, each queue that grew and each gate that has more room.
pub(super) fn notify(shared: &Shared, changes: &Changes) -> Option<Query<'static>> {
    let queues: BTreeSet<_> = changes.enqueued.iter().map(|entry| &entry.queue.0).collect();
    let gates: BTreeSet<_> = changes.permits_removed.iter().map(|permit| &permit.gate).collect();
    let runs = changes
        .changed_heads
        .iter()
        .map(|(run, _)| run)
        .chain(&changes.heads_removed)
        .map(|run| format!("\nr{run}"));
    send(
        shared,
        queues
            .iter()
            .map(|queue| format!("\nq{queue}"))
            .chain(gates.iter().map(|gate| format!("\ng{gate}")))
            .chain(runs),
    )
}

/// Each notification is the sender's id, then lines that each start with a letter for their kind.
fn send(shared: &Shared, lines: impl Iterator<Item = String>) -> Option<Query<'static>> {
    let mut payloads: Vec<String> = Vec::new();
    for line in lines {
        match payloads.last_mut().filter(|payload| payload.len() < NOTIFICATION_BYTES) {
            Some(payload) => payload.push_str(&line),
            None => payloads.push(shared.node.clone() + &line),
        }
    }
    let sql = "SELECT FROM unnest($2::text[]) payload, pg_notify($1, payload)";
    (!payloads.is_empty()).then(|| query!(sql, shared.address.schema.clone(), payloads))
}

fn read(payload: &str) -> [Hint; 4] {
    let lines = |mark| payload.split('\n').skip(1).filter_map(move |line| line.strip_prefix(mark));
    let poll = |(queue, worker): (&str, &str)| {
        (Queue(queue.to_owned()), (!worker.is_empty()).then(|| worker.to_owned()))
    };
    [
        Hint::Changed(lines('r').flat_map(str::parse).collect()),
        Hint::Grown(lines('q').map(|name| Queue(name.to_owned())).collect()),
        Hint::Freed(lines('g').map(str::to_owned).collect()),
        Hint::Polled(lines('p').filter_map(|line| line.split_once('\t')).map(poll).collect()),
    ]
}

pub(super) fn start(shared: Arc<Shared>, heed: Box<dyn Fn(Hint) -> bool + Send>) -> Result<()> {
    // The writer reports a database that is out of reach, so here it is enough to try again.
    let listen = move || {
        while listen(&shared, &heed).is_err() && heed(Hint::Pulse { earliest_timer: None }) {
            std::thread::sleep(PULSE);
        }
    };
    std::thread::Builder::new().name("listener".to_owned()).spawn(listen)?;
    Ok(())
}

/// Returns once nobody heeds the hints.
fn listen(shared: &Shared, heed: &dyn Fn(Hint) -> bool) -> Result<()> {
    let mut address = shared.address.clone();
    address.config.application_name(shared.name_of("listener"));
    let mut link = Link::connect(&address)?;
    link.rows(query!(format!("LISTEN \"{}\"", address.schema)))?;
    heed(Hint::Missed);
    for pulse in 0_u64.. {
        let settings = query!(SETTINGS, shared.name_of("listener"), LONGEST_SILENCE);
        let mut queries = vec![query!("BEGIN"), settings, query!(STATE), query!(EARLIEST_TIMER)];
        if pulse.is_multiple_of(PULSES_PER_PATROL) {
            queries.push(query!(END_FROZEN_WRITERS, shared.name_of("writer"), LONGEST_SILENCE));
            let polls = std::mem::take(&mut *shared.polls.lock());
            queries.extend(send(
                shared,
                polls.iter().map(|(queue, worker)| format!("\np{}\t{worker}", queue.0)),
            ));
        }
        queries.push(query!("COMMIT"));
        let answers = link.run(&queries)?;
        answers[2].iter().for_each(|state| shared.clock.set(state.get(2)));
        if !heed(Hint::Pulse { earliest_timer: earliest_timer(&answers[3]) }) {
            break;
        }
        let next_pulse = Instant::now() + PULSE;
        while let Some(left) = next_pulse.checked_duration_since(Instant::now()) {
            let from_another = link.notification(left)?.filter(|payload| !payload.starts_with(&shared.node));
            from_another.iter().flat_map(|payload| read(payload)).for_each(|hint| _ = heed(hint));
        }
    }
    Ok(())
}
