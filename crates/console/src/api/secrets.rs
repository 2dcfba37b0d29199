//! Takes credentials out of znodes. Where Kafka keeps them, only what is known to be safe stays.

use serde_json::Value;
use zooka_znodes::ParseError;

const HIDDEN: &str = "(hidden)";

/// In other programs' JSON, a field is hidden if its name has one of these.
const TELLING_WORDS: [&str; 8] =
    ["password", "passwd", "secret", "token", "credential", "jaas", "scram", "private"];

const QUOTAS: [&str; 4] =
    ["producer_byte_rate", "consumer_byte_rate", "request_percentage", "controller_mutation_rate"];

/// Says of a setting's name whether its value may be shown.
type IsSafe = fn(&str) -> bool;

/// For a path at which Kafka keeps credentials, below any chroot.
fn vault(path: &str) -> Option<IsSafe> {
    if path.contains("/delegation_token/") {
        Some(|_| false)
    } else if path.contains("/config/users/") {
        Some(|name| QUOTAS.contains(&name))
    } else if path.contains("/config/brokers/") {
        Some(|name| !zooka_config::is_sensitive(name))
    } else {
        None
    }
}

/// The data to show in place of `data`, if that holds anything to hide.
pub fn hide(path: &str, data: &[u8]) -> Option<Vec<u8>> {
    let original = serde_json::from_slice::<Value>(data).ok();
    let mut shown = original.clone();
    match (vault(path), &mut shown) {
        _ if data.is_empty() => return None,
        (Some(is_safe), Some(Value::Object(fields))) => {
            for (name, value) in fields {
                match (name.as_str(), value) {
                    ("version", Value::Number(_)) => {}
                    ("config", Value::Object(settings)) => {
                        let unsafe_ones = settings.iter_mut().filter(|(name, _)| !is_safe(name));
                        unsafe_ones.for_each(|(_, value)| *value = HIDDEN.into());
                    }
                    (_, value) => *value = HIDDEN.into(),
                }
            }
        }
        (Some(_), _) => return Some(HIDDEN.into()),
        (None, Some(value)) => hide_telling_fields(value),
        (None, None) => {
            let is_secret = is_telling(path) || is_telling(&String::from_utf8_lossy(data));
            return is_secret.then(|| HIDDEN.into());
        }
    }
    shown.filter(|shown| Some(shown) != original.as_ref()).map(|shown| shown.to_string().into())
}

/// A parser's complaint may quote the data.
pub fn hide_in_error(error: &mut ParseError) {
    if vault(&error.path).is_some() {
        error.cause = "it is not in Kafka's format".into();
    }
}

fn is_telling(text: &str) -> bool {
    let text = text.to_ascii_lowercase();
    TELLING_WORDS.iter().any(|word| text.contains(word))
}

/// The parser has bounded the depth.
fn hide_telling_fields(value: &mut Value) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(hide_telling_fields),
        Value::Object(fields) => {
            for (name, value) in fields {
                // A listener may be called SCRAM, and this map says only what each one speaks.
                if name == "listener_security_protocol_map" {
                    continue;
                }
                if is_telling(name) { *value = HIDDEN.into() } else { hide_telling_fields(value) }
            }
        }
        _ => {}
    }
}

#[test]
fn credentials_are_hidden_and_the_rest_is_left() {
    let config = |name| format!(r#"{{"version":1,"config":{{"{name}":"xyzzy"}}}}"#);
    for (path, data, is_hidden) in [
        ("/config/users/a", config("SCRAM-SHA-256"), true),
        ("/config/users/a", config("producer_byte_rate"), false),
        ("/config/users/a", r#"{"config":{"SCRAM-SHA-256":"xyzzy"#.into(), true),
        ("/config/users/a", r#"{"config":"xyzzy"}"#.into(), true),
        ("/k/config/brokers/1", config("listener.name.x.ssl.keystore.key"), true),
        ("/config/brokers/1", config("a.plugin.s.own"), true),
        ("/config/brokers/<default>", config("log.retention.ms"), false),
        ("/delegation_token/tokens/t", r#"{"version":3,"tokenId":"xyzzy"}"#.into(), true),
        ("/config/topics/passwords", config("retention.ms"), false),
        ("/app", r#"[{"db":{"Password":"xyzzy"}}]"#.into(), true),
        ("/app", "db.password=xyzzy".into(), true),
        ("/app/secret", "xyzzy".into(), true),
        ("/app", "xyzzy".into(), false),
    ] {
        let shown = hide(path, data.as_bytes()).map(|shown| String::from_utf8(shown).unwrap());
        assert_eq!(shown.is_some(), is_hidden, "{path} {data}");
        assert!(shown.is_none_or(|shown| !shown.contains("xyzzy")), "{path} {data}");
    }
}
