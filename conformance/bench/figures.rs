//! A row's rounds, and the lines of the table that they make.

use crate::contender::Contender;
use crate::rows::{Row, Table, Unit};
use crate::stage::{Result, Stage};

/// A table, as far as it has been measured.
pub struct Measured {
    pub table: &'static Table,
    pub present: Vec<Contender>,
    pub rows: Vec<Figures>,
}

pub struct Figures {
    pub row: &'static Row,
    /// For each contender that is present, its figure in each round; or none, for a peer that has failed.
    samples: Vec<Vec<f64>>,
}

pub struct Summary {
    pub least: f64,
    pub median: f64,
    pub most: f64,
}

impl Figures {
    /// Each round starts with another contender.
    pub fn measure(
        stage: &Stage,
        row: &'static Row,
        present: &[Contender],
        rounds: u16,
    ) -> Result<Self> {
        let mut samples = vec![Vec::new(); present.len()];
        for round in 0..rounds.into() {
            for (index, &contender) in
                present.iter().enumerate().cycle().skip(round).take(present.len())
            {
                if samples[index].len() < round {
                    continue;
                }
                match (row.measure)(stage, contender) {
                    Ok(figure) => samples[index].push(figure),
                    Err(error) if index > 0 && !contender.is_clathra() => {
                        eprintln!("note: {}: {contender}: {error}", row.name);
                        samples[index].clear();
                    }
                    Err(error) => return Err(format!("{contender}: {error}").into()),
                }
            }
        }
        Ok(Self { row, samples })
    }

    pub fn has_failed(&self, index: usize) -> bool {
        self.samples[index].is_empty()
    }

    /// The ratios of a contender's figures to those of the first, round by round.
    pub fn ratio(&self, index: usize) -> Summary {
        Summary::of(self.samples[index].iter().zip(&self.samples[0]).map(|(own, base)| own / base))
    }
}

impl Measured {
    pub fn heading(&self) -> String {
        let names = match self.table.unit {
            Unit::Lead => vec!["Baseline".into(), "Time, and lead".into()],
            _ => self.present.iter().map(Contender::to_string).collect(),
        };
        let heading = self.cells("Row", self.table.title, names.into_iter());
        let rule: String = heading.chars().map(|it| if it == '|' { it } else { '-' }).collect();
        format!("{heading}\n{rule}")
    }

    pub fn line(&self, figures: &Figures) -> String {
        let cell = |(index, samples): (usize, &Vec<f64>)| {
            if figures.has_failed(index) {
                return "fails".into();
            }
            let own = Summary::of(samples.iter().copied());
            match self.table.unit {
                Unit::Nanoseconds | Unit::Comparable | Unit::Lead if index == 0 => {
                    duration(own.median)
                }
                Unit::Nanoseconds | Unit::Comparable => figures.ratio(index).show(""),
                Unit::Kibibytes => own.show(" KiB"),
                Unit::Factor => own.show(""),
                Unit::Lead => {
                    let leads =
                        figures.samples[0].iter().zip(samples).map(|(base, own)| base / own);
                    format!("{}, {}", duration(own.median), Summary::of(leads).show("×"))
                }
            }
        };
        let Row { name, description, .. } = figures.row;
        self.cells(name, description, figures.samples.iter().enumerate().map(cell))
    }

    /// The line with each contender's geometric mean, over the rows that it has run.
    pub fn means(&self) -> String {
        let mean = |index| {
            let run = self.rows.iter().filter(|figures| !figures.has_failed(index));
            let logarithms: Vec<_> = run.map(|figures| figures.ratio(index).median.ln()).collect();
            rounded((logarithms.iter().sum::<f64>() / logarithms.len() as f64).exp())
        };
        self.cells("", "geometric mean", (0..self.present.len()).map(mean))
    }

    fn cells(&self, name: &str, text: &str, figures: impl Iterator<Item = String>) -> String {
        let descriptions = self.table.rows.iter().map(|row| row.description.len());
        let width = descriptions.fold(self.table.title.len(), usize::max);
        let figures: String = figures.map(|figure| format!(" {figure:20} |")).collect();
        format!("| {name:9} | {text:width$} |{figures}")
    }
}

impl Summary {
    pub fn of(samples: impl IntoIterator<Item = f64>) -> Self {
        let mut sorted: Vec<_> = samples.into_iter().collect();
        sorted.sort_by(f64::total_cmp);
        let last = sorted.len() - 1;
        let median = sorted[last / 2].midpoint(sorted[last.div_ceil(2)]);
        Self { least: sorted[0], median, most: sorted[last] }
    }

    fn show(&self, unit: &str) -> String {
        let [least, median, most] = [self.least, self.median, self.most].map(rounded);
        format!("{median}{unit} ({least}–{most})")
    }
}

pub fn rounded(figure: f64) -> String {
    match figure {
        ..0.05 => format!("{figure:.3}"),
        ..10.0 => format!("{figure:.2}"),
        _ => format!("{figure:.0}"),
    }
}

fn duration(nanoseconds: f64) -> String {
    match nanoseconds {
        ..10.0 => format!("{nanoseconds:.1} ns"),
        ..1e3 => format!("{nanoseconds:.0} ns"),
        ..1e6 => format!("{:.1} µs", nanoseconds / 1e3),
        _ => format!("{:.1} ms", nanoseconds / 1e6),
    }
}
