//! The kernel settings that are the whole host's, and fq's.

use std::fs;
use std::path::Path;

use nix::mount::{MsFlags, mount, umount};
use nix::sys::signal::Signal::SIGTERM;
use serde_json::{Value, json};
use viplane::lab::IFACE;

use crate::rig::Rig;
use crate::tune_rig::Tuned;

const DEBUGFS: &str = "/sys/kernel/debug";
const DIRTY: [&str; 4] =
    ["vm.dirty_bytes", "vm.dirty_ratio", "vm.dirty_background_bytes", "vm.dirty_background_ratio"];

fn node(queues: u32) -> Tuned {
    assert!(Path::new("/run/job/kernel").exists(), "this changes the host: use scripts/guest");
    Tuned::new(Rig::with_queues(queues), "")
}

fn propose_others(node: &Tuned, settings: &[(&str, &str)]) {
    let finding = |&(setting, new): &(&str, &str)| json!({ "scope": "other", "setting": setting, "old": "", "new": new, "evidence": "" });
    let findings: Vec<_> = settings.iter().map(finding).collect();
    let report =
        json!({ "v": 1, "method": "live", "objective": "", "findings": findings, "notes": [] });
    node.write("out/report.json", &report.to_string());
}

/// As tc shows them, for each queue.
fn fq_options(node: &Tuned) -> Vec<Value> {
    let listed = node.rig.run(&format!("tc -j qdisc show dev {IFACE}"));
    let all: Vec<Value> = serde_json::from_str(&listed).unwrap();
    all.into_iter().filter(|qdisc| qdisc["kind"] == "fq").map(|fq| fq["options"].clone()).collect()
}

#[test]
fn every_kind_of_setting_is_applied_and_put_back_exactly() {
    let node = node(4);
    node.rig.run("/run/modprobe brd");
    node.expect("--live -o out --setting sched.migration_cost_ns", 69, "debugfs is not mounted");
    mount(Some("debugfs"), DEBUGFS, Some("debugfs"), MsFlags::empty(), None::<&str>).unwrap();
    let mut turns = ["base_slice_ns", "min_granularity_ns"];
    turns.sort_by_key(|name| Path::new(DEBUGFS).join("sched").join(name).exists());
    let [lacking, turn] = turns;
    node.expect(&format!("--live -o out --setting sched.{lacking}"), 69, "this kernel lacks it");

    let sysctls = [
        ("vm.dirty_bytes", "536870912"),
        ("vm.dirty_background_bytes", "67108864"),
        ("vm.dirty_expire_centisecs", "500"),
        ("vm.dirty_writeback_centisecs", "100"),
        ("kernel.sched_autogroup_enabled", "0"),
        ("kernel.numa_balancing", "1"),
        ("net.ipv4.tcp_rmem", "4096 131072 33554432"),
        ("net.ipv4.tcp_limit_output_bytes", "262144"),
    ];
    let files = [
        format!("{DEBUGFS}/sched/{turn}"),
        format!("{DEBUGFS}/sched/migration_cost_ns"),
        "/sys/block/ram0/queue/read_ahead_kb".into(),
    ];
    let in_files = || files.each_ref().map(|file| fs::read_to_string(file).unwrap());
    let in_sysctls = || sysctls.map(|(name, _)| node.sysctl(name));
    let state =
        || (in_files(), in_sysctls(), DIRTY.map(|name| node.sysctl(name)), fq_options(&node));
    // With both of a pair at zero, writing either one back would change nothing.
    fs::write("/proc/sys/vm/dirty_background_ratio", "0").unwrap();
    let before = state();

    node.propose("", &sysctls.map(|(name, value)| format!("{name} = {value}\n")).concat());
    propose_others(
        &node,
        &[
            (&format!("sched.{turn}"), "12000000"),
            ("sched.migration_cost_ns", "250000"),
            ("read_ahead_kb:/dev/ram0", "1024"),
            ("fq.quantum", "65536"),
            ("fq.initial_quantum", "262144"),
            ("fq.timer_slack", "2000"),
        ],
    );
    node.expect("--apply -o out", 0, "and is 65536, until viplane stops");
    assert_eq!(in_files(), ["12000000\n", "250000\n", "1024\n"]);
    assert_eq!(in_sysctls(), sysctls.map(|(_, value)| value));
    assert_eq!(node.sysctl("vm.dirty_ratio"), "0");
    let mut expected = before.3[0].clone();
    for (option, value) in [("quantum", 65536), ("initial_quantum", 262_144), ("timer_slack", 2000)]
    {
        expected[option] = value.into();
    }
    assert_eq!(fq_options(&node), vec![expected; 4]);

    node.expect("--revert", 0, "");
    assert_eq!(state(), before);
    fs::write("/proc/sys/vm/dirty_background_ratio", "10").unwrap();
    umount(DEBUGFS).unwrap();
}

#[test]
fn a_killed_trial_of_fq_or_of_write_back_is_put_back() {
    let mut node = node(1);
    let dirty = |node: &Tuned| DIRTY.map(|name| node.sysctl(name));
    let before = (dirty(&node), fq_options(&node));
    node.beside_a_job(|| {
        let is_on = || fq_options(&node)[0]["quantum"] == 65536;
        drop(node.caught_in_trial("--slot 5s --setting fq.quantum=65536", is_on));
        // The next tuner begins by putting that back.
        let is_on = || node.sysctl("vm.dirty_ratio") == "0";
        drop(node.caught_in_trial("--slot 5s --setting vm.dirty_bytes=536870912", is_on));
    });
    assert_eq!(fq_options(&node), before.1);
    node.daemon.stop(SIGTERM).unwrap();
    assert_eq!(node.rig.command(&node.daemon, "detach").code, 0);
    assert_eq!(dirty(&node), before.0);
}
