//! The two dynamic layers of a broker's settings, and what is unknown when their znodes are
//! unreadable.

use std::collections::BTreeMap;

use crate::broker::{Layers, Values, warning};
use crate::providers::{self, Providers, Substitutions};
use crate::setting::{Scope, Support};
use crate::value::Value;
use crate::{BrokerConfig, ConfigError, Properties, keys, refuse, table};

/// Settings that are changed on a running cluster. A broker's own beat the cluster's.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Layer {
    PerBroker,
    ClusterWide,
}

/// An entry that is unreadable keeps its last valid value in `entries`, if it had one.
#[derive(Clone, Default)]
pub(crate) struct DynamicLayer {
    pub entries: Properties,
    pub substitutions: Substitutions,
    /// Why the whole layer is unreadable.
    error: Option<ConfigError>,
    /// The keys whose values are unreadable.
    pub entry_errors: BTreeMap<String, ConfigError>,
}

impl Layers {
    /// Whether a dynamic layer may hold a value for `name` that we do not know.
    pub fn is_unreadable(&self, name: &str) -> bool {
        let is_dynamic =
            || table::broker_setting(name).is_some_and(|it| it.scope > Scope::ReadOnly);
        [&self.per_broker, &self.cluster_wide].iter().any(|layer| {
            layer.entry_errors.contains_key(name) || layer.error.is_some() && is_dynamic()
        })
    }

    /// Gives each unreadable key that protects data the value that risks none. The defaults of
    /// topic keys get theirs in `TopicConfig`.
    pub fn apply_fail_safe_values(&self, values: &mut Values) {
        let mut set_if_unreadable = |name, index: usize, value| {
            if self.is_unreadable(name) {
                values.0[index] = value;
            }
        };
        let key = keys::UNCLEAN_LEADER_ELECTION_ENABLE;
        set_if_unreadable(key.name(), key.index, Value::Flag(false));
        let key = keys::TRANSACTION_PARTITION_VERIFICATION_ENABLE;
        set_if_unreadable(key.name(), key.index, Value::Flag(true));
        let key = keys::PRODUCER_ID_EXPIRATION_MS;
        set_if_unreadable(key.name(), key.index, Value::Number(i32::MAX.into()));
    }

    fn get_layer(&self, layer: Layer) -> &DynamicLayer {
        match layer {
            Layer::PerBroker => &self.per_broker,
            Layer::ClusterWide => &self.cluster_wide,
        }
    }
}

impl BrokerConfig {
    /// Replaces one dynamic layer. Anyone may have written the znode: a key that the layer cannot
    /// hold is left out with a warning, and one with an invalid value becomes unreadable.
    pub fn with_dynamic(&self, layer: Layer, entries: &Properties) -> BrokerConfig {
        self.with_partial_dynamic(layer, entries, &[])
    }

    /// The same, where the layer also has `undecrypted_keys`, whose values are unknown.
    pub fn with_partial_dynamic(
        &self,
        layer: Layer,
        entries: &Properties,
        undecrypted_keys: &[String],
    ) -> BrokerConfig {
        let mut warnings = Vec::new();
        let mut in_scope = entries.clone();
        in_scope.retain(|name, _| {
            let checked = check_scope(layer, name);
            warnings
                .extend(checked.as_ref().map_or_else(|e| Some(e.to_string()), |()| warning(name)));
            checked.is_ok()
        });
        let config = self.parse_layer(&in_scope).and_then(|mut parsed| {
            parsed.entry_errors.retain(|name, _| {
                table::broker_setting(name).is_some_and(|it| table::support(it) != Support::Ignored)
            });
            for name in undecrypted_keys.iter().filter(|name| check_scope(layer, name).is_ok()) {
                let error = format!("{name} cannot be decrypted; check password.encoder.secret");
                parsed.entry_errors.insert(name.clone(), ConfigError(error));
            }
            let previous = self.layers.get_layer(layer);
            for name in parsed.entry_errors.keys() {
                if let Some(text) = previous.entries.get(name) {
                    parsed.entries.insert(name.clone(), text.clone());
                }
            }
            self.replace_layer(layer, parsed)
        });
        let mut config = config.unwrap_or_else(|error| self.with_unreadable_layer(layer, error));
        config.warnings = warnings;
        config
    }

    /// Marks a whole layer as unreadable. It keeps its last valid entries.
    pub fn with_unreadable_layer(&self, layer: Layer, cause: impl ToString) -> BrokerConfig {
        let mut config = self.clone();
        config.warnings.clear();
        config.layers.get_layer_mut(layer).error = Some(ConfigError(cause.to_string()));
        config.layers.apply_fail_safe_values(&mut config.values);
        config
    }

    /// Why the layer, or an entry of it, is unreadable.
    pub fn get_layer_error(&self, layer: Layer) -> Option<&ConfigError> {
        let layer = self.layers.get_layer(layer);
        layer.error.as_ref().or(layer.entry_errors.values().next())
    }

    /// Fails if a whole layer is unreadable, so that any dynamic key may have another value.
    pub fn check_layers_readable(&self) -> Result<(), ConfigError> {
        let Layers { per_broker, cluster_wide, .. } = &self.layers;
        per_broker.error.clone().or(cluster_wide.error.clone()).map_or(Ok(()), Err)
    }

    /// Fails if the TLS or SASL settings of a listener may differ from those that we know.
    pub fn check_listener_security_readable(&self) -> Result<(), ConfigError> {
        let layer = &self.layers.per_broker;
        let mut errors = layer.entry_errors.iter().filter(|(name, _)| {
            table::broker_setting(name).is_some_and(|setting| setting.scope == Scope::PerBroker)
                && ["ssl.", "sasl.", "principal."].iter().any(|part| name.contains(part))
        });
        layer.error.as_ref().or(errors.next().map(|(_, error)| error)).cloned().map_or(Ok(()), Err)
    }

    /// Whether `with_dynamic` would apply every entry.
    pub fn check_dynamic(&self, layer: Layer, entries: &Properties) -> Result<(), ConfigError> {
        entries.keys().try_for_each(|name| check_scope(layer, name))?;
        let parsed = self.parse_layer(entries)?;
        match parsed.entry_errors.values().next() {
            Some(error) => Err(error.clone()),
            None => self.replace_layer(layer, parsed).map(drop),
        }
    }

    /// Restricts the config providers of every layer to a list of `classes`.
    pub fn with_allowed_providers(
        mut self,
        classes: Option<String>,
    ) -> Result<BrokerConfig, ConfigError> {
        classes
            .iter()
            .try_for_each(|classes| providers::check_classes(&self.layers.file, classes))?;
        self.layers.allowed_provider_classes = classes;
        Ok(self)
    }

    /// Replaces each value from a config provider in `message` by its reference.
    pub fn redact(&self, message: impl ToString) -> String {
        self.layers.redact(message.to_string())
    }

    fn parse_layer(&self, entries: &Properties) -> Result<DynamicLayer, ConfigError> {
        if let Some(classes) = &self.layers.allowed_provider_classes {
            providers::check_classes(entries, classes)?;
        }
        // A provider that a request declares reads any file or variable of the broker's host.
        let may_declare = self.layers.allowed_provider_classes.is_some()
            && !self.layers.file.contains_key(keys::CONFIG_PROVIDERS.name());
        let providers = Providers::new(if may_declare { entries } else { &self.layers.file })?;
        let mut layer = DynamicLayer::default();
        for (name, text) in entries {
            match resolve_and_check(&providers, name, text, &mut layer.substitutions) {
                Ok(value) => drop(layer.entries.insert(name.clone(), value)),
                Err(error) => drop(layer.entry_errors.insert(name.clone(), error)),
            }
        }
        Ok(layer)
    }

    fn replace_layer(&self, layer: Layer, new: DynamicLayer) -> Result<BrokerConfig, ConfigError> {
        let mut layers = self.layers.clone();
        *layers.get_layer_mut(layer) = new;
        BrokerConfig::build(layers)
    }
}

/// Returns the value of the broker key `name`. The error never quotes a resolved value.
fn resolve_and_check(
    providers: &Providers,
    name: &str,
    text: &str,
    substitutions: &mut Substitutions,
) -> Result<String, ConfigError> {
    let value = providers.resolve(name, text, substitutions)?;
    let Some(setting) = table::broker_setting(name) else { return Ok(value) };
    match setting.parse(&value) {
        Ok(_) => Ok(value),
        Err(error) if value == text => Err(error),
        Err(_) => Err(setting.to_resolved_value_error(text)),
    }
}

/// Unknown keys pass, as in Kafka, where they may belong to a plug-in.
fn check_scope(layer: Layer, name: &str) -> Result<(), ConfigError> {
    let setting = table::broker_setting(name).filter(|_| name != keys::CONFIG_PROVIDERS.name());
    let Some(setting) = setting else { return Ok(()) };
    match (if setting.read_at_start { Scope::ReadOnly } else { setting.scope }, layer) {
        (Scope::ReadOnly, _) => {
            refuse!("{name:?} cannot change while a broker runs; set it in the file and restart")
        }
        (Scope::PerBroker, Layer::ClusterWide) => {
            refuse!("{name:?} cannot be set for the whole cluster; set it for each broker")
        }
        _ if ["ssl.keystore.", "ssl.key.", "ssl.truststore."]
            .iter()
            .any(|it| name.starts_with(it)) =>
        {
            refuse!("{name:?} changes for one listener at a time; write listener.name.NAME.{name}")
        }
        _ => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::properties::parse;
    use crate::{TopicConfig, topic_keys};

    fn build_broker(file: &str) -> BrokerConfig {
        BrokerConfig::from_properties(parse(file).unwrap()).unwrap()
    }

    #[test]
    fn an_unreadable_layer_allows_no_unclean_election_until_it_is_corrected() {
        let file = build_broker("unclean.leader.election.enable=true");
        let invalid = parse("unclean.leader.election.enable=fals").unwrap();
        for unreadable in [
            file.with_unreadable_layer(Layer::ClusterWide, "truncated"),
            file.with_dynamic(Layer::ClusterWide, &invalid),
            file.with_dynamic(Layer::ClusterWide, &parse("log.retention.ms=0").unwrap()),
        ] {
            let other_layer_set = unreadable.with_dynamic(Layer::PerBroker, &Properties::new());
            assert!(!other_layer_set.get(keys::UNCLEAN_LEADER_ELECTION_ENABLE));
            let corrected = unreadable.with_dynamic(Layer::ClusterWide, &Properties::new());
            assert!(corrected.get(keys::UNCLEAN_LEADER_ELECTION_ENABLE));
        }
    }

    #[test]
    fn an_invalid_override_affects_only_what_depends_on_it() {
        let broker = build_broker("log.cleanup.policy=compact,delete");
        for (overrides, expected) in [
            ("segment.ms=soon", (true, true, 1)),
            ("retention.bytes=1G", (false, true, 1)),
            ("retention.mr=-1", (false, true, 1)),
            ("plugin.setting=1", (true, true, 1)),
            ("delete.retention.ms=1d", (true, false, 1)),
            ("min.compaction.lag.ms=-5", (true, false, 1)),
            ("cleanup.policy=compcat", (false, false, 1)),
            ("min.insync.replicas=two", (true, true, i32::MAX)),
        ] {
            let topic = TopicConfig::new(&broker, &parse(overrides).unwrap());
            let min_isr = topic.get(topic_keys::MIN_INSYNC_REPLICAS);
            let actual = (topic.allows_deletion(), !topic.is_compaction_suspended(), min_isr);
            assert_eq!(actual, expected, "{overrides}");
        }
    }

    #[test]
    fn an_unreadable_topic_syncs_and_keeps_its_last_limits() {
        let last_overrides = parse("max.message.bytes=77\nflush.messages=9").unwrap();
        let topic = TopicConfig::unreadable(&build_broker(""), &last_overrides);
        assert_eq!(topic.get(topic_keys::MAX_MESSAGE_BYTES), 77);
        assert_eq!(topic.get(topic_keys::FLUSH_MESSAGES), 1);
    }

    #[test]
    fn an_undecrypted_password_keeps_its_last_value_and_blocks_a_start() {
        let key = "listener.name.x.ssl.key.password".to_owned();
        let valid =
            build_broker("").with_dynamic(Layer::PerBroker, &[(key.clone(), "p".into())].into());
        assert_eq!(valid.check_listener_security_readable(), Ok(()));
        let undecrypted_keys = std::slice::from_ref(&key);
        let partial =
            valid.with_partial_dynamic(Layer::PerBroker, &Properties::new(), undecrypted_keys);
        assert_eq!(partial.given()[&key], "p");
        assert!(partial.check_listener_security_readable().is_err());
    }
}
