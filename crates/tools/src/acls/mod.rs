//! `kafka-acls.sh`.

mod selection;
mod store;

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, bail, ensure};
use zooka_access::{Entry, Filter, Matching, Pattern, ResourceType};

use crate::connect::{Access, AdminOrZooKeeper};
use crate::options::Options;
use crate::output::{self, line};
use selection::Selection;

#[derive(Debug, clap::Args)]
#[command(infer_long_args = true)]
#[command(group = clap::ArgGroup::new("action").required(true).args(["add", "remove", "list"]))]
pub struct Arguments {
    #[command(flatten)]
    access: AdminOrZooKeeper,
    /// zookeeper.connect=ADDRESSES is the same as --zookeeper
    #[arg(long, value_name = "KEY=VALUE")]
    authorizer_properties: Vec<String>,
    #[arg(long, hide = true, value_parser = [
        "kafka.security.authorizer.AclAuthorizer",
        "kafka.security.auth.SimpleAclAuthorizer",
    ])]
    authorizer: Option<String>,
    /// Add the ACLs to the resources
    #[arg(long)]
    add: bool,
    /// Remove the ACLs from the resources, or all of theirs if no principal is named
    #[arg(long)]
    remove: bool,
    /// List the ACLs of the resources, or of all
    #[arg(long, conflicts_with_all = ["producer", "consumer", "allow_principal", "deny_principal"])]
    list: bool,
    /// List only the ACLs that name this principal
    #[arg(long, value_parser = selection::principal, conflicts_with_all = ["add", "remove"])]
    principal: Vec<String>,
    /// List as JSON
    #[arg(long, conflicts_with_all = ["add", "remove"])]
    json: bool,
    /// Remove without asking
    #[arg(long)]
    force: bool,
    #[command(flatten)]
    selection: Selection,
}

pub async fn run(mut arguments: Arguments) -> Result<()> {
    let mut options = Options::read(None, &arguments.authorizer_properties)?;
    arguments.access.or_zookeeper(options.parse("zookeeper.connect")?);
    options.finish();
    let work = async |access: &mut Access| match arguments {
        Arguments { add: true, .. } => add(access, &arguments.selection).await,
        Arguments { remove: true, .. } => remove(access, &arguments).await,
        _ => list(access, &arguments).await,
    };
    arguments.access.with(work).await
}

async fn add(access: &mut Access, selection: &Selection) -> Result<()> {
    let Matching::Only(pattern_type) = selection.resource_pattern_type else {
        bail!("--add needs a --resource-pattern-type of literal or prefixed");
    };
    let mut additions = Vec::new();
    for ((resource_type, name), entries) in selection.entries()? {
        ensure!(!entries.is_empty(), "--add needs --allow-principal or --deny-principal");
        let pattern = Pattern { resource_type, pattern_type, name: name.into() };
        pattern.check().map_err(anyhow::Error::msg)?;
        additions.push((pattern, entries.into_iter().map(selection::as_brokers_match).collect()));
    }
    for (pattern, entries) in additions {
        line(format_args!(
            "Adding ACLs for resource `{}`: {}\n",
            named(&pattern),
            block(&entries)
        ))?;
        store::add(access, pattern, &entries).await?;
    }
    Ok(())
}

async fn remove(access: &mut Access, arguments: &Arguments) -> Result<()> {
    let matching = arguments.selection.resource_pattern_type;
    for ((resource_type, name), entries) in arguments.selection.entries()? {
        let subject = described(resource_type, &name, matching);
        let question = match entries.is_empty() {
            true => format!("delete all ACLs for resource filter `{subject}`"),
            false => format!("remove ACLs: {}\n from resource filter `{subject}`", block(&entries)),
        };
        if !arguments.force && !confirms(&question)? {
            continue;
        }
        let whole = arguments.selection.filter((resource_type, name));
        let respelled = entries.iter().cloned().map(selection::as_brokers_match);
        let spellings: BTreeSet<_> = respelled.chain(entries.iter().cloned()).collect();
        let exact = spellings.iter().map(|entry| Filter {
            principal: Some(entry.principal.to_string()),
            host: Some(entry.host.to_string()),
            operation: Some(entry.operation),
            permission: Some(entry.permission),
            ..whole.clone()
        });
        let filters = if entries.is_empty() { vec![whole.clone()] } else { exact.collect() };
        store::remove(access, &filters).await?;
    }
    Ok(())
}

fn confirms(question: &str) -> Result<bool> {
    line(format_args!("Are you sure you want to {question}? (y/n)"))?;
    let mut answer = String::new();
    let has_answer = std::io::stdin().read_line(&mut answer)? > 0;
    ensure!(has_answer, "standard input has no answer; use --force to remove without asking");
    Ok(answer.trim().eq_ignore_ascii_case("y"))
}

async fn list(access: &mut Access, arguments: &Arguments) -> Result<()> {
    let resources = arguments.selection.resources()?.into_iter();
    let mut filters: Vec<_> = resources.map(|each| arguments.selection.filter(each)).collect();
    filters.extend(filters.is_empty().then(Filter::default));
    let mut acls = BTreeSet::from_iter(store::find(access, &filters).await?);
    let wanted = &arguments.principal;
    acls.retain(|(_, acl)| wanted.is_empty() || wanted.iter().any(|each| **each == *acl.principal));
    if arguments.json {
        return output::json(&Vec::from_iter(acls.iter().map(to_json)));
    }
    let mut found = BTreeMap::<Pattern, BTreeSet<Entry>>::new();
    for (pattern, entry) in acls {
        found.entry(pattern).or_default().insert(entry);
    }
    let print = |principal: Option<&str>| {
        for (pattern, entries) in &found {
            let shown = |entry: &&Entry| principal.is_none_or(|only| *only == *entry.principal);
            let entries: BTreeSet<_> = entries.iter().filter(shown).cloned().collect();
            if !entries.is_empty() {
                let (pattern, entries) = (named(pattern), block(&entries));
                line(format_args!("Current ACLs for resource `{pattern}`: {entries}\n"))?;
            }
        }
        Ok(())
    };
    for principal in &arguments.principal {
        line(format_args!("ACLs for principal `{principal}`"))?;
        print(Some(principal))?;
    }
    if arguments.principal.is_empty() { print(None) } else { Ok(()) }
}

fn to_json((pattern, entry): &(Pattern, Entry)) -> serde_json::Value {
    serde_json::json!({
        "resource_type": pattern.resource_type.name(),
        "name": &*pattern.name,
        "pattern_type": pattern.pattern_type.name(),
        "principal": &*entry.principal,
        "host": &*entry.host,
        "operation": entry.operation.name(),
        "permission": entry.permission.name(),
    })
}

fn named(pattern: &Pattern) -> String {
    described(pattern.resource_type, &pattern.name, Matching::Only(pattern.pattern_type))
}

fn described(resource_type: ResourceType, name: &str, matching: Matching) -> String {
    let pattern_type = match matching {
        Matching::Any => "ANY".to_owned(),
        Matching::Applying => "MATCH".to_owned(),
        Matching::Only(pattern_type) => pattern_type.to_string(),
    };
    let name = one_line(name);
    format!(
        "ResourcePattern(resourceType={resource_type}, name={name}, patternType={pattern_type})"
    )
}

fn block(entries: &BTreeSet<Entry>) -> String {
    let lines = entries.iter().map(|Entry { principal, host, operation, permission }| {
        let (principal, host) = (one_line(principal), one_line(host));
        format!(
            "\t(principal={principal}, host={host}, operation={operation}, permissionType={permission})"
        )
    });
    format!("\n {} ", Vec::from_iter(lines).join("\n"))
}

/// A name must not pass for a line of the listing.
fn one_line(text: &str) -> String {
    output::printable(text.as_bytes()).replace('\n', "\\n")
}
