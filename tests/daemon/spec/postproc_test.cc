#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <string>
#include <utility>
#include <vector>

#include "daemon/spec/normalize.h"
#include "proto/job_schema.h"
#include "tests/daemon/spec/small_job.h"

namespace tessera {
namespace {

using Catch::Matchers::StartsWith;

// A third feature reads "m". Each of `modules` is the inside of an entry of `postproc`.
Strings WithModules(const Strings& modules, const Strings& changes = {}) {
  Strings all = {"features[2]={columns: m, embedding: {rows: 10, dim: 4}}"};
  for (const std::string& module : modules) {
    all.push_back("postproc[" + std::to_string(all.size() - 1) + "]={" + module + "}");
  }
  all.insert(all.end(), changes.begin(), changes.end());
  return all;
}

TEST_CASE("a graph that could not run is refused by field") {
  const std::string hash = "name: m, inputs: C1, transform: hash";
  const std::string cross = "name: m, inputs: C1..C2, transform: cross";
  const std::string cut = "name: m, inputs: C1, transform: {truncate: {max_length: 2}}";
  const std::vector<std::pair<Strings, std::string>> cases = {
      {WithModules({hash}), "accepted"},
      {WithModules({cross}), "accepted"},
      {WithModules({"inputs: C1, transform: hash"}), "postproc[0].name: it is missing"},
      {WithModules({"name: m, transform: hash"}), "postproc[0].inputs: it is missing"},
      {WithModules({"name: m, inputs: C1"}), "postproc[0].transform: the transform is empty"},
      {WithModules({hash}, {"postproc[0].name=m1..m2"}), "postproc[0].name: it also names"},
      {WithModules({hash, hash}), "postproc[1].name: two modules are named \"m\""},
      {WithModules({hash, "name: n, inputs: C2, outputs: m, transform: hash"}),
       R"(postproc[1].outputs: "m" is already an output of module "m")"},
      {WithModules({hash}, {"postproc[0].inputs=C1..C2"}), "postproc[0].outputs: it needs one"},
      {WithModules({cross + ", outputs: [m, n]"}), "postproc[0].outputs: a cross makes one"},
      {WithModules({cross}, {"postproc[0].inputs=C1"}), "postproc[0].inputs: it lists 1"},
      {WithModules({hash + ", outputs: C2"}), "postproc[0].outputs: the output \"C2\" would hide"},
      {WithModules({hash + ", outputs: C1"}, {"data.columns=null"}),
       "postproc[0].outputs: the output \"C1\" would hide the input"},
      {WithModules({hash, "name: n, inputs: C1, transform: hash"}),
       "postproc[1].outputs: nothing reads the output \"n\""},
      {WithModules({"name: m, inputs: [w, n], transform: cross",
                    "name: n, inputs: w, separator: '|', transform: hash"}),
       R"(postproc[0].inputs: column "w" is split at "|" elsewhere)"},
      {WithModules({"name: m, inputs: [C1, C2], transform: cross"}, {"features[2].separator=;"}),
       R"(features[2].separator: the cross "m" gives ids)"},
      {WithModules({hash}, {"postproc[0].inputs=y"}), "postproc[0].inputs: \"y\" is the label"},
      {WithModules(
           {"name: m, inputs: [C1, n], transform: cross", "name: n, inputs: m, transform: hash"}),
       R"(postproc[0].inputs: the modules form a cycle: feature "m" -> module "m" -> module "n" )"
       R"(-> module "m".)"},
      {WithModules(
           {"name: m, inputs: [C1, n], transform: cross", "name: n, inputs: c2, transform: hash"}),
       R"(postproc[1].inputs: "c2" is not in data.columns, nor a module's output. Add it there, )"
       R"(or did you mean "C2"? It is needed by feature "m" -> module "m" -> module "n" -> )"
       R"(column "c2".)"},
      {WithModules({hash}, {"postproc[0].transform={top_k: {k: 1}}"}),
       "postproc[0].transform: it has trained weights"},
      {WithModules({hash}, {"features[2].transforms=log1p"}),
       R"(features[2].transforms[0]: log1p takes numbers, but "m" holds hashed ids (feature "m" )"},
      {WithModules({hash}, {"features[2].embedding=null"}),
       "features[2].columns: a feature without"},
      {WithModules({hash}, {"features[2].separator=;"}), "features[2].separator: column \"C1\" is"},
      {WithModules({hash}, {"features[1].weights=m"}), "features[1].weights: weights are numbers"},
      {WithModules({cross}, {"features[2].weights=w"}),
       "features[2].weights: the ids of the cross"},
      {WithModules({cut}, {"features[1].columns=m", "features[1].embedding.table=t"}),
       R"(features[2].columns: feature "m" needs row numbers, but module "m.hash" needs text)"},
      {WithModules({cut}, {"features[2].columns=C2", "features[2].embedding.table=t",
                           "features[2].weights=m"}),
       "postproc[0].transform: truncate takes ids"},
      {WithModules({"name: m, inputs: w, transform: log1p, separator: ;"},
                   {"features[2].embedding=null"}),
       "features[2].columns: a dense feature is one number"},
  };
  for (const auto& [changes, refusal] : cases) {
    CAPTURE(changes);
    CHECK_THAT(Verdict(NormalizeJob, SmallJob(changes)), StartsWith(refusal));
  }
  CHECK_THAT(Verdict(NormalizeJob, SmallJob({"features[1].transforms={vocabulary: {file: v}}"})),
             StartsWith("features[1].transforms[0].vocabulary.file: \"v\" is not an absolute"));
}

TEST_CASE("a sparse feature's transforms are refused by field") {
  const std::string positions = "{position_weights: {max_length: 4}}";
  const std::string decay = "{time_decay: {ages: w}}";
  const auto verdict = [](const std::string& transforms, const std::string& change = "seed=1") {
    return Verdict(NormalizeJob, SmallJob({"features[1].transforms=[" + transforms + "]", change}));
  };
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"cross", "[0]: a cross has several inputs"},
      {"bucketize", "[0].bucketize.boundaries: it is missing"},
      {"{bucketize: {boundaries: [1, 1]}}", "[0].bucketize.boundaries[1]: 1 is not above"},
      {"clamp", "[0].clamp: it has no limit"},
      {"{clamp: {min: 2, max: 1}}", "[0].clamp.max: 1 is below min"},
      {"{clamp: {max: 1.5}}", "[0].clamp: it limits row numbers here"},
      {"hash, {clamp: {max: 1}}", "[1]: clamp takes numbers or row numbers"},
      {"hash, {vocabulary: {file: /v}}", "[1]: vocabulary takes text"},
      {"log1p, hash", "[1]: hash takes ids"},
      {"fill_missing", "[0].fill_missing.value: it is missing"},
      {"{fill_missing: {value: none}}", "[0].fill_missing.value: \"none\" cannot stand among row"},
      {"truncate", "[0].truncate.max_length: it is missing or 0"},
      {"vocabulary", "[0].vocabulary.file: it is missing"},
      {"{position_weights: {max_length: 65537}}", "[0].position_weights.max_length: 65537 is"},
      {"time_decay", "[0].time_decay.ages: it is missing"},
      {"{time_decay: {ages: t}}", "[0].time_decay.ages: \"t\" is not in data.columns"},
      {"{time_decay: {ages: w, half_life: 0}}", "[0].time_decay.half_life: 0 is out of range"},
      {positions + ", hash", "[1]: trained transforms come last"},
      {positions + ", " + decay, "[1]: a feature has only one"},
      {positions + ", top_k", "[1].top_k.k: it is missing or 0"},
      {decay + ", {top_k: {k: 1}}", "[1]: top_k ranks ids by their position weights"},
  };
  for (const auto& [transforms, refusal] : cases) {
    CHECK_THAT(verdict(transforms), StartsWith("features[1].transforms" + refusal));
  }
  CHECK(verdict("{bucketize: {boundaries: [1, 2]}}", "features[1].embedding.rows=3") == "accepted");
  CHECK_THAT(verdict("{bucketize: {boundaries: [1, 2]}}", "features[1].embedding.rows=2"),
             StartsWith("features[1].embedding.rows: feature \"C1\" can get the id 2"));
  CHECK_THAT(verdict("{fill_missing: {value: 10}}"), StartsWith("features[1].embedding.rows: "));
  CHECK(verdict("{fill_missing: {value: 10}}, {clamp: {max: 9}}") == "accepted");
  CHECK_THAT(verdict(decay, "features[1].weights=w"), StartsWith("features[1].weights: the "));
  CHECK_THAT(verdict(decay, "features[1].embedding.pooling=mean"),
             StartsWith("features[1].embedding.pooling: trained weights"));
  CHECK_THAT(verdict(decay, "features[2]={columns: C1, transforms: " + positions +
                                ", embedding: {rows: 10, dim: 4, table: t}}"),
             StartsWith("features[2].columns: another feature of \"C1\" has trained weights"));
}

TEST_CASE("the schema lists each feature's modules in running order") {
  const v1::JobSpec job = NormalizeJob(SmallJob(WithModules(
      {"name: m, inputs: s1..s2, transform: cross",
       "name: short, inputs: C1..C2, outputs: s1..s2, transform: {truncate: {max_length: 2}}"},
      {"features[2].transforms=[{position_weights: {max_length: 4}}, {top_k: {k: 2}}]",
       "features[3]={columns: C1, transforms: [hash, {time_decay: {ages: w}}]}",
       "features[3].embedding={rows: 10, dim: 4, table: t}"})));
  CHECK(ToText(NormalizeJob(job)) == ToText(job));
  CHECK(job.postproc(1).transform().truncate().keep() == v1::Transform::Truncate::FIRST);
  CHECK(job.features(5).transforms(1).time_decay().half_life() == 1);
  const JobSchema schema = SchemaOf(job);
  CHECK(schema.sparse.at(0).modules == Strings{"C1.hash"});
  CHECK(schema.sparse.at(2).modules == Strings{"short", "m", "m.position_weights", "m.top_k"});
  CHECK(schema.sparse.at(3).modules == Strings{"C1.hash.2", "C1.time_decay"});

  const std::string trained = "features[1].transforms={time_decay: {ages: w}}";
  CHECK(SchemaOf(NormalizeJob(SmallJob({trained}))).has_postproc);
  CHECK_FALSE(
      SchemaOf(NormalizeJob(SmallJob({trained, "features[0].transforms=null"}))).has_postproc);
}

}  // namespace
}  // namespace tessera
