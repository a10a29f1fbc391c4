//! Bounds what is read of a file. The job supplies it, and a sparse one can claim any size for free.

use std::cell::Cell;
use std::fs::File;
use std::ops::Range;

use object::{ReadCache, ReadRef};

/// Several times the tables of PyTorch's largest library.
const MOST_BYTES: u64 = 1 << 30;

pub struct Rationed<'a> {
    cache: ReadCache<&'a File>,
    bytes_left: Cell<u64>,
}

impl<'a> Rationed<'a> {
    pub fn new(file: &'a File) -> Self {
        Self { cache: ReadCache::new(file), bytes_left: MOST_BYTES.into() }
    }
}

impl<'a> ReadRef<'a> for &'a Rationed<'_> {
    fn len(self) -> Result<u64, ()> {
        (&self.cache).len()
    }

    fn read_bytes_at(self, offset: u64, size: u64) -> Result<&'a [u8], ()> {
        self.bytes_left.set(self.bytes_left.get().checked_sub(size).ok_or(())?);
        (&self.cache).read_bytes_at(offset, size)
    }

    /// The cache itself gives up on a long string.
    fn read_bytes_at_until(self, range: Range<u64>, delimiter: u8) -> Result<&'a [u8], ()> {
        (&self.cache).read_bytes_at_until(range, delimiter)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_table_that_fits_the_file_but_not_the_ration_is_not_read() {
        let file = tempfile::tempfile().unwrap();
        file.set_len(2 * MOST_BYTES).unwrap();
        let rationed = &Rationed::new(&file);
        assert_eq!(rationed.read_bytes_at(8, 2), Ok(&[0, 0][..]));
        assert!(rationed.read_bytes_at(0, MOST_BYTES - 1).is_err());
    }
}
