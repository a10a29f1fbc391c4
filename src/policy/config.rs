//! Reads and checks the config file.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Deserializer};
use toml::Spanned;
use toml::de::{DeTable, DeValue};

use super::config_error::line_at;
use super::list::{Scalar, one_or_more};
use super::{
    Classifier, ConfigError, Lane, LaneSettings, Lanes, PerLane, Rate, Rule, RuleTable,
    ShaperChoice, Signature, StackTable, Trust, Tunables, XdpChoice,
};

const MAX_FILE_BYTES: u64 = 16 << 20;

#[derive(Clone, Debug, Default)]
pub struct Config {
    pub ifaces: Vec<String>,
    pub link_rate: Option<Rate>,
    pub shaper: ShaperChoice,
    pub xdp: XdpChoice,
    pub observe: bool,
    /// The cgroup whose connections ask for ECN.
    pub negotiate_ecn: Option<PathBuf>,
    pub lanes: Lanes,
    pub classifier: Classifier,
    pub tunables: Tunables,
    /// For errors that show only once the devices are known.
    file: PathBuf,
    lane_lines: PerLane<Option<usize>>,
    iface_line: Option<usize>,
    negotiate_ecn_line: Option<usize>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Document {
    #[serde(deserialize_with = "one_or_more")]
    iface: Vec<String>,
    #[serde(deserialize_with = "link_rate")]
    link_rate: Option<Rate>,
    shaper: ShaperChoice,
    xdp: XdpChoice,
    observe: bool,
    negotiate_ecn: Option<PathBuf>,
    lanes: LaneTables,
    rule: Vec<Spanned<Rule>>,
    signature: Vec<Spanned<Signature>>,
    trust: Trust,
    tuning: Tunables,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct LaneTables {
    vip: LaneSettings,
    standard: LaneSettings,
    bulk: LaneSettings,
}

fn link_rate<'de, D: Deserializer<'de>>(input: D) -> Result<Option<Rate>, D::Error> {
    input.deserialize_any(Scalar::expecting("a rate such as \"100gbit\"")).map(Some)
}

impl Config {
    pub fn load(file: &Path) -> Result<Self, ConfigError> {
        let mut bytes = Vec::new();
        File::open(file)
            .and_then(|opened| opened.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes))
            .map_err(|error| ConfigError::new(file, None, format!("cannot read it: {error}")))?;
        if bytes.len() as u64 > MAX_FILE_BYTES {
            return Err(ConfigError::new(file, None, "a config may be at most 16 MiB"));
        }
        let text = str::from_utf8(&bytes).map_err(|error| {
            let line = line_at(&bytes, error.valid_up_to());
            ConfigError::new(file, Some(line), "this is not UTF-8: save the file as UTF-8")
        })?;
        Self::parse(file, text)
    }

    pub fn parse(file: &Path, text: &str) -> Result<Self, ConfigError> {
        let toml_error = |error| ConfigError::from_toml(file, text, &error);
        let line = |offset| line_at(text.as_bytes(), offset);

        let mut root = DeTable::parse(text).map_err(toml_error)?;
        lower_case_lane_names(root.get_mut());
        let key_line = |table, key| key_offset(root.get_ref(), table, key).map(line);
        let top_line = |key| root.get_ref().get(key).map(|value| line(value.span().start));
        let document =
            Document::deserialize(toml::Deserializer::from(root.clone())).map_err(toml_error)?;

        let tunables = document.tuning;
        tunables
            .check()
            .map_err(|(key, problem)| ConfigError::new(file, key_line("tuning", key), problem))?;

        let error_at = |(offset, problem)| ConfigError::new(file, Some(line(offset)), problem);
        let rules = compile(document.rule, compile_rules).map_err(error_at)?;
        let stacks = compile(document.signature, StackTable::compile).map_err(error_at)?;
        let trust = document.trust;
        trust.check().map_err(|problem| ConfigError::new(file, top_line("trust"), problem))?;

        let LaneTables { vip, standard, bulk } = document.lanes;
        let config = Self {
            ifaces: document.iface,
            link_rate: document.link_rate,
            shaper: document.shaper,
            xdp: document.xdp,
            observe: document.observe,
            negotiate_ecn: document.negotiate_ecn,
            lanes: Lanes(PerLane { vip, standard, bulk }),
            classifier: Classifier { rules, stacks, trust },
            tunables,
            file: file.to_owned(),
            lane_lines: PerLane::from_fn(|lane| key_line("lanes", lane.name())),
            iface_line: top_line("iface"),
            negotiate_ecn_line: top_line("negotiate_ecn"),
        };
        config.check_lanes(None)?;
        Ok(config)
    }

    /// Takes the running config's values for such settings, and returns whether any differed.
    pub fn keep_what_needs_a_restart(&mut self, running: &Self) -> bool {
        let fixed = |of: &Self| {
            (of.ifaces.clone(), of.shaper, of.xdp, of.observe, of.negotiate_ecn.clone())
        };
        let differed = fixed(self) != fixed(running);
        (self.ifaces, self.shaper, self.xdp, self.observe, self.negotiate_ecn) = fixed(running);
        differed
    }

    pub fn iface_error(&self, problem: impl std::fmt::Display) -> ConfigError {
        ConfigError::new(&self.file, self.iface_line, problem)
    }

    pub fn negotiate_ecn_error(&self, problem: impl std::fmt::Display) -> ConfigError {
        ConfigError::new(&self.file, self.negotiate_ecn_line, problem)
    }

    pub fn check_lanes(&self, link: Option<Rate>) -> Result<(), ConfigError> {
        self.lanes
            .check(link)
            .map_err(|(lane, problem)| ConfigError::new(&self.file, self.lane_lines[lane], problem))
    }
}

/// Turns the index in an error into an offset in the file.
fn compile<T, Compiled>(
    tables: Vec<Spanned<T>>,
    compiler: impl FnOnce(Vec<T>) -> Result<Compiled, (usize, String)>,
) -> Result<Compiled, (usize, String)> {
    let starts: Vec<usize> = tables.iter().map(|table| table.span().start).collect();
    compiler(tables.into_iter().map(Spanned::into_inner).collect())
        .map_err(|(index, problem)| (starts.get(index).copied().unwrap_or_default(), problem))
}

/// A rule with no name is known by its number.
fn compile_rules(mut rules: Vec<Rule>) -> Result<RuleTable, (usize, String)> {
    for (index, rule) in rules.iter_mut().enumerate() {
        rule.check().map_err(|problem| (index, problem))?;
        rule.name.get_or_insert_with(|| format!("#{}", index + 1));
    }
    RuleTable::compile(rules)
}

fn key_offset(root: &DeTable<'_>, table: &str, key: &str) -> Option<usize> {
    let (key, _) = root.get(table)?.get_ref().as_table()?.get_key_value(key)?;
    Some(key.span().start)
}

/// A name given twice, in two cases, keeps its spelling and is refused as unknown.
fn lower_case_lane_names(root: &mut DeTable<'_>) {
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

#[cfg(test)]
mod tests {
    use super::*;

    const EXAMPLE: &str = r#"[lanes.bulk]
floor = "5%"
ceiling = "40gbit"

[[rule]]
name = "checkpoints"
lane = "bulk"
port = 2049
peer = "10.20.0.0/16"
"#;

    fn parse(text: &str) -> Result<Config, String> {
        Config::parse(Path::new("v.toml"), text).map_err(|error| error.to_string())
    }

    #[test]
    fn the_example_reads_the_same_however_it_was_saved() {
        let clean = parse(EXAMPLE).unwrap();
        assert_eq!(clean.lanes.resolve(None).bulk.ceiling, Some(Rate::mbit(40_000)));
        assert_eq!(clean.classifier.rules.rules[0].name.as_deref(), Some("checkpoints"));

        for variant in [
            EXAMPLE.replace('\n', "\r\n"),
            format!("\u{feff}{EXAMPLE}"),
            EXAMPLE.replace("bulk", "BULK").replace("40gbit", " 40 GBit "),
            EXAMPLE.replace("2049", "[\"2049 - 2049\"]").replace("0.0/16", "3.4/16"),
        ] {
            let read = parse(&variant).unwrap();
            assert_eq!(
                (read.lanes, &read.classifier),
                (clean.lanes, &clean.classifier),
                "{variant}"
            );
        }
    }

    #[test]
    fn errors_name_the_line_and_the_cause() {
        for (text, expected) in [
            (
                "\n[lanes.bulk]\nceilling = \"1gbit\"",
                "v.toml:3: unknown key \"ceilling\": did you mean \"ceiling\"?",
            ),
            (
                "[lanes.gold]",
                "v.toml:1: unknown key \"gold\": the keys here are vip, standard, bulk",
            ),
            ("[lanes.bulk]\nfloor = \"1Gbps\"", "v.toml:2: \"1Gbps\" could be bits or bytes"),
            ("[lanes.bulk]\nfloor = 5", "v.toml:2: \"5\" has no unit"),
            ("\n[lanes.bulk]\nceiling = \"0%\"", "v.toml:2: a ceiling of zero"),
            (
                "[lanes.standard]\nfloor = \"60%\"\n[lanes.bulk]\nfloor = \"60%\"",
                "v.toml:3: the floors (standard 60%, bulk 60%) add up",
            ),
            ("[[rule]]\nlane = \"fast\"", "v.toml:2: \"fast\" is not a lane"),
            ("\n[[rule]]\nport = 1", "v.toml:2: missing field `lane`"),
            ("[[rule]]\nlane = \"vip\"\nport = [\n1,\n70000]", "v.toml:5: \"70000\" is not a port"),
            (
                "[[rule]]\nlane = \"vip\"\nport = \"9-1\"",
                "v.toml:3: the range \"9-1\" runs backwards",
            ),
            ("[[rule]]\nlane = \"vip\"\npeer = []", "v.toml:3: the list is empty"),
            (
                "[[rule]]\nlane = \"vip\"\npeer = \"10.0.0.0/33\"",
                "v.toml:3: \"10.0.0.0/33\" is not an address",
            ),
            (
                "\n[[rule]]\nlane = \"vip\"\nport = 1\nprotocol = \"icmp\"",
                "v.toml:2: this rule names a port",
            ),
            (
                "[[rule]]\nlane = 'vip'\nmark = '0x11/0xf0'",
                "v.toml:3: the mark 0x11 has bits outside",
            ),
            ("[[rule]]\nlane = 'vip'\ndscp = 104", "v.toml:3: \"104\" is not a DSCP"),
            ("[[rule]]\nlane = 'vip'\nuser = 'no such'", "v.toml:3: /etc/passwd has no user"),
            ("[trust]\ncgroup = ''", "v.toml:2: the cgroup is empty"),
            ("\n[[signature]]\nname = 'x'\nlane = 'vip'", "v.toml:2: the signature \"x\" needs"),
            ("[[signature]]\nname = 'x'\nlane = 'vip'\nhex = 'ab c'", "v.toml:4: \"c\" is not"),
            (
                "[[signature]]\nname = 'x'\nlane = 'vip'\nhex = '?? ??'",
                "v.toml:1: a pattern must fix",
            ),
            (
                "[[signature]]\nname = 'x'\nlane = 'vip'\ntext = 'ab'\noffset = 63",
                "v.toml:1: a pattern must end within",
            ),
            (
                "[[signature]]\nname = 'x'\nlane = 'bulk'\nserver_name = 'https://a.b'",
                "v.toml:4: \"https://a.b\" is not a server name",
            ),
            ("[tuning]\necn = true\ntick = \"1h\"", "v.toml:3: tick is 3600s, but must be from"),
            ("[tuning]\nheadroom = nan", "v.toml:2: headroom is NaN"),
            ("\n\nshaper = ", "v.toml:3: "),
        ] {
            let error = parse(text).unwrap_err();
            assert!(error.starts_with(expected), "{text:?} gave {error:?}");
        }
    }

    #[test]
    fn rules_nested_too_deep_are_refused() {
        let rule = |bits| format!("[[rule]]\nlane = \"bulk\"\npeer = \"10.0.0.0/{bits}\"\n");
        assert!(parse(&(8..16).map(rule).collect::<String>()).is_ok());
        let error = parse(&(8..17).map(rule).collect::<String>()).unwrap_err();
        assert!(error.starts_with("v.toml:25: 10.0.0.0/16 lies inside more than 7"), "{error}");
    }

    #[test]
    fn tunables_survive_being_written_out() {
        let tunables = Tunables { headroom: 0.2, forecast: false, ..Default::default() };
        let text = format!("[tuning]\n{}", toml::to_string(&tunables).unwrap());
        assert_eq!(parse(&text).unwrap().tunables, tunables);
    }
}
