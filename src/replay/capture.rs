//! Reads pcap and pcapng, and makes an Ethernet frame of each packet.

use std::io::{Chain, Cursor, Read};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use pcap_parser::traits::PcapNGPacketBlock;
use pcap_parser::{Block, Linktype, PcapBlockOwned, PcapError};

use crate::policy::Direction;

pub const ETHERNET_BYTES: usize = 14;
/// Holds a BIG TCP packet several times over.
const BUFFER_BYTES: usize = 4 << 20;
const HEAD_BYTES: u64 = 64 * 1024;
const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];
const LINUX_SLL2: Linktype = Linktype(276);
/// A cooked header's packet type, for what this host sent.
const OUTGOING: u8 = 4;

pub struct Packet {
    pub stamp: Duration,
    pub frame: Vec<u8>,
    pub wire_bytes: u32,
    /// Only a cooked capture says.
    pub direction: Option<Direction>,
}

#[derive(Clone, Copy)]
struct Interface {
    link: Linktype,
    ticks_per_s: u64,
}

pub struct Capture<R>(Chain<Cursor<Vec<u8>>, R>);

impl<R: Read + Send> Capture<R> {
    /// Fails if it is no capture.
    pub fn open(mut source: R) -> Result<Self> {
        // The parser wants the whole header from its first read, which a pipe need not give.
        let mut head = Vec::new();
        source.by_ref().take(HEAD_BYTES).read_to_end(&mut head)?;
        match pcap_parser::create_reader(head.len() + 1, &head[..]).map(drop) {
            Ok(()) => Ok(Self(Cursor::new(head).chain(source))),
            Err(PcapError::Eof) => bail!("it is empty"),
            Err(_) if head.starts_with(&GZIP_MAGIC) => {
                bail!("it is compressed: pipe it through zcat to `--pcap -`")
            }
            Err(_) => bail!("it is not a pcap or pcapng capture, or ends within its header"),
        }
    }

    /// Returns what is wrong with the capture, if it could not be read to its end.
    pub fn each_packet(self, mut each: impl FnMut(Packet) -> Result<()>) -> Result<Option<String>> {
        let mut reader =
            pcap_parser::create_reader(BUFFER_BYTES, self.0).map_err(|error| anyhow!("{error}"))?;
        let (mut interfaces, mut count) = (Vec::new(), 0_u64);
        loop {
            let damage = match reader.next() {
                Ok((length, block)) => match read_block(block, &mut interfaces) {
                    Ok(packet) => {
                        count += u64::from(packet.is_some());
                        packet.map_or(Ok(()), &mut each)?;
                        reader.consume(length);
                        continue;
                    }
                    Err(error) => error.to_string(),
                },
                Err(PcapError::Eof) => return Ok(None),
                Err(PcapError::Incomplete(_)) => match reader.refill() {
                    Ok(()) => continue,
                    Err(_) => "it cannot be read further".into(),
                },
                Err(PcapError::UnexpectedEof) => "it is cut short".into(),
                Err(_) => "it is damaged".into(),
            };
            return Ok(Some(format!("after {count} packets, {damage}")));
        }
    }
}

fn read_block(
    block: PcapBlockOwned<'_>,
    interfaces: &mut Vec<Interface>,
) -> Result<Option<Packet>> {
    let interface =
        |number: u32| interfaces.get(number as usize).context("a packet has no interface");
    match block {
        PcapBlockOwned::LegacyHeader(header) => {
            let ticks_per_s =
                if header.is_nanosecond_precision() { 1_000_000_000 } else { 1_000_000 };
            *interfaces = vec![Interface { link: header.network, ticks_per_s }];
        }
        PcapBlockOwned::NG(Block::SectionHeader(_)) => interfaces.clear(),
        PcapBlockOwned::NG(Block::InterfaceDescription(described)) => {
            let ticks_per_s =
                described.ts_resolution().context("an interface has no valid clock")?;
            interfaces.push(Interface { link: described.linktype, ticks_per_s });
        }
        PcapBlockOwned::Legacy(packet) => {
            let interface = interface(0)?;
            let ticks =
                u64::from(packet.ts_sec) * interface.ticks_per_s + u64::from(packet.ts_usec);
            return interface.packet(ticks, packet.data, packet.origlen).map(Some);
        }
        PcapBlockOwned::NG(Block::EnhancedPacket(packet)) => {
            let ticks = u64::from(packet.ts_high) << 32 | u64::from(packet.ts_low);
            return interface(packet.if_id)?
                .packet(ticks, packet.packet_data(), packet.origlen)
                .map(Some);
        }
        PcapBlockOwned::NG(Block::SimplePacket(packet)) => {
            return interface(0)?.packet(0, packet.packet_data(), packet.origlen).map(Some);
        }
        PcapBlockOwned::NG(_) => {}
    }
    Ok(None)
}

impl Interface {
    fn packet(&self, ticks: u64, data: &[u8], original_bytes: u32) -> Result<Packet> {
        let at = |offset: usize| data.get(offset).copied().unwrap_or_default();
        let (header_bytes, ether_type, packet_type) = match self.link {
            Linktype::ETHERNET => (ETHERNET_BYTES, [at(12), at(13)], None),
            Linktype::LINUX_SLL => (16, [at(14), at(15)], Some(at(1))),
            LINUX_SLL2 => (20, [at(0), at(1)], Some(at(10))),
            Linktype::RAW | Linktype::IPV4 | Linktype::IPV6 => {
                (0, if at(0) >> 4 == 6 { [0x86, 0xdd] } else { [0x08, 0x00] }, None)
            }
            Linktype(other) => {
                bail!("its link type is {other}, and not Ethernet, Linux cooked or raw IP")
            }
        };
        let rest = data.get(header_bytes..).unwrap_or_default();
        let nanos =
            u128::from(ticks % self.ticks_per_s) * 1_000_000_000 / u128::from(self.ticks_per_s);
        Ok(Packet {
            stamp: Duration::new(ticks / self.ticks_per_s, nanos as u32),
            frame: [&[0; ETHERNET_BYTES - 2][..], &ether_type, rest].concat(),
            wire_bytes: original_bytes
                .saturating_sub(header_bytes as u32)
                .saturating_add(ETHERNET_BYTES as u32),
            direction: packet_type
                .map(|kind| if kind == OUTGOING { Direction::Egress } else { Direction::Ingress }),
        })
    }
}
