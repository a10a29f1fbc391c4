//! The lanes' floors and ceilings.

use schemars::JsonSchema;
use serde::Deserialize;

use super::{Dscp, Lane, PerLane, Rate, RateSpec};

const DEFAULT_FLOOR: RateSpec = RateSpec::Share(0.05);

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct LaneSettings {
    pub floor: Option<RateSpec>,
    pub ceiling: Option<RateSpec>,
    /// Written into what the lane sends.
    pub dscp: Option<Dscp>,
}

/// A lane's settings on one link. The floor is never above the ceiling.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct LaneLimits {
    pub floor: Rate,
    pub ceiling: Option<Rate>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Lanes(pub PerLane<LaneSettings>);

impl Lanes {
    /// Shares mean nothing until the link's rate is known, and limit nothing until then.
    pub fn resolve(&self, link: Option<Rate>) -> PerLane<LaneLimits> {
        PerLane::from_fn(|lane| {
            let settings = self.0[lane];
            let ceiling = settings.ceiling.and_then(|c| c.resolve(link)).map(|c| c.max(Rate::MIN));
            let floor = settings.floor.or((lane != Lane::Vip).then_some(DEFAULT_FLOOR));
            let floor = floor.and_then(|floor| floor.resolve(link)).unwrap_or_default();
            LaneLimits { floor: ceiling.map_or(floor, |ceiling| floor.min(ceiling)), ceiling }
        })
    }

    /// Finds what cannot be granted, as far as that can be told without the link's rate.
    pub fn check(&self, link: Option<Rate>) -> Result<(), (Lane, String)> {
        let mut floors = Vec::new();
        let mut total = 0.0;
        for lane in Lane::ALL {
            let LaneSettings { floor, ceiling, .. } = self.0[lane];
            if ceiling.is_some_and(RateSpec::is_zero) {
                return Err((lane, format!("a ceiling of zero would cut the {lane} lane off")));
            }
            let Some(floor) = floor else { continue };
            if let Some(ceiling) = ceiling.filter(|&ceiling| exceeds(floor, ceiling, link)) {
                let problem =
                    format!("the {lane} floor ({floor}) is above its ceiling ({ceiling})");
                return Err((lane, problem));
            }

            floors.push(format!("{lane} {floor}"));
            total += match floor {
                RateSpec::Share(share) => share,
                RateSpec::Absolute(rate) => link.map_or(0.0, |link| rate.share_of(link)),
            };
            if total > 1.0 + 1e-9 {
                let link = link.map_or("the link".into(), |link| format!("the link's {link}"));
                let problem =
                    format!("the floors ({}) add up to more than {link}", floors.join(", "));
                return Err((lane, problem));
            }
        }
        Ok(())
    }
}

fn exceeds(a: RateSpec, b: RateSpec, link: Option<Rate>) -> bool {
    match (a, b) {
        (RateSpec::Share(a), RateSpec::Share(b)) => a > b,
        _ => a.resolve(link).zip(b.resolve(link)).is_some_and(|(a, b)| a > b),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn bulk(floor: Option<&str>, ceiling: &str) -> Lanes {
        let bulk = LaneSettings {
            floor: floor.map(|f| f.parse().unwrap()),
            ceiling: ceiling.parse().ok(),
            dscp: None,
        };
        Lanes(PerLane { bulk, ..Default::default() })
    }

    #[test]
    fn the_default_floor_gives_way_to_a_lower_ceiling() {
        let lanes = bulk(None, "10mbit");
        let link = Some(Rate::mbit(1000));
        assert_eq!(lanes.check(link), Ok(()));
        assert_eq!(lanes.resolve(link).bulk.floor, Rate::mbit(10));
        assert_eq!(lanes.resolve(link).standard.floor, Rate::mbit(50));
    }

    #[test]
    fn mixed_units_are_judged_once_the_link_is_known() {
        let lanes = bulk(Some("50%"), "100mbit");
        assert_eq!(lanes.check(None), Ok(()));
        assert_eq!(lanes.check(Some(Rate::mbit(200))), Ok(()));
        assert!(lanes.check(Some(Rate::mbit(1000))).unwrap_err().1.contains("above its ceiling"));
    }
}
