//! The cluster's delegation tokens: a copy of their znodes, and the writes to them.

use std::collections::{BTreeSet, HashMap};
use std::sync::{Arc, OnceLock};

use parking_lot::{Mutex, RwLock};
use zooka_config::BrokerConfig;
use zooka_security::sasl::TokenAccount;
use zooka_security::sasl::scram::{self, Credential, Hash};
use zooka_security::tokens::{Issuer, password};
use zooka_types::{ApiError, ErrorCode, Timestamp};
use zooka_zk::{Error, Zk};
use zooka_znodes::{Op, Payload, Token, TokenChange, paths};

use crate::Broker;
use crate::settings::{POLL_INTERVAL, retry_until_success};

/// The list of their names has to fit one of ZooKeeper's answers.
const MAX_TOKENS: usize = 30_000;
const MAX_TOKEN_BYTES: usize = 4 << 10;

pub(crate) struct Tokens {
    pub issuer: Issuer,
    /// By the fingerprint of the secret, since a request names a token by its secret alone.
    held: RwLock<HashMap<[u8; 32], Arc<Held>>>,
    /// Held from a read until its result is in force, so that an older one never replaces a newer.
    turn: tokio::sync::Mutex<()>,
    /// The ids whose znodes are unreadable. They do not authenticate, and are polled.
    unreadable_ids: Mutex<BTreeSet<String>>,
}

struct Held {
    token: Token,
    /// Each takes milliseconds to derive, and most tokens are used with one hash on few brokers.
    credentials: [OnceLock<Credential>; 2],
}

impl Tokens {
    pub fn new(config: &BrokerConfig) -> Option<Arc<Tokens>> {
        let issuer = Issuer::new(config)?;
        Some(Arc::new(Tokens {
            issuer,
            held: Default::default(),
            turn: Default::default(),
            unreadable_ids: Default::default(),
        }))
    }

    pub fn all(&self) -> Vec<Token> {
        self.held.read().values().map(|held| held.token.clone()).collect()
    }

    pub fn with_secret(&self, hmac: &[u8]) -> Option<Token> {
        Some(self.held.read().get(&self.issuer.fingerprint(hmac))?.token.clone())
    }

    pub fn account(&self, hash: Hash, id: &str) -> Option<TokenAccount> {
        let held = self.held.read().get(&self.key(id))?.clone();
        let derive =
            || Credential::new(hash, &password(&self.issuer.hmac(id)), *scram::ITERATIONS.start());
        Some(TokenAccount {
            credential: held.credentials[hash.place()].get_or_init(derive).clone(),
            owner: held.token.owner.parse().ok()?,
            expires: held.token.expires.min(held.token.end_of_life),
        })
    }

    fn key(&self, id: &str) -> [u8; 32] {
        self.issuer.fingerprint(&self.issuer.hmac(id))
    }

    pub async fn create(&self, zk: &Zk, token: &Token) -> Result<(), ApiError> {
        let data = token.encode();
        if data.len() > MAX_TOKEN_BYTES || self.held.read().len() >= MAX_TOKENS {
            return Err(ErrorCode::PolicyViolation.because(format_args!(
                "a cluster has at most {MAX_TOKENS} tokens, of {MAX_TOKEN_BYTES} bytes each; \
                 expire some, or name fewer renewers"
            )));
        }
        Ok(self.write(zk, &token.id, |path| Op::create(path, data)).await?)
    }

    pub async fn update(&self, zk: &Zk, token: &Token) -> Result<(), Error> {
        self.write(zk, &token.id, |path| Op::set(path, token.encode(), None)).await
    }

    pub async fn remove(&self, zk: &Zk, id: &str) -> Result<(), Error> {
        self.write(zk, id, |path| Op::delete(path, None)).await
    }

    /// When it returns, the change is in force on this broker. The others follow the notice.
    async fn write(
        &self,
        zk: &Zk,
        id: &str,
        change: impl FnOnce(String) -> Op,
    ) -> Result<(), Error> {
        let notice = Op::sequential(paths::TOKEN_CHANGE_PREFIX, TokenChange(id.into()).encode());
        zk.multi(vec![change(paths::child(paths::TOKENS, id)), notice]).await?;
        self.read(zk, Some(vec![id.to_owned()])).await
    }

    /// Reads the tokens with these ids, or all.
    async fn read(&self, zk: &Zk, ids: Option<Vec<String>>) -> Result<(), Error> {
        let _turn = self.turn.lock().await;
        let is_all = ids.is_none();
        let ids = match ids {
            Some(ids) => ids,
            None => zk.children(paths::TOKENS).await.inspect_err(|error| {
                // Any token may have been revoked.
                if error.is_permission_denied() {
                    self.held.write().clear();
                }
            })?,
        };
        let paths: Vec<_> = ids.iter().map(|id| paths::child(paths::TOKENS, id)).collect();
        let results = zk.read_each::<Token>(&paths).await?;
        let (mut held, mut unreadable_ids) = (self.held.write(), self.unreadable_ids.lock());
        if is_all {
            held.clear();
        }
        for (id, result) in ids.into_iter().zip(results) {
            let key = self.key(&id);
            held.remove(&key);
            let was_unreadable = unreadable_ids.remove(&id);
            match result {
                Ok(Some(token)) => {
                    let token = Token { id, ..token };
                    held.insert(key, Arc::new(Held { token, credentials: Default::default() }));
                }
                Ok(None) => {}
                Err(error) => {
                    if !was_unreadable {
                        tracing::error!("{error}; until then the token does not authenticate");
                    }
                    unreadable_ids.insert(id);
                }
            }
        }
        Ok(())
    }

    async fn sweep(&self, zk: &Zk) {
        let now = Timestamp::now();
        let mut expired = self.all();
        expired.retain(|token| has_expired(token, now));
        for token in expired {
            if let Err(error) = self.remove(zk, &token.id).await {
                tracing::debug!("an expired token stays until the next sweep: {error}");
            }
        }
    }
}

pub(crate) fn has_expired(token: &Token, now: Timestamp) -> bool {
    token.expires.min(token.end_of_life) < now
}

/// Reads all tokens, and returns the task that keeps up with them.
pub(crate) async fn follow(
    tokens: Arc<Tokens>,
    broker: Arc<Broker>,
) -> Result<impl Future<Output = ()>, Error> {
    let folders = [paths::TOKEN_ROOT, paths::TOKENS, paths::TOKEN_CHANGES];
    broker.zk.ensure_paths(folders.map(String::from).into_iter()).await?;
    let mut notices = broker.zk.notices::<TokenChange>(paths::TOKEN_CHANGES).await?;
    tokens.read(&broker.zk, None).await?;
    Ok(async move {
        let mut sweeps = tokio::time::interval(tokens.issuer.sweep_interval);
        sweeps.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
        loop {
            let unreadable_ids = Vec::from_iter(tokens.unreadable_ids.lock().iter().cloned());
            tokio::select! {
                () = tokio::time::sleep(POLL_INTERVAL), if !unreadable_ids.is_empty() => {
                    retry_until_success(|| tokens.read(&broker.zk, Some(unreadable_ids.clone()))).await;
                }
                changes = notices.next() => {
                    let ids = changes.map(|changes| changes.into_iter().map(|it| it.0).collect());
                    retry_until_success(|| tokens.read(&broker.zk, ids.clone())).await;
                }
                _ = sweeps.tick() => if broker.controller.check_active().is_ok() {
                    tokens.sweep(&broker.zk).await;
                }
            }
        }
    })
}
