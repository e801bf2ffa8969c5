#include "support.h"

using namespace check;

TEST(Softmax) {
  for (const int64_t length : {2, 3, 7, 17, 33, 67, 2111}) {
    for (const int64_t inner : {1, 3, length < 100 ? 71 : 5}) {
      const Tensor x = Random({3, length, inner}, -9, 9);
      x.AsFloat()[0] = -INFINITY, x.AsFloat()[x.size() - 1] = NAN;
      Values y = Read(x);
      for (int64_t i = 0; i < 3 * inner; ++i)
        Normalize(&y[i / inner * length * inner + i % inner], length, inner);
      Close(Run("Softmax", {x}, {{"axis", 1}}), x.shape(), y, 4e-6);
      Close(Run("LogSoftmax", {x}, {{"axis", 1}}), x.shape(), Map(y, std::log), 4e-6, 1e-12);
    }
  }
}
