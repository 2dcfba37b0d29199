//! The keys of `configs` that are a user's SCRAM passwords. No message here repeats a value.

use anyhow::{Result, anyhow, bail, ensure};
use zooka_admin::{ConfigChanges, NewPassword, PasswordChanges};
use zooka_config::Properties;
use zooka_security::sasl::Mechanism;
use zooka_security::sasl::scram::{Credential, Hash, ITERATIONS};
use zooka_zk::Zk;
use zooka_znodes::ConfigEntity;

pub fn is_credential(key: &str) -> bool {
    key.to_ascii_uppercase().starts_with("SCRAM-")
}

/// `None` unless the changes are to credentials.
pub fn changes(all: &ConfigChanges) -> Result<Option<PasswordChanges>> {
    if !all.keys().any(|key| is_credential(key)) {
        return Ok(None);
    }
    let change = |(key, value): (&String, &Option<String>)| {
        let Some(hash) = Mechanism::from_name(key).and_then(Hash::of) else {
            bail!(
                "a credential is SCRAM-SHA-256=[password=...] or SCRAM-SHA-512=[password=...], \
                 and nothing else can change with it; change quotas by another command"
            );
        };
        Ok((hash, value.as_deref().map(parse).transpose()?))
    };
    all.iter().map(change).collect::<Result<_>>().map(Some)
}

fn parse(text: &str) -> Result<NewPassword> {
    let (least, most) = (*ITERATIONS.start(), ITERATIONS.end());
    let (count, rest) = match text.strip_prefix("iterations=") {
        Some(rest) => rest.split_once(',').unwrap_or_default(),
        None => ("-1", text),
    };
    let password = rest.trim_start().strip_prefix("password=").filter(|it| !it.is_empty());
    let password = password.ok_or_else(|| {
        anyhow!("a credential is written [password=...] or [iterations={least},password=...]")
    })?;
    let iterations = if count == "-1" { least } else { count.trim().parse().unwrap_or(0) };
    ensure!(ITERATIONS.contains(&iterations), "choose from {least} to {most} iterations");
    Ok(NewPassword { password: password.into(), iterations })
}

/// Writes the user's znode, which needs no broker.
pub async fn store(zk: &Zk, user: &str, changes: &PasswordChanges) -> Result<()> {
    let edit = |settings: &mut Properties| {
        for (&hash, change) in changes {
            let key = hash.mechanism().name();
            if let Some(NewPassword { password, iterations }) = change {
                settings
                    .insert(key.into(), Credential::new(hash, password, *iterations).to_stored());
            } else if settings.remove(key).is_none() {
                bail!("{key:?} is not set, so it cannot be removed; --describe shows what is");
            }
        }
        Ok(())
    };
    zk.update_config(&ConfigEntity::User(Some(user.to_owned())), edit).await?
}

#[test]
fn a_credential_is_read_as_in_kafka() {
    let read = |text| parse(text).ok().map(|it| (it.password.expose().to_owned(), it.iterations));
    assert_eq!(read("password=a,b=c"), Some(("a,b=c".into(), 4096)));
    assert_eq!(read("iterations=8192, password=a"), Some(("a".into(), 8192)));
    assert!(
        ["hush", "password=", "iterations=1,password=hush"].map(read).iter().all(Option::is_none)
    );
}
