//! What the operator asks to have tried, and the candidates that it comes to on this node.

use std::fmt;
use std::str::FromStr;

use anyhow::{Result, anyhow, bail};
use serde_json::{Map, Value};

use super::Candidate;
use crate::policy::Tunables;
use crate::report::write_table;
use crate::tune::Knob;
use crate::tune::kernel::{ALLOWED, Allowed, Setting, Shaped};
use crate::tune::review::Scope;

const ALL_KNOBS: &str = "tuning";
/// Of a knob's range, to either side: a factor of two to four, and enough to flip a switch.
const STRIDE: f64 = 0.3;

/// `NAME` or `NAME=VALUE,…`. With no values, they are chosen.
#[derive(Clone, Debug)]
pub enum Wish {
    AllKnobs,
    /// Each value is in a `Tunables` of its own.
    Knob(Knob, Vec<Tunables>),
    Kernel(String, Vec<u64>),
}

impl FromStr for Wish {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let (name, values) = text.rsplit_once('=').map_or((text, None), |(a, b)| (a, Some(b)));
        let name = name.trim();
        let values = values.into_iter().flat_map(|values| values.split(',')).map(str::trim);
        let key = name.strip_prefix("tuning.").unwrap_or(name);
        if let Some(knob) = Knob::ALL.into_iter().find(|knob| knob.key() == key) {
            let tunables = |value| {
                let change = Map::from_iter([(key.into(), typed(value))]);
                Tunables::default().with(change).map_err(|problem| anyhow!(problem))
            };
            return Ok(Self::Knob(knob, values.map(tunables).collect::<Result<_>>()?));
        }
        if let Some(allowed) = Allowed::named(name) {
            let numbers = values.map(|value| allowed.number(value)).collect::<Result<_>>()?;
            return Ok(Self::Kernel(name.into(), numbers));
        }
        if text == ALL_KNOBS {
            return Ok(Self::AllKnobs);
        }
        let hint = nearest(name).map(|near| format!("did you mean {near}? ")).unwrap_or_default();
        bail!(
            "{name:?} is not a setting that may be tried: {hint}`viplane tune --list` has them all"
        )
    }
}

fn typed(value: &str) -> Value {
    let number = |_| value.parse::<f64>().map(Value::from);
    value.parse::<bool>().map(Value::from).or_else(number).unwrap_or_else(|_| value.into())
}

fn nearest(name: &str) -> Option<&'static str> {
    let stands_for =
        |one: &&Allowed| one.twin() == Some(name) || one.name.ends_with(&format!(".{name}"));
    let all = Knob::ALL.map(Knob::key).into_iter().chain(ALLOWED.iter().map(|one| one.name));
    let distance = |known: &&str| strsim::damerau_levenshtein(&name.to_lowercase(), known);
    let similar = all.min_by_key(distance).filter(|known| distance(known) <= 2);
    ALLOWED.iter().find(stands_for).map(|one| one.name).or(similar)
}

/// None is there twice, and none is what the node has already.
pub fn candidates(
    wishes: &[Wish],
    now: &Tunables,
    shaped: &Shaped,
) -> Result<(Vec<Candidate>, Vec<Setting>)> {
    let (mut all, mut settings) = (Vec::new(), Vec::<Setting>::new());
    for wish in if wishes.is_empty() { &[Wish::AllKnobs] } else { wishes } {
        match wish {
            Wish::AllKnobs => {
                all.extend(Knob::ALL.iter().flat_map(|&knob| of_knob(knob, now, &[])))
            }
            Wish::Knob(knob, values) => all.extend(of_knob(*knob, now, values)),
            Wish::Kernel(name, numbers) => {
                let setting = Setting::find(name, shaped)?;
                all.extend(of_kernel(&setting, numbers)?);
                settings.retain(|other| other.name != *name);
                settings.push(setting);
            }
        }
    }
    let mut distinct = Vec::new();
    for candidate in all {
        if candidate.new != candidate.old && !distinct.contains(&candidate) {
            distinct.push(candidate);
        }
    }
    Ok((distinct, settings))
}

fn of_knob(knob: Knob, now: &Tunables, values: &[Tunables]) -> Vec<Candidate> {
    let beside = |stride| knob.placed(*now, knob.position(now) + stride);
    let chosen = [beside(-STRIDE), beside(STRIDE), Tunables::default()];
    let candidate = |new| Candidate {
        scope: Scope::Tuning,
        setting: knob.key().into(),
        old: knob.value(now),
        new: knob.value(new),
    };
    if values.is_empty() { &chosen } else { values }.iter().map(candidate).collect()
}

fn of_kernel(setting: &Setting, numbers: &[u64]) -> Result<Vec<Candidate>> {
    let scope = if setting.allowed.is_sysctl() { Scope::Sysctl } else { Scope::Other };
    let (old, range) = (setting.value()?, setting.allowed.safe_range());
    let candidate = |&number| {
        let new = setting.value_with(number)?;
        Ok(Candidate { scope, setting: setting.name.clone(), old: old.clone(), new })
    };
    let numbers = if numbers.is_empty() { setting.allowed.tries } else { numbers };
    numbers.iter().filter(|number| range.contains(number)).map(candidate).collect()
}

/// What `--list` prints.
pub struct Catalogue;

impl fmt::Display for Catalogue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "The controller's, each by its name or all as `{ALL_KNOBS}`:")?;
        writeln!(f, "{}\n", Knob::ALL.map(Knob::key).join(" "))?;
        writeln!(f, "The kernel's, each only if it is named:")?;
        let row = |one: &Allowed| {
            let (least, most) = one.safe_range().into_inner();
            let lasts = if one.is_sysctl() { "yes" } else { "no" };
            [one.usage(), format!("{least} to {most}"), lasts.into(), one.meaning.into()]
        };
        write_table(f, ["setting", "range", "sysctl.d", "meaning"], ALLOWED.iter().map(row))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn tried(wishes: &[&str], now: Tunables) -> Vec<String> {
        let wishes: Vec<Wish> = wishes.iter().map(|wish| wish.parse().unwrap()).collect();
        let (all, settings) = candidates(&wishes, &now, &Shaped::default()).unwrap();
        assert!(settings.is_empty() && all.iter().all(|one| one.scope == Scope::Tuning));
        all.iter().map(Candidate::to_string).collect()
    }

    #[test]
    fn candidates_are_distinct_and_no_kernel_setting_comes_unasked() {
        let now = Tunables {
            idle_cost: 0.3,
            tick: std::time::Duration::from_millis(2),
            ..Default::default()
        };
        assert_eq!(
            tried(&["idle_cost=.1, 0.3,1", "tuning.idle_cost = 1", "tick=2ms,1500us"], now),
            ["idle_cost = 0.1", "idle_cost = 1.0", "tick = 1500us"]
        );
        let all = tried(&[], now);
        assert!(Knob::ALL.iter().all(|knob| all.iter().any(|one| one.starts_with(knob.key()))));
        let poor = Tunables { headroom: 0.5, ..now };
        let back = format!("headroom = {}", now.headroom);
        assert!(tried(&["headroom"], poor).contains(&back));
    }

    #[test]
    fn a_bad_wish_names_its_cause() {
        for (wish, expected) in [
            ("kernel.panic", "\"kernel.panic\" is not a setting that may be tried: `viplane"),
            ("idel_cost", "did you mean idle_cost?"),
            ("tcp_wmem", "did you mean net.ipv4.tcp_wmem?"),
            ("vm.dirty_ratio=5", "did you mean vm.dirty_bytes?"),
            ("tick=1h", "tick is 3600s, but must be from 500µs to 20ms"),
            ("tick=2", "a duration such as"),
            ("headroom=nan", "headroom: invalid type"),
            ("ecn=", "expected a boolean"),
            ("net.ipv4.tcp_slow_start_after_idle=0,2", "from 0 to 1, not \"2\""),
        ] {
            let error = wish.parse::<Wish>().unwrap_err().to_string();
            assert!(error.contains(expected), "{wish}: {error}");
        }
    }
}
