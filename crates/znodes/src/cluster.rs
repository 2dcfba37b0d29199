//! The payloads about brokers, the controller and the cluster as a whole.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use zooka_types::{
    BrokerId, BrokerInfo, ControllerEpoch, Endpoint, ListenerName, ProducerId, SecurityProtocol,
    Timestamp,
};

use crate::payload::{Payload, broker, from_json, to_json};

/// `/brokers/ids/<id>`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Registration {
    pub endpoints: Vec<Endpoint>,
    pub rack: Option<String>,
    pub timestamp: Timestamp,
}

impl Registration {
    pub fn info(self, id: BrokerId) -> BrokerInfo {
        BrokerInfo { id, endpoints: self.endpoints, rack: self.rack }
    }
}

/// Kafka writes a timestamp in quotes and never reads it, so no form of it is an error.
fn timestamp(value: &Value) -> Timestamp {
    value.as_str().and_then(|text| text.parse().ok()).map_or(Timestamp::NONE, Timestamp)
}

impl Payload for Registration {
    const EXAMPLE: &str = r#"{"version":4,"endpoints":["PLAINTEXT://host:9092"],"jmx_port":-1}"#;

    fn encode(&self) -> Vec<u8> {
        let endpoints = || self.endpoints.iter();
        let plain = endpoints().find(|endpoint| endpoint.protocol == SecurityProtocol::Plaintext);
        let protocols: BTreeMap<_, _> =
            endpoints().map(|each| (each.listener.as_str(), each.protocol.name())).collect();
        let mut json = json!({
            "version": 5,
            "host": plain.map(|endpoint| &endpoint.address.host),
            "port": plain.map_or(-1, |endpoint| i32::from(endpoint.address.port)),
            "endpoints": endpoints().map(Endpoint::to_string).collect::<Vec<_>>(),
            "listener_security_protocol_map": protocols,
            "jmx_port": -1,
            "timestamp": self.timestamp.0.to_string(),
            "features": {},
        });
        if let Some(rack) = &self.rack {
            json["rack"] = json!(rack);
        }
        to_json(&json)
    }

    fn parse(data: &[u8]) -> Result<Registration, String> {
        #[derive(Deserialize)]
        struct Json {
            endpoints: Vec<String>,
            #[serde(default)]
            listener_security_protocol_map: BTreeMap<String, String>,
            rack: Option<String>,
            #[serde(default)]
            timestamp: Value,
        }
        let json: Json = from_json(data)?;
        let endpoint = |text: &str| {
            let (name, address) = text.split_once("://")?;
            let protocol = json.listener_security_protocol_map.get(name);
            Some(Endpoint {
                listener: ListenerName::new(name),
                protocol: SecurityProtocol::from_name(protocol.map_or(name, String::as_str))?,
                address: address.parse().ok()?,
            })
        };
        let endpoints = json.endpoints.iter().map(|text| {
            endpoint(text).ok_or_else(|| {
                format!("{text:?} is not LISTENER://host:port with a known security protocol")
            })
        });
        let endpoints = endpoints.collect::<Result<_, _>>()?;
        Ok(Registration { endpoints, rack: json.rack, timestamp: timestamp(&json.timestamp) })
    }
}

/// `/controller`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Controller {
    pub broker: BrokerId,
    pub timestamp: Timestamp,
    /// Set when a KRaft controller has taken over.
    pub kraft_epoch: Option<i32>,
}

impl Payload for Controller {
    const EXAMPLE: &str = r#"{"version":1,"brokerid":1,"timestamp":"0"}"#;

    fn encode(&self) -> Vec<u8> {
        to_json(&json!({
            "version": 2,
            "brokerid": self.broker.0,
            "timestamp": self.timestamp.0.to_string(),
            "kraftControllerEpoch": self.kraft_epoch.unwrap_or(-1),
        }))
    }

    fn parse(data: &[u8]) -> Result<Controller, String> {
        #[derive(Deserialize)]
        struct Json {
            brokerid: i32,
            #[serde(default)]
            timestamp: Value,
            #[serde(rename = "kraftControllerEpoch")]
            kraft_epoch: Option<i32>,
        }
        let json: Json = from_json(data)?;
        Ok(Controller {
            broker: broker(json.brokerid)?,
            timestamp: timestamp(&json.timestamp),
            kraft_epoch: json.kraft_epoch.filter(|epoch| *epoch >= 0),
        })
    }
}

/// `/controller_epoch`.
impl Payload for ControllerEpoch {
    const EXAMPLE: &str = "7";

    fn encode(&self) -> Vec<u8> {
        self.to_string().into_bytes()
    }

    fn parse(data: &[u8]) -> Result<ControllerEpoch, String> {
        let number = String::from_utf8_lossy(data).parse().ok();
        number.and_then(ControllerEpoch::from_wire).ok_or_else(|| "it is not an epoch".to_owned())
    }
}

/// `/cluster/id`. Brokers generate a UUID, but accept any text.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ClusterId(pub String);

impl Payload for ClusterId {
    const EXAMPLE: &str = r#"{"version":"1","id":"the cluster.id in meta.properties"}"#;

    fn encode(&self) -> Vec<u8> {
        to_json(&json!({ "version": "1", "id": self.0 }))
    }

    fn parse(data: &[u8]) -> Result<ClusterId, String> {
        #[derive(Deserialize)]
        struct Json {
            id: String,
        }
        from_json(data).map(|json: Json| ClusterId(json.id))
    }
}

/// A child of `/log_dir_event_notification`: a log directory of this broker has failed.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct LogDirEvent(pub BrokerId);

impl Payload for LogDirEvent {
    const EXAMPLE: &str = r#"{"version":1,"broker":1,"event":1}"#;

    fn encode(&self) -> Vec<u8> {
        to_json(&json!({ "version": 1, "broker": self.0.0, "event": 1 }))
    }

    fn parse(data: &[u8]) -> Result<LogDirEvent, String> {
        #[derive(Deserialize)]
        struct Json {
            broker: i32,
        }
        broker(from_json::<Json>(data)?.broker).map(LogDirEvent)
    }
}

/// `/latest_producer_id_block`, which is empty until the first block is taken.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct ProducerIdBlock {
    pub broker: BrokerId,
    pub first: ProducerId,
    /// Inclusive.
    pub last: ProducerId,
}

impl ProducerIdBlock {
    /// The next thousand ids, unless they have run out.
    pub fn after(latest: Option<ProducerIdBlock>, broker: BrokerId) -> Option<ProducerIdBlock> {
        let taken = latest.map_or(-1, |block| block.last.0);
        let last = ProducerId(taken.checked_add(1000)?);
        Some(ProducerIdBlock { broker, first: ProducerId(taken + 1), last })
    }
}

#[derive(Serialize, Deserialize)]
struct BlockJson {
    #[serde(default)]
    version: i32,
    broker: i32,
    block_start: String,
    block_end: String,
}

impl Payload for ProducerIdBlock {
    const EXAMPLE: &str = r#"{"version":1,"broker":1,"block_start":"0","block_end":"999"}"#;

    fn encode(&self) -> Vec<u8> {
        let (block_start, block_end) = (self.first.to_string(), self.last.to_string());
        to_json(&BlockJson { version: 1, broker: self.broker.0, block_start, block_end })
    }

    fn parse(data: &[u8]) -> Result<ProducerIdBlock, String> {
        let json: BlockJson = from_json(data)?;
        let id = |text: &str| {
            let id = text.parse().ok().and_then(ProducerId::from_wire);
            id.ok_or_else(|| format!("{text:?} is not a producer id"))
        };
        let (first, last) = (id(&json.block_start)?, id(&json.block_end)?);
        Ok(ProducerIdBlock { broker: broker(json.broker)?, first, last })
    }
}

/// `/feature`.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Features {
    pub enabled: bool,
    /// Each finalized feature's level. Kafka defines none for ZooKeeper mode.
    pub finalized: BTreeMap<String, i16>,
}

impl Payload for Features {
    const EXAMPLE: &str = r#"{"version":1,"status":1,"features":{}}"#;

    /// Writes version 1, which every Kafka release with this znode reads.
    fn encode(&self) -> Vec<u8> {
        let range = |level| json!({ "min_version_level": 1, "max_version_level": level });
        let features: BTreeMap<_, _> =
            self.finalized.iter().map(|(name, level)| (name, range(level))).collect();
        to_json(&json!({ "version": 1, "status": i32::from(self.enabled), "features": features }))
    }

    fn parse(data: &[u8]) -> Result<Features, String> {
        #[derive(Deserialize)]
        struct Range {
            max_version_level: i16,
        }
        #[derive(Deserialize)]
        struct Json {
            status: i32,
            features: BTreeMap<String, Range>,
        }
        let json: Json = from_json(data)?;
        let levels = json.features.into_iter().map(|(name, range)| (name, range.max_version_level));
        Ok(Features { enabled: json.status == 1, finalized: levels.collect() })
    }
}
