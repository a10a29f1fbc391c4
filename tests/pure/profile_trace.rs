//! The reader of PyTorch's traces, on traces small enough to work out on paper.

mod damage;
mod dialects;
mod overlap;

use std::io::{self, Write};
use std::path::Path;

use fastrand::Rng;
use serde_json::{Value, json};
use viplane::profile::graph::{FrameKind, Graph};
use viplane::profile::trace::{self, IdleCause, Tally, Trace};

pub const STEP: &str = include_str!("../data/trace-step.json");
const BASE_NS: u64 = 1_700_000_000_000_000_000;

pub fn parse(text: impl AsRef<[u8]>) -> Trace {
    Trace::from_reader(text.as_ref()).unwrap()
}

fn of_events(events: &[Value]) -> Trace {
    parse(serde_json::to_vec(events).unwrap())
}

fn host(category: &str, name: &str, start: u64, end: u64) -> Value {
    json!({"ph": "X", "cat": category, "name": name, "pid": 100, "tid": 100, "ts": start, "dur": end - start})
}

fn call(name: &str, id: u64, start: u64, end: u64) -> Value {
    with(host("cuda_runtime", name, start, end), "args", json!({"correlation": id}))
}

fn kernel(name: &str, id: u64, (device, stream): (u64, u64), start: u64, end: u64) -> Value {
    let args = json!({"correlation": id, "device": device, "stream": stream});
    with(host("kernel", name, start, end), "args", args)
}

fn with(mut event: Value, key: &str, value: Value) -> Value {
    event[key] = value;
    event
}

/// Sorted, with weights in microseconds.
fn lines(graph: &Graph) -> Vec<String> {
    let mut lines = Vec::new();
    for (stack, ns) in graph.stacks() {
        let names: Vec<_> = stack.iter().map(|frame| &*frame.name).collect();
        lines.push(format!("{} {}", names.join(";"), ns as f64 / 1e3));
    }
    lines.sort();
    lines
}

fn tally(count: u64, micros: u64) -> Tally {
    Tally { count, ns: micros * 1000 }
}

fn assert_adds_up(trace: &Trace) {
    let totals = &trace.totals;
    assert_eq!(trace.gpu_time.total(), totals.kernels.ns + totals.copies.ns + totals.fills.ns);
    assert_eq!(trace.gpu_idle.total(), totals.idle_ns);
    assert_eq!(totals.idle.iter().map(|idle| idle.ns).sum::<u64>(), totals.idle_ns);
    assert_eq!(trace.host_wait.total(), totals.host_waits.ns);
}

#[test]
fn real_traces_give_their_known_totals() {
    let samples = Path::new(env!("CARGO_MANIFEST_DIR")).join("../shared/samples");
    if !samples.exists() {
        return writeln!(io::stderr(), "SKIPPED: {} is absent", samples.display()).unwrap();
    }
    for (file, kernels, collective_micros) in [
        ("alexnet-cuda.trace.json.gz", tally(79, 10_692), 0),
        ("distributed-nccl.trace.json.gz", tally(1154, 606_519), 396_199),
    ] {
        let trace = trace::read(&samples.join(file)).unwrap();
        assert_eq!(trace.totals.kernels, kernels);
        assert_eq!(trace.totals.collective_kernels.ns, collective_micros * 1000);
        assert_eq!(trace.totals.unjoined, tally(0, 0));
        assert_adds_up(&trace);
    }
}

#[test]
fn work_goes_under_the_operators_that_launched_it() {
    let trace = parse(STEP);
    assert_eq!(
        lines(&trace.gpu_time),
        [
            "GPU 0;MmBackward0;cuLaunchKernel;grad 120",
            "GPU 0;MmBackward0;cudaMemsetAsync;Memset (Device) 2",
            "GPU 0;MmBackward0;nccl:all_reduce;cuLaunchKernelEx;ncclDevKernel_AllReduce 250",
            "GPU 0;ProfilerStep;aten::copy_;cudaMemcpyAsync;Memcpy HtoD (Pageable -> Device) 20",
            "GPU 0;ProfilerStep;aten::mm;cudaLaunchKernel;gemm<float>() 70",
            "GPU 0;[launch not in the trace];orphan 50",
        ]
    );
    let t = &trace.totals;
    assert_eq!(
        [t.kernels, t.collective_kernels, t.copies, t.fills, t.unjoined],
        [tally(4, 490), tally(1, 250), tally(1, 20), tally(1, 2), tally(1, 50)]
    );
    assert_eq!([t.computing_ns, t.collective_only_ns, t.idle_ns], [262_000, 198_000, 460_000]);
    assert_eq!([t.start_unix_ns, t.end_unix_ns], [BASE_NS + 30_000, BASE_NS + 950_000]);
    assert!(trace.notes().iter().any(|note| note.ends_with("in the trace: 1 (50.0 µs)")));
    let busy = &trace.timeline[0];
    assert_eq!(busy.points[0], (BASE_NS + 30_000, 100.0));
    assert!((busy.summary().mean - 50.0).abs() < 1e-6);
    assert_adds_up(&trace);
}

#[test]
fn a_gap_goes_to_what_the_host_was_doing_during_it() {
    let trace = parse(STEP);
    assert_eq!(
        lines(&trace.gpu_idle),
        [
            "GPU 0;MmBackward0;GPU idle: the host was running an operator 10",
            "GPU 0;MmBackward0;cuLaunchKernel;GPU idle: the host was in the GPU's driver 5",
            "GPU 0;MmBackward0;cuLaunchKernel;GPU idle: the work was launched, but had not begun 5",
            "GPU 0;ProfilerStep;GPU idle: the host was outside any operator 20",
            "GPU 0;ProfilerStep;aten::copy_;GPU idle: the host was running an operator 10",
            "GPU 0;ProfilerStep;aten::copy_;cudaMemcpyAsync;GPU idle: the host was in the GPU's driver 20",
            "GPU 0;ProfilerStep;enumerate(DataLoader)#next;GPU idle: the host was loading data 290",
            "GPU 0;[launch not in the trace];GPU idle: the next launch is not in the trace 100",
        ]
    );
    assert_eq!(
        (trace.totals.idle[0].cause, trace.totals.idle[0].ns),
        (IdleCause::DataLoading, 290_000)
    );
}

#[test]
fn a_wait_goes_to_the_awaited_work_and_is_not_gpu_time() {
    let trace = parse(STEP);
    assert_eq!(
        lines(&trace.host_wait),
        [
            "ProfilerStep;aten::copy_;cudaMemcpyAsync;[no awaited work was running] 20",
            "ProfilerStep;aten::copy_;cudaMemcpyAsync;waited for Memcpy HtoD (Pageable -> Device) 20",
            "ProfilerStep;cudaStreamSynchronize;[no awaited work was running] 10",
            "ProfilerStep;cudaStreamSynchronize;waited for grad 20",
            "ProfilerStep;cudaStreamSynchronize;waited for ncclDevKernel_AllReduce 250",
        ]
    );
    let of_gpu = [FrameKind::Gpu, FrameKind::GpuMemory, FrameKind::GpuCollective];
    assert!(
        trace.host_wait.stacks().flat_map(|(stack, _)| stack).all(|f| !of_gpu.contains(&f.kind))
    );
}

#[test]
fn a_wait_is_not_for_work_that_outlives_it_or_came_later_or_is_elsewhere() {
    let scope = json!({"correlation": 9, "device": 0, "stream": -1, "wait_on_stream": 7});
    let trace = of_events(&[
        call("cudaLaunchKernel", 1, 0, 1),
        call("cudaLaunchKernel", 2, 2, 3),
        call("cudaLaunchKernel", 3, 4, 5),
        call("cudaLaunchKernel", 4, 6, 7),
        with(call("cudaLaunchKernel", 5, 20, 21), "tid", json!(101)),
        call("cudaEventSynchronize", 9, 10, 200),
        with(host("cuda_sync", "Event Sync", 10, 200), "args", scope),
        kernel("awaited", 1, (0, 7), 5, 100),
        kernel("beside", 2, (0, 8), 5, 110),
        kernel("outlives", 3, (0, 9), 5, 900),
        kernel("elsewhere", 4, (1, 7), 8, 190),
        kernel("later", 5, (0, 10), 30, 190),
    ]);
    assert_eq!(
        lines(&trace.host_wait),
        [
            "cudaEventSynchronize;[no awaited work was running] 90",
            "cudaEventSynchronize;waited for awaited 90",
            "cudaEventSynchronize;waited for beside 10",
        ]
    );
}

#[test]
fn a_pageable_copy_is_waited_for_though_it_outlives_its_call() {
    let copy = with(kernel("Pageable", 1, (0, 7), 10, 900), "cat", json!("gpu_memcpy"));
    let trace = of_events(&[call("cudaMemcpyAsync", 1, 10, 800), copy]);
    assert_eq!(lines(&trace.host_wait), ["cudaMemcpyAsync;waited for Pageable 790"]);
}

#[test]
fn a_graph_launch_owns_all_its_kernels_and_a_shared_id_owns_none() {
    let trace = of_events(&[
        call("cudaGraphLaunch", 1, 0, 9),
        call("cuGraphLaunch", 1, 1, 8),
        kernel("a", 1, (0, 7), 10, 11),
        kernel("b", 1, (0, 7), 11, 13),
        call("cudaLaunchKernel", 2, 10, 11),
        with(call("cudaLaunchKernel", 2, 11, 12), "pid", json!(200)),
        kernel("whose", 2, (0, 7), 13, 16),
    ]);
    assert_eq!(
        lines(&trace.gpu_time),
        [
            "GPU 0;[launch not in the trace];whose 3",
            "GPU 0;cudaGraphLaunch;a 1",
            "GPU 0;cudaGraphLaunch;b 2"
        ]
    );
}

#[test]
fn an_annotation_outlives_the_function_that_began_it() {
    let trace = of_events(&[
        host("python_function", "train.py(3): main", 0, 100),
        host("python_function", "profiler.py(9): step", 1, 10),
        host("user_annotation", "ProfilerStep#2", 5, 100),
        host("python_function", "<built-in method mm of type object at 0x7f01>", 20, 30),
        call("cudaLaunchKernel", 1, 20, 30),
        kernel("k", 1, (0, 7), 40, 41),
    ]);
    let stack = "train.py(3): main;ProfilerStep;<built-in method mm of type object>";
    assert_eq!(lines(&trace.gpu_time), [format!("GPU 0;{stack};cudaLaunchKernel;k 1")]);
}

#[test]
fn random_traces_agree_with_counting_each_microsecond_in_any_order() {
    let mut random = Rng::with_seed(8);
    for _ in 0..100 {
        let (mut events, mut ticks) = (Vec::new(), [[0; 400]; 2]);
        for id in 0..random.u64(2..20) {
            let (device, start, is_collective) = (id % 2, random.u64(40..300), random.bool());
            let (end, called) = (start + random.u64(1..60), start - random.u64(1..40));
            let name = if is_collective { "nccl" } else { "k" };
            events.push(kernel(name, id, (device, random.u64(..3)), start, end));
            for tick in &mut ticks[device as usize][start as usize..end as usize] {
                *tick = (*tick).max(if is_collective { 1 } else { 2 });
            }
            let on_host = [
                call("cudaLaunchKernel", id, called, called + random.u64(..50)),
                call("cudaDeviceSynchronize", 100 + id, start, start + random.u64(..99)),
                host("cpu_op", &format!("op{id}"), called - 1, end + id),
            ];
            for event in on_host {
                events
                    .extend((random.u8(..5) > 0).then(|| with(event, "tid", json!(100 + id % 3))));
            }
        }
        let mut expected = [0; 3];
        for ticks in &ticks {
            let first = ticks.iter().position(|&tick| tick > 0).unwrap();
            let last = ticks.iter().rposition(|&tick| tick > 0).unwrap();
            ticks[first..=last].iter().for_each(|&tick| expected[tick] += 1000);
        }
        let trace = of_events(&events);
        let totals = &trace.totals;
        assert_eq!([totals.idle_ns, totals.collective_only_ns, totals.computing_ns], expected);
        assert_adds_up(&trace);
        random.shuffle(&mut events);
        let shuffled = of_events(&events);
        assert_eq!(lines(&shuffled.gpu_time).len(), lines(&trace.gpu_time).len());
        assert_eq!(shuffled.gpu_idle.total(), trace.gpu_idle.total());
    }
    let mut step: Value = serde_json::from_str(STEP).unwrap();
    random.shuffle(step["traceEvents"].as_array_mut().unwrap());
    assert_eq!(parse(step.to_string()).graphs().map(lines), parse(STEP).graphs().map(lines));
}
