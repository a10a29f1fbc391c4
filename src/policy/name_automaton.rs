//! Compiles server names with wildcards into one deterministic automaton, so that the kernel takes
//! one step for each byte of a name however many patterns there are. It reads names from their end,
//! where patterns have most in common and a foreign name soon fails.

use std::collections::HashMap;

use super::StackId;

pub const MAX_NAME_STATES: usize = 8192;
/// The last symbol stands for every other byte.
pub const NAME_SYMBOLS: usize = ALPHABET.len() + 1;
const ALPHABET: &[u8] = b"abcdefghijklmnopqrstuvwxyz0123456789-._";

/// State 0 matches nothing, and state 1 is the first.
#[derive(Clone, Debug, PartialEq)]
pub struct NameState {
    /// Of a name that ends here.
    pub stack: StackId,
    pub next: [u16; NAME_SYMBOLS],
}

#[derive(Clone, Copy)]
enum Token {
    Byte(u8),
    AnyText,
    Matched(StackId),
}

/// The first pattern that matches wins.
pub fn compile<'a>(
    patterns: impl Iterator<Item = (&'a str, StackId)>,
) -> Result<Vec<NameState>, String> {
    let (mut tokens, mut starts) = (Vec::new(), Vec::new());
    for (pattern, stack) in patterns {
        starts.push(tokens.len());
        let token = |byte| if byte == b'*' { Token::AnyText } else { Token::Byte(byte) };
        tokens.extend(pattern.bytes().rev().map(token).chain([Token::Matched(stack)]));
    }

    // A state is the set of tokens that could come next.
    let mut sets = vec![Vec::new(), reach(&tokens, starts.into_iter())];
    let mut numbers: HashMap<Vec<usize>, u16> = sets.iter().cloned().zip(0..).collect();
    let mut states = Vec::new();
    while let Some(set) = sets.get(states.len()).cloned() {
        let next = std::array::from_fn(|symbol| {
            let moved = set.iter().filter_map(|&at| match tokens[at] {
                Token::AnyText => Some(at),
                Token::Byte(byte) if ALPHABET.get(symbol) == Some(&byte) => Some(at + 1),
                _ => None,
            });
            *numbers.entry(reach(&tokens, moved)).or_insert_with_key(|new| {
                sets.push(new.clone());
                sets.len() as u16 - 1
            })
        });
        if sets.len() > MAX_NAME_STATES {
            return Err(format!(
                "the server names need more than {MAX_NAME_STATES} states: join some under a leading *"
            ));
        }
        let matched =
            |&at: &usize| if let Token::Matched(stack) = tokens[at] { Some(stack) } else { None };
        states.push(NameState { stack: set.iter().find_map(matched).unwrap_or_default(), next });
    }
    Ok(states)
}

/// Adds the tokens that follow a wildcard which matched nothing.
fn reach(tokens: &[Token], from: impl Iterator<Item = usize>) -> Vec<usize> {
    let skip = |&at: &usize| matches!(tokens[at], Token::AnyText).then_some(at + 1);
    let mut set: Vec<usize> = from.flat_map(|at| std::iter::successors(Some(at), skip)).collect();
    set.sort_unstable();
    set.dedup();
    set
}
