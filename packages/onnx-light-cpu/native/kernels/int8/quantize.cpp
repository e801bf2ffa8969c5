// Conversions between floats and 8-bit tensors, and element-wise work that goes there and back within the
// cache.
#include <algorithm>

#include "kernels/elementwise/activation.h"
#include "kernels/int8/operands.h"

namespace onnx_light_cpu {
namespace {

// What QuantizeLinear and DequantizeLinear share: one scale for the tensor, or one for each slice of an axis.
class Conversion : public KernelBase {
 protected:
  Conversion(const KernelContext& context, DataType stored)
      : KernelBase(context), stored_(stored), axis_(context.Int("axis", 1)) {
    DeclineUnless(IsByte(stored) && (!context.has_input(2) || context.input_dtype(2) == stored),
                  "it takes uint8 and int8 only");
    DeclineUnless(context.input_dtype(1) == kFloat, "it takes float scales only");
    DeclineUnless(context.Int("block_size", 0) == 0, "it takes no blocks");
  }

  // Calls body(first, count, quantization) on all threads, for runs of elements that share a scale.
  template <class Body>
  void ForEachRun(KernelCall& call, const Body& body) const {
    const Tensor x = call.Input(0), scale = call.Input(1), zero = call.Input(2);
    const int64_t scale_step = scale.size() != 1, zero_step = zero && zero.size() != 1;
    int64_t slices = 1, length = x.size();
    if (scale_step || zero_step) {
      const int axis = NormalizeAxis(axis_, x.rank());
      slices = x.dim(axis);
      length = x.shape().Product(axis + 1, x.rank());
      Require(
          (!scale_step || scale.shape() == Shape{slices}) && (!zero_step || zero.shape() == Shape{slices}),
          "the scale and the zero point must have one value, or shape [", slices, "]");
    }
    const float* scales = scale.AsFloat();
    const uint8_t* zeros = zero ? BytesOf(zero) : nullptr;
    call.ParallelRanges(x.size(), kElementsPerTask, [&](int64_t begin, int64_t end) {
      int64_t slice = begin / length % slices;
      for (int64_t count = length - begin % length; begin < end; begin += count, count = length) {
        body(begin, std::min(count, end - begin),
             MakeQuantization(stored_, scales[slice * scale_step], zeros ? zeros[slice * zero_step] : 0));
        if (++slice == slices) slice = 0;
      }
    });
  }

  DataType stored_;

 private:
  int64_t axis_;
};

struct QuantizeLinear : Conversion {
  static DataType Stored(const KernelContext& context) {
    if (const int64_t named = context.Int("output_dtype", 0))
      return named == kUint8 || named == kInt8 ? static_cast<DataType>(named) : kUndefined;
    return context.has_input(2) ? context.input_dtype(2) : kUint8;
  }

  explicit QuantizeLinear(const KernelContext& context) : Conversion(context, Stored(context)) {
    const int64_t precision = context.Int("precision", 0);
    DeclineUnless(precision == 0 || precision == kFloat, "it divides in float only");
    context.Has("saturate");  // of float8
  }

  void Run(KernelCall& call) const override {
    const float* x = call.Input(0).AsFloat();
    uint8_t* y = BytesOf(call.Output(0, stored_, call.Input(0).shape()));
    ForEachRun(call, [&](int64_t first, int64_t count, const Quantization& to) {
      Int8Convert().quantize(x + first, y + first, count, to);
    });
  }
};

struct DequantizeLinear : Conversion {
  explicit DequantizeLinear(const KernelContext& context) : Conversion(context, context.input_dtype(0)) {
    const int64_t dtype = context.Int("output_dtype", 0);
    DeclineUnless(dtype == 0 || dtype == kFloat, "it gives float only");
  }

  void Run(KernelCall& call) const override {
    const uint8_t* x = BytesOf(call.Input(0));
    float* y = call.Output(0, kFloat, call.Input(0).shape()).AsFloat();
    ForEachRun(call, [&](int64_t first, int64_t count, const Quantization& from) {
      Int8Convert().dequantize(x + first, y + first, count, from);
    });
  }
};

struct DynamicQuantizeLinear : KernelBase {
  explicit DynamicQuantizeLinear(const KernelContext& context) : KernelBase(context) {
    DeclineUnless(context.num_outputs() == 3, "it gives all three outputs");
  }

  void Run(KernelCall& call) const override {
    const Tensor x = call.Input(0);
    const Quantization found = QuantizeDynamically(call, x, BytesOf(call.Output(0, kUint8, x.shape())));
    *call.Output(1, kFloat, {}).AsFloat() = found.scale;
    *BytesOf(call.Output(2, kUint8, {})) = static_cast<uint8_t>(found.zero_point);
  }
};

// y = quantize(activation(operation(dequantize(a), dequantize(b)))), where b has a's shape or is omitted.
// The inputs are a, its scale and zero point, those of y, and then b with its own.
struct QuantizedElementwise : KernelBase {
  explicit QuantizedElementwise(const KernelContext& context)
      : KernelBase(context),
        operation(OperationNamed(context.String("operation", "Add"))),
        activation(ReadActivation(context)) {
    Require(operation.arity == 2, "the operation must take two inputs");
  }

  void Run(KernelCall& call) const override {
    const Tensor a = call.Input(0), b = call.Input(5);
    Require(!b || b.shape() == a.shape(), "both inputs must have shape ", a.shape());
    const DataType dtype = call.Input(4).dtype();
    const Quantization from_a = ReadQuantization(a.dtype(), call.Input(1), call.Input(2));
    const Quantization from_b = b ? ReadQuantization(b.dtype(), call.Input(6), call.Input(7)) : from_a;
    const Quantization to = ReadQuantization(dtype, call.Input(3), call.Input(4));
    const uint8_t *first = BytesOf(a), *second = b ? BytesOf(b) : nullptr;
    uint8_t* y = BytesOf(call.Output(0, dtype, a.shape(), dtype == a.dtype() ? 0 : -1));
    call.ParallelRanges(a.size(), kElementsPerTask, [&](int64_t begin, int64_t end) {
      constexpr int64_t kPiece = 1024;
      alignas(64) float values[kPiece], others[kPiece];
      for (int64_t at = begin; at < end; at += kPiece) {
        const int64_t count = std::min(kPiece, end - at);
        Int8Convert().dequantize(first + at, values, count, from_a);
        if (second) {
          Int8Convert().dequantize(second + at, others, count, from_b);
          operation.binary(values, 1, others, 1, values, count);
        }
        activation.Apply(values, values, count);
        Int8Convert().quantize(values, y + at, count, to);
      }
    });
  }

  const Operation& operation;
  Activation activation;
};

// Returns the uint8 grid that spans a range, which includes 0.
Quantization Spanning(float low, float high) {
  // All zeros would give a scale of 0, which nothing can be divided by.
  const float scale = high != low ? (high - low) / 255 : 1, below_zero = -low;
  uint8_t zero;
  Int8Convert().quantize(&below_zero, &zero, 1, MakeQuantization(kUint8, scale, 0));
  return MakeQuantization(kUint8, scale, zero);
}

}  // namespace

Quantization QuantizeDynamically(const float* x, int64_t count, uint8_t* y) {
  float range[2] = {};
  Int8Convert().extend_range(x, count, range);
  const Quantization to = Spanning(range[0], range[1]);
  Int8Convert().quantize(x, y, count, to);
  return to;
}

Quantization QuantizeDynamically(KernelCall& call, const Tensor& tensor, uint8_t* y) {
  const float* x = tensor.AsFloat();
  const int64_t size = tensor.size(),
                pieces = std::clamp<int64_t>(size / kElementsPerTask, 1, 2 * call.threads());
  const auto edge = [&](int64_t piece) { return size * piece / pieces; };
  float *ranges = call.Scratch<float>(2 * pieces), range[2] = {};
  std::fill_n(ranges, 2 * pieces, 0.0f);
  call.ParallelFor(pieces, [&](int64_t i, int) {
    Int8Convert().extend_range(x + edge(i), edge(i + 1) - edge(i), ranges + 2 * i);
  });
  Int8Convert().extend_range(ranges, 2 * pieces, range);
  const Quantization to = Spanning(range[0], range[1]);
  call.ParallelFor(pieces, [&](int64_t i, int) {
    Int8Convert().quantize(x + edge(i), y + edge(i), edge(i + 1) - edge(i), to);
  });
  return to;
}

void AddQuantizeKernels(KernelList& list) {
  list.Add<QuantizeLinear>("QuantizeLinear").Opsets(10).Dtypes({kFloat});
  list.Add<DequantizeLinear>("DequantizeLinear").Opsets(10).Dtypes({kUint8, kInt8});
  list.Add<DynamicQuantizeLinear>("DynamicQuantizeLinear").Opsets(11).Dtypes({kFloat});
  list.Add<QuantizedElementwise>("QuantizedElementwise").Domain(kDomain).Dtypes({kUint8, kInt8});
}

}  // namespace onnx_light_cpu
