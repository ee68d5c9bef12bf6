/* Non-maximum suppression. A row has a score for each box. Its team takes the best box that is
 * left, again and again, and each time drops those that overlap it too much. Of equals, the first
 * wins. */
#include "common/segments.h"
#include "common/soft_float.h"

/* A box is its top, left, bottom and right. */
INLINE float area_of(float4 box) { return (box.z - box.x) * (box.w - box.y); }

/* The intersection over the union. */
INLINE float overlap(float4 a, float4 b) {
    if (area_of(a) <= 0.0f || area_of(b) <= 0.0f) return 0.0f;
    const float2 sides = fmax(fmin(a.hi, b.hi) - fmax(a.lo, b.lo), 0.0f);
    const float shared = sides.x * sides.y;
    return shared > 0.0f ? divide(shared, area_of(a) + area_of(b) - shared) : 0.0f;
}

/* Each is the bits of a score, and its place. That is -1 if there is none. */
INLINE int2 better(int2 a, int2 b) {
    if (a.y < 0 || b.y < 0) return a.y < 0 ? b : a;
    const float left = as_float(a.x), right = as_float(b.x);
    return right > left || (right == left && b.y < a.y) ? b : a;
}
DEFINE_TEAM_REDUCTION(best_of_team, int2, better)

/* `sharing` rows in turn have the same boxes. Without boxes, nothing overlaps. `limits` are the
 * least score and the greatest overlap. */
KERNEL run(INPUT(float, scores), INPUT(float, boxes), OUTPUT(uchar, is_left), OUTPUT(int, places),
           long count, long sharing, float2 limits, SEGMENTS) {
    __local int2 scratch[GROUP];
    const segment seg = THIS_SEGMENT;
    const long row = seg.row * row_length, first_box = seg.row / sharing * row_length;
    int taken = -1;
    for (long turn = 0; turn < count; turn++) {
        int2 best = -1;
        FOR_EACH_STEP (at, seg) {
            if (turn && !TENSOR(is_left)[row + at]) continue;
            const float score = TENSOR(scores)[row + at];
            bool stays = score >= limits.x && at != taken;
            if (stays && taken >= 0 && boxes_buffer) {
                stays = !(overlap(vload4(first_box + taken, TENSOR(boxes)),
                                  vload4(first_box + at, TENSOR(boxes))) > limits.y);
            }
            TENSOR(is_left)[row + at] = stays;
            if (stays) best = better(best, (int2)(as_int(score), (int)at));
        }
        taken = best_of_team(seg, best, scratch).y;
        if (leads(seg)) TENSOR(places)[seg.row * count + turn] = taken;
        barrier(CLK_LOCAL_MEM_FENCE);
    }
}
