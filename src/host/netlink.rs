//! A blocking rtnetlink socket.
//!
//! Replies stay raw, and callers parse what they need: a newer kernel's attribute on somebody
//! else's qdisc must not fail a whole dump.

use std::io;

use anyhow::{Context, Result};
use netlink_packet_core::{
    DefaultNla, Emitable, NLA_HEADER_SIZE, NLM_F_ACK, NLM_F_CAPPED, NLM_F_DUMP, NLM_F_REQUEST,
    NLMSG_DONE, NLMSG_ERROR, NetlinkBuffer, NetlinkMessage, NlasIterator,
};
use netlink_packet_route::RouteNetlinkMessage;
use netlink_sys::protocols::NETLINK_ROUTE;
use netlink_sys::{Socket, SocketAddr};

const RECEIVE_BYTES: usize = 64 * 1024;
/// An error's payload: the code, then the header of the request.
const ERROR_HEAD_BYTES: usize = 20;
const NLMSGERR_ATTR_MSG: u16 = 1;

pub struct Netlink {
    socket: Socket,
    sequence: u32,
    received: Vec<u8>,
}

impl Netlink {
    /// The socket stays in the network namespace of the thread that opened it.
    pub fn open() -> Result<Self> {
        let open = || {
            let mut socket = Socket::new(NETLINK_ROUTE)?;
            socket.bind_auto()?;
            socket.connect(&SocketAddr::new(0, 0))?;
            socket.set_ext_ack(true)?;
            socket.set_cap_ack(true)?;
            io::Result::Ok(socket)
        };
        let socket = open().context("cannot open a netlink socket")?;
        Ok(Self { socket, sequence: 0, received: Vec::with_capacity(RECEIVE_BYTES) })
    }

    pub fn change(&mut self, message: RouteNetlinkMessage, flags: u16) -> Result<()> {
        self.exchange(message, NLM_F_ACK | flags).map(drop)
    }

    pub fn get(&mut self, message: RouteNetlinkMessage) -> Result<Vec<u8>> {
        self.exchange(message, NLM_F_ACK)?.pop().context("the kernel sent no answer")
    }

    pub fn dump(&mut self, message: RouteNetlinkMessage) -> Result<Vec<Vec<u8>>> {
        self.exchange(message, NLM_F_DUMP)
    }

    fn exchange(&mut self, message: RouteNetlinkMessage, flags: u16) -> Result<Vec<Vec<u8>>> {
        self.sequence = self.sequence.wrapping_add(1);
        let mut request = NetlinkMessage::from(message);
        request.header.flags = NLM_F_REQUEST | flags;
        request.header.sequence_number = self.sequence;
        request.finalize();
        let mut bytes = vec![0; request.buffer_len()];
        request.serialize(&mut bytes);
        self.socket.send(&bytes, 0)?;

        let mut payloads = Vec::new();
        loop {
            self.received.clear();
            match self.socket.recv(&mut self.received, 0) {
                Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
                result => result?,
            };
            let mut rest = self.received.as_slice();
            while !rest.is_empty() {
                let reply = NetlinkBuffer::new_checked(rest)?;
                rest = rest.get(reply.length().next_multiple_of(4) as usize..).unwrap_or_default();
                match reply.message_type() {
                    _ if reply.sequence_number() != self.sequence => {}
                    NLMSG_ERROR | NLMSG_DONE => return outcome(&reply).map(|()| payloads),
                    _ => payloads.push(reply.payload().to_vec()),
                }
            }
        }
    }
}

fn outcome(reply: &NetlinkBuffer<&[u8]>) -> Result<()> {
    let code = reply.payload().first_chunk().map_or(0, |&code| i32::from_ne_bytes(code));
    if code >= 0 {
        return Ok(());
    }
    let error = anyhow::Error::new(io::Error::from_raw_os_error(-code));
    let extra =
        reply.payload().get(ERROR_HEAD_BYTES..).filter(|_| reply.flags() & NLM_F_CAPPED != 0);
    Err(match extra.and_then(|extra| attribute(extra, NLMSGERR_ATTR_MSG)) {
        Some(explanation) => error.context(text(explanation)),
        None => error,
    })
}

/// The system's error number behind a failed request.
pub fn errno(error: &anyhow::Error) -> Option<i32> {
    error.downcast_ref::<io::Error>()?.raw_os_error()
}

pub fn attribute(attributes: &[u8], kind: u16) -> Option<&[u8]> {
    let found =
        NlasIterator::new(attributes).map_while(Result::ok).find(|nla| nla.kind() == kind)?;
    let end = found.length().into();
    found.into_inner().get(NLA_HEADER_SIZE..end)
}

pub fn text(value: &[u8]) -> String {
    String::from_utf8_lossy(value.split(|&byte| byte == 0).next().unwrap_or_default()).into_owned()
}

/// The `index`th native 32-bit field of a C struct.
pub fn word(value: &[u8], index: usize) -> Option<u32> {
    value.get(index * 4..)?.first_chunk().copied().map(u32::from_ne_bytes)
}

pub fn nested<const N: usize>(attributes: [(u16, &[u8]); N]) -> Vec<u8> {
    let attributes = attributes.map(|(kind, value)| DefaultNla::new(kind, value.to_vec()));
    let mut bytes = vec![0; attributes.as_slice().buffer_len()];
    attributes.as_slice().emit(&mut bytes);
    bytes
}
