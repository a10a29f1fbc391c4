//! The time for one packet, by program and path.

use std::os::fd::{AsFd, BorrowedFd};

use anyhow::{Result, ensure};
use viplane::datapath::{Hook, ShaperKind};
use viplane::lab::baseline::Yardsticks;
use viplane::policy::Lane;

use crate::figures::{Figures, Setting};
use crate::frame::{Frame, gloo_notice};
use crate::rig::Rig;
use crate::rounds::medians;
use crate::stopwatch::{
    self, BULK_PORT, CEILING, FIRST_PEER, GSO_BYTES, Train, all_in, clear, full_segment, queue_up,
};
use crate::wire::{opening, tls_hello};

const GSO_PACKETS: u32 = 4000;
/// The names of many more would not fit their table.
const NEW_FLOWS: u32 = 4000;

pub fn run(Setting { in_guest, .. }: Setting) -> Result<Figures> {
    let [mut edt, mut htb] = [ShaperKind::Edt, ShaperKind::Htb].map(stopwatch::rig);
    let (peers, mut rotors) =
        (Yardsticks::load(BULK_PORT, CEILING)?, Yardsticks::load(BULK_PORT, CEILING)?);
    let unit = if in_guest { "instructions" } else { "ns" };
    let segment = full_segment(&format!("{FIRST_PEER}:{BULK_PORT}"));

    medians(if in_guest { 1 } else { 15 }, || {
        let mut of = |name: &str, program: BorrowedFd<'_>, hook| {
            anyhow::Ok((
                name.into(),
                Train::of_one_flow(hook, &segment).time(&mut rotors, program)?,
            ))
        };
        let mut times: Figures = vec![
            of("empty TC program", peers.empty(Hook::Egress), Hook::Egress)?,
            of("empty XDP program", peers.empty(Hook::Xdp), Hook::Xdp)?,
            of("minimal EDT", peers.minimal_edt(), Hook::Egress)?,
            of("minimal EDT and a lookup by source", peers.edt_by_source(), Hook::Egress)?,
            of("minimal EDT and a lookup by flow", peers.edt_by_flow(), Hook::Egress)?,
        ];
        let (minimal, mut compared) = (times[2].1, times[3..].to_vec());

        for (name, is_edt, hook) in [
            ("egress, edt", true, Hook::Egress),
            ("egress, htb", false, Hook::Egress),
            ("TC ingress", true, Hook::Ingress),
            ("XDP", true, Hook::Xdp),
        ] {
            let paths = paths(if is_edt { &mut edt } else { &mut htb }, &mut rotors, hook)?;
            if hook == Hook::Egress {
                let judged = |(path, nanos): &(_, f64)| (format!("{name}: {path} (≤ 1.5)"), *nanos);
                compared.extend(paths[..2].iter().map(judged));
            }
            times.extend(paths.into_iter().map(|(path, nanos)| (format!("{name}: {path}"), nanos)));
        }
        let times = times.into_iter().map(|(name, nanos)| (format!("{unit}: {name}"), nanos));
        let ratio = |(name, nanos)| (format!("times minimal EDT: {name}"), nanos / minimal);
        Ok(times.chain(compared.into_iter().map(ratio)).collect())
    })
}

/// The known flows come first.
fn paths(rig: &mut Rig, rotors: &mut Yardsticks, hook: Hook) -> Result<Vec<(&'static str, f64)>> {
    let program = rig.programs.fd(hook)?.try_clone_to_owned()?;
    let [tensor, bulk] =
        [5000, BULK_PORT].map(|port| full_segment(&format!("{FIRST_PEER}:{port}")));
    let notice = tensor.clone().carrying(gloo_notice());
    let mut known = |train: Train<'_>, lane| {
        clear(rig)?;
        if lane == Lane::Vip {
            rig.lane_after(hook, &opening(&notice, &[&notice.payload]));
        } else {
            queue_up(rig)?;
        }
        all_in(rig, lane, || train.time_when_known(rotors, program.as_fd()))
    };
    let mut paths = vec![
        ("known vip flow", known(Train::of_one_flow(hook, &tensor), Lane::Vip)?),
        ("known bulk flow", known(Train::of_one_flow(hook, &bulk), Lane::Bulk)?),
        ("Gloo header read", known(Train::of_one_flow(hook, &notice), Lane::Vip)?),
    ];
    if hook == Hook::Egress {
        let gso =
            Train { wire_len: GSO_BYTES, packets: GSO_PACKETS, ..Train::of_one_flow(hook, &bulk) };
        paths.push(("known bulk flow, 64 KB packets", known(gso, Lane::Bulk)?));
    }

    clear(rig)?;
    let hello = tls_hello("weights.s3.eu-west-1.amazonaws.com", 40);
    let frames = opening(&Frame::to("10.1.0.2:443"), &[&hello]);
    for (path, first) in ["new flow", "TLS hello read"].into_iter().zip(&frames) {
        let train = Train { hook, first, wire_len: 0, peers: NEW_FLOWS, packets: NEW_FLOWS };
        paths.push((path, train.time(rotors, program.as_fd())?));
    }
    let found = rig.tables.flows()?.sweep(rig.now, drop)?.bulk;
    ensure!(found == u64::from(NEW_FLOWS), "only {found} hellos were recognised");
    Ok(paths)
}
