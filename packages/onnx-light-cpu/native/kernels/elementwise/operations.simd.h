// The element-wise operations on floats. operations.simd.cpp has the one table of them.
#pragma once

#include <onnx_light_cpu/simd/target.h>
#include "simd/activation.h"

namespace onnx_light_cpu {

// In every loop the output may be the same memory as an input. The steps are as in a BinaryLoop.
using TernaryLoop = void (*)(const float* a, int a_step, const float* b, int b_step, const float* c,
                             int c_step, float* y, int64_t count);

struct Operation {
  enum Role {
    // These are ONNX operators from floats to floats, and each gets a kernel of its own. A cheap one takes a
    // few instructions, and a costly one a division or a polynomial, which makes threads pay sooner.
    kCheap,
    kCostly,
    // This is only an instruction of a Program, or an activation.
    kInternal,
  };
  struct Attribute {
    const char* name;
    float default_value;
  };

  const char* name;
  Role role;
  int arity;
  // A unary loop gets these attributes as alpha and beta. An unused one has no name.
  Attribute attributes[2];
  // Only the loop of the operation's arity is set.
  UnaryLoop unary;
  BinaryLoop binary;
  TernaryLoop ternary;
};

struct OperationsTable {
  const Operation *first, *last;
};

OL_SIMD_TABLE(OperationsTable, Operations)

}  // namespace onnx_light_cpu
