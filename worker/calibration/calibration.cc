#include "worker/calibration/calibration.h"

#include <array>

#include "model/activation_stats.h"

namespace caravan::worker {

class Calibration::Observer : public kernels::InputObserver {
 public:
  explicit Observer(model::ActivationStats stats) : stats_(std::move(stats)) {}

  void Observe(std::span<const float> input) override { stats_.Add(input); }

  const model::ActivationStats& stats() const { return stats_; }

 private:
  model::ActivationStats stats_;
};

class Calibration::WatchedExperts : public kernels::ExpertSource {
 public:
  WatchedExperts(Calibration& calibration, std::unique_ptr<kernels::ExpertSource> source,
                 std::span<const model::Mlp> experts)
      : source_(std::move(source)) {
    const auto watch = [&](const model::Weight& weight) { return calibration.Watch(weight, 0, weight.cols); };
    for (const model::Mlp& expert : experts) observers_.push_back({watch(expert.gate), watch(expert.down)});
  }

  int count() const override { return source_->count(); }
  bool ReadsOnDemand() const override { return source_->ReadsOnDemand(); }
  void Prefetch(std::span<const int> wanted) override { source_->Prefetch(wanted); }

  Status Visit(std::span<const int> wanted, const Visitor& visit) override {
    return source_->Visit(wanted, [&](std::span<const kernels::Expert> ready) {
      watched_.assign(ready.begin(), ready.end());
      for (kernels::Expert& expert : watched_) {
        expert.gate.observer = observers_[expert.index].gate;
        expert.down.observer = observers_[expert.index].down;
      }
      visit(watched_);
    });
  }

 private:
  // The up matrix has the gate's inputs.
  struct Observers {
    kernels::InputObserver* gate;
    kernels::InputObserver* down;
  };

  std::unique_ptr<kernels::ExpertSource> source_;
  std::vector<Observers> observers_;
  std::vector<kernels::Expert> watched_;
};

Calibration::Calibration() = default;

Calibration::~Calibration() = default;

kernels::InputObserver* Calibration::Watch(const model::Weight& weight, int first_column, int columns) {
  return observers_
      .emplace_back(std::make_unique<Observer>(model::ActivationStats(weight.values, first_column, columns)))
      .get();
}

std::unique_ptr<kernels::ExpertSource> Calibration::Watch(std::unique_ptr<kernels::ExpertSource> source,
                                                          std::span<const model::Mlp> experts) {
  return std::make_unique<WatchedExperts>(*this, std::move(source), experts);
}

std::string Calibration::Piece(int index) const {
  return index >= 0 && index < std::ssize(observers_) ? observers_[index]->stats().Encode() : "";
}

}  // namespace caravan::worker
