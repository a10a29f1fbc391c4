//! Qdiscs over netlink.

use anyhow::{Context, Result};
use libc::{TCA_KIND, TCA_OPTIONS, TCA_STATS2};
use netlink_packet_core::{DefaultNla, NLM_F_CREATE, NLM_F_EXCL, NLM_F_REPLACE};
use netlink_packet_route::RouteNetlinkMessage::{
    DelQueueDiscipline, DelTrafficFilter, GetQueueDiscipline, GetTrafficFilter, NewQueueDiscipline,
};
pub use netlink_packet_route::tc::TcHandle as Handle;
use netlink_packet_route::tc::{TcAttribute, TcMessage};

use super::Netlink;
use super::netlink::{attribute, errno, nested, text, word};

pub const CLSACT_HANDLE: Handle = Handle { major: 0xffff, minor: 0 };
/// Where filters hang in clsact.
pub const CLSACT_INGRESS: Handle = Handle { major: 0xffff, minor: Handle::MIN_INGRESS };
pub const CLSACT_EGRESS: Handle = Handle { major: 0xffff, minor: Handle::MIN_EGRESS };

const TC_HEADER_BYTES: usize = 20;
const TCA_STATS_BASIC: u16 = 1;
const TCA_STATS_QUEUE: u16 = 3;
const TCA_FQ_PLIMIT: u16 = 1;
const TCA_FQ_FLOW_PLIMIT: u16 = 2;
const TCA_FQ_BUCKETS_LOG: u16 = 8;
const TCA_FQ_ORPHAN_MASK: u16 = 10;

/// A qdisc, class or filter, as the kernel lists it.
#[derive(Clone, Debug)]
pub struct Node {
    pub kind: String,
    pub handle: Handle,
    pub parent: Handle,
    pub stats: Stats,
    /// Raw, since each kind has its own.
    pub options: Vec<u8>,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Stats {
    pub sent_bytes: u64,
    pub backlog_bytes: u64,
    pub backlog_packets: u64,
    pub drops: u64,
}

pub struct Qdisc {
    pub kind: &'static str,
    pub options: Option<Vec<u8>>,
}

impl Qdisc {
    pub const MQ: Self = Self { kind: "mq", options: None };
    const CLSACT: Self = Self { kind: "clsact", options: None };

    /// fq drops silently and after our clocks were charged, so its limits are set beyond ours.
    /// Forwarded flows have no socket and share buckets by hash, so they get more of those.
    pub fn fq() -> Self {
        let options = nested([
            (TCA_FQ_PLIMIT, &200_000_u32.to_ne_bytes()),
            (TCA_FQ_FLOW_PLIMIT, &100_000_u32.to_ne_bytes()),
            (TCA_FQ_BUCKETS_LOG, &12_u32.to_ne_bytes()),
            (TCA_FQ_ORPHAN_MASK, &0xffff_u32.to_ne_bytes()),
        ]);
        Self { kind: "fq", options: Some(options) }
    }

    pub fn bfifo(limit_bytes: u32) -> Self {
        Self { kind: "bfifo", options: Some(limit_bytes.to_ne_bytes().to_vec()) }
    }

    /// Takes the place of whatever is under `parent`, or changes it if it has this handle.
    pub fn put(
        self,
        netlink: &mut Netlink,
        device: u32,
        parent: Handle,
        handle: Handle,
    ) -> Result<()> {
        let kind = self.kind;
        let message = NewQueueDiscipline(self.message(device, parent, handle));
        netlink
            .change(message, NLM_F_CREATE | NLM_F_REPLACE)
            .with_context(|| format!("cannot install the {kind} qdisc"))
    }

    /// Sets these options of a qdisc that is there. It keeps its packets and its other options.
    pub fn adjust(self, netlink: &mut Netlink, device: u32, present: &Node) -> Result<()> {
        let message = NewQueueDiscipline(self.message(device, present.parent, present.handle));
        netlink
            .change(message, 0)
            .with_context(|| format!("cannot change the {} qdisc", present.kind))
    }

    pub(super) fn message(self, device: u32, parent: Handle, handle: Handle) -> TcMessage {
        let mut message = addressed(device, parent, handle);
        message.attributes.push(TcAttribute::Kind(self.kind.into()));
        let options = self.options.map(|options| DefaultNla::new(TCA_OPTIONS, options));
        message.attributes.extend(options.map(TcAttribute::Other));
        message
    }
}

/// Asks for an fq with an option that is too short. The kernel loads the module and then refuses
/// that, so the answer tells whether it has fq, and nothing is installed. A bad value would not
/// do: a kernel may correct it, and graft the qdisc.
pub fn kernel_has_fq(netlink: &mut Netlink, device: u32) -> Result<bool> {
    let invalid = Qdisc { kind: "fq", options: Some(nested([(TCA_FQ_PLIMIT, &[0; 1])])) };
    let unused = Handle { major: 0xfffe, minor: 0 };
    match invalid.put(netlink, device, Handle::ROOT, unused) {
        Err(error) if errno(&error) == Some(libc::ENOENT) => Ok(false),
        Err(error) if matches!(errno(&error), Some(libc::EINVAL | libc::ERANGE)) => Ok(true),
        Err(error) => Err(error),
        Ok(()) => delete(netlink, device, Handle::ROOT, unused).map(|()| true),
    }
}

pub fn list(netlink: &mut Netlink, device: u32) -> Result<Vec<Node>> {
    let request = GetQueueDiscipline(addressed(device, Handle::UNSPEC, Handle::UNSPEC));
    Ok(nodes(&netlink.dump(request).context("cannot list qdiscs")?, device))
}

/// `None` for a device that has never been up.
pub fn root(netlink: &mut Netlink, device: u32) -> Result<Option<Node>> {
    Ok(list(netlink, device)?.into_iter().find(|qdisc| qdisc.parent == Handle::ROOT))
}

/// The clsact or ingress qdisc, which share one place.
pub fn hook_qdisc(netlink: &mut Netlink, device: u32) -> Result<Option<Node>> {
    Ok(list(netlink, device)?.into_iter().find(|qdisc| qdisc.parent == Handle::CLSACT))
}

pub fn add_clsact(netlink: &mut Netlink, device: u32) -> Result<()> {
    let message = NewQueueDiscipline(Qdisc::CLSACT.message(device, Handle::CLSACT, CLSACT_HANDLE));
    netlink.change(message, NLM_F_CREATE | NLM_F_EXCL).context("cannot add the clsact qdisc")
}

pub fn delete(netlink: &mut Netlink, device: u32, parent: Handle, handle: Handle) -> Result<()> {
    let message = DelQueueDiscipline(addressed(device, parent, handle));
    netlink.change(message, 0).context("cannot delete a qdisc")
}

pub fn filters(netlink: &mut Netlink, device: u32, hook: Handle) -> Result<Vec<Node>> {
    let request = GetTrafficFilter(addressed(device, hook, Handle::UNSPEC));
    Ok(nodes(&netlink.dump(request).context("cannot list filters")?, device))
}

pub fn delete_bpf_filter(
    netlink: &mut Netlink,
    device: u32,
    hook: Handle,
    priority: u16,
    handle: Handle,
) -> Result<()> {
    let mut message = Qdisc { kind: "bpf", options: None }.message(device, hook, handle);
    message.header.info = u32::from(priority) << 16;
    netlink.change(DelTrafficFilter(message), 0).context("cannot delete a filter")
}

pub(super) fn addressed(device: u32, parent: Handle, handle: Handle) -> TcMessage {
    let mut message = TcMessage::with_index(device as i32);
    message.header.parent = parent;
    message.header.handle = handle;
    message
}

pub(super) fn nodes(messages: &[Vec<u8>], device: u32) -> Vec<Node> {
    let node = |message: &Vec<u8>| {
        let (header, attributes) = message.split_at_checked(TC_HEADER_BYTES)?;
        word(header, 1).filter(|&index| index == device)?;
        Some(Node {
            kind: text(attribute(attributes, TCA_KIND)?),
            handle: word(header, 2)?.into(),
            parent: word(header, 3)?.into(),
            stats: stats(attributes).unwrap_or_default(),
            options: attribute(attributes, TCA_OPTIONS).unwrap_or_default().to_vec(),
        })
    };
    messages.iter().filter_map(node).collect()
}

fn stats(attributes: &[u8]) -> Option<Stats> {
    let all = attribute(attributes, TCA_STATS2)?;
    let queue = attribute(all, TCA_STATS_QUEUE)?;
    Some(Stats {
        sent_bytes: u64::from_ne_bytes(*attribute(all, TCA_STATS_BASIC)?.first_chunk()?),
        backlog_packets: word(queue, 0)?.into(),
        backlog_bytes: word(queue, 1)?.into(),
        drops: word(queue, 2)?.into(),
    })
}
