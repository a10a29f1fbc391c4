//! `viplane report`: a recorded event stream as one self-contained page.

pub mod chart;
mod recording;

use std::fmt::Write;

use anyhow::Result;

use chart::{Mark, Series};
pub use recording::Recording;
use recording::{Run, Way};

use crate::policy::{Direction, Lane};

const STYLE: &str = "body{font:15px/1.45 system-ui,sans-serif;color:#222;max-width:920px;\
margin:2em auto;padding:0 1em}svg{max-width:100%;height:auto}h2{margin-top:2em;\
border-bottom:1px solid #ccc}h3,h4{margin-bottom:.2em}p{margin:.3em 0}\
table{border-collapse:collapse}td,th{text-align:left;vertical-align:top;padding:.2em 1em .2em 0}\
td{border-top:1px solid #eee}td:nth-child(4){white-space:nowrap}";

/// A page, up to and with its title.
pub fn opening(title: &str) -> String {
    format!(
        "<!doctype html>\n<html lang=\"en\"><meta charset=\"utf-8\"><title>{title}</title>\
         <style>{STYLE}</style>\n<h1>{title}</h1>\n"
    )
}

pub fn render(recording: &Recording) -> Result<String> {
    let mut page = opening("viplane report");
    for run in &recording.runs {
        render_run(&mut page, run)?;
    }
    Ok(page + "</html>\n")
}

fn render_run(page: &mut String, run: &Run) -> Result<()> {
    let started = humantime::format_rfc3339_seconds(run.started);
    writeln!(page, "<h2>{}: {}</h2>", escaped(&run.title), escaped(&run.iface))?;
    writeln!(page, "<p>{:.1} s from {started}.</p>", run.seconds)?;
    for (warning, count) in &run.warnings {
        writeln!(page, "<p><b>Warning</b> ({count}×): {}</p>", escaped(warning))?;
    }
    for (direction, title) in [(Direction::Egress, "Sent"), (Direction::Ingress, "Received")] {
        writeln!(page, "<h3>{title}</h3>")?;
        render_way(page, &run.ways[direction], run.seconds)?;
    }
    Ok(())
}

fn render_way(page: &mut String, way: &Way, seconds: f64) -> Result<()> {
    let mut figure = |title: &str, unit: &str, series: &[Series<'_>]| -> Result<()> {
        if series.iter().any(|series| !series.points.is_empty()) {
            writeln!(
                page,
                "<h4>{title}</h4>\n{}",
                chart::draw(series, unit, ("seconds", seconds))?
            )?;
        }
        Ok(())
    };
    let series = |name, points, colour, mark| Series { name, points, colour, mark };

    let lane = |lane: Lane| {
        series(lane.name(), &way.rates[lane], chart::LANE_COLOURS[lane as usize], Mark::Line)
    };
    let capacity = series("capacity", &way.capacity, chart::GREY, Mark::Line);
    let [vip, standard, bulk] = Lane::ALL.map(lane);
    figure("Lane rates and the capacity estimate", "Mbit/s", &[capacity, standard, bulk, vip])?;

    figure(
        "Queueing delay",
        "ms",
        &[
            series("in the fabric", &way.fabric_queue, chart::GREY, Mark::Line),
            series("added to bulk here", &way.bulk_delay, bulk.colour, Mark::Line),
        ],
    )?;
    figure(
        "Bursts against their forecasts",
        "ms",
        &[
            series("forecast length", &way.forecast_lengths, chart::GREY, Mark::Ring),
            series("length", &way.burst_lengths, vip.colour, Mark::Dot),
            series("later than forecast", &way.lateness, bulk.colour, Mark::Dot),
        ],
    )
}

pub(crate) fn escaped(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
}
