/* Add, subtract and multiply on a GPU, for rows of whole words that broadcast over two more axes.
 */
#include "arch/nvidia/dependent_launch.h"
#include "common/divisor.h"
#include "epilogue/binary.h"
#include "nn/codes.h"

#define AT_ONCE 4 /* words of each operand that an item has under way */

INLINE intv codes_in(uint word, int sign_bit) {
    return convert_int4(as_uchar4(word ^ sign_bit * 0x01010101u)) - sign_bit;
}

/* `steps` are a's along the outer and the middle axis, and then b's. All sizes count words. */
KERNEL run(CODES(a), INPUT(uchar, b), OUTPUT(uchar, result), int4 steps, int4 row, int4 middle,
           int count, BINARY_RULE) {
    const binary_rule rule = THIS_BINARY_RULE;
    const int first = (int)(get_group_id(0) * GROUP + get_local_id(0));
    const int apart = (int)get_num_groups(0) * GROUP;
    griddepcontrol_wait_and_launch();

    uint left[AT_ONCE], right[AT_ONCE];
    UNROLLED for (int i = 0; i < AT_ONCE; i++) {
        int outer = min(first + i * apart, count - 1);
        const int word = take_remainder(&outer, row), place = take_remainder(&outer, middle);
        left[i] = ((__global const uint *)TENSOR(a))[outer * steps.x + place * steps.y + word];
        right[i] = ((__global const uint *)TENSOR(b))[outer * steps.z + place * steps.w + word];
    }
    UNROLLED for (int i = 0; i < AT_ONCE; i++) {
        if (first + i * apart >= count) return;
        const intv codes =
            combined(&rule, codes_in(left[i], a_sign_bit), codes_in(right[i], a_sign_bit));
        ((__global uchar4 *)TENSOR(result))[first + i * apart] = convert_uchar4(codes & 255);
    }
}
