#include "kernels/int8/operands.h"

#include <algorithm>
#include <cmath>

#include "kernels/elementwise/activation.h"

namespace onnx_light_cpu {
namespace {

constexpr size_t kNone = InputPositions::kNone;
constexpr int64_t kSlack = 64;  // what may be read past the last column

// Allocates room for `count` values, with zeros after them.
template <class T>
T* Padded(KernelCall& call, int64_t count) {
  T* values = call.Scratch<T>(count + kSlack);
  std::fill_n(values + count, kSlack, T{});
  return values;
}

// Returns 1 if there is a value for each column, and 0 if there is one for all.
int64_t ColumnStep(const Tensor& values, const char* name, int64_t columns) {
  Require(values.size() == 1 || values.size() == columns, name, " must have 1 or ", columns, " values, not ",
          values.size());
  return values.size() != 1;
}

// Says whether a number has so few significant bits that its products with sums are often exact.
bool IsRound(float value) {
  constexpr int kMostBits = 12;
  int exponent;
  const float mantissa = std::ldexp(std::frexp(value, &exponent), kMostBits);
  return mantissa == std::trunc(mantissa);
}

Quantization Clipped(Quantization q, const std::vector<float>& bounds) {
  if (bounds.empty()) return q;
  const auto steps = [&](float bound) {
    return std::fmin(std::fmax(std::nearbyint(bound / q.scale), q.low), q.high);
  };
  Quantization clipped = q;
  clipped.low = steps(bounds[0]);
  clipped.high = steps(bounds[1]);
  return clipped;
}

}  // namespace

Quantization MakeQuantization(DataType dtype, float scale, uint8_t zero) {
  const uint8_t flip = dtype == kInt8 ? 0x80 : 0;
  const int32_t moved = zero ^ flip;
  return {scale, moved, flip, static_cast<float>(-moved), static_cast<float>(255 - moved)};
}

Quantization ReadQuantization(DataType dtype, const Tensor& scale, const Tensor& zero) {
  Require((!scale || scale.size() == 1) && (!zero || zero.size() == 1),
          "expected one scale and one zero point for the whole tensor");
  Require(IsByte(dtype) && (!zero || zero.dtype() == dtype),
          "a zero point must have its tensor's 8-bit type");
  return MakeQuantization(dtype, scale ? *scale.AsFloat() : 1, zero ? *BytesOf(zero) : 0);
}

InputPositions InputPositions::Of(const std::string& op_type) {
  using R = InputPositions;
  const auto after_x = [](std::initializer_list<size_t R::*> inputs) {
    InputPositions positions;
    size_t next = 1;
    for (const auto input : inputs) positions.*input = next++;
    return positions;
  };
  if (op_type == "MatMulInteger" || op_type == "ConvInteger") return after_x({&R::w, &R::x_zero, &R::w_zero});
  if (op_type == "MatMulIntegerToFloat")
    return after_x({&R::w, &R::x_scale, &R::w_scale, &R::x_zero, &R::w_zero, &R::bias});
  if (op_type == "DynamicQuantizeMatMul") return after_x({&R::w, &R::w_scale, &R::w_zero, &R::bias});
  InputPositions positions =
      after_x({&R::x_scale, &R::x_zero, &R::w, &R::w_scale, &R::w_zero, &R::y_scale, &R::y_zero});
  if (op_type == "QLinearMatMul") return positions;
  positions.bias = positions.y_zero + 1;
  if (op_type != "QLinearConv") positions.addend = positions.bias + 1;
  return positions;
}

Int8Kernel::Int8Kernel(const KernelContext& context)
    : KernelBase(context),
      at_(InputPositions::Of(context.op_type())),
      weight_type_(context.input_dtype(at_.w)),
      fused_(at_.addend != kNone),
      threading_(Threading::Tuned(context)) {
  const auto typed = [&](size_t i, DataType dtype) {
    return !context.has_input(i) || context.input_dtype(i) == dtype;
  };
  const auto flat = [&](size_t i) {
    return !context.has_input(i) || context.input_rank(i) == 0 || context.input_rank(i) == 1;
  };
  DeclineUnless(IsByte(weight_type_) && typed(at_.w_zero, weight_type_) &&
                    typed(at_.x_zero, context.input_dtype(0)) &&
                    (!context.has_input(at_.y_scale) || IsByte(context.input_dtype(at_.y_zero))),
                "it takes uint8 and int8 only");
  DeclineUnless(typed(at_.x_scale, kFloat) && typed(at_.w_scale, kFloat) && typed(at_.y_scale, kFloat),
                "it takes float scales only");
  DeclineUnless(
      typed(at_.bias, at_.y_scale == kNone ? kFloat : kInt32) || (fused_ && typed(at_.bias, kFloat)),
      "the bias has another type");
  for (const size_t i : {at_.x_scale, at_.x_zero, at_.y_scale, at_.y_zero}) {
    DeclineUnless(flat(i) && (context.input_rank(i) < 1 || context.input_dim(i, 0) == 1),
                  "it takes one scale and one zero point for each activation");
  }
  DeclineUnless(flat(at_.w_scale) && flat(at_.w_zero) && flat(at_.bias),
                "it takes the weights' scales and zero points by column only");
  if (!fused_) {
    for (const size_t i : {at_.x_scale, at_.w_scale, at_.y_scale})
      DeclineUnless(i == kNone || context.has_input(i), "a scale is missing");
    return;
  }
  activation_ = ReadActivation(context);
  clip_ = context.Floats("clip");
  total_clip_ = context.Floats("total_clip");
  Require((clip_.empty() || clip_.size() == 2) && (total_clip_.empty() || total_clip_.size() == 2),
          "a clip must have two bounds");
}

DataType Int8Kernel::OutputType(const KernelCall& call) const {
  if (!call.Input(at_.w_scale)) return kInt32;
  if (!call.Input(at_.y_scale)) return kFloat;
  return call.Input(call.Input(at_.addend) ? at_.addend + 4 : at_.y_zero).dtype();
}

Int8Result Int8Kernel::Result(KernelCall& call, const Quantization& x, const Shape& shape, int64_t columns,
                              void* y) const {
  const Tensor w_scale = call.Input(at_.w_scale), y_scale = call.Input(at_.y_scale),
               y_zero = call.Input(at_.y_zero), bias = call.Input(at_.bias), addend = call.Input(at_.addend);
  const DataType dtype = OutputType(call);
  Require(!addend || (!y && addend.shape() == shape), "the addend must have the output's shape and layout");
  Require(!bias || bias.size() == columns, "the bias must have ", columns, " values");
  Int8Result result{};
  result.kind = Int8Result::kSums;
  result.step = columns;
  const bool overwrites = addend && addend.dtype() == dtype;
  result.y = y ? y : call.Output(0, dtype, shape, overwrites ? static_cast<int>(at_.addend) : -1).data();
  if (!w_scale) return result;

  result.kind = y_scale ? Int8Result::kBytes : Int8Result::kFloats;
  if (y_scale) {
    result.to = Clipped(ReadQuantization(y_zero.dtype(), y_scale, y_zero), clip_);
    if (addend) {
      const auto after = [&](size_t i) { return call.Input(at_.addend + i); };
      result.residual = BytesOf(addend);
      result.residual_from = ReadQuantization(addend.dtype(), after(1), after(2));
      result.total = Clipped(ReadQuantization(dtype, after(3), after(4)), total_clip_);
    }
  } else {
    result.addend = FloatsOrNull(addend);
    result.activation = activation_;
  }
  float *scales = Padded<float>(call, columns), *shifts = Padded<float>(call, columns);
  // A fused QuantizeLinear divides. With round scales its input is exact, and one multiplier for all the
  // scales would miss the ties.
  result.divides = y_scale && fused_ && IsRound(x.scale) && w_scale.size() > 0 && IsRound(*w_scale.AsFloat());
  const float *factors = w_scale.AsFloat(), own = x.scale,
              unit = y_scale && !result.divides ? result.to.scale : 1;
  if (ColumnStep(w_scale, "the weights' scale", columns)) {
    for (int64_t j = 0; j < columns; ++j) scales[j] = own * factors[j] / unit;
  } else {
    std::fill_n(scales, columns, own * *factors / unit);
  }
  if (const float* terms = bias && bias.dtype() == kFloat ? bias.AsFloat() : nullptr) {
    for (int64_t j = 0; j < columns; ++j) shifts[j] = terms[j] / unit;
  } else {
    std::fill_n(shifts, columns, -0.0f);  // adding it changes nothing, not even the sign of a zero
  }
  result.scales = scales;
  result.bias = shifts;
  return result;
}

const int32_t* Int8Kernel::WeightZeroPoints(KernelCall& call, int64_t columns) const {
  const Tensor given = call.Input(at_.w_zero);
  const uint8_t none = 0, flip = WeightFlip(weight_type_), *bytes = given ? BytesOf(given) : &none;
  const int64_t step = given ? ColumnStep(given, "the weights' zero point", columns) : 0;
  uint8_t any = 0;
  for (int64_t j = 0, count = step ? columns : 1; j < count; ++j) any |= bytes[j] ^ flip;
  if (!any) return nullptr;
  int32_t* zeros = Padded<int32_t>(call, columns);
  for (int64_t j = 0; j < columns; ++j) zeros[j] = static_cast<int8_t>(bytes[j * step] ^ flip);
  return zeros;
}

ZeroPointTerms Int8Kernel::Terms(KernelCall& call, const Quantization& x, int32_t x_offset,
                                 const int32_t* sums, const int32_t* zeros, int64_t count, int64_t columns,
                                 int64_t depth) const {
  const Tensor bias = call.Input(at_.bias);
  const int32_t* terms = bias && bias.dtype() == kInt32 ? bias.As<int32_t>() : nullptr;
  const auto factor = static_cast<uint32_t>(x_offset - x.zero_point),
             both = static_cast<uint32_t>(depth * x.zero_point);
  uint32_t* start = Padded<uint32_t>(call, count);
  int32_t* repeated = zeros ? Padded<int32_t>(call, count) : nullptr;
  for (int64_t i = 0; i < count; ++i) start[i] = factor * sums[i];
  for (int64_t first = 0; first < count; first += columns) {
    for (int64_t j = 0; terms && j < columns; ++j) start[first + j] += terms[j];
    if (!zeros) continue;
    std::copy_n(zeros, columns, repeated + first);
    for (int64_t j = 0; j < columns; ++j) start[first + j] += both * zeros[j];
  }
  return {reinterpret_cast<const int32_t*>(start), repeated};
}

}  // namespace onnx_light_cpu
