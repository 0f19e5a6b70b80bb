#include <cmath>
#include <cstring>
#include <functional>
#include <optional>
#include <stdexcept>
#include <string>

#include "pipeline/train/row_chunks.h"
#include "pipeline/train/weights_file.h"

namespace tessera {
namespace {

constexpr int kWriter = 0;
// The version of the export's layout, kept in the file's metadata.
constexpr const char* kExportFormat = "1";

// Brings whole rows of a tensor to the writer.
class RowGatherer {
 public:
  RowGatherer(Device& device, Stream& stream, Communicator& group)
      : device_(device), stream_(stream), group_(group) {}

  // Every rank calls it. The result is valid until the next call, and empty but on the writer.
  std::span<const std::byte> Gather(const ShardedTensor& tensor, int64_t begin, int64_t end) {
    const std::vector<ShardedTensor::Part> pieces = PiecesOf(tensor, begin, end);
    const int64_t element_bytes = SizeOf(tensor.info.dtype);
    std::vector<int64_t> bytes_of_rank(group_.size());
    for (const auto& [tile, data] : pieces) {
      bytes_of_rank[tile.rank] += tile.rows() * tile.width() * element_bytes;
    }
    own_.resize(bytes_of_rank[group_.rank()]);
    Download(pieces, element_bytes);

    // Also a chunk that the writer has all of is a collective, which keeps the others in step
    // with a slow disk and so within their deadline.
    const bool is_writer = group_.rank() == kWriter;
    std::vector<int64_t> sent_bytes(group_.size());
    sent_bytes[kWriter] = std::ssize(own_);
    if (!is_writer) bytes_of_rank.assign(group_.size(), 0);
    received_.resize(is_writer ? (end - begin) * tensor.columns() * element_bytes : 0);
    group_.AllToAll({own_.data(), sent_bytes}, {received_.data(), bytes_of_rank}, nullptr);
    if (!is_writer || pieces.size() == 1) return received_;
    Assemble(pieces, begin, tensor.columns(), element_bytes);
    return rows_;
  }

 private:
  std::vector<ShardedTensor::Part> PiecesOf(const ShardedTensor& tensor, int64_t begin,
                                            int64_t end) const {
    std::vector<ShardedTensor::Part> pieces;
    if (tensor.replicated && group_.rank() != kWriter) return pieces;
    for (const auto& [tile, data] : tensor.parts) {
      Tile piece = tile;
      piece.row_begin = std::max(tile.row_begin, begin);
      piece.row_end = std::min(tile.row_end, end);
      if (piece.empty()) continue;
      const int64_t skipped = (piece.row_begin - tile.row_begin) * tile.width();
      auto* bytes = static_cast<std::byte*>(data);
      pieces.push_back({piece, bytes ? bytes + skipped * SizeOf(tensor.info.dtype) : nullptr});
    }
    return pieces;
  }

  void Download(const std::vector<ShardedTensor::Part>& pieces, int64_t element_bytes) {
    RunAndWait(device_, stream_, [&](StreamHandle handle) {
      std::byte* target = own_.data();
      for (const auto& [tile, data] : pieces) {
        if (data == nullptr) continue;
        const int64_t bytes = tile.rows() * tile.width() * element_bytes;
        device_.Copy(data, target, bytes, handle);
        target += bytes;
      }
    });
  }

  void Assemble(const std::vector<ShardedTensor::Part>& pieces, int64_t first_row, int64_t columns,
                int64_t element_bytes) {
    rows_.resize(received_.size());
    const std::byte* source = received_.data();
    for (const auto& [tile, data] : pieces) {
      for (int64_t row = tile.row_begin; row < tile.row_end; ++row) {
        const int64_t element = (row - first_row) * columns + tile.column_begin;
        std::memcpy(&rows_[element * element_bytes], source, tile.width() * element_bytes);
        source += tile.width() * element_bytes;
      }
    }
  }

  Device& device_;
  Stream& stream_;
  Communicator& group_;
  std::vector<std::byte> own_;
  std::vector<std::byte> received_;
  std::vector<std::byte> rows_;
};

void RequireFinite(const TensorInfo& tensor, std::span<const std::byte> bytes) {
  const bool is_finite = VisitDtype(tensor.dtype, [&]<typename T>(T) {
    const std::span values(reinterpret_cast<const T*>(bytes.data()), bytes.size() / sizeof(T));
    return std::ranges::all_of(values, [](T value) { return std::isfinite(ToFloat(value)); });
  });
  if (is_finite) return;
  throw std::runtime_error("tensor \"" + tensor.name +
                           "\" holds a value that is not finite, so the model was not exported. "
                           "Lower the learning rate, or check init.weights.");
}

std::string HeaderOf(const std::vector<ShardedTensor>& tensors) {
  std::vector<TensorInfo> infos;
  infos.reserve(tensors.size());
  for (const ShardedTensor& tensor : tensors) {
    infos.push_back(tensor.info);
  }
  return SafetensorsHeader(infos, {{"format", "pt"}, {"tessera_export_format", kExportFormat}});
}

}  // namespace

void SaveWeights(const std::filesystem::path& path, std::vector<ShardedTensor> tensors,
                 const Topology& topology, Device& device, Stream& stream, Communicator& everyone) {
  for (ShardedTensor& tensor : tensors) {
    for (auto& [tile, data] : tensor.parts) {
      tile.rank = topology.first_replica[tile.rank];
      if (tile.rank != topology.rank) data = nullptr;
    }
  }
  std::ranges::stable_sort(tensors, std::greater(),
                           [](const ShardedTensor& tensor) { return SizeOf(tensor.info.dtype); });
  std::optional<AtomicFile> file;
  if (everyone.rank() == kWriter) {
    std::filesystem::create_directories(path.parent_path());
    const std::string header = HeaderOf(tensors);
    file.emplace(path).Append(std::as_bytes(std::span(header)));
  }
  RowGatherer gatherer(device, stream, everyone);
  for (const ShardedTensor& tensor : tensors) {
    for (int64_t begin = 0; begin < tensor.rows(); begin += RowsPerChunk(tensor)) {
      const int64_t end = std::min(begin + RowsPerChunk(tensor), tensor.rows());
      const std::span<const std::byte> rows = gatherer.Gather(tensor, begin, end);
      RequireFinite(tensor.info, rows);
      if (file) file->Append(rows);
    }
  }
  if (file) file->Commit();
}

}  // namespace tessera
