//! A connection's socket and buffers, which it pays for whenever it waits.

use std::future::poll_fn;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use tokio::time::timeout;
use zooka_access::budget::Share;

use super::Hangup;
use super::inbox::Inbox;
use super::outbox::Outbox;
use super::socket::{Socket, Tls};

pub(super) struct Pipe {
    pub socket: Socket,
    pub inbox: Inbox,
    pub outbox: Outbox,
    pub share: Share,
    /// What the requests hold that wait for replicas or for records.
    pub waiting_bytes: usize,
    pub max_idle: Duration,
}

impl Pipe {
    pub fn held_bytes(&self) -> usize {
        let sealed = self.socket.tls.as_ref().map_or(0, Tls::held_bytes);
        self.inbox.held_bytes() + self.outbox.held_bytes() + sealed + self.waiting_bytes
    }

    /// Comes before each wait.
    pub fn park(&mut self) {
        self.inbox.is_frugal = self.share.budget().is_tight();
        self.inbox.release();
        self.share.hold(self.held_bytes());
    }

    /// Reads once. `frame_bytes` is the size of the frame under way.
    pub fn poll_read(&mut self, cx: &mut Context, frame_bytes: usize) -> Poll<Result<(), Hangup>> {
        self.inbox.is_frugal = self.share.budget().is_tight();
        match self.inbox.poll_read(cx, &mut self.socket, frame_bytes)? {
            Poll::Ready(0) => Poll::Ready(Err(Hangup::Left)),
            Poll::Ready(_) => Poll::Ready(Ok(())),
            Poll::Pending => {
                self.park();
                Poll::Pending
            }
        }
    }

    pub async fn flush(&mut self) -> Result<(), Hangup> {
        if !self.outbox.try_flush(&mut self.socket)? {
            self.park();
            let flush = self.outbox.flush(&mut self.socket);
            timeout(self.max_idle, flush).await.map_err(|_| Hangup::Idle)??;
            self.share.hold(0);
        }
        Ok(())
    }

    /// Sends what is owed while `work` waits. The work goes on even if the client has left.
    pub async fn flush_beside<T>(&mut self, mut work: Pin<&mut impl Future<Output = T>>) -> T {
        let flush = async {
            self.park();
            let _ = self.outbox.flush(&mut self.socket).await;
            self.park();
        };
        tokio::select! {
            biased;
            outcome = &mut work => outcome,
            () = flush => work.await,
        }
    }
}

/// For work on a frame where it lies, which keeps the inbox as it is.
pub(super) fn holding<T>(
    share: &mut Share,
    bytes: usize,
    mut work: Pin<&mut impl Future<Output = T>>,
) -> impl Future<Output = T> {
    poll_fn(move |cx| {
        let polled = work.as_mut().poll(cx);
        if polled.is_pending() {
            share.hold(bytes);
        }
        polled
    })
}
