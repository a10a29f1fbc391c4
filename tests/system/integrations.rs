//! The collector, the Python module and Slurm's scripts, against the real daemon. The kernel makes
//! no difference to these, so the guests skip this file.

use std::fs;
use std::net::TcpListener;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::os::unix::net::UnixListener;
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::{Command, ExitStatus};

use nix::sys::signal::Signal::{SIGCONT, SIGSTOP, SIGTERM};
use serde_json::{Value, json};
use tempfile::{TempDir, tempdir};
use viplane::lab::{Daemon, Host, IFACE};

use crate::rig::{BULK_RULE, Rig, VIPLANE, assert_flows, eventually};
use crate::workloads::{PYTHON, Process, script};

const SOURCE: &str = env!("CARGO_MANIFEST_DIR");
const COLLECT: &str = "collect --tier 0 --prometheus http://127.0.0.1:9090";

fn jobs(daemon: &Daemon) -> Vec<Value> {
    daemon.status().unwrap()["jobs"].as_array().cloned().unwrap_or_default()
}

/// Null if there is none.
fn job(daemon: &Daemon, name: &str) -> Value {
    jobs(daemon).into_iter().find(|job| job["name"] == name).unwrap_or_default()
}

/// The exporter, and a Prometheus that has scraped these of its pages.
fn monitored_switch(rig: &Rig, folder: &Path, page: &str) -> [Process; 2] {
    let exporter = Process::start(rig.node.netns.command(PYTHON).arg(script("hinted_switch.py")));
    let config = json!({
        "global": { "scrape_interval": "1s" },
        "scrape_configs": [{
            "job_name": "switch",
            "metrics_path": page,
            "static_configs": [{ "targets": ["127.0.0.1:9100"] }],
        }],
    });
    fs::write(folder.join("prometheus.yml"), config.to_string()).unwrap();
    let tools = std::env::var("VIPLANE_PROMETHEUS")
        .expect("scripts/test unpacks Prometheus, and says where");
    let mut prometheus = rig.node.netns.command(format!("{tools}/prometheus"));
    prometheus.args(["--config.file=prometheus.yml", "--storage.tsdb.path=data"]);
    prometheus.args(["--web.listen-address=127.0.0.1:9090", "--log.level=error"]);
    let both = [exporter.unwrap(), Process::start(prometheus.current_dir(folder)).unwrap()];
    eventually("Prometheus has scraped the switch", || {
        rig.viplane(folder, &format!("{COLLECT} --buffer buffer --once --run-dir .")).code == 0
    });
    both
}

/// Waits for a new decision that has, or has not, a ceiling that comes from telemetry.
fn await_brake(daemon: &mut Daemon, is_on: bool) {
    eventually(if is_on { "bulk is held" } else { "bulk is let go" }, || {
        let is_ours =
            |event: &&Value| event["type"] == "slice_decision" && event["direction"] == "egress";
        daemon.events().unwrap().iter().rfind(is_ours).is_some_and(|event| {
            let contexts = event["contexts"].as_array().unwrap();
            let is_told = contexts.iter().any(|context| context["source"] == "telemetry");
            (is_told, event["ceiling_bps"].is_number()) == (is_on, is_on)
        })
    });
}

#[test]
fn a_full_buffer_in_prometheus_holds_bulk_until_it_drains_or_the_data_ends() {
    let rig = Rig::new();
    let mut daemon = rig.start(BULK_RULE, &[]);
    // With a job there are slices throughout, so that the lifting is a decision too.
    assert_eq!(rig.command(&daemon, "hint start --whole-node --job 1").code, 0);
    let folder = daemon.folder().unwrap().to_owned();
    let [mut exporter, prometheus] = monitored_switch(&rig, &folder, "/metrics");
    let line =
        format!("exec {VIPLANE} {COLLECT} --buffer buffer --interval 300ms --run-dir . 2>log");
    let mut shell = rig.node.netns.command("sh");
    let _collector = Process::start(shell.args(["-c", &line]).current_dir(&folder)).unwrap();
    let transfer = rig.checkpoint();
    assert_flows(&transfer);

    for (share, is_held) in [("0.9", true), ("0", false), ("0.9", true), ("90", false)] {
        exporter.tell(share).unwrap();
        await_brake(&mut daemon, is_held);
    }
    exporter.tell("0.9").unwrap();
    await_brake(&mut daemon, true);
    drop(prometheus);
    await_brake(&mut daemon, false);
    assert_flows(&transfer);
    let log = fs::read_to_string(folder.join("log")).unwrap();
    for message in ["outside 0 to 1: 90", "cannot reach Prometheus"] {
        assert_eq!(log.matches(message).count(), 1, "{log}");
    }
    assert!(log.contains("reporting again"), "{log}");
}

#[test]
fn the_collector_names_each_cause_and_exits_with_its_code() {
    let rig = Rig::new();
    let daemon = rig.start("", &[]);
    let _switch = monitored_switch(&rig, daemon.folder().unwrap(), "/many");
    let _hung = rig.node.netns.enter(|| Ok(TcpListener::bind("127.0.0.1:9091")?)).unwrap();
    let at = |url: &str| format!("collect --tier 0 --ecn 0 --interval 1s --prometheus {url}");
    for (line, code, message) in [
        (format!("{COLLECT} --buffer buffer --ecn 0.5+0.1"), 0, ""),
        (format!("{COLLECT} --buffer buffer --ecn absent"), 1, "the ecn query gives no data"),
        (format!("{COLLECT} --buffer buffer{{port=\"idle\"}}"), 1, "gives NaN"),
        (format!("{COLLECT} --buffer buffer-1"), 1, "outside 0 to 1: -1"),
        (format!("{COLLECT} --buffer 1/0"), 1, "outside 0 to 1: inf"),
        (format!("{COLLECT} --buffer many"), 1, "over 1 MiB"),
        (format!("{COLLECT} --buffer buffer[1m]"), 2, "a range"),
        (format!("{COLLECT} --buffer max("), 2, "parse error"),
        (format!("{COLLECT} --ecn 0").replace("tier 0", "tier 1"), 2, "no peer is in tier 1"),
        (COLLECT.into(), 2, "--buffer"),
        (at("https://127.0.0.1:9090"), 2, "no TLS"),
        (at("http://127.0.0.1:9090/wrong"), 69, "404"),
        (at("http://127.0.0.1:9091"), 69, "does not answer in time"),
        (at("http://me:secret@127.0.0.1:9092"), 69, "cannot reach Prometheus at 127.0.0.1:9092"),
    ] {
        let ran = rig.command(&daemon, &format!("{line} --once"));
        assert!(ran.code == code && ran.stderr.contains(message), "{line}: {}", ran.stderr);
    }
    let line = format!("{COLLECT} --ecn 0 --once --run-dir .");
    let ran = rig.viplane(tempdir().unwrap().path(), &line);
    assert!(ran.code == 69 && ran.stderr.contains("no viplane is running"), "{}", ran.stderr);
}

/// The module as pip installs it, with no network.
struct Module(TempDir);

impl Module {
    fn install(rig: &Rig) -> Self {
        let folder = tempdir().unwrap();
        // From a copy, since pip builds in the source's folder.
        let pip = "-m pip install --no-index --no-build-isolation --no-cache-dir";
        let shown = folder.path().display();
        rig.run(&format!(
            "cp -r {SOURCE}/python {shown}\n{PYTHON} {pip} --target {shown}/site {shown}/python"
        ));
        Self(folder)
    }

    fn python(&self, python: &str, host: &Host, run_dir: &Path) -> Command {
        let mut command = host.netns.command("timeout");
        command.args(["120", python]).env("PYTHONPATH", self.0.path().join("site"));
        command.env("VIPLANE_RUN_DIR", run_dir).env("SLURM_JOB_ID", "42").env_remove("VIPLANE_JOB");
        command
    }

    fn case(&self, rig: &Rig, run_dir: &Path, name: &str, expected: &str) -> ExitStatus {
        let mut python = self.python(PYTHON, &rig.node, run_dir);
        python.args([&script("hinted_cases.py"), name]).env("EXPECTED", expected).status().unwrap()
    }
}

#[test]
fn the_installed_module_gives_hints_and_checkpoints() {
    let rig = Rig::new();
    let (mut daemon, module) = (rig.start("", &[]), Module::install(&rig));
    let folder = daemon.folder().unwrap().to_owned();
    assert!(module.case(&rig, &folder, "installed", "").success());
    assert_eq!(job(&daemon, "42")["phase"], "loading");
    assert_eq!(rig.command(&daemon, "hint end --job 42").code, 0);

    // Root's jobs would each want the whole node.
    for (uid, name) in (1000..).zip(["infeasible", "feasible", "failing", "long"]) {
        assert_eq!(rig.command(&daemon, &format!("hint start --job {name} --user {uid}")).code, 0);
    }
    assert!(module.case(&rig, &folder, "checkpoints", "").success());
    daemon.wait_for(|event| event["change"] == "ended" && event["job"] == "long").unwrap();
    assert_eq!(job(&daemon, "feasible")["phase"], Value::Null);
    let events = daemon.events().unwrap();
    let told = |name: &str, key: &str| -> Vec<Value> {
        let is_its = |event: &&Value| event["type"] == "checkpoint" && event["job"] == name;
        events.iter().filter(is_its).map(|event| event[key].clone()).collect()
    };
    assert_eq!(told("infeasible", "state"), ["infeasible", "accepted", "finished"]);
    assert_eq!(told("infeasible", "deadline_ms"), [json!(1000.0), Value::Null, Value::Null]);
    assert_eq!(told("feasible", "state"), ["accepted", "finished"]);
    assert_eq!(told("failing", "state"), ["accepted", "finished"]);
    assert_eq!(told("failing", "urgent"), [true, true]);
    assert_eq!(told("long", "state").last().unwrap(), "finished");
}

#[test]
fn an_absent_or_hung_daemon_neither_holds_up_the_job_nor_fails_it() {
    let (rig, folder) = (Rig::new(), tempdir().unwrap());
    let module = Module::install(&rig);
    assert!(module.case(&rig, folder.path(), "without_an_answer", "no daemon").success());
    let _hung = UnixListener::bind(folder.path().join("hints.sock")).unwrap();
    assert!(module.case(&rig, folder.path(), "without_an_answer", "does not answer").success());
}

#[test]
fn a_forked_child_gives_its_own_hints_and_leaves_its_parents_checkpoint() {
    let rig = Rig::new();
    let (daemon, module) = (rig.start("", &[]), Module::install(&rig));
    assert_eq!(rig.command(&daemon, "hint start --job worker --user 1000").code, 0);
    // It kills itself in the block.
    assert_eq!(module.case(&rig, daemon.folder().unwrap(), "forks", "").signal(), Some(9));
    assert_eq!(job(&daemon, "worker")["phase"], "loading");
    let parent = job(&daemon, "parent");
    assert!(parent["phase"] == "evaluation" && parent["checkpoint"].is_object(), "{parent}");
}

/// Both ranks are on the node if `is_local`, and otherwise the second has no daemon.
fn train(python: &str, is_local: bool, flags: &[&str], bytes_per_parameter: u64) {
    let (rig, nowhere) = (Rig::new(), tempdir().unwrap());
    let (mut daemon, module) = (rig.start("", &[]), Module::install(&rig));
    let here = (&rig.node, daemon.folder().unwrap());
    let mut ranks = [(0, here), (1, if is_local { here } else { (&rig.peer, nowhere.path()) })]
        .map(|(rank, (host, run_dir))| {
            let mut command = module.python(python, host, run_dir);
            command.arg(script("hinted_ddp.py")).args(flags).arg(format!("--rank={rank}"));
            command.arg(format!("--store={}:29500", rig.node.address));
            command.env("GLOO_SOCKET_IFNAME", IFACE).env("TORCH_CPP_LOG_LEVEL", "ERROR");
            Process::start(&mut command).unwrap()
        });
    // Some releases of Gloo also say that they have connected.
    let results: [Value; 2] = ranks.each_ref().map(|rank| {
        std::iter::repeat_with(|| rank.line().unwrap())
            .find_map(|line| serde_json::from_str(&line).ok())
            .unwrap()
    });
    assert!(results.iter().all(|result| result["same"] == true), "{results:?}");

    // One rank speaks, and says nothing in no_sync() or an evaluation. The first step is for learning.
    let bytes = json!(results[0]["parameters"].as_u64().unwrap() * bytes_per_parameter);
    let step = [bytes, json!("collective"), json!("compute")];
    let hints = results.iter().flat_map(|result| result["hints"].as_array().unwrap());
    let said: Vec<_> = hints.map(|hint| hint.get("phase").unwrap_or(&hint["bytes"])).collect();
    assert_eq!(said, step.iter().cycle().take(4 * 3).skip(1).collect::<Vec<_>>());

    daemon.wait_for(|event| event["type"] == "checkpoint" && event["state"] == "accepted").unwrap();
    assert_eq!(job(&daemon, "42")["phase"], "compute");
    ranks.iter_mut().for_each(|rank| rank.tell("").unwrap());
    daemon.wait_for(|event| event["type"] == "checkpoint" && event["state"] == "finished").unwrap();
}

fn current_torch() -> String {
    std::env::var("VIPLANE_CURRENT_TORCH_PYTHON").expect("scripts/test installs it, and says where")
}

#[test]
fn the_ddp_hook_announces_each_step_and_changes_no_parameter() {
    train(&std::env::var("VIPLANE_TORCH_PYTHON").unwrap_or(PYTHON.into()), false, &[], 4);
    train(&current_torch(), false, &[], 4);
}

#[test]
fn the_ddp_hook_wraps_another_and_only_one_rank_on_a_node_speaks() {
    train(&current_torch(), true, &["--fp16"], 2);
}

/// Runs the scripts as slurmd does, through links, with stand-ins for `logger` and `slurmd -V`.
struct Slurmd<'a> {
    rig: &'a Rig,
    run_dir: std::path::PathBuf,
    tools: TempDir,
}

impl<'a> Slurmd<'a> {
    fn new(rig: &'a Rig, daemon: &Daemon) -> Self {
        let tools = tempdir().unwrap();
        symlink(VIPLANE, tools.path().join("viplane")).unwrap();
        for name in ["prolog", "prolog-whole-node", "epilog"] {
            symlink(format!("{SOURCE}/packaging/slurm/{name}"), tools.path().join(name)).unwrap();
        }
        for (name, body) in [("logger", "echo \"$*\" >>syslog"), ("slurmd", "echo slurm $RELEASE")]
        {
            let path = tools.path().join(name);
            fs::write(&path, format!("#!/bin/sh\n{body}\n")).unwrap();
            fs::set_permissions(path, fs::Permissions::from_mode(0o755)).unwrap();
        }
        Self { rig, run_dir: daemon.folder().unwrap().into(), tools }
    }

    /// On a node with cgroup v2. Returns what it told syslog.
    fn run(&self, name: &str, variables: &str) -> String {
        let (tools, run_dir) = (self.tools.path().display(), self.run_dir.display());
        let line = format!(
            "mount -t tmpfs none /sys/fs/cgroup; touch /sys/fs/cgroup/cgroup.controllers; : >syslog
             exec timeout 30 env -i VIPLANE_PATH={tools} VIPLANE_RUN_DIR={run_dir} \
                SLURM_CONF={tools}/slurm.conf SLURM_JOB_UID=1000 {variables} {tools}/{name}"
        );
        let mut shell = self.rig.node.netns.command("unshare");
        let ran = shell.args(["--mount", "sh", "-ec", &line]).current_dir(&self.tools).output();
        assert!(ran.as_ref().unwrap().status.success(), "{name}: {ran:?}");
        fs::read_to_string(self.tools.path().join("syslog")).unwrap()
    }
}

#[test]
fn the_prolog_starts_a_job_with_its_user_and_cgroup_and_the_epilog_ends_it() {
    let rig = Rig::new();
    let daemon = rig.start("", &[]);
    let slurmd = Slurmd::new(&rig, &daemon);
    let cgroup_with = |variables: &str| {
        assert_eq!(slurmd.run("prolog", &format!("SLURM_JOB_ID=42 {variables}")), "");
        let started = job(&daemon, "42");
        assert!(started["uid"] == 1000 && started["whole_node"] == false, "{started}");
        slurmd.run("epilog", "SLURM_JOB_ID=42");
        assert!(jobs(&daemon).is_empty());
        started["cgroup"].clone()
    };
    assert_eq!(cgroup_with(""), "*/job_42");
    assert_eq!(cgroup_with("SLURM_JOB_SLUID=sAB RELEASE=25.11.2"), "*/job_42");
    assert_eq!(cgroup_with("SLURM_JOB_SLUID=sAB RELEASE=26.05.0"), "*/sAB");
    assert_eq!(cgroup_with("SLURM_JOB_SLUID=sAB"), Value::Null);
    assert_eq!(cgroup_with("VIPLANE_CGROUP="), Value::Null);
    fs::write(slurmd.tools.path().join("cgroup.conf"), "cgroupjobidpaths=Yes\n").unwrap();
    assert_eq!(cgroup_with("SLURM_JOB_SLUID=sAB RELEASE=26.05.0"), "*/job_42");

    slurmd.run("prolog-whole-node", "SLURM_JOB_ID=43 SLURM_JOB_END_TIME=99999999999");
    let first = job(&daemon, "43");
    assert!(first["whole_node"] == true && first["expires_in_s"].as_f64() > Some(3e7), "{first}");
    slurmd.run("prolog-whole-node", "SLURM_JOB_ID=44");
    assert_eq!(
        (job(&daemon, "43"), job(&daemon, "44")["whole_node"].clone()),
        (Value::Null, true.into())
    );
}

#[test]
fn the_prolog_and_the_epilog_succeed_with_a_frozen_or_absent_daemon() {
    let rig = Rig::new();
    let mut daemon = rig.start("", &[]);
    let slurmd = Slurmd::new(&rig, &daemon);
    let all_say = |variables: &str, message: &str| {
        for name in ["prolog", "prolog-whole-node", "epilog"] {
            let syslog = slurmd.run(name, variables);
            assert!(syslog.contains(message), "{name}: {syslog}");
        }
    };
    daemon.signal(SIGSTOP).unwrap();
    all_say("SLURM_JOB_ID=42", "does not answer");
    daemon.signal(SIGCONT).and_then(|()| daemon.stop(SIGTERM)).unwrap();
    all_say("SLURM_JOB_ID=42", "no viplane is running");
    all_say("", "was not taken");
}
