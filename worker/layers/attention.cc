// The token mixers that attend over a paged cache.

#include <cmath>
#include <optional>
#include <vector>

#include "model/memory/scratch.h"
#include "worker/layers/sublayer.h"

namespace caravan {
namespace {

// A matrix whose results have a vector added.
class Affine {
 public:
  Affine(Loader& loader, const Linear& weights, const Weight& bias)
      : device_(loader.device()), weights_(weights), first_rows_(loader.spec().step_tokens) {
    const std::vector<float> whole = loader.Decode(bias);
    bias_ = loader.Upload(std::span(whole).subspan(weights.first_output, weights.outputs));
  }

  void Apply(Rows in, Rows out) const {
    device_.Gather({const_cast<float*>(bias_), 1, out.width, out.width}, std::span(first_rows_).first(out.count), out);
    device_.ProjectAdd(in, *weights_, out);
  }

 private:
  Device& device_;
  Linear weights_;
  const float* bias_;
  std::vector<int> first_rows_;  // zeros
};

class GroupedQueryMixer : public Sublayer {
 public:
  GroupedQueryMixer(Loader& loader, const GroupedQueryAttention& attention)
      : device_(loader.device()),
        shape_(attention),
        query_(loader.Load(attention.query)),
        key_(loader.Load(attention.key)),
        value_(loader.Load(attention.value)),
        output_(loader.Load(attention.output)),
        cache_(loader.NewCache(CacheShapeOf(attention, loader.spec().kv_type))) {
    if (const std::vector<Weight>& biases = attention.biases; !biases.empty()) {
      biased_.emplace(Biased{{loader, query_, biases[0]}, {loader, key_, biases[1]}, {loader, value_, biases[2]}});
    }
  }

  void AddTo(Rows sum, Rows in, Workspace space) const override {
    const Rows query = space.Take(in, query_.outputs);
    const Rows key = space.Take(in, key_.outputs);
    const Rows value = space.Take(in, value_.outputs);
    if (biased_) {
      biased_->query.Apply(in, query);
      biased_->key.Apply(in, key);
      biased_->value.Apply(in, value);
    } else {
      device_.Project(in, {{*query_, query}, {*key_, key}, {*value_, value}});
    }

    const Heads queries = Heads::Of(query, shape_.heads);
    const Heads keys = Heads::Of(key, shape_.kv_heads);
    device_.Rotate(queries, queries);
    device_.Rotate(keys, keys);

    const Rows mixed = space.Take(in, query.width);
    device_.Attend(queries, keys, Heads::Of(value, shape_.kv_heads), 1 / std::sqrt(static_cast<float>(shape_.head_dim)),
                   *cache_, Heads::Of(mixed, shape_.heads));
    device_.ProjectAdd(mixed, *output_, sum);
  }

 private:
  struct Biased {
    Affine query, key, value;
  };

  Device& device_;
  const GroupedQueryAttention& shape_;
  Linear query_, key_, value_, output_;
  std::optional<Biased> biased_;
  Cache* cache_;
};

// MLA in its absorbed form: queries are taken into the latent space, where all heads share one cached vector.
class LatentMixer : public Sublayer {
 public:
  LatentMixer(Loader& loader, const LatentAttention& attention)
      : device_(loader.device()),
        group_(loader.group()),
        shape_(attention),
        query_down_(loader.Load(attention.query_down)),
        query_up_(loader.Load(attention.query_up)),
        kv_down_(loader.Load(attention.kv_down)),
        key_up_(attention.key_up_transposed ? loader.Load(attention.key_up, loader.spec().precision)
                                            : loader.LoadTransposed(attention.key_up)),
        value_up_(loader.Load(attention.value_up, loader.spec().precision)),
        output_(loader.Load(attention.output)),
        query_norm_(loader, attention.query_norm),
        kv_norm_(loader, attention.kv_norm),
        cache_(loader.NewCache(CacheShapeOf(attention, loader.spec().kv_type))) {
    if (attention.gate) gate_ = loader.Load(*attention.gate);
  }

  void AddTo(Rows sum, Rows in, Workspace space) const override {
    const int heads = shape_.heads;
    const int latent = shape_.latent_dim;
    const int nope = shape_.nope_dim;
    const int rope = shape_.rope_dim;

    const Rows narrow_query = space.Take(in, shape_.query_norm.gain.cols);
    const Rows key = space.Take(in, latent + rope);
    ProjectDown(in, narrow_query, key);
    if (heads == 0) return;  // a member without heads has only its part of those two
    const Rows normed_query = space.Take(in, narrow_query.width);
    query_norm_.Apply(narrow_query, normed_query);
    kv_norm_.Apply(key.Columns(0, latent), key.Columns(0, latent));
    const Heads keys = Heads::Of(key, 1);
    device_.Rotate(keys.Columns(latent, rope), keys.Columns(latent, rope));

    const Rows query = space.Take(in, query_up_.outputs);
    device_.Project(normed_query, {{*query_up_, query}});
    const Heads queries = Heads::Of(query, heads);
    const Heads absorbed = space.TakeHeads(in, heads, latent + rope);
    device_.ProjectHeads(queries.Columns(0, nope), *key_up_, absorbed.Columns(0, latent));
    device_.Rotate(queries.Columns(nope, rope), absorbed.Columns(latent, rope));

    const Heads mixed_latents = space.TakeHeads(in, heads, latent);
    device_.Attend(absorbed, keys, {}, shape_.softmax_scale, *cache_, mixed_latents);
    const Rows mixed = space.Take(in, heads * shape_.value_dim);
    device_.ProjectHeads(mixed_latents, *value_up_, Heads::Of(mixed, heads));

    if (gate_) {
      const Rows gate = space.Take(in, mixed.width);
      device_.Project(in, {{*gate_, gate}});
      device_.Gate(gate, mixed);
    }
    device_.ProjectAdd(mixed, *output_, sum);
  }

 private:
  void ProjectDown(Rows in, Rows narrow_query, Rows key) const {
    group_.BeginJoin({narrow_query, key});
    if (query_down_ && kv_down_) {
      device_.Project(in, {query_down_.Into(narrow_query), kv_down_.Into(key)});
    } else if (query_down_ || kv_down_) {
      device_.Project(in, {query_down_ ? query_down_.Into(narrow_query) : kv_down_.Into(key)});
    }
    group_.EndJoin({narrow_query, key});
  }

  Device& device_;
  Group& group_;
  const LatentAttention& shape_;
  Linear query_down_, query_up_, kv_down_, key_up_, value_up_, output_, gate_;
  RmsNorm query_norm_, kv_norm_;
  Cache* cache_;
};

}  // namespace

std::unique_ptr<Sublayer> LoadSublayer(Loader& loader, const Model& /*model*/, const GroupedQueryAttention& attention) {
  return attention.heads == 0 ? nullptr : std::make_unique<GroupedQueryMixer>(loader, attention);
}

std::unique_ptr<Sublayer> LoadSublayer(Loader& loader, const Model& /*model*/, const LatentAttention& attention) {
  return std::make_unique<LatentMixer>(loader, attention);
}

}  // namespace caravan
