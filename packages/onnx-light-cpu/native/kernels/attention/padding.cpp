// Packs the real tokens of a padded batch, and unpacks them. _fusions/attention/padding.py has the method.
#include <algorithm>

#include "kernels/attention/padding.h"

namespace onnx_light_cpu {
namespace {

// Takes [batch, position] flags, and keeps those positions and the first of each text. Gives their indices in
// the flattened batch, and for each position the place among them of the last one up to it.
struct KeptPositions : KernelBase {
  using KernelBase::KernelBase;

  void Run(KernelCall& call) const override {
    const Tensor flags = call.Input(0);
    Require(flags.rank() == 2, "expected [batch, position], got ", flags.shape());
    const auto* needed = static_cast<const uint8_t*>(flags.data());
    int64_t* places = call.Output(1, kInt64, flags.shape()).AsInt64();
    int64_t count = 0;
    for (int64_t i = 0; i < flags.size(); ++i) {
      if (needed[i] || i % flags.dim(1) == 0) ++count;
      places[i] = count - 1;
    }
    int64_t* positions = call.Output(0, kInt64, {1, count}).AsInt64();
    for (int64_t i = flags.size() - 1; i >= 0; --i) positions[places[i]] = i;
  }
};

// Gathers along the first two axes as one. Where nothing is left out, the result is a view.
struct TakeTokens : KernelBase {
  using KernelBase::KernelBase;

  void Run(KernelCall& call) const override {
    const Tensor x = call.Input(0), indices = call.Input(1);
    Require(x.rank() >= 2 && indices.rank() == 2, "cannot take ", indices.shape(), " of ", x.shape());
    Shape shape = x.shape();
    shape[0] = indices.dim(0);
    shape[1] = indices.dim(1);
    const int64_t* index = indices.AsInt64();
    const int64_t tokens = CheckedProduct(x.dim(0), x.dim(1)), count = indices.size();
    bool takes_all = count == tokens;
    for (int64_t i = 0; i < count; ++i) {
      Require(index[i] >= 0 && index[i] < tokens, "the mask does not suit the tokens ", x.shape());
      takes_all &= index[i] == i;
    }
    if (takes_all) return call.OutputView(0, x, shape);
    const float* from = x.AsFloat();
    const Tensor y = call.Output(0, kFloat, shape);
    if (y.size() == 0) return;
    float* to = y.AsFloat();
    constexpr int64_t kLeastFloatsForThread = 16384;
    const int64_t width = y.size() / count;
    call.ParallelRanges(count, CeilDiv(kLeastFloatsForThread, width), [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) std::copy_n(from + index[i] * width, width, to + i * width);
    });
  }
};

}  // namespace

void AddPaddingKernels(KernelList& list) {
  list.Add<KeptPositions>("KeptPositions").Domain(kDomain).Dtypes({kBool});
  list.Add<TakeTokens>("TakeTokens").Domain(kDomain).Dtypes({kFloat});
}

}  // namespace onnx_light_cpu
