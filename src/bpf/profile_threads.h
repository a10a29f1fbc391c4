/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Which threads are profiled, and how records about them reach user space. */
#pragma once

#include <vmlinux.h>

#include <bpf/bpf_core_read.h>
#include <bpf/bpf_helpers.h>

#include "base.h"
#include "profile_intf.h"

#define PF_EXITING 0x4
#define PF_KTHREAD 0x200000
#define MAX_ANCESTORS 64

/* At most one is set. With neither, the target is a command that the profiler starts. */
const volatile __u32 target_pid;
const volatile __u64 target_cgroup;

/* Threads are followed before this is set, while user space reads their symbols. */
bool is_recording;
bool awaits_command;

__u64 lost_records;
__u64 lost_samples;
__u64 lost_threads;
__u64 live_threads;

/* Learnt from the thread that runs the iterator. */
struct {
	__u64 task;
	__u64 pid_namespace;
	__u32 pid_level;
	pid_t tgid;
} profiler;

struct thread {
	struct wakeup wakeup;
	/* When it was reported to have left the CPU, or 0 once it has been reported back. */
	__u64 left_ns;
	/* The stack pointer on entering a blocking call, or 0, and where that call returns to. */
	__u64 call_sp;
	__u64 call_return;
	__u64 code_pages;
	__u32 pid;
	__u32 tid;
	__u32 inner_pid;
	__u32 inner_tid;
	__u32 switches;
};

/* By the task's address, which an exec does not change. */
struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(max_entries, MAX_THREADS);
	__type(key, __u64);
	__type(value, struct thread);
} threads SEC(".maps");

/* User space sets the size. */
struct {
	__uint(type, BPF_MAP_TYPE_RINGBUF);
} records SEC(".maps");

static __always_inline __u64 address_of(struct task_struct *task)
{
	return (__u64)task;
}

static __always_inline struct thread *thread_of(struct task_struct *task)
{
	__u64 key = address_of(task);

	return bpf_map_lookup_elem(&threads, &key);
}

static __always_inline struct upid *number_at(struct pid *pid, __u32 level)
{
	return (void *)pid + bpf_core_field_offset(struct pid, numbers) +
	       level * bpf_core_type_size(struct upid);
}

/* 0 if the task is outside the profiler's namespace. */
static __always_inline __u32 visible_id(struct task_struct *task)
{
	struct pid *pid = BPF_CORE_READ(task, thread_pid);
	struct upid *number = number_at(pid, profiler.pid_level);

	if (BPF_CORE_READ(pid, level) < profiler.pid_level ||
	    (__u64)BPF_CORE_READ(number, ns) != profiler.pid_namespace)
		return 0;
	return BPF_CORE_READ(number, nr);
}

static __always_inline __u32 inner_id(struct task_struct *task)
{
	struct pid *pid = BPF_CORE_READ(task, thread_pid);
	struct upid *number = number_at(pid, BPF_CORE_READ(pid, level));

	return BPF_CORE_READ(number, nr);
}

static __always_inline void meet_profiler(void)
{
	struct task_struct *task = bpf_get_current_task_btf();
	struct pid *pid = BPF_CORE_READ(task, thread_pid);
	__u32 level = BPF_CORE_READ(pid, level);
	struct upid *number = number_at(pid, level);

	profiler.task = address_of(task);
	profiler.tgid = task->tgid;
	profiler.pid_level = level;
	profiler.pid_namespace = (__u64)BPF_CORE_READ(number, ns);
}

static __always_inline bool is_in_target_cgroup(struct task_struct *task)
{
	struct cgroup *cgroup = task->cgroups->dfl_cgrp;

	for (int i = 0; i < MAX_ANCESTORS; i++) {
		struct cgroup_subsys_state *parent = cgroup->self.parent;

		if (cgroup->kn->id == target_cgroup)
			return true;
		if (!parent)
			break;
		cgroup = parent->cgroup;
	}
	return false;
}

static __always_inline bool descends_from_target(struct task_struct *task)
{
	for (int i = 0; i < MAX_ANCESTORS && task->tgid && task->tgid != profiler.tgid; i++) {
		if (visible_id(task->group_leader) == target_pid)
			return true;
		task = task->real_parent;
	}
	return false;
}

/* Test the result at once. Unless the compiler merges the two tests, Linux 6.1 sees a leak. */
static __always_inline void *reserve(__u64 bytes, enum record_kind kind, __u32 pid, __u32 tid)
{
	struct record_head *head = bpf_ringbuf_reserve(&records, bytes, 0);

	if (!head) {
		__sync_fetch_and_add(&lost_records, 1);
		if (kind == RECORD_SAMPLE)
			__sync_fetch_and_add(&lost_samples, 1);
		return NULL;
	}
	*head = (struct record_head){
		.time_ns = bpf_ktime_get_ns(), .kind = kind, .pid = pid, .tid = tid
	};
	return head;
}

/* The reader comes by on a timer. Waking it for each record would switch the job out. */
static __always_inline void submit(void *record, bool is_urgent)
{
	is_urgent |= bpf_ringbuf_query(&records, BPF_RB_AVAIL_DATA) >
		     bpf_ringbuf_query(&records, BPF_RB_RING_SIZE) / 4;
	bpf_ringbuf_submit(record, is_urgent ? BPF_RB_FORCE_WAKEUP : BPF_RB_NO_WAKEUP);
}

static __always_inline void report_life(struct task_struct *task, const struct thread *thread,
					enum record_kind kind)
{
	struct life_record *record = reserve(sizeof(*record), kind, thread->pid, thread->tid);

	if (!record)
		return;
	record->parent_pid = kind == RECORD_BEGIN ? visible_id(task->real_parent->group_leader) : 0;
	/* A new process or program has symbols to read and functions to probe. */
	submit(record, kind == RECORD_EXEC || (kind == RECORD_BEGIN && thread->pid == thread->tid));
}

static __always_inline void follow(struct task_struct *task)
{
	struct thread thread = {
		.pid = visible_id(task->group_leader),
		.tid = visible_id(task),
		.inner_pid = inner_id(task->group_leader),
		.inner_tid = inner_id(task),
	};
	__u64 key = address_of(task);

	if (!thread.tid || task->tgid == profiler.tgid || task->flags & PF_EXITING)
		return;
	if (!bpf_map_update_elem(&threads, &key, &thread, BPF_NOEXIST)) {
		__sync_fetch_and_add(&live_threads, 1);
		report_life(task, &thread, RECORD_BEGIN);
	} else if (!thread_of(task)) {
		__sync_fetch_and_add(&lost_threads, 1);
	}
}

static __always_inline void forget(struct task_struct *task, const struct thread *thread)
{
	__u64 key = address_of(task);

	report_life(task, thread, RECORD_END);
	if (!bpf_map_delete_elem(&threads, &key))
		__sync_fetch_and_add(&live_threads, -1);
}

static __always_inline void report_on_cpu(struct thread *thread, __u64 time_ns)
{
	struct resume_record *record =
		reserve(sizeof(*record), RECORD_ON_CPU, thread->pid, thread->tid);

	if (record) {
		record->head.time_ns = time_ns;
		record->head.switches = thread->switches;
		record->wakeup = thread->wakeup;
		submit(record, false);
	}
	thread->left_ns = 0;
	/* Not on leaving the CPU, because another CPU may wake the thread just before that. */
	thread->wakeup = (struct wakeup){};
}

/* Like thread_of, for the running task. Notices a move into or out of the target's cgroup. */
static __always_inline struct thread *current_thread_of(struct task_struct *task)
{
	struct thread *thread = thread_of(task);

	/* Not every switch reaches the program. The wait before it must not be lost with it. */
	if (thread && thread->left_ns)
		report_on_cpu(thread, max_u64(thread->left_ns, thread->wakeup.time_ns));
	if (!target_cgroup || is_in_target_cgroup(task) == !!thread)
		return thread;
	if (thread)
		forget(task, thread);
	else
		follow(task);
	return thread_of(task);
}
