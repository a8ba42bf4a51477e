//! Reads a text from left to right, for the two grammars.

#[derive(Clone, Copy)]
pub(crate) struct Cursor<'a> {
    pub rest: &'a str,
}

impl<'a> Cursor<'a> {
    pub fn new(text: &'a str) -> Self {
        Self { rest: text.trim_matches(is_space) }
    }

    pub fn is_done(self) -> bool {
        self.rest.is_empty()
    }

    pub fn take_while(&mut self, accept: impl Fn(char) -> bool) -> &'a str {
        let (taken, rest) = self.rest.split_at(self.rest.find(|c| !accept(c)).unwrap_or(self.rest.len()));
        self.rest = rest;
        taken
    }

    pub fn digits(&mut self) -> &'a str {
        self.take_while(|c| c.is_ascii_digit())
    }

    pub fn letters(&mut self) -> &'a str {
        self.take_while(char::is_alphabetic)
    }

    pub fn skip_space(&mut self) {
        self.take_while(is_space);
    }

    pub fn at_digit(self) -> bool {
        self.rest.starts_with(|c: char| c.is_ascii_digit())
    }

    /// Steps over `word`, in any letter case, if it comes next.
    pub fn eat(&mut self, word: &str) -> bool {
        match self.rest.split_at_checked(word.len()) {
            Some((head, rest)) if head.eq_ignore_ascii_case(word) => {
                self.rest = rest;
                true
            }
            _ => false,
        }
    }

    /// Like [`Self::eat`], but only if no letter follows `word`.
    pub fn eat_word(&mut self, word: &str) -> bool {
        let mut ahead = *self;
        let is_match = ahead.eat(word) && !ahead.rest.starts_with(char::is_alphabetic);
        if is_match {
            *self = ahead;
        }
        is_match
    }
}

// Pasted text brings byte-order marks and zero-width spaces along.
fn is_space(c: char) -> bool {
    c.is_whitespace() || matches!(c, '\u{feff}' | '\u{200b}')
}
