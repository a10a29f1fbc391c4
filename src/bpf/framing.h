/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * Headers that start every message, and so turn up at a segment's start also on a connection that
 * is older than we are. Gloo's and Open MPI's name the collective. They relate fields to each
 * other, which a signature cannot.
 */
#pragma once

#include "sample.h"
#include "stacks.h"

enum gloo_opcode { GLOO_SEND_UNBOUND = 1, GLOO_SEND_READY = 2, GLOO_RECV_READY = 3 };

/* The slot's top byte names the collective, and its second and third bytes are unused. */
#define GLOO_MAX_SLOT_PREFIX 9
#define GLOO_SLOT_UNUSED_BITS 0xffff00ULL
#define GLOO_MAX_LENGTH (1ULL << 40)

#define MPI_SEND 1
/* Match, rendezvous and get: the three messages that carry a tag. */
#define MPI_FIRST_TAGGED 0x41
#define MPI_LAST_TAGGED 0x43
#define MPI_FRAME_BYTES 8
#define MPI_TAGGED_BYTES 22
#define MPI_MAX_BODY_BYTES (16 << 20)
/* Collectives use negative tags, and those from this one on are known. */
#define MPI_FIRST_NAMED_TAG 10

#define UCX_HEADER_BYTES 5
#define UCX_MESSAGE_IDS 64

#define ROCE_PORT 4791
#define ROCE_CRC_BYTES 4
/* RoCE has no subnet manager to hand out another. */
#define ROCE_DEFAULT_PARTITION 0x7fff
#define WIREGUARD_DATA 4
#define WIREGUARD_LEAST_BYTES 32

/* In host order, as is Open MPI's. */
struct gloo_preamble {
	__u64 nbytes;
	__u64 opcode;
	__u64 slot;
	__u64 offset;
	__u64 length;
	__u64 remote_offset;
};

struct mpi_header {
	__u8 transport_tag;
	__u8 transport_type;
	__u16 count;
	__u32 body_bytes;
	__u8 type;
	__u8 flags;
	__u16 communicator;
	__u32 source_rank;
	__s32 tag;
};

struct roce_header {
	__u8 opcode;
	__u8 flags_and_version;
	__be16 partition;
	__u8 congestion_and_reserved;
	__u8 queue_pair[3];
	__u8 ack_and_reserved;
	__u8 sequence[3];
};

#define FRAMING_BYTES sizeof(struct gloo_preamble)

static const __u8 gloo_collectives[GLOO_MAX_SLOT_PREFIX + 1] = {
	[1] = COLLECTIVE_GATHER,     [2] = COLLECTIVE_ALL_GATHER, [3] = COLLECTIVE_REDUCE,
	[4] = COLLECTIVE_ALL_REDUCE, [5] = COLLECTIVE_SCATTER,	  [6] = COLLECTIVE_BROADCAST,
	[7] = COLLECTIVE_BARRIER,    [8] = COLLECTIVE_ALL_TO_ALL,
};

static const __u8 mpi_collectives[] = {
	COLLECTIVE_ALL_GATHER,	   COLLECTIVE_ALL_GATHER,     COLLECTIVE_ALL_REDUCE,
	COLLECTIVE_ALL_TO_ALL,	   COLLECTIVE_ALL_TO_ALL,     COLLECTIVE_ALL_TO_ALL,
	COLLECTIVE_BARRIER,	   COLLECTIVE_BROADCAST,      COLLECTIVE_SCAN,
	COLLECTIVE_GATHER,	   COLLECTIVE_GATHER,	      COLLECTIVE_REDUCE,
	COLLECTIVE_REDUCE_SCATTER, COLLECTIVE_REDUCE_SCATTER, COLLECTIVE_SCAN,
	COLLECTIVE_SCATTER,	   COLLECTIVE_SCATTER,
};

/* These return the collective that the header names, or -1 if it is not one of theirs. */

static __always_inline int read_gloo(const struct gloo_preamble *op, __u32 payload_len)
{
	/* Point-to-point messages have no prefix, and use the caller's tag as their slot. */
	__u64 prefix = op->slot >> 56;
	bool fits;

	barrier_var(prefix);
	if (op->offset || op->remote_offset || op->length > GLOO_MAX_LENGTH ||
	    prefix > GLOO_MAX_SLOT_PREFIX || (prefix && (op->slot & GLOO_SLOT_UNUSED_BITS)))
		return -1;

	if (op->opcode == GLOO_SEND_READY || op->opcode == GLOO_RECV_READY)
		fits = op->nbytes == sizeof(*op) && (prefix || payload_len == sizeof(*op));
	else
		fits = op->opcode == GLOO_SEND_UNBOUND && prefix &&
		       op->nbytes == sizeof(*op) + op->length;
	return fits ? gloo_collectives[prefix] : -1;
}

static __always_inline int read_mpi(const struct mpi_header *header, __u32 payload_len)
{
	__u64 index = -(__s64)header->tag - MPI_FIRST_NAMED_TAG;

	if (header->type < MPI_FIRST_TAGGED || header->type > MPI_LAST_TAGGED ||
	    header->transport_tag != header->type || header->transport_type != MPI_SEND ||
	    header->count || header->body_bytes > MPI_MAX_BODY_BYTES || header->source_rank >> 24)
		return -1;
	barrier_var(index);
	if (index < sizeof(mpi_collectives))
		return mpi_collectives[index];
	/* Any tag may be a user's, so the length has to make up for it. */
	return header->body_bytes + MPI_FRAME_BYTES == payload_len ? COLLECTIVE_UNNAMED : -1;
}

/* Too little to go by, unless the socket's process is a job's. */
static __always_inline bool fits_ucx(const __u8 *sample, __u32 payload_len)
{
	__u32 len;

	__builtin_memcpy(&len, sample + 1, sizeof(len));
	return sample[0] < UCX_MESSAGE_IDS && len && len + UCX_HEADER_BYTES == payload_len;
}

static __always_inline bool fits_roce(const struct roce_header *header, const struct packet *pkt)
{
	return (pkt->key.remote_port == ROCE_PORT || pkt->key.local_port == ROCE_PORT) &&
	       pkt->payload_len >= sizeof(*header) + ROCE_CRC_BYTES && !(pkt->payload_len % 4) &&
	       !(header->flags_and_version & 0x0f) &&
	       (bpf_ntohs(header->partition) & ROCE_DEFAULT_PARTITION) == ROCE_DEFAULT_PARTITION &&
	       !(header->congestion_and_reserved & 0x3f) && !(header->ack_and_reserved & 0x7f);
}

static __always_inline bool fits_wireguard(__u32 sampled)
{
	const struct scratch *cpu = array_at(&scratch, 0);

	return cpu && sampled >= WIREGUARD_LEAST_BYTES &&
	       *(const __be32 *)cpu->sample == bpf_htonl(WIREGUARD_DATA << 24);
}

/* A file that crosses a storage or web connection may hold anything. */
static __always_inline bool reads_framing(const struct facts *facts)
{
	if (facts->evidence == EVIDENCE_PAYLOAD)
		return facts->stack == STACK_GLOO || facts->stack == STACK_OPEN_MPI;
	return facts->lead != LEAD_TLS && facts->lead != LEAD_HTTP;
}

static __always_inline void note_header(struct facts *facts, enum stack stack, int collective)
{
	if (collective < 0 || (facts->evidence == EVIDENCE_PAYLOAD && facts->stack != stack))
		return;
	/* One that names no collective is nearly all zeros, as other data can be. It takes two. */
	if (!collective && facts->evidence != EVIDENCE_PAYLOAD && facts->unnamed_frame != stack) {
		facts->unnamed_frame = stack;
		return;
	}
	if (facts->evidence != EVIDENCE_PAYLOAD)
		recognise(facts, stack, EVIDENCE_PAYLOAD);
	if (collective && !(facts->collectives & 1 << collective))
		facts->collectives |= 1 << collective;
}

__noinline int read_framing(const struct packet *pkt, struct facts *facts, __u32 sampled)
{
	const struct scratch *cpu = array_at(&scratch, 0);
	const void *sample;

	if (!pkt || !facts || !cpu)
		return 0;
	sample = cpu->sample;

	if (!pkt->is_tcp) {
		if (sampled >= sizeof(struct roce_header) && fits_roce(sample, pkt))
			recognise(facts, STACK_ROCE, EVIDENCE_PAYLOAD);
		return 0;
	}
	if (sampled >= sizeof(struct gloo_preamble))
		note_header(facts, STACK_GLOO, read_gloo(sample, pkt->payload_len));
	if (sampled >= MPI_TAGGED_BYTES)
		note_header(facts, STACK_OPEN_MPI, read_mpi(sample, pkt->payload_len));
	if (sampled >= UCX_HEADER_BYTES && !facts->saw_handshake &&
	    fits_ucx(sample, pkt->payload_len))
		facts->saw_ucx_frame = true;
	return 0;
}
