// CDist. It sums squared differences, since norms less twice the product would cancel for near neighbours.
#include <algorithm>

#include "gemm/threading.h"
#include "kernels/ml/distances.simd.h"
#include "kernels/ml/ml.h"

namespace onnx_light_cpu {
namespace {

constexpr int64_t kBlockRows = 64;  // This many rows of A go by a panel while it is in the cache.

void Measure(const PanelDistances<float>& job) { Distances().of_floats(job); }
void Measure(const PanelDistances<double>& job) { Distances().of_doubles(job); }

template <class T>
class CDist : public KernelBase {
 public:
  explicit CDist(const KernelContext& context)
      : KernelBase(context),
        squared_(PositionOf(context.String("metric", "sqeuclidean"), {"sqeuclidean", "euclidean"}) == 0) {
    DeclineUnless(context.num_inputs() == 2 && context.input_dtype(1) == DataTypeOf<T>(),
                  "it takes two inputs of one type");
  }

  void Pack(KernelCall& call) override {
    const Tensor b = call.Input(1);
    if (!b || b.rank() != 2 || b.size() == 0) return;
    packed_ = Arrange(b, call.Keep<T>(PanelElements(b)));
    call.ReleaseInput(1);
  }

  void Run(KernelCall& call) const override {
    const Tensor a = call.Input(0), given = call.Input(1);
    Require(a.rank() == 2 && (packed_.panels || given.rank() == 2), "A and B must have rank 2");
    const Points b = packed_.panels ? packed_ : Arrange(given, call.Scratch<T>(PanelElements(given)));
    Require(a.dim(1) == b.depth, "A has shape ", a.shape(), ", and B has ", b.depth, " columns");
    const int64_t rows = a.dim(0), panels = CeilDiv(b.count, kWidth);
    T* y = call.Output(0, DataTypeOf<T>(), {rows, b.count}).template As<T>();
    if (rows == 0 || b.count == 0) return;

    const int64_t cost = std::min(rows, kBlockRows) * kWidth * (b.depth + 1);
    const int64_t tasks = CeilDiv(rows, kBlockRows) * panels;
    call.ParallelRanges(tasks, Threading().minimum_work / cost, [&](int64_t begin, int64_t end) {
      for (int64_t task = begin; task < end; ++task) {
        const int64_t row = task / panels * kBlockRows, column = task % panels * kWidth;
        PanelDistances<T> job{};
        job.a = a.As<T>() + row * b.depth;
        job.panel = b.panels + column * b.depth;
        job.rows = std::min(kBlockRows, rows - row);
        job.depth = b.depth;
        job.columns = std::min(kWidth, b.count - column);
        job.squared = squared_;
        job.y = y + row * b.count + column;
        job.y_step = b.count;
        Measure(job);
      }
    });
  }

 private:
  static constexpr int64_t kWidth = kDistancePanelBytes / sizeof(T);

  struct Points {
    const T* panels = nullptr;
    int64_t count = 0, depth = 0;
  };

  static int64_t PanelElements(const Tensor& b) {
    return b.size() ? RoundUp(b.dim(0), kWidth) * b.dim(1) : 0;
  }

  static Points Arrange(const Tensor& b, T* panels) {
    const int64_t count = b.dim(0), depth = b.dim(1);
    const T* values = b.As<T>();
    for (int64_t i = 0; depth > 0 && i < RoundUp(count, kWidth); ++i) {
      T* to = panels + (i - i % kWidth) * depth + i % kWidth;
      for (int64_t k = 0; k < depth; ++k) to[k * kWidth] = i < count ? values[i * depth + k] : 0;
    }
    return {panels, count, depth};
  }

  bool squared_;
  Points packed_;
};

KernelBase* MakeCDist(const KernelContext& context) {
  if (context.input_dtype(0) == kDouble) return new CDist<double>(context);
  return new CDist<float>(context);
}

}  // namespace

void AddDistanceKernels(KernelList& list) {
  list.Add("CDist", MakeCDist).Domain("com.microsoft").Dtypes({kFloat, kDouble});
}

}  // namespace onnx_light_cpu
