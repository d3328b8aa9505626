// The builtins of clang's AMD GPU target, for the host.
#pragma once

#include "language.h"

// The host compiler allows this attribute only on what it takes for a kernel.
#define amdgpu_flat_work_group_size(least, most)

#define __builtin_amdgcn_workitem_id_x() (emulator::thread_index().x)
#define __builtin_amdgcn_workgroup_id_x() (emulator::block_index().x)
// Only stored bundles use these two.
#define __builtin_amdgcn_workgroup_id_y() (emulator::block_index().y)
#define __builtin_amdgcn_workgroup_id_z() (emulator::block_index().z)

#define __builtin_amdgcn_s_barrier() emulator::barrier()
#define __builtin_amdgcn_wave_barrier() emulator::warp_barrier()
#define __builtin_amdgcn_fence(...) ((void)0)

#define __builtin_amdgcn_exp2f(x) emulator::flush(__builtin_exp2f(x))
#define __builtin_amdgcn_rcpf(x) emulator::flush(1 / emulator::flush(x))

inline int __builtin_amdgcn_ds_bpermute(int byte_address, int value) {
    return emulator::shuffle(value, unsigned(byte_address) / 4 % emulator::warp_size());
}

// The real compiler has checked the operands' types by the time these run.
#define EMULATOR_MATRIX_BUILTIN(name, instruction, format)                                   \
    template <class Operand, class Sums, class... Modifiers>                                 \
    Sums __builtin_amdgcn_##name(Operand a, Operand b, Sums sums, Modifiers... modifiers) {  \
        if ((modifiers | ... | 0)) emulator::fail("broadcast modifiers are not emulated");   \
        auto kind = emulator::Format::format;                                                \
        emulator::multiply(emulator::Instruction::instruction, {kind, &a}, {kind, &b}, &sums); \
        return sums;                                                                         \
    }

EMULATOR_MATRIX_BUILTIN(mfma_f32_16x16x4f32, mfma_16x16x4, float32)
EMULATOR_MATRIX_BUILTIN(mfma_f32_16x16x8_xf32, mfma_16x16x8, tensor_float32)
EMULATOR_MATRIX_BUILTIN(mfma_f32_16x16x16f16, mfma_16x16x16, float16)
EMULATOR_MATRIX_BUILTIN(mfma_f32_16x16x16bf16_1k, mfma_16x16x16, bfloat16)
EMULATOR_MATRIX_BUILTIN(mfma_f32_16x16x32_f16, mfma_16x16x32, float16)
EMULATOR_MATRIX_BUILTIN(mfma_f32_16x16x32_bf16, mfma_16x16x32, bfloat16)
EMULATOR_MATRIX_BUILTIN(wmma_f32_16x16x16_f16_w32, wmma_rdna3, float16)
EMULATOR_MATRIX_BUILTIN(wmma_f32_16x16x16_bf16_w32, wmma_rdna3, bfloat16)
EMULATOR_MATRIX_BUILTIN(wmma_f32_16x16x16_f16_w32_gfx12, wmma_rdna4, float16)
EMULATOR_MATRIX_BUILTIN(wmma_f32_16x16x16_bf16_w32_gfx12, wmma_rdna4, bfloat16)
EMULATOR_MATRIX_BUILTIN(mfma_i32_16x16x16i8, mfma_16x16x16, int8)
EMULATOR_MATRIX_BUILTIN(mfma_i32_16x16x32_i8, mfma_16x16x32, int8)
EMULATOR_MATRIX_BUILTIN(wmma_f32_16x16x16_fp8_fp8_w32_gfx12, wmma_rdna4, float8)
#ifdef __gfx942__
EMULATOR_MATRIX_BUILTIN(mfma_f32_16x16x32_fp8_fp8, mfma_16x16x32, float8_fnuz)
#else
EMULATOR_MATRIX_BUILTIN(mfma_f32_16x16x32_fp8_fp8, mfma_16x16x32, float8)
#endif

#define EMULATOR_BYTE_WMMA(name, instruction)                                                     \
    template <class Operand, class Sums>                                                          \
    Sums __builtin_amdgcn_##name(bool is_a_signed, Operand a, bool is_b_signed, Operand b,        \
                                 Sums sums, bool saturates) {                                     \
        using emulator::Format;                                                                   \
        if (saturates) emulator::fail("saturating sums are not emulated");                        \
        emulator::multiply(emulator::Instruction::instruction,                                    \
                           {is_a_signed ? Format::int8 : Format::uint8, &a},                      \
                           {is_b_signed ? Format::int8 : Format::uint8, &b}, &sums);              \
        return sums;                                                                              \
    }

EMULATOR_BYTE_WMMA(wmma_i32_16x16x16_iu8_w32, wmma_rdna3)
EMULATOR_BYTE_WMMA(wmma_i32_16x16x16_iu8_w32_gfx12, wmma_rdna4)
