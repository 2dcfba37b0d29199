//! Says in plain words what a znode is for, and what its value means.

mod table;

use serde_json::Value;

use crate::ParseError;
use table::{ROWS, Row};

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Explanation {
    /// The start of the path that was taken for Kafka's chroot. Usually empty.
    pub chroot: String,
    pub purpose: String,
    pub writer: &'static str,
    pub watcher: &'static str,
    pub fields: Vec<Field>,
    /// Why a broker cannot read the value.
    pub problem: Option<ParseError>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Field {
    pub name: String,
    pub value: String,
    pub meaning: &'static str,
}

/// The row for a path, and the names that its stars stand for.
fn find(path: &str) -> Option<(&'static Row, Vec<&str>)> {
    ROWS.iter().find_map(|row| {
        let pairs = || row.path.split('/').zip(path.split('/'));
        let fits = row.path.split('/').count() == path.split('/').count()
            && pairs().all(|(wanted, name)| wanted == "*" || wanted == name);
        let starred = pairs().filter(|(wanted, _)| *wanted == "*").map(|(_, name)| name);
        fits.then(|| (row, starred.collect()))
    })
}

/// Whether a broker can read this value. Any value passes at a path that holds none of Kafka's.
pub fn check(path: &str, data: &[u8]) -> Result<(), ParseError> {
    find(path).map_or(Ok(()), |(row, _)| (row.check)(path, data))
}

/// `None` for a path that is not Kafka's. `node` is the data and its version, if the znode exists.
pub fn explain(path: &str, node: Option<(&[u8], i32)>) -> Option<Explanation> {
    let mut splits = path.match_indices('/').map(|(at, _)| path.split_at(at));
    let (chroot, (row, names)) = splits.find_map(|(chroot, rest)| Some((chroot, find(rest)?)))?;
    let purpose = row.purpose.split('*').zip(names.into_iter().chain([""]));
    let field = |name: &str, value: String| {
        let meaning = row.fields.iter().chain(table::COMMON).find(|(known, _)| *known == name);
        let meaning = meaning.map_or("Kafka defines no such field", |(_, meaning)| meaning);
        Field { name: name.to_owned(), value, meaning }
    };
    let has = |name| row.fields.iter().any(|(known, _)| *known == name);
    let mut fields = Vec::new();
    if let Some((data, version)) = node {
        if let Ok(Value::Object(mut object)) = serde_json::from_slice(data) {
            let known = row.fields.iter().filter_map(|(name, _)| object.remove_entry(*name));
            let known: Vec<_> = known.collect();
            let all = known.into_iter().chain(object);
            fields.extend(all.map(|(name, value)| field(&name, value.to_string())));
        } else if has(table::TEXT) {
            fields.push(field(table::TEXT, String::from_utf8_lossy(data).into_owned()));
        }
        if has(table::DATA_VERSION) {
            fields.push(field(table::DATA_VERSION, version.to_string()));
        }
    }
    Some(Explanation {
        chroot: chroot.to_owned(),
        purpose: purpose.flat_map(|(text, name)| [text, name]).collect(),
        writer: row.writer,
        watcher: row.watcher,
        fields,
        problem: node.and_then(|(data, _)| (row.check)(path, data).err()),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_base_path_is_explained_and_each_purpose_names_its_stars() {
        for path in crate::paths::BASE {
            assert_eq!(explain(path, Some((b"", 0))).map(|found| found.problem), Some(None));
        }
        for row in ROWS {
            let (in_path, in_text) = (row.path.matches('*'), row.purpose.matches('*'));
            assert!([0, in_path.count()].contains(&in_text.count()), "{}", row.path);
        }
    }

    #[test]
    fn a_state_below_a_chroot_is_explained_field_by_field() {
        let data = br#"{"controller_epoch":1,"leader":2,"version":1,"leader_epoch":0,"isr":[2]}"#;
        let found = explain("/k/brokers/topics/t/partitions/7/state", Some((data, 4))).unwrap();
        assert_eq!((found.chroot.as_str(), found.problem), ("/k", None));
        assert!(found.purpose.starts_with("In topic t, who leads partition 7"));
        let fields: Vec<_> =
            found.fields.iter().map(|f| format!("{}={}", f.name, f.value)).collect();
        assert_eq!(
            fields.join(" "),
            "leader=2 isr=[2] leader_epoch=0 controller_epoch=1 version=1 (data version)=4"
        );
        assert!(check("/controller", b"1").is_err());
        assert_eq!(explain("/mine", None), None);
    }
}
