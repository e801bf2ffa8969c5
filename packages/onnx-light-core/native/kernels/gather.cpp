#include "builtins.h"
#include "copy.h"

namespace onnx_light::kernels {
namespace {

struct Gather : KernelBase {
  explicit Gather(const KernelContext& context) : KernelBase(context), axis(context.Int("axis", 0)) {}

  void Run(KernelCall& call) const override {
    const Tensor x = call.Input(0), indices = call.Input(1);
    const Shape from = x.shape(), picked = indices.shape();
    const int at = NormalizeAxis(axis, from.size());
    Shape shape = from.Slice(0, at);
    shape.append(picked.begin(), picked.end());
    shape.append(from.begin() + at + 1, from.end());
    const Tensor y = call.Output(0, x.dtype(), shape);
    const int64_t row = from.Product(at + 1, from.size()) * static_cast<int64_t>(x.element_size());
    if (indices.dtype() == kInt32) {
      Rows(call, x, indices.As<int32_t>(), indices.size(), from[at], row, y);
    } else {
      Rows(call, x, indices.AsInt64(), indices.size(), from[at], row, y);
    }
  }

  template <class Index>
  static void Rows(KernelCall& call, const Tensor& x, const Index* indices, int64_t count, int64_t length,
                   int64_t row, const Tensor& y) {
    const auto checked = [length](int64_t index) {
      Require(index >= -length && index < length, "index ", index, " is out of range for a dimension of ",
              length);
      return index < 0 ? index + length : index;
    };
    if (y.size() == 0) return;
    const char* source = static_cast<const char*>(x.data());
    char* target = static_cast<char*>(y.data());
    call.ParallelRanges(static_cast<int64_t>(y.bytes()) / row, kCopyGrain / row,
                        [&](int64_t begin, int64_t end) {
                          for (int64_t i = begin, outer = begin / count, k = begin % count; i < end; ++i) {
                            const char* from = source + (outer * length + checked(indices[k])) * row;
                            // Constant sizes make single moves.
                            row == 4   ? std::memcpy(target + i * 4, from, 4)
                            : row == 8 ? std::memcpy(target + i * 8, from, 8)
                                       : std::memcpy(target + i * row, from, row);
                            if (++k == count) k = 0, ++outer;
                          }
                        });
  }

  int64_t axis;
};

}  // namespace

void AddGatherKernels(KernelList& list) { list.Add<Gather>("Gather"); }

}  // namespace onnx_light::kernels
