//! Runs the numbered shards of a phase on the calling thread and a private rayon pool.
//!
//! A phase can last microseconds, too little to wake a thread for. So a worker, once in the
//! pool, stays for phase after phase, and leaves to sleep only when none comes for a while. The
//! caller waits for shards and never for threads: it does any shard that no worker has claimed.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Condvar, Mutex, OnceLock, PoisonError};
use std::time::{Duration, Instant};

use rayon::{ThreadPool, ThreadPoolBuilder};

use crate::program::cores;

/// How long a waiting thread keeps its core to itself, and how long it stays awake.
const SPIN: Duration = Duration::from_micros(30);
const LINGER: Duration = Duration::from_micros(400);
/// How often a sleeping caller gets to tick.
const NAP: Duration = Duration::from_millis(10);

/// Does one shard. On the calling thread the second argument is the caller's tick.
pub type Job<'a> = &'a (dyn Fn(usize, &dyn Fn()) + Sync);

/// This process's pool, or `None` if it has one core or may not start threads.
fn pool() -> Option<&'static ThreadPool> {
    /// A forked child has no workers, so it adds a link of its own. No lock is taken, since the
    /// fork might have caught another thread holding it.
    struct Link {
        process: u32,
        pool: Option<ThreadPool>,
        child: OnceLock<Box<Link>>,
    }
    static FIRST: OnceLock<Box<Link>> = OnceLock::new();
    let process = std::process::id();
    let mut place = &FIRST;
    loop {
        match place.get() {
            Some(link) if link.process == process => return link.pool.as_ref(),
            Some(link) => place = &link.child,
            None => {
                let workers = cores() - 1;
                let builder = ThreadPoolBuilder::new()
                    .num_threads(workers)
                    .thread_name(|n| format!("cnnrs-{n}"));
                let pool = (workers > 0).then(|| builder.build().ok()).flatten();
                // Losing a race here only drops a spare pool.
                let _ = place.set(Box::new(Link { process, pool, child: OnceLock::new() }));
            }
        }
    }
}

/// Flags that threads spin on get cache lines of their own.
#[derive(Default)]
#[repr(align(128))]
struct WorkerSlot {
    /// The shard of this number waits to be claimed.
    open: AtomicBool,
    /// A worker watches this slot, or is on its way.
    has_worker: AtomicBool,
}

#[derive(Default)]
struct SharedState {
    slots: Vec<WorkerSlot>,
    /// Points to the current [`Job`].
    job: AtomicPtr<()>,
    unfinished: AtomicUsize,
    panic: Mutex<Option<Box<dyn std::any::Any + Send>>>,
    caller_sleeps: AtomicBool,
    mutex: Mutex<()>,
    finished: Condvar,
}

/// The threads of one caller.
pub struct Threads {
    state: Arc<SharedState>,
    process: u32,
}

impl Threads {
    /// For phases of at most `shards` shards. No thread starts until one is needed.
    pub fn new(shards: usize) -> Self {
        let slots = (0..shards).map(|_| WorkerSlot::default()).collect();
        Self {
            state: Arc::new(SharedState { slots, ..SharedState::default() }),
            process: std::process::id(),
        }
    }

    /// Forgets workers that were left behind in a parent process.
    pub fn survive_fork(&mut self) {
        if self.process != std::process::id() {
            *self = Self::new(self.state.slots.len());
        }
    }

    /// Runs `job` for each shard below `shards`, and returns when all are done.
    pub fn run(&mut self, shards: usize, tick: &dyn Fn(), job: Job) {
        if shards == 1 {
            return job(0, tick);
        }
        let state = &self.state;
        let slots = &state.slots[..shards];
        state.job.store((&raw const job).cast_mut().cast(), SeqCst);
        state.unfinished.store(shards, SeqCst);
        slots[1..].iter().for_each(|slot| slot.open.store(true, SeqCst));
        self.wake_workers(shards);

        state.perform(0, tick);
        state.claim_all((1..shards).rev(), tick);
        let done = || state.unfinished.load(SeqCst) == 0;
        if !wait_awake(done) {
            state.caller_sleeps.store(true, SeqCst);
            while !done() {
                let mutex = state.mutex.lock().unwrap_or_else(PoisonError::into_inner);
                drop(state.finished.wait_timeout_while(mutex, NAP, |()| !done()));
                state.guard(tick);
            }
            state.caller_sleeps.store(false, SeqCst);
        }
        let panic = state.panic.lock().unwrap_or_else(PoisonError::into_inner).take();
        if let Some(panic) = panic {
            resume_unwind(panic);
        }
    }

    /// Wakes a worker for each empty slot, as far as the cores go.
    fn wake_workers(&self, shards: usize) {
        for (number, slot) in self.state.slots[..shards].iter().enumerate().skip(1) {
            if !slot.has_worker.load(SeqCst) {
                // A slot beyond the cores stays marked, so that it is not asked about again.
                slot.has_worker.store(true, SeqCst);
                if let Some(pool) = pool().filter(|pool| number <= pool.current_num_threads()) {
                    let state = self.state.clone();
                    pool.spawn(move || state.help(number));
                }
            }
        }
    }
}

impl SharedState {
    fn help(&self, number: usize) {
        let slot = &self.slots[number];
        loop {
            self.claim_all((number..self.slots.len()).chain(1..number), &|| {});
            if !wait_awake(|| slot.open.load(SeqCst)) {
                return slot.has_worker.store(false, SeqCst);
            }
        }
    }

    /// Does each of `shards` that is still open. Workers count up from their own and the caller
    /// counts down, so a thread tends to get the same shards, whose buffers are in its cache.
    fn claim_all(&self, shards: impl Iterator<Item = usize>, tick: &dyn Fn()) {
        for shard in shards {
            let open = &self.slots[shard].open;
            if open.load(SeqCst) && open.swap(false, SeqCst) {
                self.perform(shard, tick);
            }
        }
    }

    fn perform(&self, shard: usize, tick: &dyn Fn()) {
        // SAFETY: a shard is open only during the `run` that stored this job, and that call
        // neither returns nor unwinds until the shard is counted as finished below.
        let job = unsafe { *self.job.load(SeqCst).cast::<Job>() };
        self.guard(&|| job(shard, tick));
        if self.unfinished.fetch_sub(1, SeqCst) == 1 && self.caller_sleeps.load(SeqCst) {
            drop(self.mutex.lock());
            self.finished.notify_one();
        }
    }

    /// Holds back a panic until the phase is over.
    fn guard(&self, work: &dyn Fn()) {
        if let Err(panic) = catch_unwind(AssertUnwindSafe(work)) {
            *self.panic.lock().unwrap_or_else(PoisonError::into_inner) = Some(panic);
        }
    }
}

/// Waits briefly for `ready`, and says whether it came.
fn wait_awake(ready: impl Fn() -> bool) -> bool {
    let start = Instant::now();
    while !ready() {
        match start.elapsed() {
            waited if waited < SPIN => std::hint::spin_loop(),
            waited if waited < LINGER => std::thread::yield_now(),
            _ => return false,
        }
    }
    true
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_shard_runs_once_in_every_phase() {
        let mut threads = Threads::new(7);
        let counts: [AtomicUsize; 7] = Default::default();
        for phase in 0..7_000 {
            threads.run(phase % 7 + 1, &|| {}, &|shard, _| _ = counts[shard].fetch_add(1, SeqCst));
        }
        assert_eq!(counts.map(AtomicUsize::into_inner), [7000, 6000, 5000, 4000, 3000, 2000, 1000]);
    }

    #[test]
    fn a_panic_reaches_the_caller_after_the_other_shards() {
        let mut threads = Threads::new(3);
        let finished = AtomicUsize::new(0);
        let job = |shard, _: &dyn Fn()| {
            assert_ne!(shard, 0);
            std::thread::sleep(LINGER * 10);
            finished.fetch_add(1, SeqCst);
        };
        assert!(catch_unwind(AssertUnwindSafe(|| threads.run(3, &|| {}, &job))).is_err());
        assert_eq!(finished.load(SeqCst), 2);
    }
}
