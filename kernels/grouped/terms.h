/* Tensor cores cannot multiply float32 inputs, so each row becomes two rows of bfloat16 terms. With
 * X_TERMS of 2, rows 2r and 2r + 1 of a product's x are the terms of row r. The kernel joins their
 * totals, and finishes them as row 2r.
 *
 * A value is its joined terms to within 2**-16 of itself. The gain keeps that true down to the
 * least normal float32. An infinity or NaN is its high term. */
#pragma once

#ifndef X_TERMS
#define X_TERMS 1
#endif

#define LOW_TERM_GAIN 256.0f
#define JOIN_TERMS(high, low) ((high) + (low) * (1.0f / LOW_TERM_GAIN))
