//! Resolves a compiled template against a scope.

use super::encoder::{Encoder, get_content_type};
use super::select::select;
use super::template::{Expression, Piece, Shape, Text};
use super::uri::{Lookahead, Rejection};
use super::{Blank, Budget, Escape, Path, Scope, Syntax, Unresolved};
use crate::json::{Map, Value};

/// Maximum number of pieces that are examined after a value, which keeps resolution linear.
const MAX_LOOKAHEAD: usize = 32;

pub(super) struct Resolver<'a> {
    pub blanks: Vec<Blank>,
    scope: &'a mut dyn Scope,
    budget: Budget,
}

impl<'a> Resolver<'a> {
    pub fn new(scope: &'a mut dyn Scope) -> Self {
        Self { blanks: Vec::new(), scope, budget: Budget::new() }
    }

    pub fn object(&mut self, members: &[(String, Shape)]) -> Result<Map, Unresolved> {
        let (mut object, mut bodies) = (Map::with_capacity(members.len()), Vec::new());
        for (key, shape) in members {
            let value = match shape {
                // A body is escaped for the content type, which other members give.
                Shape::Text(text) if text.syntax == Syntax::Body => {
                    bodies.push((key, text));
                    Value::Null
                }
                _ => self.shape(shape)?,
            };
            object.insert(key.clone(), value);
        }
        for (key, body) in bodies {
            object[key] = self.resolve_text(body, &get_content_type(&object))?;
        }
        Ok(object)
    }

    fn shape(&mut self, shape: &Shape) -> Result<Value, Unresolved> {
        match shape {
            Shape::Literal(value) => Ok(value.clone()),
            Shape::Whole(expression) => self.expression(expression),
            Shape::Text(text) => self.resolve_text(text, ""),
            Shape::List(shapes) => shapes.iter().map(|shape| self.shape(shape)).collect(),
            Shape::Object(members) => self.object(members).map(Value::Object),
        }
    }

    fn resolve_text(&mut self, text: &Text, content_type: &str) -> Result<Value, Unresolved> {
        let Text { pieces, syntax, pointer } = text;
        let mut encoder = Encoder::new(*syntax, content_type, look_ahead(pieces, false).literal);
        let (mut out, earlier_blanks) = (String::new(), self.blanks.len());
        let mut last_expression = "";
        for (index, piece) in pieces.iter().enumerate() {
            let lookahead = look_ahead(&pieces[index + 1..], encoder.is_in_address());
            match piece {
                Piece::Literal(literal) => {
                    encoder.read_literal(literal).map_err(|cause| reject(last_expression, cause))?;
                    out.push_str(literal);
                }
                Piece::Secret(written, compiled) => {
                    let secret = self.scope.secrets().and_then(|secrets| secrets.get_value(written).ok());
                    let escape = encoder.read_secret(&secret.unwrap_or_default(), *compiled, lookahead);
                    self.blanks.push(Blank {
                        pointer: pointer.clone(),
                        start: out.len(),
                        length: written.len(),
                        escape: (pieces.len() > 1).then_some(escape),
                    });
                    out.push_str(written);
                }
                Piece::Value(expression, compiled, written) => match self.expression(expression)? {
                    Value::Null if *compiled == Escape::Required => {
                        self.blanks.truncate(earlier_blanks);
                        return Ok("".into());
                    }
                    // The task definition's `inputTemplate` may have a default for it.
                    Value::Null if pieces.len() == 1 && matches!(syntax, Syntax::Uri { .. }) => {
                        return Ok(Value::Null);
                    }
                    Value::Null if encoder.is_in_address() || requires_variable(*syntax, expression) => {
                        return Err(Unresolved::Rejected(describe_missing_value(written)));
                    }
                    value => {
                        last_expression = written;
                        let result = encoder.write_value(value, *compiled, lookahead, &mut out);
                        result.map_err(|cause| reject(written, cause))?;
                    }
                },
            }
        }
        encoder.finish().map_err(|cause| reject(last_expression, cause))?;
        Ok(out.into())
    }

    fn expression(&mut self, expression: &Expression) -> Result<Value, Unresolved> {
        match expression {
            Expression::Path(path) => self.path(path),
            Expression::Nested(text) => {
                Path::parse(self.resolve_text(text, "")?.as_str().unwrap_or_default())
                    .map_or(Ok(Value::Null), |path| self.path(&path))
            }
            Expression::Empty => Ok("".into()),
            Expression::Malformed => Ok(Value::Null),
        }
    }

    fn path(&mut self, path: &Path) -> Result<Value, Unresolved> {
        let (root, taken) = self.scope.root(&path.segments)?;
        let found = select(path, taken, root.value(), &mut self.budget)?;
        Ok(self.budget.copy(&found.unwrap_or_default())?)
    }
}

fn look_ahead(rest: &[Piece], is_in_address: bool) -> Lookahead<'_> {
    let literals = rest.iter().take(MAX_LOOKAHEAD).filter_map(|piece| match piece {
        Piece::Literal(literal) => Some(literal.as_str()),
        _ => None,
    });
    let mut delimiters = literals.clone().flat_map(|literal| literal.matches(['@', '/', '?', '#']));
    Lookahead {
        literal: literals.clone().next().unwrap_or_default(),
        is_last: rest.iter().all(|piece| matches!(piece, Piece::Literal(text) if text.trim().is_empty())),
        is_userinfo: is_in_address && delimiters.next() == Some("@"),
    }
}

/// Whether `expression` is a global variable in a URI or a header, where a missing one is a configuration error.
fn requires_variable(syntax: Syntax, expression: &Expression) -> bool {
    let Expression::Path(path) = expression else { return false };
    matches!(syntax, Syntax::Uri { .. } | Syntax::Header)
        && path.segments.iter().take(2).map(|segment| segment.name()).eq([Some("workflow"), Some("env")])
}

pub(crate) fn describe_missing_value(expression: &str) -> String {
    format!("`{expression}` in the HTTP request is null or missing; give it a value")
}

fn reject(expression: &str, cause: Rejection) -> Unresolved {
    Unresolved::Rejected(format!(
        "The value of `{expression}` in the `uri` {cause}; correct the value, or set `encode` to false if it is trusted"
    ))
}
