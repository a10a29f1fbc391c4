//! Some settings with new values. In a fleet, each node keeps the others as it has them.

use crate::policy::Tunables;
use crate::tune::Knob;

/// The model has no marks and no lane that drops, and does not see the neighbours that steering
/// protects. So the other settings are not searched, and steering is only ever turned on.
pub const SEARCHED: [Knob; 7] = [
    Knob::QueueTarget,
    Knob::BurstQuiet,
    Knob::MaxHold,
    Knob::Headroom,
    Knob::IdleCost,
    Knob::Tick,
    Knob::Forecast,
];

#[derive(Clone, Debug, Default)]
pub struct Proposal {
    pub knobs: Vec<Knob>,
    pub values: Tunables,
}

impl Proposal {
    /// There is a position for each of `SEARCHED`.
    pub fn at(positions: &[f64]) -> Self {
        let place = |values, (knob, &position): (Knob, _)| knob.placed(values, position);
        let open = Tunables { steer_windows: true, ..Tunables::default() };
        let mut values = SEARCHED.into_iter().zip(positions).fold(open, place);
        // A recording does not show the silences within a burst, at which a lower value would end it.
        values.burst_quiet = values.burst_quiet.max(open.burst_quiet);
        Self { knobs: SEARCHED.into_iter().chain([Knob::SteerWindows]).collect(), values }
    }

    pub fn over(&self, old: &Tunables) -> Tunables {
        self.knobs.iter().fold(*old, |tunables, knob| knob.copied(tunables, &self.values))
    }

    pub fn without(&self, knob: Knob) -> Self {
        let knobs = self.knobs.iter().copied().filter(|&other| other != knob).collect();
        Self { knobs, values: self.values }
    }

    pub fn with_default(&self, knob: Knob) -> Self {
        Self { values: knob.copied(self.values, &Tunables::default()), ..self.clone() }
    }
}
