// MatMulNBits, and LowBitLinear, which is what fusions make of it.
#include <algorithm>

#include "gemm/product.h"
#include "kernels/elementwise/activation.h"
#include "kernels/low_bit/codes.h"
#include "kernels/low_bit/low_bit.simd.h"

namespace onnx_light_cpu {
namespace {

// What all the weights of one node have in common.
struct Format {
  explicit Format(const KernelContext& context)
      : depth(context.Int("K", 0)), block(context.Int("block_size", 0)), bits(context.Int("bits", 4)) {
    DeclineUnless(bits == 4 || bits == 8, "it takes weights of 4 or 8 bits");
    DeclineUnless(block >= 16 && block <= 1 << 30 && (block & (block - 1)) == 0,
                  "block_size is not a power of two from 16 on");
    DeclineUnless(depth > 0 && depth <= 1 << 30, "K is out of range");
  }

  int64_t blocks() const { return CeilDiv(depth, block); }
  int64_t words() const { return blocks() * block * bits / 32; }  // of a column
  int group() const { return block > 16 ? 32 : 16; }

  int64_t depth, block, bits;
};

// A matrix from three inputs in a row: its weights, scales and zero points.
class LowBitWeights {
 public:
  LowBitWeights(const KernelContext& context, const Format& format, size_t input, int64_t columns)
      : format_(format), input_(input), columns_(columns) {
    DeclineUnless(columns > 0 && columns <= 1 << 30, "N is out of range");
    const int64_t blocks = columns * format.blocks();
    DeclineUnless(ConstantSize(context, input, kUint8) == columns * format.words() * 4 &&
                      ConstantSize(context, input + 1, kFloat) == blocks,
                  "the weights and their float scales are not constants of the sizes that K and N give");
    DeclineUnless(!context.has_input(input + 2) || ConstantSize(context, input + 2, kFloat) == blocks ||
                      ConstantSize(context, input + 2, kUint8) == columns * ZeroBytes(),
                  "the zero points are not a constant with one for each block");
  }

  void Pack(KernelCall& call) {
    const GemmTable& gemm = Gemm();
    const int64_t width = gemm.panel_columns, words = format_.words(), blocks = format_.blocks();
    const int bits = static_cast<int>(format_.bits);
    const Tensor zero_points = call.Input(input_ + 2);
    const uint8_t* stored = call.Input(input_).As<uint8_t>();
    const float* stored_scales = call.Input(input_ + 1).AsFloat();
    float* packed = call.Keep<float>(panels() * width * words);
    float* scales = call.Keep<float>(panels() * width * blocks);
    float* float_zero_points =
        zero_points && zero_points.dtype() == kFloat ? call.Keep<float>(panels() * width * blocks) : nullptr;
    uint8_t* byte_zero_points =
        zero_points && !float_zero_points ? call.Keep<uint8_t>(panels() * width * blocks) : nullptr;
    float* copies = call.Scratch<float>(call.threads() * width * words);

    const int64_t run = CeilDiv(kElementsPerTask, width * words);
    call.ParallelFor(CeilDiv(panels(), run), [&](int64_t task, int thread) {
      for (int64_t column = task * run * width; column < std::min(columns_, (task + 1) * run * width);
           column += width) {
        const int count = static_cast<int>(std::min(width, columns_ - column));
        float* copy = copies + thread * width * words;  // words move as floats do
        std::memcpy(copy, stored + column * words * 4, count * words * 4);
        if (bits == 4) LowBit().interleave(copy, count * words);
        gemm.pack(copy, 1, words, words, count, packed + column * words, width);
        const int64_t at = column * blocks;
        gemm.pack(stored_scales + at, 1, blocks, blocks, count, scales + at, width);
        if (float_zero_points)
          gemm.pack(zero_points.AsFloat() + at, 1, blocks, blocks, count, float_zero_points + at, width);
        for (int j = 0; byte_zero_points && j < count; ++j) {
          const uint8_t* from = zero_points.As<uint8_t>() + (column + j) * ZeroBytes();
          for (int64_t i = 0; i < blocks; ++i) byte_zero_points[at + i * width + j] = CodeAt(from, i, bits);
        }
      }
    });
    first_.words = reinterpret_cast<uint32_t*>(packed);
    first_.scales = scales;
    first_.zero_points = byte_zero_points;
    first_.float_zero_points = float_zero_points;
    first_.bits = bits;
    first_.block_shift = __builtin_ctzll(format_.block);
    for (size_t i = input_; i < input_ + 2 + (zero_points ? 1 : 0); ++i) call.ReleaseInput(i);
  }

  int64_t columns() const { return columns_; }
  int64_t panels() const { return CeilDiv(columns_, Gemm().panel_columns); }

  // Returns the panel that starts at this column.
  LowBitPanel From(int64_t column) const {
    LowBitPanel panel = first_;
    const int64_t blocks = (format_.depth + format_.block - 1) >> panel.block_shift, at = column * blocks;
    panel.words += (at << panel.block_shift) * panel.bits / 32;
    panel.scales += at;
    if (panel.zero_points) panel.zero_points += at;
    if (panel.float_zero_points) panel.float_zero_points += at;
    return panel;
  }

 private:
  int64_t ZeroBytes() const { return CeilDiv(format_.blocks() * format_.bits, 8); }  // of a column

  Format format_;
  size_t input_;
  int64_t columns_;
  LowBitPanel first_{};
};

// y = activation(x * weights + bias + addend), for one or several matrices on the same x.
class LowBitProduct : public KernelBase {
 public:
  void Pack(KernelCall& call) override {
    for (Part& part : parts_) part.weights.Pack(call);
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
      PanelProduct& p = products[i];
      p.a = x.AsFloat();
      p.a_step = p.depth = depth;
      p.segment_offsets = &kNoOffset;
      p.segments = 1;
      p.c = call.Output(i, kFloat, shape, addend ? 1 : -1).AsFloat();
      p.c_step = p.addend_step = columns;
      p.alpha = 1;
      p.bias = FloatsOrNull(bias);
      p.addend = FloatsOrNull(addend);
      p.activation = parts_[i].activation;
    }
    if (rows > 0) Multiply(call, products, rows);
  }

 protected:
  static constexpr size_t kMostParts = 4;

  LowBitProduct(const KernelContext& context, bool may_have_addend)
      : KernelBase(context),
        format_(context),
        threading_(Threading::Tuned(context)),
        has_addend_(may_have_addend && context.has_input(1)) {
    const int64_t level = context.Int("accuracy_level", 0);
    DeclineUnless(level >= 0 && level <= 4, "accuracy_level is out of range");
    DeclineUnless(!has_addend_ || (context.input_dtype(1) == kFloat && context.num_outputs() == 1),
                  "only a single product takes an addend, of floats");
    quantizes_ = level == 4;
  }

  void AddPart(const KernelContext& context, size_t input, size_t bias, int64_t columns,
               Activation activation) {
    DeclineUnless(!context.has_input(bias) || context.input_dtype(bias) == kFloat, "the bias is not float");
    parts_.push_back({{context, format_, input, columns}, bias, activation});
    quantizes_ &= context.input_dtype(input + 2) != kFloat;  // such zero points are not integers
  }

 private:
  static constexpr int64_t kNoOffset = 0;
  // Each block of rows unpacks the weights again, so MC is at least this, even if it outgrows the cache.
  static constexpr int64_t kLeastBlockRows = 64;

  struct Part {
    LowBitWeights weights;
    size_t bias;
    Activation activation;
  };

  const QuantizedGroup* Quantize(KernelCall& call, const float* x, int64_t rows, int64_t groups) const {
    const int64_t depth = format_.depth, tiles = CeilDiv(rows, kQuantizedRows);
    QuantizedGroup* quantized = call.Scratch<QuantizedGroup>(tiles * kQuantizedRows * groups);
    call.ParallelRanges(tiles, GrainFor(kQuantizedRows * depth), [&](int64_t begin, int64_t end) {
      for (int64_t row = begin * kQuantizedRows; row < std::min(rows, end * kQuantizedRows); ++row) {
        const int64_t place = row % kQuantizedRows;
        LowBit().quantize(x + row * depth, depth, format_.group(),
                          quantized + (row - place) * groups + place);
      }
    });
    return quantized;
  }

  void Multiply(KernelCall& call, const PanelProduct* products, int64_t rows) const {
    const int64_t depth = format_.depth, width = Gemm().panel_columns,
                  groups = CeilDiv(depth, format_.group());
    const QuantizedGroup* quantized = quantizes_ ? Quantize(call, products->a, rows, groups) : nullptr;
    const int64_t scratch_words =
        quantizes_ && rows > kQuantizedRows ? groups * format_.group() * width / 4 : 0;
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
        const PanelProduct& whole = products[i];
        const int64_t own = weights.panels();
        PanelProduct p = whole;
        p.rows = part.last_row - first;
        p.a += first * depth;
        for (int64_t panel = std::max<int64_t>(begin, 0); panel < std::min(end, own); ++panel) {
          const int64_t column = panel * width, at = first * whole.c_step + column;
          p.columns = static_cast<int>(std::min(width, weights.columns() - column));
          p.c = whole.c + at;
          if (p.bias) p.bias = whole.bias + column;
          if (p.addend) p.addend = whole.addend + at;
          if (quantized) {
            LowBit().multiply_quantized(p, quantized + first * groups, weights.From(column),
                                        scratch + thread * scratch_words);
          } else {
            LowBit().multiply_floats(p, weights.From(column));
          }
        }
        begin -= own;
        end -= own;
      }
    });
  }

  Format format_;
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

// Its inputs are x, the addend, and then weights, scales, zero points and a bias for each output.
// Output i has N[i] columns and the activation `activation<i>`.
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
                                 .Tunable(Threading().Parameters(), /*workloads=*/nullptr);
  list.Add<LowBitLinear>("LowBitLinear").Domain(kDomain).Dtypes({kFloat}).TunedLike(tuned);
  AddGatherBlockQuantized(list);
}

}  // namespace onnx_light_cpu
