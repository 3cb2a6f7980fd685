//! Aligned storage, counted in slots of eight floats.
//!
//! The engine sees all memory as `&[Slot]`. A slot is a [`Cell`], so a step may read and write
//! the same buffer, and threads may fill different parts of one, with no `&mut` to alias.

use std::cell::{Cell, UnsafeCell};

use fearless_simd::{f32x8, prelude::*};

use crate::{Error, Result};

/// Floats in a slot. It is the same on every CPU, so layouts and plans are too.
pub const LANES: usize = 8;
/// Columns in a panel of a weight matrix: two slots, one cache line.
pub const PANEL: usize = 16;
/// Slots in one row of a panel.
pub const PANEL_SLOTS: usize = PANEL / LANES;

/// Eight floats, aligned for one vector load.
#[derive(Debug, Default, Clone)]
#[repr(C, align(32))]
pub struct Slot(Cell<[f32; LANES]>);

impl Slot {
    /// The lanes as an array.
    #[inline(always)]
    pub fn get(&self) -> [f32; LANES] {
        self.0.get()
    }

    /// Overwrites the lanes.
    #[inline(always)]
    pub fn set(&self, lanes: [f32; LANES]) {
        self.0.set(lanes);
    }

    /// The lanes as a vector.
    #[inline(always)]
    pub fn load<S: Simd>(&self, simd: S) -> f32x8<S> {
        f32x8::load_array(simd, self.get())
    }

    /// Overwrites the lanes with a vector.
    #[inline(always)]
    pub fn store<S: Simd>(&self, vector: f32x8<S>) {
        self.set(vector.to_array());
    }
}

/// The slots that `floats` values take.
pub const fn slots_for(floats: usize) -> usize {
    floats.div_ceil(LANES)
}

/// The same memory, a float at a time.
#[inline(always)]
pub fn floats(slots: &[Slot]) -> &[Cell<f32>] {
    // SAFETY: a slot is exactly eight floats in a `Cell`, which has the layout of its content.
    unsafe { std::slice::from_raw_parts(slots.as_ptr().cast(), slots.len() * LANES) }
}

/// The same memory as doubles, for sums that need their precision.
pub fn doubles(slots: &[Slot]) -> &[Cell<f64>] {
    // SAFETY: a slot has the size of four doubles and a stricter alignment, and any bits are valid.
    unsafe { std::slice::from_raw_parts(slots.as_ptr().cast(), slots.len() * LANES / 2) }
}

/// Sets every float to zero.
#[inline(always)]
pub fn clear(slots: &[Slot]) {
    slots.iter().for_each(|slot| slot.set([0.0; LANES]));
}

/// Copies floats to the start of `to`.
pub fn copy(from: &[Cell<f32>], to: &[Cell<f32>]) {
    let to = &to[..from.len()];
    // SAFETY: both hold that many floats, cells may be written, and this copy allows overlap.
    unsafe { std::ptr::copy(from.as_ptr().cast::<f32>(), to.as_ptr().cast_mut().cast(), to.len()) }
}

/// Starts some `sums` from their `first` terms, which may be the same slots, or else from zero.
pub fn start_from(first: &[Slot], sums: &[Slot]) {
    if first.is_empty() {
        clear(sums);
    } else if !std::ptr::eq(first, sums) {
        copy(floats(first), floats(sums));
    }
}

/// Owned, zeroed slots that start on a cache line. Pages are touched only when used.
pub struct Buffer {
    storage: Box<[UnsafeCell<f32>]>,
    start: usize,
    slots: usize,
}

// SAFETY: through `&Buffer`, only `share` allows writes, and its caller rules out races.
unsafe impl Sync for Buffer {}

impl Buffer {
    /// Allocates `slots` slots, or says that `what` does not fit.
    pub fn zeroed(slots: usize, what: &'static str) -> Result<Self> {
        let length = slots.saturating_mul(LANES).saturating_add(PANEL);
        let storage = zeros::<UnsafeCell<f32>>(length, what)?.into_boxed_slice();
        prefer_huge_pages(&storage);
        let start = storage.as_ptr().align_offset(PANEL * size_of::<f32>());
        Ok(Self { storage, start, slots })
    }

    /// A copy, or an error if it does not fit.
    pub fn try_clone(&self, what: &'static str) -> Result<Self> {
        let mut copy = Self::zeroed(self.slots, what)?;
        copy.values_mut().copy_from_slice(self.values());
        Ok(copy)
    }

    fn pointer(&self) -> *mut f32 {
        UnsafeCell::raw_get(self.storage[self.start..][..self.slots * LANES].as_ptr())
    }

    /// The floats.
    pub fn values(&self) -> &[f32] {
        // SAFETY: `pointer` checks the range, and `share` forbids writes while this is held.
        unsafe { std::slice::from_raw_parts(self.pointer(), self.slots * LANES) }
    }

    /// The floats, to change.
    pub fn values_mut(&mut self) -> &mut [f32] {
        // SAFETY: `pointer` checks the range, and `&mut self` makes the access exclusive.
        unsafe { std::slice::from_raw_parts_mut(self.pointer(), self.slots * LANES) }
    }

    /// The slots, for one thread.
    pub fn slots(&mut self) -> &[Slot] {
        // SAFETY: `&mut self` excludes other views, and slots cannot be sent to another thread.
        unsafe { self.share() }
    }

    /// The slots, for one of several threads.
    ///
    /// # Safety
    /// While the view is in use, no float that it writes may be touched by another thread or be
    /// borrowed through [`Self::values`], and no float that it reads may be written by another.
    pub unsafe fn share(&self) -> &[Slot] {
        // SAFETY: `pointer` checks the range, and `start` aligns it beyond a slot's needs.
        unsafe { std::slice::from_raw_parts(self.pointer().cast(), self.slots) }
    }
}

/// Huge pages spare large buffers most of their page faults and TLB misses.
#[cfg(target_os = "linux")]
fn prefer_huge_pages(storage: &[UnsafeCell<f32>]) {
    const HUGE_PAGE: usize = 2 << 20;
    let address = storage.as_ptr().addr();
    let start = address.next_multiple_of(HUGE_PAGE);
    let end = (address + size_of_val(storage)) / HUGE_PAGE * HUGE_PAGE;
    if start < end {
        let pages = storage.as_ptr().with_addr(start).cast_mut().cast();
        // SAFETY: the range lies inside `storage`, and this advice never changes its content.
        unsafe { libc::madvise(pages, end - start, libc::MADV_HUGEPAGE) };
    }
}

#[cfg(not(target_os = "linux"))]
fn prefer_huge_pages(_: &[UnsafeCell<f32>]) {}

/// Asks the system to start reading `values` from disk, in case they lie in a mapped file.
#[cfg(target_os = "linux")]
pub fn read_ahead<T>(values: &[T]) {
    /// Linux reads no more than its read-ahead window for one call, and this is the default.
    const WINDOW: usize = 128 << 10;
    // SAFETY: this only reads a constant of the system.
    let page = unsafe { libc::sysconf(libc::_SC_PAGESIZE) } as usize;
    let address = values.as_ptr().addr();
    let end = address + size_of_val(values);
    for start in (address / page * page..end).step_by(WINDOW) {
        let pages = values.as_ptr().with_addr(start).cast_mut().cast();
        // SAFETY: each of these pages holds some of `values`, and this advice changes no content.
        unsafe { libc::madvise(pages, WINDOW.min(end - start), libc::MADV_WILLNEED) };
    }
}

/// Elsewhere, pages are read when they are touched.
#[cfg(not(target_os = "linux"))]
pub fn read_ahead<T>(_: &[T]) {}

/// A vector of zeros, or an error that says that `what` does not fit.
pub fn zeros<T: bytemuck::Zeroable>(length: usize, what: &'static str) -> Result<Vec<T>> {
    let bytes = length.saturating_mul(size_of::<T>());
    bytemuck::allocation::try_zeroed_vec(length).map_err(|()| Error::Memory { what, bytes })
}

/// Fails if `bytes` could not be allocated now: a guard before work that would abort instead.
pub fn check_available(bytes: usize, what: &'static str) -> Result<()> {
    let mut probe = Vec::<u8>::new();
    probe.try_reserve_exact(bytes).map_err(|_| Error::Memory { what, bytes })?;
    // An allocation that is never used may be optimised away.
    std::hint::black_box(probe);
    Ok(())
}
