//! The signals that request a clean shutdown.

use std::{io, mem, ptr};

use tokio::signal::unix::{Signal, SignalKind, signal};

/// SIGTERM, SIGINT, and SIGHUP unless the parent process set it to be ignored, as `nohup` does.
pub struct StopSignals {
    terminate: Signal,
    interrupt: Signal,
    hangup: Option<Signal>,
}

impl StopSignals {
    pub fn listen() -> io::Result<StopSignals> {
        Ok(StopSignals {
            terminate: signal(SignalKind::terminate())?,
            interrupt: signal(SignalKind::interrupt())?,
            hangup: (!is_hangup_ignored()?).then(|| signal(SignalKind::hangup())).transpose()?,
        })
    }

    /// SIGHUP counts only as the first signal: a closing terminal sends it more than once, and a
    /// second signal cuts a shutdown short.
    pub async fn received(&mut self) {
        tokio::select! {
            _ = self.terminate.recv() => {}
            _ = self.interrupt.recv() => {}
            Some(()) = async { self.hangup.as_mut()?.recv().await } => {}
        }
        self.hangup = None;
    }
}

fn is_hangup_ignored() -> io::Result<bool> {
    // SAFETY: all-zero bytes are a valid `sigaction`, and with a null new action the call only
    // writes the current one to `action`.
    let (status, action) = unsafe {
        let mut action: libc::sigaction = mem::zeroed();
        (libc::sigaction(libc::SIGHUP, ptr::null(), &mut action), action)
    };
    if status != 0 {
        return Err(io::Error::last_os_error());
    }
    Ok(action.sa_sigaction == libc::SIG_IGN)
}
