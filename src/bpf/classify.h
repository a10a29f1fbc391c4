/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* The one classifier, for every hook: a rule beats the payload, which beats the volume. */
#pragma once

#include "gloo.h"
#include "heavy.h"
#include "rules.h"

/* Keeps a vip flow's entry from bouncing between its sending and its receiving CPU. */
#define LAST_SEEN_STEP_NS NSEC_PER_MSEC

static const struct flow empty_flow = { .lane = LANE_STANDARD };

static __always_inline void report(const struct flow_key *key, const struct flow *flow)
{
	struct flow_event *event = bpf_ringbuf_reserve(&flow_events, sizeof(*event), 0);

	if (!event) {
		count(COUNTER_EVENTS_LOST);
		return;
	}
	*event = (struct flow_event){
		.key = *key,
		.rule = flow->rule,
		.rule_generation = flow->rule_generation,
		.ifindex = ifindex,
		.lane = flow->lane,
		.reason = flow->reason,
	};
	bpf_ringbuf_submit(event, 0);
}

static __always_inline void settle_lane(const struct flow_key *key, struct flow *flow)
{
	__u8 reason = flow->rule ? REASON_RULE : flow->detected;
	__u8 lane = reason == REASON_RULE  ? flow->rule_lane :
		    reason == REASON_GLOO  ? LANE_VIP :
		    reason == REASON_HEAVY ? LANE_BULK :
					     LANE_STANDARD;

	if (lane == flow->lane && reason == flow->reason)
		return;
	flow->lane = lane;
	flow->reason = reason;
	report(key, flow);
}

static __always_inline struct flow *add_flow(const struct frame *frame, const struct packet *pkt,
					     struct shared *all, __u32 generation)
{
	struct rule_match match = {};
	struct flow *flow;

	if (READ_ONCE(all->flow_count) >= MAX_FLOWS - VIP_RESERVED_FLOWS) {
		match_rules(&pkt->key, generation, &match);
		if (match.rule ? match.lane != LANE_VIP : !starts_with_gloo(frame, pkt)) {
			count(COUNTER_FLOW_TABLE_FULL);
			return NULL;
		}
	}
	if (!bpf_map_update_elem(&flows, &pkt->key, &empty_flow, BPF_NOEXIST))
		__sync_fetch_and_add(&all->flow_count, 1);

	/* Finds another CPU's entry too, if that came first. */
	flow = bpf_map_lookup_elem(&flows, &pkt->key);
	if (!flow)
		count(COUNTER_FLOW_TABLE_FULL);
	return flow;
}

static __always_inline bool opens_connection(const struct packet *pkt, const struct stream *stream)
{
	bool repeated = stream->saw_syn && stream->initial_seq == pkt->seq;

	return (pkt->tcp_flags & (TCP_SYN | TCP_ACK)) == TCP_SYN && !repeated;
}

/* The packet's flow, with its lane up to date. NULL: there is no room, so it is standard. */
static __always_inline struct flow *classify(const struct frame *frame, const struct packet *pkt,
					     enum direction dir, __u64 now)
{
	const struct plan *link = array_at(&plans, BUDGET_LINK);
	struct shared *all = array_at(&shared, 0);
	struct flow *flow;
	__u32 generation;

	if (!link || !all) {
		count(COUNTER_MAP_ERROR);
		return NULL;
	}
	generation = READ_ONCE(all->rule_generation);

	flow = bpf_map_lookup_elem(&flows, &pkt->key);
	if (!flow)
		flow = add_flow(frame, pkt, all, generation);
	if (!flow)
		return NULL;
	if (opens_connection(pkt, &flow->streams[dir])) {
		__builtin_memset(flow, 0, sizeof(*flow));
		flow->lane = LANE_STANDARD;
	}

	if (flow->rule_generation != generation) {
		struct rule_match match = {};

		match_rules(&pkt->key, generation, &match);
		flow->rule = match.rule;
		flow->rule_lane = match.lane;
		flow->rule_generation = generation;
	}

	/* Under a rule too, so that the flow finds its lane at once if the rule goes. */
	if (flow->detected != REASON_GLOO) {
		if (starts_with_gloo(frame, pkt)) {
			flow->detected = REASON_GLOO;
			flow->recent_bytes = LIGHT_BYTES;
		} else {
			weigh(flow, pkt, link, now);
		}
	}
	settle_lane(&pkt->key, flow);

	if (flow->detected != REASON_GLOO || now > flow->last_seen_ns + LAST_SEEN_STEP_NS)
		flow->last_seen_ns = now;
	if (pkt->tcp_flags & (TCP_FIN | TCP_RST))
		flow->closed = true;
	return flow;
}
