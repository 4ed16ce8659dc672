// Just enough of CUDA to run the kernels on the host: a thread for each CUDA thread, and blocks one after another.
#include <algorithm>
#include <atomic>
#include <barrier>
#include <bit>
#include <cmath>
#include <cstring>
#include <thread>
#include <tuple>
#include <vector>

#define __global__
#define __launch_bounds__(...)
#define __device__ static
#define __shared__ static
using std::max, std::min;

struct Index {
    unsigned x, y;
};
static thread_local Index threadIdx, blockIdx;
static Index blockDim, gridDim;
static std::barrier<>* block_barrier;

static void __syncthreads() { block_barrier->arrive_and_wait(); }
static int atomicAdd(int* target, int step) { return std::atomic_ref(*target).fetch_add(step, std::memory_order_relaxed); }
static unsigned __float_as_uint(float value) { return std::bit_cast<unsigned>(value); }
static float __uint_as_float(unsigned bits) { return std::bit_cast<float>(bits); }

template <typename T>
static T take(const char* packed, size_t& at) {
    T value;
    at = (at + alignof(T) - 1) / alignof(T) * alignof(T);
    std::memcpy(&value, packed + at, sizeof(T));
    at += sizeof(T);
    return value;
}

// Takes the parameters packed as the driver does. Returns false if their size is not the kernel's.
template <typename... Parameters>
static bool launch(void (*kernel)(Parameters...), Index grid, unsigned threads, const char* packed, size_t size) {
    size_t at = 0;
    const std::tuple<Parameters...> arguments{take<Parameters>(packed, at)...};
    if (at != size) return false;
    std::barrier<> barrier(threads);
    block_barrier = &barrier, gridDim = grid, blockDim = {threads, 1};
    std::vector<std::jthread> workers;
    for (unsigned thread = 0; thread < threads; ++thread)
        workers.emplace_back([&, thread] {
            threadIdx = {thread, 0};
            for (unsigned block = 0; block < grid.x * grid.y; ++block) {
                blockIdx = {block % grid.x, block / grid.x};
                std::apply(kernel, arguments);
                __syncthreads();
            }
        });
    return true;
}

#define EXPORT(kernel)                                                                                     \
    extern "C" bool launch_##kernel(unsigned x, unsigned y, unsigned threads, const char* packed, size_t size) { \
        return launch(kernel, {x, y}, threads, packed, size);                                              \
    }
