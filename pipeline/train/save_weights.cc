#include <algorithm>
#include <cstring>
#include <optional>

#include "pipeline/keyed/key_maps.h"
#include "pipeline/train/weights_file.h"
#include "pipeline/train/weights_keys.h"
#include "proto/job_schema.h"
#include "serializer/export_folder.h"
#include "serializer/export_writer.h"

namespace tessera {
namespace {

constexpr int kWriter = 0;

// Brings whole rows of a tensor to the writer.
class RowGatherer {
 public:
  RowGatherer(Device& device, Stream& stream, Communicator& group)
      : device_(device), stream_(stream), group_(group) {}

  // Every rank calls it. The result is valid until the next call, and empty but on the writer.
  std::span<const std::byte> Gather(const ShardedTensor& tensor, int64_t begin, int64_t end) {
    const std::vector<Slice> pieces = PiecesOf(tensor, begin, end);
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
    received_.resize(is_writer ? (end - begin) * tensor.info.columns * element_bytes : 0);
    group_.AllToAll({own_.data(), sent_bytes}, {received_.data(), bytes_of_rank}, nullptr);
    if (!is_writer || pieces.size() == 1) return received_;
    Assemble(pieces, begin, tensor.info.columns, element_bytes);
    return rows_;
  }

 private:
  struct Slice {
    Tile tile;
    const void* data = nullptr;
  };

  static std::vector<Slice> PiecesOf(const ShardedTensor& tensor, int64_t begin, int64_t end) {
    std::vector<Slice> pieces;
    for (const ShardedTensor::Part& part : tensor.parts) {
      const Tile& tile = part.tile;
      Tile piece = tile;
      piece.row_begin = std::max(tile.row_begin, begin);
      piece.row_end = std::min(tile.row_end, end);
      if (piece.empty()) continue;
      const int64_t skipped = (piece.row_begin - tile.row_begin) * tile.width();
      const auto* bytes = static_cast<const std::byte*>(part.data);
      pieces.push_back({piece, bytes ? bytes + skipped * SizeOf(tensor.info.dtype) : nullptr});
    }
    return pieces;
  }

  void Download(const std::vector<Slice>& pieces, int64_t element_bytes) {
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

  void Assemble(const std::vector<Slice>& pieces, int64_t first_row, int64_t columns,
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

ExportTensor ExportTensorOf(const ShardedTensor& tensor) {
  ExportTensor exported = {tensor.info, tensor.table};
  if (tensor.keys != nullptr) exported.keys = tensor.keys->rows.used_rows();
  return exported;
}

// Leaves the parts that this rank must know of: all of one copy on the writer, and elsewhere at
// least its own of that copy.
void KeepOneCopy(ShardedTensor& tensor, const Topology& topology) {
  using enum ShardedTensor::Spread;
  const bool is_spare = tensor.spread == kCopied
                            ? topology.rank != kWriter
                            : tensor.spread == kTiled && topology.replica != topology.first_replica;
  if (is_spare) tensor.parts.clear();
}

ExportContents ContentsOf(const ExportRequest& request, const std::vector<ShardedTensor>& tensors) {
  ExportContents contents = {request.job, request.model, request.job_id, request.step};
  for (const ShardedTensor& tensor : tensors) {
    contents.tensors.push_back(ExportTensorOf(tensor));
  }
  for (const std::string& file : VocabularyFilesOf(request.job)) {
    const uint64_t checksum = request.vocabulary_checksums.at(contents.vocabularies.size());
    contents.vocabularies.push_back({file, file, checksum});
  }
  return contents;
}

}  // namespace

void SaveExport(const std::filesystem::path& folder, std::vector<ShardedTensor> tensors,
                const ExportRequest& request, const Topology& topology, Device& device,
                Stream& stream, Communicator& everyone, const std::function<void()>& beat) {
  for (ShardedTensor& tensor : tensors) {
    KeepOneCopy(tensor, topology);
  }
  std::ranges::sort(tensors, &ExportTensor::ComesBefore, ExportTensorOf);
  std::optional<ExportFolderSink> sink;
  std::optional<ExportWriter> writer;
  if (everyone.rank() == kWriter)
    writer.emplace(ContentsOf(request, tensors), sink.emplace(folder));

  for (const ShardedTensor& tensor : tensors) {
    if (tensor.keys == nullptr) continue;
    SaveKeys(tensor.keys->rows, everyone, writer ? &*writer : nullptr, beat);
  }
  RowGatherer gatherer(device, stream, everyone);
  for (const ShardedTensor& tensor : tensors) {
    const int64_t chunk_rows = ExportTensorOf(tensor).RowsPerChunk();
    for (int64_t begin = 0; begin < tensor.info.rows; begin += chunk_rows) {
      const int64_t end = std::min(begin + chunk_rows, tensor.info.rows);
      const std::span<const std::byte> rows = gatherer.Gather(tensor, begin, end);
      if (writer) writer->Append(RowFormatOf(tensor.info.dtype), rows);
      beat();
    }
  }
  if (!writer) return;
  writer->Finish();
  sink->Keep();
}

}  // namespace tessera
