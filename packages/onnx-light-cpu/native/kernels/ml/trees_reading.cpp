// The two ways in which attributes describe trees.
#include <algorithm>
#include <cmath>

#include "kernels/ml/trees.h"

namespace onnx_light_cpu {
namespace {

using Ints = std::vector<int64_t>;

// A row's totals take memory for each target, so an absurd number is declined.
constexpr int64_t kMaxTargets = 1 << 20;

Ints IntsOfSize(const KernelContext& context, const std::string& name, size_t size) {
  Ints values = context.Ints(name.c_str());
  NeedWellFormed(values.size() == size);
  return values;
}

int64_t CheckedIndex(int64_t index, int64_t count) {
  NeedWellFormed(index >= 0 && index < count);
  return index;
}

std::vector<double> TensorValues(const KernelContext& context, const std::string& name) {
  const Tensor x = context.TensorAttribute(name.c_str());
  if (!x) return {};
  if (x.dtype() == kDouble) return {x.AsDouble(), x.AsDouble() + x.size()};
  DeclineUnless(x.dtype() == kFloat, "it takes attributes of float or double only");
  return {x.AsFloat(), x.AsFloat() + x.size()};
}

bool IsDouble(const KernelContext& context, const char* name) {
  const Tensor x = context.TensorAttribute(name);
  return x && x.dtype() == kDouble;
}

// Reads what both encodings give alike, which is all but the mode and the children.
std::vector<Ensemble::Branch> Splits(const KernelContext& context, const std::vector<double>& thresholds) {
  context.Has("nodes_hitrates");  // It is only a hint.
  const Ints features = IntsOfSize(context, "nodes_featureids", thresholds.size());
  const Ints missing = context.Ints("nodes_missing_value_tracks_true");
  NeedWellFormed(!thresholds.empty() && (missing.empty() || missing.size() == thresholds.size()));
  std::vector<Ensemble::Branch> splits(thresholds.size());
  for (size_t i = 0; i < splits.size(); ++i) {
    splits[i].missing_is_true = !missing.empty() && missing[i] != 0;
    splits[i].feature = features[i];
    splits[i].threshold = thresholds[i];
  }
  return splits;
}

// Finds a node's position in the attributes from its tree id and node id.
class NodeIndex {
 public:
  NodeIndex(const Ints& trees, const Ints& nodes) {
    for (size_t i = 0; i < trees.size(); ++i) entries_.push_back({{trees[i], nodes[i]}, i});
    std::sort(entries_.begin(), entries_.end());
    for (size_t i = 1; i < entries_.size(); ++i) NeedWellFormed(entries_[i - 1].first != entries_[i].first);
  }

  size_t operator()(int64_t tree, int64_t node) const {
    const auto found = std::lower_bound(entries_.begin(), entries_.end(), Entry{{tree, node}, 0});
    NeedWellFormed(found != entries_.end() && found->first == std::make_pair(tree, node));
    return found->second;
  }

  // Returns, for each tree in the order of their ids, the first node that has no parent.
  std::vector<size_t> Roots(const std::vector<char>& has_parent) const {
    std::vector<size_t> roots;
    int64_t tree = 0;
    for (const auto& [id, position] : entries_) {
      if (has_parent[position]) continue;
      if (roots.empty() || id.first != tree) roots.push_back(position);
      roots.back() = std::min(roots.back(), position);
      tree = id.first;
    }
    return roots;
  }

 private:
  using Entry = std::pair<std::pair<int64_t, int64_t>, size_t>;
  std::vector<Entry> entries_;
};

}  // namespace

std::vector<double> ReadReals(const KernelContext& context, const std::string& name) {
  const std::vector<float> listed = context.Floats(name.c_str());
  if (context.Has((name + "_as_tensor").c_str())) return TensorValues(context, name + "_as_tensor");
  return {listed.begin(), listed.end()};
}

Ensemble ReadByIds(const KernelContext& context, const std::string& prefix, int64_t targets) {
  context.Has("nodes_hitrates_as_tensor");
  Ensemble ensemble;
  ensemble.targets = targets;
  ensemble.has_double_thresholds = IsDouble(context, "nodes_values_as_tensor");
  std::vector<Ensemble::Branch> splits = Splits(context, ReadReals(context, "nodes_values"));
  const size_t size = splits.size();
  const std::vector<std::string> modes = context.Strings("nodes_modes");
  NeedWellFormed(modes.size() == size && targets > 0 && targets <= kMaxTargets);
  const Ints trees = IntsOfSize(context, "nodes_treeids", size),
             if_true = IntsOfSize(context, "nodes_truenodeids", size),
             if_false = IntsOfSize(context, "nodes_falsenodeids", size);
  const NodeIndex find(trees, IntsOfSize(context, "nodes_nodeids", size));

  Ints codes(size);
  for (size_t i = 0, branches = 0; i < size; ++i) {
    codes[i] = modes[i] == "LEAF" ? ~ensemble.leaves++ : static_cast<int64_t>(branches++);
  }
  std::vector<char> has_parent(size);
  for (size_t i = 0; i < size; ++i) {
    if (codes[i] < 0) continue;
    const size_t yes = find(trees[i], if_true[i]), no = find(trees[i], if_false[i]);
    has_parent[yes] = has_parent[no] = true;
    splits[i].mode = static_cast<Mode>(PositionOf(
        modes[i], {"BRANCH_LEQ", "BRANCH_LT", "BRANCH_GTE", "BRANCH_GT", "BRANCH_EQ", "BRANCH_NEQ"}));
    splits[i].if_true = codes[yes];
    splits[i].if_false = codes[no];
    ensemble.branches.push_back(splits[i]);
  }
  for (const size_t root : find.Roots(has_parent)) ensemble.roots.push_back(codes[root]);

  const std::vector<double> weights = ReadReals(context, prefix + "_weights");
  const Ints vote_trees = IntsOfSize(context, prefix + "_treeids", weights.size()),
             vote_nodes = IntsOfSize(context, prefix + "_nodeids", weights.size()),
             ids = IntsOfSize(context, prefix + "_ids", weights.size());
  const int64_t unreached = ensemble.leaves++;  // It gets the votes that are filed under branches.
  for (size_t i = 0; i < weights.size(); ++i) {
    const int64_t code = codes[find(vote_trees[i], vote_nodes[i])];
    ensemble.votes.push_back({code < 0 ? ~code : unreached, CheckedIndex(ids[i], targets), weights[i]});
  }
  return ensemble;
}

Ensemble ReadByPositions(const KernelContext& context) {
  Ensemble ensemble;
  ensemble.targets = context.Int("n_targets", 1);
  NeedWellFormed(ensemble.targets > 0 && ensemble.targets <= kMaxTargets);
  ensemble.has_double_thresholds = IsDouble(context, "nodes_splits");
  ensemble.branches = Splits(context, TensorValues(context, "nodes_splits"));
  const int64_t size = ensemble.branches.size();
  for (const int64_t root : context.Ints("tree_roots")) ensemble.roots.push_back(CheckedIndex(root, size));

  const std::vector<double> weights = TensorValues(context, "leaf_weights");
  for (const int64_t target : IntsOfSize(context, "leaf_targetids", weights.size())) {
    ensemble.votes.push_back(
        {ensemble.leaves, CheckedIndex(target, ensemble.targets), weights[ensemble.leaves]});
    ++ensemble.leaves;
  }

  const auto children = [&](const std::string& side) {
    Ints ids = IntsOfSize(context, "nodes_" + side + "nodeids", size);
    const Ints is_leaf = IntsOfSize(context, "nodes_" + side + "leafs", size);
    for (int64_t i = 0; i < size; ++i)
      ids[i] = is_leaf[i] ? ~CheckedIndex(ids[i], ensemble.leaves) : CheckedIndex(ids[i], size);
    return ids;
  };
  const Ints if_true = children("true"), if_false = children("false");
  const Tensor modes = context.TensorAttribute("nodes_modes");
  NeedWellFormed(modes && modes.dtype() == kUint8 && modes.size() == size);
  size_t sets = 0;
  for (int64_t i = 0; i < size; ++i) {
    Ensemble::Branch& branch = ensemble.branches[i];
    branch.mode =
        static_cast<Mode>(CheckedIndex(modes.As<uint8_t>()[i], static_cast<int>(Mode::kMember) + 1));
    branch.if_true = if_true[i];
    branch.if_false = if_false[i];
    if (branch.mode == Mode::kMember) branch.set = sets++;
  }

  // A NaN ends each set.
  bool ended = true;
  for (const double member : TensorValues(context, "membership_values")) {
    if (ended) ensemble.sets.emplace_back();
    ended = std::isnan(member);
    if (!ended) ensemble.sets.back().push_back(member);
  }
  NeedWellFormed(sets == 0 || sets == ensemble.sets.size());
  return ensemble;
}

}  // namespace onnx_light_cpu
