//! Paths and slices. 10.1.0.0/16 is tier 0, and all else is tier 1, across a 4:1 uplink.

use std::time::Duration;

use viplane::control::Plan;
use viplane::control::context::{Slice, SlicePlan};
use viplane::datapath::intf::htb_class;
use viplane::datapath::{Hook, LEASE, ShaperKind};
use viplane::policy::{Lane, PerDirection, PerLane, Placement, Rate, Tiers};

use crate::frame::Frame;
use crate::rig::{LINK, MS, Rig, TC_DROP};
use crate::shape::{GSO_BYTES, RULES, assert_near, data};

const NEAR: &str = "10.1.0.2:2049";
const FAR: &str = "10.2.0.2:2049";

/// In which both bulk flows have sent too much to count as light.
fn racks(shaper: ShaperKind, far: SlicePlan) -> Rig {
    let mut rig = Rig::new(shaper, RULES);
    let tiers = Tiers { peers: [("10.1.0.0/16".parse().unwrap(), 0)].into(), beyond: 1 };
    rig.place(Placement { tiers: tiers.into(), ..Placement::default() });
    [NEAR, FAR].iter().for_each(|peer| drop(rig.send_sized(&data(peer), GSO_BYTES)));
    rig.advance(2 * MS);
    let uplink = |way| Plan {
        link_rate: Some(LINK.scaled(0.25)),
        expected_burst_bytes: LINK.bytes_in(10 * MS),
        ..rig.plans[way].clone()
    };
    rig.programs.schedules.publish_uplink(1, &PerDirection::from_fn(uplink), rig.now, 0);
    for (tier, plan) in [(0, &SlicePlan::default()), (1, &far)] {
        let both = PerDirection { egress: plan, ingress: plan };
        rig.programs.slices.publish(Slice { job: 0, tier }, both, Duration::ZERO, rig.now);
    }
    rig
}

fn across() -> SlicePlan {
    SlicePlan { path: 1, ..SlicePlan::default() }
}

fn spacing(rig: &Rig, peer: &str) -> Duration {
    let delays = [(); 12].map(|()| rig.send_sized(&data(peer), GSO_BYTES).delay);
    delays[11] - delays[10]
}

#[test]
fn a_burst_across_the_uplink_holds_only_the_bulk_that_crosses_it() {
    let mut rig = racks(ShaperKind::Edt, across());
    rig.plans.egress.max_hold = Duration::ZERO;
    rig.advance(Duration::ZERO);
    (0..2).for_each(|_| drop(rig.send_sized(&data("10.2.0.3:5000"), GSO_BYTES)));
    assert_near(rig.send(&data(NEAR)).delay, MS);
    assert_near(rig.send(&data(FAR)).delay, 40 * MS);
}

#[test]
fn a_burst_inside_the_rack_holds_all_bulk() {
    let mut rig = racks(ShaperKind::Edt, across());
    rig.plans.egress.expected_burst_bytes = LINK.bytes_in(20 * MS);
    rig.advance(Duration::ZERO);
    rig.send_sized(&data("10.1.0.3:5000"), GSO_BYTES);
    [FAR, NEAR].iter().for_each(|peer| assert_near(rig.send(&data(peer)).delay, 20 * MS));
}

#[test]
fn bulk_keeps_to_its_uplink_and_its_slices_ceiling_while_the_lease_lasts() {
    assert_near(spacing(&racks(ShaperKind::Edt, across()), FAR), 2 * MS);

    let mut rig = racks(ShaperKind::Edt, SlicePlan { ceiling: Some(Rate::mbit(100)), ..across() });
    assert_near(spacing(&rig, FAR), 5 * MS);
    assert_near(spacing(&rig, NEAR), MS / 2);
    let sent = (0..20).take_while(|_| rig.send_sized(&data(FAR), GSO_BYTES).verdict != TC_DROP);
    assert_eq!(sent.count(), 9);
    rig.advance(LEASE);
    assert_near(spacing(&rig, FAR), MS / 2);
}

#[test]
fn a_stamp_that_holds_a_slices_bulk_shows_that_it_wants_more() {
    let mut rig = racks(ShaperKind::Edt, across());
    let slices = [0, 1].map(|tier| Slice { job: 0, tier });
    rig.slices().sample(&slices).unwrap();
    rig.send(&data(NEAR));
    spacing(&rig, FAR);
    let samples = rig.slices().sample(&slices).unwrap();
    let told = samples.iter().map(|(_, sample)| (sample.egress.yielded, sample.egress.bytes.bulk));
    assert_eq!(told.collect::<Vec<_>>(), [(false, 1454), (true, 12 * u64::from(GSO_BYTES))]);
}

#[test]
fn a_slice_has_its_own_class_under_htb() {
    let rig = racks(ShaperKind::Htb, SlicePlan { queue_share: Some(1), ..across() });
    let classes = [NEAR, FAR].map(|peer| rig.send(&data(peer)).skb.priority & 0xffff);
    assert_eq!(classes, [htb_class::HTB_BULK_DATA.0, htb_class::HTB_FIRST_SLICE.0 + 0x10]);
}

#[test]
fn a_policy_moves_a_tiers_flows_at_every_hook_and_only_while_it_holds() {
    let lanes = PerLane { bulk: Some(Lane::Vip), ..PerLane::default() };
    let mut rig = racks(ShaperKind::Edt, SlicePlan { lanes, ..across() });
    for hook in crate::rig::HOOKS {
        assert_eq!([NEAR, FAR].map(|peer| rig.lane_at(hook, &data(peer))), [Lane::Bulk, Lane::Vip]);
    }
    assert_eq!(rig.lane_at(Hook::Egress, &data("[fd00::2]:2049")), Lane::Vip);
    rig.advance(LEASE);
    assert_eq!(rig.lane_at(Hook::Egress, &data(FAR)), Lane::Bulk);
}

#[test]
fn an_announced_transfer_is_bulk_without_having_to_last() {
    let rig = racks(ShaperKind::Edt, SlicePlan { expects_bulk: true, ..across() });
    let lane_after_a_megabyte = |peer| {
        let frame = data(peer);
        rig.send(&Frame { flags: crate::frame::SYN, ..Frame::to(peer) });
        (0..16).for_each(|_| drop(rig.send_sized(&frame, GSO_BYTES)));
        rig.lane_at(Hook::Egress, &frame)
    };
    assert_eq!(
        ["10.1.0.2:80", "10.2.0.2:80"].map(lane_after_a_megabyte),
        [Lane::Standard, Lane::Bulk]
    );
}
