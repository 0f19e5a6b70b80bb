#include "serializer/manifest.h"

#include <fmt/format.h>
#include <google/protobuf/json/json.h>

#include <random>
#include <stdexcept>

#include "proto/checkpoint.pb.h"
#include "proto/message_json.h"
#include "serializer/manifest_outline.h"
#include "serializer/manifest_seal.h"
#include "serializer/safetensors.h"
#include "version.h"

namespace tessera {
namespace {

// A parser's message may quote the text.
constexpr size_t kMaxCauseLength = 300;
constexpr const char* kIntegersName = "I64";

void CheckManifestSize(int64_t bytes, const std::filesystem::path& checkpoint) {
  if (bytes <= kMaxManifestBytes) return;
  ThrowDamage(checkpoint, fmt::format("{} has {} bytes, and the limit is {}", kManifestName, bytes,
                                      kMaxManifestBytes));
}

std::string ReadText(const std::filesystem::path& checkpoint, FileSystem& files) {
  const std::string name(kManifestName);
  RequireCheckpointFile(checkpoint, name, std::nullopt, files);
  std::string text;
  ReadCheckpointFile(checkpoint, name, std::nullopt, files, [&] {
    const auto file =
        files.Open(checkpoint / name, FileSystem::Links::kRefuse, FileSystem::Caching::kCached);
    CheckManifestSize(file->size(), checkpoint);
    text.resize(file->size());
    file->Read(0, std::as_writable_bytes(std::span(text)));
  });
  return text;
}

// Throws std::invalid_argument with the fault.
v1::CheckpointManifest ParseSealed(std::string_view text) {
  google::protobuf::json::ParseOptions options;
  // The checksum is one, and so is whatever a later release adds to this version.
  options.ignore_unknown_fields = true;
  v1::CheckpointManifest manifest;
  const absl::Status status = google::protobuf::json::JsonStringToMessage(text, &manifest, options);
  if (!status.ok()) throw std::invalid_argument(std::string(status.message()));
  if (manifest.format_version() != kCheckpointFormatVersion) {
    throw std::invalid_argument("it does not have this format's version");
  }
  CheckOutline(OutlineOf(manifest, {}));
  return manifest;
}

PartOutline OutlineOfPart(const v1::CheckpointPart& part) {
  PartOutline outline = {.file = part.file(),
                         .bytes = part.bytes(),
                         .block_bytes = part.block_bytes(),
                         .checksums = {part.checksums().begin(), part.checksums().end()}};
  for (const v1::CheckpointPiece& stored : part.pieces()) {
    Piece& piece = outline.pieces.emplace_back();
    piece.tensors.assign(stored.tensors().begin(), stored.tensors().end());
    piece.area = {stored.row_begin(), stored.row_end(), stored.column_begin(), stored.column_end()};
    if (stored.has_replica()) piece.replica = stored.replica();
    if (stored.has_listed_rows()) piece.listed_rows = stored.listed_rows();
  }
  return outline;
}

std::string NewId() {
  std::random_device random;
  return fmt::format("{:08x}{:08x}{:08x}{:08x}", random(), random(), random(), random());
}

}  // namespace

v1::CheckpointManifest ReadManifest(const std::filesystem::path& checkpoint, FileSystem& files) {
  return ParseManifest(ReadText(checkpoint, files), checkpoint);
}

v1::CheckpointManifest ParseManifest(std::string_view text,
                                     const std::filesystem::path& checkpoint) {
  CheckManifestSize(std::ssize(text), checkpoint);
  CheckManifestSeal(text, checkpoint);
  try {
    return ParseSealed(text);
  } catch (const std::invalid_argument& fault) {
    ThrowDamage(checkpoint, fmt::format("{} is not valid: {:.{}}", kManifestName, fault.what(),
                                        kMaxCauseLength));
  }
}

std::string ManifestText(const v1::CheckpointManifest& manifest) {
  std::string text = SealManifest(ToJson(manifest, JsonLayout::kOneLine));
  try {
    if (std::ssize(text) > kMaxManifestBytes) {
      throw std::invalid_argument(fmt::format("it has over {} bytes", kMaxManifestBytes));
    }
    ParseSealed(text);
  } catch (const std::invalid_argument& fault) {
    throw std::invalid_argument(
        fmt::format("the manifest of step {} would not load: {}", manifest.step(), fault.what()));
  }
  return text;
}

std::vector<StateTensor> TensorsOf(const v1::CheckpointManifest& manifest) {
  std::vector<StateTensor> tensors;
  for (const v1::CheckpointTensor& tensor : manifest.tensors()) {
    const std::optional<Dtype> dtype = DtypeNamed(tensor.dtype());
    const bool holds_integers = tensor.dtype() == kIntegersName;
    if (!dtype && !holds_integers) {
      throw std::invalid_argument(
          fmt::format("tensor \"{}\" has the unknown type \"{}\"", tensor.name(), tensor.dtype()));
    }
    tensors.push_back({.name = tensor.name(),
                       .shape = {tensor.shape().begin(), tensor.shape().end()},
                       .dtype = dtype.value_or(Dtype::kFp32),
                       .rows = tensor.rows(),
                       .columns = tensor.columns(),
                       .one_value_per_row = tensor.one_value_per_row(),
                       .holds_integers = holds_integers});
  }
  return tensors;
}

int64_t PartBytesOf(const v1::CheckpointManifest& manifest) {
  int64_t bytes = 0;
  for (const v1::CheckpointPart& part : manifest.parts())
    bytes += part.bytes();
  return bytes;
}

ManifestOutline OutlineOf(const v1::CheckpointManifest& manifest,
                          const std::filesystem::path& checkpoint) {
  ManifestOutline outline = {.checkpoint = checkpoint,
                             .id = manifest.id(),
                             .step = manifest.step(),
                             .replicas = manifest.replicas(),
                             .tensors = TensorsOf(manifest)};
  if (manifest.has_base()) {
    outline.base = ManifestOutline::Base{manifest.base().step(), manifest.base().id()};
  }
  for (const v1::CheckpointPart& part : manifest.parts()) {
    outline.parts.push_back(OutlineOfPart(part));
  }
  return outline;
}

ManifestOutline ReadOutline(const std::filesystem::path& checkpoint, FileSystem& files) {
  return OutlineOf(ReadManifest(checkpoint, files), checkpoint);
}

void CompleteManifest(v1::CheckpointManifest& manifest, const std::vector<StateTensor>& tensors) {
  manifest.set_format_version(kCheckpointFormatVersion);
  manifest.set_written_by(fmt::format("tessera {}", kVersion));
  manifest.set_id(NewId());
  manifest.clear_tensors();
  for (const StateTensor& tensor : tensors) {
    v1::CheckpointTensor& stored = *manifest.add_tensors();
    stored.set_name(tensor.name);
    stored.mutable_shape()->Add(tensor.shape.begin(), tensor.shape.end());
    stored.set_dtype(tensor.holds_integers ? kIntegersName : TypeNameOf(tensor.dtype));
    stored.set_rows(tensor.rows);
    stored.set_columns(tensor.columns);
    stored.set_one_value_per_row(tensor.one_value_per_row);
  }
}

std::string SerializePart(const PartOutline& part) {
  v1::CheckpointPart stored;
  stored.set_file(part.file);
  stored.set_bytes(part.bytes);
  stored.set_block_bytes(part.block_bytes);
  stored.mutable_checksums()->Add(part.checksums.begin(), part.checksums.end());
  for (const Piece& piece : part.pieces) {
    v1::CheckpointPiece& entry = *stored.add_pieces();
    entry.mutable_tensors()->Add(piece.tensors.begin(), piece.tensors.end());
    entry.set_row_begin(piece.area.row_begin);
    entry.set_row_end(piece.area.row_end);
    entry.set_column_begin(piece.area.column_begin);
    entry.set_column_end(piece.area.column_end);
    if (piece.replica) entry.set_replica(*piece.replica);
    if (piece.listed_rows) entry.set_listed_rows(*piece.listed_rows);
  }
  return stored.SerializeAsString();
}

}  // namespace tessera
