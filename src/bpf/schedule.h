/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * When may a packet leave?
 *
 * A budget is a clock that says when it is next free, and a schedule that prices its bytes. A
 * packet is charged to its lane's budget, which holds the ceiling, and to the link's, which all
 * lanes share, and leaves when both allow it. Each clock is charged from its own position, so a
 * wait for one budget never stalls other users of the next.
 *
 * Vip bytes never wait for the link. They advance a second clock, the drain, which says when
 * the link will have carried them: the hook sees them long before that. While a burst lasts, the
 * other lanes are held until the drain plus the rest of the burst, as the controller expects
 * it. A burst that outruns the forecast extends the hold by a quarter of the overrun, up to a few
 * milliseconds, so that held packets seldom come back and little of the link idles afterwards.
 * Forecast bursts are windows, which the link's clock skips.
 *
 * A stamp cannot be taken back, so the link's clock may be far ahead, with packets parked behind
 * a hold or a window. `resume_ns` is where they start. Vip bytes that drain before it use time
 * that was kept for them; those that drain after it push the clock, so nothing goes uncharged.
 *
 * A lane's floor is a third clock, which a packet takes when it is earlier than the link's.
 * Light flows skip the queue at the floor's rate. Bulk's floor is shut while the lane is ahead of
 * it, so its light flows have a clock of their own.
 *
 * The siding is a slow budget for flows whose least window is still too much. A flow spends one
 * round trip there and the next on the open line, to see whether the queue has gone.
 *
 * Nothing here calls a helper or reads the time, so the same code runs in user space.
 */
#pragma once

#include "base.h"
#include "intf.h"

/* How far an idle clock may lag: enough to ride out a late sender, too little to fill a queue. */
#define CEILING_CREDIT_NS NSEC_PER_MSEC
#define LINK_CREDIT_NS (250 * NSEC_PER_USEC)
/* Vip traffic that outruns the link rate we were told must not store up debt without end. */
#define MAX_DRAIN_NS (50 * NSEC_PER_MSEC)
#define LIGHT_CREDIT_NS (2 * NSEC_PER_MSEC)
#define CLAIM_TRIES 3
/* How much of its slowest clock may ride on one ticket of batch.h: at 1 Gbit/s, no full segment. */
#define TICKET_SPAN_NS (10 * NSEC_PER_USEC)

/* A budget with the schedule that holds for this packet. */
struct account {
	struct budget *budget;
	const struct schedule *schedule;
};

struct request {
	__u64 now_ns;
	/* The flow's last stamp: an earlier one would reorder it. */
	__u64 not_before_ns;
	__u32 bytes;
	/* Evenly spread over packets. It rounds spans, which at 800 Gbit/s can be under 1 ns. */
	__u32 dither;
	/* From a flow that sends little, and so may skip the queue. */
	__u32 light;
	/* A bare ACK. It takes next to none of this link, and holding it would slow the other way.
	 */
	__u32 ack;
	/* Nothing tells the sender to slow down, so it gets a quarter of the queue. */
	__u32 unresponsive;
	/* Earlier packets' bytes, which this one pays for. */
	__u32 owed_bytes;
};

struct placement {
	__u64 depart_ns;
	/* The part of the wait that is spent behind other packets, not behind a burst. */
	__u64 queue_ns;
	__u64 refused;
	/* That of the slowest clock which it was charged to. */
	__u64 cost;
};

static __always_inline const struct schedule *schedule_at(const struct plan *plan, __u64 now)
{
	const struct schedule *leased = &plan->slots[READ_ONCE(plan->current) % PLAN_SLOTS];

	return now < leased->lease_end_ns ? leased : &plan->fallback;
}

/* What is owed may have been let through at a far lower price, so it costs a ticket at most. */
static __always_inline __u64 span_ns(__u64 cost, const struct request *req)
{
	__u64 owed = min_u64(cost * req->owed_bytes, TICKET_SPAN_NS << COST_SHIFT);

	return (cost * req->bytes + owed + (req->dither >> (32 - COST_SHIFT))) >> COST_SHIFT;
}

/*
 * Takes `span` from the clock, no sooner than `earliest`, and returns its start. The add cannot
 * fail, so no CPU's bytes are ever lost; only the catching up can lose a race.
 */
static __always_inline __u64 claim(__u64 *clock, __u64 earliest, __u64 span)
{
	__u64 seen = READ_ONCE(*clock);

	for (int i = 0; i < CLAIM_TRIES && seen < earliest; i++) {
		__u64 was = __sync_val_compare_and_swap(clock, seen, earliest);

		seen = was == seen ? earliest : was;
	}
	return max_u64(__sync_fetch_and_add(clock, span), earliest);
}

/* The windows were placed after the last burst that the controller saw. A newer one voids them. */
static __always_inline __u64 after_windows(struct account link, __u64 at)
{
	const struct schedule *schedule = link.schedule;

	if (READ_ONCE(link.budget->burst_start_ns) != schedule->seen_burst_start_ns)
		return at;
	for (int i = 0; i < MAX_WINDOWS; i++) {
		if (at >= schedule->windows[i].start_ns && at < schedule->windows[i].end_ns)
			at = schedule->windows[i].end_ns;
	}
	return at;
}

/* Charges bytes that leave without waiting, and returns when the link will have carried them. */
static __always_inline __u64 charge_urgent(struct budget *link, __u64 now, __u64 span)
{
	__u64 from = READ_ONCE(link->drain_ns), resume, to;

	if (from > now + MAX_DRAIN_NS)
		return from;

	from = claim(&link->drain_ns, now, span);
	to = from + span;
	resume = READ_ONCE(link->resume_ns);
	if (to > resume) {
		from = max_u64(from, resume);
		claim(&link->clock_ns, from, to - from);
	}
	return to;
}

static __always_inline int burst_is_live(struct account link, __u64 now)
{
	return now <= READ_ONCE(link.budget->burst_end_ns) + link.schedule->quiet_ns;
}

/* Charges vip bytes. Those that carry data, not ACKs and notices, make up bursts. */
static __always_inline void charge_vip(struct account link, const struct request *req, int data)
{
	struct budget *budget = link.budget;
	__u64 span = span_ns(link.schedule->cost, req);
	__u64 drained = charge_urgent(budget, req->now_ns, span);

	if (!data)
		return;
	if (!burst_is_live(link, req->now_ns)) {
		WRITE_ONCE(budget->burst_start_ns, req->now_ns);
		WRITE_ONCE(budget->burst_busy_ns, 0);
		WRITE_ONCE(budget->burst_bytes, 0);
	}
	WRITE_ONCE(budget->burst_end_ns, drained);
	__sync_fetch_and_add(&budget->burst_busy_ns, span);
	__sync_fetch_and_add(&budget->burst_bytes, req->bytes);
}

/* Vip data is still in flight. Where the fabric is slower than the link, the drain ran early. */
static __always_inline void prolong_burst(struct account link, __u64 now)
{
	if (burst_is_live(link, now) &&
	    now > READ_ONCE(link.budget->burst_end_ns) + link.schedule->quiet_ns / 8)
		WRITE_ONCE(link.budget->burst_end_ns, now);
}

/* Until when the burst in progress keeps the link. */
static __always_inline __u64 hold_until(struct account link, __u64 now)
{
	__u64 end = READ_ONCE(link.budget->burst_end_ns);
	__u64 busy = READ_ONCE(link.budget->burst_busy_ns);
	__u64 start = READ_ONCE(link.budget->burst_start_ns);
	__u64 expected = link.schedule->expected_burst_ns;
	__u64 rest = min_u64(excess(busy, expected) / 4, 2 * link.schedule->quiet_ns);

	/* A trickle that never pauses is no burst: others may have what it leaves. */
	if (!burst_is_live(link, now) || excess(end, start) > 3 * busy + link.schedule->quiet_ns)
		return now;
	if (busy < expected)
		rest = max_u64(expected - busy,
			       excess(start + link.schedule->expected_span_ns, end));
	return max_u64(now, min_u64(end + rest, now + link.schedule->max_hold_ns));
}

/* Whether the burst in progress is as long as was expected, and will be over `within` this time. */
static __always_inline int is_ending(struct account link, __u64 now, __u64 within)
{
	__u64 expected = link.schedule->expected_burst_ns;

	return expected && burst_is_live(link, now) && hold_until(link, now) <= now + within &&
	       READ_ONCE(link.budget->burst_busy_ns) < expected + link.schedule->quiet_ns;
}

/* Whether a burst has the link, or is about to. A floor that is due is served regardless. */
static __always_inline int must_yield(struct account link, const struct schedule *lane, __u64 now)
{
	return !lane->floor_cost && (hold_until(link, now) > now || after_windows(link, now) > now);
}

/* When a flight of `req->bytes` may leave the siding. 0: it is shut or full. */
static __always_inline __u64 enter_siding(struct account siding, const struct request *req)
{
	if (!siding.schedule->cost ||
	    READ_ONCE(siding.budget->clock_ns) > req->now_ns + siding.schedule->limit_ns)
		return 0;
	return claim(&siding.budget->clock_ns, req->now_ns, span_ns(siding.schedule->cost, req));
}

static __always_inline __u64 ceiling_wait(struct account lane, __u64 now)
{
	return lane.schedule->cost ? excess(READ_ONCE(lane.budget->clock_ns), now) : 0;
}

static __always_inline __u64 charge_ceiling(struct account lane, const struct request *req)
{
	if (!lane.schedule->cost)
		return req->now_ns;
	return max_u64(req->now_ns,
		       claim(&lane.budget->clock_ns, excess(req->now_ns, CEILING_CREDIT_NS),
			     span_ns(lane.schedule->cost, req)));
}

static __always_inline __u64 charge_floor(struct account link, struct account lane,
					  const struct request *req)
{
	charge_urgent(link.budget, req->now_ns, span_ns(link.schedule->cost, req));
	return claim(&lane.budget->floor_clock_ns, req->now_ns,
		     span_ns(lane.schedule->floor_cost, req));
}

static __always_inline int take_light_turn(struct account lane, const struct request *req)
{
	if (!lane.schedule->light_cost ||
	    READ_ONCE(lane.budget->light_clock_ns) > req->now_ns + LIGHT_CREDIT_NS)
		return 0;
	claim(&lane.budget->light_clock_ns, req->now_ns, span_ns(lane.schedule->light_cost, req));
	return 1;
}

static __always_inline __u64 queue_limit(struct account lane, const struct request *req)
{
	return req->unresponsive ? lane.schedule->limit_ns / 4 : lane.schedule->limit_ns;
}

/* Vip waits for nothing but a ceiling of its own. */
static __always_inline struct placement place_vip(struct account lane, const struct request *req)
{
	struct placement out = { .queue_ns = ceiling_wait(lane, req->now_ns),
				 .cost = lane.schedule->cost };

	out.refused = out.queue_ns > queue_limit(lane, req);
	if (!out.refused)
		out.depart_ns = charge_ceiling(lane, req);
	return out;
}

/* Places a packet of a lane that yields. One that is refused has moved no clock. */
static __always_inline struct placement place(struct account link, struct account lane,
					      const struct request *req)
{
	__u64 now = req->now_ns, limit = queue_limit(lane, req);
	__u64 next = max_u64(READ_ONCE(link.budget->clock_ns), now);
	__u64 open = after_windows(link, max_u64(next, hold_until(link, now)));
	__u64 floor_at = max_u64(READ_ONCE(lane.budget->floor_clock_ns), now);
	int has_floor = lane.schedule->floor_cost != 0;
	struct placement out = { .depart_ns = now,
				 .cost = max_u64(link.schedule->cost, lane.schedule->cost) };
	__u64 wait = 0, start;
	int by_floor;

	if (req->ack || (req->light && take_light_turn(lane, req))) {
		charge_ceiling(lane, req);
		charge_urgent(link.budget, now, span_ns(link.schedule->cost, req));
		out.cost = max_u64(out.cost, req->ack ? 0 : lane.schedule->light_cost);
		return out;
	}
	/* Heavy flows can run the floor's clock only as far as the limit; the rest is for these. */
	if (req->light && has_floor && floor_at < now + 2 * lane.schedule->limit_ns) {
		charge_ceiling(lane, req);
		charge_floor(link, lane, req);
		out.cost = max_u64(out.cost, lane.schedule->floor_cost);
		return out;
	}

	by_floor = has_floor && max_u64(floor_at, req->not_before_ns) < open &&
		   floor_at <= now + limit;
	if (by_floor)
		wait = floor_at - now;
	else if (open == next)
		wait = excess(open, max_u64(READ_ONCE(link.budget->resume_ns), now));

	out.queue_ns = max_u64(wait, ceiling_wait(lane, now));
	out.refused = out.queue_ns > limit ||
		      (!by_floor && open > now + limit + link.schedule->max_hold_ns);
	if (out.refused)
		return out;

	if (by_floor) {
		start = charge_floor(link, lane, req);
		out.cost = max_u64(out.cost, lane.schedule->floor_cost);
	} else {
		if (open > next)
			WRITE_ONCE(link.budget->resume_ns, open);
		start = claim(&link.budget->clock_ns,
			      open > now ? open : excess(now, LINK_CREDIT_NS),
			      span_ns(link.schedule->cost, req));
	}
	out.depart_ns = max_u64(start, charge_ceiling(lane, req));
	return out;
}
