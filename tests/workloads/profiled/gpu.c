/* Stands in for CUDA, HIP, NCCL, MPI and Gloo. Launches return at once, and waits take time. */
#include <time.h>

#include "gpu.h"

static queue device, own_stream;

static double now(void)
{
	struct timespec time;

	clock_gettime(CLOCK_MONOTONIC, &time);
	return time.tv_sec + time.tv_nsec / 1e9;
}

static int extend(queue *queue, double until)
{
	if (until > queue->busy_until)
		queue->busy_until = until;
	return 0;
}

static int run(queue *stream, int ms)
{
	extend(stream, now());
	return extend(&device, stream->busy_until += ms / 1e3);
}

static int spin_until(double time)
{
	while (now() < time)
		for (volatile int i = 0; i < 10000; i++)
			;
	return 0;
}

static int sleep_until(double time)
{
	struct timespec until = { time, (time - (long)time) * 1e9 };

	return clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &until, NULL);
}

int cudaLaunchKernel(void (*stub)(void), dim3 grid, dim3 block, int *ms, size_t shared, queue *on)
{
	return cuLaunchKernel(NULL, grid.x, grid.y, grid.z, block.x, block.y, block.z, 0, on, ms);
}

int cuLaunchKernel(void *function, int gx, int gy, int gz, int bx, int by, int bz, int shared,
		   queue *on, int *ms)
{
	return run(on, *ms);
}

int cuLaunchKernelEx(const launch_config *config, void *function, int *ms)
{
	return run(config->stream, *ms);
}

int cuGraphLaunch_ptsz(int *ms, queue *on)
{
	return run(on ?: &own_stream, *ms);
}

int cuEventRecord(queue *event, queue *stream)
{
	return extend(event, stream->busy_until);
}

int cuStreamWaitEvent(queue *stream, queue *event, int flags)
{
	return extend(stream, event->busy_until);
}

/* The driver spins unless it is told to sleep, so both are here. */
int cuStreamSynchronize(queue *stream)
{
	return spin_until(stream->busy_until);
}

int cuStreamSynchronize_ptsz(queue *stream)
{
	return sleep_until((stream ?: &own_stream)->busy_until);
}

int cuEventSynchronize(queue *event)
{
	return sleep_until(event->busy_until);
}

int cuCtxSynchronize(void)
{
	return sleep_until(device.busy_until);
}

int hipLaunchKernel(void (*stub)(void), dim3 grid, dim3 block, int *ms, size_t shared, queue *on)
{
	return run(on, *ms);
}

int hipStreamSynchronize(queue *stream)
{
	return sleep_until(stream->busy_until);
}

int ncclAllReduce(void *from, void *to, size_t ms, int type, int op, void *comm, queue *on)
{
	return cuLaunchKernelEx(&(launch_config){ .stream = on }, NULL, &(int){ ms });
}

int MPI_Allreduce(void *from, void *to, int ms)
{
	return spin_until(now() + ms / 1e3);
}

void gloo_allreduce(int ms)
{
	sleep_until(now() + ms / 1e3);
}
