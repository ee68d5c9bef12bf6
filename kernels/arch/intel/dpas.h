/* cl_intel_subgroup_matrix_multiply_accumulate: a sub-group adds the product of 8 x 32 codes of
 * type A and 32 x SUB_GROUP codes of type B to 8 x SUB_GROUP sums. SUB_GROUP is the device's
 * smallest size, 8 or 16.
 *
 * Lane j passes column j of b and of the sums. Component i of its `a` is its share of row i: the
 * 32 / SUB_GROUP codes from k = j * 32 / SUB_GROUP on. Every item of the group must make every
 * call. A kernel is a DPAS_KERNEL, starts with DECLARE_DPAS(unit), and passes `unit` to each call.
 */
#pragma once
#include "common/emulation.h"

#if SUB_GROUP == 8
#define SIGNED_SHARE int
#else
#define SIGNED_SHARE short
#endif
#define UNSIGNED_SHARE JOIN(u, SIGNED_SHARE)
#define AS_EIGHT(type) JOIN(as_, JOIN(type, 8))

typedef UNSIGNED_SHARE row_share;
typedef JOIN(UNSIGNED_SHARE, 8) row_shares;

/* Where emulated lanes put their shares together into rows. */
typedef __local row_share *dpas_unit;

#ifdef EMULATE
#define DPAS_KERNEL KERNEL
#define DECLARE_DPAS(unit) __local row_share unit[8 * GROUP] __attribute__((aligned(4)))

INLINE int dpas_sub_group(void) { return (int)get_local_id(0) / SUB_GROUP; }
INLINE int dpas_lane(void) { return (int)get_local_id(0) % SUB_GROUP; }

INLINE int4 codes_in(uchar4 bytes, bool is_signed) {
    return is_signed ? convert_int4(as_char4(bytes)) : convert_int4(bytes);
}

INLINE int8 emulated_mad(dpas_unit unit, row_shares a, bool a_signed, uint8 b, bool b_signed,
                         int8 sums) {
    row_share shares[8];
    uint column[8], totals[8];
    vstore8(a, 0, shares);
    barrier(CLK_LOCAL_MEM_FENCE);
    for (int row = 0; row < 8; row++)
        unit[(dpas_sub_group() * 8 + row) * SUB_GROUP + dpas_lane()] = shares[row];
    barrier(CLK_LOCAL_MEM_FENCE);
    __local const uchar *rows = (__local const uchar *)unit + dpas_sub_group() * 8 * 32;
    vstore8(b, 0, column);
    vstore8(as_uint8(sums), 0, totals);
    NOT_UNROLLED for (int i = 0; i < 8 * 8; i++) {
        totals[i / 8] = wrapping_dot(codes_in(vload4(i, rows), a_signed),
                                     codes_in(as_uchar4(column[i % 8]), b_signed), totals[i / 8]);
    }
    return as_int8(vload8(0, totals));
}

#define DEFINE_MAD(signs, a_share, a_signed, b_word, b_signed) \
    INLINE int8 emulated_##signs(dpas_unit unit, JOIN(a_share, 8) a, b_word##8 b, int8 sums) { \
        return emulated_mad(unit, AS_EIGHT(UNSIGNED_SHARE)(a), a_signed, as_uint8(b), b_signed, \
                            sums); \
    }
DEFINE_MAD(i8_i8, SIGNED_SHARE, true, int, true);
DEFINE_MAD(i8_u8, SIGNED_SHARE, true, uint, false);
DEFINE_MAD(u8_i8, UNSIGNED_SHARE, false, int, true);
DEFINE_MAD(u8_u8, UNSIGNED_SHARE, false, uint, false);
#define MATRIX_MAD(signs, a, b, sums) emulated_##signs(unit, a, b, sums)
#else
#define DPAS_KERNEL __attribute__((intel_reqd_sub_group_size(SUB_GROUP))) KERNEL
#define DECLARE_DPAS(unit) const dpas_unit unit = 0
#define MATRIX_MAD(signs, a, b, sums) intel_sub_group_##signs##_matrix_mad_k32(a, b, sums)

INLINE int dpas_sub_group(void) { return (int)get_sub_group_id(); }
INLINE int dpas_lane(void) { return (int)get_sub_group_local_id(); }
#endif

INLINE int8 dpas(dpas_unit unit, row_shares a, uint8 b, int8 sums) {
#if IS_SIGNED(A) && IS_SIGNED(B)
    return MATRIX_MAD(i8_i8, AS_EIGHT(SIGNED_SHARE)(a), as_int8(b), sums);
#elif IS_SIGNED(A)
    return MATRIX_MAD(i8_u8, AS_EIGHT(SIGNED_SHARE)(a), b, sums);
#elif IS_SIGNED(B)
    return MATRIX_MAD(u8_i8, a, as_int8(b), sums);
#else
    return MATRIX_MAD(u8_u8, a, b, sums);
#endif
}
