/* The calls that gpu.c exports, with the arguments that the real libraries take. */
#pragma once

#include <stddef.h>

typedef struct {
	unsigned int x, y, z;
} dim3;

/* Here a kernel's parameter, or a count, says for how many milliseconds the work runs. */
typedef struct {
	double busy_until;
} queue;

typedef struct {
	dim3 grid, block;
	unsigned int shared_bytes;
	queue *stream;
} launch_config;

int cudaLaunchKernel(void (*stub)(void), dim3 grid, dim3 block, int *ms, size_t shared, queue *on);
int cuLaunchKernel(void *function, int, int, int, int, int, int, int shared, queue *on, int *ms);
int cuLaunchKernelEx(const launch_config *config, void *function, int *ms);
int cuGraphLaunch_ptsz(int *ms, queue *on);
int cuEventRecord(queue *event, queue *stream);
int cuStreamWaitEvent(queue *stream, queue *event, int flags);
int cuStreamSynchronize(queue *stream);
int cuStreamSynchronize_ptsz(queue *stream);
int cuEventSynchronize(queue *event);
int cuCtxSynchronize(void);

int hipLaunchKernel(void (*stub)(void), dim3 grid, dim3 block, int *ms, size_t shared, queue *on);
int hipStreamSynchronize(queue *stream);

int ncclAllReduce(void *from, void *to, size_t ms, int type, int op, void *comm, queue *on);
int MPI_Allreduce(void *from, void *to, int ms);
void gloo_allreduce(int ms) __asm__("_ZN4gloo9allreduceERKNS_16AllreduceOptionsE");
