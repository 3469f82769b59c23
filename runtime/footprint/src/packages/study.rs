//! API importance and weighted completeness.
//!
//! Only packages with programs are weighed: the others would count as supported by any kernel at all.

use std::collections::{BTreeMap, BTreeSet};

use super::{Package, Popularity};
use crate::Api;

/// How many of the most needed sets of calls are tried for each gain.
const CANDIDATES: usize = 1000;

/// The numbers of system calls that the kernel lacks.
type Calls = BTreeSet<u32>;

pub struct Study<'a> {
    /// The packages that have programs.
    members: Vec<Member<'a>>,
    is_weighted: bool,
}

struct Member<'a> {
    name: &'a str,
    weight: f64,
    apis: &'a BTreeSet<Api>,
    /// What its own programs lack.
    own: Calls,
    /// The same, with what all that it depends on lacks.
    needed: Calls,
}

pub struct Use {
    pub api: Api,
    /// With weights, the probability that an installation has a package that uses it. With none, the
    /// fraction of packages that do.
    pub importance: f64,
    pub packages: usize,
}

/// What would come of adding some calls to the kernel, after those of earlier gains.
pub struct Gain {
    pub calls: Vec<Api>,
    pub completeness: f64,
    /// As [`Study::own_completeness`].
    pub own_completeness: f64,
}

impl<'a> Study<'a> {
    /// `footprints` has the APIs of each package's programs, if it has any.
    pub fn new(
        packages: &'a [Package],
        footprints: &'a [Option<BTreeSet<Api>>],
        popularity: Option<&Popularity>,
    ) -> Self {
        let lacking = |api: &Api| match api {
            Api::Syscall(number) if api.support().is_none() => Some(*number),
            _ => None,
        };
        let own: Vec<Calls> =
            footprints.iter().map(|it| it.iter().flatten().filter_map(lacking).collect()).collect();
        let needed = with_dependencies(packages, own.clone());
        let rows = packages.iter().zip(footprints).zip(own.into_iter().zip(needed));
        let members = rows.filter_map(|((Package { name, .. }, apis), (own, needed))| {
            let weight = popularity.map_or(1.0, |popularity| popularity.of(name));
            Some(Member { name, weight, apis: apis.as_ref()?, own, needed })
        });
        Self { members: members.collect(), is_weighted: popularity.is_some() }
    }

    /// The name of each package that has programs, and the calls that those lack.
    pub fn members(&self) -> impl ExactSizeIterator<Item = (&str, Vec<Api>)> {
        self.members.iter().map(|member| (member.name, apis(&member.own)))
    }

    pub fn total_weight(&self) -> f64 {
        self.members.iter().map(|member| member.weight).sum()
    }

    /// The share, by weight, of packages that lack no call, and depend on none that does.
    pub fn completeness(&self) -> f64 {
        self.share(|member| member.needed.is_empty())
    }

    /// As [`completeness`](Self::completeness), with dependencies left out.
    pub fn own_completeness(&self) -> f64 {
        self.share(|member| member.own.is_empty())
    }

    /// Every API that is used, the most important first.
    pub fn uses(&self) -> Vec<Use> {
        let mut users = BTreeMap::<&Api, (usize, f64)>::new();
        for member in &self.members {
            for api in member.apis {
                let (count, chance_of_none) = users.entry(api).or_insert((0, 1.0));
                *count += 1;
                *chance_of_none *= 1.0 - member.weight;
            }
        }
        let to_use = |(api, (packages, chance_of_none)): (&Api, (usize, f64))| {
            let fraction = packages as f64 / self.members.len() as f64;
            let importance = if self.is_weighted { 1.0 - chance_of_none } else { fraction };
            Use { api: api.clone(), importance, packages }
        };
        let mut uses: Vec<_> = users.into_iter().map(to_use).collect();
        uses.sort_by(|a, b| {
            b.importance.total_cmp(&a.importance).then(b.packages.cmp(&a.packages))
        });
        uses
    }

    /// A way to full completeness. Each step adds all that some package needs, and is the one that
    /// gains most for each call.
    pub fn gains(&self) -> impl Iterator<Item = Gain> {
        let mut added = Calls::new();
        std::iter::from_fn(move || {
            let calls = self.best_addition(&added)?;
            added.extend(&calls);
            Some(Gain {
                calls: apis(&calls),
                completeness: self.share(|member| member.needed.is_subset(&added)),
                own_completeness: self.share(|member| member.own.is_subset(&added)),
            })
        })
    }

    fn best_addition(&self, added: &Calls) -> Option<Calls> {
        let mut waiting = BTreeMap::<Calls, f64>::new();
        for member in self.members.iter().filter(|it| it.weight > 0.0) {
            *waiting.entry(&member.needed - added).or_default() += member.weight;
        }
        waiting.remove(&Calls::new());
        let mut candidates: Vec<_> = waiting.iter().collect();
        candidates.sort_by(|a, b| b.1.total_cmp(a.1));
        let rated = candidates.into_iter().take(CANDIDATES).map(|(calls, _)| {
            let served = waiting.iter().filter(|(needed, _)| needed.is_subset(calls));
            (served.map(|(_, weight)| weight).sum::<f64>() / calls.len() as f64, calls)
        });
        rated.max_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, calls)| calls.clone())
    }

    fn share(&self, counts: impl Fn(&Member) -> bool) -> f64 {
        let counted = self.members.iter().filter(|member| counts(member));
        counted.fold(0.0, |sum, member| sum + member.weight) / self.total_weight()
    }
}

/// Passes what each package lacks on to all that depend on it, round any cycle too.
fn with_dependencies(packages: &[Package], mut needed: Vec<Calls>) -> Vec<Calls> {
    let mut dependents = vec![Vec::new(); packages.len()];
    for (index, package) in packages.iter().enumerate() {
        package.dependencies.iter().for_each(|&dependency| dependents[dependency].push(index));
    }
    let mut pending: Vec<_> = needed
        .iter()
        .enumerate()
        .flat_map(|(index, calls)| calls.iter().map(move |&it| (index, it)))
        .collect();
    while let Some((index, call)) = pending.pop() {
        let newly = dependents[index].iter().filter(|&&dependent| needed[dependent].insert(call));
        pending.extend(newly.map(|&dependent| (dependent, call)));
    }
    needed
}

fn apis(calls: &Calls) -> Vec<Api> {
    calls.iter().copied().map(Api::Syscall).collect()
}

#[cfg(test)]
mod tests {
    use libos_base::abi::nr;

    use super::*;

    /// `c` needs `b` through a package with no programs, and `b` needs `c`.
    fn system() -> (Vec<Package>, Vec<Option<BTreeSet<Api>>>) {
        let rows: [(_, &[_], &[_]); 5] = [
            ("a", &[], &[nr::read]),
            ("b", &[2], &[nr::read, nr::tuxcall]),
            ("c", &[3], &[nr::write]),
            ("data", &[1], &[]),
            ("e", &[], &[nr::vserver, nr::uselib]),
        ];
        let row = |(name, dependencies, calls): (&str, &[usize], &[u32])| {
            let package = Package {
                name: name.into(),
                dependencies: dependencies.into(),
                ..Package::default()
            };
            (
                package,
                (!calls.is_empty()).then(|| calls.iter().copied().map(Api::Syscall).collect()),
            )
        };
        rows.into_iter().map(row).unzip()
    }

    #[test]
    fn a_package_is_no_better_served_than_its_dependencies() {
        let (packages, footprints) = system();
        let study = Study::new(&packages, &footprints, None);
        assert_eq!((study.completeness(), study.own_completeness()), (0.25, 0.5));
    }

    #[test]
    fn the_first_gain_is_the_largest_for_each_call() {
        let (packages, footprints) = system();
        let study = Study::new(&packages, &footprints, None);
        let gains: Vec<_> =
            study.gains().map(|gain| (gain.calls.len(), gain.completeness)).collect();
        assert_eq!(gains, [(1, 0.75), (2, 1.0)]);
    }

    #[test]
    fn importance_is_the_chance_that_some_user_is_installed() {
        let (packages, footprints) = system();
        let popularity = Popularity::parse("1 c 8\n2 a 4\n3 b 4").unwrap();
        let of_read = |popularity| {
            let uses = Study::new(&packages, &footprints, popularity).uses();
            uses.iter().find(|it| it.api == Api::Syscall(nr::read)).unwrap().importance
        };
        assert_eq!((of_read(Some(&popularity)), of_read(None)), (0.75, 0.5));
    }
}
