#pragma once

#include <stdexcept>
#include <string>
#include <utility>

namespace tessera {

// A job that cannot run as it is written. what() gives the cause and the remedy, without the field.
class SpecError : public std::runtime_error {
 public:
  SpecError(std::string field, const std::string& cause_and_remedy)
      : std::runtime_error(cause_and_remedy), field_(std::move(field)) {}

  // A path such as `features[1].embedding.dim`. Indices count the entries as the user wrote them,
  // before ranges were expanded.
  const std::string& field() const { return field_; }

 private:
  std::string field_;
};

}  // namespace tessera
