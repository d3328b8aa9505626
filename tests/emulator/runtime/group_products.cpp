// Hopper's matrix products of a warpgroup (wgmma).
//
// A product runs as late as it may, when its warp waits for it. So sums that are read too early
// are wrong, and a stage that is freed too early is a race.
#include "../include/hopper.h"
#include "state.h"

#include <string.h>
#include <vector>

namespace emulator {
namespace {

constexpr unsigned most_depth = 32, warp_rows = 16, most_width = 256;

struct Queued : GroupProduct {
    unsigned group;
};

struct Queue {
    std::vector<Queued> products;
    unsigned groups;
    bool has_begun;
} queues[most_lanes];

// Reads the elements in 16 bytes, which start this many rows and bytes into a swizzled tile.
void read_piece(float* values, Format format, unsigned long description, unsigned row,
                unsigned byte) {
    if (description >> 62 != 1) fail("only the 128-byte swizzle is emulated");
    unsigned start = (description & 0x3fff) * 16, group_stride = (description >> 32 & 0x3fff) * 16;
    unsigned address = start + row / 8 * group_stride + row % 8 * 128 + byte;
    address ^= address / 128 % 8 * 16;
    auto from = static_cast<char*>(shared_pointer(current->rank << 24 | address));
    check_read(from, 16, 16);
    for (unsigned i = 0, bytes = bytes_of(format); i < 16 / bytes; i++) {
        unsigned bits = 0;
        memcpy(&bits, from + i * bytes, bytes);
        values[i] = widen(bits, format);
    }
}

void read_right(float (&right)[most_depth][most_width], const GroupProduct& product) {
    unsigned length = 16 / bytes_of(product.right_format);
    for (unsigned column = 0; column < product.width; column += 8) {
        for (unsigned i = 0; i < 16; i++) {
            if (product.has_columns_innermost) {
                read_piece(&right[i][column], product.right_format, product.right, i, column * 2);
                continue;
            }
            float piece[16];
            read_piece(piece, product.right_format, product.right, column + i / 2, i % 2 * 16);
            for (unsigned k = 0; k < length; k++)
                right[i % 2 * length + k][column + i / 2] = piece[k];
        }
    }
}

void read_left(float (&left)[warp_rows][most_depth], const GroupProduct* const* products) {
    const GroupProduct& first = *products[0];
    unsigned top = current->warp % warps_per_block % 4 * warp_rows;
    unsigned length = 16 / bytes_of(first.left_format);
    for (unsigned lane = 0; lane < 32; lane++) {
        if (!first.left_registers) {
            read_piece(&left[lane / 2][lane % 2 * length], first.left_format, first.left,
                       top + lane / 2, lane % 2 * 16);
            continue;
        }
        for (unsigned i = 0; i < 8; i++) {
            unsigned bits = products[lane]->left_registers[i / 2] >> i % 2 * 16 & 0xffff;
            left[lane / 4 + i / 2 % 2 * 8][i / 4 * 8 + lane % 4 * 2 + i % 2] =
                widen(bits, first.left_format);
        }
    }
}

// Computes one warp's 16 rows. A float holds one instruction's sum of bytes exactly.
void run_product(const GroupProduct* const* products) {
    static float left[warp_rows][most_depth], right[most_depth][most_width];
    static float sums[warp_rows][most_width];
    Format format = products[0]->left_format;
    unsigned width = products[0]->width, depth = 32 / bytes_of(format);
    read_left(left, products);
    read_right(right, *products[0]);
    for (unsigned row = 0; row < warp_rows; row++) {
        memset(sums[row], 0, width * sizeof(float));
        for (unsigned k = 0; k < depth; k++) {
            for (unsigned column = 0; column < width; column++) {
                sums[row][column] += left[row][k] * right[k][column];
            }
        }
    }
    for (unsigned lane = 0; lane < 32; lane++) {
        const GroupProduct& own = *products[lane];
        if (own.left != products[0]->left || own.right != products[0]->right) {
            fail("the lanes of a warp give a product different operands");
        }
        for (unsigned i = 0; i < width / 2; i++) {
            float sum = sums[lane / 4 + i / 2 % 2 * 8][i / 4 * 8 + lane % 4 * 2 + i % 2];
            if (format == Format::int8 || format == Format::uint8) {
                unsigned& total = static_cast<unsigned*>(own.sums)[i];
                total = (own.adds ? total : 0) + int(sum);
            } else {
                float& total = static_cast<float*>(own.sums)[i];
                total = own.adds ? total + sum : sum;
            }
        }
    }
}

struct Wait {
    Queue* queue;
    unsigned groups_left;
};

void run_due_products(void* const* operands) {
    Queue* own[32];
    for (unsigned lane = 0; lane < 32; lane++) {
        if (!operands[lane]) fail("a lane is missing from a product");
        own[lane] = static_cast<Wait*>(operands[lane])->queue;
    }
    unsigned groups_left = static_cast<Wait*>(operands[0])->groups_left, due = 0;
    for (const Queued& next : own[0]->products) {
        if (next.group + groups_left >= own[0]->groups) break;
        const GroupProduct* products[32];
        for (unsigned lane = 0; lane < 32; lane++) products[lane] = &own[lane]->products[due];
        run_product(products);
        due++;
    }
    for (Queue* queue : own) {
        queue->products.erase(queue->products.begin(), queue->products.begin() + due);
    }
}

}  // namespace

void start_products() {
    for (unsigned number = 0; number < warp_count * launch->warp_size; number++) {
        queues[number].products.clear();
        queues[number].groups = 0;
    }
}

void begin_products() {
    gather([](void* const*) {}, current, ~0ul, 4);
    queues[current->number].has_begun = true;
}

void queue_product(const GroupProduct& product) {
    Queue& own = queues[current->number];
    if (!own.has_begun) fail("a product has no fence before it");
    own.products.push_back({product, own.groups});
}

void commit_products() {
    queues[current->number].groups++;
    queues[current->number].has_begun = false;
}

void wait_for_products(unsigned groups_left) {
    Wait own = {&queues[current->number], groups_left};
    gather(run_due_products, &own);
}

}  // namespace emulator
