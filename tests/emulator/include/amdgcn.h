// The builtins of clang's AMD GPU target, for the host.
#pragma once

#include "language.h"

#define __HIP__ 1
#define __HIP_DEVICE_COMPILE__ 1
#define __AMDGCN__ 1
#define __AMDGPU__ 1

// The host compiler allows this attribute only on what it takes for a kernel.
#define amdgpu_flat_work_group_size(least, most)

#define __builtin_amdgcn_workitem_id_x() (emulator::thread_index().x)
#define __builtin_amdgcn_workitem_id_y() (emulator::thread_index().y)
#define __builtin_amdgcn_workitem_id_z() (emulator::thread_index().z)
#define __builtin_amdgcn_workgroup_id_x() (emulator::block_index().x)
#define __builtin_amdgcn_workgroup_id_y() (emulator::block_index().y)
#define __builtin_amdgcn_workgroup_id_z() (emulator::block_index().z)
#define __builtin_amdgcn_workgroup_size_x() (emulator::block_size().x)
#define __builtin_amdgcn_workgroup_size_y() (emulator::block_size().y)
#define __builtin_amdgcn_workgroup_size_z() (emulator::block_size().z)
// The grid is counted in threads, not in blocks.
#define __builtin_amdgcn_grid_size_x() (emulator::grid_size().x * emulator::block_size().x)
#define __builtin_amdgcn_grid_size_y() (emulator::grid_size().y * emulator::block_size().y)
#define __builtin_amdgcn_grid_size_z() (emulator::grid_size().z * emulator::block_size().z)
#define __builtin_amdgcn_wavefrontsize() emulator::warp_size()

#define __builtin_amdgcn_s_barrier() emulator::barrier()
#define __builtin_amdgcn_wave_barrier() emulator::warp_barrier()
#define __builtin_amdgcn_fence(...) ((void)0)
#define __builtin_amdgcn_sched_barrier(mask) ((void)0)
#define __builtin_amdgcn_s_setprio(priority) ((void)0)

#define __builtin_amdgcn_exp2f(x) emulator::flush(__builtin_exp2f(x))
#define __builtin_amdgcn_logf(x) __builtin_log2f(x)
#define __builtin_amdgcn_rcpf(x) emulator::flush(1 / emulator::flush(x))
#define __builtin_amdgcn_rsqf(x) (1.0f / __builtin_sqrtf(x))

inline unsigned __builtin_amdgcn_mbcnt_lo(unsigned mask, unsigned base) {
    return base + __builtin_popcountl(mask & ((1ul << emulator::lane_index()) - 1));
}

inline unsigned __builtin_amdgcn_mbcnt_hi(unsigned mask, unsigned base) {
    return base + __builtin_popcountl(mask & (((1ul << emulator::lane_index()) - 1) >> 32));
}

inline int __builtin_amdgcn_ds_bpermute(int byte_address, int value) {
    return emulator::shuffle(value, unsigned(byte_address) / 4 % emulator::warp_size());
}

#define __builtin_amdgcn_readlane(value, lane) int(emulator::shuffle(value, lane))
#define __builtin_amdgcn_readfirstlane(value) int(emulator::shuffle(value, 0))
#define __builtin_amdgcn_ballot_w32(vote) unsigned(emulator::ballot(vote))
#define __builtin_amdgcn_ballot_w64(vote) emulator::ballot(vote)

// The real compiler has checked the operands' types by the time these run.
#define EMULATOR_MATRIX_BUILTIN(name, instruction, format)                                   \
    template <class Operand, class Sums, class... Modifiers>                                 \
    Sums __builtin_amdgcn_##name(Operand a, Operand b, Sums sums, Modifiers... modifiers) {  \
        if ((modifiers | ... | 0)) emulator::fail("broadcast modifiers are not emulated");   \
        auto kind = emulator::Format::format;                                                \
        emulator::multiply(emulator::Instruction::instruction, {kind, &a}, {kind, &b}, &sums); \
        return sums;                                                                         \
    }

EMULATOR_MATRIX_BUILTIN(mfma_f32_16x16x8_xf32, mfma_16x16x8, tensor_float32)
EMULATOR_MATRIX_BUILTIN(mfma_f32_16x16x16f16, mfma_16x16x16, float16)
EMULATOR_MATRIX_BUILTIN(mfma_f32_16x16x16bf16_1k, mfma_16x16x16, bfloat16)
EMULATOR_MATRIX_BUILTIN(mfma_f32_16x16x32_f16, mfma_16x16x32, float16)
EMULATOR_MATRIX_BUILTIN(mfma_f32_16x16x32_bf16, mfma_16x16x32, bfloat16)
EMULATOR_MATRIX_BUILTIN(wmma_f32_16x16x16_f16_w32, wmma_rdna3, float16)
EMULATOR_MATRIX_BUILTIN(wmma_f32_16x16x16_bf16_w32, wmma_rdna3, bfloat16)
EMULATOR_MATRIX_BUILTIN(wmma_f32_16x16x16_f16_w32_gfx12, wmma_rdna4, float16)
EMULATOR_MATRIX_BUILTIN(wmma_f32_16x16x16_bf16_w32_gfx12, wmma_rdna4, bfloat16)
