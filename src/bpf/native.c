// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* The arithmetic compiled for user space, so that a simulated link runs the kernel's own. */
#include <linux/types.h>

#include "flight.h"
#include "schedule.h"

/* One direction of a link, by budget id. */
struct budgets {
	struct budget budgets[BUDGETS_PER_DIRECTION];
	struct schedule schedules[BUDGETS_PER_DIRECTION];
};

static struct account account(struct budgets *all, __u32 id)
{
	return (struct account){ &all->budgets[id], &all->schedules[id] };
}

void viplane_charge_vip(struct budgets *all, const struct request *req)
{
	charge_vip(account(all, BUDGET_LINK), req, 1);
}

struct placement viplane_place_bulk(struct budgets *all, const struct request *req)
{
	return place(account(all, BUDGET_LINK), account(all, LANE_BULK), req);
}

__u64 viplane_enter_siding(struct budgets *all, const struct request *req)
{
	return enter_siding(account(all, BUDGET_SIDING), req);
}

__u32 viplane_allowed_flight(struct budgets *all, const struct flight *flight, __u64 now)
{
	const struct schedule *lane = &all->schedules[LANE_BULK];

	return allowed_flight(flight, lane, now, must_yield(account(all, BUDGET_LINK), lane, now));
}

struct verdict viplane_end_round_trip(const struct budgets *all, struct flight *flight,
				      const struct round_trip *trip)
{
	return end_round_trip(flight, &all->schedules[LANE_BULK], trip);
}
