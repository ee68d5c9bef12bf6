/* A consumer's way from a ring slot's fields to wgmma's first operand.
 *
 * wgmma gives a lane two of the operand's 64 lines, 8 apart. Which columns those are is free, since
 * the lane fetches its own weights. They are neighbours here, so that results can be stored in
 * pairs, and half of the lanes take the odd one first, so that the fetches meet in no bank. */
#pragma once
#include "arch/nvidia/ampere.h"
#include "grouped/wgmma/decoders.h"

INLINE bool is_second_consumer(void) { return warp_id() >= 8; }
INLINE bool takes_odd_first(void) { return lane_id() >= 16; }

/* Within the tile. */
INLINE int first_column(void) {
    return (warp_id() - 4) % (TILE_COLUMNS / 16) * 16 + lane_id() / 4 * 2 + takes_odd_first();
}

/* Those of this lane's first column, within a ring slot. */
typedef struct {
    uint weights, scale, zero_point;
} lane_offsets;

/* For ldmatrix, a lane names one of its warp's 16 columns. Lanes 0 to 7 name the quads' first
 * columns and the next eight their second. The other lanes do the same for the next stretch. */
INLINE int named_column(void) {
    return first_column() / 16 * 16 + lane_id() % 8 * 2 + (lane_id() / 4 + lane_id() / 8) % 2;
}

INLINE lane_offsets own_offsets(void) {
    const uint byte = X_IS_CODES ? named_column() * WEIGHT_LINE + lane_id() / 16 * 16
                                 : first_column() * WEIGHT_LINE + lane_id() % 4 * 2;
    const lane_offsets offsets = {SLOT_WEIGHTS + swizzled(byte, WEIGHT_LINE),
                                  SLOT_TERMS + first_column() * 4,
                                  SLOT_TERMS + SCALES_SIZE + first_column()};
    return offsets;
}

/* Of both columns. */
typedef struct {
    float2 scales;
    uint2 words;
} group_terms;

INLINE group_terms load_group_terms(uint ring_slot, lane_offsets own, int group) {
    const uint start = ring_slot + group * TERMS_SIZE;
    const uint2 scales =
        (uint2)(ld_shared_u32(start + own.scale), ld_shared_u32(start + (own.scale ^ 4)));
    const int first = ZERO_POINTS ? ld_shared_s8(start + own.zero_point) : 0,
              second = ZERO_POINTS ? ld_shared_s8(start + (own.zero_point ^ 1)) : 0;
    group_terms terms = {as_float2(scales), (uint2)(DECODER_TERM(first), DECODER_TERM(second))};
#if FOLDS_SCALES
    terms.words = scales;
    terms.scales = 1.0f;
#elif ZERO_POINT_PRODUCT
    terms.scales *= (float2)(is_negated(terms.words.x) ? -1.0f : 1.0f,
                             is_negated(terms.words.y) ? -1.0f : 1.0f);
#endif
    return terms;
}

/* For each half of a chunk, the bytes that hold this lane's fields, in the order of an operand's
 * registers. Codes need only two of them. */
typedef struct {
    uint4 halves[2];
} chunk_fields;

/* Stretches of 16 bytes are loaded two at a time for codes. */
#define LOADED_CHUNKS (X_IS_CODES && FIELD_BITS == 4 ? 2 : 1)

/* From `chunk` on. */
INLINE void load_chunks(chunk_fields fields[LOADED_CHUNKS], uint own, int chunk) {
    const uint byte = chunk * CHUNK * FIELD_BITS / 8;
    const uint box = byte / WEIGHT_LINE * WEIGHT_BOX_SIZE;
#if X_IS_CODES
    const uint4 four = ldmatrix_x4(box + (own ^ byte % WEIGHT_LINE));
    UNROLLED for (int i = 0; i < 2 * LOADED_CHUNKS; i++)
        fields[i / 2].halves[i % 2] = i < LOADED_CHUNKS ? four.xyxy : four.zwzw;
#else
    UNROLLED for (int i = 0; i < FIELD_BITS / 4; i++) {
        const uint stretch = byte % WEIGHT_LINE + 16 * i;
        const uint first = box + (own ^ stretch),
                   second = box + (own ^ swizzled(WEIGHT_LINE + stretch, WEIGHT_LINE));
        fields->halves[i] = (uint4)(ld_shared_u16(first), ld_shared_u16(second),
                                    ld_shared_u16(first + 8), ld_shared_u16(second + 8));
    }
    if (FIELD_BITS == 4) fields->halves[1] = fields->halves[0];
#endif
}

INLINE uint2 decode_columns(uint2 bytes, bool upper, uint2 words) {
    return (uint2)(DECODE_OPERAND(bytes.x, upper, words.x),
                   DECODE_OPERAND(bytes.y, upper, words.y));
}

/* The words for a ring slot's nth product. */
INLINE uint2 words_of_product(uint2 words, int nth) {
#if FOLDS_SCALES
    const int block = nth * 16 / BLOCK_SIZE % 4;
    words = (uint2)(scale_pair(words.x, block), scale_pair(words.y, block));
#endif
    return words;
}

/* A chunk is one product of codes, or two of 16-bit floats. */
INLINE uint4 operand_of(const chunk_fields *fields, int product, uint2 words) {
    if (X_IS_CODES) {
        return (uint4)(decode_columns(fields->halves[0].lo, false, words),
                       decode_columns(fields->halves[1].lo, true, words));
    }
    return (uint4)(decode_columns(fields->halves[product].lo, product, words),
                   decode_columns(fields->halves[product].hi, product, words));
}
