/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * Has connections ask for ECN, which Linux by default only accepts.
 *
 * A sock_ops program can say that a connection needs ECN, but the kernel then makes the SYN itself
 * ECN-capable, and a Linux listener refuses ECN on such a SYN. So TC egress clears that again.
 */
#pragma once

#include "parse.h"
#include "rules.h"

#define AF_INET 2
#define ECN_ECT0 2

/* A flow that no rule names may yet prove to be bulk, and it can ask only now. */
static __always_inline bool should_ask_for_ecn(struct bpf_sock_ops *ops)
{
	const struct shared *all = array_at(&shared, 0);
	struct rule_match match = {};
	struct flow_key key = {
		.local_port = ops->local_port,
		.remote_port = bpf_ntohl(ops->remote_port),
		.protocol = IPPROTO_TCP,
		.remote = { 0, 0, bpf_htonl(0xffff), ops->remote_ip4 },
	};

	if (!all || ops->op != BPF_SOCK_OPS_NEEDS_ECN || ops->state != BPF_TCP_SYN_SENT ||
	    bpf_get_netns_cookie(ops) != ecn_netns_cookie)
		return false;
	if (ops->family != AF_INET) {
		key.remote[0] = READ_ONCE(ops->remote_ip6[0]);
		key.remote[1] = READ_ONCE(ops->remote_ip6[1]);
		key.remote[2] = READ_ONCE(ops->remote_ip6[2]);
		key.remote[3] = READ_ONCE(ops->remote_ip6[3]);
	}
	match_rules(&key, READ_ONCE(all->rule_generation), &match);
	return !match.rule || match.lane == LANE_BULK;
}

__noinline int make_syn_plain(struct __sk_buff *skb, const struct packet *pkt)
{
	__be16 from, to;
	bool is_ipv4;

	if (!pkt || (pkt->tcp_flags & (TCP_SYN | TCP_ACK | TCP_ECE)) != (TCP_SYN | TCP_ECE) ||
	    pkt->ecn != ECN_ECT0 || bpf_skb_load_bytes(skb, pkt->l3_offset, &from, sizeof(from)))
		return 0;

	/* Both versions keep the field in their first two bytes. */
	is_ipv4 = bpf_ntohs(from) >> 12 == 4;
	to = from & ~(is_ipv4 ? bpf_htons(ECN_CE) : bpf_htons(ECN_CE << 4));
	if (is_ipv4 && bpf_l3_csum_replace(skb, pkt->l3_offset + offsetof(struct iphdr, check),
					   from, to, sizeof(to)))
		return 0;
	bpf_skb_store_bytes(skb, pkt->l3_offset, &to, sizeof(to), 0);
	return 0;
}
