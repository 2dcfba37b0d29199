//! A broker's requests to the controller, wherever that is now.

use std::time::Duration;

use zooka_config::keys;
use zooka_types::{BrokerId, ErrorCode};
use zooka_wire::{ClientError, Connection, Request};

use crate::Broker;

/// How long a call waits for the cluster to have a controller.
const CONTROLLER_WAIT: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(crate) struct ControllerLink {
    open: Option<(BrokerId, Connection)>,
}

impl ControllerLink {
    /// Sends what `request` makes for the highest version that both sides speak, up to
    /// `max_version`. After an error the request may or may not have been carried out.
    pub async fn call<R: Request>(
        &mut self,
        broker: &Broker,
        max_version: i16,
        request: impl FnOnce(i16) -> R,
    ) -> Result<R::Response, ErrorCode> {
        let config = broker.config();
        let listener = config.control_plane_listener().unwrap_or(config.inter_broker_listener());
        let found = broker.cluster.wait_for(CONTROLLER_WAIT, |view| {
            Some((view.controller?, view.address(view.controller?, listener)?.clone()))
        });
        let (controller, address) = found.await.ok_or(ErrorCode::NotController)?;
        let open = self.open.take().filter(|(known, _)| *known == controller);
        let call = async {
            let mut connection = match open {
                Some((_, connection)) => connection,
                None => {
                    let limit = config.get(keys::CONTROLLER_SOCKET_TIMEOUT_MS);
                    let mut fresh = broker.connect(controller, listener, &address, limit).await?;
                    fresh.negotiate().await?;
                    fresh
                }
            };
            let version = connection.version::<R>()?.min(max_version);
            let response = connection.call(&request(version), version).await?;
            Ok::<_, ClientError>((connection, response))
        };
        // A frozen controller does not answer; its successor ends the wait.
        let replaced = broker.cluster.wait_for(Duration::MAX, |view| {
            view.controller.filter(|successor| *successor != controller)
        });
        let (connection, response) = tokio::select! {
            _ = replaced => return Err(ErrorCode::NotController),
            answer = call => answer.map_err(|error| {
                tracing::debug!("{} to controller {controller} failed: {error}", R::API.name);
                match error {
                    ClientError::Unsupported(_) => ErrorCode::UnsupportedVersion,
                    _ => ErrorCode::NetworkException,
                }
            })?,
        };
        self.open = Some((controller, connection));
        Ok(response)
    }
}
