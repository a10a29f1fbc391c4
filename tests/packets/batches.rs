//! Rates that no test machine reaches, where each CPU charges the shared clocks in batches.

use std::time::Duration;

use nix::sched::{CpuSet, sched_getaffinity, sched_setaffinity};
use nix::unistd::Pid;
use viplane::datapath::ShaperKind;
use viplane::policy::{Direction, Lane, Rate};

use crate::frame::Frame;
use crate::rig::{MS, Rig, TC_NEXT};
use crate::shape::{GSO_BYTES, RULES, assert_near, data};

const US: Duration = Duration::from_micros(1);
const JUMBO_BYTES: u32 = 9000;

/// Runs `work` on each CPU in turn, as often as it says to go on.
fn on_cpus(cpus: usize, mut work: impl FnMut(usize) -> bool) {
    let (this, allowed) = (Pid::from_raw(0), sched_getaffinity(Pid::from_raw(0)).unwrap());
    let usable = (0..CpuSet::count()).filter(|&cpu| allowed.is_set(cpu).unwrap()).take(cpus);
    for (turn, cpu) in usable.cycle().enumerate() {
        let mut only = CpuSet::new();
        only.set(cpu).unwrap();
        sched_setaffinity(this, &only).unwrap();
        if !work(turn) {
            break;
        }
    }
    sched_setaffinity(this, &allowed).unwrap();
}

fn rig_at(link: Rate, lanes: &str) -> Rig {
    Rig::new(ShaperKind::Edt, &format!("link_rate = '{}bit'\n{lanes}\n{RULES}", link.bps()))
}

fn bulk(host: usize) -> Frame {
    data(&format!("10.1.0.{host}:2049"))
}

#[test]
fn a_busy_lane_keeps_its_rate_with_one_claim_in_ten_microseconds() {
    for gigabits in [100, 400, 800] {
        let rate = Rate::mbit(1000 * gigabits);
        let mut rig = rig_at(rate, "");
        on_cpus(2, |turn| rig.send_sized(&bulk(1 + turn % 2), GSO_BYTES).delay < 100 * US);

        let (first, mut booked) = (rig.now, rig.programs.schedules.booked_until(Lane::Bulk));
        let (booked_at_first, mut claims, mut bytes) = (booked, 0, 0);
        on_cpus(2, |turn| {
            for _ in 0..50 {
                assert!(!rig.send_sized(&bulk(1 + turn % 2), JUMBO_BYTES).delay.is_zero());
                let now_booked = rig.programs.schedules.booked_until(Lane::Bulk);
                claims += u32::from(std::mem::replace(&mut booked, now_booked) != now_booked);
                bytes += u64::from(JUMBO_BYTES);
                rig.advance_with_no_daemon(rate.time_for(JUMBO_BYTES.into()));
            }
            rig.now - first < 500 * US
        });

        // At either end, each of the two CPUs may hold a ticket that is not paid yet.
        assert!(rate.time_for(bytes).abs_diff(booked - booked_at_first) <= 21 * US);
        assert!((40..=75).contains(&claims), "{claims} claims at {gigabits} Gbit/s");
    }
}

#[test]
fn the_packet_after_a_bursts_first_yields_on_every_cpu() {
    let link = Rate::mbit(400_000);
    let mut rig = rig_at(link, "");
    rig.plans.egress.expected_burst_bytes = link.bytes_in(MS * 30);
    rig.send_sized(&bulk(1), GSO_BYTES);
    rig.advance(MS / 10);
    on_cpus(2, |turn| {
        assert_eq!(rig.send(&bulk(1)).delay, Duration::ZERO);
        turn < 3
    });

    rig.send(&data("10.1.0.3:5000"));
    on_cpus(2, |turn| {
        assert_near(rig.send(&bulk(1)).delay, MS * 30);
        turn < 1
    });
}

#[test]
fn a_bursts_bytes_reach_the_link_in_few_writes_and_none_is_lost() {
    let link = Rate::mbit(800_000);
    let mut rig = rig_at(link, "");
    let burst = |rig: &Rig| rig.programs.schedules.latest_burst(Direction::Egress).unwrap().bytes;
    let (first, mut seen, mut writes, mut sent) = (rig.now, 0, 0, 0);
    on_cpus(2, |_| {
        for _ in 0..20 {
            rig.send_sized(&data("10.1.0.3:5000"), GSO_BYTES);
            sent += u64::from(GSO_BYTES);
            writes += u32::from(std::mem::replace(&mut seen, burst(&rig)) != seen);
            rig.advance_with_no_daemon(link.time_for(GSO_BYTES.into()));
        }
        rig.now - first < MS
    });
    assert!((20..=44).contains(&writes), "{writes} writes");

    rig.advance_with_no_daemon(50 * US);
    on_cpus(2, |turn| {
        rig.send_sized(&data("10.1.0.3:5000"), GSO_BYTES);
        sent += u64::from(GSO_BYTES);
        rig.advance_with_no_daemon(50 * US);
        turn < 1
    });
    assert_eq!(burst(&rig), sent);
}

#[test]
fn a_low_ceiling_on_a_fast_link_gives_no_free_rides() {
    let rig = rig_at(Rate::mbit(400_000), "[lanes.bulk]\nfloor = '0%'\nceiling = '1gbit'");
    while rig.send_sized(&bulk(1), GSO_BYTES).delay.is_zero() {}
    let delays: Vec<_> = (0..20).map(|_| rig.send_sized(&bulk(1), 1500).delay).collect();
    delays.windows(2).for_each(|pair| assert_near(pair[1] - pair[0], 12 * US));
}

#[test]
fn what_rode_at_a_high_rate_is_not_charged_at_a_low_one() {
    let mut rig = rig_at(Rate::mbit(400_000), "");
    on_cpus(1, |_| {
        (0..8).for_each(|_| drop(rig.send_sized(&bulk(1), GSO_BYTES)));
        rig.configure(&format!("[lanes.bulk]\nfloor = '0%'\nceiling = '10mbit'\n{RULES}"));
        rig.advance(MS / 10);
        let delays = [(); 3].map(|()| rig.send_sized(&bulk(1), 2500).delay);
        // Two packets, less an idle ceiling's credit.
        assert_near(delays[2], MS * 3);
        false
    });
}

#[test]
fn a_flood_at_the_queues_limit_gets_the_rate_and_no_more() {
    let rate = Rate::mbit(10_000);
    let (mut rig, flood) = (rig_at(rate, ""), bulk(1).udp());
    let (first, mut passed) = (rig.now, 0);
    on_cpus(1, |_| rig.send_sized(&flood, GSO_BYTES).verdict == TC_NEXT);
    on_cpus(1, |_| {
        (0..100).for_each(|_| passed += u64::from(rig.send_sized(&flood, 1500).verdict == TC_NEXT));
        rig.advance_with_no_daemon(40 * US);
        rig.now - first < MS
    });
    assert!(rate.time_for(passed * 1500).abs_diff(MS) < MS / 10, "{passed} packets passed");
}
