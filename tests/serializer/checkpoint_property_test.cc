// Random chains of checkpoints against a model that keeps every element of every replica.

#include <catch2/catch_test_macros.hpp>

#include <algorithm>
#include <random>
#include <set>

#include "tests/serializer/sample_checkpoints.h"
#include "tests/serializer/simulated_file_system.h"

namespace tessera {
namespace {

// Row-major, with every column, also where a piece has one value for each row.
using Matrix = std::vector<float>;

struct ModelTensor {
  StateTensor info;
  Matrix common;
  std::vector<Matrix> replicas;
  std::vector<std::vector<bool>> is_own;  // By replica and element.
};

// Tensors of one size, which share their pieces.
using Group = std::vector<int32_t>;

class RandomChain {
 public:
  explicit RandomChain(uint32_t seed) : random_(seed) {}

  void SaveNext(FolderLease& lease, FileSystem& files) {
    sample_ = {.step = sample_.step + Between(1, 9),
               .base = saved_,
               .replicas = static_cast<int32_t>(Between(1, 3)),
               .block_bytes = int64_t{64} << Between(0, 3)};
    sample_.parts.resize(Between(1, 4));
    const size_t known = groups_.size();
    if (known == 0 || Between(0, 1) == 0) AddGroup();
    for (ModelTensor& tensor : tensors_) {
      tensor.info.dtype = AnyDtype();
      sample_.tensors.push_back(tensor.info);
    }
    for (size_t group = 0; group < groups_.size(); ++group) {
      AddPieces(groups_[group], std::nullopt, group >= known);
    }
    for (ModelTensor& tensor : tensors_) {
      tensor.replicas.assign(sample_.replicas, tensor.common);
      tensor.is_own.assign(sample_.replicas, std::vector<bool>(tensor.common.size()));
    }
    for (const Group& group : groups_) {
      for (int32_t replica = 0; replica < sample_.replicas; ++replica) {
        if (Between(0, 1) == 0) AddPieces(group, replica, false);
      }
    }
    for (auto& part : sample_.parts)
      std::ranges::shuffle(part, random_);
    saved_ = SaveSample(sample_, lease, files);
  }

  void CheckRandomReads(FileSystem& files) {
    const CheckpointReader reader(saved_->path, files);
    for (int read = 0; read < 12; ++read) {
      const ModelTensor& tensor = tensors_[Between(0, std::ssize(tensors_) - 1)];
      const Rectangle whole = {0, tensor.info.rows, 0, tensor.info.columns};
      const Rectangle area = Between(0, 3) == 0 ? whole : AreaWithin(whole);
      const auto replica = static_cast<int32_t>(Between(-1, sample_.replicas - 1));
      const Dtype dtype = AnyDtype();
      CAPTURE(sample_.step, tensor.info.name, replica, dtype, area.row_begin, area.row_end,
              area.column_begin, area.column_end);
      const std::string expected = EncodeValues(Expected(tensor, area, replica), dtype);
      std::string actual(expected.size(), '?');
      reader.Read(tensor.info.name, area, replica < 0 ? std::nullopt : std::optional(replica),
                  dtype, std::as_writable_bytes(std::span(actual)));
      REQUIRE(actual == expected);
      if (replica < 0) continue;
      REQUIRE(reader.RowsOf(tensor.info.name, area, replica) == OwnRows(tensor, area, replica));
    }
  }

 private:
  int64_t Between(int64_t low, int64_t high) {
    return std::uniform_int_distribution<int64_t>(low, high)(random_);
  }

  Dtype AnyDtype() { return static_cast<Dtype>(Between(0, 2)); }

  // One that the type holds, with few enough bits that the model's sums are exact in any order.
  float AnyValue(Dtype dtype) {
    const float value = static_cast<float>(Between(-(1 << 20), 1 << 20)) / 4096;
    if (dtype == Dtype::kFp16) return ToFloat(RoundNearest<Fp16>(value));
    return dtype == Dtype::kBf16 ? ToFloat(RoundNearest<Bf16>(value)) : value;
  }

  Rectangle AreaWithin(const Rectangle& whole) {
    const int64_t row = Between(0, whole.row_end);
    const int64_t column = Between(0, whole.column_end - 1);
    return {row, Between(row, whole.row_end), column, Between(column + 1, whole.column_end)};
  }

  void AddGroup() {
    const int64_t rows = Between(0, 9) == 0 ? Between(0, 1) : Between(2, 70);
    const int64_t columns = Between(1, 12);
    Group& group = groups_.emplace_back();
    for (int64_t count = Between(1, 3); count > 0; --count) {
      StateTensor info = {"t" + std::to_string(tensors_.size()), {rows}, {}, rows, columns};
      info.one_value_per_row = Between(0, 2) == 0;
      if (!info.one_value_per_row) info.shape.push_back(columns);
      group.push_back(static_cast<int32_t>(tensors_.size()));
      tensors_.push_back({info, Matrix(rows * columns)});
    }
  }

  void Cut(const Rectangle& area, int depth, std::vector<Rectangle>& tiles) {
    Rectangle first = area;
    Rectangle second = area;
    const int64_t way = depth == 0 ? 0 : Between(0, 3);
    if (way == 1 && area.width() > 1) {
      first.column_end = second.column_begin = Between(area.column_begin + 1, area.column_end - 1);
    } else if (way >= 2) {
      first.row_end = second.row_begin = Between(area.row_begin, area.row_end);
    } else {
      tiles.push_back(area);
      return;
    }
    Cut(first, depth - 1, tiles);
    Cut(second, depth - 1, tiles);
  }

  void AddPieces(const Group& group, std::optional<int32_t> replica, bool must_cover) {
    const StateTensor& first = tensors_[group[0]].info;
    std::vector<Rectangle> tiles;
    Cut({0, first.rows, 0, first.columns}, 3, tiles);
    for (const Rectangle& tile : tiles) {
      if (!must_cover && Between(0, 3) == 0) continue;
      FilledPiece filled = {{group, tile, replica}};
      const bool is_listed = Between(0, 3) > (must_cover ? 2 : 0);
      const int64_t percent = must_cover || !is_listed ? 100 : Between(0, 100);
      for (int64_t row = 0; row < tile.rows(); ++row) {
        if (Between(0, 99) < percent) filled.rows.push_back(row);
      }
      for (const int32_t tensor : group)
        filled.values.push_back(Change(tensors_[tensor], filled));
      if (is_listed) {
        filled.piece.listed_rows = std::ssize(filled.rows);
      } else {
        filled.rows.clear();
      }
      sample_.parts[Between(0, std::ssize(sample_.parts) - 1)].push_back(filled);
    }
  }

  // Draws the piece's values, and puts them into the model.
  std::vector<float> Change(ModelTensor& tensor, const FilledPiece& filled) {
    const Rectangle& area = filled.piece.area;
    const std::optional<int32_t> replica = filled.piece.replica;
    std::vector<float> values;
    for (const int64_t row : filled.rows) {
      for (int64_t column = area.column_begin; column < area.column_end; ++column) {
        if (!tensor.info.one_value_per_row || column == area.column_begin) {
          values.push_back(AnyValue(tensor.info.dtype));
        }
        const int64_t element = (area.row_begin + row) * tensor.info.columns + column;
        (replica ? tensor.replicas[*replica] : tensor.common)[element] = values.back();
        if (replica) tensor.is_own[*replica][element] = true;
      }
    }
    return values;
  }

  // A negative replica stands for all of them.
  static std::vector<float> Expected(const ModelTensor& tensor, const Rectangle& area,
                                     int32_t replica) {
    const int64_t width = tensor.info.one_value_per_row ? area.width() : 1;
    std::vector<float> means;
    for (int64_t row = area.row_begin; row < area.row_end; ++row) {
      for (int64_t first = area.column_begin; first < area.column_end; first += width) {
        double sum = 0;
        double count = 0;
        for (int32_t one = 0; one < std::ssize(tensor.replicas); ++one) {
          if (replica >= 0 && one != replica) continue;
          for (int64_t column = first; column < first + width; ++column, ++count) {
            sum += tensor.replicas[one][row * tensor.info.columns + column];
          }
        }
        means.push_back(static_cast<float>(sum / count));
      }
    }
    return means;
  }

  static std::vector<int64_t> OwnRows(const ModelTensor& tensor, const Rectangle& area,
                                      int32_t replica) {
    std::set<int64_t> rows;
    for (int64_t row = area.row_begin; row < area.row_end; ++row) {
      for (int64_t column = area.column_begin; column < area.column_end; ++column) {
        const int64_t element = row * tensor.info.columns + column;
        if (tensor.is_own[replica][element]) rows.insert(row - area.row_begin);
      }
    }
    return {rows.begin(), rows.end()};
  }

  std::mt19937 random_;
  std::vector<ModelTensor> tensors_;
  std::vector<Group> groups_;
  SampleCheckpoint sample_;
  std::optional<SavedSample> saved_;
};

void CheckChain(uint32_t seed, const std::filesystem::path& job_folder, FileSystem& files) {
  CAPTURE(seed);
  FolderLease lease(job_folder, "job", 1, files);
  RandomChain chain(seed);
  for (uint32_t length = 0; length <= seed % 5; ++length) {
    chain.SaveNext(lease, files);
    chain.CheckRandomReads(files);
  }
}

TEST_CASE("any rectangle of any chain reads as the model has it") {
  for (uint32_t seed = 0; seed < 400; ++seed) {
    SimulatedFileSystem files;
    CheckChain(seed, "/job", files);
  }
}

TEST_CASE("so it does on a real disk") {
  for (uint32_t seed = 1000; seed < 1005; ++seed) {
    CheckChain(seed, NewTestFolder(), LocalFileSystem());
  }
}

}  // namespace
}  // namespace tessera
