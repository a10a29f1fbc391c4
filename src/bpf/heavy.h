/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * How much does a flow send? A leaky bucket answers two questions. A flow whose bucket is
 * nearly empty is light, and may skip the queue. One that keeps it filled is heavy, and moves to
 * bulk until it has been quiet for a while.
 *
 * A heavy flow that rests between bursts may be a collective that nothing has recognised, and
 * moving that would harm the job. It moves only on a node that has a known job to protect.
 */
#pragma once

#include "parse.h"
#include "slice.h"

#define LIGHT_BYTES (32 * 1024)
/* One large reply is not a transfer. */
#define HEAVY_AFTER_NS (100 * NSEC_PER_MSEC)
#define HEAVY_FORGOTTEN_NS (5 * NSEC_PER_SEC)
/* Nor is a fast exchange of small messages. */
#define DATA_PAYLOAD_BYTES 1024
/* A rest is a silence longer than a switch's queue and than several round trips. */
#define REST_NS (40 * NSEC_PER_MSEC)
#define REST_ROUND_TRIPS 4
#define JOB_LINGERS_NS (30 * NSEC_PER_SEC)
#define OPENVPN_PORT 1194

/* A tick is about a millisecond, without a division. */
static __always_inline __u64 tick_of(__u64 ns)
{
	return ns >> 20;
}

static __always_inline bool is_full_segment(const struct packet *pkt)
{
	return pkt->payload_len >= DATA_PAYLOAD_BYTES;
}

/* What a tunnel carries is unknown, and may be a collective. */
static __always_inline bool is_tunnel_port(__u16 port)
{
	switch (port) {
	case OPENVPN_PORT:
	case 4500: /* IPsec */
	case 4789: /* VXLAN */
	case 4791: /* RoCEv2 */
	case 6081: /* Geneve */
	case 8472: /* VXLAN, Linux's default */
	case 51820: /* WireGuard */
	case 51871: /* WireGuard, Cilium's default */
		return true;
	default:
		return false;
	}
}

static __always_inline bool is_opaque(const struct packet *pkt, bool looks_encrypted)
{
	if (pkt->is_tcp)
		return pkt->key.local_port == OPENVPN_PORT || pkt->key.remote_port == OPENVPN_PORT;
	return pkt->key.protocol != IPPROTO_UDP || looks_encrypted ||
	       is_tunnel_port(pkt->key.local_port) || is_tunnel_port(pkt->key.remote_port);
}

static __always_inline bool is_light(const struct flow *flow)
{
	return flow->recent_bytes < LIGHT_BYTES;
}

static __always_inline bool has_rested(const struct flow *flow, __u64 now)
{
	const struct stream *out = &flow->streams[DIR_EGRESS];
	__u64 least = max_u64(REST_NS, REST_ROUND_TRIPS * (__u64)out->flight.base_rtt_ns);

	return now > flow->last_seen_ns + least && out->knows_seq &&
	       out->sent_seq == out->acked_seq && !flow->streams[DIR_INGRESS].flight.in_siding;
}

static __always_inline bool may_be_a_collective(const struct flow *flow, __u64 now)
{
	const struct budget *link;

	if (now > flow->last_rest_ns + HEAVY_FORGOTTEN_NS)
		return false;
	link = array_at(&budgets, BUDGET_LINK);
	return link && (!link->burst_end_ns || now > link->burst_end_ns + JOB_LINGERS_NS);
}

static __always_inline bool has_lasted(const struct flow *flow, __u64 now)
{
	const struct slice *slice = slice_of(flow, now);

	return now > flow->busy_since_ns + HEAVY_AFTER_NS || (slice && slice->expects_bulk);
}

static __always_inline void weigh(struct flow *flow, const struct packet *pkt,
				  const struct plan *link, bool looks_encrypted, __u64 now)
{
	__u64 idle_ms = excess(tick_of(now), tick_of(flow->last_seen_ns));
	__u64 most = 2 * link->heavy_bytes;
	__u64 level =
		excess(min_u64(flow->recent_bytes, most), idle_ms * link->heavy_leak_bytes_per_ms);

	if (now > max_u64(flow->last_seen_ns, flow->last_heavy_ns) + HEAVY_FORGOTTEN_NS)
		level = 0;
	if (!level)
		flow->busy_since_ns = now;
	else if (level > LIGHT_BYTES && has_rested(flow, now))
		flow->last_rest_ns = now;
	level = min_u64(level + pkt->wire_bytes, most);
	flow->recent_bytes = level;

	if (level > link->heavy_bytes && is_full_segment(pkt) && has_lasted(flow, now) &&
	    !pkt->is_later_fragment) {
		flow->facts.volume = is_opaque(pkt, looks_encrypted) ? VOLUME_OPAQUE :
				     may_be_a_collective(flow, now)  ? VOLUME_BURSTS :
								       VOLUME_HEAVY;
		flow->last_heavy_ns = now;
	} else if (now > flow->last_heavy_ns + HEAVY_FORGOTTEN_NS) {
		flow->facts.volume = VOLUME_ORDINARY;
	}
}
