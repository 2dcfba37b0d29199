//! Everything in a Kafka broker's settings that stands in zooka's way, and not only the first.

use std::path::Path;

use crate::broker::warning;
use crate::properties::items;
use crate::providers::has_reference;
use crate::setting::{Kind, Support};
use crate::sources::Given;
use crate::{BrokerConfig, ConfigError, Environment, Properties, ProtocolVersion, keys, table};

/// They name classes, though their type does not say so.
const PLUG_INS: [&str; 3] = ["metric.reporters", "kafka.metrics.reporters", "security.providers"];
/// What leads to the data and the tree, which can then be examined whatever else is wrong.
const LOCATING: [&str; 6] =
    ["config.providers", "log.dir", "zookeeper.", "broker.id", "reserved.broker.", "min.insync."];
const FIRST_WITH_BATCHES: ProtocolVersion = ProtocolVersion::new(0, 11, 0);
/// From here on Kafka ignores `message.format.version`.
const FIRST_WITH_ONLY_BATCHES: ProtocolVersion = ProtocolVersion::new(3, 0, 0);

/// Each entry is one line, with the remedy if it needs one.
#[derive(Debug, Default)]
pub struct Review {
    /// zooka would not start, or something that works now would stop working.
    pub obstacles: Vec<String>,
    pub notes: Vec<String>,
}

impl Review {
    /// Also gives as much of the broker's settings as can be used.
    pub fn of_broker(
        file: Option<&Path>,
        overrides: &[String],
    ) -> Result<(Review, Option<BrokerConfig>), ConfigError> {
        let mut given = Given::read(file, overrides, &Environment::of_process())?;
        let mut review = Review::default();
        review.sift(&mut given.settings, "");
        let format = given.settings.get("log.message.format.version").cloned();
        let config = given.clone().build().or_else(|error| {
            review.obstacles.push(error.to_string());
            let locates = |name: &str| LOCATING.iter().any(|start| name.starts_with(start));
            let others = given.settings.extract_if(.., |name, _| !locates(name));
            review.notes.extend(others.filter_map(|(name, _)| warning(&name)));
            given.build()
        });
        if let Ok(config) = &config {
            review.notes.extend_from_slice(config.warnings());
            review.message_format(config, "the broker", format.as_deref());
        }
        Ok((review, config.ok()))
    }

    /// Takes out the broker keys that are obstacles. `place` begins each line.
    pub fn sift(&mut self, settings: &mut Properties, place: &str) {
        settings.retain(|name, text| {
            let obstacle = obstacle(name, text);
            self.obstacles.extend(obstacle.iter().map(|obstacle| format!("{place}{obstacle}")));
            obstacle.is_none()
        });
    }

    /// Judges a topic's own settings.
    pub fn topic(&mut self, broker: &BrokerConfig, topic: &str, settings: &Properties) {
        for (name, text) in settings {
            let known =
                table::topic_setting(name).filter(|setting| setting.support == Support::Protective);
            if let Some(Err(error)) = known.map(|setting| setting.parse(text)) {
                self.obstacles.push(format!("topic {topic}: {error}"));
            }
        }
        let format = settings.get("message.format.version").map(String::as_str);
        self.message_format(broker, &format!("topic {topic}"), format);
    }

    fn message_format(&mut self, broker: &BrokerConfig, owner: &str, format: Option<&str>) {
        let is_obeyed = broker.protocol_version().is_none_or(|set| set < FIRST_WITH_ONLY_BATCHES);
        if is_obeyed
            && format.and_then(ProtocolVersion::parse).is_some_and(|it| it < FIRST_WITH_BATCHES)
        {
            self.notes.push(format!(
                "{owner} asks for an old message format, and zooka writes format 2; unless {} is 3.0 \
                 or later, Apache Kafka will not convert that for consumers older than 0.11",
                keys::INTER_BROKER_PROTOCOL_VERSION.name()
            ));
        }
    }
}

fn obstacle(name: &str, text: &str) -> Option<String> {
    // A reference is checked once it is resolved.
    let setting = table::broker_setting(name).filter(|_| !has_reference(text))?;
    let is_mechanism =
        ["sasl.enabled.mechanisms", "sasl.mechanism.inter.broker.protocol"].contains(&setting.name);
    if is_mechanism && items(text).any(|item| item.eq_ignore_ascii_case("GSSAPI")) {
        return Some(format!(
            "{name:?} offers Kerberos, which zooka does not have; move its users to another mechanism \
             first, and remove GSSAPI"
        ));
    }
    let value = match setting.parse(text) {
        Ok(value) => value,
        Err(error) => return Some(error.to_string()),
    };
    let is_foreign = |class: &str| !class.ends_with(".JmxReporter");
    let is_plug_in = (setting.kind == Kind::Class || PLUG_INS.contains(&setting.name))
        && table::support(setting) == Support::Ignored
        && value != setting.default_value()
        && items(text).any(is_foreign);
    is_plug_in.then(|| {
        format!("{name}={text:?} is a Java plug-in, which zooka cannot run; do without it, and remove the setting")
    })
}
