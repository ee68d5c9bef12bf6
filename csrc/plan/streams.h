/* Shares out the kernels that memory bounds. It adds to plan/segments.h what they need to keep pace
 * with a copy: a GPU's item loads several vectors before it uses any, and a CPU's takes a run of
 * short rows. The kernel's side is kernels/common/streams.h, and its parameters end with STREAMS.
 */
#ifndef CLQ_PLAN_STREAMS_H
#define CLQ_PLAN_STREAMS_H

#include "plan/segments.h"

/* The vectors that a GPU's item loads at once. */
enum { CLQ_STREAM_BATCH = 4 };

/* The lanes with which a GPU moves the wider of two types 16 bytes at a time. */
int clq_stream_lanes(const clq_plan *plan, clq_dtype read, clq_dtype written);

/* Gives a GPU's compiler the value of an argument, which saves it registers and instructions. Other
 * devices would gain only programs. */
void clq_define_known(const clq_plan *plan, clq_launch *launch, const char *name, int value);

/* Does so with ALIGNED, if both tensors are those rows, in whole and aligned vectors. */
void clq_define_alignment(const clq_plan *plan, clq_launch *launch, const clq_segments *segments,
                          const clq_tensor *from, const clq_tensor *to);

/* Segments of a row that has several are multiples of 32 elements, and all are below 2**30.
 * `result` is what the rows are written to, if a CPU may do that past its caches, and otherwise
 * NULL. */
bool clq_plan_stream(clq_plan *plan, clq_launch *launch, const clq_segments *segments, int group,
                     const clq_tensor *result);

/* For kernels that map each element of `from` to one of `to`, which may be the same tensor.
 * Their parameters end with MAPS, from kernels/common/maps.h. */
bool clq_plan_map(clq_plan *plan, clq_launch *launch, const clq_tensor *from, const clq_tensor *to,
                  int64_t row_length);

/* Where every row is mapped alike, this many can be joined end to end into one that suits the
 * device better. Parameters must then be repeated to match. */
int64_t clq_rows_to_join(const clq_plan *plan, const clq_tensor *from, int64_t row_length);
bool clq_plan_repeated(clq_plan *plan, clq_tensor *parameter, int64_t times);

/* For such rows, joined or not, and kernels that can walk down a tile of TILE_ROWS of them. */
bool clq_plan_map_by_columns(clq_plan *plan, clq_launch *launch, const clq_tensor *from,
                             const clq_tensor *to, int64_t row_length);

#endif
