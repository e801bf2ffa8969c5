// MatMulNBits, and LowBitLinear, which is what fusions make of it.
#include <algorithm>

#include "gemm/product.h"
#include "kernels/elementwise/activation.h"
#include "kernels/low_bit/low_bit.simd.h"
#include "simd/arrays.h"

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

// Of a run of 4- or 8-bit numbers, low nibbles first.
uint8_t CodeAt(const uint8_t* codes, int64_t i, int64_t bits) {
  return bits == 8 ? codes[i] : codes[i / 2] >> i % 2 * 4 & 15;
}

// -1 if it is not a constant of that type.
int64_t ConstantSize(const KernelContext& context, size_t input, DataType dtype) {
  if (!context.is_constant(input) || context.input_dtype(input) != dtype) return -1;
  int64_t size = 1;
  for (int axis = 0; axis < context.input_rank(input); ++axis) size *= context.input_dim(input, axis);
  return size;
}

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
    const Tensor zeros = call.Input(input_ + 2);
    const uint8_t* stored = call.Input(input_).As<uint8_t>();
    const float* stored_scales = call.Input(input_ + 1).AsFloat();
    float* packed = call.Keep<float>(panels() * width * words);
    float* scales = call.Keep<float>(panels() * width * blocks);
    float* float_zeros =
        zeros && zeros.dtype() == kFloat ? call.Keep<float>(panels() * width * blocks) : nullptr;
    uint8_t* byte_zeros = zeros && !float_zeros ? call.Keep<uint8_t>(panels() * width * blocks) : nullptr;
    float* copies = call.Scratch<float>(call.threads() * width * words);

    const int64_t run = CeilDiv(16384, width * words);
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
        if (float_zeros) gemm.pack(zeros.AsFloat() + at, 1, blocks, blocks, count, float_zeros + at, width);
        for (int j = 0; byte_zeros && j < count; ++j) {
          const uint8_t* from = zeros.As<uint8_t>() + (column + j) * ZeroBytes();
          for (int64_t i = 0; i < blocks; ++i) byte_zeros[at + i * width + j] = CodeAt(from, i, bits);
        }
      }
    });
    first_ = {reinterpret_cast<uint32_t*>(packed), scales, byte_zeros, float_zeros, bits,
              __builtin_ctzll(format_.block)};
    for (size_t i = input_; i < input_ + 2 + (zeros ? 1 : 0); ++i) call.ReleaseInput(i);
  }

  int64_t columns() const { return columns_; }
  int64_t panels() const { return CeilDiv(columns_, Gemm().panel_columns); }

  // The panel that starts at this column.
  LowBitPanel From(int64_t column) const {
    LowBitPanel panel = first_;
    const int64_t blocks = (format_.depth + format_.block - 1) >> panel.block_shift, at = column * blocks;
    panel.words += (at << panel.block_shift) * panel.bits / 32;
    panel.scales += at;
    if (panel.zeros) panel.zeros += at;
    if (panel.float_zeros) panel.float_zeros += at;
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
      p.a = x.AsFloat(), p.a_step = p.depth = depth;
      p.segment_offsets = &kNoOffset, p.segments = 1;
      p.c = call.Output(i, kFloat, shape, addend ? 1 : -1).AsFloat(), p.c_step = p.addend_step = columns;
      p.alpha = 1, p.bias = FloatsOrNull(bias), p.addend = FloatsOrNull(addend);
      p.activation = parts_[i].activation;
    }
    if (rows > 0) Multiply(call, products, rows);
  }

 protected:
  static constexpr size_t kMostParts = 4;

  LowBitProduct(const KernelContext& context, bool may_have_addend)
      : KernelBase(context), format_(context), has_addend_(may_have_addend && context.has_input(1)) {
    const int64_t level = context.Int("accuracy_level", 0);
    DeclineUnless(level >= 0 && level <= 4, "accuracy_level is out of range");
    DeclineUnless(!has_addend_ || (context.input_dtype(1) == kFloat && context.num_outputs() == 1),
                  "only a single product takes an addend, of floats");
    rounds_ = level == 4;
  }

  void AddPart(const KernelContext& context, size_t input, size_t bias, int64_t columns,
               Activation activation) {
    DeclineUnless(!context.has_input(bias) || context.input_dtype(bias) == kFloat, "the bias is not float");
    parts_.push_back({{context, format_, input, columns}, bias, activation});
    rounds_ &= context.input_dtype(input + 2) != kFloat;  // such zero points are not integers
  }

 private:
  static constexpr int64_t kNoOffset = 0;

  struct Part {
    LowBitWeights weights;
    size_t bias;
    Activation activation;
  };

  const RoundedGroup* Round(KernelCall& call, const float* x, int64_t rows, int64_t groups) const {
    const int64_t depth = format_.depth, tiles = CeilDiv(rows, kRoundedRows);
    RoundedGroup* rounded = call.Scratch<RoundedGroup>(tiles * kRoundedRows * groups);
    call.ParallelRanges(tiles, 4096 / depth, [&](int64_t begin, int64_t end) {
      for (int64_t row = begin * kRoundedRows; row < std::min(rows, end * kRoundedRows); ++row) {
        const int64_t place = row % kRoundedRows;
        LowBit().round(x + row * depth, depth, format_.group(), rounded + (row - place) * groups + place);
      }
    });
    return rounded;
  }

  void Multiply(KernelCall& call, const PanelProduct* products, int64_t rows) const {
    const int64_t depth = format_.depth, width = Gemm().panel_columns,
                  groups = CeilDiv(depth, format_.group());
    const RoundedGroup* rounded = rounds_ ? Round(call, products->a, rows, groups) : nullptr;
    const int64_t spare = rounds_ && rows > kRoundedRows ? groups * format_.group() * width / 4 : 0;
    uint32_t* scratch = spare ? call.Scratch<uint32_t>(spare * call.threads()) : nullptr;
    int64_t panels = 0;
    for (const Part& part : parts_) panels += part.weights.panels();

    // Each block of rows unpacks the weights again, so it is never low, even if it outgrows the cache.
    const int64_t tile = rounds_ ? kRoundedRows : Gemm().tile_rows, tiles = CeilDiv(rows, tile);
    const int64_t row_bytes = rounds_ ? groups * static_cast<int64_t>(sizeof(RoundedGroup)) : 4 * depth;
    const double work = static_cast<double>(rows + 1) * static_cast<double>(panels * width * depth);
    const int64_t wanted = call.threads() == 1 || work < static_cast<double>(blocking_.minimum_work)
                               ? 1
                               : call.threads() * blocking_.tasks_per_thread;
    const int64_t fitting = CeilDiv(rows, std::max<int64_t>(blocking_.block_bytes / row_bytes, 64));
    const int64_t blocks = std::min(tiles, std::max(fitting, CeilDiv(wanted, panels)));
    const int64_t shares = std::min(panels, wanted);

    call.ParallelFor(shares * blocks, [&](int64_t task, int thread) {
      const int64_t share = task / blocks, block = task % blocks, first = tiles * block / blocks * tile;
      int64_t begin = panels * share / shares, end = panels * (share + 1) / shares;
      for (size_t i = 0; i < parts_.size(); ++i) {
        const LowBitWeights& weights = parts_[i].weights;
        const PanelProduct& whole = products[i];
        const int64_t own = weights.panels();
        PanelProduct p = whole;
        p.rows = std::min(rows, tiles * (block + 1) / blocks * tile) - first;
        p.a += first * depth;
        for (int64_t panel = std::max<int64_t>(begin, 0); panel < std::min(end, own); ++panel) {
          const int64_t column = panel * width, at = first * whole.c_step + column;
          p.columns = static_cast<int>(std::min(width, weights.columns() - column));
          p.c = whole.c + at;
          if (p.bias) p.bias = whole.bias + column;
          if (p.addend) p.addend = whole.addend + at;
          rounded ? LowBit().multiply_rounded(p, rounded + first * groups, weights.From(column),
                                              scratch + thread * spare)
                  : LowBit().multiply_floats(p, weights.From(column));
        }
        begin -= own, end -= own;
      }
    });
  }

  Format format_;
  Blocking blocking_;  // the usual one
  bool has_addend_, rounds_;
  std::vector<Part> parts_;
};

struct MatMulNBits : LowBitProduct {
  explicit MatMulNBits(const KernelContext& context) : LowBitProduct(context, false) {
    DeclineUnless(!context.has_input(4), "it takes no g_idx");
    DeclineUnless(context.Int("weight_prepacked", 0) == 0, "the weights are in another runtime's layout");
    AddPart(context, 1, 5, context.Int("N", 0), {});
  }
};

// Its inputs are x, the addend, and then weights, scales, zero points and a bias for each output.
// Output i has N[i] columns and the activation `activation<i>`.
struct LowBitLinear : LowBitProduct {
  explicit LowBitLinear(const KernelContext& context) : LowBitProduct(context, true) {
    const std::vector<int64_t> columns = context.Ints("N");
    DeclineUnless(!columns.empty() && columns.size() <= kMostParts && columns.size() == context.num_outputs(),
                  "it makes one to four outputs");
    for (size_t i = 0; i < columns.size(); ++i)
      AddPart(context, 2 + 4 * i, 5 + 4 * i, columns[i],
              ReadActivation(context, "activation" + std::to_string(i)));
  }
};

// Indices choose rows of a uint8 matrix whose blocks lie along the rows. One out of range gives zeros.
struct GatherBlockQuantized : KernelBase {
  explicit GatherBlockQuantized(const KernelContext& context)
      : KernelBase(context), bits(context.Int("bits", 4)), block(context.Int("block_size", 128)) {
    const int64_t gathered = context.Int("gather_axis", 0), quantized = context.Int("quantize_axis", 1);
    DeclineUnless(context.input_rank(0) == 2 && (gathered == 0 || gathered == -2) &&
                      (quantized == 1 || quantized == -1),
                  "it takes rows of a matrix that is quantized along them");
    DeclineUnless((bits == 4 || bits == 8) && block > 0 && block <= 1 << 30,
                  "it takes blocks of 4 or 8 bits");
    DeclineUnless(context.input_dtype(1) == kInt64 || context.input_dtype(1) == kInt32,
                  "the indices are not int32 or int64");
    height = context.input_dim(0, 0), bytes = context.input_dim(0, 1);
    blocks = CeilDiv(bytes * 8 / bits, block), zero_bytes = CeilDiv(blocks * bits, 8);
    const auto is_table = [&](size_t input, DataType dtype, int64_t width) {
      return ConstantSize(context, input, dtype) > 0 && context.input_rank(input) == 2 &&
             context.input_dim(input, 0) == height && context.input_dim(input, 1) == width;
    };
    DeclineUnless(is_table(0, kUint8, bytes) &&
                      (is_table(2, kFloat, blocks) || is_table(2, kFloat16, blocks)) &&
                      (!context.has_input(3) || is_table(3, kUint8, zero_bytes)),
                  "it takes a constant table with a scale for each block");
  }

  void Run(KernelCall& call) const override {
    const Tensor data = call.Input(0), indices = call.Input(1), scales = call.Input(2), zeros = call.Input(3);
    const int64_t width = bytes * 8 / bits;
    const bool half = scales.dtype() == kFloat16;
    Shape shape = indices.shape();
    shape.push_back(width);
    const Tensor y = call.Output(0, scales.dtype(), shape);
    float* wide = half ? call.Scratch<float>(y.size()) : y.AsFloat();
    call.ParallelRanges(indices.size(), 16384 / width, [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) {
        int64_t row = indices.dtype() == kInt64 ? indices.AsInt64()[i] : indices.As<int32_t>()[i];
        if (row < 0) row += height;
        float* to = wide + i * width;
        if (row < 0 || row >= height) {
          std::fill_n(to, width, 0.0f);
          continue;
        }
        const uint8_t* from = data.As<uint8_t>() + row * bytes;
        if (bits == 8) std::copy_n(from, width, to);
        for (int64_t j = 0; bits == 4 && j < bytes; ++j)
          to[2 * j] = from[j] & 15, to[2 * j + 1] = from[j] >> 4;
        for (int64_t b = 0; b < blocks; ++b) {
          const float zero =
              zeros ? CodeAt(zeros.As<uint8_t>() + row * zero_bytes, b, bits) : 1 << (bits - 1);
          float scale = half ? 0 : scales.AsFloat()[row * blocks + b];
          if (half) Arrays().widen(static_cast<uint16_t*>(scales.data()) + row * blocks + b, &scale, 1);
          for (int64_t j = b * block, last = std::min(width, j + block); j < last; ++j)
            to[j] = (to[j] - zero) * scale;
        }
      }
    });
    if (half) Arrays().narrow(wide, static_cast<uint16_t*>(y.data()), y.size());
  }

  int64_t bits, block, height, bytes, blocks, zero_bytes;
};

}  // namespace

void AddFourBitKernels(KernelList& list) {
  list.Add<MatMulNBits>("MatMulNBits").Domain("com.microsoft").Dtypes({kFloat});
  list.Add<LowBitLinear>("LowBitLinear").Domain(kDomain).Dtypes({kFloat});
  list.Add<GatherBlockQuantized>("GatherBlockQuantized").Domain("com.microsoft").Dtypes({kUint8});
}

}  // namespace onnx_light_cpu
