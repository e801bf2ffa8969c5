// The forward DFT and STFT, for lengths that the model fixes and that have only small prime factors.
#include <algorithm>
#include <cmath>

#include "gemm/threading.h"
#include "kernels/kernels.h"
#include "kernels/signal/fft.simd.h"

namespace onnx_light_cpu {
namespace {

constexpr int64_t kLargestRadix = 61;     // A stage costs as many operations for each sample as its radix.
constexpr int64_t kMostLength = 1 << 16;  // Each thread holds two copies of a vector of signals.

// Where one signal and its spectrum start.
struct Signal {
  const float* samples;
  float* spectrum;
};

class Fourier : public KernelBase {
 protected:
  Fourier(const KernelContext& context, int64_t length, int64_t onesided_default)
      : KernelBase(context), length_(length), onesided_(context.Int("onesided", onesided_default) != 0) {
    DeclineUnless(length >= 1 && length <= kMostLength, "the length is not fixed, or is too large");
    for (int64_t radix = 2; radix <= kLargestRadix; ++radix) {
      for (; length % radix == 0; length /= radix) radices_.push_back(radix);
    }
    DeclineUnless(length == 1, "the length has a large prime factor");
  }

  void Pack(KernelCall& call) override {
    const double turn = 2 * std::acos(-1.0);
    roots_ = call.Keep<double>(2 * length_);
    for (int64_t k = 0; k < length_; ++k) {
      const double angle = -turn * static_cast<double>(k) / static_cast<double>(length_);
      const bool is_whole = 4 * k % length_ == 0;  // On the axes, both parts are exactly 0, 1 or -1.
      roots_[2 * k] = is_whole ? std::round(std::cos(angle)) : std::cos(angle);
      roots_[2 * k + 1] = is_whole ? std::round(std::sin(angle)) : std::sin(angle);
    }
  }

  // Returns the one integer in a constant input, or -1.
  static int64_t Fixed(const KernelContext& context, size_t input) {
    const Tensor constant = context.constant(input);
    return constant && constant.size() == 1 ? constant.Ints()[0] : -1;
  }

  int64_t bins() const { return onesided_ ? length_ / 2 + 1 : length_; }

  // What all the signals of one run have in common. The steps count floats.
  struct Batch {
    int64_t signals, samples, parts;  // A shorter signal is filled up with zeros. A real one has one part.
    int64_t sample_step, bin_step;
    const float* window = nullptr;
  };

  template <class Locate>
  void Transform(KernelCall& call, const Batch& batch, const Locate& locate) const {
    Require(batch.parts == 1 || batch.parts == 2, "the last axis of a signal must have length 1 or 2");
    Require(batch.parts == 1 || !onesided_, "a one-sided transform needs a real signal");
    const int64_t lanes = Fft().lanes, doubles = 2 * length_ * lanes,
                  samples = std::min(batch.samples, length_);
    double* memory = call.Scratch<double>(2 * doubles * call.threads());
    call.ParallelFor(CeilDiv(batch.signals, lanes), [&](int64_t task, int thread) {
      double *x = memory + 2 * thread * doubles, *spare = x + doubles;
      const int64_t used = std::min(lanes, batch.signals - task * lanes);
      std::fill_n(x, doubles, 0.0);
      for (int64_t lane = 0; lane < used; ++lane) {
        const float* from = locate(task * lanes + lane).samples;
        for (int64_t i = 0; i < samples; ++i, from += batch.sample_step) {
          const double weight = batch.window ? batch.window[i] : 1;
          x[2 * i * lanes + lane] = from[0] * weight;
          if (batch.parts == 2) x[(2 * i + 1) * lanes + lane] = from[1] * weight;
        }
      }
      int64_t stride = 1;
      for (const int64_t radix : radices_) {
        Fft().stage(x, spare, length_, radix, stride, roots_);
        std::swap(x, spare);
        stride *= radix;
      }
      for (int64_t lane = 0; lane < used; ++lane) {
        float* to = locate(task * lanes + lane).spectrum;
        for (int64_t i = 0; i < bins(); ++i, to += batch.bin_step) {
          to[0] = static_cast<float>(x[2 * i * lanes + lane]);
          to[1] = static_cast<float>(x[(2 * i + 1) * lanes + lane]);
        }
      }
    });
  }

  int64_t length_;
  bool onesided_;

 private:
  std::vector<int64_t> radices_;
  double* roots_ = nullptr;
};

class Dft : public Fourier {
 public:
  explicit Dft(const KernelContext& context)
      : Fourier(context, context.has_input(1) ? Fixed(context, 1) : context.input_dim(0, AxisOf(context)),
                /*onesided_default=*/0),
        axis_(AxisOf(context)) {
    DeclineUnless(context.Int("inverse", 0) == 0, "it has no inverse");
  }

  void Run(KernelCall& call) const override {
    const Tensor x = call.Input(0);
    Require(axis_ < x.rank() - 1, "the input has rank ", x.rank(), ", which is too low");
    Shape shape = x.shape();
    const int64_t samples = shape[axis_], parts = shape.back(),
                  inner = shape.Product(axis_ + 1, shape.size() - 1);
    shape[axis_] = bins();
    shape.back() = 2;
    float* y = call.Output(0, kFloat, shape).AsFloat();
    const Batch batch{shape.Product(0, axis_) * inner, samples, parts, inner * parts, inner * 2};
    Transform(call, batch, [&](int64_t i) {
      return Signal{x.AsFloat() + (i / inner * samples * inner + i % inner) * parts,
                    y + (i / inner * bins() * inner + i % inner) * 2};
    });
  }

 private:
  static int AxisOf(const KernelContext& context) {
    const int rank = context.input_rank(0);
    const int64_t axis =
        context.has_input(2) ? Fixed(context, 2) : context.Int("axis", context.opset() < 20 ? 1 : -2);
    DeclineUnless(axis >= -rank && axis < rank - 1 && axis != -1,
                  "the axis is not known, or is out of range");
    return NormalizeAxis(axis, rank);
  }

  int axis_;
};

struct Stft : Fourier {
  explicit Stft(const KernelContext& context)
      : Fourier(context, FrameLength(context), /*onesided_default=*/1) {}

  static int64_t FrameLength(const KernelContext& context) {
    if (context.has_input(3)) return Fixed(context, 3);
    return context.has_input(2) ? context.input_dim(2, 0) : context.input_dim(0, 1);
  }

  void Run(KernelCall& call) const override {
    const Tensor x = call.Input(0), window = call.Input(2);
    Require(x.rank() == 2 || x.rank() == 3, "the signal must have rank 2 or 3, got shape ", x.shape());
    Require(!window || window.shape() == Shape{length_}, "the window must have shape [", length_, "]");
    const int64_t samples = x.dim(1), parts = x.rank() == 2 ? 1 : x.dim(2);
    Require(length_ <= samples, "frame_length must lie in [1, ", samples, "], got ", length_);
    const int64_t hop = call.Input(1).size() == 1 ? call.Input(1).Ints()[0] : 0;
    Require(hop > 0, "frame_step must be one positive number");
    const int64_t frames = (samples - length_) / hop + 1;
    float* y = call.Output(0, kFloat, {x.dim(0), frames, bins(), 2}).AsFloat();
    Transform(call, {x.dim(0) * frames, length_, parts, parts, 2, FloatsOrNull(window)}, [&](int64_t i) {
      return Signal{x.AsFloat() + (i / frames * samples + i % frames * hop) * parts, y + i * bins() * 2};
    });
  }
};

}  // namespace

void AddSignalKernels(KernelList& list) {
  list.Add<Dft>("DFT").Dtypes({kFloat});
  list.Add<Stft>("STFT").Dtypes({kFloat});
}

}  // namespace onnx_light_cpu
