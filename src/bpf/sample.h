/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* A copy of a payload's start, so that what reads it need not know the hook or the layout. */
#pragma once

#include "hook.h"

/* Holds a TLS hello with post-quantum keys. */
#define SAMPLE_BYTES 4096

struct scratch {
	__u8 sample[SAMPLE_BYTES];
	/* Where a flow is judged that has no entry. */
	struct flow trial;
	struct flow_key key;
};

DEFINE_MAP(scratch, BPF_MAP_TYPE_PERCPU_ARRAY, __u32, struct scratch, 1, 0);

/* Linux 6.1 takes no global function's argument as a map's key or value, and the stack is scarce.
 */
static __always_inline const struct flow_key *key_in_map(const struct flow_key *key)
{
	struct scratch *cpu = array_at(&scratch, 0);

	if (!cpu)
		return NULL;
	cpu->key = *key;
	return &cpu->key;
}

/* Returns how many bytes it took. */
static __always_inline __u32 take_sample(struct hook hook, const struct packet *pkt, __u32 wanted)
{
	__u64 held = excess(hook_len(hook), pkt->payload_offset);
	/* Less one, because older verifiers learn no bound from a test for zero. */
	__u64 last = min_u64(min_u64(wanted, pkt->payload_len), held) - 1;
	struct scratch *cpu = array_at(&scratch, 0);

	barrier_var(last);
	if (!cpu || last >= SAMPLE_BYTES ||
	    !hook_copy(hook, pkt->payload_offset, cpu->sample, last + 1))
		return 0;
	return last + 1;
}
