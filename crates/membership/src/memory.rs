//! What a broker leaves in each log directory for its next start, and what that start concludes.

use serde::{Deserialize, Serialize};
use zooka_types::SessionId;
use zooka_znodes::DoubtReason;

const VERSION: u32 = 1;

/// Where a memory lies. While both parts stay the same, so does the page cache over the directory.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Place {
    /// The kernel's boot id, on a system that has one.
    pub boot: Option<String>,
    /// Tells the file from any copy of it.
    pub file: String,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Memory {
    version: u32,
    /// Set from before the logs load until there is known to be no doubt, or ZooKeeper holds it.
    pub doubt: bool,
    /// Where it lay when `sessions` were written.
    place: Option<Place>,
    sessions: Vec<i64>,
    directories: usize,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("a newer zooka wrote it, in version {0}; start that release or a later one")]
pub struct NewerMemory(u32);

impl Default for Memory {
    fn default() -> Memory {
        Memory { version: VERSION, doubt: false, place: None, sessions: Vec::new(), directories: 0 }
    }
}

impl Memory {
    pub const FILE_NAME: &str = "zooka-session.json";
    /// One sector, so it is overwritten whole, and on a full disk too.
    const BYTES: usize = 512;

    /// Damage counts as doubt, since it may have hidden one.
    pub fn decode(data: &[u8]) -> Result<Memory, NewerMemory> {
        #[derive(Deserialize)]
        struct Versioned {
            version: u32,
        }
        match serde_json::from_slice(data) {
            Ok(Versioned { version }) if version > VERSION => Err(NewerMemory(version)),
            _ => {
                Ok(serde_json::from_slice(data)
                    .unwrap_or(Memory { doubt: true, ..Memory::default() }))
            }
        }
    }

    pub fn encode(&self) -> Vec<u8> {
        let json = serde_json::to_string(self).expect("it holds only text and numbers");
        format!("{json:<width$}\n", width = Self::BYTES - 1).into_bytes()
    }

    /// Records that these sessions were used from `place`, one of so many directories.
    pub fn claim(&mut self, place: Place, sessions: &[SessionId], directories: usize) {
        (self.place, self.directories) = (Some(place), directories);
        self.sessions = sessions.iter().map(|session| session.0).collect();
    }
}

/// What loading the logs showed.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct LogsFound {
    /// Every directory had the mark of a clean stop.
    pub clean_stop: bool,
    /// Some log is corrupt, or shorter than its checkpoints say.
    pub has_lost_records: bool,
    /// Some directory had no clean stop, and its file system has been mounted again since.
    pub page_cache_lost: bool,
}

/// What the log directories say of the process that used them last.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Heritage {
    /// It ran under this boot on these very directories, whose locks we now hold. So it is dead,
    /// and all that it wrote is here.
    pub same_boot: bool,
    /// Some directory was copied or restored since that process used it.
    pub is_copy: bool,
    pub sessions: Vec<SessionId>,
    /// Those of `sessions` that every directory names.
    common_sessions: Vec<SessionId>,
    unsettled: bool,
    has_new_directory: bool,
    lacks_a_directory: bool,
}

impl Heritage {
    /// Takes each directory's memory (the default if it has none) and where that lies now.
    pub fn of(directories: &[(Memory, Place)]) -> Heritage {
        let memories = || directories.iter().map(|(memory, _)| memory);
        let mut sessions = Vec::new();
        for session in memories().flat_map(|memory| &memory.sessions).copied().map(SessionId) {
            if !sessions.contains(&session) {
                sessions.push(session);
            }
        }
        let unmoved = |(memory, place): &(Memory, Place)| {
            place.boot.is_some() && memory.place.as_ref() == Some(place)
        };
        let is_common = |session: &SessionId| memories().all(|it| it.sessions.contains(&session.0));
        Heritage {
            same_boot: directories.iter().all(unmoved),
            is_copy: directories.iter().any(|(memory, current)| {
                memory.place.as_ref().is_some_and(|stored| stored.file != current.file)
            }),
            common_sessions: sessions.iter().copied().filter(is_common).collect(),
            sessions,
            unsettled: memories().any(|memory| memory.doubt),
            has_new_directory: memories().any(|memory| memory.place.is_none()),
            lacks_a_directory: memories().any(|memory| memory.directories > directories.len()),
        }
    }

    /// Whether every directory was in use when the broker registered in `session`. Each one records
    /// a session before the registration, so a directory that lacks it is an older copy.
    pub fn has_seen_session(&self, session: SessionId) -> bool {
        self.common_sessions.contains(&session)
    }

    /// Why the logs may lack acknowledged records, if they may.
    pub fn doubt(&self, logs: LogsFound) -> Option<DoubtReason> {
        let whole = logs.clean_stop || (self.same_boot && !logs.page_cache_lost);
        if logs.has_lost_records {
            Some(DoubtReason::CutLog)
        } else if self.lacks_a_directory || (!whole && self.has_new_directory) {
            Some(DoubtReason::EmptyDisk)
        } else if !whole {
            Some(DoubtReason::Reboot)
        } else {
            self.unsettled.then_some(DoubtReason::EarlierStart)
        }
    }
}

#[cfg(test)]
mod tests {
    use DoubtReason::*;

    use super::*;

    fn place(boot: &str, file: &str) -> Place {
        Place { boot: Some(boot.to_owned()), file: file.to_owned() }
    }

    fn claimed(directories: usize) -> Memory {
        let mut memory = Memory::default();
        memory.claim(place("a", "1"), &[SessionId(i64::MIN); 4], directories);
        Memory::decode(&memory.encode()).unwrap()
    }

    #[test]
    fn doubt_follows_from_what_the_directory_shows() {
        let unsettled = Memory { doubt: true, ..claimed(1) };
        let cases = [
            ("kill -9", claimed(1), place("a", "1"), false, false, None),
            ("clean reboot", claimed(1), place("b", "1"), true, false, None),
            ("stopped Kafka", Memory::default(), place("a", "1"), true, false, None),
            ("power cut", claimed(1), place("b", "1"), false, false, Some(Reboot)),
            ("copy", claimed(1), place("a", "2"), false, false, Some(Reboot)),
            ("wiped", Memory::default(), place("a", "1"), false, false, Some(EmptyDisk)),
            ("directory gone", claimed(2), place("a", "1"), true, false, Some(EmptyDisk)),
            ("cut", claimed(1), place("a", "1"), true, true, Some(CutLog)),
            ("died starting", unsettled, place("a", "1"), true, false, Some(EarlierStart)),
        ];
        for (name, memory, place, clean_stop, has_lost_records, doubt) in cases {
            let logs = LogsFound { clean_stop, has_lost_records, page_cache_lost: false };
            assert_eq!(Heritage::of(&[(memory, place)]).doubt(logs), doubt, "{name}");
        }
        let remounted =
            LogsFound { clean_stop: false, has_lost_records: false, page_cache_lost: true };
        assert_eq!(Heritage::of(&[(claimed(1), place("a", "1"))]).doubt(remounted), Some(Reboot));
    }

    #[test]
    fn one_directory_that_lacks_the_last_session_makes_the_broker_stale() {
        let directory = |sessions: &[i64]| {
            let memory = Memory { sessions: sessions.to_vec(), ..claimed(2) };
            (memory, place("a", "1"))
        };
        let heritage = Heritage::of(&[directory(&[1, 2]), directory(&[1])]);
        assert!(heritage.has_seen_session(SessionId(1)));
        assert!(!heritage.has_seen_session(SessionId(2)));
    }

    #[test]
    fn damage_is_doubt_and_a_newer_version_is_refused() {
        let data = claimed(1).encode();
        assert_eq!(data.len(), Memory::BYTES);
        for at in 0..data.trim_ascii().len() {
            assert!(Memory::decode(&data[..at]).unwrap().doubt);
            let mut damaged = data.clone();
            damaged[at] = 0;
            assert!(Memory::decode(&damaged).unwrap().doubt);
        }
        assert_eq!(Memory::decode(br#"{"version":2}"#), Err(NewerMemory(2)));
    }
}
