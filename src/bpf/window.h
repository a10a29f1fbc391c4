/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * Keeps a TCP sender's queue short, without a drop, by lowering the window in its ACKs.
 *
 * Left alone, each socket parks two or three 64 KB packets in the qdisc, and a forwarded flow
 * parks all that its congestion window allows. Under EDT those have their stamps, so they leave
 * even if a burst has begun since. With the window at the path's own content plus a small
 * allowance, the queue is under a millisecond long, and so is the time that a lane needs to yield.
 *
 * The window is only ever lowered, its right edge never moves back, and it never closes, so the
 * sender always has a segment whose ACK brings it the next decision.
 */
#pragma once

#include "tcp.h"

#define TCP_WINDOW_OFFSET 14
#define TCP_CHECKSUM_OFFSET 16

/* The window to show the stream's sender in this ACK. */
static __always_inline __u16 steered_window(struct stream *stream, const struct packet *pkt,
					    __u32 allowance)
{
	__u32 scale = stream->window_scale & 0xf;
	__u32 offered = pkt->ack_seq + ((__u32)pkt->window << scale);
	__u32 edge = pkt->ack_seq + stream->pipe_bytes + allowance;

	if (!stream->knows_edge)
		edge = offered;
	else if (seq_after(stream->edge_seq, edge))
		edge = stream->edge_seq;
	if (seq_after(edge, offered))
		edge = offered;

	stream->edge_seq = edge;
	stream->knows_edge = true;
	return (edge - pkt->ack_seq + (1U << scale) - 1) >> scale;
}

/* `stream` is the one that this packet acknowledges. Returns whether the packet was changed. */
static __always_inline bool steer(struct __sk_buff *skb, const struct packet *pkt,
				  const struct flow *flow, struct stream *stream, __u32 allowance)
{
	__be16 from = bpf_htons(pkt->window), to;

	if ((pkt->tcp_flags & (TCP_SYN | TCP_RST | TCP_ACK)) != TCP_ACK)
		return false;
	if (!allowance || !stream->knows_scale || !stream->knows_seq || !flow->unsigned_tcp) {
		if (stream->knows_edge)
			stream->knows_edge = false;
		return false;
	}

	to = bpf_htons(steered_window(stream, pkt, allowance));
	if (to == from)
		return false;
	/* The checksum lies further in, so once it is written the second write cannot fail. */
	if (bpf_l4_csum_replace(skb, pkt->l4_offset + TCP_CHECKSUM_OFFSET, from, to, sizeof(to)))
		return false;
	bpf_skb_store_bytes(skb, pkt->l4_offset + TCP_WINDOW_OFFSET, &to, sizeof(to), 0);
	return true;
}
