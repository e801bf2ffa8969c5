// The inner loop of small trees on many rows: every branch is evaluated, for a block of rows at once.
#pragma once

#include <onnx_light_cpu/simd/target.h>

namespace onnx_light_cpu {

constexpr int64_t kBulkRows = 128;

// A slot has one byte for each row of a block: a feature's bin, or the number of the leaf that a row reaches.
struct alignas(64) Slot {
  uint8_t rows[kBulkRows];
};

// A row goes outside if its bin plus `offset`, as a signed byte, exceeds `limit`. Both hold their byte four
// times. The other fields are the numbers of slots.
struct BulkBranch {
  uint32_t offset, limit;
  uint16_t bins, inside, outside, result;
};

struct BulkTreesTable {
  // Evaluates one tree, whose children come before their parents. The first `twigs` branches have two leaves
  // each, and the number of the outside one follows that of the inside one.
  void (*evaluate)(const BulkBranch* branches, int64_t twigs, int64_t count, Slot* slots);
};

OL_SIMD_TABLE(BulkTreesTable, BulkTrees)

}  // namespace onnx_light_cpu
