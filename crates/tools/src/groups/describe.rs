//! `consumer-groups --list` and `--describe`.

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use zooka_admin::{Client, Group, Member, Position};
use zooka_types::BrokerId;

use super::{choices, refusal, row};
use crate::output::{self, joined, line};

const STATES: [&str; 7] = [
    "Stable",
    "Empty",
    "Dead",
    "PreparingRebalance",
    "CompletingRebalance",
    "Assigning",
    "Reconciling",
];
const TYPES: [&str; 2] = ["Classic", "Consumer"];
pub const MISSING: &str = "-";

#[derive(Debug, clap::Args)]
#[group(conflicts_with_all = ["delete", "delete_offsets", "reset_offsets"])]
pub struct View {
    /// Describe offsets and lag, as is the default
    #[arg(long = "offsets", conflicts_with_all = ["list", "members", "state"])]
    _offsets: bool,
    /// Describe the members
    #[arg(long, conflicts_with_all = ["list", "state"])]
    members: bool,
    /// With --members, also their partitions
    #[arg(long)]
    verbose: bool,
    /// Show the state; with --list, only of groups in these states
    #[arg(long, value_name = "STATES", num_args = 0..=1, default_missing_value = "")]
    state: Option<String>,
    /// With --list, show the type, only of groups of these types
    #[arg(long = "type", value_name = "TYPES", num_args = 0..=1, default_missing_value = "", conflicts_with = "describe")]
    kind: Option<String>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub async fn list(client: &mut Client, view: &View) -> Result<()> {
    let states = choices("--state", view.state.as_deref(), &STATES)?;
    let kinds = choices("--type", view.kind.as_deref(), &TYPES)?;
    let mut groups = client.groups().await?;
    for group in &mut groups {
        let known = TYPES.into_iter().find(|name| name.eq_ignore_ascii_case(&group.kind));
        group.kind = known.unwrap_or("Unknown").to_owned();
    }
    let passes = |wanted: &[&str], value: &str| wanted.is_empty() || wanted.contains(&value);
    groups.retain(|group| passes(&states, &group.state) && passes(&kinds, &group.kind));
    if view.json {
        let listed =
            groups.iter().map(|g| json!({ "group": g.id, "state": g.state, "type": g.kind }));
        return output::json(&Vec::from_iter(listed));
    }
    let shown = [true, view.kind.is_some(), view.state.is_some()];
    if shown == [true, false, false] {
        return Ok(groups.iter().try_for_each(|group| line(&group.id))?);
    }
    let widths = [widest(groups.iter().map(|group| &*group.id), 15) + 10, 20, 20];
    let rows = groups.iter().map(|group| [&*group.id, &group.kind, &group.state]);
    [["GROUP", "TYPE", "STATE"]].into_iter().chain(rows).try_for_each(|cells| {
        let cells =
            cells.into_iter().zip(shown).filter_map(|(cell, is_shown)| is_shown.then_some(cell));
        row(&widths, &Vec::from_iter(cells))
    })
}

pub async fn describe(client: &mut Client, groups: &[String], view: &View) -> Result<()> {
    ensure!(
        view.state.as_deref().is_none_or(str::is_empty),
        "--state takes a value only with --list; leave the value out"
    );
    let mut described = Vec::new();
    for id in groups {
        let group = client.describe_group(id).await?;
        if view.json {
            described.push(to_json(&group, &client.positions(&group).await?));
            continue;
        }
        match group.state.as_str() {
            "Dead" => {
                refusal(format_args!("Consumer group '{id}' does not exist."))?;
                continue;
            }
            "Stable" => {}
            "Empty" => output::note(format_args!("Consumer group '{id}' has no active members.")),
            _ => output::note(format_args!("Warning: Consumer group '{id}' is rebalancing.")),
        }
        if view.state.is_some() {
            state(&group)?;
        } else if view.members {
            members(&group, view.verbose)?;
        } else {
            offsets(id, &client.positions(&group).await?)?;
        }
    }
    if view.json { output::json(&described) } else { Ok(()) }
}

fn widest<'a>(cells: impl Iterator<Item = &'a str>, least: usize) -> usize {
    cells.map(|cell| cell.chars().count()).fold(least, usize::max)
}

/// Each column has a heading and a least width, and grows to fit its cells.
fn table(columns: &[(&str, usize)], rows: &[Vec<String>]) -> Result<()> {
    let width = |(place, (_, least)): (usize, &(&str, usize))| match least {
        0 => 0,
        _ => widest(rows.iter().map(|cells| &*cells[place]), *least),
    };
    let widths: Vec<_> = columns.iter().enumerate().map(width).collect();
    line("")?;
    row(&widths, &Vec::from_iter(columns.iter().map(|(heading, _)| heading)))?;
    rows.iter().try_for_each(|cells| row(&widths, cells))
}

pub fn offsets(group: &str, positions: &[Position]) -> Result<()> {
    let columns = [
        ("GROUP", 15),
        ("TOPIC", 15),
        ("PARTITION", 10),
        ("CURRENT-OFFSET", 15),
        ("LOG-END-OFFSET", 15),
        ("LAG", 15),
        ("CONSUMER-ID", 15),
        ("HOST", 15),
        ("CLIENT-ID", 0),
    ];
    let rows = positions.iter().map(|at| {
        let numbers = [
            Some(at.partition.index.into()),
            at.committed.map(|o| o.0),
            at.end.map(|o| o.0),
            at.lag(),
        ];
        let numbers = numbers.map(|number| number.map_or(MISSING.into(), |n| n.to_string()));
        let member = at.member.map_or([MISSING; 3], |m| [&*m.id, &m.host, &m.client_id]);
        let names = [group, &at.partition.topic].map(String::from);
        [&names[..], &numbers, &member.map(String::from)].concat()
    });
    if positions.is_empty() { Ok(()) } else { table(&columns, &Vec::from_iter(rows)) }
}

fn members(group: &Group, verbose: bool) -> Result<()> {
    let has_static = group.members.iter().any(|member| member.instance_id.is_some());
    let mut columns = vec![("GROUP", 15), ("CONSUMER-ID", 15)];
    columns.extend(has_static.then_some(("GROUP-INSTANCE-ID", 17)));
    columns.extend([("HOST", 15), ("CLIENT-ID", 15), ("#PARTITIONS", 15)]);
    columns.push((if verbose { "ASSIGNMENT" } else { "" }, 0));
    let rows = group.members.iter().map(|member| {
        let mut cells = vec![group.id.clone(), member.id.clone()];
        cells.extend(has_static.then(|| member.instance_id.clone().unwrap_or_default()));
        cells.extend([member.host.clone(), member.client_id.clone()]);
        cells.push(member.assignment.len().to_string());
        cells.push(if verbose { assignment(member) } else { String::new() });
        cells
    });
    if group.members.is_empty() { Ok(()) } else { table(&columns, &Vec::from_iter(rows)) }
}

fn assignment(member: &Member) -> String {
    let mut partitions = member.assignment.clone();
    partitions.sort();
    let topics = partitions.chunk_by(|a, b| a.topic == b.topic);
    let lists = topics.map(|topic| format!("({})", joined(topic.iter().map(|each| each.index))));
    if partitions.is_empty() { MISSING.into() } else { Vec::from_iter(lists).join(", ") }
}

fn state(group: &Group) -> Result<()> {
    let (id, address) = &group.coordinator;
    let coordinator = format!("{address}  ({})", BrokerId::to_wire(*id));
    let columns = [
        ("GROUP", 25),
        ("COORDINATOR (ID)", 25),
        ("ASSIGNMENT-STRATEGY", 20),
        ("STATE", 15),
        ("#MEMBERS", 0),
    ];
    let count = group.members.len().to_string();
    let cells = [&group.id, &coordinator, &group.assignor, &group.state, &count];
    table(&columns, &[cells.map(String::clone).to_vec()])
}

fn to_json(group: &Group, positions: &[Position]) -> Value {
    let members = group.members.iter().map(|member| {
        let assigned = member.assignment.iter();
        let assigned =
            assigned.map(|each| json!({ "topic": each.topic.as_str(), "partition": each.index }));
        json!({
            "id": member.id, "instance_id": member.instance_id, "client_id": member.client_id,
            "host": member.host, "assignment": Vec::from_iter(assigned),
        })
    });
    let offsets = positions.iter().map(|at| {
        json!({
            "topic": at.partition.topic.as_str(), "partition": at.partition.index,
            "committed": at.committed.map(|offset| offset.0), "end": at.end.map(|offset| offset.0),
            "lag": at.lag(), "member": at.member.map(|member| &member.id),
        })
    });
    json!({
        "group": group.id, "state": group.state, "assignor": group.assignor,
        "coordinator": group.coordinator.0.map(|id| id.0),
        "members": Vec::from_iter(members), "offsets": Vec::from_iter(offsets),
    })
}
