// TensorFlow's CropAndResize, which samples boxes of images on a grid that includes their corners.
#include <algorithm>
#include <cmath>

#include "gemm/threading.h"
#include "kernels/vision/vision.h"

namespace onnx_light_cpu {
namespace {

// A position between two rows, or between two columns.
struct Sample {
  static constexpr int64_t kOutside = -1;
  int64_t low, high;
  float fraction;
};

class CropAndResize : public KernelBase {
 public:
  explicit CropAndResize(const KernelContext& context)
      : KernelBase(context),
        is_nearest_(PositionOf(context.String("mode", "bilinear"), {"bilinear", "nearest"}) == 1),
        outside_(context.Float("extrapolation_value", 0)) {
    DeclineUnless(context.num_inputs() == 4 && context.input_dtype(1) == kFloat &&
                      context.input_dtype(2) == kInt32 && context.input_dtype(3) == kInt32,
                  "it takes float boxes, and int32 indices and sizes");
  }

  void Run(KernelCall& call) const override {
    const Tensor x = call.Input(0), boxes = call.Input(1), indices = call.Input(2), size = call.Input(3);
    Require(x.rank() == 4 && indices.rank() == 1 && boxes.shape() == Shape{indices.size(), 4} &&
                size.shape() == Shape{2},
            "expected images of rank 4, four edges and an index for each box, and two sizes");
    const int64_t count = indices.size(), channels = x.dim(1), height = size.As<int32_t>()[0],
                  width = size.As<int32_t>()[1];
    Require(height > 0 && width > 0, "crop_size must be positive, got ", Shape{height, width});
    const int32_t* images = indices.As<int32_t>();
    for (int64_t i = 0; i < count; ++i) {
      Require(images[i] >= 0 && images[i] < x.dim(0), "batch_indices must lie in [0, ", x.dim(0) - 1,
              "], got ", images[i]);
    }
    float* y = call.Output(0, kFloat, {count, channels, height, width}).AsFloat();
    if (count == 0 || channels == 0) return;

    // Each box has its rows, and then its columns.
    Sample* samples = call.Scratch<Sample>(CheckedProduct(count, height + width));
    for (int64_t box = 0; box < count; ++box) {
      const float* edges = boxes.AsFloat() + 4 * box;
      Locate(edges[0], edges[2], height, x.dim(2), samples + box * (height + width));
      Locate(edges[1], edges[3], width, x.dim(3), samples + box * (height + width) + height);
    }
    const int64_t row_step = x.dim(3), plane_step = x.dim(2) * row_step;
    call.ParallelRanges(count * channels, GrainFor(height * width), [&](int64_t begin, int64_t end) {
      for (int64_t item = begin; item < end; ++item) {
        const int64_t box = item / channels;
        const float* plane = x.AsFloat() + (images[box] * channels + item % channels) * plane_step;
        const Sample *rows = samples + box * (height + width), *columns = rows + height;
        for (int64_t i = 0; i < height; ++i)
          SampleRow(plane, row_step, rows[i], columns, width, y + (item * height + i) * width);
      }
    });
  }

 private:
  // The edges are fractions of an axis that has `length` pixels.
  void Locate(float first, float last, int64_t count, int64_t length, Sample* samples) const {
    const auto span = static_cast<float>(length - 1);
    const float step = count > 1 ? (last - first) * span / static_cast<float>(count - 1) : 0;
    for (int64_t i = 0; i < count; ++i) {
      // The two products are kept apart from their sum, which must not round otherwise where there is an FMA.
      const volatile float start = first * span, advance = static_cast<float>(i) * step;
      float position = i + 1 < count ? start + advance : last * span;
      if (count == 1) position = 0.5f * (first + last) * span;
      if (!(position >= 0 && position <= span)) {
        samples[i] = {Sample::kOutside, Sample::kOutside, 0};
        continue;
      }
      const int64_t low = std::min(static_cast<int64_t>(position), length - 1);
      const float fraction = position - static_cast<float>(low);
      const int64_t high = std::min(fraction > 0 ? low + 1 : low, length - 1);
      samples[i] = {is_nearest_ && fraction >= 0.5f ? high : low, high, fraction};
    }
  }

  void SampleRow(const float* plane, int64_t row_step, const Sample& row, const Sample* columns,
                 int64_t count, float* y) const {
    if (row.low == Sample::kOutside) return void(std::fill_n(y, count, outside_));
    const float *top = plane + row.low * row_step, *bottom = plane + row.high * row_step;
    const auto between = [](float a, float b, float fraction) { return a + (b - a) * fraction; };
    for (int64_t j = 0; j < count; ++j) {
      const Sample& column = columns[j];
      if (column.low == Sample::kOutside) {
        y[j] = outside_;
      } else if (is_nearest_) {
        y[j] = top[column.low];
      } else {
        y[j] = between(between(top[column.low], bottom[column.low], row.fraction),
                       between(top[column.high], bottom[column.high], row.fraction), column.fraction);
      }
    }
  }

  bool is_nearest_;
  float outside_;
};

}  // namespace

void AddCropAndResize(KernelList& list) {
  list.Add<CropAndResize>("CropAndResize").Domain("com.microsoft").Dtypes({kFloat});
}

}  // namespace onnx_light_cpu
