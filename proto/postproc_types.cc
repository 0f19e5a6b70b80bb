// What flows between the modules of a PostprocGraph, and whether its readers can take it.

#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <cmath>
#include <map>
#include <string_view>

#include "proto/postproc_graph.h"

namespace tessera {
namespace {

using Type = PostprocGraph::Type;
using v1::Transform;

// No table has more rows.
constexpr double kLargestRowNumber = 0x1p40;

const char* NameOf(Type type) {
  if (type == Type::kNumbers) return "numbers";
  if (type == Type::kText) return "text";
  return type == Type::kRowNumbers ? "row numbers" : "hashed ids";
}

// What a transform makes of a column. Without one, it hands on whatever it is given.
std::optional<Type> InputTypeOf(const Transform& transform) {
  if (transform.has_log1p() || transform.has_standardize() || transform.has_bucketize()) {
    return Type::kNumbers;
  }
  if (transform.has_hash() || transform.has_cross() || transform.has_vocabulary()) {
    return Type::kText;
  }
  return std::nullopt;
}

// What a feature makes of a column that no transform has typed.
Type InputTypeOf(const v1::FeatureSpec& feature) {
  if (!feature.has_embedding()) return Type::kNumbers;
  return feature.embedding().has_keyed() ? Type::kText : Type::kRowNumbers;
}

Type OutputTypeOf(const Transform& transform, Type input) {
  if (transform.has_hash() || transform.has_cross()) return Type::kHashes;
  if (transform.has_bucketize() || transform.has_vocabulary()) return Type::kRowNumbers;
  return input;
}

bool IsRowNumber(double number) {
  return number >= 0 && number <= kLargestRowNumber && number == std::floor(number);
}

class TypeChecker {
 public:
  TypeChecker(const v1::JobSpec& job, PostprocGraph& graph)
      : job_(job), graph_(graph), typed_by_(graph.values.size()) {}

  void Run() {
    RequireReaders();
    for (const PostprocGraph::Value& value : graph_.values) {
      if (!value.module) continue;
      const PostprocGraph::Module& module = graph_.modules[*value.module];
      const std::optional<Type> type = InputTypeOf(module.transform);
      if (!type) continue;
      for (const int input : value.inputs) {
        Demand(input, *type, fmt::format("module \"{}\"", module.name), module.field);
      }
    }
    for (const PostprocGraph::Feature& feature : graph_.features) {
      const std::string reader = fmt::format("feature \"{}\"", feature.name);
      Demand(feature.value, InputTypeOf(job_.features(feature.entry)), reader,
             FieldOf(feature, "columns"));
      if (!feature.weights) continue;
      Demand(*feature.weights, Type::kNumbers, reader, WeightsFieldOf(feature));
    }
    for (PostprocGraph::Value& value : graph_.values) {
      if (!value.module) continue;
      const PostprocGraph::Module& module = graph_.modules[*value.module];
      for (const int input : value.inputs) {
        CheckInput(module, graph_.values[input]);
      }
      value.type = OutputTypeOf(module.transform, graph_.values[value.inputs.front()].type);
    }
    for (const PostprocGraph::Feature& feature : graph_.features) {
      CheckFeature(feature);
      if (feature.weights) CheckWeights(feature);
    }
    CheckSplitsAgree();
  }

 private:
  static std::string FieldOf(const PostprocGraph::Feature& feature, const char* name) {
    return fmt::format("features[{}].{}", feature.entry, name);
  }

  static std::string WeightsFieldOf(const PostprocGraph::Feature& feature) {
    return FieldOf(feature, feature.weights_are_ages ? "transforms" : "weights");
  }

  void RequireReaders() const {
    std::vector<bool> is_read(graph_.values.size());
    for (const PostprocGraph::Value& value : graph_.values) {
      for (const int input : value.inputs) {
        is_read[input] = true;
      }
    }
    for (const PostprocGraph::Feature& feature : graph_.features) {
      is_read[feature.value] = true;
      if (feature.weights) is_read[*feature.weights] = true;
    }
    for (size_t index = 0; index < is_read.size(); ++index) {
      if (is_read[index]) continue;
      const PostprocGraph::Value& value = graph_.values[index];
      throw PostprocError(value.field, fmt::format("nothing reads the output \"{}\". Name it in a "
                                                   "feature's columns, or remove it.",
                                                   value.name));
    }
  }

  // Types the column behind `index`, if it comes only through modules that take several types.
  void Demand(int index, Type type, const std::string& reader, const std::string& field) {
    for (; graph_.values[index].module; index = graph_.values[index].inputs.front()) {
      const Transform& transform = graph_.TransformOf(index);
      if (InputTypeOf(transform)) return;
      if (transform.has_clamp() && type == Type::kText) type = Type::kRowNumbers;
    }
    PostprocGraph::Value& column = graph_.values[index];
    if (typed_by_[index].empty()) {
      column.type = type;
      typed_by_[index] = reader;
    } else if (column.type != type) {
      throw PostprocError(
          field, fmt::format("{} needs {}, but {} needs {}, and both get column \"{}\" through "
                             "module \"{}\". Give each a module of its own.",
                             reader, NameOf(type), typed_by_[index], NameOf(column.type),
                             column.name, graph_.modules[*column.reader].name));
    }
  }

  static void CheckInput(const PostprocGraph::Module& module, const PostprocGraph::Value& input) {
    const Transform& transform = module.transform;
    const auto refuse = [&](const char* takes, const char* remedy) {
      throw PostprocError(module.field, fmt::format("{} takes {}, but \"{}\" holds {} ({}). {}",
                                                    KindName(transform), takes, input.name,
                                                    NameOf(input.type), module.path, remedy));
    };
    const bool is_numbers = input.type == Type::kNumbers;
    if (InputTypeOf(transform) == Type::kNumbers && !is_numbers) {
      refuse("numbers", "Remove it, or let it read a column of numbers.");
    }
    if (InputTypeOf(transform) == Type::kText && is_numbers) {
      refuse("ids", "Put bucketize before it, which turns numbers into ids.");
    }
    if (transform.has_truncate() && is_numbers) {
      refuse("ids", "Truncate only the ids; a feature's weights and ages follow them.");
    }
    if (input.type == Type::kHashes) {
      if (transform.has_hash()) {
        throw PostprocError(module.field, "the ids are already hashed. Remove the second hash.");
      }
      if (transform.has_vocabulary()) refuse("text", "Remove one of the two.");
      if (transform.has_clamp()) refuse("numbers or row numbers", "Remove it.");
    }
    CheckConstants(module, input.type);
  }

  static void CheckConstants(const PostprocGraph::Module& module, Type type) {
    const Transform& transform = module.transform;
    if (transform.has_clamp() && type == Type::kRowNumbers &&
        !(IsRowNumber(transform.clamp().min()) && IsRowNumber(transform.clamp().max()))) {
      throw PostprocError(module.field + ".clamp",
                          "it limits row numbers here. Give whole numbers from 0 to 2^40.");
    }
    if (!transform.has_fill_missing() || type == Type::kText || type == Type::kHashes) return;
    const std::optional<double> number = FillNumber(transform.fill_missing());
    if (number && (type == Type::kNumbers || IsRowNumber(*number))) return;
    throw PostprocError(
        module.field + ".fill_missing.value",
        fmt::format("\"{}\" cannot stand among {}. {}", transform.fill_missing().value(),
                    NameOf(type),
                    type == Type::kNumbers ? "Give a number from -1e30 to 1e30."
                                           : "Give a whole number from 0 to 2^40, or put hash or "
                                             "vocabulary after fill_missing."));
  }

  void CheckFeature(const PostprocGraph::Feature& feature) const {
    const v1::FeatureSpec& spec = job_.features(feature.entry);
    const PostprocGraph::Value& value = graph_.values[feature.value];
    const PostprocGraph::Value& start = graph_.values[graph_.ChainTo(feature.value).front()];
    const std::string columns = FieldOf(feature, "columns");
    const bool is_own = value.field.starts_with("features");
    if (spec.has_embedding() == (value.type == Type::kNumbers)) {
      throw PostprocError(
          is_own ? value.field : columns,
          spec.has_embedding()
              ? fmt::format("a feature with an embedding holds ids, but \"{}\" gives numbers. Add "
                            "bucketize, or remove the embedding to make the feature dense.",
                            value.name)
              : fmt::format("a feature without an embedding is dense, but \"{}\" gives {}. Add "
                            "embedding: {{rows: ..., dim: ...}}.",
                            value.name, NameOf(value.type)));
    }
    if (!spec.has_embedding() && !start.separator.empty()) {
      throw PostprocError(columns,
                          fmt::format("a dense feature is one number, but column \"{}\" is "
                                      "split into lists. Remove the module's separator.",
                                      start.name));
    }
    if (!spec.separator().empty() && start.module) {
      throw PostprocError(FieldOf(feature, "separator"),
                          fmt::format("the cross \"{}\" gives ids, not text to split. Give the "
                                      "separator to the module that reads the column.",
                                      start.name));
    }
    if (!spec.separator().empty() && start.separator.empty()) {
      throw PostprocError(FieldOf(feature, "separator"),
                          fmt::format("column \"{}\" is read by module \"{}\", which does not "
                                      "split it. Give that module the separator.",
                                      start.name, graph_.modules[*start.reader].name));
    }
  }

  // A module that got a list's whole text would take it for one id, without a word.
  void CheckSplitsAgree() const {
    std::map<std::string_view, std::string_view> separators;
    for (const PostprocGraph::Value& value : graph_.values) {
      if (!value.module && !value.separator.empty()) separators[value.name] = value.separator;
    }
    for (const PostprocGraph::Value& value : graph_.values) {
      if (!value.reader || value.type == Type::kNumbers || !value.separator.empty()) continue;
      const auto split = separators.find(value.name);
      if (split == separators.end()) continue;
      throw PostprocError(
          value.field, fmt::format("column \"{}\" is split at \"{}\" elsewhere, but module \"{}\" "
                                   "reads it whole. Give it the separator too.",
                                   value.name, split->second, graph_.modules[*value.reader].name));
    }
  }

  void CheckWeights(const PostprocGraph::Feature& feature) const {
    const char* what = feature.weights_are_ages ? "ages" : "weights";
    const PostprocGraph::Value& weights = graph_.values[*feature.weights];
    if (weights.type != Type::kNumbers) {
      throw PostprocError(WeightsFieldOf(feature),
                          fmt::format("{} are numbers, but \"{}\" holds {}. Name numbers instead.",
                                      what, weights.name, NameOf(weights.type)));
    }
    const PostprocGraph::Value& start = graph_.values[graph_.ChainTo(feature.value).front()];
    if (!start.module) return;
    throw PostprocError(WeightsFieldOf(feature),
                        fmt::format("the ids of the cross \"{}\" are no items of a cell, so no "
                                    "column has {} for them. Leave these out.",
                                    start.name, what));
  }

  const v1::JobSpec& job_;
  PostprocGraph& graph_;
  std::vector<std::string> typed_by_;  // For each column, the reader that gave it its type.
};

// The largest row number that the modules before `value` can make up, or -1. Those that come from
// a column are checked as it is read.
int64_t LargestMadeId(const PostprocGraph& graph, int value,
                      const std::function<int64_t(const std::string&)>& vocabulary_size) {
  double largest = -1;
  for (const int link : graph.ChainTo(value)) {
    if (!graph.values[link].module || graph.values[link].type != Type::kRowNumbers) continue;
    const Transform& transform = graph.TransformOf(link);
    if (transform.has_bucketize()) {
      largest = transform.bucketize().boundaries_size();
    } else if (transform.has_vocabulary()) {
      largest = static_cast<double>(vocabulary_size(transform.vocabulary().file()));
    } else if (transform.has_fill_missing()) {
      largest = std::max(largest, FillNumber(transform.fill_missing()).value());
    } else if (transform.has_clamp()) {
      if (transform.clamp().has_min()) largest = std::max(largest, transform.clamp().min());
      if (transform.clamp().has_max()) largest = std::min(largest, transform.clamp().max());
    }
  }
  return static_cast<int64_t>(largest);
}

}  // namespace

void AssignTypes(const v1::JobSpec& job, PostprocGraph& graph) {
  TypeChecker(job, graph).Run();
}

std::optional<double> FillNumber(const Transform::FillMissing& fill) {
  constexpr double kLargest = 1e30;
  const char* const end = fill.value().data() + fill.value().size();
  double number = 0;
  const auto [stop, error] = std::from_chars(fill.value().data(), end, number);
  if (error == std::errc() && stop == end && std::abs(number) <= kLargest) return number;
  return std::nullopt;
}

void CheckIdsFitTables(const v1::JobSpec& job, const PostprocGraph& graph,
                       const std::function<int64_t(const std::string&)>& vocabulary_size) {
  for (const PostprocGraph::Feature& feature : graph.features) {
    const v1::EmbeddingSpec& embedding = job.features(feature.entry).embedding();
    if (graph.values[feature.value].type != Type::kRowNumbers || embedding.has_keyed() ||
        embedding.out_of_range() == v1::EmbeddingSpec::DROP ||
        embedding.out_of_range() == v1::EmbeddingSpec::WRAP) {
      continue;
    }
    const int64_t largest = LargestMadeId(graph, feature.value, vocabulary_size);
    if (largest < embedding.rows()) continue;
    throw PostprocError(
        fmt::format("features[{}].embedding.rows", feature.entry),
        fmt::format(
            "feature \"{}\" can get the id {} from \"{}\", but its table has {} rows. Raise "
            "embedding.rows to {}, or set embedding.out_of_range to drop or wrap.",
            feature.name, largest, graph.values[feature.value].name, embedding.rows(),
            largest + 1));
  }
}

}  // namespace tessera
