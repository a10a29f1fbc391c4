// SPDX-License-Identifier: MIT OR GPL-2.0-only
/*
 * What `viplane profile` loads. These programs only report: where a profiled thread ran, where it
 * left the CPU, what woke it, and which GPU and collective calls it made. User space works out
 * what each wait was for.
 *
 * They use tracepoints, uprobes and the CPU clock, which also kernels without kprobes have.
 */
#include <vmlinux.h>

#include <bpf/bpf_helpers.h>

#include "profile_sockets.h"

#define TASK_UNINTERRUPTIBLE 0x2
#define TASK_DEAD 0x80

char LICENSE[] SEC("license") = "Dual MIT/GPL";

/* Puts these into BTF, and so into Rust. */
struct {
	enum profile_limit limit;
	enum record_kind record_kind;
	enum probe_flag probe_flag;
	enum descriptor_place descriptor_place;
	enum sleep sleep;
	enum waker waker;
	struct stack_record stack;
	struct resume_record resume;
	struct life_record life;
	struct arrival_record arrival;
} shared_types;

/* A wakeup from an interrupt is not the doing of the thread that was interrupted. */
struct interruption {
	/* The watched one that this soft interrupt is delivering to, or 0. */
	__u64 socket;
	bool in_softirq;
	bool in_timer;
};

struct {
	__uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
	__uint(max_entries, 1);
	__type(key, __u32);
	__type(value, struct interruption);
} interruptions SEC(".maps");

static __always_inline struct interruption *this_interruption(void)
{
	__u32 zero = 0;

	return bpf_map_lookup_elem(&interruptions, &zero);
}

static __always_inline enum sleep sleep_of(struct task_struct *task, __u32 state)
{
	if (!state)
		return SLEEP_NONE;
	if (BPF_CORE_READ_BITFIELD_PROBED(task, in_iowait))
		return SLEEP_IO;
	return state & TASK_UNINTERRUPTIBLE ? SLEEP_UNINTERRUPTIBLE : SLEEP_INTERRUPTIBLE;
}

/* A task that `is_other` is not the current one, and has been off the CPU for a while. */
static __always_inline void report_off_cpu(void *ctx, struct task_struct *task,
					   struct thread *thread, __u32 state, bool is_other)
{
	struct stack_record *record;
	struct registers regs;
	struct sock *sk;

	read_registers(task, &regs);
	if (!is_other)
		is_in_call(thread, regs.at[REG_SP]);
	sk = state ? awaited_socket(task, &regs, is_other) : NULL;
	if (sk)
		watch_socket(sk, thread);

	record = begin_stack(task, thread, &regs, RECORD_OFF_CPU);
	if (!record)
		return;
	thread->left_ns = record->head.time_ns;
	thread->switches = record->head.switches;
	record->socket = (__u64)sk;
	record->sleep = sleep_of(task, state);
	/* Unwinding the kernel's stack is the dearest part, and says nothing of a preemption. */
	if (is_other)
		count_kernel_frames(record, bpf_get_task_stack(task, record->kernel,
							       sizeof(record->kernel), 0));
	else if (state)
		count_kernel_frames(record,
				    bpf_get_stack(ctx, record->kernel, sizeof(record->kernel), 0));
	walk_user_stack(record, 1, &regs, thread->call_sp, task, is_other);
	submit_stack(record, thread);
}

/* Run once to find the target's threads, and again for the waits that they are in at the start. */
SEC("iter.s/task")
int profile_tasks(struct bpf_iter__task *ctx)
{
	struct task_struct *task = ctx->task;
	struct thread *thread;

	if (!task)
		return 0;
	meet_profiler();
	if (target_pid ? descends_from_target(task) : target_cgroup && is_in_target_cgroup(task))
		follow(task);
	thread = thread_of(task);
	if (thread && is_recording && !BPF_CORE_READ_BITFIELD_PROBED(task, on_cpu))
		report_off_cpu(NULL, task, thread, task->__state, true);
	return 0;
}

SEC("tp_btf/sched_process_fork")
int profile_fork(__u64 *args)
{
	struct task_struct *parent = (void *)args[0], *child = (void *)args[1];

	if (target_cgroup ? is_in_target_cgroup(child) : !!thread_of(parent))
		follow(child);
	return 0;
}

SEC("tp_btf/sched_process_exec")
int profile_exec(__u64 *args)
{
	struct task_struct *task = (void *)args[0];
	struct thread *thread = current_thread_of(task);

	if (awaits_command && address_of(task->real_parent) == profiler.task) {
		awaits_command = false;
		follow(task);
	}
	if (!thread)
		return 0;
	/* Any thread that execs becomes the first. */
	if (thread->tid != thread->pid) {
		report_life(task, thread, RECORD_END);
		thread->tid = thread->pid;
		thread->inner_tid = thread->inner_pid;
	}
	thread->call_sp = 0;
	report_life(task, thread, RECORD_EXEC);
	return 0;
}

SEC("tp_btf/sched_switch")
int profile_switch(__u64 *args)
{
	struct task_struct *prev = (void *)args[1], *next = (void *)args[2];
	__u32 state = (bool)args[0] ? 0 : args[3];
	struct thread *thread = current_thread_of(prev);

	if (thread && state & TASK_DEAD)
		forget(prev, thread);
	else if (thread && is_recording)
		report_off_cpu(args, prev, thread, state, false);

	thread = thread_of(next);
	if (thread && thread->left_ns)
		report_on_cpu(thread, bpf_ktime_get_ns());
	return 0;
}

SEC("tp_btf/sched_waking")
int profile_waking(__u64 *args)
{
	struct thread *thread = thread_of((void *)args[0]), *waker;
	struct task_struct *current = bpf_get_current_task_btf();
	struct interruption *interruption;
	struct wakeup wakeup = {};

	if (!thread)
		return 0;
	interruption = this_interruption();
	if (!interruption)
		return 0;

	wakeup.time_ns = bpf_ktime_get_ns();
	if (interruption->in_timer) {
		wakeup.waker = WAKER_TIMER;
	} else if (interruption->in_softirq) {
		wakeup.waker = interruption->socket ? WAKER_SOCKET : WAKER_KERNEL;
		wakeup.socket = interruption->socket;
	} else if (!(current->flags & PF_KTHREAD)) {
		waker = thread_of(current);
		wakeup.waker = waker ? WAKER_THREAD : WAKER_STRANGER;
		wakeup.tid = waker ? waker->tid : 0;
	}
	thread->wakeup = wakeup;
	return 0;
}

static __always_inline int mark_softirq(bool is_in)
{
	struct interruption *interruption = this_interruption();

	if (interruption) {
		interruption->in_softirq = is_in;
		interruption->socket = 0;
	}
	return 0;
}

static __always_inline int mark_timer(bool is_in)
{
	struct interruption *interruption = this_interruption();

	if (interruption)
		interruption->in_timer = is_in;
	return 0;
}

SEC("tp_btf/softirq_entry")
int profile_softirq(void *args __attribute__((unused)))
{
	return mark_softirq(true);
}

SEC("tp_btf/softirq_exit")
int profile_softirq_end(void *args __attribute__((unused)))
{
	return mark_softirq(false);
}

SEC("tp_btf/hrtimer_expire_entry")
int profile_timer(void *args __attribute__((unused)))
{
	return mark_timer(true);
}

SEC("tp_btf/hrtimer_expire_exit")
int profile_timer_end(void *args __attribute__((unused)))
{
	return mark_timer(false);
}

/* Each segment that an established socket receives. */
SEC("tp_btf/tcp_probe")
int profile_segment(__u64 *args)
{
	struct interruption *interruption = this_interruption();
	struct sock *sk = (void *)args[0];

	if (interruption)
		interruption->socket = note_arrival(sk) ? (__u64)sk : 0;
	return 0;
}

/* Each read from a TCP socket, in the thread that reads. */
SEC("tp_btf/tcp_rcv_space_adjust")
int profile_read(__u64 *args)
{
	struct thread *thread = thread_of(bpf_get_current_task_btf());

	if (thread && is_recording)
		watch_socket((void *)args[0], thread);
	return 0;
}

SEC("perf_event")
int profile_sample(void *ctx)
{
	struct task_struct *task = bpf_get_current_task_btf();
	struct thread *thread = current_thread_of(task);
	struct stack_record *record;
	struct registers regs;

	if (!thread || !is_recording)
		return 0;
	read_registers(task, &regs);
	is_in_call(thread, regs.at[REG_SP]);
	record = begin_stack(task, thread, &regs, RECORD_SAMPLE);
	if (!record)
		return 0;
	count_kernel_frames(record, bpf_get_stack(ctx, record->kernel, sizeof(record->kernel), 0));
	walk_user_stack(record, 1, &regs, thread->call_sp, task, false);
	submit_stack(record, thread);
	return 0;
}

static __always_inline int on_uprobe(void *ctx)
{
	struct task_struct *task = bpf_get_current_task_btf();
	__u64 cookie = bpf_get_attach_cookie(ctx), sp;
	struct thread *thread = current_thread_of(task);
	struct stack_record *record;
	struct registers regs;

	if (!thread || !is_recording)
		return 0;
	read_registers(task, &regs);
	sp = regs.at[REG_SP];
	if (cookie & PROBE_RETURN) {
		if (thread->call_sp && sp >= thread->call_sp + PUSHED_BY_CALL) {
			thread->call_sp = 0;
			report_life(task, thread, RECORD_RETURN);
		}
		return 0;
	}

	/* A call at the same depth as the last is the next, and not inside it. */
	is_in_call(thread, sp + 1);
	record = begin_stack(task, thread, &regs, RECORD_CALL);
	if (!record)
		return 0;
	record->probe = cookie & PROBE_ID_MASK;
	record->user[1] = return_address(&regs);
	read_arguments(record, &regs, cookie);
	walk_user_stack(record, 2, &regs, thread->call_sp, task, false);
	if (cookie & PROBE_BLOCKS && !thread->call_sp) {
		thread->call_return = record->user[1];
		thread->call_sp = sp;
	}
	submit_stack(record, thread);
	return 0;
}

SEC("uprobe")
int profile_call(void *ctx)
{
	return on_uprobe(ctx);
}

SEC("uprobe.multi")
int profile_calls(void *ctx)
{
	return on_uprobe(ctx);
}
