#include <fmt/format.h>

#include <map>
#include <stdexcept>
#include <string>

#include "pipeline/train/row_chunks.h"
#include "pipeline/train/weights_file.h"

namespace tessera {
namespace {

// The file's tensor for each of the model's.
std::vector<StoredTensor> Match(const ReadOnlyFile& file,
                                const std::vector<ShardedTensor>& tensors) {
  const std::string path = file.path().string();
  std::map<std::string, StoredTensor> unused = ReadSafetensorsHeader(file);
  const std::string prefix = unused.contains("model." + tensors.back().info.name) ? "model." : "";
  std::vector<StoredTensor> matches;
  for (const ShardedTensor& tensor : tensors) {
    const auto entry = unused.extract(prefix + tensor.info.name);
    if (entry.empty()) {
      throw std::runtime_error(fmt::format(
          "{}: init.weights has no tensor \"{}\". It must hold every tensor of the job's model, "
          "under TorchRec's names; check the job's tables and layers.",
          path, tensor.info.name));
    }
    if (entry.mapped().info.shape != tensor.info.shape) {
      throw std::runtime_error(fmt::format(
          "{}: tensor \"{}\" has the shape {}, but the job's model needs {}. Give the job the "
          "sizes that these weights were made with.",
          path, entry.key(), FormatShape(entry.mapped().info.shape),
          FormatShape(tensor.info.shape)));
    }
    matches.push_back(entry.mapped());
  }
  if (!unused.empty()) {
    throw std::runtime_error(
        fmt::format("{}: the job's model has no place for tensor \"{}\" of init.weights. Add its "
                    "table or layer to the job, or take it out of the file.",
                    path, unused.begin()->first));
  }
  return matches;
}

template <typename Stored, typename Held>
void LoadPart(const ReadOnlyFile& file, int64_t file_offset, const ShardedTensor& tensor,
              const ShardedTensor::Part& part, Device& device, Stream& stream) {
  const Tile& tile = part.tile;
  std::vector<Stored> stored;
  std::vector<Held> held;
  for (int64_t first = 0; first < tile.rows(); first += RowsPerChunk(tensor)) {
    const int64_t rows = std::min(RowsPerChunk(tensor), tile.rows() - first);
    stored.resize(rows * tensor.columns());
    held.resize(rows * tile.width());
    file.Read(file_offset + (tile.row_begin + first) * tensor.columns() * sizeof(Stored),
              std::as_writable_bytes(std::span(stored)));
    for (int64_t row = 0; row < rows; ++row) {
      const Stored* source = &stored[row * tensor.columns() + tile.column_begin];
      std::transform(source, source + tile.width(), &held[row * tile.width()],
                     [](Stored value) { return RoundNearest<Held>(ToFloat(value)); });
    }
    Held* target = static_cast<Held*>(part.data) + first * tile.width();
    RunAndWait(device, stream, [&](StreamHandle handle) {
      device.Copy(held.data(), target, held.size() * sizeof(Held), handle);
    });
  }
}

}  // namespace

void LoadWeights(const std::filesystem::path& path, const std::vector<ShardedTensor>& tensors,
                 Device& device, Stream& stream) {
  const ReadOnlyFile file(path);
  const std::vector<StoredTensor> matches = Match(file, tensors);
  for (size_t index = 0; index < tensors.size(); ++index) {
    const ShardedTensor& tensor = tensors[index];
    for (const ShardedTensor::Part& part : tensor.parts) {
      if (part.data == nullptr) continue;
      VisitDtype(matches[index].info.dtype, [&]<typename Stored>(Stored) {
        VisitDtype(tensor.info.dtype, [&]<typename Held>(Held) {
          LoadPart<Stored, Held>(file, matches[index].offset, tensor, part, device, stream);
        });
      });
    }
  }
}

}  // namespace tessera
