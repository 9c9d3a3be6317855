// The forward pass of multi-head latent attention.

#include "worker/layers/sublayer.h"

namespace caravan::worker {
namespace {

// MLA in its absorbed form: queries are taken into the latent space, where all heads share one cached vector.
class LatentMixer : public Sublayer {
 public:
  LatentMixer(Loader& loader, const model::LatentAttention& attention)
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
        options_{attention.softmax_scale, loader.spec().precision},
        rope_(loader.LoadRope(attention.rope)),
        cache_(loader.NewKvCache(attention)) {
    if (attention.gate) gate_ = loader.Load(*attention.gate);
  }

  void AddTo(kernels::Rows sum, kernels::Rows in, Workspace space) const override {
    const int heads = shape_.heads;
    const int latent = shape_.latent_dim;
    const int nope = shape_.nope_dim;
    const int rope = shape_.rope_dim;

    const kernels::Rows compressed_query = space.Take(in, shape_.QueryRank());
    const kernels::Rows key = space.Take(in, latent + rope);
    ProjectDown(in, compressed_query, key);
    if (heads == 0) return;  // a member without heads has only its part of the down projections
    const kernels::Rows normed_query = space.Take(in, compressed_query.width);
    query_norm_.Apply(compressed_query, normed_query);
    kv_norm_.Apply(key.Columns(0, latent), key.Columns(0, latent));
    const kernels::Heads keys = kernels::Heads::Of(key, 1);
    device_.Rotate(keys.Columns(latent, rope), *rope_, keys.Columns(latent, rope));
    device_.StoreKv(keys, {}, *cache_);

    const kernels::Rows query = space.Take(in, query_up_.outputs);
    device_.Project(normed_query, {query_up_.To(query)});
    const kernels::Heads queries = kernels::Heads::Of(query, heads);
    const kernels::Heads absorbed = space.TakeHeads(in, heads, latent + rope);
    device_.ProjectHeads(queries.Columns(0, nope), *key_up_, absorbed.Columns(0, latent));
    device_.Rotate(queries.Columns(nope, rope), *rope_, absorbed.Columns(latent, rope));

    const kernels::Heads mixed_latents = space.TakeHeads(in, heads, latent);
    device_.Attend(absorbed, *cache_, options_, mixed_latents);
    const kernels::Rows mixed = space.Take(in, heads * shape_.value_dim);
    device_.ProjectHeads(mixed_latents, *value_up_, kernels::Heads::Of(mixed, heads));

    if (gate_) {
      const kernels::Rows gate = space.Take(in, mixed.width);
      device_.Project(in, {gate_.To(gate)});
      device_.Gate(gate, mixed);
    }
    device_.ProjectAdd(mixed, output_.To(sum));
  }

 private:
  void ProjectDown(kernels::Rows in, kernels::Rows compressed_query, kernels::Rows key) const {
    group_.PrepareAllGather({compressed_query, key});
    if (query_down_ && kv_down_) {
      device_.Project(in, {query_down_.ToColumnsOf(compressed_query), kv_down_.ToColumnsOf(key)});
    } else if (query_down_ || kv_down_) {
      device_.Project(in, {query_down_ ? query_down_.ToColumnsOf(compressed_query) : kv_down_.ToColumnsOf(key)});
    }
    group_.AllGather({compressed_query, key});
  }

  kernels::Device& device_;
  Group& group_;
  const model::LatentAttention& shape_;
  Linear query_down_, query_up_, kv_down_, key_up_, value_up_, output_, gate_;
  RmsNorm query_norm_, kv_norm_;
  kernels::AttentionOptions options_;
  const kernels::RopeTable* rope_;
  kernels::KvCache* cache_;
};

}  // namespace

std::unique_ptr<Sublayer> LoadSublayer(Loader& loader, const model::Model& /*model*/,
                                       const model::LatentAttention& attention) {
  return std::make_unique<LatentMixer>(loader, attention);
}

}  // namespace caravan::worker
