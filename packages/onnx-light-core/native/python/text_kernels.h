// The object kernels that turn text into features: tokens, counts of n-grams, and hashes.
#pragma once

#include <array>
#include <atomic>
#include <memory>
#include <unordered_map>

#include "object_kernels.h"

namespace onnx_light::python {

// StringNormalizer. The short cut takes ASCII text, whose case is the same in nearly all locales.
class AsciiNormalizer : public ShortCut {
 public:
  enum Case { kKept, kLower, kUpper };

  // A word is dropped if `stopwords` has it, in lower case unless `is_case_sensitive`.
  AsciiNormalizer(py::function general, const std::string& action, py::set stopwords, bool is_case_sensitive)
      : ShortCut(1, std::move(general)),
        result_case_(action == "LOWER"   ? kLower
                     : action == "UPPER" ? kUpper
                                         : kKept),
        key_case_(is_case_sensitive ? kKept : kLower),
        stopwords_(std::move(stopwords)) {}

 private:
  static py::object InCase(PyObject* word, Case wanted) {
    if (wanted == kKept) return py::reinterpret_borrow<py::object>(word);
    const Py_ssize_t length = PyUnicode_GET_LENGTH(word);
    const auto changed = py::reinterpret_steal<py::object>(PyUnicode_New(length, /*maxchar=*/127));
    if (!changed) throw py::error_already_set();
    const Py_UCS1 first = wanted == kLower ? 'A' : 'a', *from = PyUnicode_1BYTE_DATA(word);
    Py_UCS1* to = PyUnicode_1BYTE_DATA(changed.ptr());
    for (Py_ssize_t i = 0; i < length; ++i)
      to[i] = from[i] >= first && from[i] <= first + ('z' - 'a') ? from[i] ^ ('a' - 'A') : from[i];
    return changed;
  }

  py::object Try(const py::args& inputs) const override {
    const Strings x(inputs[0]);
    Sizes sizes = x.sizes();
    if (sizes.size() != 1 && (sizes.size() != 2 || sizes[0] != 1)) return {};
    std::vector<py::object> words;
    for (int64_t i = 0, count = x.size(); i < count; ++i) {
      if (!PyUnicode_IS_ASCII(x[i])) return {};
      if (stopwords_.empty() || !stopwords_.contains(InCase(x[i], key_case_)))
        words.push_back(InCase(x[i], result_case_));
    }
    if (words.empty()) return {};
    sizes.back() = words.size();
    StringWriter y(sizes);
    for (const py::object& word : words) y.Append(word);
    return y.array();
  }

  Case result_case_, key_case_;
  py::set stopwords_;
};

// Tokenizer, where a token is a whole run of the characters of one class, or else any one character. Its
// result has a row of tokens for each string, between `marks` if there are two, and padded to the longest
// row.
class RunTokenizer : public ObjectKernel {
 public:
  // is_member(code point) says whether a character is of the class. It is asked once for each. With
  // None in its place, each character is a token.
  RunTokenizer(py::object is_member, int64_t shortest, py::tuple marks, py::str padding)
      : ObjectKernel(1, core::runtime::kString),
        is_member_(std::move(is_member)),
        shortest_(std::max<int64_t>(shortest, 1)),
        marks_(std::move(marks)),
        padding_(std::move(padding)) {
    if (marks_.size() != 0 && marks_.size() != 2) throw py::value_error("expected two marks or none");
  }

  ~RunTokenizer() override {
    for (const std::atomic<Page*>& page : pages_) delete page.load();
  }

 private:
  // What `is_member_` has said is kept for each code point, in pages that any thread may add.
  enum Answer : uint8_t { kUnknown, kMember, kOther };
  static constexpr size_t kPageCharacters = 4096, kCodePoints = 0x110000;
  using Page = std::array<std::atomic<Answer>, kPageCharacters>;

  bool IsMember(Py_UCS4 character) const {
    std::atomic<Page*>& entry = pages_[character / kPageCharacters];
    if (!entry.load()) {
      auto made = std::make_unique<Page>();
      if (Page* none = nullptr; entry.compare_exchange_strong(none, made.get())) made.release();
    }
    std::atomic<Answer>& answer = (*entry.load())[character % kPageCharacters];
    if (answer == kUnknown)
      answer = CallPython(is_member_, py::make_tuple(character)).cast<bool>() ? kMember : kOther;
    return answer == kMember;
  }

  py::object Run(const py::args& inputs) const override {
    const Strings x(inputs[0]);
    Sizes sizes = x.sizes();
    if (sizes.size() != 1 && sizes.size() != 2)
      throw py::value_error("expected shape (C,) or (N, C), got " + SizesText(sizes));
    std::vector<py::object> tokens;
    std::vector<size_t> ends = {0};
    size_t longest = 0;
    for (int64_t i = 0, count = x.size(); i < count; ++i) {
      Split(py::reinterpret_borrow<py::object>(x[i]).ptr(), tokens);
      longest = std::max(longest, tokens.size() - ends.back());
      ends.push_back(tokens.size());
    }
    sizes.push_back(longest > 0 ? longest + marks_.size() : 0);
    StringWriter y(sizes);
    for (size_t row = 0; longest > 0 && row + 1 < ends.size(); ++row) {
      if (!marks_.empty()) y.Append(marks_[0]);
      for (size_t i = ends[row]; i < ends[row + 1]; ++i) y.Append(tokens[i]);
      if (!marks_.empty()) y.Append(marks_[1]);
      for (size_t i = ends[row + 1] - ends[row]; i < longest; ++i) y.Append(padding_);
    }
    return y.array();
  }

  void Split(PyObject* text, std::vector<py::object>& tokens) const {
    const int64_t length = PyUnicode_GetLength(text);
    const int kind = PyUnicode_KIND(text);
    const void* characters = PyUnicode_DATA(text);
    const auto take = [&](int64_t start, int64_t end) {
      tokens.push_back(py::reinterpret_steal<py::object>(PyUnicode_Substring(text, start, end)));
      if (!tokens.back()) throw py::error_already_set();
    };
    if (is_member_.is_none()) {
      for (int64_t i = 0; i < length; ++i) take(i, i + 1);
      return;
    }
    for (int64_t start = 0, end = 0; start < length; start = ++end) {
      while (end < length && IsMember(PyUnicode_READ(kind, characters, end))) ++end;
      if (end - start >= shortest_) take(start, end);
    }
  }

  py::object is_member_;
  mutable std::atomic<Page*> pages_[kCodePoints / kPageCharacters] = {};
  int64_t shortest_;
  py::tuple marks_;
  py::str padding_;
};

// TfIdfVectorizer. The n-grams are paths in a trie, whose state 0 is the root.
class NgramCounter : public ObjectKernel {
 public:
  struct Options {
    int64_t shortest, longest, skips;
    bool counts_once;
  };

  // `tokens` numbers the strings or integers of the pool from 0 on. Each of `grams` lists the numbers of its
  // tokens, and has its column in `columns`. `weights` maps some columns to their factors.
  NgramCounter(py::dict tokens, const py::list& grams, const py::list& columns, int64_t width,
               const py::dict& weights, const Options& options)
      : ObjectKernel(1, core::runtime::kFloat), tokens_(std::move(tokens)), width_(width), options_(options) {
    for (size_t i = 0; i < grams.size(); ++i) {
      int64_t state = 0;
      for (const py::handle token : grams[i])
        state = edges_.emplace(Edge(state, token.cast<int64_t>()), edges_.size() + 1).first->second;
      columns_.resize(edges_.size() + 1, kNoColumn);
      columns_[state] = columns[i].cast<int64_t>();
      if (columns_[state] < 0 || columns_[state] >= width) throw py::value_error("a column is out of range");
    }
    for (const auto& [column, weight] : weights) {
      weights_.emplace_back(column.cast<int64_t>(), weight.cast<float>());
      if (weights_.back().first < 0 || weights_.back().first >= width)
        throw py::value_error("a column is out of range");
    }
  }

 private:
  static constexpr int64_t kNoColumn = -1;

  int64_t Edge(int64_t state, int64_t token) const { return state * tokens_.size() + token; }

  // Returns the number of each token, which is -1 for one outside the pool.
  std::vector<int64_t> Numbered(const py::array& x) const {
    std::vector<int64_t> numbers(x.size());
    if (HoldsObjects(x)) {
      const Strings strings(x);
      for (size_t i = 0; i < numbers.size(); ++i) numbers[i] = PositionIn(tokens_, strings[i]);
    } else {
      const py::array_t<int64_t, py::array::c_style> integers(x);
      for (size_t i = 0; i < numbers.size(); ++i)
        numbers[i] = PositionIn(tokens_, py::int_(integers.data()[i]).ptr());
    }
    return numbers;
  }

  py::object Run(const py::args& inputs) const override {
    const py::array x = DenseArray(inputs[0]);
    if (x.ndim() != 1 && x.ndim() != 2)
      throw py::value_error("the rank of X must be one of 1, 2, got " + std::to_string(x.ndim()));
    const std::vector<int64_t> numbers = Numbered(x);
    Sizes sizes = SizesOf(x);
    const int64_t length = std::exchange(sizes.back(), width_), rows = x.ndim() == 2 ? sizes[0] : 1;
    py::array result = FloatZeros(sizes);
    for (int64_t row = 0; row < rows; ++row) {
      float* counts = static_cast<float*>(result.mutable_data()) + row * width_;
      for (int64_t skip = 0; skip <= options_.skips && skip < length; ++skip)
        Count(numbers.data() + row * length, length, skip + 1, counts);
      for (const auto& [column, weight] : weights_) counts[column] *= weight;
    }
    return result;
  }

  // Counts the n-grams whose tokens are `step` apart. Single tokens count only with a step of 1.
  void Count(const int64_t* tokens, int64_t length, int64_t step, float* counts) const {
    const int64_t shortest = std::max<int64_t>(options_.shortest, step == 1 ? 1 : 2);
    for (int64_t start = 0; start < length; ++start) {
      int64_t state = 0;
      for (int64_t n = 1, at = start; n <= options_.longest && at < length; ++n, at += step) {
        const auto edge = tokens[at] < 0 ? edges_.end() : edges_.find(Edge(state, tokens[at]));
        if (edge == edges_.end()) break;
        state = edge->second;
        const int64_t column = columns_[state];
        if (n >= shortest && column != kNoColumn)
          counts[column] = options_.counts_once ? 1 : counts[column] + 1;
      }
    }
  }

  py::dict tokens_;
  int64_t width_;
  Options options_;
  std::unordered_map<int64_t, int64_t> edges_;
  std::vector<int64_t> columns_;  // It has an entry for each state.
  std::vector<std::pair<int64_t, float>> weights_;
};

// The 32-bit MurmurHash3 of each string's UTF-8, or of each number's bytes.
class MurmurHash : public ObjectKernel {
 public:
  MurmurHash(uint32_t seed, bool is_unsigned)
      : ObjectKernel(1, is_unsigned ? core::runtime::kUint32 : core::runtime::kInt32), seed_(seed) {}

 private:
  static uint32_t Rotated(uint32_t word, int bits) { return word << bits | word >> (32 - bits); }

  // Returns the contribution of up to four bytes, of which the first is the lowest.
  static uint32_t Scrambled(const char* bytes, size_t count) {
    uint32_t word = 0;
    for (size_t i = 0; i < count; ++i) word |= uint32_t{static_cast<uint8_t>(bytes[i])} << 8 * i;
    return Rotated(word * 0xCC9E2D51, 15) * 0x1B873593;
  }

  uint32_t Hash(const char* bytes, size_t length) const {
    const size_t whole = length - length % 4;
    uint32_t hash = seed_;
    for (size_t i = 0; i < whole; i += 4) hash = Rotated(hash ^ Scrambled(bytes + i, 4), 13) * 5 + 0xE6546B64;
    hash ^= Scrambled(bytes + whole, length - whole) ^ static_cast<uint32_t>(length);
    hash = (hash ^ hash >> 16) * 0x85EBCA6B;
    hash = (hash ^ hash >> 13) * 0xC2B2AE35;
    return hash ^ hash >> 16;
  }

  py::object Run(const py::args& inputs) const override {
    const py::array x = DenseArray(inputs[0]);
    py::array result = EmptyArray(numpy_dtypes[output_dtype()], SizesOf(x));
    auto* hashes = static_cast<uint32_t*>(result.mutable_data());
    const int64_t count = x.size(), bytes = x.itemsize();
    if (!HoldsObjects(x)) {
      for (int64_t i = 0; i < count; ++i)
        hashes[i] = Hash(static_cast<const char*>(x.data()) + i * bytes, bytes);
      return result;
    }
    const Strings strings(x);
    for (int64_t i = 0; i < count; ++i) {
      Py_ssize_t length = 0;
      const char* utf8 = PyUnicode_AsUTF8AndSize(strings[i], &length);
      if (!utf8) throw py::error_already_set();
      hashes[i] = Hash(utf8, length);
    }
    return result;
  }

  uint32_t seed_;
};

inline void DefineTextKernels(py::module_& m) {
  py::class_<AsciiNormalizer, ObjectKernel>(m, "AsciiNormalizer")
      .def(py::init<py::function, const std::string&, py::set, bool>());
  py::class_<RunTokenizer, ObjectKernel>(m, "RunTokenizer")
      .def(py::init<py::object, int64_t, py::tuple, py::str>());
  py::class_<NgramCounter, ObjectKernel>(m, "NgramCounter")
      .def(py::init([](py::dict tokens, const py::list& grams, const py::list& columns, int64_t width,
                       const py::dict& weights, int64_t shortest, int64_t longest, int64_t skips,
                       bool counts_once) {
             return new NgramCounter(std::move(tokens), grams, columns, width, weights,
                                     {shortest, longest, skips, counts_once});
           }),
           py::arg("tokens"), py::arg("grams"), py::arg("columns"), py::arg("width"), py::arg("weights"),
           py::arg("shortest"), py::arg("longest"), py::arg("skips"), py::arg("counts_once"));
  py::class_<MurmurHash, ObjectKernel>(m, "MurmurHash")
      .def(py::init<uint32_t, bool>(), py::arg("seed"), py::arg("is_unsigned"));
}

}  // namespace onnx_light::python
