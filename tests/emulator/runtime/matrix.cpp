// The matrix instructions, from the vendors' descriptions of which lane holds which element:
// NVIDIA's PTX manual, and the tables in ../amd-lane-layouts, which a test compares with these.
#include "state.h"

#include <string.h>

namespace emulator {
namespace {

struct Place {
    unsigned row, column;
};

// Each layout gives the place of a lane's `element`. B is described transposed, as n by k.
struct MmaSums {
    static constexpr unsigned lanes = 32, m = 16, n = 8, sum_count = 4;
    static Place sum(unsigned lane, unsigned element) {
        return {lane / 4 + element / 2 * 8, lane % 4 * 2 + element % 2};
    }
};

struct MmaK16 : MmaSums {
    static constexpr unsigned k = 16, a_count = 8, b_count = 4;
    static Place a(unsigned lane, unsigned element) {
        return {lane / 4 + element / 2 % 2 * 8, lane % 4 * 2 + element % 2 + element / 4 * 8};
    }
    static Place b(unsigned lane, unsigned element) {
        return {lane / 4, lane % 4 * 2 + element % 2 + element / 2 * 8};
    }
};

struct MmaK8OfHalves : MmaSums {
    static constexpr unsigned k = 8, a_count = 4, b_count = 2;
    static Place a(unsigned lane, unsigned element) {
        return {lane / 4 + element / 2 * 8, lane % 4 * 2 + element % 2};
    }
    static Place b(unsigned lane, unsigned element) { return {lane / 4, lane % 4 * 2 + element}; }
};

struct MmaK8 : MmaSums {
    static constexpr unsigned k = 8, a_count = 4, b_count = 2;
    static Place a(unsigned lane, unsigned element) {
        return {lane / 4 + element % 2 * 8, lane % 4 + element / 2 * 4};
    }
    static Place b(unsigned lane, unsigned element) { return {lane / 4, lane % 4 + element * 4}; }
};

struct MmaK32 : MmaSums {
    static constexpr unsigned k = 32, a_count = 16, b_count = 8;
    static Place a(unsigned lane, unsigned element) {
        return {lane / 4 + element / 4 % 2 * 8, lane % 4 * 4 + element % 4 + element / 8 * 16};
    }
    static Place b(unsigned lane, unsigned element) {
        return {lane / 4, lane % 4 * 4 + element % 4 + element / 4 * 16};
    }
};

// The tables are for a depth of 16. At the other depths too, a lane has an adjacent quarter.
template <unsigned Depth> struct Mfma {
    static constexpr unsigned lanes = 64, m = 16, n = 16, k = Depth;
    static constexpr unsigned a_count = k / 4, b_count = k / 4, sum_count = 4;
    static Place a(unsigned lane, unsigned element) {
        return {lane % 16, lane / 16 * a_count + element};
    }
    static constexpr auto b = a;
    static Place sum(unsigned lane, unsigned element) {
        return {lane / 16 * 4 + element, lane % 16};
    }
};

// Both halves of the wave hold all of A and B.
struct WmmaRdna3 {
    static constexpr unsigned lanes = 32, m = 16, n = 16, k = 16;
    static constexpr unsigned a_count = 16, b_count = 16, sum_count = 8;
    static Place a(unsigned lane, unsigned element) { return {lane % 16, element}; }
    static constexpr auto b = a;
    static Place sum(unsigned lane, unsigned element) {
        return {element * 2 + lane / 16, lane % 16};
    }
};

struct WmmaRdna4 {
    static constexpr unsigned lanes = 32, m = 16, n = 16, k = 16;
    static constexpr unsigned a_count = 8, b_count = 8, sum_count = 8;
    static Place a(unsigned lane, unsigned element) {
        return {lane % 16, element / 4 * 8 + lane / 16 * 4 + element % 4};
    }
    static constexpr auto b = a;
    static Place sum(unsigned lane, unsigned element) {
        return {lane / 16 * 8 + element, lane % 16};
    }
};

struct Operands {
    Fragment a, b;
    void* sums;
};

bool is_integer(Format format) { return format == Format::int8 || format == Format::uint8; }
float element_of(Fragment fragment, unsigned element) {
    auto [format, registers] = fragment;
    switch (bytes_of(format)) {
    case 1: return widen(static_cast<const unsigned char*>(registers)[element], format);
    case 2: return widen(static_cast<const unsigned short*>(registers)[element], format);
    default: return widen(static_cast<const unsigned*>(registers)[element], format);
    }
}

template <class Operands> Operands& operands_of(void* const* all, unsigned lane) {
    if (!all[lane]) fail("lane %u takes no part in a matrix instruction", lane);
    return *static_cast<Operands*>(all[lane]);
}

template <class Layout> void multiply_tiles(void* const* all) {
    if (launch->warp_size != Layout::lanes) fail("the instruction needs %u lanes", Layout::lanes);
    constexpr bool is_repeated = Layout::a_count * Layout::lanes > Layout::m * Layout::k;
    float a[Layout::m][Layout::k], b[Layout::n][Layout::k];
    for (unsigned lane = 0; lane < Layout::lanes; lane++) {
        auto& own = operands_of<Operands>(all, lane);
        if (is_repeated && lane >= 16) {
            auto& twin = operands_of<Operands>(all, lane - 16);
            unsigned bytes = Layout::a_count * bytes_of(own.a.format);
            if (memcmp(own.a.registers, twin.a.registers, bytes) ||
                memcmp(own.b.registers, twin.b.registers, bytes)) {
                fail("lanes %u and %u hold different operands for WMMA", lane - 16, lane);
            }
            continue;
        }
        for (unsigned element = 0; element < Layout::a_count; element++) {
            Place place = Layout::a(lane, element);
            a[place.row][place.column] = element_of(own.a, element);
        }
        for (unsigned element = 0; element < Layout::b_count; element++) {
            Place place = Layout::b(lane, element);
            b[place.row][place.column] = element_of(own.b, element);
        }
    }
    for (unsigned lane = 0; lane < Layout::lanes; lane++) {
        for (unsigned element = 0; element < Layout::sum_count; element++) {
            Place place = Layout::sum(lane, element);
            float sum = 0;
            for (unsigned k = 0; k < Layout::k; k++) sum += a[place.row][k] * b[place.column][k];
            auto& own = operands_of<Operands>(all, lane);
            // Sums of 32 products of bytes are exact as floats.
            if (is_integer(own.a.format)) static_cast<unsigned*>(own.sums)[element] += int(sum);
            else static_cast<float*>(own.sums)[element] += sum;
        }
    }
}

}  // namespace

void multiply(Instruction instruction, Fragment a, Fragment b, void* sums) {
    Operands own = {a, b, sums};
    switch (instruction) {
    case Instruction::mma_m16n8k16: return gather(multiply_tiles<MmaK16>, &own);
    case Instruction::mma_m16n8k8: return gather(multiply_tiles<MmaK8>, &own);
    case Instruction::mma_m16n8k8_of_halves: return gather(multiply_tiles<MmaK8OfHalves>, &own);
    case Instruction::mma_m16n8k32: return gather(multiply_tiles<MmaK32>, &own);
    case Instruction::mfma_16x16x4: return gather(multiply_tiles<Mfma<4>>, &own);
    case Instruction::mfma_16x16x8: return gather(multiply_tiles<Mfma<8>>, &own);
    case Instruction::mfma_16x16x16: return gather(multiply_tiles<Mfma<16>>, &own);
    case Instruction::mfma_16x16x32: return gather(multiply_tiles<Mfma<32>>, &own);
    case Instruction::wmma_rdna3: return gather(multiply_tiles<WmmaRdna3>, &own);
    case Instruction::wmma_rdna4: return gather(multiply_tiles<WmmaRdna4>, &own);
    }
}

void load_matrices(unsigned* registers, const void* row, bool transpose) {
    struct Load {
        unsigned* registers;
        bool transpose;
        unsigned short row[8];
    } own = {registers, transpose, {}};
    // The instruction is itself a meeting of the warp, so lanes may read what others just wrote.
    warp_barrier();
    shared_address(row);
    check_read(row, sizeof own.row, 16);
    memcpy(own.row, row, sizeof own.row);
    auto distribute = [](void* const* all) {
        for (unsigned lane = 0; lane < 32; lane++) {
            auto& to = operands_of<Load>(all, lane);
            for (unsigned matrix = 0; matrix < 4; matrix++) {
                auto at = [&](unsigned row, unsigned column) -> unsigned {
                    auto& from = operands_of<Load>(all, matrix * 8 + (to.transpose ? column : row));
                    return from.row[to.transpose ? row : column];
                };
                unsigned row = lane / 4, column = lane % 4 * 2;
                to.registers[matrix] = at(row, column) | at(row, column + 1) << 16;
            }
        }
    };
    gather(distribute, &own);
}

unsigned bytes_of(Format format) {
    if (format == Format::float32 || format == Format::tensor_float32) return 4;
    return format == Format::float16 || format == Format::bfloat16 ? 2 : 1;
}

static float float8_magnitude(unsigned bits, int bias) {
    int exponent = bits >> 3 & 15, mantissa = bits & 7;
    return __builtin_ldexpf(exponent ? mantissa + 8 : mantissa,
                            (exponent ? exponent : 1) - bias - 3);
}

unsigned nearest_float8(float value) {
    if (value != value) return 0x7f;
    unsigned code = 0;
    for (; code < 0x7e; code++) {
        float middle = (float8_magnitude(code, 7) + float8_magnitude(code + 1, 7)) / 2;
        float magnitude = __builtin_fabsf(value);
        if (magnitude < middle || (magnitude == middle && code % 2 == 0)) break;
    }
    return code | (__builtin_signbit(value) ? 0x80 : 0);
}

float widen(unsigned bits, Format format) {
    float sign = bits & 0x80 ? -1 : 1;
    switch (format) {
    case Format::float8:
        return (bits & 0x7f) == 0x7f ? __builtin_nanf("") : sign * float8_magnitude(bits, 7);
    case Format::float8_fnuz:
        return bits == 0x80 ? __builtin_nanf("") : sign * float8_magnitude(bits, 8);
    case Format::float16: return __builtin_bit_cast(_Float16, static_cast<unsigned short>(bits));
    case Format::bfloat16: return __builtin_bit_cast(float, bits << 16);
    case Format::tensor_float32: return __builtin_bit_cast(float, bits & ~0x1fffu);
    case Format::float32: return __builtin_bit_cast(float, bits);
    case Format::int8: return static_cast<signed char>(bits);
    case Format::uint8: return bits;
    }
}

unsigned short narrow(float value, Format format) {
    if (value != value) return 0x7fff;
    if (format == Format::float16) return __builtin_bit_cast(unsigned short, _Float16(value));
    auto bits = __builtin_bit_cast(unsigned, value);
    return (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

}  // namespace emulator

// The host's code for __bf16 operands calls this, and older versions of libgcc lack it.
// The result travels as a _Float16 does; returning a __bf16 would call this function again.
extern "C" _Float16 __truncsfbf2(float value) {
    return __builtin_bit_cast(_Float16, emulator::narrow(value, emulator::Format::bfloat16));
}
