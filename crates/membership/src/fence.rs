//! Which of a controller's commands a broker may still carry out.

use zooka_types::{BrokerEpoch, ControllerEpoch, ErrorCode};

/// Where a command comes from, and whom it is for.
#[derive(Debug, Clone, Copy)]
pub struct Origin {
    pub controller: ControllerEpoch,
    /// Connections are numbered in the order in which they were accepted.
    pub connection: u64,
    pub meant_for: Option<BrokerEpoch>,
}

/// Remembers where the latest command came from.
#[derive(Debug, Default)]
pub struct Fence {
    newest: (ControllerEpoch, u64),
}

impl Fence {
    /// `ours` is the epoch of this process's latest registration. A command can overtake the news
    /// of the first, so hold it back while the broker is still joining.
    pub fn admit(&mut self, origin: Origin, ours: Option<BrokerEpoch>) -> Result<(), ErrorCode> {
        // A role that was meant for an earlier process counts on records that we may have lost.
        if ours.is_none() || (origin.meant_for.is_some() && origin.meant_for < ours) {
            return Err(ErrorCode::StaleBrokerEpoch);
        }
        // A controller that has given up on a connection has since sent later news, which a
        // command that was stuck in that connection would undo.
        let from = (origin.controller, origin.connection);
        if from < self.newest {
            return Err(ErrorCode::StaleControllerEpoch);
        }
        self.newest = from;
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use ErrorCode::{StaleBrokerEpoch, StaleControllerEpoch};

    use super::*;

    #[test]
    fn only_the_newest_source_commands_the_present_registration() {
        let mut fence = Fence::default();
        let cases = [
            ("not registered", 1, 1, Some(5), None, Err(StaleBrokerEpoch)),
            ("for an earlier registration", 1, 1, Some(5), Some(7), Err(StaleBrokerEpoch)),
            ("current", 1, 3, Some(7), Some(7), Ok(())),
            ("for a registration not yet heard of", 1, 3, Some(9), Some(7), Ok(())),
            ("abandoned connection", 1, 2, Some(7), Some(7), Err(StaleControllerEpoch)),
            ("new controller, old connection", 2, 1, None, Some(7), Ok(())),
            ("old controller, new connection", 1, 4, Some(7), Some(7), Err(StaleControllerEpoch)),
        ];
        for (name, controller, connection, meant_for, ours, outcome) in cases {
            let (controller, meant_for) = (ControllerEpoch(controller), meant_for.map(BrokerEpoch));
            let origin = Origin { controller, connection, meant_for };
            assert_eq!(fence.admit(origin, ours.map(BrokerEpoch)), outcome, "{name}");
        }
    }
}
