//! The grammar of paths: JSONPath as Conductor writes it, with the leading `$.` left off.

use fermata_time::excerpt;

use super::filter::Filter;

/// Filters are parsed and evaluated recursively.
const MAX_NESTING: usize = 16;

#[derive(Debug, Clone)]
pub(crate) struct Path {
    pub segments: Vec<Segment>,
    pub function: Option<Function>,
}

#[derive(Debug, Clone)]
pub(crate) enum Segment {
    Name(String),
    /// Negative counts from the end.
    Index(i64),
    Union(Vec<Segment>),
    Slice(Option<i64>, Option<i64>),
    Wildcard,
    /// The value itself and everything inside it, at any depth.
    Scan,
    Filter(Box<Filter>),
}

#[derive(Debug, Clone, Copy)]
pub(crate) enum Function {
    Length,
    First,
    Last,
    Keys,
    Min,
    Max,
    Sum,
    Average,
}

const FUNCTIONS: [(&str, Function); 9] = [
    ("length", Function::Length),
    ("size", Function::Length),
    ("first", Function::First),
    ("last", Function::Last),
    ("keys", Function::Keys),
    ("min", Function::Min),
    ("max", Function::Max),
    ("sum", Function::Sum),
    ("avg", Function::Average),
];

impl Path {
    pub fn parse(text: &str) -> Result<Self, String> {
        let text = text.trim();
        let dotted = if text.starts_with('[') { text.to_owned() } else { format!(".{text}") };
        let mut reader = Reader { rest: &dotted, nesting: 0 };
        let path = reader.path()?;
        if reader.rest.is_empty() { Ok(path) } else { Err(reader.expected("`.` or `[`")) }
    }

    pub fn is_secret(&self) -> bool {
        matches!(&self.segments[..], [root, member, ..] if root.name() == Some("workflow") && member.name() == Some("secrets"))
    }
}

impl Segment {
    pub fn name(&self) -> Option<&str> {
        if let Self::Name(name) = self { Some(name) } else { None }
    }
}

pub(super) struct Reader<'a> {
    pub rest: &'a str,
    nesting: usize,
}

impl<'a> Reader<'a> {
    pub fn path(&mut self) -> Result<Path, String> {
        let mut segments = Vec::new();
        loop {
            if let Some(rest) = self.rest.strip_prefix('[') {
                self.rest = rest;
                segments.push(self.bracketed()?);
                self.expect("]")?;
                continue;
            }
            let Some(rest) = self.rest.strip_prefix('.') else {
                return Ok(Path { segments, function: None });
            };
            self.rest = rest;
            if let Some(rest) = rest.strip_prefix('.') {
                self.rest = rest;
                segments.push(Segment::Scan);
            }
            if self.rest.starts_with('[') {
                continue;
            }
            let ends = if self.nesting > 0 { ".[]()=!<>&|, \t\r\n" } else { ".[(" };
            let name = self.take_while(|c| !ends.contains(c));
            if self.rest.starts_with('(') {
                return Ok(Path { segments, function: Some(self.function(name)?) });
            }
            segments.push(match name {
                "" => return Err(self.expected("a name")),
                "*" => Segment::Wildcard,
                name => Segment::Name(name.to_owned()),
            });
        }
    }

    fn function(&mut self, name: &str) -> Result<Function, String> {
        let (_, function) = FUNCTIONS.into_iter().find(|(known, _)| *known == name).ok_or_else(|| {
            format!(
                "there is no function `{}`; use {}",
                excerpt(name),
                FUNCTIONS.map(|(name, _)| name).join(", ")
            )
        })?;
        self.expect("(").and_then(|()| self.expect(")")).map(|()| function)
    }

    fn bracketed(&mut self) -> Result<Segment, String> {
        if self.eat("*") {
            return Ok(Segment::Wildcard);
        }
        if self.eat("?") {
            return self.nested(Filter::read).map(|filter| Segment::Filter(filter.into()));
        }
        let mut members = Vec::new();
        loop {
            members.push(match (self.quoted()?, self.integer()) {
                (Some(name), None) => Segment::Name(name),
                (None, from) if members.is_empty() && self.eat(":") => {
                    return Ok(Segment::Slice(from, self.integer()));
                }
                (None, Some(index)) => Segment::Index(index),
                _ => return Err(self.expected("a number, a quoted name, `*` or a filter")),
            });
            if !self.eat(",") {
                return Ok(if members.len() == 1 { members.remove(0) } else { Segment::Union(members) });
            }
        }
    }

    fn integer(&mut self) -> Option<i64> {
        let before = self.rest;
        self.rest = before.trim_start();
        let number = self.take_while(|c| c == '-' || c.is_ascii_digit()).parse().ok();
        if number.is_none() {
            self.rest = before;
        }
        number
    }

    pub fn quoted(&mut self) -> Result<Option<String>, String> {
        let Some(quote) = ["'", "\""].into_iter().find(|quote| self.eat(quote)) else { return Ok(None) };
        let mut text = String::new();
        let mut characters = self.rest.chars();
        loop {
            match characters.next() {
                None => return Err(format!("a quote is not closed; add {quote}")),
                Some('\\') => text.extend(characters.next()),
                Some(character) if quote.starts_with(character) => break,
                Some(character) => text.push(character),
            }
        }
        self.rest = characters.as_str();
        Ok(Some(text))
    }

    pub fn nested<T>(&mut self, read: fn(&mut Self) -> Result<T, String>) -> Result<T, String> {
        if self.nesting == MAX_NESTING {
            return Err(format!("a filter is nested deeper than {MAX_NESTING} levels; simplify it"));
        }
        self.nesting += 1;
        let result = read(self);
        self.nesting -= 1;
        result
    }

    pub fn take_while(&mut self, mut accept: impl FnMut(char) -> bool) -> &'a str {
        let (taken, rest) = self.rest.split_at(self.rest.find(|c| !accept(c)).unwrap_or(self.rest.len()));
        self.rest = rest;
        taken
    }

    /// Steps over `token`, and the spaces before it, if it comes next.
    pub fn eat(&mut self, token: &str) -> bool {
        self.rest.trim_start().strip_prefix(token).inspect(|rest| self.rest = rest).is_some()
    }

    pub fn expect(&mut self, token: &str) -> Result<(), String> {
        if self.eat(token) { Ok(()) } else { Err(self.expected(&format!("`{token}`"))) }
    }

    pub fn expected(&self, what: &str) -> String {
        match self.rest {
            "" => format!("expected {what} at the end"),
            rest => format!("expected {what} before `{}`", excerpt(rest)),
        }
    }
}
