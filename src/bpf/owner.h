/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * A packet does not say which process sent it, and at XDP or behind a veth it has no socket either.
 * So a flow whose owner matters asks user space, which looks it up and writes the answer into the
 * flow. Until then the flow keeps its lane, and one that may be a job's is not demoted.
 */
#pragma once

#include "rules.h"
#include "stacks.h"

/* The question may have been lost. */
#define ASK_AGAIN_NS (500 * NSEC_PER_MSEC)

/* Its handshake is gone, or looked like NCCL's with a magic number of its own. */
static __always_inline bool needs_job_check(const struct facts *facts)
{
	return facts->lead ? facts->lead == LEAD_NCCL : !facts->saw_handshake;
}

static __always_inline bool awaits_job_check(const struct flow_key *key, const struct facts *facts)
{
	return !facts->owner_is_known && !facts->stack && key->protocol == IPPROTO_TCP &&
	       needs_job_check(facts);
}

static __always_inline bool may_be_a_jobs(const struct flow_key *key, const struct facts *facts)
{
	return awaits_job_check(key, facts) ||
	       (facts->job_tie && !facts->stack && needs_job_check(facts));
}

static __always_inline bool wants_owner(const struct flow_key *key, const struct facts *facts)
{
	bool claims_vip = facts->stack && facts->stack_lane == LANE_VIP;

	if (facts->owner_is_current || facts->closed)
		return false;
	return facts->rules_name_owners || (facts->trust_names_owners && claims_vip) ||
	       (facts->data_packets && awaits_job_check(key, facts));
}

static __always_inline void take_answer(struct flow *flow, const struct owner_answer *answer)
{
	struct facts *facts = &flow->facts;

	flow->owner_asked_ns = 0;
	if (answer->generation != facts->generation)
		return;
	facts->owner_lane = answer->lane;
	facts->owner_rule = answer->rule;
	facts->owner_generation = answer->generation;
	facts->owner_is_trusted = answer->is_trusted;
	facts->job_tie = answer->job_tie;
	flow->job = answer->job % MAX_JOBS;
	facts->owner_is_known |= answer->is_final;
	facts->owner_is_current =
		answer->is_final && answer->mark == facts->mark && answer->dscp == dscp_of(facts);
}

static __always_inline enum stack stack_by_job(const struct facts *facts)
{
	bool sent = facts->has_carried_data[DIR_EGRESS];
	bool received = facts->has_carried_data[DIR_INGRESS];

	if (facts->job_tie < TIE_MEMBER || !needs_job_check(facts))
		return STACK_NONE;
	if (facts->lead == LEAD_NCCL)
		return STACK_NCCL;
	if (facts->saw_ucx_frame)
		return STACK_UCX;
	/* NCCL's listening end never says a word, and every storage protocol's does. */
	if (sent != received && facts->job_tie == (sent ? TIE_SENDS : TIE_RECEIVES))
		return STACK_JOB;
	return STACK_NONE;
}

static __always_inline void follow_job(struct facts *facts)
{
	enum stack stack;

	if (facts->evidence > EVIDENCE_PROCESS)
		return;
	stack = stack_by_job(facts);
	if (stack)
		recognise(facts, stack, EVIDENCE_PROCESS);
	else if (facts->stack)
		forget_stack(facts);
}
