//! A topology while it is read, with the line that each part came from.

use std::collections::HashMap;
use std::fmt::{self, Display};
use std::net::IpAddr;
use std::path::Path;
use std::rc::Rc;

use ipnet::IpNet;

use super::hostlist::{self, MAX_NAME_BYTES, MAX_NAMES, quoted};
use super::{Node, Switch, Topology};
use crate::policy::ConfigError;

/// The switch that joins what a file leaves side by side, though all of it is connected.
const TOP: &str = "(top)";

#[derive(Clone)]
pub struct Place {
    pub file: Rc<Path>,
    pub line: usize,
}

impl Place {
    pub fn error(&self, problem: impl Display) -> ConfigError {
        ConfigError::new(&self.file, Some(self.line), problem)
    }
}

impl Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.file.display(), self.line)
    }
}

#[derive(Default)]
pub struct Draft {
    topology: Topology,
    switch_places: Vec<Place>,
    switch_by_name: HashMap<String, usize>,
    node_places: HashMap<String, (usize, Place)>,
    prefix_places: HashMap<IpNet, Place>,
    /// Parents with the names of their children, which may come later in the file.
    awaited: Vec<(usize, Vec<String>, Place)>,
    links: HashMap<(usize, usize), Place>,
    names_expanded: usize,
}

fn check_name(name: &str, place: &Place) -> Result<(), ConfigError> {
    let problem = match name.len() {
        0 => "is empty".into(),
        length if length > MAX_NAME_BYTES => format!("is longer than {MAX_NAME_BYTES} bytes"),
        _ if name.contains(char::is_control) => "has a control character".into(),
        _ => return Ok(()),
    };
    Err(place.error(format!("the name {} {problem}", quoted(name))))
}

impl Draft {
    pub fn has_members(&self) -> bool {
        !(self.node_places.is_empty() && self.prefix_places.is_empty())
    }

    pub fn find(&self, name: &str) -> Option<usize> {
        self.switch_by_name.get(name).copied()
    }

    pub fn name(&self, switch: usize) -> &str {
        &self.topology.switches[switch].name
    }

    pub fn add_switch(&mut self, name: &str, place: &Place) -> Result<usize, ConfigError> {
        check_name(name, place)?;
        if let Some(first) = self.find(name) {
            let first = &self.switch_places[first];
            return Err(place.error(format!("{name:?} is already defined at {first}: rename one")));
        }
        let switch = self.topology.switches.len();
        self.topology.switches.push(Switch { name: name.into(), ..Switch::default() });
        self.switch_places.push(place.clone());
        self.switch_by_name.insert(name.into(), switch);
        Ok(switch)
    }

    pub fn add_node(
        &mut self,
        switch: usize,
        name: String,
        addresses: Option<Vec<IpAddr>>,
        place: &Place,
    ) -> Result<(), ConfigError> {
        check_name(&name, place)?;
        if let Some((under, first)) = self.node_places.insert(name.clone(), (switch, place.clone()))
        {
            let under = self.name(under);
            return Err(place.error(format!(
                "the node {name:?} is already under {under:?} at {first}: list each node once"
            )));
        }
        self.topology.switches[switch].nodes.push(self.topology.nodes.len());
        self.topology.nodes.push(Node { name, switch, addresses });
        Ok(())
    }

    pub fn add_nodes(
        &mut self,
        switch: usize,
        list: &str,
        place: &Place,
    ) -> Result<(), ConfigError> {
        self.expand(list, place)?.into_iter().try_for_each(|name| {
            let literal = name.parse().ok().map(|address| vec![address]);
            self.add_node(switch, name, literal, place)
        })
    }

    pub fn add_prefix(
        &mut self,
        switch: usize,
        net: IpNet,
        place: &Place,
    ) -> Result<(), ConfigError> {
        if let Some(first) = self.prefix_places.insert(net, place.clone()) {
            return Err(
                place.error(format!("{net} is already in the group at {first}: list it once"))
            );
        }
        self.topology.switches[switch].prefixes.push(net);
        Ok(())
    }

    pub fn add_children(
        &mut self,
        parent: usize,
        list: &str,
        place: &Place,
    ) -> Result<(), ConfigError> {
        let names = self.expand(list, place)?;
        self.awaited.push((parent, names, place.clone()));
        Ok(())
    }

    pub fn link(&mut self, parent: usize, child: usize, place: &Place) {
        if self.links.insert((parent, child), place.clone()).is_none() {
            self.topology.switches[parent].children.push(child);
            self.topology.switches[child].parents.push(parent);
        }
    }

    /// Puts several switches under one.
    pub fn join(&mut self, tops: &[usize], place: &Place) -> Result<(), ConfigError> {
        if tops.len() > 1 {
            let top = self.add_switch(TOP, place)?;
            tops.iter().for_each(|&child| self.link(top, child, place));
        }
        Ok(())
    }

    fn expand(&mut self, list: &str, place: &Place) -> Result<Vec<String>, ConfigError> {
        let names = hostlist::expand(list, &mut (MAX_NAMES - self.names_expanded))
            .map_err(|problem| place.error(problem))?;
        self.names_expanded += names.len();
        Ok(names)
    }

    /// At the end of a file, so that it cannot lean on the config's groups.
    pub fn link_children(&mut self) -> Result<(), ConfigError> {
        for (parent, names, place) in std::mem::take(&mut self.awaited) {
            for name in names {
                let child = self.find(&name).ok_or_else(|| {
                    place.error(format!(
                        "{:?} lists the switch {name:?}, which is not defined: define it or take it out",
                        self.name(parent)
                    ))
                })?;
                self.link(parent, child, &place);
            }
        }
        Ok(())
    }

    pub fn finish(self) -> Result<Topology, ConfigError> {
        let Some(cycle) = find_cycle(&self.topology.switches) else { return Ok(self.topology) };
        // The link that was written last is the likeliest slip.
        let links = (0..cycle.len()).map(|at| (cycle[at], cycle[(at + 1) % cycle.len()]));
        let last = links.max_by_key(|link| self.links[link].line).unwrap_or_default();
        let (parent, child) = (self.name(last.0), self.name(last.1));
        Err(self.links[&last].error(match cycle.len() {
            1 => format!("{child:?} is under itself, which makes a cycle: take that link out"),
            length => format!(
                "{child:?} is both under and above {parent:?}, in a cycle of {length}: list each link once, from the top down"
            ),
        }))
    }
}

/// Switches of which each is a parent of the next, and the last of the first.
fn find_cycle(switches: &[Switch]) -> Option<Vec<usize>> {
    // Peels switches off from the bottom. Each one that is left has a child that is left.
    let mut children_left: Vec<usize> = switches.iter().map(|at| at.children.len()).collect();
    let mut bare: Vec<usize> = (0..switches.len()).filter(|&at| children_left[at] == 0).collect();
    while let Some(switch) = bare.pop() {
        for &parent in &switches[switch].parents {
            children_left[parent] -= 1;
            if children_left[parent] == 0 {
                bare.push(parent);
            }
        }
    }
    let is_left = |&switch: &usize| children_left[switch] > 0;
    let mut switch = (0..switches.len()).find(is_left)?;
    let (mut walk, mut step_of) = (Vec::new(), HashMap::new());
    loop {
        if let Some(start) = step_of.insert(switch, walk.len()) {
            return Some(walk.split_off(start));
        }
        walk.push(switch);
        switch = switches[switch].children.iter().copied().find(is_left)?;
    }
}
