/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * Finds the first rule that matches a flow, in a time that does not grow with the rules.
 *
 * One lookup gives the scopes whose prefix holds the peer. In each scope, one lookup for each
 * end's port gives the first rule that matches there, and the earliest of those wins.
 */
#pragma once

#include "state.h"

#define KEY_BITS(key) ((sizeof(key) - sizeof(__u32)) * 8)

static __always_inline void match_port(struct port_key *key, __u16 port, struct rule_match *best)
{
	const struct rule_match *found;

	key->port[0] = port >> 8;
	key->port[1] = port;
	found = bpf_map_lookup_elem(&rule_ports, key);
	if (found && (!best->rule || found->rule < best->rule))
		*best = *found;
}

/* Global, so that the verifier walks it once and not for every path through the parser. */
__noinline int match_rules(const struct flow_key *flow, __u32 generation, struct rule_match *best)
{
	struct peer_key peer = { .prefix_bits = KEY_BITS(peer), .bank = generation & 1 };
	struct port_key port = { .prefix_bits = KEY_BITS(port), .bank = generation & 1 };
	const struct scopes *scopes;

	if (!flow || !best)
		return 0;

	__builtin_memcpy(peer.address, flow->remote, sizeof(peer.address));
	scopes = bpf_map_lookup_elem(&rule_peers, &peer);
	if (!scopes)
		return 0;

	port.protocol = flow->protocol;
	for (int i = 0; i < MAX_SCOPE_DEPTH && scopes->ids[i]; i++) {
		port.scope = scopes->ids[i];
		match_port(&port, flow->local_port, best);
		match_port(&port, flow->remote_port, best);
	}
	return 0;
}
