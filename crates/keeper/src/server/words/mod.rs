//! The four-letter commands. Health checks and monitors parse these texts.

mod clients;
mod figures;

use super::Shared;
use super::traffic::Traffic;
use crate::Role;

/// The release whose protocol is served, then our own, in the shape that tools expect.
const VERSION: &str =
    concat!("3.9.0-zooka-", env!("CARGO_PKG_VERSION"), ", built on 01/01/1970 00:00 UTC");

/// `None` if the bytes are no command.
pub fn answer(shared: &Shared, word: &[u8; 4]) -> Option<String> {
    let word = str::from_utf8(word).ok()?;
    let answer: fn(&Shared) -> String = match word {
        "ruok" => |_| "imok".to_owned(),
        "isro" => |shared| {
            let is_read_only = mode(shared).map(|mode| mode == "read-only");
            is_read_only.map_or("null", |only| if only { "ro" } else { "rw" }).to_owned()
        },
        "envi" => |_| figures::environment(),
        "srvr" => |shared| figures::summary(shared, ""),
        "stat" => |shared| {
            let clients = clients::connections(shared, false);
            figures::summary(shared, &format!("Clients:\n{clients}"))
        },
        "mntr" => figures::monitor,
        "conf" => figures::settings,
        "dirs" => figures::directories,
        "cons" => |shared| clients::connections(shared, true),
        "dump" => clients::sessions,
        "wchs" => clients::watch_summary,
        "wchc" => clients::watches_by_session,
        "wchp" => clients::watches_by_path,
        "crst" => |shared| {
            let links = &mut shared.hub.lock().links;
            links.values_mut().for_each(|link| link.traffic = Traffic::default());
            "Connection stats reset.\n".to_owned()
        },
        "srst" => |shared| {
            shared.hub.lock().traffic = Traffic::default();
            "Server stats reset.\n".to_owned()
        },
        // The keeper traces nothing and keeps no digests, like a ZooKeeper with both turned off.
        "gtmk" | "stmk" => |_| "0".to_owned(),
        "hash" => |_| String::new(),
        _ => return None,
    };
    let config = &shared.config;
    let is_allowed = word == "srvr"
        || word == "isro" && config.read_only_mode
        || config.allowed_words.iter().any(|allowed| allowed == word || allowed == "*");
    // These name sessions and paths, or change the counts, for whoever asks.
    let is_private = matches!(word, "cons" | "dump" | "wchc" | "wchp" | "crst" | "srst");
    Some(if !is_allowed || is_private && config.security.guard.is_some() {
        format!("{word} is not executed because it is not in the whitelist.\n")
    } else if mode(shared).is_none() && !matches!(word, "ruok" | "isro" | "envi" | "gtmk" | "stmk")
    {
        "This ZooKeeper instance is not currently serving requests\n".to_owned()
    } else {
        answer(shared)
    })
}

/// `None` while no client is served.
fn mode(shared: &Shared) -> Option<&'static str> {
    let role = *shared.role.borrow();
    match role {
        Role::Standalone => Some("standalone"),
        Role::Leader => Some("leader"),
        Role::Follower => Some("follower"),
        Role::Observer => Some("observer"),
        Role::Looking => shared.hub.lock().is_read_only().then_some("read-only"),
    }
}
