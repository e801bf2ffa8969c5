#include "support.h"

using namespace check;

namespace {

constexpr const char* kMl = "ai.onnx.ml";
using Ids = std::vector<int64_t>;

}  // namespace

// Full trees of depths 0 to 6, where node i has the children 2i + 1 and 2i + 2.
// A boosted tree votes for one target. Many rows of those are scored in bulk, and all others by a walk.
static void CheckTrees(bool boosted) {
  constexpr int64_t kTrees = 43, kFeatures = 5, kTargets = 3;
  const auto target_of = [&](int64_t tree, int64_t leaf) { return (boosted ? tree : leaf) % kTargets; };
  const char* const rules[] = {"BRANCH_LEQ", "BRANCH_LT", "BRANCH_GTE",
                               "BRANCH_GT",  "BRANCH_EQ", "BRANCH_NEQ"};
  const auto branches = [](int64_t tree) { return (int64_t{1} << tree % 7) - 1; };
  Ids trees, nodes, features, left, right, missing, vote_trees, vote_nodes, targets;
  Values thresholds, weights;
  std::vector<std::string> modes;
  for (int64_t t = 0; t < kTrees; ++t) {
    for (int64_t i = 0; i <= 2 * branches(t); ++i) {
      trees.push_back(t), nodes.push_back(i), left.push_back(2 * i + 1), right.push_back(2 * i + 2);
      features.push_back((t + i) % kFeatures), thresholds.push_back(i % 3 - 1), missing.push_back(t % 2);
      modes.push_back(i < branches(t) ? rules[(t / 2 + i) % 6] : "LEAF");
      if (i < branches(t)) continue;
      vote_trees.push_back(t), vote_nodes.push_back(i), targets.push_back(target_of(t, i)),
          weights.push_back(i + t);
    }
  }
  for (const int64_t rows : {0, 1, 13, 603}) {
    Values x = Read(Random({rows, kFeatures}, -2, 3, kInt32)), expected(rows * kTargets);
    for (size_t i = 0; i < x.size(); i += 7) x[i] = NAN;
    for (int64_t row = 0; row < rows; ++row) {
      for (int64_t t = 0; t < kTrees; ++t) {
        int64_t i = 0;
        while (i < branches(t)) {
          const double a = x[row * kFeatures + (t + i) % kFeatures], b = i % 3 - 1;
          const bool holds[] = {a <= b, (a < b), a >= b, (a > b), a == b, a != b};
          i = 2 * i + ((a != a ? t % 2 == 1 : holds[(t / 2 + i) % 6]) ? 1 : 2);
        }
        expected[row * kTargets + target_of(t, i)] += i + t;
      }
    }
    for (const DataType dtype : {kFloat, kDouble}) {
      const Attributes attributes = {{"n_targets", kTargets},
                                     {"nodes_treeids", trees},
                                     {"nodes_nodeids", nodes},
                                     {"nodes_featureids", features},
                                     {"nodes_modes", modes},
                                     {"nodes_values", thresholds},
                                     {"nodes_truenodeids", left},
                                     {"nodes_falsenodeids", right},
                                     {"nodes_missing_value_tracks_true", missing},
                                     {"target_treeids", vote_trees},
                                     {"target_nodeids", vote_nodes},
                                     {"target_ids", targets},
                                     {"target_weights", weights}};
      Close(Run("TreeEnsembleRegressor", {Make({rows, kFeatures}, x, dtype)}, attributes, kMl),
            {rows, kTargets}, expected);
    }
  }
}

TEST(Trees) { CheckTrees(false); }
TEST(BoostedTrees) { CheckTrees(true); }

TEST(SupportVectors) {
  constexpr int64_t kRows = 40, kFeatures = 7;
  for (const int64_t count : {1, 32, 75}) {
    const Tensor input = Random({kRows, kFeatures});
    const Values x = Read(input), vectors = Read(Random({count, kFeatures})), weights = Read(Random({count}));
    for (const bool radial : {false, true}) {
      Values expected(kRows, 0.5);
      for (int64_t i = 0; i < kRows * count; ++i) {
        double sum = 0;
        for (int64_t k = 0; k < kFeatures; ++k) {
          const double a = x[i / count * kFeatures + k], b = vectors[i % count * kFeatures + k];
          sum += radial ? (a - b) * (a - b) : a * b;
        }
        expected[i / count] += weights[i % count] * (radial ? std::exp(-sum / 4) : sum);
      }
      const Attributes attributes = {{"kernel_type", radial ? "RBF" : "LINEAR"},
                                     {"kernel_params", {0.25, 0.0, 0.0}},
                                     {"n_supports", count},
                                     {"support_vectors", vectors},
                                     {"coefficients", weights},
                                     {"rho", 0.5}};
      Close(Run("SVMRegressor", {input}, attributes, kMl), {kRows, 1}, expected, 2e-7);
    }
  }
}

TEST(LinearRegressor) {
  for (const int64_t targets : {1, 37}) {
    const Tensor x = Random({9, 5}), w = Random({targets, 5});
    Close(Run("LinearRegressor", {x}, {{"targets", targets}, {"coefficients", Read(w)}}, kMl), {9, targets},
          Multiplied(Read(x).data(), Read(Transposed(w, {1, 0})).data(), 9, 5, targets), 0, 1e-6);
  }
}
