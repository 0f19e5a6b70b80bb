#pragma once

// Writes checkpoints for tests through PartWriter and FolderLease.

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "serializer/checkpoint_reader.h"
#include "serializer/job_folder.h"

namespace tessera {

struct FilledPiece {
  Piece piece;
  std::vector<int64_t> rows;               // Counted from the area's first, if it is listed.
  std::vector<std::vector<float>> values;  // For each of its tensors.
};

struct SavedSample {
  std::filesystem::path path;
  int64_t step = 0;
  std::string id;
};

struct SampleCheckpoint {
  int64_t step = 0;
  std::optional<SavedSample> base;
  int32_t replicas = 1;
  std::vector<StateTensor> tensors;
  std::vector<std::vector<FilledPiece>> parts;  // They become `part-N.safetensors`.
  // With it the checksums are taken anew, so that small tensors span many blocks.
  std::optional<int64_t> block_bytes;
};

SavedSample SaveSample(const SampleCheckpoint& sample, FolderLease& lease, FileSystem& files);

// A small job's state: "table", of which step N changes row N % 8, and "bias", which is the step.
// Each of two parts has half of the table. With a base it holds the rows that changed since.
SampleCheckpoint StepSample(int64_t step, const std::optional<SavedSample>& base = std::nullopt);
// Reads all of a checkpoint, and compares it with StepSample of its step.
bool HoldsItsStep(const CheckpointReader& reader);
int64_t StepOfSample(const std::filesystem::path& checkpoint);
std::vector<int64_t> ListedSteps(const std::filesystem::path& job_folder, FileSystem& files);

std::string EncodeValues(const std::vector<float>& values, Dtype dtype);
std::vector<float> ReadFloats(const CheckpointReader& reader, const std::string& tensor,
                              const Rectangle& area, std::optional<int32_t> replica = std::nullopt);

std::string ContentsOf(const std::filesystem::path& path, FileSystem& files = LocalFileSystem());
// Durably, but for the name.
void SetContents(const std::filesystem::path& path, std::string_view contents,
                 FileSystem& files = LocalFileSystem());
// Replaces the first `from`, which must be there, and gives the text a checksum that holds.
std::string EditManifest(std::string text, std::string_view from, std::string_view to);

// A new, empty folder on the real disk.
std::filesystem::path NewTestFolder();

}  // namespace tessera
