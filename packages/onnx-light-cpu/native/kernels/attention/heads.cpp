#include "kernels/attention/heads.h"

#include <onnx_light/strided.h>

#include <algorithm>
#include <cmath>

#include "simd/arrays.h"

namespace onnx_light_cpu {
namespace {

constexpr int64_t kRowsPerRun = 128;  // as many as attention shares out at a time in decoding

// The keys or the values of a cache.
struct CacheHalf {
  HeadView past, fresh, present;
  bool grown = false;

  // Writes rows `first` to `last` - 1 of one head, whose first `held` rows are past ones.
  void Fill(int64_t b, int64_t h, int64_t first, int64_t last, int64_t held) const {
    const Heads to = present.heads();
    const int64_t width = present.shape[3], end = held + fresh.shape[2];
    const auto copy = [&](const HeadView& view, int64_t origin, int64_t from, int64_t until) {
      const Heads source = view.heads();
      const int64_t run = source.position_step == width ? until - from : 1;
      for (int64_t row = from; row < until; row += run) {
        if (source.halves) {
          std::copy_n(source.HalvesAt(b, h, row - origin), run * width, to.HalvesAt(b, h, row));
        } else if (to.halves) {
          Arrays().narrow(source.At(b, h, row - origin), to.HalvesAt(b, h, row), run * width);
        } else {
          std::copy_n(source.At(b, h, row - origin), run * width, to.At(b, h, row));
        }
      }
    };
    if (!grown && first < held) copy(past, 0, first, std::min(last, held));
    copy(fresh, held, std::max(first, held), std::min(last, end));
    for (int64_t row = std::max(first, end); row < last; ++row) {
      if (to.halves) {
        std::fill_n(to.HalvesAt(b, h, row), width, 0);
      } else {
        std::fill_n(to.At(b, h, row), width, 0.0f);
      }
    }
  }
};

}  // namespace

HeadView HeadView::Permuted(const Tensor& tensor, const Shape& order) {
  Require(tensor.rank() == order.size(), "expected an input of rank ", order.size(), ", got ",
          tensor.shape());
  HeadView view{tensor.AsFloat(), Shape::Filled(4 - order.size(), 1), Shape::Filled(4 - order.size(), 0)};
  const Shape strides = tensor.strides();
  for (const int64_t axis : order) {
    view.shape.push_back(tensor.dim(axis));
    view.strides.push_back(strides[static_cast<int>(axis)]);
  }
  return view;
}

HeadView HeadView::Padded(const Tensor& tensor) {
  Require(tensor.rank() <= 4, "the shape ", tensor.shape(), " has too many dimensions");
  return Permuted(tensor, Shape{0, 1, 2, 3}.Slice(0, tensor.rank()));
}

HeadView HeadView::Split(const Tensor& tensor, int64_t heads, const char* name) {
  Require(tensor.rank() == 3 && heads > 0 && tensor.dim(2) % heads == 0, name, " of shape ", tensor.shape(),
          " must have rank 3 and split into ", heads, " heads");
  const Shape steps = tensor.strides();
  const int64_t size = tensor.dim(2) / heads;
  return {tensor.AsFloat(),
          {tensor.dim(0), heads, tensor.dim(1), size},
          {steps[0], size * steps[2], steps[1], steps[2]}};
}

HeadView HeadView::Of(const Tensor& tensor, const char* name) {
  Require(tensor.rank() == 4, name, " must have rank 4, got shape ", tensor.shape());
  return {tensor.AsFloat(), tensor.shape(), tensor.strides()};
}

HeadView HeadView::OfCache(const Tensor& tensor, const char* name) {
  if (tensor.dtype() != kFloat16) return Of(tensor, name);
  Require(tensor.rank() == 4 && (tensor.dim(3) < 2 || tensor.strides()[3] == 1), name,
          " must have rank 4 and dense rows, got shape ", tensor.shape());
  return {nullptr, tensor.shape(), tensor.strides(), static_cast<uint16_t*>(tensor.data())};
}

HeadView HeadView::Scratch(KernelCall& call, const Shape& shape) {
  return {call.Scratch<float>(shape.Product()), shape, shape.Strides()};
}

Heads HeadView::heads() const {
  const auto step = [&](int axis) { return shape[axis] == 1 ? 0 : strides[axis]; };
  return {data, step(0), step(1), step(2), shape[3] == 1 ? 1 : strides[3], halves};
}

HeadView HeadView::SomeHeads(int64_t first, int64_t count) const {
  return {data + first * strides[1], {shape[0], count, shape[2], shape[3]}, strides};
}

HeadView HeadView::Compact(KernelCall& call, int64_t width) const {
  if (shape[3] == width && (width == 1 || strides[3] == 1)) return *this;
  const int64_t step = shape[3] == 1 ? 0 : strides[3];
  const HeadView copy = Scratch(call, {shape[0], shape[1], shape[2], width});
  for (int64_t row = 0, rows = width ? shape.Product(0, 3) : 0; row < rows; ++row) {
    const float* from = data + OffsetOf(row, shape, strides, 3);
    for (int64_t i = 0; i < width; ++i) copy.data[row * width + i] = from[i * step];
  }
  return copy;
}

const void* DenseData(KernelCall& call, const Tensor& tensor) {
  if (tensor.dense()) return tensor.data();
  const Shape shape = tensor.shape(), strides = tensor.strides();
  const auto size = static_cast<int64_t>(tensor.element_size());
  char* copy = call.Scratch<char>(tensor.size() * size);
  for (int64_t i = 0; i < tensor.size(); ++i) {
    std::copy_n(static_cast<const char*>(tensor.data()) + OffsetOf(i, shape, strides, shape.size()) * size,
                size, copy + i * size);
  }
  return copy;
}

const int64_t* DenseInts(KernelCall& call, const Tensor& tensor) {
  if (tensor.dtype() != kInt32) return Dense<int64_t>(call, tensor);
  int64_t* wide = call.Scratch<int64_t>(tensor.size());
  std::copy_n(Dense<int32_t>(call, tensor), tensor.size(), wide);
  return wide;
}

void RequireShape(const Shape& shape, const char* name, const Shape& expected) {
  Require(shape == expected, name, " must have shape ", expected, ", got ", shape);
}

int64_t PastLength(const KernelCall& call, CachePorts ports) {
  const Tensor key = call.Input(ports.past);
  Require(!key == !call.Input(ports.past + 1), "past_key and past_value must be given together");
  return key ? HeadView::OfCache(key, "past_key").shape[2] : 0;
}

void ExtendCache(KernelCall& call, CachePorts ports, HeadView& key, HeadView& value, int64_t rows,
                 const int64_t* held) {
  const int64_t length = PastLength(call, ports);
  const bool has_past = static_cast<bool>(call.Input(ports.past));
  if (!has_past && rows == key.shape[2] && !call.Wanted(ports.present) && !call.Wanted(ports.present + 1))
    return;
  Require(key.shape[2] == value.shape[2], "keys ", key.shape, " and values ", value.shape,
          " differ in length");
  const bool all_stay =
      !held || std::all_of(held, held + key.shape[0], [&](int64_t n) { return n == length; });

  CacheHalf halves[2];
  int64_t moved = 0;
  for (size_t i = 0; i < 2; ++i) {
    CacheHalf& half = halves[i];
    HeadView& operand = i ? value : key;
    const char* name = i ? "past_value" : "past_key";
    const size_t input = ports.past + i, output = ports.present + i;
    half.fresh = operand.Compact(call);
    Shape shape = operand.shape;
    if (has_past) {
      half.past = HeadView::OfCache(call.Input(input), name);
      if (!half.past.halves) half.past = half.past.Compact(call);
      RequireShape(half.past.shape, name, {shape[0], shape[1], length, shape[3]});
    }
    shape[2] = rows;
    const DataType dtype = has_past ? call.Input(input).dtype() : kFloat;
    half.grown = all_stay && call.IsState(input) && output < call.num_outputs();
    if (half.grown) {
      half.present = HeadView::OfCache(call.OutputGrown(output, input, /*axis=*/2, rows - length), name);
    } else if (output < call.num_outputs()) {
      half.present = HeadView::OfCache(call.Output(output, dtype, shape), name);
    } else {
      Require(dtype == kFloat, "a float16 past needs a present");
      half.present = HeadView::Scratch(call, shape);
    }
    operand = half.present;
    moved += shape[0] * shape[1] * (half.grown ? rows - length : rows) * shape[3];
  }
  if (moved == 0) return;

  // The rows are shared out as in attention, so that each thread finds those that it reads in its own cache.
  const int64_t first = halves[0].grown && halves[1].grown ? length : 0,
                runs = CeilDiv(rows - first, kRowsPerRun);
  const int64_t heads = std::max(key.shape[1], value.shape[1]);
  const int64_t items = CheckedProduct(std::max(key.shape[0], value.shape[0]) * heads, runs);
  call.ParallelRanges(items, moved < kElementsPerTask ? items : 1, [&](int64_t begin, int64_t end) {
    for (int64_t item = begin; item < end; ++item) {
      const int64_t b = item / runs / heads, h = item / runs % heads, run = item % runs;
      for (const CacheHalf& half : halves) {
        if (b >= half.present.shape[0] || h >= half.present.shape[1]) continue;
        half.Fill(b, h, first + (rows - first) * run / runs, first + (rows - first) * (run + 1) / runs,
                  held ? held[b] : length);
      }
    }
  });
}

AttentionProblem DescribeAttention(KernelCall& call, const HeadView& query, const HeadView& key,
                                   const HeadView& value, float scale, bool merged) {
  const Shape &q = query.shape, &k = key.shape, &v = value.shape;
  Require(k[0] == q[0] && k[3] == q[3] && k.Slice(0, 3) == v.Slice(0, 3) && k[1] > 0 && q[1] % k[1] == 0,
          "query ", q, ", key ", k, " and value ", v, ", by heads, do not fit together");
  const HeadView output =
      merged ? HeadView::Split(call.Output(0, kFloat, {q[0], q[2], CheckedProduct(q[1], v[3])}), q[1],
                               "the output")
             : HeadView::Of(call.Output(0, kFloat, {q[0], q[1], q[2], v[3]}), "the output");
  AttentionProblem problem;
  problem.batch = q[0];
  problem.heads = q[1];
  problem.queries = q[2];
  problem.keys = k[2];
  problem.depth = q[3];
  problem.value_depth = v[3];
  problem.group = q[1] / k[1];
  problem.query = query.Compact(call).heads();
  problem.key = key.heads();
  problem.value = value.heads();
  problem.output = output.heads();
  problem.scale = scale != 0 ? scale : 1 / std::sqrt(static_cast<float>(std::max<int64_t>(q[3], 1)));
  return problem;
}

}  // namespace onnx_light_cpu
