#pragma once

// What the store itself needs of a manifest, without protobuf.

#include <cstdint>
#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "serializer/manifest.h"

namespace tessera {

inline constexpr int64_t kMaxChecksumBlockBytes = int64_t{4} << 20;

struct PartOutline {
  std::string file;
  int64_t bytes = 0;
  std::vector<Piece> pieces;
  int64_t block_bytes = 0;
  std::vector<uint64_t> checksums;
};

struct ManifestOutline {
  struct Base {
    int64_t step = 0;
    std::string id;
  };

  std::filesystem::path checkpoint;  // Its folder.
  std::string id;
  int64_t step = 0;
  std::optional<Base> base;
  int32_t replicas = 1;
  std::vector<StateTensor> tensors;
  std::vector<PartOutline> parts;
};

ManifestOutline OutlineOf(const v1::CheckpointManifest& manifest,
                          const std::filesystem::path& checkpoint);
// Throws as ReadManifest does.
ManifestOutline ReadOutline(const std::filesystem::path& checkpoint, FileSystem& files);

// Fills in the versions, a new id and the tensors.
void CompleteManifest(v1::CheckpointManifest& manifest, const std::vector<StateTensor>& tensors);
// A serialized v1::CheckpointPart.
std::string SerializePart(const PartOutline& part);

// Checks every index, size and file name. Throws std::invalid_argument with the fault.
void CheckOutline(const ManifestOutline& outline);

// The outline, and then those of its bases down to the full one. Throws as ReadManifest does. A
// base that is missing or was replaced is the damage of the checkpoint that needs it.
std::vector<ManifestOutline> ReadChain(ManifestOutline newest, FileSystem& files);

// Throws DamagedCheckpoint unless `checkpoint / file` is a plain file, of `bytes` if they are
// given.
void RequireCheckpointFile(const std::filesystem::path& checkpoint, const std::string& file,
                           std::optional<int64_t> bytes, FileSystem& files);

// Calls `read`, which touches that file. If it fails, a file that has just gone or been cut is
// damage, and so is one for which the disk reports bad data twice.
void ReadCheckpointFile(const std::filesystem::path& checkpoint, const std::string& file,
                        std::optional<int64_t> bytes, FileSystem& files,
                        const std::function<void()>& read);

[[noreturn]] void ThrowDamage(const std::filesystem::path& checkpoint, const std::string& fault);

}  // namespace tessera
