// If, Loop and Scan as steps of a plan. Their bodies are plans too.
#pragma once

#include <functional>

#include "prepared.h"

namespace onnx_light::internal {

// A step's last inputs are its captures: the outer values that its bodies read.
struct Body {
  // Takes the body's own inputs and then those that it captures. It throws if the run must stop.
  std::function<std::vector<ValueRef>(const std::vector<ValueRef>&)> run;
  std::vector<size_t> captured;  // These are positions among the step's inputs.
  size_t inputs = 0, outputs = 0;
};

// How Scan walks an input, or how Loop and Scan stack what each trip gives.
struct ScanAxis {
  int64_t axis = 0;
  bool backward = false;
};

struct ScanOutput : ScanAxis {
  // These describe one item if there is no trip. The result is then a vector unless the rank is known.
  int32_t dtype = 0;
  bool knows_rank = false;
  std::vector<int64_t> shape;
};

// Each throws if the bodies do not fit the step. `inputs` counts the step's inputs without its captures.
std::shared_ptr<Prepared> IfStep(size_t inputs, size_t outputs, Body then_branch, Body else_branch);
std::shared_ptr<Prepared> LoopStep(size_t inputs, size_t outputs, Body body, std::vector<ScanOutput> scanned);
std::shared_ptr<Prepared> ScanStep(size_t inputs, size_t outputs, Body body, std::vector<ScanAxis> sequences,
                                   std::vector<ScanOutput> scanned);

}  // namespace onnx_light::internal
