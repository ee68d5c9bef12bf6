/* Hopper's products of int16 codes. A ring slot holds them as they lie, in two boxes of 64 values
 * of k. A lane splits its own on their way to its registers, which are wgmma's first operand. */
#pragma once
#define WGMMA_TYPE A
#define WGMMA_SECOND_SIGN PTX_SIGN(B)
#define WGMMA_LINES TILE_COLUMNS
#include "arch/nvidia/wgmma_registers.h"
#include "matmul/nvidia/ring.h"

/* The registers of one box are filled while the other's products run. `top` counts planes. */
INLINE void start_plane_products(int sums[SUMS], uint shared, int steps, int top, uint turn) {
    const int row = own_row(), within = lane_id() % 4;
    const uint place = (top / PLANES + row) * SLOT_DEPTH + (within / 2 ^ row) * 16 + within % 2 * 8;
    NOT_UNROLLED for (int step = 0; step < steps; step++, turn++) {
        const uint slot = ring_slot_of(shared, turn);
        const ulong b = matrix_descriptor(slot + A_SIZE, 16);
        mbarrier_wait(filled(shared, turn), lap_parity(turn));
        if (IMPLICIT_GEMM) fence_proxy_async();
        UNROLLED for (int box = 0; box < PLANES; box++) {
            uint2 codes[4];
            UNROLLED for (int i = 0; i < 4; i++)
                codes[i] = ld_shared_v2(slot + (place ^ 32 * i) + box * A_BOX_SIZE);
            WGMMA_WAIT(1);
            if (box == 1 && step > 0) hand_back(shared, turn - 1);
            uint4 planes[2];
            UNROLLED for (int i = 0; i < 2; i++)
                planes[i] = settled_operand(
                    (uint4)(planes_of_four(codes[2 * i]), planes_of_four(codes[2 * i + 1])));
            wgmma_fence();
            UNROLLED for (int i = 0; i < 2; i++)
                wgmma_from_registers(sums, planes[i], moved_descriptor(b, 4 * box + 2 * i),
                                     box + i > 0 || step > 0);
            wgmma_commit();
        }
    }
}
