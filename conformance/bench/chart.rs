//! The chart in the README: each contender's time as a multiple of Linux's, on a log scale.

use crate::contender::Contender;
use crate::figures::{Figures, Measured, Summary, rounded};

const WIDTH: f64 = 860.0;
const LINE: f64 = 22.0;
/// Where the scale's two ends are drawn, and what they stand for.
const AXIS: [f64; 2] = [310.0, 830.0];
const SCALE: [f64; 2] = [0.3, 30.0];
const TICKS: [f64; 7] = [0.5, 1.0, 1.5, 2.0, 5.0, 10.0, 20.0];

#[derive(Default)]
struct Chart {
    shapes: Vec<String>,
    /// The middle of the line that is being drawn.
    y: f64,
}

pub fn draw(jobs: &Measured) -> String {
    let mut chart = Chart::default();
    chart.table(jobs);
    chart.y += LINE;
    for tick in TICKS {
        chart.text(x_of(tick), "middle", "#57606a", &format!("{tick}×"));
    }
    let height = chart.y + LINE;
    format!(
        "<svg xmlns='http://www.w3.org/2000/svg' viewBox='0 0 {WIDTH} {height}' \
         font-family='sans-serif' font-size='13'>\n\
         <rect width='100%' height='100%' fill='white'/>\n{}\n</svg>\n",
        chart.shapes.join("\n")
    )
}

impl Chart {
    fn table(&mut self, Measured { table, present, rows }: &Measured) {
        self.y += 1.5 * LINE;
        let title = format!("{}: time against {}", table.title, present[0]);
        self.text(10.0, "start", "black", &format!("<tspan font-weight='bold'>{title}</tspan>"));
        let key = |&it: &Contender| format!("<tspan dx='12' fill='{}'>● {it}</tspan>", colour(it));
        self.y += LINE;
        self.text(8.0, "start", "black", &present[1..].iter().map(key).collect::<String>());
        let (top, length) = (self.y + LINE / 2.0, rows.len() as f64 * LINE);
        for tick in TICKS {
            let stroke = if tick == 1.0 { "#57606a" } else { "#e4e7ea" };
            self.shapes
                .push(format!("<path d='M{} {top}v{length}' stroke='{stroke}'/>", x_of(tick)));
        }
        rows.iter().for_each(|figures| self.row(present, figures));
    }

    fn row(&mut self, present: &[Contender], figures: &Figures) {
        self.y += LINE;
        self.text(20.0, "start", "black", figures.row.description);
        // Clathra comes first among them, and is drawn on top.
        let others = present.iter().enumerate().skip(1).rev();
        for (index, &contender) in others.filter(|&(index, _)| !figures.has_failed(index)) {
            let Summary { least, median, most } = figures.ratio(index);
            let ([left, middle, right], y) = ([least, median, most].map(x_of), self.y);
            let colour = colour(contender);
            self.shapes.push(format!(
                "<path d='M{left} {y}H{right}' stroke='{colour}' stroke-width='2'/>\
                 <circle cx='{middle}' cy='{y}' r='4.5' fill='{colour}'/>"
            ));
            if contender == Contender::Clathra {
                self.text(AXIS[0] - 15.0, "end", colour, &rounded(median));
            }
        }
    }

    fn text(&mut self, x: f64, anchor: &str, fill: &str, text: &str) {
        let y = self.y + 4.5;
        self.shapes.push(format!(
            "<text x='{x}' y='{y}' text-anchor='{anchor}' fill='{fill}'>{text}</text>"
        ));
    }
}

fn x_of(ratio: f64) -> f64 {
    let share = (ratio / SCALE[0]).ln() / (SCALE[1] / SCALE[0]).ln();
    (AXIS[0] + share.clamp(0.0, 1.04) * (AXIS[1] - AXIS[0])).round()
}

fn colour(contender: Contender) -> &'static str {
    match contender {
        Contender::Clathra => "#0b62d6",
        Contender::NoNamespaces => "#7fb2f0",
        Contender::Vault => "#1a7f37",
        Contender::Bundle => "#8250df",
        Contender::Gvisor | Contender::Wasmer => "#d1700b",
        _ => "#8c959f",
    }
}
