//! Java's login configuration: a JAAS file, or the value of `sasl.jaas.config`.
//!
//! An error names a line and never quotes it, since any word of it may be a password.

use std::collections::BTreeMap;
use std::iter::Peekable;
use std::path::Path;
use std::str::Chars;

use zooka_config::properties;

use crate::jvm::JvmOptions;
use crate::{Error, Secret, refuse};

const MAX_FILE_MIB: u64 = 16;

/// The value that the environment gives a Java system property, by `-Dname=value`.
pub fn property(name: &str) -> Option<String> {
    JvmOptions::from_environment().to_properties().remove(name)
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Jaas {
    sections: BTreeMap<String, Vec<Module>>,
}

/// One login module with its options.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Module {
    pub class: String,
    options: BTreeMap<String, Secret>,
}

impl Jaas {
    /// The file that `-Djava.security.auth.login.config` names, if any.
    pub fn from_environment() -> Result<Jaas, Error> {
        let Some(value) = property("java.security.auth.login.config") else {
            return Ok(Jaas::default());
        };
        // With `==` Java reads this file alone, which is all that we ever do.
        let path = value.trim_start_matches('=');
        Jaas::read(Path::new(path.strip_prefix("file:").unwrap_or(path)))
    }

    pub fn read(path: &Path) -> Result<Jaas, Error> {
        let text = properties::read_text_with_comments(path, MAX_FILE_MIB)?;
        Jaas::parse(&text).map_err(|error| Error(format!("{path:?}, {error}")))
    }

    pub fn parse(text: &str) -> Result<Jaas, Error> {
        let mut tokens = Tokens::new(text);
        let mut sections = BTreeMap::new();
        loop {
            let name = match tokens.next()? {
                Token::End => return Ok(Jaas { sections }),
                Token::Mark(';') => continue,
                Token::Text(name) => name,
                Token::Mark(_) => return tokens.expected("a section's name, such as KafkaServer"),
            };
            if tokens.next()? != Token::Mark('{') {
                return tokens.expected("{ after a section's name");
            }
            let mut modules = Vec::new();
            loop {
                match tokens.next()? {
                    Token::Mark('}') => break,
                    Token::Text(class) => modules.push(tokens.module(class, true)?),
                    _ => {
                        return tokens.expected("a login module's class, or }; to end the section");
                    }
                }
            }
            if sections.insert(name.clone(), modules).is_some() {
                refuse!("line {}: the section {name:?} appears twice; merge the two", tokens.line);
            }
        }
    }

    /// Empty if there is none of that name.
    pub fn section(&self, name: &str) -> &[Module] {
        let mut sections = self.sections.iter();
        let similar = || Some(sections.find(|(other, _)| other.eq_ignore_ascii_case(name))?.1);
        self.sections.get(name).or_else(similar).map_or(&[], Vec::as_slice)
    }
}

impl Module {
    /// Reads the value of `sasl.jaas.config`.
    pub fn parse(text: &str) -> Result<Module, Error> {
        let mut tokens = Tokens::new(text);
        let Token::Text(class) = tokens.next()? else {
            return tokens.expected("a login module's class");
        };
        let module = tokens.module(class, false)?;
        if tokens.next()? != Token::End {
            return tokens.expected("nothing after the ; that ends the one login module");
        }
        Ok(module)
    }

    /// Whether the class has this name, in whatever package.
    pub fn is(&self, name: &str) -> bool {
        self.class.rsplit('.').next() == Some(name)
    }

    pub fn option(&self, name: &str) -> Option<&Secret> {
        self.options.get(name)
    }

    /// Names and passwords, from the options `user_NAME`.
    pub fn users(&self) -> impl Iterator<Item = (&str, &Secret)> {
        self.options_after("user_")
    }

    /// The options whose names start with `prefix`, without it.
    pub fn options_after(&self, prefix: &str) -> impl Iterator<Item = (&str, &Secret)> {
        let options = self.options.iter();
        options.filter_map(move |(name, value)| Some((name.strip_prefix(prefix)?, value)))
    }
}

#[derive(PartialEq)]
enum Token {
    Text(String),
    Mark(char),
    End,
}

struct Tokens<'a> {
    rest: Peekable<Chars<'a>>,
    line: usize,
}

impl Tokens<'_> {
    fn new(text: &str) -> Tokens<'_> {
        Tokens { rest: text.chars().peekable(), line: 1 }
    }

    fn expected<T>(&self, what: &str) -> Result<T, Error> {
        refuse!("line {}: expected {what}", self.line)
    }

    /// Reads what follows a module's class. Java puts in system properties only in a file.
    fn module(&mut self, class: String, expands: bool) -> Result<Module, Error> {
        const FLAGS: [&str; 4] = ["required", "requisite", "sufficient", "optional"];
        if !matches!(self.next()?, Token::Text(flag) if FLAGS.contains(&&*flag.to_lowercase())) {
            return self.expected("the word \"required\" after the login module's class");
        }
        let mut options = BTreeMap::new();
        loop {
            let name = match self.next()? {
                Token::Mark(';') => return Ok(Module { class, options }),
                Token::Text(name) => name,
                _ => return self.expected("another option, or ; after the last one"),
            };
            let (Token::Mark('='), Token::Text(value)) = (self.next()?, self.next()?) else {
                return self.expected("an option written as name=\"value\", or ; after the last");
            };
            let value = if expands { self.expand(&value)? } else { value };
            options.insert(name, value.into());
        }
    }

    fn expand(&self, mut value: &str) -> Result<String, Error> {
        let mut expanded = String::new();
        while let Some((before, rest)) = value.split_once("${")
            && let Some((name, after)) = rest.split_once('}')
        {
            let Some(text) = property(name) else {
                return self
                    .expected("a value for ${...}; give it with -Dname=value in KAFKA_OPTS");
            };
            if properties::is_malformed(&text) {
                return self.expected("a UTF-8 value for ${...}; convert its -Dname=value");
            }
            expanded.extend([before, &text]);
            value = after;
        }
        Ok(expanded + value)
    }

    fn letter(&mut self) -> Option<char> {
        let letter = self.rest.next()?;
        let ends_line = letter == '\n' || (letter == '\r' && self.rest.peek() != Some(&'\n'));
        self.line += usize::from(ends_line);
        Some(letter)
    }

    fn next(&mut self) -> Result<Token, Error> {
        let token = self.scan_token()?;
        if let Token::Text(text) = &token {
            properties::check_encoding(text, self.line)?;
        }
        Ok(token)
    }

    fn scan_token(&mut self) -> Result<Token, Error> {
        let is_mark = |letter: char| "{};=".contains(letter);
        loop {
            match self.letter() {
                None => return Ok(Token::End),
                Some(letter) if letter.is_whitespace() => {}
                Some('/') if self.rest.next_if_eq(&'*').is_some() => self.skip_block_comment()?,
                Some('/' | '#') => while self.rest.next_if(|c| !"\r\n".contains(*c)).is_some() {},
                Some(quote @ ('"' | '\'')) => return self.quoted(quote).map(Token::Text),
                Some('“' | '”' | '‘' | '’') => {
                    return self.expected("straight quotes, not curly");
                }
                Some(letter) if is_mark(letter) => return Ok(Token::Mark(letter)),
                Some(first) => {
                    let is_word = |c: &char| !(c.is_whitespace() || is_mark(*c) || *c == '"');
                    let rest = std::iter::from_fn(|| self.rest.next_if(is_word));
                    return Ok(Token::Text(std::iter::once(first).chain(rest).collect()));
                }
            }
        }
    }

    fn skip_block_comment(&mut self) -> Result<(), Error> {
        while let Some(letter) = self.letter() {
            if letter == '*' && self.rest.next_if_eq(&'/').is_some() {
                return Ok(());
            }
        }
        self.expected("*/ to end a comment")
    }

    fn quoted(&mut self, quote: char) -> Result<String, Error> {
        let mut text = String::new();
        loop {
            match self.rest.next() {
                None | Some('\r' | '\n') => return self.expected("a closing quote"),
                Some(letter) if letter == quote => return Ok(text),
                Some('\\') => text.extend(self.escape()),
                Some(letter) => text.push(letter),
            }
        }
    }

    /// As Java's `StreamTokenizer` reads what follows a backslash.
    fn escape(&mut self) -> Option<char> {
        Some(match self.letter()? {
            'a' => '\x07',
            'b' => '\x08',
            'f' => '\x0c',
            'n' => '\n',
            'r' => '\r',
            't' => '\t',
            'v' => '\x0b',
            first @ '0'..='7' => {
                let more = std::iter::from_fn(|| self.rest.next_if(|digit| digit.is_digit(8)));
                let digits = std::iter::once(first).chain(more.take(1 + usize::from(first <= '3')));
                digits.fold(0, |code, digit| code * 8 + (digit as u8 - b'0')).into()
            }
            other => other,
        })
    }
}
