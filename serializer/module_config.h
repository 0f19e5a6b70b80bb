#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <stdexcept>
#include <string>
#include <variant>
#include <vector>

namespace tessera {

// A module that cannot be built as it is described.
class ModuleError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// What a serializer keeps of a module, apart from its children. It may come from any file, so the
// getters throw ModuleError for a setting that is missing, of another kind or out of range.
class ModuleConfig {
 public:
  using Value = std::variant<bool, double, std::string, std::vector<double>,
                             std::vector<std::string>, std::vector<ModuleConfig>>;

  // An empty list is left out, and a list that is absent reads as empty.
  ModuleConfig& Set(const std::string& key, Value value);
  // Exact up to 2^53.
  ModuleConfig& SetCount(const std::string& key, int64_t count);

  bool Has(const std::string& key) const { return values_.contains(key); }
  bool Flag(const std::string& key) const;
  int64_t Count(const std::string& key, int64_t low, int64_t high) const;
  double Number(const std::string& key, double low, double high) const;
  const std::string& Text(const std::string& key) const;
  std::vector<double> Numbers(const std::string& key) const;
  std::vector<std::string> Texts(const std::string& key) const;
  std::vector<ModuleConfig> Configs(const std::string& key) const;

  const std::map<std::string, Value>& values() const { return values_; }
  // On one line, as in `in_features: 13, out_features: 64`. Text is quoted and escaped.
  std::string ToString() const;

  // The first of its settings that `other` lacks or has otherwise, at any depth.
  std::optional<std::string> FirstNotIn(const ModuleConfig& other) const;
  bool operator==(const ModuleConfig& other) const;

 private:
  template <typename T>
  const T& Get(const std::string& key, const char* kind) const;

  std::map<std::string, Value> values_;
};

}  // namespace tessera
