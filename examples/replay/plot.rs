//! Draws offered and admitted traffic, one panel an algorithm. The `figure` example uses it too.

use anyhow::Result;
use indicatif::HumanCount;
use plotters::coord::Shift;
use plotters::prelude::*;
use plotters::style::text_anchor::{HPos, Pos, VPos};

const WIDTH: u32 = 860;
const MARGIN: u32 = 20;
const HEADING_HEIGHT: u32 = 62;
const PANEL_HEIGHT: u32 = 124;
const CAPTION_HEIGHT: u32 = 28;

// Blue and orange stay apart for colour-blind readers, and differ in lightness for print.
const OFFERED: RGBColor = RGBColor(0xf4, 0xb9, 0x7f);
const ADMITTED: RGBColor = RGBColor(0x17, 0x5f, 0xa8);
const INK: RGBColor = RGBColor(0x1f, 0x23, 0x28);
const FAINT_INK: RGBColor = RGBColor(0x59, 0x63, 0x6e);
const GRID: RGBColor = RGBColor(0xdd, 0xe1, 0xe6);

type Area<'a> = DrawingArea<SVGBackend<'a>, Shift>;

/// Its texts may hold markup, which is escaped, but no control characters.
pub struct Plot {
    pub title: String,
    pub subtitle: String,
    /// Labels on the time axis, each at the left edge of a bin.
    pub ticks: Vec<(usize, String)>,
    /// One total for each bin of time.
    pub offered: Vec<u64>,
    pub panels: Vec<Panel>,
}

pub struct Panel {
    pub name: String,
    pub note: String,
    /// In the same bins as [`Plot::offered`].
    pub admitted: Vec<u64>,
}

impl Plot {
    pub fn to_svg(&self) -> Result<String> {
        let mut svg = String::new();
        let height = HEADING_HEIGHT + PANEL_HEIGHT * self.panels.len() as u32 + MARGIN / 2;
        self.draw(&SVGBackend::with_string(&mut svg, (WIDTH, height)).into_drawing_area())?;
        Ok(svg)
    }

    fn draw(&self, page: &Area) -> Result<()> {
        // Its own background keeps the plot legible on a dark page.
        page.fill(&WHITE)?;
        let (heading, body) =
            page.margin(0, MARGIN / 2, MARGIN, MARGIN).split_vertically(HEADING_HEIGHT);
        self.draw_heading(&heading)?;
        let admitted = self.panels.iter().flat_map(|panel| &panel.admitted);
        let top = round_up(admitted.chain(&self.offered).copied().max().unwrap_or(0));
        for (panel, area) in self.panels.iter().zip(body.split_evenly((self.panels.len(), 1))) {
            self.draw_panel(&area, panel, top)?;
        }
        Ok(page.present()?)
    }

    fn draw_heading(&self, area: &Area) -> Result<()> {
        area.draw_text(&self.title, &font(21, FontStyle::Bold, &INK), (0, 24))?;
        let small = font(16, FontStyle::Normal, &FAINT_INK);
        area.draw_text(&self.subtitle, &small, (0, 47))?;
        let right = area.dim_in_pixel().0 as i32;
        for (x, name, colour) in
            [(right - 170, "offered", OFFERED), (right - 78, "admitted", ADMITTED)]
        {
            area.draw(&Rectangle::new([(x, 41), (x + 12, 53)], colour.filled()))?;
            area.draw_text(name, &small, (x + 17, 47))?;
        }
        Ok(())
    }

    fn draw_panel(&self, area: &Area, panel: &Panel, top: u64) -> Result<()> {
        let (caption, graph) = area.split_vertically(CAPTION_HEIGHT);
        caption.draw_text(&panel.name, &font(17, FontStyle::Bold, &INK), (0, 13))?;
        caption.draw_text(&panel.note, &font(16, FontStyle::Normal, &FAINT_INK), (140, 13))?;

        let edges = self.ticks.iter().map(|&(edge, _)| edge).collect();
        let mut chart = ChartBuilder::on(&graph)
            .margin_top(3)
            .margin_right(MARGIN)
            .x_label_area_size(24)
            .y_label_area_size(16 + 8 * HumanCount(top).to_string().len() as u32)
            .build_cartesian_2d(
                (0..self.offered.len()).with_key_points(edges),
                (0..top).with_key_points(vec![0, top / 2, top]),
            )?;
        let tick_label = |edge: &usize| {
            let tick = self.ticks.iter().find(|tick| tick.0 == *edge);
            tick.map(|(_, label)| label.clone()).unwrap_or_default()
        };
        chart
            .configure_mesh()
            .bold_line_style(GRID)
            .axis_style(GRID)
            .label_style(("sans-serif", 14, &FAINT_INK))
            .x_label_formatter(&tick_label)
            .y_label_formatter(&|total| HumanCount(*total).to_string())
            .draw()?;
        chart.draw_series([
            Polygon::new(outline(&self.offered), OFFERED),
            Polygon::new(outline(&panel.admitted), ADMITTED),
        ])?;
        Ok(())
    }
}

fn font(size: u32, style: FontStyle, colour: &'static RGBColor) -> TextStyle<'static> {
    let font = ("sans-serif", size, style).into_font();
    font.color(colour).pos(Pos::new(HPos::Left, VPos::Center))
}

/// The corners of a bar chart. One polygon makes a far smaller file than a rectangle a bar.
fn outline(bins: &[u64]) -> Vec<(usize, u64)> {
    let mut corners = vec![(0, 0)];
    let mut level = 0;
    for (edge, &total) in bins.iter().chain(&[0]).enumerate() {
        if total != level {
            corners.extend([(edge, level), (edge, total)]);
            level = total;
        }
    }
    corners
}

/// A round, even number for the top of the axis.
fn round_up(highest: u64) -> u64 {
    let step = (10_u64.pow(highest.max(1).ilog10()) / 5).max(2);
    highest.max(1).div_ceil(step).saturating_mul(step)
}
