#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include <algorithm>
#include <fstream>
#include <map>
#include <random>
#include <sstream>

#include "proto/export.pb.h"
#include "proto/job_spec.pb.h"
#include "serializer/export_folder.h"
#include "serializer/export_manifest.h"
#include "serializer/export_reader.h"
#include "serializer/export_writer.h"
#include "tests/daemon/spec/scratch_folder.h"

namespace tessera {
namespace {

namespace fs = std::filesystem;
using Catch::Matchers::ContainsSubstring;
using Files = std::map<std::string, std::string>;

constexpr std::string_view kWords = "de\nfr\n";

Files FilesIn(const fs::path& folder) {
  Files files;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder)) {
    std::ostringstream contents;
    contents << std::ifstream(entry.path()).rdbuf();
    files[entry.path().filename()] = contents.str();
  }
  return files;
}

void Replace(const fs::path& path, const std::string& contents) {
  std::ofstream(path, std::ios::binary) << contents;
}

// Two tables of odd widths, a dense layer and a vocabulary that two modules share.
struct SmallModel {
  SmallModel() {
    for (int module = 0; module < 2; ++module) {
      auto& config = *tree.add_modules()->mutable_config()->mutable_fields();
      config["file"].set_string_value(vocabulary);
      for (const char* key : {"z", "a", "m", "q"}) {
        config[key].set_number_value(0.1);
      }
    }
    std::ranges::sort(tensors, &ExportTensor::ComesBefore);
    for (const ExportTensor& tensor : tensors) {
      std::vector<float>& own = values[tensor.info.name];
      while (std::ssize(own) < tensor.info.rows * tensor.info.columns) {
        own.push_back(static_cast<float>(own.size() * 5 % 16) - 4);
      }
    }
  }

  // Hands the rows over in chunks of random sizes.
  void WriteTo(ExportSink& sink, uint64_t seed = 0) const {
    const uint64_t checksum = RunningChecksum::Of(std::as_bytes(std::span(kWords)));
    const ExportVocabulary words = {vocabulary, vocabulary, checksum};
    ExportWriter writer({job, tree, "j1", 12, tensors, {words, words}}, sink);
    std::mt19937_64 random(seed);
    for (const ExportTensor& tensor : tensors) {
      std::span<const float> left = values.at(tensor.info.name);
      while (!left.empty()) {
        const size_t size = std::min(left.size(), (1 + random() % 5) * tensor.info.columns);
        writer.Append(RowFormat::kFp32, std::as_bytes(left.first(size)));
        left = left.subspan(size);
      }
    }
    writer.Finish();
  }

  fs::path Export(const std::string& name, uint64_t seed = 0) const {
    const fs::path folder = scratch.path() / name;
    ExportDestination destination(folder);
    WriteTo(destination.sink(), seed);
    destination.Publish();
    return folder;
  }

  ScratchFolder scratch;
  std::string vocabulary = scratch.Write("words.txt", kWords);
  v1::JobSpec job;
  v1::ModuleTree tree;
  std::vector<ExportTensor> tensors = {{{"a.half", {3, 3}, Dtype::kBf16, 3, 3}, "half"},
                                       {{"b.wide", {9, 17}, Dtype::kFp32, 9, 17}, "wide"},
                                       {{"c.layer", {2, 3}, Dtype::kFp32, 6}}};
  std::map<std::string, std::vector<float>> values;
};

TEST_CASE("every table type reads back, whatever the chunks") {
  using enum RowFormat;
  SmallModel model;
  const std::map<v1::ExportSpec::TableDtype, std::pair<RowFormat, RowFormat>> formats = {
      {v1::ExportSpec::AS_TRAINED, {kBf16, kFp32}},
      {v1::ExportSpec::FP32, {kFp32, kFp32}},
      {v1::ExportSpec::FP16, {kFp16, kFp16}},
      {v1::ExportSpec::INT8, {kInt8, kInt8}},
      {v1::ExportSpec::INT4, {kInt4, kInt4}}};
  for (const auto& [type, expected] : formats) {
    model.job.mutable_export_()->set_table_dtype(type);
    const ExportReader reader(model.Export("one", 1));
    reader.Verify();
    CHECK(FilesIn(model.Export("two", 2)) == FilesIn(reader.folder()));
    CHECK(std::pair(reader.Table("half").format, reader.Table("wide").format) == expected);
    CHECK(reader.tensors().at("c.layer").format == kFp32);
    for (const auto& [key, stored] : reader.tensors()) {
      CHECK((IsQuantized(stored.format) || stored.offset % RowBytes(stored.format, 1) == 0));
      // The range of the values is at most 15.
      const float bound = stored.format == kInt4 ? 0.51F : stored.format == kInt8 ? 0.03F : 0;
      std::vector<std::byte> bytes(stored.row_bytes());
      std::vector<float> row(stored.columns);
      float error = 0;
      for (int64_t index = 0; index < stored.rows; ++index) {
        reader.Read(stored, index, bytes);
        DecodeRow(stored.format, bytes.data(), row);
        for (int64_t column = 0; column < stored.columns; ++column) {
          const float value = model.values.at(key)[index * stored.columns + column];
          error = std::max(error, std::abs(row[column] - value));
        }
      }
      CHECK(error <= bound);
    }
  }
}

TEST_CASE("the working folder is refused before anything is written") {
  const SmallModel model;
  const fs::path before = fs::current_path();
  fs::create_directory(model.scratch.path() / "here");
  fs::current_path(model.scratch.path() / "here");
  CHECK_THROWS_WITH(ExportDestination("."), ContainsSubstring("it is the working folder"));
  fs::current_path(before);
}

TEST_CASE("an export has its vocabulary once, and no path of the job's") {
  const SmallModel model;
  const Files files = FilesIn(model.Export("out"));
  CHECK(files.size() == 3);
  CHECK(files.at("vocabulary-0.txt") == kWords);
  CHECK_THAT(files.at(kExportManifestName), !ContainsSubstring(model.scratch.path()));

  Replace(model.vocabulary, "fr\nde\n");
  CHECK_THROWS_WITH(model.Export("out"),
                    ContainsSubstring("words.txt: this vocabulary has changed"));
  fs::remove(model.vocabulary);
  CHECK_THROWS_WITH(model.Export("out"), ContainsSubstring("needs this vocabulary"));
  CHECK(FilesIn(model.scratch.path() / "out") == files);
  CHECK(std::distance(fs::directory_iterator(model.scratch.path()), {}) == 1);
}

TEST_CASE("a value that is too large for the tables' type is named") {
  SmallModel model;
  model.values["b.wide"][7 * 17 + 2] = -70'000;
  for (const auto type : {v1::ExportSpec::FP16, v1::ExportSpec::INT4}) {
    model.job.mutable_export_()->set_table_dtype(type);
    CHECK_THROWS_WITH(
        model.Export("out"),
        ContainsSubstring("row 7 of table \"wide\" holds -70000, which is too large"));
  }
  CHECK_FALSE(fs::exists(model.scratch.path() / "out"));
}

TEST_CASE("any changed, cut or missing file is found") {
  const SmallModel model;
  const fs::path folder = model.Export("out");
  const std::string manifest = ReadExportManifest(folder).checksum();
  const auto is_refused = [&folder] {
    try {
      ExportReader(folder).Verify();
      return false;
    } catch (const std::runtime_error&) {
      return true;
    }
  };
  std::mt19937_64 random(3);
  for (const auto& [name, contents] : FilesIn(folder)) {
    // Changing that field's name is the same as removing it, which is allowed.
    const size_t first = name == kExportManifestName ? contents.find(manifest) : 0;
    for (int trial = 0; trial < 60; ++trial) {
      std::string changed = contents;
      const size_t place = first + random() % (contents.size() - first);
      changed[place] ^= static_cast<char>(1 << random() % 8);
      Replace(folder / name, trial % 4 == 0 ? contents.substr(0, place) : changed);
      INFO(name << " at " << place);
      CHECK(is_refused());
    }
    fs::remove(folder / name);
    CHECK_THROWS_AS(ExportReader(folder), DamagedExport);
    Replace(folder / name, contents);
    CHECK_FALSE(is_refused());
  }
}

TEST_CASE("a manifest is not trusted, even with the right checksum") {
  const SmallModel model;
  const fs::path folder = model.Export("out");
  const v1::ExportManifest good = ReadExportManifest(folder);
  const auto check = [&](const char* message, const auto& change) {
    v1::ExportManifest manifest = good;
    change(manifest);
    Replace(folder / kExportManifestName, ExportManifestText(manifest));
    CHECK_THROWS_WITH(ExportReader(folder), ContainsSubstring(message));
  };
  using Manifest = v1::ExportManifest;
  check("has format 3, but", [](Manifest& m) { m.set_format_version(3); });
  check("no format_version", [](Manifest& m) { m.clear_format_version(); });
  check("no plain name", [](Manifest& m) { m.mutable_files(0)->set_name("../words.txt"); });
  check("does not list", [](Manifest& m) { m.mutable_files()->RemoveLast(); });
  check("no possible size", [](Manifest& m) { m.mutable_tables(0)->set_dim(-1); });
  check("lacks table", [](Manifest& m) { m.mutable_tables(0)->set_rows(int64_t{1} << 62); });
  check("lacks table", [](Manifest& m) { m.mutable_tables(0)->set_dtype("int8"); });
  CHECK_THROWS_WITH(ParseExportManifest(std::string(100'000, '['), "deep"),
                    ContainsSubstring("nests too deeply"));
}

TEST_CASE("only a free place, an empty folder or an export is written to") {
  SmallModel model;
  const ScratchFolder& scratch = model.scratch;
  fs::create_directory(scratch.path() / "empty");
  const Files first = FilesIn(model.Export("empty/"));
  CHECK(FilesIn(model.Export("new/parents/out")) == first);
  model.job.mutable_export_()->set_table_dtype(v1::ExportSpec::INT8);
  CHECK(FilesIn(model.Export("empty")) != first);

  scratch.Write("empty/notes.txt", "mine");
  scratch.Write("other/model.json", "{}");
  for (const char* name : {"empty", "other", "words.txt"}) {
    CHECK_THROWS_AS(model.Export(name), std::invalid_argument);
  }
  ExportDestination late(scratch.path() / "late");
  model.WriteTo(late.sink());
  scratch.Write("late/notes.txt", "mine");
  CHECK_THROWS_WITH(late.Publish(), ContainsSubstring("notes.txt"));
  CHECK(FilesIn(scratch.path() / "late") == Files{{"notes.txt", "mine"}});
  CHECK_THROWS_WITH(late.sink().BeginFile("../out", 1), ContainsSubstring("cannot have a file"));
}

}  // namespace
}  // namespace tessera
