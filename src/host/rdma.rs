//! RDMA ports, from sysfs. Their traffic passes neither XDP nor TC, unless the device is software.

use std::fs;
use std::path::{Path, PathBuf};

#[derive(Clone, Debug, PartialEq)]
pub struct RdmaPort {
    /// Such as `mlx5_0/1`.
    pub name: String,
    pub is_active: bool,
    /// The network device that shares the port.
    pub iface: Option<String>,
    /// Soft-RoCE or Soft-iWARP.
    pub is_software: bool,
    pub is_infiniband: bool,
    /// Where its counters are.
    pub folder: PathBuf,
    /// The folder of its PCI function.
    pub function: Option<PathBuf>,
    /// The function's network devices on this port. IPoIB has one for each partition.
    pub neighbours: Vec<String>,
    /// If the function is a virtual one, the network device of the physical one.
    pub physical_iface: Option<String>,
    driver: Option<String>,
}

fn entries(folder: &Path) -> Vec<String> {
    let all = fs::read_dir(folder).into_iter().flatten().flatten();
    let mut names: Vec<String> =
        all.filter_map(|entry| entry.file_name().into_string().ok()).collect();
    // Port 2 before port 10, and a device before those that are named after it.
    names.sort_by(|one, other| (one.len(), one).cmp(&(other.len(), other)));
    names
}

fn read(file: &Path) -> Option<String> {
    fs::read_to_string(file).ok().map(|text| text.trim().to_owned())
}

/// A device may have any name, and rdma-ndd rewrites its description, so each sign can be missing.
fn is_software(top: &Path) -> bool {
    top.join("parent").is_file()
        || top.canonicalize().is_ok_and(|real| {
            real.parent().is_some_and(|class| class.ends_with("devices/virtual/infiniband"))
        })
        || read(&top.join("node_desc"))
            .is_some_and(|text| text == "rxe" || text.starts_with("Software iWARP"))
}

impl RdmaPort {
    pub fn all() -> Vec<Self> {
        Self::under(Path::new("/sys"))
    }

    pub fn under(sysfs: &Path) -> Vec<Self> {
        let class = sysfs.join("class/infiniband");
        let ports = |device: String| {
            let top = class.join(&device);
            let numbers = entries(&top.join("ports"));
            let is_alone = numbers.len() == 1;
            numbers.into_iter().map(move |number| Self::open(&top, &device, &number, is_alone))
        };
        entries(&class).into_iter().flat_map(ports).collect()
    }

    fn open(top: &Path, device: &str, number: &str, is_alone: bool) -> Self {
        let (folder, function) = (top.join("ports").join(number), top.join("device"));
        let is_on_port = |iface: &String| {
            let from_zero = read(&function.join("net").join(iface).join("dev_port"));
            let from_zero = from_zero.and_then(|text| text.parse::<u16>().ok()).unwrap_or(0);
            is_alone || number.parse() == Ok(u32::from(from_zero) + 1)
        };
        let neighbours: Vec<String> =
            entries(&function.join("net")).into_iter().filter(is_on_port).collect();
        // RoCE names it for each address. InfiniBand has only its neighbour on the card.
        let named = read(&folder.join("gid_attrs/ndevs/0")).filter(|name| !name.is_empty());
        // A function that was given to a container goes by the name that it has in there.
        let is_given_away = function.join("physfn").exists() && neighbours.is_empty();
        let driver = fs::read_link(function.join("driver")).ok();
        Self {
            name: format!("{device}/{number}"),
            is_active: read(&folder.join("state")).is_some_and(|state| state.contains("ACTIVE")),
            iface: named.filter(|_| !is_given_away).or_else(|| neighbours.first().cloned()),
            is_software: is_software(top),
            is_infiniband: read(&folder.join("link_layer")).as_deref() == Some("InfiniBand"),
            physical_iface: entries(&function.join("physfn/net")).into_iter().next(),
            driver: driver.and_then(|link| Some(link.file_name()?.to_str()?.to_owned())),
            function: function.canonicalize().ok(),
            folder,
            neighbours,
        }
    }

    /// Such as "mlx5". udev may have renamed the device, but not its driver.
    pub fn is_of_family(&self, family: &str) -> bool {
        self.driver.as_ref().unwrap_or(&self.name).starts_with(family)
    }
}
