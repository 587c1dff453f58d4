//! The page's charts, as SVG.

use itertools::Itertools;
use limiter_core::strategy::Micros;
use plotters::coord::Shift;
use plotters::prelude::*;

use super::tables::{number, time_as};
use crate::cli::wait::Wait;
use crate::simulate::{Curve, Suggestion, Timeline};

/// These stay apart for a reader who cannot tell red from green.
const ALLOWED: RGBColor = RGBColor(0x7f, 0xa8, 0xd1);
const DENIED: RGBColor = RGBColor(0xd9, 0x59, 0x0f);
const TRIED: RGBColor = RGBColor(0x1c, 0x24, 0x30);
const SUGGESTED: RGBColor = RGBColor(0x1a, 0x7f, 0x4b);
const GRID: RGBColor = RGBColor(0xe6, 0xe9, 0xed);
const FONT: (&str, u32) = ("sans-serif", 16);
const MOST_TIME_LABELS: u64 = 9;

type Canvas<'a> = DrawingArea<SVGBackend<'a>, Shift>;

/// Stacked bars, with the denied at the bottom, where a few can be seen beside many allowed.
pub(super) fn timeline(timeline: &Timeline) -> anyhow::Result<String> {
    let (periods, width) = (timeline.periods().collect_vec(), timeline.width());
    let (first, last) =
        periods.first().zip(periods.last()).map(|(a, b)| (a.0, b.0)).unwrap_or_default();
    let times = first.get()..(last + width).get();
    let labelled = timeline.within(MOST_TIME_LABELS);
    let ticks =
        labelled.periods().map(|(start, _)| start.get()).filter(|it| times.contains(it)).collect();
    let format = match labelled.width().whole_secs() {
        ..60 => "%H:%M:%S",
        60..7200 => "%H:%M",
        7200..86_400 => "%b %-d %H:%M",
        _ => "%Y-%m-%d",
    };
    let busiest = periods.iter().map(|(_, it)| it.requests).max().unwrap_or(0);
    drawn((960, 260), |canvas| {
        let mut chart = frame(canvas)
            .build_cartesian_2d(times.with_key_points(ticks), 0..with_headroom(busiest))?;
        chart
            .configure_mesh()
            .disable_x_mesh()
            .light_line_style(TRANSPARENT)
            .bold_line_style(GRID)
            .label_style(FONT)
            .x_label_formatter(&|it| time_as(format, Micros::new(*it)))
            .y_label_formatter(&|it| number(*it))
            .y_labels(6)
            .x_desc("UTC")
            .y_desc(format!("requests in each {}", Wait(width.into())))
            .draw()?;
        let allowed =
            periods.iter().map(|(start, it)| (*start, it.denied, it.requests)).collect_vec();
        let denied = periods.iter().map(|(start, it)| (*start, 0, it.denied)).collect_vec();
        for (name, colour, bars) in [("allowed", ALLOWED, allowed), ("denied", DENIED, denied)] {
            let bars =
                bars.into_iter().filter(|(_, low, high)| low < high).map(|(start, low, high)| {
                    Rectangle::new(
                        [(start.get(), low), ((start + width).get(), high)],
                        colour.filled(),
                    )
                });
            chart.draw_series(bars)?.label(name).legend(move |at| swatch(at, colour));
        }
        Ok(legend(&mut chart)?)
    })
}

/// Both axes are logarithmic, since the choice lies among the last few keys. Such an axis has no zero, so its
/// foot stands for that.
pub(super) fn curve(curve: &Curve, suggestion: Option<&Suggestion>) -> anyhow::Result<String> {
    let percent = |keys: u64| 100.0 * keys as f64 / curve.keys as f64;
    let (floor, highest) = (percent(1) / 2.0, curve.points.last().map_or(1, |it| it.0));
    let points =
        curve.points.iter().map(|(limit, keys)| (*limit as f64, percent(*keys).max(floor)));
    let suggested = suggestion.map(|it| it.rule.limit());
    let tried = Some(curve.tried).filter(|it| Some(*it) != suggested);
    let right = 1.5 * highest.max(suggested.unwrap_or(0)) as f64;
    drawn((590, 300), |canvas| {
        let mut chart = frame(canvas).build_cartesian_2d(
            (1.0..right).log_scale().with_key_points(round_numbers(1.0, right)),
            (floor..100.0)
                .log_scale()
                .with_key_points([vec![floor], round_numbers(0.99 * percent(1), 100.0)].concat()),
        )?;
        chart
            .configure_mesh()
            .bold_line_style(GRID)
            .label_style(FONT)
            .x_label_formatter(&|it| {
                if *it < 1e7 { number(it.round() as u64) } else { format!("{it:.0e}") }
            })
            .y_label_formatter(&|it| {
                if *it == floor { "none".into() } else { format!("{}%", *it as f32) }
            })
            .x_desc(curve.name)
            .y_desc("keys denied at least once")
            .draw()?;
        chart.draw_series(LineSeries::new(points, DENIED.stroke_width(2)))?;
        for (name, colour, limit) in [("tried", TRIED, tried), ("suggested", SUGGESTED, suggested)]
        {
            let Some(limit) = limit else { continue };
            let line = [floor, 100.0].map(|height| (limit.max(1) as f64, height));
            let series = chart.draw_series(LineSeries::new(line, colour.stroke_width(2)))?;
            series.label(format!("{name}: {}", number(limit))).legend(move |at| swatch(at, colour));
        }
        Ok(legend(&mut chart)?)
    })
}

fn drawn(
    size: (u32, u32),
    draw: impl FnOnce(&Canvas) -> anyhow::Result<()>,
) -> anyhow::Result<String> {
    let mut svg = String::new();
    let canvas = SVGBackend::with_string(&mut svg, size).into_drawing_area();
    draw(&canvas)?;
    canvas.present()?;
    drop(canvas);
    Ok(svg)
}

fn frame<'a, 'b>(canvas: &'a Canvas<'b>) -> ChartBuilder<'a, 'static, SVGBackend<'b>> {
    let mut builder = ChartBuilder::on(canvas);
    builder.margin(10).margin_right(40).x_label_area_size(42).y_label_area_size(85);
    builder
}

fn legend<'a, B: DrawingBackend + 'a, C: CoordTranslate>(
    chart: &mut ChartContext<'a, B, C>,
) -> Result<(), DrawingAreaErrorKind<B::ErrorType>> {
    let mut labels = chart.configure_series_labels();
    labels
        .position(SeriesLabelPosition::UpperRight)
        .label_font(FONT)
        .background_style(WHITE.mix(0.85))
        .draw()
}

fn swatch((x, y): (i32, i32), colour: RGBColor) -> Rectangle<(i32, i32)> {
    Rectangle::new([(x + 8, y - 6), (x + 20, y + 6)], colour.filled())
}

/// Leaves room for the legend.
fn with_headroom(count: u64) -> u64 {
    count + count / 3 + 1
}

/// The ticks of a logarithmic axis: 1, 2 and 5 of each power of ten, or fewer on a long axis.
fn round_numbers(low: f64, high: f64) -> Vec<f64> {
    let powers = low.log10().floor() as i32..=high.log10().ceil() as i32;
    let (multiples, step): (&[f64], _) = match high / low {
        ..1500.0 => (&[1.0, 2.0, 5.0], 1),
        ..1e7 => (&[1.0], 1),
        _ => (&[1.0], 3),
    };
    let all = powers
        .rev()
        .step_by(step)
        .cartesian_product(multiples)
        .map(|(power, it)| it * 10f64.powi(power));
    all.filter(|it| (low..=high).contains(it)).collect()
}
