#pragma once

#include <arrow/type_fwd.h>

#include <cstdint>
#include <filesystem>
#include <memory>
#include <string>
#include <vector>

#include "pipeline/data/dataset.h"

namespace tessera {

// A fresh folder that is removed again.
class Folder {
 public:
  Folder();
  Folder(const Folder&) = delete;
  Folder& operator=(const Folder&) = delete;
  ~Folder();

  const std::filesystem::path& path() const { return path_; }
  // Returns the file's path.
  std::string Write(const std::string& name, const std::string& bytes) const;
  std::string Read(const std::string& name) const;

 private:
  std::filesystem::path path_;
};

struct JsonColumn {
  std::string name;
  std::shared_ptr<arrow::DataType> type;
  std::string json;  // An array with one element for each row.
  bool nullable = true;
};

struct ParquetStyle {
  int64_t group_rows = 1 << 20;
  int64_t page_bytes = 1 << 20;
  int64_t dictionary_bytes = 1 << 20;  // With 0, there is no dictionary.
  bool compressed = true;
  bool version_2_pages = false;
  bool offset_index = false;
  bool checksums = false;
};

std::string ParquetBytes(const std::vector<JsonColumn>& columns, const ParquetStyle& style = {});

std::string Gzip(const std::string& bytes);
std::string Zstd(const std::string& bytes);

// Parts of a JobSpec, in protobuf's text format. Each sparse feature gets its own table.
struct JobText {
  std::string features;
  std::string data;  // Further fields of DataSpec.
  std::string label = "y";
};

Dataset Open(const std::vector<std::string>& entries, const JobText& job,
             const ReadLimits& limits = {}, Split side = Split::kTrain);
Dataset OpenForScoring(const std::vector<std::string>& entries, const JobText& job);

std::string Dense(const std::string& column, const std::string& fields = "");
std::string Sparse(const std::string& column, int64_t rows, const std::string& fields = "",
                   const std::string& embedding_fields = "");

// Every row in file order, as one batch.
Batch ReadAll(const Dataset& dataset);
std::vector<Batch> ReadSteps(const Dataset& dataset, const ReadPlan& plan);

using BagList = std::vector<std::vector<int64_t>>;
BagList BagsOf(const Jagged& jagged);

// The hash transform, straight from the library.
int64_t Xxh3Row(const std::string& text, int64_t rows);

}  // namespace tessera
