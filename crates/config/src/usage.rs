//! A key that the table calls honoured must be read by some code.

use std::collections::HashSet;
use std::path::Path;

use crate::setting::Support;
use crate::table::{self, topic};

/// The words of the server's code: without comments, tests and the table itself.
fn collect_words(path: &Path, words: &mut HashSet<String>) {
    if path.ends_with("config/src/table") || path.file_stem().is_some_and(|name| name == "tests") {
        return;
    }
    if path.is_dir() {
        path.read_dir().unwrap().for_each(|entry| collect_words(&entry.unwrap().path(), words));
    } else if path.extension().is_some_and(|extension| extension == "rs") {
        let text = std::fs::read_to_string(path).unwrap();
        let lines = text.lines().take_while(|line| !matches!(*line, "mod tests {" | "#[test]"));
        let code = lines.filter(|line| !line.trim_start().starts_with("//"));
        let split = code.flat_map(|line| line.split(|c: char| !c.is_alphanumeric() && c != '_'));
        words.extend(split.map(String::from));
    }
}

#[test]
fn every_honoured_key_is_read() {
    let mut words = HashSet::new();
    let crates = Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap();
    for name in ["broker", "config", "security", "zk", "zooka"] {
        collect_words(&crates.join(name), &mut words);
    }
    // These are read through their topic key.
    let is_default = |name| topic::SETTINGS.iter().any(|row| row.broker_keys.contains(&name));
    let own = table::broker_settings().filter(|row| !is_default(row.name));
    let honoured = own.chain(topic::SETTINGS).filter(|row| row.support == Support::Honoured);
    let names = honoured.map(|row| row.name);
    let unread: Vec<_> =
        names.filter(|name| !words.contains(&name.to_uppercase().replace('.', "_"))).collect();
    assert!(unread.is_empty(), "read {unread:?}, or take their constants out of the table");
}
