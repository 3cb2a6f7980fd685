//! Runs the numbered shards of a phase on the calling thread and a private rayon pool.
//!
//! A phase can last microseconds, too little to wake a thread for. So a worker, once in the
//! pool, stays for phase after phase, and leaves to sleep only when none comes for a while. The
//! caller waits for shards and never for threads: it does any shard that no worker has claimed.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU8, AtomicUsize};
use std::sync::{Arc, Condvar, Mutex, OnceLock, PoisonError};
use std::time::{Duration, Instant};

use rayon::{ThreadPool, ThreadPoolBuilder};

use crate::program::{Part, cores};

/// How long a waiting thread keeps its core to itself, and how long it stays awake.
const SPIN: Duration = Duration::from_micros(30);
const LINGER: Duration = Duration::from_micros(400);
/// How often a sleeping caller gets to tick.
const NAP: Duration = Duration::from_millis(10);

/// Does one shard of a round. On the calling thread the last argument is the caller's tick.
pub type Job<'a> = &'a (dyn Fn(Part, usize, &dyn Fn()) + Sync);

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

// The states of a slot's shard.
const DONE: u8 = 0;
const OPEN: u8 = 1;
const CLAIMED: u8 = 2;

/// All that passes between the caller and one worker lies in one cache line, since each line that
/// changes hands can take a third of a microsecond.
#[derive(Default)]
#[repr(align(128))]
struct WorkerSlot {
    state: AtomicU8,
    /// A worker watches this slot, or is on its way.
    has_worker: AtomicBool,
    /// Points to the current [`Job`].
    job: AtomicPtr<()>,
    shards: AtomicUsize,
    round: AtomicUsize,
}

#[derive(Default)]
struct SharedState {
    slots: Vec<WorkerSlot>,
    has_panicked: AtomicBool,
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

    /// Runs `job` for each shard below `shards`, and returns when all are done. One job may serve
    /// many a `round`, and then stays in the workers' caches.
    pub fn run(&mut self, shards: usize, round: usize, tick: &dyn Fn(), job: &Job) {
        if shards == 1 {
            return job(Part::WHOLE, round, tick);
        }
        let state = &self.state;
        let slots = &state.slots[1..shards];
        for slot in slots {
            slot.job.store(std::ptr::from_ref(job).cast_mut().cast(), Relaxed);
            slot.shards.store(shards, Relaxed);
            slot.round.store(round, Relaxed);
            slot.state.store(OPEN, Release);
        }
        self.wake_workers(shards);

        state.guard(&|| job(Part::nth(0, shards), round, tick));
        (1..shards).rev().for_each(|shard| state.claim(shard, tick));
        let done = || slots.iter().all(|slot| slot.state.load(SeqCst) == DONE);
        if !wait_awake(done) {
            state.caller_sleeps.store(true, SeqCst);
            while !done() {
                let mutex = state.mutex.lock().unwrap_or_else(PoisonError::into_inner);
                drop(state.finished.wait_timeout_while(mutex, NAP, |()| !done()));
                state.guard(tick);
            }
            state.caller_sleeps.store(false, SeqCst);
        }
        if state.has_panicked.load(Relaxed) {
            state.has_panicked.store(false, Relaxed);
            let panic = state.panic.lock().unwrap_or_else(PoisonError::into_inner).take();
            resume_unwind(panic.expect("it was stored first"));
        }
    }

    /// The same for short work of one round.
    pub fn run_once(&mut self, shards: usize, job: &(dyn Fn(Part) + Sync)) {
        let job: Job = &|part, _, _| job(part);
        self.run(shards, 0, &|| {}, &job);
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
    fn help(&self, shard: usize) {
        let slot = &self.slots[shard];
        while wait_awake(|| slot.state.load(Relaxed) == OPEN) {
            self.claim(shard, &|| {});
        }
        slot.has_worker.store(false, SeqCst);
    }

    /// Does a shard, if it is still open.
    fn claim(&self, shard: usize, tick: &dyn Fn()) {
        let slot = &self.slots[shard];
        if slot.state.load(Relaxed) != OPEN
            || slot.state.compare_exchange(OPEN, CLAIMED, Acquire, Relaxed).is_err()
        {
            return;
        }
        // SAFETY: a shard is open only during the `run` that stored this job, and that call
        // neither returns nor unwinds until the shard is marked as done below.
        let job = unsafe { *slot.job.load(Relaxed).cast::<Job>() };
        let (part, round) = (Part::nth(shard, slot.shards.load(Relaxed)), slot.round.load(Relaxed));
        self.guard(&|| job(part, round, tick));
        slot.state.store(DONE, SeqCst);
        if self.caller_sleeps.load(SeqCst) {
            drop(self.mutex.lock());
            self.finished.notify_one();
        }
    }

    /// Holds back a panic until the phase is over.
    fn guard(&self, work: &dyn Fn()) {
        if let Err(panic) = catch_unwind(AssertUnwindSafe(work)) {
            *self.panic.lock().unwrap_or_else(PoisonError::into_inner) = Some(panic);
            self.has_panicked.store(true, Relaxed);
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
            let job: Job = &|part, round, _| {
                assert_eq!((round, part.count), (phase, phase % 7 + 1));
                counts[part.index].fetch_add(1, SeqCst);
            };
            threads.run(phase % 7 + 1, phase, &|| {}, &job);
        }
        assert_eq!(counts.map(AtomicUsize::into_inner), [7000, 6000, 5000, 4000, 3000, 2000, 1000]);
    }

    #[test]
    fn a_panic_reaches_the_caller_after_the_other_shards() {
        let mut threads = Threads::new(3);
        let finished = AtomicUsize::new(0);
        let job: Job = &|part, _, _| {
            assert_ne!(part.index, 0);
            std::thread::sleep(LINGER * 10);
            finished.fetch_add(1, SeqCst);
        };
        assert!(catch_unwind(AssertUnwindSafe(|| threads.run(3, 0, &|| {}, &job))).is_err());
        assert_eq!(finished.load(SeqCst), 2);
    }
}
