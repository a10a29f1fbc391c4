//! Builds frames, with right checksums.

use std::net::{IpAddr, SocketAddr};

pub const TCP: u8 = 6;
pub const UDP: u8 = 17;
pub const SYN: u8 = 0x02;
pub const ACK: u8 = 0x10;
pub const ECE: u8 = 0x40;
pub const ECT: u8 = 2;
pub const CE: u8 = 3;
pub const ETHERNET_BYTES: usize = 14;

#[derive(Clone, Debug)]
pub struct Frame {
    pub from: SocketAddr,
    pub to: SocketAddr,
    pub protocol: u8,
    pub vlan_tags: usize,
    pub ecn: u8,
    pub flags: u8,
    pub seq: u32,
    pub ack_seq: u32,
    pub window: u16,
    pub options: Vec<u8>,
    pub payload: Vec<u8>,
}

/// What Gloo sends before it sends a buffer in an all-reduce.
pub fn gloo_notice() -> Vec<u8> {
    [48, 2, 4 << 56, 0, 1024, 0].map(u64::to_ne_bytes).concat()
}

pub fn checksum(bytes: &[u8]) -> u16 {
    let word = |pair: &[u8]| u32::from(pair[0]) << 8 | u32::from(*pair.get(1).unwrap_or(&0));
    let sum: u32 = bytes.chunks(2).map(word).sum();
    let folded = (sum & 0xffff) + (sum >> 16);
    !((folded & 0xffff) + (folded >> 16)) as u16
}

fn octets(address: IpAddr) -> Vec<u8> {
    match address {
        IpAddr::V4(address) => address.octets().into(),
        IpAddr::V6(address) => address.octets().into(),
    }
}

impl Frame {
    /// From this node to a peer, whose address decides the IP version.
    pub fn to(peer: &str) -> Self {
        let to: SocketAddr = peer.parse().unwrap();
        let from = if to.is_ipv4() { "10.0.0.1:40000" } else { "[fd00::1]:40000" };
        Self {
            from: from.parse().unwrap(),
            to,
            protocol: TCP,
            vlan_tags: 0,
            ecn: 0,
            flags: ACK,
            seq: 1,
            ack_seq: 1,
            window: 60_000,
            options: Vec::new(),
            payload: Vec::new(),
        }
    }

    pub fn udp(self) -> Self {
        Self { protocol: UDP, ..self }
    }

    pub fn carrying(self, payload: Vec<u8>) -> Self {
        Self { payload, ..self }
    }

    pub fn reversed(&self) -> Self {
        Self { from: self.to, to: self.from, ..self.clone() }
    }

    pub fn bytes(&self) -> Vec<u8> {
        let addresses = [octets(self.from.ip()), octets(self.to.ip())].concat();
        let segment = self.segment(&addresses);
        let (ether_type, header) = if self.to.is_ipv4() {
            let [high, low] = (20 + segment.len() as u16).to_be_bytes();
            let start = [0x45, self.ecn, high, low, 0, 0, 0x40, 0, 64, self.protocol, 0, 0];
            let mut header = [&start, &addresses[..]].concat();
            let sum = checksum(&header);
            header[10..12].copy_from_slice(&sum.to_be_bytes());
            ([0x08, 0x00], header)
        } else {
            let [high, low] = (segment.len() as u16).to_be_bytes();
            let start = [0x60, self.ecn << 4, 0, 0, high, low, self.protocol, 64];
            ([0x86, 0xdd], [&start, &addresses[..]].concat())
        };
        let tags = [0x81, 0x00, 0, 7].repeat(self.vlan_tags);
        [&[2; 12], &tags[..], &ether_type, &header, &segment].concat()
    }

    fn segment(&self, addresses: &[u8]) -> Vec<u8> {
        let mut segment = [self.from.port(), self.to.port()].map(u16::to_be_bytes).concat();
        if self.protocol == TCP {
            segment.extend([self.seq, self.ack_seq].map(u32::to_be_bytes).concat());
            segment.extend([(20 + self.options.len() as u8) << 2, self.flags]);
            segment.extend([self.window, 0, 0].map(u16::to_be_bytes).concat());
            segment.extend(&self.options);
        } else {
            segment.extend([8 + self.payload.len() as u16, 0].map(u16::to_be_bytes).concat());
        }
        segment.extend(&self.payload);

        let lengths = [self.protocol.into(), segment.len() as u16].map(u16::to_be_bytes).concat();
        let sum = checksum(&[addresses, &lengths, &segment].concat());
        let at = if self.protocol == TCP { 16 } else { 6 };
        segment[at..at + 2].copy_from_slice(&sum.to_be_bytes());
        segment
    }
}
