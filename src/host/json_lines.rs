//! Reads JSON lines from a writer that may have been cut off in the middle of one.

use std::io::{BufRead, Read};

use anyhow::{Context, Result, bail, ensure};
use serde_json::Value;

const MAX_LINE_BYTES: u64 = 1 << 20;

/// Returns the numbers of the lines that were cut short. Errors give the input's `name` and the
/// line, and say that it is not a line of `what`.
pub fn read(
    mut input: impl BufRead,
    name: &str,
    what: &str,
    mut each: impl FnMut(Value) -> Result<()>,
) -> Result<Vec<usize>> {
    let (mut line, mut torn) = (Vec::new(), Vec::new());
    for number in 1.. {
        line.clear();
        let read = input.by_ref().take(MAX_LINE_BYTES).read_until(b'\n', &mut line);
        let length = read.with_context(|| format!("cannot read {name}"))? as u64;
        ensure!(length < MAX_LINE_BYTES, "{name}:{number}: this is too long for a line of {what}");

        let text = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&line).trim_ascii();
        // A power cut can leave zeros in place of the last bytes.
        let text = text.split(|&byte| byte == 0).next().unwrap_or_default();
        match serde_json::from_slice(text) {
            _ if length == 0 => break,
            _ if text.is_empty() => {}
            Ok(value) => each(value).with_context(|| format!("{name}:{number}"))?,
            Err(error) if error.is_eof() => torn.push(number),
            Err(_) => bail!("{name}:{number}: this is not a line of {what}"),
        }
    }
    Ok(torn)
}
