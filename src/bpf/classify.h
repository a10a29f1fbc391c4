/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * The one classifier, for every hook: finds a packet's flow, and adds what the packet shows.
 *
 * Most packets show nothing new. Once a flow is past its first packets, it is examined in full once
 * in each tick, and whenever its headers or the rules change. Its other packets are only counted.
 */
#pragma once

#include "heavy.h"
#include "layers.h"
#include "verdict.h"

#define MOST_COUNTED_PACKETS 255

static const struct flow empty_flow = { .facts.lane = LANE_STANDARD };

__noinline int start_flow(struct flow *flow, __u64 now)
{
	if (!flow)
		return 0;
	__builtin_memset(flow, 0, sizeof(*flow));
	flow->facts.lane = LANE_STANDARD;
	flow->last_seen_ns = now;
	return 0;
}

/* Returns whether something changed that rules look at. */
static __always_inline bool note_headers(struct flow *flow, const struct packet *pkt, __u64 now)
{
	__u32 dir = pkt->dir == DIR_EGRESS ? DIR_EGRESS : DIR_INGRESS;
	struct facts *facts = &flow->facts;
	struct stream *stream = stream_of(flow, pkt);
	bool changed = false;

	if (!facts->born_ns) {
		facts->born_ns = now;
		facts->ifindex = ifindex;
		facts->outer_port = pkt->outer_port;
		__builtin_memcpy(facts->outer_remote, pkt->outer_remote, sizeof(pkt->outer_remote));
	}
	if (pkt->tcp_flags & TCP_SYN) {
		stream->initial_seq = pkt->seq;
		stream->saw_syn = facts->saw_handshake = true;
	}
	if (pkt->tcp_flags & (TCP_FIN | TCP_RST))
		facts->closed = true;
	stream->bytes += pkt->wire_bytes;

	if (has_payload(pkt) && facts->data_packets < MOST_COUNTED_PACKETS)
		facts->data_packets++;
	if (has_payload(pkt) && !facts->has_carried_data[dir])
		facts->has_carried_data[dir] = true;

	/* A closed socket's last packets have lost its mark. */
	if (facts->closed)
		return false;
	if (facts->dscp[dir] != pkt->dscp) {
		facts->dscp[dir] = pkt->dscp;
		changed = true;
	}
	if (dir == DIR_EGRESS && facts->mark != pkt->mark) {
		facts->mark = pkt->mark;
		changed = true;
	}
	return changed;
}

/* Its volume does not matter, so its sending and its receiving CPU seldom write the same word. */
static __always_inline bool is_known_collective(const struct facts *facts)
{
	return facts->stack_lane == LANE_VIP && stack_counts(facts);
}

/* Under a rule too, so that the flow finds its lane at once if the rule goes. */
__noinline int examine(struct flow *flow, const struct packet *pkt, __u32 sampled, __u64 now)
{
	const struct shared *all = array_at(&shared, 0);
	__u32 generation;

	if (!flow || !pkt || !all)
		return 0;
	generation = READ_ONCE(all->rule_generation);
	if (note_headers(flow, pkt, now) || flow->facts.generation != generation)
		apply_rules(&pkt->key, flow, generation);
	if (sampled)
		read_payload(pkt, flow, sampled);
	follow_job(&flow->facts);
	return 0;
}

__noinline int conclude(struct flow *flow, const struct packet *pkt, __u32 sampled, __u64 now)
{
	const struct plan *link = array_at(&plans, BUDGET_LINK);
	struct facts *facts;

	if (!flow || !pkt || !link)
		return 0;
	facts = &flow->facts;

	if (!is_known_collective(facts)) {
		weigh(flow, pkt, link, !pkt->is_tcp && fits_wireguard(sampled), now);
		flow->last_seen_ns = now;
	} else if (tick_of(now) > tick_of(flow->last_seen_ns)) {
		flow->recent_bytes = LIGHT_BYTES;
		flow->last_seen_ns = now;
	}
	settle_lane(&pkt->key, flow, now);
	/* A short segment ends a message, so the next full one may begin with a header. */
	if (has_payload(pkt))
		flow->examined_tick[pkt->dir == DIR_EGRESS ? DIR_EGRESS : DIR_INGRESS] =
			tick_of(now) - !is_full_segment(pkt);

	if (facts->collectives != facts->told_collectives) {
		__u16 telling = facts->collectives;

		report(&pkt->key, flow, NEWS_COLLECTIVE);
		facts->told_collectives = telling;
	}
	if (wants_owner(&pkt->key, facts) && now > flow->owner_asked_ns + ASK_AGAIN_NS) {
		flow->owner_asked_ns = now;
		report(&pkt->key, flow, NEWS_OWNER_WANTED);
	}
	return 0;
}

/* Whether this packet alone would make its flow vip, once its owner is known. */
static __always_inline bool may_use_reserve(struct hook hook, const struct packet *pkt, __u64 now)
{
	struct scratch *cpu = array_at(&scratch, 0);

	if (!cpu)
		return false;
	start_flow(&cpu->trial, now);
	examine(&cpu->trial, pkt, take_sample(hook, pkt, wanted_bytes(&cpu->trial, pkt)), now);
	cpu->trial.facts.owner_is_trusted = true;
	return choose_lane(&pkt->key, &cpu->trial.facts).lane == LANE_VIP;
}

static __always_inline struct flow *add_flow(struct hook hook, const struct packet *pkt, __u64 now)
{
	struct shared *all = array_at(&shared, 0);

	if (!all || (READ_ONCE(all->flow_count) >= MAX_FLOWS - VIP_RESERVED_FLOWS &&
		     !may_use_reserve(hook, pkt, now)))
		return NULL;
	if (!bpf_map_update_elem(&flows, &pkt->key, &empty_flow, BPF_NOEXIST))
		__sync_fetch_and_add(&all->flow_count, 1);

	/* Finds another CPU's entry too, if that came first. */
	return bpf_map_lookup_elem(&flows, &pkt->key);
}

/* A SYN-ACK counts too where the SYN took another way, but neither does if it is a repeat. */
static __always_inline bool replaces_connection(struct flow *flow, const struct packet *pkt)
{
	const struct stream *stream = stream_of(flow, pkt);

	if (!(pkt->tcp_flags & TCP_SYN) || !flow->facts.born_ns)
		return false;
	if (flow->facts.closed)
		return true;
	if (stream->saw_syn)
		return stream->initial_seq != pkt->seq;
	return !(pkt->tcp_flags & TCP_ACK) || !flow->facts.saw_handshake;
}

/* Headers that name a collective come in short segments, or start a burst of full ones. */
static __always_inline bool has_routine_payload(const struct flow *flow, const struct packet *pkt,
						enum direction dir, __u64 now)
{
	const struct facts *facts = &flow->facts;

	if (!facts->has_carried_data[dir] || is_opening(&flow->streams[dir].opening) ||
	    facts->reads_name == dir + 1)
		return false;
	if (is_full_segment(pkt))
		return flow->examined_tick[dir] == (__u16)tick_of(now);
	return !pkt->is_tcp || !reads_framing(facts);
}

static __always_inline bool is_routine(const struct flow *flow, const struct packet *pkt,
				       enum direction dir, __u64 now)
{
	const struct shared *all = array_at(&shared, 0);
	const struct facts *facts = &flow->facts;

	return all && facts->generation == READ_ONCE(all->rule_generation) &&
	       facts->data_packets == MOST_COUNTED_PACKETS &&
	       tick_of(now) == tick_of(flow->last_seen_ns) &&
	       !(pkt->tcp_flags & (TCP_SYN | TCP_FIN | TCP_RST)) && facts->dscp[dir] == pkt->dscp &&
	       (dir != DIR_EGRESS || facts->mark == pkt->mark) &&
	       (!pkt->payload_len || has_routine_payload(flow, pkt, dir, now));
}

/* The packet's flow, with its lane up to date. NULL: there is no room, so it is standard. */
static __always_inline struct flow *classify(struct hook hook, const struct packet *pkt,
					     enum direction dir, __u64 now)
{
	struct flow *flow = bpf_map_lookup_elem(&flows, &pkt->key);
	__u32 wanted, sampled;

	if (likely(flow && is_routine(flow, pkt, dir, now))) {
		flow->streams[dir].bytes += pkt->wire_bytes;
		if (!is_known_collective(&flow->facts))
			flow->recent_bytes += pkt->wire_bytes;
		return flow;
	}

	flow = flow ?: add_flow(hook, pkt, now);
	if (!flow) {
		count(COUNTER_FLOW_TABLE_FULL);
		return NULL;
	}
	if (replaces_connection(flow, pkt)) {
		if (has_manual_clock)
			report(&pkt->key, flow, NEWS_REPLACED);
		start_flow(flow, now);
	}
	wanted = wanted_bytes(flow, pkt);
	sampled = wanted ? take_sample(hook, pkt, wanted) : 0;
	examine(flow, pkt, sampled, now);
	conclude(flow, pkt, sampled, now);
	return flow;
}
