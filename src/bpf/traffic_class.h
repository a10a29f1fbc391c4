/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Changes the byte that holds the DSCP and the ECN bits, in the outermost IP header. */
#pragma once

#include "parse.h"

#define DSCP_BITS 0xfc

__noinline int rewrite_traffic_class(struct __sk_buff *skb, const struct packet *pkt, __u32 bits,
				     __u32 value)
{
	__be16 from, to;
	__u32 shift;

	if (!pkt || bpf_skb_load_bytes(skb, pkt->l3_offset, &from, sizeof(from)))
		return 0;

	/* Both versions keep it in their first two bytes, and only IPv4 has a checksum. */
	shift = bpf_ntohs(from) >> 12 == 4 ? 0 : 4;
	to = bpf_htons((bpf_ntohs(from) & ~(bits << shift)) | (value & bits) << shift);
	if (to == from)
		return 0;
	if (!shift && bpf_l3_csum_replace(skb, pkt->l3_offset + offsetof(struct iphdr, check), from,
					  to, sizeof(to)))
		return 0;
	bpf_skb_store_bytes(skb, pkt->l3_offset, &to, sizeof(to), 0);
	return 0;
}
