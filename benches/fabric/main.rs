//! What viplane makes of a fabric, case by case, each figure beside its target.
//! Prints JSON on stdout and a table on stderr. Start it with scripts/bench.

mod cases;
mod rig;
#[path = "../../tests/workloads/mod.rs"]
mod workloads;

use anyhow::Result;
use clap::{Parser, ValueEnum};
use serde::{Deserialize, Serialize};

use cases::Case;
use rig::Rig;

#[derive(Parser)]
struct Args {
    /// native: this kernel. guest: Linux 6.12 in QEMU, counting instructions
    #[arg(long, value_delimiter = ',', default_value = "native,guest", value_parser = ["native", "guest"])]
    lab: Vec<String>,
    /// [default: all]
    #[arg(long, value_delimiter = ',')]
    case: Vec<Case>,
    #[arg(long, value_delimiter = ',', default_value = "cubic,bbr")]
    congestion: Vec<String>,
    /// How often each case is run
    #[arg(long, default_value_t = 3)]
    runs: usize,
    #[arg(long, hide = true)]
    inside_guest: bool,
    /// Cargo passes this to every benchmark
    #[arg(long, hide = true)]
    bench: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Label {
    lab: String,
    congestion: String,
    figure: String,
}

#[derive(Serialize)]
struct Row {
    #[serde(flatten)]
    label: Label,
    /// One for each run, in rising order.
    values: Vec<f64>,
}

fn main() -> Result<()> {
    let args = Args::parse();
    if args.inside_guest {
        return run_lab(&args, "guest", |figure| println!("{}", serde_json::json!(figure)));
    }

    let mut rows: Vec<Row> = Vec::new();
    let mut keep = |(label, value): (Label, f64)| {
        eprintln!("{:7}{:6}{}: {value:.3}", label.lab, label.congestion, label.figure);
        match rows.iter_mut().find(|row| row.label == label) {
            Some(row) => row.values.insert(row.values.partition_point(|&v| v < value), value),
            None => rows.push(Row { label, values: vec![value] }),
        }
    };
    for lab in &args.lab {
        match lab.as_str() {
            "guest" => workloads::guest::rerun(&mut keep)?,
            _ => run_lab(&args, lab, &mut keep)?,
        }
    }

    println!("{}", serde_json::json!({ "v": 1, "rows": rows }));
    eprintln!("\n{:83}{:>9}{:>9}{:>9}", "", "median", "least", "most");
    for Row { label: Label { lab, congestion, figure }, values } in &rows {
        let [median, least, most] = [values.len() / 2, 0, values.len() - 1].map(|at| values[at]);
        eprintln!("{lab:7}{congestion:6}{figure:70}{median:9.3}{least:9.3}{most:9.3}");
    }
    Ok(())
}

fn run_lab(args: &Args, lab: &str, mut done: impl FnMut((Label, f64))) -> Result<()> {
    let in_guest = lab == "guest";
    let cases = if args.case.is_empty() { Case::value_variants() } else { &args.case };
    for congestion in std::iter::repeat_n(&args.congestion, args.runs).flatten() {
        for case in cases.iter().filter(|case| in_guest || !case.needs_guest()) {
            let rig = || Rig::new(in_guest, congestion.clone().leak());
            for (figure, value) in case.run(rig)? {
                done((Label { lab: lab.into(), congestion: congestion.clone(), figure }, value));
            }
        }
    }
    Ok(())
}
