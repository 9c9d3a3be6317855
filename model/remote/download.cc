#include "model/remote/download.h"

#include <fcntl.h>
#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <memory>

#include "base/arithmetic.h"
#include "base/log.h"
#include "base/sha256.h"
#include "model/remote/disk_reservation.h"

namespace caravan::model {
namespace {

constexpr int64_t kPageBytes = PartialFile::kPageBytes;

// A piece is one HTTP request, and the most that a connection loses in a crash. At 1 GB/s the largest pieces make 2,200
// requests in five minutes, and the hub allows 3,000 without a token.
constexpr int64_t kMinPieceBytes = 4 << 20;
constexpr int64_t kMaxPieceBytes = 128 << 20;
constexpr int64_t kPiecesPerConnection = 4;

constexpr int64_t kBufferBytes = 1 << 20;

// Downloads `range` into the leased file, and records the pages that arrived even if the transfer fails. Fails with
// kUnimplemented if `needs_range` is set and the server responds with the whole file.
Status Fill(const Download& download, PartialFile::Lease& lease, ByteRange range, bool needs_range, ParallelJob& job) {
  std::string buffer;
  int64_t written = range.begin;
  const auto flush = [&](int64_t bytes) {
    if (bytes > 0) RETURN_IF_ERROR(lease.Write(written, std::string_view(buffer).substr(0, bytes)));
    buffer.erase(0, bytes);
    written += bytes;
    return OkStatus();
  };
  Status status = download.Receive(range, [&](const Response& response, std::string_view piece) {
    if (needs_range && !piece.empty() && !response.ranged) return absl::UnimplementedError("");
    buffer += piece;
    if (std::ssize(buffer) >= kBufferBytes) RETURN_IF_ERROR(flush(std::ssize(buffer) / kPageBytes * kPageBytes));
    return job.Advance(std::ssize(piece));
  });
  status.Update(flush(status.ok() ? std::ssize(buffer) : std::ssize(buffer) / kPageBytes * kPageBytes));
  if (written > range.begin) status.Update(lease.Commit({range.begin, written}));
  return status;
}

// Downloads the file in one request. A server that ignores Range would otherwise resend the start of the file for each
// piece.
Status FetchWhole(const Download& download, ParallelJob& job) {
  const int64_t size = download.file.version().size;
  ASSIGN_OR_RETURN(PartialFile::Lease lease, download.file.Take({0, size}, job));
  if (lease.contents().downloaded.Covers({0, size})) return OkStatus();
  DiskReservation reservation;
  RETURN_IF_ERROR(reservation.Reserve(download.cache / kPartsFolder / "whole-claims", "any",
                                      size - lease.contents().downloaded.bytes()));
  if (size > kMinPieceBytes) {
    Log(LogLevel::kWarning, "{}: the server does not send ranges, so the whole file is downloaded", download.label);
  }
  job.Expect(size);
  return Fill(download, lease, {0, size}, /*needs_range=*/false, job);
}

Status FetchPiece(const Download& download, ByteRange piece, ParallelJob& job) {
  const auto in_ranges = [&]() -> Status {
    ASSIGN_OR_RETURN(PartialFile::Lease lease, download.file.Take(piece, job));
    const RangeSet missing = RangeSet({piece}).Without(lease.contents().downloaded);
    for (const ByteRange& range : missing.ranges()) {
      RETURN_IF_ERROR(Fill(download, lease, range, range.bytes() < download.file.version().size, job));
    }
    return job.Advance(piece.bytes() - missing.bytes());
  };
  Status status = in_ranges();
  if (!absl::IsUnimplemented(status)) return status;
  job.Expect(-piece.bytes());
  return FetchWhole(download, job);
}

bool NeedsVerification(const Download& download, const PartialFile::Contents& contents) {
  return !download.sha256.empty() && !contents.checked && contents.downloaded == download.file.Whole();
}

Status VerifyChecksum(const Download& download, ParallelJob& job) {
  const PartialFile& file = download.file;
  const int64_t size = file.version().size;
  if (!NeedsVerification(download, file.Inspect())) return OkStatus();
  ASSIGN_OR_RETURN(PartialFile::Lease lease, file.Take({0, size}, job));
  if (!NeedsVerification(download, lease.contents())) return OkStatus();
  ASSIGN_OR_RETURN(const File bytes, File::OpenToRead(lease.contents().path));
  Sha256Hasher hasher;
  std::string buffer;
  for (int64_t at = 0; at < size; at += kBufferBytes) {
    buffer.resize(std::min(kBufferBytes, size - at));
    RETURN_IF_ERROR(bytes.ReadAt(at, buffer));
    if (at == 0) lease.contents().start.copy(buffer.data(), buffer.size());
    hasher.Update(std::as_bytes(std::span(buffer)));
    RETURN_IF_ERROR(job.Advance());
  }
  const std::string sha256 = fmt::format("{:02x}", fmt::join(hasher.Finish(), ""));
  if (sha256 == download.sha256) return lease.Commit({0, size}, /*checked=*/true);
  RETURN_IF_ERROR(file.Discard());
  return Error(StatusCode::kDataLoss, "the download does not match its checksum, and was discarded; try again");
}

// Writing leaves the file in the page cache in small pages. Once they are dropped, reading it back through a mapping
// gives huge pages.
void DropFromPageCache(const PartialFile& file) {
  if (const StatusOr<File> bytes = File::OpenToRead(file.Inspect().path); bytes.ok()) {
    posix_fadvise(bytes->descriptor(), 0, 0, POSIX_FADV_DONTNEED);
  }
}

struct Piece {
  size_t download = 0;
  ByteRange range;  // empty for a file that only needs its checksum verified
};

// Splits the missing ranges into pieces, in file order, so that one file is verified while the next downloads.
std::vector<Piece> SplitIntoPieces(std::span<const Download> downloads, std::span<const RangeSet> missing,
                                   int64_t piece_bytes) {
  std::vector<Piece> pieces;
  for (size_t i = 0; i < downloads.size(); ++i) {
    if (NeedsVerification(downloads[i], downloads[i].file.Inspect())) pieces.push_back({i});
    for (const ByteRange& range : missing[i].ranges()) {
      for (int64_t at = range.begin; at < range.end; at += piece_bytes) {
        pieces.push_back({i, {at, std::min(at + piece_bytes, range.end)}});
      }
    }
  }
  return pieces;
}

std::string ReservationName(std::span<const Download> downloads) {
  std::string text;
  for (const Download& download : downloads) {
    text += download.label;
    for (const ByteRange& range : download.wanted.ranges()) text += fmt::format(" {}-{}", range.begin, range.end);
  }
  return ShortHash(text);
}

}  // namespace

Status Download::Receive(ByteRange range, const BodySink& sink) const {
  return transfer(range, [&](const Response& response, std::string_view piece) {
    const Version &sent = response.version, &known = file.version();
    if (piece.empty() || (sent.size == known.size && (known.tag.empty() || sent.tag == known.tag))) {
      return sink(response, piece);
    }
    return Error(StatusCode::kAborted, "the file on the server has changed since its download began");
  });
}

Status Download::Run(ParallelJob& job) const {
  const RangeSet missing = wanted.Without(file.Inspect().downloaded);
  job.Expect(missing.bytes());
  for (const ByteRange& range : missing.ranges()) RETURN_IF_ERROR(At(label, FetchPiece(*this, range, job)));
  return OkStatus();
}

Status RunDownloads(std::span<const Download> downloads, int connections, ParallelJob& job) {
  std::vector<RangeSet> missing;
  int64_t bytes = 0;
  for (const Download& download : downloads) {
    missing.push_back(download.wanted.Without(download.file.Inspect().downloaded));
    if (__builtin_add_overflow(bytes, missing.back().bytes(), &bytes)) {
      return Invalid("{} has an impossible size", download.label);
    }
  }
  DiskReservation reservation;
  if (bytes > 0)
    RETURN_IF_ERROR(
        reservation.Reserve(downloads.front().cache / kPartsFolder / "claims", ReservationName(downloads), bytes));
  job.Expect(bytes);

  const int64_t even_bytes = RoundUp(bytes / connections / kPiecesPerConnection, kMinPieceBytes);
  const std::vector<Piece> pieces =
      SplitIntoPieces(downloads, missing, std::clamp(even_bytes, kMinPieceBytes, kMaxPieceBytes));
  std::vector<std::atomic<int>> pieces_left(downloads.size());
  for (const Piece& piece : pieces) ++pieces_left[piece.download];
  const auto run = [&](const Piece& piece) {
    const Download& download = downloads[piece.download];
    if (piece.range.bytes() > 0) RETURN_IF_ERROR(FetchPiece(download, piece.range, job));
    RETURN_IF_ERROR(reservation.Reduce(piece.range.bytes()));
    if (--pieces_left[piece.download] > 0) return OkStatus();
    RETURN_IF_ERROR(VerifyChecksum(download, job));
    DropFromPageCache(download.file);
    return OkStatus();
  };
  return job.Run(pieces.size(), connections,
                 [&](size_t i) { return At(downloads[pieces[i].download].label, run(pieces[i])); });
}

}  // namespace caravan::model
