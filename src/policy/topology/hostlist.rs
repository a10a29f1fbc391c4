//! Slurm's short form for many names, such as `gpu[001-016,020],login1`.

use std::fmt::Write;

/// As for a name in the DNS.
pub(super) const MAX_NAME_BYTES: usize = 253;

/// In all the hostlists of one topology.
pub(super) const MAX_NAMES: usize = 500_000;

#[derive(Clone, Copy)]
struct Range {
    first: u64,
    last: u64,
    /// That of the first number as it was written, with its zeros.
    width: usize,
}

/// Each pair of brackets with the text before it, and the text after the last.
struct Pattern<'a> {
    groups: Vec<(&'a str, Vec<Range>)>,
    end: &'a str,
}

/// Takes the names' number from `budget`, and makes none of them if it is too small.
pub(super) fn expand(list: &str, budget: &mut usize) -> Result<Vec<String>, String> {
    let mut in_brackets = false;
    let items = list.split(|c: char| {
        in_brackets = c == '[' || (in_brackets && c != ']');
        !in_brackets && (c == ',' || c.is_ascii_whitespace())
    });
    let mut patterns = Vec::new();
    for item in items.filter(|item| !item.is_empty()) {
        let with_item = |problem| format!("{} {problem}", quoted(item));
        let pattern = Pattern::parse(item).map_err(with_item)?;
        *budget = budget.checked_sub(pattern.count()).ok_or_else(|| {
            with_item(format!("takes the hostlists past {MAX_NAMES} names: check its ranges"))
        })?;
        patterns.push(pattern);
    }
    Ok(patterns.iter().flat_map(Pattern::names).collect())
}

/// For a message, in which a whole line of a wrong file would drown the rest.
pub(super) fn quoted(text: &str) -> String {
    match text.char_indices().nth(60) {
        Some((end, _)) => format!("{:?}...", &text[..end]),
        None => format!("{text:?}"),
    }
}

impl<'a> Pattern<'a> {
    fn parse(item: &'a str) -> Result<Self, String> {
        let (mut groups, mut rest, mut longest) = (Vec::new(), item, 0);
        while let Some((text, after)) = rest.split_once('[') {
            let (inside, after) = after.split_once(']').ok_or("has a [ with no ]")?;
            let ranges = inside.split(',').map(Range::parse).collect::<Result<Vec<_>, _>>()?;
            longest += text.len() + ranges.iter().map(Range::longest).max().unwrap_or_default();
            groups.push((text, ranges));
            rest = after;
        }
        // Such a character is a slip of the keyboard or of an editor, and would make a wrong name.
        let is_stray = |&c: &char| !c.is_alphanumeric() && !"-_.:/+@".contains(c);
        let texts = groups.iter().map(|(text, _)| *text).chain([rest]);
        if let Some(stray) = texts.flat_map(str::chars).find(is_stray) {
            return Err(format!("has a stray {stray:?}: write a hostlist like gpu[01-16],login1"));
        }
        if longest + rest.len() > MAX_NAME_BYTES {
            return Err(format!("gives a name longer than {MAX_NAME_BYTES} bytes"));
        }
        Ok(Self { groups, end: rest })
    }

    fn count(&self) -> usize {
        let size = |range: &Range| (range.last - range.first).saturating_add(1);
        let sum = |ranges: &[Range]| ranges.iter().map(size).fold(0, u64::saturating_add);
        let count = self.groups.iter().map(|(_, ranges)| sum(ranges)).fold(1, u64::saturating_mul);
        count.try_into().unwrap_or(usize::MAX)
    }

    fn names(&self) -> impl Iterator<Item = String> {
        let mut starts = vec![String::new()];
        for (text, ranges) in &self.groups {
            let mut longer = Vec::new();
            for start in &starts {
                for &Range { first, last, width } in ranges {
                    longer.extend((first..=last).map(|n| format!("{start}{text}{n:0width$}")));
                }
            }
            starts = longer;
        }
        starts.into_iter().map(|start| start + self.end)
    }
}

impl Range {
    fn parse(text: &str) -> Result<Self, String> {
        let number = |part: &str| {
            let is_digits = part.bytes().all(|byte| byte.is_ascii_digit());
            part.parse::<u64>().ok().filter(|_| is_digits).ok_or_else(|| {
                format!("has {} in brackets: use numbers and ranges, like [1-4,7]", quoted(text))
            })
        };
        let (low, high) = text.split_once('-').unwrap_or((text, text));
        let (first, last) = (number(low.trim())?, number(high.trim())?);
        if first > last {
            return Err(format!("has a range that runs backwards: write {last}-{first}"));
        }
        Ok(Self { first, last, width: low.trim().len() })
    }

    fn longest(&self) -> usize {
        self.width.max(self.last.to_string().len())
    }
}

/// A name, split at its last number.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Numbered<'a> {
    start: &'a str,
    end: &'a str,
    width: usize,
    number: Option<u64>,
}

impl<'a> Numbered<'a> {
    fn split(name: &'a str) -> Self {
        let with_number = name.trim_end_matches(|c: char| !c.is_ascii_digit());
        let start = with_number.trim_end_matches(|c: char| c.is_ascii_digit());
        let (digits, end) = (&with_number[start.len()..], &name[with_number.len()..]);
        match digits.parse() {
            Ok(number) => Self { start, end, width: digits.len(), number: Some(number) },
            Err(_) => Self { start: name, end: "", width: 0, number: None },
        }
    }
}

/// The hostlist that expands to these names, in some order.
pub fn fold<'a>(names: impl IntoIterator<Item = &'a str>) -> String {
    let mut names: Vec<_> = names.into_iter().map(Numbered::split).collect();
    names.sort_unstable();
    let alike = |a: &Numbered, b: &Numbered| {
        a.number.is_some() && b.number.is_some() && (a.start, a.end) == (b.start, b.end)
    };
    names.chunk_by(alike).map(fold_alike).collect::<Vec<_>>().join(",")
}

fn fold_alike(names: &[Numbered]) -> String {
    let mut ranges: Vec<Range> = Vec::new();
    for (number, width) in names.iter().filter_map(|name| Some((name.number?, name.width))) {
        match ranges.last_mut() {
            Some(range)
                if number.checked_sub(1) == Some(range.last)
                    && (Range { last: number, ..*range }).longest() == width =>
            {
                range.last = number;
            }
            _ => ranges.push(Range { first: number, last: number, width }),
        }
    }
    let mut inside = String::new();
    for Range { first, last, width } in ranges {
        let comma = if inside.is_empty() { "" } else { "," };
        let _ = write!(inside, "{comma}{first:0width$}");
        if last > first {
            let _ = write!(inside, "-{last:0width$}");
        }
    }
    let Numbered { start, end, .. } = names[0];
    if names.len() > 1 {
        format!("{start}[{inside}]{end}")
    } else {
        format!("{start}{inside}{end}")
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn names(list: &str) -> Result<Vec<String>, String> {
        expand(list, &mut MAX_NAMES.clone())
    }

    #[test]
    fn lists_expand_as_in_slurm() {
        for (list, expected) in [
            ("a,b c\td,,", "a b c d"),
            ("n[8-10,12]", "n8 n9 n10 n12"),
            ("n[008-10]", "n008 n009 n010"),
            ("r[1-2]n[01-02]-ib", "r1n01-ib r1n02-ib r2n01-ib r2n02-ib"),
            ("10.0.0.[1, 3],fd00::1", "10.0.0.1 10.0.0.3 fd00::1"),
            ("", ""),
        ] {
            assert_eq!(names(list).unwrap().join(" "), expected);
        }
    }

    #[test]
    fn refusals_name_the_cause() {
        for (list, cause) in [
            ("n[1-2", "a [ with no ]"),
            ("n1-2]", "a stray ']'"),
            ("a;b", "a stray ';'"),
            ("n[]", "\"\" in brackets"),
            ("n[-1]", "\"-1\" in brackets"),
            ("n[1\u{2013}4]", "in brackets"),
            ("n[[1]]", "in brackets"),
            ("n[9-1]", "write 1-9"),
            ("n[0-18446744073709551615]", "past 500000 names"),
            ("a[1-9999]b[1-9999]c[1-9999]d[1-9999]e[1-9999]", "past 500000 names"),
            ("a[1-300000],b[1-300000]", "\"b[1-300000]\" takes"),
            (&format!("n[{}1]", "0".repeat(70_000)), "longer than 253"),
        ] {
            let error = names(list).unwrap_err();
            assert!(error.contains(cause) && error.len() < 200, "{error}");
        }
    }

    #[test]
    fn names_fold_into_ranges() {
        let folded = fold("n10 n9 login n12 g01-ib g02-ib x7".split(' '));
        assert_eq!(folded, "g[01-02]-ib,login,n[9-10,12],x7");
    }

    proptest! {
        #[test]
        fn folding_loses_no_name(set in prop::collection::btree_set("[ab][019]{0,3}x?", 0..40)) {
            let mut back = names(&fold(set.iter().map(String::as_str))).unwrap();
            back.sort();
            prop_assert_eq!(back, Vec::from_iter(set));
        }
    }
}
