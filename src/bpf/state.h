/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* The maps and load-time constants of one device's programs. */
#pragma once

#include <vmlinux.h>

#include <bpf/bpf_helpers.h>

#include "flight.h"
#include "schedule.h"

#define BUDGET_COUNT (MAX_PATHS * DIR_COUNT * BUDGETS_PER_DIRECTION)

/* The verifier prunes what these turn off. */
const volatile __u32 ifindex;
const volatile enum shaper shaper;
const volatile bool has_ethernet;
const volatile bool has_tstamp_type;
const volatile bool has_manual_clock;
/* The network namespace whose connections ask for ECN. 0: none does. */
const volatile __u64 ecn_netns_cookie;

/* Puts enums that no shared struct mentions into BTF, and so into Rust. */
struct {
	enum limit limit;
	enum lane lane;
	enum direction direction;
	enum reason reason;
	enum stack stack;
	enum evidence evidence;
	enum collective collective;
	enum job_tie job_tie;
	enum volume volume;
	enum tunnel tunnel;
	enum flow_news flow_news;
	enum peer_table peer_table;
	enum htb_class htb_class;
	enum counter counter;
	enum budget_id budget_id;
	struct flow_event flow_event;
	struct owner_answer owner_answer;
	struct verdict verdict;
} const volatile exported_types;

#define DEFINE_MAP(name, map_type, key_type, value_type, entries, flags) \
	struct {                                                         \
		__uint(type, map_type);                                  \
		__type(key, key_type);                                   \
		__type(value, value_type);                               \
		__uint(max_entries, entries);                            \
		__uint(map_flags, flags);                                \
	} name SEC(".maps")

/* Shared by all devices. The daemon sweeps `flows`; an LRU would evict idle vip flows. */
DEFINE_MAP(flows, BPF_MAP_TYPE_HASH, struct flow_key, struct flow, MAX_FLOWS, 0);
DEFINE_MAP(off_switch, BPF_MAP_TYPE_ARRAY, __u32, struct off_switch, 1, BPF_F_MMAPABLE);
DEFINE_MAP(shared, BPF_MAP_TYPE_ARRAY, __u32, struct shared, 1, BPF_F_MMAPABLE);
DEFINE_MAP(rule_peers, BPF_MAP_TYPE_LPM_TRIE, struct peer_key, struct scopes,
	   MAX_RULE_ENTRIES + MAX_TRUSTED_PEERS + MAX_TIER_PEERS, BPF_F_NO_PREALLOC);
DEFINE_MAP(rule_ports, BPF_MAP_TYPE_LPM_TRIE, struct port_key, struct rule_match, MAX_RULE_ENTRIES,
	   BPF_F_NO_PREALLOC);
DEFINE_MAP(rulesets, BPF_MAP_TYPE_ARRAY, __u32, struct ruleset, 2, BPF_F_MMAPABLE);
DEFINE_MAP(name_states, BPF_MAP_TYPE_ARRAY, __u32, struct name_state, 2 * MAX_NAME_STATES,
	   BPF_F_MMAPABLE);
DEFINE_MAP(server_names, BPF_MAP_TYPE_LRU_HASH, struct flow_key, struct server_name, 8192, 0);

struct {
	__uint(type, BPF_MAP_TYPE_RINGBUF);
	__uint(max_entries, 1 << 21);
} flow_events SEC(".maps");

/* This device's own. */
DEFINE_MAP(switches, BPF_MAP_TYPE_ARRAY, __u32, struct switches, 1, BPF_F_MMAPABLE);
DEFINE_MAP(plans, BPF_MAP_TYPE_ARRAY, __u32, struct plan, BUDGET_COUNT, BPF_F_MMAPABLE);
DEFINE_MAP(budgets, BPF_MAP_TYPE_ARRAY, __u32, struct budget, BUDGET_COUNT, BPF_F_MMAPABLE);
DEFINE_MAP(meters, BPF_MAP_TYPE_PERCPU_ARRAY, __u32, struct meters, 1, 0);
DEFINE_MAP(peer_bases, BPF_MAP_TYPE_LRU_HASH, struct peer_address, struct peer_base, 4096, 0);
DEFINE_MAP(slices, BPF_MAP_TYPE_ARRAY, __u32, struct slice, MAX_SLICES, BPF_F_MMAPABLE);
DEFINE_MAP(slice_budgets, BPF_MAP_TYPE_ARRAY, __u32, struct budget, MAX_SLICES, BPF_F_MMAPABLE);
DEFINE_MAP(slice_meters, BPF_MAP_TYPE_PERCPU_ARRAY, __u32, struct slice_meters, MAX_SLICES, 0);

static __always_inline void *array_at(void *map, __u32 index)
{
	return bpf_map_lookup_elem(map, &index);
}

static __always_inline const struct ruleset *ruleset_of(const struct facts *facts)
{
	return array_at(&rulesets, facts->generation & 1);
}

static __always_inline __u64 read_clock(void)
{
	const struct switches *set = has_manual_clock ? array_at(&switches, 0) : NULL;

	return set ? set->manual_clock_ns : bpf_ktime_get_ns();
}

static __always_inline bool is_paused(__u64 now)
{
	const struct off_switch *off = array_at(&off_switch, 0);

	return off && (READ_ONCE(off->paused) || now < READ_ONCE(off->rests_until_ns));
}

static __always_inline bool xdp_classifies(void)
{
	const struct switches *set = array_at(&switches, 0);

	return set && set->xdp_classifies;
}

static __always_inline void count(enum counter counter)
{
	struct meters *cpu = array_at(&meters, 0);

	if (cpu && counter < COUNTER_COUNT)
		cpu->counters[counter]++;
}

/* In 64 bits, since older verifiers lose a bound that was tested in 32. */
static __always_inline struct lane_meter *lane_meter(struct meters *cpu, __u64 dir, __u64 lane)
{
	barrier_var(dir);
	barrier_var(lane);
	return &cpu->directions[dir % DIR_COUNT].lanes[lane < LANE_COUNT ? lane : LANE_STANDARD];
}

/* A way is one direction of one path. Those of the node's own link are the directions. */
static __always_inline __u32 way_of(__u32 path, enum direction dir)
{
	return path * DIR_COUNT + dir;
}

static __always_inline bool open_account(struct account *account, __u32 way, __u32 id, __u64 now)
{
	const struct plan *plan = array_at(&plans, way * BUDGETS_PER_DIRECTION + id);

	account->budget = array_at(&budgets, way * BUDGETS_PER_DIRECTION + id);
	if (!plan || !account->budget) {
		count(COUNTER_MAP_ERROR);
		return false;
	}
	account->schedule = schedule_at(plan, now);
	return true;
}
