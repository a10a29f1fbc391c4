/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * Holds a TCP sender to the flight that flight.h allows, by lowering the window in its ACKs. That
 * needs no drop and nothing from the sender, so it works alike for ours and for a storage server.
 *
 * The window is only ever lowered, its right edge never moves back, and it never closes, so the
 * sender always has a segment whose ACK brings it the next decision.
 */
#pragma once

#include "timing.h"

#define TCP_WINDOW_OFFSET 14
#define TCP_CHECKSUM_OFFSET 16

/* The window to show the stream's sender in this ACK. With no `allowed`, that is its own. */
static __always_inline __u16 steered_window(struct stream *stream, const struct packet *pkt,
					    __u32 allowed)
{
	__u32 scale = stream->window_scale & 0xf;
	__u32 offered = pkt->ack_seq + ((__u32)pkt->window << scale);
	__u32 edge = pkt->ack_seq + allowed;

	if (!allowed || !stream->knows_edge)
		edge = offered;
	else if (seq_after(stream->edge_seq, edge))
		edge = stream->edge_seq;
	if (seq_after(edge, offered))
		edge = offered;

	stream->edge_seq = edge;
	stream->knows_edge = true;
	return (edge - pkt->ack_seq + (1U << scale) - 1) >> scale;
}

static __always_inline bool is_steerable(const struct flow *flow, const struct stream *stream)
{
	return shaper != SHAPER_NONE && stream->knows_scale && stream->knows_seq &&
	       flow->unsigned_tcp;
}

static __always_inline void follow_slice(struct flight *flight, const struct slice *slice,
					 enum direction dir)
{
	flight->weight = slice ? slice->weight[dir] : 0;
	flight->least_multiple = slice ? slice->least_multiple[dir] : 0;
}

/* A slice whose own ceiling is lower would gain by going there. */
static __always_inline bool slows_down(struct account siding, const struct flow *flow, __u64 now)
{
	const struct slice *slice = slice_of(flow, now);

	return siding.schedule->cost > (slice ? slice->cost : 0);
}

static __always_inline bool awaits_siding(const struct flow *flow, __u64 now)
{
	struct account siding;

	return flow->streams[DIR_EGRESS].flight.congested && flow->facts.lane == LANE_BULK &&
	       open_account(&siding, way_of(path_of(flow, now), DIR_EGRESS), BUDGET_SIDING, now) &&
	       slows_down(siding, flow, now);
}

/* A turn in the siding that outlasts the burst would leave the link idle. */
static __always_inline bool outlasts_arriving_burst(__u32 way, __u64 now, __u64 turn)
{
	struct account link;

	return open_account(&link, way, BUDGET_LINK, now) && is_ending(link, now, turn);
}

/* How much the stream may have in flight once this packet has acknowledged some. 0: its own. */
__noinline __u32 choose_flight(const struct packet *pkt, const struct flow *flow,
			       enum direction dir, __u32 last, __u64 now)
{
	const struct stream *stream;
	struct account lane;
	__u32 allowed;

	if (!pkt || !flow || !open_account(&lane, way_of(last, dir), flow->facts.lane, now) ||
	    !lane.schedule->flow_least_bytes || is_paused(now))
		return 0;
	stream = dir == DIR_EGRESS ? &flow->streams[DIR_EGRESS] : &flow->streams[DIR_INGRESS];
	allowed = allowed_flight(&stream->flight, lane.schedule, now,
				 yields_to_burst(flow, dir, last, now));
	/* A flow enters the siding with nothing in flight, which a paced sender never has. */
	if (allowed && dir == DIR_EGRESS && awaits_siding(flow, now) &&
	    seq_after(stream->sent_seq, pkt->ack_seq))
		return 1;
	return allowed;
}

/* `dir` is that of the stream which this packet acknowledges. */
static __always_inline void steer(struct __sk_buff *skb, const struct packet *pkt,
				  struct flow *flow, const struct slice *slice, enum direction dir,
				  struct meters *cpu, __u64 now)
{
	struct stream *stream = &flow->streams[dir];
	__u32 allowed = 0;
	__be16 from, to;

	if (flow->facts.lane == LANE_VIP || !stream->knows_scale ||
	    (pkt->tcp_flags & (TCP_SYN | TCP_RST | TCP_ACK)) != TCP_ACK)
		return;
	follow_slice(&stream->flight, flow->facts.lane == LANE_BULK ? slice : NULL, dir);
	if (is_steerable(flow, stream) && !is_light(flow))
		allowed = choose_flight(pkt, flow, dir, path_in(slice), now);

	from = bpf_htons(pkt->window);
	to = bpf_htons(steered_window(stream, pkt, allowed));
	/* The checksum lies further in, so once it is written the second write cannot fail. */
	if (to == from ||
	    bpf_l4_csum_replace(skb, pkt->l4_offset + TCP_CHECKSUM_OFFSET, from, to, sizeof(to)))
		return;
	bpf_skb_store_bytes(skb, pkt->l4_offset + TCP_WINDOW_OFFSET, &to, sizeof(to), 0);
	lane_meter(cpu, dir, flow->facts.lane)->windows_lowered++;
}

/* Spares most packets the question below. */
static __always_inline bool may_take_siding(const struct flow *flow, const struct packet *pkt)
{
	const struct stream *out = &flow->streams[DIR_EGRESS], *in = &flow->streams[DIR_INGRESS];

	if (is_bare_ack(pkt))
		return in->flight.in_siding || pkt->ack_seq == in->sent_seq;
	return out->flight.in_siding || pkt->seq == out->acked_seq;
}

/*
 * Until when a bulk packet waits in the siding, or 0. For what we receive, it is the ACK
 * that waits. A stream enters only with nothing else in flight and stays until its round trip is
 * over, so that HTB's two classes do not reorder it.
 */
__noinline __u64 take_siding(struct flow *flow, const struct packet *pkt, __u64 now)
{
	struct request req = { .now_ns = now };
	struct account lane, siding;
	struct stream *stream;
	enum direction dir;
	bool last_in_flight, is_held;
	__u32 last, way;
	__u64 until;

	if (!flow || !pkt)
		return 0;
	dir = is_bare_ack(pkt) ? DIR_INGRESS : DIR_EGRESS;
	stream = &flow->streams[dir];
	last = path_of(flow, now);
	way = way_of(last, dir);
	if (!open_account(&lane, way, LANE_BULK, now) ||
	    !open_account(&siding, way, BUDGET_SIDING, now))
		return 0;
	if (stream->flight.in_siding && stream->timed_since_ns)
		return now;
	stream->flight.in_siding = false;

	req.bytes = lane.schedule->flow_least_bytes;
	if (dir == DIR_EGRESS)
		last_in_flight = pkt->seq == stream->acked_seq && pkt->payload_len &&
				 pkt->payload_len <= 2 * req.bytes;
	else
		last_in_flight = pkt->ack_seq == stream->sent_seq &&
				 seq_after(pkt->ack_seq, stream->acked_seq) &&
				 seq_after(pkt->ack_seq + req.bytes / 2, stream->edge_seq);
	if (!last_in_flight || !req.bytes || is_light(flow) || !is_steerable(flow, stream))
		return 0;
	/*
	 * The schedule holds what we send, unless the fabric has proved slower than it assumes. HTB
	 * does so only on the node's own link.
	 */
	is_held = (shaper == SHAPER_EDT ? dir : way) == DIR_EGRESS && !stream->flight.wary;
	if (!stream->flight.congested && (is_held || !yields_to_burst(flow, dir, last, now)))
		return 0;

	if (dir == DIR_EGRESS ?
		    !slows_down(siding, flow, now) :
		    outlasts_arriving_burst(way, now, span_ns(siding.schedule->cost, &req)))
		return 0;
	until = enter_siding(siding, &req);
	if (until) {
		stream->flight.in_siding = true;
		stream->timed_since_ns = 0;
	}
	return until;
}
