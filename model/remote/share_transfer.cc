#include "model/remote/share_transfer.h"

#include <fmt/format.h>

#include <algorithm>
#include <chrono>
#include <cinttypes>
#include <cstdlib>

#include "base/mutex.h"
#include "model/files/header.h"
#include "model/remote/address.h"
#include "model/remote/remote_checkpoint.h"
#include "model/source.h"

namespace caravan::model {
namespace {

using Clock = std::chrono::steady_clock;

constexpr int64_t kBufferBytes = 1 << 20;
constexpr size_t kMaxLineBytes = 64 << 20;
constexpr auto kReportPeriod = std::chrono::milliseconds(200);

struct StagingRequest {
  std::string model;
  uint64_t fingerprint = 0;
  std::vector<std::string> variables;
  std::vector<RangeSet> ranges;  // by Extent::file

  // Strings are percent-encoded, so they need no JSON escapes.
  std::string Encode() const {
    std::vector<std::string> quoted;
    for (const std::string& variable : variables) quoted.push_back('"' + EscapeSegment(variable) + '"');
    std::vector<int64_t> numbers;
    for (int64_t file = 0; file < std::ssize(ranges); ++file) {
      for (const ByteRange& range : ranges[file].ranges())
        numbers.insert(numbers.end(), {file, range.begin, range.end});
    }
    return fmt::format(R"({{"model": "{}", "fingerprint": {}, "variables": [{}], "files": {}, "ranges": [{}]}})",
                       EscapeSegment(model), static_cast<int64_t>(fingerprint), fmt::join(quoted, ","), ranges.size(),
                       fmt::join(numbers, ","));
  }

  static StatusOr<StagingRequest> Decode(std::string_view text) {
    constexpr int64_t kMaxFiles = 1'000'000, kMaxOffset = int64_t{1} << 62;
    ASSIGN_OR_RETURN(const Metadata fields, Metadata::FromJson(text));
    StagingRequest request{.model = Unescape(fields.String("model").value_or(""))};
    ASSIGN_OR_RETURN(request.fingerprint, fields.Integer("fingerprint"));
    for (const std::string& variable : fields.Strings("variables").value_or(std::span<const std::string>())) {
      request.variables.push_back(Unescape(variable));
    }
    ASSIGN_OR_RETURN(const int64_t files, fields.Integer("files"));
    std::vector<std::vector<ByteRange>> ranges(std::clamp<int64_t>(files, 0, kMaxFiles));
    ASSIGN_OR_RETURN(std::span<const int64_t> numbers, fields.Integers("ranges"));
    for (; numbers.size() >= 3; numbers = numbers.subspan(3)) {
      if (numbers[0] < 0 || numbers[0] >= std::ssize(ranges) || numbers[1] < 0 || numbers[2] > kMaxOffset) {
        return Invalid("it has an impossible range");
      }
      ranges[numbers[0]].push_back({numbers[1], numbers[2]});
    }
    for (std::vector<ByteRange>& of_file : ranges) request.ranges.emplace_back(std::move(of_file));
    return request;
  }
};

// The node's end of the pipes. Thread-safe once the request has been read.
class SenderConnection {
 public:
  SenderConnection(std::FILE* in, std::FILE* out) : in_(in), out_(out) {}

  StatusOr<std::string> ReadLine() const {
    std::string line;
    for (int c = 0; (c = std::getc(in_)) != '\n'; line += static_cast<char>(c)) {
      if (c == EOF || line.size() > kMaxLineBytes)
        return Invalid("standard input holds no order from `caravan pull FILE`");
    }
    return line;
  }

  Status Read(int64_t file, ByteRange range, const Version& version, const BodySink& sink) {
    const MutexLock lock(mutex_);
    // A failure is permanent, because the unread rest of one response would be taken for the next.
    if (status_.ok()) status_ = Receive(file, range, {version}, sink);
    return status_;
  }

  bool Report(int64_t done, int64_t total) {
    const bool just_finished = std::exchange(done_, done) < done && done == total;
    if (Clock::now() < next_report_ && !just_finished) return true;
    next_report_ = Clock::now() + kReportPeriod;
    return WriteLine(fmt::format("progress {} {}\n", done, total));
  }

 private:
  bool WriteLine(const std::string& line) const {
    return std::fputs(line.c_str(), out_) >= 0 && std::fflush(out_) == 0;
  }

  Status Receive(int64_t file, ByteRange range, const Response& response, const BodySink& sink) const
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    const bool asked = WriteLine(fmt::format("read {} {} {}\n", file, range.begin, range.bytes()));
    std::string buffer;
    for (int64_t at = range.begin; at < range.end; at += kBufferBytes) {
      const auto bytes = static_cast<size_t>(std::min(kBufferBytes, range.end - at));
      buffer.resize(bytes);
      buffer.resize(asked ? std::fread(buffer.data(), 1, bytes, in_) : 0);
      RETURN_IF_ERROR(sink(response, buffer));
      if (buffer.size() < bytes) return Error(StatusCode::kUnavailable, "the sender has gone");
    }
    return OkStatus();
  }

  std::FILE* in_;
  std::FILE* out_;
  Mutex mutex_;  // held for a whole request and its response
  Status status_ ABSL_GUARDED_BY(mutex_);

  // Only Report uses these, and calls of a ProgressCallback never overlap.
  Clock::time_point next_report_;
  int64_t done_ = 0;
};

StatusOr<RemotePath> OpenSender(SenderConnection& sender, uint64_t fingerprint, const std::string& manifest_text,
                                const ProgressCallback& progress) {
  ASSIGN_OR_RETURN(const Manifest manifest, Manifest::Decode(manifest_text));
  const auto reader = [&sender, files = manifest.files](const std::string& name, ByteRange range,
                                                        const BodySink& sink) {
    const auto file = files.find(name);
    return sender.Read(std::distance(files.begin(), file), range, file->second, sink);
  };
  return StartStaging(fingerprint, manifest, reader, progress);
}

}  // namespace

StatusOr<ShareSender> ShareSender::Of(const Checkpoint& checkpoint, const Destination& destination) {
  StagingRequest request{.model = destination.model.empty() ? checkpoint.address() : destination.model,
                         .fingerprint = checkpoint.fingerprint(),
                         .ranges = std::vector<RangeSet>(checkpoint.files().size())};
  ASSIGN_OR_RETURN(request.variables, HubVariables(checkpoint.address()));
  if (!destination.hf_home.empty()) request.variables.push_back("HF_HOME=" + destination.hf_home);
  for (const StageSpec& spec : destination.specs) {
    ASSIGN_OR_RETURN(const std::vector<RangeSet> ranges, RangesOfShare(checkpoint, spec));
    for (size_t file = 0; file < ranges.size(); ++file) request.ranges[file] = request.ranges[file].With(ranges[file]);
  }
  ShareSender sender;
  for (const RangeSet& ranges : request.ranges) sender.share_bytes_ += ranges.bytes();
  std::string source = checkpoint.address();
  if (IsRemoteModel(source)) {
    source = EscapeSegment(source);
  } else {
    sender.folder_ = checkpoint.files().front().path.parent_path();
    ASSIGN_OR_RETURN(sender.manifest_, Manifest::Of(checkpoint));
    source = sender.manifest_.Encode();
  }
  sender.request_ = request.Encode() + "\n" + source + "\n";
  return sender;
}

Status ShareSender::HandleLine(const std::string& line, const std::function<Status(std::string_view)>& write,
                               const ProgressCallback& progress) const {
  if (int64_t done = 0, total = 0; std::sscanf(line.c_str(), "progress %" SCNd64 " %" SCNd64, &done, &total) == 2) {
    return progress(done, total) ? OkStatus() : Error(StatusCode::kCancelled, "staging was cancelled");
  }
  int64_t index = 0, offset = 0, bytes = 0;
  if (std::sscanf(line.c_str(), "read %" SCNd64 " %" SCNd64 " %" SCNd64, &index, &offset, &bytes) != 3 || index < 0 ||
      index >= std::ssize(manifest_.files) || offset < 0) {
    return Invalid("the node answered '{}'", Printable(line));
  }
  const auto& [name, version] = *std::next(manifest_.files.begin(), index);
  ASSIGN_OR_RETURN(const File file, File::OpenToRead(folder_ / name));
  std::string buffer;
  for (int64_t done = 0; done < bytes; done += kBufferBytes) {
    buffer.resize(std::min(kBufferBytes, bytes - done));
    RETURN_IF_ERROR(file.ReadAt(offset + done, buffer));
    ASSIGN_OR_RETURN(const Version now, Manifest::VersionOf(file.path()));
    if (now != version) return Invalid("{} changed while it was being sent; try again", file.path().native());
    RETURN_IF_ERROR(write(buffer));
  }
  return OkStatus();
}

Status ReceiveShare(std::FILE* in, std::FILE* out) {
  SenderConnection sender(in, out);
  ASSIGN_OR_RETURN(const std::string request_text, sender.ReadLine());
  ASSIGN_OR_RETURN(const std::string source, sender.ReadLine());
  const StatusOr<StagingRequest> request = StagingRequest::Decode(request_text);
  RETURN_IF_ERROR(At("the order on standard input", request.status()));
  for (const std::string& variable : request->variables) {
    const size_t equals = variable.find('=');
    setenv(variable.substr(0, equals).c_str(), variable.substr(equals + 1).c_str(), 1);
  }
  const bool sent = source.starts_with('{');
  if (!IsRemoteModel(request->model)) {
    const StatusOr<Checkpoint> own = Checkpoint::Open(request->model);
    if (own.ok() && own->fingerprint() == request->fingerprint) return OkStatus();
    // The node's workers open the path, and would never look for a download.
    if (!sent) {
      return Invalid("{} is not a copy of the cluster's model; remove the node's `model`, or add --send",
                     request->model);
    }
  }
  const ProgressCallback progress = [&](int64_t done, int64_t total) { return sender.Report(done, total); };
  ASSIGN_OR_RETURN(RemotePath remote, sent ? OpenSender(sender, request->fingerprint, source, progress)
                                           : OpenAddress(Unescape(source), progress));
  ASSIGN_OR_RETURN(const RemoteCheckpoint checkpoint, RemoteCheckpoint::Open(std::move(remote)));
  return checkpoint.Fetch(request->fingerprint, request->ranges);
}

}  // namespace caravan::model
