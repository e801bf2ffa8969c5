#include <algorithm>

#include "support.h"

using namespace check;

namespace {

constexpr const char* kMl = "ai.onnx.ml";

}  // namespace

TEST(LinearModelsAndFeatures) {
  for (const int64_t features : {1, 7, 35}) {
    const Tensor x = Random({19, features}), w = Random({3, features}), shift = Random({features});
    Values y = Multiplied(Read(x).data(), Read(Transposed(w, {1, 0})).data(), 19, features, 3), labels;
    for (size_t i = 0; i < y.size(); ++i) y[i] += i % 3;
    const AttributeProto coefficients{"coefficients", Read(w)}, intercepts{"intercepts", {0.0, 1.0, 2.0}};
    Close(Run("LinearRegressor", {x}, {coefficients, intercepts, {"targets", 3}}, kMl), {19, 3}, y, 1e-6,
          2e-6);

    for (auto row = y.begin(); row != y.end(); row += 3) {
      labels.push_back(5 + (std::max_element(row, row + 3) - row));
      Normalize(&*row, 3);
    }
    const auto outputs = RunAll(
        "LinearClassifier", {x},
        {coefficients, intercepts, {"classlabels_ints", {5, 6, 7}}, {"post_transform", "SOFTMAX"}}, kMl, 2);
    Close(outputs[0], {19}, labels);
    Close(outputs[1], {19, 3}, y, 1e-5);

    Values scaled = Read(x), normalized = Read(x), norms(19);
    for (int64_t i = 0; i < x.size(); ++i) norms[i / features] += std::fabs(scaled[i]);
    for (int64_t i = 0; i < x.size(); ++i) {
      scaled[i] = (scaled[i] - shift.AsFloat()[i % features]) * w.AsFloat()[i % features];
      normalized[i] /= norms[i / features];
    }
    const std::vector<float> scale(w.AsFloat(), w.AsFloat() + features);
    Close(Run("Scaler", {x}, {{"offset", Read(shift)}, {"scale", scale}}, kMl), x.shape(), scaled, 1e-6);
    Close(Run("Normalizer", {x}, {{"norm", "L1"}}, kMl), x.shape(), normalized, 1e-6);
    Close(Run("Binarizer", {x}, {}, kMl), x.shape(),
          Map(Read(x), [](double v) { return v > 0 ? 1.0 : 0.0; }));
  }
}

TEST(SupportVectors) {
  for (const int64_t count : {1, 31, 67}) {
    const Tensor x = Random({11, 5}), vectors = Random({count, 5}), weights = Random({count});
    for (const bool radial : {false, true}) {
      Values y(11, 0.25);
      for (int64_t i = 0; i < 11 * count; ++i) {
        double dot = 0, distance = 0;
        for (int f = 0; f < 5; ++f) {
          const double a = x.AsFloat()[i / count * 5 + f], b = vectors.AsFloat()[i % count * 5 + f];
          dot += a * b, distance += (a - b) * (a - b);
        }
        y[i / count] +=
            weights.AsFloat()[i % count] * (radial ? std::exp(-distance / 2) : std::pow(dot / 2 + 1, 2));
      }
      const Attributes attributes = {{"support_vectors", Read(vectors)},
                                     {"coefficients", Read(weights)},
                                     {"n_supports", count},
                                     {"rho", 0.25},
                                     {"kernel_params", {0.5, 1.0, 2.0}},
                                     {"kernel_type", radial ? "RBF" : "POLY"}};
      Close(Run("SVMRegressor", {x}, attributes, kMl), {11, 1}, y, 1e-5, 1e-5);
    }
  }
}

// Full trees of several depths, in which node i has the children 2i + 1 and 2i + 2.
TEST(TreeEnsembles) {
  for (const int64_t rows : {1, 7, 301}) {
    const Tensor x = Random({rows, 5});
    x.AsFloat()[2] = NAN;
    std::vector<int> trees, nodes, features, left, right, leaf_trees, leaves;
    std::vector<std::string> modes;
    Values thresholds, weights, y(rows);
    for (int tree = 0; tree < 19; ++tree) {
      const int branches = (1 << tree % 7) - 1;
      const Values numbers = Read(Random({2 * branches + 1}));
      for (int i = 0; i <= 2 * branches; ++i) {
        const bool leaf = i >= branches;
        trees.push_back(tree), nodes.push_back(i), features.push_back((i + tree) % 5),
            thresholds.push_back(numbers[i]);
        modes.push_back(leaf ? "LEAF" : "BRANCH_LEQ");
        left.push_back(leaf ? 0 : 2 * i + 1), right.push_back(leaf ? 0 : 2 * i + 2);
        if (leaf) leaf_trees.push_back(tree), leaves.push_back(i), weights.push_back(numbers[i]);
      }
      for (int64_t row = 0; row < rows; ++row) {
        int i = 0;
        while (i < branches) i = 2 * i + (x.AsFloat()[row * 5 + (i + tree) % 5] <= numbers[i] ? 1 : 2);
        y[row] += numbers[i];
      }
    }
    const Attributes attributes = {{"n_targets", 1},
                                   {"nodes_treeids", trees},
                                   {"nodes_nodeids", nodes},
                                   {"nodes_featureids", features},
                                   {"nodes_modes", modes},
                                   {"nodes_values", thresholds},
                                   {"nodes_truenodeids", left},
                                   {"nodes_falsenodeids", right},
                                   {"target_treeids", leaf_trees},
                                   {"target_nodeids", leaves},
                                   {"target_ids", std::vector<int>(leaves.size())},
                                   {"target_weights", weights}};
    Close(Run("TreeEnsembleRegressor", {x}, attributes, kMl), {rows, 1}, y, 1e-6, 1e-6);
  }
}
