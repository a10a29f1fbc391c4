/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Hands a packet's payload to those readers that still want it. */
#pragma once

#include "framing.h"
#include "opening.h"
#include "server_name.h"

static __always_inline bool has_payload(const struct packet *pkt)
{
	return pkt->payload_len && !pkt->is_later_fragment &&
	       (pkt->is_tcp || pkt->key.protocol == IPPROTO_UDP);
}

static __always_inline struct stream *stream_of(struct flow *flow, const struct packet *pkt)
{
	return pkt->dir == DIR_EGRESS ? &flow->streams[DIR_EGRESS] : &flow->streams[DIR_INGRESS];
}

static __always_inline __u32 wanted_bytes(struct flow *flow, const struct packet *pkt)
{
	if (!has_payload(pkt))
		return 0;
	if (is_opening(&stream_of(flow, pkt)->opening) || flow->facts.reads_name == pkt->dir + 1)
		return SAMPLE_BYTES;
	return reads_framing(&flow->facts) ? FRAMING_BYTES : 0;
}

static __always_inline void close_opening(struct opening *opening)
{
	*opening = (struct opening){ .seen = ~0ULL };
}

static __always_inline void follow_opening(const struct packet *pkt, struct facts *facts,
					   __u32 found, __u32 offset)
{
	if (found > LEAD_NCCL) {
		recognise(facts, found, EVIDENCE_PAYLOAD);
	} else if (found && !facts->lead) {
		facts->lead = found;
		if (found != LEAD_NCCL)
			start_name(pkt, facts, offset);
	}
}

__noinline int read_payload(const struct packet *pkt, struct flow *flow, __u32 sampled)
{
	struct stream *stream;
	__u32 offset;

	if (!pkt || !flow)
		return 0;
	stream = stream_of(flow, pkt);

	/* With no handshake, the first data that we see may still be the first that was sent. */
	if (!stream->saw_syn && !stream->opening.seen)
		stream->initial_seq = pkt->seq - 1;
	offset = pkt->seq - stream->initial_seq - !(pkt->tcp_flags & TCP_SYN);

	if (is_opening(&stream->opening)) {
		__u32 found =
			match_opening(&stream->opening, &flow->facts, pkt->is_tcp, offset, sampled);

		follow_opening(pkt, &flow->facts, found, offset);
		if (offset > OPENING_GIVEN_UP_BYTES)
			close_opening(&stream->opening);
	}
	if (flow->facts.reads_name == pkt->dir + 1)
		read_name(pkt, &flow->facts, offset, sampled);
	else if (reads_framing(&flow->facts))
		read_framing(pkt, &flow->facts, sampled);
	return 0;
}
