//! The ways in which versions of PyTorch, and tools after them, write the same trace.

use std::io::Write;

use flate2::Compression;
use flate2::write::GzEncoder;

use super::*;

pub fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

#[test]
fn the_wrapping_makes_no_difference() {
    let whole: Value = serde_json::from_str(STEP).unwrap();
    let (head, tail) = STEP.as_bytes().split_at(1000);
    for text in [
        gzip(STEP.as_bytes()),
        [gzip(head), gzip(tail)].concat(),
        format!("\u{feff}{}", STEP.replace('\n', "\r\n")).into(),
        format!("{whole:#}").into(),
        whole["traceEvents"].to_string().into(),
        STEP.replace("\"pid\": 100,", "\"pid\": 100.0,").replacen(": 1}", ": 1.0}", 1).into(),
        STEP.replace("\"args\": {", r#""args": {"a":inf,"b": [-inf, nan,-nan, NaN], "c": N/A, "#)
            .replace("\"schemaVersion\": 1", "\"x\": -Infinity, \"y\":\nInfinity")
            .into(),
    ] {
        assert_eq!(parse(text).graphs().map(lines), parse(STEP).graphs().map(lines));
    }
}

#[test]
fn a_value_may_straddle_two_reads_anywhere() {
    let kernel = r#"{"ph":"X","cat":"kernel","name":"é\"","pid":0,"ts":1.5e1,"dur":2.25,"x":[true,-1.5,inf]}"#;
    let tail = format!(r#""baseTimeNanoseconds":1234567,"traceEvents":[{kernel}]}}"#);
    let spaces = " ".repeat(1 << 20);
    for cut in 1..tail.len() {
        let totals = parse(format!("{{{}{tail}", &spaces[cut + 1..])).totals;
        assert_eq!((totals.start_unix_ns, totals.kernels.ns), (1_249_567, 2250), "{cut}");
    }
}

#[test]
fn old_categories_and_quoted_ids_are_read() {
    let trace = parse(
        r#"[{"ph":"X","cat":"Operator","name":"aten::add","pid":5,"tid":"5","ts":1,"dur":20},
        {"ph":"X","cat":"Runtime","name":"cudaLaunchKernel","pid":5,"tid":"5","ts":2,"dur":1,"args":{"correlation":1}},
        {"ph":"X","cat":"Kernel","name":"add","pid":3,"tid":"stream 7","ts":9,"dur":4,"args":{"correlation":1}},
        {"ph":"X","cat":"Memcpy","name":"copy","pid":3,"tid":"stream 7","ts":13,"dur":2},
        {"ph":"X","cat":"Memset","name":"fill","pid":3,"tid":"stream 7","ts":15,"dur":1}]"#,
    );
    assert_eq!(lines(&trace.gpu_time)[2], "GPU 3;aten::add;cudaLaunchKernel;add 4");
    let totals = trace.totals;
    assert_eq!(
        [totals.copies, totals.fills, totals.unjoined],
        [tally(1, 2), tally(1, 1), tally(2, 3)]
    );
}

#[test]
fn rocm_calls_launch_and_wait_alike() {
    let trace = of_events(&[
        call("hipExtModuleLaunchKernel", 1, 0, 2),
        kernel("rccl_main_kernel", 1, (2, 0), 3, 50),
        call("hipMemcpyWithStream", 2, 10, 60),
        with(kernel("CopyDeviceToHost", 2, (2, 0), 50, 60), "cat", json!("gpu_memcpy")),
    ]);
    assert_eq!(trace.totals.collective_kernels, tally(1, 47));
    assert_eq!(
        lines(&trace.host_wait),
        [
            "hipMemcpyWithStream;waited for CopyDeviceToHost 10",
            "hipMemcpyWithStream;waited for rccl_main_kernel 40"
        ]
    );
}

#[test]
fn times_since_the_epoch_keep_their_nanoseconds() {
    let trace =
        parse(r#"[{"ph":"X","cat":"kernel","pid":0,"ts":1700000000000000.001,"dur":0.0429}]"#);
    assert_eq!((trace.totals.start_unix_ns, trace.totals.kernels.ns), (BASE_NS + 1, 42));
}

#[test]
fn what_pytorch_itself_gets_wrong_is_borne() {
    let trace = parse(
        b"[{\"ph\":\"X\",\"cat\":\"kernel\",\"name\":\"a\xff\x01\",\"pid\":0,\"ts\":1,\"dur\":1},
        {\"ph\":\"X\",\"cat\":\"cpu_op\",\"name\":\"unfinished\",\"pid\":1,\"tid\":1,\"ts\":1,\"dur\":-1}]",
    );
    assert!(lines(&trace.gpu_time)[0].ends_with("a\u{fffd}\u{1} 1"));
    assert!(trace.notes().contains(&"events left out for a negative time: 1".into()));
}
