/* AVX2 or AVX-512 on PoCL, in vectors of WORDS words. It is exact, in three instructions where
 * widening to 16 bits takes four.
 *
 * vpmaddubsw adds pairs of unsigned-by-signed products and saturates at 16 bits. With both operands
 * made signed, it is given |a|, which is 128 at most, so that no pair can saturate. The signs go
 * back in as follows, where s is the sign of a0:
 *
 *     a0 b0 + a1 b1 = s (|a0| b0 + |a1| b1)           if a0 and a1 have the same sign
 *                   = s (|a0| b0 + |a1| ~b1) - a1     if not, since ~b1 = -b1 - 1
 *
 * The vpmaddwd that widens the pairs applies s for nothing. The sum of those a1 belongs to the row.
 * A word of a has two pairs, so it needs one of four forms of b's words. For many rows, all four
 * are written out and each row picks by address; for few, each row makes its own. */
#include "arch/x86/avx2.h"
#include "matmul/cpu_panel.h"

#define MR 4
#define QUADS 16 /* in a slice, which is never deeper */
#define VECTORS (PANEL / WORDS)
#define FORM_SIZE 256 /* bytes in VECTORS vectors */
#define ROWS_WORTH_ALL_FORMS 20

typedef JOIN(int, WORDS) vector;

typedef struct {
    int magnitudes[QUADS], signs[QUADS];
    uint forms[QUADS]; /* as byte offsets among all quads', or if they are not written out as masks
                        */
} packed_row;

typedef struct {
    vector forms[QUADS][4][VECTORS];
    int8 corrections[TILE_ROWS];
    packed_row of[TILE_ROWS];
    row_codes codes;
    bool has_forms;
} workspace;

/* What turns b's words into each form, and unsigned b into signed. */
#define FORM_MASK(complemented) ((complemented) ^ (IS_SIGNED(B) ? 0u : 0x80808080u))
__constant uint FORM_MASKS[4] = {FORM_MASK(0u), FORM_MASK(0x0000ff00u), FORM_MASK(0xff000000u),
                                 FORM_MASK(0xff00ff00u)};

INLINE vector broadcast(const int *word) {
    vector words;
    VBROADCASTSS(words, *word);
    return words;
}

INLINE int8 pack_words(packed_row *packed, int which, int8 words, bool has_forms) {
    const short16 pairs = as_short16(words);
    const short16 differ = (pairs << 8 ^ pairs) >> 15;
    const char32 codes = __builtin_astype(words, char32);
    const uint8 flags = as_uint8(differ);
    vstore8(__builtin_astype(codes < (char)0 ? -codes : codes, int8), which, packed->magnitudes);
    vstore8(as_int8(pairs << 8 >> 15 | (short)1), which, packed->signs);
    const uint8 quads = ((uint8)(0, 1, 2, 3, 4, 5, 6, 7) + 8 * which) * 4 * FORM_SIZE;
    const uint8 offsets = (flags & FORM_SIZE) | (flags >> 16 & 2 * FORM_SIZE) | quads;
    vstore8(has_forms ? offsets : FORM_MASK(flags & 0xff00ff00u), which, packed->forms);
    const int8 correction = vpmaddwd(pairs >> 8, differ);
    if (IS_SIGNED(B)) return correction;
    return correction + vpmaddwd(vpmaddubsw((char32)(-128), codes), (short16)(1));
}

INLINE void pack_rows(workspace *packed, int rows, int depth, bool first) {
    const bool has_forms = packed->has_forms = rows >= ROWS_WORTH_ALL_FORMS;
    const int flip = IS_SIGNED(A) ? 0 : as_int(0x80808080u);
    for (int row = 0; row < rows; row++) {
        const int8 *words = (const int8 *)codes_of(&packed->codes, row);
        const int8 added = pack_words(&packed->of[row], 0, words[0] ^ flip, has_forms) +
                           pack_words(&packed->of[row], 1, words[1] ^ flip, has_forms);
        const int8 before = first ? (int8)(0) : packed->corrections[row];
        packed->corrections[row] = as_int8(as_uint8(before) + as_uint8(added));
    }
}

INLINE void correct_sums(row_sums *sums, const workspace *packed, int top, int end) {
    for (int row = top; row < end; row++, sums++) {
        const uint8 all = as_uint8(packed->corrections[row]);
        const uint4 halves = all.lo + all.hi;
        const uint correction = halves.x + halves.y + halves.z + halves.w;
        UNROLLED for (int i = 0; i < PANEL / 16; i++)
            sums->of[i] = as_int16(as_uint16(sums->of[i]) + correction);
    }
}

INLINE void prefetch_quad(const panel_slice *slice, long quad) {
    UNROLLED for (int line = 0; line < 4; line++)
        PREFETCH_TO_L2(slice->upcoming + quad * PANEL + 16 * line);
}

/* Whether `forms` holds all four forms of the weights is known wherever this is inlined. */
INLINE void multiply_row(vector *sums, const packed_row *row, const panel_slice *slice,
                         const vector *forms, bool has_forms, prefetching share) {
    __global const int *weights = slice->weights;
    vector held[VECTORS];
    UNROLLED for (int i = 0; i < VECTORS; i++)
        held[i] = slice->first ? (vector)(0) : sums[i];
    _Pragma("unroll 4") for (long quad = 0; quad < QUADS; quad++) {
        const vector magnitudes = broadcast(&row->magnitudes[quad]);
        const vector signs = broadcast(&row->signs[quad]);
        if (has_forms) {
            const vector *form = (const vector *)((const uchar *)forms + row->forms[quad]);
            KEEP_IN_REGISTER(form);
            UNROLLED for (int i = 0; i < VECTORS; i++) {
                VPMADDUBSW_VPMADDWD(held[i], magnitudes, signs, "m", form[i])
            }
        } else {
            prefetch_step(&share);
            const vector mask = broadcast((const int *)&row->forms[quad]);
            UNROLLED for (int i = 0; i < VECTORS; i++) {
                VPMADDUBSW_VPMADDWD(held[i], magnitudes, signs, "v",
                                    JOIN(vload, WORDS)(quad * VECTORS + i, weights) ^ mask)
            }
        }
    }
    UNROLLED for (int i = 0; i < VECTORS; i++)
        sums[i] = held[i];
}

INLINE void pack_panel(workspace *packed, const panel_slice *slice) {
    if (!packed->has_forms) return;
    NOT_UNROLLED for (int quad = 0; quad < QUADS; quad++) {
        UNROLLED for (int i = 0; i < VECTORS; i++) {
            const vector words = JOIN(vload, WORDS)(quad * VECTORS + i, slice->weights);
            UNROLLED for (int form = 0; form < 4; form++) {
                packed->forms[quad][form][i] = words ^ as_int(FORM_MASKS[form]);
            }
        }
    }
}

HOLDS_ASSEMBLY void multiply_rows(row_sums *sums, const workspace *packed, const panel_slice *slice,
                                  int top, int end) {
    const vector *forms = packed->forms[0][0];
    const int step = divide_up(4 * PANEL, slice->rows);
    for (int row = top; row < end; row++) {
        const prefetching share = {(__global const uchar *)slice->upcoming + row * step * QUADS,
                                   step};
        vector *own = (vector *)(sums + row - top);
        if (packed->has_forms) {
            if (row < QUADS) prefetch_quad(slice, row); /* a burst would stall */
            multiply_row(own, &packed->of[row], slice, forms, true, share);
        } else {
            multiply_row(own, &packed->of[row], slice, forms, false, share);
        }
    }
}

#include "matmul/cpu_blocks.h"
