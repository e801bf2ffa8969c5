#include "support.h"

using namespace check;

namespace {

void Turn(double* x, int64_t pairs, const double* cos, const double* sin, bool interleaved) {
  for (int64_t i = 0; i < pairs; ++i) {
    double &a = x[interleaved ? 2 * i : i], &b = x[interleaved ? 2 * i + 1 : pairs + i];
    const double first = a * cos[i] - b * sin[i];
    b = b * cos[i] + a * sin[i], a = first;
  }
}

// One sequence, whose `heads` share one head of keys and values.
struct Sequence {
  int64_t heads, fresh, past, size;

  Values Attended(const Values& q, const Values& k, const Values& v, int64_t window) const {
    Values y;
    for (int64_t row = 0; row < fresh * heads; ++row) {
      const int64_t last = past + row / heads + 1, first = window > 0 && last > window ? last - window : 0;
      Values scores = Multiplied(&k[first * size], &q[row * size], last - first, size, 1);
      for (double& score : scores) score /= std::sqrt(size);
      Normalize(scores.data(), last - first);
      for (const double value : Multiplied(scores.data(), &v[first * size], 1, last - first, size))
        y.push_back(value);
    }
    return y;
  }
};

constexpr Sequence kSequences[] = {
    {1, 1, 0, 2}, {3, 1, 300, 64}, {20, 1, 130, 22}, {2, 4, 140, 80}, {2, 30, 390, 10}};

Values Joined(Values a, const Values& b) {
  a.insert(a.end(), b.begin(), b.end());
  return a;
}

}  // namespace

TEST(RotaryEmbedding) {
  for (const int64_t pairs : {1, 3, 4, 8, 13, 16, 37}) {
    for (const int interleaved : {0, 1}) {
      const int64_t size = 2 * pairs + 1;
      const Tensor x = Random({1, 2, 3, size}), cos = Random({1, 3, pairs}), sin = Random({1, 3, pairs});
      Values y = Read(x), c = Read(cos), s = Read(sin);
      for (int64_t row = 0; row < 6; ++row)
        Turn(&y[row * size], pairs, &c[row % 3 * pairs], &s[row % 3 * pairs], interleaved);
      Close(Run("RotaryEmbedding", {x, cos, sin},
                {{"interleaved", interleaved}, {"rotary_embedding_dim", 2 * pairs}}),
            x.shape(), y, 0, 1e-6);
    }
  }
}

TEST(GroupQueryAttention) {
  for (const Sequence& s : kSequences) {
    for (const int64_t window : {-1, 9}) {
      const int64_t total = s.past + s.fresh, pairs = s.size / 2;
      const Tensor q = Random({1, s.fresh, s.heads * s.size}), k = Random({1, s.fresh, s.size}),
                   v = Random(k.shape());
      const Tensor past_k = Random({1, 1, s.past, s.size}), past_v = Random(past_k.shape());
      const Tensor cos = Random({total, pairs}), sin = Random({total, pairs});
      const Values c = Read(cos), n = Read(sin), values = Joined(Read(past_v), Read(v));
      Values queries = Read(q), keys = Joined(Read(past_k), Read(k));
      for (int64_t t = s.past; t < total; ++t) {
        Turn(&keys[t * s.size], pairs, &c[t * pairs], &n[t * pairs], false);
        for (int64_t h = 0; h < s.heads; ++h)
          Turn(&queries[((t - s.past) * s.heads + h) * s.size], pairs, &c[t * pairs], &n[t * pairs], false);
      }
      const auto run = [&](double last) {
        return RunAll(
            "GroupQueryAttention",
            {q, k, v, past_k, past_v, Make({1}, {last}, kInt32), Make({}, {1.0 * total}, kInt32), cos, sin},
            {{"num_heads", s.heads}, {"kv_num_heads", 1}, {"do_rotary", 1}, {"local_window_size", window}},
            kMicrosoft, 3);
      };
      const std::vector<Tensor> y = run(total - 1);
      Close(y[0], q.shape(), s.Attended(queries, keys, values, window), 0, 1e-5);
      Close(y[1], {1, 1, total, s.size}, keys, 0, 1e-6);
      Close(y[2], {1, 1, total, s.size}, values);
      CHECK_THROWS("seqlens_k", run(total));
    }
  }
}

TEST(AttentionOperators) {
  for (const Sequence& s : kSequences) {
    const Tensor q = Random({1, s.fresh, s.heads * s.size}), k = Random({1, s.fresh, s.size}),
                 v = Random(k.shape());
    const Tensor past_k = Random({1, 1, s.past, s.size}), past_v = Random(past_k.shape());
    const Values y = s.Attended(Read(q), Joined(Read(past_k), Read(k)), Joined(Read(past_v), Read(v)), -1);
    Close(Run("Attention", {q, k, v, {}, past_k, past_v},
              {{"q_num_heads", s.heads}, {"kv_num_heads", 1}, {"is_causal", 1}}),
          q.shape(), y, 0, 1e-5);
    const Sequence single{1, s.fresh, s.past, s.size};
    Close(Run("MultiHeadAttention",
              {v, k, v, {}, Make({1}, {1.0 * (s.past + s.fresh)}, kInt32), {}, past_k, past_v},
              {{"num_heads", 1}, {"unidirectional", 1}}, kMicrosoft),
          v.shape(),
          single.Attended(Read(v), Joined(Read(past_k), Read(k)), Joined(Read(past_v), Read(v)), -1), 0,
          1e-5);
  }
}

TEST(FusedAttention) {
  for (const auto& [queries, width, keys] : {std::tuple<int64_t, int64_t, int64_t>{1, 5, 3},
                                             {1, 64, 67},
                                             {7, 19, 35},
                                             {35, 32, 17},
                                             {19, 9, 531}}) {
    const Tensor q = Random({1, 4, queries, width}), k = Random({1, 2, keys, width}),
                 v = Random({1, 2, keys, width + 2}), mask = Random({queries, keys});
    mask.AsFloat()[1] = -INFINITY;
    const Values columns = Read(Transposed(k, {0, 1, 3, 2}));
    Values y;
    for (int64_t h = 0; h < 4; ++h) {
      Values scores =
          Multiplied(&Read(q)[h * queries * width], &columns[h / 2 * keys * width], queries, width, keys);
      for (int64_t i = 0; i < queries * keys; ++i) scores[i] = scores[i] / 2 + mask.AsFloat()[i];
      for (int64_t i = 0; i < queries; ++i) Normalize(&scores[i * keys], keys);
      const Values head =
          Multiplied(scores.data(), &Read(v)[h / 2 * keys * (width + 2)], queries, keys, width + 2);
      y.insert(y.end(), head.begin(), head.end());
    }
    const std::vector<int> same = {0, 1, 2, 3};
    for (const bool flipped : {false, true}) {
      const Attributes attributes = {
          {"scale", 0.5},       {"group", 2},
          {"query_perm", same}, {"key_perm", flipped ? std::vector{0, 1, 3, 2} : same},
          {"value_perm", same}, {"output_perm", same}};
      Close(Run("FusedAttention", {q, flipped ? Transposed(k, {0, 1, 3, 2}) : k, v, mask}, attributes, kCpu),
            {1, 4, queries, width + 2}, y, 1e-5, 2e-6);
    }
  }
}
