//! A damaged trace is refused with the cause and the place.

use viplane::profile::flame::{Page, svg};

use super::dialects::gzip;
use super::*;

fn refusal(text: impl AsRef<[u8]>) -> String {
    format!("{:#}", Trace::from_reader(text.as_ref()).err().expect("it must be refused"))
}

#[test]
fn each_fault_is_named() {
    let changed = |from, to| STEP.replacen(from, to, 1);
    for (text, expected) in [
        (" \n".into(), "it is empty"),
        (
            "a,b\n1,2".into(),
            "it is not a trace, which is JSON in UTF-8 or gzip: it starts with `a,b\\n1,2`",
        ),
        (r#"{"v": 1}"#.into(), "it has no traceEvents"),
        ("[]".into(), "it holds no trace events"),
        (r#"[{"v": 1}]"#.into(), "it holds no trace events"),
        ("[1]".into(), "line 1, byte 1: an event must be an object"),
        (r#"{"traceEvents": {}}"#.into(), "line 1, byte 16: traceEvents must be an array"),
        (json!([host("cpu_op", "op", 0, 1)]).to_string(), "none of its 1 events is work on a GPU"),
        (format!("{STEP}{STEP}"), "more follows the end of the trace"),
        (
            changed("\"dur\": 70", "\"dur\": [1]"),
            "event at line 2, byte 90: its dur is [1], which is not",
        ),
        (changed("\"ts\": 30", "\"ts\": 1e30"), "its ts is 1e30, which is not a time"),
        (changed("\"dur\": 70", "\"dur\": nan"), "its dur is \"?\", which is not a time"),
        (changed("\"dur\": 70", "\"dur\": nano"), "bad JSON: expected ident"),
        (changed("\"ts\": 30, ", ""), "event at line 2, byte 90: it has no ts"),
        (changed("\"correlation\": 1", "\"correlation\": true"), "its correlation is true"),
        (changed("\"device\": 0", "\"device\": -1"), "its device is not between 0 and 1023"),
        (changed("\"aten::mm\"", "7"), "invalid type: integer `7`, expected a string"),
        (changed("1700000000000000000", "\"soon\""), "invalid type: string \"soon\""),
        ("[\n{\"ph\":\n  ?}]".into(), "line 3, byte 11: bad JSON: expected value"),
        ("[{} {}]".into(), "line 1, byte 4: bad JSON: expected `,` or `]`"),
        (
            format!("[{{\"name\": \"{}", "x".repeat(18 << 20)),
            "byte 1: a value is longer than 16 MiB",
        ),
    ] {
        let message = refusal(&text);
        assert!(message.contains(expected), "{message}");
    }
}

#[test]
fn a_trace_cut_anywhere_is_called_truncated() {
    for end in 1..STEP.trim_end().len() {
        let line = STEP[..end].matches('\n').count() + 1;
        let expected = format!("it is truncated: the JSON breaks off at line {line}, byte {end}");
        assert_eq!(refusal(&STEP[..end]), expected);
    }
    let packed = gzip(STEP.as_bytes());
    for end in 2..packed.len() {
        let message = refusal(&packed[..end]);
        assert!(message.starts_with("its gzip data is truncated after"), "{end}: {message}");
    }
}

#[test]
fn damaged_gzip_is_not_mistaken_for_bad_json() {
    let mut packed = gzip(format!("[?{}]", " ".repeat(2 << 20)).as_bytes());
    assert_eq!(refusal(&packed), "line 1, byte 1: an event must be an object");
    let checksum = packed.len() - 8;
    packed[checksum] ^= 1;
    assert!(refusal(&packed).starts_with("its gzip data is damaged"));
}

#[test]
fn a_file_that_cannot_be_read_is_named() {
    let folder = tempfile::tempdir().unwrap();
    for (path, cause) in
        [(folder.path().join("none"), "No such file"), (folder.path().into(), "Is a directory")]
    {
        let message = format!("{:#}", trace::read(&path).err().unwrap());
        assert!(message.starts_with(&format!("cannot read the trace {}: {cause}", path.display())));
    }
}

#[test]
fn mutated_traces_never_panic() {
    let (mut random, mut taken) = (Rng::with_seed(8), 0);
    for _ in 0..2000 {
        let text = crate::fuzz::mutate(STEP.as_bytes(), &mut random);
        if let Ok(trace) = Trace::from_reader(&text[..]) {
            let (notes, timeline) = (&trace.notes(), &trace.timeline);
            svg(&Page { title: "", notes, graphs: &trace.graphs(), timeline });
            taken += 1;
        }
    }
    assert!(taken > 200, "{taken}");
}

#[test]
fn absurd_times_saturate() {
    let far = (1 << 62) / 1000;
    let events: Vec<_> = (0..9).map(|id| kernel("k", id, (id, 0), far, 2 * far)).collect();
    let text = json!({"traceEvents": events, "baseTimeNanoseconds": u64::MAX}).to_string();
    let trace = parse(text);
    assert_eq!([trace.totals.kernels.ns, trace.gpu_time.total()], [u64::MAX; 2]);
    svg(&Page { title: "", notes: &[], graphs: &trace.graphs(), timeline: &trace.timeline });
}
