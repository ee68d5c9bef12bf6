/* A group sums the columns of one tile of a matrix. Its items stand `across` side
 * by side, each with VECTORS vectors, and the rest below those. csrc/ops/reduce/column_tiles.c may
 * join rows end to end, so a matrix is `elements` codes and its last row may be short. */
#include "common/segments.h"
#include "common/whole_vectors.h"

#ifdef ON_AMPERE
#define A CODE
#define B dtype_uint8
#include "arch/nvidia/dp4a.h"
#endif

#define ROWS_AT_ONCE 8

/* Lanes of each item that go through local memory at a time. */
#define SHARED_LANES (GROUP > 256 ? 4 : LANES)
#define SHARED_PITCH (GROUP + 2)

INLINE intv with_rows(intv sums, __global const STORED(CODE) *at, long step) {
    /* Rows that follow each other in memory are fetched a batch ahead, and others along the row. */
    const long ahead = step <= VECTORS * LANES ? max(ROWS_AT_ONCE * step, 2l * AHEAD) : 512;
    HELD(STORED(CODE)) held[ROWS_AT_ONCE];
    UNROLLED for (int row = 0; row < ROWS_AT_ONCE; row++) {
        FETCH_EARLY(at + row * step, ahead);
        held[row] = HOLD(STORED(CODE))(at + row * step, true);
    }
#ifdef ON_AMPERE /* a dot product picks a byte out of a word and adds it */
    int lanes[LANES];
    VSTORE(sums, 0, lanes);
    UNROLLED for (int row = 0; row < ROWS_AT_ONCE; row++) {
        const uint4 quad = held[row].quads[0];
        const uint words[4] = {quad.x, quad.y, quad.z, quad.w};
        FOR_EACH_LANE (lane) lanes[lane] = dot4(words[lane / 4], 1u << lane % 4 * 8, lanes[lane]);
    }
    return VLOAD(0, lanes);
#else
    VECTOR(short) few = 0;
    UNROLLED for (int row = 0; row < ROWS_AT_ONCE; row++)
        few += CONVERT(short)(held[row].lanes);
    return sums + CONVERT(int)(few);
#endif
}

KERNEL run(INPUT(STORED(CODE), b), OUTPUT(int, partials), long matrix_step, long elements,
           long tile_height, long tiles_down, long across_log2, SEGMENTS) {
    const segment seg = THIS_SEGMENT;
    const int across = 1 << across_log2, deep = GROUP >> across_log2;
    const long matrix = seg.row / tiles_down, top = (seg.row - matrix * tiles_down) * tile_height;
    const long column = seg.begin + (seg.member & (across - 1)) * LANES;
    const long step = deep * row_length, end = min((top + tile_height) * row_length, elements);
    const int width = (int)clamp(seg.end - column, 0l, (long)VECTORS * LANES);
    __global const STORED(CODE) *codes = TENSOR(b) + matrix * matrix_step + column;
    const bool aligned = ON_CPU || ((size_t)codes | (size_t)row_length) % LANES == 0;
    const int whole = aligned ? width / LANES : 0;

    intv sums[VECTORS];
    for (int vector = 0; vector == 0 || vector * LANES < width; vector++)
        sums[vector % VECTORS] = 0;
    const long first = (top + (seg.member >> across_log2)) * row_length;
    long row = first;
    NOT_UNROLLED for (; whole && row + (ROWS_AT_ONCE - 1) * step + seg.end <= end;
                      row += ROWS_AT_ONCE * step) {
        NOT_UNROLLED for (int vector = 0; vector < min(whole, VECTORS); vector++)
            sums[vector % VECTORS] =
                with_rows(sums[vector % VECTORS], codes + row + vector * LANES, step);
    }
    /* What is left: the last rows of whole vectors, and all rows of the others. */
    NOT_UNROLLED for (int vector = 0; vector * LANES < width; vector++) {
        const int at = vector * LANES;
        NOT_UNROLLED for (long rest = vector < whole ? row : first; rest < end; rest += step) {
            const long count = min((long)(width - at), end - rest - column - at);
            sums[vector % VECTORS] += LOAD_CODES(CODE, codes + rest + at, count);
        }
    }

    __global int *partials = TENSOR(partials) + seg.row * row_length + seg.begin;
#if GROUP == 1
    for (int at = 0; at < width; at += LANES)
        write_int(partials + at, width - at, sums[at / LANES % VECTORS]);
#else
    __local int shared[SHARED_LANES * SHARED_PITCH];
    int lanes[LANES];
    VSTORE(sums[0], 0, lanes);
    UNROLLED for (int base = 0; base < LANES; base += SHARED_LANES) {
        if (base) barrier(CLK_LOCAL_MEM_FENCE);
        UNROLLED for (int lane = 0; lane < SHARED_LANES; lane++)
            shared[lane * SHARED_PITCH + seg.member] = lanes[base + lane];
        barrier(CLK_LOCAL_MEM_FENCE);
        for (int each = seg.member; each < across * SHARED_LANES; each += GROUP) {
            const int lane = each % SHARED_LANES, item = each / SHARED_LANES;
            int total = 0;
            for (int below = item; below < GROUP; below += across)
                total += shared[lane * SHARED_PITCH + below];
            const int at = item * LANES + base + lane;
            if (seg.begin + at < seg.end) partials[at] = total;
        }
    }
#endif
}
