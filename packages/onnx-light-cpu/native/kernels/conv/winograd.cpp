#include "kernels/conv/winograd.h"

#include <numeric>

namespace onnx_light_cpu {
namespace {

// A pass takes at most this many MR tiles of rows, so that its transformed tiles stay in the cache.
constexpr int64_t kMostRowTiles = 16;
// Weights of more floats than this for each point leave the first-level cache, so a block needs more rows to
// repay reading them.
constexpr int64_t kCachedPointFloats = 8192;
// Weights of more floats than this for each point are too large for every thread to read them all.
constexpr int64_t kMostPrivatePointFloats = 32768;

// Rounds up to an odd number of cache lines, so that the 36 points do not share cache sets.
int64_t Staggered(int64_t floats) { return (CeilDiv(floats, kLineFloats) | 1) * kLineFloats; }

}  // namespace

// The three stages for a block of up to `capacity` tiles, which starts at tile `first`.
struct Winograd::Pass {
  const Winograd& owner;
  const Geometry& g;
  WinogradTiles tiles;
  const float* x;
  const Product& result;
  const Blocking& blocking;
  const float* zeros;
  int64_t capacity = 0;
  float* memory = nullptr;
  int64_t first = 0, count = 0;

  int64_t input_step() const { return Staggered(capacity * owner.channels_); }
  int64_t output_step() const { return Staggered(capacity * owner.filters_); }
  int64_t floats() const { return kWinogradPoints * (input_step() + output_step()); }
  float* products() const { return memory + kWinogradPoints * input_step(); }

  void TransformInput(int64_t tile) const {
    const WinogradTiles::Place place = tiles.PlaceOf(first + tile);
    const float* pixels[kWinogradPoints];
    for (int i = 0; i < kWinogradIn; ++i) {
      for (int j = 0; j < kWinogradIn; ++j) {
        const int64_t row = place.top + i - g.y.before, column = place.left + j - g.x.before;
        const bool inside = row >= 0 && row < g.y.input && column >= 0 && column < g.x.input;
        pixels[i * kWinogradIn + j] =
            inside ? x + ((place.image * g.y.input + row) * g.x.input + column) * g.channels : zeros;
      }
    }
    WinogradLoops().input(pixels, g.channels, memory + tile * g.channels, input_step());
  }

  // Computes one of `groups` equal groups of a point's panels.
  void MultiplyPoint(int64_t point, int64_t group = 0, int64_t groups = 1) const {
    Product product{{memory + point * input_step(), g.channels},
                    Panels::Over(owner.weights_ + point * owner.point_step_, g.channels, owner.filters_),
                    products() + point * output_step(),
                    owner.filters_};
    product.upcoming = owner.weights_ + (point + 1) % kWinogradPoints * owner.point_step_;
    const int64_t panels = product.b.count();
    MultiplyBlock(product, blocking, 0, count, panels * group / groups, panels * (group + 1) / groups);
  }

  void TransformOutput(int64_t tile) const {
    const WinogradTiles::Place place = tiles.PlaceOf(first + tile);
    const int64_t filters = owner.filters_;
    float* pixels[kWinogradOut * kWinogradOut] = {};
    for (int i = 0; i < place.rows; ++i) {
      float* line =
          result.c + ((place.image * g.y.output + place.top + i) * g.x.output + place.left) * filters;
      for (int j = 0; j < place.columns; ++j) pixels[i * kWinogradOut + j] = line + j * filters;
    }
    const bool relu = result.activation.kind == Activation::kRelu;
    WinogradLoops().output(products() + tile * filters, output_step(), filters, pixels, result.bias,
                           result.addend, result.c, relu);
    if (relu) return;
    for (int i = 0; i < place.rows; ++i)
      result.activation.ApplyToRows(pixels[i * kWinogradOut], place.columns, filters, filters);
  }
};

void Winograd::Pack(KernelCall& call, const Panels& direct) {
  channels_ = direct.depth / kWinogradTaps;
  filters_ = direct.columns;
  point_step_ = Staggered(Panels::Floats(channels_, filters_));
  weights_ = call.Keep<float>(kWinogradPoints * point_step_);
  if (call.Restoring()) return;
  const Panels first = Panels::Over(weights_, channels_, filters_);
  call.ParallelFor(direct.count(), [&](int64_t panel, int) {
    const int64_t tap = channels_ * direct.step(panel);
    WinogradLoops().weights(direct.start(panel), tap, tap, first.start(panel), point_step_);
  });
}

void Winograd::Run(KernelCall& call, const Geometry& g, const float* x, const Product& result,
                   const Blocking& blocking) const {
  float* zeros = call.Scratch<float>(channels_);
  std::fill_n(zeros, channels_, 0.0f);
  Pass pass{*this, g, WinogradTiles(g), x, result, blocking, zeros};
  const int64_t tiles = pass.tiles.count, threads = call.threads(), mr = Gemm().tile_rows;

  // With many tiles, each thread takes its own blocks through all three stages, within its own cache.
  const int64_t tile_bytes = kWinogradPoints * sizeof(float) * (channels_ + filters_);
  const int64_t fitting = blocking.block_bytes * 3 / 2 / tile_bytes / mr * mr;
  pass.capacity = std::clamp(fitting, (point_step_ > kCachedPointFloats ? 4 : 2) * mr, kMostRowTiles * mr);
  if (point_step_ <= kMostPrivatePointFloats && tiles >= 2 * pass.capacity * threads) {
    const int64_t units = CeilDiv(tiles, mr), blocks = RoundUp(CeilDiv(tiles, pass.capacity), threads);
    float* memory = call.Scratch<float>(pass.floats() * threads);
    call.ParallelFor(blocks, [&](int64_t block, int thread) {
      Pass own = pass;
      own.memory = memory + thread * pass.floats();
      own.first = units * block / blocks * mr;
      own.count = std::min(tiles, units * (block + 1) / blocks * mr) - own.first;
      for (int64_t tile = 0; tile < own.count; ++tile) own.TransformInput(tile);
      for (int64_t point = 0; point < kWinogradPoints; ++point) own.MultiplyPoint(point);
      for (int64_t tile = 0; tile < own.count; ++tile) own.TransformOutput(tile);
    });
    return;
  }

  // Every block reads all the weights, so with large weights or few tiles all threads work on one block.
  pass.capacity = RoundUp(CeilDiv(tiles, CeilDiv(tiles, kMostRowTiles * mr)), mr);
  pass.memory = call.Scratch<float>(pass.floats());
  // The points are cut into as many groups of panels as it takes to give each thread the same number of
  // tasks.
  const int64_t groups = std::min(threads / std::gcd<int64_t, int64_t>(threads, kWinogradPoints),
                                  CeilDiv(filters_, Gemm().panel_columns));
  for (; pass.first < tiles; pass.first += pass.count) {
    pass.count = std::min(pass.capacity, tiles - pass.first);
    call.ParallelFor(pass.count, [&](int64_t tile, int) { pass.TransformInput(tile); });
    call.ParallelFor(kWinogradPoints * groups,
                     [&](int64_t task, int) { pass.MultiplyPoint(task / groups, task % groups, groups); });
    call.ParallelFor(pass.count, [&](int64_t tile, int) { pass.TransformOutput(tile); });
  }
}

}  // namespace onnx_light_cpu
