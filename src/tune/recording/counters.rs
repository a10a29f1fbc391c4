//! The CPUs' hardware counters. Most virtual machines have none, and most users may not read them.

use std::fs::File;
use std::io::{self, Read};
use std::os::fd::FromRawFd;

use libbpf_rs::libbpf_sys as perf;

const EVENTS: [(&str, u32); 3] = [
    ("cycles", perf::PERF_COUNT_HW_CPU_CYCLES),
    ("instructions", perf::PERF_COUNT_HW_INSTRUCTIONS),
    ("cache_misses", perf::PERF_COUNT_HW_CACHE_MISSES),
];
const ANY: i32 = -1;
const WITH_TIMES_ENABLED_AND_RUNNING: u64 = 3;
const PERF_FLAG_FD_CLOEXEC: libc::c_ulong = 8;

pub struct Counters(Vec<(&'static str, Vec<File>)>);

impl Counters {
    /// An event that some CPU refuses is left out, also for lack of descriptors.
    pub fn of_all_cpus() -> Self {
        let cpus = libbpf_rs::num_possible_cpus().unwrap_or_default() as i32;
        let is_offline = |opened: &io::Result<File>| {
            opened.as_ref().is_err_and(|error| error.raw_os_error() == Some(libc::ENODEV))
        };
        let everywhere = |(name, event)| {
            let opened = (0..cpus).map(|cpu| open(perf::PERF_TYPE_HARDWARE, event, ANY, cpu));
            let online = opened.filter(|opened| !is_offline(opened));
            let files: Vec<File> = online.collect::<io::Result<_>>().ok()?;
            (!files.is_empty()).then_some((name, files))
        };
        Self(EVENTS.into_iter().filter_map(everywhere).collect())
    }

    pub fn read(&self) -> impl Iterator<Item = (&'static str, u64)> {
        self.0.iter().map(|(name, files)| (*name, files.iter().filter_map(count).sum()))
    }
}

fn open(kind: u32, event: u32, pid: i32, cpu: i32) -> io::Result<File> {
    let attributes = perf::perf_event_attr {
        type_: kind,
        size: size_of::<perf::perf_event_attr>() as u32,
        config: event.into(),
        read_format: WITH_TIMES_ENABLED_AND_RUNNING,
        ..Default::default()
    };
    // SAFETY: the kernel only reads the attributes, and a descriptor that it returns is ours.
    unsafe {
        let call = libc::SYS_perf_event_open;
        match libc::syscall(call, &raw const attributes, pid, cpu, ANY, PERF_FLAG_FD_CLOEXEC) {
            -1 => Err(io::Error::last_os_error()),
            fd => Ok(File::from_raw_fd(fd as i32)),
        }
    }
}

/// Scaled up for the time in which another event had the hardware.
fn count(mut counter: &File) -> Option<u64> {
    let mut words = [[0; 8]; 3];
    counter.read_exact(words.as_flattened_mut()).ok()?;
    let [count, enabled, running] = words.map(|word| u128::from(u64::from_ne_bytes(word)));
    Some((count * enabled).checked_div(running)? as u64)
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use nix::time::{ClockId, clock_gettime};

    use super::*;

    /// The task's clock stands in for the hardware, and is read in the same way.
    #[test]
    fn a_counter_counts() {
        let clock = match open(perf::PERF_TYPE_SOFTWARE, perf::PERF_COUNT_SW_TASK_CLOCK, 0, ANY) {
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
                return eprintln!("skipped: this user may not open perf events");
            }
            opened => opened.unwrap(),
        };
        let spent = || Duration::from(clock_gettime(ClockId::CLOCK_THREAD_CPUTIME_ID).unwrap());
        let began = spent();
        while spent() - began < Duration::from_millis(20) {}
        let counters = Counters(vec![("clock", vec![clock])]);
        let (_, nanos) = counters.read().next().unwrap();
        assert!((10_000_000..10_000_000_000).contains(&nanos), "{nanos}");
    }
}
