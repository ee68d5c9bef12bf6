/* Short strings that live on the stack, and a hash for them. */
#ifndef CLQ_BASE_TEXT_H
#define CLQ_BASE_TEXT_H

#include <stddef.h>
#include <stdint.h>

#include "base/status.h"

/* Returned by value, so `clq_shape_text(a).text` can be a printf argument. */
typedef struct {
    char text[640];
} clq_text;

/* Cuts off what does not fit. */
void clq_text_append(clq_text *text, const char *format, ...) CLQ_PRINTF(2);

/* Whether anything may have been cut off. */
bool clq_text_is_full(const clq_text *text);

/* Adds item `index` of `count` to a list that reads "a, b or c". */
void clq_text_list(clq_text *text, const char *item, int index, int count);

/* 64-bit FNV-1a. */
uint64_t clq_hash(const void *bytes, size_t size);

#endif
