//! ZooKeeper's connection string.

use std::fmt;
use std::str::FromStr;

use zooka_types::HostPort;

use crate::properties::items;
use crate::{ConfigError, refuse};

/// `host:port,host:port/chroot`. A host with no port has 2181.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ZooKeeperConnect {
    /// Never empty.
    pub hosts: Vec<HostPort>,
    /// Starts with a slash and does not end with one.
    pub chroot: Option<String>,
}

impl FromStr for ZooKeeperConnect {
    type Err = ConfigError;

    fn from_str(text: &str) -> Result<ZooKeeperConnect, ConfigError> {
        let (hosts, path) = text.trim().split_once('/').unwrap_or((text, ""));
        let path = path.trim_end_matches('/');
        let host = |item: &str| {
            let address = item.parse().or_else(|_| format!("{item}:2181").parse()).ok();
            address.filter(|address: &HostPort| {
                !address.host.is_empty()
                    && (item.starts_with('[') || address.host.matches(':').count() != 1)
            })
        };
        let hosts: Vec<_> = items(hosts).map(host).collect::<Option<_>>().unwrap_or_default();
        let is_illegal = |name: &str| {
            matches!(name, "" | "." | "..") || name.contains(|c: char| c == ',' || c.is_control())
        };
        if hosts.is_empty() || (!path.is_empty() && path.split('/').any(is_illegal)) {
            refuse!(
                "{text:?} is not a ZooKeeper address; write host:port,host:port, with any /chroot \
                 once at the end"
            );
        }
        Ok(ZooKeeperConnect { hosts, chroot: (!path.is_empty()).then(|| format!("/{path}")) })
    }
}

impl fmt::Display for ZooKeeperConnect {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let hosts: Vec<_> = self.hosts.iter().map(HostPort::to_string).collect();
        write!(f, "{}{}", hosts.join(","), self.chroot.as_deref().unwrap_or_default())
    }
}
