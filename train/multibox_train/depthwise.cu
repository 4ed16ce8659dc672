// A depthwise convolution, its bias and an optional ReLU on NHWC tensors. cuDNN needs up to four launches for that.
// HALF, 0 or 1, chooses the type in memory. Sums are in float either way.

#if HALF
typedef unsigned short Stored;
__device__ float widen(Stored value) {
    float wide;
    asm("cvt.f32.f16 %0, %1;" : "=f"(wide) : "h"(value));
    return wide;
}
__device__ Stored narrow(float value) {
    Stored half;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(half) : "f"(value));
    return half;
}
#else
typedef float Stored;
__device__ float widen(Stored value) { return value; }
__device__ Stored narrow(float value) { return value; }
#endif

// The channels that one thread computes, read in one load.
struct alignas(GROUP * sizeof(Stored)) Group {
    Stored channel[GROUP];
};

// Grid: (any, images). weights: [SIDE,SIDE,channels]. The padding is SIDE / 2.
// The launch bounds free enough registers for the compiler to issue all loads before the first sum.
extern "C" __global__ void __launch_bounds__(THREADS, 1)
    depthwise(const Group* __restrict__ input, const Group* __restrict__ weights,
              const Group* __restrict__ bias, Group* __restrict__ output, int height, int width,
              int groups, int stride, int relu) {
    const int rows = (height - 1) / stride + 1, columns = (width - 1) / stride + 1, total = rows * columns * groups;
    input += (long long)blockIdx.y * height * width * groups;
    output += (long long)blockIdx.y * total;
    for (int index = blockIdx.x * blockDim.x + threadIdx.x; index < total; index += gridDim.x * blockDim.x) {
        const int group = index % groups, pixel = index / groups;
        const int left = pixel % columns * stride - SIDE / 2, top = pixel / columns * stride - SIDE / 2;
        Group result = bias[group];
        float sum[GROUP];
        for (int i = 0; i < GROUP; ++i) sum[i] = widen(result.channel[i]);
#pragma unroll
        for (int tap = 0; tap < SIDE * SIDE; ++tap) {
            const int x = left + tap % SIDE, y = top + tap / SIDE;
            // Every tap is loaded, from a clamped place, so that no branch keeps the loads from overlapping.
            const Group value = input[(min(max(y, 0), height - 1) * width + min(max(x, 0), width - 1)) * groups + group];
            const Group weight = weights[tap * groups + group];
            const float inside = x >= 0 && x < width && y >= 0 && y < height;
            for (int i = 0; i < GROUP; ++i) sum[i] = fmaf(widen(value.channel[i]) * inside, widen(weight.channel[i]), sum[i]);
        }
        for (int i = 0; i < GROUP; ++i) result.channel[i] = narrow(relu && sum[i] < 0.0f ? 0.0f : sum[i]);
        output[index] = result;
    }
}
