#include "serializer/part_layout.h"

#include <algorithm>
#include <set>
#include <stdexcept>
#include <string_view>

#include "serializer/safetensors.h"

namespace tessera {
namespace {

// Of a tensor's values, and of a part's bytes. Sums and small multiples of it do not overflow.
constexpr int64_t kMaxSize = int64_t{1} << 56;
constexpr size_t kMaxDimensions = 16;

// Nothing if a size is negative, or if the product of those that are not 0 is too large.
std::optional<int64_t> ProductOf(const std::vector<int64_t>& sizes) {
  int64_t product = 1;
  for (const int64_t size : sizes) {
    if (size < 0 || size > kMaxSize / product) return std::nullopt;
    product *= std::max<int64_t>(size, 1);
  }
  return std::ranges::count(sizes, 0) > 0 ? 0 : product;
}

bool HasSoundSizes(const StateTensor& tensor) {
  const std::optional<int64_t> elements = ProductOf(tensor.shape);
  const std::optional<int64_t> cells = ProductOf({tensor.rows, tensor.columns});
  if (!elements || !cells) return false;
  if (tensor.holds_integers && (tensor.columns != 1 || tensor.one_value_per_row)) return false;
  if (tensor.columns == 0) return !tensor.one_value_per_row;
  return *elements == (tensor.one_value_per_row ? tensor.rows : *cells);
}

void CheckPiece(const std::vector<StateTensor>& tensors, const Piece& piece, int32_t number) {
  const auto refuse = [&](const std::string& fault) {
    throw std::invalid_argument("piece " + std::to_string(number) + " " + fault);
  };
  if (piece.tensors.empty()) refuse("has no tensor");
  for (const int32_t tensor : piece.tensors) {
    if (tensor < 0 || tensor >= std::ssize(tensors)) {
      refuse("has tensor " + std::to_string(tensor) + ", of " + std::to_string(tensors.size()));
    }
    if (!LiesWithin(piece.area, tensors[tensor])) {
      refuse("is " + FormatArea(piece.area) + ", which is not within \"" + tensors[tensor].name +
             "\"");
    }
    if (piece.replica && tensors[tensor].holds_integers) refuse("has one replica's integers");
  }
  if (std::set(piece.tensors.begin(), piece.tensors.end()).size() < piece.tensors.size()) {
    refuse("has a tensor twice");
  }
  if (piece.listed_rows && (*piece.listed_rows < 0 || *piece.listed_rows > piece.area.rows())) {
    refuse("lists " + std::to_string(*piece.listed_rows) + " rows of " + FormatArea(piece.area));
  }
}

TensorInfo Describe(const std::vector<StateTensor>& tensors, const Piece& piece,
                    const PartArray& array) {
  const std::string prefix = std::to_string(array.piece) + "/";
  if (!array.tensor) return {prefix + "rows", {array.rows}, {}, IntegerType::kI64};
  const StateTensor& tensor = tensors[*array.tensor];
  TensorInfo info = {prefix + tensor.name + FormatArea(piece.area), {array.rows}, tensor.dtype};
  if (tensor.holds_integers) info.integers = IntegerType::kI64;
  if (piece.replica) info.name += "@replica-" + std::to_string(*piece.replica);
  if (!tensor.one_value_per_row) info.shape.push_back(array.width);
  return info;
}

}  // namespace

void CheckStateTensors(const std::vector<StateTensor>& tensors) {
  std::set<std::string_view> names;
  for (const StateTensor& tensor : tensors) {
    const auto refuse = [&](const std::string& fault) {
      throw std::invalid_argument("tensor \"" + tensor.name + "\" " + fault);
    };
    if (!names.insert(tensor.name).second) refuse("is there twice");
    if (tensor.shape.size() > kMaxDimensions) refuse("has too many dimensions");
    if (!HasSoundSizes(tensor)) {
      refuse("cannot have the shape " + FormatShape(tensor.shape) + " and be a matrix of " +
             FormatShape({tensor.rows, tensor.columns}));
    }
  }
}

std::vector<PartArray> LayOutPart(const std::vector<StateTensor>& tensors,
                                  const std::vector<Piece>& pieces) {
  std::vector<PartArray> arrays;
  const auto add = [&](PartArray array) {
    const int64_t end = arrays.empty() ? 0 : arrays.back().end();
    array.offset = (end + array.value_bytes - 1) / array.value_bytes * array.value_bytes;
    if (array.end() > kMaxSize) throw std::invalid_argument("the pieces are too large");
    arrays.push_back(array);
  };
  for (int32_t number = 0; number < std::ssize(pieces); ++number) {
    const Piece& piece = pieces[number];
    CheckPiece(tensors, piece, number);
    const int64_t rows = piece.listed_rows.value_or(piece.area.rows());
    if (piece.listed_rows) add({number, std::nullopt, rows, 1, sizeof(int64_t)});
    for (const int32_t index : piece.tensors) {
      const StateTensor& tensor = tensors[index];
      const int64_t width = tensor.one_value_per_row ? 1 : piece.area.width();
      add({number, index, rows, width, tensor.value_bytes()});
    }
  }
  return arrays;
}

std::string PartHeader(const std::vector<StateTensor>& tensors, const std::vector<Piece>& pieces,
                       const std::vector<PartArray>& arrays) {
  std::vector<TensorInfo> infos;
  int64_t end = 0;
  for (const PartArray& array : arrays) {
    // The format allows no gaps, and PyTorch cannot map values that are not aligned.
    if (array.offset > end) {
      infos.push_back(
          {"padding/" + std::to_string(end), {array.offset - end}, {}, IntegerType::kU8});
    }
    infos.push_back(Describe(tensors, pieces[array.piece], array));
    end = array.end();
  }
  return SafetensorsHeader(infos, {{"format", "pt"}});
}

bool LiesWithin(const Rectangle& area, const StateTensor& tensor) {
  return 0 <= area.row_begin && area.row_begin <= area.row_end && area.row_end <= tensor.rows &&
         0 <= area.column_begin && area.column_begin <= area.column_end &&
         area.column_end <= tensor.columns;
}

std::string FormatArea(const Rectangle& area) {
  return "[" + std::to_string(area.row_begin) + ":" + std::to_string(area.row_end) + "," +
         std::to_string(area.column_begin) + ":" + std::to_string(area.column_end) + "]";
}

}  // namespace tessera
