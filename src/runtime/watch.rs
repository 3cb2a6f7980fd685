//! Lets the caller look in on long work, and stop it.

use std::cell::Cell;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use crate::{Error, Result};

const INTERVAL: Duration = Duration::from_millis(50);

/// Asks a function, about every 50 ms and on the calling thread, whether to go on.
pub struct Watch<'a> {
    proceed: &'a dyn Fn() -> bool,
    due: Cell<Instant>,
    stopped: AtomicBool,
}

impl<'a> Watch<'a> {
    /// The work ends with [`Error::Interrupted`] soon after `proceed` returns false.
    pub fn new(proceed: &'a dyn Fn() -> bool) -> Self {
        Self { proceed, due: Cell::new(Instant::now() + INTERVAL), stopped: AtomicBool::new(false) }
    }

    /// Asks, if it is time to.
    pub(crate) fn tick(&self) {
        if Instant::now() >= self.due.get() && self.result().is_ok() {
            self.stopped.fetch_or(!(self.proceed)(), Ordering::Relaxed);
            self.due.set(Instant::now() + INTERVAL);
        }
    }

    /// The flag that workers read between steps.
    pub(super) fn stopped(&self) -> &AtomicBool {
        &self.stopped
    }

    pub(crate) fn result(&self) -> Result<()> {
        if self.stopped.load(Ordering::Relaxed) { Err(Error::Interrupted) } else { Ok(()) }
    }
}

impl Default for Watch<'_> {
    /// Never stops the work.
    fn default() -> Self {
        Self::new(&|| true)
    }
}
