#include <fmt/format.h>

#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <string>

#include "daemon/spec/job_file.h"
#include "daemon/spec/job_limits.h"
#include "daemon/spec/normalize.h"
#include "tests/daemon/spec/scratch_folder.h"

namespace tessera {
namespace {

using Catch::Matchers::ContainsSubstring;

std::string Repeated(const std::string& text, size_t count) {
  std::string repeated;
  for (size_t index = 0; index < count; ++index)
    repeated += text;
  return repeated;
}

JobFile LoadWith(const std::string& features, const std::string& train = "/a") {
  const ScratchFolder folder;
  const std::string text = fmt::format(
      "data: {{train: {}, label: y}}\n"
      "model: {{dlrm: {{bottom: [4], top: [8, 1]}}}}\n"
      "train: {{batch_size: 8}}\n"
      "features:\n- {{columns: x}}\n{}",
      train, features);
  return LoadJobFile(folder.Write("job.yaml", text), {});
}

constexpr char kOneTable[] = "- {columns: c, embedding: {rows: 9, dim: 4}}\n";

TEST_CASE("a job may have as many tables as the limit says, and no more") {
  const auto tables = [](int count) {
    return fmt::format("- {{columns: c1..c{}, embedding: {{rows: 9, dim: 4}}}}", count);
  };
  CHECK(NormalizeJob(LoadWith(tables(19'999)).spec).features_size() == 20'000);
  CHECK_THROWS_WITH(LoadWith(tables(20'000)), ContainsSubstring("more than 20000 columns"));
}

TEST_CASE("texts and names have a longest length") {
  const std::string path = "/" + std::string(kMaxJobTextBytes - 1, 'a');
  CHECK_NOTHROW(LoadWith(kOneTable, path));
  CHECK_THROWS_WITH(LoadWith(kOneTable, path + "a"),
                    ContainsSubstring("job.yaml:1: data.train[0]: it is 4097 bytes long"));
  CHECK_THROWS_WITH(LoadWith("- {columns: " + std::string(kMaxColumnNameBytes + 1, 'c') + "}"),
                    ContainsSubstring("features[1].columns[0]: the column's name is 1025 bytes"));
}

TEST_CASE("nesting is refused where it gets too deep") {
  const auto nested = [](size_t depth) { return Repeated("[", depth) + Repeated("]", depth); };
  // The job and `data` are two levels.
  CHECK_THROWS_WITH(LoadWith(kOneTable, nested(kMaxJobNesting - 2)),
                    ContainsSubstring("expected one value"));
  CHECK_THROWS_WITH(LoadWith(kOneTable, nested(kMaxJobNesting - 1)),
                    ContainsSubstring("job.yaml:1: lists and mappings are nested too deeply"));
}

TEST_CASE("aliases count as what they stand for") {
  const std::string refusal = "with its aliases written out, the job has over";
  SECTION("many values") {
    const std::string feature = "- &f {columns: [" + Repeated("c,", 1000) + "]}\n";
    CHECK_THROWS_WITH(LoadWith(feature + Repeated("- *f\n", 1000)), ContainsSubstring(refusal));
  }
  SECTION("a long text") {
    const std::string paths = "[&p " + std::string(1 << 20, 'a') + Repeated(", *p", 1000) + "]";
    CHECK_THROWS_WITH(LoadWith(kOneTable, paths), ContainsSubstring(refusal));
  }
}

TEST_CASE("a range counts as its columns, each with all settings") {
  const std::string feature =
      fmt::format("- {{columns: c1..c9000, embedding: {{rows: 9, dim: 4, table: {}}}}}",
                  std::string(kMaxJobTextBytes, 't'));
  CHECK_THROWS_WITH(LoadWith(feature), ContainsSubstring("the job is larger than 16 MiB"));
}

TEST_CASE("a file of very many values is refused before it is parsed") {
  CHECK_THROWS_WITH(LoadWith(kOneTable, "[" + Repeated("a,", 2 * kMaxJobValues) + "]"),
                    ContainsSubstring("it has over 1000000 lines, commas"));
}

}  // namespace
}  // namespace tessera
