//! The kinds of resource, pattern, operation and permission, with their codes on the wire.

use std::fmt;
use std::str::FromStr;

use zooka_types::ErrorCode;

use super::CLUSTER_NAME;

macro_rules! words {
    ($($type:ident, $what:literal { $($name:ident = $code:literal,)* })*) => {$(
        #[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub enum $type {
            $($name = $code,)*
        }

        impl $type {
            pub const EACH: &[$type] = &[$($type::$name),*];

            pub fn code(self) -> i8 {
                self as i8
            }

            pub fn from_code(code: i8) -> Result<$type, String> {
                let found = $type::EACH.iter().copied().find(|each| each.code() == code);
                found.ok_or_else(|| format!("{code} is not the code of {}", $what))
            }

            /// As in znodes and in the log: `TransactionalId`.
            pub fn name(self) -> &'static str {
                match self {
                    $($type::$name => stringify!($name),)*
                }
            }
        }

        /// As in notices and in Kafka's tools: `TRANSACTIONAL_ID`.
        impl fmt::Display for $type {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                shout(self.name(), f)
            }
        }

        /// Reads either spelling, in any case.
        impl FromStr for $type {
            type Err = String;

            fn from_str(text: &str) -> Result<$type, String> {
                let letters = text.trim().replace(['_', '-'], "");
                let mut each = $type::EACH.iter().copied();
                each.find(|each| each.name().eq_ignore_ascii_case(&letters)).ok_or_else(|| {
                    let names = [$(stringify!($name)),*].join(", ");
                    format!("{text:?} is not {}; use one of {names}", $what)
                })
            }
        }
    )*};
}

fn shout(name: &str, f: &mut fmt::Formatter<'_>) -> fmt::Result {
    name.char_indices().try_for_each(|(position, letter)| {
        let gap = if position > 0 && letter.is_ascii_uppercase() { "_" } else { "" };
        write!(f, "{gap}{}", letter.to_ascii_uppercase())
    })
}

words! {
    ResourceType, "a type of resource" {
        Topic = 2,
        Group = 3,
        Cluster = 4,
        TransactionalId = 5,
        DelegationToken = 6,
        User = 7,
    }
    PatternType, "a type of pattern" {
        Literal = 3,
        Prefixed = 4,
    }
    Permission, "a permission" {
        Deny = 2,
        Allow = 3,
    }
    Operation, "an operation" {
        All = 2,
        Read = 3,
        Write = 4,
        Create = 5,
        Delete = 6,
        Alter = 7,
        Describe = 8,
        ClusterAction = 9,
        DescribeConfigs = 10,
        AlterConfigs = 11,
        IdempotentWrite = 12,
        CreateTokens = 13,
        DescribeTokens = 14,
    }
}

impl Operation {
    pub(super) fn covers(self, asked: Operation) -> bool {
        self == asked || self == Operation::All
    }

    /// Whether to be allowed `self` is also to be allowed `asked`. A denial implies nothing.
    pub(super) fn implies(self, asked: Operation) -> bool {
        use Operation::*;
        self.covers(asked)
            || matches!(
                (self, asked),
                (Read | Write | Delete | Alter, Describe) | (AlterConfigs, DescribeConfigs)
            )
    }
}

impl ResourceType {
    /// Those that some request checks on it.
    pub fn operations(self) -> &'static [Operation] {
        use Operation::*;
        match self {
            Self::Topic => {
                &[Read, Write, Create, Delete, Alter, Describe, DescribeConfigs, AlterConfigs]
            }
            Self::Group => &[Read, Delete, Describe],
            Self::Cluster => &[
                Create,
                Alter,
                Describe,
                ClusterAction,
                DescribeConfigs,
                AlterConfigs,
                IdempotentWrite,
            ],
            Self::TransactionalId => &[Write, Describe],
            Self::DelegationToken => &[Describe],
            Self::User => &[CreateTokens, DescribeTokens],
        }
    }

    pub fn refusal(self) -> ErrorCode {
        match self {
            Self::Topic => ErrorCode::TopicAuthorizationFailed,
            Self::Group => ErrorCode::GroupAuthorizationFailed,
            Self::Cluster => ErrorCode::ClusterAuthorizationFailed,
            Self::TransactionalId => ErrorCode::TransactionalIdAuthorizationFailed,
            Self::DelegationToken | Self::User => ErrorCode::DelegationTokenAuthorizationFailed,
        }
    }
}

/// What a request touches.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Resource<'a> {
    Cluster,
    Topic(&'a str),
    Group(&'a str),
    TransactionalId(&'a str),
    DelegationToken(&'a str),
    /// The owner of a token, as `User:alice`.
    User(&'a str),
}

impl<'a> Resource<'a> {
    pub fn parts(self) -> (ResourceType, &'a str) {
        match self {
            Resource::Cluster => (ResourceType::Cluster, CLUSTER_NAME),
            Resource::Topic(name) => (ResourceType::Topic, name),
            Resource::Group(name) => (ResourceType::Group, name),
            Resource::TransactionalId(name) => (ResourceType::TransactionalId, name),
            Resource::DelegationToken(name) => (ResourceType::DelegationToken, name),
            Resource::User(name) => (ResourceType::User, name),
        }
    }
}
