//! Symbols that come as lines of text: the kernel's, and those that a JIT writes for perf.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::sync::Arc;

/// The job writes the file, so it may be of any length.
const MAX_PERF_MAP_BYTES: u64 = 64 << 20;

fn hex(text: &str) -> Option<u64> {
    u64::from_str_radix(text.trim_start_matches("0x"), 16).ok()
}

/// By address.
pub struct KernelSymbols(Vec<(u64, Arc<str>)>);

impl KernelSymbols {
    pub fn read() -> Self {
        let text = std::fs::read_to_string("/proc/kallsyms").unwrap_or_default();
        let function = |line: &str| {
            let mut words = line.split_ascii_whitespace();
            let (address, kind, name) = (hex(words.next()?)?, words.next()?, words.next()?);
            let is_code = address != 0 && "tTwW".contains(kind) && !name.starts_with("__pfx_");
            is_code.then(|| (address, name.into()))
        };
        let mut all: Vec<(u64, Arc<str>)> = text.lines().filter_map(function).collect();
        all.sort_by_key(|&(address, _)| address);
        Self(all)
    }

    pub fn are_hidden(&self) -> bool {
        self.0.is_empty()
    }

    pub fn name_at(&self, address: u64) -> Option<&Arc<str>> {
        let after = self.0.partition_point(|&(start, _)| start <= address);
        self.0[..after].last().map(|(_, name)| name)
    }
}

/// Lines of an address, a size and a name. The file grows as the job compiles more.
pub struct PerfMap {
    file: std::io::Take<BufReader<File>>,
    /// What has been written of the last line.
    line: Vec<u8>,
    functions: BTreeMap<u64, (u64, Arc<str>)>,
}

impl PerfMap {
    pub fn new(file: File) -> Self {
        let file = BufReader::new(file).take(MAX_PERF_MAP_BYTES);
        Self { file, line: Vec::new(), functions: BTreeMap::new() }
    }

    pub fn name_at(&mut self, address: u64) -> Option<Arc<str>> {
        self.known_at(address).or_else(|| {
            self.read_on();
            self.known_at(address)
        })
    }

    fn known_at(&self, address: u64) -> Option<Arc<str>> {
        let (start, (size, name)) = self.functions.range(..=address).next_back()?;
        (address - start < *size).then(|| name.clone())
    }

    fn read_on(&mut self) {
        let function = |line: &str| {
            let (address, rest) = line.trim().split_once(char::is_whitespace)?;
            let (size, name) = rest.trim_start().split_once(char::is_whitespace)?;
            Some((hex(address)?, (hex(size)?, name.trim_start().into())))
        };
        while self.file.read_until(b'\n', &mut self.line).is_ok() && self.line.ends_with(b"\n") {
            self.functions.extend(function(&String::from_utf8_lossy(&self.line)));
            self.line.clear();
        }
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    #[test]
    fn a_perf_map_is_read_as_it_grows() {
        let mut file = tempfile::NamedTempFile::new().unwrap();
        let mut map = PerfMap::new(file.reopen().unwrap());
        file.write_all(b"nonsense\n\xff\n0x1000 10 py::step:/a b/job.py\r\n2000 10 py::lo")
            .unwrap();
        assert_eq!(map.name_at(0x100f).as_deref(), Some("py::step:/a b/job.py"));
        assert_eq!(map.name_at(0x1010), None);
        assert_eq!(map.name_at(0x2000), None);
        file.write_all(b"ad\n").unwrap();
        assert_eq!(map.name_at(0x2000).as_deref(), Some("py::load"));
    }
}
