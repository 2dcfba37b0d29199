//! The spellings that these tools share.

use std::ffi::CStr;

use zooka_tools::output::printable;
use zooka_types::Timestamp;

/// ZooKeeper's rights, in the order in which it prints them.
pub const RIGHTS: [(char, i32); 5] = [('c', 4), ('d', 8), ('r', 1), ('w', 2), ('a', 16)];

pub fn rights(perms: i32) -> String {
    RIGHTS.iter().filter(|(_, bit)| perms & bit != 0).map(|(letter, _)| letter).collect()
}

/// Safe for a terminal, and with no line break.
pub fn one_line(bytes: impl AsRef<[u8]>) -> String {
    printable(bytes.as_ref()).replace('\n', "\\n")
}

/// With `strftime`'s patterns. The C library knows the time zones, at no cost in size.
pub fn local_time(time: Timestamp, pattern: &CStr) -> String {
    let (seconds, mut text) = (time.0.div_euclid(1000) as _, [0u8; 64]);
    // SAFETY: zeros are a valid `tm`, every pointer outlives its call, and `strftime` writes at
    // most the length that it is given. Nothing in this process changes the environment.
    let length = unsafe {
        let mut parts: libc::tm = std::mem::zeroed();
        if libc::localtime_r(&seconds, &mut parts).is_null() {
            return time.0.to_string();
        }
        libc::strftime(text.as_mut_ptr().cast(), text.len(), pattern.as_ptr(), &parts)
    };
    String::from_utf8_lossy(&text[..length]).into_owned()
}

pub fn with_millis(time: Timestamp, pattern: &CStr) -> String {
    format!("{}.{:03}", local_time(time, pattern), time.0.rem_euclid(1000))
}

/// JSON leaves DEL and the C1 controls as they are, and terminals obey those too.
pub fn json_line(value: &serde_json::Value) -> String {
    let mut line = String::new();
    for character in value.to_string().chars() {
        if character.is_control() {
            line += &format!("\\u{:04x}", u32::from(character));
        } else {
            line.push(character);
        }
    }
    line
}

/// ZooKeeper's name for one of its error codes.
pub fn error_name(code: i32) -> String {
    let name = match code {
        -2 => "RuntimeInconsistency",
        -4 => "ConnectionLoss",
        -5 => "MarshallingError",
        -6 => "Unimplemented",
        -8 => "BadArguments",
        -13 => "NewConfigNoQuorum",
        -14 => "ReconfigInProgress",
        -101 => "NoNode",
        -102 => "NoAuth",
        -103 => "BadVersion",
        -108 => "NoChildrenForEphemerals",
        -110 => "NodeExists",
        -111 => "Directory not empty",
        -112 => "Session expired",
        -114 => "InvalidACL",
        -115 => "AuthFailed",
        -118 => "Session moved",
        -119 => "Not a read-only call",
        -121 => "No such watcher",
        -123 => "Reconfig is disabled",
        -124 => "Session closed because client failed to authenticate",
        -125 => "Quota has exceeded",
        _ => return format!("error {code}"),
    };
    name.to_owned()
}

#[test]
fn json_carries_no_control_character_and_keeps_its_value() {
    let value = serde_json::json!("\x1b\u{9b}\x7f\u{e9}");
    assert_eq!(json_line(&value), "\"\\u001b\\u009b\\u007f\u{e9}\"");
}
