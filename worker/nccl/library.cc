#include "worker/nccl/library.h"

#include <dlfcn.h>

#include <cstdlib>

namespace caravan::worker::nccl {
namespace {

// In older versions, creating a non-blocking communicator races with the completion of a call on another, and an abort
// can hang.
constexpr int kOldestVersion = NCCL_VERSION(2, 26, 0);

Status Unusable(std::string_view cause) {
  return Error(
      StatusCode::kFailedPrecondition,
      "`gpu_link: nccl` needs NCCL 2.26 or later, but {}; install it where the loader looks (LD_LIBRARY_PATH), "
      "or use `gpu_link: grpc`",
      cause);
}

// NCCL's environment variables override a program's configuration, so the harmful ones are refused.
Status CheckVariables() {
  const auto refuse = [](std::string_view name, std::string_view harm) {
    return Error(StatusCode::kFailedPrecondition, "with {} set, {}; unset it, or use `gpu_link: grpc`", name, harm);
  };
  if (std::getenv("NCCL_COMM_ID") != nullptr) {
    return refuse("NCCL_COMM_ID", "all of the cluster's NCCL communicators would meet at one address");
  }
  if (const char* blocking = std::getenv("NCCL_COMM_BLOCKING"); blocking != nullptr && blocking == std::string("1")) {
    return refuse("NCCL_COMM_BLOCKING", "NCCL would wait for a lost worker for ever");
  }
  return OkStatus();
}

StatusOr<Library> Load() {
  RETURN_IF_ERROR(CheckVariables());
  void* const handle = dlopen("libnccl.so.2", RTLD_NOW | RTLD_LOCAL);
  if (handle == nullptr) return Unusable(fmt::format("it cannot be loaded ({})", dlerror()));
  Status status;
  const auto find = [&]<class Function>(const char* name, Function& function) {
    function = reinterpret_cast<Function>(dlsym(handle, name));
    if (function == nullptr) status.Update(Unusable(fmt::format("this one lacks {}", name)));
  };
  Library library{};
  find("ncclGetVersion", library.get_version);
  find("ncclGetErrorString", library.get_error_string);
  find("ncclGetLastError", library.get_last_error);
  find("ncclGetUniqueId", library.get_unique_id);
  find("ncclCommInitRankConfig", library.comm_init_rank_config);
  find("ncclCommGetAsyncError", library.comm_get_async_error);
  find("ncclCommAbort", library.comm_abort);
  find("ncclGroupStart", library.group_start);
  find("ncclGroupEnd", library.group_end);
  find("ncclSend", library.send);
  find("ncclRecv", library.recv);
  RETURN_IF_ERROR(status);
  int version = 0;
  library.get_version(&version);
  if (version < kOldestVersion) return Unusable(fmt::format("this is {}.{}", version / 10000, version / 100 % 100));
  return library;
}

}  // namespace

const StatusOr<Library>& LoadLibrary() {
  static const StatusOr<Library> library = Load();
  return library;
}

}  // namespace caravan::worker::nccl
