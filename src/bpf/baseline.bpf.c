// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* What the lab compares viplane with. `viplane run` never loads these. */
#include <vmlinux.h>

#include <bpf/bpf_endian.h>
#include <bpf/bpf_helpers.h>

#include "base.h"

#define ETH_P_IP 0x0800
#define TC_NEXT (-1)
#define TC_OK 0

char LICENSE[] SEC("license") = "Dual MIT/GPL";

const volatile __u16 capped_port;
const volatile __u64 capped_bytes_per_s;

const volatile bool ends_chain;

__u64 next_departure_ns;
__u64 counted_packets;

/* XDP changes how a veth behaves, so a run without viplane carries this to compare like with like.
 */
SEC("xdp")
int baseline_pass(struct xdp_md *ctx __attribute__((unused)))
{
	return XDP_PASS;
}

/* The usual fixed-rate EDT limiter, for TCP over plain IPv4 to one port. */
SEC("tc")
int baseline_cap(struct __sk_buff *skb)
{
	struct iphdr *ip = (void *)(long)skb->data + sizeof(struct ethhdr);
	struct tcphdr *tcp = (void *)(ip + 1);
	__u64 depart;

	if (skb->protocol != bpf_htons(ETH_P_IP) ||
	    (void *)(tcp + 1) > (void *)(long)skb->data_end || ip->protocol != IPPROTO_TCP ||
	    tcp->dest != bpf_htons(capped_port))
		return TC_NEXT;

	depart = max_u64(next_departure_ns, bpf_ktime_get_ns());
	next_departure_ns = depart + skb->wire_len * NSEC_PER_SEC / capped_bytes_per_s;
	skb->tstamp = max_u64(skb->tstamp, depart);
	return TC_NEXT;
}

/* Another user of TC, such as a CNI, which may end the chain. */
SEC("tc")
int baseline_count(struct __sk_buff *skb __attribute__((unused)))
{
	__sync_fetch_and_add(&counted_packets, 1);
	return ends_chain ? TC_OK : TC_NEXT;
}
