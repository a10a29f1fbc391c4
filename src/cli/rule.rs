use anyhow::Result;

use super::{Query, RunDirArg, print, tell};
use crate::daemon::socket::{self, Lifetime, Request};
use crate::policy::Rule;
use crate::report::RuleList;

#[derive(clap::Subcommand)]
pub enum Args {
    /// Add a rule ahead of all others, until the daemon stops, and print its name
    Add {
        #[command(flatten)]
        rule: Box<Rule>,
        /// Remove it again after this long, such as 10m
        #[arg(long, value_name = "TIME")]
        lifetime: Option<Lifetime>,
        #[command(flatten)]
        place: RunDirArg,
    },
    /// Remove a rule that was added
    Remove {
        name: String,
        #[command(flatten)]
        place: RunDirArg,
    },
    /// Show the rules, in the order in which they are tried
    List(Query),
}

impl Args {
    pub fn run(self) -> Result<()> {
        match self {
            Self::Add { rule, lifetime, place } => {
                let answer = socket::ask(&place.run_dir, &Request::RuleAdd { rule, lifetime })?;
                print(format_args!("{}\n", answer["name"].as_str().unwrap_or_default()))
            }
            Self::Remove { name, place } => {
                let answer =
                    socket::ask(&place.run_dir, &Request::RuleRemove { name: name.clone() })?;
                if answer["removed"] == false {
                    tell(format_args!("there is no rule named {name:?}"));
                }
                Ok(())
            }
            Self::List(query) => query.show::<RuleList>(&Request::RuleList),
        }
    }
}
