//! What the programs have learnt of a flow's path.

use std::time::Duration;

use libbpf_rs::{MapCore, MapFlags};

use super::intf::{self, bytes_of, from_bytes};
use super::{Flow, FlowTable};

impl FlowTable {
    /// The least round trip that its busier direction has lately had.
    pub fn base_rtt(&self, flow: &Flow) -> Option<Duration> {
        let entry = self.flows.lookup(bytes_of(&flow.key), MapFlags::ANY).ok()??;
        let streams = from_bytes::<intf::flow>(&entry)?.streams;
        let nanos = streams.iter().max_by_key(|stream| stream.bytes)?.flight.base_rtt_ns;
        (nanos > 0).then(|| Duration::from_nanos(nanos.into()))
    }
}
