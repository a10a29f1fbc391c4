//! Builds frames, with right checksums.

#![allow(dead_code, reason = "the system tests use only some")]

use std::net::{IpAddr, SocketAddr};

pub const TCP: u8 = 6;
pub const UDP: u8 = 17;
pub const FIN: u8 = 0x01;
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
    pub tunnel: Option<Tunnel>,
    /// Words of IPv4 options, or IPv6 extension headers.
    pub extras: u8,
    pub fragment: Option<Fragment>,
    /// BIG TCP leaves IP's length 0.
    pub is_big: bool,
    pub dscp: u8,
    pub ecn: u8,
    pub flags: u8,
    pub seq: u32,
    pub ack_seq: u32,
    pub window: u16,
    pub options: Vec<u8>,
    pub payload: Vec<u8>,
}

#[derive(Clone, Copy, Debug)]
pub struct Tunnel {
    pub from: IpAddr,
    pub to: IpAddr,
    /// 6081 is Geneve, here with an option. Any other is VXLAN.
    pub port: u16,
    pub vni: u32,
}

/// The part of the segment that lies before, or from, its 32nd byte.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fragment {
    First(u16),
    Last(u16),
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
            tunnel: None,
            extras: 0,
            fragment: None,
            is_big: false,
            dscp: 0,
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
        let tunnel =
            self.tunnel.map(|tunnel| Tunnel { from: tunnel.to, to: tunnel.from, ..tunnel });
        Self { from: self.to, to: self.from, tunnel, ..self.clone() }
    }

    pub fn bytes(&self) -> Vec<u8> {
        if let Some(tunnel) = self.tunnel {
            return tunnel.around(&Self { tunnel: None, ..self.clone() }.bytes()).bytes();
        }
        let addresses = [octets(self.from.ip()), octets(self.to.ip())].concat();
        let whole = self.segment(&addresses);
        let segment = match self.fragment {
            None => &whole[..],
            Some(Fragment::First(_)) => &whole[..32],
            Some(Fragment::Last(_)) => &whole[32..],
        };
        let (ether_type, header) = if self.to.is_ipv4() {
            ([0x08, 0x00], self.ipv4_header(&addresses, segment.len()))
        } else {
            ([0x86, 0xdd], self.ipv6_header(&addresses, segment.len()))
        };
        let tags = [[0x88, 0xa8, 0, 9], [0x81, 0x00, 0, 7]][2 - self.vlan_tags..].concat();
        [&[2; 12], &tags[..], &ether_type, &header, segment].concat()
    }

    fn length(&self, bytes: usize) -> [u8; 2] {
        (if self.is_big { 0 } else { bytes as u16 }).to_be_bytes()
    }

    fn ipv4_header(&self, addresses: &[u8], segment_bytes: usize) -> Vec<u8> {
        let options = [1; 4].repeat(self.extras.into());
        let fragment = match self.fragment {
            None => [0, 0x4000],
            Some(Fragment::First(id)) => [id, 0x2000],
            Some(Fragment::Last(id)) => [id, 4],
        };
        let mut header = vec![0x45 + self.extras, self.dscp << 2 | self.ecn];
        header.extend(self.length(20 + options.len() + segment_bytes));
        header.extend(fragment.map(u16::to_be_bytes).concat());
        header.extend([&[64, self.protocol, 0, 0], addresses, &options].concat());
        let sum = checksum(&header);
        header[10..12].copy_from_slice(&sum.to_be_bytes());
        header
    }

    fn ipv6_header(&self, addresses: &[u8], segment_bytes: usize) -> Vec<u8> {
        let (mut next, mut extensions) = (self.protocol, Vec::new());
        if let Some(fragment @ (Fragment::First(id) | Fragment::Last(id))) = self.fragment {
            let place = if fragment == Fragment::First(id) { 1 } else { 32 };
            extensions = [[next, 0, 0, place], u32::from(id).to_be_bytes()].concat();
            next = 44;
        }
        // Destination options, and a hop-by-hop header before them all.
        for left in (0..self.extras).rev() {
            extensions = [&[next, 1, 1, 12][..], &[0; 12], &extensions].concat();
            next = if left == 0 { 0 } else { 60 };
        }
        let class = self.dscp << 2 | self.ecn;
        let [high, low] = self.length(extensions.len() + segment_bytes);
        [&[0x60 | class >> 4, class << 4, 0, 0, high, low, next, 64], addresses, &extensions]
            .concat()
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

impl Tunnel {
    pub fn around(self, inner: &[u8]) -> Frame {
        let start = if self.port == 6081 { [2, 0, 0x65, 0x58] } else { [8, 0, 0, 0] };
        let option = [1, 2, 3, 1, 0, 0, 0, 0].repeat((self.port == 6081).into());
        let payload = [&start[..], &(self.vni << 8).to_be_bytes(), &option, inner].concat();
        let (from, to) = ((self.from, 55_555).into(), (self.to, self.port).into());
        Frame { from, to, ..Frame::to("10.0.0.2:1").udp().carrying(payload) }
    }
}
