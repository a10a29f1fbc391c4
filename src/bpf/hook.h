/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* All that differs between XDP and TC when a frame is read. */
#pragma once

#include "parse.h"

/* `is_xdp` is a constant in every caller, so only one of each pair of calls is compiled. */
struct hook {
	void *context;
	bool is_xdp;
};

static __always_inline struct hook skb_hook(struct __sk_buff *skb)
{
	return (struct hook){ .context = skb };
}

static __always_inline struct hook xdp_hook(struct xdp_md *ctx)
{
	return (struct hook){ .context = ctx, .is_xdp = true };
}

/* A replayed packet may be only the start of what was on the wire. */
static __always_inline __u32 whole_len(const struct __sk_buff *skb)
{
	return has_manual_clock ? max_u64(skb->len, skb->wire_len) : skb->len;
}

static __always_inline struct frame xdp_frame(struct xdp_md *ctx)
{
	void *data = (void *)(long)ctx->data, *data_end = (void *)(long)ctx->data_end;

	return (struct frame){ .data = data, .data_end = data_end, .len = data_end - data };
}

static __always_inline struct frame skb_frame(struct __sk_buff *skb)
{
	return (struct frame){
		.data = (void *)(long)skb->data,
		.data_end = (void *)(long)skb->data_end,
		.skb = skb,
		.len = whole_len(skb),
	};
}

static __always_inline struct frame hook_frame(struct hook hook)
{
	return hook.is_xdp ? xdp_frame(hook.context) : skb_frame(hook.context);
}

/* Global, so that the verifier walks the parser once, and not once more for a tunnel. */
__noinline int parse_skb_layer(struct __sk_buff *skb, __u32 protocol, struct packet *pkt)
{
	struct frame frame = skb_frame(skb);

	return pkt && parse_layer(&frame, protocol, pkt);
}

__noinline int parse_xdp_layer(struct xdp_md *ctx, __u32 protocol, struct packet *pkt)
{
	struct frame frame = xdp_frame(ctx);

	return pkt && parse_layer(&frame, protocol, pkt);
}

static __always_inline bool hook_parse(struct hook hook, __be16 protocol, struct packet *pkt)
{
	return hook.is_xdp ? parse_xdp_layer(hook.context, protocol, pkt) :
			     parse_skb_layer(hook.context, protocol, pkt);
}

static __always_inline __be16 hook_protocol(struct hook hook)
{
	if (hook.is_xdp || has_ethernet)
		return bpf_htons(ETH_P_TEB);
	return ((struct __sk_buff *)hook.context)->protocol;
}

static __always_inline __u32 hook_len(struct hook hook)
{
	return hook.is_xdp ? xdp_frame(hook.context).len : ((struct __sk_buff *)hook.context)->len;
}

/* Also copies from pages beyond the linear part, where a local sender's payload always is. */
static __always_inline bool hook_copy(struct hook hook, __u32 offset, void *to, __u32 len)
{
	return !(hook.is_xdp ? bpf_xdp_load_bytes(hook.context, offset, to, len) :
			       bpf_skb_load_bytes(hook.context, offset, to, len));
}
