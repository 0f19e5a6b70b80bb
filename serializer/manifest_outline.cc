#include "serializer/manifest_outline.h"

#include <algorithm>
#include <bit>
#include <cerrno>
#include <set>
#include <stdexcept>
#include <string_view>
#include <system_error>
#include <utility>

#include "serializer/part_layout.h"

namespace tessera {
namespace {

using Kind = PathStatus::Kind;
using Links = FileSystem::Links;

constexpr int64_t kMinBlockBytes = 64;
constexpr int32_t kMaxReplicas = 1 << 20;
constexpr size_t kMaxFileNameLength = 255;

void Require(bool holds, const char* fault) {
  if (!holds) throw std::invalid_argument(fault);
}

bool IsPlainFileName(std::string_view name) {
  constexpr std::string_view kAllowed =
      "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789._-";
  return !name.empty() && name.size() <= kMaxFileNameLength && name.front() != '.' &&
         name.find_first_not_of(kAllowed) == std::string_view::npos;
}

void CheckPart(const ManifestOutline& outline, const PartOutline& part) {
  Require(IsPlainFileName(part.file) && part.file != kManifestName,
          "its file's name is not a plain one");
  const std::vector<PartArray> arrays = LayOutPart(outline.tensors, part.pieces);
  const int64_t data_bytes = arrays.empty() ? 0 : arrays.back().end();
  Require(part.bytes > data_bytes && (part.bytes - data_bytes) % sizeof(int64_t) == 0,
          "its size does not fit its pieces");
  Require(part.block_bytes >= kMinBlockBytes && part.block_bytes <= kMaxChecksumBlockBytes &&
              std::has_single_bit(static_cast<uint64_t>(part.block_bytes)),
          "its block size is not a power of two from 64 bytes to 4 MiB");
  Require(std::ssize(part.checksums) == (part.bytes - 1) / part.block_bytes + 1,
          "it does not have one checksum for each block");
  for (const Piece& piece : part.pieces) {
    const int32_t replica = piece.replica.value_or(0);
    Require(replica >= 0 && replica < outline.replicas, "a piece's replica does not exist");
  }
}

// File systems report a bad sector or a failed checksum of their own with these.
bool MeansBadData(const std::system_error& error) {
  const int number = error.code().value();
  return number == EIO || number == EBADMSG || number == EUCLEAN;
}

void TryTwice(const std::filesystem::path& checkpoint, const std::string& file,
              const std::function<void()>& action) {
  for (int tries = 1;; ++tries) {
    try {
      return action();
    } catch (const std::system_error& error) {
      if (!MeansBadData(error)) throw;
      if (tries == 2) ThrowDamage(checkpoint, file + " cannot be read: " + error.code().message());
    }
  }
}

// Paths stay as the caller wrote them, unless the last name hides where the checkpoint lies.
std::filesystem::path FolderAround(const std::filesystem::path& checkpoint, FileSystem& files) {
  const std::filesystem::path name = checkpoint.filename();
  const bool is_plain = !name.empty() && name != "." && name != ".." &&
                        files.Status(checkpoint, Links::kRefuse).kind != Kind::kOther;
  return (is_plain ? checkpoint : files.Resolve(checkpoint)).parent_path();
}

}  // namespace

std::string CheckpointName(int64_t step) {
  return "step-" + std::to_string(step);
}

void CheckOutline(const ManifestOutline& outline) {
  Require(!outline.id.empty(), "it has no id");
  Require(outline.step >= 0, "its step is negative");
  Require(!outline.base || (outline.base->step >= 0 && outline.base->step < outline.step),
          "its base is not of an earlier step");
  Require(outline.replicas >= 1 && outline.replicas <= kMaxReplicas,
          "its number of replicas is out of range");
  CheckStateTensors(outline.tensors);
  std::set<std::string_view> names;
  for (size_t number = 0; number < outline.parts.size(); ++number) {
    try {
      CheckPart(outline, outline.parts[number]);
      Require(names.insert(outline.parts[number].file).second, "its file is another part's too");
    } catch (const std::invalid_argument& fault) {
      throw std::invalid_argument("part " + std::to_string(number) + ": " + fault.what());
    }
  }
}

std::vector<ManifestOutline> ReadChain(ManifestOutline newest, FileSystem& files) {
  const std::filesystem::path folder = FolderAround(newest.checkpoint, files);
  std::vector<ManifestOutline> chain;
  chain.push_back(std::move(newest));
  while (chain.back().base) {
    if (chain.size() == kMaxChainLength) {
      ThrowDamage(chain.front().checkpoint,
                  "its chain has more than " + std::to_string(kMaxChainLength) + " checkpoints");
    }
    const ManifestOutline& dependent = chain.back();
    const std::filesystem::path path = folder / CheckpointName(dependent.base->step);
    if (files.Status(path, Links::kRefuse).kind != Kind::kFolder) {
      ThrowDamage(dependent.checkpoint, "its base " + path.string() + " is missing");
    }
    ManifestOutline base = ReadOutline(path, files);
    if (base.id != dependent.base->id || base.step != dependent.base->step) {
      ThrowDamage(dependent.checkpoint,
                  "its base " + path.string() + " has been replaced by another checkpoint");
    }
    chain.push_back(std::move(base));
  }
  return chain;
}

void RequireCheckpointFile(const std::filesystem::path& checkpoint, const std::string& file,
                           std::optional<int64_t> bytes, FileSystem& files) {
  PathStatus status;
  TryTwice(checkpoint, file, [&] { status = files.Status(checkpoint / file, Links::kRefuse); });
  if (status.kind == Kind::kMissing) {
    if (files.Status(checkpoint, Links::kFollow).kind == Kind::kMissing) {
      throw DamagedCheckpoint(checkpoint, "checkpoint " + checkpoint.string() +
                                              " is missing: it was removed, or never written");
    }
    ThrowDamage(checkpoint, file + " is missing");
  }
  if (status.kind != Kind::kFile) ThrowDamage(checkpoint, file + " is a link or not a plain file");
  if (bytes && status.bytes != *bytes) {
    ThrowDamage(checkpoint, file + (status.bytes < *bytes ? " is cut short" : " has grown") +
                                ": it has " + std::to_string(status.bytes) + " bytes, not " +
                                std::to_string(*bytes));
  }
}

void ReadCheckpointFile(const std::filesystem::path& checkpoint, const std::string& file,
                        std::optional<int64_t> bytes, FileSystem& files,
                        const std::function<void()>& read) {
  try {
    TryTwice(checkpoint, file, read);
  } catch (const std::system_error&) {
    RequireCheckpointFile(checkpoint, file, bytes, files);
    throw;
  }
}

void ThrowDamage(const std::filesystem::path& checkpoint, const std::string& fault) {
  throw DamagedCheckpoint(checkpoint,
                          "checkpoint " + checkpoint.string() + " is damaged: " + fault);
}

}  // namespace tessera
