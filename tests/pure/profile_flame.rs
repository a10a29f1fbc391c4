//! The SVG and the folded stacks.

use viplane::profile::counters::{Counter, Series};
use viplane::profile::flame::{Page, folded, svg};
use viplane::profile::graph::{Frame, FrameKind, Graph, Measure, OVERFLOW};

use crate::profile_trace::{STEP, parse};

fn graph(measure: Measure, stacks: &[(&[&str], u64)]) -> Graph {
    let mut graph = Graph::new(measure);
    for &(names, weight) in stacks {
        graph.add(
            &names.iter().map(|&name| Frame::new(FrameKind::Cpu, name)).collect::<Vec<_>>(),
            weight,
        );
    }
    graph
}

fn draw(graphs: &[&Graph], timeline: &[Series]) -> String {
    svg(&Page { title: "job", notes: &[], graphs, timeline })
}

/// An attribute of the element that draws the first frame of this name.
fn attribute<'a>(svg: &'a str, frame: &str, attribute: &str) -> &'a str {
    let (_, after) = svg.split_once(&format!("<title>{frame}\n")).unwrap();
    after.split_once(&format!(" {attribute}=\"")).unwrap().1.split('"').next().unwrap()
}

#[test]
fn each_measure_has_its_own_panel_and_scale() {
    let host = graph(Measure::HostTime, &[(&["main", "a"], 1000), (&["main", "b"], 3000)]);
    let launches = graph(Measure::Launches, &[(&["c"], 7)]);
    let svg = draw(&[&host, &Graph::new(Measure::GpuTime), &launches], &[]);
    let widths = ["main", "a", "b", "c"].map(|frame| attribute(&svg, frame, "width"));
    assert_eq!(widths, ["1256.00", "314.00", "942.00", "1256.00"]);
    assert!(svg.contains(
        "data-at=\"2 3000 1000\"><title>a\n1.0 µs of host time, 25.00% (host: the job's code)"
    ));
    assert!(svg.contains("c\n7 launches, 100.00%"));
    assert_eq!(svg.matches("class=\"panel\"").count(), 2);
    assert_eq!(
        folded(&[&host, &launches]),
        "host_time_ns;main;a 1000\nhost_time_ns;main;b 3000\nlaunches;c 7\n"
    );
    assert!(draw(&[], &[]).contains("Nothing was recorded"));
}

#[test]
fn cpu_gpu_and_network_differ_in_colour_and_are_in_the_legend() {
    let svg = draw(&parse(STEP).graphs(), &[]);
    let frames =
        ["aten::mm", "grad", "Memset (Device)", "ncclDevKernel_AllReduce", "nccl:all_reduce"];
    let colours =
        std::collections::BTreeSet::from(frames.map(|name| attribute(&svg, name, "fill")));
    assert_eq!(colours.len(), frames.len());
    assert!(colours.iter().all(|colour| svg.contains(&format!("height=\"11\" fill=\"{colour}\""))));
}

#[test]
fn no_name_becomes_markup_or_a_second_line() {
    let name = "</title><b a='&'>]]>;\n\0\u{1b}\u{ffff}";
    let graph = graph(Measure::HostTime, &[(&[name], 1)]);
    let timeline = [Series { gpu: name.into(), counter: Counter::Busy, points: vec![(1, 1.0)] }];
    let svg =
        svg(&Page { title: name, notes: &[name.into()], graphs: &[&graph], timeline: &timeline });
    assert!(
        !svg.contains("<b ") && !svg.contains("'&'") && !svg.contains(['\0', '\u{1b}', '\u{ffff}'])
    );
    assert_eq!(svg.matches("]]>").count(), 1);
    assert_eq!(folded(&[&graph]), "host_time_ns;</title><b a='&'>]]>:\\n\\0\\u{1b}\\u{ffff} 1\n");
}

#[test]
fn counters_share_the_traces_axis_only_if_they_are_of_its_time() {
    let trace = parse(STEP);
    for (later_ns, axes) in [(0, 1), (60_000_000_000, 2)] {
        let at = trace.totals.start_unix_ns + later_ns;
        let points = vec![(at, 1000.0), (at + 500_000, 2000.0)];
        let clock = Series { gpu: "0".into(), counter: Counter::SmClock, points };
        let svg = draw(&[], &[clock, trace.timeline[0].clone()]);
        assert_eq!(svg.matches(">Timeline<").count(), axes);
        assert!(svg.contains("GPU 0, SM clock: mean 1500 MHz, from 1000 to 2000"));
    }
}

#[test]
fn a_vast_graph_keeps_its_total_and_says_what_is_not_drawn() {
    let mut graph = Graph::new(Measure::HostTime);
    (1..=260_000).for_each(|n| graph.add([&Frame::new(FrameKind::Cpu, n.to_string())], n));
    assert_eq!(graph.total(), 260_000 * 260_001 / 2);
    let svg = draw(&[&graph], &[]);
    assert_eq!(svg.matches("class=\"frame\"").count(), 10_000);
    assert!(svg.contains(OVERFLOW) && svg.contains("240001 narrow frames are not drawn"));
}
