//! Reads a topology's files within bounds, and tells their format from their content.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use super::draft::{Draft, Place};
use super::{kubernetes, slurm_conf, slurm_yaml};
use crate::policy::{ConfigError, fnv};

/// Kubernetes prints about 20 kB for each node.
const MAX_JSON_BYTES: usize = 512 << 20;
/// Of Slurm's files together.
const MAX_TEXT_BYTES: usize = 16 << 20;
const MAX_FILES: usize = 4096;

#[derive(Default)]
pub struct Reader {
    /// Of all the text so far.
    pub hash: u32,
    bytes: usize,
    files: usize,
}

fn first_line(text: &str) -> (usize, &str) {
    let mut lines = (1..).zip(text.lines().map(str::trim));
    lines.find(|(_, line)| !line.is_empty() && !line.starts_with('#')).unwrap_or((1, ""))
}

fn is_json(text: &str) -> bool {
    text.trim_start().starts_with('{')
}

pub fn is_config(file: &Path, text: &str) -> bool {
    let opens_table = |line: &str| {
        let line = line.trim_start();
        line.starts_with('[') && line.trim_start_matches(['[', ' ']).starts_with("topology")
    };
    file.extension().is_some_and(|end| end.eq_ignore_ascii_case("toml"))
        || (!is_json(text) && text.lines().any(opens_table))
}

impl Reader {
    /// For a file that another names. A pipe there would hold a reload up for ever.
    pub fn read_regular(&mut self, file: &Path) -> Result<String, String> {
        match file.metadata() {
            Ok(found) if !found.is_file() => Err("it is not a regular file".into()),
            _ => self.read(file),
        }
    }

    pub fn read(&mut self, file: &Path) -> Result<String, String> {
        self.files += 1;
        if self.files > MAX_FILES {
            return Err(format!("a topology may have at most {MAX_FILES} files"));
        }
        let unreadable = |error| format!("cannot read it: {error}");
        let (opened, mut bytes) = (File::open(file).map_err(unreadable)?, Vec::new());
        let read_up_to = |limit: usize, bytes: &mut Vec<u8>| {
            (&opened).take((limit + 1 - bytes.len()) as u64).read_to_end(bytes).map_err(unreadable)
        };
        let mut limit = MAX_TEXT_BYTES.saturating_sub(self.bytes);
        read_up_to(limit, &mut bytes)?;
        let start = String::from_utf8_lossy(&bytes[..bytes.len().min(1024)]);
        if start.contains('\0') {
            return Err("this is not UTF-8: save the file as UTF-8".into());
        }
        // All of it would pass for one line, or for one comment.
        if start.trim_end().contains('\r') && !bytes.contains(&b'\n') {
            return Err("its lines end in CR alone: save the file with LF or CRLF".into());
        }
        if self.files == 1 && is_json(start.trim_start_matches('\u{feff}')) {
            limit = MAX_JSON_BYTES;
            read_up_to(limit, &mut bytes)?;
        }
        if bytes.len() > limit {
            return Err("a topology may be at most 16 MiB, or 512 MiB of JSON".into());
        }
        self.bytes += bytes.len();

        // Slurm does not mind a comment in another encoding.
        let mut text = String::from_utf8(bytes)
            .unwrap_or_else(|error| String::from_utf8_lossy(error.as_bytes()).into_owned());
        if text.starts_with('\u{feff}') {
            text.remove(0);
        }
        self.hash = self.hash.rotate_left(1) ^ fnv(&text);
        Ok(text)
    }

    /// `name` picks one of the topologies in a topology.yaml.
    pub fn fill(
        &mut self,
        draft: &mut Draft,
        file: &Path,
        text: &str,
        name: Option<&str>,
    ) -> Result<(), ConfigError> {
        let (line, first) = first_line(text);
        let place = Place { file: file.into(), line };
        let key_ends_in_colon =
            first.split(['=', ' ']).next().is_some_and(|key| key.ends_with(':'));
        if first.starts_with("apiVersion:") {
            return Err(place.error("this is Kubernetes' YAML: use `kubectl get nodes -o json`"));
        } else if first.starts_with(['-', '[', '%']) || (key_ends_in_colon && !is_json(text)) {
            slurm_yaml::read(draft, &place, text, name)?;
        } else if let Some(name) = name {
            return Err(place.error(format!(
                "only a topology.yaml has named topologies: take name = {name:?} out of the config"
            )));
        } else if is_json(text) {
            kubernetes::read(draft, &place, text)?;
        } else {
            slurm_conf::read(draft, self, &place, text)?;
        }
        draft.link_children()?;
        match draft.has_members() {
            true => Ok(()),
            false => Err(place.error("this topology has no nodes: is the file complete?")),
        }
    }
}
