//! What `kubectl get nodes -o json` prints.

use std::collections::HashMap;

use serde::Deserialize;
use serde_json::value::RawValue;

use super::draft::{Draft, Place};
use super::labels::{self, Labels, Level};
use crate::policy::ConfigError;

/// The leaf of nodes that have no label for one, where others do.
const UNLABELLED: Level = ("", "(unlabelled)");

#[derive(Deserialize)]
struct List<'a> {
    /// Left as text at first, because that tells where each one starts.
    #[serde(borrow)]
    items: Vec<&'a RawValue>,
}

#[derive(Deserialize)]
struct Item {
    kind: Option<String>,
    metadata: Metadata,
    status: Option<Status>,
}

#[derive(Deserialize)]
struct Metadata {
    name: String,
    labels: Option<Labels>,
}

#[derive(Deserialize)]
struct Status {
    addresses: Option<Vec<Address>>,
}

#[derive(Deserialize)]
struct Address {
    /// Or a host name.
    address: String,
}

/// `start` is where the text begins.
fn parse<'a, T: Deserialize<'a>>(text: &'a str, start: &Place) -> Result<T, ConfigError> {
    serde_json::from_str(text).map_err(|error| {
        let message = error.to_string();
        let cause = message.rsplit_once(" at line ").map_or(&*message, |(cause, _)| cause);
        Place { line: start.line + error.line().saturating_sub(1), ..start.clone() }
            .error(format!("this is not what `kubectl get nodes -o json` prints: {cause}"))
    })
}

fn items(start: &Place, text: &str) -> Result<Vec<(Item, Place)>, ConfigError> {
    let (mut place, mut counted) = (Place { line: 1, ..start.clone() }, 0);
    let list: List = parse(text, &place)?;
    let read_item = |raw: &RawValue| {
        let offset = raw.get().as_ptr().addr() - text.as_ptr().addr();
        place.line += text[counted..offset].bytes().filter(|&byte| byte == b'\n').count();
        counted = offset;
        let item: Item = parse(raw.get(), &place)?;
        match item.kind.as_deref() {
            None | Some("Node") => Ok((item, place.clone())),
            Some(kind) => Err(place.error(format!("this is a {kind:?}: use `kubectl get nodes`"))),
        }
    };
    list.items.into_iter().map(read_item).collect()
}

pub fn read(draft: &mut Draft, start: &Place, text: &str) -> Result<(), ConfigError> {
    let (items, none) = (items(start, text)?, Labels::new());
    let all_labels =
        || items.iter().map(|(item, _)| item.metadata.labels.as_ref().unwrap_or(&none));
    let has_fabric = all_labels().any(|labels| !labels::fabric(labels).is_empty());
    if !items.is_empty()
        && !has_fabric
        && all_labels().all(|labels| labels::cloud(labels).is_empty())
    {
        return Err(start.error(
            "no node has a topology label: label them, or use [[topology.group]] in place of this file",
        ));
    }

    let mut tree = Tree::default();
    for ((item, place), labels) in items.iter().zip(all_labels()) {
        let (mut path, fabric) = (labels::cloud(labels), labels::fabric(labels));
        if fabric.is_empty() && (has_fabric || path.is_empty()) {
            path.push(UNLABELLED);
        }
        path.extend(fabric);
        let mut leaf = None;
        for level in path {
            leaf = Some(tree.switch(draft, leaf, level, place)?);
        }
        let addresses = item.status.iter().flat_map(|status| status.addresses.iter().flatten());
        let addresses = addresses.filter_map(|entry| entry.address.parse().ok()).collect();
        if let Some(leaf) = leaf {
            draft.add_node(leaf, item.metadata.name.clone(), Some(addresses), place)?;
        }
    }
    draft.join(&tree.tops, start)
}

/// A switch is known by its whole path, because each zone may have a rack "1".
#[derive(Default)]
struct Tree<'a> {
    switches: HashMap<(Option<usize>, Level<'a>), usize>,
    namesakes: HashMap<&'a str, usize>,
    tops: Vec<usize>,
}

impl<'a> Tree<'a> {
    fn switch(
        &mut self,
        draft: &mut Draft,
        parent: Option<usize>,
        level: Level<'a>,
        place: &Place,
    ) -> Result<usize, ConfigError> {
        if let Some(&switch) = self.switches.get(&(parent, level)) {
            return Ok(switch);
        }
        let (_, name) = level;
        let switch = match self.namesakes.entry(name).and_modify(|count| *count += 1).or_insert(1) {
            1 => draft.add_switch(name, place)?,
            count => draft.add_switch(&format!("{name}#{count}"), place)?,
        };
        match parent {
            Some(parent) => draft.link(parent, switch, place),
            None => self.tops.push(switch),
        }
        self.switches.insert((parent, level), switch);
        Ok(switch)
    }
}
