//! The results of Debian's popularity contest, in the format of its `by_inst` file.

use std::collections::HashMap;

/// How many installations have each package.
#[derive(Debug)]
pub struct Popularity {
    counts: HashMap<String, u64>,
    /// The file does not say, but some package is on every one.
    installations: u64,
}

impl Popularity {
    /// The error is the number of the first line that is not `RANK NAME COUNT...`.
    pub fn parse(text: &str) -> Result<Self, usize> {
        let mut counts = HashMap::new();
        // A rule comes before the totals.
        let lines =
            text.trim_start_matches('\u{feff}').lines().take_while(|it| !it.starts_with("---"));
        for (line, number) in lines.zip(1_usize..) {
            let mut fields = line.split_whitespace();
            let Some(rank) = fields.next().filter(|it| !it.starts_with('#')) else { continue };
            let (name, count) = (fields.next(), fields.next().and_then(|it| it.parse().ok()));
            let (name, count) = rank.parse::<u64>().ok().and(name.zip(count)).ok_or(number)?;
            counts.insert(name.to_owned(), count);
        }
        let installations = counts.values().copied().max().unwrap_or(0).max(1);
        Ok(Self { counts, installations })
    }

    /// The probability that an installation has `package`. It is 0 for one that is not listed.
    pub fn of(&self, package: &str) -> f64 {
        self.counts.get(package).map_or(0.0, |&count| count as f64 / self.installations as f64)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_total_is_not_a_package() {
        let text =
            "#rank name inst\r\n1 dpkg 200 9 (A B)\r\n\r\n2 ed 50 1\r\n-----\r\n3 Total 250\r\n";
        let popularity = Popularity::parse(text).unwrap();
        assert_eq!(["dpkg", "ed", "Total"].map(|name| popularity.of(name)), [1.0, 0.25, 0.0]);
    }

    #[test]
    fn a_line_of_another_format_is_named() {
        assert_eq!(Popularity::parse("# by_inst\n1 dpkg 2\n2 ed -1\n").unwrap_err(), 3);
    }
}
