//! The values of `inter.broker.protocol.version`.

use std::fmt;

/// `3.6-IV2` is major 3, minor 6, step 2.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ProtocolVersion {
    pub major: u8,
    pub minor: u8,
    pub step: u8,
}

impl ProtocolVersion {
    /// The oldest that zooka speaks with other brokers.
    pub const OLDEST: ProtocolVersion = ProtocolVersion::new(2, 8, 0);
    pub const LATEST: ProtocolVersion = ProtocolVersion::new(3, 9, 0);

    pub const fn new(major: u8, minor: u8, step: u8) -> ProtocolVersion {
        ProtocolVersion { major, minor, step }
    }

    /// A release with no step, such as `3.6` or `3.6.1`, means its last step.
    pub fn parse(text: &str) -> Option<ProtocolVersion> {
        let text = text.to_ascii_uppercase();
        let (release, step) = match text.split_once("-IV") {
            Some((release, step)) => (release, Some(step.parse().ok()?)),
            None => (text.as_str(), None),
        };
        let mut numbers = release.split('.').map(|number| number.parse().ok());
        let (major, minor) = (numbers.next()??, numbers.next()??);
        let last = match (major, minor) {
            (0, 8 | 9) | (1, 0 | 1) | (2, 5 | 6) | (3, 1 | 2 | 4 | 8 | 9) => 0,
            (2, 0 | 2..=4 | 8) | (3, 0) => 1,
            (0, 10 | 11) | (2, 1 | 7) | (3, 5 | 6) => 2,
            (3, 3) => 3,
            (3, 7) => 4,
            _ => return None,
        };
        let step = step.unwrap_or(last);
        (step <= last).then_some(ProtocolVersion { major, minor, step })
    }
}

impl fmt::Display for ProtocolVersion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}-IV{}", self.major, self.minor, self.step)
    }
}
