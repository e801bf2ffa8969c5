// Offering a node to a kernel.
#pragma once

#include <string>
#include <vector>

#include "call.h"
#include "floating_point.h"
#include "run_pools.h"

namespace onnx_light::internal {

// The owning form of OlNode.
struct NodeDescription {
  struct Operand {
    bool present = false, is_constant = false;
    int32_t dtype = 0, rank = -1;
    std::vector<int64_t> shape;
    ValueRef constant;
  };
  struct Attribute {
    std::string name;
    int32_t type = 0;
    std::vector<int64_t> ints;
    std::vector<float> floats;
    std::vector<std::string> strings;
    ValueRef tensor;
  };
  std::string domain, op_type;
  int32_t opset = 1;
  std::vector<Operand> inputs, outputs;
  std::vector<Attribute> attributes;
  std::vector<int64_t> tuning;  // It is empty for the defaults.
};

// What the plans of one session share.
struct Resources {
  explicit Resources(int thread_count, size_t memory_limit = 0, bool flush_denormals = false);
  Resources(const Resources&) = delete;

  int threads;
  mutable RunPools pools;
  FloatingPointMode floating_point;  // Runs and packing compute in it, whatever mode their caller has.
};

// A kernel that has accepted a node.
class Prepared {
 public:
  Prepared(const OlKernel& kernel, void* state) : kernel_(kernel), state_(state) {}
  Prepared(const Prepared&) = delete;
  ~Prepared() { kernel_.release(state_); }

  // Returns null and sets `reason` if the kernel declines. Throws if the kernel finds the node invalid.
  static std::shared_ptr<Prepared> Offer(const OlKernel& kernel, const NodeDescription& node,
                                         std::string& reason);

  // Takes one entry for each input, empty unless constant. Returns the inputs no longer needed.
  std::vector<size_t> Pack(const Resources& resources, const std::shared_ptr<Arena>& arena,
                           const std::vector<ValueRef>& constants);
  // Call it before Pack, with a copy of what `kept()` held after an earlier one.
  void Restore(std::vector<ValueRef> stored) { stored_ = std::move(stored); }
  const std::vector<KeptMemory>& kept() const { return kept_; }
  bool restores() const { return (kernel_.flags & OL_KERNEL_RESTORES) != 0; }
  int Run(Call& call) const { return kernel_.run(state_, &call); }
  bool takes_strides() const { return (kernel_.flags & OL_KERNEL_STRIDED_INPUTS) != 0; }

 private:
  const OlKernel& kernel_;
  void* state_;
  std::shared_ptr<Arena> arena_;
  std::vector<KeptMemory> kept_;
  std::vector<ValueRef> stored_;
};

// Throws unless this runtime can use the list.
void CheckAbi(const OlKernelList& list);

}  // namespace onnx_light::internal
