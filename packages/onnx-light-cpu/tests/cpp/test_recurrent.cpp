#include "support.h"

using namespace check;

TEST(RecurrentLayers) {
  constexpr int64_t kTime = 3, kWidth = 5, kBatch = 9;
  for (const int64_t n : {1, 19, 45}) {
    for (const int64_t gates : {3, 4}) {
      const Tensor x = Random({kTime, kBatch, kWidth}), w = Random({2, gates * n, kWidth}),
                   r = Random({2, gates * n, n}, -0.3, 0.3);
      const Values xs = Read(x), ws = Read(w), rs = Read(r);
      Values expected(kTime * 2 * kBatch * n);
      for (int64_t row = 0; row < 2 * kBatch; ++row) {
        const int64_t side = row / kBatch;
        Values h(n), c(n), reset(n);
        for (int64_t step = 0; step < kTime; ++step) {
          const int64_t t = side ? kTime - 1 - step : step;
          const auto sum = [&](int64_t gate, int64_t j, const Values& state) {
            const int64_t unit = (side * gates + gate) * n + j;
            return Multiplied(&xs[(t * kBatch + row % kBatch) * kWidth], &ws[unit * kWidth], 1, kWidth,
                              1)[0] +
                   Multiplied(state.data(), &rs[unit * n], 1, n, 1)[0];
          };
          double* y = &expected[(t * 2 * kBatch + row) * n];
          for (int64_t j = 0; gates == 3 && j < n; ++j) reset[j] = Sigmoid(sum(1, j, h)) * h[j];
          for (int64_t j = 0; j < n; ++j) {
            const double first = Sigmoid(sum(0, j, h));
            if (gates == 4) c[j] = Sigmoid(sum(2, j, h)) * c[j] + first * std::tanh(sum(3, j, h));
            y[j] = gates == 4 ? Sigmoid(sum(1, j, h)) * std::tanh(c[j])
                              : (1 - first) * std::tanh(sum(2, j, reset)) + first * h[j];
          }
          h.assign(y, y + n);
        }
      }
      for (const bool constant : {false, true}) {
        Close(Run(gates == 4 ? "LSTM" : "GRU", {x, {w, constant}, {r, constant}},
                  {{"direction", "bidirectional"}}),
              {kTime, 2, kBatch, n}, expected, 0, 2e-6);
      }
    }
  }
}
