//! Draws each row's percentiles, side beside side.

use crate::row::{Figures, Row};
use plotters::prelude::*;
use std::path::Path;

const PERCENTILES: [&str; 4] = ["p50", "p99", "p99.9", "max"];
const COLOURS: [RGBColor; 2] = [RGBColor(0, 114, 178), RGBColor(213, 94, 0)];

pub fn write(path: &Path, rows: &[Row]) -> anyhow::Result<()> {
    let lines = rows.len().div_ceil(3);
    let page = SVGBackend::new(path, (990, 270 * lines as u32)).into_drawing_area();
    page.fill(&WHITE)?;
    for (row, panel) in rows.iter().zip(page.split_evenly((lines, 3))) {
        let mut chart = ChartBuilder::on(&panel)
            .caption(row.name, ("sans-serif", 18))
            .margin(14)
            .x_label_area_size(20)
            .y_label_area_size(64)
            .build_cartesian_2d(0..PERCENTILES.len() - 1, (0.01..1e6).log_scale())?;
        chart
            .configure_mesh()
            .light_line_style(TRANSPARENT)
            .x_label_formatter(&|index| PERCENTILES[*index].into())
            .y_label_formatter(&|us| format!("{us} µs"))
            .draw()?;
        for ((side, figures), colour) in row.sides.iter().zip(COLOURS) {
            let Figures { p50_us, p99_us, p999_us, max_us, .. } = *figures;
            let points =
                [Some(p50_us), Some(p99_us), p999_us, Some(max_us)].into_iter().enumerate();
            let line = LineSeries::new(
                points.filter_map(|(index, us)| Some((index, us?))),
                colour.stroke_width(2),
            );
            chart
                .draw_series(line)?
                .label(*side)
                .legend(move |(x, y)| Circle::new((x + 10, y), 4, colour.filled()));
        }
        chart.configure_series_labels().position(SeriesLabelPosition::LowerRight).draw()?;
    }
    Ok(page.present()?)
}
