// One block finds the best few of many candidates, in order.
//
// A key is a candidate's score above the complement of its index into [priors,classes]. Keys are unique, and larger is
// better, so ties go to the lower prior and the result never depends on which thread came first. Zero is no candidate.

typedef unsigned long long Key;

constexpr int DIGIT_BITS = 8, DIGITS = 1 << DIGIT_BITS;

// Positive floats order as their bits do.
__device__ Key make_key(float score, unsigned index) { return (Key)__float_as_uint(score) << 32 | ~index; }
__device__ float key_score(Key key) { return __uint_as_float((unsigned)(key >> 32)); }
__device__ unsigned key_index(Key key) { return ~(unsigned)key; }

struct Selection {
    Key gathered[MAX_CANDIDATES], sorted[MAX_CANDIDATES], floor;
    int histogram[DIGITS], count, above;
};

// Collects the keys from `floor` up, as far as they fit, and returns how many there are.
template <typename KeyAt>
__device__ int gather(KeyAt key_at, int total, Key floor, Selection& selection) {
    __syncthreads();
    if (threadIdx.x == 0) selection.count = 0;
    __syncthreads();
    for (int i = threadIdx.x; i < total; i += blockDim.x) {
        const Key key = key_at(i);
        if (key == 0 || key < floor) continue;
        const int slot = atomicAdd(&selection.count, 1);
        if (slot < MAX_CANDIDATES) selection.gathered[slot] = key;
    }
    __syncthreads();
    return selection.count;
}

// A floor that at least `limit` keys reach, and no more than fit. Radix selection fixes it one digit at a time.
template <typename KeyAt>
__device__ Key find_floor(KeyAt key_at, int total, int limit, Selection& selection) {
    Key floor = 0, settled = 0;
    int above = 0;  // keys that beat every key with the settled digits
    for (int shift = 64 - DIGIT_BITS; shift >= 0; shift -= DIGIT_BITS) {
        for (int i = threadIdx.x; i < DIGITS; i += blockDim.x) selection.histogram[i] = 0;
        __syncthreads();
        for (int i = threadIdx.x; i < total; i += blockDim.x) {
            const Key key = key_at(i);
            if (key != 0 && (key & settled) == floor) atomicAdd(&selection.histogram[(key >> shift) % DIGITS], 1);
        }
        __syncthreads();
        if (threadIdx.x == 0) {
            int digit = DIGITS - 1;
            while (above + selection.histogram[digit] < limit) above += selection.histogram[digit--];
            selection.floor = floor | (Key)digit << shift;
            selection.above = above;
            selection.count = above + selection.histogram[digit];
        }
        __syncthreads();
        floor = selection.floor;
        above = selection.above;
        settled |= (Key)(DIGITS - 1) << shift;
        if (selection.count <= MAX_CANDIDATES) break;
    }
    return floor;
}

// Leaves the best `limit` of key_at(0 to total) in selection.sorted, and returns how many there are.
template <typename KeyAt>
__device__ int select_best(KeyAt key_at, int total, int limit, Selection& selection) {
    int count = gather(key_at, total, 0, selection);
    if (count > MAX_CANDIDATES) count = gather(key_at, total, find_floor(key_at, total, limit, selection), selection);
    for (int i = threadIdx.x; i < count; i += blockDim.x) {
        const Key key = selection.gathered[i];
        int rank = 0;
        for (int other = 0; other < count; ++other) rank += selection.gathered[other] > key;
        selection.sorted[rank] = key;
    }
    __syncthreads();
    return min(count, limit);
}
