#include "graph/layout.h"

#include <stdlib.h>

#include "base/arena.h"

enum { UNPLACED = -1, ALIGNMENT = 256 };

typedef struct {
    const clq_plan *plan;
    clq_plan *laid;
    clq_move *moves; /* by the plan's slot */
    int *block_of;   /* likewise, and UNPLACED for a slot that is not in the arena */
    clq_block *blocks;
    int block_count;
} layout;

static bool keep(clq_plan *laid, clq_use use, clq_move *move) {
    if (!clq_plan_hold(laid, clq_buffer_retain(use.buffer), use.written)) return false;
    *move = (clq_move){clq_plan_slot_of(laid, use.buffer), 0};
    return true;
}

static bool is_port(const clq_buffer *buffer, const clq_use *ports, int count) {
    bool found = false;
    for (int i = 0; i < count; i++) found = found || ports[i].buffer == buffer;
    return found;
}

static bool keep_slots(const layout *all, const clq_use *ports, int port_count) {
    bool ok = true;
    for (int i = 0; ok && i < port_count; i++) ok = keep(all->laid, ports[i], &(clq_move){0});
    for (int slot = 0; ok && slot < all->plan->slot_count; slot++) {
        const clq_use use = all->plan->slots[slot];
        all->block_of[slot] = all->moves[slot].slot = UNPLACED;
        if (use.buffer->memory || is_port(use.buffer, ports, port_count))
            ok = keep(all->laid, use, &all->moves[slot]);
    }
    return ok;
}

static void note_lifetimes(layout *all, const clq_step *step, int time) {
    const clq_step_slots slots = clq_slots_of(step);
    for (int i = 0; i < slots.count; i++) {
        const int slot = slots.each[i];
        if (all->moves[slot].slot != UNPLACED) continue;
        if (all->block_of[slot] == UNPLACED) {
            all->block_of[slot] = all->block_count;
            all->blocks[all->block_count++] =
                (clq_block){.size = clq_round_up(all->plan->slots[slot].buffer->size, ALIGNMENT),
                            .first = time};
        }
        clq_block *block = &all->blocks[all->block_of[slot]];
        block->last = time;
        block->starts_bank |= slots.lacks_offset >> i & 1U;
    }
}

static bool add_banks(const layout *all, int64_t *arena_size) {
    clq_plan *laid = all->laid;
    const int first_bank = laid->slot_count;
    *arena_size = clq_lay_out(all->blocks, all->block_count, clq_plan_device(laid)->max_buffer);
    if (*arena_size < 0) return clq_out_of_memory(laid->status);
    int64_t size;
    for (int bank = 0; (size = clq_bank_size(all->blocks, all->block_count, bank)) >= 0; bank++) {
        if (!clq_plan_hold(laid, clq_buffer_allocate_exactly(laid->context, size, laid->status),
                           true))
            return false;
    }
    for (int slot = 0; slot < all->plan->slot_count; slot++) {
        if (all->block_of[slot] == UNPLACED) continue;
        const clq_block *block = &all->blocks[all->block_of[slot]];
        all->moves[slot] = (clq_move){first_bank + block->bank, block->offset};
    }
    return true;
}

bool clq_place_in_arena(const clq_plan *plan, const int *times, const clq_use *ports,
                        int port_count, clq_plan *laid, int64_t *arena_size) {
    const size_t count = (size_t)plan->slot_count + 1;
    layout all = {.plan = plan,
                  .laid = laid,
                  .moves = calloc(count, sizeof *all.moves),
                  .block_of = calloc(count, sizeof *all.block_of),
                  .blocks = calloc(count, sizeof *all.blocks)};
    bool ok = ((all.moves && all.block_of && all.blocks) || clq_out_of_memory(laid->status)) &&
              keep_slots(&all, ports, port_count);
    for (int i = 0; ok && i < plan->step_count; i++)
        note_lifetimes(&all, &plan->steps[i], times[i]);
    ok = ok && add_banks(&all, arena_size);
    for (int i = 0; ok && i < plan->step_count; i++) {
        const clq_step moved = clq_moved_step(&plan->steps[i], all.moves);
        ok = clq_plan_add_step(laid, &moved);
    }
    laid->duration = plan->duration;
    free(all.moves);
    free(all.block_of);
    free(all.blocks);
    return ok;
}
