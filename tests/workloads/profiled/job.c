/*
 * A job to profile: `job CASE`. It prints "ready", and for each line on stdin runs the case and
 * prints "done".
 */
#define _GNU_SOURCE
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "gpu.h"

#define NAMED(symbol) __asm__(symbol) __attribute__((noinline))
#define STEPS 5
#define WORK_MS 40

static const dim3 one = { 1, 1, 1 };
static queue compute, comm, event;
static int work_ms = WORK_MS, no_time;

static double seconds(clockid_t clock)
{
	struct timespec time;

	clock_gettime(clock, &time);
	return time.tv_sec + time.tv_nsec / 1e9;
}

static void *spin(void *unused) NAMED("_ZN5model7Encoder4spinEPv");
static void *spin(void *unused)
{
	double until = seconds(CLOCK_THREAD_CPUTIME_ID) + 0.3;

	while (seconds(CLOCK_THREAD_CPUTIME_ID) < until)
		for (volatile int i = 0; i < 1000000; i++)
			;
	return NULL;
}

static void decode(void) NAMED("_ZN6loader5batch6decode17h0123456789abcdefE");
static void decode(void)
{
	spin(NULL);
	usleep(300000);
}

static void matmul(void) NAMED("_Z21__device_stub__matmulv");
static void matmul(void)
{
}

static void softmax(void)
{
}

static void forward(void)
{
	cudaLaunchKernel(matmul, one, one, &work_ms, 0, &compute);
}

static void reduce_gradients(void)
{
	ncclAllReduce(NULL, NULL, WORK_MS, 0, 0, NULL, &comm);
	cuEventRecord(&event, &comm);
}

static void gpu(void)
{
	for (int step = 0; step < STEPS; step++) {
		/* The later work is on another stream, so it is not what the first wait is for. */
		forward();
		ncclAllReduce(NULL, NULL, 3 * WORK_MS, 0, 0, NULL, &comm);
		cuEventRecord(&event, &comm);
		cuStreamSynchronize(&compute);
		cuEventSynchronize(&event);

		reduce_gradients();
		cuStreamWaitEvent(&compute, &event, 0);
		forward();
		cuCtxSynchronize();

		cuGraphLaunch_ptsz(&work_ms, NULL);
		cuStreamSynchronize_ptsz(NULL);
		hipLaunchKernel(softmax, one, one, &work_ms, 0, &compute);
		hipStreamSynchronize(&compute);
		MPI_Allreduce(NULL, NULL, WORK_MS);
		gloo_allreduce(WORK_MS);
		usleep(WORK_MS * 1000);
	}
}

/* Writes what the PyTorch profiler would. */
static void traced(void)
{
	FILE *trace = fopen("trace.json", "w");
	long base = time(NULL);

	fprintf(trace, "{\"baseTimeNanoseconds\": %ld000000000, \"traceEvents\": [{}", base);
	for (int id = 1; id <= STEPS; id++) {
		double start = (seconds(CLOCK_REALTIME) - base) * 1e6 - 20, end;
		const char *event =
			",{\"ph\": \"X\", \"cat\": \"%s\", \"name\": \"%s\", \"pid\": %d, "
			"\"tid\": %d, \"ts\": %.0f, \"dur\": %.0f, \"args\": "
			"{\"correlation\": %d, \"device\": 0, \"stream\": 7}}";

		forward();
		end = (seconds(CLOCK_REALTIME) - base) * 1e6 + 20;
		fprintf(trace, event, "cuda_runtime", "cudaLaunchKernel", getpid(), gettid(), start,
			end - start, id);
		fprintf(trace, event, "kernel", "matmul", 0, 7, end, WORK_MS * 1e3, id);
		cuCtxSynchronize();
	}
	fputs("]}", trace);
	fclose(trace);
}

static void family(void)
{
	pthread_t thread;

	pthread_create(&thread, NULL, spin, NULL);
	pthread_join(thread, NULL);
	if (!fork()) {
		decode();
		execlp("sleep", "sleep", "0.3", NULL);
	}
	wait(NULL);
}

/* Unoptimised, it has a frame and refers to nothing, so a copy of it runs anywhere. */
static void trampoline(void *(*function)(void *))
{
	function(NULL);
}

/* As Python does with -X perf. */
static void generated(void)
{
	void *code = mmap(NULL, 4096, PROT_READ | PROT_WRITE | PROT_EXEC,
			  MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	char path[32];
	FILE *map;

	memcpy(code, (void *)trampoline, 128);
	__builtin___clear_cache(code, code + 128);
	sprintf(path, "/tmp/perf-%d.map", getpid());
	map = fopen(path, "w");
	fprintf(map, "%p 80 py::_MapDatasetFetcher.fetch:/fetch.py\n", code);
	fclose(map);
	((typeof(&trampoline))code)(spin);
	MPI_Allreduce(NULL, NULL, 500);
}

static void busy(void)
{
	spin(NULL);
}

/* Prints the nanoseconds that a launch takes. */
static void launches(void)
{
	const int count = 50000;
	double start = seconds(CLOCK_MONOTONIC);

	for (int i = 0; i < count; i++)
		cudaLaunchKernel(matmul, one, one, &no_time, 0, &compute);
	printf("%f\n", (seconds(CLOCK_MONOTONIC) - start) * 1e9 / count);
}

int main(int argc, char **argv)
{
	const struct {
		const char *name;
		void (*run)(void);
	} cases[] = { { "gpu", gpu },	{ "traced", traced },	    { "family", family },
		      { "busy", busy }, { "generated", generated }, { "launches", launches } };
	char line[8];

	setlinebuf(stdout);
	puts("ready");
	while (fgets(line, sizeof(line), stdin) && strcmp(line, "end\n")) {
		for (size_t i = 0; i < sizeof(cases) / sizeof(*cases); i++)
			if (!strcmp(cases[i].name, argv[1]))
				cases[i].run();
		puts("done");
	}
	return 0;
}
