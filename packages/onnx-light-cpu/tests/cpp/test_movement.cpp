#include "support.h"

using namespace check;

TEST(TransposeAndGather) {
  for (const Shape& shape : {Shape{1, 3, 5}, Shape{3, 17, 35}, Shape{2, 67, 259}}) {
    const Tensor x = Random(shape);
    for (const Shape& order : {Shape{0, 2, 1}, Shape{2, 1, 0}, Shape{1, 0, 2}, Shape{2, 0, 1}}) {
      const std::vector<int64_t> perm(order.begin(), order.end());
      CHECK(SameBits(Run("Transpose", {x}, {{"perm", perm}}), Transposed(x, order)));
    }
  }
  const Tensor table = Random({7, 37}), rows = Random({3, 301}, -7, 7, kInt64);
  Values y;
  for (const double row : Read(rows)) {
    const float* from = table.AsFloat() + static_cast<int>(row + 7) % 7 * 37;
    y.insert(y.end(), from, from + 37);
  }
  Close(Run("Gather", {table, rows}), {3, 301, 37}, y);
  CHECK_THROWS("out of range", Run("Gather", {table, Ints({7})}));
}
