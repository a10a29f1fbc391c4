/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Learns what changing a connection's windows needs: their scales, and that nothing signs them. */
#pragma once

#include "parse.h"

#include <bpf/bpf_core_read.h>

#define TCPOPT_EOL 0
#define TCPOPT_NOP 1
#define TCPOPT_WINDOW 3
#define MAX_TCP_OPTION_BYTES 40
#define MAX_WINDOW_SCALE 14
#define NO_WINDOW_SCALE 0xff
/* A signature needs 16 bytes of options or more. */
#define MAX_UNSIGNED_HEADER_BYTES 32

static __always_inline bool seq_after(__u32 a, __u32 b)
{
	return (__s32)(a - b) > 0;
}

/* Global, so that the verifier walks the loop once. */
__noinline int syn_window_scale(struct __sk_buff *skb, __u32 offset, __u32 end)
{
	for (int i = 0; i < MAX_TCP_OPTION_BYTES && offset + 3 <= end; i++) {
		__u8 option[3];

		if (bpf_skb_load_bytes(skb, offset, option, sizeof(option)) ||
		    option[0] == TCPOPT_EOL)
			break;
		if (option[0] == TCPOPT_WINDOW && option[1] == sizeof(option))
			return min_u64(option[2], MAX_WINDOW_SCALE);
		offset += option[0] == TCPOPT_NOP ? 1 : option[1];
	}
	return NO_WINDOW_SCALE;
}

/* A stream's windows come from the other end, so their scale is in the other end's SYN. */
static __always_inline void learn_from_syn(struct __sk_buff *skb, const struct packet *pkt,
					   struct stream *own, struct stream *other)
{
	bool scaled;

	own->syn_scale =
		syn_window_scale(skb, pkt->l4_offset + sizeof(struct tcphdr), pkt->payload_offset);
	if (!other->saw_syn)
		return;

	scaled = own->syn_scale != NO_WINDOW_SCALE && other->syn_scale != NO_WINDOW_SCALE;
	own->window_scale = scaled ? other->syn_scale : 0;
	other->window_scale = scaled ? own->syn_scale : 0;
	own->knows_scale = other->knows_scale = true;
}

/* For a connection older than we are, the socket knows what the handshake said. */
static __always_inline void learn_from_socket(struct __sk_buff *skb, struct flow *flow)
{
	struct stream *out = &flow->streams[DIR_EGRESS], *in = &flow->streams[DIR_INGRESS];
	struct bpf_sock *sk = skb->sk;
	struct bpf_tcp_sock *stats;
	struct tcp_sock *tcp;

	sk = sk ? bpf_sk_fullsock(sk) : NULL;
	if (!sk)
		return;
	stats = bpf_tcp_sock(sk);
	tcp = bpf_skc_to_tcp_sock(sk);
	if (!stats || !tcp)
		return;

	out->window_scale = BPF_CORE_READ_BITFIELD(tcp, rx_opt.snd_wscale);
	in->window_scale = BPF_CORE_READ_BITFIELD(tcp, rx_opt.rcv_wscale);
	out->knows_scale = in->knows_scale = true;
	flow->facts.has_carried_data[DIR_INGRESS] |= stats->data_segs_in != 0;
	flow->facts.has_carried_data[DIR_EGRESS] |= stats->data_segs_out != 0;
	if (stats->rtt_min < NSEC_PER_SEC / NSEC_PER_USEC)
		out->flight.base_rtt_ns = stats->rtt_min * NSEC_PER_USEC;
}

static __always_inline void learn_connection(struct __sk_buff *skb, const struct packet *pkt,
					     struct flow *flow, enum direction dir)
{
	if (pkt->tcp_flags & TCP_SYN)
		learn_from_syn(skb, pkt, &flow->streams[dir], &flow->streams[!dir]);
	else if (dir == DIR_EGRESS && !flow->streams[dir].knows_scale)
		learn_from_socket(skb, flow);

	/* In a tunnel, nothing says which of the two checksums the device is still to fill in. */
	if (!flow->unsigned_tcp && !pkt->key.tunnel_id &&
	    pkt->payload_offset - pkt->l4_offset <= MAX_UNSIGNED_HEADER_BYTES)
		flow->unsigned_tcp = true;
}
