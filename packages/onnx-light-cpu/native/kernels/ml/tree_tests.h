// The one kind of test that stands for every rule of a tree.
//
// Features become unsigned keys in the order of the numbers, with 0 for NaN. Every rule, with its way for
// missing values, is then made of tests of whether a key lies in a range.
#pragma once

#include <algorithm>
#include <cmath>

#include "kernels/ml/trees.h"

namespace onnx_light_cpu {

template <class T>
using KeyOf = std::conditional_t<sizeof(T) == 4, uint32_t, uint64_t>;

// Maps a number to its key without a branch. Both zeros get the key kSign.
template <class T>
KeyOf<T> ToKey(T value) {
  constexpr KeyOf<T> kSign = KeyOf<T>{1} << (8 * sizeof(T) - 1);
  KeyOf<T> bits;
  std::memcpy(&bits, &value, sizeof(T));
  const KeyOf<T> negative = 0 - (bits >> (8 * sizeof(T) - 1)), is_number = 0 - KeyOf<T>{value == value};
  return (kSign + (((bits & ~kSign) ^ negative) - negative)) & is_number;
}

// The tests that stand for an ensemble's branches. Test i is the first one of branch i.
template <class T>
struct Tests {
  using Key = KeyOf<T>;
  static constexpr Key kNan = 0;
  struct Test {
    Key low, high;
    int64_t feature, inside, outside;
  };

  explicit Tests(const Ensemble& ensemble) : all(ensemble.branches.size()) {
    for (size_t i = 0; i < ensemble.branches.size(); ++i) {
      const Test test = TestFor(ensemble.branches[i], ensemble);
      all[i] = test;
    }
  }

  // Returns, for each test, the length of the longest way down from it.
  std::vector<int> Depths() const {
    std::vector<int> parents(all.size()), depths(all.size());
    const auto each_child = [&](size_t i, const auto& action) {
      for (const int64_t child : {all[i].inside, all[i].outside}) {
        if (child >= 0) action(child);
      }
    };
    std::vector<size_t> order;
    for (size_t i = 0; i < all.size(); ++i) each_child(i, [&](int64_t child) { ++parents[child]; });
    for (size_t i = 0; i < all.size(); ++i) {
      if (parents[i] == 0) order.push_back(i);
    }
    for (size_t i = 0; i < order.size(); ++i) {
      each_child(order[i], [&](int64_t child) {
        if (--parents[child] == 0) order.push_back(child);
      });
    }
    DeclineUnless(order.size() == all.size(), "the nodes of a tree form a cycle");
    for (auto i = order.rbegin(); i != order.rend(); ++i) {
      each_child(*i, [&](int64_t child) { depths[*i] = std::max(depths[*i], depths[child]); });
      ++depths[*i];
    }
    return depths;
  }

  std::vector<Test> all;

 private:
  Test TestFor(const Ensemble::Branch& branch, const Ensemble& ensemble) {
    const Mode mode = branch.mode;
    const bool negated = mode == Mode::kAtLeast || mode == Mode::kAbove || mode == Mode::kUnequal;
    const int64_t feature = branch.feature,
                  missing = branch.missing_is_true ? branch.if_true : branch.if_false;
    const int64_t yes = negated ? branch.if_false : branch.if_true,
                  no = negated ? branch.if_true : branch.if_false;
    const auto if_missing = [&](int64_t otherwise) { return Test{kNan, kNan, feature, missing, otherwise}; };
    if (mode < Mode::kEqual) {
      if (std::isnan(branch.threshold)) return if_missing(branch.if_false);
      // A double threshold may lie between two floats, and be rounded either way.
      const auto rounded = static_cast<T>(branch.threshold);
      const bool inclusive = mode == Mode::kAtMost || mode == Mode::kAbove;
      const bool beyond = inclusive ? rounded > branch.threshold : rounded >= branch.threshold;
      const Key low = missing == yes ? kNan : kNan + 1, high = beyond ? ToKey(rounded) - 1 : ToKey(rounded);
      return {low, high, feature, yes, no};
    }
    std::vector<Key> keys;
    for (const double member :
         mode == Mode::kMember ? ensemble.sets[branch.set] : std::vector{branch.threshold}) {
      if (static_cast<T>(member) == member) keys.push_back(ToKey(static_cast<T>(member)));
    }
    std::sort(keys.begin(), keys.end());
    if (keys.empty()) return if_missing(no);
    const Test search = Search(keys.data(), keys.size(), feature, yes, no);
    return missing == no ? search : if_missing(Add(search));
  }

  // Makes the tests of a binary search among sorted keys, and returns the first.
  Test Search(const Key* keys, size_t count, int64_t feature, int64_t yes, int64_t no) {
    if (count == 1) return {*keys, *keys, feature, yes, no};
    const size_t half = count / 2;
    return {0, keys[half - 1], feature, Add(Search(keys, half, feature, yes, no)),
            Add(Search(keys + half, count - half, feature, yes, no))};
  }

  int64_t Add(const Test& test) {
    all.push_back(test);
    return static_cast<int64_t>(all.size()) - 1;
  }
};

}  // namespace onnx_light_cpu
