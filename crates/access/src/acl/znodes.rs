//! Where Kafka's authorizer keeps ACLs, and the notices by which it tells the other brokers.

use std::collections::BTreeSet;

use serde::Deserialize;
use serde_json::json;
use zooka_znodes::{Op, Payload};

use super::words::{PatternType, ResourceType};
use super::{Entry, Pattern};

const LITERAL: &str = "/kafka-acl";
const EXTENDED: &str = "/kafka-acl-extended";
const PREFIXED: &str = "/kafka-acl-extended/prefixed";
pub const LITERAL_CHANGES: &str = "/kafka-acl-changes";
pub const PREFIXED_CHANGES: &str = "/kafka-acl-extended-changes";
const VERSION: i32 = 1;

/// The znodes whose children are patterns.
pub(super) fn folders() -> impl Iterator<Item = (ResourceType, PatternType, String)> {
    let of_type = |way: &'static PatternType| {
        ResourceType::EACH.iter().map(move |kind| (*kind, *way, folder(*kind, *way)))
    };
    PatternType::EACH.iter().flat_map(of_type)
}

/// What a broker with an authorizer creates if it is absent. Parents come first.
pub fn skeleton() -> impl Iterator<Item = String> {
    let tops = [LITERAL, EXTENDED, PREFIXED, LITERAL_CHANGES, PREFIXED_CHANGES].map(String::from);
    tops.into_iter().chain(folders().map(|(.., path)| path))
}

fn folder(resource_type: ResourceType, pattern_type: PatternType) -> String {
    let root = if pattern_type == PatternType::Literal { LITERAL } else { PREFIXED };
    format!("{root}/{}", resource_type.name())
}

impl Pattern {
    pub fn path(&self) -> String {
        format!("{}/{}", folder(self.resource_type, self.pattern_type), self.name)
    }

    /// What makes every broker read the pattern's znode again.
    pub(super) fn announcement(&self) -> Op {
        let is_literal = self.pattern_type == PatternType::Literal;
        let folder = if is_literal { LITERAL_CHANGES } else { PREFIXED_CHANGES };
        Op::sequential(format!("{folder}/acl_changes_"), Notice(self.clone()).encode())
    }
}

/// The data of a pattern's znode. An empty one has no entries.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Entries(pub BTreeSet<Entry>);

impl Payload for Entries {
    const EXAMPLE: &str = r#"{"version":1,"acls":[{"principal":"User:alice","permissionType":"Allow","operation":"Read","host":"*"}]}"#;

    fn encode(&self) -> Vec<u8> {
        let entries = self.0.iter().map(|entry| {
            json!({
                "principal": &*entry.principal,
                "permissionType": entry.permission.name(),
                "operation": entry.operation.name(),
                "host": &*entry.host,
            })
        });
        json!({ "version": VERSION, "acls": Vec::from_iter(entries) }).to_string().into_bytes()
    }

    fn parse(data: &[u8]) -> Result<Entries, String> {
        #[derive(Deserialize)]
        struct Json {
            version: i32,
            acls: Vec<JsonEntry>,
        }
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct JsonEntry {
            principal: String,
            permission_type: String,
            operation: String,
            host: String,
        }
        if data.is_empty() {
            return Ok(Entries::default());
        }
        let json: Json = zooka_znodes::from_json(data)?;
        check_version(json.version)?;
        let entries = json.acls.into_iter().map(|json| {
            let entry = Entry {
                principal: json.principal.into(),
                host: json.host.into(),
                operation: json.operation.parse()?,
                permission: json.permission_type.parse()?,
            };
            entry.check().map(|()| entry)
        });
        entries.collect::<Result<_, _>>().map(Entries)
    }
}

/// A child of either folder of changes. That of a literal pattern is plain text.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Notice(pub Pattern);

impl Payload for Notice {
    const EXAMPLE: &str = "TOPIC:orders";

    fn encode(&self) -> Vec<u8> {
        let Pattern { resource_type, pattern_type, name } = &self.0;
        let text = match pattern_type {
            PatternType::Literal => format!("{resource_type}:{name}"),
            PatternType::Prefixed => json!({
                "version": VERSION,
                "resourceType": resource_type.to_string(),
                "name": &**name,
                "patternType": pattern_type.to_string(),
            })
            .to_string(),
        };
        text.into_bytes()
    }

    fn parse(data: &[u8]) -> Result<Notice, String> {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Json {
            version: i32,
            resource_type: String,
            name: String,
            pattern_type: String,
        }
        let pattern = if data.starts_with(b"{") {
            let json: Json = zooka_znodes::from_json(data)?;
            check_version(json.version)?;
            let (resource_type, pattern_type) =
                (json.resource_type.parse()?, json.pattern_type.parse()?);
            Pattern { resource_type, pattern_type, name: json.name.into() }
        } else {
            let text = str::from_utf8(data).or(Err("it is not UTF-8"))?;
            let (kind, name) = text.split_once(':').ok_or("it names no type of resource")?;
            let pattern_type = PatternType::Literal;
            Pattern { resource_type: kind.parse()?, pattern_type, name: name.into() }
        };
        Ok(Notice(pattern))
    }

    /// A group's name may end in a space, which must not be trimmed.
    fn trim(data: &[u8]) -> &[u8] {
        data
    }
}

fn check_version(version: i32) -> Result<(), String> {
    match version {
        VERSION => Ok(()),
        _ => Err(format!("it has version {version}, and only {VERSION} is known")),
    }
}
