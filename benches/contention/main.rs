//! A collective against bulk traffic, with viplane beside its alternatives in one run.
//! Prints JSON on stdout and a table on stderr. Start it with scripts/bench.

#[path = "../by_hand.rs"]
mod by_hand;
mod control;
mod job;
mod results;
mod trial;
#[path = "../../tests/workloads/mod.rs"]
mod workloads;

use anyhow::Result;
use clap::Parser;
use viplane::lab::Scenario;

use control::Control;
use job::Work;
use results::Row;
use trial::{Cell, Lab, Trial};

#[derive(Parser)]
struct Args {
    /// native: this kernel, with PyTorch. guest: Linux 6.12 in QEMU, counting instructions
    #[arg(long, value_delimiter = ',', default_value = "native,guest")]
    lab: Vec<Lab>,
    #[arg(long, value_delimiter = ',', default_value = "egress,ingress,squeeze,neighbour")]
    scenario: Vec<Scenario>,
    #[arg(long, value_delimiter = ',', default_value = "plain")]
    work: Vec<Work>,
    /// Only PyTorch can have more than two
    #[arg(long, value_delimiter = ',', default_value = "2")]
    ranks: Vec<usize>,
    #[arg(
        long,
        value_delimiter = ',',
        default_value = "idle,none,htb-by-hand,fixed-edt,cake,viplane"
    )]
    control: Vec<Control>,
    #[arg(long, value_delimiter = ',', default_value = "cubic,bbr")]
    congestion: Vec<String>,
    /// Fresh jobs for each cell; a cell reports their median
    #[arg(long, default_value_t = 3)]
    jobs: u64,
    /// How often a job is run at most, while a hypervisor steals over 1% of the CPU time
    #[arg(long, default_value_t = 3)]
    tries: u32,
    /// Seconds measured in each job, after the warm-up
    #[arg(long, default_value_t = 5.0)]
    seconds: f64,
    /// How much the compute time varies, as a share [default: none natively, 0.05 in the guest]
    #[arg(long)]
    jitter: Option<f64>,
    /// A line for the [tuning] table of viplane's config
    #[arg(long)]
    tuning: Vec<String>,
    /// Print the daemon's events on stderr
    #[arg(long)]
    events: bool,
    #[arg(long, hide = true)]
    inside_guest: bool,
    /// Cargo passes this to every benchmark
    #[arg(long, hide = true)]
    bench: bool,
}

fn main() -> Result<()> {
    let args = Args::parse();
    if args.inside_guest {
        return run_lab(&args, Lab::Guest, |trial| println!("{}", serde_json::json!(trial)));
    }

    let mut trials = Vec::new();
    let mut keep = |trial: Trial| {
        eprintln!("{trial}");
        trials.push(trial);
    };
    for &lab in &args.lab {
        match lab {
            Lab::Native => run_lab(&args, lab, &mut keep)?,
            Lab::Guest => workloads::guest::rerun(&mut keep)?,
        }
    }
    let rows = Row::summarise(&trials);
    println!("{}", serde_json::json!({ "v": 1, "rows": rows, "trials": trials }));
    eprint!("\n{}", results::table(&rows));
    Ok(())
}

/// The controls take turns, so that a slow spell of the machine falls on all of them.
fn run_lab(args: &Args, lab: Lab, mut done: impl FnMut(Trial)) -> Result<()> {
    let mut cells = Vec::new();
    for &work in &args.work {
        let pytorch = lab == Lab::Native && work == Work::Plain;
        for &ranks in args.ranks.iter().filter(|&&ranks| ranks == 2 || pytorch) {
            for &scenario in &args.scenario {
                for congestion in &args.congestion {
                    let congestion = congestion.clone();
                    let cell =
                        Cell { lab, work, ranks, scenario, congestion, control: Control::None };
                    for &control in args.control.iter().filter(|c| c.suits(lab, scenario)) {
                        if !cells.contains(&cell.under(control)) {
                            cells.push(cell.under(control));
                        }
                    }
                }
            }
        }
    }
    for job in 0..args.jobs {
        for cell in &cells {
            done(trial::run_undisturbed(args, cell, job)?);
        }
    }
    Ok(())
}
