// Frames of any size and layout to the network's input: preprocess.py, with cv2.INTER_LINEAR's own integer arithmetic.

constexpr int WEIGHT_ONE = 2048;

struct Colour {
    int channel[3];
};

// The two source pixels that a target pixel lies between, and their weights.
struct Taps {
    int first, second, first_weight, second_weight;
};

// Beyond the border OpenCV takes one column whole, but blends a row with itself, which rounds differently.
__device__ Taps find_taps(int target, int target_size, int source_size, bool whole_at_border) {
    const float position = (float)((target + 0.5) * (1.0 / ((double)target_size / source_size)) - 0.5);
    const int first = (int)floorf(position);
    const bool beyond = first < 0 || first >= source_size - 1;
    const float share = beyond && whole_at_border ? 0.0f : position - first;
    return {max(first, 0), min(first + 1, source_size - 1), (int)rintf((1.0f - share) * WEIGHT_ONE),
            (int)rintf(share * WEIGHT_ONE)};
}

__device__ int to_byte(float value) { return (int)rintf(fminf(fmaxf(value, 0.0f), 255.0f)); }

__device__ Colour read_colour(const Frame& frame, int x, int y) {
    const unsigned char* pixel = frame.pixels + y * frame.row_stride + x * frame.pixel_stride;
    if (!frame.chroma) return {{pixel[0], pixel[frame.channel_stride], pixel[2 * frame.channel_stride]}};
    const unsigned char* chroma = frame.chroma + y / 2 * frame.chroma_row_stride + x / 2 * frame.chroma_pixel_stride;
    const float luma = (pixel[0] - frame.black) * frame.luma_gain;
    const float u = chroma[0] - 128.0f, v = chroma[frame.chroma_channel_stride] - 128.0f;
    return {{to_byte(luma + v * frame.v_red), to_byte(luma + u * frame.u_green + v * frame.v_green),
             to_byte(luma + u * frame.u_blue)}};
}

__device__ Colour interpolate(const Frame& frame, int x, int y) {
    const Taps column = find_taps(x, frame.placed_width, frame.width, true);
    const Taps row = find_taps(y, frame.placed_height, frame.height, false);
    const Colour a = read_colour(frame, column.first, row.first), b = read_colour(frame, column.second, row.first);
    const Colour c = read_colour(frame, column.first, row.second), d = read_colour(frame, column.second, row.second);
    Colour blend;
    for (int i = 0; i < 3; ++i) {
        const int upper = (a.channel[i] * column.first_weight + b.channel[i] * column.second_weight) >> 4;
        const int lower = (c.channel[i] * column.first_weight + d.channel[i] * column.second_weight) >> 4;
        blend.channel[i] = (((upper * row.first_weight) >> 16) + ((lower * row.second_weight) >> 16) + 2) >> 2;
    }
    return blend;
}

// Grid: (any, frames). images: [frames,height,width,3] RGB.
extern "C" __global__ void resize_frames(const Frame* frames, unsigned char* images, int width, int height) {
    const Frame frame = frames[blockIdx.y];
    unsigned char* image = images + (long long)blockIdx.y * height * width * 3;
    for (int index = blockIdx.x * blockDim.x + threadIdx.x; index < width * height; index += gridDim.x * blockDim.x) {
        const int x = index % width - frame.left, y = index / width - frame.top;
        const bool inside = x >= 0 && x < frame.placed_width && y >= 0 && y < frame.placed_height;
        const Colour colour = inside ? interpolate(frame, x, y) : Colour{{LETTERBOX_GREY, LETTERBOX_GREY, LETTERBOX_GREY}};
        for (int i = 0; i < 3; ++i) image[index * 3 + i] = (unsigned char)colour.channel[i];
    }
}
