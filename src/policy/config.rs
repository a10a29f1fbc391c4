//! The config's keys, and the checks on them.

use std::collections::HashMap;
use std::fmt::Display;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Deserializer};
use toml::Spanned;
use toml::de::DeTable;

use super::config_files::{Source, lower_case_lane_names, overlay};
use super::list::{OneOrMore, Scalar, one_or_more};
use super::topology::{PeerGroup, Place, TopologySettings};
use super::{
    Access, Classifier, ConfigError, HistorySettings, LaneSettings, Lanes, MetricsAddress, PerLane,
    Policy, Rate, RateSpec, RdmaSettings, Rule, RuleTable, ShaperChoice, Signature, StackTable,
    Topology, Trust, Tunables, XdpChoice, fnv,
};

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
    pub metrics: Option<MetricsAddress>,
    pub history: HistorySettings,
    pub access: Access,
    pub policies: Vec<Policy>,
    pub rdma: RdmaSettings,
    pub topology: Option<Arc<Topology>>,
    /// Of the files' text, the topology's too, so that a history shows when it changed.
    pub hash: u32,
    /// Where each key was last set, for errors that show only once the devices are known.
    origins: HashMap<String, (PathBuf, usize)>,
}

/// viplane's config file, or a drop-in.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
struct Document {
    #[serde(deserialize_with = "one_or_more")]
    #[schemars(with = "OneOrMore<String>")]
    iface: Vec<String>,
    #[serde(deserialize_with = "link_rate")]
    #[schemars(with = "RateSpec")]
    link_rate: Option<Rate>,
    shaper: ShaperChoice,
    xdp: XdpChoice,
    observe: bool,
    negotiate_ecn: Option<PathBuf>,
    lanes: LaneTables,
    #[schemars(with = "Vec<Rule>")]
    rule: Vec<Spanned<Rule>>,
    #[schemars(with = "Vec<Signature>")]
    signature: Vec<Spanned<Signature>>,
    #[schemars(with = "Vec<Policy>")]
    policy: Vec<Spanned<Policy>>,
    rdma: RdmaSettings,
    trust: Trust,
    tuning: Tunables,
    metrics: Option<MetricsAddress>,
    history: HistorySettings,
    access: Access,
    topology: TopologySettings,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
struct LaneTables {
    vip: LaneSettings,
    standard: LaneSettings,
    bulk: LaneSettings,
}

fn link_rate<'de, D: Deserializer<'de>>(input: D) -> Result<Option<Rate>, D::Error> {
    input.deserialize_any(Scalar::expecting("a rate such as \"100gbit\"")).map(Some)
}

/// A table of a list, with the file and the offset that it came from.
type Placed<'a, T> = (T, &'a Source, usize);

/// The files so far. A later one wins: its keys replace, and its rules, signatures,
/// policies and groups come first.
#[derive(Default)]
struct Layers<'a> {
    keys: DeTable<'a>,
    rules: Vec<Placed<'a, Rule>>,
    signatures: Vec<Placed<'a, Signature>>,
    policies: Vec<Placed<'a, Policy>>,
    groups: Vec<(PeerGroup, Place)>,
    origins: HashMap<String, (PathBuf, usize)>,
}

fn placed<T>(tables: Vec<Spanned<T>>, source: &Source) -> impl Iterator<Item = Placed<'_, T>> {
    tables.into_iter().map(move |table| {
        let offset = table.span().start;
        (table.into_inner(), source, offset)
    })
}

impl<'a> Layers<'a> {
    fn add(&mut self, source: &'a Source, is_drop_in: bool) -> Result<(), ConfigError> {
        let toml_error = |error| ConfigError::from_toml(&source.file, &source.text, &error);
        let mut root = DeTable::parse(&source.text).map_err(toml_error)?;
        lower_case_lane_names(root.get_mut());
        let document =
            Document::deserialize(toml::Deserializer::from(root.clone())).map_err(toml_error)?;

        let mut keys = root.into_inner();
        keys.remove("rule");
        keys.remove("signature");
        keys.remove("policy");
        for (key, value) in &keys {
            let inner = value.get_ref().as_table().into_iter().flat_map(DeTable::keys);
            let inner =
                inner.map(|inner| (format!("{}.{}", key.get_ref(), inner.get_ref()), inner.span()));
            for (name, span) in inner.chain([(key.get_ref().to_string(), value.span())]) {
                self.origins.insert(name, (source.file.clone(), source.line(span.start)));
            }
        }
        overlay(&mut self.keys, keys);

        // A rule or a policy with no name is known by its number.
        let file = source
            .file
            .file_stem()
            .filter(|_| is_drop_in)
            .map(|stem| format!("@{}", stem.display()));
        let numbered = |number: usize| format!("#{number}{}", file.as_deref().unwrap_or_default());
        let mut rules: Vec<_> = placed(document.rule, source).collect();
        for (number, (rule, _, offset)) in (1..).zip(&mut rules) {
            rule.check().map_err(|problem| source.error(*offset, problem))?;
            rule.name.get_or_insert_with(|| numbered(number));
        }
        let mut policies: Vec<_> = placed(document.policy, source).collect();
        for (number, (policy, ..)) in (1..).zip(&mut policies) {
            policy.name.get_or_insert_with(|| numbered(number));
        }
        self.policies.splice(..0, policies);
        self.rules.splice(..0, rules);
        self.signatures.splice(..0, placed(document.signature, source));
        let mut line = source.line_counter();
        let groups = placed(document.topology.group, source).map(|(group, _, offset)| {
            (group, Place { file: source.file.as_path().into(), line: line(offset) })
        });
        self.groups.splice(..0, groups);
        Ok(())
    }
}

/// Turns the index in an error into a file and a line.
fn compile<T, Compiled>(
    tables: Vec<Placed<'_, T>>,
    compiler: impl FnOnce(Vec<T>) -> Result<Compiled, (usize, String)>,
) -> Result<Compiled, ConfigError> {
    let (tables, places): (Vec<T>, Vec<_>) =
        tables.into_iter().map(|(table, source, offset)| (table, (source, offset))).unzip();
    compiler(tables).map_err(|(index, problem)| places[index].0.error(places[index].1, problem))
}

impl Config {
    /// With the drop-ins beside it, and its topology. A file that is not `required` may be missing.
    pub fn load(file: &Path, required: bool) -> Result<Self, ConfigError> {
        Self::combine(&Source::with_drop_ins(file, required)?, true)
    }

    /// Opens no file, so a topology that is in one is left out.
    pub fn parse(file: &Path, text: &str) -> Result<Self, ConfigError> {
        Self::combine(&[Source { file: file.into(), text: text.into() }], false)
    }

    pub fn schema() -> schemars::Schema {
        schemars::schema_for!(Document)
    }

    fn combine(sources: &[Source], opens_files: bool) -> Result<Self, ConfigError> {
        let mut layers = Layers::default();
        sources.iter().enumerate().try_for_each(|(index, source)| layers.add(source, index > 0))?;
        let document =
            Document::deserialize(toml::Deserializer::from(Spanned::new(0..0, layers.keys)))
                .map_err(|error| ConfigError::new(&sources[0].file, None, error.message()))?;

        let LaneTables { vip, standard, bulk } = document.lanes;
        let mut config = Self {
            ifaces: document.iface,
            link_rate: document.link_rate,
            shaper: document.shaper,
            xdp: document.xdp,
            observe: document.observe,
            negotiate_ecn: document.negotiate_ecn,
            lanes: Lanes(PerLane { vip, standard, bulk }),
            classifier: Classifier {
                rules: compile(layers.rules, RuleTable::compile)?,
                stacks: compile(layers.signatures, StackTable::compile)?,
                trust: document.trust,
                ..Classifier::default()
            },
            tunables: document.tuning,
            metrics: document.metrics,
            history: document.history,
            access: document.access,
            policies: compile(layers.policies, Policy::check_all)?,
            rdma: document.rdma,
            topology: None,
            hash: sources.iter().fold(0, |hash, source| hash.rotate_left(1) ^ fnv(&source.text)),
            origins: layers.origins,
        };
        for (table, checked) in [
            ("tuning", config.tunables.check()),
            ("history", config.history.check()),
            ("rdma", config.rdma.check()),
        ] {
            checked
                .map_err(|(key, problem)| config.error_at(&format!("{table}.{key}"), problem))?;
        }
        config.classifier.trust.check().map_err(|problem| config.error_at("trust", problem))?;
        config.check_lanes(None)?;

        let settings = document.topology;
        settings
            .check(!layers.groups.is_empty())
            .map_err(|(key, problem)| config.error_at(key, problem))?;
        if (opens_files || !settings.names_a_file())
            && let Some((topology, hash)) = settings.load(layers.groups, &config)?
        {
            config.topology = Some(topology.into());
            config.hash ^= hash;
        }
        Ok(config)
    }

    /// Takes the running config's values for such settings, and returns whether any differed.
    pub fn keep_what_needs_a_restart(&mut self, running: &Self) -> bool {
        let fixed = |of: &Self| {
            (of.ifaces.clone(), of.shaper, of.xdp, of.observe, of.negotiate_ecn.clone(), of.metrics)
        };
        let differed = fixed(self) != fixed(running);
        (self.ifaces, self.shaper, self.xdp, self.observe, self.negotiate_ecn, self.metrics) =
            fixed(running);
        differed
    }

    pub(super) fn file_that_set(&self, key: &str) -> Option<&Path> {
        self.origins.get(key).map(|(file, _)| file.as_path())
    }

    /// `key` is like `iface` or `lanes.bulk`.
    pub fn error_at(&self, key: &str, problem: impl Display) -> ConfigError {
        match self.origins.get(key) {
            Some((file, line)) => ConfigError::new(file, Some(*line), problem),
            None => ConfigError::new(Path::new(key), None, problem),
        }
    }

    pub fn check_lanes(&self, link: Option<Rate>) -> Result<(), ConfigError> {
        self.lanes
            .check(link)
            .map_err(|(lane, problem)| self.error_at(&format!("lanes.{lane}"), problem))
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
            ("\n[[policy]]\nphase = 'loading'", "v.toml:2: this policy does nothing"),
            ("[[policy]]\nphase = 'idle'", "v.toml:2: \"idle\" is not a phase"),
            ("[[policy]]\ntier = 8\nlane = 'vip'", "v.toml:1: there is no tier 8"),
            ("[[policy]]\ntier = 1\nweight = 2", "v.toml:1: a weight is a whole job's"),
            ("[[policy]]\nweight = 0", "v.toml:2: \"0\" is not a weight"),
            ("[[policy]]\nfloor = '9%'\nceiling = '5%'", "v.toml:1: the bulk floor (9%) is above"),
            ("[rdma]\npriority = 8", "v.toml:2: priority is 8"),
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
