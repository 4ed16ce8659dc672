// One row of the table that the host rewrites before each launch. multibox/cuda/table.py packs it.
// Nothing about a frame is a kernel argument, so one captured graph serves every frame.
struct Frame {
    const unsigned char* pixels;  // red of the top left pixel, or NV12's luma plane
    long long row_stride, pixel_stride, channel_stride;  // in bytes; BGR steps backwards, grey not at all
    const unsigned char* chroma;  // NV12's second plane, and null for packed pixels
    long long chroma_row_stride, chroma_pixel_stride, chroma_channel_stride;
    int width, height;
    int left, top, placed_width, placed_height;  // where the picture lies in the network's input
    int source_width, source_height;             // what boxes are scaled to
    float black, luma_gain, v_red, u_green, v_green, u_blue;
    float score_threshold, iou_threshold;
};
static_assert(sizeof(Frame) == 128, "table.py packs 128 bytes a frame");
