// NonMaxSuppression.
#include "kernels/vision/vision.h"

#include <algorithm>
#include <cmath>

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
    const float overlap = Scalar<float>(call.Input(3), "iou_threshold"),
                floor = Scalar<float>(call.Input(4), "score_threshold");
    Require(overlap >= 0 && overlap <= 1, "iou_threshold must lie in [0, 1], got ", overlap);
    const bool has_floor = static_cast<bool>(call.Input(4));
    const float *boxes = call.Input(0).AsFloat(), *scores = call.Input(1).AsFloat();

    const int64_t lists = limit ? shape.Product(0, 2) : 0, step = RoundUp(limit, 16);
    Candidate* heaps = call.Scratch<Candidate>(count * call.threads());
    float* tables = call.Scratch<float>(kBoxFields * step * call.threads());
    std::fill_n(tables, kBoxFields * step * call.threads(), 0.0f);
    int32_t *chosen = call.Scratch<int32_t>(lists * limit), *sizes = call.Scratch<int32_t>(lists);
    const int64_t run = 1 + 4096 / (count + 1);
    call.ParallelFor(CeilDiv(lists, run), [&](int64_t task, int thread) {
      for (int64_t list = task * run; list < std::min(lists, (task + 1) * run); ++list) {
        Candidate *heap = heaps + thread * count, *end = heap;
        for (int32_t i = 0; i < count; ++i) {
          const float score = scores[list * count + i];
          if (has_floor ? score > floor : score == score) *end++ = {score, i};
        }
        // A heap, because the limit is often reached long before the last candidate.
        std::make_heap(heap, end);
        float* kept = tables + thread * kBoxFields * step;
        int32_t size = 0;
        for (; end != heap && size < limit; std::pop_heap(heap, end--)) {
          float box[kBoxFields];
          Describe(boxes + (list / classes * count + heap->index) * 4, box);
          if (Vision().overlaps(box, kept, step, size, overlap)) continue;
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
      for (int32_t i = 0; i < sizes[list]; ++i)
        *y++ = list / classes, *y++ = list % classes, *y++ = chosen[list * limit + i];
    }
  }

  // A NaN anywhere ends up in the area, and such a box overlaps nothing.
  void Describe(const float* given, float* box) const {
    for (int axis = 0; axis < 2; ++axis) {
      const float a = given[axis], b = given[2 + axis];
      box[kLowY + axis] = centred ? a - b / 2 : a < b ? a : b;
      box[kHighY + axis] = centred ? a + b / 2 : a < b ? b : a;
    }
    box[kArea] = (box[kHighY] - box[kLowY]) * (box[kHighX] - box[kLowX]);
  }

  bool centred;
};

}  // namespace

void AddVisionKernels(KernelList& list) {
  list.Add<NonMaxSuppression>("NonMaxSuppression").Opsets(10).Dtypes({kFloat});
  AddResizeKernels(list);
}

}  // namespace onnx_light_cpu
