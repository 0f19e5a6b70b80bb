#include "serializer/checkpoint_index.h"

#include <algorithm>
#include <utility>

#include "serializer/part_layout.h"

namespace tessera {
namespace {

constexpr int64_t kRowNumberBytes = sizeof(int64_t);

int64_t HeaderBytesOf(const PartOutline& part, const std::vector<PartArray>& arrays) {
  return part.bytes - (arrays.empty() ? 0 : arrays.back().end());
}

// Whether a base's pieces of `stored` count for `tensor`.
bool Continues(const StateTensor& tensor, const StateTensor& stored) {
  if (tensor.holds_integers) return stored.holds_integers && stored.rows <= tensor.rows;
  return !stored.holds_integers && tensor.rows == stored.rows && tensor.columns == stored.columns &&
         tensor.one_value_per_row == stored.one_value_per_row;
}

// How many of the listed rows come before `row`, which counts from the piece's first.
int64_t CountListedBefore(const StoredPiece& piece, int64_t row, CheckpointBlocks& blocks) {
  if (row == 0) return 0;
  if (row == piece.area.rows()) return *piece.listed_rows;
  int64_t low = 0;
  int64_t high = *piece.listed_rows;
  while (low < high) {
    const int64_t middle = low + (high - low) / 2;
    int64_t listed = 0;
    blocks.Copy(piece.part, piece.list_offset + middle * kRowNumberBytes,
                std::as_writable_bytes(std::span(&listed, 1)));
    if (listed < row) {
      low = middle + 1;
    } else {
      high = middle;
    }
  }
  return low;
}

[[noreturn]] void RefuseList(const PartFile& file) {
  ThrowDamage(file.checkpoint, file.name + " lists rows out of order, or outside their piece");
}

}  // namespace

std::vector<PieceRows> RowsBetween(const StoredPiece& piece, int64_t begin, int64_t end,
                                   CheckpointBlocks& blocks) {
  const int64_t origin = piece.area.row_begin;
  const int64_t low = std::max(begin, origin) - origin;
  const int64_t high = std::min(end, piece.area.row_end) - origin;
  if (low >= high) return {};
  if (!piece.listed_rows) return {{origin + low, low, high - low}};

  int64_t index = CountListedBefore(piece, low, blocks);
  const int64_t count = CountListedBefore(piece, high, blocks) - index;
  if (count < 0 || count > high - low) RefuseList(blocks.parts()[piece.part]);
  std::vector<int64_t> list(count);
  blocks.Copy(piece.part, piece.list_offset + index * kRowNumberBytes,
              std::as_writable_bytes(std::span(list)));
  std::vector<PieceRows> spans;
  int64_t next = low;
  for (const int64_t row : list) {
    if (row < next || row >= high) RefuseList(blocks.parts()[piece.part]);
    if (spans.empty() || row > next) spans.push_back({origin + row, index, 0});
    ++spans.back().count;
    ++index;
    next = row + 1;
  }
  return spans;
}

std::vector<PartFile> PartFilesOf(const std::vector<ManifestOutline>& chain) {
  std::vector<PartFile> files;
  for (const ManifestOutline& outline : chain) {
    for (const PartOutline& part : outline.parts) {
      files.push_back(
          {.checkpoint = outline.checkpoint,
           .name = part.file,
           .bytes = part.bytes,
           .header_bytes = HeaderBytesOf(part, LayOutPart(outline.tensors, part.pieces)),
           .block_bytes = part.block_bytes,
           .checksums = part.checksums});
    }
  }
  return files;
}

CheckpointIndex::CheckpointIndex(const std::vector<ManifestOutline>& chain)
    : tensors_(chain.front().tensors), entries_(tensors_.size()) {
  for (size_t number = 0; number < tensors_.size(); ++number) {
    numbers_[tensors_[number].name] = number;
  }
  int32_t part_number = 0;
  for (const ManifestOutline& outline : chain) {
    for (const PartOutline& part : outline.parts) {
      AddPart(outline, part, part_number++, &outline != &chain.front());
    }
  }
  for (std::vector<Entry>& entries : entries_) {
    std::ranges::sort(entries, {}, [](const Entry& entry) { return entry.piece.area.row_begin; });
    int64_t reach = 0;
    for (Entry& entry : entries) {
      reach = std::max(reach, entry.piece.area.row_end);
      entry.reach = reach;
    }
  }
}

void CheckpointIndex::AddPart(const ManifestOutline& outline, const PartOutline& part,
                              int32_t number, bool is_base) {
  const std::vector<PartArray> arrays = LayOutPart(outline.tensors, part.pieces);
  const int64_t header_bytes = HeaderBytesOf(part, arrays);
  int64_t list_offset = 0;
  for (const PartArray& array : arrays) {
    if (!array.tensor) {
      list_offset = header_bytes + array.offset;
      continue;
    }
    const Piece& piece = part.pieces[array.piece];
    const StateTensor& stored = outline.tensors[*array.tensor];
    const StateTensor* tensor = Find(stored.name);
    if (tensor == nullptr || !Continues(*tensor, stored)) continue;
    if (array.rows == 0 || (is_base && piece.replica)) continue;
    const Rectangle area = stored.holds_integers ? AsFloatPairs(piece.area) : piece.area;
    entries_[tensor - tensors_.data()].push_back({{.area = area,
                                                   .replica = piece.replica,
                                                   .listed_rows = piece.listed_rows,
                                                   .dtype = stored.dtype,
                                                   .part = number,
                                                   .list_offset = list_offset,
                                                   .values_offset = header_bytes + array.offset}});
  }
}

const StateTensor* CheckpointIndex::Find(const std::string& name) const {
  const auto found = numbers_.find(name);
  return found == numbers_.end() ? nullptr : &tensors_[found->second];
}

std::vector<const StoredPiece*> CheckpointIndex::PiecesIn(const StateTensor& tensor,
                                                          const Rectangle& area) const {
  const std::vector<Entry>& entries = entries_[&tensor - tensors_.data()];
  std::vector<const StoredPiece*> pieces;
  for (auto entry = std::ranges::upper_bound(entries, area.row_begin, {}, &Entry::reach);
       entry != entries.end() && entry->piece.area.row_begin < area.row_end; ++entry) {
    const Rectangle& other = entry->piece.area;
    const bool shares_columns = std::max(other.column_begin, area.column_begin) <
                                std::min(other.column_end, area.column_end);
    if (other.row_end > area.row_begin && (shares_columns || tensor.columns == 0)) {
      pieces.push_back(&entry->piece);
    }
  }
  std::ranges::sort(pieces, {}, [](const StoredPiece* piece) {
    return std::pair(piece->part, piece->values_offset);
  });
  return pieces;
}

}  // namespace tessera
