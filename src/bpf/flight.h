/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * How much may a yielding TCP flow have in flight?
 *
 * A flow cannot queue more than its window, wherever the bottleneck is and whichever end sends.
 * So once in each round trip the window is scaled to what the path holds at the flow's pace, plus
 * a target delay, plus one step:
 *
 *     window = window * (rtt - queue + target) / rtt + step
 *
 * Flows that share a bottleneck see one queue, so they settle at windows in proportion to their
 * steps, on any number of nodes, and need to know neither its rate nor each other. A collective
 * fills the queue far past the target, which takes them to two segments within a round trip or
 * two. Flows to other peers see no queue, and keep their windows.
 *
 * The queue is the round trip less its base, the least of the last epoch. Every flow on every
 * node shrinks to two segments at the end of an epoch, by the wall clock. What remains of the
 * queue then is not ours and will not answer to our yielding, so it becomes part of the base.
 *
 * A queue on the way back delays ACKs, and is no reason to yield. TCP's timestamps tell the two
 * directions apart, but only to a millisecond, so they are used only where they and the round
 * trip disagree. A peer whose timestamps are absent or finer is judged by the round trip.
 *
 * Nothing here calls a helper or reads the time, so the same code runs in user space.
 */
#pragma once

#include "base.h"
#include "intf.h"

/* About two seconds. */
#define EPOCH_SHIFT 31
/* Covers the draining of our own queue, and clocks that NTP keeps a millisecond or so apart. */
#define PROBE_NS (4 * NSEC_PER_MSEC)
/* A probe lasts two round trips more. A long path pays that only in every other epoch. */
#define LONG_RTT_NS (25 * NSEC_PER_MSEC)
#define MAX_PROBED_RTT_NS (50 * NSEC_PER_MSEC)
#define TIMESTAMP_TICK_NS NSEC_PER_MSEC
#define TIMESTAMP_DRIFT_NS (250 * NSEC_PER_USEC)
#define MAX_WINDOW_BYTES (1U << 30)
/* How long a collective's queue may dip, in multiples of the silence that ends a burst. */
#define DIP_QUIETS 5

struct round_trip {
	__u64 now_ns;
	/* From the hook to the answer, and the part of that which the data spent in our own queue.
	 */
	__u64 total_ns;
	__u64 held_ns;
	/* The base must never be too low, so it is not corrected by an estimate. */
	__u32 held_is_exact;
	__u32 delivered_bytes;
	/* The data's way, in microseconds, plus an unknown difference between two clocks. */
	__u32 one_way_us;
	__u32 has_one_way;
	/* The fabric dropped or marked a packet. */
	__u32 signalled;
	/* How long ago any flow on this path last met a collective's queue. */
	__u32 since_congestion_ns;
};

struct verdict {
	/* How long the data waited in the fabric. A trip through the siding does not tell. */
	__u64 fabric_queue_ns;
	__u32 tells_queue;
	/* The flow was held to less than it would have sent. */
	__u32 yielded;
	/* The queue was a collective's, for certain. */
	__u32 met_congestion;
	__u32 pad;
};

static __always_inline __u32 earlier_us(__u32 a, __u32 b)
{
	return (__s32)(a - b) < 0 ? a : b;
}

static __always_inline void learn_base(struct flight *flight, const struct schedule *lane,
				       const struct round_trip *trip)
{
	__u32 epoch = (trip->now_ns + lane->wall_offset_ns) >> EPOCH_SHIFT;
	__u64 unheld = excess(trip->total_ns, trip->held_is_exact ? trip->held_ns : 0);
	__u32 rtt = min_u64(max_u64(unheld, 1), NSEC_PER_SEC);
	__u32 one_way = trip->one_way_us;

	if (!flight->epoch_rtt_ns || epoch != flight->epoch) {
		if (flight->epoch_rtt_ns)
			flight->base_rtt_ns = flight->epoch_rtt_ns;
		flight->base_one_way_us = flight->epoch_rtt_ns ? flight->epoch_one_way_us : one_way;
		flight->epoch = epoch;
		flight->epoch_rtt_ns = rtt;
		flight->epoch_one_way_us = one_way;
	}
	flight->epoch_rtt_ns = min_u64(flight->epoch_rtt_ns, rtt);
	flight->base_rtt_ns = flight->base_rtt_ns ? min_u64(flight->base_rtt_ns, rtt) : rtt;

	if (!trip->has_one_way)
		return;
	/* A queue that was there before the first timestamp is taken to be on the data's way. */
	if (!flight->knows_one_way) {
		flight->epoch_one_way_us = one_way;
		flight->base_one_way_us = one_way - (rtt - flight->base_rtt_ns) / NSEC_PER_USEC;
	}
	flight->knows_one_way = 1;
	flight->epoch_one_way_us = earlier_us(flight->epoch_one_way_us, one_way);
	flight->base_one_way_us = earlier_us(flight->base_one_way_us, one_way);
}

/* How long the data waited, here or in the fabric. In doubt, a wary flow assumes the longer. */
static __always_inline __u64 forward_queue(const struct flight *flight,
					   const struct round_trip *trip)
{
	__u64 both_ways = excess(trip->total_ns, flight->base_rtt_ns);
	__u64 at_most = (trip->one_way_us - flight->base_one_way_us) * NSEC_PER_USEC;

	if (trip->has_one_way && both_ways > at_most + TIMESTAMP_DRIFT_NS)
		return flight->wary ? at_most : excess(at_most, TIMESTAMP_TICK_NS);
	return both_ways;
}

/* A longer path is a noisier one. */
static __always_inline __u64 queue_target(const struct flight *flight, const struct schedule *lane)
{
	return max_u64(lane->flow_target_ns, flight->base_rtt_ns / 4);
}

static __always_inline __u64 least_window(const struct flight *flight, const struct schedule *lane)
{
	return min_u64(lane->flow_least_bytes * (flight->least_multiple ?: 1), MAX_WINDOW_BYTES);
}

/* A weight counts among flows like ours, and not against a collective's queue. */
static __always_inline __u64 window_step(const struct flight *flight, const struct schedule *lane,
					 __u64 queue)
{
	__u64 one = 1 << WEIGHT_SHIFT, weight = lane->flow_weight * (flight->weight ?: one);

	if (queue > 2 * queue_target(flight, lane))
		weight = min_u64(weight, one);
	return least_window(flight, lane) / 2 * weight >> WEIGHT_SHIFT;
}

/* Returns whether the flow was told to send less than it would have. */
static __always_inline int resize_window(struct flight *flight, const struct schedule *lane,
					 const struct round_trip *trip, __u64 queue)
{
	__u64 least = least_window(flight, lane), target = queue_target(flight, lane);
	__u64 rtt = min_u64(max_u64(trip->total_ns, 1), NSEC_PER_SEC);
	__u64 in_use = min_u64(2ULL * trip->delivered_bytes + least, MAX_WINDOW_BYTES);
	__u64 window = flight->window_bytes, fitting = excess(rtt, queue) + target;
	__u64 step = window_step(flight, lane, queue);
	int cut = queue > target || trip->signalled;

	if (cut) {
		window = window ? min_u64(window, in_use) : in_use;
		/* That is no queue of flows like ours, and its owner is waiting. */
		if (queue > 2 * target)
			window = window * fitting / rtt;
		window = queue > target ? window * fitting / rtt + step : window - window / 8;
	} else if (window && window <= in_use) {
		window = min_u64(window * fitting / rtt + step, 2 * window);
	}
	if (window)
		flight->window_bytes = min_u64(max_u64(window, least), MAX_WINDOW_BYTES);
	return cut;
}

/*
 * Flows like ours make a queue of up to twice the target, and giving way to that would lock one
 * out. But a collective's queue dips between its chunks, and two segments for each flow fill a
 * short path. So a flow that gave way stays wary, and while others have just met the collective it
 * needs an empty path, twice, to believe that it has gone. Returns whether it met one itself.
 */
static __always_inline int judge_congestion(struct flight *flight, const struct schedule *lane,
					    const struct round_trip *trip, __u64 queue)
{
	__u64 target = queue_target(flight, lane), now = trip->now_ns;
	int met = queue > (flight->wary ? 2 : 3) * target &&
		  flight->window_bytes < 2 * least_window(flight, lane);

	flight->congested = met || (flight->wary && queue > target / 2 &&
				    trip->since_congestion_ns < DIP_QUIETS * lane->quiet_ns);
	if (flight->congested) {
		flight->wary = 1;
		flight->calm_since_ns = 0;
	} else if (flight->wary) {
		if (!flight->calm_since_ns) {
			flight->calm_since_ns = now;
			flight->congested = trip->since_congestion_ns < lane->quiet_ns;
		}
		flight->wary = now < flight->calm_since_ns + lane->quiet_ns;
	}
	if (flight->wary)
		flight->window_bytes = least_window(flight, lane);
	return met;
}

static __always_inline struct verdict end_round_trip(struct flight *flight,
						     const struct schedule *lane,
						     const struct round_trip *trip)
{
	struct verdict out = { .tells_queue = !flight->in_siding, .yielded = flight->in_siding };
	__u64 queue;

	if (flight->in_siding) {
		flight->in_siding = flight->congested = 0;
		return out;
	}
	learn_base(flight, lane, trip);
	queue = forward_queue(flight, trip);
	out.fabric_queue_ns = excess(queue, trip->held_ns);
	if (lane->flow_least_bytes) {
		out.yielded = resize_window(flight, lane, trip, queue);
		out.met_congestion = judge_congestion(flight, lane, trip, out.fabric_queue_ns);
	}
	return out;
}

static __always_inline int is_probing(const struct flight *flight, const struct schedule *lane,
				      __u64 now)
{
	__u64 wall = now + lane->wall_offset_ns, rtt = flight->epoch_rtt_ns;
	__u64 left = ~wall & ((1ULL << (EPOCH_SHIFT + (rtt >= LONG_RTT_NS))) - 1);

	return flight->window_bytes && left < PROBE_NS + 2 * min_u64(rtt, MAX_PROBED_RTT_NS);
}

/* The window to show the sender now. 0: its own, as for a flow that has never met a queue. */
static __always_inline __u32 allowed_flight(const struct flight *flight,
					    const struct schedule *lane, __u64 now, int yielding)
{
	if (!lane->flow_least_bytes)
		return 0;
	if (yielding || flight->in_siding || is_probing(flight, lane, now))
		return least_window(flight, lane);
	return flight->window_bytes ? max_u64(flight->window_bytes, least_window(flight, lane)) : 0;
}
