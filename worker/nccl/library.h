// NCCL's functions, found at run time, so that the program starts where there is no NCCL.
#pragma once

#include <nccl.h>

#include "base/status.h"

namespace caravan::worker::nccl {

struct Library {
  decltype(&ncclGetVersion) get_version;
  decltype(&ncclGetErrorString) get_error_string;
  decltype(&ncclGetLastError) get_last_error;
  decltype(&ncclGetUniqueId) get_unique_id;
  decltype(&ncclCommInitRankConfig) comm_init_rank_config;
  decltype(&ncclCommGetAsyncError) comm_get_async_error;
  decltype(&ncclCommAbort) comm_abort;
  decltype(&ncclGroupStart) group_start;
  decltype(&ncclGroupEnd) group_end;
  decltype(&ncclSend) send;
  decltype(&ncclRecv) recv;
};

// Loads the library on the first call, and never unloads it.
const StatusOr<Library>& LoadLibrary();

}  // namespace caravan::worker::nccl
