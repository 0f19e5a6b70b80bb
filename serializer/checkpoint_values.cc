#include "serializer/checkpoint_values.h"

#include <algorithm>
#include <map>
#include <numeric>
#include <stdexcept>

#include "serializer/checkpoint_canvas.h"
#include "serializer/part_layout.h"

namespace tessera {
namespace {

// A read goes in windows of rows, which bound the memory that it needs. Each has at most this many
// rows times strips, or this many values if they are averaged.
constexpr int64_t kWindowCells = int64_t{1} << 19;

// Adds a canvas, `weight` times, to the sums. Values for each row count as often as they are wide.
void AddToSums(std::span<const float> values, const StripedArea& window, double weight,
               std::span<double> sums) {
  if (!window.one_value_per_row) {
    for (size_t index = 0; index < sums.size(); ++index)
      sums[index] += weight * values[index];
    return;
  }
  const int64_t strips = window.strips();
  for (int64_t row = 0; row < window.area.rows(); ++row) {
    for (int64_t strip = 0; strip < strips; ++strip) {
      const auto width = static_cast<double>(window.cuts[strip + 1] - window.cuts[strip]);
      sums[row] += weight * width * values[row * strips + strip];
    }
  }
}

}  // namespace

// The pieces of one read, newest first.
struct CheckpointValues::Layers {
  const StateTensor& tensor;
  int32_t replicas;  // Over how many it averages.
  std::vector<const StoredPiece*> common;
  std::map<int32_t, std::vector<const StoredPiece*>> own;  // Of those replicas that have any.
};

CheckpointValues::CheckpointValues(const std::vector<ManifestOutline>& chain, FileSystem& files)
    : checkpoint_(chain.front().checkpoint),
      replicas_(chain.front().replicas),
      index_(chain),
      blocks_(PartFilesOf(chain), files) {}

void CheckpointValues::Read(const std::string& name, const Rectangle& area,
                            std::optional<int32_t> replica, Dtype dtype,
                            std::span<std::byte> values) {
  const StateTensor& tensor = CheckRequest(name, area, replica);
  if (tensor.holds_integers) throw std::invalid_argument(name + " holds no floats");
  const int64_t width =
      tensor.one_value_per_row ? std::min<int64_t>(area.width(), 1) : area.width();
  const int64_t row_bytes = width * SizeOf(dtype);
  if (std::ssize(values) != area.rows() * row_bytes) {
    throw std::invalid_argument(name + FormatArea(area) + " has " +
                                std::to_string(area.rows() * row_bytes) + " bytes, not " +
                                std::to_string(values.size()));
  }
  if (values.empty()) return;

  std::vector<const StoredPiece*> pieces = index_.PiecesIn(tensor, area);
  std::erase_if(pieces, [&](const StoredPiece* piece) {
    return replica && piece->replica && piece->replica != replica;
  });
  Layers layers = {tensor, replica ? 1 : replicas_};
  for (const StoredPiece* piece : pieces) {
    (piece->replica ? layers.own[*piece->replica] : layers.common).push_back(piece);
  }

  StripedArea window = StripeArea(tensor, area, pieces);
  const bool is_mean = (layers.replicas > 1 && !layers.own.empty()) ||
                       (tensor.one_value_per_row && window.strips() > 1);
  const int64_t cells_per_row = is_mean ? window.values_per_row() : window.strips();
  const int64_t window_rows = std::max<int64_t>(kWindowCells / cells_per_row, 1);
  for (int64_t first = 0; first < area.rows(); first += window_rows) {
    const int64_t rows = std::min(window_rows, area.rows() - first);
    window.area.row_begin = area.row_begin + first;
    window.area.row_end = window.area.row_begin + rows;
    const std::span<std::byte> target = values.subspan(first * row_bytes, rows * row_bytes);
    if (is_mean) {
      ReadMean(layers, window, dtype, target);
    } else {
      ReadExactly(layers, window, dtype, target);
    }
  }
}

void CheckpointValues::ReadIntegers(const std::string& name, int64_t first,
                                    std::span<int64_t> values) {
  const Rectangle list = {first, first + std::ssize(values), 0, 1};
  const StateTensor& tensor = CheckRequest(name, list, std::nullopt);
  if (!tensor.holds_integers) throw std::invalid_argument(name + " holds no integers");
  if (values.empty()) return;
  const Rectangle area = AsFloatPairs(list);
  const Layers layers = {tensor, /*replicas=*/1, index_.PiecesIn(tensor, area)};
  ReadExactly(layers, StripeArea(tensor, area, layers.common), Dtype::kFp32,
              std::as_writable_bytes(values));
}

void CheckpointValues::ReadExactly(const Layers& layers, const StripedArea& window, Dtype dtype,
                                   std::span<std::byte> values) {
  PieceCanvas canvas(window, dtype, values);
  for (const auto& [replica, pieces] : layers.own) {
    for (const StoredPiece* piece : pieces)
      canvas.Paint(*piece, blocks_);
  }
  for (const StoredPiece* piece : layers.common)
    canvas.Paint(*piece, blocks_);
  RequireWhole(canvas, layers.tensor);
}

// Equal floats add up exactly in a double, so their mean is the same float.
void CheckpointValues::ReadMean(const Layers& layers, const StripedArea& window, Dtype dtype,
                                std::span<std::byte> values) {
  // A sum that began at +0 would lose the sign of a negative zero.
  std::vector<double> sums(values.size() / SizeOf(dtype), -0.0);
  std::vector<float> common_values(window.area.rows() * window.values_per_row());
  PieceCanvas common(window, Dtype::kFp32, std::as_writable_bytes(std::span(common_values)));
  for (const StoredPiece* piece : layers.common)
    common.Paint(*piece, blocks_);

  std::vector<float> floats(common_values.size());
  for (const auto& [replica, pieces] : layers.own) {
    PieceCanvas canvas(window, Dtype::kFp32, std::as_writable_bytes(std::span(floats)));
    for (const StoredPiece* piece : pieces)
      canvas.Paint(*piece, blocks_);
    canvas.Paint(common);
    RequireWhole(canvas, layers.tensor);
    AddToSums(floats, window, 1, sums);
  }
  if (const int64_t others = layers.replicas - std::ssize(layers.own); others > 0) {
    RequireWhole(common, layers.tensor);
    AddToSums(common_values, window, static_cast<double>(others), sums);
  }

  const int64_t columns = window.one_value_per_row ? window.area.width() : 1;
  const double count = layers.replicas * static_cast<double>(columns);
  std::ranges::transform(sums, floats.begin(),
                         [&](double sum) { return static_cast<float>(sum / count); });
  ConvertValues(std::as_bytes(std::span(floats)).data(), Dtype::kFp32, values.data(), dtype,
                std::ssize(sums));
}

std::vector<int64_t> CheckpointValues::RowsOf(const std::string& name, const Rectangle& area,
                                              int32_t replica) {
  std::vector<int64_t> rows;
  for (const StoredPiece* piece : index_.PiecesIn(CheckRequest(name, area, replica), area)) {
    if (piece->replica != replica) continue;
    const int64_t earlier = std::ssize(rows);
    for (const PieceRows& span : RowsBetween(*piece, area.row_begin, area.row_end, blocks_)) {
      for (int64_t row = span.row; row < span.row + span.count; ++row) {
        rows.push_back(row - area.row_begin);
      }
    }
    if (earlier == 0 || earlier == std::ssize(rows) || rows[earlier - 1] < rows[earlier]) continue;
    std::inplace_merge(rows.begin(), rows.begin() + earlier, rows.end());
    rows.erase(std::unique(rows.begin(), rows.end()), rows.end());
  }
  return rows;
}

void CheckpointValues::Verify() {
  for (int32_t part = 0; part < std::ssize(blocks_.parts()); ++part) {
    std::vector<int64_t> all(blocks_.parts()[part].checksums.size());
    std::iota(all.begin(), all.end(), 0);
    blocks_.Scan(part, all, [](int64_t, std::span<const std::byte>) {});
  }
}

const StateTensor& CheckpointValues::CheckRequest(const std::string& name, const Rectangle& area,
                                                  std::optional<int32_t> replica) const {
  const auto refuse = [&](const std::string& what) {
    throw std::invalid_argument("checkpoint " + checkpoint_.string() + " has no " + what);
  };
  const StateTensor* tensor = index_.Find(name);
  if (tensor == nullptr) refuse("tensor \"" + name + "\"");
  if (!LiesWithin(area, *tensor)) refuse(FormatArea(area) + " in tensor \"" + name + "\"");
  if (replica && (*replica < 0 || *replica >= replicas_)) {
    refuse("replica " + std::to_string(*replica));
  }
  return *tensor;
}

void CheckpointValues::RequireWhole(const PieceCanvas& canvas, const StateTensor& tensor) const {
  if (const std::optional<Rectangle> gap = canvas.FindGap()) {
    ThrowDamage(checkpoint_,
                "no part holds " + FormatArea(*gap) + " of tensor \"" + tensor.name + "\"");
  }
}

}  // namespace tessera
