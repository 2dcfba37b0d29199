//! Picking ACLs, to list or to delete them.

use super::words::{Operation, PatternType, Permission, ResourceType};
use super::{Entry, Pattern};

/// The code of "any" in every field of a filter.
const ANY: i8 = 1;
const MATCH: i8 = 2;

/// How a filter's name picks patterns.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Matching {
    /// Those of that name, of either type.
    #[default]
    Any,
    /// Those that apply to a resource of that name: its own, the wildcard, and its prefixes.
    Applying,
    Only(PatternType),
}

impl Matching {
    pub fn code(self) -> i8 {
        match self {
            Matching::Any => ANY,
            Matching::Applying => MATCH,
            Matching::Only(pattern_type) => pattern_type.code(),
        }
    }

    fn from_code(code: i8) -> Result<Matching, String> {
        match code {
            ANY => Ok(Matching::Any),
            MATCH => Ok(Matching::Applying),
            _ => PatternType::from_code(code).map(Matching::Only),
        }
    }
}

/// `None` matches anything.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Filter {
    pub resource_type: Option<ResourceType>,
    pub name: Option<String>,
    pub matching: Matching,
    pub principal: Option<String>,
    pub host: Option<String>,
    pub operation: Option<Operation>,
    pub permission: Option<Permission>,
}

impl Filter {
    /// The codes are in the order of `codes`, and the texts are the name, principal and host.
    pub fn from_wire(codes: [i8; 4], texts: [Option<&str>; 3]) -> Result<Filter, String> {
        let [resource_type, matching, operation, permission] = codes;
        let [name, principal, host] = texts.map(|text| text.map(str::to_owned));
        let given = |code: i8| Some(code).filter(|code| *code != ANY);
        Ok(Filter {
            resource_type: given(resource_type).map(ResourceType::from_code).transpose()?,
            matching: Matching::from_code(matching)?,
            operation: given(operation).map(Operation::from_code).transpose()?,
            permission: given(permission).map(Permission::from_code).transpose()?,
            name,
            principal,
            host,
        })
    }

    /// Of the resource's type, the pattern's type, the operation and the permission.
    pub fn codes(&self) -> [i8; 4] {
        [
            self.resource_type.map_or(ANY, ResourceType::code),
            self.matching.code(),
            self.operation.map_or(ANY, Operation::code),
            self.permission.map_or(ANY, Permission::code),
        ]
    }

    pub fn picks(&self, entry: &Entry) -> bool {
        self.principal.as_ref().is_none_or(|principal| **principal == *entry.principal)
            && self.host.as_ref().is_none_or(|host| **host == *entry.host)
            && self.operation.is_none_or(|operation| operation == entry.operation)
            && self.permission.is_none_or(|permission| permission == entry.permission)
    }

    /// The types of resource and of pattern that it can pick.
    pub(super) fn shelves(&self) -> impl Iterator<Item = (ResourceType, PatternType)> {
        let resource_types = ResourceType::EACH.iter().copied();
        let pairs =
            resource_types.flat_map(|kind| PatternType::EACH.iter().map(move |way| (kind, *way)));
        pairs.filter(|(kind, way)| {
            self.resource_type.is_none_or(|only| only == *kind)
                && !matches!(self.matching, Matching::Only(only) if only != *way)
        })
    }

    /// The patterns of its own name, which may exist though this broker has not heard of them.
    pub fn named_patterns(&self) -> impl Iterator<Item = Pattern> {
        let named = self.shelves().filter_map(|(resource_type, pattern_type)| {
            Some(Pattern { resource_type, pattern_type, name: self.name.as_deref()?.into() })
        });
        named.filter(|pattern| pattern.check().is_ok())
    }
}
