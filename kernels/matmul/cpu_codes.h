/* Fetches a slice of each of a block's rows of a: from a matrix, or, if the geometry has taps, from
 * the image whose im2col rows they are (implicit GEMM). What lies beyond K meets zeros in b, so it
 * may be anything. int16 codes are split into their planes on the way, which become two rows. */
#pragma once
#include "conv/image.h"
#include "matmul/cpu_panel.h"

typedef struct {
    geometry shape;
    __global const uchar *end; /* of a */
    int2 padding;              /* four bytes of it, for each plane */
    long low_plane;            /* bytes from a fetched row to the next */
} source;

/* `copy_codes` and `fill_codes` may write up to 63 bytes too many. */
#ifdef PLANE_ROWS
INLINE int2 padding_word(parameter padding) {
    const ushort code = value_at_ushort(padding, 0);
    const uint2 planes = (uint2)(plane_of(code, 0, IS_SIGNED(A)), plane_of(code, 1, IS_SIGNED(A)));
    return as_int2(planes * 0x01010101u);
}

INLINE void copy_codes(uchar *to, __global const uchar *from, int count, const source *a) {
    typedef ushort __attribute__((ext_vector_type(32), aligned(2), may_alias)) whole_codes;
    typedef uchar __attribute__((ext_vector_type(32), aligned(1), may_alias)) plane_codes;
    __global const ushort *codes = (__global const ushort *)from;
    uchar *low = to + a->low_plane;
    if (__builtin_expect(a->end - from < 2 * (count + 31), 0)) {
        NOT_UNROLLED for (int i = 0; i < count; i++) {
            to[i] = plane_of(codes[i], 0, IS_SIGNED(A));
            low[i] = plane_of(codes[i], 1, IS_SIGNED(A));
        }
        return;
    }
    NOT_UNROLLED for (int i = 0; i < count; i += 32) {
        const whole_codes flipped =
            *(__global const whole_codes *)(codes + i) ^ PLANE_FLIPS(IS_SIGNED(A));
        *(plane_codes *)(to + i) = __builtin_convertvector(flipped >> (ushort)8, plane_codes);
        *(plane_codes *)(low + i) = __builtin_convertvector(flipped, plane_codes);
    }
}
#else
INLINE int2 padding_word(parameter padding) {
    return as_int(value_at_uchar(padding, 0) * 0x01010101u);
}

INLINE void copy_codes(uchar *to, __global const uchar *from, int count, const source *a) {
    if (__builtin_expect(a->end - from < count + 63, 0)) {
        NOT_UNROLLED for (int i = 0; i < count; i++)
            to[i] = from[i];
        return;
    }
    NOT_UNROLLED for (int i = 0; i < count; i += 64)
        ((loose_line *)(to + i))->words = ((__global const loose_line *)(from + i))->words;
}
#endif

INLINE void fill_codes(uchar *to, int count, const source *a) {
    NOT_UNROLLED for (int i = 0; i < count; i += 64) {
        ((loose_line *)(to + i))->words = a->padding.x;
        if (PLANES > 1) ((loose_line *)(to + a->low_plane + i))->words = a->padding.y;
    }
}

INLINE void fetch_rows(row_codes *codes, const product *job, const source *a, tile at, int rows,
                       int k, int depth) {
    const int count = min(job->a_depth - k, depth);
    __global const uchar *from = a_row(job, at, 0) + PLANES * k;
    /* The next slice, or after the last one the rows of the block that is likely next. */
    const long ahead =
        k + depth < job->a_depth ? PLANES * depth : (long)rows * job->a_depth - PLANES * k;
    for (int row = 0; row < rows; row += PLANES, from += PLANES * (long)job->a_depth) {
        UNROLLED for (int line = 0; line < PLANES; line++)
            PREFETCH_TO_L2(from + ahead + 64 * line);
        copy_codes((uchar *)codes_of(codes, row), from, count, a);
    }
}

typedef struct {
    __global const uchar *pixel;
    int2 corner;
} im2col_row;

INLINE void find_im2col_rows(im2col_row *im2col, const product *job, const geometry *shape, tile at,
                             int rows) {
    receptive_field own = receptive_field_of(shape, at.row / PLANES);
    for (int row = 0; row < rows; row += PLANES) {
        im2col[row].pixel =
            job->a + pixel_index(own.image, own.corner, shape->size) * job->a_depth * PLANES;
        im2col[row].corner = own.corner;
        own = field_after(shape, own);
    }
}

/* Codes [first, first + count) of a run of pixels that starts at `place`. */
INLINE void copy_at_border(uchar *to, __global const uchar *from, int2 place, int first, int count,
                           int channels, const source *a) {
    const bool row_exists = (uint)place.x < (uint)a->shape.size.x;
    const int begin = (int)clamp(-(long)place.y * channels - first, 0l, (long)count);
    const int end =
        (int)clamp(((long)a->shape.size.y - place.y) * channels - first, 0l, (long)count);
    fill_codes(to, count, a);
    if (!row_exists || begin >= end) return;
    copy_codes(to + begin, from + PLANES * begin, end - begin, a);
    fill_codes(to + end, count - end, a);
}

/* A run is a row of taps where those adjoin in the image, and otherwise one tap. */
INLINE void fetch_im2col_rows(row_codes *codes, const product *job, const source *a,
                              const im2col_row *im2col, int rows, int k, int depth) {
    const geometry *shape = &a->shape;
    const int channels = job->a_depth, taps = shape->dilation.y == 1 ? shape->taps.y : 1;
    const int run_size = taps * channels, end = min(job->depth - k, depth);
    for (int done = 0, count; done < end; done += count) {
        const int run = (k + done) / run_size, first = k + done - run * run_size;
        const int2 moved =
            (int2)(run * taps / shape->taps.y, run * taps % shape->taps.y) * shape->dilation;
        const long offset = (pixel_index(0, moved, shape->size) * channels + first) * PLANES;
        const int2 room = (int2)(shape->size.x, max(shape->size.y - taps + 1, 0));
        count = min(run_size - first, end - done);
        for (int row = 0; row < rows; row += PLANES) {
            uchar *to = (uchar *)codes_of(codes, row) + done;
            __global const uchar *from = im2col[row].pixel + offset;
            const int2 place = im2col[row].corner + moved;
            if (__builtin_expect(is_within(place, room), 1)) {
                PREFETCH_TO_L2(from + PLANES * count);
                copy_codes(to, from, count, a);
            } else {
                copy_at_border(to, from, place, first, count, channels, a);
            }
        }
    }
}
