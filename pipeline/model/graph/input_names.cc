#include "pipeline/model/graph/input_names.h"

#include <fmt/format.h>

#include <utility>

#include "pipeline/model/model_spec_error.h"

namespace tessera {

using Kind = ValueSource::Kind;

void InputReader::Refuse(const std::string& cause_and_remedy) const {
  throw ModelSpecError(field, fmt::format("{}: {}", title, cause_and_remedy));
}

InputNames::InputNames(std::vector<std::string> dense, const std::vector<EmbeddedFeature>& sparse) {
  JoinedSources all_dense;
  JoinedSources all_pooled;
  for (int index = 0; index < std::ssize(dense); ++index) {
    all_dense.push_back({Kind::kDense, index});
    AddFeature(all_dense.back(), std::move(dense[index]), "dense");
  }
  for (int index = 0; index < std::ssize(sparse); ++index) {
    if (sparse[index].max_length == 0) all_pooled.push_back({Kind::kSparse, index});
    AddFeature({Kind::kSparse, index}, sparse[index].name, sparse[index].table);
  }
  for (const auto& [source, name] : values_) {
    names_[name.qualified].push_back(source);
  }
  names_.try_emplace("dense", std::move(all_dense));
  names_.try_emplace("sparse", std::move(all_pooled));
}

void InputNames::AddFeature(ValueSource source, std::string column, const std::string& qualifier) {
  names_[column].push_back(source);
  std::string qualified = fmt::format("{}@{}", column, qualifier);
  values_[source] = {std::move(column), std::move(qualified)};
}

void InputNames::Define(const std::string& block, ValueSource output) {
  names_[block] = {output};
  values_[output] = {block, block};
}

const JoinedSources& InputNames::Resolve(const std::string& name, const InputReader& reader) {
  const auto entry = names_.find(name);
  if (entry == names_.end()) {
    ModelSpecError::UnknownName unknown = {name};
    for (const auto& [known, sources] : names_) {
      unknown.known.push_back(known);
    }
    throw ModelSpecError(reader.field,
                         fmt::format("{}: no feature or block is named {:?}.", reader.title, name),
                         std::move(unknown));
  }
  if (entry->second.empty()) {
    reader.Refuse(fmt::format("{:?} is empty, since the job has no {} feature. Remove it.", name,
                              name == "dense" ? "dense" : "pooled"));
  }
  read_.insert(entry->second.begin(), entry->second.end());
  return entry->second;
}

std::string InputNames::NameOf(ValueSource source) const {
  const ValueName& name = values_.at(source);
  return names_.at(name.plain).size() == 1 ? name.plain : name.qualified;
}

void InputNames::RequireFeaturesRead(const std::string& field) const {
  for (const auto& [source, name] : values_) {
    if (source.kind == Kind::kBlock || read_.contains(source)) continue;
    throw ModelSpecError(field, fmt::format("nothing reads the feature {:?}. Add it to some "
                                            "inputs, or remove it from the features.",
                                            NameOf(source)));
  }
}

}  // namespace tessera
