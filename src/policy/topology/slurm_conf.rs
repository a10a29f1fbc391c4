//! Slurm's topology.conf: a tree of switches, or blocks, or rings.

use std::path::Path;

use super::blocks::BlockSizes;
use super::draft::{Draft, Place};
use super::files::Reader;
use super::hostlist::quoted;
use super::slurm_lines::{included, lines, pairs};
use crate::policy::ConfigError;

const MAX_INCLUDE_DEPTH: usize = 8;

/// The keys that start a line, each with its kind of topology and the keys that may follow it.
const LINES: [(&str, &str, &[&str]); 4] = [
    ("SwitchName", "switches", &["Nodes", "Switches", "LinkSpeed"]),
    ("BlockName", "blocks", &["Nodes"]),
    ("BlockSizes", "blocks", &[]),
    ("RingName", "rings", &["Nodes"]),
];

struct Conf<'a> {
    draft: &'a mut Draft,
    reader: &'a mut Reader,
    kind: Option<&'static str>,
    /// Or rings, in the file's order.
    blocks: Vec<usize>,
    sizes: Option<BlockSizes>,
}

pub fn read(
    draft: &mut Draft,
    reader: &mut Reader,
    start: &Place,
    text: &str,
) -> Result<(), ConfigError> {
    let mut conf = Conf { draft, reader, kind: None, blocks: Vec::new(), sizes: None };
    conf.read_file(&start.file, text, 0)?;
    conf.sizes.unwrap_or_default().stack(conf.draft, &conf.blocks, start)
}

impl Conf<'_> {
    fn read_file(&mut self, file: &Path, text: &str, depth: usize) -> Result<(), ConfigError> {
        let mut place = Place { file: file.into(), line: 0 };
        for (number, line) in lines(text) {
            place.line = number;
            match included(&line) {
                Some(name) => self.include(name, &place, depth + 1)?,
                None => self.read_line(&line, &place)?,
            }
        }
        Ok(())
    }

    fn include(&mut self, name: &str, place: &Place, depth: usize) -> Result<(), ConfigError> {
        let refuse = |problem| place.error(format!("Include {}: {problem}", quoted(name)));
        if depth > MAX_INCLUDE_DEPTH {
            return Err(refuse(format!(
                "files nest more than {MAX_INCLUDE_DEPTH} deep: does one include itself?"
            )));
        }
        if name.contains(char::is_control) {
            return Err(refuse("the name has a control character".into()));
        }
        let file = place.file.parent().unwrap_or(Path::new("")).join(name);
        let text = self.reader.read_regular(&file).map_err(refuse)?;
        self.read_file(&file, &text, depth)
    }

    fn read_line(&mut self, line: &str, place: &Place) -> Result<(), ConfigError> {
        let pairs = pairs(line).map_err(|problem| place.error(problem))?;
        let Some((&(first, name), rest)) = pairs.split_first() else { return Ok(()) };
        let found = LINES.into_iter().find(|(key, ..)| key.eq_ignore_ascii_case(first));
        let (first, kind, known) = found.ok_or_else(|| {
            let keys = LINES.map(|(key, ..)| key).join(", ");
            place
                .error(format!("a line cannot start with {}: use {keys} or Include", quoted(first)))
        })?;
        let earlier = *self.kind.get_or_insert(kind);
        if earlier != kind {
            return Err(place.error(format!("{first} in a file of {earlier}: keep to one kind")));
        }

        let mut values = [None; 3];
        for &(key, value) in rest {
            let index = known.iter().position(|known| known.eq_ignore_ascii_case(key));
            let index = index.ok_or_else(|| {
                let known = if known.is_empty() { "no other".into() } else { known.join(", ") };
                place.error(format!("unknown key {}: {first} takes {known}", quoted(key)))
            })?;
            if values[index].replace(value).is_some() {
                return Err(place.error(format!("{key} is given twice: join the two with a comma")));
            }
        }
        // LinkSpeed has no unit, so it says nothing of a rate.
        let [nodes, children, _] = values;

        if first == "BlockSizes" {
            return match self.sizes {
                Some(_) => Err(place.error("BlockSizes is given twice: keep one")),
                None => self.sizes.insert(BlockSizes::default()).extend(name, place),
            };
        }
        if name.contains(['=', ' ']) {
            return Err(
                place.error(format!("{} is more than a name: check the quotes", quoted(name)))
            );
        }
        let switch = self.draft.add_switch(name, place)?;
        if first != "SwitchName" {
            self.blocks.push(switch);
        }
        match (nodes, children) {
            (Some(_), Some(_)) => Err(place.error(format!(
                "{name:?} has both Nodes and Switches: give its nodes a leaf switch of their own"
            ))),
            (Some(nodes), None) => self.draft.add_nodes(switch, nodes, place),
            (None, Some(children)) => self.draft.add_children(switch, children, place),
            (None, None) => Ok(()),
        }
    }
}
