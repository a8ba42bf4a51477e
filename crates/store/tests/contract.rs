//! What every store promises. `cargo xtask test` runs this on each of them.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use fermata_core::search::{Listing, ListingKey, Place, Relisting};
use fermata_core::{Changes, Part, Queue, QueueEntry, RunKey, Timer};
use fermata_store::*;
use fermata_testbed::Scratch;
use fermata_time::{Date, Moment};

const NOW_MS: i64 = 1_000;

fn open(scratch: &Scratch) -> Arc<dyn Store> {
    Location::parse(&scratch.location).unwrap().open(Purpose::Serving(Clock::Virtual(at(NOW_MS)))).unwrap()
}

fn at(ms: i64) -> Moment {
    Moment::from_epoch_ms(ms)
}

fn timer(ms: i64, run: RunKey) -> Timer {
    Timer { at: at(ms), run, seq: 1 }
}

fn entry(priority: u8, since_ms: i64, run: RunKey) -> QueueEntry {
    QueueEntry { queue: Queue::for_workers("mail", None), priority, since: at(since_ms), run, seq: 1 }
}

/// Runs 1 to 4, each with its key as its head.
fn four_runs() -> Changes {
    Changes { new_heads: (1..=4).map(|key| (key, vec![key as u8])).collect(), ..Changes::default() }
}

fn write(writer: &mut dyn Writer, commit: Commit) -> Option<Moment> {
    writer.begin(&Wants::default()).unwrap();
    writer.commit(&commit).unwrap().earliest_timer
}

fn write_runs(writer: &mut dyn Writer, runs: Changes) -> Option<Moment> {
    write(writer, Commit { runs, ..Commit::default() })
}

#[test]
fn due_timers_come_oldest_first_with_their_heads_and_stay_until_removed() {
    let scratch = Scratch::new();
    let mut writer = open(&scratch).writer().unwrap();
    let timers_added = vec![timer(NOW_MS + 1, 1), timer(NOW_MS, 2), timer(5, 3), timer(5, 3), timer(7, 4)];
    assert_eq!(write_runs(&mut *writer, Changes { timers_added, ..four_runs() }), Some(at(5)));

    let opened = writer.begin(&Wants { due_timers: 2, ..Wants::default() }).unwrap();
    assert_eq!(
        (opened.due, opened.heads),
        (vec![timer(5, 3), timer(7, 4)], vec![(3, vec![3]), (4, vec![4])])
    );
    writer.rollback();
    let timers_removed = writer.begin(&Wants { due_timers: 9, ..Wants::default() }).unwrap().due;
    assert_eq!(timers_removed, [timer(5, 3), timer(7, 4), timer(NOW_MS, 2)]);
    let runs = Changes { timers_removed, timers_added: vec![timer(7, 4)], ..Changes::default() };
    assert_eq!(writer.commit(&Commit { runs, ..Commit::default() }).unwrap().earliest_timer, Some(at(7)));
}

#[test]
fn a_queue_goes_by_priority_then_age() {
    let scratch = Scratch::new();
    let mut writer = open(&scratch).writer().unwrap();
    let other = QueueEntry { queue: Queue::for_workers("mail", Some("eu")), ..entry(99, 0, 4) };
    write_runs(
        &mut *writer,
        Changes { enqueued: vec![entry(0, 9, 1), entry(0, 8, 2), entry(5, 10, 3), other], ..four_runs() },
    );
    writer.begin(&Wants::default()).unwrap();
    let mut claim = |most| {
        writer.claim(&entry(0, 0, 0).queue, most).map(|claimed| (claimed.entries, claimed.has_more)).unwrap()
    };
    assert_eq!(claim(2), (vec![entry(5, 10, 3), entry(0, 8, 2)], true));
    assert_eq!(claim(9), (vec![entry(5, 10, 3), entry(0, 8, 2), entry(0, 9, 1)], false));
}

#[test]
fn a_commit_that_fails_leaves_nothing_and_the_writer_goes_on() {
    let scratch = Scratch::new();
    let store = open(&scratch);
    let mut writer = store.writer().unwrap();
    write_runs(&mut *writer, four_runs());
    writer.begin(&Wants { clock: Some(at(9_000)), ..Wants::default() }).unwrap();
    let runs = Changes { new_heads: vec![(5, vec![5]), (1, vec![9])], ..Changes::default() };
    assert!(writer.commit(&Commit { runs, ..Commit::default() }).is_err());
    writer.rollback();

    assert_eq!(writer.begin(&Wants::default()).unwrap().state.now, at(NOW_MS));
    let mut reader = store.reader().unwrap();
    assert_eq!(reader.heads(&[5]).unwrap(), []);
}

#[test]
fn a_reader_sees_one_state() {
    let scratch = Scratch::new();
    let store = open(&scratch);
    let mut writer = store.writer().unwrap();
    let part = |id, byte| Part { run: 1, id, body: vec![byte] };
    write_runs(
        &mut *writer,
        Changes { parts_written: vec![part(10, 0), part(-1, 0), part(2, 0)], ..four_runs() },
    );
    let mut early = store.reader().unwrap();
    assert_eq!(early.heads(&[1]).unwrap(), [(1, vec![1])]);
    write_runs(
        &mut *writer,
        Changes { parts_written: vec![part(2, 1)], parts_removed: vec![(1, 10)], ..Changes::default() },
    );
    assert_eq!(early.parts(1, -1..=10).unwrap(), [part(-1, 0), part(2, 0), part(10, 0)]);
    let both = [part(2, 0), part(10, 0)];
    let part_bytes = both[0].body.len();
    for (max_count, max_bytes, count) in [(9, part_bytes, 1), (9, part_bytes + 1, 2), (1, 1 << 20, 1)] {
        assert_eq!(early.read_first_parts(1, 0..=10, max_count, max_bytes).unwrap(), both[..count]);
    }
    assert_eq!(store.reader().unwrap().parts(1, 0..=99).unwrap(), [part(2, 1)]);
}

#[test]
fn documents_are_ordered_and_change_the_revision_and_usage_adds_up() {
    let scratch = Scratch::new();
    let store = open(&scratch);
    let mut writer = store.writer().unwrap();
    let document = |name: &str, version| Document { name: name.to_owned(), version, body: "é".to_owned() };
    let usage = |credits| Usage { day: Date::constant(2027, 1, 4), workflow: "flow".to_owned(), credits };
    let puts = [("a", 10), ("a", 2), ("B", 1), ("gone", 1)]
        .map(|(name, version)| Edit::Put(Kind::Workflow, document(name, version)));
    write(&mut *writer, Commit { documents: puts.into(), usage: vec![usage(2)], ..Commit::default() });
    let before = store.reader().unwrap().state().unwrap().catalog_revision;
    let documents = vec![Edit::Delete(Kind::Workflow, document("gone", 1))];
    write(&mut *writer, Commit { documents, usage: vec![usage(3)], ..Commit::default() });

    let mut reader = store.reader().unwrap();
    assert_ne!(reader.state().unwrap().catalog_revision, before);
    assert_eq!(
        reader.documents(Kind::Workflow, None).unwrap(),
        [document("B", 1), document("a", 2), document("a", 10)]
    );
    assert_eq!(reader.documents(Kind::TaskDef, Some("a")).unwrap(), []);
    assert_eq!(reader.usage(Date::ZERO..=Date::MAX).unwrap(), [usage(5)]);
}

#[test]
fn writing_a_mark_clears_away_expired_ones() {
    let scratch = Scratch::new();
    let store = open(&scratch);
    let mut writer = store.writer().unwrap();
    let mark = |name: &str, expires: Option<i64>| Mark {
        name: name.to_owned(),
        value: "v".to_owned(),
        expires: expires.map(at),
    };
    write(
        &mut *writer,
        Commit {
            marks: vec![mark("old", Some(5)), mark("young", Some(50)), mark("kept", None)],
            ..Commit::default()
        },
    );
    write(&mut *writer, Commit { now: at(10), marks: vec![mark("new", None)], ..Commit::default() });
    assert_eq!(
        ["old", "young", "kept", "new"].map(|name| store.reader().unwrap().mark(name).unwrap().is_some()),
        [false, true, true, true]
    );
}

mod postgres {
    use super::*;

    #[test]
    fn what_one_writer_holds_another_skips_or_waits_for() {
        let database = fermata_testbed::Postgres::start().unwrap();
        let store = open(&Scratch::schema_in(&database.url()));
        let (mut first, mut second) = (store.writer().unwrap(), store.writer().unwrap());
        let (timers_added, enqueued) = (vec![timer(1, 1), timer(2, 2)], vec![entry(0, 0, 1)]);
        write_runs(&mut *first, Changes { timers_added, enqueued, ..four_runs() });
        first.begin(&Wants { runs: vec![1], marks: vec!["taken".to_owned()], ..Wants::default() }).unwrap();

        assert_eq!(second.begin(&Wants { due_timers: 9, ..Wants::default() }).unwrap().due, [timer(2, 2)]);
        let claimed = second.claim(&entry(0, 0, 0).queue, 9).unwrap();
        assert_eq!((claimed.entries, claimed.has_more), (vec![], true));
        assert_eq!(second.try_hold(&[1, 3, 9]).unwrap(), (vec![(3, vec![3])], vec![1]));
        assert_eq!(
            [second.try_hold_mark("taken").unwrap(), second.try_hold_mark("free").unwrap()],
            [false, true]
        );
        second.rollback();

        let waiting = std::thread::spawn(move || {
            second.begin(&Wants { runs: vec![1], ..Wants::default() }).unwrap().heads
        });
        while fermata_testbed::psql(
            &database.url(),
            "public",
            "SELECT count(*) FROM pg_locks WHERE NOT granted",
        )
        .unwrap()
            == "0"
        {
            assert!(!waiting.is_finished());
        }
        let runs = Changes { changed_heads: vec![(1, vec![42])], ..Changes::default() };
        first.commit(&Commit { runs, ..Commit::default() }).unwrap();
        assert_eq!(waiting.join().unwrap(), [(1, vec![42])]);
    }

    #[test]
    fn a_writer_that_is_busy_for_long_is_not_taken_for_a_frozen_one() {
        let database = fermata_testbed::Postgres::start().unwrap();
        let store = open(&Scratch::schema_in(&database.url()));
        store.listen(Box::new(|_| true)).unwrap();
        let mut writer = store.writer().unwrap();
        writer.begin(&Wants::default()).unwrap();
        // The database times a silence by its own clock.
        std::thread::sleep(std::time::Duration::from_secs(4));
        writer.commit(&Commit { runs: four_runs(), ..Commit::default() }).unwrap();
        assert_eq!(store.reader().unwrap().heads(&[3]).unwrap(), [(3, vec![3])]);
    }

    #[test]
    fn a_transaction_that_has_lost_its_connection_commits_nothing_on_a_new_one() {
        let database = fermata_testbed::Postgres::start().unwrap();
        let store = open(&Scratch::schema_in(&database.url()));
        let mut writer = store.writer().unwrap();
        writer.begin(&Wants::default()).unwrap();
        database.crash().and_then(|()| database.start_again()).unwrap();
        assert!(writer.reader().heads(&[3]).is_err());
        let error = writer.commit(&Commit { runs: four_runs(), ..Commit::default() }).err().unwrap();
        assert!(error.to_string().contains("nothing was changed"), "{error}");
        assert_eq!(store.reader().unwrap().heads(&[3]).unwrap(), []);
    }

    #[test]
    fn a_commit_is_announced_to_other_nodes() {
        let database = fermata_testbed::Postgres::start().unwrap();
        let scratch = Scratch::schema_in(&database.url());
        let (sender, hints) = std::sync::mpsc::channel();
        open(&scratch).listen(Box::new(move |hint| sender.send(hint).is_ok())).unwrap();
        assert_eq!(hints.recv().unwrap(), Hint::Missed);
        assert_eq!(hints.recv().unwrap(), Hint::Pulse { earliest_timer: None });

        let changed_heads: Vec<_> = (1..3000).map(|key| (key, Vec::new())).collect();
        write_runs(
            &mut *open(&scratch).writer().unwrap(),
            Changes { changed_heads, enqueued: vec![entry(0, 0, 1)], ..four_runs() },
        );
        let (mut runs, mut queues) = (Vec::new(), Vec::new());
        for _ in 0..100 {
            match hints.recv_timeout(Duration::from_secs(10)).unwrap() {
                Hint::Changed(more) => runs.extend(more),
                Hint::Grown(more) => queues.extend(more),
                Hint::Pulse { .. } if runs.len() >= 2999 => break,
                _ => {}
            }
        }
        assert_eq!((runs, queues), ((1..3000).collect(), vec![entry(0, 0, 1).queue]));
    }

    #[test]
    fn plans_made_for_empty_tables_still_follow_the_indexes_when_those_are_full() {
        let database = fermata_testbed::Postgres::start_with("autovacuum = off", &[]).unwrap();
        let scratch = Scratch::schema_in(&database.url());
        let sql =
            |sql| fermata_testbed::psql(&database.url(), &scratch.database.as_ref().unwrap().1, sql).unwrap();
        let mut writer = open(&scratch).writer().unwrap();
        sql("VACUUM ANALYZE");
        let mut step = |key: RunKey| {
            let (timers, entries, heads) =
                (vec![timer(0, key)], vec![entry(0, 0, key)], vec![(key, vec![0])]);
            write_runs(
                &mut *writer,
                Changes {
                    new_heads: heads.clone(),
                    timers_added: timers.clone(),
                    enqueued: entries.clone(),
                    ..Changes::default()
                },
            );
            writer.begin(&Wants { runs: vec![key], due_timers: 2, ..Wants::default() }).unwrap();
            writer.claim(&entries[0].queue, 2).unwrap();
            let runs = Changes {
                changed_heads: heads,
                timers_removed: timers,
                dequeued: entries,
                parts_removed: vec![(key, 1)],
                ..Changes::default()
            };
            writer.commit(&Commit { runs, ..Commit::default() }).unwrap();
        };
        (1..10).for_each(&mut step);
        sql("INSERT INTO runs SELECT n, '' FROM generate_series(100, 50000) n; INSERT INTO parts SELECT key, 1, '' FROM runs;
             INSERT INTO timers SELECT 1, key, 1 FROM runs; INSERT INTO queues SELECT E'mail\\x1f', 0, 1, key, 1 FROM runs");
        (10..20).for_each(&mut step);
        drop(writer);

        // A connection reports its figures when it closes. Filling the tables read `runs` three times.
        let updates = "SELECT n_tup_upd FROM pg_stat_user_tables WHERE relname = 'runs'";
        assert!((0..1000).any(|_| sql(updates) == "19"));
        let read: i64 = sql("SELECT (SELECT sum(seq_tup_read) FROM pg_stat_user_tables) + sum(idx_tup_read) FROM pg_stat_user_indexes").parse().unwrap();
        assert!(read < 3 * 50_000 + 5_000, "{read} rows were read");
    }
}

#[test]
fn listings_that_were_put_off_come_out_as_if_they_had_not_been() {
    let (scratch, mut random, mut model) = (Scratch::new(), fastrand::Rng::with_seed(1), BTreeMap::new());
    let mut store = open(&scratch);
    let (mut writer, mut most_put_off) = (store.writer().unwrap(), 0);
    let rows_of = |relisted| {
        index_rows(&Changes { relisted, ..Changes::default() }).map(|(_, row)| row).collect::<HashSet<_>>()
    };
    for updated in 0..300 {
        let change = |run| {
            let place =
                Place { key: ListingKey { cohort: random.i64(1..3), started: at(run % 7) }, run, seq: 0 };
            let correlation = random.bool().then(|| "c".into());
            Relisting {
                place,
                listing: random.bool().then_some(Listing {
                    updated: at(updated),
                    due: (run % 2 == 0).then_some(at(run)),
                    correlation,
                    parent: None,
                }),
            }
        };
        let relisted: Vec<_> = (0..60).step_by(1 + updated as usize % 7).map(change).collect();
        model.extend(relisted.iter().map(|change| (change.place, change.clone())));
        let runs = Changes { relisted, ..Changes::default() };
        write(&mut *writer, Commit { runs, may_put_off_listings: random.bool(), ..Commit::default() });
        match random.u8(..10) {
            0..7 => writer.file_backlog(random.usize(1..150)).unwrap(),
            // Perhaps with a stretch half filed.
            7 => {
                drop((writer, store));
                store = open(&scratch);
                writer = store.writer().unwrap();
            }
            _ => {}
        }
        let (mut reader, mut exported) = (store.reader().unwrap(), HashSet::new());
        most_put_off = reader.backlog().unwrap().max(most_put_off);
        let mut take = |table: &Table, row| assert!(table.name != "listings" || exported.insert(row));
        reader
            .export(&mut |table, row| {
                take(table, row);
                Ok(())
            })
            .unwrap();
        assert_eq!(exported, rows_of(model.values().cloned().collect()));
    }
    assert_eq!(most_put_off > 0, !scratch.location.starts_with("postgres"));
}
