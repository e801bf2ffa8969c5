// NonMaxSuppression.
#include <algorithm>
#include <cmath>

#include "kernels/vision/vision.h"
#include "kernels/vision/vision.simd.h"

namespace onnx_light_cpu {
namespace {

struct NonMaxSuppression : KernelBase {
  struct Candidate {
    float score;
    int32_t index;
    // The greatest comes first: the higher score, and then the lower index.
    bool operator<(const Candidate& other) const {
      return score < other.score || (score == other.score && index > other.index);
    }
  };

  explicit NonMaxSuppression(const KernelContext& context)
      : KernelBase(context), centred(context.Int("center_point_box", 0) != 0) {
    for (size_t i = 0; i < context.num_inputs(); ++i) {
      DeclineUnless(!context.has_input(i) || context.input_dtype(i) == (i == 2 ? kInt64 : kFloat),
                    "it takes floats and an int64 limit only");
    }
  }

  template <class T>
  static T Scalar(const Tensor& given, const char* name) {
    Require(!given || given.size() == 1, name, " must have one element");
    return given ? *given.As<T>() : T{0};
  }

  void Run(KernelCall& call) const override {
    const Shape shape = call.Input(1).shape(), box_shape = call.Input(0).shape();
    Require(shape.size() == 3 && box_shape == Shape{shape[0], shape[2], 4}, "boxes ", box_shape,
            " do not fit scores ", shape);
    const int64_t classes = shape[1], count = shape[2];
    Require(count <= INT32_MAX, "there are too many boxes");
    const int64_t limit =
        std::clamp<int64_t>(Scalar<int64_t>(call.Input(2), "max_output_boxes_per_class"), 0, count);
    const float iou_threshold = Scalar<float>(call.Input(3), "iou_threshold");
    const float score_threshold = Scalar<float>(call.Input(4), "score_threshold");
    Require(iou_threshold >= 0 && iou_threshold <= 1, "iou_threshold must lie in [0, 1], got ",
            iou_threshold);
    const bool has_score_threshold = static_cast<bool>(call.Input(4));
    const float *boxes = call.Input(0).AsFloat(), *scores = call.Input(1).AsFloat();

    // Each class of each image has its own list of boxes.
    const int64_t lists = limit ? shape.Product(0, 2) : 0, step = RoundUp(limit, kMaxLanes);
    Candidate* heaps = call.Scratch<Candidate>(count * call.threads());
    float* tables = call.Scratch<float>(kBoxFields * step * call.threads());
    std::fill_n(tables, kBoxFields * step * call.threads(), 0.0f);
    int32_t *chosen = call.Scratch<int32_t>(lists * limit), *sizes = call.Scratch<int32_t>(lists);
    constexpr int64_t kBoxesPerTask = 4096;  // Sorting this many takes longer than waking a thread.
    const int64_t lists_per_task = 1 + kBoxesPerTask / (count + 1);
    call.ParallelFor(CeilDiv(lists, lists_per_task), [&](int64_t task, int thread) {
      for (int64_t list = task * lists_per_task; list < std::min(lists, (task + 1) * lists_per_task);
           ++list) {
        Candidate *heap = heaps + thread * count, *end = heap;
        for (int32_t i = 0; i < count; ++i) {
          const float score = scores[list * count + i];
          if (has_score_threshold ? score > score_threshold : !std::isnan(score)) *end++ = {score, i};
        }
        // A heap beats sorting, because the limit is often reached long before the last candidate.
        std::make_heap(heap, end);
        float* kept = tables + thread * kBoxFields * step;
        int32_t size = 0;
        for (; end != heap && size < limit; std::pop_heap(heap, end--)) {
          float box[kBoxFields];
          ReadBox(boxes + (list / classes * count + heap->index) * 4, box);
          if (Vision().overlaps(box, kept, step, size, iou_threshold)) continue;
          for (int field = 0; field < kBoxFields; ++field) kept[field * step + size] = box[field];
          chosen[list * limit + size++] = heap->index;
        }
        sizes[list] = size;
      }
    });

    int64_t total = 0;
    for (int64_t list = 0; list < lists; ++list) total += sizes[list];
    int64_t* y = call.Output(0, kInt64, {total, 3}).AsInt64();
    for (int64_t list = 0; list < lists; ++list) {
      for (int32_t i = 0; i < sizes[list]; ++i) {
        *y++ = list / classes;
        *y++ = list % classes;
        *y++ = chosen[list * limit + i];
      }
    }
  }

  // A NaN anywhere ends up in the area, and such a box overlaps nothing.
  void ReadBox(const float* given, float* box) const {
    for (int axis = 0; axis < 2; ++axis) {
      const float a = given[axis], b = given[2 + axis];
      if (centred) {
        box[kLowY + axis] = a - b / 2;
        box[kHighY + axis] = a + b / 2;
      } else {
        box[kLowY + axis] = a < b ? a : b;
        box[kHighY + axis] = a < b ? b : a;
      }
    }
    box[kArea] = (box[kHighY] - box[kLowY]) * (box[kHighX] - box[kLowX]);
  }

  bool centred;
};

}  // namespace

void AddVisionKernels(KernelList& list) {
  AddCropAndResize(list);
  list.Add<NonMaxSuppression>("NonMaxSuppression").Opsets(10).Dtypes({kFloat});
  AddResizeKernels(list);
  AddSamplingKernels(list);
}

}  // namespace onnx_light_cpu
