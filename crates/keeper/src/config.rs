use std::net::TcpListener;
use std::path::PathBuf;
use std::time::Duration;

use zooka_types::HostPort;

use crate::QuorumConfig;
use crate::Security;
use crate::machine::Rules;

/// Where clients connect.
#[derive(Debug)]
pub enum Listen {
    Bound(Vec<TcpListener>),
    /// Every address that the host resolves to, on one port. Port 0 picks a free one, and an
    /// empty host means all interfaces.
    Address(HostPort),
}

#[derive(Debug)]
pub struct KeeperConfig {
    pub data_dir: PathBuf,
    /// Holds the log, when that is to lie apart from the snapshot.
    pub log_dir: Option<PathBuf>,
    pub listen: Listen,
    /// Where `zooka keeper` is to serve `/metrics`.
    pub metrics_address: Option<HostPort>,
    /// `None` for a lone keeper.
    pub quorum: Option<QuorumConfig>,
    /// The longest wait between two searches for sessions that have expired.
    pub tick: Duration,
    pub min_session_timeout: Duration,
    pub max_session_timeout: Duration,
    /// The largest request, which bounds a znode's data.
    pub max_request_bytes: usize,
    /// A connection whose watches take more memory than this is closed.
    pub max_watch_bytes: usize,
    /// 0 is no limit.
    pub max_connections: usize,
    /// 0 is no limit.
    pub max_connections_per_host: usize,
    /// The four-letter commands that are answered beside `srvr`; `*` is all of them.
    pub allowed_words: Vec<String>,
    pub ttl_nodes: bool,
    /// Whether the hard limits of quotas refuse writes.
    pub enforce_quotas: bool,
    /// Whether clients may change the quorum's members.
    pub reconfig: bool,
    /// Whether a member without a quorum serves reads to clients that accept that.
    pub read_only_mode: bool,
    /// How often empty containers and old TTL nodes are removed.
    pub sweep_interval: Duration,
    /// `user:hash` of the digest login that passes every ACL.
    pub super_digest: Option<String>,
    pub skip_acl: bool,
    pub security: Security,
    /// Without it, a power cut can lose acknowledged writes.
    pub sync_writes: bool,
    /// A log segment is closed at this size. A snapshot is taken when the log has grown by this
    /// much and by the size of the last snapshot.
    pub segment_bytes: u64,
    /// On a full disk, writes to paths that start with one of these may use the reserve, as
    /// deletes and sessions do.
    pub urgent_paths: Vec<String>,
}

impl KeeperConfig {
    /// Settings for a keeper inside another program.
    pub fn new(data_dir: impl Into<PathBuf>, listen: Listen) -> KeeperConfig {
        KeeperConfig {
            data_dir: data_dir.into(),
            log_dir: None,
            listen,
            metrics_address: None,
            quorum: None,
            tick: Duration::from_secs(2),
            min_session_timeout: Duration::from_millis(200),
            max_session_timeout: Duration::from_secs(600),
            max_request_bytes: 0xf_ffff,
            max_watch_bytes: 512 << 20,
            max_connections: 0,
            max_connections_per_host: 0,
            allowed_words: vec!["*".to_owned()],
            ttl_nodes: false,
            enforce_quotas: false,
            reconfig: false,
            read_only_mode: false,
            sweep_interval: Duration::from_secs(60),
            super_digest: None,
            skip_acl: false,
            security: Security::default(),
            sync_writes: true,
            segment_bytes: 4 << 20,
            urgent_paths: Vec::new(),
        }
    }

    pub(crate) fn election_timeout(&self) -> Duration {
        self.quorum
            .as_ref()
            .map_or(QuorumConfig::ELECTION_TIMEOUT, |quorum| quorum.election_timeout)
    }

    pub(crate) fn rules(&self) -> Rules {
        let rules = Rules::NAMED_USERS.with(Rules::TTL_NODES, self.ttl_nodes);
        rules.with(Rules::QUOTAS, self.enforce_quotas)
    }

    /// The same, on a free port of 127.0.0.1.
    pub fn on_free_port(data_dir: impl Into<PathBuf>) -> KeeperConfig {
        let address = HostPort { host: "127.0.0.1".to_owned(), port: 0 };
        KeeperConfig::new(data_dir, Listen::Address(address))
    }
}
