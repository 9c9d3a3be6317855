#include "tests/worker/nccl/fake_nccl.h"

#include <dlfcn.h>
#include <nccl.h>

#include <algorithm>
#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <deque>
#include <filesystem>
#include <fstream>
#include <map>
#include <string>
#include <thread>
#include <vector>

#include "base/mutex.h"

namespace fs = std::filesystem;

namespace {

struct Transfer {
  bool sends;
  fs::path message;  // the receiver asks for it with a file beside it
  char* data;
  size_t bytes;
  void* stream;
};

void Require(bool holds, const char* rule) {
  if (holds) return;
  std::fprintf(stderr, "fake NCCL: %s\n", rule);
  std::abort();
}

void Touch(const fs::path& path) { Require(std::ofstream(path).good(), "its folder must be writable"); }

fs::path With(fs::path path, const char* suffix) { return path += suffix; }

}  // namespace

struct ncclComm {
  fs::path folder;
  int rank = 0;
  int size = 0;
  std::thread::id owner = std::this_thread::get_id();
  bool all_joined = false;
  bool aborted = false;
  int polls_left = 2;  // before the latest call can end
  ncclResult_t state = ncclInProgress;
  std::map<std::string, int> counts;  // of the messages in each direction
  std::vector<Transfer> transfers;
  std::atomic<int> callers = 0;
};

namespace {

using caravan::MutexLock;

caravan::Mutex mutex;                               // also guards each ncclComm, except for `callers`
std::deque<ncclComm> comms ABSL_GUARDED_BY(mutex);  // never freed, so that a use after an abort is seen
std::deque<char> streams ABSL_GUARDED_BY(mutex);

thread_local int depth = 0;
thread_local std::vector<ncclComm*> grouped;
thread_local std::vector<std::thread::id> aborting;  // the owners of what the group has aborted

// Locks and checks a communicator for the duration of one call.
class ABSL_SCOPED_LOCKABLE CallGuard {
 public:
  explicit CallGuard(ncclComm* comm) ABSL_EXCLUSIVE_LOCK_FUNCTION(mutex) : comm_(*comm) {
    Require(comm_.callers++ == 0, "only one thread at a time may use a communicator");
    mutex.lock();
    Require(!comm_.aborted, "a communicator may not be used after an abort");
  }
  CallGuard(const CallGuard&) = delete;
  CallGuard& operator=(const CallGuard&) = delete;
  ~CallGuard() ABSL_UNLOCK_FUNCTION() {
    mutex.unlock();
    --comm_.callers;
  }

 private:
  ncclComm& comm_;
};

bool RunsLater(const Transfer& transfer) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex) {
  return std::ranges::any_of(streams, [&](const char& stream) { return &stream == transfer.stream; });
}

bool TryToRun(const Transfer& transfer) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex) {
  const auto bytes = static_cast<std::streamsize>(transfer.bytes);
  if (transfer.sends) {
    if (RunsLater(transfer) && !exists(With(transfer.message, ".wanted"))) return false;
    const fs::path partial = With(transfer.message, ".partial");
    std::ofstream(partial, std::ios::binary).write(transfer.data, bytes);
    fs::rename(partial, transfer.message);
    return true;
  }
  if (!exists(transfer.message)) return false;
  Require(file_size(transfer.message) == transfer.bytes, "a send and its receive must have the same count");
  std::ifstream(transfer.message, std::ios::binary).read(transfer.data, bytes);
  remove(transfer.message);
  return true;
}

void Advance(ncclComm& comm) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex) {
  if (comm.state != ncclSuccess && comm.state != ncclInProgress) return;
  if (comm.polls_left > 0 && --comm.polls_left > 0) return;
  for (int rank = 0; !comm.all_joined && rank < comm.size; ++rank) {
    if (!exists(comm.folder / std::to_string(rank))) return;
  }
  comm.all_joined = true;
  std::erase_if(comm.transfers, TryToRun);
  if (std::ranges::all_of(comm.transfers, RunsLater)) comm.state = ncclSuccess;
}

ncclResult_t Post(bool sends, void* data, size_t count, ncclDataType_t type, int peer, ncclComm* comm, void* stream) {
  // An emulated GPU runs its kernels when somebody waits for them.
  static const auto synchronize = reinterpret_cast<int (*)(void*)>(dlsym(RTLD_DEFAULT, "cudaStreamSynchronize"));
  if (synchronize != nullptr) synchronize(stream);

  const CallGuard guard(comm);
  Require(depth > 0, "transfers that progress together must be in one group");
  Require(comm->state != ncclInProgress, "a call must have ended before the next begins");
  Require(type == ncclFloat32 && count > 0, "a transfer has some floats");
  Require(peer >= 0 && peer < comm->size && peer != comm->rank, "a peer is another rank");
  const std::string direction =
      std::to_string(sends ? comm->rank : peer) + "-" + std::to_string(sends ? peer : comm->rank);
  const fs::path message = comm->folder / (direction + "-" + std::to_string(comm->counts[direction]++));
  if (!sends) Touch(With(message, ".wanted"));
  comm->transfers.push_back({sends, message, static_cast<char*>(data), count * sizeof(float), stream});
  grouped.push_back(comm);
  return comm->state;
}

}  // namespace

ncclResult_t ncclGetVersion(int* version) {
  const char* const claimed = std::getenv("FAKE_NCCL_VERSION");
  *version = claimed != nullptr ? std::atoi(claimed) : NCCL_VERSION_CODE;
  return ncclSuccess;
}

const char* ncclGetErrorString(ncclResult_t result) { return result == ncclRemoteError ? "remote error" : "error"; }

const char* ncclGetLastError(ncclComm_t /*comm*/) { return ""; }

// The name is followed by bytes that would be signalling NaNs as floats.
ncclResult_t ncclGetUniqueId(ncclUniqueId* id) {
  const char* const root = std::getenv("FAKE_NCCL_FOLDER");
  Require(root != nullptr, "FAKE_NCCL_FOLDER must be set");
  std::string folder = std::string(root) + "/XXXXXX";
  if (mkdtemp(folder.data()) == nullptr) return ncclSystemError;
  for (size_t i = 0; i < sizeof *id; ++i) id->internal[i] = "\x01\x00\x80\x7f"[i % 4];
  fs::path(folder).filename().string().copy(id->internal, 6);
  return ncclSuccess;
}

ncclResult_t ncclCommInitRankConfig(ncclComm_t* made, int size, ncclUniqueId id, int rank, ncclConfig_t* config) {
  Require(config->blocking == 0, "a communicator that blocks cannot be aborted safely");
  Require(id.internal[sizeof id - 2] == '\x80', "an id must arrive unchanged");
  const MutexLock lock(mutex);
  ncclComm& comm = comms.emplace_back();
  comm.folder = fs::path(std::getenv("FAKE_NCCL_FOLDER")) / std::string(id.internal, 6);
  comm.rank = rank;
  comm.size = size;
  Require(rank >= 0 && rank < size && !exists(comm.folder / std::to_string(rank)), "each rank uses an id once");
  Touch(comm.folder / std::to_string(rank));
  *made = &comm;
  return ncclInProgress;
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t comm, ncclResult_t* state) {
  const CallGuard guard(comm);
  Advance(*comm);
  *state = comm->state;
  return ncclSuccess;
}

ncclResult_t ncclCommAbort(ncclComm_t comm) {
  ncclGroupStart();
  if (comm != nullptr) {
    const CallGuard guard(comm);
    comm->aborted = true;
    comm->transfers.clear();
    aborting.push_back(comm->owner);
  }
  return ncclGroupEnd();
}

ncclResult_t ncclGroupStart() {
  ++depth;
  return ncclSuccess;
}

ncclResult_t ncclGroupEnd() {
  Require(depth > 0, "a group ends once");
  if (--depth > 0) return ncclSuccess;
  const MutexLock lock(mutex);
  for (const ncclComm& comm : comms) {
    Require(comm.aborted || std::ranges::count(aborting, comm.owner) == 0,
            "freeing a communicator waits for the others on its GPU");
  }
  aborting.clear();
  ncclResult_t result = ncclSuccess;
  for (ncclComm* comm : grouped) {
    if (comm->state == ncclSuccess) comm->state = ncclInProgress;
    comm->polls_left = 2;
    result = comm->state;
  }
  grouped.clear();
  return result;
}

ncclResult_t ncclSend(const void* data, size_t count, ncclDataType_t type, int peer, ncclComm_t comm,
                      cudaStream_t stream) {
  return Post(true, const_cast<void*>(data), count, type, peer, comm, stream);
}

ncclResult_t ncclRecv(void* data, size_t count, ncclDataType_t type, int peer, ncclComm_t comm, cudaStream_t stream) {
  return Post(false, data, count, type, peer, comm, stream);
}

namespace fake_nccl {

void* NewStream() {
  const MutexLock lock(mutex);
  return &streams.emplace_back();
}

bool IsIdle(void* stream) {
  const MutexLock lock(mutex);
  return std::ranges::none_of(
      comms, [&](const ncclComm& comm) { return std::ranges::count(comm.transfers, stream, &Transfer::stream) > 0; });
}

void BreakNetwork() {
  const MutexLock lock(mutex);
  for (ncclComm& comm : comms) comm.state = ncclRemoteError;
}

int LiveCommunicators() {
  const MutexLock lock(mutex);
  return static_cast<int>(std::ranges::count(comms, false, &ncclComm::aborted));
}

}  // namespace fake_nccl
