#pragma once

#include "kernels/kernels.h"

namespace onnx_light_cpu {

// These read the tuned values of `layer_norm`.
void AddChannelNormalizationKernels(KernelList& list, const KernelEntry& layer_norm);

}  // namespace onnx_light_cpu
