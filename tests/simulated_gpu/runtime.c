/* The calls that torch makes to the CUDA runtime, the driver and NVML, answered from host memory.
 *
 * It is loaded ahead of torch, so these definitions are found before the real libraries'. A
 * function leaves out the trailing parameters that it ignores. The settings are read from the
 * environment at each call, so that a forked process can have cards of its own.
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <driver_types.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

enum { MAX_CARDS = 16, PAGE_BYTES = 4096, CONTEXT_MB = 300, CUDA_VERSION = 13000 };

struct card { long megabytes; int major, minor; char name[128]; };

static size_t used_bytes[MAX_CARDS];
static int has_context[MAX_CARDS];
static __thread int current, last_error;

static int fail(int error) { return last_error = error; }
static int succeed(void) { return cudaSuccess; }

/* The cards */

/* The `index`th entry of a list with commas, or NULL. */
static const char *entry(const char *list, int index) {
    while (list && index--)
        if ((list = strchr(list, ','))) list++;
    return list && *list ? list : NULL;
}

/* SIMULATED_GPUS lists MEGABYTES:CAPABILITY[:NAME]. Returns whether that card is installed. */
static int installed_card(int index, struct card *card) {
    const char *text = index < 0 ? NULL : entry(getenv("SIMULATED_GPUS"), index);
    strcpy(card->name, "Simulated GPU");
    return text && sscanf(text, "%ld:%d.%d:%127[^,]", &card->megabytes, &card->major, &card->minor,
                          card->name) >= 3;
}

static int visible_card(int index, struct card *card) {
    const char *visible = getenv("CUDA_VISIBLE_DEVICES"), *chosen = entry(visible, index);
    return installed_card(!visible ? index : chosen ? atoi(chosen) : -1, card);
}

static int count_cards(int (*find)(int, struct card *)) {
    struct card card;
    int count = 0;
    while (count < MAX_CARDS && find(count, &card)) count++;
    return count;
}

int nvmlDeviceGetCount_v2(int *count) { *count = count_cards(installed_card); return 0; }

int cudaGetDeviceCount(int *count) {
    return (*count = count_cards(visible_card)) ? cudaSuccess : fail(cudaErrorNoDevice);
}

int cudaGetDevice(int *index) { *index = current; return cudaSuccess; }

int cudaSetDevice(int index) {
    if (index >= count_cards(visible_card)) return fail(cudaErrorInvalidDevice);
    has_context[current = index] = 1;
    return cudaSuccess;
}

int cuDevicePrimaryCtxGetState(int index, unsigned *flags, int *is_active) {
    *is_active = has_context[index];
    return cudaSuccess;
}

int cudaGetDeviceProperties(struct cudaDeviceProp *properties, int index) {
    struct card card;
    if (!visible_card(index, &card)) return fail(cudaErrorInvalidDevice);
    *properties = (struct cudaDeviceProp){
        .totalGlobalMem = card.megabytes << 20, .major = card.major, .minor = card.minor,
        .multiProcessorCount = 16, .warpSize = 32};
    strcpy(properties->name, card.name);
    return cudaSuccess;
}

/* Errors */

int cudaGetLastError(void) {
    int error = last_error;
    last_error = cudaSuccess;
    return error;
}

/* After a launch failure, the context answers every later call with it. */
static int context_status(void) {
    return getenv("SIMULATED_GPU_LOST") ? fail(cudaErrorLaunchFailure) : cudaSuccess;
}
int cudaDeviceSynchronize(void) { return context_status(); }
int cudaStreamSynchronize(void) { return context_status(); }

/* A kernel that gets past dispatch.py must not pass for having run. */
int cudaLaunchKernel(void) { return fail(cudaErrorNotSupported); }
int cudaLaunchKernelExC(void) { return fail(cudaErrorNotSupported); }

/* Memory. Pages take none of the host's until they are written. */

static char *map_pages(size_t size) {
    int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
    return mmap(NULL, size, PROT_READ | PROT_WRITE, flags, -1, 0);
}

int cudaMemGetInfo(size_t *free_bytes, size_t *total_bytes) {
    struct card card;
    visible_card(current, &card);
    const char *taken_mb = getenv("SIMULATED_GPU_TAKEN_MB"); /* by another program */
    size_t held = used_bytes[current] + ((CONTEXT_MB + (taken_mb ? atol(taken_mb) : 0)) << 20);
    *total_bytes = card.megabytes << 20;
    *free_bytes = held < *total_bytes ? *total_bytes - held : 0;
    return context_status();
}

/* A handle holds the card's index in the low bits of the size, which is whole pages. */
int cuMemCreate(size_t *handle, size_t size) {
    size_t free_bytes, total_bytes;
    int status = cudaMemGetInfo(&free_bytes, &total_bytes);
    if (status || size > free_bytes) return status ? status : cudaErrorMemoryAllocation;
    has_context[current] = 1;
    used_bytes[current] += size;
    *handle = size + current;
    return cudaSuccess;
}

int cuMemRelease(size_t handle) {
    used_bytes[handle % PAGE_BYTES] -= handle - handle % PAGE_BYTES;
    return cudaSuccess;
}

int cuMemAddressReserve(char **address, size_t size) { *address = map_pages(size); return 0; }
int cuMemUnmap(void *address, size_t size) { return madvise(address, size, MADV_DONTNEED); }

/* The page before a block keeps its handle. */
int cudaMalloc(char **block, size_t size) {
    size_t handle, rounded = (size + PAGE_BYTES - 1) / PAGE_BYTES * PAGE_BYTES;
    int status = cuMemCreate(&handle, rounded);
    if (status) return fail(status);
    char *pages = map_pages(PAGE_BYTES + rounded);
    *(size_t *)pages = handle;
    *block = pages + PAGE_BYTES;
    return cudaSuccess;
}

int cudaFree(char *block) {
    if (!block) return cudaSuccess;
    size_t handle = *(size_t *)(block - PAGE_BYTES);
    munmap(block - PAGE_BYTES, PAGE_BYTES + handle - handle % PAGE_BYTES);
    return cuMemRelease(handle);
}

int cudaHostAlloc(void **block, size_t size) { *block = malloc(size); return cudaSuccess; }
int cudaFreeHost(void *block) { free(block); return cudaSuccess; }

int cudaMemcpyAsync(void *target, const void *source, size_t size) {
    memmove(target, source, size);
    return context_status();
}

int cudaPointerGetAttributes(struct cudaPointerAttributes *attributes) {
    *attributes = (struct cudaPointerAttributes){0};
    return cudaSuccess;
}

/* Streams, events and the rest. Work is done when it is asked for, so none is ever pending. */

int cudaStreamCreateWithPriority(void **stream) { *stream = aligned_alloc(64, 64); return 0; }
int cudaDeviceGetStreamPriorityRange(int *low, int *high) { *low = 0; *high = -3; return 0; }
int cudaStreamIsCapturing(void *stream, int *status) { return *status = 0; }
int cudaStreamGetCaptureInfo(void *stream, int *status) { return *status = 0; }
int cudaEventCreateWithFlags(void **event) { *event = succeed; return 0; }
int cudaDriverGetVersion(int *version) { *version = CUDA_VERSION; return 0; }
int cuDeviceGetAttribute(int *value) { return *value = 0; }
int nvmlDeviceGetComputeRunningProcesses(void *card, unsigned *count) { return *count = 0; }

int cudaGetDriverEntryPointByVersion(const char *name, void **function, int version, long flags,
                                     int *status) {
    if (!(*function = dlsym(RTLD_DEFAULT, name))) *function = succeed;
    if (status) *status = cudaDriverEntryPointSuccess;
    return cudaSuccess;
}

#define SUCCEEDS(name) int name(void) { return cudaSuccess; }
SUCCEEDS(cuInit)
SUCCEEDS(cudaDeviceGetAttribute)
SUCCEEDS(cudaEventDestroy)
SUCCEEDS(cudaEventElapsedTime)
SUCCEEDS(cudaEventQuery)
SUCCEEDS(cudaEventRecord)
SUCCEEDS(cudaEventRecordWithFlags)
SUCCEEDS(cudaEventSynchronize)
SUCCEEDS(cudaStreamQuery)
SUCCEEDS(cudaStreamWaitEvent)
SUCCEEDS(cudaThreadExchangeStreamCaptureMode)
SUCCEEDS(nvmlDeviceGetGpuFabricInfoV)
SUCCEEDS(nvmlDeviceGetHandleByPciBusId_v2)
SUCCEEDS(nvmlDeviceGetNvLinkRemoteDeviceType)
SUCCEEDS(nvmlDeviceGetNvLinkRemotePciInfo_v2)
SUCCEEDS(nvmlInit)
SUCCEEDS(nvmlInit_v2)
SUCCEEDS(nvmlSystemGetCudaDriverVersion_v2)
