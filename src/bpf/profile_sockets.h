/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * Watches the TCP sockets that profiled threads read or wait for. When their segments arrive, and
 * how long a round trip takes, tell a slow network from a silent peer.
 */
#pragma once

#include <bpf/bpf_endian.h>

#include "profile_stacks.h"

#define AF_INET 2
#define S_IFMT 0170000
#define S_IFSOCK 0140000
/* A socket that receives this many segments for each that it sends has few of its own to time. */
#define ONE_WAY_RATIO 64
/* What TCP times by the timestamps of arrivals may read this much too high. */
#define TIMESTAMP_TICK_US 1000
#define NO_RTT ((__u32) - 1)

/* By system call. */
const volatile __u8 descriptor_places[MAX_SYSCALLS];

struct watch {
	__u64 reported_ns;
	__u32 pid;
	__u32 tid;
	/* Tells the socket from a later one at its address. */
	__u32 ports;
	__u32 recent_rtt_us;
	__u32 segments_sent;
};

/* By the socket's address. */
struct {
	__uint(type, BPF_MAP_TYPE_LRU_HASH);
	__uint(max_entries, MAX_SOCKETS);
	__type(key, __u64);
	__type(value, struct watch);
} watches SEC(".maps");

static __always_inline __u32 ports_of(struct sock *sk)
{
	return BPF_CORE_READ(sk, __sk_common.skc_num) << 16 |
	       bpf_ntohs(BPF_CORE_READ(sk, __sk_common.skc_dport));
}

static __always_inline struct watch *watch_of(struct sock *sk)
{
	__u64 key = (__u64)sk;
	struct watch *watch = bpf_map_lookup_elem(&watches, &key);

	return watch && watch->ports == ports_of(sk) ? watch : NULL;
}

static __always_inline void read_remote_address(struct sock *sk, __u8 address[16])
{
	const __be32 mapped[3] = { 0, 0, bpf_htonl(0xffff) };

	if (BPF_CORE_READ(sk, __sk_common.skc_family) == AF_INET) {
		__builtin_memcpy(address, mapped, sizeof(mapped));
		bpf_core_read(address + sizeof(mapped), 4, &sk->__sk_common.skc_daddr);
	} else if (bpf_core_field_exists(sk->__sk_common.skc_v6_daddr)) {
		bpf_core_read(address, 16, &sk->__sk_common.skc_v6_daddr);
	}
}

static __always_inline void report_socket(struct sock *sk, struct watch *watch,
					  enum record_kind kind)
{
	struct tcp_sock *tcp = (void *)sk;
	__u32 sent = BPF_CORE_READ(tcp, data_segs_out);
	struct arrival_record *record = reserve(sizeof(*record), kind, watch->pid, watch->tid);

	if (!record)
		return;
	record->socket = (__u64)sk;
	read_remote_address(sk, record->remote_address);
	record->remote_port = watch->ports;
	record->local_port = watch->ports >> 16;
	record->rtt_us = BPF_CORE_READ(tcp, srtt_us) / 8;
	record->recent_rtt_us = watch->recent_rtt_us;
	record->base_rtt_us = BPF_CORE_READ(tcp, rtt_min.s[0].v);
	record->retransmits = BPF_CORE_READ(tcp, total_retrans);
	record->had_hole = !!BPF_CORE_READ(tcp, out_of_order_queue.rb_node);
	record->is_streaming = sent - watch->segments_sent > 1;
	if (BPF_CORE_READ(tcp, data_segs_in) / ONE_WAY_RATIO > sent) {
		record->is_streaming = true;
		record->rtt_us = BPF_CORE_READ(tcp, rcv_rtt_est.rtt_us) / 8;
		record->recent_rtt_us = excess(record->rtt_us, TIMESTAMP_TICK_US);
	}
	watch->recent_rtt_us = NO_RTT;
	watch->segments_sent = sent;
	submit(record, false);
}

static __always_inline void watch_socket(struct sock *sk, const struct thread *thread)
{
	struct watch *watch = watch_of(sk), fresh = { .recent_rtt_us = NO_RTT };
	__u64 key = (__u64)sk;

	if (watch) {
		watch->pid = thread->pid;
		watch->tid = thread->tid;
		return;
	}
	fresh.pid = thread->pid;
	fresh.tid = thread->tid;
	fresh.ports = ports_of(sk);
	report_socket(sk, &fresh, RECORD_SOCKET);
	bpf_map_update_elem(&watches, &key, &fresh, BPF_ANY);
}

/* False if the socket is not watched. */
static __always_inline bool note_arrival(struct sock *sk)
{
	struct tcp_sock *tcp = (void *)sk;
	struct watch *watch = watch_of(sk);
	__u64 now;

	if (!watch)
		return false;
	watch->recent_rtt_us = min_u64(watch->recent_rtt_us, BPF_CORE_READ(tcp, rack.rtt_us));
	now = bpf_ktime_get_ns();
	if (now - watch->reported_ns >= ARRIVAL_SPACING_NS) {
		watch->reported_ns = now;
		report_socket(sk, watch, RECORD_ARRIVAL);
	}
	return true;
}

/* NULL unless it is a TCP socket with a peer. */
static __always_inline struct sock *socket_at(struct task_struct *task, __u32 fd)
{
	struct fdtable *table = BPF_CORE_READ(task, files, fdt);
	struct socket *socket;
	struct file *file;
	struct sock *sk;

	if (fd >= BPF_CORE_READ(table, max_fds))
		return NULL;
	bpf_probe_read_kernel(&file, sizeof(file), BPF_CORE_READ(table, fd) + fd);
	if ((BPF_CORE_READ(file, f_inode, i_mode) & S_IFMT) != S_IFSOCK)
		return NULL;
	socket = BPF_CORE_READ(file, private_data);
	sk = BPF_CORE_READ(socket, sk);
	if (BPF_CORE_READ(sk, sk_protocol) != IPPROTO_TCP ||
	    !BPF_CORE_READ(sk, __sk_common.skc_dport))
		return NULL;
	return sk;
}

/* Of several that are polled, the one that ends the wait tells. */
static __always_inline struct sock *awaited_socket(struct task_struct *task,
						   const struct registers *regs, bool is_other)
{
	__u64 syscall = (__u32)regs->at[REG_SYSCALL];
	__u32 fd = argument(regs, 0);

	barrier_var(syscall);
	if (syscall >= MAX_SYSCALLS)
		return NULL;
	switch (descriptor_places[syscall]) {
	case DESCRIPTOR_POLLED:
		if (argument(regs, 1) != 1 ||
		    read_user(&fd, sizeof(fd), argument(regs, 0), task, is_other))
			return NULL;
		return socket_at(task, fd);
	case DESCRIPTOR_FIRST:
		return socket_at(task, fd);
	default:
		return NULL;
	}
}
