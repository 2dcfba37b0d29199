//! Typed reading of `zoo.cfg`'s keys, and what to say of those that nothing reads.

use std::str::FromStr;
use std::time::Duration;

use zooka_config::properties::{self, Properties};

/// Why each has no effect. `*` ends a prefix.
const IGNORED: &[(&str, &[&str])] = &[
    (
        "the keeper keeps one snapshot, and deletes the log that it covers",
        &["autopurge.purgeInterval", "autopurge.snapRetainCount"],
    ),
    (
        "the keeper takes a snapshot whenever its log has outgrown the last one",
        &["snapCount", "snapSizeLimitInKb", "txnLogSizeLimitInKb", "preAllocSize", "snapshot.*"],
    ),
    (
        "the keeper's servers find their leader and catch up by their own timing",
        &["initLimit", "syncLimit", "cnxTimeout", "electionAlg", "electionPortBindRetry"],
    ),
    (
        "every session is known to the whole ensemble",
        &["localSessionsEnabled", "localSessionsUpgradingEnabled"],
    ),
    ("a failed login always ends its connection", &["allowSaslFailedClients"]),
    ("the keeper has no Kerberos", &["jaasLoginRenew", "kerberos.*"]),
    (
        "new certificates are always taken up without a restart",
        &["client.certReload", "sslQuorumReloadCertFiles"],
    ),
    (
        "no port of this keeper has a use for it",
        &["ssl.*", "sslQuorum", "portUnification", "quorum.auth.*"],
    ),
    ("the keeper has no admin server; use the four-letter commands", &["admin.*"]),
    (
        "it tunes a part of Apache ZooKeeper that the keeper does not have",
        &[
            "audit.*",
            "clientPortListenBacklog",
            "commitLogCount",
            "connectToLearnerMasterLimit",
            "digest.enabled",
            "fips-mode",
            "fsync.warningthresholdms",
            "globalOutstandingLimit",
            "leader.*",
            "leaderServes",
            "learner.*",
            "metricsProvider.*",
            "multiAddress.*",
            "observer.*",
            "observerMasterPort",
            "quorum.*",
            "serverCnxnFactory",
            "syncEnabled",
            "tcpKeepAlive",
            "znode.container.maxNeverUsedIntervalMs",
            "znode.container.maxPerMinute",
        ],
    ),
];

/// They would protect data or access, so they stop the start unless they are switched off.
const REFUSED: &[(&str, &[&str])] =
    &[("the keeper's quorum is a plain majority", &["group.*", "weight.*", "oraclePath"])];

pub struct Keys {
    pub unread: Properties,
    pub warnings: Vec<String>,
    known: Vec<String>,
}

impl Keys {
    pub fn new(unread: Properties) -> Keys {
        Keys { unread, warnings: Vec::new(), known: Vec::new() }
    }

    pub fn text(&mut self, key: &str) -> Option<String> {
        self.known.push(key.to_owned());
        self.unread.remove(key).filter(|value| !value.is_empty())
    }

    pub fn take_all(&mut self, prefix: &str) -> Vec<(String, String)> {
        self.unread.extract_if(.., |key, _| key.starts_with(prefix)).collect()
    }

    pub fn parsed<T>(
        &mut self,
        key: &str,
        expected: &str,
        parse: impl FnOnce(&str) -> Option<T>,
    ) -> Result<Option<T>, String> {
        let wrong = |value| format!("{key} is {value:?}; set it to {expected}");
        self.text(key).map(|value| parse(&value).ok_or_else(|| wrong(value))).transpose()
    }

    pub fn count<T: FromStr>(&mut self, key: &str) -> Result<Option<T>, String> {
        self.parsed(key, "a whole number, 0 or more", |value| value.parse().ok())
    }

    pub fn port(&mut self, key: &str) -> Result<Option<u16>, String> {
        self.parsed(key, "a port, such as 2181", |port| port.parse().ok())
    }

    /// -1 asks for the default.
    pub fn millis(&mut self, key: &str) -> Result<Option<Duration>, String> {
        let parse = |value: &str| match value.parse::<i32>().ok()? {
            -1 => Some(None),
            ms @ 1.. => Some(Some(Duration::from_millis(ms as u64))),
            _ => None,
        };
        Ok(self.parsed(key, "a number of milliseconds above 0", parse)?.flatten())
    }

    /// `true` or `false`, in any case. ZooKeeper rejects any other value, or reads it as `false`,
    /// which for a switch that protects access is the opposite of what `yes` means.
    pub fn switch(&mut self, key: &str) -> Result<Option<bool>, String> {
        self.parsed(key, "true or false", |value| value.to_lowercase().parse().ok())
    }

    /// For a switch that keeps its safe default unless its value is `expected`, as in ZooKeeper.
    /// Java compares `true` in any case, and `yes` and `no` in lower case only.
    pub fn take_exact_switch(&mut self, key: &str, expected: &str) -> bool {
        let Some(value) = self.text(key) else { return false };
        let is_match =
            value == expected || expected == "true" && value.eq_ignore_ascii_case(expected);
        let means_default = on_or_off(&value).is_some_and(|on| Some(on) != on_or_off(expected));
        if !is_match && !means_default {
            self.warnings.push(format!(
                "{key}={value} is ignored: as in ZooKeeper, only {key}={expected} has an effect"
            ));
        }
        is_match
    }

    pub fn missing(&self, key: &str, example: &str) -> String {
        match self.unread.keys().find(|typed| properties::nearest(typed, [key]).is_some()) {
            Some(typed) => format!("{key} is not set; did you mean it by {typed:?}?"),
            None => format!("{key} is not set; add a line such as {key}={example}"),
        }
    }

    /// The warnings, with those for the keys that nothing has read.
    pub fn finish(mut self) -> Result<Vec<String>, String> {
        for (key, value) in &self.unread {
            // Kafka's own file switches off an admin server that was never there.
            let is_off = value.is_empty() || on_or_off(value) == Some(false);
            match (reason(REFUSED, key), reason(IGNORED, key)) {
                (Some(_), _) | (_, Some(_)) if is_off => {}
                (Some(reason), _) => {
                    return Err(format!(
                        "{key:?} is set, but {reason}; remove it to start without"
                    ));
                }
                (_, Some(reason)) => self.warnings.push(format!("{key:?} is ignored: {reason}")),
                (None, None) => {
                    let others = IGNORED.iter().chain(REFUSED).flat_map(|(_, keys)| keys.iter());
                    let others = others.copied().filter(|key| !key.ends_with('*'));
                    let known = self.known.iter().map(String::as_str).chain(others);
                    let hint = properties::nearest(key, known);
                    let hint = hint.map(|key| format!("; did you mean {key}?")).unwrap_or_default();
                    self.warnings.push(format!("{key:?} is unknown, and is ignored{hint}"));
                }
            }
        }
        Ok(self.warnings)
    }
}

fn reason(table: &[(&'static str, &[&str])], key: &str) -> Option<&'static str> {
    let matches = |pattern: &&str| {
        pattern.strip_suffix('*').map_or(*pattern == key, |prefix| key.starts_with(prefix))
    };
    table.iter().find(|(_, patterns)| patterns.iter().any(matches)).map(|(reason, _)| *reason)
}

fn on_or_off(value: &str) -> Option<bool> {
    match &*value.to_lowercase() {
        "yes" | "true" => Some(true),
        "no" | "false" => Some(false),
        _ => None,
    }
}
