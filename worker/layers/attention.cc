// The token mixers that attend over a paged cache.

#include <cmath>
#include <optional>

#include "model/scratch.h"
#include "worker/layers/sublayer.h"

namespace caravan {
namespace {

class GroupedQueryMixer : public Sublayer {
 public:
  GroupedQueryMixer(Loader& loader, const GroupedQueryAttention& attention)
      : device_(loader.device()),
        shape_(attention),
        query_(loader.Load(attention.query)),
        key_(loader.Load(attention.key)),
        value_(loader.Load(attention.value)),
        output_(loader.Load(attention.output)),
        cache_(loader.NewCache(CacheShapeOf(attention, loader.spec().kv_type))) {}

  void AddTo(Rows sum, Rows in, Workspace space) const override {
    const Rows query = space.Take(in, query_.outputs);
    const Rows key = space.Take(in, key_.outputs);
    const Rows value = space.Take(in, value_.outputs);
    device_.Project(in, {{*query_, query}, {*key_, key}, {*value_, value}});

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
  Device& device_;
  const GroupedQueryAttention& shape_;
  Linear query_, key_, value_, output_;
  Cache* cache_;
};

// MLA in its absorbed form: queries are taken into the latent space, where all heads share one cached vector.
class LatentMixer : public Sublayer {
 public:
  LatentMixer(Loader& loader, const LatentAttention& attention)
      : device_(loader.device()),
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

    const Rows narrow_query = space.Take(in, query_down_.outputs);
    const Rows key = space.Take(in, latent + rope);
    device_.Project(in, {{*query_down_, narrow_query}, {*kv_down_, key}});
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
      device_.Project(in, {{**gate_, gate}});
      device_.Gate(gate, mixed);
    }
    device_.ProjectAdd(mixed, *output_, sum);
  }

 private:
  Device& device_;
  const LatentAttention& shape_;
  Linear query_down_, query_up_, kv_down_, key_up_, value_up_, output_;
  std::optional<Linear> gate_;
  RmsNorm query_norm_, kv_norm_;
  Cache* cache_;
};

}  // namespace

std::unique_ptr<Sublayer> LoadSublayer(Loader& loader, const Model& /*model*/, const GroupedQueryAttention& attention) {
  return std::make_unique<GroupedQueryMixer>(loader, attention);
}

std::unique_ptr<Sublayer> LoadSublayer(Loader& loader, const Model& /*model*/, const LatentAttention& attention) {
  return std::make_unique<LatentMixer>(loader, attention);
}

}  // namespace caravan
