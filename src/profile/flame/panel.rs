//! One graph, with its root at the top and each frame's widest callee first.

use std::cmp::Reverse;
use std::fmt::{self, Write};

use super::{CHAR_WIDTH, Canvas, INNER_WIDTH, LINE, MARGIN, duration, escaped, look};
use crate::profile::graph::{Graph, Measure, NodeId, Tree};

/// A browser is slow with more. The narrowest are left out, and still count in their callers.
const MAX_FRAMES: usize = 10_000;

struct Placed {
    node: NodeId,
    depth: usize,
    /// The weight to its left.
    offset: u64,
    weight: u64,
}

impl Canvas {
    pub(super) fn panel(&mut self, graph: &Graph) -> fmt::Result {
        let (title, explanation, noun) = wording(graph.measure);
        let amount = |weight: u64| match graph.measure {
            Measure::Launches => weight.to_string(),
            _ => duration(weight),
        };
        let (total, (frames, left_out)) = (graph.total(), place(graph.tree()));
        writeln!(self.body, r#"<g class="panel" id="{}">"#, graph.measure.key())?;
        self.heading(&format!("{title}: {}", amount(total)), explanation)?;
        self.line("status", "Click a frame to zoom in, and the top frame to zoom out.")?;
        let top = self.y + 6.0;
        for Placed { node, depth, offset, weight } in frames {
            let frame = graph.tree().frame(node);
            let share = weight as f64 / total as f64;
            let (x, y) =
                (MARGIN + INNER_WIDTH * offset as f64 / total as f64, top + depth as f64 * LINE);
            let (width, (kind, colour)) = (INNER_WIDTH * share, look(frame.kind));
            let (name, label) = (escaped(&frame.name), escaped(&fitted(&frame.name, width)));
            let figures = format!("{} {noun}, {:.2}% ({kind})", amount(weight), 100.0 * share);
            writeln!(
                self.body,
                r#"<g class="frame" transform="translate({x:.2} {y})" data-at="{depth} {offset} {weight}"><title>{name}
{figures}</title><rect width="{width:.2}" height="16" fill="{colour}"/><text x="3" y="12">{label}</text></g>"#
            )?;
            self.y = self.y.max(y + LINE);
        }
        if left_out > 0 {
            let note =
                format!("{left_out} narrow frames are not drawn. The folded stacks have them.");
            self.line("note", &note)?;
        }
        writeln!(self.body, "</g>")
    }
}

/// A title, what a width is, and what follows a figure.
fn wording(measure: Measure) -> (&'static str, &'static str, &'static str) {
    match measure {
        Measure::HostWait => (
            "Host waits",
            "A width is time that the threads which drive the job waited, by cause. It is not GPU time.",
            "of host wait",
        ),
        Measure::HostTime => (
            "Host time",
            "A width is time that threads spent on or off the CPU, added over threads. It is not GPU time.",
            "of host time",
        ),
        Measure::TracedHostWait => (
            "Host waits for the GPU, by the trace",
            "A width is time that a thread waited, under the work that ran meanwhile and held it up. It is not GPU time.",
            "of host wait",
        ),
        Measure::Launches => {
            ("Launches", "A width is a number of launches. It is not a time.", "launches")
        }
        Measure::GpuTime => (
            "GPU time",
            "A width is time that work ran on a GPU, under the stack that launched it. Work that overlaps counts in full.",
            "of GPU time",
        ),
        Measure::GpuIdle => (
            "GPU idle time",
            "A width is time in which none of a GPU's streams ran anything, under what the host was doing then.",
            "of GPU idle time",
        ),
    }
}

/// The frames to draw, each before its callees, and how many others there are.
fn place(tree: &Tree) -> (Vec<Placed>, usize) {
    let mut weights: Vec<u64> = tree.weights().map(|(_, own)| own).collect();
    let mut callees = vec![Vec::new(); weights.len()];
    for (node, _) in tree.weights().skip(1).rev() {
        let caller = tree.parent(node).index();
        weights[caller] = weights[caller].saturating_add(weights[node.index()]);
        callees[caller].push(node);
    }
    let mut widest = weights.clone();
    widest.sort_unstable_by_key(|&weight| Reverse(weight));
    let too_narrow = widest.get(MAX_FRAMES).copied().unwrap_or_default();

    let mut placed = Vec::new();
    let mut pending = vec![Placed { node: NodeId::ROOT, depth: 0, offset: 0, weight: weights[0] }];
    while let Some(caller) = pending.pop() {
        let callees = &mut callees[caller.node.index()];
        callees.retain(|node| weights[node.index()] > too_narrow);
        callees.sort_unstable_by_key(|&node| (Reverse(weights[node.index()]), tree.frame(node)));
        let (first, mut offset) = (pending.len(), caller.offset);
        for &node in &*callees {
            let weight = weights[node.index()];
            pending.push(Placed { node, depth: caller.depth + 1, offset, weight });
            offset = offset.saturating_add(weight);
        }
        pending[first..].reverse();
        placed.push(caller);
    }
    let left_out = widest.partition_point(|&weight| weight > 0) - placed.len();
    (placed, left_out)
}

/// The script does the same after a zoom.
fn fitted(name: &str, width: f64) -> String {
    let name = crate::report::plain(name);
    match ((width - 5.0) / CHAR_WIDTH) as usize {
        room if name.chars().count() <= room => name,
        0..3 => String::new(),
        room => format!("{name:.0$}…", room - 1),
    }
}
