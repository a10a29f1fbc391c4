//! Too heavy for an emulator, so the guests skip this file.

use std::fs;
use std::io::{self, Read, Write};
use std::net::TcpListener;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;
use std::thread;
use std::time::Duration;

use nix::sys::signal::Signal::{SIGCONT, SIGSTOP};
use serde_json::Value;
use viplane::lab::{Daemon, Side, Transfer};

use super::{assert_at_least, profile};
use crate::operator::fits_schema;
use crate::rig::{BULK_RULE, Cgroup, Rig, VIPLANE, eventually};
use crate::workloads::profiled::{Built, Profiler, Recorded};
use crate::workloads::stacks::Stack;
use crate::workloads::{GlooJob, Process};

const TRACE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/data/trace-step.json");

fn count(recorded: &Recorded, pointer: &str) -> u64 {
    recorded.summary["host"].pointer(pointer).and_then(Value::as_u64).unwrap()
}

fn run_dir(daemon: &Daemon) -> [&str; 2] {
    ["--run-dir", daemon.folder().unwrap().to_str().unwrap()]
}

/// Gives the first cause's largest part.
#[track_caller]
fn assert_first(recorded: &Recorded, cause: &str) -> Value {
    let first = &recorded.summary["causes"][0];
    assert_eq!(first["cause"], cause, "{:#}", recorded.summary);
    first["parts"][0].clone()
}

/// One job suffers each fault in turn.
fn assert_planted_causes_come_first(python: Option<&str>) {
    let mut rig = Rig::new();
    let neighbour = rig.fabric.add_host(Side::Near).unwrap();
    let mut job = GlooJob::start_training(python, &[&rig.node, &rig.peer], 1 << 18, 8).unwrap();
    job.step().unwrap();
    let record = |job: &mut GlooJob, flags: &[&str]| {
        job.next_steps(2).unwrap();
        let profiler = Profiler::of(job.rank(0), flags).unwrap();
        job.next_steps(5).unwrap();
        profiler.stop().unwrap()
    };
    let peer = rig.peer.address.to_string();

    job.rank(0).tell("loader 0.5").unwrap();
    let recorded = record(&mut job, &[]);
    assert_eq!(assert_first(&recorded, "data_loading")["what"], "a sleep");
    assert!(count(&recorded, "/calls/gloo::allreduce") >= 4 && count(&recorded, "/processes") == 2);
    job.rank(0).tell("loader 0").unwrap();

    job.rank(1).tell("straggle 0.4").unwrap();
    assert_eq!(assert_first(&record(&mut job, &[]), "slow_peer")["remote_addr"], peer);
    job.rank(1).tell("straggle 0").unwrap();

    let daemon = rig.start("", &[]);
    let _others = Transfer::start(&neighbour, &rig.peer, 0, 2).unwrap();
    let recorded = record(&mut job, &run_dir(&daemon));
    let part = assert_first(&recorded, "congestion");
    assert!(part["remote_addr"] == peer && part["lane"] == "vip", "{part}");
    assert!(part["held_by"] == "fabric" && fits_schema("profile", &[recorded.summary]), "{part}");
    assert!(recorded.svg.contains("vip lane, held by the fabric"));
}

#[test]
fn planted_causes_come_first_with_an_old_pytorch() {
    assert_planted_causes_come_first(None);
}

#[test]
fn planted_causes_come_first_with_a_current_pytorch() {
    let python = std::env::var("VIPLANE_CURRENT_TORCH_PYTHON").expect("scripts/test sets this");
    assert_planted_causes_come_first(Some(&python));
}

#[test]
fn open_mpis_collectives_are_found_though_they_spin() {
    let rig = Rig::new();
    let mut job = Stack::named("open-mpi").start(&rig.node, &rig.peer).unwrap();
    let mpirun = &mut job.processes[0];
    let profiler = Profiler::of(mpirun, &[]).unwrap();
    mpirun.skip_lines();
    (0..4).for_each(|_| mpirun.wait_for("step").unwrap());
    let recorded = profiler.stop().unwrap();
    for name in ["Allreduce", "Allgather", "Reduce_scatter", "Bcast", "Barrier"] {
        assert!(count(&recorded, &format!("/calls/MPI_{name}")) > 0);
    }
    assert_at_least(
        &recorded,
        50,
        &["host_wait_ns;", &format!("MPI_Allreduce, peer {}", rig.peer.address)],
    );
    assert_eq!(count(&recorded, "/driving_threads"), 2);
}

#[test]
fn a_wait_that_viplane_causes_is_laid_at_its_door() {
    let rig = Rig::new();
    let daemon = rig.start(&format!("[lanes.bulk]\nceiling = '5mbit'\n{BULK_RULE}"), &[]);
    let store = rig.peer.netns.enter(|| Ok(TcpListener::bind((rig.peer.address, 2049))?)).unwrap();
    let upload = format!("exec head -c 100M /dev/zero >/dev/tcp/{}/2049", rig.peer.address);
    let uploader = Process::start(rig.node.netns.command("bash").args(["-c", &upload])).unwrap();
    let mut stream = store.accept().unwrap().0;
    thread::spawn(move || io::copy(&mut stream, &mut io::sink()));

    let flags = [&run_dir(&daemon)[..], &["--duration", "4s"]].concat();
    let recorded = Profiler::of(&uploader, &flags).unwrap().finish().unwrap();
    let part = assert_first(&recorded, "viplane");
    assert!(part["lane"] == "bulk" && part["held_by"] == "viplane" && part["remote_port"] == 2049);
    assert_at_least(
        &recorded,
        1000,
        &["host_time_ns;", "tcp_sendmsg", "bulk lane, held by viplane"],
    );
    assert_eq!(recorded.summary["host"]["ended_by"], "duration");
}

#[test]
fn threads_and_children_are_followed_and_named() {
    let recorded = profile(&Built::new(&[]).unwrap(), "exec ./job family", &[]);
    assert!(count(&recorded, "/processes") == 2 && count(&recorded, "/threads") == 3);
    for stack in [
        ["host_time_ns;job (", ";thread job;", ";model::Encoder::spin"],
        ["host_time_ns;job (", "main;family;loader::batch::decode", ";model::Encoder::spin"],
        ["host_time_ns;sleep (", "do_nanosleep", "waiting for a sleep"],
        ["host_wait_ns;waiting for computation;", "[it waited for]", "model::Encoder::spin"],
    ] {
        assert_at_least(&recorded, 150, &stack);
    }
    // The parent's wait for its child is not counted on top of the child's.
    assert_eq!(recorded.weight(&["host_wait_ns;waiting for a sleep", "wait4"]), 0);
}

#[test]
fn a_containers_deleted_stripped_and_generated_code_is_named() {
    let container = "exec unshare --mount --pid --fork --kill-child sh -c '
        mount -t tmpfs none /tmp && cp job libgpu.so /tmp
        (while ! grep -qs libgpu /proc/$(cat /tmp/pid)/maps; do sleep 0.01; done; rm /tmp/libgpu.so) &
        read -r pid _ </proc/self/stat; echo $pid >/tmp/pid; exec /tmp/job generated'";
    let recorded = profile(&Built::new(&[]).unwrap(), container, &[]);
    assert_at_least(
        &recorded,
        150,
        &["main;generated;py::_MapDatasetFetcher.fetch:/fetch.py;model::Encoder::spin"],
    );
    assert_at_least(&recorded, 150, &["host_wait_ns;waiting for the data loader;computation"]);
    assert_at_least(&recorded, 10, &["host_time_ns;", "main;generated;MPI_Allreduce;libgpu.so+0x"]);
}

#[test]
fn stacks_without_frame_pointers_are_counted() {
    for (flags, are_cut) in [(&[][..], false), (&["-fomit-frame-pointer"], true)] {
        let recorded = profile(&Built::new(flags).unwrap(), "exec ./job busy", &[]);
        let [total, cut] = ["/stacks/total", "/stacks/cut_short"].map(|at| count(&recorded, at));
        assert!(total > 20 && (2 * cut > total) == are_cut, "{cut} of {total}");
        assert_eq!(recorded.weight(&["[cut short];model::Encoder::spin"]) > 0, are_cut);
        assert!(recorded.svg.contains(&format!("for lack of frame pointers: {cut};")));
    }
}

#[test]
fn a_cgroup_is_profiled_with_those_below_it_and_those_who_join() {
    let (built, cgroup) = (Built::new(&[]).unwrap(), Cgroup::new());
    let inner = cgroup.child("rank");
    let mut jobs = [(); 3].map(|()| built.start("exec ./job busy").unwrap());
    let join = |job: &Process| fs::write(inner.0.join("cgroup.procs"), job.pid().to_string());
    join(&jobs[0]).unwrap();
    let profiler = Profiler::start(&["--cgroup", cgroup.0.to_str().unwrap()]).unwrap();
    join(&jobs[1]).unwrap();
    for job in &mut jobs {
        job.tell("go").unwrap();
        job.wait_for("done").unwrap();
    }
    let recorded = profiler.stop().unwrap();
    let spun =
        jobs.each_ref().map(|job| recorded.weight(&[&format!("({})", job.pid()), "spin"]) > 0);
    assert!(spun == [true, true, false] && recorded.summary["host"]["ended_by"] == "signal");
}

#[test]
fn a_command_is_profiled_and_its_exit_code_passed_on() {
    let built = Built::new(&[]).unwrap();
    let line = format!("echo go | {}/job gpu; exit 7", built.folder().display());
    let recorded = Profiler::start(&["--", "sh", "-c", &line]).unwrap().finish().unwrap();
    assert!(recorded.code == Some(7) && recorded.summary["host"]["target"] == "sh");
    // The first calls may come before their probes.
    assert!(count(&recorded, "/calls/gloo::allreduce") > 0, "{}", recorded.summary);

    let outlives = ["--duration", "100ms", "--", "sh", "-c", "sleep 2; exit 3"];
    let recorded = Profiler::start(&outlives).unwrap().finish().unwrap();
    assert!(recorded.code == Some(3) && recorded.summary["host"]["ended_by"] == "duration");
}

#[test]
fn a_job_that_is_killed_in_a_wait_gives_the_profile_so_far() {
    let job = Built::new(&[]).unwrap().start("exec ./job busy").unwrap();
    let profiler = Profiler::of(&job, &[]).unwrap();
    thread::sleep(Duration::from_millis(300));
    drop(job);
    let recorded = profiler.finish().unwrap();
    assert!(recorded.code == Some(0) && recorded.summary["host"]["ended_by"] == "exit");
    // This wait began before the profile did.
    assert_at_least(&recorded, 300, &["host_wait_ns;", "pipe_read"]);
}

#[test]
fn a_job_runs_on_when_the_profiler_is_killed() {
    let mut job = Built::new(&[]).unwrap().start("exec ./job gpu").unwrap();
    let profiler = Profiler::of(&job, &[]).unwrap();
    job.tell("go").unwrap();
    thread::sleep(Duration::from_millis(700));
    drop(profiler);
    job.wait_for("done").unwrap();
}

#[test]
fn what_is_lost_is_counted() {
    let mut job = Built::new(&[]).unwrap().start("exec ./job launches").unwrap();
    let profiler = Profiler::of(&job, &["--frequency", "1000"]).unwrap();
    profiler.signal(SIGSTOP).unwrap();
    // Enough to fill the largest ring.
    job.tell("go\ngo\ngo").unwrap();
    (0..3).for_each(|_| job.wait_for("done").unwrap());
    profiler.signal(SIGCONT).unwrap();
    let recorded = profiler.stop().unwrap();

    let seen = ["/calls/cudaLaunchKernel", "/calls/cuLaunchKernel"].map(|at| count(&recorded, at));
    let [lost, samples] = ["/lost_records", "/lost_samples"].map(|at| count(&recorded, at));
    let missing = 300_000 - seen[0] - seen[1];
    assert!(missing > 0 && samples > 0 && lost >= missing + samples, "{}", recorded.summary);
}

#[test]
fn a_trace_of_the_same_run_goes_under_the_stacks_and_counters_beside_it() {
    let exporter = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", exporter.local_addr().unwrap());
    let served = thread::spawn(move || {
        let mut client = exporter.accept().unwrap().0;
        let _ = client.read(&mut [0; 4096]);
        let body = "DCGM_FI_DEV_GPU_UTIL{gpu=\"0\"} 42\n";
        write!(client, "HTTP/1.1 200 OK\r\nContent-Length: {}\r\n\r\n{body}", body.len()).unwrap();
    });
    let built = Built::new(&[]).unwrap();
    let mut job = built.start("exec ./job traced").unwrap();
    let trace = built.folder().join("trace.json").display().to_string();
    let profiler = Profiler::of(&job, &["--gpu-trace", &trace, "--gpu-counters", &url]).unwrap();
    eventually("the exporter has been asked", || served.is_finished());
    job.tell("go\nend").unwrap();
    let recorded = profiler.finish().unwrap();

    let stack = ["gpu_time_ns;GPU 0;job (", "main;traced;forward;cudaLaunchKernel;", "matmul"];
    assert_eq!(recorded.weight(&stack), 200_000_000, "{}", recorded.folded);
    assert_eq!(recorded.summary["gpu_counters"][0]["mean"], 42.0);
    assert!(fits_schema("profile", &[recorded.summary]));

    // A damaged one fails the command, and does not cost the recording.
    fs::write(&trace, "{\"traceEvents\": [{").unwrap();
    let recorded = profile(&built, "exec ./job busy", &["--gpu-trace", &trace]);
    assert!(recorded.code == Some(1) && recorded.stderr.contains("cannot read the trace"));
    assert_at_least(&recorded, 150, &["spin"]);
}

fn run_in(folder: &Path, line: &str) -> (Option<i32>, String, String) {
    let output = Command::new("sh").args(["-c", line]).current_dir(folder).output().unwrap();
    let [stdout, stderr] = [output.stdout, output.stderr].map(|it| String::from_utf8(it).unwrap());
    (output.status.code(), stdout, stderr)
}

/// Anyone may write in it. It holds `viplane` and `trace.json`.
fn open_folder() -> tempfile::TempDir {
    let folder = tempfile::tempdir().unwrap();
    fs::set_permissions(&folder, fs::Permissions::from_mode(0o777)).unwrap();
    // By a child: a file that this process had open for writing could be busy in its forks.
    run_in(folder.path(), &format!("cp {VIPLANE} viplane; cp {TRACE} trace.json"));
    folder
}

const NOBODY: &str = "setpriv --reuid=65534 --regid=65534 --clear-groups";

#[test]
fn a_trace_alone_needs_no_root() {
    let folder = open_folder();
    let line = format!("{NOBODY} ./viplane profile --gpu-trace trace.json -o gpu.svg");
    let (code, table, _) = run_in(folder.path(), &line);
    assert!(code == Some(0) && table.lines().nth(1).unwrap().contains("loading data"), "{table}");
    let svg = fs::read_to_string(folder.path().join("gpu.svg")).unwrap();
    assert!(svg.contains("GPU idle time") && svg.contains("the GPU waited while"));

    let summary: Value =
        serde_json::from_str(&run_in(folder.path(), &format!("{line} --json")).1).unwrap();
    let first = &summary["gpu_causes"][0];
    assert!(first["cause"] == "data_loading" && first["gpu_wait_ns"] == 290_000, "{summary}");
    assert!(summary["host"].is_null() && fits_schema("profile", &[summary]));
}

#[test]
fn a_planted_link_is_replaced_and_nohup_still_protects_the_command() {
    let folder = open_folder();
    let line = "echo kept >victim; ln -s victim profile.svg
        nohup ./viplane profile --gpu-counters off --run-dir . -- sh -c 'kill -HUP $$ $PPID; exit 5'";
    assert_eq!(run_in(folder.path(), line).0, Some(5));
    assert_eq!(run_in(folder.path(), "cat victim; head -c 5 profile.svg").1, "kept\n<?xml");
}

#[test]
fn each_refusal_names_its_cause_and_leaves_the_old_graph() {
    let folder = open_folder();
    fs::write(folder.path().join("profile.svg"), "old").unwrap();
    let hiding = |path| format!("unshare -m sh -c 'mount -t tmpfs none {path} && exec \"$@\"' -");
    let mut zombie = Command::new("true").spawn().unwrap();
    let status = format!("/proc/{}/status", zombie.id());
    eventually("it has ended", || fs::read_to_string(&status).unwrap().contains("zombie"));

    for (prefix, flags, code, words) in [
        ("", "", 2, "required"),
        ("", "--pid 1 --cgroup /", 2, "cannot be used with"),
        ("", "--duration 0s -- true", 2, "above zero"),
        ("", "--duration 1s --gpu-trace trace.json", 2, "required"),
        ("", "--frequency 0 -- true", 2, "1..=1000"),
        ("", "--gpu-trace trace.json -o ./trace.json", 2, "trace.json is named twice"),
        ("", "--folded profile.svg -- true", 2, "profile.svg is named twice"),
        ("", "--pid 2147483647", 1, "there is no process 2147483647"),
        ("", &format!("--pid {}", zombie.id()), 1, "has ended"),
        ("", "--cgroup /no/such", 1, "cannot open the cgroup /no/such"),
        ("", "--cgroup /usr", 1, "not a cgroup"),
        ("", "-- ./missing", 1, "cannot start ./missing: No such file"),
        ("", "-o missing/a.svg -- touch started", 1, "cannot write missing/a.svg"),
        ("", "--gpu-trace viplane", 1, "cannot read the trace viplane"),
        (NOBODY, "-- touch started", 77, "lacks CAP_BPF, CAP_PERFMON"),
        (&hiding("/sys/kernel/btf"), "-- touch started", 69, "CONFIG_DEBUG_INFO_BTF"),
        ("unshare --pid --fork", "-- touch started", 69, "/proc is not that of this pid namespace"),
    ] {
        let line = format!("{prefix} ./viplane profile --gpu-counters off --run-dir . {flags}");
        let (exited, _, stderr) = run_in(folder.path(), &line);
        assert!(exited == Some(code) && stderr.contains(words), "{line}: {exited:?} {stderr}");
    }
    zombie.wait().unwrap();
    let left = run_in(folder.path(), "ls -A; cat profile.svg").1;
    assert_eq!(left, "profile.svg\ntrace.json\nviplane\nold");
}
