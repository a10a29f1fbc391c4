//! Sorts any number of records in a fixed amount of memory, with a temporary file for the rest.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::fs::File;
use std::io::{BufWriter, Write};
use std::ops::Range;
use std::os::unix::fs::FileExt;

use anyhow::{Context, Result};

use crate::profile::graph::NodeId;

const RUN_BYTES: usize = 2 << 20;

pub trait Record: Copy + Ord {
    const BYTES: usize;

    fn put(self, bytes: &mut Vec<u8>);
    fn take(bytes: &mut &[u8]) -> Self;
}

macro_rules! integer_record {
    ($($integer:ty),*) => {$(
        impl Record for $integer {
            const BYTES: usize = size_of::<Self>();

            fn put(self, bytes: &mut Vec<u8>) {
                bytes.extend_from_slice(&self.to_ne_bytes());
            }

            fn take(bytes: &mut &[u8]) -> Self {
                let (first, rest) = bytes.split_first_chunk().expect("whole records are read");
                *bytes = rest;
                Self::from_ne_bytes(*first)
            }
        }
    )*};
}
integer_record!(u32, u64);

macro_rules! wrapper_record {
    ($($wrapper:ty: $inner:ty),*) => {$(
        impl Record for $wrapper {
            const BYTES: usize = <$inner>::BYTES;

            fn put(self, bytes: &mut Vec<u8>) {
                self.0.put(bytes);
            }

            fn take(bytes: &mut &[u8]) -> Self {
                Self(Record::take(bytes))
            }
        }
    )*};
}
wrapper_record!(NodeId: u32, Reverse<u64>: u64);

/// Defines a struct that a [`Sorter`] orders by its fields, first to last.
macro_rules! record {
    ($(#[$doc:meta])* $name:ident { $($(#[$field_doc:meta])* $field:ident: $type:ty,)* }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
        pub struct $name { $($(#[$field_doc])* pub $field: $type,)* }

        const _: () = {
            use $crate::profile::trace::sorter::Record;

            impl Record for $name {
                const BYTES: usize = 0 $(+ <$type>::BYTES)*;

                fn put(self, bytes: &mut Vec<u8>) {
                    $(self.$field.put(bytes);)*
                }

                fn take(bytes: &mut &[u8]) -> Self {
                    Self { $($field: Record::take(bytes),)* }
                }
            }
        };
    };
}
pub(super) use record;

pub struct Sorter<T>(Sorted<T>);

pub struct Sorted<T> {
    /// All the records, unless there is a file.
    records: Vec<T>,
    file: Option<File>,
    runs: Vec<Range<u64>>,
}

impl<T> Default for Sorter<T> {
    fn default() -> Self {
        Self(Sorted { records: Vec::new(), file: None, runs: Vec::new() })
    }
}

impl<T: Record> Sorter<T> {
    pub fn push(&mut self, record: T) -> Result<()> {
        if self.0.records.len() >= RUN_BYTES / size_of::<T>() {
            self.spill()?;
        }
        self.0.records.push(record);
        Ok(())
    }

    pub fn finish(mut self) -> Result<Sorted<T>> {
        if self.0.file.is_some() {
            self.spill()?;
            self.0.records = Vec::new();
        }
        self.0.records.sort_unstable();
        Ok(self.0)
    }

    fn spill(&mut self) -> Result<()> {
        self.write_run().with_context(|| {
            let place = std::env::temp_dir();
            format!("cannot sort its events in {}; TMPDIR names another place", place.display())
        })
    }

    fn write_run(&mut self) -> std::io::Result<()> {
        let Sorted { records, file, runs } = &mut self.0;
        let file = match file {
            Some(file) => file,
            None => file.insert(tempfile::tempfile()?),
        };
        let start = runs.last().map_or(0, |run| run.end);
        runs.push(start..start + (records.len() * T::BYTES) as u64);
        records.sort_unstable();
        let (mut output, mut bytes) = (BufWriter::with_capacity(1 << 16, file), Vec::new());
        for record in records.drain(..) {
            bytes.clear();
            record.put(&mut bytes);
            output.write_all(&bytes)?;
        }
        output.flush()
    }
}

impl<T: Record> Sorted<T> {
    pub fn cursor(&self) -> Result<Cursor<'_, T>> {
        let batch = (RUN_BYTES / T::BYTES / self.runs.len().max(1)).max(1) * T::BYTES;
        let reader = |run: &Range<u64>| RunReader { unread: run.clone(), bytes: Vec::new(), at: 0 };
        let mut cursor = Cursor {
            records: &self.records,
            file: self.file.as_ref(),
            runs: self.runs.iter().map(reader).collect(),
            heads: BinaryHeap::new(),
            batch: batch as u64,
        };
        (0..self.runs.len()).try_for_each(|run| cursor.advance(run))?;
        Ok(cursor)
    }
}

struct RunReader {
    unread: Range<u64>,
    bytes: Vec<u8>,
    at: usize,
}

/// Gives the records in rising order.
pub struct Cursor<'a, T> {
    records: &'a [T],
    file: Option<&'a File>,
    runs: Vec<RunReader>,
    heads: BinaryHeap<Reverse<(T, usize)>>,
    batch: u64,
}

impl<T: Record> Cursor<'_, T> {
    pub fn peek(&self) -> Option<&T> {
        self.records.first().or_else(|| self.heads.peek().map(|Reverse((head, _))| head))
    }

    pub fn pop(&mut self) -> Result<Option<T>> {
        let Some(Reverse((head, run))) = self.heads.pop() else {
            return Ok(self.records.split_off_first().copied());
        };
        self.advance(run)?;
        Ok(Some(head))
    }

    pub fn pop_if(&mut self, wanted: impl FnOnce(&T) -> bool) -> Result<Option<T>> {
        if self.peek().is_some_and(wanted) { self.pop() } else { Ok(None) }
    }

    /// The first record with this key, which stays next. Keys must be asked for in rising order.
    pub fn seek<K: Ord>(&mut self, key: K, key_of: impl Fn(&T) -> K) -> Result<Option<T>> {
        while self.pop_if(|record| key_of(record) < key)?.is_some() {}
        Ok(self.peek().copied().filter(|record| key_of(record) == key))
    }

    fn advance(&mut self, run: usize) -> Result<()> {
        let RunReader { unread, bytes, at } = &mut self.runs[run];
        if *at == bytes.len() {
            let Some(file) = self.file.filter(|_| !unread.is_empty()) else { return Ok(()) };
            bytes.resize(self.batch.min(unread.end - unread.start) as usize, 0);
            file.read_exact_at(bytes, unread.start).context("cannot read a temporary file")?;
            unread.start += bytes.len() as u64;
            *at = 0;
        }
        self.heads.push(Reverse((T::take(&mut &bytes[*at..]), run)));
        *at += T::BYTES;
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    record!(Sample { key: u32, late_first: Reverse<u64>, a: u64, b: u64, c: u64, });

    #[test]
    fn sorts_more_than_it_holds_and_can_be_read_twice() -> Result<()> {
        let held = RUN_BYTES / size_of::<Sample>();
        let mut random = fastrand::Rng::with_seed(1);
        for (count, runs) in [(0, 0), (held, 0), (2 * held + 1, 3)] {
            let mut sample = |a| {
                let (key, late_first) = (random.u32(..999), Reverse(random.u64(..)));
                Sample { key, late_first, a, b: !a, c: 7 }
            };
            let mut expected: Vec<_> = (0..count as u64).map(&mut sample).collect();
            let mut sorter = Sorter::default();
            expected.iter().try_for_each(|&record| sorter.push(record))?;
            let sorted = sorter.finish()?;
            assert_eq!(sorted.runs.len(), runs);
            expected.sort();
            for _ in 0..2 {
                let mut cursor = sorted.cursor()?;
                assert!(std::iter::from_fn(|| cursor.pop().unwrap()).eq(expected.iter().copied()));
            }
        }
        Ok(())
    }
}
