//! A review as one self-contained page.

use std::fmt::Write;

use anyhow::Result;

use super::{Plot, Review};
use crate::report::page::chart::{self, Series};
use crate::report::page::{escaped, opening};

pub fn render(review: &Review) -> Result<String> {
    let mut page = opening("viplane tune");
    writeln!(page, "<p><b>{}</b></p>\n<p>{}</p>", review.verdict(), escaped(&review.objective))?;
    for note in &review.notes {
        writeln!(page, "<p>{}</p>", escaped(note))?;
    }

    page += "<h2>Settings</h2>\n<table><tr><th>Setting<th>Old<th>New\
             <th>Gain (95% interval)<th>Evidence\n";
    let unchanged = review.findings.iter().filter(|finding| finding.new.is_none());
    for finding in review.changes().chain(unchanged) {
        let [setting, old, new, gain] = finding.cells().map(|cell| escaped(&cell));
        let evidence = escaped(&finding.evidence);
        writeln!(page, "<tr><td>{setting}<td>{old}<td><b>{new}</b><td>{gain}<td>{evidence}")?;
    }
    page += "</table>\n";

    for Plot { title, across, up, series } in &review.plots {
        let colours = [chart::GREY].into_iter().chain(chart::LANE_COLOURS);
        let series: Vec<_> = (series.iter().zip(colours))
            .map(|((name, mark, points), colour)| Series { name, points, colour, mark: *mark })
            .collect();
        let end = series.iter().flat_map(|series| series.points).fold(0.0, |end, at| at.0.max(end));
        writeln!(
            page,
            "<h3>{}</h3>\n{}",
            escaped(title),
            chart::draw(&series, up, (across, end))?
        )?;
    }
    Ok(page + "</html>\n")
}
