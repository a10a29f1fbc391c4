// SPDX-License-Identifier: MIT OR GPL-2.0-only
/*
 * The three hooks of one device, one for a cgroup that ecn.h explains, and one that user space runs
 * to answer owner.h. Both TC programs are always attached. With XDP, that program classifies and
 * meters what arrives, and TC ingress only follows TCP: changing a packet is safe there, where the
 * kernel knows whether the checksum is still to be filled in.
 */
#include "classify.h"
#include "ecn.h"
#include "shape.h"

/* The same number means "next program" to tcx and to cls_bpf, so other users see every packet. */
#define TC_NEXT (-1)
#define TC_DROP 2

char LICENSE[] SEC("license") = "Dual MIT/GPL";

static __always_inline enum lane lane_of(const struct flow *flow)
{
	return flow ? flow->facts.lane : LANE_STANDARD;
}

static __always_inline void meter_packet(struct meters *cpu, const struct packet *pkt,
					 enum direction dir, const struct flow *flow,
					 const struct slice *slice, __u64 now)
{
	struct slice_meter *of_slice = slice_meter(flow, slice, dir);
	enum lane lane = lane_of(flow);
	struct lane_meter *meter = lane_meter(cpu, dir, lane);

	meter->packets++;
	meter->bytes += pkt->wire_bytes;
	if (of_slice)
		add_to_lane(of_slice->bytes, lane, pkt->wire_bytes);
	if (lane == LANE_VIP)
		gather_vip(cpu, pkt, dir, path_in(slice), meter->packets * GOLDEN_RATIO_32, now);
}

/*
 * What follows classifying is global, so that it is verified once and not for every way of getting
 * there, and so that its stack is not added to the classifier's.
 */

__noinline int meter_received(const struct packet *pkt, const struct flow *flow, __u64 now)
{
	struct meters *cpu = array_at(&meters, 0);

	if (pkt && cpu)
		meter_packet(cpu, pkt, DIR_INGRESS, flow, slice_of(flow, now), now);
	return 0;
}

__noinline int steer_received(struct __sk_buff *skb, const struct packet *pkt, struct flow *flow,
			      __u64 now)
{
	struct meters *cpu = array_at(&meters, 0);

	if (pkt && flow && cpu)
		steer(skb, pkt, flow, slice_of(flow, now), DIR_EGRESS, cpu, now);
	return 0;
}

__noinline int send(struct __sk_buff *skb, const struct packet *pkt, struct flow *flow, __u64 now)
{
	const struct slice *slice = slice_of(flow, now);
	struct departure departure = { .due_ns = now };
	struct meters *cpu = array_at(&meters, 0);
	enum lane lane = lane_of(flow);
	struct lane_meter *meter;
	bool paused;

	if (!pkt || !cpu)
		return TC_NEXT;
	meter = lane_meter(cpu, DIR_EGRESS, lane);

	paused = shaper != SHAPER_NONE && is_paused(now);
	if (unlikely(paused)) {
		let_through(skb, now);
		meter->unshaped_bytes += pkt->wire_bytes;
	} else if (shaper != SHAPER_NONE &&
		   !shape(skb, pkt, flow, slice, lane, meter, now, &departure)) {
		meter->dropped++;
		return TC_DROP;
	}
	meter_packet(cpu, pkt, DIR_EGRESS, flow, slice, now);

	if (flow && pkt->is_tcp) {
		__u32 old_edge = flow->streams[DIR_INGRESS].edge_seq;

		learn_connection(skb, pkt, flow, DIR_EGRESS);
		if (ecn_netns_cookie && !paused)
			make_syn_plain(skb, pkt);
		steer(skb, pkt, flow, slice, DIR_INGRESS, cpu, now);
		track_sent(flow, pkt, &departure, old_edge, meter);
	}
	return TC_NEXT;
}

static __always_inline struct flow *receive(struct hook hook, const struct packet *pkt, __u64 now)
{
	struct flow *flow = classify(hook, pkt, DIR_INGRESS, now);

	meter_received(pkt, flow, now);
	return flow;
}

SEC("xdp")
int viplane_xdp(struct xdp_md *ctx)
{
	struct packet pkt;

	if (!parse(xdp_hook(ctx), DIR_INGRESS, &pkt)) {
		count(pkt.unparsed);
		return XDP_PASS;
	}
	pkt.wire_bytes = xdp_frame(ctx).len;
	receive(xdp_hook(ctx), &pkt, read_clock());
	return XDP_PASS;
}

SEC("tc")
int viplane_ingress(struct __sk_buff *skb)
{
	struct packet pkt;
	struct flow *flow;
	__u64 now;

	if (!parse(skb_hook(skb), DIR_INGRESS, &pkt)) {
		if (!xdp_classifies())
			count(pkt.unparsed);
		return TC_NEXT;
	}
	/* Before 6.19, wire_len leaves out the headers that GRO merged away. */
	pkt.wire_bytes = whole_len(skb) + excess(skb->gso_segs, 1) * pkt.payload_offset;

	now = read_clock();
	flow = xdp_classifies() ? bpf_map_lookup_elem(&flows, &pkt.key) :
				  receive(skb_hook(skb), &pkt, now);
	if (!flow || !pkt.is_tcp)
		return TC_NEXT;

	learn_connection(skb, &pkt, flow, DIR_INGRESS);
	track_received(flow, &pkt, now);
	if (flow->facts.lane != LANE_VIP)
		steer_received(skb, &pkt, flow, now);
	return TC_NEXT;
}

SEC("tc")
int viplane_egress(struct __sk_buff *skb)
{
	struct packet pkt;
	__u64 now;

	if (!parse(skb_hook(skb), DIR_EGRESS, &pkt)) {
		count(pkt.unparsed);
		if (shaper == SHAPER_HTB)
			choose_class(skb, HTB_DIRECT);
		return TC_NEXT;
	}
	pkt.wire_bytes = skb->wire_len;
	pkt.mark = skb->mark;

	now = read_clock();
	return send(skb, &pkt, classify(skb_hook(skb), &pkt, DIR_EGRESS, now), now);
}

SEC("tc")
int viplane_answer(struct __sk_buff *skb)
{
	const struct shared *all = array_at(&shared, 0);
	struct owner_answer answer;
	struct flow *flow;

	if (!all || bpf_skb_load_bytes(skb, 0, &answer, sizeof(answer)))
		return 0;
	flow = bpf_map_lookup_elem(&flows, &answer.key);
	if (!flow || flow->facts.born_ns != answer.born_ns)
		return 0;

	if (flow->facts.generation != READ_ONCE(all->rule_generation))
		apply_rules(&answer.key, flow, READ_ONCE(all->rule_generation));
	if (answer.has_owner)
		take_answer(flow, &answer);
	follow_job(&flow->facts);
	settle_lane(&answer.key, flow, read_clock());
	return 0;
}

SEC("sockops")
int viplane_connect(struct bpf_sock_ops *ops)
{
	if (should_ask_for_ecn(ops) && !is_paused(read_clock()))
		ops->reply = 1;
	return 1;
}
