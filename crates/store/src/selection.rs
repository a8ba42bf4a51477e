//! Finding listings within one cohort. Both databases read the same SQL for it.

use std::fmt::Write;

use fermata_core::search::{Column, Scalar};
use fermata_core::{RunKey, Seq};

use crate::{Cell, Question, Reader, Result};

#[derive(Debug, Clone)]
pub struct Selection {
    pub cohort: i64,
    /// Tasks are in fewer indexes than runs.
    pub is_of_tasks: bool,
    /// At most one for each column.
    pub ranges: Vec<Range>,
    /// Ties go by `started`, the run and the seq, in the same direction.
    pub order: Column,
    pub is_descending: bool,
    /// Whether to find all that the ranges allow and sort those, rather than follow the order's index.
    pub is_narrow: bool,
    pub limit: u64,
}

/// Both ends are included.
#[derive(Debug, Clone)]
pub struct Range {
    pub column: Column,
    pub least: Scalar<'static>,
    pub most: Scalar<'static>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Hit {
    pub started: i64,
    pub run: RunKey,
    pub seq: Seq,
    /// In the column that gives the order.
    pub value: Scalar<'static>,
}

fn name(column: Column) -> &'static str {
    ["started", "updated", "due", "correlation", "parent"][column as usize]
}

impl dyn Reader + '_ {
    pub fn select(&mut self, selections: &[Selection]) -> Result<Vec<Vec<Hit>>> {
        self.read_each(selections.iter().map(Selection::to_select), |row| Hit {
            started: row[0].number(),
            run: row[1].number(),
            seq: row[2].number() as Seq,
            value: if let Cell::Integer(number) = row[3] { number.into() } else { row[3].text().into() },
        })
    }

    /// How many hits each would give.
    pub fn count(&mut self, selections: &[Selection]) -> Result<Vec<u64>> {
        Ok(self.read_each(selections.iter().map(Selection::to_count), |row| row[0].number() as u64)?.concat())
    }
}

impl Selection {
    fn to_select(&self) -> Question {
        let (conditions, cells) = self.conditions();
        let (order, direction) = (name(self.order), if self.is_descending { " DESC" } else { "" });
        // An expression keeps the planner from that column's index.
        let disguise = match self.order {
            _ if !self.is_narrow => "",
            Column::Correlation | Column::Parent => " || ''",
            _ => " + 0",
        };
        let ties = ["started", "run", "seq"]
            .into_iter()
            .filter(|tie| *tie != order && (*tie != "seq" || self.is_of_tasks));
        let ties: String = ties.map(|tie| format!(", {tie}{direction}")).collect();
        let sql = format!(
            "SELECT started, run, seq, {order} AS value FROM fermata.listings WHERE {conditions} AND {order} IS NOT NULL \
             ORDER BY {order}{disguise}{direction}{ties} LIMIT ${}",
            cells.len()
        );
        Question { sql: sql.into(), cells }
    }

    fn to_count(&self) -> Question {
        let (conditions, cells) = self.conditions();
        let hits = format!("SELECT 1 FROM fermata.listings WHERE {conditions} LIMIT ${}", cells.len());
        Question { sql: format!("SELECT count(*) FROM ({hits}) hits").into(), cells }
    }

    /// The last cell is the limit.
    fn conditions(&self) -> (String, Vec<Cell>) {
        let cell = |value: &Scalar<'_>| {
            value
                .number()
                .map_or_else(|| Cell::Text(value.clone().into_text().unwrap_or_default()), Cell::Integer)
        };
        let mut sql = format!("cohort = $1{}", if self.is_of_tasks { "" } else { " AND seq = 0" });
        let mut cells = vec![Cell::Integer(self.cohort)];
        for Range { column, least, most } in &self.ranges {
            let (column, next) = (name(*column), cells.len() + 1);
            if least == most {
                _ = write!(sql, " AND {column} = ${next}");
                cells.push(cell(least));
            } else {
                _ = write!(sql, " AND {column} BETWEEN ${next} AND ${}", next + 1);
                cells.extend([cell(least), cell(most)]);
            }
        }
        cells.push(Cell::Integer(self.limit.min(i64::MAX as u64) as i64));
        (sql, cells)
    }
}
