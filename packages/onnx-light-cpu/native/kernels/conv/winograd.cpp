#include "kernels/conv/winograd.h"

#include <algorithm>

namespace onnx_light_cpu {
namespace {

// A step of an odd number of cache lines, so that the 36 points do not share cache sets.
int64_t Staggered(int64_t floats) { return (CeilDiv(floats, 16) | 1) * 16; }

}  // namespace

// The three stages for a block of up to `capacity` tiles, which starts at tile `first`.
struct Winograd::Pass {
  const Winograd& owner;
  const Geometry& g;
  const float* x;
  const Product& result;
  const Blocking& blocking;
  const float* zeros;
  int64_t capacity;
  float* memory = nullptr;
  int64_t first = 0, count = 0;

  int64_t input_step() const { return Staggered(capacity * owner.channels_); }
  int64_t output_step() const { return Staggered(capacity * owner.filters_); }
  int64_t floats() const { return kWinogradPoints * (input_step() + output_step()); }
  float* products() const { return memory + kWinogradPoints * input_step(); }

  struct Place {
    int64_t image, top, left;
  };
  Place PlaceOf(int64_t tile) const {
    const int64_t across = CeilDiv(g.x.output, kWinogradOut), down = CeilDiv(g.y.output, kWinogradOut);
    const int64_t line = (first + tile) / across;
    return {line / down, line % down * kWinogradOut, (first + tile) % across * kWinogradOut};
  }

  void TransformInput(int64_t tile) const {
    const Place place = PlaceOf(tile);
    const float* pixels[kWinogradPoints];
    for (int i = 0; i < kWinogradIn; ++i) {
      for (int j = 0; j < kWinogradIn; ++j) {
        const int64_t row = place.top + i - g.y.before, column = place.left + j - g.x.before;
        const bool inside = row >= 0 && row < g.y.input && column >= 0 && column < g.x.input;
        pixels[i * kWinogradIn + j] =
            inside ? x + ((place.image * g.y.input + row) * g.x.input + column) * g.channels : zeros;
      }
    }
    Image().winograd_input(pixels, g.channels, memory + tile * g.channels, input_step());
  }

  void MultiplyPoint(int64_t point) const {
    Product product{{memory + point * input_step(), g.channels},
                    Panels::Over(owner.weights_ + point * owner.point_step_, g.channels, owner.filters_),
                    products() + point * output_step(),
                    owner.filters_};
    product.upcoming = owner.weights_ + (point + 1) % kWinogradPoints * owner.point_step_;
    MultiplyHere(product, blocking, count);
  }

  bool TransformOutput(int64_t tile) const {
    const Place place = PlaceOf(tile);
    const int64_t filters = owner.filters_, width = std::min<int64_t>(kWinogradOut, g.x.output - place.left);
    float* pixels[kWinogradOut * kWinogradOut] = {};
    for (int i = 0; i < kWinogradOut && place.top + i < g.y.output; ++i) {
      float* line =
          result.c + ((place.image * g.y.output + place.top + i) * g.x.output + place.left) * filters;
      for (int j = 0; j < width; ++j) pixels[i * kWinogradOut + j] = line + j * filters;
    }
    const bool relu = result.activation.kind == Activation::kRelu;
    const bool finite = Image().winograd_output(products() + tile * filters, output_step(), filters, pixels,
                                                result.bias, result.addend, result.c, relu);
    for (int i = 0; !relu && i < kWinogradOut; ++i) {
      if (float* line = pixels[i * kWinogradOut]) result.activation.Apply(line, line, width * filters);
    }
    return finite;
  }
};

void Winograd::Pack(KernelCall& call, const Panels& direct) {
  channels_ = direct.depth / 9;
  filters_ = direct.columns;
  point_step_ = Staggered(Panels::Floats(channels_, filters_));
  weights_ = call.Keep<float>(kWinogradPoints * point_step_);
  const Panels first = Panels::Over(weights_, channels_, filters_);
  call.ParallelFor(direct.count(), [&](int64_t panel, int) {
    const int64_t tap = channels_ * direct.step(panel);
    Image().winograd_weights(direct.start(panel), tap, tap, first.start(panel), point_step_);
  });
}

bool Winograd::Run(KernelCall& call, const Geometry& g, const float* x, const Product& result,
                   const Blocking& blocking) const {
  const int64_t tiles = Tiles(g), threads = call.threads(), unit = Gemm().tile_rows;
  float* zeros = call.Scratch<float>(channels_);
  std::fill_n(zeros, channels_, 0.0f);
  std::atomic<bool> finite{true};

  // With many tiles each thread takes blocks through all three stages, within its own cache. Every block
  // reads all the weights, though, so large weights and few tiles make one block that all threads work on.
  const int64_t fitting =
      blocking.block_bytes * 3 / 2 / (kWinogradPoints * 4 * (channels_ + filters_)) / unit * unit;
  const int64_t own = std::clamp(fitting, (point_step_ > 8192 ? 4 : 2) * unit, 16 * unit);
  if (point_step_ <= 32768 && tiles >= 2 * own * threads) {
    const int64_t units = CeilDiv(tiles, unit), blocks = RoundUp(CeilDiv(tiles, own), threads);
    const Pass model{*this, g, x, result, blocking, zeros, own};
    float* memory = call.Scratch<float>(model.floats() * threads);
    call.ParallelFor(blocks, [&](int64_t block, int thread) {
      Pass pass = model;
      pass.memory = memory + thread * model.floats();
      pass.first = units * block / blocks * unit;
      pass.count = std::min(tiles, units * (block + 1) / blocks * unit) - pass.first;
      for (int64_t tile = 0; tile < pass.count; ++tile) pass.TransformInput(tile);
      for (int64_t point = 0; point < kWinogradPoints; ++point) pass.MultiplyPoint(point);
      for (int64_t tile = 0; tile < pass.count; ++tile) {
        if (!pass.TransformOutput(tile)) finite = false;
      }
    });
    return finite;
  }

  Pass pass{*this, g, x, result, blocking, zeros, RoundUp(CeilDiv(tiles, CeilDiv(tiles, 16 * unit)), unit)};
  pass.memory = call.Scratch<float>(pass.floats());
  for (; pass.first < tiles; pass.first += pass.count) {
    pass.count = std::min(pass.capacity, tiles - pass.first);
    call.ParallelFor(pass.count, [&](int64_t tile, int) { pass.TransformInput(tile); });
    call.ParallelFor(kWinogradPoints, [&](int64_t point, int) { pass.MultiplyPoint(point); });
    call.ParallelFor(pass.count, [&](int64_t tile, int) {
      if (!pass.TransformOutput(tile)) finite = false;
    });
  }
  return finite;
}

}  // namespace onnx_light_cpu
