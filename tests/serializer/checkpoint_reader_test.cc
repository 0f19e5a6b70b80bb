#include "serializer/checkpoint_reader.h"

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include <algorithm>
#include <cmath>
#include <future>
#include <numeric>

#include "tests/serializer/sample_checkpoints.h"
#include "tests/serializer/simulated_file_system.h"

namespace tessera {
namespace {

using Catch::Matchers::ContainsSubstring;

StateTensor Table(const std::string& name, int64_t rows, int64_t columns) {
  return {name, {rows, columns}, Dtype::kFp32, rows, columns};
}

// Each value is its place in a tensor of the same width, plus `shift`.
FilledPiece Counting(int32_t tensor, const Rectangle& area, int64_t shift = 0) {
  std::vector<float> values(area.rows() * area.width());
  std::iota(values.begin(), values.end(),
            static_cast<float>(area.row_begin * area.width() + shift));
  return {{{tensor}, area}, {}, {values}};
}

FilledPiece Listed(const Rectangle& area, std::optional<int32_t> replica,
                   const std::vector<int64_t>& rows, const std::vector<float>& values) {
  return {{{0}, area, replica, std::ssize(rows)}, rows, {values}};
}

struct SimulatedJob {
  SimulatedFileSystem files;
  FolderLease lease{"/job", "job", 1, files};

  SavedSample Save(const SampleCheckpoint& sample) { return SaveSample(sample, lease, files); }
};

TEST_CASE_METHOD(SimulatedJob, "a rank reads only the blocks of what it owns") {
  constexpr int64_t kRows = 1 << 16;
  constexpr int64_t kBlock = 64 << 10;
  const SavedSample full = Save(
      {.step = 1,
       .tensors = {Table("t", kRows, 16)},
       .parts = {{Counting(0, {0, kRows / 2, 0, 16})}, {Counting(0, {kRows / 2, kRows, 0, 16})}}});
  const Rectangle quarter = {kRows / 4, kRows / 2, 0, 16};
  const auto bytes_to_read = [&](const SavedSample& saved, int64_t shift) {
    const CheckpointReader reader(saved.path, files);
    CHECK(files.open_readers == 0);
    files.bytes_read = 0;
    CHECK((ReadFloats(reader, "t", quarter) == Counting(0, quarter, shift).values[0]));
    CHECK(files.open_readers == 1);
    return files.bytes_read.load();
  };
  // Besides: the header's block, and the rest of the blocks at the two ends.
  const int64_t owned = quarter.rows() * 16 * sizeof(float);
  CHECK(bytes_to_read(full, 0) <= owned + 2 * kBlock);

  // Nothing is read of a base that lies hidden.
  const SavedSample newer = Save({.step = 2,
                                  .base = full,
                                  .tensors = {Table("t", kRows, 16)},
                                  .parts = {{Counting(0, quarter, 7)}}});
  CHECK(bytes_to_read(newer, 7) <= owned + kBlock);
}

TEST_CASE_METHOD(SimulatedJob, "a few rows of a long list cost a few blocks") {
  constexpr int64_t kRows = 1 << 18;
  constexpr int64_t kBlock = 4096;
  std::vector<int64_t> even(kRows / 2);
  std::ranges::generate(even, [row = int64_t{-2}]() mutable { return row += 2; });
  const Rectangle all = {0, kRows, 0, 1};
  const SavedSample saved =
      Save({.step = 1,
            .replicas = 2,
            .tensors = {Table("t", kRows, 1)},
            .parts = {{Counting(0, all), Listed(all, 1, even, std::vector(even.size(), -1.0F))}},
            .block_bytes = kBlock});
  const CheckpointReader reader(saved.path, files);
  files.bytes_read = 0;
  CHECK(ReadFloats(reader, "t", {100'001, 100'004, 0, 1}, 1) ==
        std::vector<float>{100'001, -1, 100'003});
  CHECK(files.bytes_read <= 16 * kBlock);
}

TEST_CASE_METHOD(SimulatedJob, "many tables in many parts need few open files and one pass") {
  constexpr int32_t kParts = 200;
  constexpr int32_t kTables = 10;
  SampleCheckpoint sample = {.step = 1};
  sample.parts.resize(kParts);
  for (int32_t table = 0; table < kTables; ++table) {
    sample.tensors.push_back(Table(std::to_string(table), kParts, 2));
    for (int32_t part = 0; part < kParts; ++part) {
      sample.parts[part].push_back(Counting(table, {part, part + 1, 0, 2}, table));
    }
  }
  const CheckpointReader reader(Save(sample).path, files);
  int64_t reads = 0;
  files.before = [&](std::string_view operation, const auto&) { reads += operation == "read"; };
  for (int32_t table = 0; table < kTables; ++table) {
    const Rectangle all = {0, kParts, 0, 2};
    CHECK(ReadFloats(reader, std::to_string(table), all) == Counting(0, all, table).values[0]);
  }
  files.before = nullptr;
  CHECK(reads == kParts);
  CHECK(files.open_readers <= 64);
}

TEST_CASE("threads read a large tensor from a real disk, across windows and read-ahead") {
  constexpr int64_t kRows = 1'200'001;
  const Rectangle all = {0, kRows, 0, 3};
  const std::filesystem::path job = NewTestFolder();
  FolderLease lease(job, "job", 1);
  const FilledPiece piece = Counting(0, all);
  const FilledPiece own = Listed(all, 1, {0, kRows - 1}, {2, 3, 4, 0, 0, 0});
  const CheckpointReader reader(
      SaveSample(
          {.step = 1, .replicas = 2, .tensors = {Table("t", kRows, 3)}, .parts = {{piece, own}}},
          lease, LocalFileSystem())
          .path);
  const auto read = [&](std::optional<int32_t> replica) {
    return std::async(std::launch::async,
                      [&, replica] { return ReadFloats(reader, "t", all, replica); });
  };
  auto first = read(0);
  auto mean = read(std::nullopt);
  reader.Verify();
  std::vector<float> expected = piece.values[0];
  CHECK((first.get() == expected));
  for (size_t column = 0; column < 3; ++column) {
    expected[column] += 1;
    expected[expected.size() - 1 - column] /= 2;
  }
  CHECK((mean.get() == expected));
}

TEST_CASE_METHOD(SimulatedJob, "the mean of equal values is that value, to the bit") {
  const Rectangle all = {0, 4, 0, 1};
  const std::vector<float> values = {0.1F, -0.0F, 3.4e38F, 1e-45F};
  const SavedSample saved =
      Save({.step = 1,
            .replicas = 7,
            .tensors = {Table("t", 4, 1)},
            .parts = {{{{{0}, all}, {}, {values}}, Listed(all, 3, {0, 1, 2, 3}, values)}}});
  const std::vector<float> mean = ReadFloats(CheckpointReader(saved.path, files), "t", all);
  CHECK(mean == values);
  CHECK(std::signbit(mean[1]));
}

TEST_CASE_METHOD(SimulatedJob, "a tensor without columns is the union of each replica's lists") {
  const Rectangle all = {0, 100, 0, 0};
  const SavedSample saved =
      Save({.step = 1,
            .replicas = 3,
            .tensors = {Table("marks", 100, 0)},
            .parts = {{Listed(all, 0, {5, 20, 70}, {}), Listed(all, 1, {21}, {})},
                      {Listed({10, 100, 0, 0}, 0, {1, 10, 89}, {})},
                      {}}});
  const CheckpointReader reader(saved.path, files);
  CHECK(reader.RowsOf("marks", all, 0) == std::vector<int64_t>{5, 11, 20, 70, 99});
  CHECK(reader.RowsOf("marks", {11, 70, 0, 0}, 0) == std::vector<int64_t>{0, 9});
  CHECK(reader.RowsOf("marks", all, 1) == std::vector<int64_t>{21});
  CHECK(reader.RowsOf("marks", all, 2).empty());
}

TEST_CASE_METHOD(SimulatedJob, "an element that no piece holds is damage") {
  // The base's tensor has another size, and its replica's pieces do not count.
  const SavedSample base =
      Save({.step = 1,
            .tensors = {Table("t", 4, 1), Table("grown", 4, 1)},
            .parts = {{Listed({0, 4, 0, 1}, 0, {3}, {1}), Counting(1, {0, 4, 0, 1})}}});
  const SavedSample saved =
      Save({.step = 2,
            .base = base,
            .replicas = 2,
            .tensors = {Table("t", 4, 1), Table("grown", 5, 1)},
            .parts = {{Counting(0, {0, 3, 0, 1}), Listed({0, 4, 0, 1}, 1, {3}, {9})}}});
  const CheckpointReader reader(saved.path, files);
  CHECK(ReadFloats(reader, "t", {0, 4, 0, 1}, 1) == std::vector<float>{0, 1, 2, 9});
  const auto replica = GENERATE(std::optional<int32_t>(0), std::optional<int32_t>());
  CHECK_THROWS_WITH(
      ReadFloats(reader, "t", {0, 4, 0, 1}, replica),
      ContainsSubstring("step-2 is damaged: no part holds [3:4,0:1] of tensor \"t\""));
  CHECK_THROWS_AS(ReadFloats(reader, "grown", {0, 1, 0, 1}), DamagedCheckpoint);
}

TEST_CASE_METHOD(SimulatedJob, "a request for what a checkpoint does not have is refused") {
  const CheckpointReader reader(Save(StepSample(1)).path, files);
  std::vector<std::byte> four(4);
  const auto read = [&](const char* name, const Rectangle& area, int32_t replica) {
    reader.Read(name, area, replica, Dtype::kFp32, four);
  };
  CHECK(reader.Find("other") == nullptr);
  CHECK(reader.Find("bias")->shape.empty());
  CHECK_THROWS_WITH(read("other", {0, 1, 0, 1}, 0), ContainsSubstring("no tensor \"other\""));
  CHECK_THROWS_WITH(read("table", {8, 9, 0, 1}, 0), ContainsSubstring("no [8:9,0:1]"));
  CHECK_THROWS_WITH(read("table", {0, 1, 0, 1}, 1), ContainsSubstring("no replica 1"));
  CHECK_THROWS_AS(read("table", {0, 1, 0, 2}, 0), std::invalid_argument);
}

}  // namespace
}  // namespace tessera
