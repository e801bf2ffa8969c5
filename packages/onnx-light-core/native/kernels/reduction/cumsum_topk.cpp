// CumSum, CumProd and TopK, which go through a tensor row by row along one axis.
#include <onnx_light/rows.h>

#include <functional>
#include <numeric>

#include "../builtins.h"

namespace onnx_light::kernels {
namespace {

// These loops cost about half as much as Softmax's.
constexpr ParallelThreshold kThreshold(2 * kRowsThreshold);

template <class Combine, int kNeutral>
struct Cumulative {
  explicit Cumulative(const KernelContext& context)
      : exclusive(context.Int("exclusive", 0) != 0), reverse(context.Int("reverse", 0) != 0) {}

  RowLayout Layout(const KernelCall& call) const {
    return RowLayout::Along(call.Input(0).shape(), OnlyInteger(call.Input(1), "axis"));
  }

  template <class T>
  void operator()(const T* x, T* y, const RowBlock& block) const {
    if (block.step != 1) return SumTogether(x, y, block.rows, block.length, block.step);
    for (int64_t at = 0; at < block.rows * block.length; at += block.length) {
      SumTogether(x + at, y + at, 1, block.length, 1);
    }
  }

  // Advances along `rows` interleaved rows at once.
  template <class T>
  void SumTogether(const T* x, T* y, int64_t rows, int64_t length, int64_t step) const {
    // Unsigned sums wrap around as signed ones are meant to.
    using Total = std::conditional_t<std::is_integral_v<T>, uint64_t, double>;
    Total totals[RowLayout::kMaxInterleavedRows];
    std::fill_n(totals, rows, kNeutral);
    for (int64_t i = 0; i < length; ++i) {
      const int64_t at = (reverse ? length - 1 - i : i) * step;
      for (int64_t row = 0; row < rows; ++row) {
        const Total before = totals[row];
        totals[row] = Combine()(before, static_cast<Total>(x[at + row]));
        y[at + row] = static_cast<T>(exclusive ? before : totals[row]);
      }
    }
  }

  bool exclusive, reverse;
};

// The result is always sorted. Ties go to the lower index, and NaN counts as the largest value.
class TopK : public KernelBase {
 public:
  explicit TopK(const KernelContext& context)
      : KernelBase(context),
        axis_(context.Int("axis", -1)),
        k_(context.Int("k", -1)),
        largest_(context.Int("largest", 1) != 0) {
    context.Has("sorted");
  }

  void Run(KernelCall& call) const override {
    WithType<float, double, int32_t, int64_t>(call.Input(0).dtype(),
                                              [&](auto element) { Find<decltype(element)>(call); });
  }

 private:
  template <class T>
  void Find(KernelCall& call) const {
    Shape shape = call.Input(0).shape();
    const RowLayout layout = RowLayout::Along(shape, axis_);
    const int64_t k = call.Input(1) ? OnlyInteger(call.Input(1), "k") : k_, length = layout.length,
                  inner = layout.inner;
    Require(k >= 0 && k <= length, "k must lie in [0, ", length, "], got ", k);
    shape[NormalizeAxis(axis_, shape.size())] = k;
    const T* x = call.Input(0).As<T>();
    T* values = call.Output(0, DataTypeOf<T>(), shape).template As<T>();
    int64_t* indices = call.Output(1, kInt64, shape).AsInt64();
    if (shape.Product() == 0) return;
    Require(length <= UINT32_MAX, "an axis of ", length, " is too long");

    constexpr int64_t kSpareKeys = 64;  // With a small k, these make the buffer fill up less often.
    const int64_t capacity = std::is_same_v<T, float> ? std::min(length, 2 * k + kSpareKeys) : length;
    uint64_t* buffers = call.Scratch<uint64_t>(capacity * call.threads());
    const int64_t rows = layout.outer * inner, rows_per_task = 1 + kRowsThreshold / length;
    call.ParallelFor((rows + rows_per_task - 1) / rows_per_task, [&](int64_t task, int thread) {
      uint64_t* keys = buffers + thread * capacity;
      for (int64_t row = task * rows_per_task; row < std::min(rows, (task + 1) * rows_per_task); ++row) {
        const T* from = x + row / inner * length * inner + row % inner;
        Select(from, length, inner, k, keys, capacity);
        for (int64_t i = 0, to = row / inner * k * inner + row % inner; i < k; ++i, to += inner) {
          indices[to] = static_cast<uint32_t>(keys[i]);
          values[to] = from[indices[to] * inner];
        }
      }
    });
  }

  // Returns an integer that sorts as the value does, with both zeros equal and NaN last.
  static uint32_t SortableBits(float value) {
    constexpr uint32_t kSign = 1u << 31;
    uint32_t bits;
    std::memcpy(&bits, &value, sizeof(bits));
    if (value != value) return UINT32_MAX;
    return bits & kSign ? kSign - (bits ^ kSign) : kSign + bits;
  }

  // A key has the value in its high half and the index in its low half, and the smallest keys win.
  uint64_t Key(float value, int64_t index) const {
    const uint32_t bits = SortableBits(value);
    return uint64_t{largest_ ? ~bits : bits} << 32 | static_cast<uint64_t>(index);
  }

  // Leaves the best k keys sorted at the front of `keys`. Whenever that buffer is full only the best k stay,
  // and the worst of them is the bound that later keys must beat.
  void Select(const float* x, int64_t length, int64_t step, int64_t k, uint64_t* keys,
              int64_t capacity) const {
    uint64_t bound = UINT64_MAX;
    int64_t held = 0;
    for (int64_t i = 0; i < length; ++i) {
      const uint64_t key = Key(x[i * step], i);
      if (key > bound) continue;
      if (held == capacity) {
        std::nth_element(keys, keys + k - 1, keys + held);
        bound = keys[k - 1];
        held = k;
      }
      keys[held++] = key;
    }
    std::nth_element(keys, keys + k - 1, keys + held);
    std::sort(keys, keys + k);
  }

  // The other types do not fit in a key beside the index, so the keys are only the indices.
  template <class T>
  void Select(const T* x, int64_t length, int64_t step, int64_t k, uint64_t* keys, int64_t) const {
    std::vector<T> values(length);  // Sorting needs values that hold still, which a caller's array may not.
    for (int64_t i = 0; i < length; ++i) values[i] = x[i * step];
    const auto is_less = [](T a, T b) { return a < b || (a == a && b != b); };
    std::iota(keys, keys + length, 0);
    std::partial_sort(keys, keys + k, keys + length, [&](uint64_t i, uint64_t j) {
      if (is_less(values[i], values[j])) return !largest_;
      return is_less(values[j], values[i]) ? largest_ : i < j;
    });
  }

  int64_t axis_, k_;  // k is an attribute before opset 10.
  bool largest_;
};

template <class Combine, int kNeutral>
KernelBase* MakeCumulative(const KernelContext& context) {
  return new RowsKernel<Cumulative<Combine, kNeutral>, float, double, int32_t, int64_t>(context, kThreshold);
}

}  // namespace

void AddCumSumTopKKernels(KernelList& list) {
  list.Add("CumSum", MakeCumulative<std::plus<>, 0>).Dtypes({kFloat, kDouble, kInt32, kInt64});
  list.Add("CumProd", MakeCumulative<std::multiplies<>, 1>).Dtypes({kFloat, kDouble, kInt32, kInt64});
  list.Add<TopK>("TopK").Dtypes({kFloat, kDouble, kInt32, kInt64});
}

}  // namespace onnx_light::kernels
