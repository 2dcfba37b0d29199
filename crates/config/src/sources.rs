//! Where a broker's settings come from: its file, then the environment, then the command line.

use std::path::Path;

use crate::broker::STANDALONE;
use crate::{BrokerConfig, ConfigError, Environment, Properties, properties};

/// Before Kafka 3.0 they stood in for `listeners` and `advertised.listeners`.
pub const OLD_LISTENER_KEYS: [&str; 4] =
    ["host.name", "port", "advertised.host.name", "advertised.port"];

#[derive(Clone)]
pub struct Given {
    pub settings: Properties,
    /// In place of Kafka's defaults.
    base: &'static [(&'static str, &'static str)],
    warnings: Vec<String>,
}

impl Given {
    /// Each override is `key=value`.
    pub fn read(
        file: Option<&Path>,
        overrides: &[String],
        environment: &Environment,
    ) -> Result<Given, ConfigError> {
        let overrides: Properties =
            overrides.iter().map(|text| properties::pair(text)).collect::<Result<_, _>>()?;
        let mut settings = file.map(properties::read).transpose()?.unwrap_or_default();
        let variables = environment.broker_settings(file.is_some())?;
        let is_deployment = ["zookeeper.connect", "process.roles"]
            .iter()
            .any(|key| variables.settings.contains_key(*key));
        settings.extend(variables.settings);
        settings.extend(overrides);
        translate_old_listener_keys(&mut settings);
        let base = if file.is_some() || is_deployment { &[][..] } else { &STANDALONE };
        Ok(Given { settings, base, warnings: variables.warnings })
    }

    pub fn build(self) -> Result<BrokerConfig, ConfigError> {
        let mut config = BrokerConfig::over(self.base, self.settings)?;
        config.warnings.extend(self.warnings);
        Ok(config)
    }
}

fn translate_old_listener_keys(settings: &mut Properties) {
    if settings.contains_key("listeners")
        || !OLD_LISTENER_KEYS.iter().any(|key| settings.contains_key(*key))
    {
        return;
    }
    let [host, port, shown_host, shown_port] = OLD_LISTENER_KEYS.map(|key| settings.remove(key));
    let (host, port) = (host.unwrap_or_default(), port.unwrap_or("9092".to_owned()));
    let listener = |host: &str, port: &str| match host.contains(':') && !host.starts_with('[') {
        true => format!("PLAINTEXT://[{host}]:{port}"),
        false => format!("PLAINTEXT://{host}:{port}"),
    };
    settings.insert("listeners".to_owned(), listener(&host, &port));
    if shown_host.is_some() || shown_port.is_some() {
        let shown = listener(&shown_host.unwrap_or(host), &shown_port.unwrap_or(port));
        settings.entry("advertised.listeners".to_owned()).or_insert(shown);
    }
}
