//! Finds and reads the config file and its drop-ins: the `.toml` files in `FILE.d`, by name.

use std::fmt::Display;
use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use toml::Spanned;
use toml::de::{DeTable, DeValue};

use super::config_error::line_at;
use super::{ConfigError, Lane};

const MAX_FILE_BYTES: u64 = 16 << 20;

pub(super) struct Source {
    pub file: PathBuf,
    pub text: String,
}

fn unreadable(path: &Path, error: io::Error) -> ConfigError {
    ConfigError::new(path, None, format!("cannot read it: {error}"))
}

impl Source {
    /// The file itself comes first, and is empty if it is missing and not `required`.
    pub fn with_drop_ins(file: &Path, required: bool) -> Result<Vec<Self>, ConfigError> {
        let main = match required || file.exists() {
            true => Self::read(file)?,
            false => Self { file: file.into(), text: String::new() },
        };
        let mut folder = file.as_os_str().to_owned();
        folder.push(".d");
        let folder = Path::new(&folder);
        let listed =
            || fs::read_dir(folder)?.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>();
        let mut files = if folder.is_dir() {
            listed().map_err(|error| unreadable(folder, error))?
        } else {
            Vec::new()
        };
        // Editors and Kubernetes keep their own files there under a leading dot.
        let is_hidden = |file: &Path| {
            file.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"."))
        };
        files.retain(|file| {
            file.extension().is_some_and(|end| end.eq_ignore_ascii_case("toml")) && !is_hidden(file)
        });
        files.sort();
        [Ok(main)].into_iter().chain(files.iter().map(|file| Self::read(file))).collect()
    }

    pub fn read(file: &Path) -> Result<Self, ConfigError> {
        let mut bytes = Vec::new();
        File::open(file)
            .and_then(|opened| opened.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes))
            .map_err(|error| unreadable(file, error))?;
        if bytes.len() as u64 > MAX_FILE_BYTES {
            return Err(ConfigError::new(file, None, "a config may be at most 16 MiB"));
        }
        let text = String::from_utf8(bytes).map_err(|error| {
            let line = line_at(error.as_bytes(), error.utf8_error().valid_up_to());
            ConfigError::new(file, Some(line), "this is not UTF-8: save the file as UTF-8")
        })?;
        Ok(Self { file: file.into(), text })
    }

    pub fn line(&self, offset: usize) -> usize {
        line_at(self.text.as_bytes(), offset)
    }

    /// For offsets in rising order, without counting from the start for each.
    pub fn line_counter(&self) -> impl FnMut(usize) -> usize {
        let (mut line, mut counted) = (1, 0);
        move |offset| {
            let rest = self.text.as_bytes().get(counted..).unwrap_or_default();
            line += line_at(rest, offset.saturating_sub(counted)) - 1;
            counted = counted.max(offset);
            line
        }
    }

    pub fn error(&self, offset: usize, problem: impl Display) -> ConfigError {
        ConfigError::new(&self.file, Some(self.line(offset)), problem)
    }
}

/// Tables are joined key by key. Any other value, a list too, is replaced.
pub(super) fn overlay<'a>(under: &mut DeTable<'a>, over: DeTable<'a>) {
    for (key, value) in over {
        let span = value.span();
        match (under.get_mut(&key).map(Spanned::get_mut), value.into_inner()) {
            (Some(DeValue::Table(under)), DeValue::Table(over)) => overlay(under, over),
            (_, value) => drop(under.insert(key, Spanned::new(span, value))),
        }
    }
}

/// A name given twice, in two cases, keeps its spelling and is refused as unknown.
pub(super) fn lower_case_lane_names(root: &mut DeTable<'_>) {
    let Some(DeValue::Table(lanes)) = root.get_mut("lanes").map(Spanned::get_mut) else { return };
    for key in lanes.keys().cloned().collect::<Vec<_>>() {
        if let Ok(lane) = key.get_ref().parse::<Lane>()
            && !lanes.contains_key(lane.name())
            && let Some(settings) = lanes.remove(&key)
        {
            lanes.insert(Spanned::new(key.span(), lane.name().into()), settings);
        }
    }
}
