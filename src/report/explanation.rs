//! Says in words why a flow is in its lane, in the order in which the kernel decides.

use super::FlowReport;
use super::flow::stack_of;
use crate::datapath::{Cause, Evidence, Flow, Volume};
use crate::policy::{Editions, Lane, Subject};

pub fn steps(report: &FlowReport, flow: &Flow, editions: &Editions) -> Vec<String> {
    let collectives = report.collectives.join(", ");
    let tunnel = report.ends.tunnel.as_ref().map(|tunnel| {
        let vni = tunnel.vni.map(|vni| format!(" {vni}")).unwrap_or_default();
        format!("It travels inside {}{vni}, by way of {}.", tunnel.kind, tunnel.peer)
    });
    let Subject { mark, dscp, .. } = flow.subject();
    let steps = [
        Some(rule(flow, editions)),
        Some(recognition(report, flow, editions)),
        (!collectives.is_empty()).then(|| format!("The wire has named: {collectives}.")),
        volume(flow),
        owner(report),
        report.job.as_ref().map(|job| format!("It is part of the job {job:?}.")),
        (report.tier > 0).then(|| format!("Its peer is in tier {}.", report.tier)),
        (mark != 0 || dscp.0 != 0).then(|| format!("It carries mark {mark:#x} and DSCP {dscp}.")),
        tunnel,
    ];
    steps.into_iter().flatten().collect()
}

fn rule(flow: &Flow, editions: &Editions) -> String {
    if flow.cause() == Cause::Policy {
        return format!("A policy for its job, phase or tier has moved it to {}.", flow.lane());
    }
    let Cause::Rule { index, generation } = flow.cause() else { return "No rule matches.".into() };
    match editions.of(generation).and_then(|classifier| classifier.rules.rules.get(index)) {
        Some(rule) => {
            let (name, lane) = (rule.name.as_deref().unwrap_or_default(), rule.lane);
            format!("Rule \"{name}\" ({rule}) is the first that matches, and puts it in {lane}.")
        }
        None => "A rule that has since been replaced put it in its lane.".into(),
    }
}

fn recognition(report: &FlowReport, flow: &Flow, editions: &Editions) -> String {
    let server = report.verdict.server_name.as_deref();
    let Some((stack, (_, evidence))) = stack_of(flow, editions).zip(flow.stack()) else {
        return match server {
            Some(server) => format!("No signature has its server's name, {server}."),
            None if report.ends.protocol == "tcp" && !flow.saw_handshake() => {
                "No signature matches. Its handshake was not seen, and most are in the first bytes."
                    .into()
            }
            None => "No signature matches.".into(),
        };
    };
    let at = flow.recognised_at();
    let how = match evidence {
        Evidence::Process => {
            "its process, which maps a collective library, and the way it talks".into()
        }
        Evidence::Port => "its port".into(),
        Evidence::HttpHeader => "a header of its HTTP request".into(),
        Evidence::ServerName => format!("its server's name, {}", server.unwrap_or("now forgotten")),
        Evidence::Payload if at < u8::MAX => format!("the payload of data packet {at}"),
        Evidence::Payload => "its payload".into(),
    };
    let outcome = match flow.cause() {
        Cause::Rule { .. } => ", but a rule beats that",
        _ if stack.lane != Lane::Vip => "",
        _ if !flow.peer_is_trusted() => ", but [trust] does not list its peer",
        _ if !flow.owner_is_trusted() => ", but [trust] does not list its owner",
        _ => "",
    };
    format!("It is {} by {how}. That is {}{outcome}.", stack.name, stack.lane)
}

fn volume(flow: &Flow) -> Option<String> {
    let spared = match flow.volume() {
        _ if !matches!(flow.cause(), Cause::Default | Cause::Heavy) => return None,
        _ if flow.cause() == Cause::Heavy => {
            return Some("It keeps sending heavily, so it is bulk.".into());
        }
        _ if flow.is_tied_to_job() => {
            return Some("It may be a job's, so it stays standard however much it sends.".into());
        }
        Volume::Ordinary => {
            return Some("It has not kept sending heavily, so it is standard.".into());
        }
        Volume::Heavy => "its owner has not been looked up yet",
        Volume::Bursts => "it rests between bursts, as a collective does",
        Volume::Opaque => "it is an opaque tunnel, which may carry a collective",
    };
    Some(format!("It sends heavily, but stays standard: {spared}."))
}

fn owner(report: &FlowReport) -> Option<String> {
    let owner = report.owner.as_ref()?;
    let mut words = format!("Its socket belongs to user {}", owner.uid);
    if let Some((name, pid)) = owner.process.as_ref().zip(owner.pid) {
        words += &format!(", in process {name} ({pid})");
    }
    if let Some(cgroup) = owner.cgroups.iter().find(|cgroup| *cgroup != "/") {
        words += &format!(", in cgroup {cgroup}");
    }
    Some(words + ".")
}
