//! `kafka-delegation-tokens.sh`.

use anyhow::{Result, anyhow, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use chrono::{DateTime, Datelike, Timelike};
use clap::ArgGroup;
use serde_json::json;
use zooka_admin::Token;
use zooka_security::{Principal, Secret};
use zooka_types::Timestamp;

use crate::connect::Admin;
use crate::output::{self, line};

#[derive(Debug, clap::Args)]
#[command(infer_long_args = true, allow_negative_numbers = true)]
#[command(group = ArgGroup::new("action").required(true))]
pub struct Arguments {
    #[command(flatten)]
    admin: Admin,
    /// Make a token, and print its id and HMAC
    #[arg(long, group = "action")]
    create: bool,
    /// Let a token live longer
    #[arg(long, group = "action", requires = "hmac")]
    renew: bool,
    /// End a token
    #[arg(long, group = "action", requires = "hmac")]
    expire: bool,
    /// Show the tokens that you may see
    #[arg(long, group = "action")]
    describe: bool,
    /// Whose token to make, or whose to show, as User:NAME [default: yours]
    #[arg(long, value_name = "PRINCIPAL", conflicts_with_all = ["renew", "expire"])]
    owner_principal: Vec<Principal>,
    /// Who else may renew the new token, as User:NAME
    #[arg(long, value_name = "PRINCIPAL", conflicts_with_all = ["renew", "expire"])]
    renewer_principal: Vec<Principal>,
    /// How long renewals can keep the new token alive; -1 is the brokers' limit
    #[arg(long, value_name = "MS", default_value_t = -1, conflicts_with_all = ["renew", "expire", "describe"])]
    max_life_time_period: i64,
    /// How long from now it lives; -1 is the brokers' default
    #[arg(long, value_name = "MS", default_value_t = -1, conflicts_with_all = ["create", "expire", "describe"])]
    renew_time_period: i64,
    /// How long from now it ends; -1 removes it at once
    #[arg(long, value_name = "MS", default_value_t = -1, conflicts_with_all = ["create", "renew", "describe"])]
    expiry_time_period: i64,
    /// The token's secret
    #[arg(long, conflicts_with_all = ["create", "describe"])]
    hmac: Option<Secret>,
    /// Print JSON
    #[arg(long, conflicts_with_all = ["renew", "expire"])]
    json: bool,
}

pub async fn run(arguments: Arguments) -> Result<()> {
    let (mut client, owners) = (arguments.admin.client()?, &arguments.owner_principal);
    if let Some(hmac) = &arguments.hmac {
        let hmac = BASE64_STANDARD.decode(hmac.expose().trim());
        let hmac =
            hmac.map_err(|_| anyhow!("--hmac is not Base64; copy it whole from --describe"))?;
        let (action, expires) = match arguments.renew {
            true => ("renew", client.renew_token(hmac, arguments.renew_time_period).await?),
            false => ("expire", client.expire_token(hmac, arguments.expiry_time_period).await?),
        };
        return Ok(line(format_args!(
            "Completed {action} operation. New expiry date : {}",
            minute(expires)
        ))?);
    }
    let (tokens, heading) = if arguments.create {
        ensure!(owners.len() <= 1, "a token has one owner; give --owner-principal once");
        let (renewers, life_ms) = (&arguments.renewer_principal, arguments.max_life_time_period);
        let token = client.create_token(owners.first(), renewers, life_ms).await?;
        let heading = format!("Created delegation token with tokenId : {}", token.id);
        (vec![token], heading)
    } else {
        let tokens = client.tokens(owners).await?;
        let heading = format!("Total number of tokens : {}", tokens.len());
        (tokens, heading)
    };
    if arguments.json {
        return output::json(&Vec::from_iter(tokens.iter().map(as_json)));
    }
    line(heading)?;
    row([
        "TOKENID",
        "HMAC",
        "OWNER",
        "REQUESTER",
        "RENEWERS",
        "ISSUEDATE",
        "EXPIRYDATE",
        "MAXDATE",
    ])?;
    for token in &tokens {
        let renewers = Vec::from_iter(token.renewers.iter().map(Principal::as_str)).join(", ");
        let [issued, expires, end] = [token.issued, token.expires, token.end_of_life].map(minute);
        let (owner, requester) = (token.owner.as_str(), token.requester.as_str());
        row([
            &token.id,
            token.hmac.expose(),
            owner,
            requester,
            &format!("[{renewers}]"),
            &issued,
            &expires,
            &end,
        ])?;
    }
    Ok(())
}

fn row(cells: [&str; 8]) -> std::io::Result<()> {
    let cells = cells.iter().zip([15, 30, 15, 15, 25, 15, 15, 15]);
    line(Vec::from_iter(cells.map(|(cell, width)| format!("{cell:width$}"))).join(" "))
}

fn as_json(token: &Token) -> serde_json::Value {
    json!({
        "id": token.id,
        "hmac": token.hmac.expose(),
        "owner": token.owner.as_str(),
        "requester": token.requester.as_str(),
        "renewers": Vec::from_iter(token.renewers.iter().map(Principal::as_str)),
        "issued": token.issued.0,
        "expires": token.expires.0,
        "end_of_life": token.end_of_life.0,
    })
}

/// In UTC.
fn minute(time: Timestamp) -> String {
    let at = DateTime::from_timestamp_millis(time.0).unwrap_or(DateTime::<chrono::Utc>::MAX_UTC);
    format!("{}-{:02}-{:02}T{:02}:{:02}", at.year(), at.month(), at.day(), at.hour(), at.minute())
}
