//! The programs that viplane is compared with.

use std::mem::MaybeUninit;
use std::net::Ipv4Addr;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};

use anyhow::{Context, Result};
use libbpf_rs::skel::{OpenSkel, SkelBuilder};
use libbpf_rs::{MapCore, MapFlags, TC_EGRESS, TcHookBuilder};

use super::{Host, IFACE};
use crate::datapath::{Hook, attach_tcx, attach_xdp};
use crate::host::{Device, Netlink};
use crate::policy::{Direction, Rate};

#[allow(clippy::undocumented_unsafe_blocks)]
mod skeleton {
    include!(concat!(env!("OUT_DIR"), "/baseline.skel.rs"));
}

fn device_index() -> Result<u32> {
    Ok(Device::named(&mut Netlink::open()?, IFACE)?.index)
}

/// Attaches a generic XDP program that does nothing, until the result is dropped.
pub fn pass_only_xdp(host: &Host) -> Result<OwnedFd> {
    host.netns.enter(|| {
        let mut storage = MaybeUninit::uninit();
        let loaded = skeleton::BaselineSkelBuilder::default().open(&mut storage)?.load()?;
        Ok(attach_xdp(loaded.progs.baseline_pass.as_fd(), device_index()?, false)?)
    })
}

/// Small programs to time the real ones against, attached to nothing.
pub struct Yardsticks(skeleton::BaselineSkel<'static>);

impl Yardsticks {
    /// The limiters cap TCP to `port` at `rate`.
    pub fn load(port: u16, rate: Rate) -> Result<Self> {
        // The skeleton closes its object, so only a pointer's worth is never freed.
        let storage = Box::leak(Box::new(MaybeUninit::uninit()));
        let mut open = skeleton::BaselineSkelBuilder::default().open(storage)?;
        let constants =
            open.maps.rodata_data.as_deref_mut().context("the object has no constants")?;
        (constants.capped_port, constants.capped_bytes_per_s) = (port, rate.bps() / 8);
        Ok(Self(open.load()?))
    }

    pub fn empty(&self, hook: Hook) -> BorrowedFd<'_> {
        match hook {
            Hook::Xdp => self.0.progs.baseline_pass.as_fd(),
            _ => self.0.progs.baseline_empty.as_fd(),
        }
    }

    pub fn minimal_edt(&self) -> BorrowedFd<'_> {
        self.0.progs.baseline_cap.as_fd()
    }

    /// The same, with a lookup by source address.
    pub fn edt_by_source(&self) -> BorrowedFd<'_> {
        self.0.progs.baseline_by_source.as_fd()
    }

    /// The same, with a lookup by flow.
    pub fn edt_by_flow(&self) -> BorrowedFd<'_> {
        self.0.progs.baseline_by_flow.as_fd()
    }

    /// A program that makes a frame the next segment to one of `peers` in turn, and runs `program`.
    pub fn rotor(
        &mut self,
        hook: Hook,
        program: BorrowedFd<'_>,
        first_peer: Ipv4Addr,
        peers: u32,
    ) -> Result<BorrowedFd<'_>> {
        let (maps, programs) = (&mut self.0.maps, &self.0.progs);
        let turning = maps.bss_data.as_deref_mut().context("the object has no variables")?;
        (turning.first_peer, turning.peers, turning.turns) = (first_peer.into(), peers, 0);
        turning.peers_are_sources = (hook != Hook::Egress).into();
        let (rotor, next) = match hook {
            Hook::Xdp => (&programs.baseline_xdp_rotor, &maps.after_xdp_rotor),
            _ => (&programs.baseline_tc_rotor, &maps.after_tc_rotor),
        };
        next.update(&0_u32.to_ne_bytes(), &program.as_raw_fd().to_ne_bytes(), MapFlags::ANY)?;
        Ok(rotor.as_fd())
    }
}

/// Caps TCP to one port with stamps, for as long as the host lives. The device needs fq.
pub fn fixed_edt_cap(host: &Host, port: u16, rate: Rate) -> Result<()> {
    host.netns.enter(|| {
        let yardsticks = Yardsticks::load(port, rate)?;
        let mut builder = TcHookBuilder::new(yardsticks.minimal_edt());
        builder.ifindex(device_index()? as i32).hook(TC_EGRESS).create()?.attach()?;
        Ok(())
    })
}

/// Runs `work` with another program at the head of the egress chain, and its count of packets.
/// Before Linux 6.6 that is a filter, which stays.
pub fn beside_a_program<T>(
    host: &Host,
    ends_chain: bool,
    work: impl FnOnce(&dyn Fn() -> u64) -> T,
) -> Result<T> {
    let mut storage = MaybeUninit::uninit();
    let mut open = skeleton::BaselineSkelBuilder::default().open(&mut storage)?;
    open.maps.rodata_data.as_deref_mut().context("the object has no constants")?.ends_chain =
        ends_chain;
    let loaded = open.load()?;
    let program = loaded.progs.baseline_count.as_fd();
    let _link = host.netns.enter(|| {
        let link = attach_tcx(program, device_index()?, Direction::Egress).ok();
        if link.is_none() {
            TcHookBuilder::new(program)
                .ifindex(device_index()? as i32)
                .priority(1)
                .hook(TC_EGRESS)
                .create()?
                .attach()?;
        }
        Ok(link)
    })?;
    let variables = loaded.maps.bss_data.as_deref().context("the object has no variables")?;
    // SAFETY: it is a reference, and volatile only because the program writes there.
    Ok(work(&|| unsafe { std::ptr::read_volatile(&variables.counted_packets) }))
}
