/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * A flow that is born into a queue takes it for the path's length, and adds a queue of its own. A
 * loader that opens one connection after another would so fill the buffer, and starve its first
 * ones. So flows to one peer tell each other their base.
 */
#pragma once

#include "state.h"

/* Each flow renews it once in an epoch. */
#define PEER_BASE_LIFE_NS (2ULL << EPOCH_SHIFT)

static __always_inline const struct peer_base *base_of(const struct peer_address *peer, __u64 now)
{
	const struct peer_base *known = bpf_map_lookup_elem(&peer_bases, peer);

	return known && now < known->noted_ns + PEER_BASE_LIFE_NS ? known : NULL;
}

static __always_inline struct peer_address peer_of(const struct flow_key *key)
{
	return (struct peer_address){ { key->remote[0], key->remote[1], key->remote[2],
					key->remote[3] } };
}

__noinline int inherit_base(const struct flow_key *key, struct flight *flight, __u64 now)
{
	const struct peer_base *known;
	struct peer_address peer;

	if (!key || !flight)
		return 0;
	peer = peer_of(key);
	known = base_of(&peer, now);
	if (known && (!flight->base_rtt_ns || known->rtt_ns < flight->base_rtt_ns))
		flight->base_rtt_ns = known->rtt_ns;
	return 0;
}

/* A base that was only inherited must not keep itself alive, so the flow's own trips count. */
__noinline int share_base(const struct flow_key *key, const struct flight *flight, __u64 now,
			  __u32 is_first)
{
	struct peer_base own = { .noted_ns = now };
	const struct peer_base *known;
	struct peer_address peer;

	if (!key || !flight)
		return 0;
	peer = peer_of(key);
	known = base_of(&peer, now);
	own.rtt_ns = is_first ? flight->epoch_rtt_ns : flight->base_rtt_ns;
	if (!known || own.rtt_ns <= known->rtt_ns)
		bpf_map_update_elem(&peer_bases, &peer, &own, BPF_ANY);
	return 0;
}
