// How work is shared among threads: the one split of every matrix product, whatever its type, and the grain
// of the simple loops around it.
#pragma once

#include <onnx_light/plugin.h>

#include "simd/sizes.h"

namespace onnx_light_cpu {

using namespace onnx_light::core::runtime;

// Threads that write to one cache line slow each other, so their scratch memory is rounded to whole lines.
constexpr int64_t kLineBytes = 64, kLineFloats = kLineBytes / sizeof(float);
// Handing out a task takes about a microsecond, which a copy of this many elements repays.
constexpr int64_t kElementsPerTask = 16384;
// A loop of fewer vectorised operations than this is over before a second thread has helped.
constexpr int64_t kOperationsWorthThreads = 65536;

// Returns the grain, for ParallelRanges, of items that have `elements` each.
constexpr int64_t GrainFor(int64_t elements) { return kElementsPerTask / (elements > 0 ? elements : 1); }

// The tunable part of a split.
struct Threading {
  int64_t minimum_work = 1 << 17;  // the multiply-adds that are worth a second thread
  int64_t tasks_per_thread = 8;    // small tasks let the other threads relieve one that is held up

  static Threading Tuned(const KernelContext& context);
  // Declares the parameters, with this object's values as their defaults.
  std::vector<Parameter> Parameters() const;
};

// What a split must know of `count` products of one shape.
struct ProductShape {
  int64_t count = 1, rows = 0, columns = 0, panels = 0;
  int64_t cost = 0;        // of one element of the result, in multiply-adds
  int64_t tile_rows = 0;   // MR: blocks of rows start at multiples of this
  int64_t block_rows = 0;  // MC: no block has more rows than this, rounded up to whole tiles
  // Whether each thread should keep to its own panels, so that the weights are read from memory only once.
  bool by_columns = false;
  // Whether a task must first prepare its rows of A, which every further group of panels repeats.
  bool prepares_rows = false;
};

// A part of the result that one thread computes.
struct ProductPart {
  int64_t product, first_row, last_row, first_panel, last_panel;  // the last ones are not included
};

// Cuts each product into blocks of rows and groups of panels.
class ProductSplit {
 public:
  ProductSplit(const ProductShape& shape, const Threading& threading, int64_t threads);

  bool serial() const { return serial_; }

  // Calls body(part, thread) for every part.
  template <class Body>
  void ForEach(KernelCall& call, const Body& body) const {
    const int64_t parts = shape_.count * blocks_ * groups_;
    if (serial_) {
      for (int64_t i = 0; i < parts; ++i) body(Part(i), 0);
    } else {
      call.ParallelFor(parts, [&](int64_t i, int thread) { body(Part(i), thread); });
    }
  }

 private:
  ProductPart Part(int64_t index) const;

  ProductShape shape_;
  int64_t tiles_, blocks_, groups_ = 1;
  bool serial_;
  bool keeps_to_panels_ = false;
};

}  // namespace onnx_light_cpu
