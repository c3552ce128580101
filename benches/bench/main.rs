//! `make bench`: see `docs/performance.md`.

#[path = "../../tests/support/mod.rs"]
mod support;

mod bodies;
mod commands;
mod dearest;
mod distance;
mod floods;
mod instructions;
mod journal;
mod memory;
mod nginx;
mod pages;
mod round;
mod setups;
mod speed;
mod start;
mod waiting;

use std::cell::LazyCell;
use std::path::PathBuf;

use clap::Parser;

#[derive(Clone, Copy, clap::ValueEnum)]
enum Part {
    /// Each set-up against plain Envoy, in interleaved rounds
    Speed,
    /// The instructions that a request costs Envoy and Redis
    Instructions,
    /// What the module adds to Envoy's start
    Start,
    /// What a flood does to other callers
    Floods,
    /// What requests that wait cost Redis and other callers
    Waiting,
    /// A Redis that is far away
    Distance,
    /// The requests that take longest to classify
    Dearest,
    /// Large requests, metered streams, and uploads that never end
    Bodies,
    /// The command's time and memory at a million keys
    Commands,
    /// How many keys the admin API makes in a second
    Serve,
    /// How long the console's and the portal's pages take, among 100,000 tenants
    Pages,
    /// An entry's bytes, and the time to read the journal, at a thousand entries and a million
    Journal,
    /// Envoy's memory over 5,000,000 requests, and over a body of 100 MB
    Memory,
}

#[derive(Parser)]
#[command(name = "make bench BENCH=")]
pub struct Options {
    #[arg(
        long,
        value_delimiter = ',',
        default_value = "speed,start,floods,waiting,distance,dearest,bodies,commands,serve,pages,journal"
    )]
    parts: Vec<Part>,
    #[arg(long, default_value_t = 9, value_parser = clap::value_parser!(u16).range(1..=100))]
    rounds: u16,
    /// The length of one round
    #[arg(long, default_value_t = 2, value_parser = clap::value_parser!(u64).range(1..=60))]
    seconds: u64,
    /// Only the set-ups with one of these in their names, and plain Envoy
    #[arg(long, value_delimiter = ',')]
    only: Vec<String>,
    /// Also measure the rate-limit service at this address, through Envoy's ratelimit filter
    #[arg(long, value_name = "IP:PORT")]
    service: Option<std::net::SocketAddr>,
    /// Also measure each set-up with this other build of the module
    #[arg(long, value_name = "FILE")]
    baseline: Option<PathBuf>,
    /// Whose instructions to count
    #[arg(long, value_delimiter = ',', default_value = "envoy,redis")]
    count: Vec<instructions::Server>,
    /// Fail if Envoy's instructions are over 4 % more than docs/performance.md records
    #[arg(long)]
    check: bool,
    /// Keep callgrind's profiles in this folder
    #[arg(long, value_name = "FOLDER", conflicts_with = "baseline")]
    profiles: Option<PathBuf>,
    /// The same as --parts memory
    #[arg(long)]
    memory: bool,
    /// A hundredth of the keys and requests, to check that the benchmark runs
    #[arg(long)]
    small: bool,
    /// Measure the pages with the unoptimised command, and hold them to no bound
    #[arg(long)]
    unoptimised: bool,
    /// Passed by cargo
    #[arg(long, hide = true)]
    bench: bool,
}

impl Options {
    fn wants(&self, name: &str) -> bool {
        self.only.is_empty() || self.only.iter().any(|part| name.contains(part))
    }

    fn scaled(&self, count: u64) -> u64 {
        if self.small { count / 100 } else { count }
    }
}

fn main() {
    let options = Options::parse();
    let upstream = LazyCell::new(nginx::Nginx::start);
    for part in if options.memory {
        &[Part::Memory]
    } else {
        options.parts.as_slice()
    } {
        match part {
            Part::Speed => speed::run(&options, upstream.port),
            Part::Instructions => instructions::run(&options),
            Part::Start => start::run(&options, upstream.port),
            Part::Floods => floods::run(&options, upstream.port),
            Part::Waiting => waiting::run(&options, upstream.port),
            Part::Distance => distance::run(&options, upstream.port),
            Part::Dearest => dearest::run(&options, upstream.port),
            Part::Bodies => bodies::run(&options),
            Part::Commands => commands::run(&options),
            Part::Serve => commands::run_serve(&options),
            Part::Journal => journal::run(&options),
            Part::Pages => pages::run(&options),
            Part::Memory => memory::run(&options, upstream.port),
        }
        println!();
    }
}

/// The figure that this share of them does not exceed.
fn quantile(figures: impl Iterator<Item = f64>, share: f64) -> f64 {
    let mut figures: Vec<_> = figures.collect();
    figures.sort_by(f64::total_cmp);
    figures[((figures.len() - 1) as f64 * share).round() as usize]
}
