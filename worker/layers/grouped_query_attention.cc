// The forward pass of grouped-query attention.

#include <optional>

#include "worker/layers/sublayer.h"

namespace caravan::worker {
namespace {

class GroupedQueryMixer : public Sublayer {
 public:
  GroupedQueryMixer(Loader& loader, const model::GroupedQueryAttention& attention)
      : device_(loader.device()),
        shape_(attention),
        query_(loader.Load(attention.query, attention.query_bias)),
        key_(loader.Load(attention.key, attention.key_bias)),
        value_(loader.Load(attention.value, attention.value_bias)),
        output_(loader.Load(attention.output)),
        options_{attention.softmax_scale, loader.spec().precision},
        rope_(loader.LoadRope(attention.rope)),
        cache_(loader.NewKvCache(attention)) {
    if (attention.query_norm) query_norm_.emplace(loader, *attention.query_norm);
    if (attention.key_norm) key_norm_.emplace(loader, *attention.key_norm);
  }

  void AddTo(kernels::Rows sum, kernels::Rows in, Workspace space) const override {
    const kernels::Rows query = space.Take(in, query_.outputs);
    const kernels::Rows key = space.Take(in, key_.outputs);
    const kernels::Rows value = space.Take(in, value_.outputs);
    device_.Project(in, {query_.To(query), key_.To(key), value_.To(value)});

    const kernels::Heads queries = kernels::Heads::Of(query, shape_.heads);
    const kernels::Heads keys = kernels::Heads::Of(key, shape_.kv_heads);
    if (query_norm_) query_norm_->ApplyToEach(queries);
    if (key_norm_) key_norm_->ApplyToEach(keys);
    device_.Rotate(queries, *rope_, queries);
    device_.Rotate(keys, *rope_, keys);
    device_.StoreKv(keys, kernels::Heads::Of(value, shape_.kv_heads), *cache_);

    const kernels::Rows mixed = space.Take(in, query.width);
    device_.Attend(queries, *cache_, options_, kernels::Heads::Of(mixed, shape_.heads));
    device_.ProjectAdd(mixed, output_.To(sum));
  }

 private:
  kernels::Device& device_;
  const model::GroupedQueryAttention& shape_;
  Linear query_, key_, value_, output_;
  std::optional<RmsNorm> query_norm_, key_norm_;
  kernels::AttentionOptions options_;
  const kernels::RopeTable* rope_;
  kernels::KvCache* cache_;
};

}  // namespace

std::unique_ptr<Sublayer> LoadSublayer(Loader& loader, const model::Model& /*model*/,
                                       const model::GroupedQueryAttention& attention) {
  return attention.heads == 0 ? nullptr : std::make_unique<GroupedQueryMixer>(loader, attention);
}

}  // namespace caravan::worker
