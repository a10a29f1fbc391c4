//! Addresses: those of many names at once, and this node's own.

use std::collections::HashMap;
use std::net::{IpAddr, ToSocketAddrs};
use std::thread;
use std::time::{Duration, Instant};

/// Enough to hide the round trips, and few enough that a cluster's nodes can all ask at once.
const THREADS: usize = 8;

/// The names that have resolved when all are done or `patience` ends.
pub fn resolve_all(names: &[String], patience: Duration) -> HashMap<String, Vec<IpAddr>> {
    #[cfg(all(target_env = "gnu", target_feature = "crt-static"))]
    keep_to_built_in_sources();
    resolve_with(names, patience, |name| {
        (name, 0).to_socket_addrs().into_iter().flatten().map(|found| found.ip()).collect()
    })
}

/// A static glibc would load the host's name service modules, which are built for another glibc
/// and can crash it.
#[cfg(all(target_env = "gnu", target_feature = "crt-static"))]
fn keep_to_built_in_sources() {
    use std::ffi::{c_char, c_int};

    unsafe extern "C" {
        fn __nss_configure_lookup(database: *const c_char, sources: *const c_char) -> c_int;
    }
    static DONE: std::sync::Once = std::sync::Once::new();
    DONE.call_once(|| {
        // SAFETY: both are constant C strings, and no lookup has begun.
        unsafe { __nss_configure_lookup(c"hosts".as_ptr(), c"files dns".as_ptr()) };
    });
}

fn resolve_with(
    names: &[String],
    patience: Duration,
    look_up: fn(&str) -> Vec<IpAddr>,
) -> HashMap<String, Vec<IpAddr>> {
    let start = Instant::now();
    let mut resolved = HashMap::new();
    let (ask, questions) = crossbeam_channel::unbounded::<String>();
    for name in names {
        match name.parse() {
            Ok(address) => drop(resolved.insert(name.clone(), vec![address])),
            Err(_) => drop(ask.send(name.clone())),
        }
    }
    drop(ask);

    let (answer, answers) = crossbeam_channel::unbounded();
    for _ in 0..THREADS.min(questions.len()) {
        let (questions, answer) = (questions.clone(), answer.clone());
        // A lookup cannot be interrupted, so nobody joins the thread: it ends at the first answer
        // that is no longer awaited. If it cannot start, the others do its share.
        let _ = thread::Builder::new().name("resolver".into()).spawn(move || {
            questions.iter().try_for_each(|name| answer.send((look_up(&name), name)))
        });
    }
    drop(answer);

    while let Some(left) = patience.checked_sub(start.elapsed())
        && let Ok((mut addresses, name)) = answers.recv_timeout(left)
    {
        addresses.sort_unstable();
        addresses.dedup();
        if !addresses.is_empty() {
            resolved.insert(name, addresses);
        }
    }
    resolved
}

/// This node's, each with the name of its device.
pub fn addresses_with_devices() -> nix::Result<HashMap<IpAddr, String>> {
    let named = |entry: nix::ifaddrs::InterfaceAddress| {
        let address = entry.address?;
        let ipv4 = address.as_sockaddr_in().map(|address| IpAddr::from(address.ip()));
        let ip = ipv4.or(address.as_sockaddr_in6().map(|address| address.ip().into()))?;
        Some((ip, entry.interface_name.split(':').next()?.to_owned()))
    };
    Ok(nix::ifaddrs::getifaddrs()?.filter_map(named).collect())
}

/// On every device, except loopback addresses.
pub fn own_addresses() -> Vec<IpAddr> {
    let all = addresses_with_devices().unwrap_or_default().into_keys();
    all.filter(|address| !address.is_loopback()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lookup_that_hangs_costs_only_its_own_name() {
        let names = ["hangs", "known", "unknown", "fd00::1"].map(String::from);
        let resolved = resolve_with(&names, Duration::from_secs(1), |name| match name {
            "hangs" => loop {
                thread::park();
            },
            "known" => vec![[10, 0, 0, 1].into(); 2],
            _ => Vec::new(),
        });
        let expected = [("known", "10.0.0.1"), ("fd00::1", "fd00::1")]
            .map(|(name, address)| (name.to_owned(), vec![address.parse().unwrap()]));
        assert_eq!(resolved, expected.into());
    }

    #[test]
    fn localhost_resolves_and_is_not_an_own_address() {
        let resolved = resolve_all(&["localhost".into()], Duration::MAX);
        assert!(resolved["localhost"].iter().all(|address| !own_addresses().contains(address)));
    }
}
