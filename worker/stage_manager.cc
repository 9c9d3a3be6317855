#include "worker/stage_manager.h"

#include <malloc.h>
#include <unistd.h>

#include <random>
#include <utility>

#include "base/log.h"
#include "base/system/machine.h"
#include "base/system/paging.h"
#include "model/source.h"

namespace caravan::worker {

uint64_t RandomId() {
  std::random_device random;
  return std::uniform_int_distribution<uint64_t>(1)(random);
}

StageManager::StageManager(bool pinned) : pinned_(pinned), allowed_cpus_(AllowedCpus()) {}

void StageManager::Load(proto::LoadOrder order, Reporter report) {
  const uint64_t ticket = order.ticket;
  const std::optional<proto::LoadedStage> loaded = loaded_stage();
  const bool already_loaded = loaded && loaded->digest == order.digest;
  Log(LogLevel::kInfo, "joined as {}, with {}layers {}-{}{}", order.name,
      order.spec.share.size() > 1 ? "a share of " : "", order.spec.layers.begin, order.spec.layers.end - 1,
      already_loaded ? ", which it already holds" : "");
  if (!already_loaded) {
    loaded_stage_ = {order.digest, order.index, order.spec};
    load_id_ = RandomId();
    if (order.cpus.empty() || pinned_) order.cpus = allowed_cpus_;
    runner_ = std::make_shared<StageRunner>(std::move(order));
    stage_task_.Replace([runner = runner_](const std::stop_token& stop) { runner->Run(stop); });
  }
  runner_->WhenLoaded([report = std::move(report), ticket, load_id = load_id_](const Status& outcome) {
    report(proto::LoadReport{outcome, ticket, load_id});
  });
}

void StageManager::Unload(const proto::Release& release, Reporter report) {
  fetch_task_.Cancel();
  if (std::exchange(runner_, nullptr) != nullptr) Log(LogLevel::kInfo, "releasing its layers");
  {
    const MutexLock lock(mutex_);
    ++unloading_;
  }
  stage_task_.Replace([this, release, report = std::move(report)](const std::stop_token& /*stop*/) {
    malloc_trim(0);
    report(proto::LoadReport{.ticket = release.ticket});
    const MutexLock lock(mutex_);
    --unloading_;
  });
}

void StageManager::Fetch(proto::LoadOrder order, Reporter report) {
  fetch_task_.Replace([this, order = std::move(order), report = std::move(report)](const std::stop_token& stop) {
    const auto on_progress = [&](int64_t done, int64_t total) {
      const MutexLock lock(mutex_);
      fetched_bytes_ = done;
      fetch_bytes_ = total;
      return !stop.stop_requested();
    };
    const Status status =
        model::OpenShare(order.model, order.fingerprint, order.spec, order.headers, on_progress).status();
    if (on_progress(0, 0)) report(proto::FetchReport{status, order.ticket});
  });
}

std::optional<proto::LoadedStage> StageManager::loaded_stage() const {
  return runner_ && failure().ok() ? std::optional(loaded_stage_) : std::nullopt;
}

Status StageManager::failure() const { return runner_ ? runner_->outcome().value_or(OkStatus()) : OkStatus(); }

proto::Heartbeat StageManager::Progress() const {
  proto::Heartbeat heartbeat = runner_ ? runner_->Progress() : proto::Heartbeat{};
  heartbeat.resident_bytes = ResidentBytes(getpid());
  heartbeat.locked_bytes = LockedBytes();
  const MutexLock lock(mutex_);
  heartbeat.working = heartbeat.working || unloading_ > 0;
  if (fetch_bytes_ > 0) {
    heartbeat.downloaded_bytes = fetched_bytes_;
    heartbeat.download_bytes = fetch_bytes_;
  }
  return heartbeat;
}

}  // namespace caravan::worker
