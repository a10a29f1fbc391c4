//! What an operator sees of a daemon, and who may. The kernel makes no difference to these, so the
//! guests skip this file.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixStream;
use std::process::{Command, Stdio};
use std::time::Duration;

use nix::sys::signal::Signal::SIGTERM;
use serde_json::{Value, json};
use viplane::lab::{Collective, Daemon, Step, Transfer};

use crate::rig::{BULK_RULE, Rig, VIPLANE, assert_flows, device, eventually};
use crate::workloads::stacks::Stack;
use crate::workloads::{PYTHON, Process, script};

const STEP: Step = Step { compute: Duration::from_millis(40), jitter: 0.0, bytes: 100_000 };

fn job(rig: &Rig) -> Collective {
    Collective::connect([&rig.node, &rig.peer], STEP, 1).unwrap()
}

fn spawn(rig: &Rig, daemon: &Daemon, line: &str) -> Process {
    let mut shell = rig.node.netns.command("sh");
    Process::start(shell.args(["-c", line]).env("V", VIPLANE).current_dir(daemon.folder().unwrap()))
        .unwrap()
}

pub fn fits_schema(subject: &str, instances: &[Value]) -> bool {
    let schema = tempfile::NamedTempFile::new().unwrap();
    Command::new(VIPLANE)
        .args(["schema", subject])
        .stdout(schema.reopen().unwrap())
        .status()
        .unwrap();
    let mut check = Command::new(PYTHON);
    let mut check = check
        .arg(script("check_schema.py"))
        .arg(schema.path())
        .stdin(Stdio::piped())
        .spawn()
        .unwrap();
    instances
        .iter()
        .for_each(|instance| drop(writeln!(check.stdin.as_ref().unwrap(), "{instance}")));
    check.wait().unwrap().success()
}

#[test]
fn real_output_and_the_manuals_configs_fit_the_schemas() {
    let rig = Rig::new();
    let rack = "[topology]\nuplinks = { 1 = '30mbit' }\n[[topology.group]]\nname = 'rack'\npeer = '10.77.1.0/24'";
    let mut daemon = rig.start(
        &format!("{BULK_RULE}{rack}"),
        &["--iface", "e0", "--iface", "late*", "--stats-interval", "200ms"],
    );
    let _checkpoint = rig.checkpoint();
    rig.run("ip link add late0 type veth peer name other\ntc qdisc del dev e0 root");
    for command in
        ["reload", "rule add --lane vip --port 9", "hint checkpoint", "pause --state-dir ."]
    {
        rig.command(&daemon, command);
    }
    let tune = json!({ "request": "tune", "tuning": { "tick": "7ms" }, "lifetime": "1s" });
    daemon.ask(tune).unwrap();
    daemon.wait_for(|event| event["type"] == "device_added").unwrap();
    rig.run("ip link del late0\nip link set e0 mtu 1400");
    daemon.wait_for(|event| event["type"] == "paused").unwrap();
    rig.command(&daemon, "resume --state-dir .");
    job(&rig).run(Duration::from_secs(2), || false).unwrap();
    assert!(fits_schema("status", &[daemon.status().unwrap()]));
    assert!(fits_schema("flows", &[daemon.ask(json!({ "request": "explain" })).unwrap()]));
    daemon.stop(SIGTERM).unwrap();
    daemon.wait_for(|event| event["type"] == "stopped").unwrap();

    let events = daemon.events().unwrap();
    let manual = include_str!("../../docs/events.md");
    for kind in viplane::report::schema::event_types() {
        assert!(
            events.iter().any(|event| event["type"] == kind)
                && manual.contains(&format!("`{kind}`")),
            "{kind}"
        );
    }
    assert!(fits_schema("events", events));
    let mut wrong = events[0].clone();
    wrong["pid"] = "one".into();
    assert!(!fits_schema("events", &[wrong]));

    let manuals = [
        include_str!("../../docs/config.md"),
        include_str!("../../docs/hints.md"),
        include_str!("../../docs/rdma.md"),
        include_str!("../../docs/topology.md"),
    ];
    let examples = manuals.iter().flat_map(|manual| manual.split("```toml\n").skip(1));
    let configs: Vec<Value> = examples
        .map(|example| toml::from_str(example.split("```").next().unwrap()).unwrap())
        .collect();
    assert!(
        fits_schema("config", &configs)
            && !fits_schema("config", &[json!({ "lanes": { "gold": {} } })])
    );
}

#[test]
fn events_can_be_followed_while_stdout_is_closed_or_full() {
    for stdout in [Stdio::piped(), File::create("/dev/full").unwrap().into()] {
        let (rig, folder) = (Rig::new(), tempfile::tempdir().unwrap());
        let mut run = rig.node.netns.command(VIPLANE);
        run.args(
            "run --config /dev/null --run-dir . --state-dir . --stats-interval 10ms".split(' '),
        );
        let mut daemon =
            run.current_dir(&folder).stdout(stdout).stderr(Stdio::null()).spawn().unwrap();
        drop(daemon.stdout.take());
        assert_eq!(rig.viplane(folder.path(), "status --wait --run-dir .").code, 0);

        let checkpoint = rig.checkpoint();
        let followed =
            rig.viplane(folder.path(), "events --type lane_stats --iface e0 --count 3 --run-dir .");
        assert_eq!(
            (
                followed.code,
                followed.stdout.matches("\"lane_stats\"").count(),
                followed.stdout.lines().count()
            ),
            (0, 3, 3)
        );
        assert_flows(&checkpoint);
        assert!(
            rig.viplane(folder.path(), "events --type lane_stat --run-dir .")
                .stderr
                .contains("lane_stats")
        );
        assert_eq!(rig.viplane(folder.path(), "stop --run-dir .").code, 0);
        assert!(daemon.wait().unwrap().success());
        assert_eq!(rig.viplane(folder.path(), "status --wait 200ms --run-dir .").code, 69);
    }
}

#[test]
fn reading_and_changing_are_given_to_groups_separately() {
    let rig = Rig::new();
    let daemon = rig.start("", &[]);
    let folder = daemon.folder().unwrap();
    fs::set_permissions(folder, fs::Permissions::from_mode(0o755)).unwrap();
    fs::copy(VIPLANE, folder.join("viplane")).unwrap();
    let codes = |group: u32| {
        let user = format!("setpriv --reuid 65534 --regid 65534 --groups 7,{group} ./viplane");
        ["status", "rule add --lane vip --port 9"]
            .map(|line| rig.program(folder, &format!("{user} {line} --run-dir .")).code)
    };
    assert_eq!(codes(1001), [77, 77]);
    fs::write(folder.join("viplane.toml"), "[access]\nread = 1001\nchange = 1002").unwrap();
    assert_eq!(rig.command(&daemon, "reload").code, 0);
    assert_eq!([1000, 1001, 1002].map(codes), [[77, 77], [0, 77], [0, 0]]);

    let flood = "for i in $(seq 2000); do setpriv --reuid 65534 --groups 1001 ./viplane status --run-dir . 2>&1; done";
    spawn(&rig, &daemon, flood).wait_for("too many requests").unwrap();
    daemon.status().unwrap();
}

#[test]
fn a_request_that_is_slow_or_large_is_refused_and_holds_up_no_other() {
    let rig = Rig::new();
    let daemon = rig.start("", &[]);
    let connect = || UnixStream::connect(daemon.folder().unwrap().join("control.sock")).unwrap();
    let answer = |mut socket: UnixStream| {
        let mut answer = [0; 200];
        socket
            .read(&mut answer)
            .map(|length| String::from_utf8_lossy(&answer[..length]).into_owned())
            .unwrap()
    };
    let (mut slow, mut large) = (connect(), connect());
    large.write_all(&[b' '; 70_000]).unwrap();
    eventually("the slow one is cut off", || daemon.status().is_ok() && slow.write(b" ").is_err());
    assert!(answer(slow).contains("within a second") && answer(large).contains("64 KiB"));
}

#[test]
fn prometheus_scrapes_all_that_the_dashboard_and_the_alerts_ask_for() {
    let rig = Rig::new();
    rig.run("ip link add a\"<b> up type veth peer name other");
    let daemon = rig
        .start("", &["--metrics", "--iface", "e0", "--iface", "a*", "--stats-interval", "100ms"]);
    assert!(rig.run("ss -Hltn").contains("127.0.0.1:9469"));
    job(&rig).run(Duration::from_secs(1), || false).unwrap();
    let tools = std::env::var("VIPLANE_PROMETHEUS")
        .expect("scripts/test unpacks Prometheus, and says where");
    let packaging = concat!(env!("CARGO_MANIFEST_DIR"), "/packaging");
    rig.run(&format!("{tools}/promtool test rules {packaging}/../tests/data/alerts-test.yaml"));

    let config = json!({
        "global": { "scrape_interval": "200ms" },
        "rule_files": [format!("{packaging}/prometheus/alerts.yaml")],
        "scrape_configs": [{ "job_name": "viplane", "static_configs": [{ "targets": ["127.0.0.1:9469"] }] }],
    });
    fs::write(daemon.folder().unwrap().join("prometheus.yml"), config.to_string()).unwrap();
    let flags =
        "--config.file prometheus.yml --storage.tsdb.path data --web.listen-address 127.0.0.1:9090";
    let _prometheus = spawn(&rig, &daemon, &format!("exec {tools}/prometheus {flags} 2>&1"));
    let has_answer = |query: &str| {
        let mut curl = rig.node.netns.command("curl");
        curl.args([
            "-qs",
            "--noproxy",
            "*",
            "http://127.0.0.1:9090/api/v1/query",
            "--data-urlencode",
        ]);
        let answer = serde_json::from_slice::<Value>(
            &curl.arg(format!("query={query}")).output().unwrap().stdout,
        );
        answer.is_ok_and(|answer| answer["data"]["result"][0].is_object())
    };

    let read = |file| fs::read_to_string(format!("{packaging}/{file}")).unwrap();
    let (dashboard, alerts) = (
        serde_json::from_str::<Value>(&read("grafana/viplane.json")).unwrap(),
        read("prometheus/alerts.yaml"),
    );
    let panels = dashboard["panels"]
        .as_array()
        .unwrap()
        .iter()
        .flat_map(|panel| panel["targets"].as_array().unwrap());
    let panels = panels.map(|target| {
        target["expr"]
            .as_str()
            .unwrap()
            .replace("$__rate_interval", "1m")
            .replace("$instance", ".*")
    });
    let named = alerts
        .split(|c: char| !c.is_ascii_lowercase() && c != '_')
        .filter(|word| word.starts_with("viplane_"));
    for query in
        panels.chain(named.map(String::from)).chain([r#"viplane_shaping{iface="a\"<b>"}"#.into()])
    {
        eventually(&query, || has_answer(&query));
    }
    let (page, manual) = (
        rig.run("curl -qs --noproxy * 127.0.0.1:9469/metrics"),
        include_str!("../../docs/metrics.md"),
    );
    for name in
        page.lines().filter_map(|line| line.strip_prefix("# TYPE viplane_")?.split(' ').next())
    {
        assert!(manual.contains(&format!("`{name}")), "the manual lacks {name}");
    }
}

#[test]
fn why_tells_a_vip_ceiling_from_a_slow_fabric_and_from_slow_compute() {
    let mut rig = Rig::new();
    let daemon =
        rig.start("[history]\ninterval = '400ms'", &["--history", "--stats-interval", "200ms"]);
    let (folder, mut steady) = (daemon.folder().unwrap(), job(&rig));
    let mut causes_after = |seconds: u64, pause: Duration| {
        let rest = || {
            std::thread::sleep(pause);
            false
        };
        steady.run(Duration::from_secs(seconds), rest).unwrap();
        let found = Command::new(VIPLANE)
            .args(["why", "--json", "--since", "1s", "--state-dir"])
            .arg(folder)
            .output()
            .unwrap();
        let found: Value = serde_json::from_slice(&found.stdout).unwrap();
        found["episodes"]
            .as_array()
            .unwrap()
            .iter()
            .map(|episode| episode["cause"].clone())
            .collect::<Vec<_>>()
    };
    causes_after(4, Duration::ZERO);
    assert_eq!(causes_after(2, Duration::from_millis(150)), ["elsewhere"]);
    rig.fabric.set_rate(crate::rig::RATE.scaled(0.1)).unwrap();
    assert_eq!(causes_after(3, Duration::ZERO), ["fabric"]);
    rig.fabric.set_rate(crate::rig::RATE).unwrap();
    fs::write(
        folder.join("viplane.toml"),
        "[history]\ninterval = '400ms'\n[lanes.vip]\nceiling = '10%'",
    )
    .unwrap();
    rig.command(&daemon, "reload");
    assert_eq!(causes_after(3, Duration::ZERO), ["viplane"]);
}

#[test]
fn a_trial_finds_the_benefit_beside_a_checkpoint_and_leaves_shaping_on() {
    let rig = Rig::new();
    let daemon = rig.start(BULK_RULE, &[]);
    let (mut job, _checkpoint) =
        (job(&rig), Transfer::start(&rig.node, &rig.peer, 2049, 8).unwrap());
    job.run(Duration::from_secs(1), || false).unwrap();
    let mut trial = || -> Value {
        let ran = std::thread::scope(|scope| {
            let line = "trial --json --slot 2s --duration 28s";
            let trial = scope.spawn(|| rig.command(&daemon, line));
            job.run(Duration::MAX, || trial.is_finished()).unwrap();
            trial.join().unwrap()
        });
        serde_json::from_str(&ran.stdout).expect(&ran.stderr)
    };
    // One long timeout in an unprotected slot can widen the interval of seven pairs past zero.
    let found = Some(trial()).filter(|first| first["verdict"] != "no_benefit");
    let found = found.unwrap_or_else(trial);
    assert!(
        found["verdict"] == "benefit" && found["bulk_bps"]["off"]["mean"].as_f64() > Some(1e7),
        "{found}"
    );
    eventually("shaping is on", || device(&daemon)["shaping"] == true);
}

#[test]
fn top_shows_lanes_flows_and_the_forecast_and_puts_the_terminal_back() {
    let rig = Rig::new();
    let daemon = rig.start(&BULK_RULE.replace("'checkpoints'", r#""a\u001b[2Jb""#), &[]);
    let _checkpoint = rig.checkpoint();
    job(&rig).run(Duration::from_secs(1), || false).unwrap();
    let mut top = spawn(
        &rig,
        &daemon,
        "script -qec \"stty rows 50 cols 160; $V top --run-dir .; stty -a\" /dev/null",
    );
    for shown in ["forecast: 0.1 MB", "bulk out", r"rule a\u{1b}[2Jb"] {
        top.wait_for(shown).unwrap();
    }
    top.tell("q").unwrap();
    top.wait_for("\x1b[?1049l").and_then(|()| top.wait_for(" icanon ")).unwrap();
    assert_eq!(rig.command(&daemon, "top").code, 2);
}

/// Runs with a /sys/class that holds one active RoCE port, on this device.
fn beside_rdma(iface: &str, command: &str) -> String {
    let port = "/sys/class/infiniband/mlx5_0/ports/1";
    let fixture = format!(
        "mkdir -p {port}/gid_attrs/ndevs; echo 4: ACTIVE >{port}/state; echo {iface} >{port}/gid_attrs/ndevs/0"
    );
    format!(
        "exec unshare --mount sh -ec 'mount -t tmpfs none /sys/class; {fixture}; exec {command}'"
    )
}

#[test]
fn bulk_yields_to_an_rdma_ports_counters_only_where_the_operator_asks() {
    let (rig, folder) = (Rig::new(), tempfile::tempdir().unwrap());
    let file = |name: &str| folder.path().join(name);
    let fixture = "P=/sys/class/infiniband/mlx5_0; mount -t tmpfs none /sys/class
        mkdir -p $P/ports/1/gid_attrs/ndevs $P/device /sys/class/mlx5_core; ln -s /sys/class/mlx5_core $P/device/driver
        ln -s $PWD $P/ports/1/counters; cd $P/ports/1
        echo 4: ACTIVE >state; echo Ethernet >link_layer; echo e0 >gid_attrs/ndevs/0; cd counters
        exec $0 run --iface e0 --link-rate 40mbit --config viplane.toml --run-dir . --state-dir .";
    let count = |words: u128| {
        fs::write(file("next"), words.to_string()).unwrap();
        fs::rename(file("next"), file("port_xmit_data")).unwrap();
    };
    count(0);
    fs::write(file("port_rcv_data"), "0").unwrap();
    fs::write(file("viplane.toml"), BULK_RULE).unwrap();
    let mut run = rig.node.netns.command("unshare");
    run.args(["--mount", "sh", "-ec", fixture, VIPLANE]).current_dir(&folder);
    let daemon = Process::start(&mut run).unwrap().stopped_gently();
    daemon.wait_for("\"ready\"").unwrap();

    let (checkpoint, started) = (rig.checkpoint(), std::time::Instant::now());
    let status = || {
        // As fast as the link.
        count(started.elapsed().as_micros() * 5 / 4);
        viplane::daemon::socket::ask(folder.path(), &viplane::daemon::socket::Request::Status)
            .unwrap()
    };
    let decision = || status()["devices"][0]["decisions"]["egress"].clone();
    eventually("the port is reported", || {
        assert_ne!(decision()["reason"], "rdma");
        status()["rdma"][0]["sent_bytes"].as_u64() > Some(5_000_000)
    });
    fs::write(
        file("viplane.toml"),
        format!("{BULK_RULE}[rdma]\nprotect = true\ninterval = '200ms'"),
    )
    .unwrap();
    assert_eq!(rig.viplane(folder.path(), "reload --run-dir .").code, 0);
    eventually("bulk is down to the floors", || {
        let decision = decision();
        decision["reason"] == "rdma" && decision["rate_bps"].as_u64() < Some(4_100_000)
    });
    daemon.wait_for(r#""source":"rdma""#).unwrap();
    daemon.wait_for(r#""rate_bps":40000000"#).unwrap();
    assert_flows(&checkpoint);
}

#[test]
fn doctor_gives_each_problem_its_remedy_and_changes_nothing() {
    let rig = Rig::new();
    let daemon = rig.start("", &["--observe"]);
    rig.run("tc qdisc add dev e0 root handle 1: tbf rate 1gbit burst 1m limit 1m");
    let before = rig.state();
    let doctor =
        spawn(&rig, &daemon, &beside_rdma("e0", "$V doctor --json --config /dev/null 2>/dev/null"));
    let found: Value = serde_json::from_str(&doctor.line().unwrap()).unwrap();
    let checks = found["checks"].as_array().unwrap();
    let level =
        |name: &str| checks.iter().find(|check| check["name"] == name).unwrap()["level"].clone();
    assert_eq!(
        ["btf", "jit", "neighbours", "rdma", "qdisc"].map(level),
        ["ok", "ok", "ok", "warn", "fail"]
    );
    assert!(
        checks.iter().all(|check| (check["level"] == "ok") == check["remedy"].is_null()),
        "{found}"
    );
    let programs = found["programs"].as_array().unwrap();
    assert!(
        programs.len() == 4
            && programs
                .iter()
                .all(|one| one["verified_instructions"] != 0 && one["jit_bytes"] != 0)
    );
    let for_people = rig.viplane(daemon.folder().unwrap(), "doctor --config /dev/null");
    assert!(
        for_people.code == 69
            && for_people.stdout.contains("--replace-qdisc")
            && rig.state() == before
    );
}

#[test]
fn a_job_or_rdma_on_a_device_that_is_not_managed_is_warned_of() {
    let rig = Rig::new();
    rig.run("ip link add mgmt up type veth peer name roce");
    let _job = Stack::named("nccl-peer").start(&rig.node, &rig.peer).unwrap();
    let mut earlier = rig.start("", &[]);
    earlier.stop(SIGTERM).unwrap();
    assert!(earlier.events().unwrap().iter().all(|event| event["code"] != "unmanaged_device"));
    let run = "$V run --iface mgmt --config /dev/null --run-dir . --state-dir . 2>/dev/null";
    let daemon = spawn(&rig, &earlier, &beside_rdma("roce", run)).stopped_gently();
    daemon.wait_for(") uses e0, which viplane does not manage").unwrap();
    daemon.wait_for("the RDMA port mlx5_0/1 uses roce").unwrap();
}
