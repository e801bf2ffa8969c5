// CumSum and TopK, which go through a tensor line by line along one axis.
#include <algorithm>

#include "builtins.h"

namespace onnx_light::kernels {
namespace {

constexpr int64_t kGrain = 8192;  // elements that are worth a thread

struct Lines {
  Lines(const Shape& shape, int at)
      : outer(shape.Product(0, at)), length(shape[at]), inner(shape.Product(at + 1, shape.size())) {}
  int64_t outer, length, inner;
};

int64_t OnlyInteger(const Tensor& tensor, const char* name) {
  Require(tensor.size() == 1, name, " must have one element, and has shape ", tensor.shape());
  return tensor.Ints()[0];
}

struct CumSum : KernelBase {
  explicit CumSum(const KernelContext& context)
      : KernelBase(context),
        exclusive(context.Int("exclusive", 0) != 0),
        reverse(context.Int("reverse", 0) != 0) {}

  void Run(KernelCall& call) const override {
    // Unsigned sums wrap around as signed ones are meant to.
    call.Input(0).dtype() == kFloat ? Sum<float, double>(call) : Sum<uint64_t, uint64_t>(call);
  }

  template <class T, class Total>
  void Sum(KernelCall& call) const {
    const Tensor input = call.Input(0), output = call.Output(0, input.dtype(), input.shape());
    const Lines lines(input.shape(), NormalizeAxis(OnlyInteger(call.Input(1), "axis"), input.rank()));
    if (input.size() == 0) return;
    const T* x = static_cast<const T*>(input.data());
    T* y = static_cast<T*>(output.data());
    constexpr int64_t kStrip = 64;  // neighbouring lines that advance together
    const int64_t inner = lines.inner, strips = (inner + kStrip - 1) / kStrip,
                  step = reverse ? -inner : inner;
    call.ParallelRanges(
        lines.outer * strips, kGrain / lines.length / std::min(inner, kStrip),
        [&](int64_t begin, int64_t end) {
          for (int64_t i = begin; i < end; ++i) {
            const int64_t column = i % strips * kStrip, width = std::min(kStrip, inner - column);
            int64_t at = (i / strips * lines.length + (reverse ? lines.length - 1 : 0)) * inner + column;
            Total totals[kStrip];
            std::fill_n(totals, width, 0);
            for (int64_t k = 0; k < lines.length; ++k, at += step) {
              for (int64_t j = 0; j < width; ++j) {
                const Total before = totals[j];
                totals[j] += x[at + j];
                y[at + j] = static_cast<T>(exclusive ? before : totals[j]);
              }
            }
          }
        });
  }

  bool exclusive, reverse;
};

// The result is always sorted. Ties go to the lower index, and NaN counts as the largest value.
struct TopK : KernelBase {
  explicit TopK(const KernelContext& context)
      : KernelBase(context), axis(context.Int("axis", -1)), largest(context.Int("largest", 1) != 0) {
    context.Has("sorted");
  }

  // The value's rank above its index, so that the smallest keys win.
  uint64_t Key(float value, int64_t index) const {
    uint32_t bits;
    std::memcpy(&bits, &value, sizeof(bits));
    const uint32_t sign = 1u << 31, rank = value != value ? ~0u
                                           : bits & sign  ? sign - (bits ^ sign)
                                                          : sign + bits;
    return uint64_t{largest ? ~rank : rank} << 32 | static_cast<uint64_t>(index);
  }

  void Run(KernelCall& call) const override {
    Shape shape = call.Input(0).shape();
    const int at = NormalizeAxis(axis, shape.size());
    const Lines lines(shape, at);
    const int64_t k = shape[at] = OnlyInteger(call.Input(1), "k"), length = lines.length, inner = lines.inner;
    Require(k >= 0 && k <= length, "k must lie in [0, ", length, "], got ", k);
    const float* x = call.Input(0).AsFloat();
    float* values = call.Output(0, kFloat, shape).AsFloat();
    int64_t* indices = call.Output(1, kInt64, shape).AsInt64();
    if (shape.Product() == 0) return;
    Require(length <= UINT32_MAX, "an axis of ", length, " is too long");
    const int64_t count = lines.outer * inner, run = 1 + kGrain / length, room = std::min(length, 2 * k + 64);
    uint64_t* memory = call.Scratch<uint64_t>(room * call.threads());
    call.ParallelFor((count + run - 1) / run, [&](int64_t task, int thread) {
      uint64_t* keys = memory + thread * room;
      for (int64_t line = task * run; line < std::min(count, (task + 1) * run); ++line) {
        const float* from = x + line / inner * length * inner + line % inner;
        Select(from, length, inner, k, keys, room);
        for (int64_t i = 0, to = line / inner * k * inner + line % inner; i < k; ++i, to += inner) {
          indices[to] = static_cast<uint32_t>(keys[i]);
          values[to] = from[indices[to] * inner];
        }
      }
    });
  }

  // Whenever the room is full, the best k stay, and the worst of them is the bar for all that follow.
  void Select(const float* x, int64_t length, int64_t step, int64_t k, uint64_t* keys, int64_t room) const {
    uint64_t bar = ~uint64_t{0};
    int64_t held = 0;
    for (int64_t i = 0; i < length; ++i) {
      const uint64_t key = Key(x[i * step], i);
      if (key > bar) continue;
      if (held == room) std::nth_element(keys, keys + k - 1, keys + held), bar = keys[k - 1], held = k;
      keys[held++] = key;
    }
    std::nth_element(keys, keys + k - 1, keys + held);
    std::sort(keys, keys + k);
  }

  int64_t axis;
  bool largest;
};

}  // namespace

void AddAlongAxisKernels(KernelList& list) {
  list.Add<CumSum>("CumSum").Dtypes({kFloat, kInt64});
  list.Add<TopK>("TopK").Opsets(10).Dtypes({kFloat});
}

}  // namespace onnx_light::kernels
