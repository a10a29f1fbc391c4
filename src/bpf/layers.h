/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Finds a frame's innermost flow: inside VXLAN or Geneve, or by way of its first fragment. */
#pragma once

#include "sample.h"

#define VXLAN_PORT 4789
/* Linux's default, and Cilium's, whose VNI names the sender and so differs in each direction. */
#define VXLAN_OLD_PORT 8472
#define GENEVE_PORT 6081
#define VXLAN_HAS_VNI 0x08
#define GENEVE_VERSION_BITS 0xc0

/* VXLAN's and Geneve's start alike. */
struct tunnel_header {
	__u8 first;
	__u8 flags;
	__be16 protocol;
	__be32 vni;
};

struct fragment_key {
	/* With no ports. */
	struct flow_key flow;
	__u32 id;
	__u32 dir;
};

DEFINE_MAP(fragments, BPF_MAP_TYPE_LRU_HASH, struct fragment_key, struct flow_key, 4096, 0);

static __always_inline __u16 destination_port(const struct packet *pkt)
{
	return pkt->dir == DIR_EGRESS ? pkt->key.remote_port : pkt->key.local_port;
}

/* A later fragment that overtakes the first belongs to a flow with no ports. */
__noinline int follow_fragments(struct packet *pkt)
{
	const struct flow_key *first;
	struct fragment_key key;

	if (!pkt)
		return 0;
	key = (struct fragment_key){ .flow = pkt->key, .id = pkt->fragment_id, .dir = pkt->dir };
	key.flow.local_port = key.flow.remote_port = 0;
	if (pkt->is_first_fragment) {
		first = key_in_map(&pkt->key);
		if (!first || bpf_map_update_elem(&fragments, &key, first, BPF_ANY))
			count(COUNTER_MAP_ERROR);
		return 0;
	}
	first = bpf_map_lookup_elem(&fragments, &key);
	if (first)
		pkt->key = *first;
	return 0;
}

static __always_inline bool may_be_tunnel(const struct packet *pkt)
{
	__u16 port = destination_port(pkt);

	return pkt->key.protocol == IPPROTO_UDP &&
	       (port == VXLAN_PORT || port == VXLAN_OLD_PORT || port == GENEVE_PORT);
}

/* Moves on to the inner frame and returns its protocol, or 0 if there is none. */
static __always_inline __be16 enter_tunnel(struct hook hook, struct packet *pkt)
{
	__u16 port = destination_port(pkt);
	struct tunnel_header header;
	__u32 vni;

	if (!may_be_tunnel(pkt) || pkt->is_first_fragment ||
	    !hook_copy(hook, pkt->payload_offset, &header, sizeof(header)))
		return 0;

	vni = bpf_ntohl(header.vni) >> 8;
	pkt->l4_offset = pkt->payload_offset + sizeof(header);
	if (port == GENEVE_PORT) {
		if (header.first & GENEVE_VERSION_BITS || !header.protocol)
			return 0;
		pkt->l4_offset += header.first * 4;
		pkt->key.tunnel_id = TUNNEL_GENEVE << 24 | vni;
	} else {
		if (!(header.first & VXLAN_HAS_VNI))
			return 0;
		header.protocol = bpf_htons(ETH_P_TEB);
		pkt->key.tunnel_id =
			port == VXLAN_PORT ? TUNNEL_VXLAN << 24 | vni : TUNNEL_VXLAN_ANY_VNI << 24;
	}
	__builtin_memcpy(pkt->outer_remote, pkt->key.remote, sizeof(pkt->outer_remote));
	pkt->outer_port = port;
	pkt->key.local_port = pkt->key.remote_port = 0;
	return header.protocol;
}

static __always_inline bool parse_any(struct hook hook, enum direction dir, struct packet *pkt)
{
	__be16 inner;

	*pkt = (struct packet){ .dir = dir };
	if (!hook_parse(hook, hook_protocol(hook), pkt))
		return false;

	/* What a tunnel carries that has no flow, such as ARP, stays in the tunnel's own. */
	inner = enter_tunnel(hook, pkt);
	if (inner && !hook_parse(hook, inner, pkt)) {
		*pkt = (struct packet){ .dir = dir };
		return hook_parse(hook, hook_protocol(hook), pkt);
	}
	if (pkt->is_first_fragment || pkt->is_later_fragment)
		follow_fragments(pkt);
	return true;
}

__noinline int parse_any_skb(struct __sk_buff *skb, enum direction dir, struct packet *pkt)
{
	return pkt && parse_any(skb_hook(skb), dir, pkt);
}

__noinline int parse_any_xdp(struct xdp_md *ctx, struct packet *pkt)
{
	return pkt && parse_any(xdp_hook(ctx), DIR_INGRESS, pkt);
}

/* False: the frame belongs to no lane, and `unparsed` says why. */
static __always_inline bool parse(struct hook hook, enum direction dir, struct packet *pkt)
{
	struct frame frame = hook_frame(hook);

	*pkt = (struct packet){ .dir = dir };
	if (likely((hook.is_xdp || has_ethernet) && parse_plain(&frame, dir, pkt) &&
		   !may_be_tunnel(pkt)))
		return true;
	return hook.is_xdp ? parse_any_xdp(hook.context, pkt) :
			     parse_any_skb(hook.context, dir, pkt);
}
