// MatMulNBits and MatMulBnb4, and LowBitLinear, which is what fusions make of them.
#include <algorithm>

#include "kernels/elementwise/activation.h"
#include "kernels/low_bit/weights.h"

namespace onnx_light_cpu {
namespace {

// These are the numbers of bitsandbytes' formats FP4 and NF4, by quant_type.
constexpr float kBnb4Tables[2][16] = {
    {0, 1.0f / 192, 2.0f / 3, 1, 1.0f / 3, 0.5f, 1.0f / 6, 0.25f, 0, -1.0f / 192, -2.0f / 3, -1, -1.0f / 3,
     -0.5f, -1.0f / 6, -0.25f},
    {-1, -0.6961928f, -0.52507305f, -0.3949175f, -0.28444138f, -0.18477343f, -0.091050036f, 0, 0.0795803f,
     0.1609302f, 0.2461123f, 0.33791524f, 0.44070983f, 0.562617f, 0.72295684f, 1}};

// y = activation(x * weights + bias + addend), for one or several matrices on the same x.
class LowBitProduct : public KernelBase {
 public:
  void Pack(KernelCall& call) override {
    for (Part& part : parts_) {
      const Tensor zero_points = call.Input(part.input + 2);
      LowBitSource source;
      source.codes = call.Input(part.input).As<uint8_t>();
      source.column_bytes = 4 * format_.words();
      source.scales = call.Input(part.input + 1).AsFloat();
      source.table = table_;
      if (zero_points && zero_points.dtype() == kFloat) source.float_zero_points = zero_points.AsFloat();
      if (zero_points && zero_points.dtype() == kUint8) source.zero_points = zero_points.As<uint8_t>();
      part.weights.Pack(call, source);
      for (size_t i = 0; i < (zero_points ? 3 : 2); ++i) call.ReleaseInput(part.input + i);
    }
  }

  void Run(KernelCall& call) const override {
    const Tensor x = call.Input(0), addend = has_addend_ ? call.Input(1) : Tensor();
    Shape shape = x.shape();
    const int64_t depth = format_.depth, rows = x.size() / depth;
    if (shape.empty() || shape.back() != depth)
      Fail("the last dimension of A must be K = ", depth, ", got shape ", shape);
    PanelProduct products[kMostParts] = {};
    for (size_t i = 0; i < parts_.size(); ++i) {
      const Tensor bias = call.Input(parts_[i].bias);
      const int64_t columns = shape.back() = parts_[i].weights.columns();
      Require(!bias || (bias.rank() == 1 && bias.size() == columns), "bias must have shape ", Shape{columns});
      Require(!addend || addend.size() == shape.Product(), "the addend must have shape ", shape);
      float* y = call.Output(i, kFloat, shape, addend ? 1 : -1).AsFloat();
      PanelProduct& p = products[i] = DenseProduct(x.AsFloat(), rows, depth, FloatsOrNull(bias), y, columns);
      p.addend = FloatsOrNull(addend);
      p.activation = parts_[i].activation;
    }
    if (rows > 0) Multiply(call, products, rows);
  }

 protected:
  static constexpr size_t kMostParts = 4;

  LowBitProduct(const KernelContext& context, bool may_have_addend)
      : KernelBase(context),
        format_(context.Int("K", 0), context.Int("block_size", 0), context.Int("bits", 4)),
        threading_(Threading::Tuned(context)),
        has_addend_(may_have_addend && context.has_input(1)) {
    const int64_t level = context.Int("accuracy_level", 0);
    DeclineUnless(level >= 0 && level <= 4, "accuracy_level is out of range");
    DeclineUnless(!has_addend_ || (context.input_dtype(1) == kFloat && context.num_outputs() == 1),
                  "only a single product takes an addend, of floats");
    quantizes_ = level == 4;
    if (!context.Has("quant_type")) return;
    const int64_t type = context.Int("quant_type", 0);
    // The blocks of bitsandbytes run on from one column into the next.
    DeclineUnless(
        (type == 0 || type == 1) && format_.bits == 4 && format_.depth % format_.block == 0 && !quantizes_,
        "it takes FP4 and NF4 in blocks that divide K only");
    table_ = kBnb4Tables[type];
  }

  // The weights, their scales and their zero points are three inputs in a row.
  void AddPart(const KernelContext& context, size_t input, size_t bias, int64_t columns,
               Activation activation) {
    DeclineUnless(!context.has_input(bias) || context.input_dtype(bias) == kFloat, "the bias is not float");
    DeclineUnless(columns > 0 && columns <= 1 << 30, "N is out of range");
    const int64_t blocks = columns * format_.blocks();
    DeclineUnless(ConstantSize(context, input, kUint8) == columns * format_.words() * 4 &&
                      ConstantSize(context, input + 1, kFloat) == blocks,
                  "the weights and their float scales are not constants of the sizes that K and N give");
    DeclineUnless(!context.has_input(input + 2) || ConstantSize(context, input + 2, kFloat) == blocks ||
                      ConstantSize(context, input + 2, kUint8) == columns * format_.zero_point_bytes(),
                  "the zero points are not a constant with one for each block");
    DeclineUnless(!table_ || !context.has_input(input + 2), "FP4 and NF4 have no zero points");
    parts_.push_back({{format_, columns}, input, bias, activation});
    quantizes_ &= context.input_dtype(input + 2) != kFloat;  // such zero points are not integers
  }

 private:
  // Each block of rows unpacks the weights again, so MC is at least this, even if it outgrows the cache.
  static constexpr int64_t kLeastBlockRows = 64;

  struct Part {
    LowBitWeights weights;
    size_t input, bias;
    Activation activation;
  };

  const QuantizedGroup* Quantize(KernelCall& call, const float* x, int64_t rows, int64_t groups) const {
    const int64_t depth = format_.depth, tiles = CeilDiv(rows, kQuantizedRows);
    QuantizedGroup* quantized = call.Scratch<QuantizedGroup>(tiles * kQuantizedRows * groups);
    call.ParallelRanges(tiles, GrainFor(kQuantizedRows * depth), [&](int64_t begin, int64_t end) {
      for (int64_t row = begin * kQuantizedRows; row < std::min(rows, end * kQuantizedRows); ++row)
        QuantizeRow(format_, x + row * depth, row, quantized);
    });
    return quantized;
  }

  void Multiply(KernelCall& call, const PanelProduct* products, int64_t rows) const {
    const int64_t depth = format_.depth, width = Gemm().panel_columns, groups = format_.groups();
    const QuantizedGroup* quantized = quantizes_ ? Quantize(call, products->a, rows, groups) : nullptr;
    const int64_t scratch_words = quantizes_ && rows > kQuantizedRows ? format_.scratch_words() : 0;
    uint32_t* scratch = scratch_words ? call.Scratch<uint32_t>(scratch_words * call.threads()) : nullptr;

    // The products are split as one, with their panels side by side.
    ProductShape shape;
    for (const Part& part : parts_) shape.panels += part.weights.panels();
    shape.rows = rows;
    shape.columns = shape.panels * width;
    shape.cost = depth + kResultCost;
    shape.tile_rows = quantizes_ ? kQuantizedRows : Gemm().tile_rows;
    const int64_t row_bytes = quantizes_ ? groups * sizeof(QuantizedGroup) : depth * sizeof(float);
    shape.block_rows = std::max(Blocking().block_bytes / row_bytes, kLeastBlockRows);
    shape.by_columns = true;

    ProductSplit(shape, threading_, call.threads()).ForEach(call, [&](const ProductPart& part, int thread) {
      const int64_t first = part.first_row;
      int64_t begin = part.first_panel, end = part.last_panel;
      for (size_t i = 0; i < parts_.size(); ++i) {
        const LowBitWeights& weights = parts_[i].weights;
        const int64_t own = weights.panels();
        PanelProduct p = products[i];
        p.rows = part.last_row - first;
        p.a += first * depth;
        p.c += first * p.c_step;
        if (p.addend) p.addend += first * p.addend_step;
        weights.Multiply(p, std::max<int64_t>(begin, 0), std::min(end, own),
                         quantized ? quantized + first * groups : nullptr, scratch + thread * scratch_words);
        begin -= own;
        end -= own;
      }
    });
  }

  LowBitFormat format_;
  const float* table_ = nullptr;  // See LowBitSource.
  Threading threading_;
  bool has_addend_;
  bool quantizes_;  // whether x is quantized to 8 bits, as accuracy_level 4 allows
  std::vector<Part> parts_;
};

struct MatMulNBits : LowBitProduct {
  explicit MatMulNBits(const KernelContext& context) : LowBitProduct(context, /*may_have_addend=*/false) {
    DeclineUnless(!context.has_input(4), "it takes no g_idx");
    DeclineUnless(context.Int("weight_prepacked", 0) == 0, "the weights are in another runtime's layout");
    AddPart(context, /*input=*/1, /*bias=*/5, context.Int("N", 0), {});
  }
};

struct MatMulBnb4 : LowBitProduct {
  explicit MatMulBnb4(const KernelContext& context) : LowBitProduct(context, /*may_have_addend=*/false) {
    context.Has("training_mode");
    DeclineUnless(context.Has("quant_type") && context.Int("transB", 1) != 0 && context.num_inputs() == 3,
                  "it takes three inputs, a quant_type and transB = 1 only");
    AddPart(context, /*input=*/1, /*bias=*/3, context.Int("N", 0), {});
  }
};

// Its inputs are x, the addend, and then weights, scales, zero points and a bias for each output.
// Output i has N[i] columns and the activation `activation<i>`. With `quant_type`, the weights are
// MatMulBnb4's.
struct LowBitLinear : LowBitProduct {
  explicit LowBitLinear(const KernelContext& context) : LowBitProduct(context, /*may_have_addend=*/true) {
    const std::vector<int64_t> columns = context.Ints("N");
    DeclineUnless(!columns.empty() && columns.size() <= kMostParts && columns.size() == context.num_outputs(),
                  "it makes one to four outputs");
    for (size_t i = 0; i < columns.size(); ++i)
      AddPart(context, /*input=*/2 + 4 * i, /*bias=*/5 + 4 * i, columns[i],
              ReadActivation(context, "activation" + std::to_string(i)));
  }
};

}  // namespace

void AddLowBitKernels(KernelList& list) {
  // A workload's inputs all have one type, which these cannot, so they are tuned on models only.
  const KernelEntry& tuned = list.Add<MatMulNBits>("MatMulNBits")
                                 .Domain("com.microsoft")
                                 .Dtypes({kFloat})
                                 .Restores()
                                 .Tunable(Threading().Parameters(), /*workloads=*/nullptr);
  list.Add<MatMulBnb4>("MatMulBnb4").Domain("com.microsoft").Dtypes({kFloat}).Restores().TunedLike(tuned);
  list.Add<LowBitLinear>("LowBitLinear").Domain(kDomain).Dtypes({kFloat}).Restores().TunedLike(tuned);
  AddGatherBlockQuantized(list);
}

}  // namespace onnx_light_cpu
