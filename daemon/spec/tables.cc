#include "daemon/spec/tables.h"

#include <fmt/format.h>
#include <google/protobuf/util/message_differencer.h>

#include <algorithm>
#include <limits>

#include "daemon/spec/field_checks.h"
#include "daemon/spec/sections.h"
#include "daemon/spec/spec_error.h"
#include "proto/job_schema.h"
#include "proto/postproc_graph.h"

namespace tessera {
namespace {

using google::protobuf::util::MessageDifferencer;
using v1::EmbeddingSpec;

// Far beyond any real model, and small enough that sizes in bytes fit 64 bits with room to spare.
constexpr int64_t kMaxRows = int64_t{1} << 40;
constexpr int64_t kMaxDim = int64_t{1} << 16;
constexpr int64_t kMaxElementsInAllTables = int64_t{1} << 56;
constexpr int64_t kMaxSequenceLength = 4096;
constexpr int64_t kMaxAdmitAfter = std::numeric_limits<int32_t>::max();

void CheckSequence(const v1::FeatureSpec& feature, const std::string& path) {
  const int32_t length = SequenceLengthOf(feature);
  if (length == 0) {
    throw SpecError(path + ".embedding.pooling",
                    "a sequence needs a greatest length. Add a transform such as {truncate: "
                    "{max_length: 50, keep: last}} to the feature.");
  }
  if (length > kMaxSequenceLength) {
    throw SpecError(path + ".transforms",
                    fmt::format("every sample would hold room for {} vectors. Truncate a sequence "
                                "to at most {}.",
                                length, kMaxSequenceLength));
  }
  const bool is_trained = std::ranges::any_of(feature.transforms(), IsTrained);
  if (!is_trained && feature.weights().empty()) return;
  throw SpecError(path + (is_trained ? ".transforms" : ".weights"),
                  fmt::format("weights count in a sum, but pooling: none adds nothing up. Remove "
                              "the {}, or use pooling: sum.",
                              is_trained ? "trained transforms" : "weights"));
}

void NormalizeKeyed(EmbeddingSpec& embedding, const std::string& path) {
  EmbeddingSpec::Keyed& keyed = *embedding.mutable_keyed();
  if (keyed.admit_after() == 0) keyed.set_admit_after(1);
  CheckCount(path + ".keyed.admit_after", keyed.admit_after(), 1, kMaxAdmitAfter);
  CheckCount(path + ".keyed.max_waiting", keyed.max_waiting(), 0, kMaxRows);
  if (keyed.max_waiting() > 0 && keyed.admit_after() == 1) {
    throw SpecError(path + ".keyed.max_waiting",
                    "no id waits while admit_after is 1. Raise that, or remove this.");
  }
  if (!keyed.has_evict()) keyed.set_evict(true);
  if (embedding.out_of_range() == EmbeddingSpec::ERROR) return;
  throw SpecError(path + ".out_of_range",
                  "a keyed table takes any id, so none is out of range. Remove it.");
}

void NormalizeOwnOptimizer(v1::OptimizerSpec& optimizer, int replicas, const std::string& path) {
  if (optimizer.kind_case() == v1::OptimizerSpec::KIND_NOT_SET) {
    throw SpecError(path,
                    "it is empty. Name one, such as adam, or remove it for optimizer.sparse.");
  }
  NormalizeTableOptimizer(optimizer, replicas, path);
}

}  // namespace

void NormalizeEmbedding(v1::FeatureSpec& feature, int replicas, const std::string& path) {
  EmbeddingSpec& embedding = *feature.mutable_embedding();
  CheckCount(path + ".embedding.rows", embedding.rows(), 1, kMaxRows);
  CheckCount(path + ".embedding.dim", embedding.dim(), 1, kMaxDim);
  if (embedding.pooling() == EmbeddingSpec::POOLING_UNSPECIFIED) {
    embedding.set_pooling(EmbeddingSpec::SUM);
  }
  if (embedding.sharding() == EmbeddingSpec::SHARDING_UNSPECIFIED) {
    embedding.set_sharding(EmbeddingSpec::AUTO);
  }
  if (embedding.dtype() == EmbeddingSpec::DTYPE_UNSPECIFIED) {
    embedding.set_dtype(EmbeddingSpec::FP32);
  }
  if (embedding.out_of_range() == EmbeddingSpec::OUT_OF_RANGE_UNSPECIFIED) {
    embedding.set_out_of_range(EmbeddingSpec::ERROR);
  }
  if (!feature.weights().empty() && embedding.pooling() == EmbeddingSpec::MEAN) {
    throw SpecError(path + ".weights",
                    "a weighted mean has no agreed meaning. Use pooling: sum, with weights that "
                    "add up to 1 if you want a mean.");
  }
  if (embedding.pooling() == EmbeddingSpec::NONE) CheckSequence(feature, path);
  if (embedding.has_keyed()) NormalizeKeyed(embedding, path + ".embedding");
  if (embedding.has_optimizer()) {
    NormalizeOwnOptimizer(*embedding.mutable_optimizer(), replicas, path + ".embedding.optimizer");
  }
}

void TableRegistry::Add(const std::string& column, const EmbeddingSpec& embedding,
                        const std::string& feature) {
  const std::string& name = embedding.table().empty() ? column : embedding.table();
  if (!uses_.emplace(name, column).second) {
    throw SpecError(feature + ".columns",
                    fmt::format("column \"{}\" already looks up table \"{}\". Remove one of the "
                                "two, or give one another embedding.table.",
                                column, name));
  }
  const auto [entry, is_new] = tables_.try_emplace(name, Table{&embedding, feature});
  if (is_new) {
    elements_ += embedding.rows() * embedding.dim();
    if (elements_ <= kMaxElementsInAllTables) return;
    throw SpecError(feature + ".embedding.rows",
                    "the tables hold more than 2^56 numbers in all. Use fewer rows.");
  }
  const Table& table = entry->second;
  const auto check_same = [&](const char* field, const auto& here, const auto& there) {
    if (here == there) return;
    throw SpecError(fmt::format("{}.embedding.{}", feature, field),
                    fmt::format("table \"{}\" has {} {} here but {} in {}. Make them equal, or "
                                "give one another embedding.table.",
                                name, field, here, there, table.feature));
  };
  const EmbeddingSpec& first = *table.embedding;
  check_same("rows", embedding.rows(), first.rows());
  check_same("dim", embedding.dim(), first.dim());
  check_same("dtype", LowerCase(EmbeddingSpec::Dtype_Name(embedding.dtype())),
             LowerCase(EmbeddingSpec::Dtype_Name(first.dtype())));
  check_same("sharding", LowerCase(EmbeddingSpec::Sharding_Name(embedding.sharding())),
             LowerCase(EmbeddingSpec::Sharding_Name(first.sharding())));
  // Normalized, a message that is there never equals one that is absent.
  const auto check_equal = [&](const char* field, const auto& here, const auto& there) {
    if (MessageDifferencer::Equals(here, there)) return;
    throw SpecError(fmt::format("{}.embedding.{}", feature, field),
                    fmt::format("table \"{}\" has other settings for {} in {}. Give both features "
                                "the same, or give one another embedding.table.",
                                name, field, table.feature));
  };
  check_equal("keyed", embedding.keyed(), first.keyed());
  check_equal("optimizer", embedding.optimizer(), first.optimizer());
}

}  // namespace tessera
