// SPDX-License-Identifier: MIT OR GPL-2.0-only
/*
 * The three hooks of one device, and one for a cgroup that ecn.h explains. Both TC programs are
 * always attached. With XDP, that program classifies and meters what arrives, and TC ingress only
 * follows TCP: changing a packet is safe there, where the kernel knows whether the checksum is
 * still to be filled in.
 */
#include "classify.h"
#include "ecn.h"
#include "shape.h"

/* The same number means "next program" to tcx and to cls_bpf, so other users see every packet. */
#define TC_NEXT (-1)
#define TC_DROP 2

char LICENSE[] SEC("license") = "Dual MIT/GPL";

static __always_inline struct frame skb_frame(struct __sk_buff *skb)
{
	return (struct frame){
		.data = (void *)(long)skb->data,
		.data_end = (void *)(long)skb->data_end,
		.skb = skb,
		.len = skb->len,
	};
}

/* The global functions below are verified once each, not once for every path that calls them. */

__noinline int parse_sent(struct __sk_buff *skb, struct packet *pkt)
{
	struct frame frame = skb_frame(skb);

	if (!pkt || !parse(&frame, DIR_EGRESS, pkt))
		return false;
	pkt->wire_bytes = skb->wire_len;
	return true;
}

__noinline int parse_received(struct __sk_buff *skb, struct packet *pkt)
{
	struct frame frame = skb_frame(skb);

	if (!pkt || !parse(&frame, DIR_INGRESS, pkt))
		return false;
	/* Before 6.19, wire_len leaves out the headers that GRO merged away. */
	pkt->wire_bytes = skb->len + excess(skb->gso_segs, 1) * pkt->payload_offset;
	return true;
}

static __always_inline struct frame xdp_frame(struct xdp_md *ctx)
{
	void *data = (void *)(long)ctx->data, *data_end = (void *)(long)ctx->data_end;

	return (struct frame){ .data = data, .data_end = data_end, .len = data_end - data };
}

__noinline int parse_xdp(struct xdp_md *ctx, struct packet *pkt)
{
	struct frame frame = xdp_frame(ctx);

	if (!pkt || !parse(&frame, DIR_INGRESS, pkt))
		return false;
	pkt->wire_bytes = frame.len;
	return true;
}

__noinline int meter_packet(const struct packet *pkt, enum direction dir, enum lane lane, __u64 now)
{
	struct meters *cpu = array_at(&meters, 0);
	struct lane_meter *meter;
	struct account link;

	if (!pkt || !cpu || dir >= DIR_COUNT) {
		count(COUNTER_MAP_ERROR);
		return 0;
	}

	meter = lane_meter(cpu, dir, lane);
	meter->packets++;
	meter->bytes += pkt->wire_bytes;
	if (lane == LANE_VIP && open_account(&link, dir, BUDGET_LINK, now))
		meter_vip(link, &cpu->directions[dir].batch, pkt, now,
			  meter->packets * GOLDEN_RATIO_32);
	return 0;
}

static __always_inline struct flow *receive(const struct frame *frame, const struct packet *pkt,
					    __u64 now)
{
	struct flow *flow = classify(frame, pkt, DIR_INGRESS, now);

	meter_packet(pkt, DIR_INGRESS, flow ? flow->lane : LANE_STANDARD, now);
	return flow;
}

SEC("xdp")
int viplane_xdp(struct xdp_md *ctx)
{
	struct packet pkt = {};

	if (parse_xdp(ctx, &pkt)) {
		struct frame frame = xdp_frame(ctx);

		receive(&frame, &pkt, read_clock());
	} else {
		count(pkt.unparsed);
	}
	return XDP_PASS;
}

SEC("tc")
int viplane_ingress(struct __sk_buff *skb)
{
	struct packet pkt = {};
	struct frame frame;
	struct flow *flow;
	__u64 now;

	if (!parse_received(skb, &pkt)) {
		if (!xdp_classifies())
			count(pkt.unparsed);
		return TC_NEXT;
	}

	now = read_clock();
	frame = skb_frame(skb);
	flow = xdp_classifies() ? bpf_map_lookup_elem(&flows, &pkt.key) :
				  receive(&frame, &pkt, now);
	if (!flow || !pkt.is_tcp)
		return TC_NEXT;

	learn_connection(skb, &pkt, flow, DIR_INGRESS);
	track_received(flow, &pkt, now);
	steer(skb, &pkt, flow, DIR_EGRESS, now);
	return TC_NEXT;
}

SEC("tc")
int viplane_egress(struct __sk_buff *skb)
{
	struct meters *cpu = array_at(&meters, 0);
	struct departure departure = {};
	struct lane_meter *meter;
	struct packet pkt = {};
	struct frame frame;
	struct flow *flow;
	enum lane lane;
	__u64 now;

	if (!cpu || !parse_sent(skb, &pkt)) {
		count(pkt.unparsed);
		if (shaper == SHAPER_HTB)
			choose_class(skb, HTB_DIRECT);
		return TC_NEXT;
	}

	now = read_clock();
	frame = skb_frame(skb);
	flow = classify(&frame, &pkt, DIR_EGRESS, now);
	lane = flow ? flow->lane : LANE_STANDARD;
	meter = lane_meter(cpu, DIR_EGRESS, lane);

	departure.due_ns = now;
	if (shaper != SHAPER_NONE && !shape(skb, &pkt, flow, meter, now, &departure)) {
		meter->dropped++;
		return TC_DROP;
	}
	meter_packet(&pkt, DIR_EGRESS, lane, now);

	if (flow && pkt.is_tcp) {
		__u32 old_edge = flow->streams[DIR_INGRESS].edge_seq;

		learn_connection(skb, &pkt, flow, DIR_EGRESS);
		if (ecn_netns_cookie)
			make_syn_plain(skb, &pkt);
		steer(skb, &pkt, flow, DIR_INGRESS, now);
		track_sent(flow, &pkt, &departure, old_edge);
	}
	return TC_NEXT;
}

SEC("sockops")
int viplane_connect(struct bpf_sock_ops *ops)
{
	if (should_ask_for_ecn(ops))
		ops->reply = 1;
	return 1;
}
