//! One ZooKeeper address for the cluster, which works while any majority of the voters lives.

use std::sync::Arc;

use tokio::io::copy_bidirectional;
use tokio::net::{TcpListener, TcpStream};
use zooka_types::HostPort;

pub async fn relay(listener: TcpListener, voters: Arc<[HostPort]>) {
    // A client that gives up on a frozen voter gets the next one.
    for first in (0..voters.len()).cycle() {
        match listener.accept().await {
            Ok((client, _)) => drop(tokio::spawn(pass_on(client, voters.clone(), first))),
            Err(_) => tokio::time::sleep(std::time::Duration::from_millis(100)).await,
        }
    }
}

async fn pass_on(mut client: TcpStream, voters: Arc<[HostPort]>, first: usize) {
    for voter in voters[first..].iter().chain(&voters[..first]) {
        if let Ok(mut keeper) = TcpStream::connect((voter.host.as_str(), voter.port)).await {
            let _ = client.set_nodelay(true).and(keeper.set_nodelay(true));
            // Either side may hang up, which the other then sees.
            let _ = copy_bidirectional(&mut client, &mut keeper).await;
            return;
        }
    }
}
