//! What only PostgreSQL has to do. Each test here starts a database of its own.

mod connecting;
mod copy;
mod failures;
mod nodes;
mod races;

use std::sync::Arc;

use fermata_testbed::{Postgres, Scratch};

use crate::harness::*;

fn new_database() -> (Postgres, Arc<Store>) {
    let database = Postgres::start().unwrap();
    let store = Store::at(Scratch::schema_in(&database.url()));
    (database, store)
}

fn node(store: &Arc<Store>) -> Server {
    Server::on(Arc::clone(store), fermata(), &[])
}
