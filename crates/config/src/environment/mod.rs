//! The environment variables by which the common container images of Kafka and ZooKeeper are set up.

mod broker;
mod keeper;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::path::PathBuf;

pub use keeper::KeeperVariables;

use crate::properties::is_malformed;
use crate::{ConfigError, Properties, refuse};

/// A process's variables, and the file system in which an image would have put its directories.
pub struct Environment {
    /// Trimmed. Compose files and charts leave a variable empty to mean that it is not set.
    variables: BTreeMap<String, String>,
    root: PathBuf,
}

/// What the variables set, and what is to be said about the others.
#[derive(Debug, Default)]
pub(crate) struct Translation {
    pub settings: Properties,
    pub warnings: Vec<String>,
}

impl Environment {
    pub fn of_process() -> Environment {
        let text = |word: std::ffi::OsString| word.to_string_lossy().into_owned();
        let variables = std::env::vars_os().map(|(name, value)| (text(name), text(value)));
        Environment::new(variables, "/".into())
    }

    fn new(variables: impl Iterator<Item = (String, String)>, root: PathBuf) -> Environment {
        let trimmed = variables.map(|(name, value)| (name, value.trim().to_owned()));
        Environment { variables: trimmed.filter(|(_, value)| !value.is_empty()).collect(), root }
    }

    /// Whether a variable may hold a setting. A server that we start ourselves must not inherit it.
    pub fn is_for_settings(name: &str) -> bool {
        name.starts_with("KAFKA_") && !name.ends_with("_OPTS")
    }

    fn get(&self, name: &str) -> Option<&str> {
        self.variables.get(name).map(String::as_str)
    }

    /// The rest of each name that has the prefix. Kubernetes' pointers to services are left out.
    fn after<'a>(&'a self, prefix: &'a str) -> impl Iterator<Item = (&'a str, &'a str)> {
        self.variables.iter().filter_map(move |(name, value)| {
            let is_pointer = value.starts_with("tcp://")
                || name.contains("_SERVICE_HOST")
                || name.contains("_SERVICE_PORT")
                || name.contains("_PORT_") && name.contains("_TCP");
            Some((name.strip_prefix(prefix).filter(|_| !is_pointer)?, value.as_str()))
        })
    }

    /// The path, if an image or a volume has put a directory there.
    fn directory(&self, path: &str) -> Option<String> {
        let path = self.root.join(path);
        path.is_dir().then(|| path.to_string_lossy().into_owned())
    }
}

/// Fails if one of the `settings` comes from a variable that is not UTF-8. Other variables of the
/// process may hold any bytes.
fn check_encoding(settings: &Properties) -> Result<(), ConfigError> {
    match settings.iter().find(|(key, value)| is_malformed(key) || is_malformed(value)) {
        Some((key, _)) => refuse!("the environment variable for {key:?} is not UTF-8; convert it"),
        None => Ok(()),
    }
}

fn is_on(value: &str) -> bool {
    matches!(&*value.to_ascii_lowercase(), "true" | "yes" | "1")
}
