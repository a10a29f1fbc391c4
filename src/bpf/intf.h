/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Everything that the programs share with user space. Rust's copy is generated from BTF. */
#pragma once

enum limit {
	/* Raise with any change to a pinned map's layout: it names the folder of the pins. */
	MAP_LAYOUT_VERSION = 2,
	/* With the other maps, this keeps under 64 MB. */
	MAX_FLOWS = 110592,
	/* The last entries of the flow table take only vip flows. */
	VIP_RESERVED_FLOWS = 8192,
	/* How many of the rules' peer prefixes may contain one address. */
	MAX_SCOPE_DEPTH = 8,
	/* For each rule table, over both generations. */
	MAX_RULE_ENTRIES = 524288,
	MAX_TRUSTED_PEERS = 32768,
	/* How many different ways the rules may look at marks and DSCP. */
	MAX_SELECTORS = 8,
	/* A signature is one bit of a word, and lies within a stream's first bytes. */
	MAX_SIGNATURES = 64,
	OPENING_BYTES = 64,
	MAX_STACKS = 128,
	MAX_STACK_PORTS = 32,
	/* For each generation. */
	MAX_NAME_STATES = 8192,
	/* Letters, digits, '-', '.', '_', and one for all the rest. */
	NAME_SYMBOLS = 40,
	MAX_NAME_BYTES = 256,
	MAX_TIERS = 8,
	/* Over both generations, each with an entry for all other peers. */
	MAX_TIER_PEERS = 2 * (65536 + 1),
	/* Job 0 has all the traffic that no other has. */
	MAX_JOBS = 16,
	MAX_SLICES = MAX_JOBS * MAX_TIERS,
	/* The node's own link, and each uplink that is thinner than all before it. */
	MAX_PATHS = 4,
	/* A flow's weight has this many bits after the point. */
	WEIGHT_SHIFT = 8,
	MAX_WINDOWS = 4,
	PLAN_SLOTS = 4,
	/* A cost is nanoseconds per byte, with this many bits after the point. */
	COST_SHIFT = 24,
	/* The major number of our root qdisc: "vi". */
	QDISC_MAJOR = 0x7669,
};

enum lane { LANE_VIP, LANE_STANDARD, LANE_BULK, LANE_COUNT };

enum direction { DIR_EGRESS, DIR_INGRESS, DIR_COUNT };

enum shaper { SHAPER_NONE, SHAPER_EDT, SHAPER_HTB };

/* Why a flow is in its lane. */
enum reason { REASON_DEFAULT, REASON_RULE, REASON_STACK, REASON_HEAVY, REASON_POLICY };

/*
 * A stack is a collective library or a storage protocol. These are the ones that the code names;
 * user space numbers the rest. A lead is no stack yet, but says where to look further.
 */
enum stack {
	STACK_NONE,
	LEAD_TLS,
	LEAD_HTTP,
	LEAD_NCCL,
	STACK_GLOO,
	STACK_OPEN_MPI,
	STACK_UCX,
	STACK_NCCL,
	STACK_ROCE,
	STACK_JOB,
	STACK_S3,
	STACK_HTTP_UPLOAD,
};

/* What a flow's stack was told by. Later ones beat earlier ones. */
enum evidence {
	EVIDENCE_NONE,
	EVIDENCE_PROCESS,
	EVIDENCE_PORT,
	EVIDENCE_HTTP_HEADER,
	EVIDENCE_SERVER_NAME,
	EVIDENCE_PAYLOAD,
};

enum collective {
	COLLECTIVE_UNNAMED,
	COLLECTIVE_ALL_REDUCE,
	COLLECTIVE_ALL_GATHER,
	COLLECTIVE_REDUCE_SCATTER,
	COLLECTIVE_BROADCAST,
	COLLECTIVE_BARRIER,
	COLLECTIVE_ALL_TO_ALL,
	COLLECTIVE_REDUCE,
	COLLECTIVE_GATHER,
	COLLECTIVE_SCATTER,
	COLLECTIVE_SCAN,
};

/* What a socket's owner says about its being part of a job. Any but the first forbids demotion. */
enum job_tie {
	TIE_NONE,
	/* Its ports are like a job's, and its owner cannot be seen. */
	TIE_UNKNOWN,
	/* Its process maps a collective library. */
	TIE_MEMBER,
	/* It also joins two ranks, and is a channel for as long as data goes only this way. */
	TIE_SENDS,
	TIE_RECEIVES,
};

/* Only VOLUME_HEAVY is demoted. The two after it send as much, but may be or hold a collective. */
enum volume { VOLUME_ORDINARY, VOLUME_HEAVY, VOLUME_BURSTS, VOLUME_OPAQUE };

/* The top byte of a tunnel id. */
enum tunnel { TUNNEL_NONE, TUNNEL_VXLAN, TUNNEL_GENEVE, TUNNEL_VXLAN_ANY_VNI };

/* Minor numbers. The low four bits stay clear, because other code reads them as a priority. */
enum htb_class {
	HTB_DIRECT = 0,
	HTB_LINK = 0x10,
	HTB_VIP = 0x20,
	HTB_STANDARD = 0x30,
	HTB_STANDARD_LIGHT = 0x40,
	HTB_STANDARD_HEAVY = 0x50,
	HTB_BULK = 0x60,
	HTB_BULK_DATA = 0x70,
	HTB_BULK_DATA_SIDING = 0x80,
	HTB_BULK_ACKS = 0x90,
	HTB_BULK_ACKS_SIDING = 0xa0,
	HTB_BULK_LIGHT = 0xb0,
	HTB_STATIC_LINK = 0x110,
	HTB_STATIC_VIP = 0x120,
	HTB_STATIC_STANDARD = 0x130,
	HTB_STATIC_BULK = 0x160,
	/* Then one for each slice that needs its own. */
	HTB_FIRST_SLICE = 0x1000,
	HTB_CLASS_STEP = 0x10,
};

enum counter {
	COUNTER_NOT_IP,
	COUNTER_LINK_CONTROL,
	COUNTER_MALFORMED,
	COUNTER_FLOW_TABLE_FULL,
	COUNTER_EVENTS_LOST,
	COUNTER_LEASE_EXPIRED,
	COUNTER_FOREIGN_STAMP,
	COUNTER_MAP_ERROR,
	COUNTER_COUNT,
};

/* One device's settings that change after its programs are loaded. */
struct switches {
	__u64 xdp_classifies;
	/* The time, for tests that run packets at rates that no test machine can reach. */
	__u64 manual_clock_ns;
};

/* `viplane pause` of any release writes this through its pin, so its layout never changes. */
struct off_switch {
	__u64 paused;
	/* A pause that ends by itself. */
	__u64 rests_until_ns;
};

/* ---- Flows ---- */

/* IPv4 addresses are mapped into IPv6. Ports are in host order, and 0 where there are none. */
struct flow_key {
	__u32 local[4];
	__u32 remote[4];
	__u16 local_port;
	__u16 remote_port;
	__u8 protocol;
	__u8 pad[3];
	__u32 tunnel_id;
};

/* What flight.h knows of a stream's path, and the window that it has chosen. */
struct flight {
	__u64 calm_since_ns;
	/* 0 until the stream first meets a queue. */
	__u32 window_bytes;
	/* The least seen since the last epoch began, and in this one. */
	__u32 base_rtt_ns;
	__u32 epoch_rtt_ns;
	__u32 base_one_way_us;
	__u32 epoch_one_way_us;
	__u32 epoch;
	__u8 knows_one_way;
	/* The least window is still too much, so the next round trip goes through the siding. */
	__u8 congested;
	__u8 in_siding;
	/* It keeps the least window until the path has been calm for a while. */
	__u8 wary;
	/* As its slice last gave them. */
	__u16 weight;
	__u16 least_multiple;
};

struct peer_address {
	__u32 words[4];
};

/* The least base round trip that a flow to one peer has lately had. */
struct peer_base {
	__u64 noted_ns;
	__u64 rtt_ns;
};

/* How far a stream's first bytes have been matched. */
struct opening {
	/* One bit for each byte that was seen, and for each signature that they still fit. */
	__u64 seen;
	__u64 candidates;
};

/* The data that a flow carries in one direction. */
struct stream {
	__u64 bytes;
	struct opening opening;
	__u64 last_stamp_ns;
	/* One round trip at a time is timed. 0: none is. */
	__u64 timed_since_ns;
	__u32 timed_held_ns;
	/* What ends it: egress, the ACK of this; ingress, data beyond this, or a later timestamp.
	 */
	__u32 timed_seq;
	__u32 timed_timestamp;
	/* Where the bytes that it delivers are counted from. */
	__u32 counted_seq;
	__u32 initial_seq;
	__u32 sent_seq;
	__u32 acked_seq;
	/* The right edge of the window that the sender was last shown. */
	__u32 edge_seq;
	struct flight flight;
	/* Whole bytes, not bits: the two directions run on different CPUs. */
	__u8 window_scale;
	__u8 knows_scale;
	__u8 knows_seq;
	__u8 knows_edge;
	__u8 saw_syn;
	__u8 syn_scale;
	/* The fabric dropped or marked a packet in this round trip. */
	__u8 signalled;
	/* For how many more round trips an ECN echo may be of our own mark. */
	__u8 own_mark_trips;
};

/* What is known of a flow, and the lane that follows from it. */
struct facts {
	__u64 born_ns;
	__u32 ifindex;
	/* That of the rules which were last applied. */
	__u32 generation;
	/* The first rule in the tables, and the first that names an owner. From 1; 0 is none. */
	__u32 table_rule;
	__u32 owner_rule;
	__u32 owner_generation;
	__u32 stack;
	__u32 mark;
	/* Of the tunnel that carries it. */
	__u32 outer_remote[4];
	__u16 outer_port;
	/* One bit for each kind that the wire has named, and for each that was reported. */
	__u16 collectives;
	__u16 told_collectives;
	/* Which set of signatures the openings' bits count in. */
	__u16 signature_stamp;
	/* Whole bytes, not bits: the two directions and user space write on different CPUs. */
	__u8 lane;
	__u8 reason;
	__u8 table_lane;
	__u8 owner_lane;
	__u8 stack_lane;
	__u8 evidence;
	__u8 lead;
	__u8 job_tie;
	__u8 volume;
	__u8 dscp[DIR_COUNT];
	__u8 has_carried_data[DIR_COUNT];
	__u8 peer_is_trusted;
	__u8 owner_is_trusted;
	__u8 rules_name_owners;
	__u8 trust_names_owners;
	/* User space has answered at all, and has answered for these rules, mark and DSCP. */
	__u8 owner_is_known;
	__u8 owner_is_current;
	__u8 saw_handshake;
	__u8 saw_ucx_frame;
	/* The stack of a header that was too plain to count alone. */
	__u8 unnamed_frame;
	/* The direction, plus one, from which a server name is being read. */
	__u8 reads_name;
	__u8 has_name;
	/* So far, and when the stack was recognised. Both stop at 255. */
	__u8 data_packets;
	__u8 recognised_at;
	__u8 closed;
	__u8 tier;
};

struct flow {
	struct facts facts;
	__u64 last_seen_ns;
	/* A leaky bucket of the bytes in both directions, and when it was last empty. */
	__u64 recent_bytes;
	__u64 busy_since_ns;
	__u64 last_heavy_ns;
	/* When it last went on after a rest between two bursts of its own. */
	__u64 last_rest_ns;
	__u64 owner_asked_ns;
	/* A header too short for TCP-MD5 or TCP-AO was seen, so the window may be changed. */
	__u8 unsigned_tcp;
	__u8 job;
	/* The low bits of the tick in which a full segment was last examined. */
	__u16 examined_tick[DIR_COUNT];
	__u8 pad[2];
	struct stream streams[DIR_COUNT];
};

enum flow_news {
	NEWS_LANE,
	NEWS_COLLECTIVE,
	NEWS_OWNER_WANTED,
	/* A new connection takes its ports. Only a replay is told. */
	NEWS_REPLACED,
};

struct flow_event {
	struct flow_key key;
	__u32 news;
	struct facts facts;
	__u64 bytes[DIR_COUNT];
};

/* User space runs a program on this as if it were a frame, to write into a live flow. */
struct owner_answer {
	__u8 ethernet[16];
	/* These say which connection was asked about, and in what state. */
	struct flow_key key;
	__u32 generation;
	__u64 born_ns;
	__u32 mark;
	__u8 dscp;
	__u8 lane;
	__u8 is_trusted;
	__u8 job_tie;
	__u32 rule;
	/* Clear while the connection waits to be accepted, and only its listener is known. */
	__u8 is_final;
	/* Clear to have only the tables applied. */
	__u8 has_owner;
	__u8 job;
	__u8 pad;
};

/* The state of reading a TLS hello or an HTTP request, and the name that it gave. */
struct server_name {
	__u64 born_ns;
	/* HTTP: the last eight bytes, in lower case. */
	__u64 recent;
	/* Stream offsets: of the next byte that matters, and of the end. */
	__u32 next;
	__u32 end;
	__u32 number;
	__u8 field;
	__u8 bytes_of_field;
	__u8 len;
	__u8 pad;
	__u8 text[MAX_NAME_BYTES];
};

/* State that all devices share. The two fields have a cache line each. */
struct shared {
	__u32 rule_generation;
	__u8 pad0[60];
	__s64 flow_count;
	__u8 pad1[56];
};

/* ---- Rules ---- */

/* Both tables hold two generations at once; `bank` is the generation's lowest bit. */
enum peer_table { PEERS_OF_RULES = 0, PEERS_TRUSTED = 2, PEERS_IN_TIERS = 4 };

struct peer_key {
	__u32 prefix_bits;
	__u32 bank; /* plus an enum peer_table */
	__u32 address[4];
};

/*
 * A scope is the rules of one peer prefix. These are all that contain an address; 0 ends them.
 * In the table of tiers, the first is the tier.
 */
struct scopes {
	__u32 ids[MAX_SCOPE_DEPTH];
};

struct port_key {
	__u32 prefix_bits;
	__u32 scope;
	/* As the selector sees them. */
	__u32 mark;
	__u8 dscp;
	__u8 selector;
	__u8 bank;
	__u8 protocol;
	__u8 port[2]; /* big-endian, so that a range is a few prefixes */
	__u8 pad[2];
};

struct rule_match {
	/* Its index less the number of rules, which a rule added at the head does not change. */
	__u32 rule;
	__u32 lane;
};

/* The bits of a flow's mark and DSCP that some rule looks at. */
struct selector {
	__u32 mark_mask;
	__u32 dscp_mask;
};

struct stack_lane {
	__u32 stack;
	__u32 lane;
};

struct stack_port {
	__u32 stack;
	__u32 port;
};

/* The rest of one generation. Lists end at a stack of 0. */
struct ruleset {
	struct selector selectors[MAX_SELECTORS];
	__u8 selector_count;
	/* Or jobs do. */
	__u8 rules_name_owners;
	__u8 trust_names_owners;
	__u8 trust_names_peers;
	__u32 signature_stamp;
	__u32 rule_count;
	__u32 pad;
	struct stack_lane stacks[MAX_STACKS];
	struct stack_port ports[MAX_STACK_PORTS];
	__u32 signature_stacks[MAX_SIGNATURES];
	/* Sets of signatures. Some are too short to trust where the stream's start is a guess. */
	__u64 for_tcp;
	__u64 for_tcp_midway;
	__u64 for_udp;
	__u64 ended_by[OPENING_BYTES];
	/* For each offset and value, the signatures that allow it. */
	__u64 allowing[OPENING_BYTES][256];
};

/* An automaton that reads a name from its end. State 0 matches nothing, and 1 is the first. */
struct name_state {
	__u32 stack;
	__u32 pad;
	__u16 next[NAME_SYMBOLS];
};

/* ---- Budgets ---- */

/* A path's budgets in one direction: one for each lane, under the lane's number, then these. */
enum budget_id { BUDGET_LINK = LANE_COUNT, BUDGET_SIDING, BUDGETS_PER_DIRECTION };

struct window {
	__u64 start_ns;
	__u64 end_ns;
};

struct schedule {
	__u64 lease_end_ns;
	/* The budget's rate, as a cost. 0 is no limit. */
	__u64 cost;
	/* Lanes: the rate that is served whatever the link is doing. 0 is none. */
	__u64 floor_cost;
	/* Lanes that may have no floor just now: the rate at which light flows skip the queue. */
	__u64 light_cost;
	/* Lanes: the DSCP to write, plus one. 0 leaves it alone. */
	__u64 dscp_plus_one;
	/* Lanes: the queueing delay at which packets are marked, and at which they are dropped. */
	__u64 mark_ns;
	__u64 limit_ns;
	/* Lanes under HTB: the queueing delay, which only the qdisc knows. */
	__u64 measured_queue_ns;
	/* Lanes: the queue that TCP flows aim at, and their least window. 0 leaves windows alone.
	 */
	__u64 flow_target_ns;
	__u64 flow_least_bytes;
	/* Lanes: a flow's share of a bottleneck, as a multiple of the smallest share. */
	__u64 flow_weight;
	/* Lanes: what turns the monotonic clock into the wall clock, which nodes share. */
	__u64 wall_offset_ns;
	/* Link: the link time that the current or next burst is expected to take, and to span. */
	__u64 expected_burst_ns;
	__u64 expected_span_ns;
	__u64 seen_burst_start_ns;
	/* Link: the silence that ends a burst. Lanes: the calm that ends a flow's wariness. */
	__u64 quiet_ns;
	/* Link: the longest that a burst holds a packet back. */
	__u64 max_hold_ns;
	/* Link: times kept free for forecast bursts, earliest first. */
	struct window windows[MAX_WINDOWS];
};

/* Written by user space alone: it fills the next slot, then moves `current`. */
struct plan {
	__u64 current;
	/* A flow that outruns this leak until it has gathered `heavy_bytes` is heavy. */
	__u64 heavy_leak_bytes_per_ms;
	__u64 heavy_bytes;
	struct schedule fallback;
	struct schedule slots[PLAN_SLOTS];
};

/* Written by the programs alone. The clocks and the burst have a cache line each. */
struct budget {
	/* When the budget is next free. */
	__u64 clock_ns;
	__u64 floor_clock_ns;
	__u64 light_clock_ns;
	/* Link: when the packets that were last held back will start to leave. */
	__u64 resume_ns;
	/* Link: when the traffic that does not wait will have crossed the link. */
	__u64 drain_ns;
	/* Siding: when a flow last met a queue that sends it there. */
	__u64 congested_ns;
	__u64 pad0[2];
	/* Link: the latest vip burst. */
	__u64 burst_start_ns;
	__u64 burst_end_ns;
	__u64 burst_busy_ns;
	__u64 burst_bytes;
	__u64 pad1[4];
};

/*
 * A slice is one job's traffic to one tier. User space writes this in place, since each field
 * stands by itself. Zero is always "as without a slice".
 */
struct slice {
	__u64 lease_end_ns;
	/* The ceiling of the bulk that it sends, and under HTB that bulk's queueing delay. */
	__u64 cost;
	__u64 measured_queue_ns;
	/* What its bulk flows' share of a bottleneck and least window are multiplied by. */
	__u16 weight[DIR_COUNT];
	__u16 least_multiple[DIR_COUNT];
	/* Where each lane's flows go, plus one. */
	__u8 lanes[LANE_COUNT];
	/* It is held to the budgets of this path and of all before it. */
	__u8 path;
	__u8 has_class;
	/* The job has said that a transfer is on, so that need not prove to be one. */
	__u8 expects_bulk;
	__u8 pad[2];
};

/* ---- Counters, one copy for each CPU ---- */

struct lane_meter {
	__u64 packets;
	__u64 bytes;
	/* The part of them that left during a pause. */
	__u64 unshaped_bytes;
	/* TCP payload that the receiver acknowledged. */
	__u64 acked_bytes;
	/* Sums over the packets: all the delay that our stamps added, and the part spent behind
	 * others. */
	__u64 delay_ns;
	__u64 queue_ns;
	__u64 marked;
	__u64 dropped;
	__u64 windows_lowered;
	/* Round trips that ended in a smaller window or went through the siding. */
	__u64 yields;
	/* Round trips that tell of the fabric, and their queueing delay there. */
	__u64 round_trips;
	__u64 fabric_queue_ns;
	/* ECN marks that are not ours, or their echoes; retransmissions, or holes in what arrives.
	 */
	__u64 fabric_marks;
	__u64 losses;
};

/* Vip bytes that this CPU has not yet charged to the link. */
struct batch {
	__u64 published_ns;
	__u64 bytes;
	__u64 most_bytes;
	/* When an ACK last told the link that vip data is still in flight. */
	__u64 prolonged_ns;
	__u32 has_data;
	/* The link knows of a burst, so that data too may wait here. */
	__u32 is_in_burst;
};

struct direction_meter {
	struct lane_meter lanes[LANE_COUNT];
	struct batch batches[MAX_PATHS];
};

struct meters {
	struct direction_meter directions[DIR_COUNT];
	__u64 counters[COUNTER_COUNT];
};

/* As in a lane's meter. Only a slice with a lease is counted. */
struct slice_meter {
	__u64 bytes[LANE_COUNT];
	__u64 acked_bytes[LANE_COUNT];
	/* Also packets that a stamp held back. */
	__u64 bulk_yields;
	__u64 round_trips;
	__u64 fabric_queue_ns;
	/* Round trips with a mark or a loss. */
	__u64 signals;
};

struct slice_meters {
	struct slice_meter directions[DIR_COUNT];
};
