//! The figures: their medians and ratios, as a table, JSON or a chart.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write as _;
use std::io::Write as _;

use anyhow::Result;
use serde_json::{Value, json};
use tabwriter::TabWriter;

use super::contender::Contender;

pub struct Figure {
    pub name: String,
    pub value: f64,
    pub unit: &'static str,
}

pub fn figure(name: impl Into<String>, value: f64, unit: &'static str) -> Figure {
    Figure { name: name.into(), value, unit }
}

/// Sorts `values`.
pub fn percentile(values: &mut [f64], percent: usize) -> f64 {
    values.sort_by(f64::total_cmp);
    values[(values.len() * percent).div_ceil(100).max(1) - 1]
}

#[derive(Default)]
pub struct Report(Vec<Row>);

struct Row {
    name: String,
    unit: &'static str,
    rounds: BTreeMap<Contender, Vec<f64>>,
}

impl Row {
    fn median(&self, contender: Contender) -> Option<f64> {
        Some(percentile(&mut self.rounds.get(&contender)?.clone(), 50))
    }

    /// How many times better than a peer Fermata is.
    fn lead_over(&self, peer: Contender) -> Option<f64> {
        let ratio = self.median(peer.rival()?)? / self.median(peer)?;
        (self.unit != "runs").then_some(if self.unit.ends_with("/s") { ratio } else { ratio.recip() })
    }
}

impl Report {
    pub fn add(&mut self, contender: Contender, figures: Vec<Figure>) {
        for Figure { name, value, unit } in figures {
            eprintln!("{}: {name}: {} {unit}", contender.title(), rounded(value));
            let index = self.0.iter().position(|row| row.name == name).unwrap_or_else(|| {
                self.0.push(Row { name, unit, rounds: BTreeMap::new() });
                self.0.len() - 1
            });
            self.0[index].rounds.entry(contender).or_default().push(value);
        }
    }

    pub fn to_table(&self) -> Result<String> {
        let contenders: BTreeSet<_> = self.0.iter().flat_map(|row| row.rounds.keys().copied()).collect();
        let mut table = TabWriter::new(Vec::new());
        writeln!(table, "\t\t{}", contenders.iter().map(|it| it.title()).collect::<Vec<_>>().join("\t"))?;
        for row in &self.0 {
            let cell = |&contender: &Contender| {
                let lead = row.lead_over(contender).map(|lead| format!(" ({lead:.1}x)"));
                row.median(contender).map(rounded).unwrap_or_default() + &lead.unwrap_or_default()
            };
            writeln!(
                table,
                "{}\t{}\t{}",
                row.name,
                row.unit,
                contenders.iter().map(cell).collect::<Vec<_>>().join("\t")
            )?;
        }
        if contenders.iter().any(|contender| contender.is_peer()) {
            writeln!(table, "\nIn brackets: how many times better Fermata is. Below 1, the peer is ahead.")?;
        }
        Ok(String::from_utf8(table.into_inner()?)?)
    }

    pub fn to_json(&self) -> Value {
        let figures = self.0.iter().flat_map(|row| {
            row.rounds.iter().map(move |(&on, rounds)| {
                let (median, lead) = (row.median(on), row.lead_over(on));
                json!({ "name": row.name, "unit": row.unit, "on": on.title(), "median": median, "rounds": rounds, "fermataLead": lead })
            })
        });
        figures.collect()
    }

    /// A bar for each rate.
    pub fn to_chart(&self) -> String {
        const BARS_START: f64 = 260.0;
        const LONGEST_BAR: f64 = 380.0;
        let (mut marks, mut y) = (String::new(), 8);
        for row in
            self.0.iter().filter(|row| row.unit.ends_with("/s") && row.rounds.keys().any(|it| it.is_peer()))
        {
            let medians: Vec<_> = row.rounds.keys().filter_map(|it| Some((*it, row.median(*it)?))).collect();
            let most = medians.iter().map(|(_, median)| *median).fold(0.0, f64::max);
            _ = writeln!(marks, r#"<text x="12" y="{}" font-weight="600">{}</text>"#, y + 17, row.name);
            for (contender, median) in medians {
                let (width, baseline) = (LONGEST_BAR * median / most, y + 17);
                let colour = if contender.is_peer() { "#9aa3af" } else { "#3556c8" };
                _ = writeln!(
                    marks,
                    r#"<text x="{}" y="{baseline}" text-anchor="end">{}</text><rect x="{BARS_START}" y="{}" width="{width:.1}" height="16" fill="{colour}"/><text x="{:.1}" y="{baseline}">{} {}</text>"#,
                    BARS_START - 8.0,
                    contender.title(),
                    y + 4,
                    BARS_START + width + 6.0,
                    rounded(median),
                    row.unit,
                );
                y += 22;
            }
            y += 14;
        }
        format!(
            r##"<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 760 {y}" font-family="sans-serif" font-size="13" fill="#1c2330">
<rect width="100%" height="100%" fill="#fff"/>
{marks}</svg>
"##
        )
    }
}

fn rounded(value: f64) -> String {
    format!("{value:.digits$}", digits = if value < 100.0 { 2 } else { 0 })
}
