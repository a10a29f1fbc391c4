//! Compiles the operator's signatures and the built-in ones. A stack is what they name: a collective
//! library or a storage protocol.

use serde::Deserialize;

use super::name_automaton::{self, NameState};
use super::signature::Pattern;
use super::{Lane, Protocol, Signature, fnv};

pub const MAX_STACKS: usize = 128;
pub const MAX_SIGNATURES: usize = 64;
pub const MAX_STACK_PORTS: usize = 32;
/// With fewer bytes that cannot be zero, a pattern would turn up in the middle of other streams.
const TELLING_BYTES: usize = 4;

/// It follows from the name, so that a flow keeps its stack over a reload and a restart.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct StackId(pub u32);

impl StackId {
    /// `enum stack`, from 1. The first three are leads, which put no flow in a lane.
    pub const NAMED_IN_KERNEL: [&str; 11] = [
        "tls",
        "http",
        "nccl-like",
        "gloo",
        "open-mpi",
        "ucx",
        "nccl",
        "roce",
        "job",
        "s3",
        "http-upload",
    ];
    const LEADS: u32 = 3;

    pub fn of(name: &str) -> Self {
        let place = Self::NAMED_IN_KERNEL.iter().position(|&known| known == name);
        Self(place.map_or(fnv(name) | 1 << 31, |index| index as u32 + 1))
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Stack {
    pub id: StackId,
    pub name: String,
    pub lane: Lane,
    pub is_built_in: bool,
}

#[derive(Clone, Debug, PartialEq, Hash)]
pub struct Opening {
    pub stack: StackId,
    pub protocol: Protocol,
    pub pattern: Pattern,
}

impl Opening {
    /// Whether it may be tried on a connection whose handshake was not seen.
    pub fn is_telling(&self) -> bool {
        self.pattern.iter().filter(|values| !values.contains(&0)).count() >= TELLING_BYTES
    }
}

/// In each list, the first that matches wins.
#[derive(Clone, Debug, PartialEq)]
pub struct StackTable {
    pub stacks: Vec<Stack>,
    pub openings: Vec<Opening>,
    pub ports: Vec<(u16, StackId)>,
    pub names: Vec<NameState>,
}

fn built_in() -> Vec<Signature> {
    #[derive(Deserialize)]
    struct Document {
        signature: Vec<Signature>,
    }
    let document: Document = toml::from_str(include_str!("stacks.toml")).expect("a test reads it");
    document.signature
}

impl Default for StackTable {
    fn default() -> Self {
        Self::compile(Vec::new()).expect("a test compiles the built-in signatures")
    }
}

impl StackTable {
    /// The operator's come first. An error names the one that is wrong or went past a limit.
    pub fn compile(own: Vec<Signature>) -> Result<Self, (usize, String)> {
        let built_in = built_in();
        let mut table =
            Self { stacks: Vec::new(), openings: Vec::new(), ports: Vec::new(), names: Vec::new() };
        let last = own.len().saturating_sub(1);
        for (index, signature) in own.iter().chain(&built_in).enumerate() {
            let is_built_in = built_in.iter().any(|known| known.name == signature.name);
            if index < own.len() {
                table.admit(signature, is_built_in).map_err(|problem| (index, problem))?;
            }
            table.add(signature, is_built_in).map_err(|problem| (index.min(last), problem))?;
        }

        let names = own.iter().chain(&built_in).flat_map(|signature| {
            signature.server_name.iter().map(|name| (name.0.as_str(), StackId::of(&signature.name)))
        });
        table.names = name_automaton::compile(names).map_err(|problem| (last, problem))?;
        Ok(table)
    }

    pub fn get(&self, id: StackId) -> Option<&Stack> {
        self.stacks.iter().find(|stack| stack.id == id)
    }

    fn admit(&self, signature: &Signature, is_built_in: bool) -> Result<(), String> {
        let (name, id) = (&signature.name, StackId::of(&signature.name));
        if name.is_empty() || id.0 <= StackId::LEADS {
            return Err(format!("a signature cannot be named {name:?}: choose another name"));
        }
        if signature.is_empty() && !is_built_in {
            return Err(format!("the signature {name:?} needs hex, text, server_name or port"));
        }
        match self.get(id).filter(|earlier| earlier.lane != signature.lane) {
            Some(earlier) => Err(format!("an earlier signature puts {name:?} in {}", earlier.lane)),
            None => Ok(()),
        }
    }

    fn add(&mut self, signature: &Signature, is_built_in: bool) -> Result<(), String> {
        let (&Signature { lane, protocol, .. }, stack) = (signature, StackId::of(&signature.name));
        if self.get(stack).is_none() {
            self.stacks.push(Stack { id: stack, name: signature.name.clone(), lane, is_built_in });
        }
        let patterns = signature.patterns()?.into_iter();
        self.openings.extend(patterns.map(|pattern| Opening { stack, protocol, pattern }));
        self.ports.extend(signature.port.iter().map(|port| (port.get(), stack)));

        for (what, count, most) in [
            ("names", self.stacks.len(), MAX_STACKS),
            ("hex and text patterns", self.openings.len(), MAX_SIGNATURES),
            ("ports", self.ports.len(), MAX_STACK_PORTS),
        ] {
            if count > most {
                return Err(format!(
                    "with the built-in ones, the signatures have more than {most} {what}"
                ));
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_kernel_finds_a_lane_for_every_stack_that_it_names() {
        let table = StackTable::default();
        for name in StackId::NAMED_IN_KERNEL {
            assert_eq!(table.get(StackId::of(name)).unwrap().name, name);
        }
        let used = [table.openings.len() + 32, table.ports.len() + 16, table.stacks.len() + 64];
        let room = [MAX_SIGNATURES, MAX_STACK_PORTS, MAX_STACKS];
        assert!(
            used.iter().zip(room).all(|(&used, room)| used <= room),
            "the manual promises more"
        );
    }
}
