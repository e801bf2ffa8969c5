#pragma once

#include <onnx_core/runtime/kernels/kernel_call.h>
#include <onnx_core/runtime/kernels/kernel_context.h>

namespace onnx_light::core::runtime {

// A kernel for one node. The constructor reads attributes and may throw Declined; keep it cheap.
class KernelBase {
 public:
  explicit KernelBase(const KernelContext&) {}
  virtual ~KernelBase() = default;

  // Called once before the first run, with the node's constant inputs: the place to repack weights.
  virtual void Pack(KernelCall&) {}
  // May be called from several threads at once.
  virtual void Run(KernelCall& call) const = 0;
};

}  // namespace onnx_light::core::runtime
