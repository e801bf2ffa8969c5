#include "plan.h"

#include <algorithm>

#include "guard_bytes.h"
#include "thread_pool.h"

namespace onnx_light::internal {

using core::runtime::Require;

int Plan::NewSlot() {
  constants_.emplace_back();
  return static_cast<int>(constants_.size()) - 1;
}

void Plan::CheckSlot(int slot) const {
  Require(slot >= 0 && slot < static_cast<int>(constants_.size()), "there is no slot ", slot);
}

int Plan::AddInput() { return inputs_.emplace_back(NewSlot()); }

int Plan::AddConstant(ValueRef value) {
  const int slot = NewSlot();
  constants_[slot] = std::move(value);
  return slot;
}

int Plan::AddStep(std::shared_ptr<const Prepared> kernel, std::vector<int> inputs,
                  std::vector<int32_t> dtypes) {
  for (const int slot : inputs) {
    if (slot != kNoSlot) CheckSlot(slot);
  }
  const int first = static_cast<int>(constants_.size());
  constants_.resize(constants_.size() + dtypes.size());
  most_inputs_ = std::max(most_inputs_, inputs.size());
  steps_.push_back({std::move(kernel), std::move(inputs), std::move(dtypes), first});
  return first;
}

void Plan::Finish(std::vector<int> outputs) {
  outputs_ = std::move(outputs);
  std::vector<char> read_later(constants_.size(), false);
  for (const int slot : outputs_) {
    CheckSlot(slot);
    read_later[slot] = true;
  }
  for (auto step = steps_.rbegin(); step != steps_.rend(); ++step) {
    for (size_t i = 0; i < step->dtypes.size(); ++i) {
      const int slot = step->first_output + static_cast<int>(i);
      if (read_later[slot]) continue;
      step->freed.push_back(slot);
      step->unread_outputs.Add(i);
    }
    for (size_t i = 0; i < step->inputs.size(); ++i) {
      const int slot = step->inputs[i];
      if (slot == kNoSlot || constants_[slot] || read_later[slot]) continue;
      read_later[slot] = true;
      step->freed.push_back(slot);
      if (std::count(step->inputs.begin(), step->inputs.end(), slot) == 1) step->last_reads.Add(i);
    }
  }
}

void Plan::CheckOutputs(size_t index, const Step& step, const Call& call) {
  for (size_t i = 0; i < step.dtypes.size(); ++i) {
    const ValueRef& output = call.outputs[i];
    if (!output && !step.unread_outputs.Has(i)) {
      throw StepError(index, "the kernel did not set output " + std::to_string(i));
    }
    if (output && step.dtypes[i] != 0 && output->dtype != step.dtypes[i]) {
      throw StepError(index, "output " + std::to_string(i) + " has ONNX element type " +
                                 std::to_string(output->dtype) + ", expected " +
                                 std::to_string(step.dtypes[i]));
    }
  }
}

std::vector<ValueRef> Plan::Run(const std::vector<ValueRef>& inputs, Observer* observer) const {
  Require(inputs.size() == inputs_.size(), "expected ", inputs_.size(), " inputs, got ", inputs.size());
  const RunInProgress running;
  const RunPools::Lease lease(resources_->pools);
  const FloatingPointScope mode(resources_->floating_point);
  std::vector<ValueRef> slots(constants_.size()), copies;
  for (size_t i = 0; i < inputs.size(); ++i) slots[inputs_[i]] = inputs[i];
  const auto read = [&](int slot) -> const ValueRef& { return slots[slot] ? slots[slot] : constants_[slot]; };

  std::vector<const OlTensor*> operands(most_inputs_);
  Call call(lease.pool(), resources_->threads);
  call.inputs = operands.data();
  for (size_t index = 0; index < steps_.size(); ++index) {
    const Step& step = steps_[index];
    if (observer) observer->BeforeStep(index);
    call.num_inputs = step.inputs.size();
    for (size_t i = 0; i < step.inputs.size(); ++i) {
      const Value* value = step.inputs[i] == kNoSlot ? nullptr : read(step.inputs[i]).get();
      if (value && value->strides && !step.kernel->takes_strides()) {
        try {
          value = copies.emplace_back(DenseCopy(call.pool, *value)).get();
        } catch (const core::runtime::Error& error) {
          throw StepError(index, error.what());
        }
      }
      operands[i] = value;
    }
    call.num_outputs = step.dtypes.size();
    call.outputs = slots.data() + step.first_output;
    call.unread_outputs = step.unread_outputs;
    call.last_reads = observer && observer->ReadsValues() ? Positions() : step.last_reads;

    if (step.kernel->Run(call) != OL_OK) throw StepError(index, kApi.last_error());

    for (; !call.guarded.empty(); call.guarded.pop_back()) {
      if (const char* where = Overrun(*call.guarded.back()))
        throw StepError(index, std::string("overrun: it wrote ") + where + " of an output");
    }
    CheckOutputs(index, step, call);
    if (observer) observer->AfterStep(index, call);
    call.FreeScratch();
    copies.clear();
    for (const int slot : step.freed) slots[slot] = ValueRef();
  }

  std::vector<ValueRef> results;
  results.reserve(outputs_.size());
  for (const int slot : outputs_) results.push_back(read(slot));
  return results;
}

}  // namespace onnx_light::internal
