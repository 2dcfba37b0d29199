//! The passwords among a broker's dynamic settings, which ZooKeeper holds encrypted.

use zooka_config::{BrokerConfig, Edit, Properties, is_secret};
use zooka_security::{Decoded, Error, PasswordEncoder};
use zooka_zk::Zk;
use zooka_znodes::ConfigEntity;

pub(crate) fn encrypt(config: &BrokerConfig, edits: &mut [(String, Edit)]) -> Result<(), Error> {
    for (name, edit) in edits {
        if let Edit::Set(password) = edit
            && is_secret(name)
        {
            *edit = Edit::SetEncrypted(PasswordEncoder::new(&config.given())?.encode(password)?);
        }
    }
    Ok(())
}

fn decode(config: &BrokerConfig, stored: &str) -> Result<Decoded, Error> {
    PasswordEncoder::new(&config.given())?.decode(stored)
}

/// A password that does not open is left out. Also says whether any is outdated.
pub(crate) fn decrypt(config: &BrokerConfig, entries: &Properties) -> (Properties, bool) {
    let (mut plain, mut is_outdated) = (entries.clone(), false);
    plain.retain(|name, text| {
        match is_secret(name).then(|| decode(config, text)) {
            None => {}
            Some(Ok(decoded)) => {
                *text = decoded.password.expose().to_owned();
                is_outdated |= decoded.is_outdated;
            }
            Some(Err(error)) => {
                tracing::error!("the dynamic setting {name:?} cannot be decrypted: {error}");
                return false;
            }
        }
        true
    });
    (plain, is_outdated)
}

/// Stores anew what only `password.encoder.old.secret` opens.
pub(crate) async fn renew(
    config: &BrokerConfig,
    zk: &Zk,
    entity: &ConfigEntity,
) -> Result<(), zooka_zk::Error> {
    let renewed = |stored: &str| {
        let decoded = decode(config, stored).ok().filter(|decoded| decoded.is_outdated)?;
        PasswordEncoder::new(&config.given()).ok()?.encode(decoded.password.expose()).ok()
    };
    let edit = |entries: &mut Properties| {
        let mut is_changed = false;
        for (_, text) in entries.iter_mut().filter(|(name, _)| is_secret(name)) {
            if let Some(fresh) = renewed(text) {
                (*text, is_changed) = (fresh, true);
            }
        }
        // A write that changes nothing would still be announced, and bring us back here.
        is_changed.then_some(()).ok_or(())
    };
    zk.update_config(entity, edit).await.map(drop)
}
