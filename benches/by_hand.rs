//! What an operator would set up with `tc`, knowing the bulk port.

use anyhow::Result;
use viplane::lab::{Host, IFACE};
use viplane::policy::Rate;

use crate::workloads::{IPERF_PORT, run_lines};

pub fn fq(host: &Host) -> Result<String> {
    run_lines(host, &format!("tc qdisc add dev {IFACE} root fq"))
}

pub fn cake(host: &Host, link: Rate) -> Result<String> {
    let cake = format!("cake bandwidth {}bit diffserv3", link.scaled(0.98).bps());
    run_lines(host, &format!("tc qdisc add dev {IFACE} root {cake}"))
}

/// A queue behind the bottleneck only forms if it is the slower of the two, so a read's is lower.
pub fn htb(host: &Host, link: Rate, reads: bool) -> Result<String> {
    let (device, port, top) = if reads { ("ifb0", "sport", 0.95) } else { (IFACE, "dport", 0.98) };
    if reads {
        let redirect = "u32 match u32 0 0 action mirred egress redirect dev ifb0";
        run_lines(
            host,
            &format!(
                "ip link add ifb0 up type ifb
             tc qdisc add dev {IFACE} ingress
             tc filter add dev {IFACE} ingress protocol ip {redirect}"
            ),
        )?;
    }
    let [all, most, least] = [top, top - 0.01, 0.01].map(|share| link.scaled(share).bps());
    let class = format!("tc class add dev {device} parent");
    let rest = format!("ceil {all}bit burst 72k cburst 72k quantum 65536");
    let bulk = format!("u32 match ip {port} {IPERF_PORT} 0xffff");
    run_lines(
        host,
        &format!(
            "tc qdisc add dev {device} root handle 1: htb default 10
         {class} 1: classid 1:1 htb rate {all}bit {rest}
         {class} 1:1 classid 1:10 htb rate {most}bit prio 0 {rest}
         {class} 1:1 classid 1:20 htb rate {least}bit prio 1 {rest}
         tc filter add dev {device} parent 1: protocol ip {bulk} flowid 1:20"
        ),
    )
}
