//! Turns addresses into names, while their processes are still there to be asked.

mod elf;
mod names;
mod rationed;
mod space;
mod tables;

pub use elf::{ElfFile, FileId, Marker};
pub use space::{AddressSpace, Files};
pub use tables::KernelSymbols;
