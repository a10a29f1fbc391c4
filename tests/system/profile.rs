//! `viplane profile`, against libraries of our own. Only the tests in this file run in the guests.
//!
//! A loaded machine makes any wait longer, and can shorten the next. So widths are checked against
//! a part of what was planted.

mod this_machine;

use serde_json::json;
use viplane::profile::live::verified_instructions;

use crate::workloads::profiled::{Built, Profiler, Recorded};

const MS: u64 = 1_000_000;

/// Runs the job's case once, and lets it end.
fn profile(built: &Built, line: &str, flags: &[&str]) -> Recorded {
    let mut job = built.start(line).unwrap();
    let profiler = Profiler::of(&job, flags).unwrap();
    job.tell("go\nend").unwrap();
    profiler.finish().unwrap()
}

#[track_caller]
fn assert_at_least(recorded: &Recorded, ms: u64, pieces: &[&str]) {
    let weight = recorded.weight(pieces);
    assert!(weight >= ms * MS, "{weight} ns in {pieces:?} of\n{}", recorded.folded);
}

#[test]
fn the_programs_are_far_from_the_verifiers_limit() {
    let counts = verified_instructions().unwrap();
    // Past the test harness, so that it is seen when the test passes.
    let table: String = counts.iter().map(|(name, count)| format!("{count:8} {name}\n")).collect();
    std::io::Write::write_all(&mut std::io::stderr(), table.as_bytes()).unwrap();
    assert!(counts.len() > 10 && counts.iter().all(|(_, count)| (1..=500_000).contains(count)));
}

#[test]
fn launches_are_charged_to_their_stacks_and_waits_to_their_work() {
    let built = Built::new(&[]).unwrap();
    let mut bystander = built.start("exec ./job gpu").unwrap();
    let mut job = built.start("exec ./job gpu").unwrap();
    let profiler = Profiler::of(&job, &[]).unwrap();
    bystander.tell("go").unwrap();
    job.tell("go\nend").unwrap();
    let recorded = profiler.finish().unwrap();

    let host = &recorded.summary["host"];
    assert!(recorded.code == Some(0) && host["ended_by"] == "exit" && host["processes"] == 1);
    let calls = json!({
        "cudaLaunchKernel": 10, "cuLaunchKernel": 10, "cuLaunchKernelEx": 10, "cuGraphLaunch": 5,
        "cuEventRecord": 10, "cuStreamWaitEvent": 5, "cuStreamSynchronize": 10,
        "cuEventSynchronize": 5, "cuCtxSynchronize": 5, "hipLaunchKernel": 5,
        "hipStreamSynchronize": 5, "ncclAllReduce": 10, "MPI_Allreduce": 5, "gloo::allreduce": 5,
    });
    assert_eq!(host["calls"], calls);
    for (stack, count) in [
        ("main;gpu;forward;cudaLaunchKernel;matmul", 10),
        ("main;gpu;hipLaunchKernel;softmax", 5),
        ("main;gpu;reduce_gradients;ncclAllReduce;cuLaunchKernelEx", 5),
    ] {
        assert_eq!(recorded.weight(&["launches;", stack]), count, "{}", recorded.folded);
    }

    let (gpu, collective) = ("on a GPU;", "no TCP data awaited;");
    for [cause, work, call, launch] in [
        [gpu, "matmul;", "cuStreamSynchronize;", "forward;cudaLaunchKernel"],
        [gpu, "cuGraphLaunch;", "cuStreamSynchronize;", "gpu;cuGraphLaunch"],
        [gpu, "softmax;", "hipStreamSynchronize;", "gpu;hipLaunchKernel"],
        [collective, "ncclAllReduce;", "cuEventSynchronize;", "gpu;ncclAllReduce"],
        ["among it;", "ncclAllReduce;", "cuCtxSynchronize;", "reduce_gradients;ncclAllReduce"],
        [collective, "MPI_Allreduce;", "main;gpu;MPI_Allreduce", ""],
        [collective, "gloo::allreduce;", "main;gpu;gloo::allreduce", ""],
        ["waiting for a sleep;", "", "", ""],
    ] {
        assert_at_least(&recorded, 40, &["host_wait_ns;", cause, work, call, launch]);
    }
    assert_eq!(recorded.weight(&["host_wait_ns;", "ncclAllReduce;", "cuStreamSynchronize"]), 0);
    assert_eq!(recorded.weight(&["gpu_time_ns"]), 0);
    assert_at_least(&recorded, 1, &["host_time_ns;", "cuEventSynchronize;", "hrtimer_nanosleep"]);
    let [ran, waited, all] =
        ["running_ns", "waiting_ns", "duration_ns"].map(|key| host[key].as_u64().unwrap());
    assert!(ran + waited <= all && ran < waited, "{host}");
}
