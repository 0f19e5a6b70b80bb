// Which columns a job reads, and what it makes of them.

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "daemon/spec/field_checks.h"
#include "daemon/spec/modules.h"
#include "daemon/spec/names.h"
#include "daemon/spec/sections.h"
#include "daemon/spec/spec_error.h"
#include "proto/postproc_graph.h"

namespace tessera {
namespace {

using Names = google::protobuf::RepeatedPtrField<std::string>;
using v1::EmbeddingSpec;

// Far beyond any real model, and small enough that sizes in bytes fit 64 bits with room to spare.
constexpr int64_t kMaxRows = int64_t{1} << 40;
constexpr int64_t kMaxDim = int64_t{1} << 16;
constexpr int64_t kMaxElementsInAllTables = int64_t{1} << 56;
constexpr int kMaxModules = 1000;
constexpr int kMaxCrossInputs = 16;

// `budget` is how many more names the job may have.
void ExpandRanges(Names& names, const std::string& field, int& budget) {
  Names expanded;
  for (int index = 0; index < names.size(); ++index) {
    for (std::string& name : ExpandRange(names[index], ElementPath(field, index))) {
      if (--budget < 0) {
        throw SpecError(
            field, fmt::format("there are more than {} columns in all. Use fewer.", kMaxColumns));
      }
      expanded.Add(std::move(name));
    }
  }
  names = std::move(expanded);
}

// The names in `data.columns`. Without any, the files name their columns and any name may be right.
class DeclaredColumns {
 public:
  explicit DeclaredColumns(const Names& names) {
    for (const std::string& name : names) {
      if (names_.insert(name).second) continue;
      throw SpecError("data.columns", fmt::format("\"{}\" is listed twice. Give each column a "
                                                  "name of its own.",
                                                  name));
    }
  }

  bool Has(const std::string& name) const { return names_.contains(name); }

  // An empty name stands for an optional column that the job does not use. `outputs` are other
  // names that the user may have meant, and `path` leads to the reader.
  void Check(const std::string& name, const std::string& field,
             const std::vector<std::string>& outputs = {}, const std::string& path = "") const {
    if (name.empty() || names_.empty() || names_.contains(name)) return;
    std::vector<std::string> names = outputs;
    names.insert(names.end(), names_.begin(), names_.end());
    const std::string need =
        path.empty() ? "" : fmt::format(" It is needed by {} -> column \"{}\".", path, name);
    throw SpecError(field, fmt::format("\"{}\" is not in data.columns{}. Add it there, or did you "
                                       "mean \"{}\"?{}",
                                       name, outputs.empty() ? "" : ", nor a module's output",
                                       NearestName(name, names), need));
  }

 private:
  std::set<std::string> names_;
};

// Sees to it that the features that share a table agree on what it is.
class TableRegistry {
 public:
  void Add(const std::string& column, const EmbeddingSpec& embedding, const std::string& feature) {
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
  }

 private:
  struct Table {
    const EmbeddingSpec* embedding;
    std::string feature;  // The path of the first feature that names it.
  };

  std::map<std::string, Table> tables_;
  std::set<std::pair<std::string, std::string>> uses_;  // Table and column.
  int64_t elements_ = 0;
};

void CheckDense(const v1::FeatureSpec& feature, const std::string& path) {
  constexpr char kNeedsEmbedding[] =
      "it applies to ids, but a feature without an embedding is dense. Remove it, or add "
      "embedding: {rows: ..., dim: ...}.";
  if (!feature.separator().empty()) throw SpecError(path + ".separator", kNeedsEmbedding);
  if (!feature.weights().empty()) throw SpecError(path + ".weights", kNeedsEmbedding);
  for (int index = 0; index < feature.transforms_size(); ++index) {
    const v1::Transform& transform = feature.transforms(index);
    const std::string field =
        ChildPath(ElementPath(path + ".transforms", index), KindName(transform));
    if (transform.has_hash() || transform.has_vocabulary() || transform.has_truncate() ||
        IsTrained(transform)) {
      throw SpecError(field, kNeedsEmbedding);
    }
  }
}

void NormalizeSparse(v1::FeatureSpec& feature, const std::string& path) {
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
}

void NormalizeModule(v1::PostprocSpec& module, const std::string& path) {
  if (module.name().empty()) throw SpecError(path + ".name", "it is missing. Name the module.");
  if (module.inputs().empty()) {
    throw SpecError(path + ".inputs", "it is missing. List the columns or outputs that it reads.");
  }
  if (IsTrained(module.transform())) {
    throw SpecError(path + ".transform",
                    "it has trained weights, which belong to one feature. Move it to the end of "
                    "that feature's transforms.");
  }
  NormalizeTransform(*module.mutable_transform(), path + ".transform");
  const bool is_cross = module.transform().has_cross();
  if (is_cross && (module.inputs_size() < 2 || module.inputs_size() > kMaxCrossInputs)) {
    throw SpecError(path + ".inputs", fmt::format("it lists {}, but a cross combines several. List "
                                                  "from 2 to {} inputs.",
                                                  module.inputs_size(), kMaxCrossInputs));
  }
  if (module.outputs().empty() && (is_cross || module.inputs_size() == 1)) {
    if (ExpandRange(module.name(), path + ".name").front() != module.name()) {
      throw SpecError(path + ".name",
                      "it also names the output, so it cannot be a range. Rename it.");
    }
    module.add_outputs(module.name());
  }
}

void NormalizeModules(v1::JobSpec& job, const DeclaredColumns& declared) {
  if (job.postproc_size() > kMaxModules) {
    throw SpecError("postproc", fmt::format("there are {} modules. Use at most {}; one module can "
                                            "have many inputs.",
                                            job.postproc_size(), kMaxModules));
  }
  int input_budget = kMaxColumns;
  int output_budget = kMaxColumns;
  for (int index = 0; index < job.postproc_size(); ++index) {
    v1::PostprocSpec& module = *job.mutable_postproc(index);
    const std::string path = ElementPath("postproc", index);
    ExpandRanges(*module.mutable_inputs(), path + ".inputs", input_budget);
    ExpandRanges(*module.mutable_outputs(), path + ".outputs", output_budget);
    NormalizeModule(module, path);
    for (const std::string& output : module.outputs()) {
      if (declared.Has(output) || output == job.data().label() || output == job.data().weight()) {
        throw SpecError(
            path + ".outputs",
            fmt::format("the output \"{}\" would hide the column of that name. Give the "
                        "output another name; by default it has the module's.",
                        output));
      }
    }
  }
}

// Sees to it that the columns at the graph's ends exist, and that none tells the model the label.
void CheckGraphColumns(const v1::JobSpec& job, const PostprocGraph& graph,
                       const DeclaredColumns& declared) {
  std::vector<std::string> outputs;
  for (const v1::PostprocSpec& module : job.postproc()) {
    outputs.insert(outputs.end(), module.outputs().begin(), module.outputs().end());
  }
  for (const PostprocGraph::Value& value : graph.values) {
    if (value.module) continue;
    declared.Check(value.name, value.field, outputs,
                   value.reader ? graph.modules[*value.reader].path : "");
    if (value.name != job.data().label()) continue;
    throw SpecError(value.field, fmt::format("\"{}\" is the label, so the model would be told the "
                                             "answer. Remove it from the features.",
                                             value.name));
  }
}

void CheckGraph(const v1::JobSpec& job, const DeclaredColumns& declared) {
  try {
    PostprocGraph graph = ResolvePostproc(job);
    CheckGraphColumns(job, graph, declared);
    AssignTypes(job, graph);
    CheckIdsFitTables(job, graph, [](const std::string& /*file*/) { return 0; });
  } catch (const PostprocError& error) {
    throw SpecError(error.field(), error.what());
  }
}

}  // namespace

void NormalizeColumns(v1::JobSpec& job) {
  v1::DataSpec& data = *job.mutable_data();
  int column_budget = kMaxColumns;
  ExpandRanges(*data.mutable_columns(), "data.columns", column_budget);
  const DeclaredColumns declared(data.columns());
  if (data.label().empty()) {
    throw SpecError("data.label", "it is missing. Name the column that holds the label.");
  }
  declared.Check(data.label(), "data.label");
  declared.Check(data.weight(), "data.weight");
  NormalizeModules(job, declared);

  TableRegistry tables;
  std::set<std::string> with_trained_weights;
  int feature_budget = kMaxColumns;
  for (int index = 0; index < job.features_size(); ++index) {
    v1::FeatureSpec& feature = *job.mutable_features(index);
    const std::string path = ElementPath("features", index);
    const std::string columns_path = path + ".columns";
    if (feature.columns().empty()) {
      throw SpecError(columns_path, "it is missing. List the feature's columns.");
    }
    ExpandRanges(*feature.mutable_columns(), columns_path, feature_budget);
    if (feature.has_embedding()) {
      NormalizeSparse(feature, path);
    } else {
      CheckDense(feature, path);
    }
    NormalizeFeatureTransforms(feature, path);
    const bool is_trained = std::ranges::any_of(feature.transforms(), IsTrained);
    for (const std::string& column : feature.columns()) {
      if (feature.has_embedding()) tables.Add(column, feature.embedding(), path);
      if (!is_trained || with_trained_weights.insert(column).second) continue;
      throw SpecError(columns_path,
                      fmt::format("another feature of \"{}\" has trained weights, which take their "
                                  "name from the column. Read it through a module of postproc, "
                                  "whose output has a name of its own.",
                                  column));
    }
  }
  CheckGraph(job, declared);
}

}  // namespace tessera
