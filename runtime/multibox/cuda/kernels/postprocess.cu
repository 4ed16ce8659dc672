// The network's outputs to detections: postprocess.py, operation for operation.

struct alignas(16) Four {
    float value[4];
};

// Corners within the placed picture and its margin, in input pixels. With no priors, the offsets are corners.
__device__ Four decode_box(const Frame& frame, const Four* offsets, const Four* priors, int index,
                           float centre_variance, float size_variance, float margin) {
    const float origin[2] = {(float)frame.left, (float)frame.top};
    const float extent[2] = {(float)frame.placed_width, (float)frame.placed_height};
    Four box = offsets[index];
    for (int axis = 0; axis < 2; ++axis) {
        float low = box.value[axis], high = fmaxf(low, box.value[2 + axis]);
        if (priors) {
            const float size = priors[index].value[2 + axis], log_ratio = box.value[2 + axis] * size_variance;
            const float centre = box.value[axis] * centre_variance * size + priors[index].value[axis];
            const float half = expf(log_ratio > MAX_LOG_RATIO ? MAX_LOG_RATIO : log_ratio) * size * 0.5f;
            low = centre - half, high = centre + half;
        }
        box.value[axis] = fminf(fmaxf(low - origin[axis], 0.0f - margin), extent[axis] + margin);
        box.value[2 + axis] = fminf(fmaxf(high - origin[axis], 0.0f - margin), extent[axis] + margin);
    }
    return box;
}

__device__ float area(Four box) { return (box.value[2] - box.value[0]) * (box.value[3] - box.value[1]); }

__device__ bool overlaps(Four a, Four b, float iou_threshold) {
    const float width = fminf(a.value[2], b.value[2]) - fmaxf(a.value[0], b.value[0]);
    const float height = fminf(a.value[3], b.value[3]) - fmaxf(a.value[1], b.value[1]);
    if (width <= 0.0f || height <= 0.0f) return false;
    const float shared = width * height;
    return shared / (area(a) + area(b) - shared) > iou_threshold;
}

// Threshold, top_k, decoding and NMS for one class of one frame. Grid: (classes, frames).
// survivors: [frames,classes,max_detections] keys, padded with zeros.
extern "C" __global__ void suppress_by_class(const Frame* frames, const Four* offsets, const Four* priors,
                                             int prior_count, int class_count, float centre_variance,
                                             float size_variance, int max_detections, Key* survivors,
                                             const float* scores, int top_k, float margin, const bool* ignored) {
    __shared__ Selection selection;
    __shared__ Four boxes[MAX_CANDIDATES];
    __shared__ bool suppressed[MAX_CANDIDATES];
    const Frame frame = frames[blockIdx.y];
    const int class_id = blockIdx.x;
    offsets += (long long)blockIdx.y * prior_count;
    scores += (long long)blockIdx.y * prior_count * class_count;
    survivors += ((long long)blockIdx.y * class_count + class_id) * max_detections;

    const auto key_at = [&](int prior) -> Key {
        const int index = prior * class_count + class_id;
        return scores[index] > frame.score_threshold ? make_key(scores[index], index) : 0;
    };
    const int count = ignored[class_id] ? 0 : select_best(key_at, prior_count, top_k, selection);
    for (int i = threadIdx.x; i < count; i += blockDim.x) {
        const int prior = key_index(selection.sorted[i]) / class_count;
        boxes[i] = decode_box(frame, offsets, priors, prior, centre_variance, size_variance, margin);
        suppressed[i] = false;
    }
    __syncthreads();

    // All threads walk the candidates together. A round writes only beyond `best`, where no thread is still reading.
    int kept = 0;
    for (int best = 0; best < count && kept < max_detections; ++best) {
        if (suppressed[best]) continue;
        if (threadIdx.x == 0) survivors[kept] = selection.sorted[best];
        ++kept;
        for (int i = best + 1 + threadIdx.x; i < count; i += blockDim.x)
            if (overlaps(boxes[best], boxes[i], frame.iou_threshold)) suppressed[i] = true;
        __syncthreads();
    }
    for (int i = kept + threadIdx.x; i < max_detections; i += blockDim.x) survivors[i] = 0;
}

// One frame's best survivors of all classes, in source pixels. Grid: (1, frames).
// A frame's results: a count, then max_detections each of boxes, scores and classes. table.py unpacks them.
extern "C" __global__ void collect_detections(const Frame* frames, const Four* offsets, const Four* priors,
                                              int prior_count, int class_count, float centre_variance,
                                              float size_variance, int max_detections, const Key* survivors,
                                              int* results) {
    __shared__ Selection selection;
    const Frame frame = frames[blockIdx.y];
    offsets += (long long)blockIdx.y * prior_count;
    survivors += (long long)blockIdx.y * class_count * max_detections;
    results += (long long)blockIdx.y * (1 + 6 * max_detections);
    float* boxes = (float*)results + 1;
    float* scores = boxes + 4 * max_detections;
    int* classes = results + 1 + 5 * max_detections;

    const auto key_at = [&](int slot) { return survivors[slot]; };
    const int count = select_best(key_at, class_count * max_detections, max_detections, selection);
    if (threadIdx.x == 0) results[0] = count;
    for (int i = threadIdx.x; i < count; i += blockDim.x) {
        const Key key = selection.sorted[i];
        const int prior = key_index(key) / class_count;
        const Four box = decode_box(frame, offsets, priors, prior, centre_variance, size_variance, 0.0f);
        for (int edge = 0; edge < 4; ++edge)
            boxes[4 * i + edge] = edge % 2 ? box.value[edge] / frame.placed_height * frame.source_height
                                           : box.value[edge] / frame.placed_width * frame.source_width;
        scores[i] = key_score(key);
        classes[i] = key_index(key) % class_count;
    }
}
