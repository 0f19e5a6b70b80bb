#include "daemon/spec/job_file.h"

#include <google/protobuf/text_format.h>
#include <yaml-cpp/yaml.h>

#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <random>
#include <string>
#include <vector>

#include "daemon/spec/message_reader.h"
#include "daemon/spec/normalize.h"
#include "daemon/spec/yaml_document.h"
#include "proto/assignment.pb.h"
#include "tests/daemon/spec/scratch_folder.h"

namespace tessera {
namespace {

using Catch::Matchers::ContainsSubstring;
using Catch::Matchers::StartsWith;
using Strings = std::vector<std::string>;

constexpr char kJob[] = R"(# A comment, so that the first field is on line 2.
seed: 18446744073709551615
data:
  train: [/data/train.tsv]
  label: y
features:
  - columns: [I1..I2]
    transforms: [log1p]
  - columns: [C1..C2]
    embedding: {rows: 100000, dim: 4, sharding: row_wise}
model:
  dlrm: {bottom: [8, 4], top: [8, 1]}
optimizer:
  dense: {sgd: {}}
train: {batch_size: 16}
)";

constexpr char kJobAsText[] = R"(
    name: "job" seed: 18446744073709551615
    data { train: "/data/train.tsv" label: "y" }
    features { columns: "I1..I2" transforms { log1p {} } }
    features { columns: "C1..C2" embedding { rows: 100000 dim: 4 sharding: ROW_WISE } }
    model { dlrm { bottom: [8, 4] top: [8, 1] } }
    optimizer { dense { sgd {} } }
    train { batch_size: 16 })";

std::string Replaced(const std::string& from, const std::string& to, std::string text = kJob) {
  size_t position = text.find(from);
  REQUIRE(position != std::string::npos);
  for (; position != std::string::npos; position = text.find(from, position + to.size())) {
    text.replace(position, from.size(), to);
  }
  return text;
}

v1::JobSpec Load(const std::string& text, const Strings& overrides = {}) {
  const ScratchFolder folder;
  return LoadJobFile(folder.Write("job.yaml", text), overrides).spec;
}

// The message without the file's folder, or "accepted".
std::string ErrorOf(const std::string& text, const Strings& overrides = {}) {
  const ScratchFolder folder;
  try {
    LoadJobFile(folder.Write("job.yaml", text), overrides);
    return "accepted";
  } catch (const JobFileError& error) {
    const std::string message = error.what();
    const std::string prefix = folder.path().string() + "/";
    return message.starts_with(prefix) ? message.substr(prefix.size()) : message;
  }
}

std::string AsUtf16(const std::string& ascii) {
  std::string wide = "\xFF\xFE";
  for (const char letter : ascii)
    wide += {letter, '\0'};
  return wide;
}

TEST_CASE("every spelling of a job gives the same message") {
  v1::JobSpec expected;
  REQUIRE(google::protobuf::TextFormat::ParseFromString(kJobAsText, &expected));
  const Strings spellings = {
      kJob,
      Replaced("[log1p]", "[{log1p: {}}]"),
      Replaced("[log1p]", "log1p"),
      Replaced(" [log1p]", "\n      - log1p:"),
      Replaced("{sgd: {}}", "sgd"),
      Replaced("[/data/train.tsv]", "/data/train.tsv"),
      Replaced("100000", "1e5"),
      Replaced("100000", "100_000"),
      Replaced("100000", "\"100000\""),
      Replaced("100000", "100000.0"),
      Replaced("row_wise", "ROW_WISE"),
      Replaced("row_wise", "row_wise, pooling: POOLING_UNSPECIFIED, keyed: false"),
      Replaced("  label: y", "  label: y\n  eval:\n  weight: null"),
      Replaced("{rows: 100000, dim: 4,", "{<<: {rows: 5, dim: 4}, rows: 100000,"),
      Replaced("[8, 4], top: [8, 1]", "[&width 8, 4], top: [*width, 1]"),
      Replaced("\n", "\r\n"),
      Replaced("\n", "\r"),
      Replaced(": ", ":\t"),
      std::string("\xEF\xBB\xBF") + kJob,
      std::string("---\n") + kJob + "---\n",
      AsUtf16(Replaced("\n", "\r\n")),
      Replaced("  ", "\t", R"({
  "seed": "18446744073709551615",
  "data": {"train":["\/data\/train.tsv"],"label":"\u0079"},
  "features": [
    {"columns": ["I1..I2"], "transforms": [{"log1p": {}}]},
    {"columns": ["C1..C2"], "embedding": {"rows": 100000, "dim": 4, "sharding": "row_wise"}}
  ],
  "model": {"dlrm": {"bottom": [8, 4], "top": [8, 1]}},
  "optimizer": {"dense": "sgd"},
  "train": {"batch_size": 16}
})"),
  };
  for (const std::string& spelling : spellings) {
    CAPTURE(spelling);
    CHECK(Load(spelling).SerializeAsString() == expected.SerializeAsString());
  }
}

TEST_CASE("JSON's escapes are read") {
  const ScratchFolder folder;
  const auto file = folder.Write("job.json", R"({"name": "\u00e9 \ud83d\ude00 \\ud83d\\ude00"})");
  CHECK(LoadYamlDocument(file)["name"].Scalar() == "\u00e9 \U0001F600 \\ud83d\\ude00");
}

TEST_CASE("an error names the line, the field and the remedy") {
  const std::vector<std::pair<std::string, std::string>> cases = {
      {Replaced("label", "lable"),
       R"(job.yaml:5: data.lable: unknown field. Did you mean "label"?)"},
      {Replaced("    embedding", "    separator: |\n    embedding"),
       "job.yaml:10: YAML takes a bare | for the start of a block"},
      {AsUtf16(Replaced("    embedding", "    separator: |\n    embedding")),
       "job.yaml:10: YAML takes a bare | for the start of a block"},
      {Replaced("    embedding", "    separator: #\n    embedding"),
       "job.yaml:10: features[1].separator: it is blank. Put the mark in quotes"},
      {Replaced("batch_size", "batchSize"),
       R"(job.yaml:15: train.batchSize: unknown field. Did you mean "batch_size"?)"},
      {Replaced("[log1p]", "[log]"),
       R"(job.yaml:8: features[0].transforms[0].log: unknown field. Did you mean "log1p"?)"},
      {Replaced("row_wise", "rows"),
       "job.yaml:10: features[1].embedding.sharding: \"rows\" is not "
       "one of auto, table_wise, row_wise,"},
      {Replaced("label: y", "label: y\n  label: z"), "job.yaml:6: data.label: it is given twice"},
      {Replaced("{sgd: {}}", "{sgd: {}, adam: {}}"),
       "job.yaml:14: optimizer.dense.adam: it excludes"},
      {Replaced("100000", "100,000"),
       "job.yaml:10: features[1].embedding.000: unknown field. A comma"},
      {Replaced("100000", "100.000"),
       "job.yaml:10: features[1].embedding.rows: \"100.000\" can be"},
      {Replaced("[8, 1]", "[1,024, 1]"), "job.yaml:12: model.dlrm.top[1]: \"024\" can be read"},
      {Replaced("size: 16", "size: 1.5"),
       "job.yaml:15: train.batch_size: 1.5 is not a whole number"},
      {Replaced("size: 16", "size: 16k"),
       "job.yaml:15: train.batch_size: \"16k\" is not a finite number"},
      {Replaced("size: 16", "size: [16]"),
       "job.yaml:15: train.batch_size: expected one value, but found a list"},
      {Replaced("615", "616"), "job.yaml:2: seed: 18446744073709551616 is out of range"},
      {Replaced("dim: 4", "dim: 3e9"),
       "job.yaml:10: features[1].embedding.dim: 3e9 is out of range"},
      {Replaced("{}", "{lr: nan}"), "job.yaml:14: optimizer.dense.sgd.lr: \"nan\" is not a finite"},
      {Replaced("label: y", "shuffle: maybe"),
       "job.yaml:5: data.shuffle: \"maybe\" is not a truth"},
      {Replaced("label: y", "label: caf\xE9"),
       "job.yaml:5: data.label: the text is not valid UTF-8"},
      {Replaced("{batch_size: 16}", "16"),
       "job.yaml:15: train: expected a mapping, but found \"16\""},
      {Replaced("{batch_size: 16}", "&t {<<: *t}"), "job.yaml:15: train: << must merge other"},
      {Replaced("/data/", "s3://data/"), "job.yaml:4: data.train[0]: it is a URL"},
      {Replaced("  label", "\tlabel"), "job.yaml:5: the line is indented with a tab"},
      {Replaced("[8, 4]", "[8, 4"), "job.yaml:12: not valid YAML or JSON"},
      {std::string(kJob) + "---\nseed: 2", "job.yaml:17: a second document starts here"},
      {"{\"seed\": 1},", "job.yaml:1: not valid YAML or JSON: a stray comma"},
      {std::string(kJob) + "name: \"a\ninit: {}\n", "job.yaml:17: a quote on or above this line"},
      {std::string("```yaml\n") + kJob + "```", "job.yaml:1: a Markdown fence"},
      {Replaced("seed: ", "seed:\xC2\xA0"), "job.yaml:2: a no-break space follows the colon"},
      {"# Nothing.\n", "job.yaml:1: it holds no job"},
      {"y,I1\n0,1\n", "job.yaml:1: a job is a mapping"},
      {std::string("PAR1\0\0", 6), "job.yaml: it is not UTF-8 text"},
      {std::string(100'000, '['), "job.yaml:1: lists and mappings are nested too deeply"},
      // From NormalizeJob. A missing field is blamed on the nearest one around it.
      {Replaced("dim: 4", "dim: 0"), "job.yaml:10: features[1].embedding.dim: it is missing or 0"},
      {Replaced("  label: y\n", ""), "job.yaml:3: data.label: it is missing"},
      {Replaced("train: {batch_size: 16}", ""), "job.yaml:1: train.batch_size: it is missing"},
  };
  for (const auto& [text, error] : cases)
    CHECK_THAT(ErrorOf(text), StartsWith(error));
  CHECK_THROWS_WITH(LoadJobFile("/no/job.yaml", {}),
                    StartsWith("/no/job.yaml: cannot read it: No"));
  CHECK_THROWS_WITH(LoadJobFile("/", {}), ContainsSubstring("Is a directory"));
}

TEST_CASE("a damaged file is read or refused, and nothing else") {
  std::mt19937 random(2);
  const std::string letters = "{}[]:,-&*!|>'\"#%@` \t\n?0e.\\\xC3";
  int refused = 0;
  for (int trial = 0; trial < 1000; ++trial) {
    std::string text = kJob;
    for (int edit = 0; edit <= trial % 3; ++edit) {
      text.replace(random() % text.size(), random() % 3, 1, letters[random() % letters.size()]);
    }
    CAPTURE(text);
    const std::string error = ErrorOf(text);
    if (error == "accepted") continue;
    ++refused;
    REQUIRE_THAT(error, StartsWith("job.yaml:"));
  }
  CHECK(refused > 500);
}

TEST_CASE("overrides apply in order") {
  const v1::JobSpec job = Load(
      kJob, {"train.epochs=2", "train.epochs=3", "features[1].embedding.dim=8",
             "model.dlrm.bottom=[16, 2]", "model.dlrm.bottom[1]=8", "optimizer.dense.adam.lr=1e-4",
             "optimizer.sparse={adagrad: {eps: 0.5}}", "features[0].transforms=null",
             "data.train[1]=/more/*.tsv", "name=run #2: a=b", "features[2]={columns: [I3]}"});
  CHECK(job.train().epochs() == 3);
  CHECK(job.train().batch_size() == 16);
  CHECK(job.features(1).embedding().dim() == 8);
  CHECK(job.features(1).embedding().rows() == 100'000);
  CHECK(job.model().dlrm().bottom_size() == 2);
  CHECK(job.model().dlrm().bottom(1) == 8);
  CHECK(job.optimizer().dense().adam().lr() == 1e-4);
  CHECK(job.optimizer().sparse().adagrad().eps() == 0.5);
  CHECK(job.features(0).transforms().empty());
  CHECK(job.data().train(1) == "/more/*.tsv");
  CHECK(job.name() == "run #2: a=b");
  CHECK(job.features(2).columns(0) == "I3");
}

TEST_CASE("an override's error points to the override") {
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"epochs", "--set: \"epochs\" is not FIELD=VALUE"},
      {"train.epoch=3", R"(--set: train.epoch: unknown field. Did you mean "epochs"?)"},
      {"train.epochs=", "--set: train.epochs: the value is missing"},
      {"train.epochs=-3", "--set: train.epochs: -3 is out of range"},
      {"train.epochs.x=3", "--set: train.epochs: it has no fields"},
      {"train[0].epochs=3", "--set: train: it is not a list"},
      {"features.columns=a", "--set: features: it is a list"},
      {"features[3].columns=a", "--set: features[3]: the list has no such entry"},
      {"features[x].columns=a", "--set: features[x]: the list has no such entry"},
      {"model.dlrm.top=[1", "--set: model.dlrm.top: the value is not valid YAML"},
      {"features[1].embedding={rows: 9}", "--set: features[1].embedding.dim: it is missing"},
      {"features[1].embedding.dim=8", "job.yaml:12: model.dlrm.bottom: the last width is 4"},
  };
  for (const auto& [change, error] : cases)
    CHECK_THAT(ErrorOf(kJob, {change}), StartsWith(error));
}

TEST_CASE("relative paths start at the job file, whatever its folder is called") {
  const ScratchFolder scratch;
  const std::string folder = scratch.path() / "run[1]*";
  scratch.Write("run[1]*/data/a.tsv", "");
  scratch.Write("run1/data/b.csv", "");  // The folder's name, read as a glob, would match this.
  scratch.Write("run[1]*/jobs/job.yaml",
                Replaced("/data/train.tsv", "../data/a.tsv, ./../data/*.tsv"));
  std::filesystem::create_directory_symlink(folder + "/jobs", scratch.path() / "link");

  const std::filesystem::path file = scratch.path() / "link/job.yaml";
  const v1::JobSpec job = LoadJobFile(file, {"init.weights=../data/a.tsv"}).spec;
  CHECK(job.data().train(0) == folder + "/data/a.tsv");
  CHECK(job.init().weights() == folder + "/data/a.tsv");
  CHECK(LoadJobFile(file, {"init.checkpoint=../old"}).spec.init().checkpoint() == folder + "/old");
  CHECK_NOTHROW(CheckInputsExist(job));
  const v1::JobSpec with_words =
      LoadJobFile(file, {"features[1].transforms={vocabulary: {file: words.txt}}"}).spec;
  CHECK(with_words.features(1).transforms(0).vocabulary().file() == folder + "/jobs/words.txt");
  CHECK_THROWS_AS(CheckInputsExist(LoadJobFile(file, {"data.eval=../data/*.csv"}).spec), SpecError);
}

TEST_CASE("a sync interval of null is never, and one that is left out is 1") {
  const auto interval = [](const std::string& more, const Strings& overrides = {}) {
    return NormalizeJob(Load(kJob + more, overrides)).parallel().sync_interval_batches();
  };
  CHECK(interval("") == 1);
  CHECK(interval("parallel: {sync_interval_batches: null}") == 0);
  CHECK(interval("parallel: {sync_interval_batches: 0}") == 0);
  CHECK(interval("parallel: {sync_interval_batches: 3}") == 3);
  CHECK(interval("", {"parallel.sync_interval_batches=null"}) == 0);
  CHECK(interval("parallel: {sync_interval_batches: 3}", {"parallel=null"}) == 1);
}

TEST_CASE("a fault in the graph points to its module's line") {
  CHECK_THAT(ErrorOf(std::string(kJob) + "postproc:\n"
                                         "  - {name: C1, inputs: a, transform: hash}\n"
                                         "  - {name: a, inputs: C1, transform: hash}\n"),
             StartsWith("job.yaml:17: postproc[0].inputs: the modules form a cycle"));
}

TEST_CASE("the reader fills any message, maps too") {
  SourceMap sources;
  v1::Progress progress;
  MessageReader("text", MessageReader::Lines::kCounted, sources)
      .ReadMessage(YAML::Load("{phase: training, eval: {auc: 0.5}, counters: {a: 2}}"), progress,
                   "");
  CHECK(progress.phase() == v1::Progress::TRAINING);
  CHECK(progress.eval().at("auc") == 0.5);
  CHECK(progress.counters().at("a") == 2);
}

}  // namespace
}  // namespace tessera
