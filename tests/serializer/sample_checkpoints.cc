#include "tests/serializer/sample_checkpoints.h"

#include <xxhash.h>

#include <cstdlib>
#include <stdexcept>

#include "proto/checkpoint.pb.h"
#include "serializer/file.h"
#include "serializer/manifest.h"
#include "serializer/manifest_seal.h"
#include "serializer/part_writer.h"

namespace tessera {
namespace {

constexpr int64_t kRows = 8;
constexpr int64_t kColumns = 4;

int64_t LastChange(int64_t row, int64_t step) {
  return step < row ? 0 : step - (step - row) % kRows;
}

void AppendRow(std::vector<float>& values, int64_t row, int64_t step) {
  for (int64_t column = 0; column < kColumns; ++column) {
    values.push_back(static_cast<float>(100 * LastChange(row, step) + row * kColumns + column));
  }
}

template <typename Stored>
std::string Encode(const std::vector<float>& values) {
  std::string bytes;
  for (const float value : values) {
    const Stored stored = RoundNearest<Stored>(value);
    bytes.append(reinterpret_cast<const char*>(&stored), sizeof(stored));
  }
  return bytes;
}

std::string WritePart(const std::filesystem::path& path, const std::vector<StateTensor>& tensors,
                      const std::vector<FilledPiece>& filled, FileSystem& files) {
  std::vector<Piece> pieces;
  std::string bytes;
  for (const FilledPiece& piece : filled) {
    pieces.push_back(piece.piece);
    for (const int64_t row : piece.rows) {
      bytes.append(reinterpret_cast<const char*>(&row), sizeof(row));
    }
    for (size_t index = 0; index < piece.values.size(); ++index) {
      bytes += EncodeValues(piece.values[index], tensors[piece.piece.tensors[index]].dtype);
    }
  }
  PartWriter writer(path, tensors, pieces, files);
  writer.Append(std::as_bytes(std::span(bytes)));
  return writer.Finish();
}

void TakeChecksums(v1::CheckpointPart& part, std::string_view contents, int64_t block_bytes) {
  part.set_block_bytes(block_bytes);
  part.clear_checksums();
  for (size_t offset = 0; offset < contents.size(); offset += block_bytes) {
    const std::string_view block = contents.substr(offset, block_bytes);
    part.add_checksums(XXH3_64bits(block.data(), block.size()));
  }
}

}  // namespace

SavedSample SaveSample(const SampleCheckpoint& sample, FolderLease& lease, FileSystem& files) {
  v1::CheckpointManifest manifest;
  manifest.set_step(sample.step);
  manifest.set_replicas(sample.replicas);
  if (sample.base) {
    manifest.mutable_base()->set_step(sample.base->step);
    manifest.mutable_base()->set_id(sample.base->id);
  }
  lease.BeginDraft(sample.step);
  for (size_t rank = 0; rank < sample.parts.size(); ++rank) {
    const std::filesystem::path path = FolderLease::DraftOf(lease.scratch(), sample.step) /
                                       ("part-" + std::to_string(rank) + ".safetensors");
    v1::CheckpointPart& part = *manifest.add_parts();
    if (!part.ParseFromString(WritePart(path, sample.tensors, sample.parts[rank], files))) {
      throw std::logic_error("the writer returned no CheckpointPart");
    }
    if (sample.block_bytes) TakeChecksums(part, ContentsOf(path, files), *sample.block_bytes);
  }
  const std::filesystem::path path = lease.Commit(manifest, sample.tensors);
  return {path, sample.step, manifest.id()};
}

SampleCheckpoint StepSample(int64_t step, const std::optional<SavedSample>& base) {
  SampleCheckpoint sample = {.step = step, .base = base};
  sample.tensors = {{"table", {kRows, kColumns}, Dtype::kFp32, kRows, kColumns},
                    {"bias", {}, Dtype::kFp32, 1, 1}};
  for (const int64_t first : {int64_t{0}, kRows / 2}) {
    FilledPiece half = {{{0}, {first, first + kRows / 2, 0, kColumns}}};
    half.values.resize(1);
    for (int64_t row = first; row < first + kRows / 2; ++row) {
      if (base && LastChange(row, step) <= base->step) continue;
      if (base) half.rows.push_back(row - first);
      AppendRow(half.values[0], row, step);
    }
    if (base) half.piece.listed_rows = std::ssize(half.rows);
    sample.parts.push_back({half});
  }
  FilledPiece bias = {{{1}, {0, 1, 0, 1}}};
  bias.values.emplace_back(1, static_cast<float>(step));
  sample.parts[0].push_back(bias);
  return sample;
}

bool HoldsItsStep(const CheckpointReader& reader) {
  const int64_t step = reader.manifest().step();
  std::vector<float> table;
  for (int64_t row = 0; row < kRows; ++row)
    AppendRow(table, row, step);
  return ReadFloats(reader, "table", {0, kRows, 0, kColumns}) == table &&
         ReadFloats(reader, "bias", {0, 1, 0, 1}) == std::vector{static_cast<float>(step)};
}

int64_t StepOfSample(const std::filesystem::path& checkpoint) {
  return std::stoll(checkpoint.filename().string().substr(std::string_view("step-").size()));
}

std::vector<int64_t> ListedSteps(const std::filesystem::path& job_folder, FileSystem& files) {
  std::vector<int64_t> steps;
  for (const auto& path : ListCheckpoints(job_folder, files))
    steps.push_back(StepOfSample(path));
  return steps;
}

std::string EncodeValues(const std::vector<float>& values, Dtype dtype) {
  if (dtype == Dtype::kFp32) return Encode<float>(values);
  return dtype == Dtype::kFp16 ? Encode<Fp16>(values) : Encode<Bf16>(values);
}

std::vector<float> ReadFloats(const CheckpointReader& reader, const std::string& tensor,
                              const Rectangle& area, std::optional<int32_t> replica) {
  const int64_t width = reader.Find(tensor)->one_value_per_row ? 1 : area.width();
  std::vector<float> values(area.rows() * width);
  reader.Read(tensor, area, replica, Dtype::kFp32, std::as_writable_bytes(std::span(values)));
  return values;
}

std::string ContentsOf(const std::filesystem::path& path, FileSystem& files) {
  const ReadOnlyFile file(path, files);
  std::string contents(file.size(), '\0');
  file.Read(0, std::as_writable_bytes(std::span(contents)));
  return contents;
}

void SetContents(const std::filesystem::path& path, std::string_view contents, FileSystem& files) {
  const auto file = files.Create(path);
  file->Append(std::as_bytes(std::span(contents)));
  file->Sync();
}

std::string EditManifest(std::string text, std::string_view from, std::string_view to) {
  text.replace(text.find(from), from.size(), to);
  return SealManifest(text.substr(0, text.rfind(",\"checksum\":")) + "}");
}

std::filesystem::path NewTestFolder() {
  std::string path = std::string(std::getenv("TEST_TMPDIR")) + "/folder-XXXXXX";
  if (mkdtemp(path.data()) == nullptr) throw std::runtime_error("cannot make " + path);
  return path;
}

}  // namespace tessera
