//! A BPF array mapped into memory, so that the control loop needs no system calls to reach it.

use std::marker::PhantomData;
use std::os::fd::AsRawFd;
use std::sync::atomic::{AtomicU32, AtomicU64};

use anyhow::{Context, Result, ensure};
use libbpf_rs::MapCore;
use memmap2::{MmapOptions, MmapRaw};
use plain::Plain;

pub struct MappedArray<T> {
    memory: MmapRaw,
    element: PhantomData<T>,
}

impl<T: Plain + Copy> MappedArray<T> {
    pub fn new(map: &impl MapCore) -> Result<Self> {
        let size = size_of::<T>();
        ensure!(map.value_size() as usize == size && size.is_multiple_of(8), "map layouts differ");
        let memory = MmapOptions::new()
            .len(size * map.max_entries() as usize)
            .map_raw(map.as_fd().as_raw_fd())
            .with_context(|| format!("cannot map {:?} into memory", map.name()))?;
        Ok(Self { memory, element: PhantomData })
    }

    /// The programs may write meanwhile, so the fields need not be from one moment.
    pub fn read(&self, index: usize) -> T {
        // SAFETY: the place is checked, and any bytes are a valid `T`.
        unsafe { self.place::<T>(index, 0).read_volatile() }
    }

    /// Writes a field that no program is reading, at its offset in the element.
    pub fn write<F: Copy>(&self, index: usize, offset: usize, value: F) {
        // SAFETY: the place is checked, and no reference to it exists.
        unsafe { self.place::<F>(index, offset).write_volatile(value) }
    }

    pub fn atomic_u64(&self, index: usize, offset: usize) -> &AtomicU64 {
        // SAFETY: the place is checked, and stays mapped for as long as `self` lives.
        unsafe { AtomicU64::from_ptr(self.place(index, offset)) }
    }

    pub fn atomic_u32(&self, index: usize, offset: usize) -> &AtomicU32 {
        // SAFETY: the place is checked, and stays mapped for as long as `self` lives.
        unsafe { AtomicU32::from_ptr(self.place(index, offset)) }
    }

    fn place<F>(&self, index: usize, offset: usize) -> *mut F {
        let start = index * size_of::<T>() + offset;
        assert!(
            start + size_of::<F>() <= self.memory.len() && start.is_multiple_of(align_of::<F>())
        );
        self.memory.as_mut_ptr().wrapping_add(start).cast()
    }
}
