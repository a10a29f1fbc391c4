/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * Whose is a flow, and where does it go?
 *
 * Its job and its tier make it part of a slice, for which user space may hold a lease: a path, a
 * ceiling, a weight and other lanes. With no topology, job or policy there is no lease, and all
 * that a packet pays is to find that out.
 *
 * A path is a bottleneck with a set of budgets of its own: the node's link, then each uplink that
 * is thinner still. Paths nest, so a packet on path N is charged to paths 0 to N, and yields to a
 * burst on any of them. A burst on a path that it does not take never holds it.
 */
#pragma once

#include "state.h"

static __always_inline __u32 slice_id(const struct flow *flow)
{
	return flow->job * MAX_TIERS + flow->facts.tier;
}

static __always_inline const struct slice *slice_of(const struct flow *flow, __u64 now)
{
	const struct slice *slice = flow ? array_at(&slices, slice_id(flow)) : NULL;

	return slice && now < READ_ONCE(slice->lease_end_ns) ? slice : NULL;
}

static __always_inline __u32 path_in(const struct slice *slice)
{
	return slice ? READ_ONCE(slice->path) % MAX_PATHS : 0;
}

/* Global, so that its callers do not split in the verifier for each of its outcomes. */
__noinline int path_of(const struct flow *flow, __u64 now)
{
	return path_in(slice_of(flow, now));
}

/* Older verifiers lose the bound of `last`, and the compiler would leave out a second one. */
#define for_each_path(path, last) \
	_Pragma("unroll") for (__u32 path = 0; path < MAX_PATHS; path++) if (path <= (last))

/* `slice` is the flow's, if that has a lease. */
static __always_inline struct slice_meter *slice_meter(const struct flow *flow,
						       const struct slice *slice, __u64 dir)
{
	struct slice_meters *cpu = slice ? array_at(&slice_meters, slice_id(flow)) : NULL;

	barrier_var(dir);
	return cpu ? &cpu->directions[dir % DIR_COUNT] : NULL;
}

/* `sums` has one for each lane. */
static __always_inline void add_to_lane(__u64 *sums, __u64 lane, __u64 amount)
{
	barrier_var(lane);
	if (lane < LANE_COUNT)
		sums[lane] += amount;
}

/* Whether a burst has one of the flow's paths, up to its `last`, or is about to. */
__noinline int yields_to_burst(const struct flow *flow, enum direction dir, __u32 last, __u64 now)
{
	struct account link, lane;

	if (!flow)
		return false;
	for_each_path (path, last) {
		if (open_account(&link, way_of(path, dir), BUDGET_LINK, now) &&
		    open_account(&lane, way_of(path, dir), flow->facts.lane, now) &&
		    must_yield(link, lane.schedule, now))
			return true;
	}
	return false;
}
