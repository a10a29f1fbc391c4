//! Cuts a thread's sleep short.
//!
//! A channel would do, but it spins and yields before it sleeps. At 500 sleeps a second, that is a
//! fifth of all the daemon's CPU time.

use std::sync::{Condvar, Mutex, PoisonError};
use std::time::Duration;

use super::locked;

#[derive(Default)]
pub struct Bell {
    has_rung: Mutex<bool>,
    sleeper: Condvar,
}

impl Bell {
    /// If nobody sleeps just now, the next sleep is skipped.
    pub fn ring(&self) {
        *locked(&self.has_rung) = true;
        self.sleeper.notify_one();
    }

    pub fn sleep(&self, span: Duration) {
        let woken = self.sleeper.wait_timeout_while(locked(&self.has_rung), span, |rung| !*rung);
        *woken.unwrap_or_else(PoisonError::into_inner).0 = false;
    }
}
