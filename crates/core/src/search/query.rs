//! The grammar of searches: `workflowType IN (a, b) AND startTime > 1726655978410`, and `startTime:DESC|status`.

use std::cmp::Ordering;

use fermata_time::{Moment, Place, Zone, excerpt, parse_until};

use super::summary::{Kind, Spread};
use super::{Field, Item, Scalar, Subject};
use crate::Error;

const MOST_VALUES: usize = 1000;
const MOST_CONDITIONS: usize = 50;

#[derive(Debug, Clone)]
pub struct Query {
    pub subject: Subject,
    pub conditions: Vec<Condition>,
    /// Lower case.
    pub free_text: Option<String>,
    /// Never empty.
    pub sort: Vec<Sort>,
    /// Whether links count as hidden. Otherwise one could be guessed a digit at a time.
    pub hides_links: bool,
}

#[derive(Debug, Clone)]
pub struct Condition {
    pub field: &'static Field,
    test: Test,
}

#[derive(Debug, Clone)]
enum Test {
    OneOf(Vec<Scalar<'static>>),
    Not(Scalar<'static>),
    /// Lower case, with `*` for any text.
    Like(String),
    /// The ordering that the field must, or with `true` must not, have to the value.
    Compare(Ordering, bool, Scalar<'static>),
}

#[derive(Debug, Clone, Copy)]
pub struct Sort {
    pub field: &'static Field,
    pub is_descending: bool,
}

impl Query {
    pub fn parse(subject: Subject, query: &str, free_text: &str, sort: &str) -> Result<Self, Error> {
        let conditions = Reader { subject, rest: query.trim() }
            .conditions()
            .map_err(|cause| Error::invalid("query", cause))?;
        let sort = if sort.trim().is_empty() { "startTime:DESC" } else { sort };
        let sort = sort
            .split(['|', ','])
            .take(MOST_CONDITIONS)
            .map(|term| read_sort(subject, term))
            .collect::<Result<_, _>>();
        let free_text =
            Some(free_text.trim().trim_matches(['*', '"']).to_lowercase()).filter(|text| !text.is_empty());
        Ok(Self {
            subject,
            conditions,
            free_text,
            hides_links: false,
            sort: sort.map_err(|cause| Error::invalid("sort", cause))?,
        })
    }

    pub fn all(subject: Subject) -> Self {
        Self::parse(subject, "", "", "").expect("an empty query parses")
    }

    /// Adds the condition that a field, which must exist, has one of these values.
    pub fn with<'a, T: Into<Scalar<'a>>>(mut self, name: &str, values: impl IntoIterator<Item = T>) -> Self {
        let field = self.subject.field(name).expect("the field exists");
        self.conditions.push(Condition {
            field,
            test: one_of(values.into_iter().map(|value| value.into().into_owned()).collect()),
        });
        self
    }

    pub fn matches(&self, item: Item<'_>) -> bool {
        let has = |wanted: &String, field: &Field| {
            self.read(field, item).into_text().is_some_and(|text| text.to_lowercase().contains(wanted))
        };
        Subject::of(item.run, item.task) == Some(self.subject)
            && !item.run.record.flags.contains(crate::run::Flags::REMOVED)
            && self.conditions.iter().all(|condition| condition.holds(&self.read(condition.field, item)))
            && self
                .free_text
                .as_ref()
                .is_none_or(|wanted| self.subject.fields().iter().any(|field| has(wanted, field)))
    }

    pub fn read<'a>(&self, field: &Field, item: Item<'a>) -> Scalar<'a> {
        match field.read(item) {
            Scalar::Text(text) if self.hides_links => crate::hide_links(&text).into_owned().into(),
            value => value,
        }
    }

    /// Ties go by start time, in the direction of the last term that can differ within a cohort, or else newest first.
    pub fn are_ties_descending(&self) -> bool {
        self.sort
            .iter()
            .rfind(|term| term.field.spread != Spread::Shared)
            .is_none_or(|term| term.is_descending)
    }

    /// Whether cohorts and listings have every field that it looks at.
    pub fn is_indexed(&self) -> bool {
        let mut fields = self.conditions.iter().map(|it| it.field).chain(self.sort.iter().map(|it| it.field));
        self.free_text.is_none()
            && fields.all(|it| it.spread == Spread::Shared || it.column.is_some() || it.name.ends_with("Id"))
    }

    pub fn reads_payloads(&self) -> bool {
        let mut fields = self.conditions.iter().map(|it| it.field).chain(self.sort.iter().map(|it| it.field));
        self.subject == Subject::Firings || self.free_text.is_some() || fields.any(Field::reads_payloads)
    }
}

impl Condition {
    pub fn holds(&self, value: &Scalar<'_>) -> bool {
        // A summary shows a length of time that is not over yet as 0.
        let is_shown_as_zero =
            *value == Scalar::Null && matches!(self.field.name, "executionTime" | "queueWaitTime");
        let value = if is_shown_as_zero { &Scalar::Number(0) } else { value };
        match &self.test {
            Test::OneOf(values) => values.binary_search_by(|wanted| Scalar::cmp(wanted, value)).is_ok(),
            Test::Not(other) => other != value,
            Test::Like(pattern) => {
                is_like(&value.clone().into_text().unwrap_or_default().to_lowercase(), pattern)
            }
            Test::Compare(ordering, is_negated, bound) => {
                *value != Scalar::Null && (value.cmp(bound) == *ordering) != *is_negated
            }
        }
    }

    /// The values that satisfy it, as ranges that include both ends, if an index can find them so.
    pub fn ranges(&self) -> Option<Vec<(Scalar<'static>, Scalar<'static>)>> {
        match &self.test {
            Test::OneOf(values) => Some(
                values
                    .iter()
                    .filter(|value| **value != Scalar::Null)
                    .map(|value| (value.clone(), value.clone()))
                    .collect(),
            ),
            &Test::Compare(ordering, is_negated, Scalar::Number(bound)) => {
                let (least, most) = match (ordering, is_negated) {
                    (Ordering::Greater, false) => (bound.checked_add(1)?, i64::MAX),
                    (Ordering::Greater, true) => (i64::MIN, bound),
                    (_, false) => (i64::MIN, bound.checked_sub(1)?),
                    (_, true) => (bound, i64::MAX),
                };
                Some(vec![(least.into(), most.into())])
            }
            _ => None,
        }
    }
}

/// The condition that a field has one of these values, whatever characters are in them.
pub fn condition(field: &str, values: &[&str]) -> String {
    let quoted: Vec<_> = values.iter().map(|value| format!("'{}'", value.replace('\'', "''"))).collect();
    format!("{field} IN ({})", quoted.join(", "))
}

fn one_of(mut values: Vec<Scalar<'static>>) -> Test {
    values.sort();
    values.dedup();
    Test::OneOf(values)
}

fn is_like(text: &str, pattern: &str) -> bool {
    let mut pieces = pattern.split('*');
    let rest = text.strip_prefix(pieces.next().unwrap_or_default());
    let rest = rest.and_then(|rest| rest.strip_suffix(pieces.next_back().unwrap_or_default()));
    rest.and_then(|rest| pieces.try_fold(rest, |rest, piece| Some(rest.split_once(piece)?.1))).is_some()
}

fn read_sort(subject: Subject, term: &str) -> Result<Sort, String> {
    let (name, direction) = term.split_once(':').unwrap_or((term, "ASC"));
    let is_descending = match direction.trim().to_ascii_uppercase().as_str() {
        "ASC" => false,
        "DESC" => true,
        _ => {
            return Err(format!(
                "`{}` is not a direction; write `{}:ASC` or `:DESC`",
                excerpt(direction),
                excerpt(name)
            ));
        }
    };
    Ok(Sort { field: subject.field(name.trim())?, is_descending })
}

struct Reader<'a> {
    subject: Subject,
    rest: &'a str,
}

impl<'a> Reader<'a> {
    fn conditions(mut self) -> Result<Vec<Condition>, String> {
        let mut conditions = Vec::new();
        while !matches!(self.rest, "" | "*") {
            if !(conditions.is_empty() || begins_with_word(self.rest, "AND") && self.eat("AND")) {
                return Err(self.expected("` AND `"));
            }
            if conditions.len() == MOST_CONDITIONS {
                return Err(format!("a query may have {MOST_CONDITIONS} conditions"));
            }
            conditions.push(self.condition()?);
        }
        Ok(conditions)
    }

    fn condition(&mut self) -> Result<Condition, String> {
        let name =
            self.take_until(|rest| rest.starts_with(|c: char| c.is_whitespace() || "=<>!(".contains(c)));
        let field = self.subject.field(name)?;
        let operators = ["IN", "!=", ">=", "<=", "=", ">", "<"];
        let operator = operators
            .into_iter()
            .find(|operator| self.eat(operator))
            .ok_or_else(|| self.expected("=, !=, >, < or IN"))?;
        if operator == "IN" {
            return Ok(Condition { field, test: self.list(field)? });
        }
        let text = self.text(|rest| {
            let next = rest.strip_prefix(char::is_whitespace).unwrap_or_default();
            begins_with_word(next, "AND") || begins_with_word(next, "OR")
        })?;
        let test = match operator {
            "=" if field.is_text() && text.contains('*') => Test::Like(text.to_lowercase()),
            "=" => one_of(vec![typed(field, &text)?]),
            "!=" => Test::Not(typed(field, &text)?),
            ">" | "<=" => Test::Compare(Ordering::Greater, operator == "<=", typed(field, &text)?),
            _ => Test::Compare(Ordering::Less, operator == ">=", typed(field, &text)?),
        };
        Ok(Condition { field, test })
    }

    fn list(&mut self, field: &Field) -> Result<Test, String> {
        let mut values = Vec::new();
        while self.eat(if values.is_empty() { "(" } else { "," }) {
            if values.len() == MOST_VALUES {
                return Err(format!("a list may have {MOST_VALUES} values"));
            }
            values.push(typed(field, &self.text(|rest| rest.starts_with([',', ')']))?)?);
        }
        if values.is_empty() || !self.eat(")") {
            Err(self.expected("a list such as `(a, b)`"))
        } else {
            Ok(one_of(values))
        }
    }

    /// Quoted text, in which a doubled quote stands for one; or else bare text up to where `is_end`.
    fn text(&mut self, is_end: fn(&str) -> bool) -> Result<String, String> {
        let Some(quote) = ['\'', '"'].into_iter().find(|quote| self.rest.starts_with(*quote)) else {
            return Ok(self.take_until(is_end).to_owned());
        };
        let mut pieces = Vec::new();
        while let Some(quoted) = self.rest.strip_prefix(quote) {
            let (piece, rest) =
                quoted.split_once(quote).ok_or_else(|| format!("a quote is not closed; add {quote}"))?;
            pieces.push(piece);
            self.rest = rest;
        }
        self.rest = self.rest.trim_start();
        Ok(pieces.join(&quote.to_string()))
    }

    fn take_until(&mut self, is_end: fn(&str) -> bool) -> &'a str {
        let end = self.rest.char_indices().map(|(at, _)| at).find(|at| is_end(&self.rest[*at..]));
        let (taken, rest) = self.rest.split_at(end.unwrap_or(self.rest.len()));
        self.rest = rest.trim_start();
        taken.trim_end()
    }

    fn eat(&mut self, word: &str) -> bool {
        let rest = self.rest.split_at_checked(word.len()).filter(|(head, _)| head.eq_ignore_ascii_case(word));
        rest.inspect(|(_, rest)| self.rest = rest.trim_start()).is_some()
    }

    fn expected(&self, what: &str) -> String {
        format!(
            "expected {what} {}",
            if self.rest.is_empty() {
                "at the end".to_owned()
            } else {
                format!("before `{}`", excerpt(self.rest))
            }
        )
    }
}

fn begins_with_word(text: &str, word: &str) -> bool {
    text.split_at_checked(word.len())
        .is_some_and(|(head, rest)| head.eq_ignore_ascii_case(word) && rest.starts_with(char::is_whitespace))
}

fn typed(field: &Field, text: &str) -> Result<Scalar<'static>, String> {
    match field.kind {
        _ if text.is_empty() => Ok(Scalar::Null),
        Kind::Text => Ok(text.to_owned().into()),
        Kind::Word => Ok(text.to_ascii_uppercase().into()),
        Kind::Number | Kind::Time => text.parse().map(Scalar::Number).or_else(|_| {
            let moment = parse_until(text, Place::new(&Zone::default(), Moment::EPOCH))
                .ok()
                .filter(|_| field.column.is_some());
            moment
                .map(|until| until.moment.into())
                .ok_or_else(|| format!("`{}` takes a whole number, not `{}`", field.name, excerpt(text)))
        }),
    }
}
