#include "model/remote/shipment.h"

#include <fmt/format.h>

#include <algorithm>
#include <chrono>
#include <cinttypes>
#include <cstdlib>
#include <mutex>

#include "model/files/header.h"
#include "model/remote/address.h"
#include "model/remote/remote_checkpoint.h"
#include "model/source.h"

namespace caravan {
namespace {

using Clock = std::chrono::steady_clock;

constexpr int64_t kBufferBytes = 1 << 20;
constexpr size_t kMaxLineBytes = 64 << 20;
constexpr auto kReportPeriod = std::chrono::milliseconds(200);

struct Order {
  std::string model;
  uint64_t fingerprint = 0;
  std::vector<std::string> variables;
  std::vector<RangeSet> ranges;  // by Extent::file

  // Escaped as in a URL, a text needs no more care in JSON.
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

  static StatusOr<Order> Decode(std::string_view text) {
    constexpr int64_t kMaxFiles = 1'000'000, kMaxOffset = int64_t{1} << 62;
    ASSIGN_OR_RETURN(const Metadata fields, Metadata::FromJson(text));
    Order order{.model = Unescape(fields.String("model").value_or(""))};
    ASSIGN_OR_RETURN(order.fingerprint, fields.Integer("fingerprint"));
    for (const std::string& variable : fields.Strings("variables").value_or(std::span<const std::string>())) {
      order.variables.push_back(Unescape(variable));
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
    for (std::vector<ByteRange>& of_file : ranges) order.ranges.emplace_back(std::move(of_file));
    return order;
  }
};

// The node's end of the pipes. Thread-safe once the order has been read.
class Sender {
 public:
  Sender(std::FILE* in, std::FILE* out) : in_(in), out_(out) {}

  StatusOr<std::string> ReadLine() const {
    std::string line;
    for (int c = 0; (c = std::getc(in_)) != '\n'; line += static_cast<char>(c)) {
      if (c == EOF || line.size() > kMaxLineBytes)
        return Invalid("standard input holds no order from `caravan pull FILE`");
    }
    return line;
  }

  Status Read(int64_t file, ByteRange range, const Version& version, const BodySink& sink) {
    const std::scoped_lock lock(reading_);
    // The rest of an answer that was abandoned would pass for the next.
    if (status_.ok()) status_ = Receive(file, range, {version}, sink);
    return status_;
  }

  bool Report(int64_t done, int64_t total) {
    const bool just_finished = std::exchange(done_, done) < done && done == total;
    if (Clock::now() < next_report_ && !just_finished) return true;
    next_report_ = Clock::now() + kReportPeriod;
    return Say(fmt::format("progress {} {}\n", done, total));
  }

 private:
  bool Say(const std::string& line) const { return std::fputs(line.c_str(), out_) >= 0 && std::fflush(out_) == 0; }

  Status Receive(int64_t file, ByteRange range, const Response& response, const BodySink& sink) const {
    const bool asked = Say(fmt::format("read {} {} {}\n", file, range.begin, range.bytes()));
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
  std::mutex reading_;
  Status status_;
  Clock::time_point next_report_;
  int64_t done_ = 0;
};

StatusOr<RemotePath> OpenSender(Sender& sender, uint64_t fingerprint, const std::string& manifest_text,
                                const ProgressCallback& progress) {
  ASSIGN_OR_RETURN(const Manifest manifest, Manifest::Decode(manifest_text));
  const auto courier = [&sender, files = manifest.files](const std::string& name, ByteRange range,
                                                         const BodySink& sink) {
    const auto file = files.find(name);
    return sender.Read(std::distance(files.begin(), file), range, file->second, sink);
  };
  return StartStaging(fingerprint, manifest, courier, progress);
}

}  // namespace

StatusOr<Shipment> Shipment::Of(const Checkpoint& checkpoint, const Destination& destination) {
  Order order{.model = destination.model.empty() ? checkpoint.address() : destination.model,
              .fingerprint = checkpoint.fingerprint(),
              .ranges = std::vector<RangeSet>(checkpoint.files().size())};
  ASSIGN_OR_RETURN(order.variables, HubVariables(checkpoint.address()));
  if (!destination.hf_home.empty()) order.variables.push_back("HF_HOME=" + destination.hf_home);
  for (const StageSpec& spec : destination.specs) {
    ASSIGN_OR_RETURN(const std::vector<RangeSet> ranges, RangesOfShare(checkpoint, spec));
    for (size_t file = 0; file < ranges.size(); ++file) order.ranges[file] = order.ranges[file].With(ranges[file]);
  }
  Shipment shipment;
  for (const RangeSet& ranges : order.ranges) shipment.share_bytes_ += ranges.bytes();
  std::string source = checkpoint.address();
  if (IsRemoteModel(source)) {
    source = EscapeSegment(source);
  } else {
    shipment.folder_ = checkpoint.files().front().path.parent_path();
    ASSIGN_OR_RETURN(shipment.manifest_, Manifest::Of(checkpoint));
    source = shipment.manifest_.Encode();
  }
  shipment.order_ = order.Encode() + "\n" + source + "\n";
  return shipment;
}

Status Shipment::Answer(const std::string& line, const std::function<Status(std::string_view)>& write,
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

Status ReceiveShipment(std::FILE* in, std::FILE* out) {
  Sender sender(in, out);
  ASSIGN_OR_RETURN(const std::string order_text, sender.ReadLine());
  ASSIGN_OR_RETURN(const std::string source, sender.ReadLine());
  const StatusOr<Order> order = Order::Decode(order_text);
  RETURN_IF_ERROR(At("the order on standard input", order.status()));
  for (const std::string& variable : order->variables) {
    const size_t equals = variable.find('=');
    setenv(variable.substr(0, equals).c_str(), variable.substr(equals + 1).c_str(), 1);
  }
  const bool sent = source.starts_with('{');
  if (!IsRemoteModel(order->model)) {
    const StatusOr<Checkpoint> own = Checkpoint::Open(order->model);
    if (own.ok() && own->fingerprint() == order->fingerprint) return OkStatus();
    // Its workers go by the path, and would never look for a download.
    if (!sent) {
      return Invalid("{} is not a copy of the cluster's model; remove the node's `model`, or add --send", order->model);
    }
  }
  const ProgressCallback progress = [&](int64_t done, int64_t total) { return sender.Report(done, total); };
  ASSIGN_OR_RETURN(RemotePath remote, sent ? OpenSender(sender, order->fingerprint, source, progress)
                                           : OpenAddress(Unescape(source), progress));
  ASSIGN_OR_RETURN(const RemoteCheckpoint checkpoint, RemoteCheckpoint::Open(std::move(remote)));
  return checkpoint.Fetch(order->fingerprint, order->ranges);
}

}  // namespace caravan
