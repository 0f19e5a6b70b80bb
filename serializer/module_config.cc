#include "serializer/module_config.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <cmath>
#include <utility>

namespace tessera {
namespace {

using ConfigList = std::vector<ModuleConfig>;

struct IsEmptyList {
  template <typename T>
  bool operator()(const std::vector<T>& list) const {
    return list.empty();
  }
  bool operator()(const auto& /*single*/) const { return false; }
};

struct ValueText {
  std::string operator()(const std::string& text) const { return fmt::format("{:?}", text); }
  std::string operator()(const ConfigList& configs) const {
    std::vector<std::string> texts;
    texts.reserve(configs.size());
    for (const ModuleConfig& config : configs) {
      texts.push_back("{" + config.ToString() + "}");
    }
    return fmt::format("[{}]", fmt::join(texts, ", "));
  }
  std::string operator()(const auto& value) const { return fmt::format("{}", value); }
};

}  // namespace

ModuleConfig& ModuleConfig::Set(const std::string& key, Value value) {
  if (!std::visit(IsEmptyList(), value)) values_.insert_or_assign(key, std::move(value));
  return *this;
}

ModuleConfig& ModuleConfig::SetCount(const std::string& key, int64_t count) {
  return Set(key, static_cast<double>(count));
}

template <typename T>
const T& ModuleConfig::Get(const std::string& key, const char* kind) const {
  const auto entry = values_.find(key);
  if (entry == values_.end()) throw ModuleError(fmt::format("the setting {} is missing", key));
  const T* value = std::get_if<T>(&entry->second);
  if (value == nullptr) throw ModuleError(fmt::format("the setting {} is not {}", key, kind));
  return *value;
}

bool ModuleConfig::Flag(const std::string& key) const {
  return Get<bool>(key, "true or false");
}

int64_t ModuleConfig::Count(const std::string& key, int64_t low, int64_t high) const {
  const double number = Get<double>(key, "a number");
  if (number == std::floor(number) && number >= static_cast<double>(low) &&
      number <= static_cast<double>(high)) {
    return static_cast<int64_t>(number);
  }
  throw ModuleError(fmt::format("the setting {} is {}, and not a whole number from {} to {}", key,
                                number, low, high));
}

double ModuleConfig::Number(const std::string& key, double low, double high) const {
  const double number = Get<double>(key, "a number");
  if (number >= low && number <= high) return number;
  throw ModuleError(
      fmt::format("the setting {} is {}, and not from {} to {}", key, number, low, high));
}

const std::string& ModuleConfig::Text(const std::string& key) const {
  return Get<std::string>(key, "text");
}

std::vector<double> ModuleConfig::Numbers(const std::string& key) const {
  if (!Has(key)) return {};
  return Get<std::vector<double>>(key, "a list of numbers");
}

std::vector<std::string> ModuleConfig::Texts(const std::string& key) const {
  if (!Has(key)) return {};
  return Get<std::vector<std::string>>(key, "a list of texts");
}

ConfigList ModuleConfig::Configs(const std::string& key) const {
  if (!Has(key)) return {};
  return Get<ConfigList>(key, "a list of objects");
}

std::string ModuleConfig::ToString() const {
  std::string text;
  for (const auto& [key, value] : values_) {
    text += fmt::format("{}{}: {}", text.empty() ? "" : ", ", key, std::visit(ValueText(), value));
  }
  return text;
}

std::optional<std::string> ModuleConfig::FirstNotIn(const ModuleConfig& other) const {
  for (const auto& [key, value] : values_) {
    const auto theirs = other.values_.find(key);
    if (theirs == other.values_.end()) return key;
    const auto* list = std::get_if<ConfigList>(&value);
    const auto* their_list = std::get_if<ConfigList>(&theirs->second);
    if (list == nullptr || their_list == nullptr || list->size() != their_list->size()) {
      if (value != theirs->second) return key;
      continue;
    }
    for (size_t index = 0; index < list->size(); ++index) {
      const std::optional<std::string> inner = (*list)[index].FirstNotIn((*their_list)[index]);
      if (inner) return fmt::format("{}[{}].{}", key, index, *inner);
    }
  }
  return std::nullopt;
}

bool ModuleConfig::operator==(const ModuleConfig& other) const {
  return values_ == other.values_;
}

}  // namespace tessera
