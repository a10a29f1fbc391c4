//! The counters over time: a row for each counter, with a line for each GPU.

use std::collections::BTreeSet;
use std::fmt::{self, Write};
use std::time::{Duration, SystemTime};

use super::{Canvas, MARGIN, WIDTH, duration, escaped};
use crate::profile::counters::{Counter, Series, SeriesSummary};

const LEFT: f64 = 220.0;
const PLOT_WIDTH: f64 = WIDTH - MARGIN - LEFT;
const ROW_HEIGHT: f64 = 32.0;
const TICKS: u64 = 4;
const GPU_COLOURS: [&str; 8] =
    ["#1b7837", "#2166ac", "#d6604d", "#762a83", "#b8860b", "#008b8b", "#c51b7d", "#4d4d4d"];

impl Canvas {
    /// A trace from another time gets an axis of its own.
    pub(super) fn timeline(&mut self, all: &[Series]) -> fmt::Result {
        let (traced, polled): (Vec<_>, Vec<_>) =
            all.iter().partition(|series| series.counter == Counter::TracedBusy);
        match span(&traced).zip(span(&polled)) {
            Some((a, b)) if a.1 < b.0 || b.1 < a.0 => self.strip(&traced).and(self.strip(&polled)),
            _ => self.strip(&[traced, polled].concat()),
        }
    }

    fn strip(&mut self, all: &[&Series]) -> fmt::Result {
        let Some((start, end)) = span(all) else { return Ok(()) };
        let began =
            humantime::format_rfc3339_millis(SystemTime::UNIX_EPOCH + Duration::from_nanos(start));
        self.heading("Timeline", &format!("From {began}. Point at a line for its mean."))?;
        let gpus: BTreeSet<_> = all.iter().map(|series| (series.gpu.len(), &*series.gpu)).collect();
        let colours: Vec<_> =
            gpus.iter().map(|gpu| gpu.1).zip(GPU_COLOURS.into_iter().cycle()).collect();
        self.legend(colours.iter().map(|&(gpu, colour)| (format!("GPU {gpu}"), colour)))?;
        let x = |time: u64| LEFT + PLOT_WIDTH * (time - start) as f64 / (end - start).max(1) as f64;
        for counter in all.iter().map(|series| series.counter).collect::<BTreeSet<_>>() {
            let row = || all.iter().filter(|series| series.counter == counter);
            let highest = row().map(|series| series.summary().most).fold(1.0, f64::max);
            let ceiling = if counter.is_percent() { 100.0 } else { highest };
            let (title, unit, top) = (counter.title(), counter.unit(), self.y + 6.0);
            self.y = top + ROW_HEIGHT;
            let (bottom, middle, edge) = (self.y, top + 20.0, LEFT - 6.0);
            writeln!(
                self.body,
                r#"<text x="{MARGIN}" y="{middle}">{title}</text><text class="note" x="{edge}" y="{middle}" text-anchor="end">0 to {ceiling:.0} {unit}</text>
<rect class="plot" x="{LEFT}" y="{top}" width="{PLOT_WIDTH}" height="{ROW_HEIGHT}"/>"#
            )?;
            for series in row() {
                let mut path = String::new();
                for &(time, value) in &series.points {
                    let (x, y) = (x(time), bottom - ROW_HEIGHT * value / ceiling);
                    match path.is_empty() {
                        true => write!(path, "M{x:.1} {y:.1}h0")?,
                        false => write!(path, "H{x:.1}V{y:.1}")?,
                    }
                }
                let SeriesSummary { gpu, least, mean, most, .. } = series.summary();
                let colour =
                    colours.iter().find(|known| known.0 == gpu).map_or("black", |known| known.1);
                let gpu = escaped(&gpu);
                writeln!(
                    self.body,
                    r#"<path class="series" stroke="{colour}" d="{path}"><title>GPU {gpu}, {title}: mean {mean:.0} {unit}, from {least:.0} to {most:.0}</title></path>"#
                )?;
            }
        }
        self.y += 13.0;
        for tick in 0..=TICKS {
            let after = (end - start) / TICKS * tick;
            let (anchor, text) = match tick {
                0 => ("start", "0".into()),
                TICKS => ("end", duration(after)),
                _ => ("middle", duration(after)),
            };
            let (x, y) = (x(start + after), self.y);
            writeln!(
                self.body,
                r#"<text class="note" x="{x:.0}" y="{y}" text-anchor="{anchor}">{text}</text>"#
            )?;
        }
        Ok(())
    }
}

fn span(all: &[&Series]) -> Option<(u64, u64)> {
    let times = || all.iter().flat_map(|series| &series.points).map(|&(time, _)| time);
    times().min().zip(times().max())
}
