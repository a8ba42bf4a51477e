//! Whole tables in and out, for a copy.

use rusqlite::types::{Assign, ValueRef};
use rusqlite::{Connection, Row, ToSql};

use super::backlog;
use super::read::Connected;
use crate::rows::listing_rows;
use crate::tables::list_tables;
use crate::{Cell, Result, Table};

/// The backlog is given as the listings that it leads to.
pub(super) fn export(
    connected: &impl Connected,
    take: &mut dyn FnMut(&'static Table, Vec<Cell>) -> Result<()>,
) -> Result<()> {
    let (put_off, connection) = (backlog::outcome(connected)?, connected.connection());
    let header = super::set_up::read_header(connection)?;
    for table in list_tables(header.map_or(crate::FORMAT, |header| header.format)) {
        let is_listings = table.name == "listings";
        let mut statement =
            connection.prepare(&format!("SELECT {} FROM {}", table.column_list(), table.name))?;
        let mut rows = statement.query([])?;
        while let Some(row) = rows.next()? {
            let row = cells(row)?;
            if !(is_listings && backlog::overrides(&put_off, &row)) {
                take(table, row)?;
            }
        }
        if is_listings {
            listing_rows(&put_off).try_for_each(|(table, row)| take(table, row))?;
        }
    }
    Ok(())
}

pub(super) fn cells(row: &Row<'_>) -> rusqlite::Result<Vec<Cell>> {
    let cell = |index| match row.get_ref(index)? {
        ValueRef::Null => Ok(Cell::Null),
        ValueRef::Text(_) => row.get(index).map(Cell::Text),
        ValueRef::Blob(_) => row.get(index).map(Cell::Bytes),
        _ => row.get(index).map(Cell::Integer),
    };
    (0..row.as_ref().column_count()).map(cell).collect()
}

pub(super) fn import(
    connection: &mut Connection,
    rows: &mut dyn Iterator<Item = Result<(&'static Table, Vec<Cell>)>>,
) -> Result<()> {
    // Rows may come in any order of keys.
    connection.pragma_update(None, "cache_size", -(256 << 10))?;
    let transaction = connection.transaction()?;
    transaction.execute("DELETE FROM state", [])?;
    for row in rows {
        let (table, cells) = row?;
        let sql = match table.name {
            "listings" => backlog::PUT_LISTING.to_owned(),
            name => format!(
                "INSERT INTO {name} ({}) VALUES (?{})",
                table.column_list(),
                ", ?".repeat(cells.len() - 1)
            ),
        };
        transaction.prepare_cached(&sql)?.execute(rusqlite::params_from_iter(cells))?;
    }
    Ok(transaction.commit()?)
}

impl ToSql for Cell {
    fn to_sql(&self, assign: Assign<'_>) -> rusqlite::Result<()> {
        match self {
            Self::Null => rusqlite::types::Null.to_sql(assign),
            Self::Integer(number) => number.to_sql(assign),
            Self::Text(text) => text.to_sql(assign),
            Self::Bytes(bytes) => bytes.to_sql(assign),
        }
    }
}
