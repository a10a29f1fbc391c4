use anyhow::Result;

use super::print;
use crate::report::schema::Subject;

#[derive(clap::Args)]
pub struct Args {
    /// [default: one object that holds them all, by name]
    #[arg(value_enum, ignore_case = true)]
    subject: Option<Subject>,
}

impl Args {
    pub fn run(self) -> Result<()> {
        let all = || {
            let subjects = <Subject as clap::ValueEnum>::value_variants().iter();
            subjects
                .map(|subject| (format!("{subject:?}").to_lowercase(), subject.schema().to_value()))
                .collect()
        };
        print(format_args!(
            "{:#}\n",
            self.subject.map_or_else(all, |subject| subject.schema().to_value())
        ))
    }
}
