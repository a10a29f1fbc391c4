//! The syntax of Slurm's config files: comments, continued lines, and `Key=value` pairs.

use super::hostlist::quoted;

/// Whole lines that say something, each with the number of the line that it starts on.
pub fn lines(text: &str) -> impl Iterator<Item = (usize, String)> {
    let without_comment = |line| str::split(line, '#').next().unwrap_or_default().trim_end();
    let mut parts = (1..).zip(text.lines().map(without_comment));
    std::iter::from_fn(move || {
        let (number, mut part) = parts.find(|(_, part)| !part.is_empty())?;
        let mut line = String::new();
        while let Some(start) = part.strip_suffix('\\') {
            line += start;
            part = parts.next().map_or("", |(_, next)| next);
        }
        Some((number, line + part))
    })
}

/// The file that an `Include` line names.
pub fn included(line: &str) -> Option<&str> {
    let (word, file) = line.trim().split_once(char::is_whitespace)?;
    word.eq_ignore_ascii_case("include").then(|| file.trim().trim_matches('"'))
}

pub fn pairs(line: &str) -> Result<Vec<(&str, &str)>, String> {
    let (mut pairs, mut rest) = (Vec::new(), line.trim());
    while !rest.is_empty() {
        let (key, after) = rest
            .split_once('=')
            .map(|(key, after)| (key.trim_end(), after.trim_start()))
            .filter(|(key, _)| !key.contains(char::is_whitespace))
            .ok_or_else(|| format!("{} is not Key=value", quoted(word(rest))))?;
        let (value, after) = match after.strip_prefix('"') {
            Some(inside) => inside
                .split_once('"')
                .ok_or_else(|| format!("{} has no closing quote", quoted(key)))?,
            None if word(after).contains('=') && after.len() < rest.len() - key.len() - 1 => {
                return Err(format!("{} has no value", quoted(key)));
            }
            None => after.split_at(value_length(after)),
        };
        pairs.push((key, value));
        rest = after.trim_start();
    }
    Ok(pairs)
}

fn word(text: &str) -> &str {
    text.split(char::is_whitespace).next().unwrap_or_default()
}

/// A list goes on after a comma and a space, as it does where a continued line is indented.
fn value_length(text: &str) -> usize {
    let mut length = word(text).len();
    while text[..length].ends_with(',') {
        let rest = text[length..].trim_start();
        let next = word(rest);
        if next.is_empty() || next.contains('=') || rest[next.len()..].trim_start().starts_with('=')
        {
            break;
        }
        length = text.len() - rest.len() + next.len();
    }
    length
}
