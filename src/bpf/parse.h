/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Reads one layer of a frame's headers into a `struct packet`, the same way at XDP and at TC. */
#pragma once

#include "state.h"

#include <bpf/bpf_endian.h>

#define ETH_P_IP 0x0800
#define ETH_P_IPV6 0x86dd
#define ETH_P_TEB 0x6558 /* an Ethernet frame */
#define ETH_P_8021Q 0x8100
#define ETH_P_8021AD 0x88a8
#define IP_MORE_FRAGMENTS 0x2000
#define IP6_MORE_FRAGMENTS 1
#define IP_OFFSET_MASK 0x1fff
#define IP6_OFFSET_MASK 0xfff8
#define NEXTHDR_HOP 0
#define NEXTHDR_ROUTING 43
#define NEXTHDR_FRAGMENT 44
#define NEXTHDR_ICMP 58
#define NEXTHDR_DEST 60
#define ICMPV6_FIRST_LINK_CONTROL 130 /* multicast listener query */
#define ICMPV6_LAST_LINK_CONTROL 137 /* redirect */
#define ICMPV6_MLD2_REPORT 143

#define TCP_FIN 0x01
#define TCP_SYN 0x02
#define TCP_RST 0x04
#define TCP_ACK 0x10
#define TCP_ECE 0x40
/* Two NOPs, then the timestamp option: how every common stack starts a data segment's options. */
#define TCP_TIMESTAMP_LEAD 0x0101080a
#define ECN_CE 3

#define MAX_VLAN_TAGS 2
#define MAX_IPV6_EXTENSIONS 6
#define MAX_DIRECT_OFFSET 1024

struct frame {
	void *data;
	void *data_end;
	/* NULL at XDP. */
	struct __sk_buff *skb;
	__u32 len;
};

struct packet {
	struct flow_key key;
	/* The outermost IP header. The other offsets and fields are of the innermost flow. */
	__u32 l3_offset;
	__u32 l4_offset;
	__u32 payload_offset;
	__u32 payload_len;
	__u32 outer_remote[4];
	__u32 mark;
	__u32 fragment_id;
	/* What the link carries: a GSO packet's headers count once for each segment. */
	__u32 wire_bytes;
	/* TCP alone; `is_tcp` is clear for later fragments, which have no header. */
	__u32 seq;
	__u32 ack_seq;
	__u32 timestamp;
	__u32 timestamp_echo;
	__u16 window;
	__u16 outer_port;
	__u8 dir;
	__u8 dscp;
	__u8 tcp_flags;
	__u8 has_timestamp;
	__u8 ecn;
	__u8 is_tcp;
	__u8 is_first_fragment;
	__u8 is_later_fragment;
	/* Why the frame belongs to no lane: an enum counter. */
	__u8 unparsed;
};

/* The bytes at `offset`: in place when they are linear, else copied to `spare`. */
static __always_inline void *frame_bytes(const struct frame *frame, __u64 offset, void *spare,
					 __u32 len)
{
	if (!__builtin_constant_p(offset))
		barrier_var(offset);
	if (offset <= MAX_DIRECT_OFFSET) {
		void *at = frame->data + offset;

		if (at + len <= frame->data_end)
			return at;
	}
	if (frame->skb && !bpf_skb_load_bytes(frame->skb, offset, spare, len))
		return spare;
	return NULL;
}

static __always_inline bool skip(struct packet *pkt, enum counter why)
{
	pkt->unparsed = why;
	return false;
}

static __always_inline __be16 parse_l2(const struct frame *frame, __u32 *offset)
{
	struct vlan_hdr spare_tag, *tag;
	__be16 spare, *type, protocol;

	type = frame_bytes(frame, *offset + offsetof(struct ethhdr, h_proto), &spare,
			   sizeof(spare));
	if (!type)
		return 0;
	protocol = *type;
	*offset += sizeof(struct ethhdr);

	for (int i = 0; i < MAX_VLAN_TAGS; i++) {
		if (protocol != bpf_htons(ETH_P_8021Q) && protocol != bpf_htons(ETH_P_8021AD))
			break;
		tag = frame_bytes(frame, *offset, &spare_tag, sizeof(*tag));
		if (!tag)
			return 0;
		protocol = tag->h_vlan_encapsulated_proto;
		*offset += sizeof(*tag);
	}
	return protocol;
}

/* Ethernet pads short frames, so IP's length is the better one, but BIG TCP leaves it 0. */
static __always_inline __u32 ip_end(const struct frame *frame, __u32 from, __be16 len)
{
	return len ? min_u64(from + bpf_ntohs(len), frame->len) : frame->len;
}

/* In a tunnel, the fabric marks the outer header, and the sender chose the inner one. */
static __always_inline void set_traffic_class(struct packet *pkt, __u8 class)
{
	if (pkt->ecn != ECN_CE)
		pkt->ecn = class & ECN_CE;
	if (class >> 2)
		pkt->dscp = class >> 2;
}

static __always_inline bool parse_ipv4(const struct frame *frame, enum direction dir,
				       struct packet *pkt, __u32 *end)
{
	struct iphdr spare, *ip = frame_bytes(frame, pkt->l4_offset, &spare, sizeof(*ip));
	__u32 header_bytes = ip ? ip->ihl * 4 : 0;

	if (header_bytes < sizeof(*ip) || ip->version != 4)
		return skip(pkt, COUNTER_MALFORMED);

	pkt->key.local[0] = pkt->key.local[1] = pkt->key.remote[0] = pkt->key.remote[1] = 0;
	pkt->key.local[2] = pkt->key.remote[2] = bpf_htonl(0xffff);
	pkt->key.local[3] = dir == DIR_EGRESS ? ip->saddr : ip->daddr;
	pkt->key.remote[3] = dir == DIR_EGRESS ? ip->daddr : ip->saddr;
	pkt->key.protocol = ip->protocol;
	set_traffic_class(pkt, ip->tos);
	pkt->fragment_id = ip->id;
	pkt->is_first_fragment = (ip->frag_off & bpf_htons(IP_MORE_FRAGMENTS | IP_OFFSET_MASK)) ==
				 bpf_htons(IP_MORE_FRAGMENTS);
	pkt->is_later_fragment = !!(ip->frag_off & bpf_htons(IP_OFFSET_MASK));
	*end = ip_end(frame, pkt->l4_offset, ip->tot_len);
	pkt->l4_offset += header_bytes;
	return true;
}

static __always_inline bool parse_ipv6(const struct frame *frame, enum direction dir,
				       struct packet *pkt, __u32 *end)
{
	struct ipv6hdr spare, *ip = frame_bytes(frame, pkt->l4_offset, &spare, sizeof(*ip));
	__u8 next;

	if (!ip || ip->version != 6)
		return skip(pkt, COUNTER_MALFORMED);
	next = ip->nexthdr;

	for (int i = 0; i < 4; i++) {
		__be32 source = ip->saddr.in6_u.u6_addr32[i], dest = ip->daddr.in6_u.u6_addr32[i];

		pkt->key.local[i] = dir == DIR_EGRESS ? source : dest;
		pkt->key.remote[i] = dir == DIR_EGRESS ? dest : source;
	}
	set_traffic_class(pkt, ip->priority << 4 | ip->flow_lbl[0] >> 4);
	pkt->l4_offset += sizeof(*ip);
	*end = ip_end(frame, pkt->l4_offset, ip->payload_len);

	for (int i = 0; i < MAX_IPV6_EXTENSIONS && !pkt->is_later_fragment; i++) {
		/* Every extension starts like a fragment header: the next type, then a length. */
		struct frag_hdr spare_ext, *ext;

		if (next != NEXTHDR_HOP && next != NEXTHDR_ROUTING && next != NEXTHDR_DEST &&
		    next != NEXTHDR_FRAGMENT)
			break;
		ext = frame_bytes(frame, pkt->l4_offset, &spare_ext, sizeof(*ext));
		if (!ext)
			return skip(pkt, COUNTER_MALFORMED);
		if (next == NEXTHDR_FRAGMENT) {
			pkt->fragment_id = ext->identification;
			pkt->is_later_fragment = !!(ext->frag_off & bpf_htons(IP6_OFFSET_MASK));
			pkt->is_first_fragment = !pkt->is_later_fragment &&
						 (ext->frag_off & bpf_htons(IP6_MORE_FRAGMENTS));
		} else {
			pkt->l4_offset += ext->reserved * 8;
		}
		pkt->l4_offset += sizeof(*ext);
		next = ext->nexthdr;
	}
	pkt->key.protocol = next;
	return true;
}

static __always_inline void set_ports(struct packet *pkt, enum direction dir, __be16 source,
				      __be16 dest)
{
	pkt->key.local_port = bpf_ntohs(dir == DIR_EGRESS ? source : dest);
	pkt->key.remote_port = bpf_ntohs(dir == DIR_EGRESS ? dest : source);
}

static __always_inline void parse_timestamp(const struct frame *frame, struct packet *pkt)
{
	__u32 offset = pkt->l4_offset + sizeof(struct tcphdr);
	__be32 spare[3], *option;

	if (offset + sizeof(spare) > pkt->payload_offset)
		return;
	option = frame_bytes(frame, offset, spare, sizeof(spare));
	if (!option || option[0] != bpf_htonl(TCP_TIMESTAMP_LEAD))
		return;
	pkt->has_timestamp = true;
	pkt->timestamp = bpf_ntohl(option[1]);
	pkt->timestamp_echo = bpf_ntohl(option[2]);
}

static __always_inline bool parse_tcp(const struct frame *frame, enum direction dir,
				      struct packet *pkt)
{
	struct tcphdr spare, *tcp = frame_bytes(frame, pkt->l4_offset, &spare, sizeof(*tcp));

	if (!tcp || tcp->doff < 5)
		return skip(pkt, COUNTER_MALFORMED);

	set_ports(pkt, dir, tcp->source, tcp->dest);
	pkt->is_tcp = true;
	pkt->seq = bpf_ntohl(tcp->seq);
	pkt->ack_seq = bpf_ntohl(tcp->ack_seq);
	pkt->window = bpf_ntohs(tcp->window);
	pkt->tcp_flags = ((__u8 *)tcp)[13];
	pkt->payload_offset += tcp->doff * 4;
	parse_timestamp(frame, pkt);
	return true;
}

/* SCTP's ports lie where UDP's do. */
static __always_inline bool parse_udp(const struct frame *frame, enum direction dir,
				      struct packet *pkt)
{
	struct udphdr spare, *udp = frame_bytes(frame, pkt->l4_offset, &spare, sizeof(*udp));

	if (!udp)
		return skip(pkt, COUNTER_MALFORMED);

	set_ports(pkt, dir, udp->source, udp->dest);
	pkt->payload_offset += sizeof(*udp);
	return true;
}

static __always_inline bool parse_icmpv6(const struct frame *frame, struct packet *pkt)
{
	__u8 spare, *type = frame_bytes(frame, pkt->l4_offset, &spare, sizeof(*type));

	if (!type)
		return skip(pkt, COUNTER_MALFORMED);
	if ((*type >= ICMPV6_FIRST_LINK_CONTROL && *type <= ICMPV6_LAST_LINK_CONTROL) ||
	    *type == ICMPV6_MLD2_REPORT)
		return skip(pkt, COUNTER_LINK_CONTROL);
	return true;
}

static __always_inline bool parse_l4(const struct frame *frame, enum direction dir,
				     struct packet *pkt)
{
	if (pkt->is_later_fragment)
		return true;

	switch (pkt->key.protocol) {
	case IPPROTO_TCP:
		return parse_tcp(frame, dir, pkt);
	case IPPROTO_UDP:
	case IPPROTO_SCTP:
		return parse_udp(frame, dir, pkt);
	case NEXTHDR_ICMP:
		return parse_icmpv6(frame, pkt);
	case IPPROTO_IGMP:
		return skip(pkt, COUNTER_LINK_CONTROL);
	default:
		return true;
	}
}

static __always_inline bool parse_transport(const struct frame *frame, enum direction dir,
					    struct packet *pkt, __u32 end)
{
	pkt->payload_offset = pkt->l4_offset;
	if (!parse_l4(frame, dir, pkt))
		return false;
	if (pkt->payload_offset > end)
		return skip(pkt, COUNTER_MALFORMED);
	pkt->payload_len = end - pkt->payload_offset;
	return true;
}

/* Starts at `l4_offset`. False: the frame belongs to no lane, and `unparsed` says why. */
static __always_inline bool parse_layer(const struct frame *frame, __be16 protocol,
					struct packet *pkt)
{
	enum direction dir = pkt->dir;
	__u32 end = 0;
	bool is_ip;

	if (protocol == bpf_htons(ETH_P_TEB))
		protocol = parse_l2(frame, &pkt->l4_offset);
	if (!pkt->key.tunnel_id)
		pkt->l3_offset = pkt->l4_offset;
	if (protocol == bpf_htons(ETH_P_IP))
		is_ip = parse_ipv4(frame, dir, pkt, &end);
	else if (protocol == bpf_htons(ETH_P_IPV6))
		is_ip = parse_ipv6(frame, dir, pkt, &end);
	else
		is_ip = skip(pkt, protocol ? COUNTER_NOT_IP : COUNTER_MALFORMED);
	return is_ip && parse_transport(frame, dir, pkt, end);
}

static __always_inline bool is_tcp_or_udp(__u8 protocol)
{
	return protocol == IPPROTO_TCP || protocol == IPPROTO_UDP;
}

/*
 * Nearly every frame is Ethernet, IP with nothing added, and TCP or UDP, with all headers in the
 * linear part. For those the same parser folds to loads at fixed offsets. False: it is another.
 */
static __always_inline bool parse_plain(const struct frame *frame, enum direction dir,
					struct packet *pkt)
{
	const struct frame linear = { frame->data, frame->data_end, .len = frame->len };
	const struct ethhdr *ethernet = frame->data;
	const struct ipv6hdr *ip6 = (const void *)(ethernet + 1);
	const struct iphdr *ip = (const void *)(ethernet + 1);
	__u32 end = 0;
	bool is_plain;

	if ((const void *)(ip + 1) > frame->data_end)
		return false;
	pkt->l3_offset = pkt->l4_offset = sizeof(*ethernet);
	if (ethernet->h_proto == bpf_htons(ETH_P_IP))
		is_plain = ip->ihl == 5 && is_tcp_or_udp(ip->protocol) &&
			   !(ip->frag_off & bpf_htons(IP_MORE_FRAGMENTS | IP_OFFSET_MASK)) &&
			   parse_ipv4(&linear, dir, pkt, &end) &&
			   parse_transport(&linear, dir, pkt, end);
	else
		is_plain = ethernet->h_proto == bpf_htons(ETH_P_IPV6) &&
			   is_tcp_or_udp(ip6->nexthdr) && parse_ipv6(&linear, dir, pkt, &end) &&
			   parse_transport(&linear, dir, pkt, end);
	/* TCP's options too, or a timestamp would pass for absent. */
	return is_plain && pkt->payload_offset <= frame->data_end - frame->data;
}
