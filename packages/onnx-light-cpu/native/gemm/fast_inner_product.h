// Winograd's fast inner product (1968), for processors whose adders work beside their multipliers. It rests
// on
//
//   a0 * b0 + a1 * b1 = (a0 + b1) * (a1 + b0) - a0 * a1 - b0 * b1
//
// The two unwanted products are summed once for each row of A and once for each column of B. That leaves one
// multiply-add and two additions in place of two multiply-adds. Half of the pairs take this form, which keeps
// both kinds of unit busy and makes a tile about a quarter faster. A result still depends on its own row and
// its own column only.
//
// The rounding error goes by the norms of that row and that column, where a plain sum's goes by its terms. A
// guard keeps the two alike:
// - Each row is scaled by a power of two to the typical size of the weights, and panels with a column of
//   another size get plain sums.
// - So do panels with a sparse column, and rows that have their weight in a few features or in features that
//   the weights hardly read. Their terms can be far smaller than the norms.
// - So do rows and columns of round numbers, whose sums may be exact, and those with a NaN or an infinity.
// What passes has an error below 1e-5 of the product of the two norms.
#pragma once

#include "gemm/fast_inner_product.simd.h"
#include "gemm/product.h"

namespace onnx_light_cpu {

// What the method knows of one constant B. It shares B's panels with the plain product.
class FastInnerProduct {
 public:
  FastInnerProduct() = default;
  explicit FastInnerProduct(const KernelContext& context);
  static Parameter TuningParameter();

  // Examines the weights, if they are large enough for the method. Only Pack may call this.
  void Pack(KernelCall& call, const Panels& b);
  // Says whether a product of this many rows should call Multiply below.
  bool Suits(int64_t rows) const { return suitable_ && rows >= least_rows_; }
  // Computes the product on all threads. Its B must be the one that Pack was given.
  void Multiply(KernelCall& call, const Product& product, const Blocking& blocking, int64_t rows) const;

 private:
  struct Scales {
    float column_size;   // the root mean square of a typical column
    float least_spread;  // of a row that the guard accepts
  };

  // Fills the arrays below, and returns whether enough panels suit the method.
  bool Examine(KernelCall& call, const Panels& b, bool* suitable);
  FastTile PrepareTile(const RowSource& a, int64_t depth, int64_t first, int count, float* gathered,
                       float* copy) const;
  void MultiplyPart(const Product& product, const Blocking& blocking, const ProductPart& part,
                    const FastTile* tiles) const;

  int64_t least_rows_ = INT64_MAX;
  Scales* scales_ = nullptr;
  const bool* suitable_ = nullptr;   // for each panel; null if the method is not used
  float* corrections_ = nullptr;     // for each column
  float* feature_shares_ = nullptr;  // for each row of B: how strongly the columns read it, from 0 to 1
};

}  // namespace onnx_light_cpu
