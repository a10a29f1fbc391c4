//! What `ethtool -S` shows, by name.

use std::collections::HashMap;

use crate::host::Device;

/// Names and values come apart because a card has thousands, and the names seldom change.
pub trait StatisticsSource: Send {
    fn names(&mut self, device: &str) -> Option<Vec<String>>;
    fn values(&mut self, device: &str) -> Option<Vec<u64>>;
}

/// The kernel, in the calling thread's network namespace.
pub struct Ethtool;

impl StatisticsSource for Ethtool {
    fn names(&mut self, device: &str) -> Option<Vec<String>> {
        Device::statistic_names(device)
    }

    fn values(&mut self, device: &str) -> Option<Vec<u64>> {
        Device::statistic_values(device)
    }
}

#[derive(Default)]
struct Layout {
    count: usize,
    places: HashMap<String, usize>,
}

/// Asks each device once, until `expire`, so that values which are compared are of one moment.
pub struct Statistics {
    source: Box<dyn StatisticsSource>,
    layouts: HashMap<String, Layout>,
    values: HashMap<String, Vec<u64>>,
}

impl Statistics {
    pub fn new(source: Box<dyn StatisticsSource>) -> Self {
        Self { source, layouts: HashMap::new(), values: HashMap::new() }
    }

    pub fn expire(&mut self) {
        self.values.clear();
    }

    /// Names can change while their number stays, as when PFC moves to another priority.
    pub fn expire_names(&mut self) {
        self.layouts.clear();
        self.expire();
    }

    pub fn get(&mut self, device: &str, name: &str) -> Option<u64> {
        if !self.values.contains_key(device) {
            let values = self.fetch(device).unwrap_or_default();
            self.values.insert(device.into(), values);
        }
        let place = self.layouts.get(device)?.places.get(name)?;
        self.values[device].get(*place).copied().filter(|&value| value != u64::MAX)
    }

    /// Of those names that the device has, if it has any.
    pub fn sum(&mut self, device: &str, names: impl IntoIterator<Item = String>) -> Option<u64> {
        names.into_iter().filter_map(|name| self.get(device, &name)).reduce(u64::saturating_add)
    }

    fn fetch(&mut self, device: &str) -> Option<Vec<u64>> {
        let values = self.source.values(device)?;
        let layout = self.layouts.entry(device.into()).or_default();
        if layout.count != values.len() {
            let names = self.source.names(device)?;
            *layout = Layout { count: names.len(), places: names.into_iter().zip(0..).collect() };
        }
        (layout.count == values.len()).then_some(values)
    }
}
