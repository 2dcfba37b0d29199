//! `zooka quorum`, which is also `kafka-metadata-quorum.sh`.

use std::process::ExitCode;

use anyhow::{Context, Result, bail};
use zooka_admin::{Quorum, QuorumMember};
use zooka_keeper::{
    Member, MemberChange, MemberStatus, PeerCredentials, QuorumStatus, RemoteQuorum,
};
use zooka_security::ClientSecurity;
use zooka_tools::Admin;
use zooka_tools::output::{joined, line, table};
use zooka_types::{BrokerId, HostPort, ListenerName, Timestamp, Uuid};

#[derive(Debug, clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    brokers: Admin,
    /// Ask the keepers themselves, at their controller listeners or the first ports of server.N
    #[arg(
        long,
        value_name = "ADDRESSES",
        value_delimiter = ',',
        conflicts_with = "bootstrap_server"
    )]
    bootstrap_controller: Vec<HostPort>,
    /// Without one, the status and each member's lag are printed
    #[command(subcommand)]
    action: Option<Action>,
}

#[derive(Debug, clap::Subcommand)]
enum Action {
    /// Print the leader and the voters, or how far each member has come
    Describe {
        #[arg(long, required_unless_present = "replication", conflicts_with = "replication")]
        status: bool,
        #[arg(long)]
        replication: bool,
        /// Print times as how long ago they were
        #[arg(long, requires = "replication")]
        human_readable: bool,
    },
    /// Add a voter. It votes once it has caught up
    AddController {
        #[arg(value_name = "ID@HOST:PORT", value_parser = zooka_config::quorum::voter)]
        voter: (BrokerId, HostPort),
    },
    /// Remove a member
    RemoveController {
        #[arg(long, short = 'i', value_name = "ID")]
        controller_id: u32,
        /// Refuse unless the member has this directory
        #[arg(long, short = 'd', value_name = "UUID", allow_hyphen_values = true)]
        controller_directory_id: Option<Uuid>,
    },
}

pub async fn run(arguments: Arguments) -> Result<ExitCode> {
    let (quorum, cluster_id) = look_up(&arguments).await?;
    match arguments.action {
        None => {
            status(&quorum, cluster_id)?;
            line("")?;
            replication(&quorum, true)?;
        }
        Some(Action::Describe { status: true, .. }) => status(&quorum, cluster_id)?,
        Some(Action::Describe { human_readable, .. }) => replication(&quorum, human_readable)?,
        Some(Action::AddController { voter: (id, ref address) }) => {
            let add = vec![Member::voter(id.0.into(), address.clone())];
            change(&arguments, &quorum, MemberChange { add, ..MemberChange::default() }).await?;
        }
        Some(Action::RemoveController {
            controller_id: id,
            controller_directory_id: directory,
        }) => {
            let is_meant = |member: &QuorumMember| {
                i64::from(member.id.0) == i64::from(id)
                    && directory.is_none_or(|directory| member.directory == Some(directory))
            };
            if !quorum.members.iter().any(is_meant) {
                bail!("the quorum has no such member {id}; zooka quorum lists those that it has");
            }
            let remove = vec![id.into()];
            change(&arguments, &quorum, MemberChange { remove, ..MemberChange::default() }).await?;
        }
    }
    Ok(ExitCode::SUCCESS)
}

/// The client's file is for the keepers only if it is they that are named.
fn remote(arguments: &Arguments, addresses: Vec<HostPort>) -> Result<RemoteQuorum> {
    let is_for_keepers = !arguments.bootstrap_controller.is_empty();
    let file = arguments.brokers.command_config().filter(|_| is_for_keepers);
    let settings =
        file.map(zooka_config::providers::read_properties).transpose()?.unwrap_or_default();
    let credentials = PeerCredentials::of_client(&ClientSecurity::from_properties(&settings)?);
    Ok(RemoteQuorum::new(addresses, credentials))
}

/// With the cluster's id, which only brokers know.
async fn look_up(arguments: &Arguments) -> Result<(Quorum, Option<String>)> {
    if !arguments.bootstrap_controller.is_empty() {
        let status = remote(arguments, arguments.bootstrap_controller.clone())?.status().await?;
        return Ok((describe_quorum(&status, &ListenerName::new("CONTROLLER"))?, None));
    }
    let mut client = arguments.brokers.client()?;
    let quorum = client.quorum().await?.context(
        "this cluster does not set process.roles; for an ensemble of keepers, give \
         --bootstrap-controller",
    )?;
    Ok((quorum, Some(client.cluster_id().await?)))
}

async fn change(arguments: &Arguments, quorum: &Quorum, change: MemberChange) -> Result<()> {
    let known = quorum.members.iter().filter_map(|member| Some(member.endpoint.clone()?.1));
    let addresses = arguments.bootstrap_controller.iter().cloned().chain(known).collect();
    let members = remote(arguments, addresses)?.change_members(change).await?;
    let voters = members.iter().filter(|member| !member.observer);
    let voters = joined(voters.map(|member| format!("{}@{}", member.id, member.peer)));
    Ok(line(format_args!("The voters are now {voters}. List them in each node's settings too."))?)
}

/// The keepers' account of themselves, in Kafka's terms.
pub fn describe_quorum(status: &QuorumStatus, listener: &ListenerName) -> Result<Quorum> {
    let id = |id: i64| id.try_into().map(BrokerId).context("a member's id is too large to show");
    let leader =
        status.leader.context("the quorum has no leader; start a majority of its voters")?;
    let now = Timestamp::now();
    let member = |known: &MemberStatus| {
        let last_fetch = known.last_contact.map(|ago| Timestamp(now.0 - ago.as_millis() as i64));
        let last_fetch = if known.member.id == leader { Some(now) } else { last_fetch };
        Ok(QuorumMember {
            id: id(known.member.id)?,
            votes: !known.member.observer && !known.joining,
            directory: Uuid::from_wire(u128::from(known.directory).to_le_bytes()),
            endpoint: Some((listener.clone(), known.member.peer.clone())),
            log_end: known.log_end.map(u64::cast_signed),
            last_fetch,
            last_caught_up: last_fetch.filter(|_| known.lag == Some(0)),
        })
    };
    Ok(Quorum {
        leader: id(leader)?,
        epoch: status.term.try_into().unwrap_or(i32::MAX),
        high_watermark: status.committed.cast_signed(),
        members: status.members.iter().map(member).collect::<Result<_>>()?,
    })
}

fn status(quorum: &Quorum, cluster_id: Option<String>) -> Result<()> {
    let of_kind = |votes| quorum.members.iter().filter(move |member| member.votes == votes);
    let leader = of_kind(true).find(|member| member.id == quorum.leader);
    let last = of_kind(true).min_by_key(|member| (member.log_end, member.id != quorum.leader));
    let lag = last.and_then(|last| quorum.lag(last));
    let caught_up = |member: Option<&QuorumMember>| Some(member?.last_caught_up?.0);
    let lag_ms = caught_up(leader).zip(caught_up(last)).map(|(now, then)| now.saturating_sub(then));
    let list = |votes| format!("[{}]", of_kind(votes).map(as_json).collect::<Vec<_>>().join(", "));
    let rows = [
        ("LeaderId:", quorum.leader.to_string()),
        ("LeaderEpoch:", quorum.epoch.to_string()),
        ("HighWatermark:", quorum.high_watermark.to_string()),
        ("MaxFollowerLag:", lag.unwrap_or(-1).to_string()),
        ("MaxFollowerLagTimeMs:", lag_ms.unwrap_or(-1).to_string()),
        ("CurrentVoters:", list(true)),
        ("CurrentObservers:", list(false)),
    ];
    let mut rows = cluster_id.map(|id| ("ClusterId:", id)).into_iter().chain(rows);
    Ok(rows.try_for_each(|(label, value)| line(format_args!("{label:<24}{value}")))?)
}

fn as_json(member: &QuorumMember) -> String {
    let directory = serde_json::json!(member.directory.map(|id| id.to_string()));
    let endpoints = member.endpoint.as_ref().map(|(name, address)| {
        format!(", \"endpoints\": [{}]", serde_json::json!(format!("{name}://{address}")))
    });
    let (id, endpoints) = (member.id, endpoints.unwrap_or_default());
    format!("{{\"id\": {id}, \"directoryId\": {directory}{endpoints}}}")
}

fn replication(quorum: &Quorum, human_readable: bool) -> Result<()> {
    let now = Timestamp::now();
    let time = |time: Option<Timestamp>| match time {
        Some(time) if human_readable => format!("{} ms ago", now.0.saturating_sub(time.0).max(0)),
        _ => time.map_or(-1, |time| time.0).to_string(),
    };
    let mut members: Vec<_> = quorum.members.iter().collect();
    members.sort_by_key(|member| (member.id != quorum.leader, !member.votes));
    let row = |member: &QuorumMember| {
        let role = match member.votes {
            true if member.id == quorum.leader => "Leader",
            true => "Follower",
            false => "Observer",
        };
        [
            member.id.to_string(),
            member.directory.unwrap_or(Uuid([0; 16])).to_string(),
            member.log_end.unwrap_or(-1).to_string(),
            quorum.lag(member).unwrap_or(-1).to_string(),
            time(member.last_fetch),
            time(member.last_caught_up),
            role.to_owned(),
        ]
    };
    let headings = [
        "NodeId",
        "DirectoryId",
        "LogEndOffset",
        "Lag",
        "LastFetchTimestamp",
        "LastCaughtUpTimestamp",
        "Status",
    ];
    table(headings, members.into_iter().map(row))
}
