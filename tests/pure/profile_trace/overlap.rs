//! A trace goes under the eBPF stacks of the same run, and of no other.

use viplane::profile::graph::Frame;
use viplane::profile::trace::{HostLaunch, Overlap};

use super::*;

fn probed(function: &str, (pid, tid): (u32, u32), unix_ns: u64) -> HostLaunch {
    HostLaunch { pid, tid, unix_ns, stack: [Frame::new(FrameKind::Cpu, function)].into() }
}

#[test]
fn work_and_gaps_go_under_the_stack_of_their_launch() {
    let mut trace = parse(STEP);
    let host = [
        probed("backward", (100, 101), BASE_NS + 472_000),
        probed("forward", (100, 100), BASE_NS + 21_000),
    ];
    assert_eq!(trace.put_under(&host).unwrap(), Overlap::Joined { matched: 2, launches: 5 });
    let all = [lines(&trace.gpu_time), lines(&trace.gpu_idle)].concat();
    for expected in [
        "GPU 0;forward;ProfilerStep;aten::mm;cudaLaunchKernel;gemm<float>() 70",
        "GPU 0;backward;MmBackward0;cuLaunchKernel;grad 120",
        "GPU 0;[no eBPF stack];MmBackward0;cudaMemsetAsync;Memset (Device) 2",
        "GPU 0;backward;[before this launch];MmBackward0;GPU idle: the host was running an operator 10",
    ] {
        assert!(all.contains(&expected.into()), "{all:#?}");
    }
    assert_adds_up(&trace);
}

#[test]
fn another_run_is_left_apart_with_the_reason() {
    let mut trace = parse(STEP);
    let during = BASE_NS + 21_000;
    for (host, reason) in [
        (None, "the probes saw no launch"),
        (Some(probed("f", (100, 100), BASE_NS + 60_000_514_000)), "the two are 60.000 s apart"),
        (Some(probed("f", (100, 100), BASE_NS - 1_999_980_000)), "the two are 2.000 s apart"),
        (Some(probed("f", (7, 7), during)), "the trace is of pid 100, and the probes saw pid 7"),
        (Some(probed("f", (100, 101), during)), "no launch is in both"),
    ] {
        let overlap = trace.put_under(host.as_slice()).unwrap();
        assert_eq!(
            overlap.to_string(),
            format!("the trace is shown apart from the eBPF stacks: {reason}")
        );
        assert_eq!(trace.graphs().map(lines), parse(STEP).graphs().map(lines));
    }
}

/// Launches are about 20 µs apart, and the clocks differ by up to a hundred times that.
#[test]
fn clocks_that_differ_and_drift_do_not_swap_stacks() {
    for (skew_ns, drift_ns_per_launch) in [(0, 0), (2_000_000, 0), (-37_000, 0), (500_000, 10)] {
        let (mut random, mut now) = (Rng::with_seed(8), 10_000);
        let (mut events, mut host) = (Vec::new(), Vec::new());
        for id in 0..1024 {
            now += random.u64(10..30);
            let name = format!("k{}", random.u8(..5));
            events.push(call("cudaLaunchKernel", id, now, now + 6));
            events.push(kernel(&name, id, (0, 7), now + 7, now + 8));
            let error = skew_ns + drift_ns_per_launch * id as i64 + random.i64(1000..3000);
            host.push(probed(&name, (100, 100), (now * 1000).saturating_add_signed(error)));
        }
        let mut trace = of_events(&events);
        let Overlap::Joined { matched, launches: 1024 } = trace.put_under(&host).unwrap() else {
            panic!("no join at a skew of {skew_ns} ns");
        };
        assert!(matched >= if drift_ns_per_launch == 0 { 1024 } else { 980 }, "{matched}");
        for (stack, _) in trace.gpu_time.stacks().filter(|(s, _)| s[1].kind == FrameKind::Cpu) {
            assert_eq!(stack[1].name, stack[3].name);
        }
    }
}
