#include <include_reduction_kernels.h>

#include <cmath>

#include "check.h"

using namespace check;
namespace kernel = onnx::onnx_kernels::kernel;  // through the alias, on purpose

namespace {

const kernel::KernelContext context(DefaultOpset(18));
constexpr double kInf = INFINITY;

// `rows` are the results for {1, 2} and {3, 4}, and `all` that for the four together.
template <class Kernel>
void CheckOverloads(const Kernel& reduce, const Values& rows, double all, double empty) {
  static_assert(std::is_base_of_v<kernel::KernelBase, Kernel> && !Kernel::CanRunInPlace());
  for (const DataType dtype : {kFloat, kDouble}) {
    const Tensor x = Make({2, 2}, {1, 2, 3, 4}, dtype), axes = Ints({-1});
    Close(reduce(x), {1, 1}, {all}, 1e-7);
    Close(reduce(x, false), {}, {all}, 1e-7);
    Close(reduce(x, Ints({})), {1, 1}, {all}, 1e-7);
    Close(reduce(x, axes), {2, 1}, rows, 1e-7);
    Close(reduce(x, axes, false, true), {2}, rows, 1e-7);
    CHECK(reduce(x, false, true).shape() == x.shape());
    Close(reduce(Tensor(dtype, {2, 0}), axes), {2, 1}, {empty, empty});

    Tensor scalar(dtype, {}), column(dtype, {2, 1}), integers(kInt64, {2, 1}), missing, alias = x;
    reduce(x, false, false, scalar);
    Close(scalar, {}, {all}, 1e-7);
    reduce(x, axes, true, false, column);
    Close(column, {2, 1}, rows, 1e-7);
    CHECK_THROWS("must have shape [2], and has [2, 1]", reduce(x, axes, false, false, column));
    CHECK_THROWS("must have ONNX element type", reduce(x, axes, true, false, integers));
    CHECK_THROWS("missing", reduce(x, true, false, missing));
    CHECK_THROWS("share no memory", reduce(x, true, true, alias));
    CHECK_THROWS("axis 2 is out of range", reduce(x, Ints({2})));
    CHECK_THROWS("name an axis twice", reduce(x, Ints({1, -1})));
    CHECK_THROWS("expected ONNX element type 7", reduce(x, x));
  }
  CHECK_THROWS("got ONNX element type 9", reduce(Make({1}, {1}, kBool)));
}

template <class Leaf, class Family>
void CheckMode(typename Family::Mode mode, const Values& rows, double all, double empty) {
  CheckOverloads<Family>(Leaf(context), rows, all, empty);
  CheckOverloads(Family(context, mode), rows, all, empty);
}

}  // namespace

TEST(ReductionClasses) {
  using namespace kernel;
  const auto lse = [](double a, double b) { return std::log(std::exp(a) + std::exp(b)); };
  CheckOverloads(ReduceSum(context), {3, 7}, 10, 0);
  CheckOverloads(ReduceMean(context), {1.5, 3.5}, 2.5, 0);
  CheckOverloads(ReduceProd(context), {2, 12}, 24, 1);
  CheckMode<ReduceL1, ReduceL1L2>(ReduceL1L2::Mode::kL1, {3, 7}, 10, 0);
  CheckMode<ReduceL2, ReduceL1L2>(ReduceL1L2::Mode::kL2, {std::sqrt(5), 5}, std::sqrt(30), 0);
  CheckMode<ReduceSumSquare, ReduceL1L2>(ReduceL1L2::Mode::kSumSquare, {5, 25}, 30, 0);
  CheckMode<ReduceLogSum, ReduceLogSumOp>(ReduceLogSumOp::Mode::kLogSum, {std::log(3), std::log(7)},
                                          std::log(10), -kInf);
  CheckMode<ReduceLogSumExp, ReduceLogSumOp>(ReduceLogSumOp::Mode::kLogSumExp, {lse(1, 2), lse(3, 4)},
                                             lse(lse(1, 2), lse(3, 4)), -kInf);
  CheckMode<ReduceMax, ReduceMinMax>(ReduceMinMax::Mode::kMax, {2, 4}, 4, -kInf);
  CheckMode<ReduceMin, ReduceMinMax>(ReduceMinMax::Mode::kMin, {1, 3}, 1, kInf);
}

TEST(ReducingNoAxesStillAppliesTheTerm) {
  const Tensor x = Make({3}, {-2, -0.0, 3});
  CHECK(SameBits(kernel::ReduceSum(context)(x, true, true), x));
  Close(kernel::ReduceL1(context)(x, true, true), {3}, {2, 0, 3});
  Close(kernel::ReduceSumSquare(context)(x, Ints({}), false, true), {3}, {4, 0, 9});
}

TEST(IntegerReductionsWrapOrSaturate) {
  const Tensor x = Make({2}, {-0x1p63, -0x1p63}, kInt64);
  Close(kernel::ReduceSum(context)(x), {1}, {0});
  Close(kernel::ReduceL1(context)(x), {1}, {0});
  Close(kernel::ReduceMean(context)(x), {1}, {-0x1p63});
  Close(kernel::ReduceL2(context)(x), {1}, {0x1p63});
  Close(kernel::ReduceLogSum(context)(x), {1}, {0});
}

TEST(PositionClasses) {
  using namespace kernel;
  static_assert(!ArgReduce::CanRunInPlace() && std::is_base_of_v<ArgReduce, ArgMin>);
  const Tensor x = Make({2, 3}, {5, 1, 5, 1, 1, 7});
  Close(ArgMax(context)(x), {1, 3}, {0, 0, 1});
  Close(ArgMin(context)(x, 0, false, true), {3}, {1, 1, 0});
  Close(ArgReduce(context, ArgReduce::Mode::kMin)(x, -1), {2, 1}, {1, 0});
  Tensor output(kInt64, {2}), floats(kFloat, {2});
  const ArgReduce arg_max(context, ArgReduce::Mode::kMax);
  arg_max(x, 1, false, true, output);
  Close(output, {2}, {2, 2});
  CHECK_THROWS("must have shape [2, 1]", arg_max(x, 1, true, false, output));
  CHECK_THROWS("must have ONNX element type 7", arg_max(x, 1, false, false, floats));
  CHECK_THROWS("out of range", arg_max(x, -3));
  CHECK_THROWS("is empty", arg_max(Tensor(kFloat, {0, 2})));
}
