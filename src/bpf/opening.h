/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * Matches a stream's first bytes against all signatures at once.
 *
 * Each signature is a bit. A table gives, for each offset and value, the signatures that allow
 * that byte there, and a stream keeps the AND of what it has met. So it does not matter how the
 * bytes were cut into segments or in what order those come, nothing is buffered, and the cost does
 * not grow with the signatures. One matches when it is still a candidate and no byte up to its end
 * is missing. The lowest bit wins, so lower ones that end later may still overrule it.
 */
#pragma once

#include "sample.h"
#include "stacks.h"

/* A stream that is this far on will not fill a hole at its start. */
#define OPENING_GIVEN_UP_BYTES (256 * 1024)

static __always_inline bool is_opening(const struct opening *opening)
{
	return !opening->seen || opening->candidates;
}

/* Of a word that is not 0. */
static __always_inline __u32 lowest_bit(__u64 word)
{
	word = (word & -word) - 1;
	word -= word >> 1 & 0x5555555555555555;
	word = (word & 0x3333333333333333) + (word >> 2 & 0x3333333333333333);
	return ((word + (word >> 4)) & 0x0f0f0f0f0f0f0f0f) * 0x0101010101010101 >> 56;
}

/* The sample's bytes lie at `offset` in the stream. Returns the stack or lead that now matches. */
__noinline __u32 match_opening(struct opening *opening, const struct facts *facts, bool is_tcp,
			       __u32 offset, __u32 sampled)
{
	const struct ruleset *set = facts ? ruleset_of(facts) : NULL;
	const struct scratch *cpu = array_at(&scratch, 0);
	__u64 candidates, seen, matched;

	if (!opening || !set || !cpu || offset >= OPENING_BYTES)
		return STACK_NONE;
	seen = opening->seen;
	candidates = facts->saw_handshake ? set->for_tcp : set->for_tcp_midway;
	candidates = seen ? opening->candidates : is_tcp ? candidates : set->for_udp;

	for (__u32 i = 0; i < OPENING_BYTES && i < sampled && i + offset < OPENING_BYTES; i++) {
		__u64 at = i + offset;

		barrier_var(at);
		at %= OPENING_BYTES;
		candidates &= set->allowing[at][cpu->sample[i]];
		seen |= 1ULL << at;
	}

	/* The bytes that follow the start with no hole. */
	matched = seen & ~(seen + 1);
	if (matched)
		matched = candidates & set->ended_by[lowest_bit(~(matched >> 1)) % OPENING_BYTES];
	if (matched)
		candidates &= (matched & -matched) - 1;

	/* Datagrams are no stream: only the first counts. */
	opening->candidates = is_tcp ? candidates : 0;
	opening->seen = seen;
	return matched ? set->signature_stacks[lowest_bit(matched) % MAX_SIGNATURES] : STACK_NONE;
}
