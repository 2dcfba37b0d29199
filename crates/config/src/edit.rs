//! Changes to the dynamic settings of a topic or a broker.

use crate::properties::items;
use crate::setting::{Setting, Valid};
use crate::{BrokerConfig, ConfigError, Kind, Layer, Properties, TopicConfig, refuse, table};

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Edit {
    Set(String),
    /// Sets a secret, which the caller has encrypted.
    SetEncrypted(String),
    Delete,
    /// Adds items to a list, which starts from its default.
    Append(String),
    Subtract(String),
}

/// Whose settings are changed.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Owner {
    Topic,
    Broker(Layer),
}

impl Owner {
    /// What `edits` make of `entries`, if that is sound.
    pub fn edit(
        self,
        broker: &BrokerConfig,
        entries: &Properties,
        edits: &[(String, Edit)],
    ) -> Result<Properties, ConfigError> {
        let mut entries = entries.clone();
        for (name, edit) in edits {
            let setting = self.setting(name);
            let value = match edit {
                Edit::Delete => {
                    entries.remove(name);
                    continue;
                }
                Edit::Set(_) if setting.is_some_and(|row| row.kind == Kind::Password) => refuse!(
                    "{name:?} is a secret, which is stored only encrypted; set it through a \
                     broker that has password.encoder.secret"
                ),
                Edit::Set(value) | Edit::SetEncrypted(value) => value.clone(),
                Edit::Append(given) | Edit::Subtract(given) => {
                    let Some(setting) = setting.filter(|row| row.kind == Kind::List) else {
                        refuse!("{name:?} is not a list; set its whole value");
                    };
                    let old = entries.get(name).map(String::as_str).or(setting.default);
                    edit_list(old.unwrap_or_default(), given, matches!(edit, Edit::Append(_)))
                }
            };
            entries.insert(name.clone(), value);
        }
        match self {
            Owner::Topic => TopicConfig::check(broker, &entries)?,
            Owner::Broker(layer) => broker.check_dynamic(layer, &entries)?,
        }
        self.respell(&mut entries);
        Ok(entries)
    }

    /// Gives each choice its exact letters. zooka reads any, but an Apache Kafka that shares the
    /// znode, now or after a rollback, could not load `ZSTD`.
    pub fn respell(self, entries: &mut Properties) {
        for (name, value) in entries {
            let Some(Valid::OneOf(choices)) = self.setting(name).map(|row| row.valid) else {
                continue;
            };
            if items(value).any(|item| !choices.contains(&item)) {
                let exact = |item| choices.iter().find(|choice| choice.eq_ignore_ascii_case(item));
                let respelt: Vec<_> =
                    items(value).map(|item| *exact(item).unwrap_or(&item)).collect();
                *value = respelt.join(",");
            }
        }
    }

    fn setting(self, name: &str) -> Option<&'static Setting> {
        match self {
            Owner::Topic => table::topic_setting(name),
            Owner::Broker(_) => table::broker_setting(name),
        }
    }
}

fn edit_list(old: &str, given: &str, appends: bool) -> String {
    let mut settled: std::collections::HashSet<_> = Default::default();
    if !appends {
        settled.extend(items(given));
    }
    let kept = items(old).chain(items(given)).filter(|item| settled.insert(item));
    kept.collect::<Vec<_>>().join(",")
}

#[test]
fn lists_start_from_their_default_and_secrets_are_refused() {
    let broker = BrokerConfig::from_properties(Properties::new()).unwrap();
    let edit = |owner: Owner, entries: &Properties, name: &str, edit| {
        owner.edit(&broker, entries, &[(name.to_owned(), edit)])
    };
    let (none, key) = (Properties::new(), "cleanup.policy");
    let both = edit(Owner::Topic, &none, key, Edit::Append("compact,delete".into())).unwrap();
    assert_eq!(both[key], "delete,compact");
    let one = edit(Owner::Topic, &both, key, Edit::Subtract("delete".into())).unwrap();
    assert_eq!(one[key], "compact");
    assert_eq!(edit(Owner::Topic, &one, key, Edit::Delete).unwrap(), none);
    let shouted = edit(Owner::Topic, &none, key, Edit::Set("COMPACT, Delete".into())).unwrap();
    assert_eq!(shouted[key], "compact,delete");
    assert!(edit(Owner::Topic, &none, "retention.ms", Edit::Append("1".into())).is_err());
    let (own, secret) = (Owner::Broker(Layer::PerBroker), "listener.name.x.ssl.key.password");
    assert!(edit(own, &none, secret, Edit::Set("p".into())).is_err());
}
