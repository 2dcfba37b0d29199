//! What all payloads share: the trait, its error, and the reading of JSON.

use serde::Serialize;
use serde::de::DeserializeOwned;
use zooka_types::BrokerId;

/// The data of one kind of znode.
pub trait Payload: Sized {
    /// Valid data, shown to whoever wrote something else.
    const EXAMPLE: &str;

    fn encode(&self) -> Vec<u8>;

    /// The error is only the cause; `decode` adds the path and the remedy.
    fn parse(data: &[u8]) -> Result<Self, String>;

    /// Checks what depends on the znode's `path` too. The error is only the cause.
    fn check_at(&self, _path: &str) -> Result<(), String> {
        Ok(())
    }

    /// Takes off what an editor or a shell may have put around the data.
    fn trim(data: &[u8]) -> &[u8] {
        data.strip_prefix("\u{feff}".as_bytes()).unwrap_or(data).trim_ascii()
    }

    fn decode(path: &str, data: &[u8]) -> Result<Self, ParseError> {
        const JAVA_STREAM_MAGIC: &[u8] = b"\xac\xed\x00\x05";
        let data = Self::trim(data);
        Self::parse(data).and_then(|payload| payload.check_at(path).map(|()| payload)).map_err(
            |cause| {
                let cause = if data.starts_with(JAVA_STREAM_MAGIC) {
                    "it holds a Java-serialized string, which ZkClient writes unless it is given \
                 ZKStringSerializer"
                } else if data.is_empty() {
                    "it is empty"
                } else {
                    &cause
                };
                // A cause may quote the data, which may be long or hold a terminal's escape codes.
                let printable = cause.chars().map(|c| if c.is_control() { '?' } else { c });
                let cause = printable.take(400).collect();
                ParseError { path: path.to_owned(), cause, example: Self::EXAMPLE }
            },
        )
    }
}

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("the znode {path:?} cannot be read: {cause}; set it to plain UTF-8 text such as {example}")]
pub struct ParseError {
    pub path: String,
    pub cause: String,
    pub example: &'static str,
}

pub fn from_json<T: DeserializeOwned>(data: &[u8]) -> Result<T, String> {
    // serde would take an array for a struct, field by field.
    if !data.starts_with(b"{") {
        return Err("it is not a JSON object".to_owned());
    }
    serde_json::from_slice(data).map_err(|error| format!("it is not Kafka's JSON ({error})"))
}

pub(crate) fn to_json(value: &impl Serialize) -> Vec<u8> {
    serde_json::to_vec(value).expect("payloads hold only text, numbers and maps keyed by them")
}

pub(crate) fn broker(id: i32) -> Result<BrokerId, String> {
    BrokerId::from_wire(id).ok_or_else(|| format!("the broker id {id} is negative"))
}

pub(crate) fn brokers(ids: Vec<i32>) -> Result<Vec<BrokerId>, String> {
    ids.into_iter().map(broker).collect()
}

pub(crate) fn numbers(ids: &[BrokerId]) -> Vec<i32> {
    ids.iter().map(|id| id.0).collect()
}
