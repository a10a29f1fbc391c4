//! RDMA ports, from sysfs. Their traffic passes neither XDP nor TC, unless the device is software.

use std::fs;
use std::path::Path;

const CLASS: &str = "/sys/class/infiniband";

#[derive(Clone, Debug, PartialEq)]
pub struct RdmaPort {
    /// Such as `mlx5_0/1`.
    pub name: String,
    pub is_active: bool,
    /// The network device that shares the port.
    pub iface: Option<String>,
}

fn entries(folder: &Path) -> Vec<String> {
    let all = fs::read_dir(folder).into_iter().flatten().flatten();
    let mut names: Vec<String> =
        all.filter_map(|entry| entry.file_name().into_string().ok()).collect();
    names.sort();
    names
}

fn read(file: &Path) -> Option<String> {
    fs::read_to_string(file).ok().map(|text| text.trim().to_owned())
}

impl RdmaPort {
    pub fn all() -> Vec<Self> {
        let ports = |device: String| {
            let numbers = entries(&Path::new(CLASS).join(&device).join("ports"));
            numbers.into_iter().map(move |number| Self::open(&device, &number))
        };
        entries(Path::new(CLASS)).into_iter().flat_map(ports).collect()
    }

    fn open(device: &str, number: &str) -> Self {
        let top = Path::new(CLASS).join(device);
        let folder = top.join("ports").join(number);
        // RoCE names it for each address. InfiniBand has only its neighbour on the card.
        let on_card = || entries(&top.join("device/net")).into_iter().next();
        Self {
            name: format!("{device}/{number}"),
            is_active: read(&folder.join("state")).is_some_and(|state| state.contains("ACTIVE")),
            iface: read(&folder.join("gid_attrs/ndevs/0")).or_else(on_card),
        }
    }
}
