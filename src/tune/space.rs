//! The controller's settings as a space to search: each is a position from 0 to 1.

use std::time::Duration;

use crate::policy::Tunables;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Knob {
    QueueTarget,
    QueueLimit,
    BurstQuiet,
    MaxHold,
    Headroom,
    IdleCost,
    Tick,
    Forecast,
    Ecn,
    SteerWindows,
}

enum Field<'a> {
    Time(&'a mut Duration),
    Number(&'a mut f64),
    Switch(&'a mut bool),
}

impl Knob {
    pub const ALL: [Self; 10] = [
        Self::QueueTarget,
        Self::QueueLimit,
        Self::BurstQuiet,
        Self::MaxHold,
        Self::Headroom,
        Self::IdleCost,
        Self::Tick,
        Self::Forecast,
        Self::Ecn,
        Self::SteerWindows,
    ];

    /// In the config's `[tuning]` table.
    pub fn key(self) -> &'static str {
        match self {
            Self::QueueTarget => "queue_target",
            Self::QueueLimit => "queue_limit",
            Self::BurstQuiet => "burst_quiet",
            Self::MaxHold => "max_hold",
            Self::Headroom => "headroom",
            Self::IdleCost => "idle_cost",
            Self::Tick => "tick",
            Self::Forecast => "forecast",
            Self::Ecn => "ecn",
            Self::SteerWindows => "steer_windows",
        }
    }

    fn field(self, tunables: &mut Tunables) -> Field<'_> {
        match self {
            Self::QueueTarget => Field::Time(&mut tunables.queue_target),
            Self::QueueLimit => Field::Time(&mut tunables.queue_limit),
            Self::BurstQuiet => Field::Time(&mut tunables.burst_quiet),
            Self::MaxHold => Field::Time(&mut tunables.max_hold),
            Self::Headroom => Field::Number(&mut tunables.headroom),
            Self::IdleCost => Field::Number(&mut tunables.idle_cost),
            Self::Tick => Field::Time(&mut tunables.tick),
            Self::Forecast => Field::Switch(&mut tunables.forecast),
            Self::Ecn => Field::Switch(&mut tunables.ecn),
            Self::SteerWindows => Field::Switch(&mut tunables.steer_windows),
        }
    }

    /// What is searched, on a logarithmic scale. Times are in seconds. The config allows more.
    fn range(self) -> (f64, f64) {
        match self {
            Self::QueueTarget => (100e-6, 5e-3),
            Self::QueueLimit => (20e-3, 500e-3),
            Self::BurstQuiet => (500e-6, 20e-3),
            Self::MaxHold => (5e-3, 150e-3),
            Self::Headroom => (0.002, 0.2),
            Self::IdleCost => (0.03, 3.0),
            Self::Tick => (1e-3, 10e-3),
            Self::Forecast | Self::Ecn | Self::SteerWindows => (0.0, 1.0),
        }
    }

    /// A value outside of the range is at its nearer end.
    pub fn position(self, tunables: &Tunables) -> f64 {
        let (least, most) = self.range();
        let value = match self.field(&mut { *tunables }) {
            Field::Time(time) => time.as_secs_f64(),
            Field::Number(number) => *number,
            Field::Switch(is_on) => return if *is_on { 0.75 } else { 0.25 },
        };
        (value.clamp(least, most) / least).ln() / (most / least).ln()
    }

    /// To two digits, which is more than any measurement can tell.
    pub fn placed(self, mut tunables: Tunables, position: f64) -> Tunables {
        let (least, most) = self.range();
        let value = || two_digits(least * (most / least).powf(position.clamp(0.0, 1.0)));
        match self.field(&mut tunables) {
            Field::Time(time) => *time = Duration::from_micros((value() * 1e6).round() as u64),
            Field::Number(number) => *number = value(),
            Field::Switch(is_on) => *is_on = position >= 0.5,
        }
        tunables
    }

    /// `tunables`, with this one setting as it is in `other`.
    pub fn copied(self, mut tunables: Tunables, other: &Tunables) -> Tunables {
        match (self.field(&mut tunables), self.field(&mut { *other })) {
            (Field::Time(to), Field::Time(from)) => *to = *from,
            (Field::Number(to), Field::Number(from)) => *to = *from,
            (Field::Switch(to), Field::Switch(from)) => *to = *from,
            _ => unreachable!("a setting has one type"),
        }
        tunables
    }

    /// As TOML, so a time is in quotes.
    pub fn value(self, tunables: &Tunables) -> String {
        match self.field(&mut { *tunables }) {
            Field::Time(time) => format!("\"{}\"", time_in_one_unit(*time)),
            Field::Number(number) => format!("{number:?}"),
            Field::Switch(is_on) => is_on.to_string(),
        }
    }
}

fn two_digits(value: f64) -> f64 {
    format!("{value:.1e}").parse().unwrap_or(value)
}

fn time_in_one_unit(time: Duration) -> String {
    match time.as_nanos() {
        nanos if nanos % 1_000_000 == 0 => format!("{}ms", time.as_millis()),
        nanos if nanos % 1_000 == 0 => format!("{}us", time.as_micros()),
        nanos => format!("{nanos}ns"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_position_is_a_setting_that_the_config_reads_back() {
        for knob in Knob::ALL {
            for position in [-1.0, 0.0, 0.13, 0.5, 0.77, 1.0, 2.0] {
                let placed = knob.placed(Tunables::default(), position);
                let line = format!("{} = {}", knob.key(), knob.value(&placed));
                assert_eq!(toml::from_str::<Tunables>(&line).unwrap(), placed, "{line}");
                assert_eq!(placed.check(), Ok(()));
                assert_eq!(knob.placed(Tunables::default(), knob.position(&placed)), placed);
                assert_eq!(knob.copied(Tunables::default(), &placed), placed);
            }
        }
    }

    #[test]
    fn every_setting_is_a_knob() {
        let table = toml::Table::try_from(Tunables::default()).unwrap();
        assert_eq!(table.len(), Knob::ALL.len());
    }
}
