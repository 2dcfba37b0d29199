//! The commands, and how a line is read.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::str::FromStr;

use zooka_zk::plain::Acl;

use super::Failure;
use crate::text::RIGHTS;

pub struct Command {
    pub name: &'static str,
    pub usage: &'static str,
    /// One letter each, followed by a colon if it takes a value.
    flags: &'static str,
    arguments: RangeInclusive<usize>,
}

const fn command(
    name: &'static str,
    usage: &'static str,
    flags: &'static str,
    arguments: RangeInclusive<usize>,
) -> Command {
    Command { name, usage, flags, arguments }
}

/// A last argument beyond the usage is ZooKeeper 3.4's way to ask for a watch or a version.
pub static COMMANDS: &[Command] = &[
    command("addWatch", "[-m PERSISTENT|PERSISTENT_RECURSIVE] path", "m:", 1..=1),
    command("addauth", "scheme auth", "", 1..=2),
    command("close", "", "", 0..=0),
    command("config", "[-c] [-w] [-s]", "cws", 0..=0),
    command("connect", "host:port", "", 0..=1),
    command("create", "[-s] [-e] [-c] [-t ttl] path [data] [acl]", "sect:", 1..=3),
    command("delete", "[-v version] path", "v:", 1..=2),
    command("deleteall", "path [-b batch size]", "b:", 1..=1),
    command("delquota", "[-n|-b|-N|-B] path", "nbNB", 1..=1),
    command("explain", "path", "", 1..=1),
    command("get", "[-s] [-w] [-b] [-x] path", "swbx", 1..=2),
    command("getAcl", "[-s] path", "s", 1..=1),
    command("getAllChildrenNumber", "path", "", 1..=1),
    command("getEphemerals", "[path]", "", 0..=1),
    command("help", "", "", 0..=1),
    command("history", "", "", 0..=0),
    command("listquota", "path", "", 1..=1),
    command("ls", "[-s] [-w] [-R] path", "swR", 1..=2),
    command("ls2", "path", "w", 1..=2),
    command("printwatches", "on|off", "", 0..=1),
    command("quit", "", "", 0..=0),
    command(
        "reconfig",
        "[-s] [-v version] [-file path | -members servers | [-add servers] [-remove ids]]",
        "sv:f:m:a:r:",
        0..=0,
    ),
    command("redo", "cmdno", "", 1..=1),
    command("removewatches", "path [-c|-d|-p|-r|-a] [-l]", "cdpral", 1..=1),
    command("rmr", "path", "", 1..=1),
    command("set", "[-s] [-v version] [-b] path data", "sv:b", 2..=3),
    command("setAcl", "[-s] [-v version] [-R] path acl", "sv:R", 2..=2),
    command("setquota", "-n|-b|-N|-B val path", "n:b:N:B:", 1..=1),
    command("stat", "[-w] path", "w", 1..=2),
    command("sync", "path", "", 1..=1),
    command("tree", "[-d depth] [path]", "d:", 0..=1),
    command("version", "", "", 0..=0),
    command("whoami", "", "", 0..=0),
];

pub fn find(name: &str) -> Option<&'static Command> {
    COMMANDS.iter().find(|command| command.name.eq_ignore_ascii_case(name))
}

/// As in ZooKeeper, a quote counts only at the start of a word, so JSON without spaces needs none.
pub fn split(line: &str) -> Result<Vec<String>, String> {
    let (mut words, mut rest) = (Vec::new(), line.trim_start_matches('\u{feff}').trim());
    while let Some(first) = rest.chars().next().filter(|c| *c != '#' || !words.is_empty()) {
        let (word, after) = match first {
            '"' | '\'' => rest[1..].split_once(first).ok_or_else(|| {
                format!("The quote {first} is not closed; put the data within two of one kind")
            })?,
            _ => rest.split_once(char::is_whitespace).unwrap_or((rest, "")),
        };
        words.push(word.to_owned());
        rest = after.trim_start();
    }
    Ok(words)
}

pub struct Call {
    pub name: &'static str,
    flags: BTreeMap<char, String>,
    /// At least as many as the command needs.
    pub arguments: Vec<String>,
}

impl Call {
    pub fn parse(words: &[String]) -> Result<Call, Failure> {
        let mut words = words.iter();
        let name = words.next().cloned().unwrap_or_default();
        let command = find(&name).ok_or(Failure::Unknown(name))?;
        let usage = || format!("{} {}", command.name, command.usage);
        let mut call = Call { name: command.name, flags: BTreeMap::new(), arguments: Vec::new() };
        while let Some(word) = words.next() {
            match word.strip_prefix('-') {
                Some("-") => call.arguments.extend(words.by_ref().cloned()),
                Some(name @ ("file" | "members" | "add" | "remove")) if call.name == "reconfig" => {
                    let value = words.next().ok_or_else(usage)?;
                    let given = call.flags.entry(char::from(name.as_bytes()[0])).or_default();
                    given.extend([if given.is_empty() { "" } else { "," }, value]);
                }
                Some(letters) if letters.starts_with(|c: char| c.is_ascii_alphabetic()) => {
                    for (at, letter) in letters.char_indices() {
                        let found = command.flags.split_once(letter).filter(|_| letter != ':');
                        let unknown = || format!("There is no flag -{letter}; write {}", usage());
                        if !found.ok_or_else(unknown)?.1.starts_with(':') {
                            call.flags.insert(letter, String::new());
                            continue;
                        }
                        let value = match &letters[at + 1..] {
                            "" => words.next().ok_or_else(usage)?,
                            attached => attached,
                        };
                        call.flags.insert(letter, value.to_owned());
                        break;
                    }
                }
                _ => call.arguments.push(word.clone()),
            }
        }
        if call.arguments.len() > *command.arguments.end() {
            Err(format!("Too many words; quote data that has spaces, and write {}", usage()))?;
        }
        if command.arguments.contains(&call.arguments.len()) { Ok(call) } else { Err(usage())? }
    }

    pub fn argument(&self, at: usize) -> Option<&str> {
        self.arguments.get(at).map(String::as_str)
    }

    pub fn has(&self, flag: char) -> bool {
        self.flags.contains_key(&flag)
    }

    pub fn value<T: FromStr>(&self, flag: char) -> Result<Option<T>, String> {
        let parse = |text: &String| text.parse().map_err(|_| format!("-{flag} cannot be {text:?}"));
        self.flags.get(&flag).map(parse).transpose()
    }

    /// From `-v`, or from the argument at `at`.
    pub fn version(&self, at: usize) -> Result<i32, String> {
        match self.argument(at) {
            Some(word) => word
                .parse()
                .map_err(|_| format!("{word:?} is not a version; quote data that has spaces")),
            None => Ok(self.value('v')?.unwrap_or(-1)),
        }
    }

    /// The first argument, or the root.
    pub fn path(&self) -> Result<&str, String> {
        let path = self.argument(0).unwrap_or("/");
        let is_prefix = self.name == "create" && self.has('s');
        let full = if is_prefix { &format!("{path}1") } else { path };
        let is_illegal =
            |name: &str| matches!(name, "" | "." | "..") || name.contains(char::is_control);
        match full.strip_prefix('/') {
            None => Err("Path must start with / character".to_owned()),
            Some("") => Ok(path),
            Some(rest) if rest.ends_with('/') => Err("Path must not end with / character".into()),
            Some(rest) if rest.split('/').any(is_illegal) => Err(format!(
                "Invalid path string {path:?}: a name is empty, is . or .., or holds a control \
                 character"
            )),
            Some(_) => Ok(path),
        }
    }
}

/// ZooKeeper's shell skips an entry or a right that it cannot read, which changes who has access.
pub fn acl(text: &str) -> Result<Vec<Acl>, String> {
    let entry = |text: &str| {
        let (scheme, rest) = text.split_once(':')?;
        let (id, letters) = rest.rsplit_once(':')?;
        let perms = letters.chars().try_fold(0, |perms, letter| {
            Some(perms | RIGHTS.iter().find(|(known, _)| *known == letter)?.1)
        })?;
        Some(Acl { perms, scheme: scheme.to_owned(), id: id.to_owned() })
    };
    let refusal =
        |text| format!("{text} does not have the form scheme:id:perm, with perm in cdrwa");
    text.split(',').map(|text| entry(text).ok_or_else(|| refusal(text))).collect()
}

#[cfg(test)]
mod tests {
    use rand::rngs::StdRng;
    use rand::{RngExt, SeedableRng};

    use super::*;

    #[test]
    fn lines_are_split_as_zookeeper_does_however_they_were_saved() {
        let words = split("\u{feff} set /a {\"k\":'v'} 'x \"y' \"\" #z\r").unwrap();
        assert_eq!(words, ["set", "/a", "{\"k\":'v'}", "x \"y", "", "#z"]);
        assert_eq!(split("  # a comment"), Ok(Vec::new()));
        assert!(split("set /a 'open").is_err());
    }

    #[test]
    fn a_damaged_line_never_gives_a_call_that_lacks_arguments() {
        let (mut random, mut accepted) = (StdRng::seed_from_u64(1), 0);
        let noise: Vec<char> = "-:'\" /v\u{e9}\u{2003}#".chars().collect();
        for _ in 0..5_000 {
            let mut line: Vec<char> = "setAcl -sv 3 /a/b 'world:anyone:r'".chars().collect();
            for _ in 0..2 {
                let at = random.random_range(6..line.len());
                line[at] = noise[random.random_range(0..noise.len())];
            }
            let Ok(words) = split(&String::from_iter(line)) else { continue };
            let Ok(call) = Call::parse(&words) else { continue };
            assert_eq!(call.arguments.len(), 2);
            accepted += i32::from(call.path().is_ok() && acl(&call.arguments[1]).is_ok());
        }
        assert!(accepted > 0);
    }
}
