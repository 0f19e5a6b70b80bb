#pragma once

#include <google/protobuf/text_format.h>

#include <catch2/catch_test_macros.hpp>
#include <string>
#include <vector>

#include "daemon/spec/override.h"
#include "daemon/spec/spec_error.h"
#include "proto/job_spec.pb.h"

namespace tessera {

using Strings = std::vector<std::string>;

inline v1::JobSpec FromText(const std::string& text) {
  v1::JobSpec job;
  REQUIRE(google::protobuf::TextFormat::ParseFromString(text, &job));
  return job;
}

inline std::string ToText(const v1::JobSpec& job) {
  std::string text;
  REQUIRE(google::protobuf::TextFormat::PrintToString(job, &text));
  return text;
}

inline v1::JobSpec SmallJob(const Strings& changes = {}) {
  v1::JobSpec job = FromText(R"(
      data { train: "/data/train.tsv" columns: ["y", "I1..I2", "C1..C2", "w"] label: "y" }
      features { columns: "I1..I2" transforms { standardize { mean: 2 } } }
      features { columns: "C1..C2" transforms { hash {} } embedding { rows: 10 dim: 4 } }
      model { dlrm { bottom: [8, 4] top: [8, 1] } }
      train { batch_size: 16 })");
  SourceMap sources;
  for (const std::string& change : changes)
    ApplyOverride(change, job, sources);
  return job;
}

// `field: what`, or "accepted".
template <typename Check>
std::string Verdict(const Check& check, const v1::JobSpec& job) {
  try {
    check(job);
    return "accepted";
  } catch (const SpecError& error) {
    return error.field() + ": " + error.what();
  }
}

}  // namespace tessera
