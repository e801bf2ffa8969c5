// Gemm in plain C++.
#include <algorithm>

#include "../builtins.h"

namespace onnx_light::kernels {
namespace {

// A task is one block of the result. It packs B a panel at a time, so that the inner loop is the same
// whatever is transposed. A panel fits in the first-level cache. The panels' sums are added in double, so a
// long sum does not drift.
constexpr int64_t kRows = 64, kColumns = 32, kDepth = 128;

struct Gemm : KernelBase {
  explicit Gemm(const KernelContext& context)
      : KernelBase(context),
        alpha(context.Float("alpha", 1)),
        beta(context.Float("beta", 1)),
        transpose_a(context.Int("transA", 0) != 0),
        transpose_b(context.Int("transB", 0) != 0),
        minimum_tasks(context.Tuned("parallel.minimum_tasks")) {
    DeclineUnless(context.opset() < 29 || context.input_rank(0) == 2, "it takes a matrix as A only");
  }

  void Run(KernelCall& call) const override {
    call.Input(0).dtype() == kDouble ? Multiply<double>(call) : Multiply<float>(call);
  }

  template <class T>
  void Multiply(KernelCall& call) const {
    const Tensor a = call.Input(0), b = call.Input(1), c = call.Input(2);
    if (a.rank() != 2 || b.rank() != 2 || a.dim(!transpose_a) != b.dim(transpose_b)) {
      Fail("cannot multiply ", a.shape(), " by ", b.shape(), " with transA=", transpose_a,
           ", transB=", transpose_b);
    }
    const int64_t m = a.dim(transpose_a), k = b.dim(transpose_b), n = b.dim(!transpose_b);
    const Shape c_steps = c ? BroadcastStrides(c.shape(), {m, n}) : Shape{0, 0};
    const T *a_data = a.As<T>(), *b_data = b.As<T>(), *c_data = c && beta != 0 ? c.As<T>() : nullptr;
    T* y = call.Output(0, a.dtype(), {m, n}).As<T>();
    const int64_t a_row = transpose_a ? 1 : k, a_depth = transpose_a ? m : 1;
    const int64_t b_depth = transpose_b ? 1 : n, b_column = transpose_b ? k : 1;
    const int64_t blocks_across = (n + kColumns - 1) / kColumns;
    const int64_t tasks = (m + kRows - 1) / kRows * blocks_across;

    const auto block = [&](int64_t task, int) {
      const int64_t top = task / blocks_across * kRows, left = task % blocks_across * kColumns;
      const int64_t rows = std::min(kRows, m - top), columns = std::min(kColumns, n - left);
      double totals[kRows][kColumns] = {};
      T panel[kDepth][kColumns] = {};
      for (int64_t front = 0; front < k; front += kDepth) {
        const int64_t depth = std::min(kDepth, k - front);
        for (int64_t p = 0; p < depth; ++p) {
          for (int64_t j = 0; j < columns; ++j)
            panel[p][j] = b_data[(front + p) * b_depth + (left + j) * b_column];
        }
        for (int64_t i = 0; i < rows; ++i) {
          T sums[kColumns] = {};
          for (int64_t p = 0; p < depth; ++p) {
            const T factor = a_data[(top + i) * a_row + (front + p) * a_depth];
            for (int64_t j = 0; j < kColumns; ++j) sums[j] += factor * panel[p][j];
          }
          for (int64_t j = 0; j < kColumns; ++j) totals[i][j] += sums[j];
        }
      }
      for (int64_t i = top; i < top + rows; ++i) {
        for (int64_t j = left; j < left + columns; ++j) {
          const T product = static_cast<T>(alpha * totals[i - top][j - left]);
          y[i * n + j] = c_data ? product + beta * c_data[i * c_steps[0] + j * c_steps[1]] : product;
        }
      }
    };
    if (tasks >= minimum_tasks) return call.ParallelFor(tasks, block);
    for (int64_t task = 0; task < tasks; ++task) block(task, 0);
  }

  float alpha, beta;
  bool transpose_a, transpose_b;
  int64_t minimum_tasks;
};

}  // namespace

void AddGemmKernels(KernelList& list) {
  const Parameter minimum_tasks{"parallel.minimum_tasks",
                                /*default_value=*/2,
                                /*minimum=*/1,
                                /*maximum=*/int64_t{1} << 40,
                                {1, 2, 4, 8, 16}};
  list.Add<Gemm>("Gemm")
      .Opsets(7)
      .Dtypes({kFloat, kDouble})
      .Tunable({minimum_tasks},
               R"([{"inputs": [[8, 32], [32, 64]]}, {"inputs": [[32, 64], [64, 128]]},
          {"inputs": [[128, 128], [128, 128]]}])");
}

}  // namespace onnx_light::kernels
