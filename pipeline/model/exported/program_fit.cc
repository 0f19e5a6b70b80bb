#include "pipeline/model/exported/program_fit.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <map>
#include <numeric>
#include <string_view>

namespace tessera {
namespace {

[[noreturn]] void RefuseFeatures(const std::string& misfit) {
  throw ModuleError(
      fmt::format("{}. Change the job's features, or save the module for these.", misfit));
}

std::string ShapeText(int64_t dim, int64_t max_length) {
  if (max_length == 0) return fmt::format("a vector of {}", dim);
  return fmt::format("a sequence of {} x {}", max_length, dim);
}

// As in TorchRec, a column with several tables is `column@table`.
std::map<std::string, const EmbeddedFeature*> ByName(const std::vector<EmbeddedFeature>& features) {
  std::map<std::string_view, int> uses;
  for (const EmbeddedFeature& feature : features) {
    ++uses[feature.name];
  }
  std::map<std::string, const EmbeddedFeature*> named;
  for (const EmbeddedFeature& feature : features) {
    const std::string name =
        uses[feature.name] == 1 ? feature.name : fmt::format("{}@{}", feature.name, feature.table);
    if (named.emplace(name, &feature).second) continue;
    RefuseFeatures(fmt::format("the job has two features that it would know as {:?}", name));
  }
  return named;
}

}  // namespace

void CheckDenseFeatures(const TracedProgram& program, const std::vector<std::string>& names) {
  if (program.dense_features != std::ssize(names)) {
    RefuseFeatures(fmt::format("it takes {} dense features, but the job has {}",
                               program.dense_features, names.size()));
  }
  const auto [wanted, found] = std::ranges::mismatch(program.dense_names, names);
  if (wanted == program.dense_names.end()) return;
  RefuseFeatures(fmt::format("it takes {:?} as dense feature {}, but the job has {:?} there",
                             *wanted, found - names.begin() + 1, *found));
}

std::vector<EmbeddedFeature> MatchFeatures(const TracedProgram& program,
                                           const std::vector<EmbeddedFeature>& features) {
  std::map<std::string, const EmbeddedFeature*> unused = ByName(features);
  std::vector<EmbeddedFeature> matches;
  for (const TracedFeature& wanted : program.features) {
    const auto entry = unused.extract(wanted.name);
    if (entry.empty()) {
      const auto next = unused.lower_bound(wanted.name);
      const std::string hint =
          next == unused.end() ? "" : fmt::format(", unlike {:?}", next->first);
      RefuseFeatures(
          fmt::format("it takes the embedding of {:?}, which is no sparse feature of the job{}",
                      wanted.name, hint));
    }
    const EmbeddedFeature& found = *entry.mapped();
    if (found.dim != wanted.dim || found.max_length != wanted.max_length) {
      RefuseFeatures(fmt::format("it takes {:?} as {}, but the job makes it {}", wanted.name,
                                 ShapeText(wanted.dim, wanted.max_length),
                                 ShapeText(found.dim, found.max_length)));
    }
    matches.push_back(found);
  }
  if (!unused.empty()) {
    RefuseFeatures(fmt::format("it does not take the job's feature {:?}", unused.begin()->first));
  }
  return matches;
}

std::vector<int> MatchHeads(const TracedProgram& program, const std::vector<ModelHead>& heads) {
  std::vector<int> outputs(program.training.outputs.size());
  if (outputs.size() != heads.size()) {
    throw ModuleError(
        fmt::format("its outputs number {}, but the job's heads {}. List a head for each output in "
                    "model.exported.heads.",
                    outputs.size(), heads.size()));
  }
  std::iota(outputs.begin(), outputs.end(), 0);
  const std::vector<std::string>& names = program.output_names;
  if (names.empty() || heads.size() == 1) return outputs;
  for (size_t head = 0; head < heads.size(); ++head) {
    const auto found = std::ranges::find(names, heads[head].name);
    if (found == names.end()) {
      throw ModuleError(fmt::format("it has no output {:?}. Name the heads after its outputs, {}.",
                                    heads[head].name, names));
    }
    outputs[head] = static_cast<int>(found - names.begin());
  }
  return outputs;
}

}  // namespace tessera
