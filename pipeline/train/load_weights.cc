#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <stdexcept>
#include <string>

#include "pipeline/keyed/key_maps.h"
#include "pipeline/train/weights_file.h"
#include "pipeline/train/weights_keys.h"
#include "serializer/export_writer.h"
#include "serializer/safetensors.h"

namespace tessera {
namespace {

struct StoredWeights {
  int64_t offset = 0;
  RowFormat format = RowFormat::kFp32;
  StoredTensor tokens;  // A keyed table's.
};

RowFormat FormatOf(const TensorInfo& stored, const ShardedTensor& tensor,
                   const std::string& quantization, const std::string& path) {
  if (!stored.integers) return RowFormatOf(stored.dtype);
  const RowFormat format = RowFormatNamed(quantization).value_or(RowFormat::kFp32);
  if (stored.integers == IntegerType::kU8 && IsQuantized(format) && !tensor.table.empty()) {
    return format;
  }
  throw std::runtime_error(
      fmt::format("{}: tensor \"{}\" has the type {}, and only F32, F16, BF16 and the quantized "
                  "tables of an export are read. Save it as floats.",
                  path, stored.name, TypeNameOf(stored)));
}

// Takes a keyed table's tokens out of `unused`.
StoredTensor MatchTokens(const ShardedTensor& table, std::map<std::string, StoredTensor>& unused,
                         const std::string& path) {
  const std::string name = TokensKey(table.info.name);
  const auto entry = unused.extract(name);
  if ((table.keys == nullptr) != entry.empty()) {
    throw std::runtime_error(fmt::format(
        "{}: init.weights has {} tensor \"{}\", which says whose the rows are, but the job's table "
        "\"{}\" is {}. Set `keyed` as it was when these weights were made.",
        path, entry.empty() ? "no" : "the", name, table.table,
        entry.empty() ? "keyed" : "not keyed"));
  }
  if (entry.empty()) return {};
  const TensorInfo& stored = entry.mapped().info;
  if (stored.integers == IntegerType::kI64 && stored.shape.size() == 1 &&
      stored.shape.front() <= table.info.rows) {
    return entry.mapped();
  }
  throw std::runtime_error(
      fmt::format("{}: tensor \"{}\" is {} {}. It must be a list of at most {} I64 tokens.", path,
                  name, TypeNameOf(stored), FormatShape(stored.shape), table.info.rows));
}

// The file's tensor for each of the model's.
std::vector<StoredWeights> Match(const ReadOnlyFile& file,
                                 const std::vector<ShardedTensor>& tensors) {
  const std::string path = file.path().string();
  auto [unused, metadata] = ReadSafetensorsContents(file);
  const std::string prefix = unused.contains("model." + tensors.back().info.name) ? "model." : "";
  std::vector<StoredWeights> matches;
  for (const ShardedTensor& tensor : tensors) {
    const auto entry = unused.extract(prefix + tensor.info.name);
    if (entry.empty()) {
      throw std::runtime_error(fmt::format(
          "{}: init.weights has no tensor \"{}\". It must hold every tensor of the job's model, "
          "under TorchRec's names; check the job's tables and layers.",
          path, tensor.info.name));
    }
    const TensorInfo& stored = entry.mapped().info;
    const RowFormat format = FormatOf(stored, tensor, metadata[kQuantizationKey], path);
    std::vector<int64_t> shape = tensor.info.shape;
    if (IsQuantized(format)) shape.back() = RowBytes(format, tensor.info.columns);
    if (stored.shape != shape) {
      throw std::runtime_error(fmt::format(
          "{}: tensor \"{}\" has the shape {}, but the job's model needs {}{}. Give the job the "
          "sizes that these weights were made with.",
          path, entry.key(), FormatShape(stored.shape), FormatShape(shape),
          IsQuantized(format) ? " in quantized bytes" : ""));
    }
    matches.push_back({entry.mapped().offset, format, MatchTokens(tensor, unused, path)});
  }
  if (!unused.empty()) {
    throw std::runtime_error(
        fmt::format("{}: the job's model has no place for tensor \"{}\" of init.weights. Add its "
                    "table or layer to the job, or take it out of the file.",
                    path, unused.begin()->first));
  }
  return matches;
}

// Turns whole stored rows into a tile's columns of them, in the tensor's type.
void ConvertRows(const ReadOnlyFile& file, RowFormat format, std::span<const std::byte> rows,
                 const StateTensor& tensor, const Tile& tile, std::vector<std::byte>& held) {
  const RowFormat held_format = RowFormatOf(tensor.dtype);
  const int64_t row_bytes = RowBytes(format, tensor.columns);
  const int64_t held_row_bytes = RowBytes(held_format, tile.width());
  const int64_t count = std::ssize(rows) / row_bytes;
  held.resize(count * held_row_bytes);
  std::vector<float> values(tensor.columns);
  const auto wanted = std::span(values).subspan(tile.column_begin, tile.width());
  for (int64_t row = 0; row < count; ++row) {
    DecodeRow(format, &rows[row * row_bytes], values);
    if (EncodeRow(held_format, wanted, &held[row * held_row_bytes])) continue;
    throw std::runtime_error(
        fmt::format("{}: tensor \"{}\" of init.weights holds a value that is not finite as {}. "
                    "Correct it, or give a table a wider embedding.dtype.",
                    file.path().string(), tensor.name, RowFormatName(held_format)));
  }
}

}  // namespace

void LoadWeights(const std::filesystem::path& path, const std::vector<ShardedTensor>& tensors,
                 Device& device, Stream& stream, const std::function<void()>& beat) {
  const ReadOnlyFile file(path);
  const std::vector<StoredWeights> matches = Match(file, tensors);
  std::vector<std::byte> rows;
  std::vector<std::byte> held;
  for (size_t index = 0; index < tensors.size(); ++index) {
    const StateTensor& tensor = tensors[index].info;
    const auto& [offset, format, tokens] = matches[index];
    if (tensors[index].keys != nullptr) LoadKeys(file, tokens, tensors[index].keys->rows, beat);
    const int64_t row_bytes = RowBytes(format, tensor.columns);
    const int64_t chunk_rows = ExportTensor{tensor}.RowsPerChunk();
    for (const ShardedTensor::Part& part : tensors[index].parts) {
      if (part.data == nullptr) continue;
      auto* target = static_cast<std::byte*>(part.data);
      for (int64_t first = part.tile.row_begin; first < part.tile.row_end; first += chunk_rows) {
        rows.resize(std::min(chunk_rows, part.tile.row_end - first) * row_bytes);
        file.Read(offset + first * row_bytes, rows);
        ConvertRows(file, format, rows, tensor, part.tile, held);
        RunAndWait(device, stream, [&](StreamHandle handle) {
          device.Copy(held.data(), target, held.size(), handle);
        });
        target += held.size();
        beat();
      }
    }
  }
}

}  // namespace tessera
