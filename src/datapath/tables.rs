//! The maps that all devices share.

use std::fs;
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;

use anyhow::{Context, Result};
use libbpf_rs::MapHandle;

use super::intf::limit;
use super::intf::skeleton::{DatapathSkel, OpenDatapathSkel};
use super::mapped::MappedArray;
use super::ruleset::Rulesets;
use super::{FlowEvents, FlowTable, OffSwitch, RuleMaps, off_switch, sys};

macro_rules! tables {
    ($($map:ident),*) => {
        pub struct Tables {
            $($map: MapHandle,)*
            /// The program that writes into a flow.
            answer: OwnedFd,
        }

        impl Tables {
            pub(super) fn of(loaded: &DatapathSkel<'_>) -> Result<Self> {
                let answer = loaded.progs.viplane_answer.as_fd().try_clone_to_owned()?;
                Ok(Self { $($map: MapHandle::try_from(&loaded.maps.$map)?,)* answer })
            }

            pub(super) fn share_with(&self, open: &mut OpenDatapathSkel<'_>) -> Result<()> {
                $(open.maps.$map.reuse_fd(self.$map.as_fd())?;)*
                Ok(())
            }
        }
    };
}

tables!(
    flows,
    off_switch,
    shared,
    rule_peers,
    rule_ports,
    rulesets,
    name_states,
    server_names,
    flow_events
);

/// Of the maps that outlive a run.
fn pin_names() -> [String; 3] {
    let version = limit::MAP_LAYOUT_VERSION.0;
    [format!("flows-v{version}"), format!("names-v{version}"), off_switch::PIN.into()]
}

impl Tables {
    /// Takes over what an earlier run pinned in the folder, where that has our layout.
    pub(super) fn adopt(open: &mut OpenDatapathSkel<'_>, pins: &Path) -> Result<()> {
        let maps = &mut open.maps;
        for (map, name) in [&mut maps.flows, &mut maps.server_names, &mut maps.off_switch]
            .into_iter()
            .zip(pin_names())
        {
            if let Ok(pinned) = sys::open_pin(&pins.join(name)) {
                map.reuse_fd(pinned.as_fd())?;
            }
        }
        Ok(())
    }

    /// Each device's folder has them, so that any one of the devices may go.
    pub(super) fn pin_in(&self, pins: &Path) -> Result<()> {
        let pin = || {
            for (map, name) in
                [&self.flows, &self.server_names, &self.off_switch].into_iter().zip(pin_names())
            {
                let draft = pins.join("draft");
                let _ = fs::remove_file(&draft);
                sys::pin(map.as_fd(), &draft)?;
                fs::rename(draft, pins.join(name))?;
            }
            // Those of another layout would keep their memory for good.
            for pin in fs::read_dir(pins)?.flatten().filter(|pin| pin.path().is_file()) {
                if !pin_names().iter().any(|name| pin.file_name() == **name) {
                    fs::remove_file(pin.path())?;
                }
            }
            std::io::Result::Ok(())
        };
        pin().with_context(|| format!("cannot pin the tables in {}", pins.display()))
    }

    pub fn flows(&self) -> Result<FlowTable> {
        Ok(FlowTable {
            flows: MapHandle::try_from(&self.flows)?,
            server_names: MapHandle::try_from(&self.server_names)?,
            shared: MappedArray::new(&self.shared)?,
            answer: self.answer.try_clone()?,
        })
    }

    pub fn events(&self) -> Result<FlowEvents> {
        FlowEvents::new(&self.flow_events)
    }

    pub fn off_switch(&self) -> Result<OffSwitch> {
        MappedArray::new(&self.off_switch).map(OffSwitch)
    }

    /// There must be only one of these: it knows which entries it has written.
    pub fn rules(&self) -> Result<RuleMaps> {
        let peers = MapHandle::try_from(&self.rule_peers)?;
        let ports = MapHandle::try_from(&self.rule_ports)?;
        let rulesets = Rulesets {
            rulesets: MappedArray::new(&self.rulesets)?,
            names: MappedArray::new(&self.name_states)?,
        };
        Ok(RuleMaps::new(peers, ports, rulesets, MappedArray::new(&self.shared)?))
    }
}
