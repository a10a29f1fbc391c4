/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * Times a TCP stream's round trips from its own packets, so no peer has to answer a probe.
 *
 * What we send is timed from the hook to its ACK. What we receive is timed from an ACK that opens
 * the window to the first data that the sender could not have sent without it: data beyond the
 * old edge, or data that echoes a later timestamp.
 */
#pragma once

#include "batch.h"
#include "peer_base.h"
#include "tcp.h"

/* A receiver echoes a mark until the sender's answer reaches it. */
#define OWN_MARK_TRIPS 3
#define USEC_PER_TIMESTAMP_TICK (TIMESTAMP_TICK_NS / NSEC_PER_USEC)

struct departure {
	/* When the packet joins our queue, after its own pacing and any burst, and its wait there.
	 */
	__u64 due_ns;
	__u64 held_ns;
};

static __always_inline bool is_bare_ack(const struct packet *pkt)
{
	return !pkt->payload_len &&
	       (pkt->tcp_flags & (TCP_SYN | TCP_FIN | TCP_RST | TCP_ACK)) == TCP_ACK;
}

static __always_inline __u32 end_seq(const struct packet *pkt)
{
	return pkt->seq + pkt->payload_len + !!(pkt->tcp_flags & TCP_SYN);
}

static __always_inline void start_timing(struct stream *stream, __u32 until_seq,
					 const struct departure *departure)
{
	stream->timed_seq = until_seq;
	stream->timed_held_ns = departure->held_ns;
	WRITE_ONCE(stream->timed_since_ns, departure->due_ns);
}

/* Returns whether the packet carries new data. */
static __always_inline bool advance(struct stream *stream, const struct packet *pkt)
{
	if (!stream->knows_seq) {
		stream->sent_seq = stream->acked_seq = stream->counted_seq = pkt->seq;
		stream->knows_seq = true;
	}
	if (!seq_after(end_seq(pkt), stream->sent_seq))
		return false;
	stream->sent_seq = end_seq(pkt);
	return true;
}

/* This and the next are global, so that the verifier walks each part once. */
__noinline int apply_trip(struct flight *flight, __u32 way, enum lane id, struct round_trip *trip,
			  struct verdict *verdict)
{
	struct budget *siding = array_at(&budgets, way * BUDGETS_PER_DIRECTION + BUDGET_SIDING);
	struct account lane;

	if (!flight || !trip || !verdict || !siding || !open_account(&lane, way, id, trip->now_ns))
		return 0;
	trip->since_congestion_ns =
		min_u64(excess(trip->now_ns, READ_ONCE(siding->congested_ns)), NSEC_PER_SEC);
	*verdict = end_round_trip(flight, lane.schedule, trip);
	if (verdict->met_congestion)
		WRITE_ONCE(siding->congested_ns, trip->now_ns);
	return 0;
}

__noinline int meter_trip(const struct flow *flow, enum direction dir,
			  const struct round_trip *trip, const struct verdict *verdict)
{
	struct meters *cpu = array_at(&meters, 0);
	struct slice_meter *of_slice;
	struct lane_meter *meter;
	__u64 trips, queue;

	if (!flow || !trip || !verdict || !cpu)
		return 0;
	/* A lone segment's ACK may be delayed. */
	trips = verdict->tells_queue && trip->delivered_bytes > 2 * DATA_PAYLOAD_BYTES;
	queue = trips ? verdict->fabric_queue_ns : 0;

	meter = lane_meter(cpu, dir, flow->facts.lane);
	meter->yields += verdict->yielded;
	meter->round_trips += trips;
	meter->fabric_queue_ns += queue;
	of_slice = slice_meter(flow, slice_of(flow, trip->now_ns), dir);
	if (of_slice) {
		of_slice->bulk_yields += flow->facts.lane == LANE_BULK && verdict->yielded;
		of_slice->round_trips += trips;
		of_slice->fabric_queue_ns += queue;
		of_slice->signals += trip->signalled;
	}
	return 0;
}

__noinline int finish_timing(const struct flow_key *key, struct flow *flow, enum direction dir,
			     struct round_trip *trip)
{
	struct verdict verdict = {};
	struct stream *stream;
	struct flight *flight;
	struct account link;
	bool held, is_first;
	__u32 way, epoch;
	__u64 since;

	if (!flow || !trip)
		return 0;
	way = way_of(path_of(flow, trip->now_ns), dir);
	if (!open_account(&link, way, BUDGET_LINK, trip->now_ns))
		return 0;

	stream = dir == DIR_EGRESS ? &flow->streams[DIR_EGRESS] : &flow->streams[DIR_INGRESS];
	flight = &stream->flight;
	since = stream->timed_since_ns;
	trip->total_ns = excess(trip->now_ns, since);
	trip->held_ns = dir == DIR_EGRESS ? stream->timed_held_ns : 0;
	trip->held_is_exact = shaper == SHAPER_EDT;
	trip->signalled = stream->signalled;
	stream->signalled = false;
	stream->own_mark_trips -= !!stream->own_mark_trips;
	WRITE_ONCE(stream->timed_since_ns, 0);

	/* HTB does not say how long a burst held a packet. */
	held = shaper == SHAPER_HTB && dir == DIR_EGRESS && flow->facts.lane != LANE_VIP &&
	       burst_is_live(link, since);
	is_first = !flight->epoch_rtt_ns;
	epoch = flight->epoch;
	if (is_first)
		inherit_base(key, flight, trip->now_ns);
	apply_trip(flight, way, flow->facts.lane, trip, &verdict);
	if (is_first || flight->epoch != epoch)
		share_base(key, flight, trip->now_ns, is_first);
	verdict.tells_queue &= !held;
	meter_trip(flow, dir, trip, &verdict);

	/* The queue was our own burst's, and that has come whole. The job may be waiting for us. */
	if (dir == DIR_INGRESS && !flight->congested && is_ending(link, trip->now_ns, 0))
		flight->wary = false;
	return 0;
}

static __always_inline void track_ack(struct flow *flow, const struct packet *pkt,
				      struct meters *cpu, __u64 now)
{
	struct stream *out = &flow->streams[DIR_EGRESS];
	__u64 since = READ_ONCE(out->timed_since_ns);
	struct slice_meter *of_slice;
	struct lane_meter *meter;
	struct round_trip trip;

	if (flow->facts.lane == LANE_VIP && out->sent_seq - out->acked_seq >= DATA_PAYLOAD_BYTES)
		note_vip_in_flight(cpu, path_in(slice_of(flow, now)), now);
	if (!(pkt->tcp_flags & TCP_ACK) || !out->knows_seq ||
	    !seq_after(pkt->ack_seq, out->acked_seq) || seq_after(pkt->ack_seq, out->sent_seq))
		return;

	meter = lane_meter(cpu, DIR_EGRESS, flow->facts.lane);
	meter->acked_bytes += pkt->ack_seq - out->acked_seq;
	of_slice = slice_meter(flow, slice_of(flow, now), DIR_EGRESS);
	if (of_slice)
		add_to_lane(of_slice->acked_bytes, flow->facts.lane, pkt->ack_seq - out->acked_seq);
	out->acked_seq = pkt->ack_seq;
	if ((pkt->tcp_flags & (TCP_ECE | TCP_SYN)) == TCP_ECE && !out->own_mark_trips) {
		meter->fabric_marks++;
		out->signalled = true;
	}
	if (!since || seq_after(out->timed_seq, pkt->ack_seq))
		return;
	trip = (struct round_trip){ .now_ns = now, .has_one_way = pkt->has_timestamp };
	trip.delivered_bytes = out->acked_seq - out->counted_seq;
	trip.one_way_us = pkt->timestamp * USEC_PER_TIMESTAMP_TICK - since / NSEC_PER_USEC;
	finish_timing(&pkt->key, flow, DIR_EGRESS, &trip);
}

static __always_inline void track_data(struct flow *flow, const struct packet *pkt,
				       struct lane_meter *meter, __u64 now)
{
	struct stream *in = &flow->streams[DIR_INGRESS];
	bool hole = in->knows_seq && seq_after(pkt->seq, in->sent_seq);
	struct round_trip trip;

	if (!pkt->payload_len || !advance(in, pkt))
		return;
	if (hole || pkt->ecn == ECN_CE) {
		meter->losses += hole;
		meter->fabric_marks += pkt->ecn == ECN_CE;
		in->signalled = true;
	}
	if (!READ_ONCE(in->timed_since_ns) ||
	    !(seq_after(in->sent_seq, in->timed_seq) ||
	      (pkt->has_timestamp && seq_after(pkt->timestamp_echo, in->timed_timestamp))))
		return;

	/* The handshake, which the other stream timed, may have seen the path emptier. */
	if (!in->flight.base_rtt_ns)
		in->flight.base_rtt_ns = flow->streams[DIR_EGRESS].flight.base_rtt_ns;
	trip = (struct round_trip){ .now_ns = now, .has_one_way = pkt->has_timestamp };
	trip.delivered_bytes = in->sent_seq - in->counted_seq;
	in->counted_seq = in->sent_seq;
	trip.one_way_us = now / NSEC_PER_USEC - pkt->timestamp * USEC_PER_TIMESTAMP_TICK;
	finish_timing(&pkt->key, flow, DIR_INGRESS, &trip);
}

__noinline int track_received(struct flow *flow, const struct packet *pkt, __u64 now)
{
	struct meters *cpu = array_at(&meters, 0);

	if (!flow || !pkt || !cpu)
		return 0;
	track_ack(flow, pkt, cpu, now);
	if (flow->facts.lane != LANE_VIP)
		track_data(flow, pkt, lane_meter(cpu, DIR_INGRESS, flow->facts.lane), now);
	return 0;
}

/* `old_edge` is that of the window which the peer had before this packet. */
static __always_inline void track_sent(struct flow *flow, const struct packet *pkt,
				       const struct departure *departure, __u32 old_edge,
				       struct lane_meter *meter)
{
	struct stream *out = &flow->streams[DIR_EGRESS], *in = &flow->streams[DIR_INGRESS];

	if (flow->facts.lane != LANE_VIP && (pkt->tcp_flags & TCP_ACK) && in->knows_seq &&
	    seq_after(pkt->ack_seq, in->acked_seq)) {
		/* Windows are rounded up to their scale, and data up to there may be on its way. */
		__u32 unit = 1U << (in->window_scale & 0xf);
		__u32 shown = old_edge + ((in->acked_seq - old_edge) & (unit - 1));

		in->acked_seq = pkt->ack_seq;
		if (!in->timed_since_ns && in->knows_edge && seq_after(in->edge_seq, shown)) {
			in->timed_timestamp = pkt->timestamp;
			start_timing(in, shown, departure);
		}
	}

	if (end_seq(pkt) == pkt->seq)
		return;
	if (!advance(out, pkt)) {
		/* After a retransmission, an ACK no longer says which copy it answers. */
		out->timed_since_ns = 0;
		out->flight.in_siding = false;
		/* A copy of the last segment is a probe, which our own holding can provoke. */
		if (end_seq(pkt) != out->sent_seq) {
			out->signalled = true;
			meter->losses++;
		}
	} else if (!out->timed_since_ns) {
		out->counted_seq = out->acked_seq;
		start_timing(out, out->sent_seq, departure);
	}
}
