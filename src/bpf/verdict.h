/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * From what is known of a flow to its lane: a rule beats its stack, which beats its volume. A
 * policy may then move it on.
 */
#pragma once

#include "owner.h"
#include "payload.h"
#include "slice.h"

struct choice {
	__u8 lane;
	__u8 reason;
};

/* Returns false if the ring is full. */
__noinline int report(const struct flow_key *key, const struct flow *flow, enum flow_news news)
{
	struct flow_event *event;

	if (!key || !flow)
		return false;
	event = bpf_ringbuf_reserve(&flow_events, sizeof(*event), 0);
	if (!event) {
		count(COUNTER_EVENTS_LOST);
		return false;
	}
	event->key = *key;
	event->news = news;
	event->facts = flow->facts;
	event->bytes[DIR_EGRESS] = flow->streams[DIR_EGRESS].bytes;
	event->bytes[DIR_INGRESS] = flow->streams[DIR_INGRESS].bytes;
	bpf_ringbuf_submit(event, 0);
	return true;
}

/* A tunnel's peer and port count for the flows in it. */
__noinline int match_tables(const struct flow_key *key, struct facts *facts, __u32 generation)
{
	const struct ruleset *set = array_at(&rulesets, generation & 1);
	struct rule_match match = {};
	const struct scopes *tier;
	struct tags tags;

	if (!key || !facts || !set)
		return 0;
	tags = (struct tags){ generation, facts->mark, dscp_of(facts) };
	match_rules(key, &tags, &match);
	tier = find_peer(key, PEERS_IN_TIERS, generation);
	if (key->tunnel_id) {
		struct flow_key outer = { .remote_port = facts->outer_port,
					  .protocol = IPPROTO_UDP };

		__builtin_memcpy(outer.remote, facts->outer_remote, sizeof(outer.remote));
		match_rules(&outer, &tags, &match);
		tier = find_peer(&outer, PEERS_IN_TIERS, generation);
	}
	facts->tier = tier ? tier->ids[0] % MAX_TIERS : 0;
	facts->table_lane = match.lane;
	facts->table_rule = match.rule ? match.rule + set->rule_count + 1 : 0;
	return 0;
}

/* The operator may have moved the stack, taken it away, or added the flow's server name. */
static __always_inline void renew_stack(const struct flow_key *key, struct facts *facts)
{
	const struct server_name *name = facts->has_name ? name_of(key, facts) : NULL;
	enum lane lane = facts->stack ? lane_of_stack(facts, facts->stack) : LANE_COUNT;
	bool is_named = name && recognise_name(facts, name);

	if (is_named && facts->evidence == EVIDENCE_SERVER_NAME)
		lane = lane_of_stack(facts, facts->stack);
	else if (name && facts->evidence == EVIDENCE_SERVER_NAME)
		lane = LANE_COUNT;

	if (lane < LANE_COUNT) {
		facts->stack_lane = lane;
	} else {
		forget_stack(facts);
		recognise_port(key, facts);
	}
}

/* For a new flow, new rules, or a new mark or DSCP. */
__noinline int apply_rules(const struct flow_key *key, struct flow *flow, __u32 generation)
{
	const struct ruleset *set = array_at(&rulesets, generation & 1);
	struct facts *facts;

	if (!key || !flow || !set)
		return 0;
	facts = &flow->facts;
	match_tables(key, facts, generation);
	facts->generation = generation;

	/* The last answer about the owner holds until the next one, so that no lane flickers. */
	facts->rules_name_owners = set->rules_name_owners;
	facts->trust_names_owners = set->trust_names_owners;
	facts->owner_is_current = false;
	flow->owner_asked_ns = 0;
	if (!set->rules_name_owners)
		facts->owner_rule = flow->job = 0;
	if (!set->trust_names_owners)
		facts->owner_is_trusted = true;
	facts->peer_is_trusted =
		!set->trust_names_peers || find_peer(key, PEERS_TRUSTED, generation);

	/* The bits of a half-read opening would now stand for other signatures. */
	if (facts->signature_stamp != (__u16)set->signature_stamp) {
		facts->signature_stamp = set->signature_stamp;
		flow->streams[DIR_EGRESS].opening.candidates = 0;
		flow->streams[DIR_INGRESS].opening.candidates = 0;
	}
	renew_stack(key, facts);
	return 0;
}

static __always_inline bool stack_counts(const struct facts *facts)
{
	return facts->stack && (facts->stack_lane != LANE_VIP ||
				(facts->peer_is_trusted && facts->owner_is_trusted));
}

static __always_inline struct choice choose_lane(const struct flow_key *key,
						 const struct facts *facts)
{
	if (facts->owner_rule && (!facts->table_rule || facts->owner_rule < facts->table_rule ||
				  facts->owner_generation != facts->generation))
		return (struct choice){ facts->owner_lane, REASON_RULE };
	if (facts->table_rule)
		return (struct choice){ facts->table_lane, REASON_RULE };
	if (stack_counts(facts))
		return (struct choice){ facts->stack_lane, REASON_STACK };
	if (facts->volume == VOLUME_HEAVY && !may_be_a_jobs(key, facts))
		return (struct choice){ LANE_BULK, REASON_HEAVY };
	return (struct choice){ LANE_STANDARD, REASON_DEFAULT };
}

static __always_inline void settle_lane(const struct flow_key *key, struct flow *flow, __u64 now)
{
	struct choice choice = choose_lane(key, &flow->facts);
	const struct slice *slice = slice_of(flow, now);
	__u64 lane = choice.lane, moved = 0;

	barrier_var(lane);
	if (slice && lane < LANE_COUNT)
		moved = slice->lanes[lane];
	if (moved)
		choice = (struct choice){ moved - 1, REASON_POLICY };
	if (choice.lane == flow->facts.lane && choice.reason == flow->facts.reason)
		return;
	flow->facts.lane = choice.lane;
	flow->facts.reason = choice.reason;
	report(key, flow, NEWS_LANE);
}
