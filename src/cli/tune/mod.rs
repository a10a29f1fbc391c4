mod live;
mod model;

use std::path::PathBuf;

use anyhow::Result;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    model: model::Args,
    /// The folder for the result
    #[arg(short, long, value_name = "DIR")]
    output: Option<PathBuf>,
    /// The same seed makes the same choices
    #[arg(long, value_name = "N", default_value_t = 1)]
    seed: u64,
    /// The most trials to make. With --live, each is a pair of slots [default: 120 for recordings]
    #[arg(long, value_name = "N")]
    trials: Option<usize>,
    /// Print the result as one JSON object
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    live: live::Args,
}

impl Args {
    pub fn run(self) -> Result<()> {
        let Self { model, output, seed, trials, json, live } = self;
        let has_recordings = !model.recordings.is_empty();
        let shared = live::Shared { has_recordings, output: output.as_deref(), seed, trials, json };
        live.run(&shared, |output| model.run(&shared, output))
    }
}
