//! The functions of a program or a library.
//!
//! The file is read and not mapped, since its owner may cut it short. Names stay in it until they
//! are needed: PyTorch's come to 70 MB.

use std::cell::RefCell;
use std::collections::HashMap;
use std::ffi::CStr;
use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use object::read::elf::{ElfFile64, ProgramHeader, SectionHeader, Sym};
use object::{Endianness, Object, ObjectSection, elf};

use super::names::demangle;
use super::rationed::Rationed;

const LONGEST_NAME: usize = 4096;
/// Version 1, with a 4-byte pointer, a 4-byte count and a table of 4-byte offsets from its start.
const USUAL_UNWIND_INDEX: [u8; 4] = [1, 0x1b, 0x03, 0x3b];

type Parsed<'a> = ElfFile64<'a, Endianness, &'a Rationed<'a>>;

/// Its device and inode.
pub type FileId = (u64, u64);

/// Picks the symbols that a caller wants to find again, and gives each a number.
pub type Marker = fn(&[u8]) -> Option<u16>;

struct Function {
    address: u64,
    size: u32,
    /// Which of the files has its name, and where.
    file: u8,
    name_at: u64,
}

pub struct ElfFile {
    pub id: FileId,
    /// Without its folder.
    pub name: String,
    /// The offset in the file of each function that the marker picked, and its number.
    pub marked: Vec<(u64, u16)>,
    /// Itself, then its debug file.
    files: Vec<File>,
    /// Offsets of code in the file, with the address of the first.
    segments: Vec<(Range<u64>, u64)>,
    functions: Vec<Function>,
    /// Where functions begin, which also a stripped file tells.
    starts: Vec<u64>,
    names: RefCell<HashMap<u64, Arc<str>>>,
}

impl ElfFile {
    /// `open` is given the places where a debug file may be, as its process would name them.
    /// `None` if this is no 64-bit ELF file.
    pub fn read(
        id: FileId,
        path: &str,
        file: File,
        marker: Marker,
        open: impl Fn(&str) -> Vec<File>,
    ) -> Option<Self> {
        let (folder, name) = path.rsplit_once('/').unwrap_or(("", path));
        let cache = Rationed::new(&file);
        let parsed = Parsed::parse(&cache).ok()?;
        let mut this = Self {
            id,
            name: name.into(),
            marked: Vec::new(),
            files: vec![file.try_clone().ok()?],
            segments: code_segments(&parsed),
            functions: Vec::new(),
            starts: function_starts(&parsed).unwrap_or_default(),
            names: RefCell::default(),
        };
        this.add_functions(&parsed, 0, marker);
        if parsed.elf_symbol_table().is_empty() {
            let mut candidates = debug_paths(&parsed, folder).into_iter().flat_map(|at| open(&at));
            candidates.any(|debug| this.add_debug_file(&parsed, debug, marker).is_some());
        }
        // Of several names for one function, the first is kept, which is the exported one.
        this.functions.sort_by_key(|function| function.address);
        this.functions.dedup_by_key(|function| function.address);
        this.marked.sort_unstable();
        this.marked.dedup_by_key(|(offset, _)| *offset);
        Some(this)
    }

    pub fn file(&self) -> &File {
        &self.files[0]
    }

    pub fn is_c_library(&self) -> bool {
        ["libc.so", "libc-2.", "libpthread", "ld-musl"].iter().any(|it| self.name.starts_with(it))
    }

    /// Of the function at this offset in the file. One with no symbol is named by where it begins.
    pub fn name_at(&self, offset: u64) -> Arc<str> {
        let segment = self.segments.iter().find(|(offsets, _)| offsets.contains(&offset));
        let address =
            segment.map_or(offset, |(offsets, first)| first.wrapping_add(offset - offsets.start));
        let after = self.functions.partition_point(|function| function.address <= address);
        let function = self.functions[..after].last();
        let function = function.filter(|found| address - found.address < found.size.into());
        let start = function.map(|function| function.address).unwrap_or_else(|| {
            let after = self.starts.partition_point(|&start| start <= address);
            self.starts[..after].last().copied().unwrap_or(address)
        });
        let name = || {
            let symbol = function.and_then(|function| self.symbol_of(function));
            symbol.unwrap_or_else(|| format!("{}+{start:#x}", self.name)).into()
        };
        self.names.borrow_mut().entry(start).or_insert_with(name).clone()
    }

    fn symbol_of(&self, function: &Function) -> Option<String> {
        let mut bytes = [0; LONGEST_NAME + 1];
        let file = &self.files[usize::from(function.file)];
        file.read_at(&mut bytes[..LONGEST_NAME], function.name_at).ok()?;
        let symbol = CStr::from_bytes_until_nul(&bytes).ok()?.to_bytes();
        (!symbol.is_empty()).then(|| demangle(symbol))
    }

    /// Only one of the same build: a probe at another's addresses would corrupt the job.
    fn add_debug_file(&mut self, own: &Parsed<'_>, file: File, marker: Marker) -> Option<()> {
        let cache = Rationed::new(&file);
        let parsed = Parsed::parse(&cache).ok()?;
        (parsed.build_id().ok()?? == own.build_id().ok()??).then_some(())?;
        self.files.push(file.try_clone().ok()?);
        self.add_functions(&parsed, 1, marker);
        Some(())
    }

    fn add_functions(&mut self, parsed: &Parsed<'_>, file: u8, marker: Marker) {
        let endian = parsed.endian();
        for table in [parsed.elf_dynamic_symbol_table(), parsed.elf_symbol_table()] {
            let Ok(strings) = parsed.elf_section_table().section(table.string_section()) else {
                continue;
            };
            let text = strings.data(endian, parsed.data()).unwrap_or_default();
            let functions = table.iter().filter(|symbol| symbol.st_type() == elf::STT_FUNC);
            for symbol in functions.filter(|symbol| !symbol.is_undefined(endian)) {
                let (address, name) = (symbol.st_value(endian), symbol.st_name(endian));
                let Some(text) = text.get(name as usize..) else { continue };
                let mark = CStr::from_bytes_until_nul(text).ok().and_then(|c| marker(c.to_bytes()));
                self.marked.extend(mark.and_then(|mark| Some((self.offset_of(address)?, mark))));
                self.functions.push(Function {
                    address,
                    size: symbol.st_size(endian).try_into().unwrap_or(u32::MAX),
                    file,
                    name_at: strings.sh_offset(endian) + u64::from(name),
                });
            }
        }
    }

    fn offset_of(&self, address: u64) -> Option<u64> {
        self.segments.iter().find_map(|(offsets, first)| {
            let offset = offsets.start.checked_add(address.checked_sub(*first)?)?;
            offsets.contains(&offset).then_some(offset)
        })
    }
}

fn code_segments(parsed: &Parsed<'_>) -> Vec<(Range<u64>, u64)> {
    let endian = parsed.endian();
    let headers = parsed.elf_program_headers().iter();
    headers
        .filter(|one| one.p_type(endian) == elf::PT_LOAD && one.p_flags(endian).contains(elf::PF_X))
        .map(|one| {
            let (offset, bytes) = one.file_range(endian);
            (offset..offset.saturating_add(bytes), one.p_vaddr(endian))
        })
        .collect()
}

fn function_starts(parsed: &Parsed<'_>) -> Option<Vec<u64>> {
    let index = parsed.section_by_name(".eh_frame_hdr")?;
    let table = index.data().ok()?.strip_prefix(&USUAL_UNWIND_INDEX)?.get(8..)?;
    let start = |&[a, b, c, d, ..]: &[u8; 8]| {
        index.address().wrapping_add_signed(i32::from_ne_bytes([a, b, c, d]).into())
    };
    Some(table.as_chunks().0.iter().map(start).collect())
}

fn debug_paths(parsed: &Parsed<'_>, folder: &str) -> Vec<String> {
    let mut paths = Vec::new();
    if let Ok(Some([first, rest @ ..])) = parsed.build_id() {
        let rest: String = rest.iter().map(|byte| format!("{byte:02x}")).collect();
        paths.push(format!("/usr/lib/debug/.build-id/{first:02x}/{rest}.debug"));
    }
    if let Ok(Some((name, _checksum))) = parsed.gnu_debuglink() {
        let name = String::from_utf8_lossy(name);
        paths.push(format!("{folder}/{name}"));
        paths.push(format!("{folder}/.debug/{name}"));
        paths.push(format!("/usr/lib/debug{folder}/{name}"));
    }
    paths
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The job supplies the file.
    #[test]
    fn a_damaged_file_is_refused_or_read_as_far_as_it_goes() {
        let (whole, file) = (std::fs::read("/bin/true").unwrap(), tempfile::tempfile().unwrap());
        let (mut random, mut read) = (fastrand::Rng::with_seed(1), 0);
        for _ in 0..500 {
            let mut bytes = whole.clone();
            for _ in 0..8 {
                // Its headers and tables are at both ends.
                let at = (whole.len() + random.usize(..4096) - 2048) % whole.len();
                bytes[at..].iter_mut().take(random.usize(..9)).for_each(|byte| *byte = 0xff);
            }
            file.write_all_at(&bytes, 0).unwrap();
            let copy = file.try_clone().unwrap();
            if let Some(elf) = ElfFile::read((0, 0), "/true", copy, |_| Some(0), |_| Vec::new()) {
                assert!([0, 0x2500, u64::MAX].iter().all(|&at| !elf.name_at(at).is_empty()));
                read += 1;
            }
        }
        assert!((50..500).contains(&read), "{read}");
    }
}
