/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * Finds the first rule that matches a flow, in a time that does not grow with the rules.
 *
 * One lookup gives the scopes whose prefix holds the peer. In each scope, for each way in which
 * the rules look at marks and DSCP, one lookup for each end's port gives the first rule that
 * matches there. The earliest of those wins. Rules that name an owner are left to owner.h.
 */
#pragma once

#include "state.h"

#define KEY_BITS(key) ((sizeof(key) - sizeof(__u32)) * 8)

struct tags {
	__u32 generation;
	__u32 mark;
	__u32 dscp;
};

static __always_inline void match_port(struct port_key *key, __u16 port, struct rule_match *best)
{
	const struct rule_match *found;

	key->port[0] = port >> 8;
	key->port[1] = port;
	found = bpf_map_lookup_elem(&rule_ports, key);
	if (found && (!best->rule || found->rule < best->rule))
		*best = *found;
}

/* Global, as is its caller, so that the verifier walks each loop once. */
__noinline int match_scope(const struct flow_key *flow, const struct tags *tags, __u32 scope,
			   struct rule_match *best)
{
	struct port_key key = { .prefix_bits = KEY_BITS(key), .scope = scope };
	const struct ruleset *set;

	if (!flow || !tags || !best)
		return 0;
	key.bank = tags->generation & 1;
	key.protocol = flow->protocol;
	set = array_at(&rulesets, key.bank);

	for (int i = 0; set && i < MAX_SELECTORS && i < set->selector_count; i++) {
		key.selector = i;
		key.mark = tags->mark & set->selectors[i].mark_mask;
		key.dscp = tags->dscp & set->selectors[i].dscp_mask;
		match_port(&key, flow->local_port, best);
		match_port(&key, flow->remote_port, best);
	}
	return 0;
}

static __always_inline const struct scopes *find_peer(const struct flow_key *flow,
						      enum peer_table table, __u32 generation)
{
	struct peer_key peer = { .prefix_bits = KEY_BITS(peer), .bank = table + (generation & 1) };

	__builtin_memcpy(peer.address, flow->remote, sizeof(peer.address));
	return bpf_map_lookup_elem(&rule_peers, &peer);
}

/* Leaves `best` alone unless it finds an earlier rule. */
__noinline int match_rules(const struct flow_key *flow, const struct tags *tags,
			   struct rule_match *best)
{
	const struct scopes *scopes;

	if (!flow || !tags)
		return 0;
	scopes = find_peer(flow, PEERS_OF_RULES, tags->generation);
	for (int i = 0; scopes && i < MAX_SCOPE_DEPTH && scopes->ids[i]; i++)
		match_scope(flow, tags, scopes->ids[i], best);
	return 0;
}

/* That of what we send, else that of what arrives. */
static __always_inline __u8 dscp_of(const struct facts *facts)
{
	return facts->dscp[DIR_EGRESS] ?: facts->dscp[DIR_INGRESS];
}
