#include "plan/steps.h"

static bool has_offset(const clq_kernel_arguments *arguments, int buffer) {
    return buffer + 1 < arguments->count && arguments->offset_unit[buffer + 1];
}

clq_step_slots clq_slots_of(const clq_step *step) {
    if (step->kind == CLQ_COPY_STEP)
        return (clq_step_slots){.count = 2, .each = {step->copy.from, step->copy.to}};
    if (step->kind == CLQ_GUARD_STEP)
        return (clq_step_slots){.count = 1, .each = {step->guard.flag}, .lacks_offset = 1};
    clq_step_slots slots = {0};
    const clq_kernel_arguments *arguments = &step->launch.arguments;
    for (int i = 0; step->kind == CLQ_LAUNCH_STEP && i < arguments->count; i++) {
        if (!(arguments->buffers >> i & 1U)) continue;
        if (!has_offset(arguments, i)) slots.lacks_offset |= (uint64_t)1 << slots.count;
        slots.each[slots.count++] = (int)arguments->value[i][0];
    }
    return slots;
}

clq_step clq_moved_step(const clq_step *step, const clq_move *moves) {
    clq_step moved = *step;
    if (step->kind == CLQ_GUARD_STEP) moved.guard.flag = moves[step->guard.flag].slot;
    if (step->kind == CLQ_COPY_STEP) {
        moved.copy.from = moves[step->copy.from].slot;
        moved.copy.from_offset += moves[step->copy.from].shift;
        moved.copy.to = moves[step->copy.to].slot;
        moved.copy.to_offset += moves[step->copy.to].shift;
    }
    clq_kernel_arguments *arguments = &moved.launch.arguments;
    for (int i = 0; step->kind == CLQ_LAUNCH_STEP && i < arguments->count; i++) {
        if (!(arguments->buffers >> i & 1U)) continue;
        const clq_move *move = &moves[arguments->value[i][0]];
        arguments->value[i][0] = move->slot;
        if (has_offset(arguments, i))
            arguments->value[i + 1][0] += move->shift / arguments->offset_unit[i + 1];
    }
    return moved;
}
