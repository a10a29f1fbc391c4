//! Draws graphs as one SVG that needs nothing else, or writes them as folded stacks.
//!
//! Each graph has a panel and a scale of its own. The picture is complete without its script,
//! which adds zoom and search.

mod panel;
mod timeline;

use std::collections::BTreeSet;
use std::fmt::{self, Write};

use super::counters::Series;
use super::graph::{Frame, FrameKind, Graph};
use crate::report::plain;

const WIDTH: f64 = 1280.0;
const MARGIN: f64 = 12.0;
const INNER_WIDTH: f64 = WIDTH - 2.0 * MARGIN;
const LINE: f64 = 17.0;
/// Of the monospace font at the style sheet's size.
const CHAR_WIDTH: f64 = 6.7;
const LINE_CHARS: usize = (INNER_WIDTH / CHAR_WIDTH) as usize;

pub struct Page<'a> {
    pub title: &'a str,
    pub notes: &'a [String],
    pub graphs: &'a [&'a Graph],
    pub timeline: &'a [Series],
}

/// What is drawn so far, and how far down it reaches.
#[derive(Default)]
struct Canvas {
    body: String,
    y: f64,
}

pub fn svg(page: &Page<'_>) -> String {
    let mut canvas = Canvas::default();
    canvas.page(page).expect("a String takes any text");
    let (Canvas { body, y }, title) = (canvas, escaped(page.title));
    let (style, script) = (include_str!("flame.css"), include_str!("flame.js"));
    let height = y + MARGIN;
    format!(
        r#"<?xml version="1.0" encoding="UTF-8"?>
<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" viewBox="0 0 {WIDTH} {height}"
 data-left="{MARGIN}" data-width="{INNER_WIDTH}" data-char-width="{CHAR_WIDTH}">
<title>{title}</title>
<style>{style}</style>
<rect width="100%" height="100%" fill="white"/>
{body}<script><![CDATA[
{script}]]></script>
</svg>
"#
    )
}

/// A line for each stack. Its first frame says what its number measures.
pub fn folded(graphs: &[&Graph]) -> String {
    let mut text = String::new();
    for graph in graphs {
        let line = |(stack, weight): (Vec<&Frame>, u64)| {
            let names = stack.iter().map(|frame| plain(&frame.name).replace(';', ":"));
            let frames: Vec<_> = [graph.measure.key().into()].into_iter().chain(names).collect();
            format!("{} {weight}\n", frames.join(";"))
        };
        let mut lines: Vec<_> = graph.stacks().map(line).collect();
        lines.sort_unstable();
        text.extend(lines);
    }
    text
}

/// Exact to the microsecond below a second.
pub fn duration(ns: u64) -> String {
    match ns {
        0..1_000_000 => format!("{:.1} µs", ns as f64 / 1e3),
        1_000_000..1_000_000_000 => format!("{:.3} ms", ns as f64 / 1e6),
        _ => format!("{:.3} s", ns as f64 / 1e9),
    }
}

impl Canvas {
    fn page(&mut self, page: &Page<'_>) -> fmt::Result {
        self.y = 8.0;
        self.line("title", &format!("{:.100}", page.title))?;
        let x = WIDTH - MARGIN - 260.0;
        writeln!(
            self.body,
            r#"<foreignObject x="{x}" y="6" width="260" height="26"><input id="search" type="search"
 xmlns="http://www.w3.org/1999/xhtml" placeholder="Search (/). Esc resets."/></foreignObject>"#
        )?;
        self.y += 8.0;
        for note in page.notes {
            let chars: Vec<_> = plain(note).chars().collect();
            chars
                .chunks(LINE_CHARS)
                .try_for_each(|part| self.line("note", &String::from_iter(part)))?;
        }
        let graphs: Vec<_> = page.graphs.iter().filter(|graph| graph.total() > 0).collect();
        let frames = graphs.iter().flat_map(|g| g.tree().weights().map(|(n, _)| g.tree().frame(n)));
        let kinds: BTreeSet<_> = frames.map(|frame| frame.kind).collect();
        self.legend(kinds.into_iter().filter(|&kind| kind != FrameKind::Label).map(look))?;
        self.timeline(page.timeline)?;
        if graphs.is_empty() {
            self.heading("Nothing was recorded", "")?;
        }
        graphs.into_iter().try_for_each(|graph| self.panel(graph))
    }

    /// Takes a name and a colour for each entry.
    fn legend(
        &mut self,
        entries: impl Iterator<Item = (impl AsRef<str>, &'static str)>,
    ) -> fmt::Result {
        let mut x = WIDTH;
        for (name, colour) in entries {
            let width = 28.0 + name.as_ref().chars().count() as f64 * CHAR_WIDTH;
            if x + width > WIDTH {
                (x, self.y) = (MARGIN, self.y + LINE + 2.0);
            }
            let (y, name) = (self.y, escaped(name.as_ref()));
            writeln!(
                self.body,
                r#"<g class="key" transform="translate({x:.0} {y})"><rect y="-10" width="11" height="11" fill="{colour}"/><text x="15">{name}</text></g>"#
            )?;
            x += width;
        }
        Ok(())
    }

    fn heading(&mut self, title: &str, explanation: &str) -> fmt::Result {
        self.y += LINE;
        self.line("heading", title)?;
        self.line("note", explanation)
    }

    fn line(&mut self, class: &str, text: &str) -> fmt::Result {
        self.y += LINE;
        let (y, text) = (self.y, escaped(text));
        writeln!(self.body, r#"<text class="{class}" x="{MARGIN}" y="{y}">{text}</text>"#)
    }
}

/// Its name in the legend, and its colour: warm for the CPU, green for the GPU, blue for the
/// network. Code is not called "CPU", because a thread that sleeps has a stack too.
fn look(kind: FrameKind) -> (&'static str, &'static str) {
    match kind {
        FrameKind::Label => ("label", "#e4e4e4"),
        FrameKind::Cpu => ("host: the job's code", "#f6a878"),
        FrameKind::System => ("host: Linux's code", "#e8826f"),
        FrameKind::Operator => ("host: operator", "#f8d77e"),
        FrameKind::Wait => ("off the CPU", "#b9b3ab"),
        FrameKind::Network => ("network: host", "#93c6f4"),
        FrameKind::GpuCall => ("host in GPU driver", "#cdb4ea"),
        FrameKind::Gpu => ("GPU: kernel", "#62c370"),
        FrameKind::GpuMemory => ("GPU: copy or fill", "#b7e4b0"),
        FrameKind::GpuCollective => ("network: GPU kernel", "#5a9ff0"),
        FrameKind::GpuIdle => ("GPU: idle", "#9dbcbc"),
    }
}

/// For text between tags. `plain` leaves no character that XML forbids.
fn escaped(text: &str) -> String {
    crate::report::page::escaped(&plain(text))
}
