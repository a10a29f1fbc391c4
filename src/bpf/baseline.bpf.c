// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* What the lab compares viplane with. `viplane run` never loads these. */
#include <vmlinux.h>

#include <bpf/bpf_endian.h>
#include <bpf/bpf_helpers.h>

#include "base.h"
#include "intf.h"

#define ETH_P_IP 0x0800
#define TC_NEXT (-1)
#define TC_OK 0

char LICENSE[] SEC("license") = "Dual MIT/GPL";

const volatile __u16 capped_port;
const volatile __u64 capped_bytes_per_s;

const volatile bool ends_chain;

__u64 next_departure_ns;
__u64 counted_packets;
/* A rotor's peers are `peers` addresses from `first_peer` on. Those of what arrives are sources. */
__u32 first_peer;
__u32 peers;
__u32 peers_are_sources;
__u32 turns;

#define BYTES_BY(key_type)                       \
	struct {                                 \
		__uint(type, BPF_MAP_TYPE_HASH); \
		__type(key, key_type);           \
		__type(value, __u64);            \
		__uint(max_entries, 16);         \
	}

BYTES_BY(__be32) source_bytes SEC(".maps");
BYTES_BY(struct flow_key) flow_bytes SEC(".maps");

#define ONE_PROGRAM                                    \
	struct {                                       \
		__uint(type, BPF_MAP_TYPE_PROG_ARRAY); \
		__type(key, __u32);                    \
		__type(value, __u32);                  \
		__uint(max_entries, 1);                \
	}

ONE_PROGRAM after_tc_rotor SEC(".maps");
ONE_PROGRAM after_xdp_rotor SEC(".maps");

/* NULL unless it is TCP over plain IPv4. */
static __always_inline struct tcphdr *tcp_of(const struct __sk_buff *skb)
{
	struct iphdr *ip = (void *)(long)skb->data + sizeof(struct ethhdr);
	struct tcphdr *tcp = (void *)(ip + 1);

	if (skb->protocol != bpf_htons(ETH_P_IP) ||
	    (void *)(tcp + 1) > (void *)(long)skb->data_end || ip->protocol != IPPROTO_TCP)
		return NULL;
	return tcp;
}

static __always_inline struct iphdr *ip_before(const struct tcphdr *tcp)
{
	return (struct iphdr *)tcp - 1;
}

static __always_inline void cap(struct __sk_buff *skb)
{
	__u64 depart = max_u64(next_departure_ns, bpf_ktime_get_ns());

	next_departure_ns = depart + skb->wire_len * NSEC_PER_SEC / capped_bytes_per_s;
	skb->tstamp = max_u64(skb->tstamp, depart);
}

SEC("tc")
int baseline_empty(struct __sk_buff *skb __attribute__((unused)))
{
	return TC_NEXT;
}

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
	const struct tcphdr *tcp = tcp_of(skb);

	if (tcp && tcp->dest == bpf_htons(capped_port))
		cap(skb);
	return TC_NEXT;
}

static __always_inline void count_and_cap(struct __sk_buff *skb, void *map, const void *key)
{
	__u64 *bytes = bpf_map_lookup_elem(map, key), none = 0;

	if (bytes)
		*bytes += skb->wire_len;
	else
		bpf_map_update_elem(map, key, &none, BPF_ANY);
	cap(skb);
}

/* These two are the least that it costs to tell pods apart, and flows: the same, and one lookup. */
SEC("tc")
int baseline_by_source(struct __sk_buff *skb)
{
	const struct tcphdr *tcp = tcp_of(skb);

	if (tcp)
		count_and_cap(skb, &source_bytes, &(__be32){ ip_before(tcp)->saddr });
	return TC_NEXT;
}

SEC("tc")
int baseline_by_flow(struct __sk_buff *skb)
{
	struct flow_key key = { .protocol = IPPROTO_TCP };
	const struct tcphdr *tcp = tcp_of(skb);

	if (!tcp)
		return TC_NEXT;
	key.local[3] = ip_before(tcp)->saddr;
	key.remote[3] = ip_before(tcp)->daddr;
	key.local_port = tcp->source;
	key.remote_port = tcp->dest;
	count_and_cap(skb, &flow_bytes, &key);
	return TC_NEXT;
}

/*
 * test_run repeats one frame, of TCP over plain IPv4. A rotor makes it the next flow's each time,
 * or after the last flow the first one's next segment, and hands it on.
 */
static __always_inline void turn(void *ctx, void *frame, const void *end, void *next)
{
	struct iphdr *ip = frame + sizeof(struct ethhdr);
	struct tcphdr *tcp = (void *)(ip + 1);
	__be32 peer;

	if ((void *)(tcp + 1) > end)
		return;
	if (turns == peers) {
		turns = 0;
		tcp->seq = bpf_htonl(bpf_ntohl(tcp->seq) + bpf_ntohs(ip->tot_len) - sizeof(*ip) -
				     sizeof(*tcp));
	}
	peer = bpf_htonl(first_peer + turns++);
	if (peers_are_sources)
		ip->saddr = peer;
	else
		ip->daddr = peer;
	bpf_tail_call(ctx, next, 0);
}

SEC("tc")
int baseline_tc_rotor(struct __sk_buff *skb)
{
	/* Long past. 0 would also clear its kind, which a socket's packet comes with. */
	skb->tstamp = 1;
	turn(skb, (void *)(long)skb->data, (void *)(long)skb->data_end, &after_tc_rotor);
	return TC_OK;
}

SEC("xdp")
int baseline_xdp_rotor(struct xdp_md *ctx)
{
	turn(ctx, (void *)(long)ctx->data, (void *)(long)ctx->data_end, &after_xdp_rotor);
	return XDP_ABORTED;
}

/* Another user of TC, such as a CNI, which may end the chain. */
SEC("tc")
int baseline_count(struct __sk_buff *skb __attribute__((unused)))
{
	__sync_fetch_and_add(&counted_packets, 1);
	return ends_chain ? TC_OK : TC_NEXT;
}
