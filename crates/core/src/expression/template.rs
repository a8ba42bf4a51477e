//! An object of a definition with expressions in its strings.

use super::resolver::Resolver;
use super::syntax::{Escape, Follower};
use super::{Blank, Path, Scope, Syntax, Unresolved};
use crate::json::{self, Map, Value};
use crate::{Json, Location};

/// Expressions inside expressions are compiled and resolved recursively.
const MAX_NESTING: usize = 8;

#[derive(Debug)]
pub(crate) enum Template {
    /// With no expression in it, every task shares the one text.
    Fixed(Json),
    Varying(Vec<(String, Shape)>),
}

#[derive(Debug)]
pub(crate) enum Shape {
    Literal(Value),
    /// A string that is exactly one expression, whose value keeps its type.
    Whole(Expression),
    Text(Text),
    List(Vec<Shape>),
    Object(Vec<(String, Shape)>),
}

/// A string that is put together from literal text, values and secrets.
#[derive(Debug)]
pub(crate) struct Text {
    pub pieces: Vec<Piece>,
    pub syntax: Syntax,
    /// The JSON pointer to the string if it has secrets, and otherwise empty.
    pub pointer: String,
}

#[derive(Debug)]
pub(crate) enum Piece {
    Literal(String),
    /// With the expression as it was written, for errors.
    Value(Expression, Escape, String),
    /// The expression as it was written.
    Secret(String, Escape),
}

#[derive(Debug)]
pub(crate) enum Expression {
    Path(Path),
    /// The path is known only once the expressions inside it are resolved.
    Nested(Text),
    Empty,
    Malformed,
}

/// Told of each expression that is compiled: where it is, its text, and its path or what is wrong with that.
pub(crate) type Inspect<'a> = dyn FnMut(&Location, &str, Result<&Path, &str>) + 'a;

pub(crate) fn has_expression(text: &str) -> bool {
    split(text).iter().any(|(_, expression)| expression.is_some())
}

/// What `text` resolves to, if it has no expression.
pub(crate) fn unescape_literal(text: &str) -> Option<String> {
    <[_; 1]>::try_from(split(text)).ok().map(|[(literal, _)]| literal)
}

impl Template {
    pub fn compile(
        object: &Map,
        location: &Location,
        syntax_at: &dyn Fn(&[&str]) -> Syntax,
        inspect: &mut Inspect<'_>,
    ) -> Self {
        let mut compiler = Compiler {
            location: location.clone(),
            keys: Vec::new(),
            pointer: String::new(),
            request: None,
            syntax_at,
            inspect,
        };
        match compiler.object(object) {
            Shape::Object(members) => Self::Varying(members),
            Shape::Literal(value) => Self::Fixed(Json::unlimited(&value)),
            other => unreachable!("an object compiled to {other:?}"),
        }
    }

    /// Secrets are left as they were written, and each is given as a blank to be filled in later.
    pub fn resolve(&self, scope: &mut dyn Scope) -> Result<(Json, Vec<Blank>), Unresolved> {
        match self {
            Self::Fixed(json) => Ok((json.clone(), Vec::new())),
            Self::Varying(members) => {
                let mut resolver = Resolver::new(scope);
                Ok((Json::new(&resolver.object(members)?)?, resolver.blanks))
            }
        }
    }
}

struct Compiler<'a, 'b> {
    location: Location,
    keys: Vec<&'a str>,
    pointer: String,
    request: Option<EnclosingRequest>,
    syntax_at: &'a dyn Fn(&[&str]) -> Syntax,
    inspect: &'a mut Inspect<'b>,
}

/// The HTTP request whose members are being compiled.
#[derive(Clone, Copy)]
struct EnclosingRequest {
    /// The number of keys that lead to it.
    depth: usize,
    is_encoded: bool,
}

impl<'a> Compiler<'a, '_> {
    fn shape(&mut self, value: &'a Value, step: crate::Step, key: &str) -> Shape {
        let outer = self.pointer.len();
        self.pointer.extend(["/", &key.replace('~', "~0").replace('/', "~1")]);
        self.location.0.push(step);
        let shape = match value {
            Value::String(text) if text.contains("${") => self.string(text),
            Value::Object(map) => self.object(map),
            Value::Array(items) => {
                let shapes: Vec<_> = items
                    .iter()
                    .enumerate()
                    .map(|(i, item)| self.shape(item, i.into(), &i.to_string()))
                    .collect();
                if shapes.iter().all(Shape::is_literal) {
                    Shape::Literal(shapes.into_iter().map(Shape::into_literal).collect())
                } else {
                    Shape::List(shapes)
                }
            }
            _ => Shape::Literal(value.clone()),
        };
        self.location.0.pop();
        self.pointer.truncate(outer);
        shape
    }

    fn object(&mut self, map: &'a Map) -> Shape {
        let outer_request = self.request;
        self.request = outer_request.or_else(|| self.detect_request(map));
        let mut members = Vec::with_capacity(map.len());
        for (key, value) in map {
            self.keys.push(key);
            members.push((key.clone(), self.shape(value, key.as_str().into(), key)));
            self.keys.pop();
        }
        self.request = outer_request;
        if members.iter().all(|(_, shape)| shape.is_literal()) {
            return Shape::Literal(
                members.into_iter().map(|(key, shape)| (key, shape.into_literal())).collect(),
            );
        }
        Shape::Object(members)
    }

    fn detect_request(&self, map: &Map) -> Option<EnclosingRequest> {
        let Syntax::HttpRequest { is_encoded } = (self.syntax_at)(&self.keys) else { return None };
        let is_encoded = json::given(map, "encode").and_then(json::to_flag).unwrap_or(is_encoded);
        let is_wrapper = json::given(map, "http_request").is_some_and(Value::is_object);
        json::given(map, "uri")
            .filter(|_| !is_wrapper)
            .map(|_| EnclosingRequest { depth: self.keys.len(), is_encoded })
    }

    /// The syntax of the string at `self.keys`.
    fn get_syntax(&self) -> Syntax {
        let in_request =
            self.request.and_then(|EnclosingRequest { depth, is_encoded }| match self.keys[depth..] {
                [key] if key.eq_ignore_ascii_case("uri") => Some(Syntax::Uri { is_encoded }),
                [key] if key.eq_ignore_ascii_case("body") && is_encoded => Some(Syntax::Body),
                [key, _] if key.eq_ignore_ascii_case("headers") => Some(Syntax::Header),
                _ => None,
            });
        in_request.unwrap_or_else(|| (self.syntax_at)(&self.keys))
    }

    fn string(&mut self, text: &str) -> Shape {
        let syntax = self.get_syntax();
        let mut pieces = self.pieces(text, syntax, 0);
        let has_secret = pieces.iter().any(|piece| matches!(piece, Piece::Secret(..)));
        // A URI that is one expression is checked like any other.
        let is_whole_uri = matches!((syntax, &pieces[..]), (Syntax::Uri { .. }, [Piece::Value(..)]));
        if has_secret || is_whole_uri || pieces.len() > 1 {
            let pointer = if has_secret { self.pointer.clone() } else { String::new() };
            return Shape::Text(Text { pieces, syntax, pointer });
        }
        match pieces.remove(0) {
            Piece::Literal(text) | Piece::Secret(text, _) => Shape::Literal(text.into()),
            Piece::Value(expression, ..) => Shape::Whole(expression),
        }
    }

    fn pieces(&mut self, text: &str, syntax: Syntax, nesting: usize) -> Vec<Piece> {
        let mut follower = Follower::new(syntax);
        let mut pieces = Vec::new();
        for (literal, expression) in split(text) {
            let escape = follower.escape_after(&literal);
            pieces.extend((!literal.is_empty()).then_some(Piece::Literal(literal)));
            pieces.extend(expression.map(|text| match self.expression(text, nesting) {
                Expression::Path(path) if nesting == 0 && path.is_secret() => {
                    Piece::Secret(format!("${{{text}}}"), escape)
                }
                expression => Piece::Value(expression, escape, format!("${{{text}}}")),
            }));
        }
        pieces
    }

    fn expression(&mut self, text: &str, nesting: usize) -> Expression {
        if text.trim().is_empty() {
            return Expression::Empty;
        }
        let path = match (text.contains("${"), nesting < MAX_NESTING) {
            (true, true) => {
                let pieces = self.pieces(text, Syntax::Plain, nesting + 1);
                return Expression::Nested(Text { pieces, syntax: Syntax::Plain, pointer: String::new() });
            }
            (true, false) => Err(format!("expressions are nested deeper than {MAX_NESTING} levels")),
            (false, _) => Path::parse(text),
        };
        (self.inspect)(&self.location, text, path.as_ref().map_err(String::as_str));
        path.map_or(Expression::Malformed, Expression::Path)
    }
}

impl Shape {
    fn is_literal(&self) -> bool {
        matches!(self, Self::Literal(_))
    }

    fn into_literal(self) -> Value {
        if let Self::Literal(value) = self { value } else { Value::Null }
    }
}

/// Cuts a string into literal texts, each with the inside of the expression that follows it.
fn split(mut text: &str) -> Vec<(String, Option<&str>)> {
    let mut parts = Vec::new();
    let mut literal = String::new();
    while let Some((before, after)) = text.split_once("${") {
        if before.ends_with('$') {
            literal.extend([before, "{"]);
            text = after;
            continue;
        }
        let mut depth = 1;
        let closes = |character| {
            depth += i32::from(character == '{') - i32::from(character == '}');
            depth == 0
        };
        let Some(end) = after.find(closes) else { break };
        parts.push((std::mem::take(&mut literal) + before, Some(&after[..end])));
        text = &after[end + 1..];
    }
    parts.push((literal + text, None));
    parts
}
