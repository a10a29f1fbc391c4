use std::collections::{BTreeMap, HashMap};
use std::fs;
use std::os::unix::fs::symlink;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use tempfile::TempDir;

use crate::rdma::{Meter, PortReport, RdmaSettings, StatisticsSource};

#[derive(Clone, Default)]
struct Cards(Arc<Mutex<HashMap<String, BTreeMap<String, u64>>>>);

impl StatisticsSource for Cards {
    fn names(&mut self, device: &str) -> Option<Vec<String>> {
        Some(self.0.lock().unwrap().get(device)?.keys().cloned().collect())
    }

    fn values(&mut self, device: &str) -> Option<Vec<u64>> {
        Some(self.0.lock().unwrap().get(device)?.values().copied().collect())
    }
}

pub struct Node {
    root: TempDir,
    cards: Cards,
    pub meter: Meter,
    pub settings: RdmaSettings,
}

/// From text such as "a=1 b=2".
fn pairs(text: &str) -> impl Iterator<Item = (&str, &str)> {
    text.split_whitespace().map(|pair| pair.split_once('=').unwrap())
}

impl Node {
    pub fn new() -> Self {
        let (root, cards) = (tempfile::tempdir().unwrap(), Cards::default());
        let meter = Meter::with_statistics(root.path(), cards.clone());
        Self { root, cards, meter, settings: RdmaSettings { protect: true, ..Default::default() } }
    }

    /// With mlx5_0/1 on eth0, and its counters at zero.
    pub fn with_mlx5() -> Self {
        let node = Self::new();
        node.function("pf0", "mlx5_core", &["eth0"]);
        node.roce("mlx5_0/1", "pf0", "eth0");
        node.words("mlx5_0/1", 0, 0);
        node
    }

    /// Makes the folders above it.
    pub fn path(&self, path: &str) -> PathBuf {
        let path = self.root.path().join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        path
    }

    pub fn write(&self, folder: &str, files: &str) {
        for (name, text) in pairs(files) {
            fs::write(self.path(&format!("{folder}/{name}")), format!("{text}\n")).unwrap();
        }
    }

    pub fn link(&self, from: &str, to: &str) {
        fs::create_dir_all(self.path(to)).unwrap();
        if !self.path(from).exists() {
            symlink(self.path(to), self.path(from)).unwrap();
        }
    }

    pub fn function(&self, name: &str, driver: &str, ifaces: &[&str]) {
        let top = format!("devices/{name}");
        self.link(&format!("{top}/driver"), &format!("bus/pci/drivers/{driver}"));
        for iface in ifaces {
            self.link(&format!("class/net/{iface}"), &format!("{top}/net/{iface}"));
            self.link(&format!("class/net/{iface}/device"), &top);
        }
    }

    pub fn port(&self, port: &str, function: &str, link_layer: &str) {
        let device = port.split('/').next().unwrap();
        self.link(&format!("class/infiniband/{device}/device"), &format!("devices/{function}"));
        fs::write(self.path(&format!("{}/state", folder(port))), "4: ACTIVE\n").unwrap();
        self.write(&folder(port), &format!("link_layer={link_layer}"));
    }

    pub fn roce(&self, port: &str, function: &str, iface: &str) {
        self.port(port, function, "Ethernet");
        self.write(&folder(port), &format!("gid_attrs/ndevs/0={iface}"));
    }

    pub fn bond(&self, bond: &str, members: &[&str]) {
        self.write(&format!("class/net/{bond}"), "bonding/mode=802.3ad");
        for member in members {
            let top = format!("class/net/{member}");
            self.link(&format!("class/net/{bond}/lower_{member}"), &top);
            self.link(&format!("{top}/master"), &format!("class/net/{bond}"));
            self.write(&top, "bonding_slave/state=active bonding_slave/mii_status=up");
        }
    }

    pub fn words(&self, port: &str, sent: impl ToString, received: impl ToString) {
        let (sent, received) = (sent.to_string(), received.to_string());
        let files = format!("port_xmit_data={sent} port_rcv_data={received}");
        self.write(&format!("{}/counters", folder(port)), &files);
    }

    pub fn hw_counters(&self, port: &str, files: &str) {
        self.write(&format!("{}/hw_counters", folder(port)), files);
    }

    pub fn ethtool(&self, device: &str, values: &str) {
        let values = pairs(values).map(|(name, value)| (name.into(), value.parse().unwrap()));
        self.cards.0.lock().unwrap().entry(device.into()).or_default().extend(values);
    }

    /// Out and in, for each device.
    pub fn loads<const N: usize>(&mut self, devices: [&str; N]) -> [(u64, u64); N] {
        let loads = self.meter.unseen_bytes(&devices.map(String::from), &self.settings);
        assert_eq!(loads.len(), N);
        devices.map(|device| (loads[device].egress, loads[device].ingress))
    }

    pub fn load(&mut self, device: &str) -> (u64, u64) {
        self.loads([device])[0]
    }

    #[track_caller]
    pub fn only_report(&mut self) -> PortReport {
        let [report] = self.meter.survey().try_into().unwrap();
        report
    }

    #[track_caller]
    pub fn assert_problem(&mut self, words: &str) {
        let problems = self.meter.problems();
        assert!(problems.len() == 1 && problems[0].contains(words), "{problems:?}");
    }
}

pub fn folder(port: &str) -> String {
    format!("class/infiniband/{}", port.replace('/', "/ports/"))
}
