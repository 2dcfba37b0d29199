//! Carries the controller's commands to brokers, over one connection to each.

use std::collections::HashMap;
use std::sync::Arc;

use tokio::task::{AbortHandle, JoinSet};
use zooka_config::keys;
use zooka_controller::{Answer, Delivery, Event};
use zooka_types::{BrokerEpoch, BrokerId, HostPort};
use zooka_wire::{ClientError, Connection};

use super::{commands, listener};
use crate::Broker;

type Delivered = Result<(Connection, Answer), ClientError>;

/// Dropping it ends every delivery.
#[derive(Default)]
pub(super) struct Courier {
    idle: HashMap<BrokerId, (BrokerEpoch, HostPort, Connection)>,
    latest: HashMap<BrokerId, AbortHandle>,
    trips: JoinSet<(Delivery, Delivered)>,
}

impl Courier {
    pub fn send(&mut self, broker: &Arc<Broker>, delivery: Delivery) {
        let (broker, to) = (broker.clone(), delivery.to);
        let idle = self.idle.remove(&to).filter(|(epoch, address, _)| {
            (*epoch, address) == (delivery.broker_epoch, &delivery.address)
        });
        let trip = self.trips.spawn(async move {
            let outcome = deliver(&broker, &delivery, idle.map(|(.., open)| open)).await;
            (delivery, outcome)
        });
        // One that is still under way was meant for an earlier registration of that broker.
        if let Some(previous) = self.latest.insert(to, trip) {
            previous.abort();
        }
    }

    /// `None` if nothing is under way. It may be cancelled.
    pub async fn next_answer(&mut self) -> Option<Event> {
        loop {
            let (delivery, outcome) = match self.trips.join_next().await? {
                Ok(finished) => finished,
                Err(error) if error.is_panic() => std::panic::resume_unwind(error.into_panic()),
                Err(_) => continue,
            };
            let Delivery { tag, to, broker_epoch, address, .. } = delivery;
            let answer = match outcome {
                Ok((connection, answer)) => {
                    self.idle.insert(to, (broker_epoch, address, connection));
                    answer
                }
                Err(error) => Answer::Failed(error.to_string()),
            };
            return Some(Event::Answered { tag, from: to, answer });
        }
    }
}

async fn deliver(broker: &Broker, delivery: &Delivery, open: Option<Connection>) -> Delivered {
    let config = broker.config();
    let limit = config.get(keys::CONTROLLER_SOCKET_TIMEOUT_MS);
    let mut connection = match open {
        Some(connection) => connection,
        None => {
            let mut fresh =
                broker.connect(delivery.to, listener(&config), &delivery.address, limit).await?;
            fresh.negotiate().await?;
            fresh
        }
    };
    let answer = commands::send(&mut connection, &config, broker.id, delivery).await?;
    Ok((connection, answer))
}
