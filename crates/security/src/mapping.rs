//! `ssl.principal.mapping.rules`: from a certificate's subject to a user's name.

use regex_lite::{Captures, Regex};

use crate::{Error, Principal, refuse};

#[derive(Debug)]
pub struct MappingRules(Vec<Rule>);

#[derive(Debug)]
enum Rule {
    /// `DEFAULT`: the subject as it is.
    Whole,
    Replace {
        whole: Regex,
        pattern: Regex,
        replacement: String,
        case: Option<char>,
    },
}

impl MappingRules {
    pub fn parse(text: &str) -> Result<MappingRules, Error> {
        let mut rules = Vec::new();
        let mut rest = text;
        loop {
            rest = rest.trim_start_matches(|letter: char| letter == ',' || letter.is_whitespace());
            if rest.is_empty() {
                return Ok(MappingRules(rules));
            }
            if let Some(after) = rest.strip_prefix("DEFAULT") {
                rules.push(Rule::Whole);
                rest = after;
                continue;
            }
            let parts = rest.strip_prefix("RULE:").and_then(up_to_slash);
            let parts = parts.and_then(|(pattern, after)| Some((pattern, up_to_slash(after)?)));
            let Some((pattern, (replacement, after))) = parts else {
                refuse!(
                    "ssl.principal.mapping.rules has {rest:?}; write RULE:pattern/replacement/ \
                     with L or U after it if you like, or DEFAULT"
                );
            };
            let compile = |source: &str| {
                Regex::new(source).map_err(|error| {
                    Error(format!(
                        "ssl.principal.mapping.rules has the pattern {pattern:?}: {error}; write \
                         it without look-around, back-references and \\p classes"
                    ))
                })
            };
            rules.push(Rule::Replace {
                pattern: compile(pattern)?,
                whole: compile(&format!("^(?:{pattern})$"))?,
                replacement: replacement.to_owned(),
                case: after.chars().next(),
            });
            // Kafka passes over whatever else stands before the comma.
            rest = after.split_once(',').map_or("", |(_, rest)| rest);
        }
    }

    /// By the first rule that matches the whole subject.
    pub fn principal(&self, subject: &str) -> Option<Principal> {
        self.0.iter().find_map(|rule| rule.apply(subject)).map(|name| Principal::user(&name))
    }
}

impl Rule {
    fn apply(&self, subject: &str) -> Option<String> {
        let Rule::Replace { whole, pattern, replacement, case } = self else {
            return Some(subject.to_owned());
        };
        if !whole.is_match(subject) {
            return None;
        }
        let name =
            pattern.replace_all(subject, |groups: &Captures<'_>| expand(replacement, groups));
        Some(match case {
            Some('L') => name.to_lowercase(),
            Some('U') => name.to_uppercase(),
            _ => name.into_owned(),
        })
    }
}

/// Splits at the first slash that has no backslash before it.
fn up_to_slash(text: &str) -> Option<(&str, &str)> {
    let mut is_escaped = false;
    text.split_once(|letter| {
        let ends = letter == '/' && !is_escaped;
        is_escaped = letter == '\\' && !is_escaped;
        ends
    })
}

/// Java's replacement: `$1_x` is group 1 and then text, and a group that is not there stays text.
fn expand(mut replacement: &str, groups: &Captures<'_>) -> String {
    let mut name = String::new();
    while let Some(letter) = replacement.chars().next() {
        replacement = &replacement[letter.len_utf8()..];
        if letter == '\\'
            && let Some(escaped) = replacement.chars().next()
        {
            name.push(escaped);
            replacement = &replacement[escaped.len_utf8()..];
        } else if letter == '$'
            && let Some((text, rest)) = group(replacement, groups)
        {
            name.push_str(text);
            replacement = rest;
        } else {
            name.push(letter);
        }
    }
    name
}

fn group<'a, 'h>(text: &'a str, groups: &Captures<'h>) -> Option<(&'h str, &'a str)> {
    if let Some((name, rest)) = text.strip_prefix('{').and_then(|text| text.split_once('}')) {
        return Some((groups.name(name)?.as_str(), rest));
    }
    (1..=text.bytes().take_while(u8::is_ascii_digit).count()).rev().find_map(|digits| {
        let number = text[..digits].parse().ok().filter(|number| *number < groups.len())?;
        Some((groups.get(number).map_or("", |found| found.as_str()), &text[digits..]))
    })
}
