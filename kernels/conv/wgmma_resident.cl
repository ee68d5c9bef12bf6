/* Dense convolution on Hopper, for layers whose filters stay in shared memory. A product would
 * fetch them again for each tile, and each pixel again for each tap, and L2 would be its limit.
 *
 * A work-group holds some blocks of 64 filters. Each of its warpgroups works alone: it copies a run
 * of places from the image, and multiplies it by all the blocks, 64 places at a time. Places count
 * through the images with their borders, so a tap is the same run, further on. Those that are no
 * pixel of the result are computed too, and dropped. Only filters of one tap have a stride.
 *
 * Filters are held in such an order that a lane ends with 16 neighbours, which it stores as they
 * are. x has CHUNKS of 16 channels. With one, an instruction takes two taps side by side. */
#define TILE_COLUMNS 64
#define PIXELS 2
#include "arch/nvidia/ampere.h"
#include "arch/nvidia/dependent_launch.h"
#include "arch/nvidia/hopper.h"
#include "common/divisor.h"
#include "conv/held_filters.h"
#include "conv/image.h"

#define WARPGROUPS (GROUP / 128)
#define CHANNELS (16 * CHUNKS)
#define DEPTH (TAPS_DOWN * TAPS_ACROSS * CHANNELS)
#define HAS_GAPS (TAPS_DOWN * TAPS_ACROSS > 1)

/* Both operands lie in slabs of some bytes of k, swizzled. */
#define FILTER_SLAB (64 * 128)
#define BLOCK_SIZE ((DEPTH + 127) / 128 * FILTER_SLAB)

typedef struct {
    uint4 bias;
    float4 scale;
} word_terms;

typedef struct {
    __global const uchar *x;
    geometry shape;
    int4 pitch, lines; /* divisors: the places in a line, and the lines in an image */
    int places, images;
    int length, slab_size; /* of a run, with what its last taps reach */
    uint padding;
} source;

typedef struct {
    uint filters, terms; /* in shared memory */
    int first, blocks;   /* the first filter, and the count of blocks */
    int row_size;        /* of the result */
} resident;

INLINE int own_item(void) { return (int)((uint)get_local_id(0) % 128); }
INLINE int own_row(void) { return own_item() / 32 * 16 + lane_id() / 4; }

INLINE uint swizzled(uint address, int width) {
    return address ^ (address >> 3 & (uint)(width - 16));
}

/* Filters beyond the last repeat it. */
INLINE void request_filters(const resident *held, __global const uchar *w, int w_pitch) {
    const uint chunks = DEPTH / 16;
    NOT_UNROLLED for (uint i = (uint)get_local_id(0); i < held->blocks * 64 * chunks; i += GROUP) {
        const uint line = i / chunks, chunk = i % chunks, block = line / 64, column = line % 64;
        const int filter =
            held->first + 64 * block + column / 2 % 4 * 16 + column / 8 * 2 + column % 2;
        const uint to = held->filters + block * BLOCK_SIZE + chunk / 8 * FILTER_SLAB +
                        column * 128 + chunk % 8 * 16;
        cp_async_16(swizzled(to, 128),
                    STEPPED(w + 16 * chunk, min(filter, held->row_size - 1), w_pitch), true);
    }
}

/* In a block, the four lanes' first words come first. */
INLINE void share_terms(const resident *held, const epilogue *stage) {
    NOT_UNROLLED for (int i = (int)get_local_id(0); i < 16 * held->blocks; i += GROUP) {
        const int wanted = held->first + i / 16 * 64 + i % 4 * 16 + i / 4 % 4 * LANES;
        const int filter = min(wanted, held->row_size - LANES);
        const column_terms columns = load_column_terms(stage, 0, filter, filter, LANES);
        const word_terms terms = {columns.bias, columns.scale.as_float32};
        SHARED_AT(word_terms, held->terms)[i] = terms;
    }
}

/* Gives the row and the column, and leaves the image in the place's stead. */
INLINE int2 take_position(int *place, const source *from) {
    const int column = take_remainder(place, from->pitch);
    return (int2)(take_remainder(place, from->lines), column);
}

/* These two give -1 where there is none. */
INLINE int pixel_of_x(const source *from, int place) {
    if (!GATHERS) return min(place, from->places - 1);
    const geometry *shape = &from->shape;
    const int2 at = take_position(&place, from) * shape->stride - shape->before;
    const bool exists = is_within(at, shape->size) && place < from->images;
    return exists ? (place * shape->size.x + at.x) * shape->size.y + at.y : -1;
}

INLINE int pixel_of_result(const source *from, int place) {
    if (!HAS_GAPS) return place < from->places ? place : -1;
    const int2 at = take_position(&place, from), size = from->shape.outputs;
    return is_within(at, size) && place < from->images ? (place * size.x + at.x) * size.y + at.y
                                                       : -1;
}

INLINE void request_run(uint buffer, const source *from, int first) {
    const uint slab_chunks = SLAB / 16;
    _Pragma("unroll 4") for (uint i = own_item(); i < from->length * CHUNKS; i += 128) {
        const uint place = i / CHUNKS, chunk = i % CHUNKS;
        const uint to = swizzled(buffer + chunk / slab_chunks * from->slab_size + place * SLAB +
                                     chunk % slab_chunks * 16,
                                 SLAB);
        const int pixel = pixel_of_x(from, first + place);
        if (GATHERS && pixel < 0) {
            st_shared_v4(to, (uint4)(from->padding));
        } else {
            cp_async_16(to, STEPPED(from->x + 16 * chunk, pixel, CHANNELS), true);
        }
    }
}

/* Without gaps the products are too short to hide a wait for memory. */
INLINE void prefetch_residual(const epilogue *stage, const resident *held, const source *from,
                              int first) {
#if defined(RESIDUAL) && !HAS_GAPS
    const int end = min(first + from->length, from->places);
    NOT_UNROLLED for (int pixel = first + own_item() / 4; pixel < end; pixel += 32) {
        __global const uchar *row =
            STEPPED(stage->post.residual + held->first, pixel, held->row_size);
        NOT_UNROLLED for (int block = own_item() % 4; block < held->blocks; block += 4)
            prefetch_global_l2(row + 64 * block);
    }
#endif
}

INLINE void start_products(int sums[SUMS], const source *from, uint tile, uint block) {
    const int2 apart = from->shape.dilation * (int2)(from->pitch.x, 1) * (SLAB / 16);
    const ulong a =
        narrow_matrix_descriptor(tile, SLAB, CHUNKS == 1 ? 16 * apart.y : from->slab_size);
    const ulong b = matrix_descriptor(block, 16);
    wgmma_fence();
    UNROLLED for (int k = 0; k < DEPTH; k += 32) {
        const int tap = k / CHANNELS, channel = k % CHANNELS;
        const uint on = tap / TAPS_ACROSS * apart.x + tap % TAPS_ACROSS * apart.y +
                        channel / SLAB * (from->slab_size / 16) + channel % SLAB / 16;
        wgmma(sums, moved_descriptor(a, on),
              moved_descriptor(b, (k / 128 * FILTER_SLAB + k % 128) / 16), k > 0);
    }
    wgmma_commit();
}

INLINE uint finished_word(const epilogue *stage, const word_terms *terms, int4 raw, uint residual) {
    const float4 floats = convert_float4(as_int4(as_uint4(raw) + terms->bias)) * terms->scale;
    uint word;
    if (FUSES_WORDS) {
        const int3 codes = stage->codes.xyz;
        const float4 within =
            clamp_floats(floats, (float)(codes.y - codes.x), (float)(codes.z - codes.x));
        word =
            fused_word(&stage->post.rule,
                       (within + ROUNDING_ADDEND) - (ROUNDING_ADDEND - (float)codes.x), residual);
    } else {
        word = with_residual_word(stage, word_of_floats(stage, floats), residual);
    }
#ifdef LOOKUP
    word = held_form(through_table(&stage->post, AS(STORED(RESULT))(word)));
#endif
    return word;
}

/* A lane has two rows. Each `index` is of its first result in the first block. */
INLINE void compute_tile(const epilogue *stage, const resident *held, const source *from, uint tile,
                         int first) {
    const int own_filter = held->first + lane_id() % 4 * 16;
    long index[2];
    int filters_left[2];
    UNROLLED for (int row = 0; row < 2; row++) {
        const int pixel = pixel_of_result(from, first + own_row() + 8 * row);
        index[row] = (long)pixel * held->row_size + own_filter;
        filters_left[row] = pixel < 0 ? 0 : held->row_size - own_filter;
    }
    NOT_UNROLLED for (int block = 0; block < held->blocks; block++) {
        uint residual[2][4] = {{0}}, words[2][4];
#ifdef RESIDUAL
        UNROLLED for (int row = 0; row < 2; row++) {
            const ulong at = (ulong)(stage->post.residual + index[row] + 64 * block);
            vstore4(ld_global_if(at, 64 * block < filters_left[row], 16), 0, residual[row]);
        }
#endif
        int sums[SUMS];
        start_products(sums, from, tile, held->filters + block * BLOCK_SIZE);
        WGMMA_WAIT(0);
        wgmma_settle(sums);
        UNROLLED for (int word = 0; word < 4; word++) {
            const word_terms terms =
                SHARED_AT(word_terms, held->terms)[16 * block + 4 * word + lane_id() % 4];
            UNROLLED for (int row = 0; row < 2; row++) {
                const int *own = sums + 8 * word + 2 * row;
                words[row][word] = finished_word(
                    stage, &terms, (int4)(own[0], own[1], own[4], own[5]), residual[row][word]);
            }
        }
        UNROLLED for (int row = 0; row < 2; row++) {
            if (64 * block < filters_left[row])
                *(__global uint4 *)(stage->result + index[row] + 64 * block) =
                    vload4(0, words[row]);
        }
    }
}

/* `sizes` is the count of places, of images and of filters, and the length of w's columns. `runs`
 * is their tiles and their length, and the sizes of a slab and of a buffer. `shares` is the count
 * of work-groups that have different filters, and the blocks of each. A warpgroup has two buffers,
 * and fills one while it multiplies the other. */
KERNEL run(INPUT(uchar, x), INPUT(uchar, w), IMAGE, int4 pitch, int4 lines, int4 sizes, int4 runs,
           int2 shares, EPILOGUE) {
    KEEP_GROUPS_RESIDENT(1);
    uint shared;
    DECLARE_LARGE_SHARED(shared, SHARED_SIZE + 1024);
    shared = (shared + 1023) & ~1023u;
    const epilogue stage = THIS_EPILOGUE;
    const int warpgroup = shfl_idx(warp_id() / 4, 0), group = (int)get_group_id(0);
    const int first_filter = group % shares.x * shares.y * 64,
              teams = (int)get_num_groups(0) / shares.x;
    const uint buffers = shared + shares.y * BLOCK_SIZE;
    const resident held = {shared, buffers + 2 * WARPGROUPS * runs.w, first_filter,
                           min(shares.y, (sizes.z - first_filter + 63) / 64), sizes.z};
    source from = {TENSOR(x), THIS_IMAGE, pitch, lines, sizes.x, sizes.y, runs.y, runs.z};
    const int run_places = 64 * runs.x, step = WARPGROUPS * teams * run_places;
    int first = (warpgroup * teams + group / shares.x) * run_places;
    uint buffer = buffers + 2 * warpgroup * runs.w, other = buffer + runs.w;
    griddepcontrol_wait_and_launch();

    from.padding = repeated(VALUE_AT(STORED(A))(stage.a_zero_point, 0));
    request_filters(&held, TENSOR(w), sizes.w);
    if (first < from.places) request_run(buffer, &from, first);
    prefetch_residual(&stage, &held, &from, first);
    share_terms(&held, &stage);
    cp_async_wait_all();
    fence_proxy_async();
    barrier(CLK_LOCAL_MEM_FENCE);
    NOT_UNROLLED while (first < from.places) {
        if (first + step < from.places) request_run(other, &from, first + step);
        prefetch_residual(&stage, &held, &from, first + step);
        NOT_UNROLLED for (int top = 0; top < run_places && first + top < from.places; top += 64)
            compute_tile(&stage, &held, &from, buffer + top * SLAB, first + top);
        const uint used = buffer;
        buffer = other, other = used, first += step;
        cp_async_wait_all();
        fence_proxy_async();
        bar_sync_warpgroup();
    }
}
