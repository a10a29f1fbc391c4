/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Which collective library or storage protocol a flow belongs to, and the lane of that. */
#pragma once

#include "state.h"

/* LANE_COUNT: these rules know no such stack. */
__noinline int lane_of_stack(const struct facts *facts, __u32 stack)
{
	const struct ruleset *set = facts ? ruleset_of(facts) : NULL;

	for (int i = 0; set && i < MAX_STACKS && set->stacks[i].stack; i++) {
		if (set->stacks[i].stack == stack)
			return set->stacks[i].lane;
	}
	return LANE_COUNT;
}

static __always_inline void forget_stack(struct facts *facts)
{
	facts->stack = STACK_NONE;
	facts->evidence = EVIDENCE_NONE;
}

__noinline int recognise(struct facts *facts, __u32 stack, enum evidence evidence)
{
	enum lane lane;

	if (!facts || evidence < facts->evidence ||
	    (stack == facts->stack && evidence == facts->evidence))
		return 0;
	lane = lane_of_stack(facts, stack);
	if (lane >= LANE_COUNT)
		return 0;
	if (stack != facts->stack)
		facts->recognised_at = facts->data_packets;
	/* The lane first: the other direction may be reading. */
	WRITE_ONCE(facts->stack_lane, lane);
	WRITE_ONCE(facts->evidence, evidence);
	WRITE_ONCE(facts->stack, stack);
	return 0;
}

/* A mount is older than we are and has no process, so its port is all that tells. */
__noinline int recognise_port(const struct flow_key *key, struct facts *facts)
{
	const struct ruleset *set = facts ? ruleset_of(facts) : NULL;

	if (!set || !key || key->protocol != IPPROTO_TCP)
		return 0;
	for (int i = 0; i < MAX_STACK_PORTS && set->ports[i].stack; i++) {
		if (set->ports[i].port == key->remote_port || set->ports[i].port == key->local_port)
			return recognise(facts, set->ports[i].stack, EVIDENCE_PORT);
	}
	return 0;
}
