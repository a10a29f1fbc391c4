// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* schedule.h compiled for user space, so that a simulated link runs the kernel's own arithmetic. */
#include <linux/types.h>

#include "schedule.h"

static struct account account_at(struct budget *budget, const struct plan *plan, __u64 now)
{
	return (struct account){ budget, schedule_at(plan, now) };
}

void viplane_charge_vip(struct budget *link, const struct plan *plan, const struct request *req)
{
	charge_vip(account_at(link, plan, req->now_ns), req, 1);
}

struct placement viplane_place(struct budget *link, const struct plan *link_plan,
			       struct budget *lane, const struct plan *lane_plan,
			       const struct request *req)
{
	return place(account_at(link, link_plan, req->now_ns),
		     account_at(lane, lane_plan, req->now_ns), req);
}
