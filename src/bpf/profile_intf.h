/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* All that the profiler's programs share with Rust. Process and thread ids are the profiler's. */
#pragma once

enum profile_limit {
	MAX_KERNEL_FRAMES = 48,
	MAX_USER_FRAMES = 128,
	/* A launch has its stream in the ninth. */
	MAX_ARGUMENTS = 9,
	MAX_SYSCALLS = 512,
	MAX_THREADS = 65536,
	MAX_SOCKETS = 16384,
	/* A socket's arrivals are reported no more often. */
	ARRIVAL_SPACING_NS = 1000000,
};

enum record_kind {
	/* These are a struct stack_record. */
	RECORD_SAMPLE,
	RECORD_OFF_CPU,
	RECORD_CALL,
	/* A struct resume_record. */
	RECORD_ON_CPU,
	/* A struct arrival_record. The first only names a socket. */
	RECORD_SOCKET,
	RECORD_ARRIVAL,
	/* These are a struct life_record. */
	RECORD_BEGIN,
	RECORD_EXEC,
	RECORD_RETURN,
	RECORD_END,
};

/* The high bits of a uprobe's cookie. The low ones are user space's name for the function. */
enum probe_flag {
	PROBE_ID_MASK = 0xffff,
	/* The call lasts until it returns. */
	PROBE_BLOCKS = 1 << 16,
	/* The first argument is a CUlaunchConfig, whose stream takes that argument's place. */
	PROBE_HAS_CONFIG = 1 << 17,
	/* Not a function, but a place that one returns to. */
	PROBE_RETURN = 1 << 18,
};

/* Where a system call has the descriptor that it waits for. */
enum descriptor_place {
	DESCRIPTOR_NOWHERE,
	DESCRIPTOR_FIRST,
	DESCRIPTOR_POLLED,
};

enum sleep {
	SLEEP_NONE,
	SLEEP_INTERRUPTIBLE,
	SLEEP_UNINTERRUPTIBLE,
	SLEEP_IO,
};

enum waker {
	/* An interrupt or a kernel thread. */
	WAKER_KERNEL,
	WAKER_TIMER,
	WAKER_SOCKET,
	WAKER_THREAD,
	/* A thread that is not profiled. */
	WAKER_STRANGER,
};

struct record_head {
	__u64 time_ns;
	__u32 kind;
	__u32 pid;
	__u32 tid;
	/* How often the thread has left the CPU, which pairs a leaving with its return. */
	__u32 switches;
};

struct stack_record {
	struct record_head head;
	/* Changes when the process maps code. */
	__u64 code_pages;
	/* The one that its system call waits for, or 0. */
	__u64 socket;
	/* As the job sees them, in its own namespace. */
	__u32 inner_pid;
	__u32 inner_tid;
	/* Negative outside a system call. */
	__s32 syscall;
	__u16 probe;
	__u8 sleep;
	/* The thread is still inside its last blocking call, and `user` ends at that call. */
	__u8 in_call;
	__u32 kernel_frames;
	__u32 user_frames;
	__u8 name[16];
	__u64 arguments[MAX_ARGUMENTS];
	/* The innermost first. */
	__u64 kernel[MAX_KERNEL_FRAMES];
	__u64 user[MAX_USER_FRAMES];
};

struct wakeup {
	__u64 time_ns;
	__u64 socket;
	__u32 waker;
	__u32 tid;
};

struct resume_record {
	struct record_head head;
	struct wakeup wakeup;
};

struct life_record {
	struct record_head head;
	__u32 parent_pid;
	__u32 pad;
};

/* The head names the thread that last read the socket or waited for it. */
struct arrival_record {
	struct record_head head;
	__u64 socket;
	/* An IPv4 address is mapped. */
	__u8 remote_address[16];
	__u16 remote_port;
	__u16 local_port;
	/* The round trip: smoothed, the least since the last record, and the least ever. */
	__u32 rtt_us;
	__u32 recent_rtt_us;
	__u32 base_rtt_us;
	__u32 retransmits;
	/* Data had been lost on its way here, and was awaited. */
	__u16 had_hole;
	/* Several segments went one way, so the peer did not hold back its ACK to think. */
	__u16 is_streaming;
};
