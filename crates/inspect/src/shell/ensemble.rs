//! `config` and `reconfig`: the servers of the ensemble.

use std::io::Write;

use zooka_config::properties;
use zooka_tools::output::printable;
use zooka_zk::plain::{Reconfig, Session};

use super::Failure;
use super::print::{self, refusal};
use super::syntax::Call;
use crate::text::error_name;

pub async fn show(call: &Call, zk: &mut Session, out: &mut impl Write) -> Result<(), Failure> {
    let found = zk.config(call.has('w')).await;
    let (text, stat) = found.map_err(|code| refusal(code, "/zookeeper/config"))?;
    let text = printable(&text);
    if call.has('c') {
        let version = text.lines().find_map(|line| line.strip_prefix("version="));
        let clients = text.lines().filter_map(|line| Some(line.split_once(';')?.1));
        writeln!(out, "{} {}", version.unwrap_or_default(), Vec::from_iter(clients).join(","))?;
    } else {
        writeln!(out, "{text}")?;
    }
    if call.has('s') { Ok(print::stat(&stat, out)?) } else { Ok(()) }
}

pub async fn change(call: &Call, zk: &mut Session, out: &mut impl Write) -> Result<(), Failure> {
    let [joining, leaving, members, file, version] =
        ['a', 'r', 'm', 'f', 'v'].map(|flag| call.value::<String>(flag).ok().flatten());
    let ways = [joining.is_some() || leaving.is_some(), members.is_some(), file.is_some()];
    if ways.into_iter().filter(|is_given| *is_given).count() != 1 {
        Err("Give either -file, or -members, or -add and -remove".to_owned())?;
    }
    let listed = |file: String| {
        let lines = properties::read(file.as_ref()).map_err(|error| error.to_string())?;
        let lines = lines.iter().map(|(key, value)| format!("{key}={value}"));
        Ok::<_, String>(Vec::from_iter(lines).join(","))
    };
    let version = version.map_or(Ok(-1), |text| {
        i64::from_str_radix(text.trim_start_matches("0x"), 16)
            .map_err(|_| format!("-v cannot be {text:?}; give the version that `config` shows"))
    })?;
    let members = members.or(file.map(listed).transpose()?);
    let changed = zk.reconfig(&Reconfig { joining, leaving, members, version }).await;
    let (text, stat) = changed.map_err(|code| {
        let remedy = match code.0 {
            -8 => "; write each server as server.N=host:port:port;port, on ports of its own",
            -13 => "; start the servers first",
            -102 => "; log in as a user who may write /zookeeper/config",
            -123 => "; set reconfigEnabled=true on every server",
            _ => "",
        };
        format!("KeeperErrorCode = {}{remedy}", error_name(code.0))
    })?;
    writeln!(out, "Committed new configuration:\n{}", printable(&text))?;
    if call.has('s') { Ok(print::stat(&stat, out)?) } else { Ok(()) }
}
