/* The epilogue of a Hopper product. A lane holds two columns of two rows in every 16 x 8 fragment,
 * so LANES is 2. A warp finishes its sums as they lie, and passes the results through its exchange,
 * from which it stores whole lines. A warpgroup keeps the tile's column terms in shared memory.
 *
 * A multiprocessor stores only about 32 bytes a cycle, and its loads queue behind its stores. So if
 * it DEFERS, a warp keeps its last lines in registers, and stores them one by one during the next
 * tile's products. That pays only for results of 32 bits in rows that are not RAGGED.
 *
 * With PLANE_ROWS, a lane's two rows are the planes of one, so a warp has only eight of results. */
#pragma once
#include "matmul/nvidia/post_ops.h"
#include "matmul/nvidia/ring.h"

#define LINE_COLUMNS (LINE_SIZE / RESULT_SIZE)
#define LINE_CHUNKS (LINE_SIZE / 16)
#define LINES (TILE_COLUMNS / LINE_COLUMNS)

/* A lane's share of a line is pairs of results, from its upper and its lower row in turn. */
#define LINE_PAIRS (LINE_COLUMNS / 4)
#define KEPT_LINES 4 /* of 32-bit results, which take 64 registers */
#define FIRST_KEPT_LINE (DEFERS ? LINES - KEPT_LINES : LINES)

typedef struct {
    row_terms upper, lower;
} own_rows;

INLINE int own_pair(void) { return (int)((uint)get_local_id(0) % 128); }

/* Both are loaded ahead of the products, which hide the wait. */
INLINE own_rows load_own_rows(const product *job, tile at, int top) {
    const int row = top + own_row();
    prefetch_residual(job, at, top);
    const own_rows terms = {row_terms_at(job, at, row), row_terms_at(job, at, row + 8)};
    return terms;
}

INLINE column_terms load_own_columns(const product *job, tile at) {
    return column_terms_at(job, at, 2 * min(own_pair(), TILE_COLUMNS / 2 - 1));
}

INLINE void share_columns(__local column_terms *table, const column_terms *terms) {
    bar_sync_warpgroup();
    if (own_pair() < TILE_COLUMNS / 2) table[own_pair()] = *terms;
    bar_sync_warpgroup();
}

/* The whole warp agrees, so that its unrolled epilogue has no branch. */
INLINE bool suits_shortcut(__local const column_terms *table) {
#ifdef QUICK_SUMS
    int2 shifts = 0;
    UNROLLED for (int pair = 0; pair < TILE_COLUMNS / 2; pair += 32)
        shifts |= table[min(pair + lane_id(), TILE_COLUMNS / 2 - 1)].quick.shift;
    return !vote_any((shifts.x | shifts.y) < 0);
#else
    return false;
#endif
}

/* Where the warp's results go, in bytes. */
typedef struct {
    __global uchar *corner;
    long pitch;
    int rows, width;
    bool has_left_edge, has_right_edge; /* whose sectors no other tile stores whole */
} destination;

INLINE void store_in_chunks(const destination *to, int offset, uint exchange) {
    const int row = lane_id() / LINE_CHUNKS, within = lane_id() % LINE_CHUNKS * 16;
    __global uchar *place = to->corner + row * to->pitch + within + offset;
    UNROLLED for (int down = 0; down < 16 / PLANES; down += 32 / LINE_CHUNKS) {
        const uint4 chunk = *SHARED_AT(uint4, exchange + (row + down) * LINE_PITCH + within);
        if (row + down < to->rows && offset + within < to->width) {
            *(__global uint4 *)(place + down * to->pitch) = chunk;
        }
    }
}

INLINE uint4 load_unaligned_chunk(uint address) {
    __local const uint *words = SHARED_AT(uint, address & ~3u);
    const uint4 low = vload4(0, words);
    if (RESULT_SIZE == 4) return low;
    const uint shift = address % 4 * 8;
    return low >> shift | (uint4)(low.yzw, words[4]) << 1 << (31 - shift);
}

/* Each row's first sector, or its last, if that is not whole and lies in the exchange. One store
 * takes all of a sector's elements. */
INLINE void store_edges(const destination *to, int offset, uint exchange, bool last) {
    typedef __typeof__(((results)(0)).x) single;
    const int lanes = 32 / RESULT_SIZE, within = lane_id() % lanes * RESULT_SIZE;
    _Pragma("unroll 4") for (int row = lane_id() / lanes; row < 16; row += RESULT_SIZE) {
        __global uchar *start = to->corner + row * to->pitch;
        const int back = (int)((size_t)start % 32);
        const int sector = last ? (back + to->width) / 32 * 32 : 0, place = sector - back + within;
        const bool is_held = sector >= offset && sector < offset + LINE_SIZE;
        if (is_held && (last || back) && row < to->rows && place >= 0 && place < to->width)
            *(__global single *)(start + place) =
                *SHARED_AT(single, exchange + row * LINE_PITCH + place - offset);
    }
}

/* For RAGGED rows, which start anywhere. Sectors that are written in parts are slow, so each row
 * stops at its last whole one, and the rest is carried over ahead of the next line. */
INLINE void store_in_sectors(const destination *to, int offset, uint exchange) {
    const int within = lane_id() % LINE_CHUNKS * 16;
    UNROLLED for (int down = 0; down < 16 / PLANES; down += 32 / LINE_CHUNKS) {
        const int row = down + lane_id() / LINE_CHUNKS;
        __global uchar *start = to->corner + row * to->pitch;
        const int back = (int)((size_t)start % 32), sector = offset + within / 32 * 32 - back;
        const uint4 chunk = load_unaligned_chunk(exchange + row * LINE_PITCH + within - back);
        if (row < to->rows && sector >= 0 && sector + 32 <= to->width)
            *(__global uint4 *)(start + offset + within - back) = chunk;
    }
    if (to->has_left_edge && offset == 0) store_edges(to, 0, exchange, false);
    if (to->has_right_edge && offset + LINE_SIZE > to->width)
        store_edges(to, offset, exchange, true);
    const uint carried = exchange + lane_id() / 2 * LINE_PITCH + lane_id() % 2 * 16 - 32;
    bar_warp_sync();
    *SHARED_AT(uint4, carried) = *SHARED_AT(uint4, carried + LINE_SIZE);
}

INLINE void store_line(const destination *to, int line, uint exchange) {
    bar_warp_sync();
    if (RAGGED) {
        store_in_sectors(to, line * LINE_SIZE, exchange);
    } else {
        store_in_chunks(to, line * LINE_SIZE, exchange);
    }
    bar_warp_sync();
}

/* In one store, whatever the type. */
INLINE void stash_pair(uint exchange, int nth, results pair) {
    const uint address = exchange + (own_row() + nth % 2 * 8) * LINE_PITCH +
                         (lane_id() % 4 * 2 + nth / 2 * 8) * RESULT_SIZE;
    const union {
        results pair;
        ushort two;
        uint four;
        int2 eight;
    } bits = {pair};
    if (RESULT_SIZE == 1) st_shared_b16(address, bits.two);
    if (RESULT_SIZE == 2) st_shared_b32(address, bits.four);
    if (RESULT_SIZE == 4) st_shared_v2(address, bits.eight.x, bits.eight.y);
}

/* Pairs of 64 bits fill whole sectors as they lie, and need no exchange. */
INLINE void store_pair(const destination *to, int first_column, results pair) {
    const int row = own_row(), place = (first_column + lane_id() % 4 * 2) * RESULT_SIZE;
    typedef __typeof__(((results)(0)).x) single;
    __global single *first = (__global single *)(to->corner + row * to->pitch + place);
    if (row >= to->rows || place >= to->width) return;
    if (RAGGED) {
        first[0] = pair.x;
        if (place + RESULT_SIZE < to->width) first[1] = pair.y;
    } else {
        *(__global results *)first = pair;
    }
}

/* The lines from `next` up to `end` are still to be stored. */
typedef struct {
    destination to;
    int next, end;
    results pairs[KEPT_LINES][LINE_PAIRS];
} kept_lines;

INLINE void stash_kept(const kept_lines *kept, int line, uint exchange) {
    UNROLLED for (int nth = 0; nth < LINE_PAIRS; nth++)
        stash_pair(exchange, nth, kept->pairs[line - FIRST_KEPT_LINE][nth]);
}

/* Only constant indices keep the lines in registers, so each is tested for. */
INLINE void store_next_kept(kept_lines *kept, uint exchange) {
    const uint mask = opaque_bit(kept->next);
    UNROLLED for (int line = FIRST_KEPT_LINE; line < LINES; line++) {
        if (mask >> line & 1) stash_kept(kept, line, exchange);
    }
    store_line(&kept->to, kept->next++, exchange);
}

/* Stores the results, but leaves some of them in `kept` if it DEFERS and `has_another` tile. */
INLINE void finish_rows(const product *job, tile at, int top, const int sums[SUMS],
                        const own_rows *terms, __local const column_terms *table, uint exchange,
                        kept_lines *kept, bool has_another, bool by_shortcut) {
    const int columns = min(job->columns - at.column, TILE_COLUMNS);
    const destination to = {
        (__global uchar *)(job->stage.result + result_index(job, at, top, 0)),
        (long)job->columns * RESULT_SIZE,
        min(RESULT_ROWS(job) - RESULT_ROW(at.row + top), PLANES > 1 ? 8 : INT_MAX),
        columns * RESULT_SIZE,
        !OVERLAP || at.column == 0,
        !OVERLAP || at.column + columns == job->columns};
    const int lines = divide_up(columns, LINE_COLUMNS);
    table += lane_id() % 4;
    column_terms upcoming = table[0];
    UNROLLED for (int line = 0; line < LINES; line++) {
        const bool is_kept = line >= FIRST_KEPT_LINE;
        if (!is_kept && line >= lines) continue;
        UNROLLED for (int nth = 0; nth < LINE_PAIRS; nth += 2) {
            const int first = line * LINE_COLUMNS + 4 * nth;
            const int count = max(columns - first - lane_id() % 4 * 2, 1);
            const column_terms pair = upcoming;
            upcoming = table[(first + 8) % TILE_COLUMNS / 2];
            UNROLLED for (int lower = 0; lower < 2 / PLANES; lower++) {
                const int *held = sums + first / 2 + 2 * lower;
#ifdef PLANE_ROWS
                const results finished =
                    results_of_planes(&job->stage, &terms->upper, &pair, (int2)(held[0], held[1]),
                                      (int2)(held[2], held[3]), count, by_shortcut);
#else
                const results finished =
                    results_of(&job->stage, lower ? &terms->lower : &terms->upper, &pair,
                               (int2)(held[0], held[1]), count);
#endif
                if (RESULT_SIZE == 8) {
                    store_pair(&to, first, finished);
                } else if (is_kept) {
                    kept->pairs[line - FIRST_KEPT_LINE][nth + lower] = finished;
                } else {
                    stash_pair(exchange, nth + lower, finished);
                }
            }
        }
        if (RESULT_SIZE == 8) continue;
        if (is_kept && (has_another || line >= lines)) continue;
        if (is_kept) stash_kept(kept, line, exchange);
        post_ops_in_line(job, at, top, line, exchange);
        store_line(&to, line, exchange);
    }
    if (RAGGED && RESULT_SIZE < 8 && to.has_right_edge)
        store_line(&to, lines, exchange); /* what was carried over */
    if (!has_another) return;
    kept->to = to;
    kept->next = FIRST_KEPT_LINE;
    kept->end = lines;
}
