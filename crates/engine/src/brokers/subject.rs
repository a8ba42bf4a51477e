//! Subjects: tokens with dots between them, where `*` matches one token and a final `>` one or more.

use fermata_time::excerpt;

/// Whether `pattern` matches every subject that `other` matches.
pub(super) fn covers(pattern: &str, other: &str) -> bool {
    let mut other_tokens = other.split('.');
    for token in pattern.split('.') {
        match (token, other_tokens.next()) {
            (">", Some(_)) => return true,
            ("*", Some(other_token)) if other_token != ">" => {}
            (_, other_token) if other_token == Some(token) => {}
            _ => return false,
        }
    }
    other_tokens.next().is_none()
}

/// Whether some subject matches both.
pub(super) fn overlaps(left: &str, right: &str) -> bool {
    let (mut left_tokens, mut right_tokens) = (left.split('.'), right.split('.'));
    loop {
        match (left_tokens.next(), right_tokens.next()) {
            (None, None) | (Some(">"), Some(_)) | (Some(_), Some(">")) => return true,
            (Some(left), Some(right)) if left == right || left == "*" || right == "*" => {}
            _ => return false,
        }
    }
}

pub(super) fn has_wildcard(subject: &str) -> bool {
    subject.split('.').any(|token| matches!(token, "*" | ">"))
}

/// `a.b.>` and then `a.>`, for `a.b.c`.
pub(super) fn list_wider_patterns(subject: &str) -> impl Iterator<Item = String> {
    subject.rmatch_indices('.').map(|(index, _)| format!("{}.>", &subject[..index]))
}

/// The pattern for the subjects that a `template` with `${…}` in it resolves to. `None` if its first token is not
/// literal, or if it has a wildcard of its own.
pub(super) fn convert_template_to_pattern(template: &str) -> Option<String> {
    const PLACEHOLDER: char = '\0';
    let mut masked = String::new();
    let mut rest = template;
    while let Some((literal, expression)) = rest.split_once("${") {
        let mut depth = 1;
        let end = expression.find(|character| {
            depth += i32::from(character == '{') - i32::from(character == '}');
            depth == 0
        })?;
        masked.push_str(literal);
        masked.push(PLACEHOLDER);
        rest = &expression[end + 1..];
    }
    masked.push_str(rest);
    let mut tokens: Vec<_> =
        masked.split('.').map(|it| if it.contains(PLACEHOLDER) { "*" } else { it }).collect();
    if has_wildcard(&masked) || tokens[0] == "*" {
        return None;
    }
    // A value may contain dots.
    if let Some(last @ &mut "*") = tokens.last_mut() {
        *last = ">";
    }
    Some(tokens.join("."))
}

/// A subject may come from a run's data. It must not reach the server's own API, or break the line that it is sent in.
pub(super) fn check_subject(subject: &str, allows_wildcards: bool) -> Result<(), String> {
    let is_valid = subject.split('.').all(|token| !token.is_empty() && !token.contains(char::is_whitespace))
        && (allows_wildcards || !has_wildcard(subject))
        && !subject.contains(".>.")
        && !subject.starts_with(['$', '*', '>'])
        && !subject.starts_with("_INBOX");
    if is_valid {
        return Ok(());
    }
    Err(format!(
        "`{}` is not a subject that Fermata can use; write words with dots, such as `orders.paid`",
        excerpt(subject)
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn patterns_cover_and_overlap_as_in_nats() {
        for (left, right, expected_cover, expected_overlap) in [
            ("a.b", "a.b", true, true),
            ("a.*", "a.b", true, true),
            ("a.>", "a.*.c", true, true),
            ("a.*", "a.>", false, true),
            ("a.*.c", "a.b.*", false, true),
            ("a.>", "a", false, false),
            ("a.*", "a.b.c", false, false),
        ] {
            let actual = (covers(left, right), overlaps(left, right), overlaps(right, left));
            assert_eq!(actual, (expected_cover, expected_overlap, expected_overlap), "{left} {right}");
        }
    }

    #[test]
    fn a_template_becomes_a_pattern_only_under_a_literal_first_token() {
        let templates = ["r.${a.b}", "r.id-${a.${b}}.done", "r-${a.b}", "${a}.r", "r.*.${a}"];
        let expected = [Some("r.>"), Some("r.*.done"), None, None, None];
        assert_eq!(templates.map(convert_template_to_pattern), expected.map(|it| it.map(str::to_owned)));
    }
}
