//! Kafka's config providers, which replace `${provider:path:key}` in a value.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use regex_lite::Regex;

use crate::properties::{self, Properties, items};
use crate::{ConfigError, is_secret, keys, refuse};

/// The Java system property that lists the allowed provider classes.
pub const ALLOWED_CLASSES_PROPERTY: &str = "org.apache.kafka.automatic.config.providers";
const PACKAGE: &str = "org.apache.kafka.common.config.provider.";
const MAX_SECRET_MIB: u64 = 1;
/// Redacting a shorter value would replace unrelated parts of a message.
const MIN_REDACTED_BYTES: usize = 4;

/// Kafka's syntax. The groups are the provider, the optional path and the key.
static REFERENCE: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"\$\{([^}]*?):(?:([^}]*?):)?([^}]*?)\}").expect("the pattern is valid")
});

/// Reads a client's properties file, and resolves its references.
pub fn read_properties(path: &Path) -> Result<Properties, ConfigError> {
    let mut settings = properties::read(path)?;
    resolve_all(&mut settings).map_err(|error| ConfigError(format!("{path:?}, {error}")))?;
    settings.retain(|name, _| !is_declaration(name));
    Ok(settings)
}

/// Resolves every reference in `settings`, by the providers that `settings` declares.
pub(crate) fn resolve_all(settings: &mut Properties) -> Result<Substitutions, ConfigError> {
    let (providers, mut substitutions) = (Providers::new(settings)?, Substitutions::default());
    for (name, text) in settings {
        *text = providers.resolve(name, text, &mut substitutions)?;
    }
    Ok(substitutions)
}

/// Whether `name` is `config.providers`, or the class or a parameter of one provider.
pub(crate) fn is_declaration(name: &str) -> bool {
    let suffix = name.strip_prefix(keys::CONFIG_PROVIDERS.name());
    suffix.is_some_and(|suffix| suffix.is_empty() || suffix.starts_with('.'))
}

/// Fails if `settings` declares a provider whose class is not in `allowed_classes`.
pub(crate) fn check_classes(
    settings: &Properties,
    allowed_classes: &str,
) -> Result<(), ConfigError> {
    let mut classes =
        settings.iter().filter(|(key, _)| is_declaration(key) && key.ends_with(".class"));
    match classes.find(|(_, class)| !items(allowed_classes).any(|allowed| allowed == *class)) {
        Some((key, class)) => {
            refuse!("{key}={class:?} is not listed in -D{ALLOWED_CLASSES_PROPERTY}")
        }
        None => Ok(()),
    }
}

pub(crate) fn has_reference(text: &str) -> bool {
    text.contains("${") && REFERENCE.is_match(text)
}

/// What the providers replaced in one set of settings.
#[derive(Clone, Default)]
pub(crate) struct Substitutions {
    /// The text as it was written, for each key that had a reference.
    pub unresolved: Properties,
    /// Each resolved value, with its reference.
    references: BTreeMap<String, String>,
}

impl Substitutions {
    /// Replaces each resolved value in `message` by its reference.
    pub fn redact(&self, message: &str) -> String {
        let mut message = message.to_owned();
        // In reverse order a value comes before its prefixes.
        for (value, reference) in self.references.iter().rev() {
            if value.len() >= MIN_REDACTED_BYTES {
                let quoted = format!("{value:?}");
                let escaped = &quoted[1..quoted.len() - 1];
                message = message.replace(value, reference).replace(escaped, reference);
            }
        }
        message
    }
}

enum Provider {
    Environment { allowlist: Option<Regex> },
    File(AllowedPaths),
    Directory(AllowedPaths),
}

/// By name.
#[derive(Default)]
pub(crate) struct Providers(BTreeMap<String, Provider>);

impl Providers {
    pub fn new(settings: &Properties) -> Result<Providers, ConfigError> {
        let names = settings.get(keys::CONFIG_PROVIDERS.name()).map_or("", String::as_str);
        let providers =
            items(names).map(|name| Ok((name.to_owned(), Provider::new(name, settings)?)));
        providers.collect::<Result<_, _>>().map(Providers)
    }

    /// Returns the value of the setting `name`. A resolved value is not searched for references.
    pub fn resolve(
        &self,
        name: &str,
        text: &str,
        substitutions: &mut Substitutions,
    ) -> Result<String, ConfigError> {
        if is_declaration(name) || !has_reference(text) {
            return Ok(text.to_owned());
        }
        let (mut resolved, mut copied_end) = (String::new(), 0);
        for captures in REFERENCE.captures_iter(text) {
            let Some(reference) = captures.get(0) else { continue };
            let provider = match self.0.get(&captures[1]) {
                Some(provider) => provider,
                // The error quotes nothing, since the text may be a literal password.
                None if is_secret(name) => refuse!(
                    "{name} has a ${{provider:key}} reference to an undeclared provider; list the \
                     provider in config.providers, and set config.providers.NAME.class"
                ),
                None => continue,
            };
            let path = captures.get(2).map_or("", |path| path.as_str());
            let value = provider.get_value(path, &captures[3]).map_err(|cause| {
                ConfigError(format!("{name}: cannot resolve {:?}: {cause}", reference.as_str()))
            })?;
            resolved.extend([&text[copied_end..reference.start()], &value]);
            copied_end = reference.end();
            substitutions.references.insert(value.trim().to_owned(), reference.as_str().to_owned());
            substitutions.unresolved.insert(name.to_owned(), text.to_owned());
        }
        Ok((resolved + &text[copied_end..]).trim().to_owned())
    }
}

impl Provider {
    fn new(name: &str, settings: &Properties) -> Result<Provider, ConfigError> {
        let prefix = format!("{}.{name}.", keys::CONFIG_PROVIDERS.name());
        let Some(class) = settings.get(&format!("{prefix}class")) else {
            refuse!("config.providers lists {name:?}, which has no class; set {prefix}class");
        };
        // A misspelled parameter would leave the provider unrestricted.
        let get_parameter = |parameter: &str| {
            let key = format!("{prefix}param.{parameter}");
            let mut given = settings.keys().filter(|it| it.starts_with(&format!("{prefix}param")));
            match given.find(|other| **other != key) {
                Some(other) => refuse!("{other:?} is not a parameter; the only one is {key}"),
                None => Ok((settings.get(&key).map(String::as_str), key)),
            }
        };
        let parse_allowed_paths = || {
            let (list, key) = get_parameter("allowed.paths")?;
            AllowedPaths::new(list.unwrap_or_default(), &key)
        };
        match class.strip_prefix(PACKAGE) {
            Some("EnvVarConfigProvider") => {
                let (pattern, key) = get_parameter("allowlist.pattern")?;
                let allowlist = pattern.map(|pattern| Regex::new(&format!("^(?:{pattern})$")));
                match allowlist.transpose() {
                    Ok(allowlist) => Ok(Provider::Environment { allowlist }),
                    Err(error) => refuse!("{key} is not a regular expression: {error}"),
                }
            }
            Some("FileConfigProvider") => parse_allowed_paths().map(Provider::File),
            Some("DirectoryConfigProvider") => parse_allowed_paths().map(Provider::Directory),
            _ => refuse!(
                "{prefix}class={class:?} is a Java plug-in, which zooka cannot run; use \
                 EnvVarConfigProvider, FileConfigProvider or DirectoryConfigProvider of the \
                 package {}",
                PACKAGE.trim_end_matches('.')
            ),
        }
    }

    fn get_value(&self, path: &str, key: &str) -> Result<String, ConfigError> {
        match self {
            Provider::Environment { .. } if !path.is_empty() => {
                refuse!("an environment variable has no path; write ${{provider:NAME}}")
            }
            Provider::Environment { allowlist: Some(allowlist) } if !allowlist.is_match(key) => {
                refuse!("the variable does not match the provider's allowlist.pattern")
            }
            Provider::Environment { .. } => match std::env::var(key) {
                Ok(value) => Ok(value),
                Err(std::env::VarError::NotPresent) => refuse!("the variable is not set"),
                Err(std::env::VarError::NotUnicode(_)) => refuse!("the variable is not UTF-8"),
            },
            _ if path.is_empty() => refuse!("it has no path; write ${{provider:PATH:KEY}}"),
            Provider::File(allowed_paths) => {
                let value = properties::read(&allowed_paths.check(path.as_ref())?)?.remove(key);
                value.ok_or_else(|| ConfigError(format!("the file has no key {key:?}")))
            }
            Provider::Directory(_) if key.contains('/') => {
                refuse!("{key:?} is not the name of a file directly in the directory")
            }
            Provider::Directory(allowed_paths) => {
                let file = allowed_paths.check(&Path::new(path).join(key))?;
                properties::read_text(&file, MAX_SECRET_MIB)
            }
        }
    }
}

/// Canonical paths. An empty list allows every path.
struct AllowedPaths(Vec<PathBuf>);

impl AllowedPaths {
    fn new(list: &str, key: &str) -> Result<AllowedPaths, ConfigError> {
        let paths = items(list).map(Path::new).map(|path| match path.canonicalize() {
            _ if path.is_relative() => refuse!("{key} has {path:?}; give an absolute path"),
            Ok(canonical) => Ok(canonical),
            Err(error) => refuse!("{key} has {path:?}: {error}; name a path that exists"),
        });
        paths.collect::<Result<_, _>>().map(AllowedPaths)
    }

    /// Returns the path to open. Neither `..` nor a symbolic link leads out of an allowed path.
    fn check(&self, path: &Path) -> Result<PathBuf, ConfigError> {
        if self.0.is_empty() {
            return Ok(path.to_owned());
        }
        match path.canonicalize() {
            Ok(canonical) if self.0.iter().any(|it| canonical.starts_with(it)) => Ok(canonical),
            _ => refuse!("{path:?} does not exist within the provider's allowed.paths"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{BrokerConfig, Layer};

    fn declare_provider(class: &str, parameter: &str) -> Properties {
        let text = format!(
            "config.providers=p\nconfig.providers.p.class={PACKAGE}{class}ConfigProvider\n{}",
            if parameter.is_empty() {
                String::new()
            } else {
                format!("config.providers.p.param.{parameter}")
            }
        );
        properties::parse(&text).unwrap()
    }

    fn resolve_password(mut settings: Properties, text: &str) -> Result<String, String> {
        settings.insert("ssl.key.password".into(), text.into());
        resolve_all(&mut settings).map_err(|error| error.to_string())?;
        Ok(settings["ssl.key.password"].clone())
    }

    #[test]
    fn the_allowlist_must_match_the_whole_variable_name() {
        let resolve = |pattern| {
            let settings = declare_provider("EnvVar", pattern);
            resolve_password(settings, "<${p:CARGO_PKG_NAME}>")
        };
        assert_eq!(resolve("allowlist.pattern=X|CARGO_.*").unwrap(), "<zooka-config>");
        assert!(resolve("allowlist.pattern=CARGO|X").unwrap_err().contains("allowlist.pattern"));
        assert!(resolve("allowlist.patern=.*").unwrap_err().contains("is not a parameter"));
    }

    #[test]
    fn no_path_leads_out_of_the_allowed_paths() {
        let root = tempfile::tempdir().unwrap();
        let (inside, outside) = (root.path().join("a"), root.path().join("ab"));
        for directory in [&inside, &outside] {
            std::fs::create_dir(directory).unwrap();
            std::fs::write(directory.join("f"), "k=${p:not:resolved}\n").unwrap();
        }
        std::os::unix::fs::symlink(outside.join("f"), inside.join("link")).unwrap();
        let resolve = |class, suffix: &str| {
            let settings = declare_provider(class, &format!("allowed.paths={}", inside.display()));
            resolve_password(settings, &format!("${{p:{}{suffix}}}", inside.display()))
        };
        assert_eq!(resolve("File", "/f:k").unwrap(), "${p:not:resolved}");
        assert_eq!(resolve("Directory", ":f").unwrap(), "k=${p:not:resolved}");
        for (class, suffix) in
            [("File", "b/f:k"), ("File", "/../ab/f:k"), ("File", "/link:k"), ("Directory", "b:f")]
        {
            assert!(resolve(class, suffix).unwrap_err().contains("allowed.paths"), "{suffix}");
        }
        assert!(resolve("Directory", ":../ab/f").unwrap_err().contains("directly in"));
        assert!(resolve("File", "/f:other").unwrap_err().contains("has no key"));
    }

    #[test]
    fn a_dynamic_layer_declares_providers_only_if_their_classes_are_allowed_and_the_file_has_none()
    {
        let mut dynamic = declare_provider("EnvVar", "");
        dynamic.insert("ssl.provider".into(), "${p:CARGO_PKG_NAME}".into());
        let unrestricted = BrokerConfig::from_properties(Properties::new()).unwrap();
        let unresolved = unrestricted.with_dynamic(Layer::PerBroker, &dynamic);
        assert_eq!(unresolved.given()["ssl.provider"], "${p:CARGO_PKG_NAME}");
        let class = format!("{PACKAGE}EnvVarConfigProvider");
        let allowing = unrestricted.clone().with_allowed_providers(Some(class)).unwrap();
        let resolved = allowing.with_dynamic(Layer::PerBroker, &dynamic);
        assert_eq!(resolved.given()["ssl.provider"], "zooka-config");
        let disabled = unrestricted.with_allowed_providers(Some("none".into())).unwrap();
        assert!(disabled.check_dynamic(Layer::PerBroker, &dynamic).is_err());
        let file = declare_provider("EnvVar", "allowlist.pattern=OTHER");
        let restricted = BrokerConfig::from_properties(file).unwrap();
        assert!(restricted.check_dynamic(Layer::PerBroker, &dynamic).is_err());
    }

    #[test]
    fn errors_show_the_reference_and_not_its_value() {
        for key in ["broker.id", "listeners"] {
            let mut settings = declare_provider("EnvVar", "");
            settings.insert(key.into(), "${p:CARGO_PKG_NAME}".into());
            let error = BrokerConfig::from_properties(settings).unwrap_err().to_string();
            assert!(
                error.contains("${p:CARGO_PKG_NAME}") && !error.contains("zooka-config"),
                "{error}"
            );
        }
    }
}
