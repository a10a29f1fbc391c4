/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Carries out the schedule on a packet: a stamp for fq or a class for HTB, and its marks. */
#pragma once

#include "batch.h"
#include "traffic_class.h"
#include "window.h"

/* A stamp further ahead than this is on another clock, and fq would drop the packet. */
#define PLAUSIBLE_STAMP_NS (5 * NSEC_PER_SEC)
/* Before 6.7, fq sends a packet of this priority at once, whatever its stamp. */
#define TC_PRIO_CONTROL 7
#define TC_PRIO_MASK 15

static __always_inline bool is_leased(struct account account)
{
	return account.schedule->lease_end_ns;
}

/* Keeps the socket's own pacing, which BBR depends on. Returns the delay that we added. */
static __always_inline __u64 stamp(struct __sk_buff *skb, struct stream *stream, __u64 depart,
				   __u64 now)
{
	__u64 own = skb->tstamp;
	bool foreign = own > now + PLAUSIBLE_STAMP_NS;

	if (foreign) {
		count(COUNTER_FOREIGN_STAMP);
		own = 0;
	}
	own = max_u64(own, now);
	depart = max_u64(depart, own);
	if (stream)
		depart = max_u64(depart, stream->last_stamp_ns);
	if (depart == own && !foreign)
		return 0;

	if (stream)
		stream->last_stamp_ns = depart;
	if (has_tstamp_type && skb->tstamp_type != BPF_SKB_TSTAMP_DELIVERY_MONO)
		bpf_skb_set_tstamp(skb, depart, BPF_SKB_TSTAMP_DELIVERY_MONO);
	else
		skb->tstamp = depart;
	if ((skb->priority & TC_PRIO_MASK) == TC_PRIO_CONTROL)
		skb->priority = 0;
	return depart - own;
}

/* HTB's rates do not expire, so without a lease the packet goes to classes that never change. */
static __always_inline enum htb_class htb_class_for(enum lane lane, const struct request *req,
						    bool sided, bool leased)
{
	if (lane == LANE_VIP)
		return leased ? HTB_VIP : HTB_STATIC_VIP;
	if (!leased)
		return lane == LANE_BULK ? HTB_STATIC_BULK : HTB_STATIC_STANDARD;
	if (lane != LANE_BULK)
		return req->light || req->ack ? HTB_STANDARD_LIGHT : HTB_STANDARD_HEAVY;
	if (req->ack)
		return sided ? HTB_BULK_ACKS_SIDING : HTB_BULK_ACKS;
	if (req->light)
		return HTB_BULK_LIGHT;
	return sided ? HTB_BULK_DATA_SIDING : HTB_BULK_DATA;
}

/* Bulk data waits in its slice's class, where that has one. */
static __always_inline enum htb_class class_in_slice(enum htb_class class, const struct flow *flow,
						     const struct slice *slice)
{
	if (class == HTB_BULK_DATA && slice && slice->has_class)
		return HTB_FIRST_SLICE + slice_id(flow) * HTB_CLASS_STEP;
	return class;
}

static __always_inline void choose_class(struct __sk_buff *skb, enum htb_class class)
{
	skb->priority = QDISC_MAJOR << 16 | class;
}

/* Our fq stays during a pause, and would still drop a packet with a foreign stamp. */
static __always_inline void let_through(struct __sk_buff *skb, __u64 now)
{
	if (shaper == SHAPER_HTB)
		choose_class(skb, HTB_DIRECT);
	else
		stamp(skb, NULL, now, now);
}

static __always_inline void also_wait_for(struct placement *out, struct placement other)
{
	out->depart_ns = max_u64(out->depart_ns, other.depart_ns);
	out->queue_ns = max_u64(out->queue_ns, other.queue_ns);
	out->refused |= other.refused;
	out->cost = max_u64(out->cost, other.cost);
}

/* Global, so that the verifier walks the arithmetic once. */
__noinline int place_on(__u32 way, enum lane id, const struct request *req, struct placement *out)
{
	struct account link, lane;

	if (req && out && open_account(&link, way, BUDGET_LINK, req->now_ns) &&
	    open_account(&lane, way, id, req->now_ns))
		also_wait_for(out, id == LANE_VIP ? place_vip(lane, req) : place(link, lane, req));
	return 0;
}

static __always_inline void stamp_for_slice(const struct flow *flow, const struct slice *slice,
					    __u64 limit, const struct request *req,
					    struct placement *out)
{
	struct budget *budget = array_at(&slice_budgets, slice_id(flow));
	__u64 cost = READ_ONCE(slice->cost);

	if (!budget || !cost)
		return;
	out->cost = cost;
	out->queue_ns = excess(READ_ONCE(budget->clock_ns), req->now_ns);
	out->refused = out->queue_ns > limit;
	if (!out->refused)
		out->depart_ns = claim(&budget->clock_ns, excess(req->now_ns, CEILING_CREDIT_NS),
				       span_ns(cost, req));
}

static __always_inline bool queues(const struct request *req)
{
	return !req->light && !req->ack;
}

/* The narrowest budget comes first, since it is the one to refuse a packet. */
__noinline int place_packet(const struct flow *flow, enum lane id, struct request *req,
			    struct placement *out)
{
	struct slice_meter *of_slice;
	const struct slice *slice;
	struct ticket *ticket;
	struct account lane;
	__u32 last;

	if (!req || !out || !open_account(&lane, DIR_EGRESS, id, req->now_ns))
		return 0;
	ticket = ticket_for(flow, id, req);
	if (!ticket)
		return 0;
	hand_in(ticket, req);

	slice = id == LANE_BULK && queues(req) ? slice_of(flow, req->now_ns) : NULL;
	if (slice)
		stamp_for_slice(flow, slice, queue_limit(lane, req), req, out);
	last = id == LANE_VIP ? 0 : path_of(flow, req->now_ns);
	for_each_path (back, last) {
		if (!out->refused)
			place_on(way_of(last - back, DIR_EGRESS), id, req, out);
	}
	renew(ticket, out, req->now_ns);

	/* Under HTB, the slice's backlog says the same. */
	of_slice = slice_meter(flow, slice, DIR_EGRESS);
	if (of_slice)
		of_slice->bulk_yields += out->depart_ns > req->now_ns;
	return 0;
}

static __always_inline void place_for_edt(const struct flow *flow, enum lane id,
					  struct account lane, struct request *req,
					  struct placement *out)
{
	struct ticket *ticket;

	if (id == LANE_VIP && !lane.schedule->cost)
		return;
	ticket = ticket_for(flow, id, req);
	if (unlikely(!ticket || !ride(ticket, req, queue_limit(lane, req), out)))
		place_packet(flow, id, req, out);
}

/* HTB does the placing, and user space has measured its queues. */
static __always_inline void place_for_htb(const struct slice *slice, enum lane id,
					  struct account lane, const struct request *req,
					  struct placement *out)
{
	if (queues(req))
		out->queue_ns = id == LANE_BULK && slice && slice->has_class ?
					slice->measured_queue_ns :
					lane.schedule->measured_queue_ns;
	out->refused = out->queue_ns > queue_limit(lane, req);
}

/* The outer header is the one to be marked, and a tunnel's was not kept. */
static __always_inline bool may_be_marked(const struct packet *pkt)
{
	return pkt->ecn || pkt->key.tunnel_id;
}

/* Returns false if the packet must be dropped; else fills in `departure`. */
static __always_inline bool shape(struct __sk_buff *skb, const struct packet *pkt,
				  struct flow *flow, const struct slice *slice, enum lane id,
				  struct lane_meter *meter, __u64 now, struct departure *departure)
{
	struct stream *stream = flow ? &flow->streams[DIR_EGRESS] : NULL;
	struct request req = {
		.now_ns = now,
		.not_before_ns = stream ? stream->last_stamp_ns : 0,
		.bytes = pkt->wire_bytes,
		.dither = meter->packets * GOLDEN_RATIO_32,
		.light = flow && is_light(flow) &&
			 (id == LANE_STANDARD || (id == LANE_BULK && pkt->is_tcp)),
		.ack = is_bare_ack(pkt),
		.unresponsive = !pkt->is_tcp,
	};
	struct placement placed = {};
	struct account lane;
	__u64 sided_until = 0;

	if (!open_account(&lane, DIR_EGRESS, id, now))
		return true;
	if (!is_leased(lane))
		count(COUNTER_LEASE_EXPIRED);

	if (shaper == SHAPER_EDT)
		place_for_edt(flow, id, lane, &req, &placed);
	else
		place_for_htb(slice, id, lane, &req, &placed);
	if (placed.refused)
		return false;
	if (id == LANE_BULK && flow && pkt->is_tcp && may_take_siding(flow, pkt))
		sided_until = take_siding(flow, pkt, now);

	departure->held_ns = placed.queue_ns;
	if (shaper == SHAPER_EDT) {
		__u64 added = stamp(skb, stream, max_u64(placed.depart_ns, sided_until), now);

		meter->delay_ns += added;
		departure->held_ns = min_u64(added, placed.queue_ns);
		departure->due_ns = max_u64(skb->tstamp, now) - departure->held_ns;
	} else {
		enum htb_class class = htb_class_for(id, &req, sided_until, is_leased(lane));

		choose_class(skb, class_in_slice(class, flow, slice));
	}
	meter->queue_ns += placed.queue_ns;

	if (lane.schedule->dscp_plus_one)
		rewrite_traffic_class(skb, pkt, DSCP_BITS, (lane.schedule->dscp_plus_one - 1) << 2);
	if (placed.queue_ns > lane.schedule->mark_ns && may_be_marked(pkt) &&
	    bpf_skb_ecn_set_ce(skb)) {
		meter->marked++;
		if (stream)
			stream->own_mark_trips = OWN_MARK_TRIPS;
	}
	return true;
}
