#include "kernels/conv/winograd_guard.h"

#include <algorithm>
#include <cstring>

#include "gemm/round_numbers.h"
#include "kernels/conv/winograd.h"

namespace onnx_light_cpu {
namespace {

// The norm of a tile may be this many times that of any of its windows. It is 2 for a uniform image, 3 in a
// padded corner, and under 4 throughout ResNet-50 on photographs.
constexpr float kMostTileRatio = 8;
// The norm of a filter may be this many times that of any of its taps. It is up to 23 in ResNet-50.
constexpr float kMostTapRatio = 64;
// A filter is sparse if more of its weights than this are 0.
constexpr float kMostZeroShare = 0.25f;

// Squared norms below this may have lost terms to underflow. Such a filter counts as dead, and such a window
// as empty.
constexpr float kLeastSquaredNorm = 1e-30f;
// With these two bounds the transforms cannot overflow for an input whose squared norm is finite.
constexpr float kMostFilterSquaredNorm = 1e24f, kLeastChannelShare = 1e-24f;
// A channel with no larger share than this is one that no filter reads.
constexpr float kDeadChannelShare = 1e-12f;

// Statistics of the filters of one panel. Every array has one entry for each filter.
struct PanelStatistics {
  PanelStatistics(const Panels& weights, int64_t panel, float* channel_shares)
      : filters(weights.width(panel)) {
    const int64_t channels = weights.depth / kWinogradTaps, step = weights.step(panel);
    const float* start = weights.start(panel);
    for (int tap = 0; tap < kWinogradTaps; ++tap) {
      float tap_norms[kWidestPanel] = {};
      for (int64_t c = 0; c < channels; ++c) AddRow(start + (tap * channels + c) * step, tap_norms);
      for (int j = 0; j < filters; ++j) {
        squared_norms[j] += tap_norms[j];
        weakest_taps[j] = tap == 0 ? tap_norms[j] : std::min(weakest_taps[j], tap_norms[j]);
      }
    }
    float inverses[kWidestPanel];
    for (int j = 0; j < filters; ++j) inverses[j] = dead(j) ? 0 : 1 / squared_norms[j];
    for (int64_t c = 0; c < channels; ++c) {
      float squares[kWidestPanel] = {};
      for (int tap = 0; tap < kWinogradTaps; ++tap) {
        const float* row = start + (tap * channels + c) * step;
        for (int j = 0; j < filters; ++j) squares[j] += row[j] * row[j];
      }
      for (int j = 0; j < filters; ++j) {
        unread_channels[j] += squares[j] == 0;
        squares[j] *= inverses[j];
      }
      channel_shares[c] = *std::max_element(squares, squares + filters);
    }
  }

  void AddRow(const float* __restrict row, float* __restrict tap_norms) {
    for (int j = 0, count = filters; j < count; ++j) {
      int32_t word;
      std::memcpy(&word, row + j, sizeof word);
      bits[j] |= word;
      zeros[j] += row[j] == 0;
      tap_norms[j] += row[j] * row[j];
    }
  }

  bool dead(int j) const { return squared_norms[j] < kLeastSquaredNorm; }

  bool Suits(int j, int64_t channels, int64_t dead_channels) const {
    if (dead(j)) return true;
    const bool finite = squared_norms[j] < kMostFilterSquaredNorm;
    const bool lopsided = squared_norms[j] > kMostTapRatio * kMostTapRatio * weakest_taps[j];
    const bool round = (bits[j] & kWeightLowBits) == 0;
    const auto live_weights = static_cast<float>(kWinogradTaps * (channels - dead_channels));
    const auto live_zeros = static_cast<float>(zeros[j] - kWinogradTaps * dead_channels);
    const bool sparse = unread_channels[j] > dead_channels || live_zeros > kMostZeroShare * live_weights;
    return finite && !lopsided && !round && !sparse;
  }

  int filters;
  float squared_norms[kWidestPanel] = {}, weakest_taps[kWidestPanel] = {};
  int32_t bits[kWidestPanel] = {}, zeros[kWidestPanel] = {}, unread_channels[kWidestPanel] = {};
};

// Looks at a tile that has `rows` x `columns` outputs, in maps of WinogradTable::squared_norms. A NaN or an
// infinity fails the comparison too.
bool AcceptsTile(const float* norms, const float* inexact_norms, int64_t step, int64_t rows,
                 int64_t columns) {
  float column_norms[kWinogradIn] = {}, total = kLeastSquaredNorm;
  for (int i = 0; i < kWinogradIn; ++i) {
    for (int j = 0; j < kWinogradIn; ++j) column_norms[j] += norms[i * step + j];
  }
  for (const float norm : column_norms) total += norm;
  const float least = total / (kMostTileRatio * kMostTileRatio);
  for (int64_t i = 0; i < rows; ++i) {
    const float* top = inexact_norms + i * step;
    for (int j = 0; j < kWinogradIn; ++j) column_norms[j] = top[j] + top[step + j] + top[2 * step + j];
    for (int64_t j = 0; j < columns; ++j) {
      if (!(column_norms[j] + column_norms[j + 1] + column_norms[j + 2] > least)) return false;
    }
  }
  return true;
}

}  // namespace

bool WinogradGuard::AcceptsFilters(KernelCall& call, const Panels& weights) {
  channel_shares_ = call.Keep<float>(weights.depth / kWinogradTaps);
  return call.Remember([&] { return ExamineFilters(call, weights); });
}

bool WinogradGuard::ExamineFilters(KernelCall& call, const Panels& weights) {
  const int64_t channels = weights.depth / kWinogradTaps, panels = weights.count();
  float* shares = call.Scratch<float>(panels * channels);
  PanelStatistics* statistics = call.Scratch<PanelStatistics>(panels);
  call.ParallelFor(panels, [&](int64_t panel, int) {
    new (statistics + panel) PanelStatistics(weights, panel, shares + panel * channels);
  });

  int64_t dead_channels = 0;
  for (int64_t c = 0; c < channels; ++c) {
    float share = kLeastChannelShare;
    for (int64_t panel = 0; panel < panels; ++panel) share = std::max(share, shares[panel * channels + c]);
    channel_shares_[c] = share;
    dead_channels += share <= kDeadChannelShare;
  }
  for (int64_t panel = 0; panel < panels; ++panel) {
    for (int j = 0; j < statistics[panel].filters; ++j) {
      if (!statistics[panel].Suits(j, channels, dead_channels)) return false;
    }
  }
  return true;
}

std::vector<int64_t> WinogradGuard::RefusedTiles(KernelCall& call, const Geometry& g, const float* x) const {
  // The maps have one value for each pixel that a tile reads, with zeros for the padding.
  const WinogradTiles tiles(g);
  const int64_t height = tiles.down * kWinogradOut + kWinogradKernel - 1;
  const int64_t width = tiles.across * kWinogradOut + kWinogradKernel - 1, size = g.batch * height * width;
  float *norms = call.Scratch<float>(2 * size), *inexact_norms = norms + size;
  call.ParallelRanges(g.batch * height, GrainFor(width * g.channels), [&](int64_t begin, int64_t end) {
    std::fill(norms + begin * width, norms + end * width, 0.0f);
    std::fill(inexact_norms + begin * width, inexact_norms + end * width, 0.0f);
    for (int64_t line = begin; line < end; ++line) {
      const int64_t row = line % height - g.y.before, at = line * width + g.x.before;
      if (row < 0 || row >= g.y.input) continue;
      const float* pixels = x + (line / height * g.y.input + row) * g.x.input * g.channels;
      WinogradLoops().squared_norms(pixels, g.x.input, g.channels, channel_shares_, kInputLowBits, norms + at,
                                    inexact_norms + at);
    }
  });

  constexpr int64_t kTileCost = 128;  // in elements copied
  bool* accepted = call.Scratch<bool>(tiles.count);
  call.ParallelRanges(tiles.count, GrainFor(kTileCost), [&](int64_t begin, int64_t end) {
    for (int64_t tile = begin; tile < end; ++tile) {
      const WinogradTiles::Place place = tiles.PlaceOf(tile);
      const int64_t at = (place.image * height + place.top) * width + place.left;
      accepted[tile] = AcceptsTile(norms + at, inexact_norms + at, width, place.rows, place.columns);
    }
  });
  std::vector<int64_t> refused;
  for (int64_t tile = 0; tile < tiles.count; ++tile) {
    if (!accepted[tile]) refused.push_back(tile);
  }
  return refused;
}

}  // namespace onnx_light_cpu
