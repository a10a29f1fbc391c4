/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * A flow that is born into a queue takes it for the path's length, and adds a queue of its own. A
 * loader that opens one connection after another would so fill the buffer, and starve its first
 * ones. So flows to one peer tell each other their base.
 */
#pragma once

#include "state.h"

#define EPOCH_NS (1ULL << EPOCH_SHIFT)

/* For a stream's first round trip, and then one in each epoch. */
__noinline int share_base(const struct flow_key *key, struct flight *flight, __u32 is_new,
			  __u64 now)
{
	struct peer_base *known, own = { .noted_ns = now };

	if (!key || !flight || !flight->base_rtt_ns)
		return 0;
	known = bpf_map_lookup_elem(&peer_bases, key->remote);
	own.rtt_ns = flight->base_rtt_ns;
	if (!known || own.rtt_ns <= known->rtt_ns || now > known->noted_ns + 2 * EPOCH_NS)
		bpf_map_update_elem(&peer_bases, key->remote, &own, BPF_ANY);
	else if (is_new)
		flight->base_rtt_ns = known->rtt_ns;
	return 0;
}
