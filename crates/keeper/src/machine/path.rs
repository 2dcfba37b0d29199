use super::ZkError;

/// `None` for the root, and for text with no slash.
pub fn parent(path: &str) -> Option<&str> {
    match path.rsplit_once('/')? {
        ("", "") => None,
        ("", _) => Some("/"),
        (parent, _) => Some(parent),
    }
}

pub fn validate(path: &str) -> Result<(), ZkError> {
    // ZooKeeper bans surrogates, and so everything above U+FFFF.
    let banned = |c: char| c.is_control() || matches!(c, '\u{e000}'..='\u{f8ff}' | '\u{fff0}'..);
    let valid = path.strip_prefix('/').is_some_and(|names| {
        names.is_empty() || names.split('/').all(|name| !matches!(name, "" | "." | ".."))
    });
    if valid && !path.contains(banned) { Ok(()) } else { Err(ZkError::BadArguments) }
}
