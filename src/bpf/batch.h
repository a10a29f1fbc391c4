/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * Keeps the clocks, which all CPUs share, off the path of most packets.
 *
 * Each CPU gathers bytes and charges them together, late by a bounded time and a bounded amount.
 * So shared writes grow with the CPUs and not with the packets. Nothing is charged in advance, so
 * a CPU that falls silent strands no share of a rate.
 *
 * Vip bytes wait for nothing, so they are only gathered. A packet that may have to wait needs an
 * answer: it takes a ticket, and those that follow it on its CPU leave with it, as the segments of
 * a GSO packet do. The next ticket pays for them. A burst's first packet is charged at once and
 * voids all tickets, so the very next packet yields.
 */
#pragma once

#include "heavy.h"

/* Bytes that a busy CPU has gathered are at most this old, and vip's at most this long. */
#define BATCH_NS (50 * NSEC_PER_USEC)
/* A CPU that has been silent for so long owes nothing. That loses a 100,000th of the rate. */
#define DEBT_LASTS_NS NSEC_PER_SEC
#define MOST_BATCH_BYTES (16 << 20)
#define GOLDEN_RATIO_32 0x9e3779b9U

/* Packets that the schedule treats alike. */
enum fare { FARE_QUEUED, FARE_UNRESPONSIVE, FARE_ACK, FARE_LIGHT, FARE_COUNT };

struct ticket {
	__u64 expires_ns;
	__u64 depart_ns;
	__u32 queue_ns;
	__u32 unpaid_bytes;
	__u32 most_bytes;
	__u32 bursts_begun;
};

DEFINE_MAP(tickets, BPF_MAP_TYPE_PERCPU_ARRAY, __u32, struct ticket,
	   FARE_COUNT *LANE_COUNT *MAX_SLICES, 0);

/* On any path out. It is read for each packet, so it lies apart from what is often written. */
__u32 bursts_begun;

static __always_inline __u32 bytes_within(__u64 span, __u64 cost)
{
	return cost ? min_u64((span << COST_SHIFT) / cost, MOST_BATCH_BYTES) : MOST_BATCH_BYTES;
}

static __always_inline struct batch *batch_of(struct meters *cpu, __u64 dir, __u64 path)
{
	barrier_var(dir);
	barrier_var(path);
	return &cpu->directions[dir % DIR_COUNT].batches[path % MAX_PATHS];
}

/* Global, so that the verifier walks the arithmetic once. */
__noinline int charge_vip_on(__u32 way, __u32 bytes, __u32 data, __u32 dither, __u64 now)
{
	struct request req = { .now_ns = now, .bytes = bytes, .dither = dither };
	struct account link;
	bool begins;

	if (!open_account(&link, way, BUDGET_LINK, now))
		return 0;
	begins = data && !burst_is_live(link, now);
	charge_vip(link, &req, data);
	if (begins && way % DIR_COUNT == DIR_EGRESS)
		__sync_fetch_and_add(&bursts_begun, 1);
	return 0;
}

__noinline int publish_vip(const struct packet *pkt, __u32 last, __u32 dither, __u64 now)
{
	struct meters *cpu = array_at(&meters, 0);
	struct account link;
	struct batch *batch;
	__u32 bytes;
	bool data;

	if (!pkt || !cpu || !open_account(&link, way_of(last, pkt->dir), BUDGET_LINK, now))
		return 0;
	batch = batch_of(cpu, pkt->dir, last);
	bytes = pkt->wire_bytes;
	data = is_full_segment(pkt);

	/* What is left from an earlier burst has long since crossed the link. */
	if (now < batch->published_ns + link.schedule->quiet_ns) {
		bytes += batch->bytes;
		data |= batch->has_data;
	}
	for_each_path (path, last)
		charge_vip_on(way_of(path, pkt->dir), bytes, data, dither, now);

	batch->published_ns = now;
	batch->bytes = batch->has_data = 0;
	batch->most_bytes = bytes_within(BATCH_NS, link.schedule->cost);
	batch->is_in_burst = burst_is_live(link, now + BATCH_NS);
	return 0;
}

/* `last` is the last path that the packet takes. */
static __always_inline void gather_vip(struct meters *cpu, const struct packet *pkt,
				       enum direction dir, __u32 last, __u32 dither, __u64 now)
{
	struct batch *batch = batch_of(cpu, dir, last);
	__u64 bytes = batch->bytes + pkt->wire_bytes;
	bool data = is_full_segment(pkt);

	if (unlikely(now >= batch->published_ns + BATCH_NS || bytes >= batch->most_bytes ||
		     (data && !batch->is_in_burst))) {
		publish_vip(pkt, last, dither, now);
		return;
	}
	batch->bytes = bytes;
	batch->has_data |= data;
}

__noinline int prolong_bursts(__u32 last, __u64 now)
{
	struct account link;

	for_each_path (path, last) {
		if (open_account(&link, way_of(path, DIR_EGRESS), BUDGET_LINK, now))
			prolong_burst(link, now);
	}
	return 0;
}

static __always_inline void note_vip_in_flight(struct meters *cpu, __u32 last, __u64 now)
{
	struct batch *batch = batch_of(cpu, DIR_EGRESS, last);

	if (now < batch->prolonged_ns + BATCH_NS)
		return;
	batch->prolonged_ns = now;
	prolong_bursts(last, now);
}

static __always_inline struct ticket *ticket_for(const struct flow *flow, enum lane lane,
						 const struct request *req)
{
	enum fare queued = req->unresponsive ? FARE_UNRESPONSIVE : FARE_QUEUED;
	enum fare fare = req->ack ? FARE_ACK : req->light ? FARE_LIGHT : queued;

	return array_at(&tickets,
			((flow ? slice_id(flow) : 0) * LANE_COUNT + lane) * FARE_COUNT + fare);
}

/*
 * False: the packet needs a ticket of its own. Nothing rides near the queue's limit, where the
 * packet that would pay for it may be refused.
 */
static __always_inline bool ride(struct ticket *ticket, const struct request *req, __u64 limit,
				 struct placement *out)
{
	__u32 unpaid = ticket->unpaid_bytes + req->bytes;

	if (req->now_ns >= ticket->expires_ns || unpaid > ticket->most_bytes ||
	    ticket->bursts_begun != READ_ONCE(bursts_begun) || ticket->queue_ns > limit - limit / 8)
		return false;
	ticket->unpaid_bytes = unpaid;
	out->depart_ns = ticket->depart_ns;
	out->queue_ns = ticket->queue_ns;
	return true;
}

/* Before the packet is placed, so that a burst which begins meanwhile voids the new ticket. */
static __always_inline void hand_in(struct ticket *ticket, struct request *req)
{
	ticket->bursts_begun = READ_ONCE(bursts_begun);
	if (req->now_ns < ticket->expires_ns + DEBT_LASTS_NS)
		req->owed_bytes = ticket->unpaid_bytes;
	ticket->expires_ns = ticket->unpaid_bytes = 0;
}

static __always_inline void renew(struct ticket *ticket, const struct placement *placed, __u64 now)
{
	if (placed->refused)
		return;
	ticket->expires_ns = now + BATCH_NS;
	ticket->depart_ns = placed->depart_ns;
	ticket->queue_ns = placed->queue_ns;
	ticket->most_bytes = bytes_within(TICKET_SPAN_NS, placed->cost);
}
