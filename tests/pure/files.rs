//! `check` and `report`, as a user runs them.

use std::fs;
use std::path::Path;
use std::process::Command;

const EVENTS: &str = include_str!("../data/events-v1.jsonl");

/// The exit code and stderr. Neither command prints anything on stdout.
fn viplane(folder: &Path, arguments: &str) -> (i32, String) {
    let mut command = Command::new(env!("CARGO_BIN_EXE_viplane"));
    let output = command.current_dir(folder).args(arguments.split(' ')).output().unwrap();
    assert_eq!(output.stdout, b"");
    (output.status.code().unwrap(), String::from_utf8(output.stderr).unwrap())
}

fn report(events: &str) -> (i32, String, String) {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("e.jsonl"), events).unwrap();
    fs::write(folder.path().join("r.html"), "the old page").unwrap();
    let (code, said) = viplane(folder.path(), "report e.jsonl -o r.html");
    assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 2);
    (code, said, fs::read_to_string(folder.path().join("r.html")).unwrap())
}

#[test]
fn check_names_the_file_and_the_line() {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("good.toml"), "[[rule]]\nlane = 'bulk'\nport = 2049").unwrap();
    fs::write(folder.path().join("bad.toml"), "\n[lanes.bulk]\nflor = '5%'").unwrap();
    for (arguments, code, text) in [
        ("check good.toml", 0, "good.toml is valid"),
        ("check --config good.toml", 0, "good.toml is valid"),
        ("check bad.toml", 78, "bad.toml:3: unknown key \"flor\": did you mean \"floor\"?"),
        ("check none.toml", 78, "none.toml: cannot read it"),
        ("check .", 78, "cannot read it"),
        ("check", 2, "required"),
    ] {
        let (exited, said) = viplane(folder.path(), arguments);
        assert!(exited == code && said.contains(text), "{arguments}: {exited}, {said}");
    }
}

#[test]
fn every_config_in_the_docs_is_valid() {
    let examples = include_str!("../../docs/config.md").split("```toml\n").skip(1);
    let checked = examples.map(|example| {
        let text = example.split("```").next().unwrap();
        viplane::policy::Config::parse(Path::new("config.md"), text).unwrap();
    });
    assert!(checked.count() > 0);
}

#[test]
fn a_version_1_stream_gives_a_page_that_needs_nothing_else() {
    let (code, said, page) = report(EVENTS);
    assert_eq!((code, said.as_str()), (0, ""));
    assert_eq!(page.matches("<svg").count(), 6);
    for name in ["capacity", "bulk", "vip", "in the fabric", "forecast length"] {
        assert!(page.contains(&format!("\n{name}\n")), "no series is named {name}");
    }
    assert!(!page.contains("src=") && !page.contains("href=") && !page.contains("<script"));
}

#[test]
fn the_page_is_the_same_however_the_stream_was_saved() {
    let unknown = r#"{"v":1,"type":"new","time":"2026-01-01T00:00:00Z","host":"h","seq":9}"#;
    for variant in [
        EVENTS.replace('\n', "\r\n"),
        format!("\u{feff}{EVENTS}\n\n"),
        EVENTS.trim_end().into(),
        format!("{EVENTS}{unknown}\n"),
    ] {
        assert_eq!(report(&variant), report(EVENTS));
    }
}

#[test]
fn a_torn_last_line_is_left_out_and_named() {
    let (code, said, page) = report(&format!("{EVENTS}{}", &EVENTS[..40]));
    assert_eq!((code, page), (0, report(EVENTS).2));
    assert!(
        said.contains(&format!("e.jsonl:{}: the line is cut short", EVENTS.lines().count() + 1)),
        "{said}"
    );
}

#[test]
fn a_bad_stream_leaves_the_old_page() {
    for (events, text) in [
        (format!("\nhello\n{EVENTS}"), "e.jsonl:2: this is not a line of JSON"),
        (EVENTS.replace("\"v\":1", "\"v\":2"), "e.jsonl:1: events of version 2 need a newer"),
        ("{}\n".into(), "e.jsonl:1: this is not a viplane event"),
        (String::new(), "holds no lane_stats or burst events"),
    ] {
        let (code, said, page) = report(&events);
        assert!(code == 1 && said.contains(text) && page == "the old page", "{code}: {said}");
    }
}

#[test]
fn names_stay_plain_text() {
    let (_, _, page) = report(&EVENTS.replace("\"e0\"", "\"<script>\""));
    assert!(page.contains("&lt;script&gt;") && !page.contains("<script>"));
}

#[test]
fn a_later_drop_in_wins_and_an_error_names_its_file() {
    let folder = tempfile::tempdir().unwrap();
    let write = |name: &str, text: &str| fs::write(folder.path().join(name), text).unwrap();
    fs::create_dir(folder.path().join("v.toml.d")).unwrap();
    write(
        "v.toml",
        "iface = ['a', 'b']\n[lanes.bulk]\nfloor = '10%'\nceiling = '90%'\n[[rule]]\nlane = 'bulk'",
    );
    write("v.toml.d/20-b.toml", "iface = 'c'\n[[rule]]\nlane = 'vip'\nport = 1");
    write("v.toml.d/10-a.toml", "\u{feff}iface = 'd'\r\n[lanes.Bulk]\r\nceiling = '50 %'\r\n");
    ["v.toml.d/.hidden.toml", "v.toml.d/20-b.toml.bak"]
        .iter()
        .for_each(|name| write(name, "not a config"));

    let config = viplane::policy::Config::load(&folder.path().join("v.toml"), true).unwrap();
    let names: Vec<_> =
        config.classifier.rules.rules.iter().map(|rule| rule.name.as_deref().unwrap()).collect();
    let bulk = [config.lanes.0.bulk.floor, config.lanes.0.bulk.ceiling]
        .map(|rate| rate.unwrap().to_string());
    assert_eq!(
        (config.ifaces.join(" "), names, bulk.join(" ")),
        ("c".into(), vec!["#1@20-b", "#1"], "10% 50%".into())
    );

    write("v.toml.d/30-c.toml", "\n\n[lanes.bulk]\nfloor = '60%'");
    let (code, said) = viplane(folder.path(), "check v.toml");
    assert!(
        code == 78 && said.contains("30-c.toml:3: the bulk floor (60%) is above its ceiling (50%)"),
        "{said}"
    );
    fs::File::create(folder.path().join("v.toml.d/30-c.toml")).unwrap().set_len(1 << 40).unwrap();
    assert!(viplane(folder.path(), "check v.toml").1.contains("at most 16 MiB"));
}
