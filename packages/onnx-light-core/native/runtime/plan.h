// The executor: steps over numbered slots.
#pragma once

#include "prepared.h"

namespace onnx_light::internal {

constexpr int kNoSlot = -1;

class StepError : public core::runtime::Error {
 public:
  StepError(size_t index, const std::string& message) : Error(message), step(index) {}
  size_t step;
};

// Watches one run. Either function may throw to stop it.
class Observer {
 public:
  virtual ~Observer() = default;
  // Returns whether it looks at the steps' tensors. If so, no step overwrites its inputs.
  virtual bool ReadsValues() const = 0;
  virtual void BeforeStep(size_t step) = 0;
  virtual void AfterStep(size_t step, const Call& call) = 0;
};

// A plan is built once, and then run from any number of threads.
class Plan {
 public:
  explicit Plan(std::shared_ptr<Resources> resources) : resources_(std::move(resources)) {}

  // Each returns a new slot. Inputs are numbered in the order they are added.
  int AddInput();
  int AddConstant(ValueRef value);
  // Steps run in the order they are added. An entry of `dtypes` is the type that the output must have, or 0
  // for any. Returns the slot of the first output; the others follow it.
  int AddStep(std::shared_ptr<const Prepared> kernel, std::vector<int> inputs, std::vector<int32_t> dtypes);
  // Names the results, and works out when every other slot is freed.
  void Finish(std::vector<int> outputs);

  // Results may share memory with inputs, constants and each other. Throws StepError.
  std::vector<ValueRef> Run(const std::vector<ValueRef>& inputs, Observer* observer = nullptr) const;

  const Resources& resources() const { return *resources_; }

 private:
  struct Step {
    std::shared_ptr<const Prepared> kernel;
    std::vector<int> inputs;
    std::vector<int32_t> dtypes;
    int first_output;
    Positions unread_outputs = {}, last_reads = {};
    std::vector<int> freed = {};  // These slots are emptied after the step.
  };
  int NewSlot();
  void CheckSlot(int slot) const;
  static void CheckOutputs(size_t index, const Step& step, const Call& call);

  std::shared_ptr<Resources> resources_;
  std::vector<ValueRef> constants_;  // It has an entry for every slot, empty unless that is constant.
  std::vector<int> inputs_, outputs_;
  std::vector<Step> steps_;
  size_t most_inputs_ = 0;
};

}  // namespace onnx_light::internal
