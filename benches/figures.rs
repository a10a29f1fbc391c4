//! Runs a benchmark that is a list of cases, each of which gives named figures.
//! Prints JSON on stdout and a table on stderr.

use anyhow::Result;
use clap::{Parser, ValueEnum};
use serde::{Deserialize, Serialize};

use crate::workloads;

/// A figure's name ends with its target.
pub type Figures = Vec<(String, f64)>;

#[derive(Clone, Copy)]
pub struct Setting {
    pub in_guest: bool,
    pub congestion: &'static str,
}

pub trait Case: ValueEnum + Copy + Send + Sync + 'static {
    /// The congestion controls that make a difference to its figures.
    const CONGESTION: &str = "cubic";
    const RUNS: &str = "3";

    fn suits(self, in_guest: bool) -> bool;
    fn run(self, setting: Setting) -> Result<Figures>;
}

#[derive(Parser)]
struct Args<C: Case> {
    /// native: this kernel. guest: Linux 6.12 in QEMU, counting instructions
    #[arg(long, value_delimiter = ',', default_value = "native,guest", value_parser = ["native", "guest"])]
    lab: Vec<String>,
    /// [default: all]
    #[arg(long, value_enum, value_delimiter = ',')]
    case: Vec<C>,
    #[arg(long, value_delimiter = ',', default_value = C::CONGESTION)]
    congestion: Vec<String>,
    /// How often each case is run
    #[arg(long, default_value = C::RUNS)]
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

pub fn main<C: Case>() -> Result<()> {
    let args = Args::<C>::parse();
    if args.inside_guest {
        return args.run_lab("guest", |figure| println!("{}", serde_json::json!(figure)));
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
            "guest" if args.cases(true).next().is_some() => workloads::guest::rerun(&mut keep)?,
            _ => args.run_lab(lab, &mut keep)?,
        }
    }
    println!("{}", serde_json::json!({ "v": 1, "rows": rows }));
    eprintln!("\n{:93}{:>11}{:>11}{:>11}", "", "median", "least", "most");
    for Row { label: Label { lab, congestion, figure }, values } in &rows {
        let [median, least, most] = [values.len() / 2, 0, values.len() - 1].map(|at| values[at]);
        eprintln!("{lab:7}{congestion:6}{figure:80}{median:11.3}{least:11.3}{most:11.3}");
    }
    Ok(())
}

impl<C: Case> Args<C> {
    fn cases(&self, in_guest: bool) -> impl Iterator<Item = C> {
        let chosen = if self.case.is_empty() { C::value_variants() } else { &self.case };
        chosen.iter().copied().filter(move |case| case.suits(in_guest))
    }

    /// The cases take turns, so that a slow spell of the machine falls on all of them.
    fn run_lab(&self, lab: &str, mut done: impl FnMut((Label, f64))) -> Result<()> {
        let in_guest = lab == "guest";
        for congestion in std::iter::repeat_n(&self.congestion, self.runs).flatten() {
            let setting = Setting { in_guest, congestion: congestion.clone().leak() };
            for case in self.cases(in_guest) {
                for (figure, value) in case.run(setting)? {
                    done((
                        Label { lab: lab.into(), congestion: congestion.clone(), figure },
                        value,
                    ));
                }
            }
        }
        Ok(())
    }
}
