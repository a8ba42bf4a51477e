//! Whole tables in and out, for a copy.

use std::pin::pin;

use futures_util::TryStreamExt;
use tokio_postgres::binary_copy::{BinaryCopyInWriter, BinaryCopyOutStream};
use tokio_postgres::types::{ToSql, Type};

use super::link::Link;
use crate::tables::{Column, list_tables};
use crate::{Cell, Result, Table};

pub(super) fn export(
    link: &Link,
    format: usize,
    take: &mut dyn FnMut(&'static Table, Vec<Cell>) -> Result<()>,
) -> Result<()> {
    link.execute("SET LOCAL statement_timeout = 0; SET LOCAL idle_in_transaction_session_timeout = 0")?;
    for table in list_tables(format) {
        let sql =
            link.qualify(&format!("COPY fermata.{} ({}) TO STDOUT BINARY", table.name, table.column_list()));
        let mut rows =
            pin!(BinaryCopyOutStream::new(link.block_on(link.client.copy_out(&sql))?, &types(table)));
        while let Some(row) = link.block_on(rows.try_next())? {
            let cell = |(index, (_, column)): (usize, &(_, Column))| match column {
                Column::Integer => {
                    row.try_get::<Option<i64>>(index).map(|it| it.map_or(Cell::Null, Cell::Integer))
                }
                Column::Text => {
                    row.try_get::<Option<String>>(index).map(|it| it.map_or(Cell::Null, Cell::Text))
                }
                Column::Bytes => {
                    row.try_get::<Option<Vec<u8>>>(index).map(|it| it.map_or(Cell::Null, Cell::Bytes))
                }
            };
            take(table, table.columns.iter().enumerate().map(cell).collect::<std::result::Result<_, _>>()?)?;
        }
    }
    Ok(())
}

pub(super) fn import(
    link: &Link,
    rows: &mut dyn Iterator<Item = Result<(&'static Table, Vec<Cell>)>>,
) -> Result<()> {
    link.execute("BEGIN; SET LOCAL statement_timeout = 0; SET LOCAL synchronous_commit = on; DELETE FROM fermata.state")?;
    let mut next = rows.next().transpose()?;
    while let Some(&(table, _)) = next.as_ref() {
        let sql =
            link.qualify(&format!("COPY fermata.{} ({}) FROM STDIN BINARY", table.name, table.column_list()));
        let mut writer =
            pin!(BinaryCopyInWriter::new(link.block_on(link.client.copy_in(&sql))?, &types(table)));
        while let Some((_, cells)) = next.take_if(|(of, _)| of.name == table.name) {
            let values: Vec<_> = cells
                .into_iter()
                .zip(table.columns)
                .map(|(cell, (_, column))| value(cell, *column))
                .collect();
            link.block_on(writer.as_mut().write_raw(values))?;
            next = rows.next().transpose()?;
        }
        link.block_on(writer.finish())?;
    }
    link.execute("SELECT setval('fermata.run_keys', max(key)) FROM fermata.runs; COMMIT")
}

fn types(table: &Table) -> Vec<Type> {
    let type_of = |(_, column): &(_, Column)| match column {
        Column::Integer => Type::INT8,
        Column::Text => Type::TEXT,
        Column::Bytes => Type::BYTEA,
    };
    table.columns.iter().map(type_of).collect()
}

pub(super) fn value(cell: Cell, column: Column) -> Box<dyn ToSql + Sync> {
    match (cell, column) {
        (Cell::Integer(number), _) => Box::new(number),
        (Cell::Text(text), _) => Box::new(text),
        (Cell::Bytes(bytes), _) => Box::new(bytes),
        (Cell::Null, Column::Integer) => Box::new(None::<i64>),
        (Cell::Null, Column::Text) => Box::new(None::<String>),
        (Cell::Null, Column::Bytes) => Box::new(None::<Vec<u8>>),
    }
}
