//! The znodes that zooka adds to Kafka's tree. Kafka's brokers and tools never look at them.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::json;
use zooka_types::{SessionId, Uuid};

use crate::payload::{Payload, from_json, to_json};

const VERSION: u32 = 1;

fn from_versioned_json<T: DeserializeOwned>(data: &[u8]) -> Result<T, String> {
    #[derive(Deserialize)]
    struct Versioned {
        version: u32,
    }
    match from_json::<Versioned>(data)?.version {
        ..=VERSION => from_json(data),
        newer => Err(format!("a newer zooka wrote it, in version {newer}, so upgrade this one")),
    }
}

/// `/cluster/zooka/<id>-<session>`: ephemeral, and created together with a registration.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Marker {
    /// Random for each start of a broker, which gives it to any peer that asks who is listening.
    pub process: Uuid,
    /// How often this process was lately evicted while it lived.
    pub evictions: u32,
}

impl Payload for Marker {
    const EXAMPLE: &str = r#"{"version":1,"process":"Zm9vYmFyZm9vYmFyZm9vYg","evictions":0}"#;

    fn encode(&self) -> Vec<u8> {
        let process = self.process.to_string();
        to_json(&json!({ "version": VERSION, "process": process, "evictions": self.evictions }))
    }

    fn parse(data: &[u8]) -> Result<Marker, String> {
        #[derive(Deserialize)]
        struct Json {
            process: String,
            evictions: u32,
        }
        let json: Json = from_versioned_json(data)?;
        let process = json.process.parse::<Uuid>().map_err(|error| error.to_string())?;
        Ok(Marker { process, evictions: json.evictions })
    }
}

/// `/cluster/zooka-session/<id>`: the session of the broker's latest registration, which it outlives.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct LastSession(pub SessionId);

impl Payload for LastSession {
    const EXAMPLE: &str = r#"{"version":1,"session":72057594037927936}"#;

    fn encode(&self) -> Vec<u8> {
        to_json(&json!({ "version": VERSION, "session": self.0.0 }))
    }

    fn parse(data: &[u8]) -> Result<LastSession, String> {
        #[derive(Deserialize)]
        struct Json {
            session: i64,
        }
        from_versioned_json(data).map(|json: Json| LastSession(SessionId(json.session)))
    }
}

/// `/cluster/zooka-doubt/<id>`: this broker's logs may lack acknowledged records. It is written
/// together with a registration, and the controller deletes it once every partition is dealt with.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
pub struct Doubt {
    pub reason: DoubtReason,
}

/// For people to read: every doubt is treated alike.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum DoubtReason {
    /// There was no clean stop, and the page cache has not survived.
    Reboot,
    /// A log directory is new, emptied or gone.
    EmptyDisk,
    /// A log is corrupt, or shorter than its checkpoints say.
    CutLog,
    /// A log directory predates the broker's latest registration.
    StaleCopy,
    /// An earlier start had a doubt, or may have found one, and ended before it registered.
    #[serde(other)]
    EarlierStart,
}

impl Payload for Doubt {
    const EXAMPLE: &str = r#"{"version":1,"reason":"reboot"}"#;

    fn encode(&self) -> Vec<u8> {
        to_json(&json!({ "version": VERSION, "reason": self.reason }))
    }

    fn parse(data: &[u8]) -> Result<Doubt, String> {
        from_versioned_json(data)
    }
}
