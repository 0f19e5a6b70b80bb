// Which columns a job reads, and what it makes of them.

#include <fmt/format.h>

#include <algorithm>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "daemon/spec/field_checks.h"
#include "daemon/spec/modules.h"
#include "daemon/spec/names.h"
#include "daemon/spec/sections.h"
#include "daemon/spec/spec_error.h"
#include "daemon/spec/tables.h"
#include "proto/job_schema.h"
#include "proto/postproc_graph.h"

namespace tessera {
namespace {

using Names = google::protobuf::RepeatedPtrField<std::string>;

constexpr int kMaxModules = 1000;
constexpr int kMaxCrossInputs = 16;

// `budget` is how many more names the job may have.
void CountColumn(const std::string& field, int& budget) {
  if (--budget >= 0) return;
  throw SpecError(field,
                  fmt::format("there are more than {} columns in all. Use fewer.", kMaxColumns));
}

void ExpandRanges(Names& names, const std::string& field, int& budget) {
  Names expanded;
  for (int index = 0; index < names.size(); ++index) {
    for (std::string& name : ExpandRange(names[index], ElementPath(field, index))) {
      CountColumn(field, budget);
      expanded.Add(std::move(name));
    }
  }
  names = std::move(expanded);
}

void CheckLiteralNames(const Names& names, const std::string& field, int& budget) {
  for (int index = 0; index < names.size(); ++index) {
    CheckColumnName(names[index], ElementPath(field, index));
    CountColumn(field, budget);
  }
}

// Whether files may come from folders named `key=value`, which add columns.
bool MayBePartitioned(const std::string& entry) {
  const bool has_extension = entry.find('.', entry.rfind('/') + 1) != std::string::npos;
  return !has_extension || entry.find('=') != std::string::npos ||
         entry.find('*') < entry.rfind('/');
}

// The names in `data.columns`. Without any, the files name their columns and any name may be right.
class DeclaredColumns {
 public:
  explicit DeclaredColumns(const v1::DataSpec& data)
      : are_all_(!data.columns().empty() && std::ranges::none_of(data.train(), MayBePartitioned)) {
    for (const std::string& name : data.columns()) {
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
    if (name.empty() || !are_all_ || names_.contains(name)) return;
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
  bool are_all_;
  std::set<std::string> names_;
};

// Each column that tells of a sample as a whole, and the field that names it.
struct SampleColumn {
  std::string name;
  std::string field;
  bool is_label = false;
};

std::vector<SampleColumn> SampleColumnsOf(const v1::JobSpec& job) {
  const v1::DataSpec& data = job.data();
  std::vector<SampleColumn> columns = {{data.label(), "data.label", true},
                                       {data.weight(), "data.weight"},
                                       {data.group(), "data.group"},
                                       {data.split().column(), "data.split.column"}};
  const char* list = job.model().has_graph() ? "model.graph.heads" : "model.exported.heads";
  int index = 0;
  for (const HeadSchema& head : HeadsOf(job)) {
    const std::string field = ElementPath(list, index++) + ".label";
    if (head.label != data.label()) columns.push_back({head.label, field, true});
  }
  return columns;
}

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
  const std::vector<SampleColumn> of_samples = SampleColumnsOf(job);
  int input_budget = kMaxColumns;
  int output_budget = kMaxColumns;
  for (int index = 0; index < job.postproc_size(); ++index) {
    v1::PostprocSpec& module = *job.mutable_postproc(index);
    const std::string path = ElementPath("postproc", index);
    ExpandRanges(*module.mutable_inputs(), path + ".inputs", input_budget);
    ExpandRanges(*module.mutable_outputs(), path + ".outputs", output_budget);
    NormalizeModule(module, path);
    for (const std::string& output : module.outputs()) {
      if (declared.Has(output) || std::ranges::count(of_samples, output, &SampleColumn::name) > 0) {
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
  // In lower case, since a file's column is found in any.
  std::set<std::string> labels;
  for (const SampleColumn& column : SampleColumnsOf(job)) {
    if (column.is_label && !column.name.empty()) labels.insert(LowerCase(column.name));
  }
  for (const PostprocGraph::Value& value : graph.values) {
    if (value.module) continue;
    declared.Check(value.name, value.field, outputs,
                   value.reader ? graph.modules[*value.reader].path : "");
    if (!labels.contains(LowerCase(value.name))) continue;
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
  const DeclaredColumns declared(data);
  NormalizeHeads(job);
  for (const SampleColumn& column : SampleColumnsOf(job)) {
    declared.Check(column.name, column.field);
  }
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
    if (feature.literal()) {
      CheckLiteralNames(feature.columns(), columns_path, feature_budget);
    } else {
      ExpandRanges(*feature.mutable_columns(), columns_path, feature_budget);
    }
    if (!feature.has_embedding()) CheckDense(feature, path);
    NormalizeFeatureTransforms(feature, path);
    if (feature.has_embedding()) NormalizeEmbedding(feature, job.parallel().replicas(), path);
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
