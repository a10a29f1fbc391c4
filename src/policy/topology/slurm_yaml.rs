//! Slurm's topology.yaml: a list of named topologies, of which one is read.

use std::collections::HashSet;

use super::blocks::BlockSizes;
use super::draft::{Draft, Place};
use super::hostlist::quoted;
use super::yaml::{Document, Fields, Value};
use crate::policy::ConfigError;

const KINDS: [&str; 5] = ["tree", "block", "ring", "torus3d", "flat"];

pub fn read(
    draft: &mut Draft,
    start: &Place,
    text: &str,
    name: Option<&str>,
) -> Result<(), ConfigError> {
    let document = Document::parse(start, text)?;
    let topology = choose(&document, start, name)?;
    let place = topology.require("topology")?.place();
    let is_set = |value: &Value| !matches!(flag(*value), Ok(false));
    let kinds =
        KINDS.into_iter().filter_map(|kind| Some((kind, topology.get(kind).filter(is_set)?)));
    match kinds.collect::<Vec<_>>()[..] {
        [("tree", tree)] => read_tree(draft, tree),
        [("block", block)] => {
            let block = block.fields()?.refuse_typos(&["blocks", "block_sizes"])?;
            let mut sizes = BlockSizes::default();
            for size in each(&block, "block_sizes") {
                sizes.extend(size.text()?, &size.place())?;
            }
            let blocks = read_leaves(draft, block.require("blocks")?, &["block", "nodes"])?;
            sizes.stack(draft, &blocks, &place)
        }
        [("ring", ring)] => {
            let rings = read_leaves(draft, ring.fields()?.require("rings")?, &["ring", "nodes"])?;
            draft.join(&rings, &place)
        }
        [("torus3d", torus)] => {
            let keys = ["name", "nodes", "regions", "dims", "placements"];
            let toruses = read_leaves(draft, torus.fields()?.require("toruses")?, &keys)?;
            draft.join(&toruses, &place)
        }
        [_] => {
            Err(place.error("a flat topology names no nodes: pick another with name in [topology]"))
        }
        _ => Err(place.error(format!("a topology needs exactly one of {}", KINDS.join(", ")))),
    }
}

fn choose<'a>(
    document: &'a Document,
    start: &Place,
    wanted: Option<&str>,
) -> Result<Fields<'a>, ConfigError> {
    let keys = [&["topology", "cluster_default"], &KINDS[..]].concat();
    let (mut all, mut names) = (Vec::new(), HashSet::new());
    for root in document.roots()? {
        for item in root.list()? {
            let fields = item.fields()?.refuse_typos(&keys)?;
            let name = fields.require("topology")?.text()?;
            if !names.insert(name) {
                let problem =
                    format!("the topology {} is already defined: rename one", quoted(name));
                return Err(item.place().error(problem));
            }
            all.push((name, fields.get("cluster_default").map_or(Ok(false), flag)?, fields));
        }
    }
    if all.is_empty() {
        return Err(start.error("this lists no topology: is the file complete?"));
    }
    let index = match wanted {
        None => all.iter().position(|&(_, is_default, _)| is_default).unwrap_or(0),
        Some(wanted) => all.iter().position(|&(name, ..)| name == wanted).ok_or_else(|| {
            let names: Vec<_> = all.iter().take(10).map(|(name, ..)| quoted(name)).collect();
            start.error(format!("no topology is named {wanted:?}: there are {}", names.join(", ")))
        })?,
    };
    Ok(all.swap_remove(index).2)
}

fn flag(value: Value) -> Result<bool, ConfigError> {
    match value.text()?.to_lowercase().as_str() {
        "true" | "yes" | "on" | "1" => Ok(true),
        "false" | "no" | "off" | "0" => Ok(false),
        other => Err(value.place().error(format!("{} is not true or false", quoted(other)))),
    }
}

fn each<'a>(fields: &Fields<'a>, key: &str) -> Vec<Value<'a>> {
    fields.get(key).map(Value::one_or_more).unwrap_or_default()
}

fn add_nodes(draft: &mut Draft, switch: usize, fields: &Fields) -> Result<(), ConfigError> {
    let lists = each(fields, "nodes");
    lists.into_iter().try_for_each(|list| draft.add_nodes(switch, list.text()?, &list.place()))
}

fn read_tree(draft: &mut Draft, tree: Value) -> Result<(), ConfigError> {
    for item in tree.fields()?.require("switches")?.list()? {
        let fields =
            item.fields()?.refuse_others(&["switch", "children", "nodes", "link_speed"])?;
        let name = fields.require("switch")?.text()?;
        let switch = draft.add_switch(name, &item.place())?;
        if fields.get("nodes").is_some() && fields.get("children").is_some() {
            return Err(item.place().error(format!(
                "{name:?} has both nodes and children: give its nodes a leaf switch of their own"
            )));
        }
        add_nodes(draft, switch, &fields)?;
        for list in each(&fields, "children") {
            draft.add_children(switch, list.text()?, &list.place())?;
        }
    }
    Ok(())
}

/// Blocks, rings or toruses. The first of the `keys` holds the name.
fn read_leaves(draft: &mut Draft, list: Value, keys: &[&str]) -> Result<Vec<usize>, ConfigError> {
    let read_leaf = |item: Value| {
        let fields = item.fields()?.refuse_others(keys)?;
        let leaf = draft.add_switch(fields.require(keys[0])?.text()?, &item.place())?;
        add_nodes(draft, leaf, &fields)?;
        for region in each(&fields, "regions") {
            add_nodes(draft, leaf, &region.fields()?)?;
        }
        Ok(leaf)
    };
    list.list()?.into_iter().map(read_leaf).collect()
}
