/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * Has connections ask for ECN, which Linux by default only accepts.
 *
 * A sock_ops program can say that a connection needs ECN, but the kernel then makes the SYN itself
 * ECN-capable, and a Linux listener refuses ECN on such a SYN. So TC egress clears that again.
 */
#pragma once

#include "rules.h"
#include "traffic_class.h"

#define AF_INET 2
#define ECN_ECT0 2

/* A flow that no rule names may yet prove to be bulk, and it can ask only now. */
static __always_inline bool should_ask_for_ecn(struct bpf_sock_ops *ops)
{
	const struct shared *all = array_at(&shared, 0);
	struct rule_match match = {};
	struct tags tags = {};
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
	tags.generation = READ_ONCE(all->rule_generation);
	match_rules(&key, &tags, &match);
	return !match.rule || match.lane == LANE_BULK;
}

static __always_inline void make_syn_plain(struct __sk_buff *skb, const struct packet *pkt)
{
	if ((pkt->tcp_flags & (TCP_SYN | TCP_ACK | TCP_ECE)) == (TCP_SYN | TCP_ECE) &&
	    pkt->ecn == ECN_ECT0 && !pkt->key.tunnel_id)
		rewrite_traffic_class(skb, pkt, ECN_CE, 0);
}
