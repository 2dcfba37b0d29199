//! The JVM options in the environment, as Java and the scripts of Kafka and ZooKeeper pass them.

use zooka_config::Properties;
use zooka_config::properties::items;

use crate::{Error, refuse};

/// The JVM parses these itself, with quotes. It applies them before its command line.
const JAVA_VARIABLES: &[&str] = &["JAVA_TOOL_OPTIONS", "JDK_JAVA_OPTIONS"];
/// The same, but it applies this one after its command line.
const JAVA_OVERRIDE_VARIABLE: &str = "_JAVA_OPTIONS";
/// In the order of `kafka-run-class.sh`. The start scripts add `EXTRA_ARGS`.
const KAFKA_VARIABLES: &[&str] = &[
    "KAFKA_HEAP_OPTS",
    "KAFKA_JVM_PERFORMANCE_OPTS",
    "KAFKA_GC_LOG_OPTS",
    "KAFKA_JMX_OPTS",
    "KAFKA_LOG4J_OPTS",
    "KAFKA_OPTS",
    "EXTRA_ARGS",
];
/// In the order of `zkServer.sh`.
const ZOOKEEPER_SERVER_VARIABLES: &[&str] = &["SERVER_JVMFLAGS", "JVMFLAGS"];

/// Options in the order that the JVM applies them: a later one overrides an earlier one.
#[derive(Default)]
pub struct JvmOptions(Vec<String>);

impl JvmOptions {
    /// For a broker or a tool. Kafka's variables override ZooKeeper's.
    pub fn from_environment() -> JvmOptions {
        Self::read_variables(&[&["CLIENT_JVMFLAGS"], ZOOKEEPER_SERVER_VARIABLES, KAFKA_VARIABLES])
    }

    /// For `zooka keeper`. ZooKeeper's variables override Kafka's.
    pub fn from_keeper_environment() -> JvmOptions {
        Self::read_variables(&[KAFKA_VARIABLES, ZOOKEEPER_SERVER_VARIABLES])
    }

    fn read_variables(script_variables: &[&[&str]]) -> JvmOptions {
        // A byte that is not UTF-8 in one option must not hide the others.
        let read =
            |name: &str| std::env::var_os(name).unwrap_or_default().to_string_lossy().into_owned();
        let mut options = Vec::new();
        for name in JAVA_VARIABLES {
            options.extend(split_quoted(&read(name)));
        }
        for name in script_variables.concat() {
            options.extend(JvmOptions::parse(&read(name)).0);
        }
        options.extend(split_quoted(&read(JAVA_OVERRIDE_VARIABLE)));
        JvmOptions(options)
    }

    /// Splits `text` at whitespace, as a script does. Quotes around an option or a value are dropped.
    pub fn parse(text: &str) -> JvmOptions {
        const QUOTES: [char; 2] = ['"', '\''];
        let unquote = |word: &str| match word.trim_matches(QUOTES).split_once('=') {
            Some((name, value)) => format!("{name}={}", value.trim_matches(QUOTES)),
            None => word.trim_matches(QUOTES).to_owned(),
        };
        JvmOptions(text.split_whitespace().map(unquote).collect())
    }

    /// The system properties that the `-Dname=value` options set.
    pub fn to_properties(&self) -> Properties {
        let definitions = self.0.iter().filter_map(|option| option.strip_prefix("-D"));
        let pairs = definitions.map(|text| text.split_once('=').unwrap_or((text, "")));
        pairs.map(|(name, value)| (name.to_owned(), value.to_owned())).collect()
    }

    /// Fails for an option that restricts access in Java, and that zooka cannot honour.
    pub fn check_supported(&self) -> Result<(), Error> {
        let is_options_file =
            |option: &&String| option.starts_with('@') || option.starts_with("-XX:VMOptionsFile=");
        if let Some(option) = self.0.iter().find(is_options_file) {
            refuse!(
                "zooka does not read the JVM options file {option:?}, which may restrict access; \
                 put its -D options in the variable itself"
            );
        }
        // Java does not start with such an option, and ignoring it could leave access open.
        let is_mistyped = |option: &String| {
            option.starts_with([
                '\u{201c}', '\u{201d}', '\u{2018}', '\u{2019}', '\u{2013}', '\u{2014}',
            ])
        };
        if self.0.iter().any(is_mistyped) {
            refuse!("a JVM option starts with a curly quote or a long dash; use \" and - instead");
        }
        for (name, value) in self.to_properties() {
            if let Some(reason) = get_unsupported_reason(&name, &value) {
                refuse!(
                    "zooka cannot honour -D{name}={value}: {reason}; remove the option to start"
                );
            }
        }
        Ok(())
    }
}

fn get_unsupported_reason(name: &str, value: &str) -> Option<&'static str> {
    match name {
        "com.sun.net.ssl.checkRevocation" if !value.eq_ignore_ascii_case("false") => {
            Some("it does not check whether a certificate is revoked")
        }
        "java.security.manager" if !matches!(value, "allow" | "disallow") => {
            Some("it has no security manager")
        }
        _ if value.is_empty() => None,
        "java.security.properties" => {
            Some("it does not read Java's security properties, such as ocsp.enable")
        }
        "jdk.tls.server.protocols" | "jdk.tls.client.protocols"
            if !items(value).any(|protocol| protocol == "TLSv1.2") =>
        {
            Some(
                "only ssl.enabled.protocols, or ZooKeeper's ssl.enabledProtocols, disables TLSv1.2",
            )
        }
        "jdk.tls.server.cipherSuites" | "jdk.tls.client.cipherSuites" => {
            Some("only ssl.cipher.suites, or ZooKeeper's ssl.ciphersuites, restricts cipher suites")
        }
        "jdk.tls.namedGroups"
        | "jdk.tls.server.SignatureSchemes"
        | "jdk.tls.client.SignatureSchemes" => {
            Some("its key exchange groups and signature schemes are fixed")
        }
        _ => None,
    }
}

/// Splits `text` at whitespace outside quotes, and removes the quotes.
fn split_quoted(text: &str) -> Vec<String> {
    let (mut options, mut current, mut open_quote) = (Vec::new(), String::new(), None);
    for character in text.chars() {
        match (open_quote, character) {
            (None, '"' | '\'') => open_quote = Some(character),
            (None, _) if character.is_whitespace() => options.push(std::mem::take(&mut current)),
            (Some(quote), _) if character == quote => open_quote = None,
            _ => current.push(character),
        }
    }
    options.push(current);
    options.retain(|option| !option.is_empty());
    options
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn javas_own_variables_keep_quoted_whitespace() {
        assert_eq!(split_quoted(r#" -Da="CN=x y"  '-Db=c d' "#), ["-Da=CN=x y", "-Db=c d"]);
    }

    #[test]
    fn only_options_that_restrict_access_are_rejected() {
        for (options, is_supported) in [
            ("-Dcom.sun.net.ssl.checkRevocation=TRUE", false),
            ("\"-Dcom.sun.net.ssl.checkRevocation=true\"", false),
            (
                "-Dcom.sun.net.ssl.checkRevocation=true -Dcom.sun.net.ssl.checkRevocation=false",
                true,
            ),
            ("-Djava.security.manager", false),
            ("-Djava.security.manager=allow", true),
            ("-Djava.security.properties==/etc/java.security", false),
            ("-Djdk.tls.server.protocols=TLSv1.3", false),
            ("-Djdk.tls.client.protocols=TLSv1.2,TLSv1.3", true),
            ("-Djdk.tls.server.cipherSuites=TLS_AES_256_GCM_SHA384", false),
            ("-Djdk.tls.namedGroups=secp384r1", false),
            ("\u{201c}-Dzookeeper.skipACL=no\u{201d}", false),
            ("@/etc/kafka/jvm.options", false),
            ("-name kafkaServer -loggc -Xmx1g -Djdk.tls.ephemeralDHKeySize=2048", true),
        ] {
            assert_eq!(
                JvmOptions::parse(options).check_supported().is_ok(),
                is_supported,
                "{options}"
            );
        }
    }
}
