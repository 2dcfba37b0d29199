//! Delegation tokens under `/delegation_token`. Their secrets are derived, and never stored.

use serde::Deserialize;
use serde_json::json;
use zooka_types::Timestamp;

use crate::config::{escape, unescape};
use crate::payload::{Payload, from_json, to_json};

const VERSION: u32 = 3;

/// Principals are written `User:alice`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Token {
    pub id: String,
    pub owner: String,
    pub requester: String,
    pub renewers: Vec<String>,
    pub issued: Timestamp,
    pub expires: Timestamp,
    /// No renewal reaches past this.
    pub end_of_life: Timestamp,
}

impl Payload for Token {
    const EXAMPLE: &str = r#"{"version":2,"tokenId":"t","owner":"User%3Aa","renewers":[],"issueTimestamp":1,"expiryTimestamp":2,"maxTimestamp":3}"#;

    fn encode(&self) -> Vec<u8> {
        let name = |principal: &String| escape(&Some(principal.clone()));
        to_json(&json!({
            "version": VERSION,
            "tokenId": self.id,
            "owner": name(&self.owner),
            "tokenRequester": name(&self.requester),
            "renewers": Vec::from_iter(self.renewers.iter().map(name)),
            "issueTimestamp": self.issued.0,
            "expiryTimestamp": self.expires.0,
            "maxTimestamp": self.end_of_life.0,
        }))
    }

    fn parse(data: &[u8]) -> Result<Token, String> {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Json {
            version: u32,
            token_id: String,
            owner: String,
            token_requester: Option<String>,
            renewers: Vec<String>,
            issue_timestamp: i64,
            expiry_timestamp: i64,
            max_timestamp: i64,
        }
        let json: Json = from_json(data)?;
        if json.version > VERSION {
            return Err(format!(
                "its version is {}, and zooka reads up to {VERSION}",
                json.version
            ));
        }
        let name = |escaped: &String| unescape(escaped).unwrap_or_default();
        Ok(Token {
            id: json.token_id,
            owner: name(&json.owner),
            requester: name(json.token_requester.as_ref().unwrap_or(&json.owner)),
            renewers: json.renewers.iter().map(name).collect(),
            issued: Timestamp(json.issue_timestamp),
            expires: Timestamp(json.expiry_timestamp),
            end_of_life: Timestamp(json.max_timestamp),
        })
    }
}

/// A child of `/delegation_token/token_changes`: the id of a token to read again.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct TokenChange(pub String);

impl Payload for TokenChange {
    const EXAMPLE: &str = "K1JGSnpGcVJTbXlCcTRnUQ";

    fn encode(&self) -> Vec<u8> {
        self.0.clone().into()
    }

    fn parse(data: &[u8]) -> Result<TokenChange, String> {
        let is_id = !data.is_empty()
            && data.iter().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(byte));
        let id = is_id.then(|| TokenChange(String::from_utf8_lossy(data).into_owned()));
        id.ok_or_else(|| "it is not a token's id".to_owned())
    }
}
