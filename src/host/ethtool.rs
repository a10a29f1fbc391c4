//! The two things that only ethtool knows.

use std::os::fd::AsRawFd;
use std::os::unix::net::UnixDatagram;

use super::netlink::text;

const ETHTOOL_GSET: u32 = 1;
const ETHTOOL_GDRVINFO: u32 = 3;
/// Larger than either answer.
const ANSWER_BYTES: usize = 256;

pub fn driver(device: &str) -> Option<String> {
    ask(device, ETHTOOL_GDRVINFO).map(|info| text(&info[4..36]))
}

pub fn speed_mbit(device: &str) -> Option<u32> {
    let settings = ask(device, ETHTOOL_GSET)?;
    let half = |at: usize| u32::from(u16::from_ne_bytes([settings[at], settings[at + 1]]));
    Some(half(28) << 16 | half(12)).filter(|speed| ![0, 0xffff, u32::MAX].contains(speed))
}

fn ask(device: &str, command: u32) -> Option<[u8; ANSWER_BYTES]> {
    let socket = UnixDatagram::unbound().ok()?;
    let mut answer = [0; ANSWER_BYTES];
    answer[..4].copy_from_slice(&command.to_ne_bytes());
    let mut request = libc::ifreq {
        ifr_name: [0; libc::IFNAMSIZ],
        ifr_ifru: libc::__c_anonymous_ifr_ifru { ifru_data: answer.as_mut_ptr().cast() },
    };
    for (to, from) in request.ifr_name[..libc::IFNAMSIZ - 1].iter_mut().zip(device.bytes()) {
        *to = from as libc::c_char;
    }
    // SAFETY: the name ends in a zero, and `answer` outlives the call and holds either reply.
    let status = unsafe { libc::ioctl(socket.as_raw_fd(), libc::SIOCETHTOOL as _, &mut request) };
    (status == 0).then_some(answer)
}
