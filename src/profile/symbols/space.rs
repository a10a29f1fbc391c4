//! The code that a process has mapped. Files are reached through the process, so they are found
//! in a container and after they have been deleted.

use std::collections::HashMap;
use std::fs::{self, File};
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;
use std::rc::Rc;
use std::sync::Arc;

use nix::fcntl::{OFlag, OpenHow, ResolveFlag, openat2};

use super::tables::PerfMap;
use super::{ElfFile, FileId, Marker};

/// Each is read once, however many processes map it.
pub struct Files {
    marker: Marker,
    known: HashMap<FileId, Option<Rc<ElfFile>>>,
    /// The first that could not be opened.
    pub unreadable: Option<String>,
}

#[derive(Clone)]
enum Content {
    Elf(Rc<ElfFile>),
    /// Code that is in no ELF file, or in one that cannot be read.
    Named(Arc<str>),
}

#[derive(Clone)]
struct Mapping {
    addresses: Range<u64>,
    offset: u64,
    content: Content,
}

#[derive(Default)]
pub struct AddressSpace {
    /// By address.
    mappings: Vec<Mapping>,
    root: Option<File>,
    perf_map: Option<PerfMap>,
}

struct Line<'a> {
    addresses: Range<u64>,
    offset: u64,
    id: FileId,
    path: &'a str,
}

impl<'a> Line<'a> {
    /// `None` unless it maps code.
    fn parse(line: &'a str) -> Option<Self> {
        let hex = |text: &str| u64::from_str_radix(text, 16).ok();
        let mut words = line.splitn(6, ' ');
        let (start, end) = words.next()?.split_once('-')?;
        words.next().filter(|rights| rights.contains('x'))?;
        let (offset, (major, minor)) = (hex(words.next()?)?, words.next()?.split_once(':')?);
        let id = (hex(major)? << 32 | hex(minor)?, words.next()?.parse().ok()?);
        let path = words.next().unwrap_or_default().trim_start().trim_end_matches(" (deleted)");
        Some(Self { addresses: hex(start)?..hex(end)?, offset, id, path })
    }
}

/// The job chooses the path, so it must not lead out of the job's root, or to a device or a pipe.
/// Files in /proc that block, such as kmsg, have no length.
fn open_within(root: &File, path: &str) -> Option<File> {
    let how = OpenHow::new().flags(OFlag::O_PATH | OFlag::O_CLOEXEC);
    let found = File::from(openat2(root, path, how.resolve(ResolveFlag::RESOLVE_IN_ROOT)).ok()?);
    found.metadata().ok().filter(|found| found.is_file() && found.len() > 0)?;
    File::open(format!("/proc/self/fd/{}", found.as_raw_fd())).ok()
}

impl Files {
    pub fn new(marker: Marker) -> Self {
        Self { marker, known: HashMap::new(), unreadable: None }
    }

    fn get(&mut self, tid: u32, root: &File, line: &Line<'_>) -> Option<Rc<ElfFile>> {
        if let Some(known) = self.known.get(&line.id) {
            return known.clone();
        }
        // This takes CAP_SYS_ADMIN or CAP_CHECKPOINT_RESTORE.
        let Range { start, end } = line.addresses;
        let mapped = format!("/proc/{tid}/map_files/{start:x}-{end:x}");
        let is_mapped = |found: fs::Metadata| found.is_file() && found.ino() == line.id.1;
        let file = match fs::metadata(&mapped) {
            Ok(found) if !found.is_file() => return None,
            _ => File::open(mapped).ok(),
        };
        let by_path = || open_within(root, line.path).filter(|f| f.metadata().is_ok_and(is_mapped));
        let Some(file) = file.or_else(by_path) else {
            if fs::read_link(format!("/proc/{tid}/exe")).is_ok() {
                self.unreadable.get_or_insert_with(|| line.path.into());
            }
            return None;
        };
        let debug_files = |path: &str| {
            let ours = File::open("/").ok();
            [Some(root), ours.as_ref()].iter().filter_map(|&at| open_within(at?, path)).collect()
        };
        let elf = ElfFile::read(line.id, line.path, file, self.marker, debug_files).map(Rc::new);
        self.known.entry(line.id).or_insert(elf).clone()
    }
}

impl AddressSpace {
    /// A new child's, which may be gone before it can be asked.
    pub fn forked(&self) -> Self {
        Self { mappings: self.mappings.clone(), ..Self::default() }
    }

    /// Through any of its threads, since the first may have ended. If it is gone, nothing changes.
    pub fn refresh(&mut self, tid: u32, files: &mut Files) {
        let Ok(root) = File::open(format!("/proc/{tid}/root")) else { return };
        let text = fs::read(format!("/proc/{tid}/maps")).unwrap_or_default();
        let mapping = |line: Line<'_>| {
            let elf = (line.id.1 != 0).then(|| files.get(tid, &root, &line)).flatten();
            let name = line.path.rsplit('/').next().filter(|name| !name.is_empty());
            let named = || Content::Named(name.unwrap_or("[generated code]").into());
            let content = elf.map_or_else(named, Content::Elf);
            Mapping { addresses: line.addresses, offset: line.offset, content }
        };
        let now: Vec<_> =
            String::from_utf8_lossy(&text).lines().filter_map(Line::parse).map(mapping).collect();
        if !now.is_empty() {
            (self.mappings, self.root) = (now, Some(root));
        }
    }

    pub fn files(&self) -> impl Iterator<Item = &ElfFile> {
        self.mappings.iter().filter_map(|mapping| match &mapping.content {
            Content::Elf(file) => Some(&**file),
            Content::Named(_) => None,
        })
    }

    fn mapping_at(&self, address: u64) -> Option<&Mapping> {
        let after = self.mappings.partition_point(|one| one.addresses.start <= address);
        self.mappings[..after].last().filter(|one| one.addresses.contains(&address))
    }

    /// With the offset in it.
    pub fn file_at(&self, address: u64) -> Option<(&ElfFile, u64)> {
        match self.mapping_at(address)? {
            Mapping { addresses, offset, content: Content::Elf(file) } => {
                Some((file, address - addresses.start + offset))
            }
            _ => None,
        }
    }

    /// `None` if no code is there. A perf map is named for the pid that the process itself sees.
    pub fn name_at(&mut self, address: u64, inner_pid: u32) -> Option<Arc<str>> {
        let Content::Named(name) = self.mapping_at(address)?.content.clone() else {
            return self.file_at(address).map(|(file, offset)| file.name_at(offset));
        };
        if let (None, Some(root)) = (&self.perf_map, &self.root) {
            self.perf_map =
                open_within(root, &format!("/tmp/perf-{inner_pid}.map")).map(PerfMap::new);
        }
        Some(self.perf_map.as_mut().and_then(|map| map.name_at(address)).unwrap_or(name))
    }
}
