#include "support.h"

using namespace check;

TEST(Resize) {
  for (const int64_t inner : {1, 3, 37}) {
    const Tensor input = Random({2, 4, inner});
    const Values x = Read(input);
    for (const bool linear : {false, true}) {
      Values expected;
      for (int64_t i = 0; i < 2 * 8 * inner; ++i) {
        const int64_t at = i / inner % 8, start = i / inner / 8 * 4 * inner + i % inner;
        const int64_t next = linear && at < 7 ? (at + 1) / 2 : at / 2;
        expected.push_back((x[start + at / 2 * inner] + x[start + next * inner]) / 2);
      }
      const Attributes attributes = {{"mode", linear ? "linear" : "nearest"},
                                     {"coordinate_transformation_mode", "asymmetric"}};
      Close(Run("Resize", {input, {}, Make({3}, {1, 2, 1})}, attributes), {2, 8, inner}, expected, 0, 1e-7);
    }
  }
}

// Separate boxes, and then a slightly shifted twin of each, in the order of their scores.
TEST(NonMaxSuppression) {
  for (const int64_t count : {1, 7, 16, 35}) {
    Values boxes, scores, expected;
    for (int64_t i = 0; i < 2 * count; ++i) {
      const double left = 3 * (i % count) + (i < count ? 0 : 0.25);
      boxes.insert(boxes.end(), {0, left, 1, left + 2});
      scores.push_back(-i);
      if (i < count) expected.insert(expected.end(), {0, 0, static_cast<double>(i)});
    }
    const std::vector<Operand> inputs = {Make({1, 2 * count, 4}, boxes), Make({1, 1, 2 * count}, scores),
                                         Ints({99}), Make({}, {0.5})};
    Close(Run("NonMaxSuppression", inputs), {count, 3}, expected);
  }
}
