//! What only ethtool knows.

use std::os::fd::AsRawFd;
use std::os::unix::net::UnixDatagram;

use memmap2::MmapMut;

use super::Device;
use super::netlink::{text, word};

const ETHTOOL_GSET: u32 = 1;
const ETHTOOL_GDRVINFO: u32 = 3;
const ETHTOOL_GSTRINGS: u32 = 0x1b;
const ETHTOOL_GSTATS: u32 = 0x1d;
const ETH_SS_STATS: u32 = 1;
const ETH_GSTRING_LEN: usize = 32;
/// `n_stats`, in words from the start of `struct ethtool_drvinfo`.
const STATISTICS_COUNT_FIELD: usize = 45;
/// Larger than either answer of a fixed size.
const ANSWER_BYTES: usize = 256;
/// A whole number of pages, on any machine.
const GUARD_BYTES: usize = 64 << 10;
const ATTEMPTS: usize = 3;

pub fn driver(device: &str) -> Option<String> {
    ask(device, ETHTOOL_GDRVINFO).map(|info| text(&info[4..36]))
}

pub fn speed_mbit(device: &str) -> Option<u32> {
    let settings = ask(device, ETHTOOL_GSET)?;
    let half = |at: usize| u32::from(u16::from_ne_bytes([settings[at], settings[at + 1]]));
    Some(half(28) << 16 | half(12)).filter(|speed| ![0, 0xffff, u32::MAX].contains(speed))
}

impl Device {
    /// The names that `ethtool -S` prints.
    pub fn statistic_names(device: &str) -> Option<Vec<String>> {
        ask_for_list(device, &[ETHTOOL_GSTRINGS, ETH_SS_STATS], |name: &[u8; ETH_GSTRING_LEN]| {
            text(name)
        })
    }

    /// In the order of the names, which change with the number of queues.
    pub fn statistic_values(device: &str) -> Option<Vec<u64>> {
        ask_for_list(device, &[ETHTOOL_GSTATS], |value| u64::from_ne_bytes(*value))
    }
}

fn ask(device: &str, command: u32) -> Option<[u8; ANSWER_BYTES]> {
    let mut answer = [0; ANSWER_BYTES];
    answer[..4].copy_from_slice(&command.to_ne_bytes());
    // SAFETY: `answer` holds either reply.
    unsafe { exchange(device, answer.as_mut_ptr()) }.then_some(answer)
}

/// The request is `header` and a count, and the answer has one item for each statistic after that.
fn ask_for_list<const ITEM_BYTES: usize, T>(
    device: &str,
    header: &[u32],
    parse: impl Fn(&[u8; ITEM_BYTES]) -> T,
) -> Option<Vec<T>> {
    for _ in 0..ATTEMPTS {
        let count = word(&ask(device, ETHTOOL_GDRVINFO)?, STATISTICS_COUNT_FIELD)?;
        // The kernel logs a warning when asked for an empty list.
        if count == 0 {
            return Some(Vec::new());
        }
        let request: Vec<u8> =
            header.iter().chain([&count]).flat_map(|field| field.to_ne_bytes()).collect();
        let end = request.len() + count as usize * ITEM_BYTES;
        let answer = ask_guarded(device, &request, end);
        if let Some(answer) = answer.filter(|answer| word(answer, header.len()) == Some(count)) {
            return Some(answer[request.len()..end].as_chunks().0.iter().map(parse).collect());
        }
    }
    None
}

/// Most kernels ignore the count in a request, and write as many items as the device has by then.
/// Pages that cannot be written follow the answer, so one that has outgrown it fails the call.
fn ask_guarded(device: &str, request: &[u8], answer_bytes: usize) -> Option<MmapMut> {
    let room = answer_bytes.next_multiple_of(GUARD_BYTES);
    let mut memory = MmapMut::map_anon(room + GUARD_BYTES).ok()?;
    memory[..request.len()].copy_from_slice(request);
    let guard = memory[room..].as_mut_ptr().cast();
    // SAFETY: these are whole pages of our own mapping, and nothing here writes to them.
    let is_guarded = unsafe { libc::mprotect(guard, GUARD_BYTES, libc::PROT_READ) } == 0;
    // SAFETY: the kernel writes from the start, and stops at the guard.
    (is_guarded && unsafe { exchange(device, memory.as_mut_ptr()) }).then_some(memory)
}

/// # Safety
/// The kernel writes its answer over the request, and must reach no other memory that way.
unsafe fn exchange(device: &str, message: *mut u8) -> bool {
    let Ok(socket) = UnixDatagram::unbound() else { return false };
    let mut request = libc::ifreq {
        ifr_name: [0; libc::IFNAMSIZ],
        ifr_ifru: libc::__c_anonymous_ifr_ifru { ifru_data: message.cast() },
    };
    for (to, from) in request.ifr_name[..libc::IFNAMSIZ - 1].iter_mut().zip(device.bytes()) {
        *to = from as libc::c_char;
    }
    // SAFETY: the name ends in a zero, and the caller answers for the message.
    unsafe { libc::ioctl(socket.as_raw_fd(), libc::SIOCETHTOOL as _, &mut request) == 0 }
}
