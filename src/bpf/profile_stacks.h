/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * Reads a thread's registers and follows its frame pointers.
 *
 * No return probe tells when a blocking call ends. A uretprobe swaps the return address for a
 * trampoline, through which a C++ exception cannot pass and at which a stack walk stops. Instead
 * user space puts a plain uprobe where the call returns to, once the first call has shown that
 * place. A call has also ended when its frame is gone, which covers that first call, exceptions
 * and longjmp.
 */
#pragma once

#include "profile_threads.h"

/* Places in struct pt_regs, which ptrace has made ABI. */
#if defined(__TARGET_ARCH_x86)
enum { REG_FP = 4, REG_SYSCALL = 15, REG_IP = 16, REG_SP = 19, REG_COUNT };
static const __u8 argument_registers[] = { 14, 13, 12, 11, 9, 8 };
#define PUSHED_BY_CALL 8
#elif defined(__TARGET_ARCH_arm64)
enum { REG_FP = 29, REG_LINK, REG_SP, REG_IP, REG_SYSCALL = 35, REG_COUNT };
static const __u8 argument_registers[] = { 0, 1, 2, 3, 4, 5, 6, 7 };
#define PUSHED_BY_CALL 0
#else
#error "the profiler does not know this machine's registers"
#endif

/* Of hStream in CUlaunchConfig. */
#define CONFIG_STREAM_OFFSET 32

struct registers {
	__u64 at[REG_COUNT];
};

struct frame {
	__u64 caller;
	__u64 return_address;
};

/* As they were when the thread last entered the kernel. */
static __always_inline void read_registers(struct task_struct *task, struct registers *regs)
{
	bpf_probe_read_kernel(regs, sizeof(*regs), (void *)bpf_task_pt_regs(task));
}

static __always_inline __u64 argument(const struct registers *regs, int index)
{
	return regs->at[argument_registers[index]];
}

/* Only a sleepable program can read from a task that is not the current one. */
static __always_inline long read_user(void *to, __u32 bytes, __u64 from, struct task_struct *task,
				      bool is_other)
{
	if (is_other)
		return bpf_copy_from_user_task(to, bytes, (void *)from, task, 0);
	return bpf_probe_read_user(to, bytes, (void *)from);
}

/* Only at a function's first instruction. */
static __always_inline __u64 return_address(const struct registers *regs)
{
#if PUSHED_BY_CALL
	__u64 address;

	bpf_probe_read_user(&address, sizeof(address), (void *)regs->at[REG_SP]);
	return address;
#else
	return regs->at[REG_LINK];
#endif
}

static __always_inline void read_arguments(struct stack_record *record,
					   const struct registers *regs, __u64 cookie)
{
	const int in_registers = sizeof(argument_registers);

#pragma unroll
	for (int i = 0; i < in_registers; i++)
		record->arguments[i] = argument(regs, i);
	bpf_probe_read_user(&record->arguments[in_registers], (MAX_ARGUMENTS - in_registers) * 8,
			    (void *)regs->at[REG_SP] + PUSHED_BY_CALL);
	if (cookie & PROBE_HAS_CONFIG)
		bpf_probe_read_user(&record->arguments[0], 8,
				    (void *)argument(regs, 0) + CONFIG_STREAM_OFFSET);
}

static __always_inline bool is_in_call(struct thread *thread, __u64 sp)
{
	__u64 address;

	if (!thread->call_sp)
		return false;
	if (sp > thread->call_sp ||
	    (PUSHED_BY_CALL && !bpf_probe_read_user(&address, 8, (void *)thread->call_sp) &&
	     address != thread->call_return))
		thread->call_sp = 0;
	return thread->call_sp;
}

/* The frames up to `first` are in place. Inside a call, user space has those that led to it. */
static __always_inline void walk_user_stack(struct stack_record *record, __u32 first,
					    const struct registers *regs, __u64 call_sp,
					    struct task_struct *task, bool is_other)
{
	__u64 at = regs->at[REG_FP], lowest = regs->at[REG_SP], end = call_sp ?: -1;
	struct frame frame;
	__u32 count;

	for (count = first; count < MAX_USER_FRAMES; count++) {
		if (at < lowest || at % 8 || at + sizeof(frame) > end ||
		    read_user(&frame, sizeof(frame), at, task, is_other))
			break;
		record->user[count] = frame.return_address;
		lowest = at + sizeof(frame);
		at = frame.caller;
	}
	record->user_frames = count;
}

/* With only the innermost user frame. */
static __always_inline struct stack_record *begin_stack(struct task_struct *task,
							const struct thread *thread,
							const struct registers *regs,
							enum record_kind kind)
{
	struct stack_record *record = reserve(sizeof(*record), kind, thread->pid, thread->tid);

	if (!record)
		return NULL;
	record->head.switches = task->nvcsw + task->nivcsw;
	record->code_pages = task->mm->exec_vm;
	record->socket = 0;
	record->inner_pid = thread->inner_pid;
	record->inner_tid = thread->inner_tid;
	record->syscall = regs->at[REG_SYSCALL];
	record->probe = 0;
	record->sleep = SLEEP_NONE;
	record->in_call = !!thread->call_sp;
	record->kernel_frames = 0;
	record->user_frames = 1;
	record->user[0] = regs->at[REG_IP];
	BPF_CORE_READ_INTO(&record->name, task, comm);
	return record;
}

/* `bytes` is what a helper returned. */
static __always_inline void count_kernel_frames(struct stack_record *record, long bytes)
{
	record->kernel_frames = bytes > 0 ? (__u64)bytes / 8 : 0;
}

static __always_inline void submit_stack(struct stack_record *record, struct thread *thread)
{
	/* New code may have functions to probe, and its map is gone once the process is. */
	bool is_urgent = thread->pid == thread->tid && record->code_pages != thread->code_pages;

	thread->code_pages = record->code_pages;
	submit(record, is_urgent);
}
