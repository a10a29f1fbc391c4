//! The levels above Slurm's blocks: neighbours in the file's order make up each larger size.

use super::draft::{Draft, Place};
use super::hostlist::quoted;
use crate::policy::ConfigError;

/// Counts of nodes, the first of which stands for one block.
#[derive(Default)]
pub struct BlockSizes(Vec<u32>);

impl BlockSizes {
    pub fn extend(&mut self, list: &str, place: &Place) -> Result<(), ConfigError> {
        for text in list.split(',').map(str::trim).filter(|text| !text.is_empty()) {
            let size = text.parse().ok().filter(|&size: &u32| size > 0).ok_or_else(|| {
                place.error(format!("{} is not a block size: give a number of nodes", quoted(text)))
            })?;
            if let Some(&last) = self.0.last()
                && !(size > last && size % last == 0 && (size / last).is_power_of_two())
            {
                return Err(place.error(format!(
                    "the block size {size} must be {last} times 2, 4, 8 or another power of two"
                )));
            }
            self.0.push(size);
        }
        Ok(())
    }

    pub fn stack(
        &self,
        draft: &mut Draft,
        blocks: &[usize],
        place: &Place,
    ) -> Result<(), ConfigError> {
        let mut level = blocks.to_vec();
        for sizes in self.0.windows(2) {
            if level.len() == 1 {
                break;
            }
            let first_blocks = blocks.iter().step_by((sizes[1] / self.0[0]) as usize);
            let mut above = Vec::new();
            for (parts, &first) in level.chunks((sizes[1] / sizes[0]) as usize).zip(first_blocks) {
                let name = format!("({} from {})", sizes[1], draft.name(first));
                let whole = draft.add_switch(&name, place)?;
                parts.iter().for_each(|&part| draft.link(whole, part, place));
                above.push(whole);
            }
            level = above;
        }
        draft.join(&level, place)
    }
}
