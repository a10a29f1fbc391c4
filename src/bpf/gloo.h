/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * Gloo has no handshake to match, but every message starts with a preamble of a strict shape,
 * and the notices before each transfer are bare preambles in writes of their own. So a segment
 * that starts with one turns up in every collective, also on a connection older than we are.
 */
#pragma once

#include "parse.h"

enum gloo_opcode { GLOO_SEND_UNBOUND = 1, GLOO_SEND_READY = 2, GLOO_RECV_READY = 3 };

/* The slot's top byte names the collective, and its second and third bytes are unused. */
#define GLOO_MAX_SLOT_PREFIX 9
#define GLOO_SLOT_UNUSED_BITS 0xffff00ULL

/* In host order. */
struct gloo_preamble {
	__u64 nbytes;
	__u64 opcode;
	__u64 slot;
	__u64 offset;
	__u64 length;
	__u64 remote_offset;
};

static __always_inline bool starts_with_gloo(const struct frame *frame, const struct packet *pkt)
{
	struct gloo_preamble spare, *op;
	__u64 prefix;

	if (!pkt->is_tcp || pkt->payload_len < sizeof(*op))
		return false;
	op = frame_bytes(frame, pkt->payload_offset, &spare, sizeof(*op));
	if (!op || op->offset || op->remote_offset)
		return false;

	/* Point-to-point messages have no prefix, and use the caller's tag as their slot. */
	prefix = op->slot >> 56;
	if (prefix > GLOO_MAX_SLOT_PREFIX || (prefix && (op->slot & GLOO_SLOT_UNUSED_BITS)))
		return false;

	if (op->opcode == GLOO_SEND_READY || op->opcode == GLOO_RECV_READY)
		return op->nbytes == sizeof(*op) && (prefix || pkt->payload_len == sizeof(*op));
	return op->opcode == GLOO_SEND_UNBOUND && prefix && op->nbytes == sizeof(*op) + op->length;
}
