//! One chart, as SVG.

use anyhow::Result;
use plotters::prelude::*;

/// Told apart with any kind of colour vision.
pub const LANE_COLOURS: [RGBColor; 3] =
    [RGBColor(0, 114, 178), RGBColor(0, 158, 115), RGBColor(230, 159, 0)];
pub const GREY: RGBColor = RGBColor(110, 110, 110);

const SIZE: (u32, u32) = (900, 260);
const LEGEND_HEIGHT: u32 = 24;
const FONT: (&str, u32) = ("sans-serif", 15);
/// About one for each pixel. Longer series are averaged down to it.
const MAX_POINTS: usize = 900;

#[derive(Clone, Copy, Debug)]
pub enum Mark {
    Line,
    Dot,
    Ring,
}

#[derive(Clone, Copy)]
pub struct Series<'a> {
    pub name: &'a str,
    pub points: &'a Vec<(f64, f64)>,
    pub colour: RGBColor,
    pub mark: Mark,
}

/// The horizontal axis shows `across`, from 0 to `end`.
pub fn draw(series: &[Series<'_>], unit: &str, (across, end): (&str, f64)) -> Result<String> {
    let thinned: Vec<Vec<(f64, f64)>> = series.iter().map(|series| thin(series.points)).collect();
    let values = || thinned.iter().flatten().map(|point| point.1);
    let (low, high) = (values().fold(0.0, f64::min), values().fold(0.1, f64::max));

    let mut svg = String::new();
    let area = SVGBackend::with_string(&mut svg, SIZE).into_drawing_area();
    area.fill(&WHITE)?;
    let mut chart = ChartBuilder::on(&area)
        .margin(10)
        .margin_top(LEGEND_HEIGHT)
        .margin_right(24)
        .x_label_area_size(38)
        .y_label_area_size(64)
        .build_cartesian_2d(0.0..end.max(0.1), low * 1.05..high * 1.05)?;
    chart
        .configure_mesh()
        .max_light_lines(0)
        .bold_line_style(BLACK.mix(0.08))
        .y_labels(6)
        .x_label_formatter(&short)
        .y_label_formatter(&short)
        .label_style(FONT)
        .x_desc(across)
        .y_desc(unit)
        .draw()?;

    let mut left = 80;
    for (series, points) in series.iter().zip(thinned).filter(|(_, points)| !points.is_empty()) {
        let Series { name, colour, mark, .. } = *series;
        let circles = |radius, style| points.iter().map(move |&at| Circle::new(at, radius, style));
        match mark {
            Mark::Line => {
                chart.draw_series(LineSeries::new(points.clone(), colour.stroke_width(2)))?
            }
            Mark::Dot => chart.draw_series(circles(2, colour.filled()))?,
            Mark::Ring => chart.draw_series(circles(4, colour.stroke_width(1)))?,
        };
        area.draw(&Rectangle::new([(left, 6), (left + 10, 16)], colour.filled()))?;
        area.draw(&Text::new(name, (left + 15, 6), FONT))?;
        left += 45 + 6 * name.len() as i32;
    }
    area.present()?;
    drop((chart, area));
    Ok(svg)
}

fn short(value: &f64) -> String {
    ((value * 1000.0).round() / 1000.0).to_string()
}

fn thin(points: &[(f64, f64)]) -> Vec<(f64, f64)> {
    let mean = |group: &[(f64, f64)]| {
        let count = group.len() as f64;
        group.iter().fold((0.0, 0.0), |sum, (x, y)| (sum.0 + x / count, sum.1 + y / count))
    };
    points.chunks(points.len().div_ceil(MAX_POINTS).max(1)).map(mean).collect()
}
